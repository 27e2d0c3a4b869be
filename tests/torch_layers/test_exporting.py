import copy

import numpy as np
import onnx
import pytest

from mamdeploy import ops
from mamdeploy.errors import ModelError, UsageError, VerificationError
from mamdeploy.recognize import load_model, recognize
from mamdeploy.runtime.library import open_session

pytest.importorskip("torch")
pytest.importorskip("onnxscript")

import torch
from torch import nn
from torch.nn.utils import prune

from mamdeploy.torch import BinaryConv2d, BinaryLinear, MAMLinear, Sign, swap_layers
from mamdeploy.torch.exporting import to_onnx


class Network(nn.Module):
    """`function(network, x)` as a module, with `layers` for children."""

    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        for name, layer in layers.items():
            self.add_module(name, layer)

    def forward(self, x):
        return self.function(self, x)


class FullyConnected(nn.Module):
    """Has the attributes of mamtorch's layer and, like it without CUDA, cannot run."""

    def __init__(self, inputs, neurons, **attributes):
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.randn(neurons, inputs)), nn.Parameter(torch.randn(neurons))
        vars(self).update({"beta": 0.0, "vcon_steps": 0, **attributes})

    def forward(self, input):
        raise NotImplementedError


class MAMDense(nn.Module):
    def __init__(self, inputs, neurons):
        super().__init__()
        self.weight, self.bias, self.beta = nn.Parameter(torch.randn(neurons, inputs)), None, 0


def outputs_of(model, kernels=True, **inputs):
    session = open_session(model.SerializeToString(), "the model", kernels=kernels)
    return session.run(None, {name: np.asarray(x) for name, x in inputs.items()})


def interface(values):
    return {v.name: [d.dim_param or d.dim_value for d in v.type.tensor_type.shape.dim] for v in values}


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected.detach(), rtol=1e-4, atol=1e-5)


def test_a_transformer_keeps_its_names_and_takes_any_batch(capfd, recwarn):
    block = nn.TransformerEncoderLayer(8, 2, 12, dropout=0.5, batch_first=True)
    network = Network(lambda net, x: net.head(net.block(x)), block=block, head=nn.Linear(8, 3))
    swap_layers(network, "*.linear1")
    swap_layers(network, "*.linear2", splits=2)
    before = copy.deepcopy(network.state_dict())

    model = to_onnx(network, torch.randn(1, 5, 8))

    assert capfd.readouterr() == ("", "") and not recwarn
    assert all(layer.training and "forward" not in vars(layer) for layer in network.modules())
    torch.testing.assert_close(network.state_dict(), before, rtol=0, atol=0)
    onnx.checker.check_model(model, full_check=True)
    assert interface(model.graph.input) == {"x": ["batch", 5, 8]}
    assert interface(model.graph.output) == {"output": ["batch", 5, 3]}
    layers = {placed.name: placed.layer.kind for placed in ops.find_layers(load_model(model))}
    mam = dict.fromkeys(["block.linear1", "block.linear2.split0", "block.linear2.split1"], "mam")
    assert layers.items() >= {**mam, "head": "gemm", "block.self_attn.out_proj": "gemm"}.items()
    x = torch.randn(7, 5, 8)
    for kernels in (True, False):
        assert_close(outputs_of(model, kernels, x=x)[0], network.eval()(x))


def test_inputs_and_outputs_are_named_and_become_float32():
    class Pair(nn.Module):
        def __init__(self):
            super().__init__()
            self.shared = MAMLinear(4, 4, bias=False)

        def forward(self, left, right, scale=None, *, twice=False):
            y = self.shared(self.shared(left)) if twice else left
            return {"sum": y + right, "parts": (left, None, y)}

    network, left, right = Pair().double(), np.random.default_rng(0).random((3, 4)), torch.randn(3, 4)
    model = to_onnx(network, {"right": right, "left": left, "twice": True})
    assert network.shared.weight.dtype == torch.float64
    assert interface(model.graph.input) == {"left": ["batch", 4], "right": ["batch", 4]}
    assert list(interface(model.graph.output)) == ["sum", "parts_0", "parts_2"]
    first, second = (node for node in model.graph.node if node.op_type == "MAM")
    assert (first.name, second.name, first.input[1]) == ("shared.call0", "shared.call1", second.input[1])
    expected = network(torch.tensor(left), right, twice=True)["sum"]
    assert_close(outputs_of(model, left=left.astype(np.float32), right=right)[0], expected)


@pytest.mark.parametrize(
    "function",
    [
        lambda net, x: net.fc(x).reshape(3, 2),
        lambda net, x: net.fc(x) * (2 if x.shape[0] > 10 else 1),
        lambda net, x: net.fc(x) * (2 if x.shape[0] == 1 else 1),
    ],
)
def test_a_batch_size_that_matters_stays_fixed(function):
    model = to_onnx(Network(function, fc=MAMLinear(4, 2)), torch.randn(3, 4))
    assert interface(model.graph.input) == {"x": [3, 4]}


def test_every_binary_layer_is_packed():
    network = nn.Sequential(
        *(BinaryConv2d(2, 5, 3, padding=1, binarize_input=False), nn.MaxPool2d(2), nn.BatchNorm2d(5), Sign()),
        *(BinaryConv2d(5, 7, 3, padding="same", bias=False), nn.BatchNorm2d(7), nn.Hardtanh(), nn.Flatten()),
        *(BinaryLinear(63, 9), nn.BatchNorm1d(9), BinaryLinear(9, 3)),
    )
    network(torch.randn(16, 2, 6, 6))
    model = load_model(to_onnx(network, torch.randn(2, 2, 6, 6)))
    (first_layer,) = recognize(model)
    assert first_layer.reason.startswith("packed, but it multiplies real inputs")
    assert [(node.op_type, node.name) for node in ops.custom_nodes(model)] == [
        ("BinaryConv", "0"),
        ("BinaryConv", "4"),
        ("BinaryGemm", "8"),
        ("BinaryGemm", "10"),
    ]
    assert [node.attributes["binarize"].value for node in ops.custom_nodes(model)] == [0, 1, 1, 1]


@pytest.mark.parametrize("rectifier", [nn.ReLU, nn.ReLU6])
def test_a_sign_that_is_always_positive_is_refused(rectifier):
    network = nn.Sequential(rectifier(), nn.MaxPool2d(2), nn.Flatten(), nn.Dropout(), BinaryLinear(4, 2))
    with pytest.raises(UsageError, match=r"'4' takes the sign of .*always \+1"):
        to_onnx(network, torch.randn(1, 1, 4, 4))


def test_a_sign_that_rounding_tips_is_no_fault():
    # Each sum is 0 but for rounding, which differs between the two runtimes.
    first = nn.Linear(512, 64, bias=False)
    half = torch.randn(64, 256)
    first.weight.data = torch.cat([half, -half.flip(1)], dim=1)
    first.weight.data[:32] = torch.randn(32, 512)
    x = torch.randn(4, 256)
    network = nn.Sequential(first, BinaryLinear(64, 8))
    model = to_onnx(network, x := torch.cat([x, x.flip(1)], dim=1))
    assert not np.allclose(outputs_of(model, input=x)[0], network(x).detach(), atol=0.5)


def test_mamtorch_layers_are_read_by_their_attributes():
    network = nn.Sequential(
        FullyConnected(7, 6, splits=3, relu_in=True, accblock_size=1, beta_zero_gain=2.5, alpha=2.5),
        FullyConnected(6, 5, alpha=40.0),
        MAMDense(5, 4),
    )
    prune.l1_unstructured(network[1], "weight", 0.5)
    model, x = to_onnx(network, torch.randn(2, 7)), torch.randn(9, 7)

    def extremes(x, weight):
        return (x[:, None] * weight).amax(2) + (x[:, None] * weight).amin(2)

    chunks = (extremes(x.relu()[:, part], network[0].weight[:, part]) for part in (slice(3), slice(3, 6), slice(6, 7)))
    y = extremes(2.5 * sum(chunks) + network[0].bias, network[1].weight) + network[1].bias
    assert_close(outputs_of(model, input=x)[0], extremes(y, network[2].weight))


class Gated(FullyConnected):
    def forward(self, input):
        return super().forward(input).sigmoid()


def diverged():
    layer = MAMLinear(4, 2)
    layer.weight.data[1, 1] = torch.inf
    return layer


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: MAMLinear(4, 2, beta=0.25), "beta is 0.25"),
        (lambda: FullyConnected(4, 2, beta=1.0), "beta is 1"),
        (lambda: FullyConnected(4, 2, accblock_size=4), "accblock_size of 4"),
        (lambda: FullyConnected(4, 2, beta_zero_gain=1.0, alpha=0.0), "alpha is 0"),
        (lambda: Gated(4, 2), "overrides mamtorch's forward"),
        (diverged, "NaN or infinity"),
    ],
)
def test_what_is_not_mam_is_refused_by_name(make, reason):
    with pytest.raises(ModelError, match=f"layer 'fc' cannot be exported: .*{reason}"):
        to_onnx(Network(lambda net, x: net.fc(x), fc=make()), torch.randn(2, 4))


@pytest.mark.parametrize(
    ("function", "example", "error", "message"),
    [
        (lambda net, x: x @ net.fc.weight.T, torch.ones(4), ModelError, "'fc'.*without calling it"),
        (lambda net, x: net.fc(x) + torch.rand(2), torch.ones(4), VerificationError, "output 'output' differs"),
        (lambda net, x: net.fc(x) if x.sum() > 0 else x, torch.ones(4), ModelError, "PyTorch cannot export"),
        (lambda net, x: x @ x, torch.ones(2, 4), ModelError, "cannot run on example_input"),
        (lambda net, x: "text", torch.ones(4), ModelError, "returns a str"),
        (lambda net, x: x, {"y": torch.ones(4)}, UsageError, r"does not fit forward\(x\)"),
        (lambda net, x: x, None, UsageError, "holds no values"),
        (lambda net, x: x, torch.ones(0, 4), UsageError, "holds no values"),
    ],
)
def test_failures_say_why(function, example, error, message, capfd):
    with pytest.raises(error, match=message):
        to_onnx(Network(function, fc=MAMLinear(4, 2)), example)
    assert capfd.readouterr() == ("", "")
