"""What a model's 8-bit inputs and outputs stand for. Our int8 ops hold only ratios of scales, so it is metadata."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from typing import NamedTuple

import onnx
import onnx_ir as ir

from mamdeploy.errors import ModelError

_KEY = "mamdeploy.quantization"


class PortGrid(NamedTuple):
    """`q` stands for `(q - zero)·scale`."""

    scale: float
    zero: int


def record_port_grids(model: onnx.ModelProto, grids: Mapping[str, PortGrid]) -> None:
    if grids:
        model.metadata_props.add(key=_KEY, value=json.dumps(grids))


def port_grids(model: ir.Model) -> dict[str, PortGrid]:
    """By name."""
    try:
        stored = json.loads(model.metadata_props.get(_KEY, "{}"))
        grids = {name: PortGrid(float(scale), int(zero)) for name, (scale, zero) in stored.items()}
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise ModelError(f"the model's metadata {_KEY!r} is corrupt: {error}") from error
    ports = {value.name: value.dtype for value in (*model.graph.inputs, *model.graph.outputs)}
    return {
        name: grid
        for name, grid in grids.items()
        if (dtype := ports.get(name)) in (ir.DataType.INT8, ir.DataType.UINT8)
        and 0 < grid.scale < math.inf
        and dtype.min <= grid.zero <= dtype.max
    }
