"""The host and the emulators, on hand-written C whose cost and faults are known."""

import shutil
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import onnx_ir as ir
import pytest
from mcu_folders import write_folder
from mcu_support import EMULATED, TARGETS, require, run_folder

from mamdeploy import GraphBuilder, targets
from mamdeploy.errors import DataError, DeviceError, ModelError, UsageError
from mamdeploy.manifest import Argument, Manifest
from mamdeploy.runtime.mcu import child, emulated, open_device
from mamdeploy.runtime.mcu.device import Program
from mamdeploy.runtime.mcu.qemu_device import open_qemu
from mamdeploy.writers.c import write_c
from mamdeploy.writers.plan import make_plan

SAMPLE = [np.array([[1, 2, 3, 0xC0, 0xDB]], np.uint8)]
GCC = "arm-none-eabi-gcc"


@contextmanager
def device_for(folder, target, **options):
    require(target, options.get("compiler"))
    with open_device(folder, targets.TARGETS[target], **options) as device:
        yield device


def on_demand(*statements):
    """Stages of which the second runs the statement that x[0] picks."""
    cases = " ".join(f"case {index}: {{ {text} }} break;" for index, text in enumerate(statements))
    return "y[0] = y[1] = 0;", f"switch (x[0]) {{ {cases} }}"


def pick(index):
    return [np.array([[index, 0, 0, 0, 0]], np.uint8)]


@pytest.mark.parametrize("target", TARGETS)
def test_many_arguments_of_every_type_and_size(tmp_path, target):
    types = ["float32", "uint8", "int8", "int16", "int32", "int64"]
    inputs = [Argument(f"x{i}", dtype, (2 * i + 1,)) for i, dtype in enumerate(types)]
    inputs[1] = Argument("x1", "uint8", (300, 700))
    outputs = [Argument(f"y{i}", each.dtype, each.shape) for i, each in enumerate(inputs)]
    copies = [f"for (int i = 0; i < {np.prod(x.shape)}; ++i) y{i}[i] = x{i}[i] / 2;" for i, x in enumerate(inputs)]
    folder = tmp_path / "réseau, 'n° 1'"
    write_folder(folder, copies, inputs=inputs, outputs=outputs, arena=0, prefix="harness")
    rng = np.random.default_rng(0)
    samples = [[(2 * rng.integers(0, 64, x.shape)).astype(x.dtype) for x in inputs] for _ in range(2)]
    for sample, result in zip(samples, run_folder(folder, samples, target), strict=True):
        for given, output in zip(sample, result.outputs, strict=True):
            np.testing.assert_array_equal(output, given // 2, strict=True)
        assert sum(result.stage_costs) == pytest.approx(result.cost)


def countdown(target, turns):
    """1 + 2·turns instructions."""
    if target == "rv32imc":
        return f'__asm__ volatile("li a3, {turns}\\n 1: addi a3, a3, -1\\n bnez a3, 1b" ::: "a3");'
    return f'__asm__ volatile(".syntax unified\\n movs r3, #{turns}\\n 1: subs r3, #1\\n bne 1b" ::: "r3", "cc");'


@pytest.mark.parametrize("target", EMULATED)
def test_counts_and_sizes_are_exact(tmp_path, target):
    write_folder(tmp_path, [countdown(target, 7), "", countdown(target, 30)], integer=["y[0] = x[0] * 1.5f;"])
    with device_for(tmp_path, target) as device:
        results = [device.run(SAMPLE) for _ in range(2)]
    # With the return, seven instructions of two bytes; and nothing of the other entry.
    assert [(each.cost, each.stage_costs, each.stack_bytes) for each in results] == [(77, [15, 0, 62], 0)] * 2
    assert (device.unit, device.footprint.flash_bytes, device.footprint.code_bytes) == ("instructions", 14, 14)
    assert "zig" in device.footprint.compiler


BRANCHY = (
    "uint32_t *a = arena; for (int i = 0; i < 5; ++i) a[i] = x[i] * 2654435761u;",
    "uint32_t n = x[0] + 27; y[0] = 0; for (; n != 1; ++y[0]) n = n & 1 ? 3 * n + 1 : n / 2;",
    "float s = 0; for (uint32_t i = 0; i < 999; ++i) s += table[i % 7] / (1.0f + ((uint32_t *)arena)[i % 5] % 9);"
    "y[1] = s;",
)


@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m7"])
def test_unicorn_counts_as_qemu_does(tmp_path, target):
    require("cortex-m55")
    manifest = write_folder(tmp_path, BRANCHY, before="static const float table[7] = {1, 2, 3, 4, 5, 6, 7};")
    samples = [[row] for row in np.random.default_rng(1).integers(0, 256, (4, 1, 5), np.uint8)]
    program = Program(tmp_path, manifest, manifest.entry)
    with open_qemu(program, targets.TARGETS[target], tmp_path, None) as device:
        expected = [device.run(sample) for sample in samples]
    for result, reference in zip(run_folder(tmp_path, samples, target), expected, strict=True):
        np.testing.assert_array_equal(result.outputs, reference.outputs)
        assert result.cost > 10_000
        # The two kinds of mark leave the compiler different registers.
        assert result.stage_costs == pytest.approx(reference.stage_costs, abs=4)


@pytest.mark.parametrize(("target", "compiler"), [("cortex-m0", GCC), ("cortex-m55", GCC), ("rv32imc", None)])
def test_flash_and_stack_of_a_big_model(tmp_path, target, compiler):
    stages = ["volatile uint8_t deep[1000]; deep[x[0] - 1] = table[x[0] * 2999999]; y[0] = y[1] = deep[x[0] - 1];"]
    write_folder(tmp_path, stages, before="static const uint8_t table[3000000] = {[2999999] = 42};", arena=500_000)
    with device_for(tmp_path, target, compiler=compiler) as device:
        result = device.run(SAMPLE)
    assert result.outputs[0].tolist() == [42, 42]
    assert 1000 <= result.stack_bytes <= 1032
    assert 3_000_000 <= device.footprint.flash_bytes - device.footprint.code_bytes < 3_000_008
    assert (compiler or "zig") in device.footprint.compiler


@pytest.mark.parametrize("target", ["host", "cortex-m4", "cortex-m55"])
def test_stray_writes_are_errors_and_the_arena_is_junk(tmp_path, target):
    write_folder(
        tmp_path,
        on_demand(
            "((volatile uint8_t *)arena)[20] ^= 1;",
            "((volatile uint8_t *)x)[4] ^= 1;",
            "((volatile int32_t *)y)[2] ^= 1;",
            "volatile int32_t *a = arena; y[0] = a[4]; a[4] = 0;",
        ),
    )
    with device_for(tmp_path, target) as device:
        for index, cause in enumerate(["past the arena", "to input 'x'", "past output 'y'"]):
            with pytest.raises(DeviceError, match="past a buffer, or to an input" if target == "host" else cause):
                device.run(pick(index))
        assert all(device.run(pick(3)).outputs[0][0] != 0 for _ in range(2))


@pytest.mark.parametrize("target", ["host", "cortex-m0", "cortex-m55", "rv32imc"])
@pytest.mark.parametrize(
    ("statement", "cause"),
    [("*(volatile int *)0x0FF00000 = 1;", "invalid memory|Segmentation"), ("for (;;) continue;", "not return")],
)
def test_faults_and_runaways_name_the_stage(tmp_path, monkeypatch, target, statement, cause):
    monkeypatch.setattr(emulated, "_SPARE_INSTRUCTIONS", 100_000)
    write_folder(tmp_path, on_demand(statement))
    with device_for(tmp_path, target) as device:
        assert device.run(pick(1)).outputs[0].tolist() == [0, 0]
        monkeypatch.setattr(child.Child, "patience", 0.3 if target == "host" and cause == "not return" else 30)
        with pytest.raises(DeviceError, match=rf"stage 1 \('layer1'.*({cause})"):
            device.run(pick(0))


@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m55"])
def test_a_stack_overflow_is_an_error(tmp_path, target):
    write_folder(tmp_path, ["volatile uint8_t deep[40000]; deep[x[0]] = 1; y[0] = deep[x[1]];"])
    with pytest.raises(DeviceError, match=r"stage 0 .*(stack overflow|invalid memory)"):
        run_folder(tmp_path, [SAMPLE], target)


def test_only_the_m0_refuses_unaligned_loads_and_dsp_instructions(tmp_path):
    load = '__asm__ volatile("ldr %0, [%1]" : "=l"(y[0]) : "l"(x + 1));'
    smlad = '__asm__ volatile(".short 0xFB23, 0x3303" ::: "r3");'
    write_folder(tmp_path, on_demand(load, smlad))
    assert len(run_folder(tmp_path, [pick(0), pick(1)], "cortex-m4")) == 2
    with device_for(tmp_path, "cortex-m0") as device:
        for index, cause in enumerate(["unaligned", "(undefined|invalid) instruction"]):
            with pytest.raises(DeviceError, match=cause):
                device.run(pick(index))
        assert device.run(pick(2)).outputs[0].tolist() == [0, 0]


@pytest.mark.parametrize(
    ("statement", "report"),
    [("y[0] = ((volatile uint8_t *)x)[5];", "heap-buffer-overflow"), ("y[0] = x[4] << 24;", "runtime error")],
)
def test_the_sanitizers_report(tmp_path, statement, report):
    write_folder(tmp_path, [statement])
    with pytest.raises(DeviceError, match=report):
        run_folder(tmp_path, [SAMPLE], "host")


def test_the_host_runs_either_entry_and_checks_the_inputs(tmp_path):
    write_folder(tmp_path, integer=["y[0] = -x[3]; y[1] = x[4];"])
    with device_for(tmp_path, "host", integer=True) as device:
        assert device.run(SAMPLE).outputs[0].tolist() == [-0xC0, 0xDB]
    with device_for(tmp_path, "host") as device:
        assert (device.unit, device.footprint) == ("microseconds", None)
        # More than the protocol has sequence numbers, and not contiguous.
        for row in np.random.default_rng(2).integers(0, 256, (300, 1, 10), np.uint8)[..., ::2]:
            assert device.run([row]).outputs[0].tolist() == [row.sum(), (row.astype(int) ** 2).sum()]
        for wrong in ([], [SAMPLE[0].astype(np.int8)], [SAMPLE[0][0]]):
            with pytest.raises(DataError, match=r"takes uint8 \[1, 5\]"):
                device.run(wrong)


@pytest.mark.parametrize(
    ("target", "options", "error", "message"),
    [
        ("host", {}, DeviceError, r"(?s)cannot build.*undeclared"),
        ("host", dict(compiler="no-such-cc"), DeviceError, "no compiler 'no-such-cc'"),
        ("host", dict(integer=True), ModelError, "no integer entry"),
        ("cortex-m4", dict(sanitize=True), UsageError, "only on the host"),
        ("cortex-m4", dict(port="/dev/null", compiler="cc"), UsageError, "not both"),
    ],
)
def test_what_cannot_be_opened(tmp_path, target, options, error, message):
    require("host")
    write_folder(tmp_path, ["y[0] = missing;"])
    with pytest.raises(error, match=message), open_device(tmp_path, targets.TARGETS[target], **options):
        pass


def test_missing_parts_are_named(tmp_path, monkeypatch):
    write_folder(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(DeviceError, match="apt install qemu-system-arm"):
        open_device(tmp_path, targets.TARGETS["cortex-m55"]).__enter__()
    shutil.rmtree(tmp_path / "src")
    with pytest.raises(ModelError, match=f"no src/{Manifest.read(tmp_path).prefix}.c"):
        open_device(tmp_path, targets.HOST).__enter__()


@pytest.mark.parametrize("compiler", [None, GCC])
def test_a_source_without_the_entry(tmp_path, compiler):
    write_folder(tmp_path, before="#define net_run renamed")
    with pytest.raises(DeviceError, match=r"lacks the function|cannot build"):
        run_folder(tmp_path, [SAMPLE], "cortex-m0", compiler=compiler)


@pytest.mark.parametrize("target", ["cortex-m0", "cortex-m55", "rv32imc"])
def test_the_marks_leave_the_figures_as_users_build_them(tmp_path, target):
    rng = np.random.default_rng(3)
    builder = GraphBuilder(12).dense(rng.standard_normal((9, 12))).relu().dense(rng.standard_normal((4, 9)))
    marked, plain = tmp_path / "marked", tmp_path / "plain"
    manifest = write_c(make_plan(ir.from_proto(builder.build())), marked, prefix="net", target=targets.TARGETS[target])
    shutil.copytree(marked, plain)
    (plain / "src/net.c").write_text("#undef NET_TRACE\n" + (marked / "src/net.c").read_text())
    replace(manifest, entry=replace(manifest.entry, stages=())).write(plain)
    sample, figures = [rng.standard_normal((1, 12), np.float32)], []
    for folder in (marked, plain):
        with device_for(folder, target) as device:
            result = device.run(sample)
        figures.append([result.cost, result.stack_bytes, device.footprint.flash_bytes])
    # Without marks, the last stage is a tail call.
    assert figures[0][0] == pytest.approx(figures[1][0], abs=4)
    assert figures[0][1:] == pytest.approx(figures[1][1:], abs=32)
