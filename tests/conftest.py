import os
from pathlib import Path

import numpy as np
import pytest


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def corpus():
    """The folder of real exporter output, which is not part of the repository."""
    folder = os.environ.get("MAMDEPLOY_CORPUS")
    if not folder:
        pytest.skip("MAMDEPLOY_CORPUS is not set")
    return Path(folder)
