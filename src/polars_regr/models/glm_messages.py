"""What a GLM says of separation, a fit on the edge, overdispersion and a doubtful offset."""

import numpy as np
import polars as pl

from polars_regr.errors import listed
from polars_regr.frame.inputs import Column
from polars_regr.linalg.solution import LinearSolution, Solution
from polars_regr.linalg.status import failed
from polars_regr.models.model import TargetFit
from polars_regr.solvers.iterative.likelihood import GlmSolution

# Beyond this dispersion, classical 95% intervals cover less than 89%.
_MOST_DISPERSION = 1.5
_FALSE_ALARMS = 1e-3
# The families that can be overdispersed, with any further way out.
_WIDER = {"poisson": ", or the 'quasipoisson' or 'negative_binomial' `family`", "binomial": ""}


def separating_terms(fit: TargetFit) -> str:
    """The terms that lead the separation of any group."""
    if not isinstance(fit.solution, GlmSolution) or fit.solution.separating is None:
        return ""
    names = fit.design.coefficient_names[fit.intercept :]
    return listed(names, fit.solution.separating.any(axis=0))


def on_the_edge(family: str, link: str) -> str:
    """The likely cause of a failure under a link that can leave the range, and the way out."""
    if link == "log":
        way_out = "for risk ratios, use `family='poisson'` with `cov='hc1'`"
    else:
        way_out = "for differences in the mean, leave out `link` and use `margins()`"
    return (
        f"with the {link} link, the best fit of the {family} family may put a mean at the end of "
        f"its range, where tests do not hold; {way_out}"
    )


def overdispersion(family: str, solution: LinearSolution) -> list[str]:
    """A warning if counts vary much more than the family's, and not by chance in some group."""
    if family not in _WIDER or not isinstance(solution, GlmSolution) or solution.pearson is None:
        return []
    dispersion = solution.pearson / (dof := solution.residual_dof)
    wide = ~failed(solution.status) & (dispersion > _MOST_DISPERSION)
    if family == "binomial":  # only shares can be, whose perfect fit has a likelihood below one
        deviance = solution.metrics["deviance"]
        wide &= -2 * solution.metrics["log_likelihood"] > deviance * (1 + 1e-9)
    if not wide.any():
        return []
    from scipy.special import chdtrc

    wide &= chdtrc(dof, solution.pearson) < _FALSE_ALARMS / len(wide)
    if not wide.any():
        return []
    typical = np.median(dispersion[wide])
    where = f" in {wide.sum():,} of {len(wide):,} groups" * (len(wide) > 1)
    return [
        f"the counts are overdispersed{where} (Pearson dispersion {typical:.3g}), so standard "
        f"errors are about {np.sqrt(typical):.2g} times too small; use `cov='hc1'`{_WIDER[family]}"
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
        "the offset fits like an exposure: it is added to the logarithm of the mean, so an "
        f"exposure needs its log, as in `offset=pl.col({offset!r}).log()`"
    )
