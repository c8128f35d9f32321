"""A fit as one Parquet file: a row per target and group, described in the file's metadata."""

import io
import json
import os
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from polars_regr.arguments import text, whole
from polars_regr.design.fingerprints import Offered
from polars_regr.frame.keys import NO_KEYS, key_table, sorted_order
from polars_regr.frame.numbers import to_frame, to_series
from polars_regr.models.model import TargetFit
from polars_regr.results.fitted import Fitted, Plan
from polars_regr.results.group_verbs import STATUS_LABELS, Coefficients
from polars_regr.saving import description, state
from polars_regr.saving.columns import ArrayColumns, fetch
from polars_regr.saving.version1 import migrated

FORMAT_VERSION = 2
VERSION_KEY, FIT_KEY, CHECKSUM_KEY = "polars_regr.format", "polars_regr.fit", "polars_regr.sha256"
_UNREADABLE = (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError)
_MALFORMED = (LookupError, ValueError, TypeError, AttributeError, ArithmeticError, RecursionError)
# The checksum as Parquet's footer holds it: its key, a field's header, its length, 64 digits.
_BEFORE_CHECKSUM, _BLANK = CHECKSUM_KEY.encode() + b"\x18\x40", "0" * 64


def write(fitted: Fitted, closed: str | None, path: Path) -> None:
    """`closed` says why the fit can take in no more rows, if that is not up to its model."""
    height, dtypes = fitted.keys.height, dict[str, pl.DataType]()
    tables, states, arrays = [], [], []
    for fit in fitted.reading(None).targets:  # work that was deferred needs the rows
        columns = ArrayColumns(height, dtypes)
        arrays.append({n: columns.store(n, array) for n, array in state.arrays_of(fit).items()})
        tables.append(_readable(fitted.plan, fit))
        states.append(pl.DataFrame(columns.columns))
    table = pl.concat(tables)
    name = _unique("state", table.columns) if height else None
    if name is not None:
        table = table.hstack([pl.concat(states, how="diagonal").to_struct(name)])
    own = {"closed": closed, "groups": height, "state": name, "arrays": arrays}
    content = sealed(table, description.describe(fitted.plan) | own)
    _replace(path, content)


def sealed(table: pl.DataFrame, described: Any) -> bytearray:
    """The file's bytes, with a checksum of them all."""
    written = json.dumps(described, separators=(",", ":"))
    metadata = {VERSION_KEY: str(FORMAT_VERSION), FIT_KEY: written, CHECKSUM_KEY: _BLANK}
    table.write_parquet(buffer := io.BytesIO(), metadata=metadata, compression="lz4")
    content = bytearray(buffer.getbuffer())
    place, checksum = _checksum(content)
    content[place] = checksum
    return content


def _checksum(content: bytes | bytearray) -> tuple[slice, bytes]:
    """Where the checksum lies, and that of the bytes before and after it."""
    from hashlib import sha256

    start, view = content.rfind(_BEFORE_CHECKSUM) + len(_BEFORE_CHECKSUM), memoryview(content)
    (digest := sha256(view[:start])).update(view[start + len(_BLANK) :])
    return slice(start, start + len(_BLANK)), digest.hexdigest().encode()


def read(path: Path, offered: Offered) -> tuple[Fitted, str | None]:
    """The fit, and why it is closed to more rows."""
    content = path.read_bytes()  # once, because another process may replace the file meanwhile
    place, checksum = _checksum(content)
    if _BEFORE_CHECKSUM in content and content[place] != checksum:
        raise ValueError(f"{path} is a truncated, damaged or altered fit: its checksum is wrong")
    version, metadata = _metadata(path, content)
    try:
        if version > 1 and content[place] != checksum:
            raise ValueError("it has no checksum")
        table = pl.read_parquet(io.BytesIO(content))
        found = migrated(metadata, table) if version == 1 else json.loads(metadata[FIT_KEY])
        closed = None if found["closed"] is None else text("closed", found["closed"])
        fitted = _rebuild(found, table, offered)
    except (*_UNREADABLE, *_MALFORMED) as error:
        raise ValueError(f"{path} is a damaged or altered fit: {error!r}") from error
    offered.require_all_used()
    return fitted, closed


def _readable(plan: Plan, fit: TargetFit) -> pl.DataFrame:
    """The keys, which are read back by position, and columns that are only there for people."""
    names = [*(key.name for key in plan.layout.by), "target", "status"]
    columns: list[Any] = [
        *fit.keys.get_columns(),
        pl.repeat(fit.target.name, fit.keys.height, eager=True),
        STATUS_LABELS.gather(fit.solution.status),
    ]
    if plan.model.linear:
        names += plan.layout.design.coefficient_names
        columns += Coefficients().compute(fit).columns
    named: dict[str, pl.Series] = {}
    for name, column in zip(names, columns, strict=True):
        name = _unique(name, named)
        named[name] = to_series(name, column, pl.Float64())
    return to_frame(list(named.values()))


def _unique(name: str, taken: list[str] | dict[str, pl.Series]) -> str:
    while name in taken:
        name += "_"
    return name


def _replace(path: Path, content: bytearray) -> None:
    """Write beside the file, and take its place only when every byte is on the disk."""
    path = path.resolve()
    if path.exists() and not path.is_file():
        raise ValueError(f"`path` must name a file, and {path} is not one")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot save to {path}: the folder does not exist")
    draft = path.with_name(f".{path.name[:100]}.{os.urandom(6).hex()}.tmp")
    try:
        with draft.open("xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _metadata(path: Path, content: bytes) -> tuple[int, dict[str, str]]:
    if not b"PAR1".startswith(content[:4]):
        raise ValueError(f"{path} is not a saved fit: it is not a Parquet file")
    try:
        metadata = pl.read_parquet_metadata(io.BytesIO(content))
    except _UNREADABLE as error:
        raise ValueError(f"{path} is truncated or damaged: {error}") from error
    if not (version := metadata.get(VERSION_KEY, "")).isdecimal():
        raise ValueError(
            f"{path} is a Parquet file, but not a saved fit; only a file as `fit.save` wrote it "
            "can be loaded"
        )
    if int(version) > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this polars-regr reads up to "
            f"{FORMAT_VERSION}; upgrade polars-regr"
        )
    return int(version), metadata


def _rebuild(found: Any, table: pl.DataFrame, offered: Offered) -> Fitted:
    plan, height = description.restore(found, offered), whole("groups", found["groups"], 0)
    by, targets = plan.layout.by, []
    if table.height != height * len(plan.layout.targets):
        raise ValueError("rows were added or removed")
    keys = key_table(table[:height].get_columns()[: len(by)]).rechunk() if by else NO_KEYS
    if list(table.schema.items())[: len(by)] != [(key.name, key.dtype) for key in by]:
        raise ValueError("its keys are not its first columns")
    if by and (keys.is_duplicated().any() or (np.diff(sorted_order(keys).astype(int)) != 1).any()):
        raise ValueError("its keys are not in order")
    columns = table[found["state"]].struct.unnest() if height else table
    for i, (target, entries) in enumerate(zip(plan.layout.targets, found["arrays"], strict=True)):
        arrays = {n: fetch(columns.slice(i * height, height), each) for n, each in entries.items()}
        targets.append(state.restore(plan, target, keys, arrays))
    return Fitted(plan, tuple(targets))
