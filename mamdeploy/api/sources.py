"""A model as the user names it: its file, its graph and its samples."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import onnx
import onnx_ir as ir

from mamdeploy.api.catalogue import locate
from mamdeploy.data import DataSource, Samples, load_samples
from mamdeploy.errors import ModelError, UsageError
from mamdeploy.recognize import external_files, load_model
from mamdeploy.runtime.generate import Shapes, generate_samples
from mamdeploy.runtime.runner import Runner, input_specs

ModelSource: TypeAlias = str | os.PathLike[str] | onnx.ModelProto


@dataclass(frozen=True)
class Source:
    name: str
    # What a runtime gets: the user's own file or bytes, free of our rewrites.
    file: Path | bytes
    model: ir.Model
    own_data: Path | None = None

    @classmethod
    def open(cls, model: ModelSource) -> Source:
        if isinstance(model, onnx.ModelProto):
            return cls("the model", model.SerializeToString(), load_model(model))
        if not isinstance(model, str | os.PathLike):
            raise UsageError(f"a model is a path, a zoo name or an onnx.ModelProto, not {type(model).__name__}")
        path, data = locate(model)
        return cls(os.fspath(model), path, load_model(path), data)

    @property
    def files(self) -> set[Path]:
        return {self.file, *external_files(self.model)} if isinstance(self.file, Path) else set()

    @property
    def bytes(self) -> int:
        return sum(file.stat().st_size for file in self.files) if isinstance(self.file, Path) else len(self.file)

    def read_samples(self, data: DataSource | None, *, finite: bool = True) -> Samples | None:
        """The user's data, else the zoo's, else None."""
        data = self.own_data if data is None else data
        return None if data is None else load_samples(data, input_specs(self.model), finite=finite)

    def samples(self, data: DataSource | None, shapes: Shapes | None, count: int, at_least: int = 1) -> Samples:
        """Real samples if there are any, else about `count` generated ones."""
        if shapes and data is not None:
            raise UsageError("give either data or shapes: the data already fixes every axis")
        return (None if shapes else self.read_samples(data)) or generate_samples(self.model, count, shapes, at_least)

    def runner(self) -> Runner:
        """The model as it is: in onnxruntime or, for an opset newer than that reads, in ONNX's evaluator."""
        try:
            return Runner.onnxruntime(self.file, self.model, self.name)
        except ModelError as error:
            if not any(cause in str(error) for cause in ("official released onnx opset", "IR version")):
                raise
        return Runner.reference(self.file, self.model, self.name)


def data_files(data: DataSource | None) -> list[Path]:
    return [Path(data)] if isinstance(data, str | os.PathLike) else []
