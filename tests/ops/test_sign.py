import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import BACK_ENDS, first_output, parse, session_on

import mamdeploy
from mamdeploy import GraphBuilder, ops
from mamdeploy.errors import ModelError

X = np.float32([0, -0.0, 1e-45, -1e-45, 3, -3, np.inf, -np.inf, np.nan])


@pytest.mark.parametrize("back_end", BACK_ENDS)
@pytest.mark.parametrize("zero", [-1, 1])
@pytest.mark.parametrize("samples", [0, 1, 5000])
def test_the_rule_for_zero(back_end, zero, samples, monkeypatch):
    x = np.tile(X, (samples, 1))
    expected = np.tile(np.float32([zero, zero, 1, -1, 1, -1, 1, -1, -1]), (samples, 1))
    session = session_on(back_end, GraphBuilder(len(X)).sign(zero=zero).build(), monkeypatch, threads=2)
    assert_array_equal(ops.SIGN.reference(x, zero=zero), expected, strict=True)
    assert_array_equal(first_output(session, x), expected, strict=True)


@pytest.mark.parametrize("attributes", ["<zero = 0>", ""])
@pytest.mark.parametrize("load", [mamdeploy.session, mamdeploy.inspect])
def test_the_rule_is_mandatory(attributes, load):
    with pytest.raises(ModelError, match="zero"):
        load(parse(f"g (float[n] x) => (float[n] y) {{ y = ai.mamdeploy.Sign {attributes} (x) }}"))
