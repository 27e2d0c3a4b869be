"""A float32 graph to int8: layers, convolutions, and the sums, pools and moves between them.

`regions` says which nodes work on uint8, and `rounding` gives them their integers. A float tensor gets one
`QuantizeLinear` whichever nodes read it, and a uint8 one a `DequantizeLinear` only if something needs it as float.
"""

from __future__ import annotations

import onnx_ir as ir

from mamdeploy import ops
from mamdeploy.compress.affines import fold_affines
from mamdeploy.compress.batch_norms import absorb_batch_norms
from mamdeploy.compress.calibration import Probe
from mamdeploy.compress.ranges import calibrate
from mamdeploy.compress.regions import Regions, responsive
from mamdeploy.compress.rounding import average_scale, quantize_filters, quantize_layer, sum_weights
from mamdeploy.data import Samples
from mamdeploy.errors import ModelError
from mamdeploy.graph import replace_value, tidy
from mamdeploy.ops.int8_reading import data_input
from mamdeploy.ops.int8_writing import Grid, Gridded, Int8Writer


def quantize(model: ir.Model, probe: Probe, samples: Samples) -> list[str]:
    """Change `model` in place, and name the layers that stay float, each with the reason in brackets."""
    fold_affines(model)
    absorb_batch_norms(model)
    regions = Regions(model)
    if not regions.layers and not regions.convolutions:
        why = f"; {', '.join(regions.left_float)} must stay as it is" if regions.left_float else ""
        raise ModelError(
            f"there is nothing to quantise: the model's main graph has no float32 MAM, Gemm, MatMul or Conv layer{why}"
        )
    places = {value.name: regions.watched(value) for value in regions.gridded}
    watched = list(dict.fromkeys(places.values()))
    mam_inputs = {placed.x for placed in regions.layers.values() if placed.layer.kind == "mam"}
    measured = calibrate(model, watched, [value in mam_inputs for value in watched], probe, samples)
    grids = {value: _within(grid, *responsive(value)) for value, grid in zip(watched, measured, strict=True)}
    _Rewrite(model, regions, {name: grids[value] for name, value in places.items()}).run()
    tidy(model)
    return regions.left_float


def _within(grid: Grid, low: float, high: float) -> Grid:
    least, most = -grid.zero * grid.step, (255 - grid.zero) * grid.step
    return grid if low <= least and most <= high else Grid.spanning(max(least, low), min(most, high))


class _Rewrite:
    """Values go by name, since replacing a layer replaces its output."""

    def __init__(self, model: ir.Model, regions: Regions, grids: dict[str | None, Grid]) -> None:
        self._model, self._regions, self._grids = model, regions, grids
        self._integers: dict[str | None, Gridded] = {}

    def run(self) -> None:
        regions, replaced = self._regions, []
        for node in list(self._model.graph):
            if node in regions.layers:
                self._replace_layer(regions.layers[node])
            elif result := self._integer_form(node):
                self._integers[node.outputs[0].name] = result
                replaced.append(node)
        for node in reversed(replaced):
            self._remove(node)

    def _writer(self, node: ir.Node, name: str | None = None) -> Int8Writer:
        return Int8Writer(self._model, node, name or node.name or node.op_type)

    def _input(self, writer: Int8Writer, index: int = 0) -> Gridded:
        value = data_input(writer.anchor, index)
        if value.name not in self._integers:
            grid = self._grids[value.name]
            self._integers[value.name] = Gridded(writer.quantize(value, grid), grid)
        return self._integers[value.name]

    def _replace_layer(self, placed: ops.PlacedLayer) -> None:
        x = self._input(self._writer(placed.nodes[0], placed.name))
        grid = self._grids[placed.y.name] if placed.y in self._regions.integers else None
        y = ops.replace_layer(self._model, placed, quantize_layer(placed.layer, x.grid, grid), x=x.value).y
        if grid:
            self._integers[y.name] = Gridded(y, grid)
            floats = None
            for reader, index in y.uses():
                if self._regions.reads_floats(reader):
                    floats = floats or self._writer(self._after(y)).dequantize(y, grid)
                    reader.replace_input_with(index, floats)

    def _after(self, value: ir.Value) -> ir.Node:
        return next(node for node in self._model.graph if value in node.inputs)

    def _integer_form(self, node: ir.Node) -> Gridded | None:
        regions, writer = self._regions, self._writer(node)
        if node in regions.moves:
            return writer.move(node, self._input(writer))
        if conv := regions.convolutions.get(node):
            writer = self._writer(node, conv.name)
            x, grid = self._input(writer), self._grids[node.outputs[0].name]
            layer = quantize_filters(conv.layer, x.grid, grid)
            return Gridded(writer.convolve(x.value, layer, conv.window, conv.group, is_1d=conv.is_1d), grid)
        if pool := regions.pools.get(node):
            x = self._input(writer)
            scale, grid = average_scale(x.grid, self._grids[node.outputs[0].name], pool.pixels)
            return Gridded(writer.average(x, pool, scale, grid.zero), grid)
        if node in regions.sums:
            a, b, grid = self._input(writer, 0), self._input(writer, 1), self._grids[node.outputs[0].name]
            return Gridded(writer.add(a, b, *sum_weights(a.grid, b.grid, grid), grid.zero, relu=False), grid)
        return None

    def _remove(self, node: ir.Node) -> None:
        """Whatever still reads the float node gets its integer form's result instead."""
        old = node.outputs[0]
        new = self._integers[old.name]
        for reader, index in old.uses():
            if reader.op_identifier()[:2] == ("", "Shape"):
                reader.replace_input_with(index, new.value)
        if old.uses() or old.is_graph_output():
            replace_value(old, self._writer(node).dequantize(new.value, new.grid))
        self._model.graph.remove(node, safe=True)
