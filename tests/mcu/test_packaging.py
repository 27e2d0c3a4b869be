"""An exported folder as a library."""

import hashlib
import json
import re
import shutil

import pytest
from c_builds import CORTEX_M0, WARNINGS, export, run

SELF_TEST = ["-Isrc", "src/net.c", "src/net_self_test.c", "extras/self_test_main.c"]


def test_the_manifest_lists_every_file(tmp_path):
    manifest = export(tmp_path)
    files = {path.relative_to(tmp_path).as_posix(): path for path in tmp_path.rglob("*") if path.is_file()}
    del files["mamdeploy.json"]
    assert manifest.files == {name: hashlib.sha256(path.read_bytes()).hexdigest() for name, path in files.items()}
    assert json.loads((tmp_path / "library.json").read_text())["headers"] == "net.h"


@pytest.mark.parametrize(
    ("options", "flags", "wrong"),
    [
        ({}, ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"], 0),
        (dict(error=1e-5), [], 2),
        (dict(error=0.05, tolerance=1e-3), [], 0),
        (dict(error=0.2, tolerance=1e-3), [], 2),
        (dict(integer_error=1, error=1), ["-DNET_INTEGER_ONLY"], 1),
    ],
)
def test_the_self_test_counts_wrong_outputs(tmp_path, options, flags, wrong):
    export(tmp_path, **options)
    run("gcc", "-std=c99", *WARNINGS, *flags, *SELF_TEST, cwd=tmp_path)
    assert f" {wrong} wrong" in run(tmp_path / "a.out", status=int(wrong > 0))


def test_the_readmes_examples_compile(tmp_path):
    export(tmp_path)
    readme = (tmp_path / "README.md").read_text()
    examples = re.findall(r"```c\n(.*?)```", readme, re.S)
    assert len(examples) == 2
    assert "`(q + 7) * 0.33333334`" in readme
    assert "leaves out the model's last steps: `layer`" in readme
    for example in examples:
        (tmp_path / "example.c").write_text(example)
        run("clang", "-std=c99", *WARNINGS, "-Isrc", "-fsyntax-only", "example.c", cwd=tmp_path)


def test_cmake_builds_and_tests_it(tmp_path):
    export(tmp_path)
    run("cmake", "-S", ".", "-B", "build", "-Werror=dev", "-DCMAKE_C_FLAGS=-ffast-math", cwd=tmp_path)
    run("cmake", "--build", "build", cwd=tmp_path)
    assert "100% tests passed" in run("ctest", "--no-tests=error", cwd=tmp_path / "build")


def test_cmake_links_it_into_firmware_without_libc(tmp_path):
    run("arm-none-eabi-gcc", "--version")
    export(tmp_path / "a model")
    (tmp_path / "main.c").write_text('#include "net.h"\nint _start(void *arena) { return net_self_test(arena); }\n')
    (tmp_path / "CMakeLists.txt").write_text(
        'cmake_minimum_required(VERSION 3.13)\nproject(app C)\nadd_subdirectory("a model")\n'
        "add_executable(app main.c)\ntarget_link_libraries(app PRIVATE net gcc)\n"
    )
    toolchain = dict(
        SYSTEM_NAME="Generic",
        C_COMPILER="arm-none-eabi-gcc",
        C_FLAGS=" ".join([*CORTEX_M0, "-nostdlib"]),
        TRY_COMPILE_TARGET_TYPE="STATIC_LIBRARY",
    )
    run("cmake", "-B", "build", *(f"-DCMAKE_{name}={value}" for name, value in toolchain.items()), cwd=tmp_path)
    run("cmake", "--build", "build", cwd=tmp_path)
    assert "net_run_integer" in run("arm-none-eabi-nm", tmp_path / "build/app")


def test_an_int_of_16_bits_stops_the_build(tmp_path):
    export(tmp_path)
    printed = run("clang", "-target", "msp430", "-ffreestanding", "-fsyntax-only", "src/net.c", cwd=tmp_path, status=1)
    assert "needs an int of 32 bits" in printed


def test_arduino_builder_links_the_sketch(tmp_path):
    """For a Cortex-M0 board whose core is only the four functions that the sketch calls."""
    run("arm-none-eabi-g++", "--version")
    board = tmp_path / "hardware/test/arm"
    for folder in (board / "cores/bare", tmp_path / "libraries", tmp_path / "build"):
        folder.mkdir(parents=True)
    export(tmp_path / "libraries/net")
    (board / "boards.txt").write_text("m0.name=M0\nm0.build.core=bare\nm0.build.board=M0\n")
    (board / "cores/bare/Arduino.h").write_text(
        "static struct { void begin(long) {} template <class T> void print(T) {} void println(long) {} } Serial;\n"
        "inline unsigned long micros() { return 0; }\ninline void delay(int) {}\n"
    )
    gcc = f"{shutil.which('arm-none-eabi-gcc')} {' '.join(CORTEX_M0)} -Os -fno-exceptions"
    compile_one = f"{gcc} -c {{includes}} {{source_file}} -o {{object_file}}"
    (board / "platform.txt").write_text(
        f"name=Test\nversion=1.0.0\nrecipe.c.o.pattern={compile_one}\nrecipe.cpp.o.pattern={compile_one}\n"
        f"recipe.preproc.macros={gcc} -w -x c++ -E -CC {{includes}} {{source_file}} -o {{preprocessed_file_path}}\n"
        f"recipe.c.combine.pattern={gcc} -nostdlib -e _Z4loopv {{object_files}} -lgcc -o {{build.path}}/firmware\n"
    )
    hardware = ["-hardware", "/usr/share/arduino-builder", "-hardware", "hardware", "-tools", "hardware"]
    options = ["-libraries", "libraries", "-fqbn", "test:arm:m0", "-build-path", tmp_path / "build"]
    printed = run("arduino-builder", *hardware, *options, "libraries/net/examples/run/run.ino", cwd=tmp_path)
    assert "WARNING" not in printed
    assert "net_run" in run("arm-none-eabi-nm", tmp_path / "build/firmware")
