"""Every window equals an ordinary fit of its rows, through every interface."""

from functools import cache

import numpy as np
import pytest

import polars_regr as regr
from polars_regr.solvers.rolling import solve
from tests.cases.windows import CASES, series
from tests.support import assert_same

pytestmark = pytest.mark.filterwarnings("ignore::polars_regr.FitWarning")
every_case = pytest.mark.parametrize("name", CASES)
DATA = series()
ROWS = DATA.with_row_index("row")


@pytest.fixture(params=["whole", "in tiles"])
def tiling(request, monkeypatch):
    """Also cut these short windows up as long ones are."""
    if request.param == "in tiles":
        monkeypatch.setattr(solve, "_sizes", lambda track: (4, 70))


@cache
def fresh(name, horizon=0):
    return CASES[name].fresh(DATA, horizon)


def by_row(table):
    return ROWS.select("row").join(table, on="row", how="left", maintain_order="left").drop("row")


@every_case
def test_coefficients(name, tiling):
    found = CASES[name].run("eager", DATA, "coefficients", "g")
    assert_same(found, by_row(fresh(name).coefficients()), 1e-8)
    assert sum(found.null_count().row(0)) < found.height * found.width


@every_case
def test_metrics_and_inference(name, tiling):
    case, timed = CASES[name], DATA[CASES[name].options.get("order_by", "t")].is_not_null()
    found, expected = case.run("eager", DATA, "metrics", "g"), by_row(fresh(name).metrics())
    shared = [column for column in found.columns if column in expected.columns]
    if case.model == "ewm_ols":  # the rest depend on the effective number of rows
        shared = ["status", "n_obs", "n_dropped", "rank", "r2", "rmse"]
    assert_same(found.filter(timed).select(shared), expected.filter(timed).select(shared), 1e-8)
    if "inference" in case.verbs and case.model != "ewm_ols":
        found = case.run("eager", DATA, "inference", "g", level=0.9)
        for (term,), table in fresh(name).inference(0.9).group_by("term"):
            expected = by_row(table.drop("term")).rename(lambda c, term=term: f"{c}.{term}")
            assert_same(found.select(expected.columns), expected, 1e-7)


@every_case
def test_forecasts(name):
    case = CASES[name]
    for horizon in (0, 1, 3, "2d") if case.options.get("order_by") == "day" else (0, 1):
        expected = fresh(name, horizon).augment(ROWS).drop("row")
        assert_same(case.run("eager", DATA, "augment", "g", horizon=horizon), expected, 1e-8)


@every_case
def test_grouped_equals_separate(name):
    grouped = CASES[name].run("eager", DATA, "augment", "g")
    for (key,), part in DATA.group_by("g"):
        assert_same(grouped.filter(g=key), CASES[name].run("eager", part, "augment"), 1e-8)


@pytest.mark.parametrize("name", ["days", "index", "ewm days"])
def test_row_order_does_not_matter_to_windows_in_time(name):
    order = np.random.default_rng(0).permutation(DATA.height)
    for verb in ("metrics", "predict"):
        expected = CASES[name].run("eager", DATA, verb, "g")[order]
        assert_same(CASES[name].run("eager", DATA[order], verb, "g"), expected)


@pytest.mark.parametrize("name", ["days", "ewm days", "expanding", "ordered rows"])
@pytest.mark.parametrize("by", [None, "g"])
def test_empty_frames_and_useless_groups(name, interface, by):
    case = CASES[name]
    for verb in case.verbs:
        expected = case.run("eager", DATA, verb, by)
        empty = case.run(interface, DATA.clear(), verb, by)
        assert empty.schema == expected.schema
        assert empty.height == (verb == "score" and by is None)
    with pytest.warns(regr.FitWarning, match="no window has more than 0 usable rows"):
        useless = case.run(interface, DATA.with_columns(y=None), "metrics", by)
    assert set(useless["status"]) == {"too_few_rows"}
