"""What every `ai.mamdeploy` op consists of, and the checks that ops share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NoReturn

import numpy as np
import onnx.parser
import onnx_ir as ir

from mamdeploy.errors import ModelError
from mamdeploy.graph import Array, Dim, describe, dims, format_shape
from mamdeploy.ops.bodies import SHARED

DOMAIN = "ai.mamdeploy"
DOMAIN_VERSION = 1


@dataclass(frozen=True)
class Op:
    """One op. Its name, inputs and attributes are a stored format; all of them are mandatory."""

    name: str
    inputs: tuple[str, ...]
    attributes: tuple[str, ...]
    # NumPy arithmetic that every back end must equal: inputs by position, attributes by keyword.
    reference: Callable[..., Array]
    # Standard ops in ONNX text, from the inputs to `y`.
    body: str
    # Raises ModelError on an inconsistent node, else gives the output's type and shape.
    infer: Callable[[ir.Node], tuple[ir.DataType, Sequence[Dim] | None]]
    # Attributes that are lists of integers, with their lengths; those in `attributes` are single integers.
    lists: tuple[tuple[str, int], ...] = ()
    # For portable files, where `body` relies on how onnxruntime folds and rounds.
    portable_body: str | None = None

    def node(
        self, inputs: Sequence[ir.Value], name: str | None = None, /, **attributes: int | Sequence[int]
    ) -> ir.Node:
        """A checked node of this op, not yet in any graph."""
        node = ir.node(self.name, inputs, attributes, domain=DOMAIN, name=name)
        self.check(node)
        return node

    def check(self, node: ir.Node) -> None:
        """Refuse an inconsistent node, and give its output the type and shape that kernels cannot infer."""
        if len(node.inputs) != len(self.inputs) or None in node.inputs or len(node.outputs) != 1:
            refuse(node, f"it needs the inputs {', '.join(self.inputs)} and one output")
        for name, length in self.lists:
            given = node.attributes.get(name)
            if given is None or given.type != ir.AttributeType.INTS or len(given.as_ints()) != length:
                refuse(node, f"its attribute {name} must be a list of {length} integers")
        integers = {name for name, attr in node.attributes.items() if attr.type == ir.AttributeType.INT}
        if integers != set(self.attributes) or len(node.attributes) != len(integers) + len(self.lists):
            refuse(node, f"its integer attributes must be exactly {list(self.attributes)}")
        dtype, shape = self.infer(node)
        output = node.outputs[0]
        if output.dtype not in (None, dtype):
            refuse(node, f"its output is declared {output.dtype} but is {dtype}")
        output.dtype = dtype
        if shape is not None:
            if not _can_match(dims(output), shape):
                declared = format_shape(dims(output))
                refuse(node, f"its output is declared {declared} but is {format_shape(shape)}")
            if output.shape is None:
                output.shape = ir.Shape(shape)

    def matches(self, node: ir.Node) -> bool:
        return node.domain == DOMAIN and node.op_type == self.name

    def function(self, opset: int, *, portable: bool = False) -> ir.Function:
        """The model-local function that stock runtimes run in place of the kernel."""
        names = [*self.attributes, *(name for name, _ in self.lists)]
        attributes = f"<{', '.join(names)}>" if names else ""
        body = (portable and self.portable_body) or self.body
        text = (
            f'<domain: "{DOMAIN}", opset_import: ["": {opset}]>\n'
            f"{self.name} {attributes} ({', '.join(self.inputs)}) => (y) {{{SHARED}{body}}}"
        )
        function = ir.serde.deserialize_function(onnx.parser.parse_function(text))
        _shrink(function)
        return function


def _shrink(function: ir.Function) -> None:
    """Drop unused constants and shorten inner names: beside a pruned model's weights, bodies are not small."""
    for node in list(function):
        if node.op_type == "Constant" and not node.outputs[0].uses():
            function.remove(node)
    inner = (value for node in function.all_nodes() for value in node.outputs if value not in function.outputs)
    for number, value in enumerate(inner):
        value.name = np.base_repr(number + 360, 36)
    for node in function.all_nodes():
        node.name = None


def refuse(node: ir.Node, reason: str) -> NoReturn:
    raise ModelError(f"{describe(node)} is invalid: {reason}")


def expect(
    node: ir.Node, index: int, role: str, dtypes: Sequence[ir.DataType], shape: Sequence[Dim] | None = None
) -> tuple[Dim, ...] | None:
    """Check an input's type and shape as far as they are known, and return its shape."""
    value = node.inputs[index]
    assert value is not None
    if value.dtype is not None and value.dtype not in dtypes:
        refuse(node, f"{role} is {value.dtype}, not {' or '.join(map(str, dtypes))}")
    if shape is not None and not _can_match(dims(value), shape):
        refuse(node, f"{role} has shape {format_shape(dims(value))}, not {format_shape(shape)}")
    return dims(value)


def layer_output_shape(node: ir.Node, inputs: Dim, neurons: Dim) -> tuple[Dim, ...] | None:
    """`[..., neurons]` for a first input of `[..., inputs]`."""
    assert node.inputs[0] is not None
    shape = dims(node.inputs[0])
    if shape is None:
        return None
    if not _can_match(shape[-1:], [inputs]):
        refuse(node, f"x has shape {format_shape(shape)}, but the weights take {inputs} inputs")
    return (*shape[:-1], neurons)


def _can_match(shape: Sequence[Dim] | None, expected: Sequence[Dim]) -> bool:
    if shape is None:
        return True
    return len(shape) == len(expected) and all(
        a == b for a, b in zip(shape, expected, strict=True) if isinstance(a, int) and isinstance(b, int)
    )
