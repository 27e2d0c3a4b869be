"""The one encoding of sparse weights, and `Densify`, the op that expands it.

A matrix `[neurons, inputs]` is stored row by row: `values`, their `columns` (rising within a row), and
`row_lengths`, with the attribute `inputs`. Everything not stored is a weight of 0.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from mamdeploy.graph import Array, Dim, constant, dims
from mamdeploy.ops.definition import Op, expect, refuse

INPUTS = ("values", "columns", "row_lengths")
# Limits on what a small file can make a runtime allocate.
MOST_INPUTS = 1 << 24
_MOST_EXPANDED_WEIGHTS = 1 << 31
_FREELY_EXPANDED_WEIGHTS = 1 << 22
MOST_EXPANSION = 64

_INDEX_TYPES = (ir.DataType.UINT8, ir.DataType.UINT16, ir.DataType.INT32)
_BLOCK_ELEMENTS = 1 << 22


@dataclass(frozen=True)
class SparseMatrix:
    values: Array
    columns: Array
    row_lengths: Array
    inputs: int

    @classmethod
    def from_dense(cls, matrix: Array) -> SparseMatrix:
        """In blocks of rows, so that temporaries stay small beside the matrix."""
        neurons, inputs = matrix.shape
        step, values, columns, lengths = max(1, _BLOCK_ELEMENTS // inputs), [], [], []
        for first in range(0, neurons, step):
            block = matrix[first : first + step]
            rows, block_columns = np.divmod(np.flatnonzero(block != 0), inputs)
            values.append(block[rows, block_columns])
            columns.append(block_columns.astype(np.int32))
            lengths.append(np.bincount(rows, minlength=len(block)))
        return cls(np.concatenate(values), np.concatenate(columns), np.concatenate(lengths), inputs)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.row_lengths), self.inputs

    @property
    def dtype(self) -> np.dtype[np.generic]:
        return self.values.dtype

    def rows(self) -> Array:
        """The row of each value."""
        return np.repeat(np.arange(len(self.row_lengths)), self.row_lengths.astype(np.int64))

    def to_dense(self) -> Array:
        matrix = np.zeros(self.shape, self.dtype)
        matrix[self.rows(), self.columns] = self.values
        return matrix

    def stored(self) -> dict[str, Array]:
        """The ops' inputs, with indices in the narrowest type."""
        if not len(self.values):
            # OpenVINO takes an empty initializer for a scalar, so one weight of 0 is stored.
            lengths = np.arange(len(self.row_lengths)) == 0
            return SparseMatrix(np.zeros(1, self.dtype), np.zeros(1, np.uint8), lengths, self.inputs).stored()
        return {
            "values": self.values,
            "columns": self.columns.astype(index_type(self.inputs - 1)),
            "row_lengths": self.row_lengths.astype(index_type(int(self.row_lengths.max()))),
        }

    def reduce_rows(self, function: np.ufunc, terms: Array, dtype: type[np.generic] | None = None) -> Array:
        """Combine `terms` `[..., values]` along each row; an empty row gives 0."""
        filled = self.row_lengths > 0
        result = np.zeros((*terms.shape[:-1], len(filled)), dtype or terms.dtype)
        if filled.any():
            starts = np.cumsum(self.row_lengths, dtype=np.int64) - self.row_lengths
            result[..., filled] = function.reduceat(terms, starts[filled], axis=-1, dtype=dtype)
        return result


def index_type(largest: int) -> np.dtype[np.generic]:
    return next(dtype.numpy() for dtype in _INDEX_TYPES if largest <= dtype.max)


def most_expanded(stored: int) -> int:
    """How many weights `Densify` may make of so many stored ones. A sparser layer needs a sparse op."""
    return min(max(_FREELY_EXPANDED_WEIGHTS, MOST_EXPANSION * stored), _MOST_EXPANDED_WEIGHTS)


def check_matrix(node: ir.Node, first: int, dtypes: Sequence[ir.DataType]) -> tuple[Dim, int, SparseMatrix | None]:
    """Check the encoding in the node's inputs from `first` on. Gives neurons, inputs and, if constant, the matrix."""
    inputs = node.attributes.get_int("inputs", 0)
    if not 0 < inputs <= MOST_INPUTS:
        refuse(node, f"inputs must be between 1 and {MOST_INPUTS:,}, not {inputs:,}")
    stored = expect(node, first, "values", dtypes, [None])
    expect(node, first + 1, "columns", _INDEX_TYPES, stored or [None])
    (neurons,) = expect(node, first + 2, "row_lengths", _INDEX_TYPES, [None]) or [None]
    values, columns, lengths = map(constant, node.inputs[first : first + 3])
    if values is None or columns is None or lengths is None:
        return neurons, inputs, None
    if lengths.min(initial=0) < 0 or lengths.sum(dtype=np.int64) != len(values):
        refuse(node, f"its row lengths do not add up to its {len(values):,} values")
    outside = columns[(columns < 0) | (columns.astype(np.int64) >= inputs)]
    if outside.size:
        refuse(node, f"the column index {outside[0]} is out of range for {inputs} inputs")
    matrix = SparseMatrix(values, columns, lengths, inputs)
    if (np.diff(matrix.rows() * inputs + columns) <= 0).any():
        refuse(node, "its column indices do not rise within each row")
    return neurons, inputs, matrix


def row_of_each(lengths: str, result: str) -> str:
    """Defines `result`, which repeats each row's number `lengths` times, and `{result}_starts`. All are int64."""
    return f"""
    {result}_starts = CumSum <exclusive = 1> ({lengths}, scalar_zero)
    {result}_count = ReduceSum ({lengths})
    {result}_room = Add ({result}_count, one)
    {result}_blank = ConstantOfShape <value = int64[1] {{0}}> ({result}_room)
    {result}_rows = Shape ({lengths})
    {result}_ones = ConstantOfShape <value = int64[1] {{1}}> ({result}_rows)
    {result}_marks = ScatterElements <reduction = "add"> ({result}_blank, {result}_starts, {result}_ones)
    {result}_begun = CumSum ({result}_marks, scalar_zero)
    {result}_cut = Slice ({result}_begun, zero, {result}_count)
    {result} = Sub ({result}_cut, one)
    """


# Defines `inputs`, `neurons`, and the indices as int64.
DECODE = """
    width = Constant <value_int: int = @inputs> ()
    inputs = Mul (width, one)
    neurons = Shape (row_lengths)
    lengths = Cast <to = 7> (row_lengths)
    column = Cast <to = 7> (columns)
"""


def expand(values: str, column: str, lengths: str, result: str) -> str:
    """Defines `result`, the dense matrix. Runtimes fold this once, at load."""
    return f"""
    {row_of_each(lengths, "value_row")}
    row_offset = Mul (value_row, inputs)
    position = Add (row_offset, {column})
    weight_count = Mul (value_row_rows, inputs)
    blank = ConstantOfShape <value = int8[1] {{0}}> (weight_count)
    no_weights = CastLike (blank, {values})
    scattered = ScatterElements (no_weights, position, {values})
    matrix_shape = Concat <axis = 0> (value_row_rows, inputs)
    {result} = Reshape <allowzero = 1> (scattered, matrix_shape)
    """


def _densify(values: Array, columns: Array, row_lengths: Array, *, inputs: int) -> Array:
    return SparseMatrix(values, columns, row_lengths, inputs).to_dense()


def _infer(node: ir.Node) -> tuple[ir.DataType, Sequence[Dim] | None]:
    neurons, inputs, _ = check_matrix(node, 0, (ir.DataType.FLOAT, ir.DataType.INT8))
    assert node.inputs[0] is not None
    (stored,) = dims(node.inputs[0]) or [None]
    most = most_expanded(stored if isinstance(stored, int) else 0)
    if isinstance(neurons, int) and neurons * inputs > most:
        refuse(node, f"it would expand to {neurons * inputs:,} weights, and its values allow at most {most:,}")
    return node.inputs[0].dtype or ir.DataType.FLOAT, (neurons, inputs)


# It has no kernel: where a dense layer is faster, this keeps the file small and costs nothing once loaded.
DENSIFY = Op("Densify", INPUTS, ("inputs",), _densify, DECODE + expand("values", "column", "lengths", "y"), _infer)
