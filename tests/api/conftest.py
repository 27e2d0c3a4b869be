import pytest

from mamdeploy.api import drafts


@pytest.fixture(autouse=True)
def fewest_timed_calls(monkeypatch):
    """These tests export hundreds of times, and none reads a latency."""
    monkeypatch.setattr(drafts, "TIMING_SECONDS", 0)
