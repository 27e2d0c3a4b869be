import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from support import floats, model_of, parse, random_layer, saved

from mamdeploy import GraphBuilder
from mamdeploy.cli import main
from mamdeploy.cli.progress import progress_bars


@pytest.fixture(autouse=True)
def folder(rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(GraphBuilder(9).mam(floats(rng, 40, 9)).relu().dense(floats(rng, 3, 40)).build(), "m.onnx")
    saved(GraphBuilder(9).dense(floats(rng, 3, 9)).build(), "linear.onnx")
    saved(parse("g (float[n, 9] x) => (float[n, 9] y) { y = Relu (x) }"), "bare.onnx")
    x, y = floats(rng, 60, 9), rng.integers(3, size=60)
    np.savez("good.npz", x=x, y=y)
    np.savez("unlabelled.npz", x=x)
    np.savez("few.npz", x=x[:7])
    np.savez("empty.npz", x=x[:0])
    np.savez("nan.npz", x=np.where(x > 2, np.nan, x))
    np.savez("wide.npz", x=floats(rng, 5, 10))
    np.savez("short.npz", x=x, y=y[1:])
    np.savez("classes.npz", x=x, y=y + 1)


def invoke(command):
    return CliRunner().invoke(main, command, catch_exceptions=False)


@pytest.mark.parametrize(
    ("options", "present", "absent"),
    [
        ("--keep 0.1", ["Kept 36 of 360 weights (10%) by magnitude", "generated", "cosine"], ["top-1", "Accuracy"]),
        ("--keep 0.1% --layers *", ["Warning: no weight is left in"], []),
        ("--keep 10% --data unlabelled.npz --per-layer", ["by selection, in each of", "60 real"], ["top-1"]),
        ("--quantize int8 --data good.npz", ["Quantised to int8", "top-1 agreement", "Accuracy"], ["Kept"]),
        ("--max-error 0.3 --no-recover --data good.npz", ["Calibrated on 30", "15 held out"], ["Refitted"]),
    ],
)
def test_export_says_what_it_did(options, present, absent):
    result = invoke(f"export m.onnx -o out.onnx {options}")
    assert (result.exit_code, result.stderr) == (0, "")
    assert [text for text in present + absent if text in result.stdout] == present


def test_export_as_json():
    report = json.loads(invoke("export m.onnx -o out.onnx --keep 10% --layers dense* --json").stdout)
    assert report["compression"]["pruning"]["kept_weights"] == 12


def test_sweep():
    command = "sweep m.onnx --data good.npz --keep 50% --keep 0.1 --score selection"
    assert "Accuracy" in invoke(f"{command} --plot p.png").stdout
    assert Path("p.png").read_bytes().startswith(b"\x89PNG")
    assert [point["keep"] for point in json.loads(invoke(f"{command} --json").stdout)["points"]] == [0.5, 0.1]


def test_a_terminal_gets_a_progress_bar(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    with progress_bars() as progress:
        progress("Scoring weights", 1, 2)
    out, err = capsys.readouterr()
    assert (out, "Scoring weights" in err) == ("", True)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        *((f"m.onnx --keep={share}", 2, "at most 100%") for share in ("0", "0%", "-1%", "101%", "nan", "inf%", "200")),
        ("m.onnx --keep 2", 2, "write 2%"),
        ("m.onnx --keep 1", 2, "write 1%"),
        ("m.onnx --keep half", 2, "such as 2%"),
        ("m.onnx --keep 2% --max-error 0.1", 2, "only one of"),
        ("m.onnx --max-drop -1", 2, "at least 0"),
        ("m.onnx --max-error nan", 2, "finite"),
        ("m.onnx --per-layer", 2, "need --keep"),
        ("m.onnx --keep 2% --layers fc*", 2, "the layers are mam1, dense1"),
        ("m.onnx --keep 2% --score selection", 2, "needs real samples"),
        ("m.onnx --max-error 0.1", 2, "needs real samples"),
        ("m.onnx --quantize int8", 2, "needs real samples"),
        ("m.onnx --max-drop 1 --data unlabelled.npz", 2, "class labels"),
        ("m.onnx --max-error 1 --data few.npz", 1, "at least 20"),
        ("bare.onnx --keep 2%", 1, "nothing to prune"),
        ("linear.onnx --keep 2%", 1, "only output layers"),
        ("bare.onnx --quantize int8 --data unlabelled.npz", 1, "nothing to quantise"),
        ("m.onnx --keep 2% --data empty.npz", 1, "no samples"),
        ("m.onnx --keep 2% --data nan.npz", 1, "not finite"),
        ("m.onnx --keep 2% --data wide.npz", 1, "has shape [5, 10]"),
        ("m.onnx --keep 2% --data short.npz", 1, "'y' has 59"),
        ("m.onnx --keep 2% --data classes.npz", 1, "classes are 0 to 2"),
    ],
)
def test_bad_input(arguments, status, message):
    result = invoke(f"export -o out.onnx {arguments}")
    assert (result.exit_code, result.stdout, Path("out.onnx").exists()) == (status, "", False)
    assert message in result.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [("", "needs real samples"), ("--data good.npz --plot p.bmp", "must end in"), ("--keep 2", "write 2%")],
)
def test_bad_sweeps(arguments, message):
    result = invoke(f"sweep m.onnx {arguments}")
    assert (result.exit_code, message in result.stderr) == (2, True)


def test_sparse_indices_out_of_range(rng):
    model = model_of(replace(random_layer(rng, "mam", 5, 9, 0.3), relu=False), "sparse")
    columns = next(tensor for tensor in model.graph.initializer if tensor.name.endswith("columns"))
    columns.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(columns) + 1, columns.name))
    result = invoke(f"export {saved(model, 'bad.onnx')} -o out.onnx")
    assert (result.exit_code, "column index 9 is out of range" in result.stderr) == (1, True)
