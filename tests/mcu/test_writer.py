"""The text that the C writer gives: its constants, names, symbols and warnings."""

import re

import numpy as np
import pytest
from c_builds import CORTEX_M0, WARNINGS, export, run
from mcu_support import run_plan
from plain_steps import SPECIAL, all_cases, integers, side_by_side, tensor

from mamdeploy.errors import ModelError, UsageError
from mamdeploy.files import packaged
from mamdeploy.manifest import Manifest
from mamdeploy.writers.c import c_prefix, write_c
from mamdeploy.writers.c.calls import Call
from mamdeploy.writers.c.choice import preferred
from mamdeploy.writers.c.kernels import Kernels, template
from mamdeploy.writers.plan import steps
from mamdeploy.writers.plan.steps import Plan, Tensor

NAMES = [
    "0",
    "a;b",
    "a/b",
    "a_b",
    "int",
    "*/",
    "/*",
    "??/",
    "end\\",
    "a\n#error b",
    "`|<b>",
    '"${x}@{prefix}',
    "é\0",
    "",
]


def constant(values):
    return Tensor("constant", values.dtype.name, values.shape, values)


def test_constants_keep_every_bit():
    rng = np.random.default_rng(0)
    anything = integers(rng, np.uint32, 300).view(np.float32)
    reals = np.concatenate([np.float32([1 / 3, 1 + 2**-23, 1e-40]), SPECIAL, anything[np.isfinite(anything)]])
    types = np.uint8, np.int8, np.int16, np.int32, np.int64
    rows = [reals[None], *(np.array([[np.iinfo(each).min, np.iinfo(each).max, 1]], each) for each in types)]
    joins = [steps.Concatenate("join", tensor(row), tensor(np.hstack([row, row])), constant(row)) for row in rows]
    plan = Plan([step.x for step in joins], [step.y for step in joins], joins)
    for row, found in zip(rows, run_plan(plan, [rows], "host")[0].outputs, strict=True):
        assert found.tobytes() == row.tobytes() * 2


def test_a_constant_of_rank_0_or_of_one_value_multiplies():
    x, half, y = (Tensor(name, "float32", (3,)) for name in ("x", "half", "y"))
    scalar = Tensor("scalar", "float32", (1,), np.array(0.5, np.float32))
    chain = [
        steps.Elementwise("a", x, half, scalar, "mul"),
        steps.Elementwise("b", half, y, constant(np.float32([6])), "mul"),
    ]
    assert run_plan(Plan([x], [y], chain), [[np.float32([1, 2, 3])]], "host")[0].outputs[0].tolist() == [3, 6, 9]


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_names_stay_text(tmp_path, compiler):
    inputs, outputs = ([Tensor(name, "uint8", (2,)) for name in NAMES] for _ in range(2))
    clips = [steps.Clip(x.name, x, y, 1, 2) for x, y in zip(inputs, outputs, strict=True)]
    plan = Plan(inputs, outputs, clips, omitted=NAMES)
    write_c(plan, tmp_path, prefix="net", integer=plan)
    run(compiler, "-std=c99", *WARNINGS, "-fsyntax-only", tmp_path / "src/net.c")
    assert [argument.name for argument in Manifest.read(tmp_path).entry.inputs] == NAMES
    rows = re.findall(r"^\| `input\d+` \| `[^`|<\n]+` \| `uint8_t` \|", (tmp_path / "README.md").read_text(), re.M)
    assert len(rows) == 2 * len(NAMES)


@pytest.mark.parametrize(
    ("name", "prefix"),
    {
        "Réseau-2.0": "reseau_2_0",
        "3d net": "model_3d_net",
        "__x__y": "x_y",
        "模型": "model",
        "": "model",
        "int": "int_model",
        "stdint": "stdint_model",
        "Arduino": "arduino_model",
        "test": "test_model",
        "a" * 300: "a" * 40,
    }.items(),
)
def test_any_folder_name_gives_a_prefix(name, prefix):
    assert c_prefix(name) == prefix


def test_a_kernels_helper_may_have_the_entry_points_name(tmp_path, monkeypatch):
    include = Kernels.include
    monkeypatch.setattr(Kernels, "include", lambda *given: include(*given).replace("elementwise_row", "net_run"))
    export(tmp_path)
    assert "static void net_run_(" in (tmp_path / "src/net.c").read_text()
    run("gcc", *WARNINGS, "-fsyntax-only", tmp_path / "src/net.c")


def test_two_exports_link_together_from_cpp(tmp_path):
    for prefix in ("first", "second"):
        export(tmp_path / prefix, prefix)
    (tmp_path / "main.cpp").write_text(
        '#include "first.h"\n#include "second.h"\n#include "first.h"\n'
        "static FIRST_ALIGNED unsigned char arena[FIRST_SELF_TEST_BYTES];\n"
        "constexpr int shape[SECOND_INPUT0_RANK] = SECOND_INPUT0_SHAPE;\n"
        'static_assert(shape[1] == SECOND_INPUT0_SIZE && FIRST_INTEGER_INPUT0_SCALE == 1.0f / 3, "");\n'
        'static_assert(1-FIRST_INTEGER_INPUT0_ZERO == 8 && FIRST_INTEGER_OUTPUT0_ZERO == 0.5f, "");\n'
        "int main() { return first_self_test(arena) + second_self_test(arena); }\n"
    )
    run("gcc", "-std=c99", *WARNINGS, "-c", *tmp_path.glob("*/src/*.c"), cwd=tmp_path)
    run("g++", "-std=c++11", *WARNINGS, "-Ifirst/src", "-Isecond/src", "main.cpp", *tmp_path.glob("*.o"), cwd=tmp_path)
    run(tmp_path / "a.out")
    assert run("nm", "-gj", tmp_path / "first.o").split() == ["first_run", "first_run_integer"]


@pytest.fixture(scope="module")
def every_kernel(tmp_path_factory):
    """One file that holds them all, and keeps each from being dropped."""
    folder, kernels = tmp_path_factory.mktemp("kernels"), Kernels()
    names = sorted(path.stem for path in packaged("mcu").glob("*.c"))
    table = ", ".join(f"(void (*)(void)){name}" for name in names)
    code = "".join(kernels.include(f"{name}.c") for name in names) + f"void (*const all[])(void) = {{{table}}};\n"
    (folder / "all.h").touch()
    (folder / "all.c").write_text(template("model.c.in", "all", preamble=template("preamble.h", "all"), code=code))
    return folder / "all.c"


@pytest.mark.parametrize(
    "compiler",
    [
        "gcc",
        "clang",
        "arm-none-eabi-gcc -mcpu=cortex-m0",
        "arm-none-eabi-gcc -mcpu=cortex-m4 -mfloat-abi=hard",
        "clang -target thumbv8.1m.main-none-eabihf -mcpu=cortex-m55 -ffreestanding",
    ],
)
def test_all_kernels_share_one_file_without_warnings(every_kernel, compiler):
    run(*compiler.split(), "-std=c99", *WARNINGS, "-fsyntax-only", every_kernel)


@pytest.mark.parametrize("compiler", ["gcc -O2", "clang -Os"])
def test_no_kernel_needs_libc_or_a_mutable_global(every_kernel, compiler):
    run(*compiler.split(), "-fno-pic", "-fno-stack-protector", *WARNINGS, "-c", every_kernel, cwd=every_kernel.parent)
    symbols = [line.split()[:2] for line in run("nm", "-P", every_kernel.with_suffix(".o")).splitlines()]
    assert [name for name, kind in symbols if kind not in "tTrR"] == []


def test_copies_do_not_become_memcpy(tmp_path):
    copies = [each for each in all_cases() if isinstance(each.step, steps.Reshape | steps.Concatenate)]
    write_c(side_by_side(copies), tmp_path, prefix="net")
    run("arm-none-eabi-gcc", *CORTEX_M0, "-O3", "-c", "src/net.c", cwd=tmp_path)
    assert run("arm-none-eabi-nm", "-u", tmp_path / "net.o") == ""


@pytest.mark.parametrize("flags", ["-ffunction-sections -Wl,--gc-sections", "-DNET_INTEGER_ONLY"])
def test_the_integer_entry_links_no_floating_point(tmp_path, flags):
    export(tmp_path)
    options = [*CORTEX_M0, "-O2", *WARNINGS, *flags.split(), "-nostdlib", "src/net.c", "-lgcc"]
    run("arm-none-eabi-gcc", *options, "-Wl,--entry=net_run_integer", cwd=tmp_path)
    assert "__aeabi_f" not in run("arm-none-eabi-nm", tmp_path / "a.out")
    run("arm-none-eabi-gcc", *options[:3], *options[-3:], "-Wl,--entry=net_run", cwd=tmp_path)
    assert "__aeabi_fmul" in run("arm-none-eabi-nm", tmp_path / "a.out")


def test_fast_math_is_undone_or_refused(tmp_path):
    export(tmp_path)
    sources = ["-Isrc", "src/net.c", "src/net_self_test.c", "extras/self_test_main.c"]
    run("gcc", "-Ofast", *sources, cwd=tmp_path)
    run(tmp_path / "a.out")
    assert "-fno-fast-math" in run("clang", "-Ofast", *sources, cwd=tmp_path, status=1)


def test_equal_arrays_are_stored_once_and_the_bytes_repeat(tmp_path):
    def write(folder):
        x, between, y = (Tensor(name, "float32", (100,)) for name in "xby")
        pairs = (x, between), (between, y)
        adds = [steps.Elementwise("add", a, b, constant(np.full(100, 1.5, np.float32)), "add") for a, b in pairs]
        folder.mkdir()
        return write_c(Plan([x], [y], adds), folder, prefix="net", integer=Plan([x], [y], adds))

    manifest = write(tmp_path / "a")
    assert (tmp_path / "a/src/net.c").read_text().count("0x1.800000p+0f") == 100
    assert [stage.constant_bytes for stage in manifest.entry.stages] == [400, 0]
    assert write(tmp_path / "b") == manifest


def test_speed_does_not_pay_much_for_little():
    def call(name, instructions, flash, scratch):
        return Call(name, {"nested": {"weights": np.zeros(flash, np.int8)}}, instructions, scratch)

    calls = [
        call("bloated", 950, 40_000, 500),
        call("fair", 1000, 10_000, 500),
        call("small", 3000, 9_000, 500),
        call("frugal", 3000, 10_000, 0),
    ]
    assert [preferred(calls, goal).kernel for goal in ("speed", "flash", "ram")] == ["fair", "small", "frugal"]


def test_what_cannot_be_written_is_named(tmp_path):
    x, y = Tensor("x", "float32", (2,)), Tensor("y", "int16", (2,))
    with pytest.raises(ModelError, match=r"'narrow'.*Cast from float32"):
        write_c(Plan([x], [y], [steps.Cast("narrow", x, y)]), tmp_path, prefix="net")
    x, y = (Tensor(name, "float32", (2**29,)) for name in "xy")
    huge = Plan([x], [y], [steps.Clip("huge", x, y, 0, 1)])
    with pytest.raises(ModelError, match=r"'huge'.*2 GiB"):
        write_c(huge, tmp_path, prefix="net")
    with pytest.raises(UsageError, match="C identifier"):
        write_c(huge, tmp_path, prefix="../net")
    assert not list(tmp_path.iterdir())
