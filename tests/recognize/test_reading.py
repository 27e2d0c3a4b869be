import pickle
import zipfile

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from recognize.spellings import assert_same, model_of

from mamdeploy.errors import ModelError
from mamdeploy.recognize import load_model, recognize

LAYER = """
    u = Unsqueeze(x, $[1]) p = Mul(u, w)
    hi = ReduceMax<keepdims=0>(p, $[2]) lo = ReduceMin<keepdims=0>(p, $[2]) y = Add(hi, lo)
"""


def layer():
    return model_of(LAYER, outputs="float[N,200] y", w=(200, 12))


def refusal(path):
    with pytest.raises(ModelError) as caught:
        load_model(path)
    message = str(caught.value)
    assert str(path) in message
    assert "\n" not in message
    return message.replace(str(path), "")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"hello, world\n", "not an ONNX model"),
        (layer().SerializeToString()[:-500], "truncated"),
        (layer().SerializeToString()[:2], "truncated"),
        (layer().SerializeToString().replace(b"Mul", b"M\xffl"), "corrupt"),
        (pickle.dumps({"weight": 1}, 2), "PyTorch checkpoint"),
        (b"\x1c\0\0\0TFL3" + bytes(32), "TFLite"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    ],
    ids=["empty", "text", "truncated", "header only", "corrupt", "pickle", "tflite", "lfs"],
)
def test_bad_content(tmp_path, content, cause):
    (tmp_path / "m.onnx").write_bytes(content)
    assert cause in refusal(tmp_path / "m.onnx")


def test_missing_file_folder_and_zip(tmp_path):
    assert "does not exist" in refusal(tmp_path / "m.onnx")
    assert "folder" in refusal(tmp_path)
    with zipfile.ZipFile(tmp_path / "m.pt", "w") as archive:
        archive.writestr("data.pkl", b"")
    assert "PyTorch checkpoint" in refusal(tmp_path / "m.pt")


@pytest.mark.parametrize(
    ("body", "opset", "cause"),
    [
        ("y = Relu(nowhere)", 18, "'nowhere', which nothing defines"),
        ("z = Relu(x)", 18, "'y', which nothing defines"),
        ("t = Add(x, y) y = Relu(t)", 18, "cycle"),
        ("y = Relu(x) y = Abs(x)", 18, "not a valid ONNX model"),
        ("y = Mul(x)", 18, "Mul node .* is invalid"),
        ("t = other.Op(x) y = Mul(t)", 18, "Mul node .* is invalid"),
        ("y = Relu(x)", 6, "older"),
        ("y = Relu(x)", 99, "newer"),
        ("y = BatchNormalization<spatial=0>(x, b, b, b, b)", 7, "form of opset 7"),
        ("y = ai.mamdeploy.MAM <relu = 0> (x, w, w, b, b)", 18, "bias has shape"),
        ("y = ai.mamdeploy.Other(x)", 18, "not an op"),
    ],
)
def test_bad_graph(body, opset, cause):
    with pytest.raises(ModelError, match=cause):
        load_model(model_of(body, opset=opset))


def test_tensor_shorter_than_its_shape():
    source = layer()
    source.graph.initializer[0].raw_data = bytes(8)
    with pytest.raises(ModelError, match="tensor 'w'"):
        load_model(source)


def test_suffix_does_not_choose_the_format(tmp_path):
    (tmp_path / "m.json").write_bytes(layer().SerializeToString())
    assert_same(layer(), load_model(tmp_path / "m.json"))


def test_argument_is_unchanged():
    source = model_of(
        "t = Transpose(w) k = Constant<value=float[2]{1,2}>() y = Concat<axis=0>(k, k) z = MatMul(x, t)",
        outputs="float[4] y, float[N,5] z",
    )
    before = source.SerializeToString()
    model = load_model(source)
    for value in list(model.graph.initializers.values()):
        value.name += "_renamed"
    assert source.SerializeToString() == before


@pytest.fixture
def external(tmp_path):
    (tmp_path / "model").mkdir()
    path = tmp_path / "model" / "m.onnx"
    onnx.save(layer(), path, save_as_external_data=True, location="m.data", size_threshold=0)
    return path


def test_external_weights_stay_mapped(external):
    model = load_model(external)
    recognize(model)
    (node,) = model.graph
    assert isinstance(node.inputs[1].const_value, ir.ExternalTensor)
    assert_same(layer(), ir.external_data.load_to_model(model))


def test_external_data_missing_or_short(external):
    data = external.with_suffix(".data")
    data.write_bytes(data.read_bytes()[:100])
    assert "'m.data' of tensor 'w' is truncated" in refusal(external)
    data.unlink()
    assert "'m.data' of tensor 'w' is missing" in refusal(external)


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_external_data_outside_the_folder(external, tmp_path, way):
    outside = external.with_suffix(".data").rename(tmp_path / "m.data")
    if way == "link":
        external.with_suffix(".data").symlink_to(outside)
    else:
        proto = onnx.load(external, load_external_data=False)
        proto.graph.initializer[0].external_data[0].value = "../m.data" if way == "relative" else str(outside)
        external.write_bytes(proto.SerializeToString())
    assert "outside the model's folder" in refusal(external)


def test_proto_with_unloaded_external_data(external):
    with pytest.raises(ModelError, match="not loaded; pass the model's path"):
        load_model(onnx.load(external, load_external_data=False))


def test_weights_over_2_gb_are_never_read_while_loading(tmp_path):
    source = model_of("y = MatMul(x, w)", "float[N,32768] x", "float[N,20000] y", opset=11, w=np.zeros(1, np.float32))
    (tensor,) = source.graph.initializer
    tensor.dims[:] = [32768, 20000]
    onnx.external_data_helper.set_external_data(tensor, "m.data")
    tensor.ClearField("raw_data")
    (tmp_path / "m.onnx").write_bytes(source.SerializeToString())
    with (tmp_path / "m.data").open("wb") as file:
        file.write(np.float32([1, 2, 3]).tobytes())
        file.truncate(32768 * 20000 * 4)
    model = load_model(tmp_path / "m.onnx")
    assert recognize(model) == []
    assert isinstance(model.graph.initializers["w"].const_value, ir.ExternalTensor)
