import importlib.util

import pytest


@pytest.fixture(scope="session", autouse=True)
def images_extra():
    for package in ("PIL", "onnxruntime_extensions"):
        if importlib.util.find_spec(package) is None:
            pytest.skip(f"{package} is not installed")
