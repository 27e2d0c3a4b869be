"""Watching a model's layers while samples stream through it. Layers are named by position in `find_prunable`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import onnx_ir as ir

from mamdeploy.compress.targets import Prunable, find_prunable
from mamdeploy.data import Samples
from mamdeploy.errors import DataError
from mamdeploy.graph import Array, tidy
from mamdeploy.runtime.runner import Runner, smallest_batch

# Told a stage's name, and how many of its steps are done out of how many.
Progress: TypeAlias = Callable[[str, int, int], None]


def can_watch(model: ir.Model, placed: Prunable) -> bool:
    """A value inside an If or a Loop cannot be made an output."""
    return placed.nodes[0].graph is model.graph


def whole_batches(runner: Runner, samples: Samples) -> Samples:
    """Without those left over by a fixed batch. Too few for one are repeated."""
    size = smallest_batch(runner.inputs, samples)
    count = max(size, len(samples) - len(samples) % size)
    return samples.take(slice(count) if count <= len(samples) else np.arange(count) % len(samples))


def runnable(runner: Runner, samples: Samples) -> Samples:
    """All, unless the model mixes the samples of its fixed batch, as a dynamic quantiser does: then whole batches."""
    whole = whole_batches(runner, samples)
    if len(whole) != len(samples):
        try:
            runner.run(samples.take(slice(len(whole), None)) if len(whole) < len(samples) else samples)
        except DataError:
            return whole
    return samples


@dataclass(frozen=True)
class Probe:
    # Makes a graph runnable, and leaves it as it is.
    load: Callable[[ir.Model], Runner]
    progress: Progress | None = None

    def report(self, stage: str, done: int, total: int) -> None:
        if self.progress:
            self.progress(stage, done, total)

    def inputs(self, model: ir.Model, indices: Sequence[int]) -> Runner:
        """A runner whose outputs are the inputs of these layers."""
        copy = model.clone()
        layers = find_prunable(copy)
        return self._watching(copy, [layers[index].x for index in indices])

    def values(self, model: ir.Model, values: Sequence[ir.Value]) -> Runner:
        """A runner whose outputs are these values of the main graph, whose names must be unique."""
        copy = model.clone()
        named = ir.convenience.create_value_mapping(copy.graph)
        return self._watching(copy, [named[str(value.name)] for value in values])

    def around(self, model: ir.Model, index: int) -> Runner:
        """A runner whose outputs are a layer's input, and its output before any ReLU."""
        copy = model.clone()
        placed = find_prunable(copy)[index]
        last = [node for node in placed.nodes if node.op_type != "Relu"][-1]
        if "relu" in last.attributes:
            last.attributes["relu"] = ir.AttrInt64("relu", 0)
        return self._watching(copy, [placed.x, last.outputs[0]])

    def stream(self, runner: Runner, samples: Samples, stage: str | None = None) -> Iterator[list[Array]]:
        """The runner's outputs batch by batch, each as `[rows, channels]`."""
        # Inside a model, the padding of a short batch cannot be told from samples.
        samples, done = whole_batches(runner, samples), 0
        for batch in samples.batches(runner.batch_size(samples)):
            arrays = [array.reshape(-1, array.shape[-1]) for array in runner.run_once(batch).values()]
            if not all(np.isfinite(array).all() for array in arrays):
                raise DataError("on this data, a layer of the model gets or gives NaN or infinity")
            yield arrays
            done += len(batch)
            if stage:
                self.report(stage, done, len(samples))

    def _watching(self, copy: ir.Model, values: Sequence[ir.Value]) -> Runner:
        # Not through Identity nodes, whose removal onnxruntime can get wrong.
        distinct = list(dict.fromkeys(values))
        for value in distinct:
            value.dtype = ir.DataType.FLOAT
        copy.graph.outputs.clear()
        copy.graph.outputs.extend(distinct)
        tidy(copy)
        runner, positions = self.load(copy), [distinct.index(value) for value in values]

        def execute(feeds: Mapping[str, Array]) -> list[Array]:
            results = runner.execute(feeds)
            return [results[position] for position in positions]

        return replace(runner, outputs=[f"watched{number}" for number in range(len(values))], execute=execute)
