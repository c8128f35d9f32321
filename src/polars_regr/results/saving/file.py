"""A fit as one Parquet file: a row per target and group, described in the file's metadata."""

import io
import json
import os
import shutil
import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import polars as pl

from polars_regr.columns.keys import NO_KEYS, key_table
from polars_regr.columns.numbers import to_frame, to_series
from polars_regr.results.fitted import Fitted, Plan, TargetFit
from polars_regr.results.group_verbs import STATUS_LABELS, Coefficients
from polars_regr.results.saving.arrays import ArrayColumns, fetch
from polars_regr.results.saving.expressions import Offered
from polars_regr.results.saving.tree import Decoder, Encoder, own_classes
from polars_regr.results.saving.upgrades import upgraded

FORMAT_VERSION = 1
VERSION_KEY, FIT_KEY, CHECKSUM_KEY = "polars_regr.format", "polars_regr.fit", "polars_regr.crc32"

_UNREADABLE = (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError)


def write(fitted: Fitted, across_rows: Sequence[str], path: Path) -> None:
    model, layout, keys = fitted.plan.model, fitted.plan.layout, fitted.keys
    shared = {"model": model, "layout": layout, "keys": keys}
    dtypes: dict[str, pl.DataType] = {}
    tables, states, classes = [], [], own_classes()
    targets: list[Any] = []
    for fit in fitted.targets:
        # Work that was deferred is done now, while the rows are at hand.
        fit = replace(fit, training=replace(fit.training, source=None), solution=fit.completed)
        arrays = ArrayColumns(keys.height, dtypes)
        if not targets:  # any arrays of the plan go with the first target
            plan = Encoder(classes, arrays.store, {}).encode((model, layout), "plan")
        targets.append(Encoder(classes, arrays.store, shared).encode(fit, "fit"))
        tables.append(_readable(fitted.plan, fit))
        states.append(pl.DataFrame(arrays.columns))
    table = pl.concat(tables)
    state = _unique("state", table.columns) if keys.height else None
    if state is not None:
        table = table.hstack([pl.concat(states, how="diagonal").to_struct(state)])
    description = {
        "groups": keys.height,
        "state": state,
        "plan": plan,
        "targets": targets,
        "across_rows": across_rows,
    }
    text = json.dumps(description, separators=(",", ":"))
    metadata = {VERSION_KEY: str(FORMAT_VERSION), FIT_KEY: text, CHECKSUM_KEY: _checksum(text)}
    _replace(path, partial(table.write_parquet, metadata=metadata, compression="lz4"))


def read(path: Path, offered: Offered) -> tuple[Fitted, list[str]]:
    """The fit, and those of its expressions that look across rows."""
    content = path.read_bytes()  # once, because another process may replace the file meanwhile
    description = _description(path, content)
    try:
        fitted = _rebuild(description, pl.read_parquet(io.BytesIO(content)), offered)
    except (*_UNREADABLE, LookupError) as error:
        raise ValueError(f"{path} is a damaged or altered fit: {error}") from error
    offered.require_all_used()
    return fitted, description["across_rows"]


def _readable(plan: Plan, fit: TargetFit) -> pl.DataFrame:
    """The keys, which are read back by position, and columns that are only there for people."""
    lens = fit.training.lens
    names = [*(key.name for key in plan.layout.by), "target", "status"]
    columns: list[Any] = [
        *lens.keys.get_columns(),
        pl.repeat(lens.target.name, lens.keys.height, eager=True),
        STATUS_LABELS.gather(fit.solution.status),
    ]
    if "coefficients" in plan.model.verbs:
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


def _checksum(text: str) -> str:
    return str(zlib.crc32(text.encode()))


def _replace(path: Path, write_to: Callable[[BinaryIO], None]) -> None:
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
            write_to(file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except pl.exceptions.PolarsError as error:  # how Polars reports a full disk
        raise OSError(f"cannot save to {path}: {error}") from error
    finally:
        draft.unlink(missing_ok=True)


def _description(path: Path, content: bytes) -> Any:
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
    if _checksum(text := metadata.get(FIT_KEY, "")) != metadata.get(CHECKSUM_KEY):
        raise ValueError(f"{path} is a damaged or altered fit: its description has changed")
    return json.loads(text)


def _rebuild(description: Any, table: pl.DataFrame, offered: Offered) -> Fitted:
    height, targets = description["groups"], []
    if table.height != height * len(description["targets"]):
        raise LookupError("rows were added or removed")
    state = table[description["state"]].struct.unnest() if height else table
    decoder = partial(Decoder, own_classes())
    model, layout = decoder(partial(fetch, state[:height]), offered, {}).decode(description["plan"])
    if table.columns[: len(layout.by)] != [key.name for key in layout.by]:
        raise LookupError("its keys are not its first columns")
    keys = key_table(table[:height].get_columns()[: len(layout.by)]) if layout.by else NO_KEYS
    shared = {"model": model, "layout": layout, "keys": keys.rechunk() if layout.by else keys}
    for i, node in enumerate(description["targets"]):
        own_rows = state.slice(i * height, height)
        targets.append(upgraded(decoder(partial(fetch, own_rows), offered, shared).decode(node)))
    return Fitted(Plan(model, layout), tuple(targets))
