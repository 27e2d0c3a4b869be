"""Runs plans as C, on the host and in the emulators."""

import importlib.util
import shutil
import tempfile
from pathlib import Path

import pytest

from mamdeploy import targets
from mamdeploy.runtime.mcu import open_device
from mamdeploy.writers.c import write_c


def missing_tool(target, compiler=None):
    """Why the target cannot run here, or None."""
    programs = [compiler] if compiler else []
    packages = []
    if target == "host":
        programs = programs or ["cc"]
    else:
        packages = [] if compiler else ["ziglang"]
        if targets.TARGETS[target].helium:
            programs.append("qemu-system-arm")
        else:
            packages.append("unicorn")
    missing = [name for name in programs if not shutil.which(name)]
    missing += [name for name in packages if not importlib.util.find_spec(name)]
    return f"{target} needs {' and '.join(missing)}" if missing else None


def require(target, compiler=None):
    if reason := missing_tool(target, compiler):
        pytest.skip(reason)


# Names, for `pytest.mark.parametrize`. The helpers skip a target whose tools are missing.
TARGETS = list(targets.TARGETS)
EMULATED = [name for name in TARGETS if name != "host"]


def run_folder(folder, inputs, target, *, integer=False, compiler=None):
    """A `Result` for each sample, which is a sequence of the entry's inputs. The host runs under ASan and UBSan."""
    require(target, compiler)
    options = dict(integer=integer, compiler=compiler, sanitize=target == "host")
    with open_device(Path(folder), targets.TARGETS[target], **options) as device:
        return [device.run(sample) for sample in inputs]


def run_plan(plan, inputs, target, *, tuned_for=None, choose=None, compiler=None):
    """`run_folder` on the plan, with the encodings that suit `tuned_for`, or else `target`."""
    require(target, compiler)
    options = {} if choose is None else {"choose": choose}
    with tempfile.TemporaryDirectory() as folder:
        write_c(plan, Path(folder), prefix="model", target=targets.TARGETS[tuned_for or target], **options)
        return run_folder(folder, inputs, target, compiler=compiler)
