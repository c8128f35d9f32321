import pytest
from hypothesis import settings

from polars_regr.passes import source
from tests.support import INTERFACES

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(params=INTERFACES)
def interface(request):
    return request.param


@pytest.fixture
def small_batches(monkeypatch):
    """Make frames and scans arrive a few rows at a time."""
    monkeypatch.setattr(source, "_MOST_CELLS", 1)
    monkeypatch.setattr(source, "_HELD_CELLS", 1)
