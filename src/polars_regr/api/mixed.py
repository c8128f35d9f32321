"""The signature of the model whose groups inform each other."""

from polars_regr.api.base import Namespace, Result


class MixedModels(Namespace[Result]):
    """Not offered on expressions, which may see only some of the groups."""
