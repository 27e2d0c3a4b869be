"""Writing a graph as a verified ONNX file, which is also what C and TFLite are held to."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

from mamdeploy.api import drafts
from mamdeploy.api.barriers import with_barriers
from mamdeploy.api.conformance import agreement
from mamdeploy.api.drafts import Footprint
from mamdeploy.api.probing import probe
from mamdeploy.api.segments import find_cuts, source_for
from mamdeploy.api.sources import Source
from mamdeploy.api.tflite_source import SourceCheck
from mamdeploy.api.ties import Ties
from mamdeploy.api.verification import affordable, verify
from mamdeploy.data import Samples
from mamdeploy.files import temporary_path
from mamdeploy.runtime.compare import Classes, Comparison
from mamdeploy.runtime.runner import Runner
from mamdeploy.writers import write_onnx

_NAME = "the exported model"


@dataclass(frozen=True)
class Written:
    """What was written, against the source."""

    after: Footprint
    verification: Comparison
    tflite_source: SourceCheck | None


@dataclass(frozen=True)
class Job:
    # Its `model` is the graph to write.
    source: Source
    samples: Samples
    lossless: bool

    @property
    def few(self) -> Samples:
        return affordable(self.source, self.samples)

    @property
    def measured(self) -> Samples:
        """A loss is measured on all real samples."""
        return self.few if self.lossless or self.samples.generated else self.samples

    def write_onnx(self, path: Path, *, portable: bool) -> tuple[Written, Runner]:
        verification = self._write(path, portable)
        runner = Runner.onnxruntime(path, self.source.model, _NAME)
        after = Footprint(drafts.written_bytes(path), drafts.latency(runner, self.samples))
        return self.written(after, runner, verification), runner

    def twin(self) -> Twin:
        with temporary_path() as path:
            verification = self._write(path, portable=False)
            # onnxruntime would fuse quantisers into kernels that round otherwise, or move them.
            runner = probe(path, Runner.interface(self.source.model, _NAME), optimize=False)
        return Twin(runner, Ties(self.source.model), verification)

    def written(self, after: Footprint, runner: Runner, verification: Comparison) -> Written:
        """A TFLite source was checked op by op. This also measures what the ops' roundings add up to."""
        if self.source.tflite is None:
            return Written(after, verification, None)
        check = self.source.tflite.compare(runner, self.measured, Classes.find(self.source.model, self.measured))
        if self.lossless:
            check = replace(check, comparison=check.comparison.as_near_ties())
        return Written(after, check.comparison, check)

    def against_source(self, runner: Runner) -> Comparison:
        source, samples, names = self.source, self.measured, self.source.interface.outputs
        tapped = source_for(source, find_cuts(source)) if self.lossless else source.reference()
        reference = replace(tapped, outputs=names, execute=lambda feeds: tapped.execute(feeds)[: len(names)])
        return agreement(reference, runner, samples, Classes.find(source.model, samples)).comparison

    def once_equal(self, runner: Runner, twin: Twin) -> Comparison:
        """`runner` against the source, once it is known to equal `twin` but for near ties."""
        return self.against_source(runner).as_near_ties() if self.lossless else twin.verification

    def _write(self, path: Path, portable: bool) -> Comparison:
        write_onnx(with_barriers(self.source.model), path, portable=portable)
        return verify(self.source, path, self.samples, lossless=self.lossless, portable=portable)


@dataclass(frozen=True)
class Twin:
    """The graph's own arithmetic, verified against the source."""

    runner: Runner
    ties: Ties
    verification: Comparison
