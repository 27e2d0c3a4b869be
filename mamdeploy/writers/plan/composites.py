"""Ops that have no step of their own, spelled in other steps to within float rounding."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from mamdeploy.writers.plan import steps
from mamdeploy.writers.plan.arithmetic import combined, reduced
from mamdeploy.writers.plan.drafting import Draft
from mamdeploy.writers.plan.views import View

# erf(x) is within 6e-8 of tanh(c0·x + c1·x³ + ...), a minimax fit. The last term is positive, so it holds for any x.
_ERF = (1.12837971, 0.102765482, -1.84385014e-4, -6.25718165e-4, 8.97119297e-5, -5.98555625e-6, 1.58950477e-7)
# The same for erf(x / √2), by Gelu's attribute `approximate`.
_GELU = {
    "none": [term / math.sqrt(2) ** (2 * place + 1) for place, term in enumerate(_ERF)],
    "tanh": [math.sqrt(2 / math.pi) * term for term in (1, 0.044715)],
}


def _with_number(draft: Draft, kind: str, view: View, number: float) -> View:
    return combined(draft, kind, view, np.array(number, np.float32))


def _split_at_zero(draft: Draft, view: View) -> tuple[View, View]:
    below, above = (draft.mapped(view, steps.Clip, "float32", *ends) for ends in ((-math.inf, 0.0), (0.0, math.inf)))
    return below, above


def _tanh_of_series(draft: Draft, x: View, terms: Sequence[float]) -> View:
    """`tanh(terms[0]·x + terms[1]·x³ + ...)`, by Horner's rule."""
    square = combined(draft, "mul", x, x)
    total = _with_number(draft, "mul", square, terms[-1])
    for term in reversed(terms[1:-1]):
        total = combined(draft, "mul", _with_number(draft, "add", total, term), square)
    total = combined(draft, "mul", _with_number(draft, "add", total, terms[0]), x)
    return draft.mapped(total, steps.Activation, "float32", "tanh")


def erf(draft: Draft, node: ir.Node) -> View:
    return _tanh_of_series(draft, draft.view(node.inputs[0], "float32"), _ERF)


def gelu(draft: Draft, node: ir.Node) -> View:
    x = draft.view(node.inputs[0], "float32")
    curve = _tanh_of_series(draft, x, _GELU[node.attributes.get_string("approximate", "none")])
    return combined(draft, "mul", _with_number(draft, "mul", _with_number(draft, "add", curve, 1), 0.5), x)


def elu(draft: Draft, node: ir.Node) -> View:
    """`exp(x) - 1` is `2·t / (1 - t)` for `t = tanh(x / 2)`, which cancels no digits below 0."""
    below, above = _split_at_zero(draft, draft.view(node.inputs[0], "float32"))
    t = draft.mapped(_with_number(draft, "mul", below, 0.5), steps.Activation, "float32", "tanh")
    ratio = combined(draft, "div", t, _with_number(draft, "sub", t, 1))
    return combined(draft, "add", _with_number(draft, "mul", ratio, -2 * node.attributes.get_float("alpha", 1)), above)


def parametric_relu(draft: Draft, node: ir.Node) -> View:
    view, slope = draft.view(node.inputs[0], "float32"), draft.required(node, 1, "slope")
    if slope.size == 1:
        return draft.mapped(view, steps.Activation, "float32", "leaky_relu", slope.item())
    below, above = _split_at_zero(draft, view)
    return combined(draft, "add", combined(draft, "mul", below, slope), above)


def hard_sigmoid(draft: Draft, node: ir.Node) -> View:
    view, is_swish = draft.view(node.inputs[0], "float32"), node.op_type == "HardSwish"
    alpha, beta = 1 / 6 if is_swish else node.attributes.get_float("alpha", 0.2), node.attributes.get_float("beta", 0.5)
    line = _with_number(draft, "add", _with_number(draft, "mul", view, alpha), beta)
    gate = draft.mapped(line, steps.Clip, "float32", 0.0, 1.0)
    return combined(draft, "mul", view, gate) if is_swish else gate


def layer_norm(draft: Draft, node: ir.Node) -> View:
    x = draft.view(node.inputs[0], "float32")
    axes = range(len(x.shape))[node.attributes.get_int("axis", -1) :]
    rough = combined(draft, "sub", x, reduced(draft, x, "mean", axes))
    # The mean's rounding is all that is left of a constant row, and the division would magnify it.
    centered = combined(draft, "sub", rough, reduced(draft, rough, "mean", axes))
    deviation = _deviation(draft, centered, axes, node.attributes.get_float("epsilon", 1e-5))
    y = combined(draft, "mul", combined(draft, "div", centered, deviation), draft.required(node, 1, "scale"))
    bias = draft.parameter(node, 2, "bias")
    return y if bias is None else combined(draft, "add", y, bias)


def _deviation(draft: Draft, centered: View, axes: Sequence[int], epsilon: float) -> View:
    """`sqrt(mean(centered²) + epsilon)` by Heron's rule, once for each row.

    Over n values, `mean(|centered|) + √epsilon` is within a factor √n of it. From a factor r,
    `(root - truth) / (root + truth)` starts below `exp(-2 / r)` and each round squares it, so log2(9·r) reach 2^-25.
    """
    variance = reduced(draft, combined(draft, "mul", centered, centered), "mean", axes)
    half_square = _with_number(draft, "mul", _with_number(draft, "add", variance, epsilon), 0.5)
    spread = reduced(draft, draft.mapped(centered, steps.Activation, "float32", "abs"), "mean", axes)
    root = _with_number(draft, "add", spread, math.sqrt(epsilon))
    for _ in range(math.ceil(math.log2(9 * math.sqrt(math.prod(centered.shape[axis] for axis in axes))))):
        root = combined(draft, "add", combined(draft, "div", half_square, root), _with_number(draft, "mul", root, 0.5))
    return root


RULES = {
    **dict.fromkeys(["HardSigmoid", "HardSwish"], hard_sigmoid),
    "Elu": elu,
    "Erf": erf,
    "Gelu": gelu,
    "LayerNormalization": layer_norm,
    "PRelu": parametric_relu,
}
