"""A whole graph by the NumPy references of our ops."""

from mamdeploy import ops
from mamdeploy.runtime.stepwise import Stepper


class _Reference(Stepper):
    def _run(self, node, tensors):
        if node.domain != ops.DOMAIN:
            super()._run(node, tensors)
            return
        arrays = [tensors[value.name] for value in node.inputs]
        attributes = {name: attribute.value for name, attribute in node.attributes.items()}
        tensors[node.outputs[0].name] = ops.OPS[node.op_type].reference(*arrays, **attributes)


def reference_of(model):
    """A function from feeds to outputs. Standard ops run one at a time in onnxruntime."""
    return _Reference(model, [value.name for value in model.graph.outputs], "the model")
