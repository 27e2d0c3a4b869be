import dataclasses

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import first_output, floats, parse, saved, spelled_mam

import mamdeploy
from mamdeploy import ops
from mamdeploy.api import exporting
from mamdeploy.errors import OutputError, UsageError, VerificationError
from mamdeploy.writers import onnx_file


@pytest.fixture
def source(rng, tmp_path):
    return saved(spelled_mam(floats(rng, 40, 70), floats(rng, 40)), tmp_path / "source.onnx")


def op_types(path):
    return [node.op_type for node in onnx.load(path).graph.node]


@pytest.mark.parametrize("format", ["onnx", "portable"])
@pytest.mark.parametrize(
    "name",
    [
        "fashion_mam",
        "mam_amax",
        "mam_maxdim",
        "mam_einsum",
        "mam_negmax",
        "mam_splits",
        "mam_transformer_block",
    ],
)
def test_corpus_models_give_their_reference_outputs(corpus, name, format, tmp_path):
    output = tmp_path / "out.onnx"
    mamdeploy.export(corpus / f"{name}.onnx", output, format=format)
    onnx.checker.check_model(output, full_check=True)
    written = onnx.load(output)
    assert ("MAM" in op_types(output)) == bool(written.functions) == (format == "onnx")
    with np.load(corpus / f"{name}.io.npz") as data:
        for session in (mamdeploy.session(output), ort.InferenceSession(output)):
            assert_allclose(first_output(session, data["input"]), data["output"], atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("name", ["fashion_mac", "mam_maxonly", "onnxzoo_mnist8"])
def test_other_models_pass_through(corpus, name, tmp_path):
    report = mamdeploy.export(corpus / f"{name}.onnx", tmp_path / "out.onnx", data=corpus / f"{name}.io.npz")
    assert report.kernel is None
    assert report.verification.equal
    assert bool(report.not_recognized) == (name == "mam_maxonly")


def test_the_zoo_model_brings_its_data(tmp_path):
    report = mamdeploy.export("zoo:fashion-mam", tmp_path / "out.onnx")
    check = report.verification
    assert [layer.op for layer in report.layers] == ["MAM", "MAM", "Gemm"]
    assert (check.data, check.samples, check.top1_agreement, check.accuracy) == ("real", 500, 100, 88)
    assert report.after.bytes == (tmp_path / "out.onnx").stat().st_size


def test_the_same_input_gives_the_same_bytes_and_exporting_again_changes_nothing(source, tmp_path):
    for name, model in (("a", source), ("b", onnx.load(source)), ("c", tmp_path / "a.onnx")):
        mamdeploy.export(model, tmp_path / f"{name}.onnx")
    assert len({(tmp_path / f"{name}.onnx").read_bytes() for name in "abc"}) == 1


def test_a_model_argument_is_not_changed(source, tmp_path):
    model = onnx.load(source)
    mamdeploy.export(model, tmp_path / "out.onnx")
    assert model == onnx.load(source)


@pytest.mark.parametrize("shape", ["{inputs}", "1, {inputs}", "5, {inputs}", "batch, time, {inputs}"])
def test_inputs_and_outputs_keep_their_shapes(shape, rng, tmp_path):
    model = spelled_mam(floats(rng, 6, 9), floats(rng, 6), shape)
    assert mamdeploy.export(model, tmp_path / "out.onnx").verification.data == "generated"
    written = onnx.load(tmp_path / "out.onnx")
    assert op_types(tmp_path / "out.onnx") == ["MAM"]
    assert (written.graph.input, written.graph.output) == (model.graph.input, model.graph.output)


def test_the_newest_opset_comes_out_as_one_that_onnxruntime_reads(rng, tmp_path):
    newest = dict(opset=onnx.defs.onnx_opset_version(), ir_version=onnx.IR_VERSION)
    mamdeploy.export(spelled_mam(floats(rng, 6, 9), floats(rng, 6), **newest), tmp_path / "out.onnx")
    written = onnx.load(tmp_path / "out.onnx")
    assert (written.ir_version, written.opset_import[0].version) == (8, 18)


def test_several_inputs_and_outputs_with_integers(rng, tmp_path):
    graph = """g (int64[batch, tokens] ids, float[batch, tokens, 1] gain) => (float[batch, tokens, 6] y, int64[batch, tokens] best) {
        embedded = Gather (table, ids)
        root = Sqrt (gain)
        x = Mul (embedded, root)
        wide = Unsqueeze (x, before_last)
        products = Mul (wide, w)
        high = ReduceMax <keepdims = 0> (products, last)
        low = ReduceMin <keepdims = 0> (products, last)
        y = Add (high, low)
        best = ArgMax <axis = -1, keepdims = 0> (y)
    }"""  # noqa: E501
    model = parse(graph, table=floats(rng, 3, 9), w=floats(rng, 6, 9), before_last=[-2], last=[-1])
    check = mamdeploy.export(model, tmp_path / "out.onnx", shapes={"ids": (1, 7)}).verification
    assert [(output.name, output.values) for output in check.outputs] == [("y", 48 * 7 * 6), ("best", 48 * 7)]
    assert check.top1_agreement is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(shapes={"z": (1, 70)}), r"the model's inputs are \['x'\]"),
        (dict(shapes={"x": (1, 71)}), r"\[batch, 70\], which \[1, 71\] does not fit"),
        (dict(shapes={"x": (1, 71)}, data=np.ones((2, 70))), r"which \[1, 71\] does not fit"),
        (dict(format="gif"), "format must be"),
    ],
)
def test_contradictory_options(source, options, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        mamdeploy.export(source, tmp_path / "out.onnx", **options)


@pytest.mark.parametrize("fault", ["rewrite", "body"])
def test_a_wrong_export_fails_and_leaves_the_earlier_file(source, fault, tmp_path, monkeypatch):
    def misrecognize(model, recognize=exporting.recognize):
        skipped = recognize(model)
        (node,) = ops.custom_nodes(model)
        node.replace_input_with(3, node.inputs[2])
        node.replace_input_with(4, node.inputs[2])
        return skipped

    if fault == "rewrite":
        monkeypatch.setattr(exporting, "recognize", misrecognize)
    else:
        wrong = dataclasses.replace(ops.MAM, body=ops.MAM.body.replace("ReduceMin", "ReduceMean"))
        monkeypatch.setitem(ops.OPS, "MAM", wrong)
    (tmp_path / "out.onnx").write_text("earlier")
    with pytest.raises(VerificationError, match="output 'y' differs"):
        mamdeploy.export(source, tmp_path / "out.onnx")
    assert (tmp_path / "out.onnx").read_text() == "earlier"
    assert {file.name for file in tmp_path.iterdir()} == {"source.onnx", "out.onnx"}


def test_the_source_is_never_overwritten(source, tmp_path):
    content = source.read_bytes()
    (tmp_path / "link.onnx").symlink_to(source)
    for output in (source, tmp_path / "link.onnx"):
        with pytest.raises(OutputError, match="an input of this command"):
            mamdeploy.export(source, output)
    assert source.read_bytes() == content


def test_external_data_comes_along_to_another_folder(source, rng, tmp_path):
    (tmp_path / "in").mkdir()
    external = tmp_path / "in" / "model.onnx"
    onnx.save(onnx.load(source), external, save_as_external_data=True, location="weights.bin", size_threshold=100)
    report = mamdeploy.export(external, tmp_path / "out.onnx")
    assert report.before.bytes == sum(file.stat().st_size for file in external.parent.iterdir())
    with pytest.raises(OutputError, match="an input of this command"):
        mamdeploy.export(external, external.with_name("weights.bin"), format="onnx")
    external.with_name("weights.bin").unlink()
    x = floats(rng, 3, 70)
    assert_array_equal(*(first_output(mamdeploy.session(path), x) for path in (source, tmp_path / "out.onnx")))


def test_weights_too_large_to_embed_go_beside_the_model(source, rng, tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_file, "MOST_EMBEDDED_BYTES", 1000)
    output = tmp_path / "out" / "big.onnx"
    output.parent.mkdir()
    strangers = [output.with_name("big.onnx.data"), output.with_name(f"big.onnx.{'0' * 16}.data")]
    for file in strangers:
        file.write_text("not ours")
    for model in (spelled_mam(floats(rng, 40, 70), floats(rng, 40)), source):
        mamdeploy.export(model, output)
        assert output.stat().st_size < 40 * 70 * 4
        assert len(list(output.parent.iterdir())) == 4
    assert mamdeploy.validate(source, output).passed
    assert [file.read_text() for file in strangers] == ["not ours"] * 2
