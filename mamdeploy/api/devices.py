"""A C folder on the host, in an emulator or on a board: running it, and what that costs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from mamdeploy.api.artifacts import Opaque, outline
from mamdeploy.data import Samples
from mamdeploy.errors import ModelError, UsageError
from mamdeploy.graph import Array, TensorSpec
from mamdeploy.manifest import Argument, Entry, Manifest
from mamdeploy.runtime.mcu import Build, Device, IntegerOnly, open_build
from mamdeploy.runtime.mcu.device import byte_size, estimated_instructions
from mamdeploy.runtime.runner import Runner
from mamdeploy.targets import HOST, Target, find_target

# Zero inputs are skipped, so costs are means: over so many calls, or as many as so many instructions allow.
_MOST_CALLS = 100
_MOST_INSTRUCTIONS = 100_000_000


@dataclass(frozen=True)
class Placement:
    """Where C runs."""

    target: Target = HOST
    port: str | None = None
    compiler: str | None = None

    @classmethod
    def of(cls, target: str | None, port: str | None, compiler: str | None) -> Placement | None:
        if target is None and port is None:
            if compiler is not None:
                raise UsageError("--compiler needs --target")
            return None
        return cls(HOST if target is None else find_target(target), port, compiler)

    def build(self, folder: Path) -> AbstractContextManager[Build]:
        return open_build(folder, self.target, port=self.port, compiler=self.compiler)

    @contextmanager
    def open(self, folder: Path, *, integer: bool = False) -> Iterator[Device]:
        with self.build(folder) as build, build.open(integer=integer) as device:
            yield device


@dataclass(frozen=True)
class LayerCost:
    name: str
    kernel: str
    encoding: str
    # The mean, in the entry's unit; None if it was not run.
    cost: float | None
    # As if the layer were dense.
    products: int
    flash_bytes: int
    # Of the arena, while it runs.
    ram_bytes: int


@dataclass(frozen=True)
class EntryCost:
    """One entry point. What a target cannot measure is None."""

    function: str
    # "instructions", "microseconds" or "ticks": the mean and the most for one call.
    unit: str
    cost: float | None
    most_cost: float | None
    instructions: int | None
    calls: int
    compiler: str | None
    # Code and constants; and the arena, the measured stack and the outputs, beside the inputs.
    flash_bytes: int | None
    ram_bytes: int | None
    code_bytes: int | None
    arena_bytes: int
    stack_bytes: int | None
    input_bytes: int
    layers: Sequence[LayerCost]


def specs(arguments: Sequence[Argument]) -> list[TensorSpec]:
    return [TensorSpec(argument.name, argument.dtype, tuple(argument.shape)) for argument in arguments]


def device_runner(device: Device, name: str) -> Runner:
    entry = device.entry
    return replace(
        _interface(entry, name), execute=lambda feeds: device.run([feeds[x.name] for x in entry.inputs]).outputs
    )


def _interface(entry: Entry, name: str) -> Runner:
    return Runner(name, specs(entry.inputs), [argument.name for argument in entry.outputs], lambda feeds: [])


def folder_artifact(folder: Path, name: str) -> Opaque:
    """It tells only how to feed the folder; a device runs it."""
    manifest = Manifest.read(folder)
    entry, files = manifest.entry, {folder / file for file in manifest.files}
    if not entry.outputs:
        raise ModelError(f"the manifest of {folder} lists no outputs; export the model again")
    model = outline(specs(entry.inputs), specs(entry.outputs))
    size = sum(stage.constant_bytes for stage in entry.stages)
    return Opaque(name, folder, model, None, files, size, _interface(entry, name))


def calls_of(entry: Entry, samples: Samples, most: int) -> list[list[Array]]:
    """The inputs of at most so many calls, evenly spaced, and on the entry's grids if it has any."""
    interface = _interface(entry, "")
    size = interface.batch_size(samples)
    feeds = map(interface.feeds, samples.spread(most * size).batches(size))
    return [[on_grid(argument, feed[argument.name]) for argument in entry.inputs] for feed in feeds]


def on_grid(argument: Argument, x: Array) -> Array:
    if argument.scale is None or argument.zero is None or x.dtype == argument.dtype:
        return x
    limits, steps = np.iinfo(argument.dtype), x / np.asarray(argument.scale) + np.asarray(argument.zero)
    return np.asarray(np.clip(np.rint(steps), limits.min, limits.max), argument.dtype)


def off_grid(argument: Argument, q: Array) -> Array:
    if argument.scale is None or argument.zero is None:
        return q
    return np.asarray((q - np.asarray(argument.zero, np.float64)) * argument.scale, np.float32)


def affordable_calls(entry: Entry) -> int:
    return max(2, min(_MOST_CALLS, _MOST_INSTRUCTIONS // max(estimated_instructions(entry), 1)))


def measure_entry(device: Device, samples: Samples) -> EntryCost:
    entry, footprint = device.entry, device.footprint
    results = [device.run(inputs) for inputs in calls_of(entry, samples, affordable_calls(entry))]
    costs = [result.cost for result in results if result.cost is not None]
    by_stage = [result.stage_costs for result in results if result.stage_costs is not None]
    stack = max((result.stack_bytes for result in results if result.stack_bytes is not None), default=None)
    # A count is exact, but a clock also sees whatever interrupted a call.
    middle = np.mean if device.unit == "instructions" else np.median
    cost = float(middle(costs)) if costs else None
    return EntryCost(
        function=entry.function,
        unit=device.unit,
        cost=cost,
        most_cost=max(costs, default=None),
        instructions=round(cost) if cost is not None and device.unit == "instructions" else None,
        calls=len(results),
        compiler=footprint.compiler if footprint else None,
        flash_bytes=footprint.flash_bytes if footprint else None,
        ram_bytes=None if stack is None else entry.arena_bytes + stack + sum(map(byte_size, entry.outputs)),
        code_bytes=footprint.code_bytes if footprint else None,
        arena_bytes=entry.arena_bytes,
        stack_bytes=stack,
        input_bytes=sum(map(byte_size, entry.inputs)),
        layers=_layer_costs(entry, middle(by_stage, axis=0).tolist() if by_stage else None),
    )


def _layer_costs(entry: Entry, costs: Sequence[float] | None) -> list[LayerCost]:
    return [
        LayerCost(
            x.name, x.kernel, x.encoding, costs[index] if costs else None, x.products, x.constant_bytes, x.live_bytes
        )
        for index, x in enumerate(entry.stages)
    ]


def measure_folder(folder: Path, placement: Placement, samples: Samples) -> list[EntryCost]:
    """The entry that firmware would call: the integer one if there is one. Then the other, unless a board lacks it."""
    costs = []
    with placement.build(folder) as build:
        for integer in (True, False) if build.manifest.integer_entry else (False,):
            with suppress(IntegerOnly), build.open(integer=integer) as device:
                costs.append(measure_entry(device, samples))
    return costs
