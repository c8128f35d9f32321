"""Regression for Polars. Importing this package adds `.regr` to frames and expressions.

The rest of the package loads on first use, so that importing it costs next to nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import polars as pl

_PUBLIC = "polars_regr.api.public"

if TYPE_CHECKING:
    from polars_regr.api.public import *  # noqa: F403
else:

    def __getattr__(name: str) -> Any:
        if name == "__all__" or (name[:1] != "_" and name in import_module(_PUBLIC).__all__):
            return getattr(import_module(_PUBLIC), name)
        is_model = name[:1] != "_" and hasattr(_namespace(pl.DataFrame()), name)
        way_out = f"; models are methods of frames, as in `df.regr.{name}(...)`" * is_model
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}{way_out}")

    def __dir__() -> list[str]:
        return list(import_module(_PUBLIC).__all__)


def _namespace(subject: Any) -> Any:
    return import_module(_PUBLIC).on(subject)


pl.api.register_dataframe_namespace("regr")(_namespace)  # type: ignore[arg-type]
pl.api.register_lazyframe_namespace("regr")(_namespace)  # type: ignore[arg-type]
pl.api.register_expr_namespace("regr")(_namespace)  # type: ignore[arg-type]
