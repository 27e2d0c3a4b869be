"""Pieces of ONNX text that several op bodies share."""

# How many elements an intermediate tensor may hold, unless one sample alone needs more.
CHUNK_ELEMENTS = 1 << 18
# ONNX's numbers for the types that a Cast takes.
FLOAT, UINT8, INT32, BOOL = 1, 2, 6, 9

# Values that every body may use.
SHARED = """
    zero = Constant <value = int64[1] {0}> ()
    one = Constant <value = int64[1] {1}> ()
    scalar_zero = Constant <value = int64 {0}> ()
"""


def is_float(value: str) -> str:
    """Defines `is_float`: whether `value` is of a type that can hold a half.

    It ends in Equal, because onnxruntime up to 1.23 collapses a longer chain of casts into its last one.
    """
    return f"""
    half = Constant <value = float {{0.5}}> ()
    typed_half = CastLike (half, {value})
    kept_half = Cast <to = {FLOAT}> (typed_half)
    is_float = Equal (half, kept_half)
    """


def centred(to: int) -> str:
    """Defines `centred`: the uint8 `x` less its zero."""
    return f"""
    widened = Cast <to = {to}> (x)
    centre = Cast <to = {to}> (x_zero_value)
    centred = Sub (widened, centre)
    """


def max_plus_min(high_start: str, low_start: str) -> str:
    return f"""
    highest = Max (highest_product, {high_start})
    lowest = Min (lowest_product, {low_start})
    chunk_result = Add (highest, lowest)
    """


def computed_zero(source: str, result: str) -> str:
    """Defines `result`, an int32 zero that no runtime can fold, from the uint8 `source`.

    On CPUs with bfloat16, OpenVINO rounds to it every float whose only way to an output is through a matrix product
    or a convolution. Adding this zero to the product's bias opens another way, and so keeps earlier layers exact.
    """
    return f"""
    darkest = ReduceMin <keepdims = 0> ({source})
    wide_darkest = Cast <to = {INT32}> (darkest)
    narrow_zero = Constant <value = int32 {{0}}> ()
    {result} = Min (wide_darkest, narrow_zero)
    """


def by_exact_product(result: str, dtype: str, signed: str, unsigned: str) -> str:
    """Defines `result` as the `by_signed` that `signed` defines or, where that is wrong, as `by_unsigned`.

    onnxruntime is faster on int8 weights than on uint8 ones, but without VNNI its product then saturates. So it tries
    255·127 + 255·127, at load.
    """
    return f"""
    brightest = Constant <value = uint8[2,2] {{255, 255, 255, 255}}> ()
    heaviest = Constant <value = int8[2,1] {{127, 127}}> ()
    trials = MatMulInteger (brightest, heaviest)
    trial = ReduceMin <keepdims = 0> (trials)
    unsaturated = Constant <value = int32 {{{2 * 255 * 127}}}> ()
    is_exact = Equal (trial, unsaturated)
    {result} = If <
        then_branch = signed () => ({dtype}[] by_signed) {{ {signed} }},
        else_branch = unsigned () => ({dtype}[] by_unsigned) {{ {unsigned} }}
    > (is_exact)
    """


def as_unsigned(*sources: str) -> str:
    """Defines `unsigned_NAME` for each int8 source, whose products then never saturate, and their `unsigned_zero`."""
    shifted = (
        f"""
        wide_{name} = Cast <to = {INT32}> ({name})
        shifted_{name} = Add (wide_{name}, shift)
        unsigned_{name} = Cast <to = {UINT8}> (shifted_{name})
        """
        for name in sources
    )
    return f"shift = Constant <value = int32 {{128}}> () unsigned_zero = Cast <to = {UINT8}> (shift) {''.join(shifted)}"


def in_chunks(
    source: str,
    step: str,
    result: str,
    elements_per_sample: str,
    dtype: str = "float",
    sizes: tuple[str, str] = ("inputs", "neurons"),
) -> str:
    """Defines `result`, which is `step` on `source`, for as many samples at a time as fit CHUNK_ELEMENTS.

    `step` maps `chunk` `[..., inputs]` to `chunk_result` `[..., neurons]`, where `sizes` names those
    two. Small batches skip the Loop, whose overhead would exceed their work. A Loop's results must share one
    shape, so chunks are equal, and the last one repeats a sample. onnx.reference joins those results along
    their first axis instead of a new one, so they are flattened from the end.
    """
    inputs, neurons = sizes
    return f"""
    budget = Constant <value = int64[1] {{{CHUNK_ELEMENTS}}}> ()
    fitting = Div (budget, {elements_per_sample})
    most_samples = Max (fitting, one)
    most_values = Mul (most_samples, {inputs})
    present_values = Size ({source})
    too_many = Greater (present_values, most_values)
    {result} = If <
        else_branch = at_once () => ({dtype}[] chunk_result) {{
            chunk = Identity ({source})
            {step}
        }},
        then_branch = in_turns () => ({dtype}[] restored) {{
            rows = Flatten <axis = -1> ({source})
            samples = Shape <end = 1> (rows)
            last = Sub (samples, one)
            full_chunks = Div (last, most_samples)
            chunks = Add (full_chunks, one)
            rounded_up = Add (last, chunks)
            chunk_size = Div (rounded_up, chunks)
            trips = Squeeze (chunks)
            size = Squeeze (chunk_size)
            stride = Squeeze (one)
            offsets = Range (scalar_zero, size, stride)
            always = Constant <value = bool {{1}}> ()
            stacked = Loop <body = turn (int64 trip, bool go) => (bool go_on, {dtype}[?,?] chunk_result) {{
                go_on = Identity (go)
                begin = Mul (trip, chunk_size)
                wanted = Add (begin, offsets)
                present = Min (wanted, last)
                chunk = Gather (rows, present)
                {step}
            }}> (trips, always)
            padded = Flatten <axis = -1> (stacked)
            flat = Slice (padded, zero, samples)
            leading = Shape <end = -1> ({source})
            result_shape = Concat <axis = 0> (leading, {neurons})
            restored = Reshape <allowzero = 1> (flat, result_shape)
        }}
    > (too_many)
    """
