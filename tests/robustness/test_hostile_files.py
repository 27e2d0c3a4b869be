"""Whatever is damaged in a file, a command gives a result or one message, and the file's text stays text."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from mcu_support import require
from robustness.mutations import ODD_TEXTS, damage_bytes, damage_json, damage_message, pick
from robustness.networks import Network
from support import parse, saved

import mamdeploy
from mamdeploy.cli import main
from mamdeploy.errors import ModelError
from mamdeploy.manifest import FILE_NAME, Manifest

GOLDEN = Path(__file__).parents[1] / "golden"


@pytest.fixture
def succeeds(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(GOLDEN / "MAM.onnx", "sound.onnx")

    def run(command):
        result = CliRunner().invoke(main, command.split(), catch_exceptions=False)
        assert result.output.replace("\n", "").isprintable()
        return result.exit_code == 0

    return run


def test_damaged_models(succeeds):
    outcomes = set()
    for seed in range(60):
        rng = np.random.default_rng(seed)
        model = onnx.load(pick(rng, sorted(GOLDEN.glob("*.onnx")))) if seed % 2 else Network(seed).model()
        damage_message(rng, model)
        Path("m.onnx").write_bytes(model.SerializeToString())
        outcomes.add(succeeds("inspect m.onnx") and (seed % 3 > 0 or succeeds("export m.onnx -o out.onnx")))
    assert outcomes == {True, False}


@pytest.mark.parametrize("kind", [onnx.AttributeProto.GRAPH, onnx.AttributeProto.TENSOR])
def test_an_attribute_of_another_type(kind):
    model = parse("g (float[n, 2] x) => (float[n, 2] y) { y = Gemm <transB = 1> (x, w) }", w=np.eye(2, dtype="f4"))
    model.graph.node[0].attribute[0].type = kind
    with pytest.raises(ModelError, match="the attribute 'transB' of a Gemm node"):
        mamdeploy.inspect(model)


def test_scores_that_lack_their_declared_shape(tmp_path):
    graph = "g (float[n, k] x) => (float[n, 100] y) { y = Softmax (x) }"
    assert mamdeploy.validate(parse(graph), parse(graph), np.ones((2, 3))).passed


def test_damaged_data(succeeds, rng):
    np.savez_compressed("a.npz", x=np.ones((3, 19)), y=np.arange(3))
    np.save("a.npy", np.ones((3, 19)))
    outcomes = set()
    for name in ("a.npz", "a.npy") * 50:
        Path("bad").write_bytes(damage_bytes(rng, Path(name).read_bytes()))
        outcomes.add(succeeds("run sound.onnx --data bad -o out.npz"))
    assert outcomes == {True, False}


def test_a_damaged_manifest_is_refused_or_has_the_right_types(rng, tmp_path):
    def types(value):
        if isinstance(value, dict | list | tuple):
            items = value.items() if isinstance(value, dict) else (("", item) for item in value)
            return {
                (key, *rest) for key, item in items if key not in ("scale", "zero", "omitted") for rest in types(item)
            }
        return {(type(value),)} if value is not None else set()

    require("host")
    mamdeploy.export(GOLDEN / "BinaryGemm.onnx", tmp_path, format="c")
    sound, refused = (tmp_path / FILE_NAME).read_text(), 0
    for _ in range(500):
        damage_json(rng, fields := json.loads(sound))
        (tmp_path / FILE_NAME).write_text(json.dumps(fields))
        try:
            Manifest.read(tmp_path).write(tmp_path)
        except ModelError:
            refused += 1
        else:
            assert types(json.loads((tmp_path / FILE_NAME).read_text())) <= types(json.loads(sound))
    assert 0 < refused < 500


class _Trap:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def test_no_pickle_is_loaded(succeeds):
    Path("raw").write_bytes(pickle.dumps(_Trap()))
    np.save("in.npy", np.array([_Trap()]))
    np.savez("in.npz", x=np.ones((1, 19)), y=np.array([_Trap()]))
    for name in ("raw", "in.npy", "in.npz"):
        assert not succeeds(f"inspect {name}")
        assert not succeeds(f"run sound.onnx --data {name} -o out.npz")
    assert not Path("unpickled").exists()


def test_names_stay_text_from_the_model_to_the_c(succeeds):
    require("host")
    model, text = onnx.load(GOLDEN / "BinaryGemm.onnx"), "".join(ODD_TEXTS).replace("\0", "")
    graph = model.graph
    for part in (*graph.input, *graph.output, *graph.initializer, *graph.value_info, *graph.node):
        part.name += text
    for names in (names for node in graph.node for names in (node.input, node.output)):
        names[:] = [name + text for name in names]
    saved(model, "m.onnx")
    assert succeeds("inspect m.onnx")
    assert succeeds("export m.onnx -o net --format c")
    for path in Path("net").rglob("*"):
        if path.is_file() and path.name != FILE_NAME:
            assert not any(mark in path.read_text() for mark in ("*/ #error", "${x}", "<b>", "\x1b", "\u202e"))
