"""What the package leans on in Polars and threadpoolctl. A failure here names what has changed."""

from math import inf

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from threadpoolctl import ThreadpoolController

from polars_regr import compat

x = pl.col("x")


@pytest.mark.parametrize(
    ("expression", "kind", "span"),
    [
        (x.shift(2), "shift", None),
        (x.shift(2, fill_value=0), "shift", None),
        (x.diff(), "change", None),
        (x.pct_change(), "change", None),
        (x.rolling_mean(3), "span", (0, 2)),
        (x.rolling_mean(3, center=True), "span", (-1, 1)),
        (x.cum_sum(), "span", (0, inf)),
        (x.cum_max(reverse=True), "span", (-inf, 0)),
        (x.ewm_mean(alpha=0.5), "span", (0, inf)),
        (x.cumulative_eval(pl.element().sum()), "span", (0, inf)),
        (x.first(), "span", (inf, inf)),
        (x.forward_fill(), "fill", None),
        (x.over("g"), "partition", None),
        (x.rolling_mean_by("t", "2i"), "period", None),
        (x.mean().rolling("t", period="2i"), "period", None),
        (pl.int_range(pl.len()), "index", None),
        (x.set_sorted(), "same", None),
        (x.str.to_date(), "each", None),
        (x.backward_fill(), "other", None),
        (x.rank(), "other", None),
    ],
)
def test_steps_keep_their_names_in_the_plan(expression, kind, span):
    step = compat.last_step(compat.plan_of(expression))
    assert step.kind == kind and span in (None, (step.nearest, step.farthest))


def test_operands_come_in_the_order_of_the_arguments():
    found = compat.operands(x.shift(pl.col("n"), fill_value=pl.col("z")))
    assert [each.meta.output_name() for each in found] == ["x", "n", "z"]


def test_names_are_told_from_selectors():
    assert compat.selects_by_name(pl.col("a", "b"))
    assert not compat.selects_by_name(cs.numeric().as_expr())


def test_a_plan_gives_its_python_functions_back():
    found = []
    compat.with_functions(compat.plan_of(x.map_batches(np.sin, pl.Float64)), found.append)
    assert len(found) == 1 and callable(found[0])


def test_values_under_nulls_are_a_view():
    series = pl.Series(np.arange(2000.0)).scatter([5], None)[1:]
    view = compat.values_under_nulls(series)
    assert not view.flags.owndata and (view[5:] == np.arange(6, 2000)).all()


def test_an_expression_survives_as_a_subclass():
    carrier = compat.as_subclass(type("Own", (pl.Expr,), {}), x * 2, note=1)
    assert pl.DataFrame({"x": [1]}).select(carrier).item() == 2 and carrier.note == 1


def test_a_source_is_found_in_a_plan_and_does_not_run_what_it_reads():
    unread = pl.defer(lambda: 1 / 0, schema={"z": pl.Int64})
    source = compat.io_source(
        lambda *_: iter([pl.DataFrame({"x": [1]})]), {"x": pl.Int64}, 10**9, [unread]
    )
    assert compat.sources_in(source.filter(x > 0)) == [10**9]
    assert source.collect().item() == 1


def test_blas_threads_can_be_set():
    for library in ThreadpoolController().select(user_api="blas").lib_controllers:
        before = library.num_threads
        compat.set_blas_threads(library, 1)
        assert library.num_threads == 1
        compat.set_blas_threads(library, before)
