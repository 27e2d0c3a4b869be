"""`Int8Conv`, `Int8Add` and `Int8AveragePool` in standard ops, each in two ways.

ONNX's quantised ops are fast, and onnxruntime rounds them as we do. Other runtimes add the zero point first, which
turns ties the other way, and OpenVINO refuses a QLinearConv with a scale for each channel. So a function has the
fast body, and a portable file the plain one, which spells the arithmetic out.
"""

from __future__ import annotations

from mamdeploy.ops.bodies import BOOL, FLOAT, UINT8, as_unsigned, by_exact_product, computed_zero

_WINDOW = "kernel_shape: ints = @kernel_shape, strides: ints = @strides, pads: ints = @pads"
_CONVOLUTION = f"{_WINDOW}, dilations: ints = @dilations, group: int = @group"
# Up to here, a float32 mean times the count rounds back to the sum.
_LARGEST_AVERAGED_WINDOW = 1 << 13


def _attributes(to: int, *names: str) -> str:
    """Defines each attribute as a scalar of its name."""
    return " ".join(
        f"{n}_given = Constant <value_int: int = @{n}> () {n} = Cast <to = {to}> ({n}_given)" for n in names
    )


_UNIT = "unit = Constant <value = float {1}> ()"
_NO_RELU = "relu = Constant <value = float {0}> ()"

# Defines `y` from `quantized`. Runtimes fold the If, and so save the pass of a Clip that does nothing.
_RECTIFY = f"""
    {_attributes(FLOAT, "relu")}
    offset = Cast <to = {FLOAT}> (y_zero)
    least = Mul (relu, offset)
    clips = Cast <to = {BOOL}> (least)
    y = If <
        then_branch = rectify () => (uint8[] rectified) {{ rectified = Clip (quantized, y_zero) }},
        else_branch = keep () => (uint8[] kept) {{ kept = Identity (quantized) }}
    > (clips)
"""


def _requantize(scale: str = "scale") -> str:
    """Defines `y` from the floats `accumulator` and `relu`."""
    return f"""
    {_attributes(FLOAT, "y_zero")}
    least = Mul (relu, y_zero)
    greatest = Constant <value = float {{255}}> ()
    real = Mul (accumulator, {scale})
    rounded = Round (real)
    moved = Add (rounded, y_zero)
    clipped = Clip (moved, least, greatest)
    y = Cast <to = {UINT8}> (clipped)
    """


def _quantized_conv(result: str, weight: str, zero: str) -> str:
    return f"{result} = QLinearConv <{_CONVOLUTION}> (x, unit, x_zero, {weight}, scale, {zero}, unit, y_zero, bias)"


_EITHER_CONV = by_exact_product(
    "quantized",
    "uint8",
    "no_zero = Constant <value = int8 {0}> () " + _quantized_conv("by_signed", "weight", "no_zero"),
    as_unsigned("weight") + _quantized_conv("by_unsigned", "unsigned_weight", "unsigned_zero"),
)
FAST_CONV = f"{_UNIT} {_attributes(UINT8, 'x_zero', 'y_zero')} {_EITHER_CONV} {_RECTIFY}"
PLAIN_CONV = f"""
    {as_unsigned("weight")} {_attributes(UINT8, "x_zero")} {_attributes(FLOAT, "relu")}
    sums = ConvInteger <{_CONVOLUTION}> (x, unsigned_weight, x_zero, unsigned_zero)
    pixel_axes = Constant <value = int64[2] {{1, 2}}> ()
    {computed_zero("x", "no_bias")}
    same_bias = Add (bias, no_bias)
    channel_bias = Unsqueeze (same_bias, pixel_axes)
    channel_scale = Unsqueeze (scale, pixel_axes)
    biased = Add (sums, channel_bias)
    accumulator = Cast <to = {FLOAT}> (biased)
    {_requantize("channel_scale")}
"""

# The Mul also keeps onnxruntime from fusing these nodes into its QLinearAdd, which rounds otherwise.
FAST_ADD = f"""
    {_UNIT} {_attributes(UINT8, "a_zero", "b_zero", "y_zero")} {_attributes(FLOAT, "a_weight", "b_weight")}
    a_term = DequantizeLinear (a, a_weight, a_zero)
    b_term = DequantizeLinear (b, b_weight, b_zero)
    accumulator = Add (a_term, b_term)
    real = Mul (accumulator, scale)
    quantized = QuantizeLinear (real, unit, y_zero)
    {_RECTIFY}
"""
# Rounding a whole number keeps OpenVINO from taking it for a dequantisation, and dividing one weight by the other.
PLAIN_ADD = f"""
    {_attributes(FLOAT, "a_zero", "b_zero", "a_weight", "b_weight", "relu")}
    a_floats = Cast <to = {FLOAT}> (a)
    a_centred = Sub (a_floats, a_zero)
    a_product = Mul (a_centred, a_weight)
    a_term = Round (a_product)
    b_floats = Cast <to = {FLOAT}> (b)
    b_centred = Sub (b_floats, b_zero)
    b_product = Mul (b_centred, b_weight)
    b_term = Round (b_product)
    accumulator = Add (a_term, b_term)
    {_requantize()}
"""

_POOL = f"window = Constant <value_ints: ints = @kernel_shape> () {_attributes(UINT8, 'x_zero')}"
# Defines `sums`. Each channel is an image of its own, since the number of groups cannot be computed.
_SUM_WINDOWS = f"""
    leading = Shape <end = 2> (x)
    pixels = Shape <start = 2> (x)
    images = ReduceProd (leading)
    planes_shape = Concat <axis = 0> (images, one, pixels)
    planes = Reshape <allowzero = 1> (x, planes_shape)
    ones_shape = Concat <axis = 0> (one, one, window)
    ones = ConstantOfShape <value = uint8[1] {{1}}> (ones_shape)
    plane_sums = ConvInteger <{_WINDOW}> (planes, ones, x_zero)
    pooled_pixels = Shape <start = 2> (plane_sums)
    pooled_shape = Concat <axis = 0> (leading, pooled_pixels)
    pooled = Reshape <allowzero = 1> (plane_sums, pooled_shape)
    sums = Cast <to = {FLOAT}> (pooled)
"""
FAST_AVERAGE_POOL = f"""
    {_UNIT} {_POOL} {_attributes(UINT8, "y_zero")}
    places = ReduceProd <keepdims = 0> (window)
    count = Cast <to = {FLOAT}> (places)
    largest = Constant <value = float {{{_LARGEST_AVERAGED_WINDOW}}}> ()
    is_small = LessOrEqual (count, largest)
    accumulator = If <
        then_branch = averaging () => (float[] restored) {{
            centred = DequantizeLinear (x, unit, x_zero)
            mean = AveragePool <{_WINDOW}, count_include_pad = 1> (centred)
            nearly = Mul (mean, count)
            restored = Round (nearly)
        }},
        else_branch = summing () => (float[] sums) {{ {_SUM_WINDOWS} }}
    > (is_small)
    real = Mul (accumulator, scale)
    y = QuantizeLinear (real, unit, y_zero)
"""
PLAIN_AVERAGE_POOL = f"""
    {_POOL} {_NO_RELU} {_SUM_WINDOWS} {computed_zero("x", "no_bias")}
    real_no_bias = Cast <to = {FLOAT}> (no_bias)
    accumulator = Add (sums, real_no_bias)
    {_requantize()}
"""
