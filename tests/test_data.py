import zipfile

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from mamdeploy.data import load_samples
from mamdeploy.errors import DataError
from mamdeploy.graph import TensorSpec

IMAGE = [TensorSpec("image", "float32", ("batch", 1, 4, 5))]
TEXT = [TensorSpec("ids", "int32", ("batch", "tokens")), TensorSpec("mask", "bool", ("batch", "tokens"))]
PIXELS = np.arange(60, dtype=np.float32).reshape(3, 1, 4, 5)


@pytest.mark.parametrize("key", ["image", "input", "x", "arr_0"])
@pytest.mark.parametrize("dtype", ["float32", "float64", "uint8", ">f4"])
@pytest.mark.parametrize("shape", [(3, 1, 4, 5), (3, 4, 5), (3, 4, 5, 1)])
def test_files_as_people_save_them(key, dtype, shape, tmp_path):
    np.savez_compressed(tmp_path / "données 1.npz", **{key: np.asfortranarray(PIXELS.reshape(shape).astype(dtype))})
    assert_array_equal(load_samples(tmp_path / "données 1.npz", IMAGE).arrays["image"], PIXELS, strict=True)


@pytest.mark.parametrize("sample", [PIXELS[0], PIXELS[0, 0]])
def test_a_single_sample_in_npy(sample, tmp_path):
    np.save(tmp_path / "one.npy", sample)
    assert_array_equal(load_samples(tmp_path / "one.npy", IMAGE).arrays["image"], PIXELS[:1], strict=True)


@pytest.mark.parametrize("x", ["x", "X"])
@pytest.mark.parametrize("y", ["label", "labels", "y", "Y"])
def test_labels(x, y, tmp_path):
    np.savez(tmp_path / "data.npz", **{x: PIXELS, y: [2, 0, 1]})
    assert_array_equal(load_samples(tmp_path / "data.npz", IMAGE).labels, [2, 0, 1])


def test_an_input_named_y_is_no_label():
    assert load_samples({"y": np.ones((2, 3))}, [TensorSpec("y", "float32", ("n", 3))]).labels is None


def test_inputs_without_a_shared_sample_axis_make_one_run():
    specs = [TensorSpec("x", "float32", ("n", 3)), TensorSpec("gain", "float32", ())]
    samples = load_samples({"x": np.ones((5, 3)), "gain": np.array(2.0)}, specs)
    assert (len(samples), samples.batched, samples.arrays["x"].shape) == (1, False, (1, 5, 3))


@pytest.mark.parametrize(
    ("data", "specs", "message"),
    [
        (np.ones((3, 20)), IMAGE, r"takes shape \[batch, 1, 4, 5\], but the data has shape \[3, 20\]"),
        (np.ones((3, 5, 4)), IMAGE, r"the data has shape \[3, 5, 4\]"),
        (PIXELS[:0], IMAGE, "no samples"),
        (PIXELS.astype(str), IMAGE, "takes float32, but the data is <U"),
        (PIXELS.astype(complex), IMAGE, "complex128"),
        (np.where(PIXELS == 21, np.nan, PIXELS), IMAGE, r"not finite at index \[1, 0, 0, 1\]"),
        (PIXELS.astype(float) * 1e300, IMAGE, "not finite"),
        ({"a": PIXELS, "b": PIXELS}, IMAGE, r"no array named 'image', only \['a', 'b'\]; save it with np.savez"),
        ((PIXELS, np.arange(3)), IMAGE, "not an array; give an array, or a dict"),
        ((batch for batch in PIXELS), IMAGE, "is a generator, not an array"),
        ({"x": PIXELS, "y": ["a", "b", "a"]}, IMAGE, "number the classes"),
        ({"x": PIXELS, "y": np.ones(2)}, IMAGE, "3 samples, but 'y' has 2"),
        ({"ids": np.ones((2, 3), int)}, TEXT, "no array named 'mask'.*after its input"),
        (
            {"ids": np.ones((2, 3)), "mask": np.ones((2, 3), int)},
            TEXT,
            "takes int32, but the data is float64",
        ),
        ({"ids": np.full((2, 3), 2**40), "mask": np.ones((2, 3), int)}, TEXT, "outside its range"),
        ({"ids": np.ones((2, 3), int), "mask": np.ones((4, 3), int)}, TEXT, "different numbers of samples"),
    ],
)
def test_data_that_does_not_fit(data, specs, message):
    with pytest.raises(DataError, match=message):
        load_samples(data, specs)


def test_unreadable_files(tmp_path):
    np.savez(tmp_path / "whole.npz", x=PIXELS)
    np.savez(tmp_path / "pickled.npz", x=np.array([{}], object))
    (tmp_path / "cut.npz").write_bytes((tmp_path / "whole.npz").read_bytes()[:200])
    (tmp_path / "empty.npy").touch()
    (tmp_path / "text.npz").write_text("1,2,3")
    with zipfile.ZipFile(tmp_path / "tensor.pt", "w") as archive:
        archive.writestr("tensor/data/0", PIXELS.tobytes())
    for name in ("tensor.pt", "pickled.npz", "cut.npz", "empty.npy", "text.npz", "missing.npz", "."):
        with pytest.raises(DataError, match="cannot read"):
            load_samples(tmp_path / name, IMAGE)
