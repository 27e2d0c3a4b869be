"""The zoo: trained models that ship with the package, each with sample data."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from mamdeploy.errors import ModelError
from mamdeploy.files import packaged

PREFIX = "zoo:"


@dataclass(frozen=True)
class ZooModel:
    name: str
    description: str
    # In percent, on the data set's whole test split.
    accuracy: float
    # `instructions`, `flash_bytes` and `ram_bytes` of the lossless C export, for one sample.
    cortex_m4: Mapping[str, int]
    credit: str
    path: str
    data: str
    bytes: int


@dataclass(frozen=True)
class ZooReport:
    models: Sequence[ZooModel]


def zoo() -> ZooReport:
    """The models that `zoo:NAME` can name."""
    index = packaged("models/zoo.json")
    models = []
    for name, card in json.loads(index.read_bytes()).items():
        path, data = index.with_name(f"{name}.onnx"), index.with_name(card.pop("data"))
        models.append(ZooModel(PREFIX + name, **card, path=str(path), data=str(data), bytes=path.stat().st_size))
    return ZooReport(models)


def locate(model: str | os.PathLike[str]) -> tuple[Path, Path | None]:
    """The file behind a path or a `zoo:NAME`, and the data that comes with it."""
    if not (isinstance(model, str) and model.startswith(PREFIX)):
        return Path(model), None
    models = {entry.name: entry for entry in zoo().models}
    if model not in models:
        raise ModelError(f"there is no {model}; the zoo has {', '.join(models)}")
    return Path(models[model].path), Path(models[model].data)
