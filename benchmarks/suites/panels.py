"""Absorbed fixed effects with clustered errors, against fereg, pyfixest and hdfe-stream."""

import tempfile
import warnings
from functools import cache, partial
from itertools import product
from pathlib import Path

import fereg
import numpy as np
import polars as pl

import polars_regr as regr
from benchmarks.harness import agree, duration, in_process

YEARS, REGIONS = 10, 50
KINDS = ("simple", "difficult", "labour market")
THREE = "worker + firm + year"


def firms_of(kind, n_workers, rng):
    """Each worker's firm in each year."""
    n_firms, n_rows = n_workers // 23, n_workers * YEARS
    if kind == "simple":
        return rng.integers(n_firms, size=n_rows)
    if kind == "difficult":
        return np.arange(n_rows) % n_firms
    # Pareto sizes, and regions in a line. 8% move each year, one in 50 of them next door.
    sizes = rng.pareto(1.5, (REGIONS, n_workers // 8 // REGIONS)) + 1
    edges = (sizes / sizes.sum(axis=1, keepdims=True)).cumsum()
    region, firms = rng.integers(REGIONS, size=n_workers), np.empty((n_workers, YEARS), np.int64)
    for year in range(YEARS):
        moves = rng.random(n_workers) < (0.08 if year else 1)
        away = moves * (rng.random(n_workers) < 0.02) * rng.choice([-1, 1], n_workers)
        region = (region + away).clip(0, REGIONS - 1)
        drawn = edges.searchsorted(region + rng.random(n_workers)).clip(0, len(edges) - 1)
        firms[:, year] = np.where(moves, drawn, firms[:, year - 1])
    return firms.ravel()


@cache
def panel(kind, n_rows, layout="sorted"):
    if layout == "shuffled":
        return panel(kind, n_rows).sample(fraction=1, shuffle=True, seed=0)
    if layout == "strings":
        return panel(kind, n_rows).with_columns(pl.col("worker", "firm").cast(pl.String))
    rng, (worker, year) = np.random.default_rng(0), np.divmod(np.arange(n_rows), YEARS)
    firm = firms_of(kind, n_rows // YEARS, rng)
    effects = sum(rng.normal(size=codes.max() + 1)[codes] for codes in (worker, firm, year))
    x1, x2, z, noise = rng.normal(size=(4, n_rows))
    x1 += z + effects / 2
    y = x1 + 0.5 * x2 + effects + noise
    count = rng.poisson(np.exp(1 + (y - noise) / 5))
    columns = {"worker": worker, "firm": firm, "year": year, "x1": x1, "x2": x2, "z": z}
    return pl.DataFrame({**columns, "y": y, "count": count})


def workloads():
    """A name, the kind of data, our model and a formula."""
    yield "worker", "simple", "ols", "y ~ x1 + x2 | worker"
    yield "worker and year", "simple", "ols", "y ~ x1 + x2 | worker + year"
    for kind in KINDS:
        yield f"three effects, {kind}", kind, "ols", f"y ~ x1 + x2 | {THREE}"
        yield f"iv, {kind}", kind, "iv", f"y ~ x2 | {THREE} | x1 ~ z"
        yield f"Poisson, {kind}", kind, "glm", f"count ~ x1 + x2 | {THREE}"


def ours(frame, model, formula):
    options = {"family": "poisson"} if model == "glm" else {}
    return getattr(frame.regr, model)(formula, cov=regr.cluster("worker"), **options).inference()


def theirs(library, frame, model, formula):
    fit = library.fepois if model == "glm" else library.feols
    return fit(formula, frame, vcov={"CRV1": "worker"}, copy_data=False, store_data=False)


def our_answer(table):
    return table.sort("term").select("estimate", "std_error").to_numpy()


def their_answer(fit):
    return np.column_stack([fit.coef().sort_index(), fit.se().sort_index()])


def run(report):
    warnings.filterwarnings("ignore", ".*(singleton|separation)")
    for n_rows, layout in product((10**6, 10**7), ("sorted", "shuffled", "strings")):
        for name, kind, model, formula in workloads():
            name = f"{name}, {n_rows // 10**6}M, {layout}"
            if not (report.wants(f"{name}: fereg") or report.wants(f"{name}: pyfixest")):
                continue
            call = (frame := panel(kind, n_rows, layout)), model, formula
            entrant = partial(ours, *call), our_answer
            peers = {"fereg": (partial(theirs, fereg, *call), their_answer)}
            report.race(f"{name}: fereg", entrant, peers, 1e-5)
            is_main = THREE in formula and (n_rows, layout) == (10**6, "sorted")
            if is_main and report.wants(f"{name}: pyfixest"):
                import pyfixest

                call = partial(theirs, pyfixest, frame.to_pandas(), model, formula)
                peers = {"pyfixest": (call, their_answer)}
                try:
                    report.race(f"{name}: pyfixest", entrant, peers, 1e-5)
                except ValueError as error:  # it gives up on a poorly connected market
                    report.row(f"{name}: pyfixest", "", str(error))
        panel.cache_clear()
    from_parquet(report)


def from_parquet(report, name="Parquet, 20M rows, labour market, three effects"):
    if not report.wants(name):
        return
    with tempfile.TemporaryDirectory() as folder:
        panel("labour market", 20_000_000).write_parquet(path := Path(folder) / "panel.parquet")
        panel.cache_clear()
        given = f"path, formula = {str(path)!r}, 'y ~ x1 + x2 | {THREE}'"
        seconds, peak, answer = in_process(
            f"import polars as pl, polars_regr as regr; {given}",
            "pl.scan_parquet(path).regr.ols(formula, cov=regr.cluster('firm')).inference()"
            ".collect().select('estimate', 'std_error').rows()",
        )
        peer_seconds, peer_peak, peer_answer = in_process(
            f"from hdfe_stream import feols_stream; {given}",
            "[*zip((fit := feols_stream(formula, path, vcov='CRV1:firm', verbose=False))"
            ".coef().values(), fit.se)]",
        )
    assert agree(answer, peer_answer, 1e-6), f"{name}: hdfe-stream gives another answer"
    ratio = peer_seconds / seconds
    peer = f"hdfe-stream {duration(peer_seconds)}, {peer_peak:,.0f} MB"
    cells = f"{duration(seconds)}, {peak:,.0f} MB", peer, f"{ratio:.1f}x"
    report.row(name, *cells)
