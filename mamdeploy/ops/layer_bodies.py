"""The fully connected ops in standard ops.

Each body turns `x` into `operand`, then into `stepped` (the accumulator, or for MAM the two extremes), then
into `y`. Whatever depends on constants alone is folded by the runtime at load.
"""

from __future__ import annotations

from mamdeploy.ops import sparse
from mamdeploy.ops.bodies import (
    BOOL,
    FLOAT,
    INT32,
    UINT8,
    as_unsigned,
    by_exact_product,
    computed_zero,
    in_chunks,
    is_float,
)
from mamdeploy.ops.layer import Kind


def layer_body(kind: Kind, is_sparse: bool, int8: bool, *, portable: bool) -> str:
    parts = [sparse.DECODE if is_sparse else _DENSE_SIZES]
    if int8:
        parts.append("x_zero_value = Constant <value_int: int = @x_zero> ()")
    if kind == "mam":
        parts.append(_starts(is_sparse))
    parts.append(_sparse(kind, int8, portable) if is_sparse else _dense(kind, int8, portable, "stepped"))
    parts.append(_requantize(kind, portable) if int8 else _finish_float())
    return "\n".join(parts)


_DENSE_SIZES = """
    neurons = Shape <end = 1> (weight)
    inputs = Shape <start = 1> (weight)
"""


def _starts(is_sparse: bool) -> str:
    """Defines `high_start` and `low_start`, as floats, which hold int8 products exactly."""
    if not is_sparse:
        return f"high_start = Cast <to = {FLOAT}> (max_start) low_start = Cast <to = {FLOAT}> (min_start)"
    return f"""
    is_pruned = Less (lengths, inputs)
    nought = Constant <value = float {{0}}> ()
    given_high = Cast <to = {FLOAT}> (max_start)
    given_low = Cast <to = {FLOAT}> (min_start)
    pruned_high = Max (given_high, nought)
    pruned_low = Min (given_low, nought)
    high_start = Where (is_pruned, pruned_high, given_high)
    low_start = Where (is_pruned, pruned_low, given_low)
    """


def _centred(to: int) -> str:
    """Defines `centred`: the uint8 `x` less its zero."""
    return f"""
    widened = Cast <to = {to}> (x)
    centre = Cast <to = {to}> (x_zero_value)
    centred = Sub (widened, centre)
    """


def _max_plus_min(high_start: str, low_start: str) -> str:
    return f"""
    highest = Max (highest_product, {high_start})
    lowest = Min (lowest_product, {low_start})
    chunk_result = Add (highest, lowest)
    """


def _dense(
    kind: Kind,
    int8: bool,
    portable: bool,
    result: str,
    neurons: str = "neurons",
    starts: tuple[str, str] = ("high_start", "low_start"),
) -> str:
    """Defines `result`, the accumulator, from `weight` `[neurons, inputs]`: int32 for an int8 Gemm, else float."""
    if kind == "gemm" and not int8:
        return f"transposed = Transpose (weight) {result} = MatMul (x, transposed)"
    if kind == "gemm":
        return _int8_product(result, portable)
    # The axis is not -1, which onnxruntime 1.17 ignores in an empty batch. Where the rank is known, it is folded.
    step = f"""
        chunk_shape = Shape (chunk)
        last_axis = Shape (chunk_shape)
        wide = Unsqueeze (chunk, before_last_axis)
        products = Mul (wide, {"float_weight" if int8 else "weight"})
        highest_product = ReduceMax <keepdims = 0> (products, last_axis)
        lowest_product = ReduceMin <keepdims = 0> (products, last_axis)
        {_max_plus_min(*starts)}
    """
    return f"""
    {f"{_centred(FLOAT)} float_weight = Cast <to = {FLOAT}> (weight)" if int8 else ""}
    before_last_axis = Constant <value = int64[1] {{-2}}> ()
    weights = Mul (neurons, inputs)
    {in_chunks("centred" if int8 else "x", step, result, "weights", neurons=neurons)}
    """


def _int8_product(result: str, portable: bool) -> str:
    operands = f"transposed = Transpose (weight) input_zero = Cast <to = {UINT8}> (x_zero_value)"

    def unsigned(name: str) -> str:
        return f"{as_unsigned('transposed')} {name} = MatMulInteger (x, unsigned_transposed, input_zero, unsigned_zero)"

    if portable:
        return operands + unsigned(result)
    signed = "by_signed = MatMulInteger (x, transposed, input_zero)"
    return operands + by_exact_product(result, "int32", signed, unsigned("by_unsigned"))


def _sparse(kind: Kind, int8: bool, portable: bool) -> str:
    """Gathers inputs where that is faster, and for large layers with 1% kept, which so stay sparse in memory.

    Runtimes fold both branches before they pick one. So where it is not wanted, the expanded matrix has no rows.
    """
    sparsest, smallest = (16, 1 << 16) if kind == "mam" else (95, 1_000_000)
    kept_starts = "kept_high = Slice (high_start, zero, kept_rows) kept_low = Slice (low_start, zero, kept_rows)"
    return f"""
    stored = Shape (values)
    all_weights = Mul (neurons, inputs)
    sparsest = Constant <value = int64[1] {{{sparsest}}}> ()
    smallest = Constant <value = int64[1] {{{smallest}}}> ()
    scaled_up = Mul (stored, sparsest)
    threshold = Max (scaled_up, smallest)
    gathers = Less (threshold, all_weights)
    kept_rows = Where (gathers, zero, neurons)
    kept_count = Where (gathers, zero, stored)
    kept_values = Slice (values, zero, kept_count)
    kept_column = Slice (column, zero, kept_count)
    kept_lengths = Slice (lengths, zero, kept_rows)
    {kept_starts if kind == "mam" else ""}
    {sparse.expand("kept_values", "kept_column", "kept_lengths", "weight")}
    stepped = If <
        then_branch = gathering () => ({_accumulator(kind, int8)}[] gathered) {{ {_gathering(kind, int8)} }},
        else_branch = expanding () => ({_accumulator(kind, int8)}[] multiplied) {{
            {_dense(kind, int8, portable, "multiplied", "kept_rows", ("kept_high", "kept_low"))}
        }}
    > (gathers)
    """


def _accumulator(kind: Kind, int8: bool) -> str:
    return "int32" if int8 and kind == "gemm" else "float"


# Cuts rows into segments of equal length, a little over the mean. Each row has a first segment; those of
# long rows follow after all the first ones. Defines `segment_row`, and `slot` [segments, length], each slot's
# place among the values, with `is_inside` false past the row's end.
# The first row always has a second segment, since OpenVINO crashes on a ScatterElements of nothing.
_SEGMENTS = f"""
    mean = Div (stored, neurons)
    four = Constant <value = int64[1] {{4}}> ()
    margin = Div (mean, four)
    roomy = Add (mean, margin)
    length = Add (roomy, one)
    beyond_first = Sub (lengths, one)
    whole = Div (beyond_first, length)
    row_zeros = Expand (zero, neurons)
    one_then_zeros = Concat <axis = 0> (one, row_zeros)
    is_first_row = Slice (one_then_zeros, zero, neurons)
    extra_segments = Max (whole, is_first_row)
    {sparse.row_of_each("extra_segments", "extra_row")}
    extra_first = Gather (extra_row_starts, extra_row)
    extra_ones = ConstantOfShape <value = int64[1] {{1}}> (extra_row_count)
    extra_number = CumSum (extra_ones, scalar_zero)
    extra_rank = Sub (extra_number, extra_first)
    extra_skip = Mul (extra_rank, length)
    row_end = CumSum (lengths, scalar_zero)
    row_start = Sub (row_end, lengths)
    extra_row_start = Gather (row_start, extra_row)
    extra_start = Add (extra_row_start, extra_skip)
    extra_end = Gather (row_end, extra_row)
    start = Concat <axis = 0> (row_start, extra_start)
    end = Concat <axis = 0> (row_end, extra_end)
    start_column = Unsqueeze (start, one)
    end_column = Unsqueeze (end, one)
    slot_ones = Expand (one, length)
    slot_offset = CumSum <exclusive = 1> (slot_ones, scalar_zero)
    slot = Add (start_column, slot_offset)
    is_inside = Less (slot, end_column)
"""


def _gathering(kind: Kind, int8: bool) -> str:
    """Defines `gathered`, the accumulator. In onnxruntime, GatherElements is ten times as fast here as Gather."""
    to = INT32 if _accumulator(kind, int8) == "int32" else FLOAT

    def combine(reduce: str, reduction: str, result: str) -> str:
        return f"""
        {result}_segments = {reduce} <keepdims = 0> (products, two)
        {result}_first, {result}_extra = Split <axis = 1> ({result}_segments, first_and_extra)
        {result} = ScatterElements <axis = 1, reduction = "{reduction}"> ({result}_first, targets, {result}_extra)
        """

    if kind == "mam":
        # A spare slot repeats the row's first weight, since a zero would be wrong in a full row.
        spare = """
        is_empty = Equal (lengths, zero)
        row_first = Where (is_empty, stored, row_start)
        extra_row_first = Gather (row_first, extra_row)
        first = Concat <axis = 0> (row_first, extra_row_first)
        spare = Unsqueeze (first, one)
        """
        reduce = combine("ReduceMax", "max", "highest_product") + combine("ReduceMin", "min", "lowest_product")
        reduce += _max_plus_min("high_start", "low_start")
    else:
        spare, reduce = "spare = Identity (stored)", combine("ReduceSum", "add", "chunk_result")
    step = f"""
        height = Shape <end = 1> (chunk)
        tall = Concat <axis = 0> (height, one)
        sources = Expand (source_row, tall)
        targets = Expand (target_row, tall)
        flat_operands = GatherElements <axis = 1> (chunk, sources)
        operands = Reshape (flat_operands, by_segment)
        products = Mul (operands, slot_weight)
        {reduce}
    """
    return f"""
    {_SEGMENTS}
    {spare}
    place = Where (is_inside, slot, spare)
    typed_values = Cast <to = {to}> (values)
    no_value = Cast <to = {to}> (zero)
    padded_values = Concat <axis = 0> (typed_values, no_value)
    padded_column = Concat <axis = 0> (column, zero)
    slot_column = Gather (padded_column, place)
    slot_weight = Gather (padded_values, place)
    narrow_column = Cast <to = {INT32}> (slot_column)
    source_row = Flatten <axis = 0> (narrow_column)
    target_row = Unsqueeze (extra_row, zero)
    two = Constant <value = int64[1] {{2}}> ()
    first_and_extra = Concat <axis = 0> (neurons, extra_row_count)
    slot_shape = Shape (place)
    by_segment = Concat <axis = 0> (zero, slot_shape)
    slots = Size (place)
    {_centred(to) if int8 else ""}
    x_rows = Flatten <axis = -1> ({"centred" if int8 else "x"})
    {in_chunks("x_rows", step, "flat_result", "slots", _accumulator(kind, int8))}
    x_leading = Shape <end = -1> (x)
    gathered_shape = Concat <axis = 0> (x_leading, neurons)
    gathered = Reshape <allowzero = 1> (flat_result, gathered_shape)
    """


def _activate(source: str, portable: bool) -> str:
    """Defines `activated`: `source`, rectified if the attribute `relu` is 1."""
    if not portable:
        return f"""
        relu_flag = Constant <value_int: int = @relu> ()
        rectifies = Cast <to = {BOOL}> (relu_flag)
        activated = If <
            then_branch = rectify () => (float[] rectified) {{ rectified = Relu ({source}) }},
            else_branch = keep () => (float[] kept) {{ kept = Identity ({source}) }}
        > (rectifies)
        """
    return f"""
    relu_flag = Constant <value_int: int = @relu> ()
    floors = Constant <value = float[2] {{-inf, 0}}> ()
    least_output = Gather (floors, relu_flag)
    activated = Max ({source}, least_output)
    """


def _finish_float() -> str:
    """ReduceMax keeps or drops NaN by its position, so the product of `x` and a column of zeros carries it."""
    return f"""
    biased = Add (stepped, bias)
    {_activate("biased", portable=True)}
    column_shape = Concat <axis = 0> (inputs, one)
    zeros = ConstantOfShape (column_shape)
    zero_or_nan = MatMul (x, zeros)
    y = Add (activated, zero_or_nan)
    """


def _requantize(kind: Kind, portable: bool) -> str:
    """The type of `y_zero` is that of `y`."""
    guarded_bias = f"{computed_zero('x', 'no_bias')} same_bias = Add (bias, no_bias)"
    plain = f"""
        least = Constant <value = float {{0}}> ()
        greatest = Constant <value = float {{255}}> ()
        rounded = Round (activated)
        offset = Cast <to = {FLOAT}> (y_zero)
        moved = Add (rounded, offset)
        clipped = Clip (moved, least, greatest)
    """
    # onnxruntime drops the two casts that follow it.
    fast = f"""
        unit = Constant <value = float {{1}}> ()
        offset = Cast <to = {UINT8}> (y_zero)
        quantized = QuantizeLinear (activated, unit, offset)
        clipped = Cast <to = {FLOAT}> (quantized)
    """
    return f"""
    accumulator = Cast <to = {INT32}> (stepped)
    {guarded_bias if portable and kind == "gemm" else "same_bias = Identity (bias)"}
    biased = Add (accumulator, same_bias)
    real = Cast <to = {FLOAT}> (biased)
    scaled = Mul (real, scale)
    {_activate("scaled", portable)}
    {is_float("y_zero")}
    result = If <
        then_branch = as_float () => (float[] unrounded) {{ unrounded = Identity (activated) }},
        else_branch = as_uint8 () => (float[] clipped) {{ {plain if portable else fast} }}
    > (is_float)
    y = CastLike (result, y_zero)
    """
