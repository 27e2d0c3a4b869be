"""The ops of `ai.onnx.ml` that skl2onnx puts around a scikit-learn network."""

from __future__ import annotations

import math

import numpy as np
import onnx_ir as ir

from mamdeploy.writers.plan import steps
from mamdeploy.writers.plan.arithmetic import combined
from mamdeploy.writers.plan.drafting import Draft
from mamdeploy.writers.plan.views import View


def scaler(draft: Draft, node: ir.Node) -> View:
    offset, scale = (np.array(node.attributes.get_floats(name, ()), np.float32) for name in ("offset", "scale"))
    return combined(draft, "mul", combined(draft, "sub", draft.view(node.inputs[0], "float32"), offset), scale)


def class_of_index(draft: Draft, node: ir.Node) -> View:
    classes, index = draft.known(node.inputs[0]), draft.view(node.inputs[1])
    choice = draft.producers.get(draft.unshaped(index.tensor))
    is_numbered = classes is not None and classes.dtype.kind == "i" and np.array_equal(classes, range(classes.size))
    if not is_numbered or not isinstance(choice, steps.ArgMax):
        draft.refuse("it is supported only after an ArgMax, on classes that are numbered from 0")
    return index.reshaped((1, math.prod(index.shape)))


RULES = {"ArrayFeatureExtractor": class_of_index, "Scaler": scaler}
