"""Also run on the oldest onnxruntime that we declare."""

import onnx
import onnxruntime
import pytest
from onnx.reference import ReferenceEvaluator
from portability.cases import CASES

import mamdeploy
from mamdeploy import ops
from mamdeploy.ops.sparse import DENSIFY

each_case = pytest.mark.parametrize("name", CASES)
WITHOUT_KERNELS = {op.name for op in (DENSIFY, ops.INT8_CONV, ops.INT8_ADD, ops.INT8_AVERAGE_POOL)}


def test_the_cases_hold_every_op(written):
    used = {node.op_type for name in CASES for node in ops.custom_nodes(written(name).case.model)}
    assert used == set(ops.OPS)


@each_case
@pytest.mark.parametrize("format", ["default", "portable"])
def test_without_our_library(name, format, written):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(getattr(written(name), format), options)
    written(name).check(lambda feeds: session.run(None, feeds)[0])


@each_case
def test_our_kernels_run_and_not_the_bodies(name, written):
    model = onnx.load(written(name).default)
    for function in list(model.functions):
        if function.name not in WITHOUT_KERNELS:
            model.functions.remove(function)
    session = mamdeploy.session(model)
    written(name).check(lambda feeds: session.run(None, feeds)[0])


@each_case
@pytest.mark.filterwarnings("ignore:invalid value encountered")
def test_the_portable_file_in_onnx_reference(name, written):
    model = onnx.load(written(name).portable)
    onnx.checker.check_model(model, full_check=True)
    assert not model.functions and [opset.domain for opset in model.opset_import] == [""]
    evaluator = ReferenceEvaluator(model)
    written(name).check(lambda feeds: evaluator.run(None, feeds)[0])
