"""Errors with a way out, for calls written as for another library."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any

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
        if any(isinstance(each, str) and "~" in each for each in args):
            problem = "does not read formulas"
        parameters = inspect.signature(method).parameters.values()
        options = ", ".join(each.name for each in parameters if each.kind == each.KEYWORD_ONLY)
        raise TypeError(
            f"`{method.__name__}` {problem}. It takes a `target`, one list of `features`, and "
            f"these options by name: {options}"
        )

    return call
