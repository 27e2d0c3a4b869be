"""`Int8Conv`, `Int8Add` and `Int8AveragePool` in standard ops.

ONNX's quantised ops are fast, but runtimes round them differently: onnxruntime as we do, while onnx.reference and
OpenVINO add the zero point first, which turns ties the other way. So a body tries QLinearConv on two constant
ties. Where it rounds both as we do, the body takes the quantised ops; elsewhere it spells the arithmetic out.
Runtimes fold that test, and the branch, at load.
"""

from __future__ import annotations

_FLOAT, _UINT8, _INT32 = 1, 2, 6
_WINDOW = "kernel_shape: ints = @kernel_shape, strides: ints = @strides, pads: ints = @pads"
_CONVOLUTION = f"{_WINDOW}, dilations: ints = @dilations, group: int = @group"
# Up to here, a float32 mean times the count rounds back to the sum.
_LARGEST_AVERAGED_WINDOW = 1 << 13


def _attribute(name: str, to: int) -> str:
    return f"{name}_given = Constant <value_int: int = @{name}> () {name}_value = Cast <to = {to}> ({name}_given)"


# Defines `rounds_as_we_do`. The products are 5·0.1, which is a tie only in float32, and 1·0.5; both must give 1.
_COMMON = f"""
    unit = Constant <value = float {{1}}> ()
    odd = Constant <value = uint8 {{1}}> ()
    trial_x = Constant <value = uint8[1,1,1,1] {{2}}> ()
    trial_weight = Constant <value = uint8[2,1,1,1] {{6, 2}}> ()
    trial_scale = Constant <value = float[2] {{0.1, 0.5}}> ()
    trial = QLinearConv (trial_x, unit, odd, trial_weight, trial_scale, odd, unit, odd)
    trial_floats = Cast <to = {_FLOAT}> (trial)
    trial_most = ReduceMax <keepdims = 0> (trial_floats)
    rounds_as_we_do = Equal (trial_most, unit)
    {_attribute("y_zero", _UINT8)}
"""

# Defines `least`, the lowest output, as a float.
_RECTIFIED = (
    f"{_attribute('relu', _FLOAT)} offset = Cast <to = {_FLOAT}> (y_zero_value) least = Mul (relu_value, offset)"
)

# Defines `fast` from `quantized`. Without a Clip that does nothing, which would cost a pass.
_RECTIFY = f"""
    clips = Cast <to = 9> (least)
    fast = If <
        then_branch = rectify () => (uint8[] rectified) {{ rectified = Clip (quantized, y_zero_value) }},
        else_branch = keep () => (uint8[] kept) {{ kept = Identity (quantized) }}
    > (clips)
"""


def _either(condition: str, fast: str, accumulate: str, scale: str = "scale") -> str:
    """Defines `y`. `fast` defines the value of that name, and `accumulate` the float `accumulator`."""
    return f"""
    y = If <
        then_branch = quickly () => (uint8[] fast) {{ {fast} }},
        else_branch = plainly () => (uint8[] plain) {{
            {accumulate}
            real = Mul (accumulator, {scale})
            rounded = Round (real)
            moved = Add (rounded, offset)
            greatest = Constant <value = float {{255}}> ()
            clipped = Clip (moved, least, greatest)
            plain = Cast <to = {_UINT8}> (clipped)
        }}
    > ({condition})
    """


_FAST_CONV = f"""
    quantized = QLinearConv <{_CONVOLUTION}> (
        x, unit, x_zero_value, unsigned_weight, scale, weight_zero, unit, y_zero_value, bias
    )
    {_RECTIFY}
"""
_PLAIN_CONV = f"""
    sums = ConvInteger <{_CONVOLUTION}> (x, unsigned_weight, x_zero_value, weight_zero)
    pixel_axes = Constant <value = int64[2] {{1, 2}}> ()
    channel_bias = Unsqueeze (bias, pixel_axes)
    channel_scale = Unsqueeze (scale, pixel_axes)
    biased = Add (sums, channel_bias)
    accumulator = Cast <to = {_FLOAT}> (biased)
"""
# uint8 weights, because onnxruntime's uint8 × int8 product saturates on CPUs that lack VNNI.
CONV_BODY = f"""
    {_COMMON}
    {_RECTIFIED}
    {_attribute("x_zero", _UINT8)}
    wide_weight = Cast <to = {_INT32}> (weight)
    shift = Constant <value = int32 {{128}}> ()
    shifted = Add (wide_weight, shift)
    unsigned_weight = Cast <to = {_UINT8}> (shifted)
    weight_zero = Cast <to = {_UINT8}> (shift)
    {_either("rounds_as_we_do", _FAST_CONV, _PLAIN_CONV, "channel_scale")}
"""


_FAST_ADD = f"scaled = Mul (accumulator, scale) quantized = QuantizeLinear (scaled, unit, y_zero_value) {_RECTIFY}"
# No DequantizeLinear here or below, since onnx.reference lacks it in opset 18. The zero points go in before the last
# Add: OpenVINO would multiply a constant that came after it by the scale.
ADD_BODY = f"""
    {_COMMON}
    {_RECTIFIED}
    {" ".join(_attribute(name, _FLOAT) for name in ("a_zero", "b_zero", "a_weight", "b_weight"))}
    a_centre = Mul (a_zero_value, a_weight_value)
    b_centre = Mul (b_zero_value, b_weight_value)
    centre = Add (a_centre, b_centre)
    a_floats = Cast <to = {_FLOAT}> (a)
    a_term = Mul (a_floats, a_weight_value)
    centred = Sub (a_term, centre)
    b_floats = Cast <to = {_FLOAT}> (b)
    b_term = Mul (b_floats, b_weight_value)
    accumulator = Add (centred, b_term)
    {_either("rounds_as_we_do", _FAST_ADD, "")}
"""

_FAST_POOL = f"""
    floats = Cast <to = {_FLOAT}> (x)
    centre = Cast <to = {_FLOAT}> (x_zero_value)
    centred = Sub (floats, centre)
    mean = AveragePool <{_WINDOW}, count_include_pad = 1> (centred)
    nearly = Mul (mean, count)
    total = Round (nearly)
    scaled = Mul (total, scale)
    fast = QuantizeLinear (scaled, unit, y_zero_value)
"""
# Each channel is an image of its own, since the number of groups cannot be computed.
_PLAIN_POOL = f"""
    leading = Shape <end = 2> (x)
    pixels = Shape <start = 2> (x)
    images = ReduceProd (leading)
    planes_shape = Concat <axis = 0> (images, one, pixels)
    planes = Reshape <allowzero = 1> (x, planes_shape)
    ones_shape = Concat <axis = 0> (one, one, window)
    ones = Expand (odd, ones_shape)
    sums = ConvInteger <{_WINDOW}> (planes, ones, x_zero_value)
    pooled_pixels = Shape <start = 2> (sums)
    pooled_shape = Concat <axis = 0> (leading, pooled_pixels)
    pooled = Reshape <allowzero = 1> (sums, pooled_shape)
    accumulator = Cast <to = {_FLOAT}> (pooled)
"""
AVERAGE_POOL_BODY = f"""
    {_COMMON}
    {_attribute("x_zero", _UINT8)}
    offset = Cast <to = {_FLOAT}> (y_zero_value)
    least = Constant <value = float {{0}}> ()
    window = Constant <value_ints: ints = @kernel_shape> ()
    places = ReduceProd <keepdims = 0> (window)
    count = Cast <to = {_FLOAT}> (places)
    largest = Constant <value = float {{{_LARGEST_AVERAGED_WINDOW}}}> ()
    is_small = LessOrEqual (count, largest)
    averages = And (rounds_as_we_do, is_small)
    {_either("averages", _FAST_POOL, _PLAIN_POOL)}
"""
