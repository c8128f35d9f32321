"""The table of window models, and their windows spelt out row by row for an ordinary fit."""

from dataclasses import dataclass

import numpy as np
import polars as pl

import polars_regr as regr
from tests.cases.case import LINEAR, Case
from tests.support import run, sample

STRUCT_VERBS = ("coefficients", "metrics", "inference")
REGIONS = ["north", "south", "west"]


def series(n=150, groups=3, seed=0):
    """`sample` with gaps, and unsorted `day`s that are irregular, often tied, and twice null."""
    rng = np.random.default_rng(seed)
    day = pl.Series(np.sort(rng.geometric(0.04, n))).gather(rng.permutation(n)).cast(pl.Int32)
    t = pl.col("t")
    return sample(n, groups, seed).with_columns(
        a=pl.when(t % 37 != 0).then("a"),
        y=pl.when(t % 41 != 0).then("y").otherwise(np.nan),
        w=pl.when(t % 43 != 0).then("w").otherwise(0.0),
        day=day.scatter([3, n // 2], None).cast(pl.Date),
    )


def flat(frame, verb):
    """The frame with the verb's struct spread out, in columns such as `std_error.a`."""
    if verb not in frame.columns:
        return frame
    fields = frame[verb].struct.unnest()
    if verb == "inference":
        parts = [part.struct.unnest().rename(lambda c, p=part: f"{p.name}.{c}") for part in fields]
        fields = pl.DataFrame([column for part in parts for column in part])
    return fields


@dataclass(frozen=True)
class WindowCase(Case):
    """A window model of the columns of `series`."""

    features: tuple = ("a", "b")

    def __post_init__(self):
        tests = () if self.options.get("alpha") else ("inference",)
        vars(self)["verbs"] = (*LINEAR, *tests)

    def run(self, interface, frame, verb, by=None, **verb_options):
        features, options = list(self.features), self.options
        if interface == "expression" and verb in STRUCT_VERBS:
            fit = getattr(pl.col(self.target).regr, self.model)(features, **options)
            column = getattr(fit, verb)(**verb_options)
            return flat(frame.with_columns(column.over(by) if by else column), verb)
        result = run(
            interface,
            frame,
            self.model,
            self.target,
            features,
            verb,
            verb_options,
            by=by,
            **options,
        )
        return flat(result, verb)

    def windows(self, frame, horizon=0):
        """Each row's window within its group `g`: the rows, their `decay`, and the `row` served."""
        order = self.options.get("order_by")
        extent = self.options.get("window_size") or self.options.get("half_life")
        by_time = isinstance(extent, str)
        length = int(extent[:-1]) if by_time else extent
        frame = frame.with_row_index("row")
        frame = frame.with_columns(time=pl.col(order or "row").cast(pl.Int64))
        served, members, decays = [], [], []
        for _, part in frame.drop_nulls("time").sort("time", "row").group_by("g"):
            rows, times, places = (
                part["row"].to_numpy(),
                part["time"].to_numpy(),
                np.arange(len(part)),
            )
            for place, (row, time) in enumerate(zip(rows, times, strict=True)):
                if isinstance(horizon, str):
                    end = np.sum(times <= time - int(horizon[:-1])) - 1
                else:
                    end = min(place - horizon, np.sum(times < time) - 1) if horizon else place
                if end < 0:
                    continue
                age = times[end] - times if by_time else end - places
                held = (age >= 0) & (age < (length if self.model == "rolling_ols" else np.inf))
                served += [row] * held.sum()
                members += rows[held].tolist()
                decay = 0.5 ** (age[held] / length) if self.model == "ewm_ols" else held[held] * 1.0
                decays += decay.tolist()
        return frame[members].with_columns(
            row=pl.Series(served, dtype=pl.UInt32), decay=np.array(decays)
        )

    def fresh(self, frame, horizon=0):
        """An ordinary fit of each window, by `row`."""
        options, weights = self.options, pl.col("decay")
        shared = {
            "by": "row",
            "weights": weights * pl.col(options["weights"]) if "weights" in options else weights,
            "intercept": options.get("intercept", True),
        }
        size = options.get("window_size")
        count = (
            frame.regr.ols("y", self.features, intercept=shared["intercept"]).coefficients().width
        )
        shared["min_samples"] = options.get(
            "min_samples", size if isinstance(size, int) else count + 1
        )
        stacked = self.windows(frame, horizon).regr
        if "alpha" in options:
            return stacked.ridge(self.target, self.features, alpha=options["alpha"], **shared)
        return stacked.ols(self.target, self.features, **shared)


def rolling(size, features=("a", "b"), **options):
    return WindowCase("rolling_ols", {"window_size": size, **options}, features)


def ewm(half_life, features=("a", "b"), **options):
    return WindowCase("ewm_ols", {"half_life": half_life, **options}, features)


def expanding(features=("a", "b"), **options):
    return WindowCase("expanding_ols", options, features)


FAR = (pl.col("b") + 1e6).alias("far")
NEARLY_A = (pl.col("a") + 1e-5 * pl.col("c")).alias("nearly")
GAP = (pl.col("a") - pl.col("b")).alias("gap")
RARE = (pl.col("c") > 0.9).alias("rare")

CASES = {
    "rows": rolling(12),
    "ordered rows": rolling(20, order_by="day", min_samples=5, weights="w"),
    "short": rolling(3, min_samples=1, order_by="t"),
    "mean": rolling(5, (), min_samples=2),
    "no intercept": rolling(9, intercept=False, min_samples=3),
    "days": rolling("14d", order_by="day", weights="w"),
    "index": rolling("40i", order_by="t"),
    "ridge": rolling(10, ("a", "b", "c"), alpha=2.0, min_samples=1, weights="w"),
    "far from zero": rolling(15, ("a", FAR), min_samples=9),
    "nearly collinear": rolling("30d", ("a", NEARLY_A), order_by="day", min_samples=8),
    "poly": rolling(25, (regr.poly(FAR - 1e6 + 100, 2), regr.poly("a", 2)), min_samples=12),
    "levels": rolling(8, ("a", regr.categorical("label", REGIONS)), min_samples=5),
    "collinear": rolling(12, ("a", "b", GAP, regr.poly("c", 2)), min_samples=9, weights="w"),
    "dummies": rolling(12, (RARE, regr.poly("a", 2), (pl.col("b") > 2).alias("up")), min_samples=8),
    "dummy ridge": rolling(9, ("a", RARE), alpha=2.0, intercept=False, min_samples=3),
    "spline": expanding((regr.spline("c", knots=[0, 0.5, 0.95], degree=1),), min_samples=20),
    "expanding": expanding(order_by="day", weights="w"),
    "expanding collinear": expanding(("a", "b", GAP)),
    "ewm": ewm(4.5),
    "ewm days": ewm("6d", order_by="day", weights="w"),
    "ewm ridge": ewm(3, alpha=0.5, intercept=False),
    "ewm nearly collinear": ewm("9d", ("a", NEARLY_A), order_by="day", min_samples=8),
    "ewm collinear": ewm("9d", ("a", "b", GAP), order_by="day", min_samples=8),
    "ewm poly": ewm(8, (regr.poly(FAR, 2),), min_samples=8),
}
