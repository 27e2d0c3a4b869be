"""Carries traces forward through the graph, and has each written as nodes when something needs its value.

A layer's trace never branches: where a value has several readers, the layer gets its node, so it runs once.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from mamdeploy.ops.binary_layer import CHANNELS_FIRST, CHANNELS_LAST, BinaryLayer
from mamdeploy.ops.windows import Window
from mamdeploy.recognize.binary.arrangements import MOVING_OPS, Arrangement
from mamdeploy.recognize.binary.constants import COMPARISONS, broadcast_constant
from mamdeploy.recognize.binary.reading import (
    LAYER_OPS,
    NotBinaryError,
    SourceLayer,
    has_two_valued_weights,
    read_layer,
    read_padding,
    read_pool,
    window_fault,
)
from mamdeploy.recognize.binary.steps import Elementwise, as_affine, plus_or_minus, scaling, shifting
from mamdeploy.recognize.binary.traces import Padding, Trace
from mamdeploy.recognize.binary.writing import Writer
from mamdeploy.recognize.editing import integer, operands, standard_op
from mamdeploy.recognize.layouts import transpose_order
from mamdeploy.recognize.shapes import Shapes
from mamdeploy.recognize.sizes import Shape
from mamdeploy.recognize.skipped import Skipped, skip

# Their outputs hold only values of their first input, so ±α stays ±α even where no trace can follow.
_SELECTING_OPS = (*MOVING_OPS, "DepthToSpace", "Expand", "Gather", "MaxPool", "Slice", "SpaceToDepth", "Split", "Tile")


def may_binarize(node: ir.Node) -> bool:
    """Without such a node, no value is known to be ±α."""
    return node.op_type in (*COMPARISONS, "Sign", "Where")


class Search:
    def __init__(self, shapes: Shapes, writer: Writer) -> None:
        self.skipped: list[Skipped] = []
        self._shapes = shapes
        self._writer = writer
        self._traces: dict[ir.Value, Trace] = {}
        # The values that hold only -1, 0 and 1.
        self._ternary: set[ir.Value] = set()

    def visit(self, node: ir.Node) -> None:
        if self._gives_ternary(node):
            self._ternary.add(node.outputs[0])
        if (trace := self._follow(node)) is not None:
            self._record(trace)
            return
        for value in operands(node):
            self._writer.provide(self._traces.get(value))
        if size := self._selected_size(node):
            for value in node.outputs[: 1 if node.op_type == "MaxPool" else None]:
                if trace := self._plain(value):
                    self._record(replace(trace, steps=(plus_or_minus(size),)))

    def _gives_ternary(self, node: ir.Node) -> bool:
        op = standard_op(node)
        if op not in ("Pad", *_SELECTING_OPS) or node.inputs[0] not in self._ternary:
            return op == "Sign"
        if op != "Pad":
            return True
        shape = self._shapes[node.outputs[0]]
        padding = read_padding(node, len(shape)) if shape else None
        return padding is not None and padding.fill in (-1, 0, 1)

    def _record(self, trace: Trace) -> None:
        value = trace.value
        goes_on = [use.node.graph for use in value.uses()] == [value.graph] and not value.is_graph_output()
        if isinstance(trace.base, BinaryLayer) and not goes_on:
            if not trace.levels:
                self._writer.provide(trace)
                return
            trace = self._writer.signs(trace)
        self._traces[value] = trace
        if value.is_graph_output():
            self._writer.provide(trace)

    def _plain(self, value: ir.Value) -> Trace | None:
        """A float value as its own base, whatever else is known of it."""
        shape = self._shapes[value]
        if shape is None or 0 in shape or value.dtype != ir.DataType.FLOAT or value.const_value is not None:
            return None
        self._writer.provide(self._traces.get(value))
        return Trace(value, value, Arrangement.whole(shape))

    def _known(self, value: ir.Value) -> Trace | None:
        trace = self._traces.get(value)
        return trace if trace and trace.can_continue else None

    def _size(self, value: ir.Value) -> float | None:
        """α, if every element of `value` is ±α."""
        trace = self._traces.get(value)
        if trace is None or trace.levels is None:
            return None
        size = abs(trace.levels.size)
        return size if not trace.padding or abs(trace.padding.fill) == size else None

    def _selected_size(self, node: ir.Node) -> float | None:
        op, inputs = standard_op(node), operands(node)
        if op == "Where":
            branches = [broadcast_constant(value) for value in inputs[1:]]
            if any(branch is None or branch.dtype != np.float32 for branch in branches):
                return None
            found = np.unique(np.concatenate([np.abs(branch).ravel() for branch in branches if branch is not None]))
            return float(found[0]) if len(found) == 1 and np.isfinite(found[0]) else None
        copies_edges = op == "Pad" and node.attributes.get_string("mode", "constant") != "constant"
        sources = inputs if op == "Concat" else inputs[:1] if op in _SELECTING_OPS or copies_edges else []
        sizes = set(map(self._size, sources))
        return sizes.pop() if len(sizes) == 1 else None

    def _follow(self, node: ir.Node) -> Trace | None:
        op, shape = standard_op(node), self._shapes[node.outputs[0]] if node.outputs else None
        if op in LAYER_OPS:
            return self._layer(node)
        if shape is None or 0 in shape:
            return None
        if op in MOVING_OPS:
            return self._moved(node, shape)
        if op == "Pad":
            return self._padded(node, len(shape))
        if op == "MaxPool":
            return self._pooled(node, shape)
        return self._stepped(node, shape)

    def _moved(self, node: ir.Node, shape: Shape) -> Trace | None:
        x = operands(node)[0]
        trace = self._known(x) if x in self._traces else self._plain(x)
        if trace is None or (trace.padding and node.op_type != "Transpose"):
            return None
        if (arrangement := trace.arrangement.after(node, shape)) is None:
            return None
        if padding := trace.padding:
            margins = tuple(padding.margins[axis] for axis in transpose_order(node, len(shape)) or ())
            padding = replace(padding, margins=margins)
        return replace(trace.continued(node.outputs[0]), arrangement=arrangement, padding=padding)

    def _padded(self, node: ir.Node, rank: int) -> Trace | None:
        x, padding = operands(node)[0], read_padding(node, rank)
        if padding is None:
            return None
        trace = self._known(x)
        if trace is None or trace.padding or not trace.levels:
            trace = self._plain(x)
        return trace and replace(self._writer.signs(trace).continued(node.outputs[0]), padding=padding)

    def _stepped(self, node: ir.Node, shape: Shape) -> Trace | None:
        is_sign_or_test = node.op_type == "Sign" or node.outputs[0].dtype == ir.DataType.BOOL
        if not is_sign_or_test and not any(value in self._traces for value in operands(node)):
            return None
        elementwise = Elementwise.of(node)
        if elementwise is None or self._shapes[elementwise.x] != shape:
            return None
        x, y = elementwise.x, node.outputs[0]
        limits = [array for array in elementwise.constants if array is not None and array.any()]
        trace = self._known(x)
        can_step = trace and not trace.padding and (trace.steps or (elementwise.binarizes and not limits))
        if trace and can_step and (step := elementwise.step(trace.per_channel)):
            return trace.continued(y, step)
        if not elementwise.binarizes or (trace := self._plain(x)) is None:
            return None
        if limits:
            trace = replace(trace, base=self._writer.difference(node, x, limits[0]))
        step = elementwise.step(lambda _: np.zeros(1, np.float32))
        return trace.continued(y, step) if step else None

    def _pooled(self, node: ir.Node, shape: Shape) -> Trace | None:
        trace, pool = self._known(operands(node)[0]), read_pool(node, self._shapes)
        if trace is None or pool is None or trace.padding or not trace.is_ours:
            return None
        image, result = trace.arrangement.as_image(), _channels_first(shape)
        if image is None:
            return None
        if isinstance(trace.base, BinaryLayer) and trace.base.can_pool and image.transposed(CHANNELS_LAST).is_base:
            directions = trace.directions()
            steps = (scaling(directions.astype(np.float32)), *trace.steps)
            return Trace(node.outputs[0], trace.base.pooled(pool, directions), result, steps, previous=trace)
        if trace.levels is None or trace.levels.size < 0:
            return None
        signs = self._writer.signs(trace)
        return self._writer.pooled_signs(signs, image, pool, replace(signs, value=node.outputs[0], arrangement=result))

    def _layer(self, node: ir.Node) -> Trace | None:
        x = operands(node)[0]
        is_binarized = any(self._traces[value].levels for value in operands(node)[:2] if value in self._traces)
        if not is_binarized and not has_two_valued_weights(node):
            return None
        try:
            source = read_layer(node, self._shapes)
            trace = self._input(x, source)
            size = np.float32(trace.levels.size if trace.levels else 1)
            steps = scaling(source.gain * size, exact=source.is_exact), shifting(source.bias)
            if as_affine(steps, len(source.signs)) is None:
                raise NotBinaryError("its scale or bias is not finite")
        except NotBinaryError as reason:
            self.skipped.append(skip(node, f"not packed: {reason}"))
            return None
        if not trace.levels:
            self.skipped.append(skip(node, f"packed, but it multiplies real inputs: {self._why_real(x)}"))
        trace, shape = self._writer.signs(trace), self._shapes[node.outputs[0]] or ()
        binarize = trace.levels.zero if trace.levels else 0
        is_ternary = not binarize and x in self._ternary
        layer = BinaryLayer(source.name, x, source.signs, binarize, source.kernel, is_ternary=is_ternary)
        if source.kernel is None:
            rows, order = trace.arrangement.as_rows()
            layer = replace(layer, x=self._writer.arranged(node, trace, rows), signs=source.signs[:, order])
            return Trace(node.outputs[0], layer, Arrangement.whole(shape), steps)
        return Trace(node.outputs[0], self._convolution(node, layer, trace), _channels_first(shape), steps)

    def _input(self, x: ir.Value, source: SourceLayer) -> Trace:
        """A trace that the layer can read: ±α or without steps, and with no padding that it cannot take over."""
        trace = self._traces.get(x)
        if trace and (trace.levels or not trace.steps) and _can_read(source, trace):
            return trace
        size, trace = self._size(x), self._plain(x)
        if trace is None:
            raise NotBinaryError("its input is not a float32 activation")
        return replace(trace, steps=(plus_or_minus(size),)) if size else trace

    def _why_real(self, x: ir.Value) -> str:
        trace = self._traces.get(x)
        if trace and trace.levels:
            return "the Pad in front of it adds a third value"
        if x in self._ternary:
            return "the bare Sign before it gives 0 for 0; binarise with where(x >= 0, 1, -1) to get XNOR"
        if trace and trace.is_discrete:
            return "what comes before it can give other values than +α and -α"
        return "no binariser comes before it"

    def _convolution(self, node: ir.Node, layer: BinaryLayer, trace: Trace) -> BinaryLayer:
        image = trace.arrangement.as_image()
        assert image is not None and layer.kernel is not None
        last = image.transposed(CHANNELS_LAST)
        is_last = last.is_base or (last.is_in_order and not image.is_in_order)
        if trace.padding:
            layer = replace(layer, kernel=_with_padding(layer.kernel, trace.padding), pad_value=int(_pad_value(trace)))
        x = self._writer.arranged(node, trace, last if is_last else image)
        return replace(layer, x=x, group=integer(node, "group", 1), x_channels_last=is_last)


def _pad_value(trace: Trace) -> float:
    assert trace.padding
    return trace.padding.fill / (trace.levels.size if trace.levels else 1)


def _with_padding(kernel: Window, padding: Padding) -> Window:
    (top, bottom), (left, right) = (*padding.margins[2:], (0, 0))[:2]
    return replace(kernel, pads=tuple(map(sum, zip(kernel.pads, (top, left, bottom, right), strict=True))))


def _can_read(source: SourceLayer, trace: Trace) -> bool:
    if source.kernel is None:
        return not trace.padding
    if trace.arrangement.as_image() is None:
        return False
    if not trace.padding:
        return True
    if window_fault(_with_padding(source.kernel, trace.padding), trace.arrangement.shape):
        return False
    allowed = (0,) if any(source.kernel.pads) else (-1, 0, 1)
    return trace.padding.margins[:2] == ((0, 0), (0, 0)) and _pad_value(trace) in allowed


def _channels_first(shape: Shape) -> Arrangement:
    """A source image or sequence of this shape, on a channels-last base."""
    batch, channels, *sizes = (*shape, 1)[:4]
    arrangement = Arrangement.whole((batch, *sizes, channels)).transposed(CHANNELS_FIRST).reshaped(shape)
    assert arrangement is not None
    return arrangement
