"""NIST's Statistical Reference Datasets for linear least squares."""

import json

import numpy as np
import polars as pl
import pytest

import polars_regr as regr
from tests.support import reference_data, run

# Correct digits in the worst coefficient: half a digit below Householder QR.
DIGITS = {
    "Norris": 11.6,
    "Pontius": 11.7,
    "NoInt1": 14.2,
    "Filip": 7.0,
    "Longley": 10.4,
    "Wampler1": 8.7,
    "Wampler4": 7.3,
}


def problem(name):
    """The data with powers as plain columns, and the certified values."""
    certified = json.loads(reference_data("nist/certified.json").read_text())[name]
    frame = pl.read_csv(reference_data(f"nist/{name}.csv"), infer_schema=False).cast(pl.Float64)
    if "x" in frame.columns:
        x = frame["x"].to_numpy()
        powers = [pl.Series(f"x{k}", x**k) for k in range(2, certified["degree"] + 1)]
        frame = frame.with_columns(powers)
    return frame, certified


def digits(found, certified):
    wanted = np.array(certified, dtype=float)
    return -np.log10(max(np.abs((np.array(found) - wanted) / wanted).max(), 1e-16))


def beside_good_groups(frame):
    rng = np.random.default_rng(0)
    good = pl.DataFrame(rng.normal(size=(4000, frame.width)), schema=frame.columns)
    return pl.concat(
        [good.with_columns(g=1 + np.arange(4000) % 80), frame.with_columns(g=pl.lit(0, pl.Int64))]
    )


@pytest.mark.parametrize("name", DIGITS)
@pytest.mark.parametrize("how", ["alone", "grouped", "batches"])
def test_coefficients(name, how, interface, request):
    frame, certified = problem(name)
    features, by = frame.drop("y").columns, "g" if how == "grouped" else None
    if how == "batches":
        request.getfixturevalue("small_batches")
    frame = beside_good_groups(frame) if by else frame
    options = {"by": by, "intercept": certified["intercept"]}
    found = run(interface, frame, "ols", "y", features, "coefficients", **options)
    assert digits(found.drop("g", strict=False).row(0), certified["estimates"]) >= DIGITS[name]


@pytest.mark.parametrize("how", ["alone", "grouped", "batches"])
def test_filip_through_poly(how, interface, request):
    frame, certified = problem("Filip")
    if how == "batches":
        request.getfixturevalue("small_batches")
    frame, by = (beside_good_groups(frame), "g") if how == "grouped" else (frame, None)
    found = run(interface, frame, "ols", "y", regr.poly("x", 10), "coefficients", by=by)
    assert digits(found.drop("g", strict=False).row(0), certified["estimates"]) >= 12


@pytest.mark.parametrize("name", sorted(DIGITS.keys() - {"Wampler1"}))
def test_goodness_of_fit(name):
    frame, certified = problem(name)
    fit = frame.regr.ols("y", frame.drop("y").columns, intercept=certified["intercept"])
    found = fit.metrics().select("sigma", "r2").row(0)
    assert digits(found, [certified["residual_sd"], certified["r2"]]) >= 7
