"""Generated inputs: rows in random order, ragged groups, and columns that are not centred."""

from functools import lru_cache

import numpy as np
import polars as pl

# The main grouped frames have this many rows, and one of these numbers of groups.
ROWS, GROUPS = 2_300_000, (70, 13_000, 130_000)


@lru_cache(maxsize=2)
def table(rows, features, groups=0, seed=0):
    """A frame with a target `y` and weights `w`, and the names of its features.

    With `groups`, it also has an integer key `id` and the same key as a string, `name`.
    """
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(features, rows))
    y = np.cos(np.arange(features)) @ x + rng.normal(size=rows)
    names = [f"x{j}" for j in range(features)]
    columns = {name: x[j] * (1 + j % 3) + j % 7 for j, name in enumerate(names)}
    frame = pl.DataFrame({**columns, "y": y, "w": rng.uniform(0.5, 2, rows)})
    if groups:
        # Every group has enough rows for a full-rank fit; some peers fail the query otherwise.
        least, shares = min(features + 3, rows // groups), rng.lognormal(0, 0.7, groups)
        sizes = least + rng.multinomial(rows - least * groups, shares / shares.sum())
        key = rng.permutation(np.repeat(1000 + 3 * np.arange(groups), sizes))
        frame = frame.with_columns(id=key).with_columns(name=pl.format("store_{}", "id")).rechunk()
    return frame, names


def sparse_table(rows, features, active=10):
    """The same without groups, where only the first few features matter."""
    frame, names = table(rows, features)
    noise = np.random.default_rng(1).normal(size=rows)
    return frame.with_columns(y=pl.sum_horizontal(names[:active]) + pl.Series(noise)), names


def with_nulls(frame, columns, share=0.01):
    rng = np.random.default_rng(1)
    gaps = (pl.when(pl.Series(rng.random(frame.height) > share)).then(name) for name in columns)
    return frame.with_columns(gaps).rechunk()


def write_parquet(folder, rows, features, groups, rows_per_file=2_000_000):
    """Files of one table, made a file at a time; returns their paths.

    `groups` may exceed a file's rows: every file draws its keys from the same ragged shares.
    Files that exist are kept.
    """
    shares = np.random.default_rng(0).lognormal(0, 0.7, groups)
    paths = []
    for part, start in enumerate(range(0, rows, rows_per_file)):
        paths.append(str(path := folder / f"part{part:04}.parquet"))
        if path.exists():
            continue
        frame, _ = table.__wrapped__(min(rows_per_file, rows - start), features, 0, part)
        rng = np.random.default_rng([part, groups])
        sizes = rng.multinomial(frame.height, shares / shares.sum())
        key = rng.permutation(np.repeat(1000 + 3 * np.arange(groups), sizes))
        frame = frame.drop("w").with_columns(id=key).with_columns(name=pl.format("store_{}", "id"))
        frame.write_parquet(path)
    return paths


def short(count):
    return (
        f"{count / 10**6:g}M"
        if count >= 10**6
        else f"{count // 1000}k"
        if count >= 10**4
        else f"{count:,}"
    )
