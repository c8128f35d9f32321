"""Which row of `regr.table` each fit's terms go in."""

from collections.abc import Mapping

from polars_regr.design.basis import Basis
from polars_regr.design.interact import Interact
from polars_regr.design.layout import Layout
from polars_regr.frame.inputs import closest
from polars_regr.report.names import term_titles


class TermRows:
    """`a*b` and `b*a` share a row. `x` and a `log(x)` that kept the name `x` do not."""

    def __init__(self) -> None:
        self._products: dict[tuple[str, ...], str] = {}
        self._of_term: dict[str, list[str]] = {}
        self._of_feature: dict[str, list[str]] = {}

    def add(self, layout: Layout) -> list[str]:
        """The row of each coefficient."""
        design = layout.design
        names = design.coefficient_names
        rows = term_titles(layout, range(len(names)))
        products = [factors for part in design.parts for factors in _factors(part)]
        for j, factors in enumerate(products, design.intercept):
            if len(factors) > 1:
                rows[j] = self._products.setdefault(tuple(sorted(factors)), rows[j])
        if len(set(rows)) < len(rows):
            rows = names
        for name, row in zip([*names, *rows], rows * 2, strict=True):
            self._of_term.setdefault(name, []).append(row)
        for name, places in design.features.items():
            self._of_feature.setdefault(name, []).extend(rows[j] for j in places)
        return rows

    def chosen(self, labels: Mapping[str, str]) -> dict[str, str]:
        """The rows of some terms or features, with their labels. A name of both is the term's."""
        known = self._of_feature | self._of_term
        found: dict[str, str] = {}
        for name, label in labels.items():
            if name not in known:
                close = closest(name, known)
                hint = f"did you mean {close!r}?" if close else "see `inference()`"
                raise ValueError(f"`terms` names {name!r}, which no fit has; {hint}")
            whole = len(set(known[name])) == 1 and label != name
            found |= {row: label if whole else row.replace(name, label, 1) for row in known[name]}
        return found


def _factors(basis: Basis) -> list[tuple[str, ...]]:
    """What each term is the product of."""
    if not isinstance(basis, Interact):
        return [(term,) for term in basis.terms]
    left, right = map(_factors, basis.parts)
    return [a + b for a in left for b in right]
