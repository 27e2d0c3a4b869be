import pytest
from support import INSTRUCTION_SETS

from mamdeploy.errors import MamdeployError, UsageError
from mamdeploy.runtime.library import instruction_set

pytest.importorskip("torch")

import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

from mamdeploy.torch import BinaryConv2d, BinaryLinear, MAMLinear, Sign, clip_latent_weights, operators
from mamdeploy.torch.operators import max_plus_min

# Each takes early exit, or the rule for ties, down another path.
FACTORS = {
    "normal": lambda x, w: (x, w),
    "rectified and pruned": lambda x, w: (x.relu(), w * (w.abs() > 2)),
    "tied": lambda x, w: (x.round(), w.round()),
    "positive": lambda x, w: (x.abs(), w.abs()),
    "heavy tails": lambda x, w: (x**3, w**3),
}


def plain_formula(layer, x):
    products = x[..., None, :] * layer.weight
    chunks = products.split(-(-layer.in_features // layer.splits), dim=-1)
    extremes = sum(chunk.max(dim=-1).values + chunk.min(dim=-1).values for chunk in chunks)
    return layer.beta * products.sum(dim=-1) + (1 - layer.beta) * extremes + layer.bias


def with_gradients(function, layer, x, **options):
    y = function(x)
    weights = torch.linspace(-1, 2, y.numel(), dtype=y.dtype, device=y.device).reshape(y.shape)
    return y, torch.autograd.grad(y, (x, layer.weight, layer.bias), weights, **options)


@pytest.fixture(params=[*INSTRUCTION_SETS, "pytorch"])
def dtype(request, monkeypatch):
    """A type that runs on each instruction set in turn, and then one that runs in small blocks in PyTorch."""
    if request.param == "pytorch":
        monkeypatch.setattr(operators, "_PRODUCTS_AT_ONCE", 5000)
        return torch.float64
    monkeypatch.setenv("MAMDEPLOY_ISA", request.param)
    try:
        instruction_set()
    except UsageError:
        pytest.skip(f"this CPU has no {request.param}")
    return torch.float32


@pytest.mark.parametrize("factors", FACTORS)
def test_values_and_winners_are_those_of_torch_max_and_min(dtype, factors):
    for samples, neurons, inputs in [(1, 1, 1), (5, 3, 7), (35, 70, 200), (259, 9, 33), (0, 4, 4), (4, 0, 4)]:
        x, weight = FACTORS[factors](*(torch.randn(rows, inputs, dtype=dtype) for rows in (samples, neurons)))
        y, winners = max_plus_min(x, weight)
        high, low = (x[:, None] * weight).max(dim=2), (x[:, None] * weight).min(dim=2)
        assert torch.equal(y, high.values + low.values)
        assert torch.equal(winners, torch.stack([high.indices, low.indices]))


def test_a_sample_or_a_neuron_that_is_not_finite_gives_nan(dtype):
    x, weight = torch.randn(5, 40, dtype=dtype), torch.randn(3, 40, dtype=dtype)
    x[0, 39], x[2, 0], x[3, 17], weight[1, 5] = torch.nan, torch.inf, -torch.inf, torch.inf
    y, winners = max_plus_min(x, weight)
    assert y.isnan().tolist() == [[sample in (0, 2, 3) or neuron == 1 for neuron in range(3)] for sample in range(5)]
    assert not winners[:, y.isnan()].any()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("beta", [0, 0.3, 1])
@pytest.mark.parametrize("splits", [1, 4])
def test_gradients_are_those_of_the_plain_formula(dtype, beta, splits):
    layer = MAMLinear(37, 21, splits=splits, beta=beta, dtype=dtype)
    strided = torch.randn(37, 2, 40, dtype=dtype).relu().permute(2, 1, 0)
    for x in (strided, strided[0, 0], strided[:0]):
        x = x.detach().requires_grad_()
        assert_close(with_gradients(layer, layer, x), with_gradients(lambda x: plain_formula(layer, x), layer, x))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_gradients_can_be_differentiated(dtype):
    layer, x = MAMLinear(9, 5, dtype=dtype), torch.randn(4, 9, dtype=dtype, requires_grad=True)

    def penalty_gradient(function):
        x_grad = with_gradients(function, layer, x, create_graph=True)[1][0]
        return torch.autograd.grad(x_grad.square().sum(), layer.weight)

    assert_close(penalty_gradient(layer), penalty_gradient(lambda x: plain_formula(layer, x)))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("jacobian", [torch.func.jacfwd, torch.func.jacrev])
def test_function_transforms_see_the_gradient(jacobian):
    layer, x = MAMLinear(9, 5), torch.randn(4, 9)
    assert_close(jacobian(layer)(x), jacobian(lambda x: plain_formula(layer, x))(x))


def test_threads_do_not_change_a_bit():
    layer, x = MAMLinear(200, 150), torch.randn(100, 200, requires_grad=True)
    threads, results = torch.get_num_threads(), []
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            y, (x_grad, weight_grad, _) = with_gradients(layer, layer, x)
            results.append((y, x_grad, weight_grad))
    finally:
        torch.set_num_threads(threads)
    assert_close(*results, rtol=0, atol=0)


def test_it_starts_as_nn_linear_does():
    layers = []
    for kind in (nn.Linear, MAMLinear, BinaryLinear):
        torch.manual_seed(1)
        layers.append(kind(6, 4))
    for layer in layers:
        assert_close(layer.state_dict(), layers[0].state_dict(), rtol=0, atol=0)


def test_autocast_keeps_the_products_in_float32():
    first, layer, x = nn.Linear(8, 8), MAMLinear(8, 4), torch.randn(3, 8)
    with torch.autocast("cpu", torch.bfloat16):
        hidden = first(x)
        y = layer(hidden)
    assert hidden.dtype == torch.bfloat16 and torch.equal(y, layer(hidden.float()))
    y.sum().backward()
    assert first.weight.grad.any()


@pytest.mark.parametrize(("device", "dtype"), [("meta", torch.float32), ("cpu", torch.bfloat16)])
def test_other_devices_and_types_run(device, dtype):
    layer = MAMLinear(8, 4, beta=0.5, device=device, dtype=dtype)
    x = torch.ones(2, 3, 8, device=device, dtype=dtype, requires_grad=True)
    y, (x_grad, weight_grad, _) = with_gradients(layer, layer, x)
    for tensor, shape in ((y, (2, 3, 4)), (x_grad, x.shape), (weight_grad, (4, 8))):
        assert (tensor.shape, tensor.dtype, tensor.device.type) == (shape, dtype, device)


def test_it_compiles_into_one_graph():
    layer, x = MAMLinear(8, 4, splits=2, beta=0.5), torch.randn(3, 8, requires_grad=True)
    network = nn.Sequential(layer, BinaryLinear(4, 2))
    compiled = torch.compile(network, backend="aot_eager", fullgraph=True)
    for layer.beta in (0.5, 0.0):
        assert_close(with_gradients(compiled, layer, x), with_gradients(network, layer, x))


def test_bad_arguments_are_refused():
    layer, x = MAMLinear(4, 2), torch.ones(3, 4)
    winners = torch.full((2, 3, 2), 4, dtype=torch.int32)
    backward = torch.ops.mamdeploy.max_plus_min_backward
    for call, message in [
        (lambda: MAMLinear(4, 2, splits=5), "splits must be"),
        (lambda: MAMLinear(4, 2, beta=1.5), "beta must be"),
        (lambda: layer(torch.ones(2, 6)), r"4 inputs cannot take the shape \[2, 6\]"),
        (lambda: layer(x.double()), "cannot take torch.float64"),
        (lambda: max_plus_min(x, torch.ones(2, 5)), "cannot take samples"),
        (lambda: backward(x, layer.weight, winners, torch.ones(3, 2), True, True), "not the index of an input"),
        (lambda: backward(x, layer.weight, winners, torch.ones(3, 3), True, True), "tensors of one call"),
    ]:
        with pytest.raises(MamdeployError, match=message):
            call()


def test_sign_and_its_straight_through_gradient():
    x = torch.tensor([-2, -1, -1e-45, -0.0, 0, 0.5, 1, 1.5], requires_grad=True)
    y = Sign()(x)
    y.backward(torch.full((8,), 3.0))
    assert y.tolist() == [-1, -1, -1, 1, 1, 1, 1, 1]
    assert x.grad.tolist() == [0, 3, 3, 3, 3, 3, 3, 0]


@pytest.mark.parametrize("binarize_input", [False, True])
@pytest.mark.parametrize("convolves", [False, True])
def test_binary_layers_multiply_signs_and_train_latent_weights(binarize_input, convolves):
    if convolves:
        layer = BinaryConv2d(4, 6, 3, padding=1, groups=2, binarize_input=binarize_input)
    else:
        layer = BinaryLinear(5, 6, binarize_input=binarize_input)
    nn.init.normal_(layer.weight)

    def straight_through(x):
        return x.clamp(-1, 1) + (torch.where(x >= 0, 1, -1) - x.clamp(-1, 1)).detach()

    def reference(x):
        factors = (straight_through(x) if binarize_input else x, straight_through(layer.weight), layer.bias)
        return functional.conv2d(*factors, padding=1, groups=2) if convolves else functional.linear(*factors)

    x = torch.randn(2, 4, 5, 5, requires_grad=True)
    assert_close(with_gradients(layer, layer, x), with_gradients(reference, layer, x), rtol=1e-4, atol=1e-4)

    ordinary, clipped = nn.Linear(1, 1), layer.weight.clamp(-1, 1)
    nn.init.constant_(ordinary.weight, 3)
    clip_latent_weights(nn.Sequential(layer, ordinary))
    assert torch.equal(layer.weight, clipped) and ordinary.weight.item() == 3


def test_torch_func_through_a_binary_layer():
    layer, x = BinaryLinear(8, 2), torch.randn(3, 8)
    gradients = torch.func.vmap(torch.func.grad(lambda x: layer(x).sum()))(x)
    assert_close(gradients, layer.weight.sign().sum(0) * (x.abs() <= 1))
