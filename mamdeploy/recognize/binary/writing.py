"""Turns traces into nodes. The source's values stay in place until `finish`, so the search can still read them."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from mamdeploy import ops
from mamdeploy.graph import Array, add_constant, insert_node, replace_value, tidy
from mamdeploy.ops.binary import DOUBT
from mamdeploy.ops.binary_layer import CHANNELS_LAST, BinaryLayer
from mamdeploy.ops.windows import Window
from mamdeploy.recognize.binary.arrangements import Arrangement
from mamdeploy.recognize.binary.checkpoints import Checkpoint, checkpoints
from mamdeploy.recognize.binary.steps import plus_or_minus
from mamdeploy.recognize.binary.traces import Trace
from mamdeploy.recognize.shapes import Shapes


class Writer:
    def __init__(self, model: ir.Model) -> None:
        self._model = model
        self._replacements: dict[ir.Value, ir.Value] = {}
        self._checkpoints: dict[ir.Node, Checkpoint] = {}

    def arranged(self, anchor: ir.Node, trace: Trace, arrangement: Arrangement) -> ir.Value:
        """The tensor behind `trace`, as `arrangement` shows it."""
        assert isinstance(trace.base, ir.Value)
        return arrangement.write(self._model.graph, anchor, trace.base)

    def difference(self, anchor: ir.Node, x: ir.Value, limit: Array) -> ir.Value:
        """`x - limit`, which compares with 0 exactly as `x` does with `limit`."""
        return insert_node(anchor, "Sub", [x, add_constant(self._model.graph, f"{x.name}.threshold", limit)])

    def signs(self, trace: Trace) -> Trace:
        """The same ±α value on a tensor: if its base is a layer, that gets its node with int8 results."""
        if not isinstance(trace.base, BinaryLayer):
            return trace
        node = trace.base.node(self._model.graph, *trace.thresholds)
        node.meta[DOUBT] = trace.doubt()
        return self._place_signs(node, trace)

    def pooled_signs(self, trace: Trace, image: Arrangement, pool: Window, result: Trace) -> Trace:
        """`result`, the pool of the int8 signs behind `trace`, on a BinaryMaxPool."""
        x = self.arranged(_producer(result), trace, image.transposed(CHANNELS_LAST))
        return self._place_signs(
            ops.BINARY_MAX_POOL.node([x], _producer(result).name, **pool.pool_attributes()), result
        )

    def provide(self, trace: Trace | None) -> None:
        """Keep the traced value available as floats: the source goes on from the last value that our nodes give."""
        while trace is not None and trace.is_ours and (trace.padding or not (trace.affine or trace.levels)):
            trace = trace.previous
        if trace is not None and trace.is_ours and trace.value not in self._replacements:
            self._replacements[trace.value] = self._sums(trace) if trace.affine else self._levels(self.signs(trace))

    def finish(self) -> None:
        model = self._model
        for old, new in self._replacements.items():
            replace_value(old, new)
        tidy(model)
        if self._checkpoints:
            model.opset_imports[ops.DOMAIN] = ops.DOMAIN_VERSION
            Shapes.of(model)
            checkpoints(model).extend(filter(None, map(self._checkpoints.get, model.graph.all_nodes())))

    def _sums(self, trace: Trace) -> ir.Value:
        layer, arrangement = trace.base, trace.arrangement
        assert isinstance(layer, BinaryLayer) and trace.affine
        is_image = layer.kernel is not None and len(arrangement.layout) == 4
        if is_image and not arrangement.is_base and arrangement.transposed(CHANNELS_LAST).is_base:
            node = layer.node(self._model.graph, *trace.affine, y_channels_last=False)
            return self._place(node, trace, np.asarray)
        sums = self._place(layer.node(self._model.graph, *trace.affine), trace, arrangement.restore)
        return arrangement.write(self._model.graph, _producer(trace), sums)

    def _levels(self, trace: Trace) -> ir.Value:
        anchor = _producer(trace)
        assert trace.levels
        signs = insert_node(
            anchor, "Cast", [self.arranged(anchor, trace, trace.arrangement)], {"to": ir.DataType.FLOAT}
        )
        if trace.levels.size == 1:
            return signs
        return insert_node(
            anchor, "Mul", [signs, add_constant(self._model.graph, "size", np.float32(trace.levels.size))]
        )

    def _place_signs(self, node: ir.Node, trace: Trace) -> Trace:
        assert trace.levels
        signs = self._place(node, trace, functools.partial(_signs_of, trace.arrangement))
        return Trace(trace.value, signs, trace.arrangement, (plus_or_minus(trace.levels.size),))

    def _place(self, node: ir.Node, trace: Trace, from_source: Callable[[Array], Array]) -> ir.Value:
        _producer(trace).prepend(node)
        node.outputs[0].name = f"{node.name}.output"
        self._checkpoints[node] = Checkpoint(str(trace.value.name), node.outputs[0], from_source)
        return node.outputs[0]


def _producer(trace: Trace) -> ir.Node:
    node = trace.value.producer()
    assert node is not None
    return node


def _signs_of(arrangement: Arrangement, source: Array) -> Array:
    return np.where(arrangement.restore(source) > 0, np.int8(1), np.int8(-1))
