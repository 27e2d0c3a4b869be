"""The two commands, from a table to a file that runs."""

import itertools
import json

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import mamdeploy
from mamdeploy.builders import boolean
from mamdeploy.builders.approximators import Approximator
from mamdeploy.cli import main
from mamdeploy.errors import OutputError, UsageError, VerificationError

BITS = np.array(list(itertools.product((0, 1), repeat=3)))
# Majority is one layer, parity two, and the third needs constant inputs.
LOGIC = np.column_stack([BITS.sum(axis=1) > 1, BITS.sum(axis=1) % 2, BITS[:, 0] & ~BITS[:, 2]])


@pytest.fixture(params=["model.onnx", "model.tflite", "model/"])
def output(request, tmp_path):
    if "tflite" in request.param:
        pytest.importorskip("ai_edge_litert")
    return f"{tmp_path}/{request.param}"


def results(model, x):
    return mamdeploy.run(model, np.asarray(x, np.float32)).outputs["output"]


def command(*arguments):
    result = CliRunner().invoke(main, ["build", *map(str, arguments)])
    assert result.exit_code == 0, result.output
    return result.stdout


def parabola(path):
    path.write_text("x;Y\n" + "".join(f"{x};{x * x}\n" for x in range(13)))
    return path


def test_c_is_reported_as_a_folder_with_no_source_file(tmp_path):
    text = command("function", parabola(tmp_path / "t.csv"), "-o", tmp_path / "model.c", "--format", "c")
    assert "model.c/ (" in text and "source's file" not in text


def test_an_uneven_grid_far_from_the_origin_in_every_format(output):
    rng = np.random.default_rng(0)
    axes = 1e6 + np.array([0, 0.25, 3, 40]), np.array([5e-4, 1e-4, -2e-4])
    x = rng.permutation(list(itertools.product(*axes)))
    inside = rng.uniform(x.min(axis=0), x.max(axis=0), (40, 2)).astype(np.float32).astype(np.float64)

    def plane(x):
        return (x - [1e6, 0]) @ [0.05, 3000]

    y = np.column_stack([plane(x), rng.normal(size=len(x))])
    report = mamdeploy.build_function({"x": x, "y": y}, output)
    assert (report.n, report.is_even, report.held_out) == ([3, 2], False, 0)
    actual = results(output, [*x, *inside, (np.inf, -1)])
    np.testing.assert_allclose(actual[:12], y, atol=1e-5)
    np.testing.assert_allclose(actual[12:, 0], plane(np.vstack([inside, (1e6 + 40, -2e-4)])), atol=1e-5)


@pytest.mark.parametrize(("method", "dims"), [("pyramid", 2), ("affine", 1)])
def test_a_function_in_every_format(output, method, dims):
    def f(x):
        return np.sin(3 * x).sum(axis=1)

    x = np.random.default_rng(0).uniform(-0.1, 1.1, (50, dims))
    mamdeploy.build_function(f, output, dims=dims, n=20, method=method)
    np.testing.assert_allclose(results(output, x), results(mamdeploy.approximate(f, dims, 20, method), x), atol=1e-5)


def test_a_truth_table_in_every_format(output):
    report = mamdeploy.build_boolean({"x": BITS, "y": LOGIC}, output)
    assert [(x.hidden_neurons, x.constant_inputs) for x in report.networks] == [(0, 0), (3, 0), (3, 2)]
    assert [layer.op for layer in report.export.layers] == ["BinaryGemm"] * 5
    assert np.array_equal(results(output, 2 * BITS - 1), 2 * LOGIC - 1)


def test_each_output_has_its_own_dont_cares(tmp_path):
    (table := tmp_path / "table.csv").write_text("Gate\nen,a,y,z\n0,X,0,-\n1,0,1,0\n1,1,-,1\n")
    text = command("boolean", table, "-o", tmp_path / "model.onnx", "--outputs", "y,z")
    assert "Skipped row 1, as a title or units: 'Gate'" in text
    y, z = results(tmp_path / "model.onnx", [[0, 0], [0, 1], [1, 0], [1, 1]]).T.tolist()
    assert (y[:3], z[2:]) == ([-1, -1, 1], [-1, 1])


def test_a_constant_function(tmp_path):
    mamdeploy.build_function([[0, 5], [1, 5], [3, 5]], tmp_path / "model.onnx")
    assert results(tmp_path / "model.onnx", [[-1], [2]]).tolist() == [[5], [5]]


def test_a_coarser_grid_is_measured_on_the_samples_held_out(tmp_path):
    table, model = parabola(tmp_path / "table.csv"), tmp_path / "model.onnx"
    report = json.loads(command("function", table, "-o", model, "--tolerance", 2.5, "--outputs", "y", "--json"))
    # Chords over three steps miss x² by 0, 2, 2, 0, and over four by up to 4.
    assert (report["n"], report["points"], report["held_out"]) == ([4], 13, 8)
    (errors,) = report["errors"]
    assert errors.pop("output") == "Y"
    expected = {"max": 2, "lp": 16 / 13, "sobolev": 16 / 13 + 16}
    assert errors == pytest.approx(expected, rel=1e-4)
    assert results(model, [[4]]).item() == pytest.approx(18)
    assert "of which 10 were held out" in command("function", table, "-o", model, "--n", 2)


def test_the_same_rows_in_any_order_give_the_same_bytes(tmp_path):
    pytest.importorskip("scipy")
    x = np.array(list(itertools.product((0, 1), repeat=4)))
    rows = np.column_stack([np.random.default_rng(0).integers(2, size=16), x])
    for name, table in (("first", rows), ("second", rows[::-1])):
        np.savetxt(tmp_path / f"{name}.csv", table, "%d", ",", header="y,a,b,c,d")
        text = command("boolean", tmp_path / f"{name}.csv", "-o", tmp_path / f"{name}.onnx", "--outputs", "y")
        assert "proven least" in text and "y is not odd: rows" in text and "for a, b, c, d" in text
    assert onnx.load(tmp_path / "first.onnx") == onnx.load(tmp_path / "second.onnx")


def test_plots(tmp_path):
    pytest.importorskip("matplotlib")
    x = np.array(list(itertools.product(range(3), repeat=3)))
    for table, title in ((parabola(tmp_path / "table.csv"), "Y: error"), ({"x": x, "y": x.prod(axis=1)}, "x3 = 1")):
        mamdeploy.build_function(table, tmp_path / "model.onnx", n=1, plot=tmp_path / "plot.svg")
        assert title in (tmp_path / "plot.svg").read_text()


@pytest.mark.parametrize("build", [mamdeploy.build_function, mamdeploy.build_boolean])
def test_the_table_is_never_overwritten(build, tmp_path):
    (table := tmp_path / "table.csv").write_text("0,1\n1,0\n")
    with pytest.raises(OutputError, match="an input of this command"):
        build(table, table, format="onnx")
    assert table.read_text() == "0,1\n1,0\n"


@pytest.mark.parametrize("build", [mamdeploy.build_function, mamdeploy.build_boolean])
@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("model.txt", {}, "cannot tell the format"),
        ("model", {"format": "rust"}, "the format must be"),
        ("model.onnx", {"target": "cortex-m4"}, "--target is for"),
        ("model/", {"target": "z80"}, "z80"),
        ("nowhere/model.onnx", {}, "there is no folder"),
        ("nowhere/model/", {}, "there is no folder"),
    ],
)
def test_the_output_is_checked_before_the_table_is_read(build, name, options, message, tmp_path):
    with pytest.raises((UsageError, OutputError), match=message):
        build(tmp_path / "missing.csv", f"{tmp_path}/{name}", **options)


@pytest.mark.parametrize("options", [{"method": "affine"}, {"box": (0, 1)}, {"p": 0}, {"plot": "plot.txt"}])
def test_options_that_do_not_fit_a_table(options, tmp_path):
    with pytest.raises(UsageError):
        mamdeploy.build_function([[0, 1], [1, 0]], tmp_path / "model.onnx", **options)


def test_a_wrong_network_is_not_written(tmp_path, monkeypatch):
    network, other = boolean.network, mamdeploy.bump([0.5])
    monkeypatch.setattr(boolean, "network", lambda inputs, outputs: network(inputs, [[-outputs[0][0]]]))
    monkeypatch.setattr(Approximator, "model", lambda self: other)
    with pytest.raises(VerificationError, match="wrong on row 1"):
        mamdeploy.build_boolean([[0, 1], [1, 0]], tmp_path / "model.onnx")
    with pytest.raises(VerificationError, match="differs"):
        mamdeploy.build_function([[0, 1], [1, 0]], tmp_path / "model.onnx")
    assert not any(tmp_path.iterdir())
