"""A progress bar for long passes, where somebody is watching."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from polars_regr.arguments import flag

_QUIET_SECONDS = 2.0
_enabled = True


def show_progress(enabled: bool) -> None:
    """Turn the progress bars of long passes off, or on again. They never show in logs.

    Setting the environment variable `POLARS_REGR_PROGRESS=0` also turns them off.
    """
    global _enabled
    _enabled = flag("enabled", enabled)


class Progress:
    """The passes over one source. Bars show once those have taken a while in all."""

    def __init__(self, unit: str, *, quiet: bool = False) -> None:
        self._unit, self._quiet = unit, quiet
        self._passes, self._seconds = 0, 0.0
        self._last_total: int | None = None

    @contextmanager
    def of_pass(self, total: int | None = None) -> Iterator[Callable[[int], None]]:
        """Gives a function that counts work done. The total is by default the last pass's."""
        self._passes += 1
        started, done, bar = time.monotonic(), 0, None
        watched = not self._quiet and _watched()

        def advance(count: int) -> None:
            nonlocal done, bar
            done += count
            if bar is not None:
                bar.update(count)
            elif watched and self._seconds + time.monotonic() - started >= _QUIET_SECONDS:
                bar = self._bar(done, total or self._last_total)

        try:
            yield advance
            self._last_total = done
        finally:
            self._seconds += time.monotonic() - started
            if bar is not None:
                bar.close()

    def _bar(self, done: int, total: int | None) -> Any:
        from importlib.util import find_spec

        from tqdm import tqdm

        kind: Any = tqdm
        if _in_notebook() and find_spec("ipywidgets"):
            from tqdm import notebook

            kind = notebook.tqdm
        return kind(
            desc=f"regr, pass {self._passes}",
            initial=done,
            total=total,
            unit=f" {self._unit}",
            unit_scale=self._unit == "rows",
            leave=False,
        )


def _watched() -> bool:
    if not _enabled or os.environ.get("POLARS_REGR_PROGRESS") == "0":
        return False
    try:
        return _in_notebook() or sys.stderr.isatty()
    except (AttributeError, ValueError):  # no stream, or a closed one
        return False


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")
