"""Whole models, in each runtime."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import first_output
from writers.plans import plan_of

import mamdeploy
from mamdeploy.files import packaged
from mamdeploy.writers.tflite import write_tflite

MAM = [f"mam_{name}" for name in ("amax", "einsum", "maxdim", "maxonly", "negmax", "splits", "transformer_block")]
BINARY = ["TFC_1W1A", "finn_tfc_w1a1_multithreshold", "gtsrb_48", "hepbnn_fashion", "hls4ml_bnn_fc_1layer"]


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    @functools.cache
    def write(source):
        plan, path = plan_of(source), tmp_path_factory.mktemp("models") / "model.tflite"
        return path, write_tflite(plan, path), plan.inputs[0].shape

    return write


@pytest.fixture(scope="module")
def pruned(tmp_path_factory):
    path = tmp_path_factory.mktemp("pruned") / "model.onnx"
    return path, mamdeploy.export("zoo:fashion-mam", path, keep="2%", quantize="int8")


@pytest.mark.parametrize("name", ["fashion_mam", "fashion_mac", "onnxzoo_mnist8", "TFC_1W2A", *MAM, *BINARY])
def test_the_corpus_matches_its_references(name, corpus, written, run):
    path, facts, shape = written(corpus / f"{name}.onnx")
    samples = np.load(corpus / f"{name}.io.npz")
    (actual,) = run(path, facts, [samples["input"][:4].reshape(-1, *shape)])
    expected = samples["output"][:4].reshape(actual.shape)
    assert facts.exact
    assert_allclose(actual, expected, rtol=0, atol=1e-5 * np.abs(expected).max())


def test_a_pruned_int8_mam_keeps_its_bits_in_a_small_file_and_arena(pruned, written, run):
    source, report = pruned
    path, facts, _ = written(source)
    images = np.float32(np.load(packaged("models/fashion-mnist-test.npz"))["input"][:100])
    assert facts.exact
    assert_array_equal(run(path, facts, [images[:, None]])[0][:, 0], first_output(mamdeploy.session(source), images))
    assert 15 * path.stat().st_size <= report.before.bytes
    assert facts.arena_bytes <= 1 << 16
