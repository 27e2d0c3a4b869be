"""Export must fail on a sabotaged layer, body or threshold, and pass when only rounding tips a result."""

import dataclasses

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from support import floats, model_of, parse, random_inputs, random_layer, saved

import mamdeploy
from mamdeploy import ops
from mamdeploy.api import onnx_export, pieces
from mamdeploy.api.sources import Source
from mamdeploy.api.verification import verify
from mamdeploy.cli.tables import show
from mamdeploy.errors import VerificationError
from mamdeploy.runtime import runner
from mamdeploy.writers import write_onnx

FORMATS = ["onnx", "portable"]
LAYERS = [(kind, storage, int8) for kind in ("mam", "gemm") for storage in ("dense", "sparse") for int8 in (0, 1)]


def edit(path, name, change):
    """Change the one initializer whose name ends in `name`, in place."""
    model = onnx.load(path)
    (tensor,) = [tensor for tensor in model.graph.initializer if tensor.name.endswith(name)]
    array = numpy_helper.to_array(tensor).copy()
    change(array)
    tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
    onnx.save(model, path)


def add(amount, index=0):
    def change(array):
        array.flat[index] += amount

    return change


def sabotage(monkeypatch, name, change):
    def write(graph, path, **how):
        write_onnx(graph, path, **how)
        edit(path, name, change)

    monkeypatch.setattr(onnx_export, "write_onnx", write)


@pytest.fixture
def fails(tmp_path, monkeypatch):
    """Exports with an initializer of the written file changed, and expects that nothing is left."""

    def check(model, name, change, message, **options):
        (tmp_path / "failed").mkdir(exist_ok=True)
        with monkeypatch.context() as patch, pytest.raises(VerificationError, match=message):
            sabotage(patch, name, change)
            mamdeploy.export(model, tmp_path / "failed" / "out.onnx", **options)
        assert not list((tmp_path / "failed").iterdir())

    return check


def verify_lossy(model, x, path, format="onnx", fault=None):
    source = Source.open(model)
    write_onnx(source.model, path, portable=format == "portable")
    if fault:
        edit(path, *fault)
    return verify(source, path, source.read_samples(x), lossless=False)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(("kind", "storage", "int8"), [*LAYERS, ("gemm", "expanded", 0), ("mam", "expanded", 1)])
def test_a_lossy_file_must_equal_each_layers_arithmetic(kind, storage, int8, format, rng, tmp_path):
    layer = dataclasses.replace(random_layer(rng, kind, 9, 40, 0.3, int8), relu=False)
    if int8:
        layer = dataclasses.replace(layer, quantization=dataclasses.replace(layer.quantization, y_zero=None))
    model, x, path = model_of(layer, storage), random_inputs(rng, layer, 100), tmp_path / "draft.onnx"
    assert verify_lossy(model, x, path, format).samples == 100
    assert list(tmp_path.iterdir()) == [path]
    error = 1 if int8 else 1e-6 if kind == "mam" else 1e-3
    with pytest.raises(VerificationError, match="layer 'layer' differs"):
        verify_lossy(model, x, path, format, ("bias", add(error, 4)))


def test_cancellation_in_a_float_sum_is_no_fault(rng, tmp_path):
    half = floats(rng, 6, 500)
    layer = ops.Layer("gemm", np.hstack([half, -half]), np.zeros(6, np.float32))
    assert verify_lossy(model_of(layer, "sparse"), np.tile(floats(rng, 20, 500), 2), tmp_path / "d.onnx").samples == 20


def test_a_wrong_kernel_is_caught_though_the_body_is_right(rng, tmp_path, monkeypatch):
    # The body and the reference agree with each other, and so leave the kernel as the odd one out.
    wrong = dataclasses.replace(ops.SIGN, body="y = Neg (x)", reference=lambda x, zero: -x)
    monkeypatch.setitem(ops.OPS, "Sign", wrong)
    model = parse("g (float[n, 4] x) => (float[n, 4] y) { y = ai.mamdeploy.Sign <zero = 1> (x) }")
    with pytest.raises(VerificationError, match="on our kernels: Sign node"):
        verify_lossy(model, floats(rng, 5, 4), tmp_path / "draft.onnx")


@pytest.mark.parametrize("format", FORMATS)
def test_pruned_int8_exports_check_the_body(format, tmp_path, monkeypatch):
    options = dict(keep="2%", quantize="int8", recover=False, score="magnitude", format=format)
    assert not mamdeploy.export("zoo:fashion-mam", tmp_path / "right.onnx", **options).verification.equal
    for name, op in ops.OPS.items():
        wrong = (op.portable_body or op.body).replace("Round", "Floor")
        monkeypatch.setitem(ops.OPS, name, dataclasses.replace(op, body=wrong, portable_body=wrong))
    with pytest.raises(VerificationError, match="in stock onnxruntime: layer"):
        mamdeploy.export("zoo:fashion-mam", tmp_path / "wrong.onnx", **options)
    assert [file.name for file in tmp_path.iterdir()] == ["right.onnx"]


ENDINGS = {
    "Softmax": ("float", "y = Softmax (logits)"),
    "masked Softmax": ("float", "masked = Add (logits, mask)\n y = Softmax (masked)"),
    "Sigmoid": ("float", "y = Sigmoid (logits)"),
    "ArgMax": ("int64", "y = ArgMax <axis = 1> (logits)"),
    "TopK": ("int64", "top, y = TopK (logits, one)"),
    "Sign": ("float", "y = Sign (logits)"),
    "Cast": ("int32", "y = Cast <to = 6> (logits)"),
    "Quant": ("float", "y = onnx.brevitas.Quant (logits, half, zero, bits)"),
}


def ending_in(ending, weight, bias):
    dtype, nodes = ENDINGS[ending]
    graph = f"""g (float[n, {weight.shape[1]}] x) => ({dtype}[n, ?] y) {{
        logits = Gemm <transB = 1> (x, weight, bias)
        {nodes}
    }}"""
    mask = np.where(np.arange(len(bias)) == 2, np.float32(-1e30), np.float32(0))
    numbers = dict(half=np.float32(0.5), zero=np.float32(0), bits=np.float32(3), one=[1], mask=mask)
    return parse(graph, weight=weight, bias=np.float32(bias), **numbers)


@pytest.mark.parametrize("ending", ENDINGS)
def test_an_ending_does_not_hide_a_wrong_layer(ending, rng, tmp_path, fails):
    model, x = ending_in(ending, floats(rng, 3, 8) / 1000, [300.5, -300.4, -200.5]), floats(rng, 20, 8)
    assert mamdeploy.export(model, tmp_path / "out.onnx", data=x).verification.near_ties == 0
    fails(model, "bias", add(0.1, 1), "or a node before it, differs", data=x)
    edit(tmp_path / "out.onnx", "bias", add(0.1, 1))
    report = mamdeploy.validate(model, tmp_path / "out.onnx", x)
    assert (report.comparison.equal, report.passed) == (True, False)


@pytest.mark.parametrize("ending", ["ArgMax", "TopK", "Sign", "Cast", "Quant"])
def test_a_tie_that_rounding_tips_is_no_fault(ending, rng, tmp_path, monkeypatch, capsys):
    sabotage(monkeypatch, "bias", add([-1e-6, 1e-6], [2, 3]))
    model = ending_in(ending, np.eye(4, dtype=np.float32), [1, 1, 1, 1])
    x = np.float32([[0, 0, 0, 0], [-1, 2, -1, -1], [0, 2, -0.25, -0.75]])
    exported = mamdeploy.export(model, tmp_path / "out.onnx", data=x)
    check = exported.verification
    assert check.equal
    assert check.near_ties > 0
    report = mamdeploy.validate(model, tmp_path / "out.onnx", x)
    assert (report.passed, report.comparison.near_ties) == (True, check.near_ties)
    show(exported)
    show(report)
    assert capsys.readouterr().out.count(f"Near ties: {check.near_ties} of") == 2


def test_layers_after_a_tipped_quantiser_are_still_checked(rng, fails):
    graph = """g (float[n, 4] x) => (float[n, 3] y) {
        shifted = Add (x, offset)
        levels = Round (shifted)
        y = MatMul (levels, weight)
    }"""
    model = parse(graph, offset=np.float32([0.5] * 4), weight=floats(rng, 4, 3))
    fails(model, "weight", add(0.01), "output 'y' differs", data=np.ones((5, 4), np.float32))


def test_a_softmax_inside_a_function_is_seen(rng, fails):
    model = ending_in("Softmax", floats(rng, 3, 8) / 1000, [300, -300, -200])
    nodes = list(model.graph.node)
    function = onnx.helper.make_function("local", "Head", ["x", "weight", "bias"], ["y"], nodes, model.opset_import)
    model.functions.append(function)
    del model.graph.node[:]
    model.graph.node.append(onnx.helper.make_node("Head", function.input, ["y"], domain="local"))
    model.opset_import.add(domain="local", version=1)
    fails(model, "bias", add(0.1, 1), "or a node before it, differs")


@pytest.mark.parametrize("tail", ["y = Identity (logits)", "y = Sigmoid (logits)", "y = Mul (plain, sizes)"])
def test_a_column_far_smaller_than_its_neighbours_is_checked(tail, rng, tmp_path, fails):
    graph = f"""g (float[n, 8] x) => (float[n, 3] y) {{
        hidden = Tanh (x)
        logits = Gemm <transB = 1> (hidden, small, none)
        plain = Gemm <transB = 1> (hidden, weight, none)
        {tail}
    }}"""
    sizes, weight = np.float32([1e3, 1e-4, 1e3]), floats(rng, 3, 8)
    model = parse(graph, weight=weight, small=weight * sizes[:, None], none=np.zeros(3, np.float32), sizes=sizes)
    mamdeploy.export(model, tmp_path / "out.onnx")
    fault = ("weight", add(0.1, 8)) if "Mul" in tail else ("small", add(1e-5, 8))
    fails(model, *fault, "differs in 4. of 144 values")
    edit(tmp_path / "out.onnx", *fault)
    assert not mamdeploy.validate(model, tmp_path / "out.onnx").passed


def test_an_error_that_a_factor_magnifies_is_no_tie(rng, fails):
    graph = "g (float[n, 2] x) => (float[n, 2] y) { t = Tanh (x) h = Add (t, offset) y = Mul (h, sizes) }"
    model = parse(graph, offset=np.float32([1e4, 0]), sizes=np.float32([1e-4, 1]))
    fails(model, "offset", add(0.01, 1), "output 'y' differs")


def test_a_column_that_is_small_because_its_terms_cancel_is_no_fault(rng, tmp_path, monkeypatch):
    weight = np.float32([[1, 3], [2, -1], [2e-6, -1e-6]])
    model = parse("g (float[n, 2] x) => (float[n, 3] y) { y = Gemm <transB = 1> (x, weight) }", weight=weight)
    sabotage(monkeypatch, "weight", add([1e-6, 1e-12], [2, 4]))
    x = floats(rng, 9, 1) * np.float32([1, 2])
    assert mamdeploy.export(model, tmp_path / "out.onnx", data=x).verification.equal
    assert mamdeploy.run(tmp_path / "out.onnx", x).outputs["y"][:, 1:].all()


@pytest.fixture
def in_pieces(monkeypatch):
    """Makes every graph deep, and lists how many nodes of ours each stock session gets."""
    sizes, open_session = [], runner.open_session

    def counting(file, name, kernels, **options):
        if not kernels:
            sizes.append(sum(node.domain == ops.DOMAIN for node in onnx.load(file).graph.node))
        return open_session(file, name, kernels=kernels, **options)

    monkeypatch.setattr(runner, "open_session", counting)
    monkeypatch.setattr(pieces, "MOST_IN_ONE_SESSION", 0)
    monkeypatch.setattr(pieces, "_PIECE", 1)
    return sizes


def test_a_deep_graph_is_checked_in_pieces(rng, tmp_path, in_pieces, fails):
    graph = """g (float[n, 4] x, bool flag) => (float[n, 4] a, float[n, 4] y) {
        turned = Neg (weight)
        a = ai.mamdeploy.MAM <relu = 0> (x, weight, bias, low, high)
        b = ai.mamdeploy.MAM <relu = 0> (a, weight, bias, low, high)
        c = ai.mamdeploy.MAM <relu = 0> (b, weight, last_bias, low, high)
        d = If <
            then_branch = first () => (float[n, 4] sum) { sum = Add (c, a) },
            else_branch = second () => (float[n, 4] difference) { difference = Sub (c, x) }
        > (flag)
        logits = MatMul (d, turned)
        y = Softmax (logits)
    }"""
    limit = np.full(4, np.inf, np.float32)
    arrays = dict(weight=floats(rng, 4, 4), bias=floats(rng, 4), last_bias=floats(rng, 4), low=-limit, high=limit)
    model = parse(graph, **arrays)
    assert mamdeploy.export(model, tmp_path / "out.onnx").verification.equal
    # The last piece holds a cut, so it runs with and without it.
    assert in_pieces == [1, 1, 1, 1]
    fails(model, "last_bias", add(0.1), "in stock onnxruntime: MatMul node")


def signs(rng, *shape):
    return np.where(floats(rng, *shape) > 0, np.float32(1), np.float32(-1))


def binary_network(rng, pixel=1):
    """Real inputs, three ±1 layers named by their weights, and a Softmax that is always saturated."""
    hidden = """
        sums{i} = MatMul (a{previous}, w{i})
        moved{i} = Sub (sums{i}, t{i})
        positive{i} = GreaterOrEqual (moved{i}, zero)
        a{i} = Where (positive{i}, plus, minus)
    """
    graph = f"""g (float[n, 9] a0) => (float[n, 4] y) {{
        {hidden.format(i=1, previous=0)} {hidden.format(i=2, previous=1)}
        sums3 = MatMul (a2, w3)
        logits = Add (sums3, t3)
        y = Softmax (logits)
    }}"""
    # Our node scales the sum once, so it rounds otherwise than the source.
    weights = dict(w1=signs(rng, 9, 33) * np.float32(0.3), w2=signs(rng, 33, 16), w3=signs(rng, 16, 4))
    thresholds = dict(t1=signs(rng, 33) * pixel, t2=signs(rng, 16), t3=np.float32([900, 0, 0, 0]))
    return parse(graph, zero=np.float32(0), plus=np.float32(1), minus=np.float32(-1), **weights, **thresholds)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("layer", ["w1", "w2", "w3"])
def test_one_wrong_channel_of_a_binary_layer_is_named(layer, format, rng, tmp_path, fails):
    def flip_one_weight(packed):
        packed[2, 0] ^= 1

    model, output, x = binary_network(rng), tmp_path / "out.onnx", floats(rng, 60, 9)
    mamdeploy.export(model, output, format=format, data=x)
    assert mamdeploy.validate(model, output, x).passed
    for role, change in (("bits", flip_one_weight), ("offset", add(2, 3))):
        fails(model, f"{layer}.{role}", change, f"BinaryGemm node '{layer}' differs", format=format, data=x)
    edit(output, f"{layer}.offset", add(2, 3))
    assert f"'{layer}' differs" in mamdeploy.validate(model, output, x).verdict


def on_thresholds(rng, model):
    """Real inputs whose sum for one neuron of the first layer is its threshold, but for rounding."""
    arrays = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    x, neurons = rng.standard_normal((300, 9)), np.arange(300) % 33
    rows = arrays["w1"].T[neurons]
    return np.float32(x + rows * (arrays["t1"][neurons] - (x * rows).sum(1))[:, None] / np.square(rows[0]).sum())


@pytest.mark.parametrize("format", FORMATS)
def test_real_sums_on_their_thresholds_pass_and_later_layers_are_still_checked(format, rng, tmp_path, fails):
    model, output = binary_network(rng), tmp_path / "out.onnx"
    x = on_thresholds(rng, model)
    assert mamdeploy.export(model, output, data=x, format=format).verification.equal
    assert mamdeploy.validate(model, output, x).passed
    fails(model, "w2.offset", add(2, 3), "'w2' differs", data=x, format=format)


def test_a_tie_in_one_piece_does_not_reach_the_next(rng, tmp_path, in_pieces, fails):
    model = binary_network(rng)
    x = on_thresholds(rng, model)
    assert mamdeploy.export(model, tmp_path / "out.onnx", data=x).verification.equal
    assert set(in_pieces) == {1}
    fails(model, "w2.offset", add(2, 3), "in stock onnxruntime: BinaryGemm node 'w2' differs", data=x)


def test_rounding_in_a_residual_sum_may_tip_its_binariser(rng, tmp_path, monkeypatch, fails):
    graph = """g (float[n, 8] x) => (float[n, 5] y) {
        branch = MatMul (x, mixing)
        residual = Add (x, branch)
        positive = GreaterOrEqual (residual, zero)
        bits = Where (positive, plus, minus)
        y = MatMul (bits, w)
    }"""
    # The first channel of the sum is exactly 0.
    mixing = floats(rng, 8, 8)
    mixing[:, 0] = -np.eye(8)[0]
    numbers = dict(zero=np.float32(0), plus=np.float32(1), minus=np.float32(-1))
    model = parse(graph, mixing=mixing, w=signs(rng, 8, 5), **numbers)
    fails(model, "mixing", add(1e-2), "Add node .* differs")
    sabotage(monkeypatch, "mixing", add(1e-6))
    report = mamdeploy.export(model, tmp_path / "out.onnx")
    assert (report.layers[-1].op, report.verification.equal) == ("BinaryGemm", True)
    assert report.verification.near_ties > 0


def test_generated_inputs_reach_the_thresholds_of_a_network_for_raw_pixels(rng, fails):
    fails(binary_network(rng, pixel=5000), "w1.offset", add(3000, 3), "'w1' differs")


def binary_cnn(rng):
    graph = """g (float[1, 3, 8, 8] x) => (float[1, 4, 4, 4] y) {
        first = Conv <pads = [1, 1, 1, 1]> (x, c1)
        normal = BatchNormalization (first, gain, shift, mean, variance)
        bits = onnx.brevitas.BipolarQuant (normal, one)
        pooled = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (bits)
        second = Conv <pads = [1, 1, 1, 1]> (pooled, c2)
        y = finn.custom_op.general.MultiThreshold <out_scale = 2.0, out_bias = -1.0> (second, steps)
    }"""
    norm = dict(gain=floats(rng, 6), shift=floats(rng, 6), mean=floats(rng, 6), variance=np.ones(6, np.float32))
    weights = dict(c1=signs(rng, 6, 3, 3, 3), c2=signs(rng, 4, 6, 3, 3))
    return parse(graph, one=np.float32(1), steps=np.float32([[0], [2], [-2], [1]]), **norm, **weights)


@pytest.mark.parametrize("layer", ["c1", "c2"])
def test_a_wrong_threshold_of_a_convolution_is_named(layer, rng, tmp_path, fails):
    model = binary_cnn(rng)
    assert mamdeploy.export(model, tmp_path / "out.onnx").verification.equal
    fails(model, f"{layer}.offset", add(2, 1), f"BinaryConv node '{layer}' differs")


def test_a_wrong_binary_body_is_caught(rng, tmp_path, monkeypatch):
    op = ops.BINARY_GEMM
    monkeypatch.setitem(ops.OPS, op.name, dataclasses.replace(op, body=op.body.replace("LessOrEqual", "Greater")))
    source = saved(binary_network(rng), tmp_path / "source.onnx")
    with pytest.raises(VerificationError, match="in stock onnxruntime: BinaryGemm node 'w1'"):
        mamdeploy.export(source, tmp_path / "out.onnx")
    assert list(tmp_path.iterdir()) == [source]
