"""Pieces of ONNX text that several op bodies share."""

# How many elements an intermediate tensor may hold, unless one sample alone needs more.
CHUNK_ELEMENTS = 1 << 17


def flatten_samples(source: str) -> str:
    """Defines `rows`: `source` as `[samples, inputs]`."""
    return f"rows = Flatten <axis = -1> ({source})"


def restore_samples(flat: str, neurons: str) -> str:
    """Defines `y`: the `[samples, neurons]` tensor `flat` with the leading axes of `x`."""
    return f"""
    leading = Shape <end = -1> (x)
    y_shape = Concat <axis = 0> (leading, {neurons})
    y = Reshape <allowzero = 1> ({flat}, y_shape)
    """


def in_chunks(elements_per_sample: str, step: str, element_type: str) -> str:
    """Defines `stepped`, the result of `step` on `rows`, a bounded number of samples at a time.

    `step` maps `chunk` `[n, 1, inputs]` to `chunk_result` `[n, neurons]`. A Loop's results must share one
    shape, so chunks are equal and the last one repeats a sample. Scan is no option: it fails on an empty batch.
    """
    return f"""
    zero = Constant <value = int64[1] {{0}}> ()
    one = Constant <value = int64[1] {{1}}> ()
    budget = Constant <value = int64[1] {{{CHUNK_ELEMENTS}}}> ()
    fitting = Div (budget, {elements_per_sample})
    most = Max (fitting, one)
    samples = Shape <end = 1> (rows)
    last = Sub (samples, one)
    full_chunks = Div (last, most)
    some_chunks = Add (full_chunks, one)
    chunks = Max (some_chunks, one)
    rounded_up = Add (last, chunks)
    chunk_size = Div (rounded_up, chunks)
    trips = Squeeze (chunks)
    first_sample = Constant <value = int64 {{0}}> ()
    stride = Constant <value = int64 {{1}}> ()
    size = Squeeze (chunk_size)
    offsets = Range (first_sample, size, stride)
    offset_column = Unsqueeze (offsets, one)
    always = Constant <value = bool {{1}}> ()
    stacked = Loop <body = each (int64 trip, bool go) => (bool go_on, {element_type}[?,?] chunk_result) {{
        go_on = Identity (go)
        begin = Mul (trip, chunk_size)
        wanted = Add (begin, offset_column)
        present = Min (wanted, last)
        chunk = Gather (rows, present)
        {step}
    }}> (trips, always)
    padded = Flatten <axis = 2> (stacked)
    stepped = Slice (padded, zero, samples)
    """
