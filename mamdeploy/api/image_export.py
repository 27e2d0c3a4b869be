"""Exporting a model so that it takes JPEG or PNG bytes."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx_ir as ir

from mamdeploy.api.sources import Source
from mamdeploy.builders.images import LEVELS, RGB, image_front, with_image_front
from mamdeploy.data import DataSource
from mamdeploy.errors import ModelError, UsageError, VerificationError
from mamdeploy.graph import BASE_IR_VERSION, BASE_OPSET, Array
from mamdeploy.images.decoding import GRAPH_FORMATS, JPEG_START, PNG_START, decode, for_graph
from mamdeploy.images.folder import ImageFolder, read_file
from mamdeploy.images.generated import KINDS, generate_images
from mamdeploy.images.preprocessing import UNIT_SCALE, ImageInput, Preprocessing
from mamdeploy.runtime.compare import describe_difference, differing
from mamdeploy.runtime.library import extensions_path
from mamdeploy.runtime.runner import Runner, executor, input_specs, takes_images
from mamdeploy.runtime.tapping import tap
from mamdeploy.writers import write_onnx

_CHECKED_FILES = 32
# In levels of 255. Resizing rounds once for each axis, and two JPEG decoders round their colours differently.
_RESIZING_TOLERANCE = 2
_DECODING_TOLERANCE = 3


@dataclass(frozen=True)
class ImagesReport:
    preprocessing: Preprocessing
    generated_images: int
    real_images: int
    # Between the file's pixels and Pillow's at the model's input, in levels of 255.
    largest_difference: int
    mean_difference: float


@dataclass(frozen=True)
class ImageExport:
    """What an export does about images: it may put a decoder in front, and records how a folder was prepared."""

    target: ImageInput | None
    # The user's data. A folder now has the settings that the file will have.
    data: DataSource | None

    @classmethod
    def of(cls, images: bool | Preprocessing, source: Source, data: DataSource | None, format: str) -> ImageExport:
        folder, inputs = ImageFolder.of(data), input_specs(source.model)
        if not images:
            record_preprocessing(source, data)
            return cls(None, data)
        if format != "onnx":
            raise UsageError(f"--images needs an op of onnxruntime-extensions, which --format {format} cannot hold")
        if takes_images(source.model):
            raise UsageError(f"{source.name} already takes images; leave out --images")
        extensions_path()
        given, folders = Preprocessing() if images is True else images, folder.preprocessing if folder else None
        if not isinstance(given, Preprocessing):
            raise UsageError(f"images is True or a Preprocessing, not {type(given).__name__}")
        if folders and given.over(folders) != folders.over(given):
            raise UsageError("the folder and the export state different preprocessing; state it once")
        settings = source.preprocessing(given.over(folders))
        if settings.scale is None and all(np.dtype(spec.dtype).kind == "f" for spec in inputs):
            settings = replace(settings, scale=UNIT_SCALE)
        target = ImageInput.of(inputs, settings)
        if (batch := target.spec.fixed_batch) not in (None, 1):
            raise ModelError(f"--images feeds one image at a time, but {source.name} takes exactly {batch}")
        return cls(target, ImageFolder(folder.path, settings) if folder else data)

    def rewrite(self, draft: Path, model: ir.Model, verified: Runner) -> ImagesReport | None:
        """Put the decoder in front of `model` in `draft`, where `verified` ran it without one."""
        if (target := self.target) is None:
            return None
        for file in draft.parent.iterdir():
            file.unlink()
        whole = with_image_front(model, target)
        write_onnx(whole, draft)
        written, front = Runner.onnxruntime(draft, whole, "the exported model"), _Front(target)
        generated = {f"generated image {n}": x for n, x in enumerate(generate_images(2 * len(KINDS)))}
        real, apart = self._files(), []
        for name, content in (generated | real).items():
            prepared, difference = front.checked(content, name, is_generated=name in generated)
            apart.append((difference.max(), difference.mean()))
            expected = verified.call({target.spec.name: prepared})
            for output, actual in written.call({target.spec.name: np.frombuffer(content, np.uint8)}).items():
                fault = describe_difference(expected[output], actual, differing(expected[output], actual))
                if fault and not verified.is_random:
                    raise _wrong(name, f"output {output!r} {fault}")
        largest, means = np.transpose(apart)
        return ImagesReport(target.preprocessing, len(generated), len(real), int(largest.max()), float(means.mean()))

    def _files(self) -> dict[str, bytes]:
        """Some of the user's JPEG and PNG files, evenly spaced."""
        folder = ImageFolder.of(self.data)
        files = folder.files() if folder else []
        contents = {os.fspath(file): read_file(file) for file in files[:: -(-len(files) // _CHECKED_FILES) or 1]}
        return {name: for_graph(x, name) for name, x in contents.items() if x.startswith((JPEG_START, PNG_START))}


def record_preprocessing(source: Source, data: DataSource | None) -> None:
    """If `data` is a folder, state in the model's metadata how its images were prepared."""
    if (folder := ImageFolder.of(data)) and not takes_images(source.model):
        source.model.metadata_props.update(source.preprocessing(folder.preprocessing).metadata())


class _Front:
    """Runs the graph's preprocessing alone."""

    def __init__(self, target: ImageInput) -> None:
        model = ir.Model(image_front(target, BASE_OPSET), ir_version=BASE_IR_VERSION)
        tap(model, [RGB, LEVELS], {})
        self._target, self._execute = target, executor(ir.to_proto(model).SerializeToString(), "the preprocessing")

    def checked(self, content: bytes, name: str, is_generated: bool) -> tuple[Array, Array]:
        """The model's input, and how far each of its pixels is from Pillow's."""
        target, image = self._target, decode(content, name, GRAPH_FORMATS)
        prepared, rgb, flat = self._execute({target.spec.name: np.frombuffer(content, np.uint8)})
        levels = flat.reshape(-1, target.height, target.width)
        difference = np.abs(levels - target.levels(image))
        if not is_generated and content.startswith(JPEG_START):
            # JPEG leaves it to the decoder how to enlarge subsampled colour, so only the later steps must agree.
            image.frombytes(rgb.tobytes())
            fault = np.abs(levels - target.levels(image)).max() > _RESIZING_TOLERANCE
        else:
            fault = difference.max() > _RESIZING_TOLERANCE + _DECODING_TOLERANCE
        if fault:
            raise _wrong(name, f"its pixels differ from Pillow's by up to {difference.max()} levels")
        if not np.array_equal(prepared[0], target.values(levels)):
            raise _wrong(name, "its pixels are scaled or arranged wrongly")
        return prepared, difference


def _wrong(image: str, fault: str) -> VerificationError:
    return VerificationError(f"the export is wrong on {image}: {fault}; nothing was written")
