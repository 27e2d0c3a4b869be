"""Bundles: the values between layers in which channel i depends on nothing but channel i.

A bundle is fed only by layers, read only by layers, and joined by element-wise nodes, so a channel can be taken out
of all of it at once. That covers activations, BatchNorm, residual sums, and values with several readers.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from mamdeploy.graph import Array, add_constant, constant, dims
from mamdeploy.ops import PlacedLayer
from mamdeploy.runtime.library import open_session

_ELEMENTWISE = {
    *("Abs", "Add", "Celu", "Clip", "Div", "Elu", "Erf", "Exp", "Gelu", "HardSigmoid", "HardSwish", "Identity"),
    *("LeakyRelu", "Max", "Mean", "Min", "Mish", "Mul", "Neg", "Pow", "PRelu", "Relu", "Selu", "Sigmoid"),
    *("Softplus", "Softsign", "Sub", "Sum", "Tanh", "ThresholdedRelu"),
}


@dataclass
class Bundle:
    width: int
    # Positions in the list of layers, with the value that each gives or reads.
    writers: dict[int, ir.Value] = field(default_factory=dict)
    readers: dict[int, ir.Value] = field(default_factory=dict)
    # In the order they run.
    nodes: list[ir.Node] = field(default_factory=list)

    def evaluate(self, model: ir.Model, written: Mapping[int, Array]) -> dict[int, Array]:
        """What each reader gets when the writers give these vectors, computed by onnxruntime as the source is."""
        vectors = {self.writers[index]: vector for index, vector in written.items()}
        if self.nodes:
            graph = ir.Graph([], [], nodes=[], opset_imports={"": model.opset_imports[""]}, name="bundle")
            copies = {value: add_constant(graph, "written", vector[None]) for value, vector in vectors.items()}
            for number, node in enumerate(self.nodes):
                for value in node.inputs:
                    if value is not None and value not in copies:
                        copies[value] = add_constant(graph, "constant", np.asarray(constant(value)))
                output = copies[node.outputs[0]] = ir.val(f"node{number}", ir.DataType.FLOAT)
                inputs = [None if value is None else copies[value] for value in node.inputs]
                graph.append(ir.Node("", node.op_type, inputs, list(node.attributes.values()), outputs=[output]))
                graph.outputs.append(output)
            content = ir.to_proto(ir.Model(graph, ir_version=model.ir_version)).SerializeToString()
            results = open_session(content, "the nodes between two layers", kernels=False).run(None, {})
            vectors |= {node.outputs[0]: result.reshape(-1) for node, result in zip(self.nodes, results, strict=True)}
        return {index: vectors[value] for index, value in self.readers.items()}

    def narrow(self, model: ir.Model, channels: Array) -> None:
        """Leave only `channels` in the values and the per-channel constants. The layers are the caller's to change."""
        for value in (*self.writers.values(), *(node.outputs[0] for node in self.nodes)):
            if shape := dims(value):
                value.shape = ir.Shape([*shape[:-1], len(channels)])
        for node in self.nodes:
            for position, operand in enumerate(node.inputs):
                if operand is not None and (array := constant(operand)) is not None and array.size > 1:
                    narrowed = add_constant(model.graph, str(operand.name), array[..., channels])
                    node.replace_input_with(position, narrowed)


def find_bundles(model: ir.Model, layers: Sequence[PlacedLayer]) -> list[Bundle]:
    """The bundles that touch no other layers than these, in the order of their first writers."""
    order = {node: number for number, node in enumerate(model.graph.all_nodes())}
    writers = {placed.y: index for index, placed in enumerate(layers)}
    readers = {placed.nodes[0]: index for index, placed in enumerate(layers)}
    seen: set[ir.Value] = set()
    bundles = []
    for first in layers:
        if first.y in seen:
            continue
        bundle, pending, nodes, closed = Bundle(first.layer.neurons), [first.y], set(), True
        while pending:
            if (value := pending.pop()) in seen:
                continue
            seen.add(value)
            closed &= not value.is_graph_output()
            neighbours: list[ir.Node | None] = []
            if value in writers:
                bundle.writers[writers[value]] = value
                closed &= layers[writers[value]].layer.neurons == bundle.width
            else:
                neighbours.append(value.producer())
            for node, position in value.uses():
                if node in readers and position == 0:
                    bundle.readers[readers[node]] = value
                else:
                    neighbours.append(node)
            for neighbour in neighbours:
                if neighbour is None or not acts_by_channel(neighbour):
                    closed = False
                elif neighbour not in nodes:
                    nodes.add(neighbour)
                    closed &= all(array.size in (1, bundle.width) for array in _constants(neighbour))
                    pending += [x for x in (*neighbour.inputs, *neighbour.outputs) if x and constant(x) is None]
        if closed and bundle.readers:
            bundle.nodes = sorted(nodes, key=order.__getitem__)
            bundles.append(bundle)
    return bundles


def _constants(node: ir.Node) -> list[Array]:
    return [array for array in map(constant, node.inputs) if array is not None]


def acts_by_channel(node: ir.Node) -> bool:
    if node.domain != "" or len(node.outputs) != 1:
        return False
    if node.op_type == "BatchNormalization":
        # Its channels are axis 1, which is the layers' axis only in a matrix.
        return node.inputs[0] is not None and len(dims(node.inputs[0]) or ()) == 2 and len(_constants(node)) == 4
    return node.op_type in _ELEMENTWISE and all(x.shape[-1:] in ((), (x.size,)) for x in _constants(node))
