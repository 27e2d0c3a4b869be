import copy
import os
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pytest

from mamdeploy.errors import ModelError, UsageError

pytest.importorskip("torch")

import torch
from torch import nn
from torch.testing import assert_close

from mamdeploy.torch import BetaSchedule, BinaryLinear, MAMLinear, Pruner, prune_in_steps, swap_layers


def mlp():
    return nn.Sequential(nn.Linear(10, 20), nn.ReLU(), nn.Linear(20, 10), nn.ReLU(), nn.Linear(10, 3))


def kinds(module):
    return [type(layer) for layer in module.modules() if isinstance(layer, nn.Linear)]


def test_swapping_keeps_parameters_and_hooks():
    network, x, calls = mlp(), torch.randn(4, 10), []
    parameters, expected = list(network.parameters()), network(x)
    network[0].register_forward_hook(lambda *_: calls.append(1))
    assert swap_layers(network, ["2", "[02]"], splits=2, beta=1.0) == ["0", "2"]
    assert torch.equal(network(x), expected) and calls == [1]
    assert swap_layers(network, "2", to="binary", binarize_input=False) == ["2"]
    assert kinds(network) == [MAMLinear, BinaryLinear, nn.Linear]
    assert (network[0].splits, network[2].binarize_input) == (2, False)
    assert all(a is b for a, b in zip(parameters, network.parameters(), strict=True))


@pytest.mark.parametrize("to", ["mam", "binary"])
def test_a_transformer_s_fast_path_does_not_skip_swapped_layers(to):
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True), 2)
    swap_layers(encoder, "*.linear?", to)
    x, padding = torch.randn(2, 3, 8), torch.tensor([[False, False, True], [False, False, False]])
    for mask in (None, padding):
        expected = encoder.train()(x, src_key_padding_mask=mask)
        with torch.no_grad():
            assert_close(encoder.eval()(x, src_key_padding_mask=mask), expected)


def awkward_network():
    class Scaled(nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    shared, table, head = nn.Linear(4, 4), nn.Embedding(9, 4), nn.Linear(4, 9)
    head.weight = table.weight
    layers = {"wide": nn.Linear(8, 4), "a": shared, "b": shared, "table": table, "head": head, "scaled": Scaled(4, 4)}
    return nn.ModuleDict({**layers, "attention": nn.MultiheadAttention(4, 2)})


@pytest.mark.parametrize(
    ("glob", "options", "message"),
    [
        ("fc*", {}, r"no Linear layer matches 'fc\*'; the module has wide, a, b, head"),
        ("attention.*", {}, "'attention.out_proj'.*without calling it"),
        ("a", {}, "'a' and 'b' are one module"),
        ("scaled", {}, "Scaled with behaviour of its own"),
        ("head", {"to": "binary"}, "is also 'table.weight'"),
        ("head", {"splits": 5}, "splits must be"),
        ("head", {"bias": False}, "no option 'bias'"),
        ("head", {"to": "ternary"}, "not 'ternary'"),
    ],
)
def test_a_refused_swap_changes_nothing(glob, options, message):
    network = awkward_network()
    before = kinds(network)
    with pytest.raises(UsageError, match=message):
        swap_layers(network, ["wide", glob], **options)
    assert kinds(network) == before


def test_shared_and_tied_layers_stay_so():
    network = awkward_network()
    assert swap_layers(network, ["[ab]", "head"]) == ["a", "b", "head"]
    assert network["a"] is network["b"] and network["head"].weight is network["table"].weight
    with pytest.raises(UsageError, match=r"is also 'table\.weight'"):
        Pruner(network)
    Pruner(network, ["a", "b", "wide"]).prune_to("25%")
    assert network["a"].weight.count_nonzero() + network["wide"].weight.count_nonzero() == 12


@pytest.mark.parametrize(("shape", "halfway"), [("linear", 0.5), ("exponential", 1 / 11)])
def test_beta_falls_to_exactly_zero_and_resumes(shape, halfway):
    layer, other = MAMLinear(2, 2), MAMLinear(2, 2)
    schedule, betas = BetaSchedule(layer, 6, shape), []
    for step in range(8):
        betas.append(layer.beta)
        if step == 3:
            BetaSchedule(other, 100).load_state_dict(schedule.state_dict())
        schedule.step()
    assert (betas[0], betas[6:]) == (1, [0, 0]) and all(a > b for a, b in pairwise(betas[:7]))
    assert other.beta == betas[3] == pytest.approx(halfway)


def test_pruning_keeps_the_largest_weights_of_the_hidden_layers():
    network = mlp()
    before = copy.deepcopy(network.state_dict())
    pruner = Pruner(network)
    pruner.prune_to("10%")
    least = torch.cat([before[key].abs().ravel() for key in ("0.weight", "2.weight")]).topk(40).values[-1]
    expected = before | {key: before[key] * (before[key].abs() >= least) for key in ("0.weight", "2.weight")}
    assert_close(network.state_dict(), expected, rtol=0, atol=0)

    network[0].weight.data[network[0].weight == 0] = 9
    pruner.prune_to(0.5)
    assert pruner.kept == 0.1


def test_the_gradient_score_is_weight_times_gradient():
    layer = MAMLinear(2, 2)
    layer.weight.data, layer.weight.grad = torch.tensor([[4.0, 3], [-2, 1]]), torch.tensor([[0.0, 1], [2, 1]])
    Pruner(layer, score="gradient").prune_to(0.5)
    assert layer.weight.tolist() == [[0, 3], [-2, 0]]


@pytest.mark.parametrize("set_to_none", [True, False])
def test_the_gradient_score_outlasts_zero_grad(set_to_none):
    layer = nn.Linear(4, 1)
    nn.init.ones_(layer.weight)
    optimizer = torch.optim.SGD(layer.parameters(), 0)

    def fine_tune(pruner):
        layer(torch.tensor([1.0, 2, 3, 0])).backward()
        optimizer.step()
        optimizer.zero_grad(set_to_none)

    layer(torch.tensor([0.0, 3, 2, 0])).backward()
    prune_in_steps(layer, "25%", fine_tune, steps=2, layers="*", score="gradient")
    assert layer.weight.tolist() == [[0, 0, 1, 0]]


def test_a_binary_layer_after_a_relu_is_refused():
    network = mlp()
    network.insert(2, nn.Dropout())
    with pytest.raises(UsageError, match=r"'3' takes the sign of a ReLU.*Hardtanh"):
        swap_layers(network, "3", to="binary")
    assert kinds(network) == [nn.Linear] * 3
    network[1] = nn.Hardtanh()
    swap_layers(network, "3", to="binary")
    assert network.eval()(torch.randn(20, 10)).std(0).min() > 0


def test_pruning_in_steps_holds_the_zeros_while_it_fine_tunes():
    network, kept = mlp(), []
    optimizer = torch.optim.SGD(network.parameters(), 0.1)

    def fine_tune(pruner):
        network(torch.randn(8, 10)).sum().backward()
        optimizer.step()
        kept.append(pruner.kept)

    pruner = prune_in_steps(network, "12.5%", fine_tune, steps=3)
    fine_tune(pruner)
    assert kept[:3] == [0.5, 0.25, 0.125] and kept[3] > 0.125


def test_bad_arguments_are_refused():
    layer = MAMLinear(2, 2)
    for call, error, message in [
        (lambda: BetaSchedule(mlp(), 5), UsageError, "no MAMLinear"),
        (lambda: BetaSchedule(layer, -1), UsageError, "steps must be"),
        (lambda: BetaSchedule(layer, 5, "cosine"), UsageError, "not 'cosine'"),
        (lambda: Pruner(nn.Linear(2, 2)), UsageError, "nothing to prune"),
        (lambda: Pruner(BinaryLinear(2, 2), "*"), UsageError, "it is binary"),
        (lambda: Pruner(layer, score="luck"), UsageError, "not 'luck'"),
        (lambda: Pruner(layer, score="gradient").prune_to(0.5), UsageError, "needs gradients"),
        (lambda: Pruner(layer, score=lambda layer: layer.weight / 0).prune_to(0.5), ModelError, "finite score"),
        (lambda: Pruner(layer).prune_to(2), UsageError, "ambiguous"),
        (lambda: prune_in_steps(layer, 0.5, print, steps=0), UsageError, "steps must be"),
    ]:
        with pytest.raises(error, match=message):
            call()


@pytest.mark.skipif(sys.platform != "linux", reason="it forks, and names Linux's loopback interface")
def test_two_processes_train_as_one(tmp_path):
    script = Path(__file__).with_name("distributed_training.py")
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    subprocess.run([sys.executable, script, tmp_path], env=environment, check=True, timeout=120)
    alone, *ranks = (torch.load(tmp_path / f"{name}.pt", weights_only=True) for name in ("alone", 0, 1))
    assert_close(*ranks, rtol=0, atol=0)
    assert_close(ranks[0], alone)
