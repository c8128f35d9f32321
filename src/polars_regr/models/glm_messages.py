"""What a GLM says of separated outcomes, overdispersed counts and an offset that is amiss."""

import numpy as np
import polars as pl

from polars_regr.frame.inputs import Column
from polars_regr.linalg.solution import LinearSolution, Solution
from polars_regr.linalg.status import failed
from polars_regr.models.model import TargetFit
from polars_regr.solvers.iterative.likelihood import GlmSolution

# Beyond this dispersion, a Poisson's 95% intervals cover less than 89%.
_MOST_DISPERSION = 1.5
_FALSE_ALARMS = 1e-3


def separating_terms(fit: TargetFit) -> str:
    """The terms that lead the separation of any group."""
    if not isinstance(fit.solution, GlmSolution) or fit.solution.separating is None:
        return ""
    names = fit.design.coefficient_names[fit.intercept :]
    terms = np.flatnonzero(fit.solution.separating.any(axis=0))
    more = f" and {len(terms) - 8:,} more" * (len(terms) > 8)
    return ", ".join(repr(names[j]) for j in terms[:8]) + more


def overdispersion(solution: LinearSolution) -> list[str]:
    """A warning if counts vary much more than a Poisson's, and not by chance in some group."""
    if not isinstance(solution, GlmSolution) or solution.pearson is None:
        return []
    dispersion = solution.pearson / (dof := solution.residual_dof)
    if not (wide := ~failed(solution.status) & (dispersion > _MOST_DISPERSION)).any():
        return []
    from scipy.special import chdtrc

    wide &= chdtrc(dof, solution.pearson) < _FALSE_ALARMS / len(wide)
    if not wide.any():
        return []
    typical = np.median(dispersion[wide])
    where = f" in {wide.sum():,} of {len(wide):,} groups" * (len(wide) > 1)
    return [
        f"the counts are overdispersed{where} (Pearson dispersion {typical:.3g}), so standard "
        f"errors are about {np.sqrt(typical):.2g} times too small; use `cov='hc1'`, or the "
        "'quasipoisson' or 'negative_binomial' `family`"
    ]


def missing_log(offset: Column | None, solution: Solution) -> str:
    """What to say of a plain column as `offset` that seems to be an exposure, if it does."""
    if not isinstance(solution, GlmSolution) or solution.bad_offset is None:
        return ""
    if isinstance(offset, pl.Expr) and offset.meta.is_column():
        offset = offset.meta.output_name()
    if solution.link != "log" or not isinstance(offset, str):
        return ""
    if 2 * solution.bad_offset.sum() <= len(solution.status):
        return ""
    return (
        "the offset fits far worse than none: it is added to the logarithm of the mean, so an "
        f"exposure needs its log, as in `offset=pl.col({offset!r}).log()`"
    )
