"""The error for text where numbers are needed, with advice that suits the text."""

import polars as pl

from polars_regr.frame.inputs import Input

# Patterns that a whole value matches, and a way to read exactly those values. Advice that strips
# unknown characters would turn "(1,200)" or "3,5 %" into wrong numbers.
_FORMATS = {
    r"\d+(,\d+)?([eE][-+]?\d+)?": "for decimal commas, read the file with `decimal_comma=True`",
    r"(\d{1,3}([, '\u00a0\u202f]\d{3})+|\d+)(\.\d+)?": (
        "for thousands separators, use "
        """`.str.replace_all(r"[,'\\s]", "").cast(pl.Float64)`"""
    ),
    r"(\d{1,3}([. '\u00a0\u202f]\d{3})+|\d+)(,\d+)?": (
        "for thousands separators with decimal commas, use "
        """`.str.replace_all(r"[.'\\s]", "").str.replace(",", ".").cast(pl.Float64)`"""
    ),
}
_DATE = r"^\s*\d{1,4}([-/.]\d{1,2}[-/.]|[- ]\p{L}{3,9}[- ])\d{2,4}($|[ T])"
_DATES = (
    "For dates, use `.str.to_datetime(format)`; or, unless the month comes first, read the file "
    "with `try_parse_dates=True`"
)
_LIKE_A_NUMBER = r"^[\s(\p{Sc}]*[-+\u2212]?\p{Sc}?[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?[\s)%\p{Sc}]*$"
_NO_NUMBER = r"^(#.*|\D*)$"  # spreadsheet errors, and words


class TextColumnError(TypeError):
    """A String column stands where numbers are needed."""

    source: Input

    @classmethod
    def of(cls, source: Input, values: pl.Series | None = None) -> "TextColumnError":
        """The error for `source`, quoting the first of `values` that is not a number."""
        error = cls(_message(source, values))
        error.source = source
        return error


def _message(source: Input, values: pl.Series | None) -> str:
    if values is not None and values.is_empty():
        return f"the data has no rows; {source} is String, as in any file of only a header"
    problem, hints = "", [*list(_FORMATS.values())[:2], _missing("...")]
    if values is not None:
        values = values.drop_nulls()
        bad = values.filter(values.cast(pl.Float64, strict=False).is_null())
        hints = _hints(bad) if values.str.contains(r"\d").any() else []
        problem = f" (it holds {bad[0][:60]!r})" if len(bad) else ""
        problem = " (it has no values)" if values.is_empty() else problem
    advice = "; ".join(["If it holds numbers, cast it with `.cast(pl.Float64)`", *hints])
    if _DATES in hints:
        advice = "; ".join([_DATES, *hints[:-1]])
    elif source.argument == "features":
        advice += f". If it holds labels, use `regr.categorical({source.name!r})`"
        advice += ", or `C(...)` in a formula"
    elif source.argument == "target":
        advice += f". If it holds two outcomes, use `pl.col({source.name!r}) == ...`"
    if values is None:
        advice += ". A file with no rows, or with a title (`skip_rows=`), also reads as text"
    return f"{source} is String, not numbers{problem}. {advice}."


def refuse_numbers(source: Input, labels: pl.Series) -> None:
    """Refuse distinct labels of which most look like numbers."""
    if 2 * labels.str.contains(_LIKE_A_NUMBER).sum() > len(labels):
        raise TextColumnError.of(source, labels)


def _hints(bad: pl.Series) -> list[str]:
    """How to read all of the values that are not plain numbers."""
    wordy = bad.str.contains(_NO_NUMBER)
    words, rest = bad.filter(wordy).unique(maintain_order=True).head(4), bad.filter(~wordy)
    hints = [_missing(repr(words.str.head(30).to_list()))] if len(words) else []
    if rest.is_empty():
        return hints
    if rest.str.strip_chars().cast(pl.Float64, strict=False).is_not_null().all():
        return [*hints, "for spaces around them, first use `.str.strip_chars()`"]
    if rest.str.contains(_DATE).all():
        return [*hints, _DATES]
    fitting = [hint for form, hint in _FORMATS.items() if rest.str.contains(f"^[-+]?{form}$").all()]
    cleaning = f"values such as {rest[0][:60]!r} need cleaning with `.str.replace` first"
    # Values such as "1,200" fit every format, and get both readings of the comma.
    return hints + (fitting[:2] if len(fitting) > 2 else fitting[:1] or [cleaning])


def _missing(values: str) -> str:
    return f"for missing values, read the file with `null_values={values}`"
