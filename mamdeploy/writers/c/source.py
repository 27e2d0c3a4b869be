"""The text of PREFIX.c, and the account of its entry points."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence

import numpy as np

from mamdeploy.manifest import Argument, Entry, Stage
from mamdeploy.writers.c.calls import Call
from mamdeploy.writers.c.constants import Constants, arrays_in, c_type
from mamdeploy.writers.c.header import argument_names, signature
from mamdeploy.writers.c.kernels import Kernels
from mamdeploy.writers.c.names import label
from mamdeploy.writers.c.schedule import Invocation, Schedule, schedule
from mamdeploy.writers.plan import steps
from mamdeploy.writers.plan.steps import Plan, Step, Tensor


class Source:
    """Each entry point comes after the kernels, constants and stages that no earlier one has defined."""

    def __init__(self, prefix: str, encode: Callable[[Step], Call]) -> None:
        self._trace = f"{prefix.upper()}_TRACE"
        self._public = re.compile(
            rf"\b({prefix}_(run|run_integer|self_test)"
            rf"|{prefix.upper()}_(ALIGNED|TRACE|\w+_BYTES|(INTEGER_|INPUT\d|OUTPUT\d)\w+))\b"
        )
        self._encode = encode
        self._kernels = Kernels()
        self._constants = Constants()
        self._stages: dict[tuple[str, str], str] = {}

    def entry(self, function: str, plan: Plan) -> tuple[Entry, str]:
        order = schedule(plan, self._encode)
        inputs, outputs = ([_argument(tensor, plan) for tensor in side] for side in (plan.inputs, plan.outputs))
        entry = Entry(function, inputs, outputs, order.arena_bytes, _account(order.invocations), tuple(plan.omitted))
        names = dict(zip((*plan.inputs, *plan.outputs), argument_names(entry), strict=True))
        files = ["inlining.h", *(f"{each.call.kernel}.c" for each in order.invocations)]
        kernels = "".join(map(self._kernels.include, files))
        # With some prefixes, a public name is also that of a kernel's helper.
        kernels = self._public.sub(r"\1_", kernels)
        stages = [self._stage(each) for each in order.invocations]
        used = set(order.places.values())
        unused = [name for tensor, name in names.items() if tensor not in used]
        body = [f"  (void){name};\n" for name in (*unused, "arena")]
        for index, (each, (stage, _)) in enumerate(zip(order.invocations, stages, strict=True)):
            tensors = [self._pointer(tensor, order, names) for tensor in (*each.step.inputs, each.step.y)]
            scratch = "0" if each.scratch is None else f"MAMDEPLOY_AT(void, {each.scratch})"
            body.append(f"  /* {label(each.step.name)} */\n  {stage}({', '.join(tensors)}, {scratch});\n")
            body.append(f"  {self._trace}({index});\n")
        definitions = self._constants.take_definitions() + "".join(text for _, text in stages)
        return entry, f"{kernels}{definitions}\n{signature(entry)} {{\n{''.join(body)}}}\n"

    def _stage(self, each: Invocation) -> tuple[str, str]:
        """A function of its own keeps the kernel's locals off the entry point's frame. Its name, and any new text."""
        kernel, initializer = key = each.call.kernel, self._constants.initializer(each.call.parameters)
        if key in self._stages:
            return self._stages[key], ""
        name = self._stages[key] = f"stage{len(self._stages)}"
        inputs = ("x", "other")[: len(each.step.inputs)]
        return name, (
            f"\nstatic const struct {kernel} {name}_parameters = {initializer};\n"
            f"MAMDEPLOY_APART void {name}({''.join(f'const void *{x}, ' for x in inputs)}"
            f"void *y, void *scratch) {{\n  {kernel}(&{name}_parameters, {', '.join(inputs)}, y, scratch);\n}}\n"
        )

    def _pointer(self, tensor: Tensor, order: Schedule, names: dict[Tensor, str]) -> str:
        place = order.places[tensor]
        if isinstance(place, int):
            return f"MAMDEPLOY_AT({c_type(tensor.dtype)}, {place})"
        return names[place] if place.data is None else self._constants.pointer(place.data.astype(place.dtype))


def _argument(tensor: Tensor, plan: Plan) -> Argument:
    grid = plan.grids.get(tensor)
    scale, zero = (np.array([grid.scale, grid.zero], float).tolist()) if grid else (None, None)
    return Argument(tensor.name, tensor.dtype, tuple(map(int, tensor.shape)), scale, zero)


def _account(invocations: Sequence[Invocation]) -> list[Stage]:
    """An array that stages share counts for the first."""
    stages = []
    seen: set[tuple[str, bytes]] = set()
    for each in invocations:
        step, call = each.step, each.call
        arrays = [*arrays_in(call.parameters), *(tensor.data for tensor in step.inputs if tensor.data is not None)]
        sizes = {(array.dtype.name, array.tobytes()): array.nbytes for array in arrays}
        constant_bytes = sum(size for key, size in sizes.items() if key not in seen)
        seen.update(sizes)
        counts = constant_bytes, each.live_bytes, _products(step), call.instructions
        stages.append(Stage(step.name, call.kernel, call.encoding, *map(int, counts)))
    return stages


def _products(step: Step) -> int:
    match step:
        case steps.FullyConnected() | steps.BinaryDense():
            return step.y.size * step.x.shape[1]
        case steps.Convolution():
            return step.y.size * int(step.weight[0].size)
        case steps.BinaryConvolution():
            batch, *sizes, _ = step.x.shape
            positions = math.prod(step.window.output_size(axis, size) or 0 for axis, size in enumerate(sizes))
            return batch * positions * int(step.signs.size)
    return 0
