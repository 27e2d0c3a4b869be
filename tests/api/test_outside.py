import json
import tempfile

import numpy as np
import pytest
from click.testing import CliRunner
from support import floats, parse, saved

import mamdeploy
from mamdeploy.api import outside
from mamdeploy.cli import main
from mamdeploy.errors import UsageError
from mamdeploy.runtime import profiling


def encoder(rng, density=1.0, dtype=np.float32):
    """An embedding, a layer, and a product of two activations. onnxruntime fuses and renames both products."""
    graph = f"""g (int64[batch, tokens] ids) => ({np.dtype(dtype).name.replace("32", "")}[batch, tokens, tokens] y) {{
        x = Gather (table, ids)
        product = MatMul (x, w)
        hidden = Mul (product, half)
        turned = Transpose <perm = [0, 2, 1]> (hidden)
        y = MatMul (hidden, turned)
    }}"""
    weight = floats(rng, 128, 128) * (rng.random((128, 128)) < density)
    return parse(graph, table=floats(rng, 384, 128).astype(dtype), w=weight.astype(dtype), half=dtype(0.5))


@pytest.fixture
def clock(monkeypatch):
    """Keeps the real profile's nodes, and makes each product take 3 ms and any other node 1 ms."""

    def profile(file, feeds):
        nodes = profiling.profile(file, feeds).nodes
        return profiling.Profile({node: 3e3 if "MatMul" in node.op_type else 1e3 for node in nodes}, 0)

    monkeypatch.setattr(outside, "profile", profile)


def test_fused_layers_count_as_layers_and_no_file_is_left(rng, clock, tmp_path, monkeypatch):
    source = saved(encoder(rng), tmp_path / "m.onnx")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    found = mamdeploy.inspect(source, shapes={"ids": (1, 16)}).outside
    assert found.bytes == 384 * 128 * 4 + 4
    assert found.bytes_share == pytest.approx(0.75, abs=0.005)
    assert found.time_share == pytest.approx(4 / 7)
    assert list(tmp_path.iterdir()) == [source]


def test_export_reports_the_written_file(rng, tmp_path):
    report = mamdeploy.export(encoder(rng, density=0.05), tmp_path / "out.onnx")
    assert report.outside.bytes_share == (384 * 128 * 4 + 4) / report.after.bytes


def test_float16_layers_lie_outside(rng):
    found = mamdeploy.inspect(encoder(rng, dtype=np.float16)).outside
    assert (found.bytes, found.time_share) == (512 * 128 * 2 + 2, 1)


@pytest.mark.parametrize(
    ("tail", "reason"),
    [
        ("y = Reshape (product, seven)", "cannot run"),
        ("big = ConstantOfShape (huge) sum = ReduceSum (big) y = Add (product, sum)", "too large"),
        ("y = Relu (product)", "too fast"),
    ],
)
def test_inspect_gives_the_reason_for_a_missing_time(tail, reason, rng):
    graph = f"g (float[n, 4] x) => (float[a, b] y) {{ product = MatMul (x, w) {tail} }}"
    report = mamdeploy.inspect(parse(graph, w=floats(rng, 4, 4), seven=[7, -1], huge=[1 << 20, 1 << 20]))
    assert len(report.layers) == 1
    assert report.outside.time_share is None
    assert reason in report.outside.time_unknown


def test_an_endless_run_is_stopped(rng, monkeypatch):
    graph = """g (float[1, 4] x) => (float[1, 4] y) {
        product = MatMul (x, w)
        y = Loop <body = b (int64 i, bool go, float[1, 4] a) => (bool on, float[1, 4] c) {
            on = Identity (go)
            c = Neg (a)
        }> (trips, always, product)
    }"""
    monkeypatch.setattr(profiling, "_MOST_SECONDS", 0.02)
    report = mamdeploy.inspect(parse(graph, w=floats(rng, 4, 4), trips=1 << 60, always=True))
    assert "takes over 0.02 s" in report.outside.time_unknown


def test_the_command_takes_data_and_shapes(rng, clock, tmp_path):
    source = str(saved(encoder(rng), tmp_path / "m.onnx"))
    np.save(tmp_path / "ids.npy", rng.integers(384, size=(3, 8)))
    shown = CliRunner().invoke(main, ["inspect", source, "--data", str(tmp_path / "ids.npy")]).output
    assert "75% of the model's bytes (197 kB) and 57% of its time" in shown
    as_json = CliRunner().invoke(main, ["inspect", source, "--shape", "ids=1x8", "--json"]).output
    assert json.loads(as_json)["outside"]["time_unknown"] is None
    with pytest.raises(UsageError, match="a shape is given for 'x'"):
        mamdeploy.inspect(source, shapes={"x": (1, 8)})
