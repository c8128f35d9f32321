"""Classes that earlier releases saved, and what they become on loading."""

from dataclasses import dataclass, replace

import numpy as np

from polars_regr.core.arrays import Array
from polars_regr.core.factor import Factor
from polars_regr.core.selection.folds import NamedFolds
from polars_regr.models.fold_labels import as_aliases
from polars_regr.results.fitted import TargetFit


@dataclass(frozen=True)
class LabelledFolds:
    """`NamedFolds` as release 0.1.0 saved them: labels other than integers are Polars' hashes."""

    parts: Factor
    labels: Array


def upgraded(fit: TargetFit) -> TargetFit:
    if not isinstance(old := fit.training.summary, LabelledFolds):
        return fit
    if (dtype := fit.training.lens.layout.labels["folds"].dtype).is_integer():
        summary = NamedFolds(old.parts, old.labels, np.zeros_like(old.labels))
    else:
        summary = NamedFolds(
            old.parts, as_aliases(old.labels, dtype), as_aliases(old.labels, dtype)
        )
    return replace(fit, training=replace(fit.training, summary=summary))
