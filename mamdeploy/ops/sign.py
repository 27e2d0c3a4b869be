"""`Sign`: +1 where `x > 0`, the attribute `zero` (-1 or +1) where `x == 0`, and -1 elsewhere, NaN included.

Frameworks disagree on the sign of 0, so each node carries its own rule.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from mamdeploy.graph import Array, Dim
from mamdeploy.ops.definition import Op, expect, refuse


def _reference(x: Array, *, zero: int) -> Array:
    return np.where(x >= 0 if zero > 0 else x > 0, np.float32(1), np.float32(-1))


# Less, because OpenVINO finds NaN greater than anything.
_BODY = """
    nought = Constant <value = float {0}> ()
    plus = Constant <value = float {1}> ()
    minus = Constant <value = float {-1}> ()
    rule = Constant <value_int: int = @zero> ()
    at_zero = Cast <to = 1> (rule)
    is_zero = Equal (x, nought)
    decided = Where (is_zero, at_zero, x)
    is_positive = Less (nought, decided)
    y = Where (is_positive, plus, minus)
"""


def _infer(node: ir.Node) -> tuple[ir.DataType, Sequence[Dim] | None]:
    zero = node.attributes.get_int("zero")
    if zero not in (-1, 1):
        refuse(node, f"zero must be -1 or 1, not {zero}")
    return ir.DataType.FLOAT, expect(node, 0, "x", [ir.DataType.FLOAT])


SIGN = Op("Sign", ("x",), ("zero",), _reference, _BODY, _infer)
