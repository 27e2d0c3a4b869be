"""Small TFLite files, written with LiteRT's own schema."""

import flatbuffers
import numpy as np
import pytest

schema = pytest.importorskip("ai_edge_litert.schema_py_generated")


class File:
    def __init__(self):
        self.graph = schema.SubGraphT(tensors=[], inputs=[], operators=[])
        self.model = schema.ModelT(version=3, operatorCodes=[], subgraphs=[self.graph], buffers=[schema.BufferT()])

    def tensor(self, shape, dtype="float32", grid=None, data=None, **fields):
        """A size of -1 is dynamic. `grid` is a scale and a zero point, and for lists of them an axis."""
        tensor = schema.TensorT(shape=[abs(size) for size in shape], shapeSignature=list(shape), **fields)
        tensor.name, tensor.type = f"t{len(self.graph.tensors)}", getattr(schema.TensorType, dtype.upper())
        if grid:
            scales, zeros = (np.atleast_1d(part).tolist() for part in np.broadcast_arrays(*grid[:2]))
            axis = (*grid, 0)[2]
            tensor.quantization = schema.QuantizationParametersT(scale=scales, zeroPoint=zeros, quantizedDimension=axis)
        if data is not None:
            tensor.buffer = len(self.model.buffers)
            self.model.buffers.append(schema.BufferT(np.frombuffer(data.tobytes(), np.uint8)))
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def input(self, *arguments):
        self.graph.inputs.append(self.tensor(*arguments))
        return self.graph.inputs[-1]

    def constant(self, data, dtype="int32", grid=None):
        return self.tensor(np.shape(data), dtype, grid, np.asarray(data, dtype))

    def op(self, kind, inputs, outputs, table=None, **options):
        """The last op's outputs are the file's."""
        code = getattr(schema.BuiltinOperator, kind)
        self.model.operatorCodes.append(schema.OperatorCodeT(min(code, 127), "MyOp", builtinCode=code))
        self.graph.outputs = outputs if isinstance(outputs, list) else [outputs]
        operator = schema.OperatorT(len(self.graph.operators), inputs, self.graph.outputs)
        if table:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{table}Options")
            operator.builtinOptions = getattr(schema, f"{table}OptionsT")(**options)
        self.graph.operators.append(operator)
        return outputs

    def save(self, path):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        path.write_bytes(builder.Output())
        return path


def int8_network(rng, path, between=None):
    """Three dense layers with a fused RELU6 that saturates, or with the op `between` after the first."""
    file, grids = File(), [(0.02, 3), (6 / 255, -128), (0.05, -128), (0.08, 7)]
    x = file.input([-1, 24], "int8", grids[0])
    for index, (inputs, neurons, activation) in enumerate([(24, 32, 3), (32, 16, 1), (16, 6, 0)]):
        step = 0.006 if index == 0 else 0.002
        weight = file.constant(rng.integers(-127, 128, (neurons, inputs)), "int8", (step, 0))
        bias = file.constant(rng.integers(-2000, 2000, neurons), "int32", (step * grids[index][0], 0))
        y = file.tensor([-1, neurons], "int8", grids[index + 1])
        x = file.op("FULLY_CONNECTED", [x, weight, bias], y, "FullyConnected", fusedActivationFunction=activation)
        if between and index == 0:
            grids[1] = (1 / 128, 0)
            x = file.op(between, [x], file.tensor([-1, neurons], "int8", grids[1]))
    return file.save(path)
