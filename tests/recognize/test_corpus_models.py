import numpy as np
import onnx
import pytest
from recognize.spellings import assert_same, op_types

from mamdeploy import ops
from mamdeploy.recognize import load_model, recognize

TWO_LAYERS = ["MAM", "Relu", "MAM", "Relu", "Gemm"]
FOUR_CHUNKS = ["Slice", "MAM"] * 4 + ["Sum", "Relu"]


def checked(corpus, name, *, exact=True):
    model = load_model(corpus / f"{name}.onnx")
    skipped = recognize(model)
    source = onnx.load(corpus / f"{name}.onnx")
    first = model.graph.inputs[0]
    rows = np.load(corpus / f"{name}.io.npz")["input"][: 1 if first.shape[0] == 1 else 4]
    assert_same(source, model, exact=exact, feeds={first.name: rows})
    return model, skipped


@pytest.mark.parametrize(
    ("name", "expected", "opset"),
    [
        ("fashion_mam", ["Reshape", *TWO_LAYERS], 18),
        ("mam_amax", TWO_LAYERS, 18),
        ("mam_maxdim", TWO_LAYERS, 18),
        ("mam_einsum", TWO_LAYERS, 18),
        ("mam_negmax", TWO_LAYERS, 18),
        ("mam_splits", [*FOUR_CHUNKS, *FOUR_CHUNKS, "Gemm"], 18),
        ("mam_transformer_block", ["LayerNormalization", "MAM", "Gelu", "MAM", "Add"], 20),
    ],
)
def test_mam_files_fuse(corpus, name, expected, opset):
    model, skipped = checked(corpus, name, exact=name != "mam_splits")
    assert (op_types(model), skipped, model.opset_imports[""]) == (expected, [], opset)


def test_layers_and_constants_keep_their_names(corpus):
    model, _ = checked(corpus, "fashion_mam")
    first, second = ops.custom_nodes(model)
    assert (first.name, second.name) == ("1", "3")
    assert [value.name for value in first.inputs[1:]] == ["1.weight", "1.bias", "1.max_start", "1.min_start"]


def test_max_plus_mean_stays(corpus):
    model, skipped = checked(corpus, "mam_maxonly")
    assert "MAM" not in op_types(model)
    assert len(skipped) == 2


@pytest.mark.parametrize("name", ["fashion_mac", "onnxzoo_mnist8"])
def test_other_models_keep_their_outputs(corpus, name):
    # onnxruntime sums in another order once the weight of a MatMul is a constant.
    assert checked(corpus, name, exact=name != "onnxzoo_mnist8")[1] == []
