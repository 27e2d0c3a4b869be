"""Holding each column of a layer's result to the size of its own terms.

The usual tolerance is shared by all values of a tensor, since a small value may be a sum of large terms that cancel.
That hides any error in a column whose terms are small too, as in a regression that gives a price beside a rate.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from mamdeploy import ops
from mamdeploy.graph import Array, constant
from mamdeploy.runtime.compare import TOLERANCE
from mamdeploy.runtime.steps import after_last_layer

# Of the mean size of the columns.
_SMALL = 0.01


def has_small_columns(placed: ops.PlacedLayer) -> bool:
    layer = placed.layer
    if layer.quantization or constant(placed.x) is not None:
        return False
    weights = _weight_norms(layer)
    return bool((_is_small(np.hypot(weights, layer.bias)) & (weights > 0)).any())


def scaled_unevenly(graph: ir.Graph) -> list[ir.Value]:
    """The tensors of which a constant factor makes some columns small, after the last layer."""
    values: list[ir.Value] = []
    for node in after_last_layer(graph):
        factors = map(constant, node.inputs if node.op_type in ("Mul", "Div") else ())
        if any(x is not None and x.size > 1 and _is_small(abs(x)).any() for x in factors):
            values += [x for x in node.inputs if x]
    return values


def differing_columns(layer: ops.Layer, x: Array, expected: Array, actual: Array) -> Array:
    """Where the layer's results are further apart than they can be if its input `x` is right up to rounding."""
    with np.errstate(invalid="ignore", over="ignore"):
        slack = TOLERANCE * (term_sizes(layer, abs(x) + abs(x).sum() / max(x.size, 1)) + abs(expected))
        # A neuron without weights is a folded constant, whose terms are gone.
        return np.asarray((abs(expected - actual) > slack + np.finfo(np.float32).tiny) & (_weight_norms(layer) > 0))


def term_sizes(layer: ops.Layer, x: Array) -> Array:
    """Σ|w·x| + |bias|."""
    weight = layer.weight
    absolute = replace(weight, values=abs(weight.values)) if isinstance(weight, ops.SparseMatrix) else abs(weight)
    return ops.Layer("gemm", absolute, abs(layer.bias)).apply(abs(x))


def _is_small(sizes: Array) -> Array:
    return np.asarray((sizes > 0) & (sizes < _SMALL * sizes.mean(dtype=np.float64)))


def _weight_norms(layer: ops.Layer) -> Array:
    weight = layer.weight
    if isinstance(weight, ops.SparseMatrix):
        return np.asarray(np.sqrt(np.bincount(weight.rows(), np.square(weight.values), layer.neurons)))
    return np.asarray(np.sqrt(np.einsum("ij,ij->i", weight, weight)))
