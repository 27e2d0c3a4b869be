import numpy as np
import onnx
import pytest
from recognize.spellings import model_of, op_types, recognized, run, samples, weights, written

from mamdeploy.errors import ModelError
from mamdeploy.graph import constant, dims
from mamdeploy.recognize import load_model, recognize


def extremes(axes="[-1]", keep=0, of="p"):
    return f" hi = ReduceMax<keepdims={keep}>({of}, ${axes}) lo = ReduceMin<keepdims={keep}>({of}, ${axes}) "


PRODUCTS = " u = Unsqueeze(x, $[-2]) p = Mul(u, w) "
TERMS = PRODUCTS + extremes()
SUM = " s = Add(hi, lo) y = Add(s, b) "
REST = extremes() + SUM
BATCH = " n = Shape<end=1>(x) "
TOKENS = {"inputs": "float[N,T,12] x", "outputs": "float[N,T,5] y"}
HIGHEST = " hi = ReduceMax<keepdims=0>(p, $[-1]) "
NEGATED_MAX = " m = ReduceMax<keepdims=0>(q, $[-1]) s = Sub(hi, m) y = Add(s, b) "


def case(body, ops="MAM", exact=True, **arguments):
    return body, ops.split(), exact, arguments


FUSED = {
    "plain": case(TERMS + SUM),
    "operands swapped": case("u = Unsqueeze(x, $[1]) p = Mul(w, u)" + extremes() + "s = Add(lo, hi) y = Add(b, s)"),
    "weights in by out": case("u = Unsqueeze(x, $[2]) p = Mul(u, w)" + extremes("[1]") + SUM, w=(12, 5)),
    "weights with a unit axis": case(TERMS + SUM, w=(1, 5, 12)),
    "weights transposed": case("t = Transpose(w) u = Unsqueeze(x, $[1]) p = Mul(u, t)" + REST, w=(12, 5)),
    "weights flat": case("t = Reshape(w, $[5,12]) u = Unsqueeze(x, $[1]) p = Mul(u, t)" + REST, w=(60,)),
    "weights masked": case("t = Mul(w, v) u = Unsqueeze(x, $[1]) p = Mul(u, t)" + REST),
    "both expanded": case(
        BATCH + "all = Concat<axis=0>(n, $[5,12]) t = Expand(w, all) u = Unsqueeze(x, $[1]) "
        "e = Expand(u, all) p = Mul(e, t)" + REST
    ),
    "input tiled": case("u = Unsqueeze(x, $[1]) e = Tile(u, $[1,5,1]) p = Mul(e, w)" + REST),
    "flat products": case("e = Tile(x, $[1,5]) f = Mul(e, w) p = Reshape(f, $[-1,5,12])" + REST, w=(60,)),
    "reshape with -1": case("u = Reshape(x, $[-1,1,12]) p = Mul(u, w)" + REST),
    "reshape with 0": case("u = Reshape(x, $[0,1,12]) p = Mul(u, w)" + REST),
    "reshape computed": case(BATCH + "t = Concat<axis=0>(n, $[1,-1]) u = Reshape(x, t) p = Mul(u, w)" + REST),
    "input transposed": case("t = Unsqueeze(x, $[2]) u = Transpose<perm=[0,2,1]>(t) p = Mul(u, w)" + REST),
    "neurons first": case(
        "p = Mul(x, w)" + extremes() + "s = Add(hi, lo) t = Transpose(s) y = Add(t, b)", w=(5, 1, 12)
    ),
    "products transposed": case(PRODUCTS + "q = Transpose<perm=[2,0,1]>(p)" + extremes("[0]", of="q") + SUM),
    "samples and neurons merged": case(
        PRODUCTS
        + "q = Reshape(p, $[-1,12])"
        + extremes(of="q")
        + "s = Add(hi, lo) t = Reshape(s, $[-1,5]) y = Add(t, b)"
    ),
    "unit axis given": case("p = Mul(x, w)" + REST, "Squeeze MAM", inputs="float[N,1,12] x"),
    "vector": case("p = Mul(x, w)" + REST, inputs="float[12] x", outputs="float[5] y"),
    "batch of one": case(
        "p = Mul(x, w)" + extremes() + "s = Add(hi, lo) y = Add(s, b)",
        inputs="float[1,12] x",
        outputs="float[1,5] y",
        b=(1, 5),
    ),
    "tokens": case(TERMS + SUM, **TOKENS),
    "tokens flattened and restored": case(
        "u = Reshape(x, $[-1,1,12]) p = Mul(u, w)" + extremes() + "s = Add(hi, lo) n = Shape<end=2>(x) "
        "t = Concat<axis=0>(n, $[5]) r = Reshape(s, t) y = Add(r, b)",
        **TOKENS,
    ),
    "dynamic features": case(TERMS + SUM, inputs="float[N,K] x"),
    "channels first": case(
        "u = Unsqueeze(x, $[1]) p = Mul(u, w)" + extremes("[2]") + SUM,
        "Transpose MAM Transpose",
        inputs="float[N,12,T] x",
        outputs="float[N,5,T] y",
        w=(5, 12, 1),
        b=(5, 1),
    ),
    "two feature axes": case(
        "u = Unsqueeze(x, $[1]) p = Mul(u, w)" + extremes("[2,3]") + SUM,
        "Reshape MAM",
        inputs="float[N,3,4] x",
        w=(5, 3, 4),
    ),
    "one neuron": case("p = Mul(x, w)" + extremes(keep=1) + SUM, outputs="float[N,1] y", w=(12,), b=(1,)),
    "one feature": case(TERMS + SUM, inputs="float[N,1] x", w=(5, 1)),
    "keepdims and squeeze": case(PRODUCTS + extremes(keep=1) + "s = Add(hi, lo) t = Squeeze(s, $[2]) y = Add(t, b)"),
    "keepdims kept": case(PRODUCTS + extremes(keep=1) + SUM, "MAM Unsqueeze", outputs="float[N,5,1] y", b=(5, 1)),
    "einsum": case('p = Einsum<equation="bi,oi->boi">(x, w)' + REST),
    "einsum with ellipsis": case('p = Einsum<equation="oi,...i->...io">(w, x)' + extremes("[-2]") + SUM, **TOKENS),
    "outer matmul": case("u = Reshape(x, $[-1,12,1,1]) p = MatMul(u, w)" + extremes("[1,2]") + SUM, w=(12, 1, 5)),
    "negated products": case(PRODUCTS + HIGHEST + "q = Neg(p)" + NEGATED_MAX),
    "products times -1": case(PRODUCTS + HIGHEST + "q = Mul($-1.0, p)" + NEGATED_MAX),
    "negated weights": case(PRODUCTS + HIGHEST + "t = Neg(w) q = Mul(u, t)" + NEGATED_MAX),
    "stored negated weights": case(PRODUCTS + HIGHEST + "q = Mul(u, v)" + NEGATED_MAX, v=-weights("w")),
    "negated input": case(PRODUCTS + HIGHEST + "t = Neg(x) e = Unsqueeze(t, $[1]) q = Mul(e, w)" + NEGATED_MAX),
    "max as negated min": case(
        PRODUCTS + "q = Neg(p) m = ReduceMin<keepdims=0>(q, $[2]) hi = Neg(m) lo = ReduceMin<keepdims=0>(p, $[2])" + SUM
    ),
    "all negated": case(PRODUCTS + "q = Neg(p)" + extremes(of="q") + SUM),
    "equal products in two layouts": case(
        PRODUCTS + HIGHEST + "e = Reshape(x, $[-1,12,1]) q = Mul(v, e) lo = ReduceMin<keepdims=0>(q, $[1])" + SUM,
        v=weights("w").T.copy(),
    ),
    "topk": case(
        PRODUCTS + "hi, i = TopK(p, $[1]) lo, j = TopK<largest=0>(p, $[1]) s = Add(hi, lo) "
        "t = Gather<axis=2>(s, $0) y = Add(t, b)"
    ),
    "sum node": case(TERMS + "y = Sum(hi, lo, b)"),
    "bias on the max": case(TERMS + "s = Add(hi, b) y = Add(s, lo)", exact=False),
    "bias on the min": case(TERMS + "s = Add(lo, b) y = Add(hi, s)", exact=False),
    "bias subtracted": case(TERMS + "s = Add(hi, lo) y = Sub(s, b)"),
    "bias scalar": case(TERMS + SUM, b=()),
    "bias row": case(TERMS + SUM, b=(1, 5)),
    "no bias": case(TERMS + "y = Add(hi, lo)"),
    "second bias": case(TERMS + "s = Add(hi, lo) t = Add(s, b) y = Add(t, c)", "MAM Add"),
    "bias by position": case(TERMS + SUM, "MAM Add", inputs="float[N,4,12] x", outputs="float[N,4,5] y", b=(4, 5)),
    "residual between the terms": case(
        TERMS + "s = Sub(hi, r) y = Add(s, lo)", "MAM Sub", False, inputs="float[N,12] x, float[N,5] r"
    ),
    "gain on the sum": case(TERMS + "s = Add(hi, lo) g = Mul(s, $0.3) y = Add(g, b)", "MAM Mul Add"),
    "gain on both terms": case(
        TERMS + "g = Mul(hi, c) h = Mul(c, lo) s = Add(g, h) y = Add(s, b)", "MAM Mul Add", False
    ),
    "both terms halved": case(TERMS + "g = Div(hi, $2.0) h = Mul(lo, $0.5) y = Add(g, h)", "MAM Mul"),
    "starting values": case(
        TERMS + "g = Max(hi, c) h = Min($-1.0, lo) s = Add(g, h) y = Add(s, b)", c=weights("c") + 2
    ),
    "relu and clip": case(PRODUCTS + extremes() + "g = Relu(hi) h = Clip(lo, , $-1.5) y = Add(g, h)"),
    "start on a negated max": case(
        PRODUCTS + HIGHEST + "q = Neg(p) m = ReduceMax<keepdims=0>(q, $[2]) g = Max(m, $1.5) y = Sub(hi, g)"
    ),
    "splits by reshape": case(
        PRODUCTS + "q = Reshape(p, $[0,5,2,6])" + extremes(of="q") + "s = Add(hi, lo) "
        "t = ReduceSum<keepdims=0>(s, $[-1]) y = Add(t, b)",
        "Slice MAM Slice MAM Sum",
        False,
    ),
    "splits interleaved, summed apart": case(
        PRODUCTS + "q = Reshape(p, $[0,5,6,2])" + extremes("[2]", of="q") + "g = ReduceSum<keepdims=0>(hi, $[2]) "
        "h = ReduceSum<keepdims=0>(lo, $[2]) y = Add(g, h)",
        "Gather MAM Gather MAM Sum",
        False,
    ),
    "splits of the input, averaged": case(
        "u = Reshape(x, $[-1,1,2,6]) p = Mul(u, w)" + extremes() + "s = Add(hi, lo) t = Add(s, c) "
        "y = ReduceMean<keepdims=0>(t, $[2])",
        "Slice MAM Mul Slice MAM Mul Sum Add",
        False,
        w=(5, 2, 6),
        c=(5, 1),
    ),
    "uneven split of the products": case(
        PRODUCTS
        + "q, r = Split<axis=2>(p, $[11,1])"
        + extremes(of="q")
        + "g = ReduceMax<keepdims=0>(r, $[2]) h = ReduceMin<keepdims=0>(r, $[2]) y = Sum(hi, g, lo, h, b)",
        "Slice MAM Slice MAM Sum",
        False,
    ),
    "slices of input and weights": case(
        "x0 = Slice(x, $[0], $[7], $[1]) w0 = Slice(w, $[0], $[7], $[1]) "
        "u = Unsqueeze(x0, $[1]) p = Mul(u, w0)"
        + extremes()
        + "s = Add(hi, lo) x1 = Slice(x, $[7], $[99], $[1]) w1 = Slice(w, $[7], $[99], $[1]) "
        "e = Unsqueeze(x1, $[1]) q = Mul(e, w1) g = ReduceMax<keepdims=0>(q, $[2]) "
        "h = ReduceMin<keepdims=0>(q, $[2]) t = Add(g, h) y = Add(s, t)",
        "Slice MAM Slice MAM Add",
    ),
    "pieces of a sequence": case(
        PRODUCTS
        + "all = SplitToSequence<axis=-1>(p, $7) q = SequenceAt(all, $0) r = SequenceAt(all, $-1)"
        + extremes(of="q")
        + "g = ReduceMax<keepdims=0>(r, $[2]) h = ReduceMin<keepdims=0>(r, $[2]) y = Sum(hi, lo, g, h)",
        "Slice MAM Slice MAM Sum",
        False,
    ),
    "pieces of a sequence, the last empty": case(
        PRODUCTS + "all = SplitToSequence<axis=2>(p, $[4,8,0]) q = SequenceAt(all, $1)" + extremes(of="q") + SUM,
        "Slice MAM",
    ),
    "input through a whole slice": case(
        "t = Slice(x, $[0], $[9223372036854775807], $[0]) u = Unsqueeze(t, $[1]) p = Mul(u, w)" + REST
    ),
    "broadcast by way of zeros": case(
        "u = Unsqueeze(x, $[1]) n = Shape(u) z = ConstantOfShape(n) t = Add(z, w) all = Shape(t) "
        "e = Expand(u, all) f = Expand(w, all) p = Mul(e, f)" + REST
    ),
    "slice of the products": case(
        PRODUCTS + "q = Slice(p, $[1,-9], $[4,12], $[1,2], $[1,2])" + extremes(of="q") + SUM,
        "Gather MAM",
        outputs="float[N,3] y",
        b=(3,),
    ),
    "two layers, nothing between": case(
        TERMS + "s = Add(hi, lo) e = Unsqueeze(s, $[1]) q = Mul(e, v) g = ReduceMax<keepdims=0>(q, $[2]) "
        "h = ReduceMin<keepdims=0>(q, $[2]) y = Add(g, h)",
        "MAM MAM",
        v=(5, 5),
    ),
    "max is an output": case(TERMS + SUM, "Unsqueeze Mul ReduceMax MAM", outputs="float[N,5] y, float[N,5] hi"),
    "sum is an output": case(TERMS + SUM, "MAM Add", outputs="float[N,5] y, float[N,5] s"),
    "sum is read twice": case(TERMS + "s = Add(hi, lo) t = Add(s, b) y = Mul(s, t)", "MAM Add Mul"),
    "inside a branch": case(
        "y = If(go) <then_branch = a () => (float[N,5] z) {" + TERMS + "z = Add(hi, lo) },"
        'else_branch = e () => (float[N,5] z) { z = Einsum<equation="bi,oi->bo">(x, w) }>',
        "If MAM Einsum",
        inputs="float[N,12] x, bool go",
    ),
    "inside a loop": case(
        "y = Loop($2, , first) <body = a (int64 i, bool go, float[N,12] x) => (bool on, float[N,12] z) {"
        + TERMS
        + "on = Identity(go) z = Add(hi, lo) }>",
        "Loop Identity MAM",
        inputs="float[N,12] first",
        outputs="float[N,12] y",
        w=(12, 12),
    ),
    "opset 9": case(
        "u = Unsqueeze<axes=[1]>(x) p = Mul(u, w) hi = ReduceMax<axes=[2], keepdims=0>(p) "
        "lo = ReduceMin<axes=[2], keepdims=0>(p) g = Clip<min=2.0>(hi) s = Add(g, lo) y = Add(s, b)",
        opset=9,
    ),
}


@pytest.mark.parametrize("name", FUSED)
def test_fuses(name):
    body, expected, exact, arguments = FUSED[name]
    model, skipped = recognized(model_of(body, **arguments), exact=exact)
    assert (op_types(model), skipped) == (expected, [])


@pytest.mark.parametrize("name", ["plain", "tokens", "channels first", "two feature axes", "splits by reshape"])
def test_empty_batch(name):
    body, _, _, arguments = FUSED[name]
    source = model_of(body, **arguments)
    # onnxruntime 1.23 cannot run some of these sources on an empty batch.
    (one,) = run(source, samples(source, N=1))
    (none,) = run(written(recognized(source, exact=False)[0]), samples(source, N=0))
    assert none.shape == (0, *one.shape[1:])


SQUARE = {"inputs": "float[12,12] x", "outputs": "float[12,12] y", "w": (12, 12), "b": (12,)}
REFUSED = {
    "max and mean": (
        PRODUCTS + HIGHEST + "lo = ReduceMean<keepdims=0>(p, $[2])" + SUM,
        "does not add their min",
        {},
    ),
    "max minus min": (TERMS + "y = Sub(hi, lo)", "subtracted", {}),
    "max twice": (PRODUCTS + HIGHEST + "y = Add(hi, hi)", "twice", {}),
    "unequal gains": (TERMS + "g = Mul(hi, $2.0) y = Add(g, lo)", "different factors", {}),
    "other weights": (
        PRODUCTS + HIGHEST + "q = Mul(u, v) lo = ReduceMin<keepdims=0>(q, $[2])" + SUM,
        "different weights",
        {},
    ),
    "other input": (
        PRODUCTS + HIGHEST + "e = Abs(u) q = Mul(e, w) lo = ReduceMin<keepdims=0>(q, $[2])" + SUM,
        "different inputs",
        {},
    ),
    "other features": (
        PRODUCTS + HIGHEST + "q = Slice(p, $[1], $[12], $[2]) lo = ReduceMin<keepdims=0>(q, $[2])" + SUM,
        "different axes",
        {},
    ),
    "min over neurons": (
        PRODUCTS + HIGHEST + "lo = ReduceMin<keepdims=0>(p, $[1])" + SUM,
        "over the neurons",
        SQUARE,
    ),
    "over samples": (PRODUCTS + extremes("[0]") + SUM, "over the samples", SQUARE),
    "min transposed": (TERMS + "t = Transpose(lo) y = Add(hi, t)", "laid out differently", SQUARE),
    "weights by sample": (
        TERMS + SUM,
        "sample to sample",
        {"inputs": "float[3,12] x", "outputs": "float[3,5] y", "w": (3, 5, 12)},
    ),
    "inputs by neuron": ("p = Mul(x, w)" + REST, "not summed", {"inputs": "float[N,5,12] x"}),
    "relu on the min": (TERMS + "g = Relu(lo) y = Add(hi, g)", "does not add", {}),
    "start after the bias": (TERMS + "t = Add(hi, b) g = Relu(t) y = Add(g, lo)", "does not add", {}),
    "max clipped on both sides": (TERMS + "g = Clip(hi, $0.0, $1.0) y = Add(g, lo)", "does not add", {}),
    "products shifted": (PRODUCTS + "q = Add(p, v)" + extremes(of="q") + SUM, "pass through Add", {}),
    "run-time weights": (
        "u = Unsqueeze(x, $[1]) p = Mul(u, given)" + REST,
        "run time",
        {"inputs": "float[N,12] x, float[5,12] given"},
    ),
    "double": (
        TERMS + "y = Add(hi, lo)",
        "double",
        {"inputs": "double[N,12] x", "outputs": "double[N,5] y", "w": weights("w").astype(np.float64)},
    ),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refuses_with_the_reason(name):
    body, reason, arguments = REFUSED[name]
    model, skipped = recognized(model_of(body, **arguments))
    assert "MAM" not in op_types(model)
    assert len(skipped) == 1
    assert reason in skipped[0].reason
    assert f"{skipped[0].node} = " in body


@pytest.mark.parametrize(
    "body",
    [
        "y = Mul(x, w)",
        "p = Mul(x, w) hi = ReduceMax(p, $[1]) t = Sub(p, hi) y = Exp(t)",
        "p = Mul(x, w) q = Add(p, w)" + extremes(keep=1, of="q") + "t = Sub(hi, lo) y = Div(q, t)",
        "p = Mul(x, $2.0)" + extremes(keep=1) + "t = Add(hi, lo) y = Sub(p, t)",
    ],
)
def test_ordinary_ops_give_no_entry(body):
    model, skipped = recognized(model_of(body, outputs="float[N,12] y", w=(12,)))
    assert "MAM" not in op_types(model)
    assert skipped == []


def test_unknown_rank_is_reported():
    model = load_model(model_of("e = other.Op(x) u = Unsqueeze(e, $[1]) p = Mul(u, w)" + REST))
    (entry,) = recognize(model)
    assert "rank" in entry.reason


def test_stale_shape_after_a_foreign_node_is_not_believed():
    # Were the batch really 1, this would be a layer; at 5 it is not.
    source = model_of("e = other.Op(x) p = Mul(e, w)" + REST, outputs="float[5] y")
    source.graph.value_info.append(onnx.helper.make_tensor_value_info("e", 1, [1, 12]))
    model = load_model(source)
    assert len(recognize(model)) == 1
    assert "MAM" not in op_types(model)


@pytest.mark.parametrize("shape", [(12, 12), (1, 12, 12)])
def test_shared_weights_are_stored_once(shape):
    second = "r = Relu(s) e = Unsqueeze(r, $[1]) q = Mul(e, w) g = ReduceMax<keepdims=0>(q, $[2]) "
    body = TERMS + "s = Add(hi, lo)" + second + "h = ReduceMin<keepdims=0>(q, $[2]) y = Add(g, h)"
    model, _ = recognized(model_of(body, outputs="float[N,12] y", w=shape))
    assert op_types(model) == ["MAM", "Relu", "MAM"]
    assert [constant(value).size for value in model.graph.initializers.values()].count(144) == 1


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_non_finite_weights_are_an_error(bad):
    w = weights("w")
    w[1, 2] = bad
    with pytest.raises(ModelError, match="NaN or infinity"):
        recognize(load_model(model_of(TERMS + SUM, w=w)))


def test_own_output_loads_again_unchanged():
    source = model_of(TERMS + "s = Add(hi, lo) y = Relu(s)")
    first = written(recognized(source)[0])
    model = load_model(first)
    assert not model.functions
    assert dims(model.graph[0].outputs[0]) == ("N", 5)
    assert recognize(model) == []
    assert written(model).SerializeToString() == first.SerializeToString()


def test_deep_graph():
    layers = 400
    body = "".join(
        f"u{i} = Unsqueeze(x{i}, axis) p{i} = Mul(u{i}, w) hi{i} = ReduceMax<keepdims=0>(p{i}, last) "
        f"lo{i} = ReduceMin<keepdims=0>(p{i}, last) x{i + 1} = Add(hi{i}, lo{i}) "
        for i in range(layers)
    )
    axes = {"axis": np.array([1]), "last": np.array([2])}
    model = load_model(model_of(body, "float[N,5] x0", f"float[N,5] x{layers}", w=(5, 5), **axes))
    assert recognize(model) == []
    assert op_types(model) == ["MAM"] * layers
