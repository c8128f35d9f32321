"""The table of models that every interface, and every general rule, is tested with."""

from tests.cases import costs, linear, local, selection

CASES = linear.CASES | selection.CASES | costs.CASES | local.CASES
