"""A grouped fit equals separate fits, through any interface, however the rows arrive."""

from itertools import product

import numpy as np
import polars as pl
import pytest

import polars_regr as regr
from tests.cases import CASES, WITH_WINDOWS
from tests.cases.windows import flat, series
from tests.support import INTERFACES, assert_same, sample

every_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)
windows_too = pytest.mark.parametrize("case", WITH_WINDOWS.values(), ids=WITH_WINDOWS)
DAYS = series(400)["day"]
DATA = sample().with_columns(
    day=DAYS, a=pl.when(pl.col("t") % 37 != 0).then("a"), y=pl.when(pl.col("t") % 41 != 0).then("y")
)


@windows_too
@pytest.mark.filterwarnings("ignore:predictions are null", "ignore:.*_ols of")
def test_interfaces_agree(case):
    for verb, by in [*product(case.verbs, ["g"]), *product(case.verbs[::3], [None])]:
        expected = case.run("eager", DATA, verb, by)
        for interface in ("lazy", "expression"):
            assert_same(case.run(interface, DATA, verb, by), expected, case.tolerance)


@every_case
@pytest.mark.filterwarnings("ignore:predictions are null")
def test_grouped_equals_separate(case):
    for verb in case.verbs:
        grouped = case.run("eager", DATA, verb, "g")
        for (key,), part in DATA.filter(pl.col("g") % 2 == 0).group_by("g"):
            alone = case.run("eager", part, verb).drop("g", strict=False)
            assert_same(grouped.filter(g=key).drop("g"), alone, case.tolerance)


@every_case
@pytest.mark.parametrize("interface", ["eager", "lazy"])
@pytest.mark.filterwarnings("ignore:predictions are null")
def test_row_order_and_batches_do_not_matter(case, interface, request):
    expected = case.run("eager", DATA, "augment", "g").sort("t")
    request.getfixturevalue("small_batches")
    shuffled = pl.concat(DATA.sort("t").iter_slices(33))
    assert_same(case.run(interface, shuffled, "augment", "g"), expected, case.tolerance)


@every_case
@pytest.mark.filterwarnings("ignore:predictions are null")
def test_one_row_is_predicted_as_among_all(case):
    fit = case.fit(DATA, by="g")
    everything = fit.predict()
    for row in (0, 7, 399):
        assert_same(fit.predict(DATA[row]), everything[row], 1e-12)


@every_case
def test_trouble_stays_in_its_group(case, interface):
    clean = sample()
    inputs = pl.col("a", "b", "c", "y")
    empty = clean.head(9).with_columns(inputs * None, g=pl.lit(7, pl.Int64))
    infinite = clean.head(9).with_columns(inputs * np.inf, g=pl.lit(8, pl.Int64))
    with pytest.warns(regr.FitWarning):
        metrics = case.run(interface, pl.concat([empty, clean, infinite]), "metrics", "g")
    assert_same(metrics[:5], case.run("eager", clean, "metrics", "g"), case.tolerance)
    assert metrics["status"][5] == "too_few_rows"
    assert metrics["status"][6] in (
        "non_finite",
        "" if isinstance(case.target, str) else "too_few_rows",
    )
    assert not any(series.is_nan().any() for series in metrics.select(pl.col(pl.Float64)))


@windows_too
@pytest.mark.filterwarnings("ignore:.*_ols of")
def test_empty_frame_has_no_groups(case):
    fit = case.fit(sample().with_columns(day=DAYS), by="g")
    for verb in case.verbs:
        table = getattr(fit, verb)()
        table = flat(table, verb) if isinstance(fit, regr.WindowFit) else table
        schema = table.drop("n_iter", strict=False).schema
        for interface in INTERFACES:
            result = case.run(interface, DATA.clear(), verb, "g")
            assert result.is_empty() and result.schema == schema
