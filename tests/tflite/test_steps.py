"""Every kind of step against NumPy, in each runtime."""

import numpy as np
import pytest
from tflite.cases import CASES, random_draft

from mamdeploy.writers.tflite import write_tflite

SAME_BITS = {"mam", "mam-int8", "binary-sign-sign", "binary-float32-sign", "conversions", "movements"}


@pytest.fixture(scope="module", params=[(case, seed) for case in CASES for seed in range(3)], ids=str)
def written(request, tmp_path_factory):
    draft, path = random_draft(*request.param), tmp_path_factory.mktemp("steps") / "model.tflite"
    return request.param[0], draft, path, write_tflite(draft.plan(), path)


def test_steps_equal_numpy(written, run):
    case, draft, path, facts = written
    results = run(path, facts, [x.values for x in draft.inputs], len(draft.outputs))
    assert facts.exact or case not in SAME_BITS
    for (tensor, expected), actual in zip(draft.outputs, results, strict=True):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), tensor.name
        if case in SAME_BITS:
            tolerance = 0
        elif tensor.dtype == "float32":
            tolerance = 2e-6 * max(1, np.abs(expected).max())
        else:
            tolerance = 0 if facts.exact else 1
        np.testing.assert_allclose(np.float64(actual), expected, rtol=0, atol=tolerance, err_msg=tensor.name)


def test_the_arena_is_close(written, run_old):
    _, draft, path, facts = written
    smaller = min(int(facts.arena_bytes * 0.94), facts.arena_bytes - 3000)
    with pytest.raises(RuntimeError):
        run_old("micro", path, smaller, [x.values for x in draft.inputs], len(draft.outputs))
