"""Calls of the kernels for a Gemm layer that store every weight."""

from __future__ import annotations

from mamdeploy.ops import SparseMatrix
from mamdeploy.targets import Target
from mamdeploy.writers.c.calls import Call, Field
from mamdeploy.writers.c.matrices import float_matrix, int8_matrix
from mamdeploy.writers.plan.steps import FullyConnected, Step

# A sparse layer is expanded only while it stays small, or grows little: else it could not be the better choice.
_SMALL_LAYER = 1 << 20
_MOST_GROWTH = 16


def encodings(step: Step, target: Target) -> list[Call]:
    if not isinstance(step, FullyConnected) or step.layer.kind != "gemm":
        return []
    layer, rows = step.layer, step.x.shape[0]
    if isinstance(layer.weight, SparseMatrix):
        most = max(_SMALL_LAYER, _MOST_GROWTH * len(layer.weight.values))
        if layer.neurons * layer.inputs > most:
            return []
    weight, in_place = layer.dense()[None], False
    if layer.quantization:
        matrix = int8_matrix(weight, layer.bias, layer.quantization, step.y.dtype, layer.relu, target, rows=1)
        # A row is written only when all of it has been read.
        in_place = rows == 1 or layer.neurons * (1 if step.y.dtype == "uint8" else 4) <= layer.inputs
    else:
        matrix = float_matrix(weight, layer.bias, layer.relu, target)
    parameters: dict[str, Field] = {"matrix": matrix.fields, "rows": rows}
    instructions = round(rows * matrix.instructions)
    return [Call(f"dense_{matrix.layout}", parameters, instructions, matrix.scratch_bytes, in_place, "dense")]
