"""A fit as HTML, for notebooks."""

from html import escape

from polars_regr.results.fitted import Fitted
from polars_regr.results.printing import Section, headline, sections


def as_html(fitted: Fitted) -> str:
    return framed(headline(fitted.plan), "".join(map(_section, sections(fitted))))


def framed(title: str, body: str) -> str:
    """Some HTML under a title, which is plain text."""
    # The classes stop Jupyter from reading the text between two dollar signs as a formula.
    return (
        '<div class="tex2jax_ignore mathjax_ignore">'
        f"<p><strong>{escape(title)}</strong></p>{body}</div>"
    )


def _section(section: Section) -> str:
    lines = "<br>".join(map(escape, section.lines))
    prose = f'<p style="white-space: pre-wrap">{lines}</p>'
    if not section.table:
        return prose
    header, *rows = section.table
    head = _row("th", header, len(header))
    body = "".join(_row("td", row, len(header)) for row in rows)
    return f'{prose}<table class="dataframe"><thead>{head}</thead><tbody>{body}</tbody></table>'


def _row(tag: str, cells: list[str], width: int) -> str:
    """Names stand to the left, and numbers to the right. A short row's first cell spreads."""
    first, *rest = map(escape, cells)
    left = f'<{tag} colspan="{width - len(rest)}" style="text-align: left">{first}</{tag}>'
    right = "".join(f'<{tag} style="text-align: right">{cell}</{tag}>' for cell in rest)
    return f"<tr>{left}{right}</tr>"
