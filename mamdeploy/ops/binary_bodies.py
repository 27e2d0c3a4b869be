"""The standard-op bodies of the binary ops.

Every `If` here depends on attributes and types alone, and the weights are unpacked from constants, so a
runtime folds both at load. What remains is a float Conv or MatMul, which is exact on ±1.
"""

from mamdeploy.ops.bodies import is_float

_CONSTANTS = """
    nought = Constant <value = float {0}> ()
    unit = Constant <value = float {1}> ()
    two = Add (unit, unit)
"""


def _choose(result: str, condition: str, then: str, otherwise: str) -> str:
    """Defines the float tensor `result`. Each branch defines `chosen`."""
    return f"""
    {result} = If <
        then_branch = t () => (float[] chosen) {{ {then} }},
        else_branch = e () => (float[] chosen) {{ {otherwise} }}
    > ({condition})
    """


def _attribute_is_set(name: str) -> str:
    return f"""
    {name}_value = Constant <value_int: int = @{name}> ()
    {name}_set = Cast <to = 9> ({name}_value)
    """


def _unpacked(length: str) -> str:
    """Defines `rows`, the ±1 weights `[neurons, length]`."""
    return f"""
    masks = Constant <value = uint8[8] {{1, 2, 4, 8, 16, 32, 64, 128}}> ()
    last = Sub (zero, one)
    bytes = Unsqueeze (weight, last)
    masked = BitwiseAnd (bytes, masks)
    all_bits = Flatten (masked)
    used_bits = Slice (all_bits, zero, {length}, one)
    is_plus = Cast <to = 9> (used_bits)
    minus = Neg (unit)
    rows = Where (is_plus, unit, minus)
    """


def _signs(comparison: str, limit: str, source: str, doubled: str, size: str) -> str:
    """Defines `chosen`: `size` where the comparison holds, else `-size`. Where takes several times as long.

    The limit stands first, because OpenVINO finds NaN greater than anything.
    """
    return f"""
    holds = {comparison} ({limit}, {source})
    bit = Cast <to = 1> (holds)
    twice = Mul (bit, {doubled})
    chosen = Sub (twice, {size})
    """


# Defines `signs` from `x`.
_BINARIZED = (
    _attribute_is_set("binarize")
    + """
    real = Cast <to = 1> (x)
    zero_is_plus = Greater (binarize_value, scalar_zero)
    """
    + _choose(
        "signs",
        "binarize_set",
        _choose(
            "decided",
            "zero_is_plus",
            _signs("LessOrEqual", "nought", "real", "two", "unit"),
            _signs("Less", "nought", "real", "two", "unit"),
        )
        + "chosen = Identity (decided)",
        "chosen = Identity (real)",
    )
)


def _scaled(sums: str, scale: str, offset: str) -> str:
    """Defines `result`, the output as floats.

    The constants stand first in Mul and Add: otherwise onnxruntime folds them into a Conv, and rounds differently.
    """
    return f"""
    {is_float("scale")}
    factor = Cast <to = 1> ({scale})
    doubled = Add (factor, factor)
    """ + _choose(
        "result",
        "is_float",
        f"product = Mul (factor, {sums}) chosen = Add ({offset}, product)",
        _signs("LessOrEqual", offset, sums, "doubled", "factor"),
    )


_MAX_POOL = "MaxPool <kernel_shape: ints = @pool_shape, strides: ints = @pool_strides, pads: ints = @pool_pads>"
_CONV = "strides: ints = @strides, dilations: ints = @dilations, group: int = @group"
_CHANNELS_FIRST = "Transpose <perm = [0, 3, 1, 2]>"
_CHANNELS_LAST = "Transpose <perm = [0, 2, 3, 1]>"

GEMM_BODY = f"""
    {_CONSTANTS}
    width = Constant <value_int: int = @inputs> ()
    length = Mul (width, one)
    {_unpacked("length")}
    columns = Transpose (rows)
    {_BINARIZED}
    sums = MatMul (signs, columns)
    {_scaled("sums", "scale", "offset")}
    y = CastLike (result, scale)
"""

# The Mul hides the attribute from onnxruntime 1.17, whose shape inference takes it for a scalar and refuses the Pad.
_PADDED_CONV = f"""
    fill = Cast <to = 1> (pad_value_value)
    given_margins = Constant <value_ints: ints = @pads> ()
    margins = Mul (given_margins, one)
    axes = Constant <value = int64[2] {{2, 3}}> ()
    padded = Pad (image, margins, fill, axes)
    chosen = Conv <{_CONV}> (padded, filters)
"""

# Not Identity: onnxruntime 1.20 aborts on a portable file in which an If alone reads a Conv's result.
_UNPOOLED = "same_shape = Constant <value = int64[4] {0, 0, 0, 0}> () chosen = Reshape (sums, same_shape)"

CONV_BODY = f"""
    {_CONSTANTS}
    window = Constant <value_ints: ints = @kernel_shape> ()
    all_channels = Constant <value_int: int = @channels> ()
    groups = Constant <value_int: int = @group> ()
    channel_list = Mul (all_channels, one)
    depth = Div (channel_list, groups)
    filter_shape = Concat <axis = 0> (window, depth)
    length = ReduceProd (filter_shape)
    {_unpacked("length")}
    stacked_shape = Concat <axis = 0> (zero, filter_shape)
    stacked = Reshape (rows, stacked_shape)
    filters = {_CHANNELS_FIRST} (stacked)
    {_BINARIZED}
    {_attribute_is_set("x_channels_last")}
    {_choose("image", "x_channels_last_set", f"chosen = {_CHANNELS_FIRST} (signs)", "chosen = Identity (signs)")}
    {_attribute_is_set("pad_value")}
    {_choose("sums", "pad_value_set", _PADDED_CONV, f"chosen = Conv <{_CONV}, pads: ints = @pads> (image, filters)")}
    pool_window = Constant <value_ints: ints = @pool_shape> ()
    pool_steps = Constant <value_ints: ints = @pool_strides> ()
    pool_sizes = Max (pool_window, pool_steps)
    pool_size = ReduceMax (pool_sizes)
    pools = Greater (pool_size, one)
    {_choose("pooled", "pools", f"chosen = {_MAX_POOL} (sums)", _UNPOOLED)}
    by_channel = Concat <axis = 0> (zero, one, one)
    channel_scale = Reshape (scale, by_channel)
    channel_offset = Reshape (offset, by_channel)
    {_scaled("pooled", "channel_scale", "channel_offset")}
    {_attribute_is_set("y_channels_last")}
    {_choose("arranged", "y_channels_last_set", f"chosen = {_CHANNELS_LAST} (result)", "chosen = Identity (result)")}
    y = CastLike (arranged, scale)
"""

MAX_POOL_BODY = f"""
    real = Cast <to = 1> (x)
    image = {_CHANNELS_FIRST} (real)
    pooled = {_MAX_POOL} (image)
    arranged = {_CHANNELS_LAST} (pooled)
    y = Cast <to = 3> (arranged)
"""
