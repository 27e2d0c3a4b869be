"""A kernel trusts nothing in a file: whatever is changed, it gives an error or a result, and the process lives."""

import numpy as np
import pytest
from onnx import numpy_helper
from support import floats, model_of, random_inputs, random_layer

from mamdeploy import GraphBuilder
from mamdeploy.errors import ModelError
from mamdeploy.runtime.library import onnxruntime_errors, open_session

ODD_INTEGERS = [-(2**63), -1, 0, 1, 2, 3, 7, 255, 2**16, 2**24 + 1, 2**31, 2**63 - 1]


def sound_model(rng):
    if rng.random() < 0.5:
        layer = random_layer(rng, rng.choice(["mam", "gemm"]), 20, 9, 0.3, int8=rng.random() < 0.5)
        storage = "dense" if layer.kind == "mam" and rng.random() < 0.5 else "sparse"
        return model_of(layer, storage), random_inputs(rng, layer, rng.choice([1, 12]))
    first, second, last = (np.sign(floats(rng, *shape)) for shape in ((8, 3, 3, 3), (4, 4, 2, 2), (5, 16)))
    net = GraphBuilder(["batch", 3, 12, 12]).binary_conv(first, padding=1).max_pool(2).sign(zero=1)
    net.binary_conv(second, groups=2, padding=1).sign(zero=1).max_pool(2).max_pool(2, stride=1).flatten().binary_dense(
        last
    )
    return net.build(), floats(rng, 2, 3, 12, 12)


def change_attribute(rng, model):
    attribute = rng.choice([attribute for node in model.graph.node for attribute in node.attribute])
    if not attribute.ints:
        attribute.i = rng.choice(ODD_INTEGERS)
    elif rng.random() < 0.2:
        attribute.ints.pop()
    else:
        attribute.ints[rng.integers(len(attribute.ints))] = rng.choice(ODD_INTEGERS)


def change_constant(rng, model):
    tensor = rng.choice(list(model.graph.initializer))
    array = numpy_helper.to_array(tensor)
    noise = np.frombuffer(rng.bytes(array.nbytes), array.dtype).reshape(array.shape)
    choices = [noise, array.ravel(), array.T, array[None], array.ravel()[1:], array.ravel()[:0], array.astype(np.int64)]
    tensor.CopyFrom(numpy_helper.from_array(np.array(choices[rng.integers(len(choices))]), tensor.name))


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("seed", range(4))
def test_damaged_nodes_never_crash_a_kernel(seed):
    rng, outcomes = np.random.default_rng(seed), set()
    for _ in range(40):
        model, x = sound_model(rng)
        # Without functions and declared shapes, only the kernels stand between the file and memory.
        del model.functions[:], model.graph.value_info[:]
        for value in (*model.graph.input, *model.graph.output):
            value.type.tensor_type.ClearField("shape")
        for _ in range(rng.integers(1, 3)):
            rng.choice([change_attribute, change_constant])(rng, model)
        try:
            session = open_session(model.SerializeToString(), "the model")
            with onnxruntime_errors("running"):
                session.run(None, {"input": x[..., 1:] if rng.random() < 0.1 else x})
            outcomes.add("ran")
        except ModelError:
            outcomes.add("refused")
    assert outcomes == {"ran", "refused"}
