"""One random network gives the same outputs in every back end.

`MAMDEPLOY_SEEDS=100:400` tries other networks.
"""

import os

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from mcu_support import EMULATED, missing_tool
from robustness.formats import HAS_TFLITE
from robustness.networks import Network
from robustness.reference import reference_of
from support import INSTRUCTION_SETS

import mamdeploy
from mamdeploy.errors import ModelError, UsageError
from mamdeploy.runtime.library import open_session

_LONG_RUN = os.environ.get("MAMDEPLOY_SEEDS")
# 8 has neurons that are all bias, and in 59 a quantiser follows a binary convolution.
CASES = [(3, None), (16, None), (8, "int8"), (59, "int8")]
if _LONG_RUN:
    CASES = [(seed, quantize) for seed in range(*map(int, _LONG_RUN.split(":"))) for quantize in (None, "int8")]
COUNT = 48


def by_calls(execute, data, size):
    calls = [execute({name: x[first : first + size] for name, x in data.items()}) for first in range(0, COUNT, size)]
    return [np.concatenate(arrays) for arrays in zip(*calls, strict=True)]


def assert_agree(expected, actual, where):
    """Rounding may tip a sign or a quantiser in a few samples."""
    for first, second in zip(expected, actual, strict=True):
        assert first.shape == second.shape, where
        close = np.isclose(second, first, rtol=2e-4, atol=2e-4 * np.abs(first).mean()).reshape(COUNT, -1)
        assert close.all(axis=1).mean() > 0.85, where


@pytest.mark.parametrize(("seed", "quantize"), CASES)
def test_every_back_end_agrees(seed, quantize, tmp_path, monkeypatch):
    network = Network(seed)
    source, data, size = network.model(), network.samples(COUNT), COUNT if network.batch == "batch" else network.batch

    def check(path, **options):
        assert_agree(expected, mamdeploy.run(path, data, **options).outputs.values(), (path.name, options))

    def check_stock(model, where):
        session = open_session(model.SerializeToString(), where, kernels=False)
        assert_agree(expected, by_calls(lambda feeds: session.run(None, feeds), data, size), where)

    try:
        mamdeploy.export(source, fused := tmp_path / "fused.onnx", data=data, quantize=quantize)
    except ModelError as error:
        if _LONG_RUN and "nothing to quantise" in str(error):
            pytest.skip("all of its layers are binary")
        raise
    expected = by_calls(reference_of(ir.load(fused)), data, size)
    if not quantize:
        check_stock(source, "the source")
        assert mamdeploy.validate(source, fused, data).passed
    check_stock(onnx.load(fused), "the bodies")
    with monkeypatch.context() as patch:
        for isa in INSTRUCTION_SETS:
            patch.setenv("MAMDEPLOY_ISA", isa)
            try:
                check(fused)
            except UsageError:
                break

    mamdeploy.export(fused, tmp_path / "portable.onnx", format="portable", data=data)
    check(tmp_path / "portable.onnx")

    if not missing_tool("host"):
        # This also checks the integer entry against the other, and `validate` a target's against the host's.
        mamdeploy.export(fused, folder := tmp_path / "c", format="c", data=data)
        check(folder)
        target = EMULATED[seed % len(EMULATED)]
        if seed % 3 == 0 and not missing_tool(target):
            few = {name: x[:6] for name, x in data.items()}
            report = mamdeploy.validate(fused, folder, few, target=target)
            assert report.passed, report.verdict

    if HAS_TFLITE and mamdeploy.export(fused, tmp_path / "m.tflite", data=data).tflite.exact:
        check(tmp_path / "m.tflite")
