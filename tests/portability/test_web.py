import base64
import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from portability.cases import CASES


def packed(array):
    return dict(dtype=array.dtype.name, shape=array.shape, base64=base64.b64encode(array.tobytes()).decode())


def unpacked(entry):
    return np.frombuffer(base64.b64decode(entry["base64"]), entry["dtype"]).reshape(entry["shape"])


def test_the_default_files_in_onnxruntime_web(written):
    """One test, since Node takes longer to start the runtime than to run every model."""
    modules = os.environ.get("MAMDEPLOY_NODE_MODULES")
    if not modules:
        pytest.skip("MAMDEPLOY_NODE_MODULES is not set to the node_modules of tests/portability/web/package.json")
    jobs = {
        name: dict(
            model=str(written(name).default),
            calls=[{key: packed(x) for key, x in feeds.items()} for feeds in written(name).case.calls],
        )
        for name in CASES
    }
    # The baseline compiler alone: optimising all of onnxruntime takes longer than these models run.
    command = ["node", "--liftoff-only", Path(__file__).with_name("web") / "run.cjs"]
    environment = os.environ | {"NODE_PATH": str(Path(modules).resolve())}
    node = subprocess.run(
        command, input=json.dumps(jobs), env=environment, stdout=subprocess.PIPE, text=True, check=True
    )
    results, faults = json.loads(node.stdout), {}
    for name in CASES:
        try:
            assert "error" not in results[name], results[name]["error"]
            written(name).case.check(list(map(unpacked, results[name]["outputs"])), written(name).expected)
        except AssertionError as error:
            faults[name] = str(error)
    assert not faults
