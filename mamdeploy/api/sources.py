"""A model as the user names it: its file, its graph and its samples."""

from __future__ import annotations

import os
import shutil
import tempfile
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias

import onnx
import onnx_ir as ir

from mamdeploy.api.artifacts import Artifact
from mamdeploy.api.catalogue import locate
from mamdeploy.api.probing import probe
from mamdeploy.api.real_data import read_quantizing
from mamdeploy.api.tflite_source import TfliteOrigin
from mamdeploy.builders.images import with_image_front
from mamdeploy.data import DataSource, Samples
from mamdeploy.errors import ModelError, UsageError
from mamdeploy.files import temporary_writes
from mamdeploy.graph import initializer_tensors
from mamdeploy.images.preprocessing import ImageInput, Preprocessing
from mamdeploy.ops.ports import port_grids
from mamdeploy.recognize import external_files, load_model
from mamdeploy.recognize.loading import SourceTensors, source_tensors
from mamdeploy.recognize.qonnx import was_lowered
from mamdeploy.recognize.reading import read
from mamdeploy.recognize.tflite import read_tflite
from mamdeploy.runtime.generate import Shapes, generate_samples, scaled_to_exercise
from mamdeploy.runtime.runner import Runner
from mamdeploy.runtime.steps import quantizes
from mamdeploy.runtime.stepwise import Stepper, can_step
from mamdeploy.runtime.tapping import save_lightly, seed
from mamdeploy.runtime.tflite import is_tflite
from mamdeploy.writers import write_onnx

ModelSource: TypeAlias = str | os.PathLike[str] | onnx.ModelProto

# How many inputs to generate for a check.
CHECKED_SAMPLES = 48
_LARGE_MODEL_WEIGHTS = 1 << 24
# A threshold that is one step off shows in few samples, so a quantised model gets so many times more.
_MORE_FOR_STEPS = 8


class _Scratch:
    """A temporary folder that lasts as long as this object."""

    def __init__(self) -> None:
        self._folder: Path | None = None

    def path(self, name: str) -> Path:
        if self._folder is None:
            self._folder = Path(tempfile.mkdtemp(prefix="mamdeploy-"))
            weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)
        return self._folder / name


@dataclass(frozen=True)
class Source(Artifact):
    """Later stages rewrite `model` in place. The other fields go on describing it as it was loaded.

    `file` is the user's model, free of our rewrites unless it holds QONNX ops, which no runtime can run.
    For a TFLite file, it is the translation to ONNX.
    """

    weights: int
    tensors: SourceTensors
    # How to feed the model; it cannot run.
    interface: Runner
    _original: Path
    _scratch: _Scratch
    tflite: TfliteOrigin | None = None

    @classmethod
    def open(cls, model: ModelSource) -> Source:
        scratch = _Scratch()
        if isinstance(model, onnx.ModelProto):
            name, loaded, data, files = "the model", load_model(model), None, set()
            with temporary_writes():
                original = scratch.path("original.onnx")
                if _weights(loaded) > _LARGE_MODEL_WEIGHTS:
                    save_lightly(read(model), original)
                else:
                    original.write_bytes(model.SerializeToString())
        elif isinstance(model, str | os.PathLike):
            original, data = locate(model)
            if is_tflite(original):
                return cls._open_tflite(original)
            name, loaded = os.fspath(model), load_model(original)
            files = {original, *external_files(loaded)}
        else:
            raise UsageError(f"a model is a path, a zoo name or an onnx.ModelProto, not {type(model).__name__}")
        size = sum(file.stat().st_size for file in files or original.parent.iterdir())
        file = original
        if was_lowered(loaded):
            with temporary_writes():
                file = scratch.path("lowered.onnx")
                write_onnx(loaded, file)
        facts = _weights(loaded), source_tensors(loaded), Runner.interface(loaded, name)
        return cls(name, file, loaded, data, files, size, *facts, original, scratch)

    @classmethod
    def _open_tflite(cls, path: Path) -> Source:
        translation = read_tflite(path)
        try:
            source = cls.open(translation.model)
        except ModelError as error:
            raise ModelError(str(error).replace("the model", str(path), 1)) from error
        interface = replace(source.interface, name=str(path))
        origin = TfliteOrigin(path, translation, source.file, interface)
        size = path.stat().st_size
        return replace(source, name=str(path), files={path}, bytes=size, interface=interface, tflite=origin)

    def with_decoder(self, settings: Preprocessing) -> Source:
        """The same model, taking the bytes of an image."""
        with temporary_writes():
            file = self._scratch.path("decoding.onnx")
            write_onnx(with_image_front(self.model, ImageInput.of(self.interface.inputs, settings)), file)
        source = Source.open(file)
        interface = replace(source.interface, name=self.name)
        return replace(source, name=self.name, interface=interface, _scratch=self._scratch)

    @property
    def is_onnx(self) -> bool:
        """Whether `file` is the user's own, and no translation."""
        return self.tflite is None and self.file == self._original

    def read_samples(self, data: DataSource | None, *, finite: bool = True) -> Samples | None:
        return read_quantizing(self, data, port_grids(self.model), finite=finite)

    def _generate(self, shapes: Shapes | None, count: int, at_least: int) -> Samples:
        """More for a quantised model."""
        steps = [node.outputs[0] for node in self.model.graph if quantizes(node)]
        first = next((str(v.name) for v in steps if self.file != self._original or self.tensors.holds(v)), None)
        if first is None:
            return generate_samples(self.model, count, shapes, at_least)
        samples = generate_samples(self.model, count * _MORE_FOR_STEPS, shapes, at_least)
        return scaled_to_exercise(samples, probe(self.file, self.interface, [first]), first)

    def runner(self) -> Runner:
        """Runs `file` as it is, random nodes included."""
        return probe(self.file, replace(self.interface, is_random=False))

    def reference(self, taps: Sequence[str] = (), *, optimize: bool = True) -> Runner:
        """Runs the user's model with as little of ours as possible, and also gives its tensors named in `taps`."""
        if self.file != self._original and can_step(model := read(self._original)):
            seed(model)
            outputs = list(dict.fromkeys([*self.interface.outputs, *taps]))
            return replace(self.interface, outputs=outputs, execute=Stepper(model, outputs, self.name))
        # onnxruntime's fused integer kernels round otherwise, and on some CPUs they saturate.
        return probe(self.file, self.interface, taps, optimize=optimize and self.tflite is None)


def _weights(model: ir.Model) -> int:
    return sum(tensor.size for tensor in initializer_tensors(model))


def data_files(data: DataSource | None) -> list[Path]:
    return [Path(data)] if isinstance(data, str | os.PathLike) else []
