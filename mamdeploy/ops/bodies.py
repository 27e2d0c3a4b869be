"""Pieces of ONNX text that several op bodies share."""

# How many elements an intermediate tensor may hold, unless one sample alone needs more.
CHUNK_ELEMENTS = 1 << 18


def in_chunks(step: str, elements_per_sample: str, inputs: str, neurons: str, source: str = "x") -> str:
    """Defines `stepped`, the float result of `step` on `source`, a bounded number of samples at a time.

    `step` maps `chunk` `[..., inputs]` to `chunk_result` `[..., neurons]`; the other arguments name int64 values
    of shape [1]. Small batches skip the Loop, whose overhead would exceed their work. A Loop's results must share
    one shape, so chunks are equal, and the last one repeats a sample.
    """
    return f"""
    one = Constant <value = int64[1] {{1}}> ()
    budget = Constant <value = int64[1] {{{CHUNK_ELEMENTS}}}> ()
    fitting = Div (budget, {elements_per_sample})
    most_samples = Max (fitting, one)
    most_values = Mul (most_samples, {inputs})
    values = Size ({source})
    too_many = Greater (values, most_values)
    stepped = If <
        else_branch = at_once () => (float[] chunk_result) {{
            chunk = Identity ({source})
            {step}
        }},
        then_branch = in_turns () => (float[] restored) {{
            rows = Flatten <axis = -1> ({source})
            samples = Shape <end = 1> (rows)
            last = Sub (samples, one)
            full_chunks = Div (last, most_samples)
            chunks = Add (full_chunks, one)
            rounded_up = Add (last, chunks)
            chunk_size = Div (rounded_up, chunks)
            trips = Squeeze (chunks)
            size = Squeeze (chunk_size)
            zero = Constant <value = int64[1] {{0}}> ()
            first_offset = Squeeze (zero)
            stride = Squeeze (one)
            offsets = Range (first_offset, size, stride)
            always = Constant <value = bool {{1}}> ()
            stacked = Loop <body = turn (int64 trip, bool go) => (bool go_on, float[?,?] chunk_result) {{
                go_on = Identity (go)
                begin = Mul (trip, chunk_size)
                wanted = Add (begin, offsets)
                present = Min (wanted, last)
                chunk = Gather (rows, present)
                {step}
            }}> (trips, always)
            padded = Flatten <axis = 2> (stacked)
            flat = Slice (padded, zero, samples)
            leading = Shape <end = -1> ({source})
            result_shape = Concat <axis = 0> (leading, {neurons})
            restored = Reshape (flat, result_shape)
        }}
    > (too_many)
    """


def activate(source: str) -> str:
    """Defines `activated`: `source`, rectified if the attribute `relu` is 1."""
    return f"""
    relu_flag = Constant <value_int: int = @relu> ()
    floors = Constant <value = float[2] {{-inf, 0}}> ()
    least_output = Gather (floors, relu_flag)
    activated = Max ({source}, least_output)
    """


def poison(source: str, inputs: str) -> str:
    """Defines `y`: `source`, with NaN throughout each sample whose `x` holds NaN or infinity.

    ReduceMax keeps or drops NaN by its position, so the product of `x` and a column of zeros carries it.
    """
    return f"""
    single = Constant <value = int64[1] {{1}}> ()
    column_shape = Concat <axis = 0> ({inputs}, single)
    zeros = ConstantOfShape (column_shape)
    zero_or_nan = MatMul (x, zeros)
    y = Add ({source}, zero_or_nan)
    """
