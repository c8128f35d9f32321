"""A scan loses no data, and never gives a fit of other rows than it reports."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import polars_regr as regr
from polars_regr.linalg import threads
from tests.support import assert_same, sample

DATA = sample()
FORMATS = ["parquet", "ipc", "csv"]
QUERIES = {
    "rows": lambda s: s.regr.ols("y", "a").augment(),
    "groups": lambda s: s.regr.ols("y", "a", by="g").coefficients(),
    "score": lambda s: s.regr.ols("y", "a").score(),
    "collected": lambda s: s.regr.ols("y", "a").collect().augment(s),
    "other fit": lambda s: DATA.regr.tree("y", "a").predict(s),
    "other data": lambda s: s.regr.ols("y", "a").predict(DATA),
    "chain": lambda s: s.regr.ols("y", "a").residuals().regr.ols("residual", "b").predict(),
    "windows": lambda s: s.regr.expanding_ols("y", "a").residuals(),
    "margins": lambda s: DATA.regr.ols("y ~ a * b").margins(data=s),
    "held out": lambda s: s.regr.ols("y ~ a | label").cross_validate(),
    "compared": lambda s: regr.compare([DATA.regr.ols("y", "a"), s.regr.ols("y ~ a + b")]),
    "window score": lambda s: s.regr.expanding_ols("y", "a").score(),
    "joined": lambda s: DATA.lazy().join(s.select("t", z="a"), on="t").regr.ols("y", "z").predict(),
}


@pytest.mark.parametrize("query", QUERIES)
@pytest.mark.parametrize("kind", FORMATS)
def test_a_sink_onto_a_file_that_is_read_is_refused(kind, query, tmp_path):
    getattr(DATA, f"write_{kind}")(path := tmp_path / f"rows.{kind}")
    before = path.read_bytes()
    result = QUERIES[query](getattr(pl, f"scan_{kind}")(path))
    with pytest.raises(pl.exceptions.PolarsError):
        getattr(result, f"sink_{kind}")(path)
    assert path.read_bytes() == before
    getattr(result, f"sink_{kind}")(other := tmp_path / "other")
    assert getattr(pl, f"read_{kind}")(other).height == result.collect().height


@pytest.mark.parametrize("model", ["ols", "tree", "expanding_ols"])
def test_a_panic_in_polars_is_an_error(model):
    stamps = np.zeros(300_000, np.int64)
    stamps[200_000] = 2**62
    rows = pl.LazyFrame({"t": stamps, "y": np.arange(300_000.0)})
    rows = rows.with_columns(pl.col("t").cast(pl.Datetime("ms")).dt.truncate("1mo"))
    with pytest.raises((pl.exceptions.PolarsError, pl.exceptions.PanicException)):
        getattr(rows.regr, model)("y", "t").residuals().collect()


def test_a_replaced_file_gives_the_fitted_errors_or_an_error(tmp_path, small_batches):
    DATA.write_parquet(path := tmp_path / "rows.parquet")
    fit = pl.scan_parquet(path).regr.ols("y", "a", cov="hc1").collect()
    DATA.with_columns(y=2 * pl.col("a")).write_parquet(path)
    assert_same(fit.inference(), DATA.regr.ols("y", "a", cov="hc1").inference())
    for verb in (fit.residuals, fit.score, fit.error_decomposition):
        with pytest.raises(Exception, match=r"not those that were fitted|parquet"):
            verb()


@pytest.mark.parametrize(
    "query",
    [
        lambda rows: rows.regr.ols("y", "a").residuals(),
        lambda rows: rows.regr.ols("y", "a").residuals().head(3),
        lambda rows: rows.regr.ols("y", "a").score(),
        lambda rows: rows.regr.ols("y", "a", cov="hc0").inference(),
        lambda rows: rows.regr.ols("y", regr.scale("a")).coefficients(),
        lambda rows: rows.regr.glm(pl.col("y") > 0, "a", family="binomial").coefficients(),
        lambda rows: rows.regr.huber("y", "a").coefficients(),
        lambda rows: rows.regr.ols("y", "a").diagnose(),
        lambda rows: rows.regr.ols("y ~ a * b").margins(),
        lambda rows: rows.regr.ols("y", "a").collect().cross_validate(),
        lambda rows: rows.regr.ols("y ~ a | label").effects(),
        lambda rows: rows.regr.iv("y ~ b | a ~ c", cov="hc1").test("a"),
        lambda rows: rows.regr.mixed("y", "a", by="g").cross_validate(),
    ],
)
def test_a_query_that_does_not_repeat_is_refused(query, small_batches):
    rows = DATA.lazy().filter(pl.int_range(pl.len()).shuffle() < 300)
    with pytest.raises(Exception, match=r"not those that were fitted.*collect"):
        query(rows).collect()


def test_rows_in_another_order_are_the_same_rows(small_batches):
    rows = DATA.lazy().sort(pl.int_range(pl.len()).shuffle())
    found = rows.regr.ols("y", "a", cov=regr.cluster("label"), by="g")
    assert_same(found.residuals().collect().sort("t"), found.collect().residuals(DATA).sort("t"))


def test_workers_see_the_same_rows_in_every_pass():
    parts = [DATA.lazy(), DATA.lazy().filter(pl.int_range(pl.len()).shuffle() < 300)]
    with ThreadPoolExecutor(2) as pool, pytest.raises(RuntimeError, match="not those"):
        regr.partitioned(parts, pool).ols("y", "a", cov="hc1")


def test_hundreds_of_lazy_fits_can_be_collected_together():
    fits = [DATA[i % 300 :][:100].lazy().regr.ols("y", "a").coefficients() for i in range(600)]
    found = pl.collect_all(fits)
    assert_same(found[307], DATA[7:107].regr.ols("y", "a").coefficients())


@pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="needs Linux")
def test_failed_fits_close_their_files(tmp_path, small_batches):
    rows = pl.DataFrame({"y": np.arange(600_000.0), "w": -1.0})
    rows.write_parquet(path := tmp_path / "rows.parquet", row_group_size=1000)
    errors = []
    for _ in range(3):
        with pytest.raises(ValueError, match="negative") as error:
            pl.scan_parquet(path).regr.ols("y", [], weights="w").collect()
        errors.append(error)

    def is_open():
        gc.collect()
        return any(each.resolve() == path for each in Path("/proc/self/fd").iterdir())

    assert any(not is_open() or threading.Event().wait(0.05) for _ in range(100))


def test_columns_of_objects_pass_through():
    rows = DATA.with_columns(thing=pl.Series([object()] * DATA.height, dtype=pl.Object))
    found = rows.lazy().regr.ols("y", "a").predict().collect()
    assert found["thing"].null_count() == 0 and found.height == DATA.height


class PerThreadBlas(threading.local):
    num_threads = 8

    def set_num_threads(self, count):
        self.num_threads = count


def test_limits_that_hold_for_one_thread_are_set_in_each_and_restored(monkeypatch):
    library = PerThreadBlas()
    monkeypatch.setattr(threads, "_blas_by_scope", lambda: ([], [library]))
    meeting = threading.Barrier(2)

    def fit(_):
        with threads.single_threaded_blas():
            meeting.wait(5)
            seen = threads.run(lambda _: library.num_threads, range(50))
        return set(seen), library.num_threads

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(fit, range(2))) == [({1}, 8)] * 2
