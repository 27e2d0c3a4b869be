import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from support import floats, parse, saved, spelled_mam

from mamdeploy import GraphBuilder
from mamdeploy.cli import main


@pytest.fixture(autouse=True)
def folder(rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    weight, bias = floats(rng, 40, 9), floats(rng, 40)
    content = saved(spelled_mam(weight, bias), Path("m.onnx")).read_bytes()
    saved(spelled_mam(weight, bias + 0.01), "other.onnx")
    Path("empty.onnx").touch()
    Path("cut.onnx").write_bytes(content[: len(content) // 2])
    Path("text.onnx").write_text("hello, world")
    graph = "g (float[n, 9] x) => (float[n, 40] y) { y = ai.mamdeploy.MAM <relu = 0> (x, w, b, b, b) }"
    saved(parse(graph, w=weight, b=floats(rng, 3)), "inconsistent.onnx")
    np.savez("good.npz", x=floats(rng, 5, 9))
    np.savez("wide.npz", x=floats(rng, 5, 10))
    np.savez("words.npz", x=np.full((5, 9), "a"))


def invoke(command):
    return CliRunner().invoke(main, command, catch_exceptions=False)


@pytest.mark.parametrize(
    ("command", "text", "key"),
    [
        (
            "export m.onnx -o out.onnx --shape x=2x9",
            "Verified against the source on 48 generated",
            "verification",
        ),
        ("export m.onnx -o out --format portable --data good.npz", "on 5 real samples", "after"),
        ("inspect m.onnx", "Input x: float32 [batch, 9]", "layers"),
        ("validate m.onnx m.onnx", "Passed on 48 generated samples", "passed"),
        ("validate m.onnx other.onnx --max-error 0.1", "is within 0.1", "comparison"),
        ("run m.onnx --data good.npz -o y.npz", "y [5, 40]", "outputs"),
        ("benchmark m.onnx --batch 2 --seconds 0.01", "Peak memory", "results"),
        ("zoo", "zoo:fashion-mam", "models"),
    ],
)
def test_every_command_as_text_and_as_json(command, text, key):
    as_text, as_json = invoke(command), invoke(f"{command} --json")
    assert (as_text.exit_code, as_json.exit_code) == (0, 0)
    assert text in as_text.stdout
    assert key in json.loads(as_json.stdout)


def test_a_failed_check_exits_1():
    result = invoke("validate m.onnx other.onnx")
    assert (result.exit_code, "FAILED" in result.stdout) == (1, True)
    assert "give --max-error" in result.stdout
    assert "give --max-error" not in invoke("validate m.onnx other.onnx --max-error 0").stdout


def test_an_export_speaks_of_what_lies_outside_the_layers_only_where_that_is_much(rng):
    graph = "g (int64[n] ids) => (float[n, 9] y) { h = Gather(table, ids) y = MatMul(h, w) }"
    saved(parse(graph, table=floats(rng, 100, 9), w=floats(rng, 9, 9)), "embedder.onnx")
    assert "Outside" in invoke("export embedder.onnx -o out.onnx").stdout
    assert "unknown" not in invoke("export m.onnx -o out.onnx").stdout


def assert_refused(command, status, message):
    before = set(Path().iterdir())
    result = invoke(command)
    assert (result.exit_code, result.stdout) == (status, "")
    assert message in result.stderr.splitlines()[-1]
    assert status == 2 or len(result.stderr.splitlines()) == 1
    assert set(Path().iterdir()) == before


@pytest.mark.parametrize("name", ["missing.onnx", "empty.onnx", "cut.onnx", "text.onnx", "inconsistent.onnx"])
@pytest.mark.parametrize(
    "command",
    [
        "export {} -o out.onnx",
        "inspect {}",
        "run {} --data good.npz -o y.npz",
        "validate m.onnx {}",
        "benchmark {}",
    ],
)
def test_a_bad_model_gives_one_message(command, name):
    assert_refused(command.format(name), 1, name)


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("export m.onnx -o out.onnx --data wide.npz", 1, "the data has shape [5, 10]"),
        ("run m.onnx -o y.npz --data words.npz", 1, "takes float32"),
        ("run m.onnx -o good.npz --data good.npz", 1, "an input of this command"),
        ("export m.onnx -o nowhere/out.onnx", 1, "there is no folder"),
        ("export m.onnx -o m.onnx/out.onnx", 1, "cannot write"),
        ("export m.onnx -o . --format onnx", 1, "it is a folder"),
        ("export m.onnx -o /dev/null --format onnx", 1, "not a file"),
        ("export m.onnx -o out.txt", 2, "cannot tell the format"),
        ("export m.onnx -o out.onnx --shape 1x9", 2, "NAME=1x128"),
        ("run m.onnx -o y.csv --data good.npz", 2, "end the output's name in .npz"),
        ("run m.onnx -o y.npz", 2, "without data"),
        ("benchmark m.onnx --batch 0", 2, "at least 1"),
        ("benchmark m.onnx --batch 1000000000", 2, "the limit is"),
        ("benchmark m.onnx --threads 0", 2, "threads must be"),
    ],
)
def test_other_mistakes(command, status, message):
    assert_refused(command, status, message)


def test_an_error_is_json_too():
    result = invoke("inspect missing.onnx --json")
    assert (result.exit_code, list(json.loads(result.stdout))) == (1, ["error"])


def test_paths_with_spaces_and_accents():
    shutil.copy("m.onnx", "mon modèle.onnx")
    assert invoke(["export", "mon modèle.onnx", "-o", "sortie é.onnx"]).exit_code == 0
    assert "without our library" in invoke(["benchmark", "sortie é.onnx", "--seconds", "0.01"]).stdout


def test_names_in_a_model_stay_text():
    saved(GraphBuilder(2, "\x1b[2J").mam(np.ones((1, 2)), name="[red]a[/b]\x1b[0m").build(), "names.onnx")
    text = invoke("inspect names.onnx").stdout
    assert r"[red]a[/b]\x1b[0m" in text
    assert r"Input \x1b[2J" in text
