"""Spelling one node as several standard ones, computing at once whatever depends on constants alone."""

from __future__ import annotations

from typing import Any, NoReturn, TypeAlias

import numpy as np
import onnx_ir as ir

from mamdeploy.errors import ModelError
from mamdeploy.graph import Array, add_constant, describe, free_name, insert_node, replace_value
from mamdeploy.recognize.editing import operand, operands, remove, replace_with_constant
from mamdeploy.recognize.evaluating import computed, evaluate, is_evaluated
from mamdeploy.recognize.shapes import Shapes

# A tensor that is either known now or computed at run time.
Term: TypeAlias = Array | ir.Value


class Emitter:
    """Builds the replacement of `node`, whose first input and one output are of the same float type."""

    def __init__(self, model: ir.Model, node: ir.Node, shapes: Shapes) -> None:
        self.node, self._model, self._shapes = node, model, shapes
        self._stored: dict[int, tuple[Array, ir.Value]] = {}
        x = operand(node, 0)
        if x is None or len(node.outputs) != 1:
            self.refuse("it needs an input and exactly one output")
        self.shape = shapes[x]
        self.dtype = (x.dtype if x.dtype and x.dtype.is_floating_point() else ir.DataType.FLOAT).numpy()

    def refuse(self, reason: str) -> NoReturn:
        raise ModelError(f"{describe(self.node)} of {self.node.domain} cannot become standard ops: {reason}")

    def inputs(self, *roles: str) -> list[Term]:
        """The node's inputs, all of its float type."""
        values = operands(self.node)
        if len(values) != len(roles):
            self.refuse(f"its inputs must be {', '.join(roles)}")
        terms: list[Term] = []
        for value in values:
            if (array := computed(value)) is not None:
                terms.append(array.astype(self.dtype, copy=False))
            elif value.dtype is None or value.dtype.numpy() == self.dtype:
                terms.append(value)
            else:
                terms.append(self.to_float(value))
        return terms

    def known(self, term: Term, role: str) -> Array:
        if isinstance(term, ir.Value):
            self.refuse(f"its {role} must be constant")
        return term

    def to_float(self, term: Term) -> Term:
        return self("Cast", term, to=int(ir.DataType.from_numpy(self.dtype)))

    def __call__(self, op_type: str, *inputs: Term | float, **attributes: Any) -> Term:
        """The result of a standard op. Python numbers take the node's float type."""
        terms = [np.array(term, self.dtype) if isinstance(term, int | float) else term for term in inputs]
        arrays = [term for term in terms if not isinstance(term, ir.Value)]
        if len(arrays) == len(terms) and is_evaluated(op_type):
            results = evaluate(ir.node(op_type, [], attributes), arrays)
            if results is None:
                self.refuse("the shapes of its inputs do not fit each other")
            return results[0]
        name = f"{self.node.outputs[0].name}_{op_type}"
        values = [term if isinstance(term, ir.Value) else self._store(name, term) for term in terms]
        result = insert_node(self.node, op_type, values, attributes)
        # A name of the source would make it pass for the source's tensor.
        result.name = f"{name}_result"
        producer = result.producer()
        assert producer is not None
        self._shapes.infer(producer)
        return result

    def _store(self, name: str, array: Array) -> ir.Value:
        """An initializer for `array`, the same one however often it is used."""
        if id(array) not in self._stored:
            self._stored[id(array)] = array, add_constant(self._model.graph, name, array)
        return self._stored[id(array)][1]

    def unless_neutral(self, op_type: str, x: Term, other: Term | float) -> Term:
        """Add, Sub, Mul or Div, left out where it would change neither values nor shape."""
        if not isinstance(other, ir.Value) and np.size(other) == 1 and np.ndim(other) <= len(self.shape or ()):
            neutral = 1 if op_type in ("Mul", "Div") else 0
            if np.all(np.equal(other, neutral)):
                return x
        return self(op_type, x, other)

    def finish(self, result: Term) -> None:
        """Put `result` in the node's place. A constant takes the name of the weight that it came from."""
        output, weight = self.node.outputs[0], operands(self.node)[0]
        if isinstance(result, ir.Value):
            replace_value(output, result)
            producer = result.producer()
            assert producer is not None
            producer.name = self.node.name
            remove(self.node)
            return
        folded = replace_with_constant(self._model, output, ir.tensor(np.asarray(result, order="C")))
        remove(self.node)
        if weight.is_initializer() and not weight.uses() and not weight.is_graph_output():
            del self._model.graph.initializers[str(weight.name)]
            folded.name = free_name(self._model.graph, str(weight.name))
