"""Models in onnxruntime's dynamic quantisation, and what they should compute."""

import numpy as np
from onnx import helper
from support import floats, parse

FORMS = ("spelled", "MatMulIntegerToFloat", "DynamicQuantizeMatMul")


def quantized_weights(rng, inputs, neurons, density, dtype=np.int8, per_channel=True, symmetric=True):
    """`w`, `scale`, `zero` and `bias`. Weights span their whole range, and pruned ones equal their zero."""
    least, shape = np.iinfo(dtype).min, (neurons,) * per_channel
    zero = np.full(shape, least + 128, dtype) if symmetric else np.asarray(least + rng.integers(256, size=shape), dtype)
    weight = rng.integers(least, least + 256, (inputs, neurons), dtype)
    weight = np.where(rng.random(weight.shape) < density, weight, zero)
    scale = np.asarray(rng.uniform(1e-3, 4e-3, shape), np.float32)
    return {"w": weight, "scale": scale, "zero": zero, "bias": floats(rng, neurons)}


def _layer(form, name, x):
    if form == "DynamicQuantizeMatMul":
        return f"{name} = com.microsoft.DynamicQuantizeMatMul ({x}, {name}_w, {name}_scale, {name}_zero, {name}_bias)"
    if form == "MatMulIntegerToFloat":
        operands = f"{x}_q, {name}_w, {x}_step, {name}_scale, {x}_z, {name}_zero"
        product = f"{name}_real = com.microsoft.MatMulIntegerToFloat ({operands})"
    else:
        product = f"""
        {name}_unit = Mul ({x}_step, {name}_scale)
        {name}_sums = MatMulInteger ({x}_q, {name}_w, {x}_z, {name}_zero)
        {name}_cast = Cast <to = 1> ({name}_sums)
        {name}_real = Mul ({name}_cast, {name}_unit)"""
    return f"{product} {name} = Add ({name}_bias, {name}_real)"


def block(form, query, key, out, leading="batch, tokens"):
    """`y = out(tanh(query(x))·key(x))`, where the first two layers share their quantiser."""

    def quantizer(x):
        return "" if form == "DynamicQuantizeMatMul" else f"{x}_q, {x}_step, {x}_z = DynamicQuantizeLinear ({x})"

    graph = f"""block (float[{leading}, {len(query["w"])}] x) => (float[{leading}, {len(out["bias"])}] y) {{
        {quantizer("x")} {_layer(form, "query", "x")} {_layer(form, "key", "x")}
        gate = Tanh (query)
        mixed = Mul (gate, key)
        {quantizer("mixed")} {_layer(form, "y", "mixed")}
    }}"""
    layers = {"query": query, "key": key, "y": out}
    model = parse(graph, **{f"{name}_{role}": a for name, arrays in layers.items() for role, a in arrays.items()})
    if form != "spelled":
        model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model


def expected(arrays, x):
    """One layer, by the ONNX specification and on the dense weights."""
    lowest, highest = np.float32(x.min(initial=0)), np.float32(x.max(initial=0))
    step = (highest - lowest) / np.float32(255) or np.float32(1)
    zero = np.rint(np.clip(-lowest / step, 0, 255))
    levels = np.clip(np.rint(x / step) + zero, 0, 255)
    sums = (levels - zero).astype(np.int64) @ (arrays["w"].astype(np.int64) - arrays["zero"])
    return sums.astype(np.float32) * (step * arrays["scale"]) + arrays["bias"]
