from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from support import model_of, random_inputs, random_layer
from tflite_building import int8_network

import mamdeploy
from mamdeploy import ops
from mamdeploy.api import drafts
from mamdeploy.compress.dequantization import dequantize
from mamdeploy.ops.ports import port_grids
from mamdeploy.recognize import load_model, recognize
from mamdeploy.recognize.tflite import read_tflite


def recognized(model):
    model = load_model(model)
    recognize(model)
    return model


def output(model, x):
    return drafts.load(model).execute({model.graph.inputs[0].name: x})[0].astype(float)


@pytest.fixture(params=[None, "TANH"])
def network(request, rng, tmp_path):
    path = int8_network(rng, tmp_path / "m.tflite", request.param)
    return read_tflite(path).model, rng.integers(-128, 128, (64, 24)).astype(np.int8)


def test_the_float_equivalent_has_the_real_weights_and_saturates(network):
    model, x = recognized(network[0]), network[1]
    expected, stored = output(model, x), ops.find_layers(model)[1].layer.dense()
    dequantize(model)
    np.testing.assert_allclose(ops.find_layers(model)[1].layer.dense(), stored * 0.002, rtol=1e-5)
    assert expected.std() > 2
    assert np.abs(output(model, x) - expected).max() <= 1


@pytest.mark.parametrize("kind", ["gemm", "mam"])
def test_our_own_int8_layers(kind, rng):
    layer = random_layer(rng, kind, 9, 20, 0.5, int8=True)
    signs = rng.choice(np.float32([-1, 1]), 9)
    layer = replace(layer, quantization=replace(layer.quantization, scale=layer.quantization.scale * signs, y_zero=99))
    model, x = recognized(model_of(layer, "sparse")), random_inputs(rng, layer, 30)
    dequantize(model)
    assert ops.find_layers(model)[0].layer.quantization is None
    assert np.abs(output(model, x) - layer.apply(x)).max() <= 1


def test_pruning_keeps_the_scales_and_the_surviving_integers(network, tmp_path):
    source, x = network
    mamdeploy.export(source, tmp_path / "out.onnx", keep="40%", data=x, recover=False, per_layer=True)
    before, after = recognized(source), recognized(tmp_path / "out.onnx")
    assert [node.op_type for node in after.graph if not node.domain] == [
        node.op_type for node in before.graph if not node.domain
    ]
    pairs = [(a.layer, b.layer) for a, b in zip(*map(ops.find_layers, (before, after)), strict=True)]
    assert all(0.35 < new.nonzero() / old.dense().size < 0.41 for old, new in pairs[:2])
    for old, new in pairs:
        np.testing.assert_array_equal(new.quantization.scale, old.quantization.scale[: new.neurons])
        assert Counter(new.sparse().values) <= Counter(old.sparse().values)
    assert port_grids(after) == port_grids(before) != {}


def test_convert_and_quantise_again(network, tmp_path):
    pytest.importorskip("torch")
    # Inputs far from 0 make convert centre them.
    (source, x), converted, out = (network[0], network[1] // 8 + 100), tmp_path / "float.onnx", tmp_path / "int8.onnx"
    assert len(mamdeploy.convert(source, x, converted, to="sparse", keep="50%", epochs=2).retrained) == 3
    report = mamdeploy.export(converted, out, quantize="int8", data=x)
    assert report.verification.outputs[0].max_error <= 2
    standard = [node.op_type for node in recognized(out).graph if not node.domain]
    assert standard == [node.op_type for node in recognized(source).graph if not node.domain]
