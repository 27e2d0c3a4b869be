from dataclasses import replace

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort
import pytest
from dynamic_models import FORMS, block, expected, quantized_weights
from support import first_output, floats, parse, saved

import mamdeploy
from mamdeploy import GraphBuilder
from mamdeploy.api.saturation import unsign_replaced_products
from mamdeploy.compress.tail import find_tail
from mamdeploy.errors import ModelError, UsageError, VerificationError
from mamdeploy.ops.dynamic_layers import find_dynamic_layers
from mamdeploy.recognize import load_model
from mamdeploy.writers import choose_storage, storage

WIDTH = 96
SHAPES = {"x": (2, 5, WIDTH)}


def three(rng, *densities, **options):
    return [quantized_weights(rng, WIDTH, WIDTH, density, **options) for density in densities]


def layers_of(path):
    return {layer.name: layer for layer in find_dynamic_layers(load_model(path))}


def op_types(path):
    return [node.op_type for node in onnx.load(path).graph.node]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("dtype", "per_channel", "symmetric"), [(np.int8, True, True), (np.uint8, False, False), (np.uint8, True, False)]
)
def test_pruned_layers_go_sparse_with_their_own_scales(form, dtype, per_channel, symmetric, rng, tmp_path):
    arrays = three(rng, 0.1, 0.1, 0.1, dtype=dtype, per_channel=per_channel, symmetric=symmetric)
    source, output = saved(block(form, *arrays), tmp_path / "source.onnx"), tmp_path / "out.onnx"
    report = mamdeploy.export(source, output, shapes=SHAPES)
    assert op_types(output) == ["DynamicSparseGemm"] * 2 + ["Tanh", "Mul", "DynamicSparseGemm"]
    assert [x.nonzero_weights for x in report.layers] == [np.sum(a["w"] != a["zero"]) for a in arrays]
    for layer, given in zip(layers_of(output).values(), arrays, strict=True):
        np.testing.assert_array_equal(layer.centred().to_dense().T, given["w"].astype(int) - given["zero"])
        np.testing.assert_array_equal(layer.scale, np.broadcast_to(given["scale"], WIDTH))
    x = floats(rng, 1, 9, WIDTH)
    wanted = expected(arrays[2], np.tanh(expected(arrays[0], x)) * expected(arrays[1], x))
    np.testing.assert_allclose(first_output(mamdeploy.session(output), x), wanted, atol=1e-4)


def test_dense_layers_keep_their_nodes_and_are_listed(rng, tmp_path):
    source = saved(block("spelled", *three(rng, 1, 0.1, 0.35)), tmp_path / "source.onnx")
    listed = mamdeploy.inspect(source).layers
    assert [(x.op, round(x.density, 1)) for x in listed[:2]] == [("MatMulInteger", 1), ("MatMulInteger", 0.1)]
    for format in ("portable", "onnx"):
        report = mamdeploy.export(source, output := tmp_path / "out.onnx", format=format, shapes=SHAPES)
        assert [x.storage for x in report.layers] == ["dense", "sparse", "expanded"]
    assert op_types(output).count("MatMulInteger") == 2
    assert mamdeploy.validate(source, output, shapes=SHAPES).passed
    again = mamdeploy.export(output, tmp_path / "again.onnx", shapes=SHAPES)
    assert again.layers == report.layers


@pytest.mark.parametrize(
    ("leading", "past", "wanted"),
    [
        ("batch, tokens", False, "sparse"),
        ("1, 128", False, "sparse"),
        ("batch, 1", False, "expanded"),
        ("batch", False, "expanded"),
        ("batch, tokens", True, "expanded"),
    ],
)
def test_only_many_rows_repay_a_sparse_kernel_at_a_fifth_kept(leading, past, wanted, rng):
    axes = [int(axis) if axis.isdigit() else axis for axis in leading.split(", ")]
    weight = floats(rng, 300, 300) * (rng.random((300, 300)) < 0.2)
    for proto in (
        block("spelled", *three(rng, 0.2, 0.2, 0.2), leading),
        GraphBuilder([*axes, 300]).dense(weight).build(),
    ):
        model = load_model(proto)
        if past:
            model.graph.inputs.append(ir.val("past_key_values.0.key", ir.DataType.FLOAT))
        choose_storage(model)
        assert {x.storage for x in (*find_dynamic_layers(model), *mamdeploy.ops.find_layers(model))} == {wanted}


def test_a_large_nearly_empty_layer_and_an_empty_one_go_sparse(rng, tmp_path):
    wide = [quantized_weights(rng, 2100, 2100, 0.001, np.uint8, symmetric=False), quantized_weights(rng, 2100, 2100, 0)]
    model = load_model(block("spelled", *wide, quantized_weights(rng, 2100, 2, 1)))
    choose_storage(model)
    for layer, given in zip(find_dynamic_layers(model), wide, strict=False):
        assert layer.storage == "sparse"
        np.testing.assert_array_equal(layer.centred().to_dense().T, given["w"].astype(np.int16) - given["zero"])


@pytest.mark.parametrize("form", ["spelled", "DynamicQuantizeMatMul"])
def test_an_error_smaller_than_the_next_quantisers_step_is_caught(form, rng, tmp_path, monkeypatch):
    store = storage.store_dynamic_layer

    def faulty(model, layer, *others):
        store(model, replace(layer, scale=layer.scale * np.float32(1 + 0.002 * (layer.name == "key_w"))), *others)

    monkeypatch.setattr(storage, "store_dynamic_layer", faulty)
    with pytest.raises(VerificationError, match="Mul node 'mixed'"):
        mamdeploy.export(block(form, *three(rng, 0.1, 0.1, 0.1)), tmp_path / "out.onnx", shapes=SHAPES)


@pytest.mark.parametrize("keep", [0.1, 0.7])
def test_keep_prunes_by_real_magnitude(keep, rng, tmp_path):
    arrays = three(rng, 1, 1, 1, dtype=np.uint8, symmetric=False)
    report = mamdeploy.export(block("spelled", *arrays), output := tmp_path / "out.onnx", keep=keep, shapes=SHAPES)
    assert report.compression.pruning.kept_weights == round(keep * 2 * WIDTH**2)
    before = np.stack([a["w"].astype(int) - a["zero"] for a in arrays])
    after = np.stack([layer.centred().to_dense().T for layer in layers_of(output).values()])
    kept, magnitude = after[:2] != 0, np.abs(before.astype(np.float32) * [a["scale"][None] for a in arrays])[:2]
    assert kept.sum() == report.compression.pruning.kept_weights
    assert magnitude[kept].min() >= magnitude[~kept].max()
    np.testing.assert_array_equal(after, [*before[:2] * kept, before[2]])


def test_a_sweep_scores_by_selection_too(rng):
    x = floats(rng, 20, 5, WIDTH) * np.geomspace(0.01, 1, WIDTH, dtype=np.float32)
    points = mamdeploy.sweep(block("DynamicQuantizeMatMul", *three(rng, 1, 1, 1), "4, 5"), x, keep="30%").points
    assert [x.kept_weights for x in points] == [round(0.3 * 2 * WIDTH**2)] * 2
    by_magnitude, by_selection = (x.relative_error for x in points)
    assert by_selection < 0.5 * by_magnitude


def test_a_search_holds_the_error(rng, tmp_path):
    source, x = block("spelled", *three(rng, 1, 1, 1), "4, 5"), floats(rng, 20, 5, WIDTH)
    done = mamdeploy.export(source, tmp_path / "out.onnx", max_error=0.3, data=x).compression
    assert 0.25 < done.search.value <= 0.3
    # A quantiser mixes the samples of its batch, so a short one cannot be padded.
    assert (done.search.samples, done.search.held_out_samples) == (4, 4)
    assert mamdeploy.validate(source, tmp_path / "out.onnx", floats(rng, 8, 5, WIDTH), max_error=0.35).passed


def test_float_layers_beside_a_dynamic_one_are_ranked_with_it_and_recovered(rng, tmp_path):
    graph = """g (float[3, 24] x) => (float[3, 24] y) {
        h = MatMul (x, first)
        q, step, z = DynamicQuantizeLinear (h)
        unit = Mul (step, scale) sums = MatMulInteger (q, w, z, zero) cast = Cast <to = 1> (sums) d = Mul (cast, unit)
        y = MatMul (d, last)
    }"""
    arrays, (first, last) = quantized_weights(rng, 24, 24, 1), floats(rng, 2, 24, 24) / 5
    model, x = parse(graph, first=first, last=last, **arrays), 1 + floats(rng, 102, 24)
    pruning = mamdeploy.export(model, tmp_path / "out.onnx", keep="30%", data=x).compression.pruning
    assert (pruning.layers, pruning.kept_weights, list(pruning.recovery)) == (["first", "w"], 346, ["first", "last"])
    with pytest.raises(UsageError, match=r"end the model \(last\), and not 'w'"):
        mamdeploy.export(model, tmp_path / "out.onnx", keep="30%", data=x, score="gradient", layers="w")
    model.graph.node[-1].CopyFrom(onnx.helper.make_node("Relu", ["d"], ["y"]))
    with pytest.raises(ModelError, match="needs a model that ends in float32 dense layers"):
        find_tail(load_model(model), "convert")


def test_a_pruned_layer_that_stays_dense_is_reported(rng, tmp_path):
    arrays = [*three(rng, 0.1, 1, dtype=np.uint8, symmetric=False), *three(rng, 0.1)]
    report = mamdeploy.export(block("spelled", *arrays, "batch"), tmp_path / "out.onnx")
    assert [x.storage for x in report.layers] == ["dense", "dense", "expanded"]
    assert [(x.node, "zero points of 0" in x.reason) for x in report.not_recognized] == [("query_w", True)]


def test_a_product_that_is_no_layer_is_reported(rng):
    arrays = three(rng, 0.1, 0.1, 0.1)
    arrays[0]["scale"] = np.full((5, 1), 0.01, np.float32)
    report = mamdeploy.inspect(block("spelled", *arrays, "batch, 5"))
    assert [x.name for x in report.layers] == ["key_w", "y_w"]
    assert [(x.node, "a scale for each neuron" in x.reason) for x in report.not_recognized] == [("query_sums", True)]


@pytest.mark.parametrize("form", FORMS)
def test_only_replaced_products_are_kept_from_saturating_in_the_source(form, rng):
    source = block(form, *three(rng, 0.2, 1, 0.2))
    for stored in (False, True):
        model, copy = load_model(source), ir.from_proto(source)
        if stored:
            choose_storage(model)
        assert unsign_replaced_products(copy, model)
        weights = [node.inputs[1] for node in copy.graph if "MatMul" in node.op_type]
        assert [weight.is_initializer() for weight in weights] == [False, True, False]


def test_a_graph_that_onnxruntime_fused_and_saved_is_read(rng, tmp_path):
    options = ort.SessionOptions()
    options.register_custom_ops_library(mamdeploy.library_path())
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    ort.InferenceSession(block("spelled", *three(rng, 0.1, 0.1, 0.1)).SerializeToString(), options)
    assert "MatMulInteger" not in op_types(tmp_path / "fused.onnx")
    report = mamdeploy.export(tmp_path / "fused.onnx", tmp_path / "out.onnx", shapes=SHAPES)
    assert [x.storage for x in report.layers] == ["sparse"] * 3


def test_what_dynamic_layers_cannot_do_is_named(rng, tmp_path):
    source = saved(block(FORMS[0], *three(rng, 0.1, 0.1, 0.1)), tmp_path / "source.onnx")
    with pytest.raises(ModelError, match="nothing to quantise"):
        mamdeploy.export(source, tmp_path / "out.onnx", keep="5%", quantize="int8", data=floats(rng, 4, 5, WIDTH))
    with pytest.raises(ModelError, match="dynamic quantisation has no such form"):
        mamdeploy.export(source, tmp_path / "out.tflite", shapes=SHAPES)
