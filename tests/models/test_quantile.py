"""Quantile regression beside the optimum of its linear programme."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import linprog

import polars_regr as regr
from polars_regr.solvers.iterative import pinball as narrowing
from polars_regr.solvers.iterative import pinball as solver
from tests.support import assert_same, numbers, run, sample

NOISE = {
    "normal": lambda rng, n: rng.normal(size=n),
    "heavy tails": lambda rng, n: rng.standard_cauchy(n) ** 3,
    "ties": lambda rng, n: rng.integers(1, 4, n),
    "mostly zero": lambda rng, n: (rng.random(n) < 0.2) * rng.exponential(size=n),
}


def problem(seed, n, noise, discrete):
    rng = np.random.default_rng(seed)
    x = rng.integers(0, 3, (n, 2)) if discrete else rng.normal(size=(n, 2))
    y = 0.5 + x @ [1.0, 2.0] + NOISE[noise](rng, n)
    return pl.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": y, "w": rng.lognormal(0, 3, n)})


def pinball(residuals, weights, q):
    return weights @ (residuals * (q - (residuals < 0)))


def check_optimal(frame, q, weights=None, relative=False):
    fit = frame.regr.quantile("y", ["a", "b"], q=q, weights=weights, relative=relative)
    x, y = np.c_[np.ones(frame.height), frame["a", "b"]], frame["y"].to_numpy()
    given = frame[weights].to_numpy() if weights else np.ones(len(y))
    w = given / np.abs(y) if relative else given
    dual = linprog(-y, A_eq=x.T, b_eq=np.zeros(3), bounds=np.c_[(q - 1) * w, q * w])
    best = pinball(y + x @ dual.eqlin.marginals, w, q)
    loss = pinball(fit.residuals()["residual"].to_numpy(), w, q)
    assert loss <= best * (1 + 1e-9)
    assert fit.metrics()["loss"][0] == pytest.approx(loss / given.sum(), rel=1e-9)


@given(
    st.integers(0, 2**32),
    st.sampled_from([40, 501]),
    st.sampled_from(list(NOISE)),
    st.booleans(),
    st.sampled_from([0.001, 0.25, 0.5, 0.9]),
    st.sampled_from([None, "w"]),
    st.booleans(),
)
def test_reaches_the_optimum(seed, n, noise, discrete, q, weights, relative):
    check_optimal(problem(seed, n, noise, discrete), q, weights, relative)


@pytest.mark.parametrize("noise", NOISE)
@pytest.mark.parametrize(("discrete", "q", "weights"), [(False, 0.5, "w"), (True, 0.97, None)])
def test_setting_rows_aside_is_exact(noise, discrete, q, weights, monkeypatch):
    monkeypatch.setattr(solver, "_MANY_ROWS", 1000)
    check_optimal(problem(0, 3000, noise, discrete), q, weights)


@pytest.mark.parametrize("n", [40, 20_000])
def test_one_of_many_optima_is_chosen_whatever_the_order(n):
    frame = sample(n).with_columns(a=pl.col("t") % 2)
    fits = [data.regr.quantile("y", "a").coefficients() for data in (frame, frame.sort("c"))]
    assert_same(*fits, 1e-8)


def test_a_far_outlier_costs_no_digits(interface):
    def fit(outlier):
        frame = sample().with_columns(y=pl.when(t=0).then(outlier).otherwise("y"))
        return run(interface, frame, "quantile", "y", ["a", "b"], "coefficients")

    assert_same(fit(1e15), fit(1e3))


def test_large_offsets():
    frame = sample().with_columns((pl.col("a", "y") * 100).round())
    moved = frame.with_columns(pl.col("a") + 2e14, pl.col("y") + 1e15)
    slopes = [data.regr.quantile("y", "a").coefficients()["a"] for data in (frame, moved)]
    assert_allclose(*slopes, rtol=1e-10)


def test_no_features_give_the_sample_quantile():
    frame = sample(401)
    found = frame.regr.quantile("y", [], q=0.3).coefficients()["intercept"][0]
    assert found == pytest.approx(np.quantile(frame["y"], 0.3, method="inverted_cdf"), rel=1e-11)


@pytest.mark.parametrize("model", ["quantile", "huber"])
def test_collinear_terms(interface, model):
    frame = sample().with_columns(total=pl.col("a") + pl.col("b"))
    call = (interface, frame, model, "y")
    with pytest.warns(regr.FitWarning, match="'a', 'total', 'b'"):
        found = run(*call, ["a", "total", "c", "b"], "coefficients", weights="w")
    reduced = run(*call, ["a", "b", "c"], "coefficients", weights="w")
    assert found.select("a", "total", "b").row(0) == (None, None, None)
    assert_same(found["intercept", "c"], reduced["intercept", "c"], 1e-8)


@pytest.mark.parametrize("model", ["quantile", "huber"])
def test_fewer_rows_than_terms(model):
    with pytest.warns(regr.FitWarning, match="rank_deficient"):
        fit = getattr(sample(2).regr, model)("y", ["a", "b", "c"])
    assert_allclose(numbers(fit.residuals().select("residual")), 0, atol=1e-12)


def test_relative_refuses_a_zero_target(interface):
    frame = sample().with_columns(y=pl.when(t=3).then(0).otherwise("y"), w=pl.col("t") != 3)
    call = (interface, frame, "quantile", "y", "a", "metrics")
    with pytest.raises(ValueError, match="'y' in `target` holds 0"):
        run(*call, relative=True)
    assert run(*call, relative=True, weights="w")["n_dropped"][0] == 1


@pytest.mark.parametrize("q", [0, 1, 50, np.nan])
def test_q_is_a_share(q):
    with pytest.raises(ValueError, match="`q`"):
        sample().regr.quantile("y", "a", q=q)


def test_thousands_of_tiny_groups_all_converge():
    frame = sample(150_000).with_columns(g=pl.col("t") // 6)
    assert set(frame.regr.quantile("y", ["a", "b"], by="g").metrics()["status"]) == {"ok"}


@pytest.mark.parametrize("slope", [0, 0.5, 1, 1.1])
def test_a_mostly_zero_target_is_solved_from_few_rows(slope, monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60_000, 2))
    demand = slope * x[:, 0] + rng.normal(size=len(x))
    sales = np.maximum(demand - np.quantile(demand, 2 / 3), 0)
    frame = pl.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": sales})
    heights, solve = [], narrowing.interior_point
    monkeypatch.setattr(
        narrowing, "interior_point", lambda p, *rest: heights.append(p.y.size) or solve(p, *rest)
    )
    found = frame.regr.quantile("y", ["a", "b"]).metrics()["loss"][0]
    assert max(heights) < frame.height / 4
    monkeypatch.setattr(solver, "_MANY_ROWS", 10**9)
    assert found == pytest.approx(frame.regr.quantile("y", ["a", "b"]).metrics()["loss"][0], 1e-11)


def test_a_print_tells_of_relative_errors():
    frame = sample(50).with_columns(pl.col("y").exp())
    assert "(q=0.5, relative=True)" in str(frame.regr.quantile("y", "a", relative=True))
    assert "(q=0.5)" in str(frame.regr.quantile("y", "a"))
