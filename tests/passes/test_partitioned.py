import multiprocessing
import os
import pickle
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from itertools import cycle
from types import SimpleNamespace

import polars as pl
import pytest

import polars_regr as regr
from tests.cases import CASES
from tests.saving.helpers import DATA, assert_same_fit
from tests.support import assert_same, sample

pytestmark = pytest.mark.filterwarnings("ignore:predictions are null")

# One part is empty, and one lacks some groups.
PARTS = [DATA.clear(), DATA[:3], DATA[3:150], DATA[150:]]
FRAMES = [part.lazy() for part in PARTS]


class Pickling(Executor):
    """Runs jobs at once, but sends them and their results through pickle, as a cluster does."""

    def __init__(self):
        self.returned = []

    def submit(self, job):
        self.returned.append(pickle.dumps(pickle.loads(pickle.dumps(job))()))
        future = Future()
        future.set_result(pickle.loads(self.returned[-1]))
        return future


@pytest.mark.parametrize(
    ("case", "by"), list(zip(CASES.values(), cycle(["g", "g", None]))), ids=CASES
)
def test_every_model_equals_a_local_fit_or_refuses(case, by):
    executor = Pickling()
    try:
        fit = case.fit(SimpleNamespace(regr=regr.partitioned(FRAMES, executor)), by=by)
    except TypeError as error:
        assert f"{case.model} needs all the rows in one place" in str(error)
        assert not executor.returned
        assert not case.fit(DATA)._plan.model.needs_only_summary
    else:
        verbs = [verb for verb in case.verbs if verb != "error_decomposition"]
        assert_same_fit(fit, case.fit(DATA, by=by), DATA, verbs, case.tolerance)


def test_only_summaries_travel():
    sizes = []
    for n in (1000, 100_000):
        executor = Pickling()
        regr.partitioned([sample(n).lazy()] * 2, executor).ols("y", ["a", "b"], by="g")
        sizes.append(list(map(len, executor.returned)))
    assert len(sizes[1]) == 2 and sum(sizes[1]) < 1.1 * sum(sizes[0])


def test_levels_are_found_across_frames():
    parts = DATA.partition_by("label")
    features = [regr.categorical("label"), regr.scale("b")]
    fit = regr.partitioned([p.lazy() for p in parts], Pickling()).ols("y", features, by="g")
    assert_same_fit(fit, DATA.regr.ols("y", features, by="g"), DATA)


def test_refusals():
    with ThreadPoolExecutor(2) as executor:
        models = regr.partitioned(FRAMES, executor)
        for feature in (pl.col("a").shift(), pl.col("a") - pl.col("a").mean()):
            with pytest.raises(ValueError, match=r"'a' in `features`.*looks across rows"):
                models.ols("y", feature)
        with pytest.raises(TypeError, match="ols needs all the rows in one place"):
            models.ols("y", "a", cov=regr.hac(2))
        for odd, error in [
            (FRAMES[2].drop("a"), pl.exceptions.ColumnNotFoundError),
            (FRAMES[2].cast({"a": pl.String}), TypeError),
            (FRAMES[2].cast({"g": pl.Int8}), TypeError),
        ]:
            with pytest.raises(error, match=r"(?s)column '[ag]'.*lazy_frames\[1\]"):
                regr.partitioned([FRAMES[1], odd], executor).ols("y", "a", by="g")
        for frames in (FRAMES[0], PARTS, []):
            with pytest.raises((TypeError, ValueError), match="`lazy_frames"):
                regr.partitioned(frames, executor)
    with pytest.raises(TypeError, match="get_executor"):
        regr.partitioned(FRAMES, None)
    if "fork" in multiprocessing.get_all_start_methods():
        forking = ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
        with forking, pytest.raises(ValueError, match="spawn"):
            regr.partitioned(FRAMES, forking)


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("dask.distributed")
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    # Without a dashboard the scheduler would still serve its health routes on a default port.
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@pytest.fixture
def scans(tmp_path):
    for i, part in enumerate(PARTS):
        part.write_parquet(tmp_path / f"{i}.parquet")
    return [pl.scan_parquet(tmp_path / f"{i}.parquet") for i in range(len(PARTS))]


def test_dask_cluster(client, scans):
    models = regr.partitioned(scans, client.get_executor())
    features = [regr.spline("a", 4), regr.categorical("label"), pl.col("w").log()]
    for name, options in [("ols", {"cov": "hc1"}), ("lasso", {"alpha": "cv"})]:
        fit, local = (
            getattr(m, name)("y", features, by="g", **options) for m in (models, DATA.regr)
        )
        assert_same_fit(fit, local, DATA)


def test_dask_reads_a_rewritten_file_again(client, scans, tmp_path):
    models = regr.partitioned(scans[3:], client.get_executor())
    before = models.ols("y", "a").coefficients()
    PARTS[3].with_columns(pl.col("y") * 2).write_parquet(tmp_path / "3.parquet")
    assert_same(models.ols("y", "a").coefficients(), before * 2)


def test_dask_worker_killed_in_the_middle(client, scans, tmp_path):
    marker, driver = tmp_path / "killed", os.getpid()

    def die_once(frame):
        if os.getpid() != driver and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), 9)
        return frame

    frames = [*scans, scans[2].map_batches(die_once), *scans]
    fit = regr.partitioned(frames, client.get_executor()).ols("y", ["a", "b"], by="g")
    assert marker.exists()
    rows = pl.concat([DATA, PARTS[2], DATA])
    assert_same_fit(fit, rows.regr.ols("y", ["a", "b"], by="g"), DATA)


def test_a_closed_executor_is_named():
    frame = pl.LazyFrame({"x": [1.0, 2, 4], "y": [1.0, 3, 4]})
    with ThreadPoolExecutor(1) as executor:
        fit = regr.partitioned([frame], executor).ols("y", "x")
    with pytest.raises(RuntimeError, match="keep `executor` open"):
        fit.diagnose()
