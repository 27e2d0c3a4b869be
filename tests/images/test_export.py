import json
import sys

import numpy as np
import pytest
from click.testing import CliRunner
from images.pictures import COLOUR, GREY, Image, bad_images, echo, encoded, filled, kinds, noise, plain
from numpy.testing import assert_allclose, assert_array_equal
from support import first_output

import mamdeploy
from mamdeploy.builders import images as front
from mamdeploy.cli import main
from mamdeploy.errors import DataError, MamdeployError, ModelError, UsageError, VerificationError
from mamdeploy.images.folder import ImageFolder
from mamdeploy.images.preprocessing import Preprocessing


def exported(model, folder, images=True, **options):
    mamdeploy.export(model, folder / "out.onnx", images=images, **options)
    return folder / "out.onnx"


@pytest.fixture(scope="module")
def takes_bytes(tmp_path_factory):
    return exported(echo("3,4,5"), tmp_path_factory.mktemp("model"))


@pytest.mark.parametrize(
    ("shape", "dtype", "axis"),
    [("3,4,5", "float", 1), ("4,5,3", "uint8", 3), ("1,4,5", "uint8", 1), ("4,5,1", "float", 3), ("16", "float", None)],
)
def test_every_kind_of_image_comes_out_right_in_the_file_and_from_a_folder(shape, dtype, axis, tmp_path):
    images, scale = dict(sorted(kinds().items())), 255 if dtype == "float" else 1
    folder = filled(tmp_path / "images", {name: content for name, (content, _) in images.items()})
    path = exported(echo(shape, dtype), tmp_path, data=folder)
    for model, data in ((path, folder), (echo(shape, dtype), ImageFolder(folder, Preprocessing(1 / scale)))):
        outputs = mamdeploy.run(model, data).outputs["y"]
        assert outputs.shape == (len(images), *map(int, shape.split(",")))
        pixels = (np.moveaxis(outputs, axis, -1) if axis else outputs) * scale
        for actual, (name, (_, colour)) in zip(pixels, images.items(), strict=True):
            expected = colour if "3" in shape else GREY if colour == COLOUR else colour[0]
            assert_allclose(actual, np.broadcast_to(expected, actual.shape), atol=1.01, err_msg=name)


@pytest.mark.parametrize("crop", [None, 1, 0.875])
def test_resizing_equals_pillows_at_any_size(crop, rng, tmp_path):
    session = mamdeploy.session(exported(echo("16,24,3", "uint8"), tmp_path, Preprocessing(crop=crop)))
    for height, width in [(1, 1), (16, 24), (16, 90), (2, 700), (700, 2), *rng.integers(3, 200, (20, 2)).tolist()]:
        pixels = box = noise(rng, height, width)
        if crop:
            rows, columns = (max(1, round(side * (min(height / 16, width / 24) * crop))) for side in (16, 24))
            box = pixels[(height - rows) // 2 :, (width - columns) // 2 :][:rows, :columns]
        expected = np.asarray(Image.fromarray(box).resize((24, 16), Image.Resampling.BILINEAR), int)
        assert_allclose(first_output(session, encoded(pixels))[0], expected, atol=2, err_msg=f"{height}x{width}")


def test_normalising_and_channel_order(rng, tmp_path):
    mean, std, pixels = [0.1, 0.2, 0.3], [0.5, 2, 4], noise(rng, 4, 5)
    path = exported(echo("3,h,w"), tmp_path, Preprocessing(mean=mean, std=std, size=(4, 5), bgr=True))
    expected = ((pixels[..., ::-1] / 255 - mean) / std).transpose(2, 0, 1)[None]
    assert_allclose(first_output(mamdeploy.session(path), encoded(pixels)), expected, atol=1e-6)


@pytest.mark.parametrize(("format", "levels"), [("PNG", 0), ("JPEG", 6)])
def test_every_exif_orientation_is_turned_upright(format, levels, rng, tmp_path):
    x, files = noise(rng, 4, 5), {}
    across = x.swapaxes(0, 1)
    stored = x, x[:, ::-1], x[::-1, ::-1], x[::-1], across, across[::-1], across[::-1, ::-1], across[:, ::-1]
    for orientation, pixels in enumerate(stored, 1):
        (exif := Image.Exif())[0x0112] = orientation
        files[f"{orientation}.{format}"] = encoded(pixels, format, exif=exif, quality=100, subsampling=0)
    files[f"damaged.{format}"] = encoded(x, format, exif=b"Exif\0\0damaged!", quality=100, subsampling=0, dpi=(72, 72))
    folder, model = filled(tmp_path / "photos", files), echo("4,5,3", "uint8")
    path = exported(model, tmp_path, data=folder)
    session, sideways = mamdeploy.session(path), np.frombuffer(files[f"6.{format}"], np.uint8)
    results = [mamdeploy.run(*pair).outputs["y"] for pair in [(model, folder), (path, folder), (path, sideways)]]
    for actual in np.concatenate([*results, *(first_output(session, content) for content in files.values())]):
        assert_allclose(actual.astype(int), x, atol=levels)


def test_one_image_file_is_data(takes_bytes, tmp_path):
    file = filled(tmp_path, {"one.PNG": encoded(plain()), "other.png": b"?"}) / "one.PNG"
    assert_allclose(mamdeploy.run(takes_bytes, file).outputs["y"][:, :, 0, 0] * 255, [COLOUR], atol=1e-3)
    assert_array_equal(mamdeploy.run(echo("2,2,3", "uint8"), str(file)).outputs["y"][:, 0, 0], [COLOUR])


@pytest.mark.parametrize("fault", bad_images())
def test_a_bad_image_is_an_error_everywhere(fault, takes_bytes, tmp_path):
    content, reason = bad_images()[fault]
    folder = filled(tmp_path, {"good.png": encoded(plain()), "bad.jpg": content})
    with pytest.raises(DataError, match=reason):
        first_output(mamdeploy.session(takes_bytes), np.frombuffer(content, np.uint8))
    with pytest.raises(DataError, match=reason):
        mamdeploy.run(takes_bytes, np.frombuffer(content, np.uint8))
    for model in (takes_bytes, echo("3,4,5", "uint8")):
        with pytest.raises(DataError, match=f"bad.jpg: .*{reason}"):
            mamdeploy.benchmark(model, data=folder)


def test_only_jpeg_and_png_reach_the_graph(takes_bytes, tmp_path):
    folder = filled(tmp_path, {"a.bmp": encoded(plain(), "BMP")})
    with pytest.raises(DataError, match=r"a\.bmp: it is not a JPEG or PNG"):
        mamdeploy.run(takes_bytes, folder)
    assert_array_equal(mamdeploy.run(echo("2,2,3", "uint8"), folder).outputs["y"][0, 0, 0], COLOUR)
    with pytest.raises(DataError, match="give a folder of images"):
        mamdeploy.run(takes_bytes, np.zeros((2, 3, 4, 5), np.float32))
    with pytest.raises(DataError, match="not pixels"):
        first_output(mamdeploy.session(takes_bytes), np.zeros((1, 3, 4, 5), np.uint8))
    with pytest.raises(UsageError, match="takes uint8"):
        mamdeploy.validate(echo("3,4,5", "uint8"), takes_bytes)


def test_every_command_on_a_compressed_model(tmp_path):
    def command(*arguments):
        result = CliRunner().invoke(main, [*map(str, arguments), "--json"])
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    data = np.load(next(x.data for x in mamdeploy.zoo().models if x.name == "zoo:fashion-mam"))
    pixels, labels, path = (
        np.rint(data["input"][:60, 0] * 255).astype(np.uint8),
        data["label"][:60],
        tmp_path / "m.onnx",
    )
    folder = filled(tmp_path / "d", {f"{labels[n]}/{n}.png": encoded(x) for n, x in enumerate(pixels)})
    options = "--keep", "20%", "--no-recover", "--quantize", "int8", "--data", folder
    report = command("export", "zoo:fashion-mam", "-o", path, "--images", *options)
    assert report["after"]["bytes"] == path.stat().st_size and report["images"]["real_images"] == 30
    check = command("validate", path, path, "--data", folder)["comparison"]
    assert check["accuracy"] == report["verification"]["accuracy"] > 75
    assert command("inspect", path)["inputs"] == [dict(name="input", dtype="uint8", shape=["bytes"])]
    command("run", path, "--data", folder, "-o", tmp_path / "y.npz")
    assert np.load(tmp_path / "y.npz")["output"].shape == (60, 10)


def test_benchmark_and_a_second_export_generate_images(takes_bytes, tmp_path):
    (result,) = mamdeploy.benchmark(takes_bytes, seconds=0.001).results
    assert result.data == "generated" and result.runs > 0
    with pytest.raises(UsageError, match="one at a time"):
        mamdeploy.benchmark(takes_bytes, batch=4)
    assert mamdeploy.validate(takes_bytes, exported(takes_bytes, tmp_path, images=False)).passed


def test_the_same_input_gives_the_same_bytes(takes_bytes, tmp_path):
    assert exported(echo("3,4,5"), tmp_path).read_bytes() == takes_bytes.read_bytes()


def test_a_wrong_front_leaves_no_file(monkeypatch, tmp_path):
    monkeypatch.setattr(front, "_DECODE", front._DECODE.replace('"rgb"', '"bgr"'))
    with pytest.raises(VerificationError, match="differ from Pillow's"):
        exported(echo("3,4,5"), tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (echo("3,4,5"), dict(format="c"), "--format c cannot hold"),
        (echo("3,4,5"), dict(format="tflite"), "--format tflite cannot hold"),
        (echo("3,4,5", batch="2"), {}, "exactly 2"),
        (echo("4,4,5"), {}, "1 or 3 channels"),
        (echo("3,h,w"), {}, "--image-size"),
        (echo("15"), {}, "--image-size"),
        (echo("3,4,5", "int8"), {}, "--scale"),
        (echo("3,4,5"), dict(images=Preprocessing(size=(5, 4))), "does not fit"),
        (echo("3,4,5"), dict(images=Preprocessing(mean=(124, 117, 104))), "give --scale 1"),
        (echo("1,4,5"), dict(images=Preprocessing(std=(1, 1, 1))), "one channel"),
        (echo("3,4,5", "uint8"), dict(images=Preprocessing(1 / 255)), "little of the image"),
        (echo("3,4,5", "uint8"), dict(images=Preprocessing(1, 128)), "give -128 to 127"),
    ],
)
def test_refusals(model, options, message, tmp_path):
    with pytest.raises((UsageError, ModelError), match=message):
        exported(model, tmp_path, **options)
    assert not list(tmp_path.iterdir())


def test_the_file_keeps_its_own_preprocessing(takes_bytes, tmp_path):
    folder = filled(tmp_path / "d", {"a.png": encoded(plain())})
    with pytest.raises(UsageError, match="prepares its images itself"):
        mamdeploy.run(takes_bytes, ImageFolder(folder, Preprocessing(1)))
    with pytest.raises(UsageError, match="already takes images"):
        exported(takes_bytes, tmp_path)


def test_without_the_extensions(takes_bytes, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime_extensions", None)
    with pytest.raises(MamdeployError, match=r"needs onnxruntime-extensions: run `pip install '\.\[images\]'`"):
        mamdeploy.session(takes_bytes)
    assert mamdeploy.inspect(takes_bytes).ops["com.microsoft.extensions.DecodeImage"] == 1
