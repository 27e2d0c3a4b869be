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
    centred,
    computed_zero,
    in_chunks,
    is_float,
    max_plus_min,
)
from mamdeploy.ops.gathering_body import gathering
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
        {max_plus_min(*starts)}
    """
    return f"""
    {f"{centred(FLOAT)} float_weight = Cast <to = {FLOAT}> (weight)" if int8 else ""}
    before_last_axis = Constant <value = int64[1] {{-2}}> ()
    weights = Mul (neurons, inputs)
    {in_chunks("centred" if int8 else "x", step, result, "weights", sizes=("inputs", neurons))}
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
        then_branch = gathering () => ({_accumulator(kind, int8)}[] gathered) {{ {gathering(kind, int8, portable)} }},
        else_branch = expanding () => ({_accumulator(kind, int8)}[] multiplied) {{
            {_dense(kind, int8, portable, "multiplied", "kept_rows", ("kept_high", "kept_low"))}
        }}
    > (gathers)
    """


def _accumulator(kind: Kind, int8: bool) -> str:
    return "int32" if int8 and kind == "gemm" else "float"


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
