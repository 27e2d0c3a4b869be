"""Graphs as skl2onnx writes them."""

import numpy as np
import onnx
import pytest
from support import floats, parse

import mamdeploy
from mamdeploy.errors import ModelError


def classifier(rng, classes):
    graph = """g (float[n, 3] x) => (int64[n] label, float[n, 4] probabilities) {
        s = ai.onnx.ml.Scaler <offset = [1.0, -2.0, 30.0], scale = [0.5, 2.0, 0.1]> (x)
        p = MatMul (s, w)  h = Add (p, b)  probabilities = Softmax (h)  best = ArgMax <axis = 1> (probabilities)
        found = ai.onnx.ml.ArrayFeatureExtractor (classes, best)  flat = Reshape (found, all)
        label = Cast <to = 7> (flat)
    }"""
    model = parse(graph, w=floats(rng, 3, 4), b=floats(rng, 1, 4), classes=np.int32(classes), all=[-1])
    model.opset_import.add(domain="ai.onnx.ml", version=1)
    return model


@pytest.mark.parametrize("name", ["c/", "model.tflite"])
def test_a_classifier_with_a_scaler(name, rng, tmp_path):
    model, x = classifier(rng, range(4)), floats(rng, 30, 3) * 5 + np.float32([1, -2, 30])
    mamdeploy.export(model, f"{tmp_path}/{name}", data=x)
    expected, actual = (mamdeploy.run(each, x).outputs for each in (model, tmp_path / name))
    assert len(set(expected["label"])) > 1
    np.testing.assert_array_equal(actual["label"], expected["label"])
    np.testing.assert_allclose(actual["probabilities"], expected["probabilities"], atol=1e-5)


def test_a_layer_behind_a_scaler_keeps_its_bias(rng, tmp_path):
    mamdeploy.export(
        classifier(rng, range(4)), path := tmp_path / "model.onnx", data=floats(rng, 30, 3), quantize="int8"
    )
    assert "Add" not in mamdeploy.inspect(path).ops


def test_other_classes_are_refused(rng, tmp_path):
    with pytest.raises(ModelError, match="numbered from 0"):
        mamdeploy.export(classifier(rng, [1, 2, 3, 4]), f"{tmp_path}/c/")


def test_a_map_names_the_option_that_avoids_it(rng):
    model = classifier(rng, range(4))
    model.graph.output[1].type.sequence_type.elem_type.map_type.key_type = onnx.TensorProto.INT64
    with pytest.raises(ModelError, match=r"'probabilities' holds maps.*zipmap"):
        mamdeploy.inspect(model)
