"""Running a deep graph in stock onnxruntime, a piece at a time.

onnxruntime inlines and optimises the body of each node of ours. That takes about 0.3 MB a node, and the longer for
each node the more of them a session has.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import onnx_ir as ir

from mamdeploy import ops
from mamdeploy.api.probing import probe
from mamdeploy.files import temporary_path
from mamdeploy.graph import Array
from mamdeploy.recognize.reading import read
from mamdeploy.runtime.runner import Outputs, Runner
from mamdeploy.runtime.steps import is_random
from mamdeploy.runtime.tapping import fed_name, save_lightly

# In nodes of ours.
MOST_IN_ONE_SESSION = 256
_PIECE = 16


def needs_pieces(model: ir.Model) -> bool:
    """Whether it is deep, and NumPy can carry each of its results from one session to the next."""
    results = (value for node in model.graph for value in node.outputs if value.uses())
    return (
        sum(node.domain == ops.DOMAIN for node in model.graph) > MOST_IN_ONE_SESSION
        and all(isinstance(x.type, ir.TensorType) and x.type.dtype.numpy().isbuiltin == 1 for x in results)
        and all(value.producer() for value in model.graph.outputs)
        and not any(map(is_random, model.graph.all_nodes()))
    )


def call_in_pieces(
    file: Path,
    name: str,
    calls: Iterable[Mapping[str, Array]],
    taps: Collection[str],
    cuts: Mapping[str, ir.DataType],
) -> list[Outputs]:
    """What `probe` would give for each call. Each piece also runs as it is, where onnxruntime optimises it further."""
    model, given = read(file), list(calls)
    tapped = set(taps)
    shown = {*tapped, *cuts, *(str(value.name) for value in model.graph.outputs)}
    results: list[Outputs] = [{} for _ in given]
    carried = [dict(feeds) for feeds in given]
    for piece, spent in _pieces(model):
        interface = Runner.interface(piece, name)
        computed = [str(value.name) for node in piece.graph for value in node.outputs]
        own_taps, own_cuts = [x for x in computed if x in tapped], {x: cuts[x] for x in computed if x in cuts}
        with temporary_path() as path:
            plain = probe(save_lightly(piece, path), interface, kernels=False)
            runner = probe(path, interface, own_taps, own_cuts, kernels=False) if own_taps or own_cuts else plain
        for tensors, result in zip(carried, results, strict=True):
            feeds = {spec.name: tensors[spec.name] for spec in interface.inputs}
            if runner is not plain:
                plain.call(feeds)
            actual = runner.call(feeds | {fed_name(x): tensors[fed_name(x)] for x in own_cuts})
            result.update({x: array for x, array in actual.items() if x in shown})
            tensors.update({x: tensors[fed_name(x)] if x in cuts else actual[x] for x in interface.outputs})
            for x in spent:
                del tensors[x]
    return results


def _pieces(model: ir.Model) -> Iterator[tuple[ir.Model, list[str]]]:
    """Each piece, and those of its inputs that no later one reads."""
    varying = _varying(model.graph)
    groups = _groups([node for node in model.graph if node in varying])
    last_reader = {x: index for index, group in enumerate(groups) for node in group for x in _operands(node)}
    order = {node: index for index, node in enumerate(model.graph)}
    for index, group in enumerate(groups):
        # Weights that the graph computes are computed in each piece that reads them, where they can be folded.
        nodes, outer = set(group), dict[ir.Value, None]()
        pending = [x for node in group for x in _operands(node)]
        while pending:
            if (producer := (value := pending.pop()).producer()) in nodes:
                continue
            if producer is None or producer in varying:
                outer[value] = None
            else:
                nodes.add(producer)
                pending += _operands(producer)
        inputs = [x for x in outer if not x.is_initializer()]
        outputs = [x for node in group for x in node.outputs if x.is_graph_output() or last_reader.get(x, 0) > index]
        view = ir.GraphView(
            inputs,
            outputs,
            nodes=sorted(nodes, key=order.__getitem__),
            initializers=[x for x in outer if x.is_initializer()],
            opset_imports=dict(model.opset_imports),
            name="piece",
        )
        piece = ir.Model(view.clone(), ir_version=model.ir_version, functions=list(model.functions.values()))
        yield piece, [str(x.name) for x in inputs if last_reader[x] == index]


def _varying(graph: ir.Graph) -> set[ir.Node]:
    """The nodes that depend on an input or give an output."""
    nodes: set[ir.Node] = set()
    for node in graph:
        depends = any(x.is_graph_input() or x.producer() in nodes for x in _operands(node))
        if depends or any(x.is_graph_output() for x in node.outputs):
            nodes.add(node)
    return nodes


def _groups(nodes: Sequence[ir.Node]) -> list[list[ir.Node]]:
    """All but the first start with a node of ours, so standard nodes stay beside those that they may be fused with."""
    starts = [index for index, node in enumerate(nodes) if node.domain == ops.DOMAIN][_PIECE::_PIECE]
    return [list(nodes[start:end]) for start, end in zip([0, *starts], [*starts, None], strict=True)]


def _operands(node: ir.Node) -> list[ir.Value]:
    """What the node and its subgraphs read of the node's own graph."""
    subgraphs = (x.as_graph() for x in node.attributes.values() if x.type == ir.AttributeType.GRAPH)
    readers = [node, *(inner for graph in subgraphs for inner in graph.all_nodes())]
    return [x for reader in readers for x in reader.inputs if x is not None and x.graph is node.graph]
