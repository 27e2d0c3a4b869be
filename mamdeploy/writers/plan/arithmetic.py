"""Steps for element-wise ops, reductions and conversions."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from mamdeploy import ops
from mamdeploy.graph import Array, attributes_of
from mamdeploy.writers.plan import steps
from mamdeploy.writers.plan.drafting import Draft
from mamdeploy.writers.plan.steps import DType, Tensor
from mamdeploy.writers.plan.views import View

_MOST_BROADCAST_AXES = 4
_ELEMENTWISE = {"Add": "add", "Div": "div", "Max": "max", "Min": "min", "Mul": "mul", "Sub": "sub", "Sum": "add"}
_ACTIVATIONS = {name: name.lower() for name in ("Abs", "Floor", "Round", "Sigmoid", "Sign", "Tanh")}
_REDUCTIONS = {"ReduceMax": "max", "ReduceMean": "mean", "ReduceMin": "min", "ReduceSum": "sum"}


def combined(draft: Draft, kind: str, a: View | Array, b: View | Array, relu: bool = False) -> View:
    """`a kind b`, laid out as the larger computed operand is."""
    if not isinstance(a, View) and kind not in ("sub", "div"):
        a, b = b, a
    shape = np.broadcast_shapes(a.shape, b.shape)
    if isinstance(a, View) and not isinstance(b, View) and b.size == 1:
        x, number = draft.reshaped(a.tensor, [a.tensor.size]), Tensor(draft.name, "float32", (1,), b.reshape(1))
        return replace(a, tensor=draft.emit(steps.Elementwise, x, "float32", x.shape, number, kind, relu), shape=shape)
    layouts = (operand.axes() for operand in (a, b) if isinstance(operand, View) and operand.shape == shape)
    axes = next(filter(None, layouts), tuple(range(len(shape))))
    full = [(1,) * (len(shape) - len(operand.shape)) + operand.shape for operand in (a, b)]
    long = (axis for axis in axes if shape[axis] != 1)
    runs = [list(run) for _, run in itertools.groupby(long, lambda axis: (full[0][axis] == 1, full[1][axis] == 1))]
    if len(runs) > _MOST_BROADCAST_AXES:
        draft.refuse(f"it broadcasts over more than {_MOST_BROADCAST_AXES} axes")

    def merged(sizes: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(math.prod(sizes[axis] for axis in run) for run in runs) or (1,)

    def laid_out(operand: View | Array, sizes: tuple[int, ...]) -> Tensor:
        if isinstance(operand, View):
            return draft.arranged(draft.transposed(operand.reshaped(sizes), axes), merged(sizes))
        data = np.ascontiguousarray(operand.reshape(sizes).transpose(axes)).reshape(merged(sizes))
        return Tensor(draft.name, "float32", data.shape, data)

    x, other = map(laid_out, (a, b), full)
    return View.of(draft.emit(steps.Elementwise, x, "float32", merged(shape), other, kind, relu), shape, axes)


def _operand(draft: Draft, value: ir.Value | None) -> View | Array:
    array = draft.known(value)
    return draft.view(value, "float32") if array is None else array


def elementwise(draft: Draft, node: ir.Node) -> None:
    result, *others = sorted(
        (_operand(draft, value) for value in node.inputs),
        key=lambda operand: len(node.inputs) > 2 and not isinstance(operand, View),
    )
    relu = draft.absorb(node.outputs[0], "Relu") if others else None
    for count, other in enumerate(others, 1):
        result = combined(draft, _ELEMENTWISE[node.op_type], result, other, bool(relu) and count == len(others))
    draft.values[relu or node.outputs[0]] = result


def negate(draft: Draft, node: ir.Node) -> View:
    return combined(draft, "mul", draft.view(node.inputs[0], "float32"), np.array(-1, np.float32))


def power(draft: Draft, node: ir.Node) -> View:
    view, exponent = draft.view(node.inputs[0], "float32"), draft.required(node, 1, "exponent")
    if exponent.size != 1 or exponent.item() != 2 or exponent.ndim > len(view.shape):
        draft.refuse("only the exponent 2 is supported")
    return combined(draft, "mul", view, view)


def batch_norm_terms(draft: Draft, node: ir.Node) -> tuple[Array, Array]:
    """Each channel's gain and shift."""
    if node.attributes.get_int("training_mode"):
        draft.refuse("it is in training mode")
    roles = enumerate(("scale", "bias", "mean", "variance"), 1)
    scale, bias, mean, variance = (draft.required(node, *role).astype(np.float64) for role in roles)
    gain = scale / np.sqrt(variance + node.attributes.get_float("epsilon", 1e-5))
    return gain, bias - mean * gain


def batch_norm(draft: Draft, node: ir.Node) -> None:
    view, relu = draft.view(node.inputs[0], "float32"), draft.absorb(node.outputs[0], "Relu")
    gain, shift = (a.astype(np.float32).reshape(-1, *[1] * len(view.shape[2:])) for a in batch_norm_terms(draft, node))
    scaled = combined(draft, "mul", view, gain)
    draft.values[relu or node.outputs[0]] = combined(draft, "add", scaled, shift, bool(relu))


def activation(draft: Draft, node: ir.Node) -> View:
    view = draft.view(node.inputs[0], "float32")
    if node.op_type == "LeakyRelu":
        return draft.mapped(view, steps.Activation, "float32", "leaky_relu", node.attributes.get_float("alpha", 0.01))
    return draft.mapped(view, steps.Activation, "float32", _ACTIVATIONS[node.op_type])


def clip(draft: Draft, node: ir.Node) -> View:
    view = draft.view(node.inputs[0], "float32", "uint8")
    widest = (0.0, 255.0) if view.tensor.dtype == "uint8" else (0.0 if node.op_type == "Relu" else -math.inf, math.inf)
    bounds = (draft.parameter(node, index, "bound") for index in (1, 2))
    low, high = (limit if bound is None else float(bound.item()) for bound, limit in zip(bounds, widest, strict=True))
    return draft.mapped(view, steps.Clip, view.tensor.dtype, min(low, high), high)


def reduced(draft: Draft, view: View, kind: str, axes: Iterable[int]) -> View:
    """With the reduced axes kept as size 1."""
    gone, order = {axis for axis in axes if view.shape[axis] != 1}, view.axes() or range(len(view.shape))
    if not gone:
        return view
    first = next(place for place, axis in enumerate(order) if axis in gone)
    outer, inner = list(order[:first]), [axis for axis in order[first:] if axis not in gone]
    groups = outer, [axis for axis in order if axis in gone], inner
    sizes = [math.prod(view.shape[axis] for axis in group) for group in groups]
    moved = [axis for group in groups for axis in group]
    y = draft.emit(steps.Reduce, draft.arranged(draft.transposed(view, moved), sizes), "float32", sizes[::2], kind)
    return View.of(y, [1 if axis in gone else size for axis, size in enumerate(view.shape)], moved)


def reduce(draft: Draft, node: ir.Node) -> View:
    view, given = draft.view(node.inputs[0], "float32"), draft.parameter(node, 1, "list of axes")
    axes = [] if given is None else [axis % len(view.shape) for axis in given.tolist()]
    if not axes and not node.attributes.get_int("noop_with_empty_axes"):
        axes = list(range(len(view.shape)))
    result = reduced(draft, view, _REDUCTIONS[node.op_type], axes)
    if node.attributes.get_int("keepdims", 1):
        return result
    return result.reshaped([size for axis, size in enumerate(view.shape) if axis not in axes])


def _along(draft: Draft, view: View, axis: int) -> tuple[Tensor, list[int]]:
    """A matrix whose rows run along `axis`, and the order in which it holds the axes."""
    axis %= len(view.shape)
    order = [*(other for other in view.axes() or range(len(view.shape)) if other != axis), axis]
    return draft.arranged(
        draft.transposed(view, order), (view.tensor.size // view.shape[axis], view.shape[axis])
    ), order


def softmax(draft: Draft, node: ir.Node) -> View:
    view = draft.view(node.inputs[0], "float32")
    x, order = _along(draft, view, node.attributes.get_int("axis", -1))
    return View.of(draft.emit(steps.Softmax, x, "float32", x.shape, node.op_type == "LogSoftmax"), view.shape, order)


def _largest(draft: Draft, view: View, axis: int) -> View:
    x, order = _along(draft, view, axis)
    shape = [1 if other == order[-1] else size for other, size in enumerate(view.shape)]
    return View.of(draft.emit(steps.ArgMax, x, "int64", x.shape[:1]), shape, order)


def arg_max(draft: Draft, node: ir.Node) -> View:
    if node.attributes.get_int("select_last_index"):
        draft.refuse("select_last_index is not supported")
    axis = node.attributes.get_int("axis", 0)
    result = _largest(draft, draft.view(node.inputs[0], "float32", "uint8"), axis)
    return result if node.attributes.get_int("keepdims", 1) else result.reshaped(np.delete(result.shape, axis).tolist())


def top_k(draft: Draft, node: ir.Node) -> None:
    if draft.required(node, 1, "k").item() != 1 or not node.attributes.get_int("largest", 1):
        draft.refuse("only the one largest value is supported")
    view, axis = draft.view(node.inputs[0], "float32"), node.attributes.get_int("axis", -1)
    results = reduced(draft, view, "max", [axis % len(view.shape)]), _largest(draft, view, axis)
    draft.values.update(zip(node.outputs, results, strict=False))


def cast(draft: Draft, node: ir.Node) -> View:
    view, dtype = draft.view(node.inputs[0]), ir.DataType(node.attributes["to"].as_int()).numpy().name
    if dtype == view.tensor.dtype or (view.tensor.dtype == "sign" and dtype in ("float32", "int8")):
        return view
    is_index = isinstance(draft.producers.get(draft.unshaped(view.tensor)), steps.ArgMax)
    if dtype != "float32" and not (dtype == "int32" and is_index):
        draft.refuse(f"a cast from {view.tensor.dtype} to {dtype} is not supported")
    return draft.mapped(view, steps.Cast, "float32" if dtype == "float32" else "int32")


def _grid(draft: Draft, node: ir.Node) -> tuple[float, int, DType]:
    scale, zero = draft.required(node, 1, "scale"), draft.parameter(node, 2, "zero point")
    dtype = zero.dtype if zero is not None else ir.DataType(node.attributes.get_int("output_dtype") or 2).numpy()
    if scale.size != 1 or scale.dtype != np.float32 or not 0 < scale.item() < math.inf or dtype not in ("u1", "i1"):
        draft.refuse("only 8 bits with one positive float32 scale are supported")
    return float(scale.item()), 0 if zero is None else int(zero.item()), "uint8" if dtype == "u1" else "int8"


def quantize(draft: Draft, node: ir.Node) -> View:
    view, (step, zero, dtype) = draft.view(node.inputs[0], "float32"), _grid(draft, node)
    before = draft.producers.get(draft.unshaped(view.tensor))
    if isinstance(before, steps.Dequantize) and before.step == step:
        shift = 0 if before.x.dtype == dtype else 128 if dtype == "uint8" else -128
        if before.zero + shift == zero:
            view = replace(view, tensor=before.x)
            return draft.mapped(view, steps.Recenter, dtype) if shift else view
    return draft.mapped(view, steps.Quantize, dtype, step, zero)


def dequantize(draft: Draft, node: ir.Node) -> View:
    return draft.mapped(
        draft.view(node.inputs[0], "uint8", "int8"), steps.Dequantize, "float32", *_grid(draft, node)[:2]
    )


def int8_add(draft: Draft, node: ir.Node) -> View:
    a, b = (draft.view(value, "uint8") for value in node.inputs[:2])
    if a.shape != b.shape:
        draft.refuse("its inputs have different shapes")
    given, axes = attributes_of(node), a.axes() or range(len(a.shape))
    x, other = (draft.arranged(draft.transposed(view, axes), [a.tensor.size]) for view in (a, b))
    quantization = ops.Quantization(given["a_zero"], draft.required(node, 2, "scale").ravel(), given["y_zero"])
    fields = other, (given["a_weight"], given["b_weight"]), given["b_zero"], quantization, bool(given["relu"])
    return View.of(draft.emit(steps.QuantizedAdd, x, "uint8", x.shape, *fields), a.shape, axes)


RULES = {
    **dict.fromkeys(_ELEMENTWISE, elementwise),
    **dict.fromkeys([*_ACTIVATIONS, "LeakyRelu"], activation),
    **dict.fromkeys(_REDUCTIONS, reduce),
    **dict.fromkeys(["Clip", "Relu"], clip),
    **dict.fromkeys(["LogSoftmax", "Softmax"], softmax),
    "ArgMax": arg_max,
    "BatchNormalization": batch_norm,
    "Cast": cast,
    "DequantizeLinear": dequantize,
    "Neg": negate,
    "Pow": power,
    "QuantizeLinear": quantize,
    "TopK": top_k,
}
OWN_RULES = {"Int8Add": int8_add}
