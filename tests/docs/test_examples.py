"""Runs each page's `mamdeploy` commands and Python blocks, in order, in an empty folder.

An example runs unless a rule here excuses it, and one that no rule knows fails.
"""

import itertools
import re
import shlex
import sys

import numpy as np
import pytest
from click.testing import CliRunner
from docs.pages import PAGES, ROOT, fences
from docs.stand_ins import provide_files, variables

import mamdeploy
from mamdeploy.cli import main

# `text` is formulas and output. C and JavaScript programs are tested with the C export and with portability.
OTHER_LANGUAGES = {"c", "js", "text"}
# Installs, test runs, the scripts in tools/, and the C example.
OTHER_PROGRAMS = re.compile(
    r"(\w+=\S+ )*((\S+/)?(pip|pytest|npm|micromamba|apt-get|cc|run_model)"
    r"|python[\d.]* (-m venv|-m mcu\.fit_costs|tools/\w+\.py)|\. \S+/activate)( |$)"
)
# What each extra lets one import.
EXTRAS = {
    "images": ["PIL", "onnxruntime_extensions"],
    "mcu": ["unicorn", "ziglang"],
    "plot": ["matplotlib"],
    "synth": ["scipy"],
    "tflite": ["ai_edge_litert"],
    "torch": ["torch", "onnxscript"],
}
SHORTENED = {"benchmark": ["--seconds", "0.01"], "convert": ["--epochs", "1"]}


def commands(script):
    """Each command of a shell script, as its words."""
    for line in script.replace("\\\n", " ").splitlines():
        for is_joint, words in itertools.groupby(shlex.split(line, comments=True), "&&".__eq__):
            if not is_joint:
                yield list(words)


def skip_if_an_extra_is_missing(message):
    for extra in re.findall(r"'\.\[(\w+)\]'", message):
        for module in EXTRAS[extra]:
            pytest.importorskip(module)


def run_command(page, words, rng):
    line = " ".join(words)
    if words[0] != "mamdeploy":
        assert OTHER_PROGRAMS.match(line), f"no rule for `{line}`; a block that is not commands needs its language"
        return
    provide_files(page, [word for before, word in itertools.pairwise(words) if before not in ("-o", "--output")], rng)
    # There is no board here, so such a command is only parsed.
    added = ["--help"] if "--port" in words else SHORTENED.get(words[1], [])
    result = CliRunner().invoke(main, words[1:] + added, catch_exceptions=False)
    if result.exit_code:
        skip_if_an_extra_is_missing(result.output)
    assert result.exit_code == 0, f"`{line}` failed:\n{result.output}"


def run_python(page, line, code, names, rng):
    provide_files(page, re.findall(r'"([\w./-]+)"', code), rng)
    try:
        # The blank lines make a traceback point into the page.
        exec(compile("\n" * (line - 1) + code, ROOT / page, "exec"), names)
    except mamdeploy.MamdeployError as error:
        skip_if_an_extra_is_missing(str(error))
        raise
    except ModuleNotFoundError as error:
        if error.name in ("openvino", *itertools.chain(*EXTRAS.values())):
            pytest.skip(f"{error.name} is not installed")
        raise


def run_page(page, rng):
    """Returns the variables that the page's Python leaves."""
    names = variables(page, rng)
    for language, line, code in fences(ROOT / page):
        if language == "python":
            run_python(page, line, code, names, rng)
        elif language in OTHER_LANGUAGES:
            assert not re.search(r"^mamdeploy ", code, re.MULTILINE), f"the commands at line {line} belong in `sh`"
        else:
            assert language in ("sh", ""), f"no rule for `{language}` at line {line}"
            for words in commands(code):
                run_command(page, words, rng)
    return names


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Importing OpenVINO sends usage statistics if it finds this package.
    monkeypatch.setitem(sys.modules, "openvino_telemetry", None)


@pytest.mark.parametrize("page", [page for page in PAGES if fences(ROOT / page) and page != "docs/pytorch.md"])
def test_the_examples_run(page, rng):
    run_page(page, rng)


def test_the_pytorch_examples_run_and_restore_what_they_trained(rng):
    model = run_page("docs/pytorch.md", rng)["model"]

    trained, restored = (mamdeploy.inspect(file).layers for file in ("trained.onnx", "restored.onnx"))
    assert trained == restored and [layer.op for layer in trained] == ["SparseMAM", "Gemm"]
    x = pytest.importorskip("torch").randn(3, 784)
    (actual,) = mamdeploy.session("restored.onnx").run(None, {"input": x.numpy()})
    np.testing.assert_allclose(actual, model(x).detach(), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("language", "code", "message"),
    [
        ("sh", "pip install . && mamdeploy inspect absent.onnx", "failed"),
        ("sh", "mamdeploy run model.onnx --port board --absent", "failed"),
        ("sh", "mamdepoly zoo", "no rule"),
        ("", "y = 2 x", "no rule"),
        ("console", "$ mamdeploy zoo", "no rule"),
        ("text", "mamdeploy zoo", "belong in"),
        ("python", "import absent", "absent"),
    ],
)
def test_a_wrong_example_fails(language, code, message, tmp_path, rng):
    page = tmp_path / "page.md"
    page.write_text(f"```{language}\n{code}\n```\n")
    with pytest.raises((AssertionError, ModuleNotFoundError), match=message):
        run_page(page, rng)
