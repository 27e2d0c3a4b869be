"""A graph as the C and TFLite writers see it: steps on tensors of fixed shapes, with images channels last.

A step's tensors have exactly the ranks that its class states, and are row-major. Only `Elementwise` and
`Concatenate` read constant tensors.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from mamdeploy.graph import Array
from mamdeploy.ops import Layer, Quantization
from mamdeploy.ops.windows import Window

# "sign" is ±1, held as the writer likes. It is never a plan's input or output, and only `BinaryDense`,
# `BinaryConvolution`, `MaxPool`, `Reshape` and `Cast` read it.
DType: TypeAlias = Literal["float32", "uint8", "int8", "int16", "int32", "int64", "sign"]


@dataclass(frozen=True, eq=False)
class Tensor:
    # From the model, so any text; unique only among a plan's inputs, and among its outputs.
    name: str
    dtype: DType
    shape: tuple[int, ...]
    data: Array | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True, eq=False)
class Step:
    # The layer or node, as reports and errors name it.
    name: str
    x: Tensor
    y: Tensor

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return (self.x,)


@dataclass(frozen=True, eq=False)
class TwoInputStep(Step):
    other: Tensor

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return self.x, self.other


@dataclass(frozen=True, eq=False)
class FullyConnected(Step):
    """`[rows, inputs]` to `[rows, neurons]`. An int32 `y` is an int8 layer's `accumulator + bias`, after `relu`."""

    layer: Layer


@dataclass(frozen=True, eq=False)
class Convolution(Step):
    """Of rank 4: float32, or uint8 to uint8 by the arithmetic of an int8 layer. Padding is a real 0."""

    # `[filters, rows, columns, channels / group]`, float32 or int8.
    weight: Array
    # float32 or int32.
    bias: Array
    window: Window
    group: int
    relu: bool
    quantization: Quantization | None


@dataclass(frozen=True, eq=False)
class BinaryDense(Step):
    """`[rows, inputs]` to `[rows, neurons]`, as the op `BinaryGemm`. `x` is signs, or real in float32 or int16.

    `y` is signs, `scale if acc >= offset else -scale`; or float32, `acc·scale + offset`; or int32, `acc` itself.
    """

    # int8 ±1, `[neurons, inputs]`.
    signs: Array
    scale: Array
    offset: Array


@dataclass(frozen=True, eq=False)
class BinaryConvolution(Step):
    """Of rank 4, as the op `BinaryConv`, with the types of `BinaryDense`. `pool` takes the largest accumulator."""

    # int8 ±1, `[filters, rows·columns·channels / group]`.
    signs: Array
    scale: Array
    offset: Array
    window: Window
    group: int
    pad_value: int
    pool: Window


@dataclass(frozen=True, eq=False)
class MaxPool(Step):
    """Of rank 4, on float32, uint8 or signs, never dilated. Padding never wins, and every window holds a pixel."""

    window: Window


@dataclass(frozen=True, eq=False)
class AveragePool(Step):
    """Of rank 4, never dilated. In uint8, the accumulator is the window's sum, and the one `scale` also divides it."""

    window: Window
    # Whether padding, a real 0, counts in the divisor. Always so in uint8.
    counts_pads: bool
    quantization: Quantization | None


@dataclass(frozen=True, eq=False)
class Reduce(Step):
    """float32 `[outer, count, inner]` to `[outer, inner]`."""

    kind: Literal["sum", "mean", "max", "min"]


@dataclass(frozen=True, eq=False)
class Elementwise(TwoInputStep):
    """float32 `x kind other`. All three have one rank, from 1 to 4, and either input's axes of size 1 broadcast."""

    kind: Literal["add", "sub", "mul", "div", "max", "min"]
    relu: bool = False


@dataclass(frozen=True, eq=False)
class QuantizedAdd(TwoInputStep):
    """uint8 of one shape. The accumulator is `weights[0]·(x - x_zero) + weights[1]·(other - other_zero)`."""

    weights: tuple[int, int]
    other_zero: int
    # With one `scale`.
    quantization: Quantization
    relu: bool


@dataclass(frozen=True, eq=False)
class Clip(Step):
    """float32, where NaN stays NaN and a bound may be infinite, or uint8 or int32. ReLU is one."""

    low: float
    high: float


@dataclass(frozen=True, eq=False)
class Activation(Step):
    """float32. `round` is half to even, and `sign` gives -1, 0 or 1."""

    kind: Literal["leaky_relu", "tanh", "sigmoid", "round", "floor", "abs", "sign"]
    alpha: float = 0.0


@dataclass(frozen=True, eq=False)
class Quantize(Step):
    """float32 to uint8 or int8: `round_half_even(x / step) + zero`, saturated, as `QuantizeLinear`."""

    step: float
    zero: int


@dataclass(frozen=True, eq=False)
class Dequantize(Step):
    """uint8 or int8 to float32: `(x - zero)·step`."""

    step: float
    zero: int


@dataclass(frozen=True, eq=False)
class Lookup(Step):
    """`[outer, channels, inner]` of uint8 or int8, to either: `table[channel, x - lowest]`."""

    table: Array
    # What the bytes stand for, where the model says.
    x_grid: Grid | None = None
    y_grid: Grid | None = None
    # Whether an entry is so near a tie that another runtime's float rounding could tip it.
    may_tip: bool = False


@dataclass(frozen=True, eq=False)
class Staircase(Step):
    """int16 `[outer, channels, inner]` to uint8 or int8: the lowest, plus one for each bound that `x` reaches."""

    # int32 `[channels, 255]`, never falling.
    bounds: Array


@dataclass(frozen=True, eq=False)
class Interpolate(Step):
    """int32, along lines between `knots / 2^fraction` at `start + i·2^spacing`, and flat beyond them."""

    start: int
    spacing: int
    knots: Array
    fraction: int


@dataclass(frozen=True, eq=False)
class ByteSoftmax(Step):
    """uint8 `[rows, n]` that lie `step` apart, to the Softmax of each row in 255ths. `n` is 256 at most."""

    step: float


@dataclass(frozen=True, eq=False)
class Recenter(Step):
    """int8 to uint8 by adding 128, or back."""


@dataclass(frozen=True, eq=False)
class Sign(Step):
    """float32 or an integer type to signs: +1 where `x >= threshold`, else -1, NaN included.

    The threshold is a float32, and may be infinite or, for `x > 0`, the smallest subnormal.
    """

    threshold: float


@dataclass(frozen=True, eq=False)
class Cast(Step):
    """Signs to float32 or int8, an integer type to float32, or int64 indices to int32."""


@dataclass(frozen=True, eq=False)
class Rescale(Step):
    """int32 `[rows, n]` to the same: `(x·multipliers + offsets) >> shift`, in 64 bits; the result fits."""

    # int32 and int64, `[n]`.
    multipliers: Array
    offsets: Array
    shift: int


@dataclass(frozen=True, eq=False)
class Softmax(Step):
    """float32 `[rows, n]`, along each row."""

    log: bool


@dataclass(frozen=True, eq=False)
class ArgMax(Step):
    """`[rows, n]` of float32, uint8 or int32 to int64 `[rows]`. The first of equals wins."""


@dataclass(frozen=True, eq=False)
class Reshape(Step):
    """The same values in the same order, of any type and rank."""


@dataclass(frozen=True, eq=False)
class Transpose(Step):
    """Of rank 2 to 5."""

    order: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Slice(Step):
    """`[outer, count, inner]` to those of the middle axis from `start`, `stride` (1 or more) apart."""

    start: int
    stride: int


@dataclass(frozen=True, eq=False)
class Concatenate(TwoInputStep):
    """`[outer, a]` and `[outer, b]` to `[outer, a + b]`."""


def quantization_of(step: Step) -> Quantization | None:
    return getattr(step.layer if isinstance(step, FullyConnected) else step, "quantization", None)


@dataclass(frozen=True)
class Grid:
    """An integer `q` stands for `(q - zero)·scale`. An input's may be two arrays that broadcast to its shape."""

    scale: float | Array
    zero: float | Array
    # For an output: the last ops, which the caller is left to apply to that number.
    omitted: tuple[str, ...] = ()


@dataclass(frozen=True)
class Plan:
    """Inputs and outputs have the model's names, order and layout. Every output is the `y` of a step of its own."""

    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    steps: Sequence[Step]
    # What integer inputs and outputs stand for, and the last steps that an integer plan leaves to the caller.
    grids: Mapping[Tensor, Grid] = field(default_factory=dict)
    omitted: Sequence[str] = ()
