"""Anything that can be run: an ONNX model, a TFLite file or a C folder."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_ir as ir

from mamdeploy.data import DataSource, Samples, load_encoded, load_images, load_samples
from mamdeploy.errors import UsageError
from mamdeploy.graph import TensorSpec, dims
from mamdeploy.images.folder import ImageFolder
from mamdeploy.images.preprocessing import UNIT_SCALE, Preprocessing
from mamdeploy.runtime.generate import Shapes, generate_samples, in_shapes
from mamdeploy.runtime.runner import Runner, input_specs, takes_images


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
        if data is None:
            return None
        inputs, folder = input_specs(self.model), ImageFolder.of(data)
        if takes_images(self.model):
            if folder and self.preprocessing(folder.preprocessing) != self.preprocessing(Preprocessing()):
                raise UsageError(f"{self.name} prepares its images itself, and not as these options say")
            return load_encoded(data, inputs[0], self._scores())
        if folder:
            return load_images(
                ImageFolder(folder.path, self.preprocessing(folder.preprocessing)), inputs, self._scores()
            )
        return load_samples(data, inputs, finite=finite)

    def preprocessing(self, given: Preprocessing) -> Preprocessing:
        """What the user gives, over what the file states. The zoo's models all take pixel / 255."""
        zoo = Preprocessing(scale=UNIT_SCALE) if self.own_data else None
        return given.over(Preprocessing.from_metadata(self.model.metadata_props) or zoo)

    def _scores(self) -> int | None:
        """How many values the first output has for a sample, if they lie along one axis."""
        sizes = [size for size in (dims(self.model.graph.outputs[0]) or ())[1:] if size != 1]
        return sizes[0] if len(sizes) == 1 and isinstance(sizes[0], int) else None

    def samples(self, data: DataSource | None, shapes: Shapes | None, count: int, at_least: int = 1) -> Samples:
        """Real samples if there are any, else about `count` generated ones."""
        if (samples := self.read_samples(data)) is None:
            return self._generate(shapes, count, at_least)
        return in_shapes(samples, self.model, shapes) if shapes else samples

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
