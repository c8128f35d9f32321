"""Labelled folds stay together across dtypes, releases and versions of Polars."""

import polars as pl
import pytest

import polars_regr as regr
from tests.saving.formats import FOLDER
from tests.support import assert_same, sample

DATA = sample(120, groups=2).with_columns(fold=pl.col("t") % 3)
EARLY, LATE = DATA.head(60), DATA.tail(60)


def fit(frame, folds):
    return frame.regr.ridge("y", "a", alpha=regr.cv(folds, [10, 1]), by="g")


def saved(name):
    """A fit of `EARLY`. Release 0.1.0 wrote those named `polars_hashes`."""
    return regr.load(FOLDER / "fold_labels" / f"{name}.fit")


def assert_pools(early, late, whole, folds):
    fresh = fit(late, folds)
    for pooled in (early.update(late), regr.merge([early, fresh]), regr.merge([fresh, early])):
        assert_same(pooled.path(), fit(whole, folds).path())


def change_hashes(monkeypatch):
    original = pl.Series.hash
    monkeypatch.setattr(pl.Series, "hash", lambda series: original(series, 99))


@pytest.mark.parametrize(
    "dtypes",
    [
        (pl.Int64, pl.Float64),
        (pl.Float32, pl.Float64),
        (pl.Decimal(9, 1), pl.Decimal(9, 2)),
        (pl.Datetime("ms"), pl.Datetime("ns")),
    ],
    ids=str,
)
def test_labels_match_by_value(dtypes):
    label = pl.col("t") % 2
    label = label.cast(pl.Date) if dtypes[0].is_temporal() else label
    early, late = (
        frame.with_columns(fold=label.cast(dtype))
        for frame, dtype in zip((EARLY, LATE), dtypes, strict=True)
    )
    assert_pools(fit(early, "fold"), late, DATA.with_columns(fold=label), "fold")


@pytest.mark.parametrize(
    "labels",
    [["", "ab", "ba", "a", "a\0"], [b"", b"\xff", b"x" * 300], [0.0, 0.5, -0.5, 1e300, 1e301]],
)
def test_unlike_labels_stay_apart(labels):
    column = pl.Series([*labels, None]).gather(DATA["t"] % (len(labels) + 1))
    metrics = fit(DATA.with_columns(fold=column), "fold").metrics()
    assert metrics["n_folds"].to_list() == [len(labels)] * 2


@pytest.mark.parametrize(("name", "folds"), [("own_hashes", "label"), ("polars_hashes", "fold")])
def test_saved_labels_outlive_polars_hashes(name, folds, monkeypatch):
    change_hashes(monkeypatch)
    assert_pools(saved(f"{name}_{folds}"), LATE, DATA, folds)


def test_random_folds_outlive_polars_hashes(monkeypatch):
    def path():
        return DATA.regr.ridge("y", ["a", regr.categorical("label")], alpha="cv").path()

    before = path()
    change_hashes(monkeypatch)
    assert_same(path(), before)


@pytest.mark.parametrize("folds", ["label", "number"])
def test_a_file_with_hashed_labels_opens_but_takes_in_no_rows(folds, tmp_path):
    saved(f"polars_hashes_{folds}").save(tmp_path / "again")
    early = EARLY.with_columns(number=pl.col("fold").cast(pl.Float64))
    for old in (saved(f"polars_hashes_{folds}"), regr.load(tmp_path / "again")):
        assert_same(old.path(), fit(early, folds).path())
        for pool in (old.update, lambda rows, old=old: regr.merge([old, fit(rows, folds)])):
            with pytest.raises(ValueError, match="only as hashes"):
                pool(early)
