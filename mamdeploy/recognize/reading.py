"""Turns a file or a proto into a sorted graph that shares nothing with its source.

Refuses anything but binary ONNX, undefined values, cycles, tensors whose data does not fit their shape,
sparse tensors, and external data that is missing, short or outside the model's folder.
"""

from __future__ import annotations

import logging
from collections import ChainMap
from collections.abc import Iterable
from pathlib import Path

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from mamdeploy.errors import ModelError
from mamdeploy.graph import initializer_tensors

STATE_DICT_RECIPE = 'load it into its module and export that, as "From a state dict" in docs/pytorch.md shows'

_EXTERNAL_FILES = "external_files"
_PROTOBUF_LIMIT = 2**31
# External tensors up to this size are read at once, since each mapping holds a file descriptor.
_EAGER_BYTES = 4096

# Without any handler, Python prints onnx_ir's warnings, and with them a file's names as they are.
logging.getLogger("onnx_ir").addHandler(logging.NullHandler())


def read(source: Path | onnx.ModelProto) -> ir.Model:
    proto, file = (source, None) if isinstance(source, onnx.ModelProto) else (_parse(source), source)
    if not proto.HasField("graph") or not proto.graph.output:
        raise ModelError("it is not an ONNX model, or is truncated: it holds no graph with outputs")
    if not proto.opset_import:
        raise ModelError("it names no opset, so it is truncated or not a valid ONNX model")
    for value in (*proto.graph.input, *proto.graph.output):
        if value.type.HasField("map_type") or value.type.sequence_type.elem_type.HasField("map_type"):
            raise ModelError(f"{value.name!r} holds maps, not a tensor; give skl2onnx options={{'zipmap': False}}")
    _check_names(proto.graph, ChainMap())
    try:
        model = ir.serde.deserialize_model(proto)
    except (ir.serde.SerdeError, ValueError, TypeError) as error:
        raise ModelError(f"it is not a valid ONNX model: {root_cause(error)}") from error
    try:
        model.graph.sort()
    except ValueError as error:
        raise ModelError("its graph has a cycle") from error
    stored = (tensor for tensor in stored_tensors(model) if isinstance(tensor, ir.ExternalTensor))
    model.meta[_EXTERNAL_FILES] = {file.parent / tensor.location for tensor in stored} if file else set()
    for graph in (model.graph, *(function.graph for function in model.functions.values())):
        _detach_tensors(graph, file)
    return model


def external_files(model: ir.Model) -> set[Path]:
    """The files beside a loaded model from which its weights came."""
    return set(model.meta[_EXTERNAL_FILES])


def stored_tensors(model: ir.Model) -> list[ir.TensorProtocol]:
    """The initializers, and what nodes such as Constant hold."""
    graphs = (model.graph, *(function.graph for function in model.functions.values()))
    attributes = (x for graph in graphs for node in graph.all_nodes() for x in node.attributes.values())
    held = [x.as_tensor() for x in attributes if x.type == ir.AttributeType.TENSOR and not x.is_ref()]
    return [*initializer_tensors(model), *held]


def root_cause(error: BaseException) -> str:
    while error.__cause__ is not None:
        error = error.__cause__
    return str(error).partition("\n")[0][:200]


def _parse(path: Path) -> onnx.ModelProto:
    try:
        if path.is_dir():
            raise ModelError("it is a folder, not an ONNX file")
        with path.open("rb") as file:
            _check_magic(path, file.read(8))
        if path.stat().st_size >= _PROTOBUF_LIMIT:
            raise ModelError("it is not an ONNX model: those keep anything over 2 GB in external data")
        return onnx.load_model_from_string(path.read_bytes(), format="protobuf")
    except FileNotFoundError as error:
        raise ModelError("the file does not exist") from error
    except OSError as error:
        raise ModelError(f"the file cannot be read: {error.strerror}") from error
    except DecodeError as error:
        raise ModelError("it is not an ONNX model, or is truncated") from error


def _check_magic(path: Path, head: bytes) -> None:
    if not head:
        raise ModelError("the file is empty")
    if head.startswith((b"PK\x03\x04", b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")):
        kind = "zip archive" if head.startswith(b"PK") else "pickle"
        raise ModelError(f"it is a PyTorch checkpoint or another {kind}, not an ONNX model; {STATE_DICT_RECIPE}")
    if path.suffix == ".safetensors":
        raise ModelError(f"it holds weights but no network; {STATE_DICT_RECIPE}")
    if head[4:] == b"TFL3":
        raise ModelError("it is a TFLite file, not an ONNX model")
    if head == b"version ":
        raise ModelError("it is a Git LFS pointer, not an ONNX model; fetch the file with git lfs pull")


def _check_names(graph: onnx.GraphProto, outer: ChainMap[str, None]) -> None:
    """Done on the proto because onnx_ir only logs an undefined value, and invents it."""
    if graph.sparse_initializer:
        raise ModelError("it holds sparse initializers, which are not supported; store them dense")
    names = [value.name for value in graph.input] + [tensor.name for tensor in graph.initializer]
    names += [name for node in graph.node for name in node.output]
    defined = outer.new_child(dict.fromkeys(names))
    _check_text(names)
    for node in graph.node:
        _check_text([node.name, node.op_type, node.domain, *(attribute.name for attribute in node.attribute)])
        for name in node.input:
            if name and name not in defined:
                raise ModelError(f"{node.op_type} node {node.name!r} reads {name!r}, which nothing defines")
        for attribute in node.attribute:
            if not attribute.type:
                raise ModelError(f"the attribute {attribute.name!r} of a {node.op_type} node has no type")
            if attribute.type == attribute.TENSOR and not attribute.t.data_type:
                raise ModelError(f"the attribute {attribute.name!r} of a {node.op_type} node holds no tensor")
            if attribute.type in (attribute.GRAPH, attribute.GRAPHS) and not _takes_graphs(node):
                raise ModelError(f"the attribute {attribute.name!r} of a {node.op_type} node cannot be a graph")
            for subgraph in [attribute.g] if attribute.HasField("g") else attribute.graphs:
                _check_names(subgraph, defined)
    for output in graph.output:
        if output.name not in defined.maps[0]:
            raise ModelError(f"graph {graph.name!r} has the output {output.name!r}, which nothing defines")


def _takes_graphs(node: onnx.NodeProto) -> bool:
    is_standard = node.domain in ("", "ai.onnx") and onnx.defs.has(node.op_type)
    return not is_standard or node.op_type in ("If", "Loop", "Scan", "SequenceMap")


def _check_text(names: Iterable[object]) -> None:
    # protobuf hands over as bytes what it cannot decode.
    if not all(isinstance(name, str) for name in names):
        raise ModelError("it is corrupt: a name in it is not UTF-8 text")


def _detach_tensors(root: ir.Graph, file: Path | None) -> None:
    for graph in (root, *root.subgraphs()):
        for value in graph.initializers.values():
            assert value.const_value is not None
            value.const_value = _detached(value.const_value, file)
        for node in graph:
            for name, attribute in list(node.attributes.items()):
                if attribute.type == ir.AttributeType.TENSOR and not attribute.is_ref():
                    node.attributes[name] = ir.AttrTensor(name, _detached(attribute.as_tensor(), file))


def _detached(tensor: ir.TensorProtocol, file: Path | None) -> ir.TensorProtocol:
    """A tensor backed by a proto renames that proto with itself, and copies its data on every read."""
    try:
        if min(tensor.shape.numpy(), default=0) < 0 or tensor.dtype == ir.DataType.UNDEFINED:
            raise ModelError(f"tensor {tensor.name!r} has a negative size or no element type")
        if isinstance(tensor, ir.ExternalTensor):
            tensor = _located(tensor, file)
            if tensor.nbytes > _EAGER_BYTES:
                return tensor
            array = tensor.numpy().copy()
            tensor.release()
        else:
            array = tensor.numpy()
        return tensor if tensor.dtype == ir.DataType.STRING else ir.Tensor(array, tensor.dtype, name=tensor.name)
    except (ValueError, TypeError, AssertionError, OSError) as error:
        raise ModelError(f"the data of tensor {tensor.name!r} is unusable: {root_cause(error)}") from error


def _located(tensor: ir.ExternalTensor, file: Path | None) -> ir.ExternalTensor:
    subject = f"the external data {str(tensor.location)!r} of tensor {tensor.name!r}"
    if file is None:
        raise ModelError(f"{subject} is not loaded; pass the model's path instead")
    path = (file.parent / tensor.location).resolve()
    # In Hugging Face's cache, the model and its data are both links into one other folder.
    folder = next((f for f in (file.parent.resolve(), file.resolve().parent) if path.is_relative_to(f)), None)
    if folder is None or Path(tensor.location).is_absolute():
        raise ModelError(f"{subject} lies outside the model's folder")
    if not path.is_file():
        raise ModelError(f"{subject} is missing; it belongs beside the model")
    offset = tensor.offset or 0
    if offset < 0 or tensor.length not in (None, tensor.nbytes):
        raise ModelError(f"{subject} has an offset or length that does not fit the tensor")
    if path.stat().st_size < offset + tensor.nbytes:
        raise ModelError(f"{subject} is truncated: {offset + tensor.nbytes} bytes are needed")
    location, shape = path.relative_to(folder), ir.Shape(tensor.shape.numpy())
    tensor = ir.ExternalTensor(
        location, tensor.offset, tensor.length, tensor.dtype, shape=shape, name=tensor.name or "", base_dir=folder
    )
    # Mapping reads nothing, but makes onnx_ir's own objections (to links, say) surface now.
    tensor.numpy()
    tensor.release()
    return tensor
