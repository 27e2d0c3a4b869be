"""Files that earlier releases wrote must give the same outputs in every later one. `add.py` stores another."""

from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from robustness.reference import reference_of
from support import BACK_ENDS, session_on

import mamdeploy
from mamdeploy import ops

FILES = sorted(Path(__file__).parent.glob("*.onnx"))
# Float sums may come in any order, and a runtime may fuse a multiplication with the bias.
_ROUNDING = {"SparseGemm", "DynamicSparseGemm"}


def ops_in(model):
    return {node.op_type for node in model.graph.node if node.domain == ops.DOMAIN}


def assert_golden(path, execute):
    model, stored = onnx.load(path), np.load(path.with_suffix(".npz"))
    results = execute({value.name: stored[value.name] for value in model.graph.input})
    tolerance = 1e-5 if ops_in(model) & _ROUNDING else 0
    for value, result in zip(model.graph.output, results, strict=True):
        assert (result.dtype, result.shape) == (stored[value.name].dtype, stored[value.name].shape)
        np.testing.assert_allclose(result, stored[value.name], rtol=tolerance, atol=tolerance)


def test_every_op_has_a_file():
    assert set().union(*(ops_in(onnx.load(path)) for path in FILES)) == set(ops.OPS)


@pytest.mark.parametrize("back_end", BACK_ENDS)
def test_the_stored_bodies_and_the_kernels(back_end, monkeypatch):
    for path in FILES:
        model = onnx.load(path)
        has_kernels = not ops_in(model) & {"Int8Conv", "Int8AveragePool"}
        session = session_on(back_end if has_kernels else "body", model, monkeypatch)
        assert_golden(path, lambda feeds, session=session: session.run(None, feeds))


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_the_references_and_a_new_export(path, tmp_path, monkeypatch):
    assert_golden(path, reference_of(ir.load(path)))
    assert not mamdeploy.inspect(path).not_recognized
    monkeypatch.setattr("mamdeploy.api.drafts.TIMING_SECONDS", 0.001)
    mamdeploy.export(path, tmp_path / "again.onnx", data=path.with_suffix(".npz"))
    assert_golden(path, lambda feeds: mamdeploy.session(tmp_path / "again.onnx").run(None, feeds))
