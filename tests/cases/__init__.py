"""The table of models that every interface, and every general rule, is tested with."""

from tests.cases import costs, formulas, linear, local, panels, selection, windows

CASES = linear.CASES | selection.CASES | costs.CASES | local.CASES
CASES |= formulas.CASES | panels.CASES
WITH_WINDOWS = CASES | {f"window: {name}": case for name, case in windows.CASES.items()}
