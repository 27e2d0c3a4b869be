"""What holds for every family of patterns."""

import numpy as np
import pytest
from recognize.spellings import model_of, op_types, weights

from mamdeploy.errors import ModelError
from mamdeploy.graph import dims
from mamdeploy.recognize import load_model, recognize
from mamdeploy.recognize.shapes import Shapes

PRODUCTS = "u = Unsqueeze(x, $[1]) p = Mul(u, w)"
# Every family looks at a graph that has this.
BAIT = "top = ReduceMax(x) signs = Sign(x) z = MatMul(signs, top)"
CONSTANTS = {
    "integers": np.ones((12, 5), np.int8),
    "reals": np.sign(weights("w").T),
    "zero": np.uint8(0),
    "zeros": np.zeros(3, np.int8),
    "three": (3,),
    "none": (0,),
}


@pytest.mark.parametrize(
    ("body", "name"),
    [
        (f"{PRODUCTS} y = ReduceMax<keepdims=0>(p, $[2])", "p"),
        ("y = MatMul(x, reals)", "y"),
        ("d = DequantizeLinear(integers, $1.0) y = MatMul(x, d)", "y"),
    ],
)
def test_a_node_without_a_name_is_reported_by_its_result(body, name):
    assert [entry.node for entry in recognize(load_model(model_of(body, **CONSTANTS)))] == [name]


@pytest.mark.parametrize(
    ("body", "op_type"),
    [
        ("y = Transpose<perm=[0,2]>(x)", "Transpose"),
        ("y = Pad(x, $[1,1], $0.0, $[3])", "Pad"),
        ("y = Pad(x, $[0,1,0,1], none)", "Pad"),
        (f"{PRODUCTS} y = Slice(p, $[0], $[2], $[5])", "Slice"),
        (f"{PRODUCTS} y, rest = Split<axis=5, num_outputs=2>(p)", "Split"),
    ],
)
def test_a_node_that_does_not_fit_its_input_is_left_for_the_runtime_to_report(body, op_type):
    model = load_model(model_of(f"{body} {BAIT}", outputs="float[?,?] y, float[?,?] z", **CONSTANTS))
    recognize(model)
    assert model.graph.outputs[0].producer().op_type == op_type


@pytest.mark.parametrize(
    "body",
    [
        "d = DequantizeLinear<axis=0>(integers, b) y = MatMul(x, d)",
        "d = DequantizeLinear(integers, b, zeros) y = MatMul(x, d)",
        "q = QuantizeLinear<axis=0>(reals, b) d = DequantizeLinear(q, $1.0) y = MatMul(x, d)",
        """q = QuantizeLinear(x, $1.0, zero) m = QLinearMatMul(q, $1.0, zero, integers, three, zeros, $1.0, zero)
        y = DequantizeLinear(m, $1.0, zero)""",
    ],
)
def test_scales_that_do_not_fit_their_weights_are_reported(body):
    (skipped,) = recognize(load_model(model_of(body, **CONSTANTS)))
    assert "do not fit their axis" in skipped.reason or "one for each neuron" in skipped.reason


def test_an_endless_chain_of_moves_is_refused():
    moves = " ".join(f"t{at + 1} = Transpose(t{at})" for at in range(1000))
    body = f"q = QuantizeLinear(x, $1.0) t0 = DequantizeLinear(q, $1.0) {moves} y = QuantizeLinear(t1000, $2.0)"
    with pytest.raises(ModelError, match="hundreds of moves"):
        recognize(load_model(model_of(body, outputs="uint8[N,12] y")))


def test_an_ordinary_network_has_each_shape_inferred_once(monkeypatch):
    inferred, infer = [], Shapes.infer
    monkeypatch.setattr(Shapes, "infer", lambda shapes, node: (inferred.append(node.op_type), infer(shapes, node)))
    recognize(load_model(model_of("h = Gemm<transB=1>(x, w) y = Tanh(h)")))
    assert inferred == ["Gemm", "Tanh"]


def test_folded_scales_settle_a_shape():
    body = "scales = Mul($[1.0,1.0], $[1.0,2.0]) wide = Resize(x, , scales) y = Relu(wide)"
    model = load_model(model_of(body, "float[1,12] x", "float[?,?] y"))
    assert (op_types(model), dims(model.graph[0].outputs[0])) == (["Resize", "Relu"], (1, 24))
