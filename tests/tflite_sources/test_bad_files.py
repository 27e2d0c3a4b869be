from pathlib import Path

import numpy as np
import pytest
from tflite_building import File, schema

import mamdeploy
from mamdeploy.errors import ModelError
from mamdeploy.recognize.tflite import read_tflite

KERAS = Path(__file__).with_name("keras")


def test_unknown_ops_are_named(tmp_path):
    file = File()
    x = file.op("L2_NORMALIZATION", [file.input((1, 4))], file.tensor((1, 4)))
    file.op("CUSTOM", [x], file.tensor((1, 4)))
    with pytest.raises(ModelError, match="cannot read: L2_NORMALIZATION, custom op 'MyOp'"):
        mamdeploy.export(file.save(tmp_path / "m.tflite"), tmp_path / "out.onnx")
    assert not (tmp_path / "out.onnx").exists()


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (((1, 4), "int16", (0.1, 0)), ((1, 4), "int16", (0.1, 0)), "'t0' is int16"),
        (((1, 4), "int8", (0.0, 0)), ((1, 4), "int8", (0.1, 0)), "scale or zero point is out of range"),
        (((1, 4), "int8", (0.1, 200)), ((1, 4), "int8", (0.1, 0)), "scale or zero point is out of range"),
        (((1 << 20, 1 << 20),), ((1, 4),), "the limit is"),
        (((1, 4),), ((1, 5),), "types or shapes do not fit"),
    ],
)
def test_bad_tensors(x, y, message, tmp_path):
    file = File()
    file.op("RELU", [file.input(*x)], file.tensor(*y))
    with pytest.raises(ModelError, match=message):
        mamdeploy.inspect(file.save(tmp_path / "m.tflite"))


def test_a_sparse_tensor_cannot_ask_for_much_memory(tmp_path):
    file, shape = File(), (1 << 14, 1 << 14)
    sparse = file.tensor(shape, data=np.ones(1, "f4"), sparsity=schema.SparsityParametersT([0, 1], [], []))
    file.op("ADD", [file.input((1, 1)), sparse], file.tensor(shape))
    with pytest.raises(ModelError, match="expands to over"):
        read_tflite(file.save(tmp_path / "m.tflite"))


def test_nor_can_a_result_without_a_shape(tmp_path):
    file = File()
    file.op("PAD", [file.input((1, 1)), file.constant([[1 << 20] * 2] * 2)], file.tensor(()))
    with pytest.raises(ModelError, match="the limit is"):
        read_tflite(file.save(tmp_path / "m.tflite"))


def test_truncated_and_missing_files(tmp_path):
    data, path = (KERAS / "resid_int8.tflite").read_bytes(), tmp_path / "m.tflite"
    with pytest.raises(ModelError, match="No such file"):
        mamdeploy.inspect(path)
    for size in (0, 7, *range(8, len(data) - 8, 499)):
        path.write_bytes(data[:size])
        with pytest.raises(ModelError, match=r"not a TFLite file|truncated or corrupt"):
            mamdeploy.inspect(path)


@pytest.mark.parametrize("name", ["conv1d_int8", "resid_sparse"])
def test_mutated_files_load_or_are_refused(name, rng, tmp_path):
    data, path, refused = np.fromfile(KERAS / f"{name}.tflite", np.uint8), tmp_path / "m.tflite", 0
    for _ in range(100):
        mutated = data.copy()
        mutated[rng.integers(len(data), size=4)] = rng.choice([0, 1, 2, 127, 128, 255], 4)
        mutated.tofile(path)
        try:
            read_tflite(path)
        except ModelError:
            refused += 1
    assert 20 < refused < 100
