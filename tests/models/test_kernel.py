"""Kernel regression against statsmodels and against weighted fits made one point at a time."""

from datetime import datetime, timedelta
from itertools import combinations_with_replacement

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from statsmodels.nonparametric.kernel_regression import KernelReg

import polars_regr as regr
from polars_regr.solvers.kernel import bandwidth, direct, smooth
from polars_regr.solvers.kernel.grid import Binning
from tests.support import assert_same, sample

HEIGHTS = {
    "gaussian": lambda u: np.exp(-u * u / 2),
    "epanechnikov": lambda u: np.maximum(1 - u * u, 0),
    "tricube": lambda u: np.maximum(1 - np.abs(u) ** 3, 0) ** 3,
}
SHAPES = {
    "uniform": lambda rng, size: rng.uniform(-2, 2, size),
    "heavy tails": lambda rng, size: rng.standard_t(2, size),
    "clusters": lambda rng, size: rng.integers(-1, 2, size) + rng.normal(0, 0.02, size),
    "collinear": lambda rng, size: rng.normal(size=(size[0], 1)) + rng.normal(0, 1e-3, size),
    "one discrete": lambda rng, size: np.c_[
        rng.integers(0, 3, size[0]), rng.normal(size=size)[:, 1:]
    ],
}
# The errors that the manual states, in standard deviations of the target, by number of features.
BINNING_ERROR = {1: 1e-3, 2: 2e-2, 3: 5e-2}


def waves(n, d, shape="uniform", seed=0):
    rng = np.random.default_rng(seed)
    x, names = SHAPES[shape](rng, (n, d)), [f"x{j}" for j in range(d)]
    y = np.sin(2 * x).sum(axis=1) + rng.normal(0, 0.3, n)
    return pl.DataFrame(x, names).with_columns(y=y, w=rng.uniform(0.5, 2, n)), names


def by_hand(data, names, points, width, degree, kernel):
    x, y, w = data[names].to_numpy(), data["y"].to_numpy(), data["w"].to_numpy()
    products = [
        list(c)
        for k in range(degree + 1)
        for c in combinations_with_replacement(range(len(names)), k)
    ]
    fits = []
    for point in points[names].to_numpy():
        u = (x - point) / width
        root = np.sqrt(w * HEIGHTS[kernel](u).prod(axis=1))
        design = np.column_stack([u[:, c].prod(axis=1) for c in products])
        design /= np.abs(design).max(axis=0)
        fits.append(np.linalg.lstsq(design * root[:, None], y * root)[0][0])
    return np.array(fits)


@pytest.mark.parametrize("d", [1, 2, 3])
@pytest.mark.parametrize(("degree", "kind"), [(0, "lc"), (1, "ll")])
def test_agrees_with_statsmodels(d, degree, kind):
    (data, names), new = waves(300, d), waves(40, d, seed=1)[0]
    widths = [0.3, 0.5, 0.8][:d]
    peer = KernelReg(data["y"].to_numpy(), data[names].to_numpy(), "c" * d, kind, widths, rng=0)
    fit = data.regr.kernel("y", names, bandwidth=widths, degree=degree)
    assert_allclose(fit.predict(new)["prediction"], peer.fit(new[names].to_numpy())[0], atol=1e-8)
    score = peer.cv_loo(np.array(widths), peer.est[kind])
    assert fit.metrics()["loo_rmse"][0] ** 2 == pytest.approx(np.ravel(score)[0], rel=1e-7)


@pytest.mark.parametrize(("d", "degree", "kind"), [(1, 0, "lc"), (1, 1, "ll"), (2, 0, "lc")])
def test_chooses_the_bandwidth_that_statsmodels_does(d, degree, kind):
    data, names = waves(120 // d, d)
    peer = KernelReg(data["y"].to_numpy(), data[names].to_numpy(), "c" * d, kind, rng=0)
    metrics = data.regr.kernel("y", names, degree=degree).metrics()
    assert_allclose(metrics.select("^bandwidth.*$").row(0), peer.bw, rtol=0.03)


@pytest.mark.parametrize("kernel", HEIGHTS)
@pytest.mark.parametrize("degree", [0, 1, 2])
@pytest.mark.parametrize("d", [1, 2, 3])
def test_small_groups_are_exact(d, degree, kernel):
    (data, names), new = waves(250 if d == 1 else 1000, d), waves(10, d, seed=1)[0]
    fit = data.regr.kernel("y", names, weights="w", bandwidth=1.3, degree=degree, kernel=kernel)
    expected = by_hand(data, names, new, 1.3, degree, kernel)
    assert_allclose(fit.predict(new)["prediction"], expected, atol=1e-9)


@pytest.mark.parametrize("kernel", HEIGHTS)
@pytest.mark.parametrize(
    ("d", "shape"), [(d, s) for d in (1, 2, 3) for s in SHAPES if d == 3 or s != "collinear"]
)
def test_binning_stays_within_the_stated_error(d, shape, kernel, monkeypatch):
    data, names = waves(8000, d, shape)
    width = [0.1, 0.25, 0.4][d - 1] * (1 if kernel == "gaussian" else 2.3)
    points = data.sample(40, seed=0)
    for degree in range(3):
        fit = data.regr.kernel(
            "y", names, weights="w", bandwidth=width, degree=degree, kernel=kernel
        )
        binned = fit.predict(points)["prediction"]
        with monkeypatch.context() as patch:
            patch.setattr(Binning, "of", lambda method: Binning((), 0, 0, exact=data.height))
            exact = fit.predict(points)["prediction"]
        assert_allclose(binned, exact, rtol=0, atol=BINNING_ERROR[d] * data["y"].std())


@pytest.mark.parametrize("kernel", ["gaussian", "tricube"])
@pytest.mark.parametrize("d", [2, 3])
def test_a_slope_across_a_narrow_cluster_is_kept(d, kernel):
    data, names = waves(6000, d)
    narrow = pl.col("x0") * 1e-5 + pl.int_range(pl.len()) % 2 * 9
    data = data.with_columns(x0=narrow, y=pl.col("y") + pl.col("x0"))
    fit = data.regr.kernel("y", names, weights="w", bandwidth=0.9, kernel=kernel)
    points = data.gather_every(400)
    expected = by_hand(data, names, points, 0.9, 1, kernel)
    limit = BINNING_ERROR[d] * data["y"].std()
    assert_allclose(fit.predict(points)["prediction"], expected, rtol=0, atol=limit)


def test_a_slope_across_nearly_collinear_features_is_kept():
    rng = np.random.default_rng(0)
    along, across, other = rng.normal(size=(3, 4000))
    columns = {"x0": along, "x1": along + 0.008 * across, "x2": other, "y": across, "w": 1.0}
    data, names, widths = pl.DataFrame(columns), ["x0", "x1", "x2"], [1.5, 0.27, 0.6]
    fit, points = data.regr.kernel("y", names, bandwidth=widths), data.head(150)
    predictions = fit.predict(points)["prediction"]
    assert_allclose(predictions, points["y"], rtol=0, atol=BINNING_ERROR[3])


@pytest.mark.parametrize("width", [0.002, 0.1, 1e6])
def test_a_large_fit_agrees_with_fits_by_hand(width):
    (data, names), new = waves(50_000, 1), waves(15, 1, seed=1)[0]
    fit = data.regr.kernel("y", names, weights="w", bandwidth=width, degree=2)
    together = fit.predict(new)
    assert_allclose(
        together["prediction"], by_hand(data, names, new, width, 2, "gaussian"), atol=1e-6
    )
    assert_same(fit.predict(new[3]), together[3], 1e-12)


@pytest.mark.parametrize(
    ("d", "shape", "n"),
    [
        (1, "heavy tails", 60_000),
        (2, "one discrete", 60_000),
        (2, "uniform", 60_000),
        (3, "collinear", 25_000),
    ],
)
def test_work_is_not_quadratic(d, shape, n, monkeypatch):
    pairs, exact = [], direct._moments

    def counted(method, cells, u, starts, sizes, omit):
        pairs.append(sizes.sum())
        return exact(method, cells, u, starts, sizes, omit)

    monkeypatch.setattr(direct, "_moments", counted)
    data, names = waves(n, d, shape)
    assert data.regr.kernel("y", names, bandwidth=0.2).predict()["prediction"].null_count() == 0
    assert sum(pairs) < 100 * data.height


def test_grouped_equals_separate_whatever_the_sizes():
    data, names = waves(3000, 1, "heavy tails")
    data = data.with_columns(g=pl.int_range(pl.len()).add(1).log(4).floor())
    fit = data.regr.kernel("y", names, by="g")
    predictions, metrics = fit.predict(), fit.metrics()
    for (key,), part in data.group_by("g"):
        alone = part.reverse().regr.kernel("y", names)
        assert_same(alone.predict(part), predictions.filter(g=key))
        assert_same(alone.metrics(), metrics.filter(g=key).drop("g"))


def test_leave_one_out_leaves_out_one_of_several_equal_rows():
    data = waves(40, 1)[0].with_columns(pl.col("x0").round(1))
    options = {"weights": "w", "bandwidth": 0.4}
    others = (data.filter(pl.int_range(40) != i) for i in range(40))
    errors = [
        by_hand(rest, ["x0"], data[i], 0.4, 1, "gaussian")[0] for i, rest in enumerate(others)
    ]
    expected = np.average((errors - data["y"].to_numpy()) ** 2, weights=data["w"])
    metrics = (fit := data.regr.kernel("y", "x0", **options)).metrics()
    assert metrics["loo_rmse"][0] ** 2 == pytest.approx(expected)
    squares = np.average(fit.residuals()["residual"] ** 2, weights=data["w"])
    assert metrics["rmse"][0] ** 2 == pytest.approx(squares)


def test_the_search_finds_fast_waves_and_ignores_a_stray_row(monkeypatch):
    monkeypatch.setitem(bandwidth.SEARCHED_ROWS, 1, 3000)
    rng = np.random.default_rng(0)
    x = np.append(rng.uniform(0, 600, 10_000), 1e12)
    data = pl.DataFrame({"x": x, "y": np.sin(x) + rng.normal(0, 0.2, len(x))})
    predictions = data.regr.kernel("y", "x").predict()["prediction"].to_numpy()
    assert np.std(predictions - np.sin(x)) < 0.07


@pytest.mark.parametrize(("frequency", "is_rounded"), [(2, True), (250, False)])
def test_rounding_spares_the_search_work_and_hides_nothing(frequency, is_rounded, monkeypatch):
    rng, points, fit = np.random.default_rng(0), [], smooth._fit
    x = rng.uniform(0, 4, 4000)
    data = pl.DataFrame({"x": x, "y": np.sin(frequency * x) + rng.normal(0, 0.7, len(x))})
    monkeypatch.setattr(smooth, "_fit", lambda *a: points.append(len(a[2].keys)) or fit(*a))
    found = data.regr.kernel("y", "x")
    assert (max(points) < 1000) == is_rounded
    monkeypatch.setattr(bandwidth, "_STEPS_PER_SPREAD", ())
    expected = data.regr.kernel("y", "x").metrics()["loo_rmse"][0]
    assert found.metrics()["loo_rmse"][0] == pytest.approx(expected, rel=1e-4)


def test_an_irrelevant_feature_gets_a_wide_bandwidth():
    data, names = waves(400, 1)
    data = data.with_columns(noise=waves(400, 1, seed=1)[0]["x0"])
    metrics = data.regr.kernel("y", [*names, "noise"]).metrics()
    assert metrics["bandwidth_noise"][0] > 5 * metrics["bandwidth_x0"][0]


@pytest.mark.parametrize("n", [200, 20_000])
@pytest.mark.parametrize(
    ("kernel", "nearby"), [("gaussian", 5), ("epanechnikov", 1), ("tricube", 1)]
)
def test_null_where_no_row_is_nearby(n, kernel, nearby):
    x = np.r_[np.linspace(0, 1, n // 2), np.linspace(9, 10, n // 2)]
    fit = pl.DataFrame({"x": x, "y": 3 * x}).regr.kernel("y", "x", bandwidth=0.2, kernel=kernel)
    near, far = 0.2 * nearby * 0.9, 0.2 * nearby * 1.01
    new = pl.DataFrame({"x": [0.5, 1 + near, -near, 1 + far, -far, 5, 1e300, None, np.inf]})
    with pytest.warns(regr.FitWarning, match="null for 4 rows"):
        predictions = fit.predict(new)["prediction"]
    assert_allclose(predictions[:3], 3 * new["x"][:3], atol=1e-3)
    assert predictions[3:].null_count() == 6


def test_terms_that_the_nearby_rows_do_not_determine_are_left_out():
    data = sample().with_columns(twice=2 * pl.col("a"), one=1)
    alone = data.regr.kernel("y", "a", bandwidth=0.5, degree=2).predict()
    wider = 0.5 * 2**0.5
    fit = data.regr.kernel("y", ["one", "a", "twice"], bandwidth=[1, wider, 2 * wider], degree=2)
    assert_same(fit.predict(), alone, 1e-6)
    single = pl.DataFrame({"x": [1.0], "y": [4.0]}).regr.kernel("y", "x")
    assert single.predict(pl.DataFrame({"x": [1.0, 1.5]}))["prediction"].to_list() == [4, 4]
    mean = data.regr.kernel("y", []).predict()["prediction"]
    assert_allclose(mean, data["y"].mean())


def test_offsets_and_units_do_not_matter():
    data = sample().with_columns(y=(pl.col("t") / 30).sin() + pl.col("c").round(1))
    moved = data.with_columns(t=pl.col("t") * 1024 + 2e14, y=pl.col("y") * 1e-8)
    expected = data.regr.kernel("y", "t").predict()["prediction"]
    assert_allclose(moved.regr.kernel("y", "t").predict()["prediction"] * 1e8, expected, atol=1e-9)


def test_a_temporal_feature_takes_a_duration():
    data = sample().with_columns(when=pl.lit(datetime(2024, 1, 1)) + pl.duration(hours="t"))
    expected = data.regr.kernel("y", "t", bandwidth=12).predict()
    for width in ("12h", timedelta(hours=12), 0.5):
        assert_same(data.regr.kernel("y", "when", bandwidth=width).predict(), expected, 1e-8)


@pytest.mark.parametrize(
    ("features", "options", "error", "message"),
    [
        (["a", "b", "c", "t"], {}, ValueError, "at most 3 terms"),
        (regr.categorical("label"), {}, TypeError, "move it to `by=`"),
        ("a", {"intercept": False}, ValueError, "`intercept=False` means nothing"),
        ("a", {"bandwidth": 0}, ValueError, "`bandwidth` must be finite and above 0"),
        ("a", {"bandwidth": [1, 2]}, ValueError, "`bandwidth` has 2 values"),
        ("a", {"bandwidth": "1d"}, TypeError, "'a' is not temporal"),
        ("a", {"degree": 3}, ValueError, "`degree` must be at most 2"),
        ("a", {"kernel": "box"}, ValueError, "`kernel` must be one of"),
    ],
)
def test_bad_options_are_refused_at_the_call(features, options, error, message):
    with pytest.raises(error, match=message):
        sample().lazy().regr.kernel("y", features, **options)
