"""An export that is stopped, or runs out of disk, leaves the earlier output whole and nothing else."""

import os
import signal
import subprocess
import sys

import pytest
from support import floats, saved, spelled_mam

_SIGNAL = """
from mamdeploy.api import onnx_export
onnx_export.verify = lambda *arguments, **options: signal.raise_signal({})
"""
_FULL_DISK = "resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))"


@pytest.fixture
def run_after(rng, tmp_path):
    saved(spelled_mam(floats(rng, 40, 70), floats(rng, 40)), tmp_path / "m.onnx")
    (tmp_path / "out.onnx").write_text("earlier")

    def run(setup, command):
        script = f"import resource, signal\n{setup}\nfrom mamdeploy.cli import main\nmain({command.split()})"
        environment = {**os.environ, "TMPDIR": str(tmp_path)}
        child = subprocess.run(
            [sys.executable, "-B", "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert "Traceback" not in child.stderr
        assert (tmp_path / "out.onnx").read_text() == "earlier"
        assert not list(tmp_path.glob("*mamdeploy*"))
        return child

    return run


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal(number, run_after):
    setup = f"signal.signal({number:d}, signal.SIG_DFL)" + _SIGNAL.format(int(number))
    assert run_after(setup, "export m.onnx -o out.onnx").returncode == 128 + number


@pytest.mark.parametrize(
    ("command", "blamed"), [("export m.onnx -o out.onnx", "out.onnx"), ("benchmark m.onnx", "a temporary file")]
)
def test_a_full_disk(command, blamed, run_after):
    child = run_after(_FULL_DISK, command)
    assert child.returncode == 1
    assert f"cannot write {blamed}" in child.stderr
