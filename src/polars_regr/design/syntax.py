"""The text of a formula as a tree, with R's precedence. Nothing here gives it a meaning."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

MAX_LENGTH, MAX_DEPTH = 50_000, 32
COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")

_LEVELS = (COMPARISONS, ("+", "-"), ("*", "/"), (":",))  # the loosest first
_TOKEN = re.compile(
    r"""(?P<space>\s+)
    |(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?(?![\w.]))
    |(?P<name>[^\W\d][\w.]*)
    |`(?P<quoted>(?:[^`]|``)*+)`
    |(?P<text>"(?:[^"]|"")*+"|'(?:[^']|'')*+')
    |(?P<dot>\.(?![\w.]))
    |(?P<mark>\*\*|[=!<>]=|[-+*/:^~|()\[\],=<>])""",
    re.VERBOSE,
)
_LOGIC = "for 'and' write `I((a > 0) * (b > 0))`, for 'or' `I((a > 0) + (b > 0) > 0)`"
_UNREAD = dict.fromkeys("`'\"", "this quote is never closed") | {
    "&": f"there is no `&`; {_LOGIC}. A name that has it goes in backticks",
    "!": "there is no `!`; write `I(1 - a)`. A name that has it goes in backticks",
    "%": "there is no `%in%` or `%%`; write `a / b` for `b` within `a`, or compute the column "
    "first. A name that has `%` goes in backticks",
}
_SHOWN = 60  # characters on either side of a fault


@dataclass(frozen=True, eq=False)
class Node:
    """The stretch of `formula` from `start` to `stop`.

    A "name", "number", "text", "dot" or "mark" has a `value`. A "chain" has `operators` between
    its `parts`. The others are "sign", "power", "group", "list", "call" and "keyword".
    """

    formula: str
    start: int
    stop: int
    kind: str
    value: str = ""
    parts: tuple["Node", ...] = ()
    operators: tuple[str, ...] = ()

    @property
    def written(self) -> str:
        return self.formula[self.start : self.stop]

    @property
    def key(self) -> tuple[object, ...]:
        """The same for nodes that differ only in their spaces and quotes."""
        return self.kind, self.value, self.operators, *(part.key for part in self.parts)

    def error(self, problem: object, kind: type[Exception] = ValueError) -> Exception:
        """An error that shows this place in the formula."""
        first, stop = max(self.start - _SHOWN, 0), min(self.stop, self.start + _SHOWN)
        line = "".join(c if c.isprintable() else " " for c in self.formula[first : stop + _SHOWN])
        marks = " " * (self.start - first) + "^" * max(stop - self.start, 1)
        return kind(f"in the formula: {problem}\n    {line}\n    {marks}")


def split(formula: str) -> list[Node]:
    """The sides of a formula, and the marks `~` and `|` between them."""
    parser, found = _Parser(formula), []
    while parser.next.kind != "end":
        found.append(parser.take("~", "|") or parser.chain())
        if found[-1].kind != "mark" and parser.next.kind != "end" and not parser.sees("~", "|"):
            raise parser.unexpected("an operator such as `+`")
    return found


def _tokens(formula: str) -> list[Node]:
    if len(formula) > MAX_LENGTH:
        raise ValueError(
            f"a formula may have {MAX_LENGTH:,} characters, and this one has {len(formula):,}; "
            "pass a list of features or a selector"
        )
    tokens, at = [], 0
    while at < len(formula):
        if (match := _TOKEN.match(formula, at)) is None:
            problem = f"cannot read {formula[at]!r}; put a name that has it in backticks"
            raise Node(formula, at, at + 1, "mark").error(_UNREAD.get(formula[at], problem))
        kind, value = str(match.lastgroup), match[str(match.lastgroup)]
        if kind == "quoted":
            kind, value = "name", value.replace("``", "`")
        elif kind == "text":
            value = value[1:-1].replace(2 * value[0], value[0])
        if kind != "space":
            tokens.append(Node(formula, at, match.end(), kind, value))
        at = match.end()
    return [*tokens, Node(formula, at, at, "end")]


class _Parser:
    def __init__(self, formula: str) -> None:
        self._left, self._depth = _tokens(formula)[::-1], 0
        self._last = self.next

    @property
    def next(self) -> Node:
        return self._left[-1]

    def sees(self, *marks: str) -> bool:
        return self.next.kind == "mark" and self.next.value in marks

    def take(self, *marks: str) -> Node | None:
        return self._advance() if self.sees(*marks) else None

    def unexpected(self, wanted: str) -> Exception:
        found = "the end" if self.next.kind == "end" else repr(self.next.written[:_SHOWN])
        hint = ""
        if {self.next.kind, self._last.kind} <= {"name", "number"}:
            hint = "; put a name that has spaces in backticks"
        elif self.sees("|") and wanted != "`)`":
            hint = f"; {_LOGIC}"
        elif self.sees("|"):
            hint = "; for coefficients that vary by group, use `mixed` with `by=`"
        return self.next.error(f"expected {wanted}, but found {found}{hint}")

    def chain(self, level: int = 0) -> Node:
        if level == len(_LEVELS):
            return self._signed()
        parts, operators = [self.chain(level + 1)], []
        while operator := self.take(*_LEVELS[level]):
            operators.append(operator.value)
            parts.append(self.chain(level + 1))
        return self._since(parts[0], "chain", "", parts, operators) if operators else parts[0]

    def _signed(self) -> Node:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise self.next.error(f"it is nested more than {MAX_DEPTH} deep")
        if sign := self.take("+", "-"):
            node = self._since(sign, "sign", sign.value, [self._signed()])
        else:
            node = self._atom()
            if self.take("^", "**"):
                node = self._since(node, "power", "", [node, self._signed()])
        self._depth -= 1
        return node

    def _atom(self) -> Node:
        if opening := self.take("("):
            inner = self.chain()
            if not self.take(")"):
                raise self.unexpected("`)`")
            return self._since(opening, "group", "", [inner])
        if opening := self.take("["):
            return self._since(opening, "list", "", self._arguments("]"))
        if self.next.kind in ("mark", "end"):
            raise self.unexpected("a column, a number or a function")
        token = self._advance()
        if token.kind == "name" and token.written == token.value and self.take("("):
            return self._since(token, "call", token.value, self._arguments(")"))
        return token

    def _arguments(self, closing: str) -> list[Node]:
        found = []
        while not self.take(closing):
            node = self.chain()
            if node.kind == "name" and self.take("="):
                node = self._since(node, "keyword", node.value, [self.chain()])
            found.append(node)
            if not (self.sees(closing) or self.take(",")):
                raise self.unexpected(f"`,` or `{closing}`")
        return found

    def _advance(self) -> Node:
        self._last = self._left.pop()
        return self._last

    def _since(
        self, first: Node, kind: str, value: str, parts: list[Node], operators: Sequence[str] = ()
    ) -> Node:
        stop = self._last.stop
        return Node(first.formula, first.start, stop, kind, value, tuple(parts), tuple(operators))
