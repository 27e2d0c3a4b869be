"""Seeded inputs for a model that comes without data."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from mamdeploy.data import Samples
from mamdeploy.errors import UsageError
from mamdeploy.graph import Array, TensorSpec, dims, first_axis_recurs, format_shape
from mamdeploy.images.generated import generate_images
from mamdeploy.runtime.runner import Runner, fixed_batch, input_specs, takes_images

Shapes = Mapping[str, Sequence[int]]

# The size given to a dynamic axis, other than the batch, that no shape fixes.
DEFAULT_AXIS = 32
MOST_ELEMENTS = 1 << 30
_PREFERRED_ELEMENTS = 1 << 22
_MOST_IMAGES = 48

# From normalised inputs to 16-bit pixels.
_SCALES = [4**power for power in range(9)]
_TRIAL_SAMPLES = 6
_ENOUGH_VARIETY = 0.75

_PASSES_VALUES_ON = {
    *("Add", "Cast", "Concat", "Div", "Expand", "Flatten", "Mul"),
    *("Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze"),
}
_NEEDS_POSITIVE = {"Acos", "Asin", "Atanh", "Log", "Reciprocal", "Sqrt"}


def generate_samples(model: ir.Model, count: int, shapes: Shapes | None = None, at_least: int = 1) -> Samples:
    """`count` samples, or fewer of large ones but `at_least` so many. `shapes` fixes dynamic axes by input."""
    specs = input_specs(model)
    named_axes = _check_shapes(model, shapes or {})
    if takes_images(model):
        return replace(Samples.of_images(specs[0].name, generate_images(min(count, _MOST_IMAGES))), generated=True)
    sizes = [_input_shape(spec, shapes or {}, named_axes) for spec in specs]
    given = {size for shape in (shapes or {}).values() for size in shape[:1]}
    batched = has_sample_axis(specs) and len(given) <= 1
    sample_shapes = [shape[1:] if batched else shape for shape in sizes]
    elements = max(1, sum(int(np.prod(shape, dtype=object)) for shape in sample_shapes))
    count = max(at_least, min(count, _PREFERRED_ELEMENTS // elements))
    if batched:
        count += -count % (fixed_batch(specs) or 1)
    if count * elements > MOST_ELEMENTS:
        raise UsageError(f"these inputs would hold {count * elements:,} values; the limit is {MOST_ELEMENTS:,}")
    rng = np.random.default_rng(0)
    arrays = {
        spec.name: _values(rng, value, (count, *shape)).astype(spec.dtype)
        for spec, value, shape in zip(specs, model.graph.inputs, sample_shapes, strict=True)
    }
    return Samples(arrays, batched=batched, generated=True, most_at_once=min(given, default=None))


def in_shapes(samples: Samples, model: ir.Model, shapes: Shapes) -> Samples:
    """Real `samples`, to be fed in calls of these shapes. Those choose the batch, and must agree on the rest."""
    _check_shapes(model, shapes)
    for name, shape in shapes.items():
        if (held := samples.arrays[name].shape[1:]) != tuple(shape[1:] if samples.batched else shape):
            raise UsageError(
                f"the shape given for {name!r} is {format_shape(shape)}, but each sample is {format_shape(held)}"
            )
    if not samples.batched:
        return samples
    if len(batches := {size for shape in shapes.values() for size in shape[:1]}) > 1:
        raise UsageError(f"the inputs share their samples, but the shapes give batches of {sorted(batches)}")
    return replace(samples, most_at_once=min(batches, default=None))


def scaled_to_exercise(samples: Samples, runner: Runner, levels: str) -> Samples:
    """`samples`, scaled just enough that the runner's quantised output `levels` varies about as much as it can.

    A network trained on raw pixels sees no difference between small inputs, and on huge ones its thresholds
    no longer matter.
    """

    def scaled(some: Samples, scale: int) -> Samples:
        arrays = {
            name: a * a.dtype.type(scale) if a.dtype in (np.float32, np.float64) else a
            for name, a in some.arrays.items()
        }
        return replace(some, arrays=arrays)

    def variety(scale: int) -> int:
        seen = [result[levels] for result in runner.call_each(scaled(trial, scale).batches(1))]
        return sum(int(np.count_nonzero(a != b)) for a, b in itertools.combinations(seen, 2) if a.shape == b.shape)

    trial = samples.take(slice(_TRIAL_SAMPLES))
    varieties = np.array([variety(scale) for scale in _SCALES])
    return scaled(samples, _SCALES[np.argmax(varieties >= _ENOUGH_VARIETY * varieties.max())])


def has_sample_axis(specs: Sequence[TensorSpec]) -> bool:
    """Whether axis 0 of every input can count the same samples."""
    one_batch = len({spec.fixed_batch for spec in specs}) == 1
    return one_batch and all(spec.has_sample_axis for spec in specs) and not first_axis_recurs(specs)


def _check_shapes(model: ir.Model, shapes: Shapes) -> dict[str, int]:
    """Refuses shapes that the inputs cannot have, and gives the size of each named axis that they fix."""
    by_name = {spec.name: spec for spec in input_specs(model)}
    if shapes and takes_images(model):
        raise UsageError(f"input {next(iter(by_name))!r} takes the bytes of an image, so it has no shape to give")
    named_axes: dict[str, int] = {}
    for name, shape in shapes.items():
        if name not in by_name:
            raise UsageError(f"a shape is given for {name!r}, but the model's inputs are {list(by_name)}")
        declared = by_name[name].shape or [None] * len(shape)
        fits = len(declared) == len(shape) and all(
            size > 0 and size == (named_axes.setdefault(dim, size) if isinstance(dim, str) else dim or size)
            for dim, size in zip(declared, shape, strict=True)
        )
        if not fits:
            raise UsageError(f"input {name!r} is {format_shape(declared)}, which {format_shape(shape)} does not fit")
    return named_axes


def _input_shape(spec: TensorSpec, shapes: Shapes, named_axes: Mapping[str, int]) -> tuple[int, ...]:
    if spec.name in shapes:
        return tuple(shapes[spec.name])
    if spec.shape is None:
        raise UsageError(f"input {spec.name!r} has no shape; give --data, or --shape {spec.name}=1x...")
    return tuple(dim if isinstance(dim, int) else named_axes.get(dim or "", DEFAULT_AXIS) for dim in spec.shape)


def _values(rng: np.random.Generator, value: ir.Value, shape: tuple[int, ...]) -> Array:
    assert value.dtype is not None
    uses = list(_uses(value))
    if value.dtype == ir.DataType.STRING:
        return rng.integers(10, size=shape).astype(str)
    if not value.dtype.is_floating_point():
        divides = any(node.op_type in ("Div", "Mod") and index == 1 for node, index in uses)
        return np.maximum(rng.integers(_integer_limit(value.dtype, uses), size=shape), int(divides))
    if any(node.op_type in _NEEDS_POSITIVE for node, _ in uses):
        return rng.uniform(0.05, 0.95, shape)
    # Signed, rectified and strictly positive samples in turn: kernels treat them differently.
    values = rng.standard_normal(shape, np.float32)
    values[1::3] = np.maximum(values[1::3], 0)
    values[2::3] = rng.uniform(0.01, 1, values[2::3].shape)
    return values


def _uses(value: ir.Value) -> Iterator[tuple[ir.Node, int]]:
    """The uses of a value, and of what merely rearranges or rescales it."""
    pending, seen = [value], set()
    while pending:
        for node, index in pending.pop().uses():
            yield node, index
            if node.op_type in _PASSES_VALUES_ON and node not in seen:
                seen.add(node)
                pending.extend(node.outputs)


def _integer_limit(dtype: ir.DataType, uses: Sequence[tuple[ir.Node, int]]) -> int:
    """Indices stay inside their tables, bytes span their range, and anything else is a mask."""
    tables = []
    for node, index in uses:
        if node.op_type == "Gather" and index == 1 and node.inputs[0] is not None:
            shape = dims(node.inputs[0])
            size = shape[node.attributes.get_int("axis", 0)] if shape else None
            tables.append(size if isinstance(size, int) else 2)
    return min(tables, default=256 if dtype in (ir.DataType.UINT8, ir.DataType.INT8) else 2)
