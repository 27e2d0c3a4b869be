"""Anything that can be run: an ONNX model, a TFLite file or a C folder."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_ir as ir

from mamdeploy.data import DataSource, Samples, load_samples
from mamdeploy.errors import UsageError
from mamdeploy.graph import TensorSpec
from mamdeploy.runtime.generate import Shapes, generate_samples
from mamdeploy.runtime.runner import Runner, input_specs


@dataclass(frozen=True)
class Artifact(ABC):
    name: str
    # What a runtime gets.
    file: Path
    model: ir.Model
    own_data: Path | None
    # The user's files, which must never be overwritten, and the model's size.
    files: set[Path]
    bytes: int

    def read_samples(self, data: DataSource | None, *, finite: bool = True) -> Samples | None:
        """The user's data, else the zoo's, else None."""
        data = self.own_data if data is None else data
        return None if data is None else load_samples(data, input_specs(self.model), finite=finite)

    def samples(self, data: DataSource | None, shapes: Shapes | None, count: int, at_least: int = 1) -> Samples:
        """Real samples if there are any, else about `count` generated ones."""
        if shapes and data is not None:
            raise UsageError("give either data or shapes: the data already fixes every axis")
        if not shapes and (samples := self.read_samples(data)):
            return samples
        return self._generate(shapes, count, at_least)

    def _generate(self, shapes: Shapes | None, count: int, at_least: int) -> Samples:
        return generate_samples(self.model, count, shapes, at_least)

    @abstractmethod
    def runner(self) -> Runner:
        """Runs the model as its users would."""

    def reference(self) -> Runner:
        """Runs it to be compared with another."""
        return self.runner()


@dataclass(frozen=True)
class Opaque(Artifact):
    """One that only its own runtime reads. Its `model` has inputs and outputs, but no nodes."""

    _runner: Runner

    def runner(self) -> Runner:
        return self._runner


def outline(inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]) -> ir.Model:
    def value(spec: TensorSpec) -> ir.Value:
        return ir.val(spec.name, ir.DataType.from_numpy(np.dtype(spec.dtype)), spec.shape)

    return ir.Model(ir.Graph(list(map(value, inputs)), list(map(value, outputs)), nodes=()), ir_version=8)
