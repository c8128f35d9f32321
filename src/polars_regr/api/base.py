"""The step that every model's method ends with."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from polars_regr.api.formulas import Formula, FormulaRequest
from polars_regr.arguments import as_column, as_columns, flag
from polars_regr.design.arithmetic import Values
from polars_regr.design.layout import Request
from polars_regr.models.model import Model

_FOREIGN = dict.fromkeys(["logit", "logistic", "logistic_reg"], 'glm(..., family="binomial")')
_FOREIGN |= {"wls": "ols(..., weights=...)", "lm": "ols", "lin_reg": "ols", "rlm": "huber"}


class Explained:
    """Base of classes whose public methods are models."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name, method in inspect.getmembers(cls, inspect.isfunction):
            if name[0] != "_" and not hasattr(method, "__wrapped__"):
                setattr(cls, name, _explained(method))

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            own = ", ".join(each for each in dir(self) if each[0] != "_")
            way_out = f"use `{_FOREIGN[name]}`" if name in _FOREIGN else f"it has {own}"
            raise AttributeError(f"`.regr` has no {name!r}; {way_out}", name=name, obj=self)


def _explained(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return method(*args, **kwargs)
        except TypeError as error:
            if error.__traceback__ and error.__traceback__.tb_next:  # the arguments did fit
                raise
            problem = str(error).removeprefix(f"{method.__qualname__}() ")
        parameters = inspect.signature(method).parameters.values()
        options = ", ".join(each.name for each in parameters if each.kind == each.KEYWORD_ONLY)
        raise TypeError(
            f"`{method.__name__}` {problem}. It takes a formula, or a `target` and one list of "
            f"`features`, and these options by name: {options}"
        )

    return call


Result = TypeVar("Result", covariant=True)
M = TypeVar("M", bound=Model)


class Namespace(Explained, Generic[Result]):
    """Somewhere a model can be fitted: a frame, a lazy frame or an expression."""

    def _open(self, model: Model, request: Request) -> Result:
        raise NotImplementedError

    def _fit(self, kind: type[Model], arguments: dict[str, Any]) -> Result:
        return self._open(*read_call(kind, arguments))


def read_call(kind: type[M], arguments: dict[str, Any]) -> tuple[M, Request]:
    """The model and the columns that a method's arguments name, by a formula or one by one."""
    target, features = arguments["target"], arguments["features"]
    if features is None and isinstance(target, str) and "~" in target:
        return _read_formula(kind, arguments, target)
    if not (isinstance(features, str) and "~" in features):
        return _read(kind, arguments)
    # Only the data can tell whether this is the name of a column, so its errors must wait.
    plain = None
    with suppress(TypeError, ValueError):
        plain = _read(kind, arguments)
    try:
        return _read_formula(kind, arguments, features, plain and plain[1])
    except (TypeError, ValueError) as error:
        if plain is None:
            raise
        return plain[0], FormulaRequest.of(plain[1], features, Values(), plain[1], error)


def _read_formula(
    kind: type[M], arguments: dict[str, Any], text: str, plain: Request | None = None
) -> tuple[M, Request]:
    formula = Formula(text)
    if "target" not in formula.arguments and arguments["features"] is None:
        raise formula.places["features"].error("name the target before `~`")
    if "target" in formula.arguments and arguments["features"] is not None:
        raise formula.places["target"].error("the target is given already, so start with `~`")
    for name, place in formula.places.items():
        if name not in arguments:
            way_out = "; use `iv`" * (name == "endogenous")
            raise place.error(f"this gives `{name}`, which `{kind.name}` does not take{way_out}")
        if name == "intercept":
            is_given = formula.arguments[name] and not arguments[name]
        else:
            is_given = name not in ("target", "features") and arguments[name] is not None
        if is_given:
            raise place.error(f"`{name}` is given both here and as an argument; leave one out")
    model, request = _read(kind, arguments | formula.arguments)
    return model, FormulaRequest.of(request, text, formula.values, plain)


def _read(kind: type[M], arguments: dict[str, Any]) -> tuple[M, Request]:
    shared = "self", "target", "features", "by", "weights", "intercept", "endogenous", "instruments"
    model = kind(**{name: value for name, value in arguments.items() if name not in shared})
    _, target, features, by, weights, intercept, endogenous, instruments = map(
        arguments.get, shared
    )
    leading = [] if endogenous is None else as_columns("endogenous", endogenous)
    if features is None and not (leading or model.absorbed):
        raise TypeError(
            f"`{kind.name}` needs `features`, or a formula such as 'y ~ a + b'; for an intercept "
            "alone pass `[]`"
        )
    request = Request(
        targets=as_columns("target", target),
        features=[*leading, *as_columns("features", () if features is None else features)],
        by=() if by is None else as_columns("by", by),
        weights=None if weights is None else as_column("weights", weights),
        intercept=flag("intercept", intercept) and not model.absorbed,
        centre=model.shift_invariant,
        penalised=model.penalised,
        several_targets=isinstance(target, list | tuple),
        roles=model.roles(),
        n_endogenous=len(leading),
        absorbed=model.absorbed,
        instruments=() if instruments is None else as_columns("instruments", instruments),
    )
    if not request.targets:
        raise ValueError("`target` is empty; name the column to explain")
    if not request.features and not intercept:
        raise ValueError("`features` is empty and `intercept` is False, so there is nothing to fit")
    return model, request
