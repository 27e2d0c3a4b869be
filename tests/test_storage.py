import numpy as np
import pytest
from support import model_of

from mamdeploy import ops
from mamdeploy.recognize import load_model
from mamdeploy.writers import choose_storage


def chosen(kept, int8=False):
    neurons = len(kept)
    if int8:
        quantization = ops.Quantization(0, np.ones(neurons, np.float32), None)
        layer = ops.Layer("gemm", kept.astype(np.int8), np.zeros(neurons, np.int32), quantization=quantization)
    else:
        layer = ops.Layer("gemm", kept.astype(np.float32), np.zeros(neurons, np.float32))
    model = load_model(model_of(layer, "dense"))
    choose_storage(model)
    (placed,) = ops.find_layers(model)
    np.testing.assert_array_equal(placed.layer.dense(), kept)
    return placed.storage


@pytest.mark.parametrize(
    ("density", "in_float", "in_int8"),
    [(0.03, "sparse", "sparse"), (0.09, "sparse", "expanded"), (0.5, "expanded", "dense"), (0.9, "dense", "dense")],
)
def test_storage_follows_density_and_precision(density, in_float, in_int8, rng):
    kept = rng.random((400, 500)) < density
    assert (chosen(kept), chosen(kept, int8=True)) == (in_float, in_int8)


def test_one_long_row_keeps_a_narrow_layer_on_the_dense_kernel(rng):
    kept = rng.random((40, 3000)) < 0.01
    assert chosen(kept) == "sparse"
    kept[0] = True
    assert chosen(kept) == "expanded"
