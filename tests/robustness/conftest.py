import pytest

from mamdeploy.runtime.timing import Timing


@pytest.fixture(autouse=True)
def brief_timings(monkeypatch):
    """The latencies in an export's report take most of its time, and are not the subject here."""
    monkeypatch.setattr("mamdeploy.api.drafts.TIMING_SECONDS", 0.001)
    monkeypatch.setattr("mamdeploy.api.tflite_export.measure", lambda *arguments: Timing(1, 1, 1, 1))
