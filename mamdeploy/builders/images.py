"""`ImageInput.prepare` as a graph, from the bytes of one JPEG or PNG file to a batch of one."""

from __future__ import annotations

import numpy as np
import onnx.parser
import onnx_ir as ir

from mamdeploy.graph import add_constant, dims, tidy
from mamdeploy.images.decoding import DECODER, DECODER_DOMAIN
from mamdeploy.images.preprocessing import ImageInput

# The tensors that verification looks at: RGB at the image's own size, and `ImageInput.levels`.
RGB, LEVELS = "image.rgb", "image.levels"

_UINT8, _INT32, _INT64, _DOUBLE = 2, 6, 7, 11

# The decoder gives one channel for a grey JPEG, and four for CMYK, where 255 means no ink.
_DECODE = f"""
    zero = Constant <value_ints = [0]> ()
    one = Constant <value_ints = [1]> ()
    two = Constant <value_ints = [2]> ()
    three = Constant <value_ints = [3]> ()
    decoded = {DECODER_DOMAIN}.{DECODER} <color_space = "rgb"> (content)
    channels = Shape <start = 2> (decoded)
    is_cmyk = Greater (channels, three)
    rgb = If <
        then_branch = inks () => (uint8[?,?,3] lit) {{
            wide = Cast <to = {_INT32}> (decoded)
            colours, black = Split <axis = 2> (wide, three_and_one)
            product = Mul (colours, black)
            raised = Add (product, half_white)
            quotient = Div (raised, white)
            lit = Cast <to = {_UINT8}> (quotient)
        }},
        else_branch = light () => (uint8[?,?,3] spread) {{ spread = Expand (decoded, three) }}
    > (is_cmyk)
"""
_CROP = f"""
    sides = Shape <end = 2> (rgb)
    real_sides = Cast <to = {_DOUBLE}> (sides)
    real_size = Cast <to = {_DOUBLE}> (size)
    ratios = Div (real_sides, real_size)
    fitting = ReduceMin (ratios)
    zoom = Mul (fitting, crop)
    real_box = Mul (real_size, zoom)
    rounded_box = Round (real_box)
    whole_box = Cast <to = {_INT64}> (rounded_box)
    box = Max (whole_box, one)
    spare = Sub (sides, box)
    starts = Div (spare, two)
    ends = Add (starts, box)
    cropped = Slice (rgb, starts, ends)
"""
_RESIZE = """
    planes = Transpose <perm = [2, 0, 1]> (cropped)
    batch = Unsqueeze (planes, zero)
    resized = Resize <mode = "linear", antialias = 1, exclude_outside = 1> (batch, , , resized_shape)
    flat = Flatten <axis = 2> (resized)
"""
# ITU-R BT.601 in 16-bit fixed point, as Pillow rounds it.
_GREY = """
    weighted = Mul (colour, luma)
    total = ReduceSum (weighted, zero)
    nearest = Add (total, half_unit)
    levels = Div (nearest, unit)
"""


def image_front(target: ImageInput, opset: int) -> ir.Graph:
    """Its input has the name of the model's, and its other values are named `image.*`."""
    settings = target.preprocessing
    text = f"""front (uint8[bytes] content) => (prepared) {{
        {_DECODE}
        {_CROP if settings.crop else "cropped = Identity (rgb)"}
        {_RESIZE}
        colour = Cast <to = {_INT32}> (flat)
        {_GREY if target.channels == 1 else "levels = Gather (colour, order)"}
        values = GatherElements <axis = 1> (table, levels)
        arranged = {"Transpose" if target.channels_last else "Identity"} (values)
        prepared = Reshape (arranged, shape)
    }}"""
    constants = dict(
        three_and_one=np.array([3, 1], np.int64),
        half_white=np.int32(127),
        white=np.int32(255),
        size=np.array([target.height, target.width], np.int64),
        crop=np.float64(settings.crop or 1),
        resized_shape=np.array([1, 3, target.height, target.width], np.int64),
        order=np.array([2, 1, 0] if settings.bgr else [0, 1, 2], np.int64),
        luma=np.array([[19595], [38470], [7471]], np.int32),
        half_unit=np.int32(1 << 15),
        unit=np.int32(1 << 16),
        table=target.table,
        shape=np.array([1, *target.shape], np.int64),
    )
    proto = onnx.parser.parse_graph(text)
    proto.initializer.extend(onnx.numpy_helper.from_array(np.asarray(a), name) for name, a in constants.items())
    graph = ir.serde.deserialize_graph(proto)
    graph.opset_imports.update({"": opset, DECODER_DOMAIN: 1})
    for value in (*graph.initializers.values(), *(node.outputs[0] for node in graph.all_nodes())):
        value.name = f"image.{value.name}"
    graph.inputs[0].name = target.spec.name
    decoded = next(node for node in graph if node.op_type == DECODER).outputs[0]
    decoded.dtype, decoded.shape = ir.DataType.UINT8, ir.Shape([None] * 3)
    graph.outputs[0].dtype = ir.DataType.from_numpy(target.table.dtype)
    graph.outputs[0].shape = ir.Shape([1, *target.shape])
    return graph


def with_image_front(model: ir.Model, target: ImageInput) -> ir.Model:
    """A copy of `model` that takes an image's bytes."""
    model = model.clone()
    graph, front = model.graph, image_front(target, model.opset_imports[""])
    content, prepared, nodes = front.inputs.pop(), front.outputs.pop(), list(front)
    for value in front.initializers.values():
        assert value.const_value is not None
        value.replace_all_uses_with(add_constant(graph, str(value.name), value.const_value.numpy()))
    front.remove(nodes)
    graph.inputs[0].replace_all_uses_with(prepared, replace_graph_outputs=True)
    graph.inputs[0] = content
    batch = (target.spec.shape or [None])[0]
    for output in graph.outputs:
        if batch and (shape := dims(output)) and shape[0] == batch:
            output.shape = ir.Shape([1, *shape[1:]])
    if len(graph):
        graph.insert_before(graph[0], nodes)
    else:
        graph.extend(nodes)
    model.opset_imports[DECODER_DOMAIN] = 1
    model.metadata_props.update(target.preprocessing.metadata())
    tidy(model)
    return model
