from robustness.conftest import brief_timings  # noqa: F401
