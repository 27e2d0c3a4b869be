"""The part of a sparse layer's body that gathers each weight's input, and so stays sparse in memory."""

from __future__ import annotations

from mamdeploy.ops import sparse
from mamdeploy.ops.bodies import CHUNK_ELEMENTS, FLOAT, INT32, centred, in_chunks, max_plus_min
from mamdeploy.ops.layer import Kind

# Cuts rows into segments of equal length, a little over the mean. Each row has a first segment; those of
# long rows follow after all the first ones. Defines their `extra_row`, and `slot` [segments, length], each slot's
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


def _height(rows: str) -> str:
    """Defines `height`, the number of `rows`, and for each of them the `targets` of the extra segments."""
    return f"""
    height = Shape <end = 1> ({rows})
    tall = Concat <axis = 0> (height, one)
    targets = Expand (target_row, tall)
    """


def _products(rows: str) -> str:
    """Defines `products`, `[rows, segments, length]`. In onnxruntime, GatherElements is ten times as fast as Gather."""
    return f"""
    sources = Expand (source_row, tall)
    flat_operands = GatherElements <axis = 1> ({rows}, sources)
    operands = Reshape (flat_operands, by_segment)
    products = Mul (operands, slot_weight)
    """


def _float_segments(portable: bool) -> str:
    """Defines `flat_result_segments`. Many samples are transposed, so that one index fetches an input of them all."""
    # OpenVINO would round a MatMul's factors to bfloat16.
    plain = """
        weight_columns = Transpose <perm = [0, 2, 1]> (some_weights)
        some_products = Mul (some_inputs, weight_columns)
        some_sums = ReduceSum (some_products, one)
    """
    # From a few segments' numbers to their sums.
    step = f"""
        some_weights = Gather (slot_weight, chunk)
        stacked_columns = Gather (slot_column, chunk)
        some_columns = Flatten (stacked_columns)
        some_inputs = Gather (by_input, some_columns)
        {plain if portable else "some_sums = MatMul (some_weights, some_inputs)"}
        chunk_result = Flatten (some_sums)
    """
    return f"""
    cached = Constant <value = int64[1] {{{CHUNK_ELEMENTS}}}> ()
    cached_samples = Div (cached, slots)
    few = Constant <value = int64[1] {{6}}> ()
    most_untransposed = Max (cached_samples, few)
    transposes = Greater (height, most_untransposed)
    flat_result_segments = If <
        else_branch = few_samples () => (float[] summed) {{
            {_products("x_rows")}
            summed = ReduceSum <keepdims = 0> (products, two)
        }},
        then_branch = many_samples () => (float[] by_sample) {{
            by_input = Transpose (x_rows)
            numbers_shape = Shape (start_column)
            segment_ones = Expand (one, numbers_shape)
            numbers = CumSum <exclusive = 1> (segment_ones, scalar_zero)
            segment_work = Mul (length, height)
            {in_chunks("numbers", step, "by_number", "segment_work", sizes=("one", "height"))}
            by_sample = Transpose <perm = [1, 0]> (by_number)
        }}
    > (transposes)
    """


def gathering(kind: Kind, int8: bool, portable: bool) -> str:
    """Defines `gathered`, the accumulator."""
    to = INT32 if int8 and kind == "gemm" else FLOAT

    def combine(reduction: str, result: str) -> str:
        """Defines `result` from `{result}_segments`."""
        return f"""
        {result}_first, {result}_extra = Split <axis = 1> ({result}_segments, first_and_extra)
        {result} = ScatterElements <axis = 1, reduction = "{reduction}"> ({result}_first, targets, {result}_extra)
        """

    spare = "spare = Identity (stored)"
    if kind == "mam":
        # A spare slot repeats the row's first weight, since a zero would be wrong in a full row.
        spare = """
        is_empty = Equal (lengths, zero)
        row_first = Where (is_empty, stored, row_start)
        extra_row_first = Gather (row_first, extra_row)
        first = Concat <axis = 0> (row_first, extra_row_first)
        spare = Unsqueeze (first, one)
        """
        step = f"""
        {_height("chunk")} {_products("chunk")}
        highest_product_segments = ReduceMax <keepdims = 0> (products, two)
        {combine("max", "highest_product")}
        lowest_product_segments = ReduceMin <keepdims = 0> (products, two)
        {combine("min", "lowest_product")}
        {max_plus_min("high_start", "low_start")}
        """
        run = in_chunks("x_rows", step, "flat_result", "slots")
    elif int8:
        step = f"""
        {_height("chunk")} {_products("chunk")}
        chunk_result_segments = ReduceSum <keepdims = 0> (products, two)
        {combine("add", "chunk_result")}
        """
        run = in_chunks("x_rows", step, "flat_result", "slots", "int32")
    else:
        run = _height("x_rows") + _float_segments(portable) + combine("add", "flat_result")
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
    {centred(to) if int8 else ""}
    x_rows = Flatten <axis = -1> ({"centred" if int8 else "x"})
    {run}
    x_leading = Shape <end = -1> (x)
    gathered_shape = Concat <axis = 0> (x_leading, neurons)
    gathered = Reshape <allowzero = 1> (flat_result, gathered_shape)
    """
