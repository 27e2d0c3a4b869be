"""The other commands, on a file that takes an image's bytes."""

from images.conftest import images_extra  # noqa: F401
from support import floats

import mamdeploy
from mamdeploy import GraphBuilder, Preprocessing


def test_validate_and_inspect(rng, tmp_path):
    weight, path = floats(rng, 3, 64), tmp_path / "images.onnx"
    model, other = (GraphBuilder(64).mam(w).build() for w in (weight, weight[::-1]))
    mamdeploy.export(model, path, images=Preprocessing(mean=0.5))
    pairs = ((model, path), (path, model), (other, path))
    assert [mamdeploy.validate(*pair).passed for pair in pairs] == [True, True, False]
    assert "onnxruntime" not in (mamdeploy.inspect(path).outside.time_unknown or "")
