import json
import tracemalloc

import numpy as np
import pytest
from click.testing import CliRunner
from images.pictures import COLOUR, Image, echo, encoded, filled, noise, plain
from numpy.testing import assert_allclose, assert_array_equal
from support import saved

import mamdeploy
from mamdeploy.api.sources import Source
from mamdeploy.cli import main
from mamdeploy.errors import DataError, UsageError
from mamdeploy.images.decoding import MOST_PIXELS
from mamdeploy.images.folder import ImageFolder
from mamdeploy.images.preprocessing import Preprocessing

LITTER = {".DS_Store": b"?", "Thumbs.db": b"?", "__MACOSX/a/._1.png": b"?", ".git/a.png": b"?"}


@pytest.mark.parametrize(
    ("names", "outputs", "order", "labels"),
    [
        (["dog/a", "cat/b", "cat/deep/a"], 2, [1, 2, 0], [0, 0, 1]),
        (["10/a", "9/a", "2/10", "2/9"], 3, [3, 2, 1, 0], [0, 0, 1, 2]),
        (["7/a", "3/a"], 10, [1, 0], [3, 7]),
        (["dog/a", "cat/a"], 10, [1, 0], None),
        (["b", "a"], 2, [1, 0], None),
    ],
)
def test_order_and_labels(names, outputs, order, labels, tmp_path):
    folder = filled(tmp_path, {f"{name}.PNG": b"" for name in names} | LITTER)
    files, actual = ImageFolder(folder).contents(outputs)
    assert files == [folder / f"{names[index]}.PNG" for index in order]
    assert (actual if actual is None else actual.tolist()) == labels


@pytest.mark.parametrize(
    ("names", "note"),
    [
        (["dog", "Yak", "cat"], "Labels in {}: 0 = Yak/, 1 = cat/, 2 = dog/."),
        (["2", "0"], "Labels in {}: 0 = 0/, 2 = 2/."),
        (["dog", "cat"], "No labels in {}: 2 sub-folders cannot be matched to 3 classes; name them by class number."),
    ],
)
def test_a_command_says_which_class_got_which_label(names, note, tmp_path):
    folder = filled(tmp_path / "d", {f"{name}/a.png": encoded(plain()) for name in names})
    model = saved(mamdeploy.GraphBuilder(4).dense(np.eye(3, 4)).build(), tmp_path / "m.onnx")
    result = CliRunner().invoke(main, f"validate {model} {model} --data {folder} --scale 1 --json")
    assert result.stderr == note.format(folder) + "\n"
    assert json.loads(result.stdout)["passed"]


def test_many_classes_are_not_all_named(tmp_path, caplog):
    caplog.set_level("INFO", "mamdeploy")
    ImageFolder(filled(tmp_path, {f"{n}/a.png": b"" for n in range(1, 103)})).contents(102)
    assert caplog.messages[0].endswith("97 = 98/, 98 = 99/, ..., 101 = 102/.")


def test_an_empty_class_keeps_its_number(tmp_path):
    filled(tmp_path, {"ant/notes.txt": b"", "bee/a.png": b""})
    assert ImageFolder(tmp_path).contents(2)[1].tolist() == [1]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (LITTER, "holds no images"),
        ({"a.png": b"", "cat/a.png": b""}, "no class's folder"),
        ({"a.heic": b"?"}, "a.heic"),
        *(({"a.png": b"", name: encoded(plain(), "TIFF")}, f"{name}: its format") for name in ("b.HIF", "b.dng")),
    ],
)
def test_bad_folders(files, message, tmp_path):
    with pytest.raises(DataError, match=message):
        mamdeploy.run(echo("3,4,5", "uint8"), filled(tmp_path, files))


def test_rarer_suffixes_and_formats_are_read_upright(rng, tmp_path):
    pixels, exif = noise(rng, 4, 5), Image.Exif()
    exif[0x0112] = 6
    formats = {"a.jpe": "JPEG", "b.MPO": "MPO", "c.tif": "TIFF", "d.webp": "WEBP"}
    options = dict(exif=exif.tobytes(), quality=100, subsampling=0, lossless=True)
    filled(tmp_path, {name: encoded(np.rot90(pixels), format, **options) for name, format in formats.items()})
    assert_allclose(mamdeploy.run(echo("4,5,3", "uint8"), tmp_path).outputs["y"].astype(int), [pixels] * 4, atol=4)


def test_our_limit_on_pixels_replaces_pillows(monkeypatch, tmp_path):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    data = ImageFolder(filled(tmp_path, {"a.png": encoded(plain())}), Preprocessing(crop=1))
    assert_array_equal(mamdeploy.run(echo("2,2,3", "uint8"), data).outputs["y"][0, 0, 0], COLOUR)
    assert Image.MAX_IMAGE_PIXELS == 10 and MOST_PIXELS > 16_320 * 12_240


def test_a_link_back_to_the_folder(tmp_path):
    (filled(tmp_path, {"cat/a.png": b""}) / "cat" / "again").symlink_to(tmp_path)
    with pytest.raises(DataError, match="links to a folder that holds it"):
        ImageFolder(tmp_path).contents()


def test_a_float_model_needs_a_scale_which_its_export_remembers(tmp_path):
    folder, model = filled(tmp_path / "d", {"a.png": encoded(plain())}), saved(echo("2,2,3"), tmp_path / "m.onnx")

    def command(*arguments):
        return CliRunner().invoke(main, [*map(str, arguments), "--data", str(folder)])

    refused = command("run", model, "-o", tmp_path / "y.npz", "--mean", "0.5")
    assert refused.exit_code == 2 and "--scale 1/255" in refused.output
    assert command("export", model, "-o", tmp_path / "out.onnx", "--scale", "1/127.5", "--mean", "1").exit_code == 0
    assert command("run", tmp_path / "out.onnx", "-o", tmp_path / "y.npz").exit_code == 0
    assert_allclose(np.load(tmp_path / "y.npz")["y"][0, 0, 0], np.divide(COLOUR, 127.5) - 1, rtol=1e-6)


def test_every_command_with_data_has_the_options():
    for command in main.commands.values():
        names = {parameter.name for parameter in command.params}
        assert ("data" in names) == ("scale" in names), command.name
    result = CliRunner().invoke(main, ["benchmark", "zoo:fashion-mam", "--scale", "1"])
    assert result.exit_code == 2 and "need a folder" in result.output


@pytest.mark.parametrize(
    "settings",
    [dict(scale=0), dict(scale=np.nan), dict(mean=(1, 2)), dict(std="1"), dict(crop=1.1), dict(size=(2.5, 2))],
)
def test_bad_settings(settings):
    with pytest.raises(UsageError, match=f"{next(iter(settings))} must be"):
        Preprocessing(**settings)


@pytest.mark.parametrize("entry", mamdeploy.zoo().models, ids=lambda entry: entry.name)
def test_a_folder_of_a_zoo_models_own_images_gives_its_own_data(entry, tmp_path):
    source = Source.open(entry.name)
    (expected,) = source.read_samples(None).take(slice(5)).arrays.values()
    if expected.ndim != 4:
        pytest.skip("it takes no images")
    pixels = np.rint(expected * 255).astype(np.uint8).transpose(0, 2, 3, 1)
    folder = filled(tmp_path, {f"{n}.png": encoded(x.squeeze()) for n, x in enumerate(pixels)})
    assert_array_equal(*source.read_samples(folder).arrays.values(), expected, strict=True)


def test_memory_does_not_grow_with_the_images_own_size(rng, tmp_path):
    content, source = encoded(noise(rng, 200, 200)), Source.open(echo("3,4,5", "uint8"))
    source.read_samples(filled(tmp_path, {f"{n}.png": content for n in range(40)}))
    tracemalloc.start()
    source.read_samples(tmp_path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * len(content)
