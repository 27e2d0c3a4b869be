import numpy as np
import onnx
import pytest
from recognize.spellings import assert_same, model_of, op_types, weights, written

from mamdeploy.graph import dims
from mamdeploy.recognize import load_model

IMAGE = "float[1,2,4,6] x"


def loaded(source):
    model = load_model(source)
    assert_same(source, model)
    return model


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("t = Transpose(w) y = MatMul(x, t)", "MatMul"),
        ("m = Mul(w, v) s = Sub(m, $1.0) t = Reshape(s, $[12,5]) y = MatMul(x, t)", "MatMul"),
        ("t = Cast<to=1>(wide) y = MatMul(x, t)", "MatMul"),
        ("t = Cast<to=1>(narrow) y = MatMul(x, t)", "Cast MatMul"),
        ("t = DequantizeLinear(narrow, $0.5) y = MatMul(x, t)", "DequantizeLinear MatMul"),
        ("t = ConstantOfShape($[12,5]) y = MatMul(x, t)", "ConstantOfShape MatMul"),
        ("t = Expand(b, $[12,5]) y = MatMul(x, t)", "Expand MatMul"),
        ("r = Unsqueeze(b, $[0]) t = Tile(r, $[12,1]) y = MatMul(x, t)", "Tile MatMul"),
        ("t = Transpose(w) m = MatMul(x, t) y = Gemm<transB=1>(x, w, m)", "Transpose MatMul Gemm"),
        (
            "i = Identity(x) g = Gemm<transB=1>(i, w) h = Gemm<transB=1>(x, w) s = Add(g, h) y = Identity(s)",
            "Gemm Add",
        ),
        ("k = Constant<value_float=2.0>() s = Mul(x, k) y = Gemm<transB=1>(s, w)", "Mul Gemm"),
        (
            "s = Shape(x) n = Gather(s, $0) u = Unsqueeze(n, $[0]) t = Concat<axis=0>(u, $[-1]) "
            "r = Reshape(x, t) y = Gemm<transB=1>(r, w)",
            "Reshape Gemm",
        ),
    ],
)
def test_folds_only_what_does_not_grow(body, expected):
    wide = weights("w").T.astype(np.float64)
    assert op_types(loaded(model_of(body, wide=wide, narrow=wide.astype(np.int8)))) == expected.split()


@pytest.mark.parametrize(
    "body",
    [
        "y = Div($[-7,7,-8], $[2,-2,2])",
        "y = Mod($[-7,7,8], $[2,-2,3])",
        "y = Slice($[1,2,3,4,5], $[-1], $[-99], $[0], $[-2])",
        "t = Slice($[1,2,3], $[-9], $[-99], $[0], $[-1]) y = Concat<axis=0>(t, $[4,5])",
        "y, t = Split<num_outputs=2>($[1,2,3,4,5])",
        "y = Cast<to=7>($[-1.7,0.5,2.9])",
    ],
)
def test_folding_follows_onnx_arithmetic(body):
    assert op_types(loaded(model_of(body, outputs="int64[3] y"))) == ["Identity"]


def test_folded_weight_keeps_its_name():
    model = loaded(model_of("t = Transpose(w) s = Mul(t, b) y = MatMul(x, s)"))
    assert list(model.graph.initializers) == ["w"]


def test_random_and_foreign_nodes_are_neither_merged_nor_folded():
    body = "p = Bernoulli(b) q = Bernoulli(b) r = other.Op(b) s = other.Op(b) y = Sum(p, q, r, s)"
    model = load_model(model_of(body, outputs="float[5] y"))
    assert op_types(model) == ["Bernoulli", "Bernoulli", "Op", "Op", "Sum"]
    assert model.opset_imports == {"": 18, "other": 1}


def test_shapes_computed_in_int32_are_understood():
    body = """full = Shape(x) narrow = Cast<to=6>(full) rows = Slice(narrow, $[0], $[1]) rest = Cast<to=6>($[3,4])
        joined = Concat<axis=0>(rows, rest) target = Cast<to=7>(joined) t = Reshape(x, target) y = Relu(t)"""
    source = model_of(body, outputs="float[?,?,?] y")
    model = load_model(source)
    assert op_types(model) == ["Reshape", "Relu"]
    assert dims(model.graph[0].outputs[0]) == ("N", 3, 4)


def test_functions_are_inlined():
    source = model_of("y = local.Shift(x)", outputs="float[N,12] y", opset=13)
    source.opset_import.add(domain="local", version=1)
    text = """<domain: "local", opset_import: ["": 13]>
        Shift (a) => (r) { m = ReduceMax<axes=[1]>(a) r = Add(a, m) }"""
    source.functions.append(onnx.parser.parse_function(text))
    model = loaded(source)
    assert (op_types(model), model.opset_imports) == (["ReduceMax", "Add"], {"": 18})


def test_interface_and_metadata_stay_and_debris_goes():
    source = model_of("t = Gemm<transB=1>(x, w) y = Relu(t) z = Identity(x)", outputs="float[rows,?] y, float[N,12] z")
    source.graph.input.append(onnx.helper.make_tensor_value_info("w", 1, [5, 12]))
    source.graph.value_info.append(onnx.helper.make_tensor_value_info("t", 1, [1, 7]))
    source.metadata_props.add(key="author", value="someone")
    source.graph.node[0].doc_string = "Traceback"
    source.graph.node[0].metadata_props.add(key="stack_trace", value="Traceback")
    source.graph.metadata_props.add(key="pkg.torch.export.ExportedProgram.graph_signature", value="Traceback")
    model = load_model(source)
    assert dims(model.graph[0].outputs[0]) == ("N", 5)
    result = written(model)
    assert [value.name for value in result.graph.input] == ["x"]
    assert result.graph.output == source.graph.output
    assert result.metadata_props == source.metadata_props
    assert b"Traceback" not in result.SerializeToString()


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (7, 'y = Upsample<scales=[1.0,1.0,2.0,1.5], mode="linear">(x)'),
        (9, "y = Upsample(x, $[1.0,1.0,2.5,2.0])"),
        (10, "y = Resize(x, $[1.0,1.0,0.6,0.7])"),
        (11, "y = Resize(x, none, none, $[1,2,3,9])"),
        (8, "y = BatchNormalization<spatial=1>(x, two, two, two, two)"),
        (9, "y = Slice<starts=[1], ends=[3], axes=[2]>(x)"),
        (9, "y, i = TopK<k=2>(x)"),
        (9, "y = Scatter<axis=3>(x, places, x)"),
        (10, "y = Clip<max=0.5>(x)"),
        (10, "y = Pad<pads=[0,0,1,0,0,0,0,2], value=3.0>(x)"),
        (10, "y = Dropout<ratio=0.3>(x)"),
        (11, "y = Softmax(x)"),
        (11, "y = LogSoftmax<axis=3>(x)"),
        (12, "y = Hardmax<axis=-2>(x)"),
        (11, "t = Squeeze<axes=[0]>(x) y = Unsqueeze<axes=[-1]>(t)"),
        (11, "y, t = Split<axis=3, split=[2,4]>(x)"),
        (13, "y, t = Split<axis=3>(x)"),
        (12, "y = ReduceSum<axes=[2]>(x)"),
        (17, "y = ReduceL2(x)"),
        (10, "y = RoiAlign<output_height=2, output_width=2>(x, box, $[0])"),
    ],
)
def test_upgrade_keeps_the_meaning(opset, body):
    constants = {
        "none": np.zeros(0, np.float32),
        "two": np.array([0.5, 2], np.float32),
        "places": np.broadcast_to(np.arange(6)[::-1], (1, 2, 4, 6)),
        "box": np.array([[0, 1, 3, 3]], np.float32),
    }
    model = loaded(model_of(body, IMAGE, "float[?,?,?,?] y", opset, **constants))
    assert (model.opset_imports[""], model.ir_version) == (18, 8)


@pytest.mark.parametrize(
    ("body", "opset", "ir_version"),
    [
        ("y = Relu(x)", 18, 8),
        ("t = Cast<to=10, saturate=1>(x) y = Cast<to=1>(t)", 18, 8),
        ("t = Cast<to=17>(x) y = Cast<to=1>(t)", 24, 12),
        ("y = Gelu(x)", 20, 9),
        ("y = MaxPool<kernel_shape=[2,2]>(x)", 18, 8),
        ("y = MaxPool<kernel_shape=[2,2], ceil_mode=1>(x)", 22, 10),
        ("y = AveragePool<kernel_shape=[2,2], dilations=[2,2]>(x)", 19, 9),
        ('y = Pad<mode="wrap">(x, $[0,0,1,1,0,0,1,1])', 19, 9),
        ("y = GroupNormalization<num_groups=1>(x, two, two)", 21, 10),
        ("t = Greater(x, $0.0) m = ReduceMax(t) y = Cast<to=1>(m)", 20, 9),
        ("t = Flatten(x) g = Gemm<transB=1>(t, t) y = Unsqueeze(g, $[0,1])", 18, 8),
        ("y = Gemm(x, six)", 29, 14),
    ],
)
@pytest.mark.skipif(onnx.defs.onnx_opset_version() < 29, reason="needs an onnx that knows opset 29")
def test_opset_is_lowered_as_far_as_the_meaning_allows(body, opset, ir_version):
    model = load_model(model_of(body, IMAGE, "float[?,?,?,?] y", 29, two=(2,), six=(6, 6)))
    assert (model.opset_imports[""], model.ir_version) == (opset, ir_version)
    onnx.checker.check_model(written(model), full_check=True)
