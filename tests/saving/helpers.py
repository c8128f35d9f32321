import dataclasses

import polars as pl

from tests.support import ROW_VERBS, assert_same, sample

DATA = sample().with_columns(
    a=pl.when(pl.col("t") % 37 != 0).then("a"), y=pl.when(pl.col("t") % 41 != 0).then("y")
)


def expressions_of(case):
    """Every expression among a case's arguments."""

    def walk(value):
        if isinstance(value, pl.Expr):
            yield value
        elif dataclasses.is_dataclass(value):
            yield from walk(list(vars(value).values()))
        elif isinstance(value, dict | list | tuple):
            for item in value.values() if isinstance(value, dict) else value:
                yield from walk(item)

    return list(walk(case))


def result(fit, verb, data):
    found = getattr(fit, verb)(*[data] * (verb in {*ROW_VERBS, "score"}))
    return found.drop("n_iter", strict=False)


def assert_same_fit(left, right, data, verbs=("coefficients", "metrics", "augment"), within=1e-9):
    """A verb that reads the fitted rows again may instead say that `left` lacks them."""
    for verb in verbs:
        try:
            found = result(left, verb, data)
        except ValueError as error:
            if verb in {*ROW_VERBS, "score", "coefficients", "metrics", "inference", "covariance"}:
                raise
            assert "fitted rows" in str(error)
        else:
            assert_same(found, result(right, verb, data), within)
