"""Small exports, and the programs that build them."""

import shutil
import subprocess

import numpy as np
import pytest

from mamdeploy.writers.c import Golden, Vectors, add_self_test, write_c
from mamdeploy.writers.plan import steps
from mamdeploy.writers.plan.steps import Grid, Plan, Tensor

WARNINGS = ["-Wall", "-Wextra", "-pedantic", "-Wshadow", "-Wconversion", "-Werror"]
CORTEX_M0 = ["-mthumb", "-mcpu=cortex-m0"]


def run(program, *arguments, cwd=None, status=0):
    """What it printed. Skips the test if the program is missing."""
    if not shutil.which(program):
        pytest.skip(f"needs {program}")
    done = subprocess.run([program, *map(str, arguments)], cwd=cwd, capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def export(folder, prefix="net", *, names=("x", "y", "layer"), error=0.0, integer_error=0, tolerance=0.0):
    """A scale and a shift for each of four columns, with both entries. The errors spoil the golden outputs."""
    x_name, y_name, layer = names
    x, y = Tensor(x_name, "float32", (1, 4)), Tensor(y_name, "float32", (1, 4))
    scaled, gains = Tensor(layer, "float32", (1, 4)), np.float32([[1, 2, 3, 4]])
    multiply = steps.Elementwise(layer, x, scaled, Tensor(layer, "float32", (1, 4), gains), "mul")
    plan = Plan([x], [y], [multiply, steps.Clip(layer, scaled, y, 0, np.inf)])
    q, r = Tensor(x_name, "int32", (1, 4)), Tensor(y_name, "int32", (1, 4))
    rescale = steps.Rescale(layer, q, r, np.int32(gains[0]), np.zeros(4, np.int64), 0)
    integer = Plan([q], [r], [rescale], {q: Grid(1 / 3, -7), r: Grid(1 / 3, 0.5)}, [layer])
    samples = np.float32([[[1, -2, 3, 4]], [[np.nan, np.inf, 0.5, 25]]])
    levels = np.int32([[[1, -2, 3, 4]]])
    golden = Golden(
        Vectors([samples], [np.maximum(samples * gains, 0) + np.float32([0, 0, 0, error])], tolerance),
        Vectors([levels], [levels * gains + [0, 0, 0, integer_error]]),
    )
    folder.mkdir(exist_ok=True)
    return add_self_test(folder, write_c(plan, folder, prefix=prefix, integer=integer), golden)
