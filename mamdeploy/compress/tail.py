"""A model's tail: the dense layers at its end, each of which feeds only the next.

Between two layers there may be element-wise nodes, BatchNorm, LayerNorm, and reshapes that keep the last axis. After
the last there may be anything that has no weights and mixes in no other data, such as Softmax or ArgMax.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import onnx_ir as ir

from mamdeploy import ops
from mamdeploy.compress.calibration import can_watch
from mamdeploy.compress.channels import acts_by_channel
from mamdeploy.compress.targets import find_prunable
from mamdeploy.errors import ModelError, UsageError
from mamdeploy.graph import constant, describe, dims
from mamdeploy.ops.dynamic_layers import ZERO_INPUTS

_RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity")
_WEIGHTED = (
    *("Conv", "ConvTranspose", "Gemm", "MatMul", "Einsum", "LSTM", "GRU", "RNN", "If", "Loop", "Scan"),
    *("ConvInteger", "QLinearConv", "QLinearMatMul"),
)
# A tail's layers are handled as dense matrices.
_MOST_WEIGHTS = 1 << 28


@dataclass(frozen=True)
class Bridge:
    """The nodes that give `y` from `x` and constants alone, row by row."""

    kind: Literal["channels", "layer norm"]
    x: ir.Value
    y: ir.Value


@dataclass(frozen=True)
class Link:
    # The position in `find_layers`.
    index: int
    placed: ops.PlacedLayer
    bridges: Sequence[Bridge]
    # What the bridges give, after any reshapes.
    end: ir.Value


@dataclass(frozen=True)
class Tail:
    links: Sequence[Link]
    # What turns the rows of the last link into probabilities. A final Sigmoid is not among that link's bridges.
    squash: Literal["softmax", "sigmoid"] | None
    # The output that is those rows, once squashed, in some shape. Only then do targets apply to them.
    output: ir.Value | None
    # The names of all outputs that are computed from them.
    reaches: frozenset[str]

    @property
    def width(self) -> int:
        return self.links[-1].placed.layer.neurons

    @property
    def widens(self) -> bool:
        """Whether the last layer gives more than it gets, as an autoencoder's does."""
        return self.width > self.links[-1].placed.layer.inputs

    def positions(self, model: ir.Model, indices: Sequence[int], purpose: str) -> list[int]:
        """Where these layers of `model` are in the tail."""
        known = [link.index for link in self.links]
        if outside := [index for index in indices if index not in known]:
            names = ", ".join(link.placed.name for link in self.links)
            raise UsageError(
                f"{purpose} reaches only the dense layers that end the model ({names}), and not "
                f"{find_prunable(model)[outside[0]].name!r}; choose among those with --layers"
            )
        return [known.index(index) for index in indices]


def find_tail(model: ir.Model, purpose: str) -> Tail:
    """The tail of the first output that has one. `purpose` names what needs it, for the error."""
    layers = enumerate(ops.find_layers(model))
    links = [_link(index, placed) for index, placed in layers if can_watch(model, placed)]
    ends = [(link, later) for link in links if (later := _weightless_ending(link.placed.y)) is not None]
    last = next((link for output in model.graph.outputs for link, later in ends if output in later), None)
    if last is None:
        output = model.graph.outputs[0]
        source = describe(node) if (node := output.producer()) else "no node"
        raise ModelError(
            f"{purpose} needs a model that ends in float32 dense layers, but output {output.name!r} comes from "
            f"{source}, with no such layer as its only source; `mamdeploy inspect` lists the layers"
        )
    feeding = {link.end: link for link in links}
    chain = [last]
    while (earlier := feeding.get(chain[0].placed.x)) and _readers(earlier.end) == {chain[0].placed.nodes[0]}:
        if earlier.end.is_graph_output():
            break
        chain.insert(0, earlier)
    _check(chain, purpose)
    return _with_ending(model, chain)


def _check(chain: Sequence[Link], purpose: str) -> None:
    for placed in (link.placed for link in chain):
        if placed.layer.quantization:
            raise ModelError(f"layer {placed.name!r} is already int8; {purpose} needs the float model")
        if placed.layer.neurons * placed.layer.inputs > _MOST_WEIGHTS:
            raise ModelError(f"layer {placed.name!r} is too large: {purpose} takes {_MOST_WEIGHTS:,} weights a layer")


def _with_ending(model: ir.Model, chain: list[Link]) -> Tail:
    last, squash = chain[-1], None
    values = list(_reshaped(last.end))
    if last.bridges and _is(last.bridges[-1].y.producer(), "Sigmoid"):
        final = last.bridges[-1]
        before = final.y.producer().inputs[0]  # type: ignore[union-attr]
        assert before is not None
        rest = [] if before is final.x else [Bridge(final.kind, final.x, before)]
        chain[-1], squash = Link(last.index, last.placed, [*last.bridges[:-1], *rest], before), "sigmoid"
    else:
        for node in (node for value in list(values) for node in value.consumers()):
            if _is(node, "Sigmoid") or (_is(node, "Softmax", "LogSoftmax") and _normalises(node, last)):
                squash = "sigmoid" if node.op_type == "Sigmoid" else "softmax"
                values += _reshaped(node.outputs[0])
    output = next((value for value in model.graph.outputs if value in values), None)
    reaches = frozenset(str(value.name) for value in _weightless_ending(last.placed.y) or () if value.is_graph_output())
    return Tail(chain, squash, output, reaches)  # type: ignore[arg-type]


def _normalises(softmax: ir.Node, last: Link) -> bool:
    """Whether it runs along the layer's neurons."""
    shape, axis = dims(softmax.outputs[0]), softmax.attributes.get_int("axis", -1)
    if not shape:
        return axis == -1 and softmax.inputs[0] is last.end
    return shape[axis] == last.placed.layer.neurons and all(size == 1 for size in shape[axis:][1:])


def _link(index: int, placed: ops.PlacedLayer) -> Link:
    value, width, bridges = placed.y, placed.layer.neurons, []
    while not value.is_graph_output():
        readers = _readers(value)
        sole = next(iter(readers)) if len(readers) == 1 else None
        if sole and _is(sole, *_RESHAPES) and (dims(sole.outputs[0]) or ())[-1:] == (width,):
            value = sole.outputs[0]
            continue
        if sole and _is_layer_norm(sole, value):
            bridges.append(Bridge("layer norm", value, sole.outputs[0]))
        elif end := _channels_end(value, width):
            bridges.append(Bridge("channels", value, end))
        else:
            break
        value = bridges[-1].y
    return Link(index, placed, bridges, value)


def _channels_end(start: ir.Value, width: int) -> ir.Value | None:
    """The last value that stands for all the element-wise nodes before it; Gelu, for one, forks and joins again."""
    inside, waiting, end = {start}, _readers(start), None

    def is_ready(node: ir.Node) -> bool:
        arrays = [constant(value) for value in node.inputs if value is not None and value not in inside]
        return acts_by_channel(node) and all(array is not None and array.size in (1, width) for array in arrays)

    while ready := next(filter(is_ready, waiting), None):
        value = ready.outputs[0]
        waiting.remove(ready)
        end = end if waiting else value
        if value.is_graph_output():
            break
        inside.add(value)
        waiting |= _readers(value)
    return end


def _is_layer_norm(node: ir.Node, x: ir.Value) -> bool:
    last_axes = (-1, len(dims(x) or ()) - 1)
    return (
        _is(node, "LayerNormalization")
        and node.attributes.get_int("axis", -1) in last_axes
        and all(value is None or constant(value) is not None for value in node.inputs[1:])
        and not any(value.uses() for value in node.outputs[1:])
    )


def _weightless_ending(start: ir.Value) -> set[ir.Value] | None:
    """All that is computed from `start`, unless that takes weights or other data."""
    values, nodes, pending = {start}, set[ir.Node](), [start]
    while pending:
        for node in _readers(pending.pop()) - nodes:
            if _is(node, *_WEIGHTED) or node.domain == ops.DOMAIN or (node.domain, node.op_type) in ZERO_INPUTS:
                return None
            nodes.add(node)
            values.update(node.outputs)
            pending += node.outputs
    others = (value for node in nodes for value in node.inputs if value is not None and value not in values)
    return values if all(constant(value) is not None or value.dtype == ir.DataType.INT64 for value in others) else None


def _reshaped(value: ir.Value) -> Iterator[ir.Value]:
    yield value
    for node in value.consumers():
        if _is(node, *_RESHAPES):
            yield from _reshaped(node.outputs[0])


def _readers(value: ir.Value) -> set[ir.Node]:
    """Those that need its numbers, and not only its shape."""
    return {node for node in value.consumers() if not _is(node, "Shape")}


def _is(node: ir.Node | None, *op_types: str) -> bool:
    return node is not None and node.domain == "" and node.op_type in op_types
