"""The fully connected ops: MAM or Gemm, dense or sparse, float32 or int8. `layer.py` has their arithmetic.

All take `x` `[..., inputs]` and give `[..., neurons]`. Dense float32 Gemm is left to ONNX.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from mamdeploy.graph import Array, Dim, constant
from mamdeploy.ops import sparse
from mamdeploy.ops.definition import Op, expect, layer_output_shape, refuse
from mamdeploy.ops.layer import Kind, Layer, Quantization
from mamdeploy.ops.layer_bodies import layer_body
from mamdeploy.ops.sparse import SparseMatrix

_STARTS = ("max_start", "min_start")


@dataclass(frozen=True)
class Variant:
    kind: Kind
    sparse: bool
    int8: bool

    @cached_property
    def op(self) -> Op:
        name = "Int8" * self.int8 + "Sparse" * self.sparse + ("MAM" if self.kind == "mam" else "Gemm")
        inputs = (
            "x",
            *(sparse.INPUTS if self.sparse else ["weight"]),
            "bias",
            *(_STARTS if self.kind == "mam" else []),
            *(["scale", "y_zero"] if self.int8 else []),
        )
        attributes = ("relu", *["inputs"] * self.sparse, *["x_zero"] * self.int8)
        body, portable = (layer_body(self.kind, self.sparse, self.int8, portable=flag) for flag in (False, True))
        return Op(name, inputs, attributes, self._reference, body, self._infer, portable_body=portable)

    def store_weights(self, layer: Layer) -> dict[str, Array]:
        return layer.sparse().stored() if self.sparse else {"weight": layer.dense()}

    def store(self, layer: Layer) -> tuple[dict[str, Array], dict[str, int]]:
        """The op's constant inputs after the weights, and its attributes."""
        arrays = {"bias": layer.bias}
        attributes = {"relu": int(layer.relu), **({"inputs": layer.inputs} if self.sparse else {})}
        if self.kind == "mam":
            # One value serves all neurons, until a constant input is folded in.
            for role, start in zip(_STARTS, layer.starts(), strict=True):
                arrays[role] = start[:1] if (start == start[:1]).all() else start
        if quantization := layer.quantization:
            arrays["scale"] = quantization.scale
            y_zero = quantization.y_zero
            arrays["y_zero"] = np.array(0, np.float32) if y_zero is None else np.array(y_zero, np.uint8)
            attributes["x_zero"] = quantization.x_zero
        return arrays, attributes

    def load(self, weight: Array | SparseMatrix, arrays: Mapping[str, Array], attributes: Mapping[str, int]) -> Layer:
        """The inverse of `store`."""
        quantization = None
        if self.int8:
            y_zero = int(arrays["y_zero"]) if arrays["y_zero"].dtype == np.uint8 else None
            quantization = Quantization(attributes["x_zero"], arrays["scale"], y_zero)
        high, low = (np.broadcast_to(arrays[role], weight.shape[0]) if role in arrays else None for role in _STARTS)
        return Layer(self.kind, weight, arrays["bias"], high, low, bool(attributes.get("relu")), quantization)

    def _reference(self, *inputs: Array, **attributes: int) -> Array:
        arrays = dict(zip(self.op.inputs, inputs, strict=True))
        weight = SparseMatrix(inputs[1], inputs[2], inputs[3], attributes["inputs"]) if self.sparse else inputs[1]
        return self.load(weight, arrays, attributes).apply(inputs[0])

    def _infer(self, node: ir.Node) -> tuple[DataType, Sequence[Dim] | None]:
        position = {role: index for index, role in enumerate(self.op.inputs)}

        def checked(role: str, dtypes: Sequence[DataType], shape: Sequence[Dim] | None) -> Array | None:
            expect(node, position[role], role, dtypes, shape)
            return constant(node.inputs[position[role]])

        checked("x", [DataType.UINT8 if self.int8 else DataType.FLOAT], None)
        for attribute, most in (("relu", 1), ("x_zero", 255)):
            if not 0 <= node.attributes.get_int(attribute, 0) <= most:
                refuse(node, f"{attribute} must be between 0 and {most}")
        neurons, inputs, weight = self._check_weights(node)
        bias = checked("bias", [DataType.INT32 if self.int8 else DataType.FLOAT], [neurons])
        if self.kind == "mam":
            for role, losing_side in zip(_STARTS, (-1, 1), strict=True):
                start = checked(role, [DataType.INT16 if self.int8 else DataType.FLOAT], [None])
                if start is not None and isinstance(neurons, int) and len(start) not in (1, neurons):
                    refuse(node, f"{role} has shape [{len(start)}], not [1] or [{neurons}]")
                if start is not None and not (np.isfinite(start) | (start == losing_side * np.inf)).all():
                    refuse(node, f"{role} holds NaN or {-losing_side * np.inf:+}")
        if not self.int8:
            return DataType.FLOAT, layer_output_shape(node, inputs, neurons)

        scale = checked("scale", [DataType.FLOAT], [neurons])
        if scale is not None and not np.isfinite(scale).all():
            refuse(node, "scale holds NaN or infinity")
        if (
            weight is not None
            and bias is not None
            and (accumulator_reach(self.kind, weight) + np.abs(bias.astype(np.int64)) >= 2**31).any()
        ):
            refuse(node, "its accumulator could overflow int32")
        checked("y_zero", [DataType.UINT8, DataType.FLOAT], [])
        y_zero = node.inputs[position["y_zero"]]
        assert y_zero is not None
        return y_zero.dtype or DataType.UINT8, layer_output_shape(node, inputs, neurons)

    def _check_weights(self, node: ir.Node) -> tuple[Dim, Dim, Array | SparseMatrix | None]:
        dtypes = [DataType.INT8 if self.int8 else DataType.FLOAT]
        weight: Array | SparseMatrix | None
        inputs: Dim
        if self.sparse:
            neurons, inputs, weight = sparse.check_matrix(node, 1, dtypes)
        else:
            neurons, inputs = expect(node, 1, "weight", dtypes, [None, None]) or (None, None)
            weight = constant(node.inputs[1])
        if 0 in (neurons, inputs):
            refuse(node, "it has no neurons or no inputs")
        if weight is not None and not all_finite(weight):
            refuse(node, "its weights hold NaN or infinity")
        return neurons, inputs, weight


def all_finite(weight: Array | SparseMatrix) -> bool:
    values = weight.values if isinstance(weight, SparseMatrix) else weight
    # min and max propagate NaN, and need no temporary of the weights' size.
    return bool(np.isfinite([values.min(initial=0), values.max(initial=0)]).all())


def accumulator_reach(kind: Kind, weight: Array | SparseMatrix) -> Array:
    """For each neuron of an int8 layer, a magnitude that its accumulator cannot exceed."""
    if kind == "mam":
        return np.full(weight.shape[0], 2**16)
    if isinstance(weight, SparseMatrix):
        return 255 * weight.reduce_rows(np.add, np.abs(weight.values.astype(np.int64)))
    # As uint8, because int8 cannot hold |-128|.
    return np.asarray(255 * np.abs(weight).view(np.uint8).sum(axis=1, dtype=np.int64))


_KINDS: tuple[Kind, ...] = ("mam", "gemm")
VARIANTS = {
    variant.op.name: variant
    for variant in (
        Variant(kind, is_sparse, int8) for int8 in (False, True) for is_sparse in (False, True) for kind in _KINDS
    )
    if variant != Variant("gemm", sparse=False, int8=False)
}
