"""The elastic net of a GLM: its optimality conditions, its path and its cross-validation."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression

import polars_regr as regr
from polars_regr.passes import source
from tests.models.test_glm_families import KINDS, LINKS, PAIRS, drawn
from tests.support import assert_same, numbers, run

pytestmark = pytest.mark.filterwarnings("ignore:The .* link function does not respect")
ALPHAS = [0.1, 0.02, 0.003]


def with_noise(frame, count):
    noise = np.random.default_rng(5).normal(size=(frame.height, count))
    noise = pl.DataFrame(noise * np.geomspace(0.2, 3, count) + 1)
    return frame.hstack(noise), ["a", "b", *noise.columns]


def check_optimal(frame, names, coefficients, family, alpha, l1_ratio, scales=1):
    """The loss's slope, from statsmodels' link and variance, must balance the penalty's."""
    x, y, w = frame[names].to_numpy(), frame["y"].to_numpy(), frame["w"].to_numpy()
    slopes = coefficients[-len(names) :]
    mean = family.link.inverse(
        x @ slopes + coefficients[: -len(names)].sum() + frame["o"].to_numpy()
    )
    score = w / w.sum() * (y - mean) / family.variance(mean) / family.link.deriv(mean)
    pull = (score @ x / scales - alpha * (1 - l1_ratio) * slopes * scales) / alpha
    assert_allclose(pull[slopes != 0], l1_ratio * np.sign(slopes[slopes != 0]), atol=1e-5)
    assert (np.abs(pull) <= l1_ratio + 1e-5).all()
    assert len(coefficients) == len(names) or abs(score.sum()) < 1e-7


@pytest.mark.parametrize(("kind", "link"), PAIRS)
@pytest.mark.parametrize(("l1_ratio", "standardize"), [(1, False), (0.5, True), (0, True)])
def test_the_fit_is_optimal(kind, link, l1_ratio, standardize):
    frame, names = with_noise(drawn(kind, link), 6)
    options = {"family": kind.split()[0], "link": link, "weights": "w", **KINDS[kind][0]}
    penalty = {"alpha": 0.03, "l1_ratio": l1_ratio, "standardize": standardize}
    found = numbers(frame.regr.glm("y", names, offset="o", **options, **penalty).coefficients())
    scales = np.sqrt(np.diag(np.cov(frame[names].to_numpy().T, aweights=frame["w"], ddof=0)))
    family = KINDS[kind][1](LINKS[link])
    check_optimal(frame, names, found, family, 0.03, l1_ratio, scales if standardize else 1)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("l1_ratio", [1, 0.5, 0])
def test_more_terms_than_rows_and_copies_of_terms(intercept, l1_ratio):
    frame, names = with_noise(drawn("binomial", "logit", 30), 90)
    frame, names = frame.with_columns(again="a", one=1), [*names, "again", "one"]
    options = {"offset": "o", "weights": "w", "intercept": intercept, "l1_ratio": l1_ratio}
    found = numbers(
        frame.regr.glm("y", names, family="binomial", alpha=0.01, **options).coefficients()
    )
    check_optimal(frame, names, found, KINDS["binomial"][1](), 0.01, l1_ratio)


@pytest.mark.parametrize("l1_ratio", [1, 0.4])
def test_agrees_with_scikit_learn(l1_ratio):
    frame, names = with_noise(drawn("binomial", "logit", 200), 3)
    peer = LogisticRegression(
        C=1 / (0.02 * 200), l1_ratio=l1_ratio, solver="saga", tol=1e-12, max_iter=9999
    )
    peer.fit(frame[names].to_numpy(), frame["y"].to_numpy())
    fit = frame.regr.glm("y", names, family="binomial", alpha=0.02, l1_ratio=l1_ratio)
    assert_allclose(numbers(fit.coefficients()), np.r_[peer.intercept_, peer.coef_[0]], atol=1e-7)


@pytest.mark.parametrize("count", [3, 14])
@pytest.mark.parametrize(("kind", "l1_ratio"), [("poisson", 1), ("tweedie", 0.5), ("gamma", 0)])
def test_every_point_of_a_path_is_optimal(kind, l1_ratio, count):
    frame, names = with_noise(drawn(kind, "log"), count)
    options = {"family": kind, "offset": "o", "weights": "w", **KINDS[kind][0]}
    found = frame.regr.glm("y", names, alpha=1, l1_ratio=l1_ratio, **options).path()
    slopes = found[names].to_numpy()
    assert np.abs(slopes[0]).max() <= (0 if l1_ratio else 1e-3)
    assert slopes[1].any()
    free = frame.regr.glm("y", names, cov="hc0", **options).inference()[1:]
    assert (
        np.abs(slopes[-1] - free["estimate"].to_numpy()) < 0.2 * free["std_error"].to_numpy()
    ).all()
    for alpha, _, _, *coefficients in found.gather_every(11).rows():
        alone = frame.regr.glm("y", names, alpha=alpha, l1_ratio=l1_ratio, **options)
        assert_allclose(coefficients, numbers(alone.coefficients()), atol=1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {"family": "binomial", "l1_ratio": 1},
        {"family": "binomial", "link": "probit", "l1_ratio": 0.5, "standardize": True},
        {"family": "poisson", "standardize": True, "intercept": False, "offset": "o"},
    ],
)
@pytest.mark.parametrize("split", [{}, {"folds": "g"}, {"folds": 3, "order_by": "w", "gap": 9}])
def test_cv_errors_are_those_of_separate_fits(options, split):
    frame, names = with_noise(drawn("binomial", "logit"), 12)
    fit = frame.regr.glm("y", names, alpha=regr.cv(alphas=ALPHAS, **split), weights="w", **options)
    each = [frame.regr.glm("y", names, alpha=alpha, weights="w", **options) for alpha in ALPHAS]
    expected = pl.concat(one.cross_validate(regr.cv(**split)) for one in each)
    assert_same(fit.path()["cv_error", "cv_std_error"], expected["cv_error", "cv_std_error"], 1e-6)
    best = expected["cv_error"].arg_min()
    assert fit.metrics()["alpha", "n_folds"].row(0) == (ALPHAS[best], expected["n_folds"][0])
    assert_same(fit.coefficients(), each[best].coefficients())


def test_cv_finds_the_terms_that_matter():
    frame, names = with_noise(drawn("negative_binomial", "log", 2000), 8)
    options = {"family": "negative_binomial", "l1_ratio": 1, "standardize": True}
    fit = frame.regr.glm("y", names, alpha=regr.cv(3, rule="1se"), **options)
    assert np.flatnonzero(numbers(fit.coefficients())).tolist() == [0, 1, 2]
    again = frame.regr.glm("y", names, alpha=fit.metrics()["alpha"][0], **options)
    assert_same(fit.metrics().drop("cv_error", "n_folds"), again.metrics())


def test_repeated_rows_are_split_alike_in_every_pass_of_a_scan(monkeypatch):
    frame = drawn("binomial", "logit", 600).select(pl.col("a", "b").round(), "y")
    call = ("glm", "y", ["a", "b"], "path")
    options = {"family": "binomial", "alpha": regr.cv(alphas=ALPHAS), "l1_ratio": 1}
    expected = run("eager", frame, *call, **options)
    monkeypatch.setattr(source, "_HELD_CELLS", 1)
    assert_same(run("lazy", frame, *call, **options), expected)


@pytest.mark.filterwarnings("ignore::polars_regr.FitWarning")
def test_groups_that_cannot_be_validated():
    frame = drawn("binomial", "logit", 90).with_columns(f=pl.int_range(pl.len()) % 4)
    y = pl.when(g=1).then(0).when(g=2).then(pl.int_range(pl.len()) == 2).otherwise("y")
    frame = pl.concat(
        [frame.with_columns(y=y), frame.filter(f=0).with_columns(g=pl.lit(3, pl.Int64))]
    )
    fit = frame.regr.glm("y", "a", family="binomial", alpha=regr.cv("f", ALPHAS), by="g")
    expected = [("ok", 4), ("separated", None), ("ok", 3), ("too_few_rows", None)]
    assert fit.metrics()["status", "n_folds"].rows() == expected
    assert fit.path()["g"].to_list() == [0, 0, 0, 1, 2, 2, 2, 3]


def test_a_path_needs_a_penalty_and_room():
    frame = drawn("poisson", "log", 40_000)
    with pytest.raises(TypeError, match="does not apply"):
        frame.regr.glm("y", "a", family="poisson").path()
    with pytest.raises(ValueError, match="fewer `alphas` or `folds`"):
        frame.regr.glm("y", ["a", "b"], family="poisson", alpha=regr.cv(10), by="w")
