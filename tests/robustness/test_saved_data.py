"""Data as people save it, through every command and format."""

import numpy as np
import pytest
from robustness.formats import FORMATS
from support import floats, parse, saved

import mamdeploy
from mamdeploy.errors import UsageError


@pytest.mark.parametrize("format", FORMATS)
def test_raw_pixels_in_a_batch_that_the_user_chooses(format, rng, tmp_path):
    weight, pixels = floats(rng, 3, 20), rng.integers(0, 256, (7, 4, 5), np.uint8)
    expected = pixels.reshape(7, 20) @ weight.T
    model = mamdeploy.GraphBuilder(["batch", 1, 4, 5]).flatten().dense(weight).build()
    (folder := tmp_path / "mes données; $1").mkdir()
    source, out, data = saved(model, folder / "modèle 1.onnx"), folder / f"réseau 2.{format}", folder / "jeu é.npz"
    np.savez(data, x=np.asfortranarray(pixels), y=np.eye(3, dtype=">f8")[expected.argmax(axis=1)])

    report = mamdeploy.export(source, out, format=format, data=data, shapes={"input": (4, 1, 4, 5)})
    assert (report.verification.data, report.verification.accuracy) == ("real", 100)
    np.testing.assert_allclose(mamdeploy.run(out, data).outputs["output"], expected, rtol=1e-4)
    # The reference has a fixed batch of 4, and the candidate none.
    assert mamdeploy.validate(out, source, data).passed
    if format != "onnx":
        with pytest.raises(UsageError, match=r"batch of exactly 4|--batch"):
            mamdeploy.benchmark(out, data=data, batch=1 + (format == "c"))


@pytest.mark.parametrize("format", FORMATS[1:])
def test_one_big_endian_sample_of_two_inputs_and_fixed_batches_that_differ(format, rng, tmp_path):
    def model(batch):
        signature = f"g (float[{batch}, 3] a, float[{batch}, 3] b) => (float[{batch}, 3] out)"
        return parse(signature + "{ out = Sub (a, b) }")

    data = {"a": np.array([1, 9, 2], ">f8"), "b": np.array([3, 1, 1], ">i2"), "y": np.array([0, 1, 0])}
    assert mamdeploy.export(model(2), tmp_path / "out", format=format, data=data).verification.accuracy == 100
    assert mamdeploy.validate(model(3), tmp_path / "out", dict(a=floats(rng, 7, 3), b=floats(rng, 7, 3))).passed


@pytest.mark.parametrize(
    ("shapes", "message"),
    [({"a": (2, 5)}, r"is \[2, 5\], but each sample is \[4\]"), ({"a": (2, 4), "b": (3, 4)}, r"batches of \[2, 3\]")],
)
def test_shapes_that_contradict_the_data(shapes, message, tmp_path):
    model = parse("g (float[n, k] a, float[m, k] b) => (float[n, k] y) { y = Sub (a, b) }")
    with pytest.raises(UsageError, match=message):
        mamdeploy.export(model, tmp_path / "out.onnx", data=dict.fromkeys("ab", np.ones((6, 4))), shapes=shapes)
