import functools
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from portability.cases import CASES, Case

import mamdeploy
from mamdeploy.writers import write_onnx


@dataclass(frozen=True)
class Written:
    case: Case
    default: Path
    portable: Path
    # What our kernels give for each call.
    expected: list[np.ndarray]

    def check(self, run):
        self.case.check([run(feeds) for feeds in self.case.calls], self.expected)


@pytest.fixture(scope="session")
def written(tmp_path_factory):
    """A case's files, by its name."""
    folder = tmp_path_factory.mktemp("portability")

    @functools.cache
    def write(name):
        case = CASES[name](np.random.default_rng(zlib.crc32(name.encode())))
        default, portable = folder / f"{name}.onnx", folder / f"{name}.portable.onnx"
        write_onnx(case.model, default)
        write_onnx(case.model, portable, portable=True)
        session = mamdeploy.session(default)
        return Written(case, default, portable, [session.run(None, feeds)[0] for feeds in case.calls])

    return write
