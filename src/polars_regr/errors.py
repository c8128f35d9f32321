"""The package's own exception and warning."""

import itertools
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from types import FrameType
from typing import Any

_PACKAGE = str(Path(__file__).parent)


class FitError(ValueError):
    """An ungrouped fit has no result at all."""


class FitWarning(UserWarning):
    """Some groups or rows have null results."""


def warn(message: str) -> None:
    """Issue a `FitWarning` that points at the caller's own line."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, FitWarning, stacklevel=level)


class WarnOnce:
    """Passes on only its first message. Polars may call an expression's function many times."""

    def __init__(self) -> None:
        self._calls = itertools.count()  # safe between threads

    def __call__(self, message: str | None) -> None:
        if message and next(self._calls) == 0:
            warn(message)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Sequence[str], chosen: Any) -> str:
    """The first few of the names that a mask has `chosen`, quoted."""
    found = [repr(name) for name, wanted in zip(names, chosen, strict=True) if wanted]
    return ", ".join(found[:8]) + f" and {len(found) - 8:,} more" * (len(found) > 8)
