"""`export --format c`, and the other commands on its folder and on targets."""

import json
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner
from support import floats, parse, saved

import mamdeploy
from mamdeploy.api import c_drafts
from mamdeploy.api.devices import off_grid, on_grid
from mamdeploy.cli import main
from mamdeploy.errors import BudgetError, DeviceError, ModelError, UsageError, VerificationError
from mamdeploy.manifest import Manifest
from mamdeploy.runtime.mcu import open_device
from mamdeploy.runtime.mcu.toolchain import Compiler, cross_compiler, host_compiler
from mamdeploy.targets import HOST, find_target
from mamdeploy.writers.plan import steps

pytest.importorskip("unicorn")


@pytest.fixture(scope="module")
def pruned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports") / "my modèle"
    options = dict(keep="2%", quantize="int8")
    report = mamdeploy.export(
        "zoo:fashion-mam", folder, format="c", target="cortex-m4", flash="24k", ram="2k", **options
    )
    mamdeploy.export("zoo:fashion-mam", folder.with_name("twin.onnx"), **options)
    return folder, report


@pytest.fixture(scope="module")
def images():
    return np.load(mamdeploy.zoo().models[0].data)["input"][:6]


def test_the_pruned_zoo_model_meets_its_budget(pruned):
    integer, floating = pruned[1].c.entries
    assert pruned[1].c.same_bits and pruned[1].verification.accuracy > 85
    assert integer.instructions < 50_000 and integer.instructions < floating.instructions
    assert sum(layer.cost for layer in integer.layers) == pytest.approx(integer.instructions, rel=0.01)
    assert integer.ram_bytes == integer.arena_bytes + integer.stack_bytes + 40


@pytest.mark.parametrize("target", ["host", "cortex-m0", "cortex-m4", "cortex-m7", "cortex-m55", "rv32imc"])
def test_every_target_gives_onnxruntimes_bits(pruned, images, target):
    report = mamdeploy.validate(pruned[0].with_name("twin.onnx"), pruned[0], images, target=target)
    assert report.passed and report.verdict == "the same bits"


def test_a_model_and_its_folder_cost_the_same(pruned, images, tmp_path):
    np.save(data := tmp_path / "x.npy", images)
    models = str(pruned[0]), str(pruned[0].with_name("twin.onnx"))
    result = CliRunner().invoke(main, ["benchmark", *models, "--target", "cortex-m4", "--data", str(data), "--json"])
    first, second = json.loads(result.stdout)["results"]
    assert [first[key] for key in ("instructions", "flash_bytes", "ram_bytes")] == [
        second[key] for key in ("instructions", "flash_bytes", "ram_bytes")
    ]
    assert "clang" in first["compiler"] and first["unit"] == "instructions"


def test_validate_fails_on_another_model(pruned, images):
    assert not mamdeploy.validate("zoo:fashion-mam", pruned[0], images).passed
    assert mamdeploy.validate("zoo:fashion-mam", pruned[0], images, max_error=0.3).passed


def test_a_model_that_does_not_fit_gets_an_account_and_no_folder(rng, tmp_path):
    model = saved(mamdeploy.GraphBuilder(40).dense(floats(rng, 30, 40), name="big").build(), tmp_path / "m.onnx")
    with pytest.raises(BudgetError, match="bytes of flash"):
        mamdeploy.export(model, tmp_path / "out", format="c", target="cortex-m0", flash=4000)
    result = CliRunner().invoke(main, f"export {model} -o {tmp_path}/out/ --target cortex-m4 --ram 16".split())
    assert result.exit_code == 1 and "big" in result.stdout and "4,920" in result.stdout and "RAM" in result.stderr
    assert list(tmp_path.iterdir()) == [model]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(flash="64k"), "--target"),
        (dict(target="cortex-m4", ram="lots"), "such as 64k"),
        (dict(target="z80"), "cortex-m0"),
        (dict(format="onnx", target="cortex-m4"), "--format c"),
    ],
)
def test_options_that_make_no_sense(options, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        mamdeploy.export("zoo:fashion-mam", f"{tmp_path}/out/", **options)


@pytest.mark.parametrize("output", ["out/", "out.tflite"])
def test_an_op_that_cannot_be_written_leaves_nothing(output, tmp_path):
    with pytest.raises(ModelError, match="Cos node 'y'"):
        mamdeploy.export(parse("g (float[1, 4] x) => (float[1, 4] y) { y = Cos (x) }"), f"{tmp_path}/{output}")
    assert not list(tmp_path.iterdir())


def binary_network(rng):
    signs = np.sign(floats(rng, 9, 20)), np.sign(floats(rng, 4, 9))
    return mamdeploy.GraphBuilder(20).sign(zero=1).binary_dense(signs[0]).sign(zero=1).binary_dense(signs[1]).build()


@pytest.mark.parametrize("entry", ["float", "integer"])
def test_wrong_c_is_refused(entry, rng, tmp_path, monkeypatch):
    def spoil(plan):
        flipped = [replace(s, signs=-s.signs) if isinstance(s, steps.BinaryDense) else s for s in plan.steps]
        last = max(index for index, step in enumerate(plan.steps) if isinstance(step, steps.BinaryDense))
        return replace(plan, steps=[*plan.steps[:last], *flipped[last:]])

    def write_c(plan, folder, *, integer, **options):
        return real(spoil(plan) if entry == "float" else plan, folder, integer=spoil(integer), **options)

    real = c_drafts.write_c
    monkeypatch.setattr(c_drafts, "write_c", write_c)
    with pytest.raises(VerificationError, match="wrong on the host" if entry == "float" else "integer entry"):
        mamdeploy.export(binary_network(rng), f"{tmp_path}/out/")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("mean", [np.float32(100), np.float32([10, 200, 3000])], ids=["scalar", "per feature"])
def test_normalisation_goes_into_the_integer_entrys_scales(mean, rng, tmp_path):
    graph = "g (float[n, 3] x) => (float[n, 4] y) { a = Sub (x, mean)  b = Div (a, spread)  y = MatMul (b, w) }"
    model, x = parse(graph, mean=mean, spread=mean / 4, w=floats(rng, 3, 4)), mean + floats(rng, 200, 3) * mean / 4
    mamdeploy.export(model, tmp_path / "out", format="c", quantize="int8", data=x)
    entry, expected = Manifest.read(tmp_path / "out").integer_entry, mamdeploy.run(model, x[:1]).outputs["y"]
    with open_device(tmp_path / "out", HOST, integer=True) as device:
        (q,) = device.run([on_grid(entry.inputs[0], x[:1])]).outputs
    assert (entry.inputs[0].dtype, q.dtype) == ("uint8", np.int32)
    np.testing.assert_allclose(off_grid(entry.outputs[0], q), expected, atol=0.1)


@pytest.mark.parametrize(
    "name",
    [
        *("fashion_mam", "onnxzoo_mnist8", "TFC_1W1A", "TFC_1W2A", "finn_tfc_w1a1_multithreshold"),
        *("hls4ml_bnn_fc_1layer", "gtsrb_48", "hepbnn_fashion", "mam_splits"),
    ],
)
def test_the_corpus_as_c_gives_its_reference_outputs(name, corpus, tmp_path):
    stored = np.load(corpus / f"{name}.io.npz")
    mamdeploy.export(corpus / f"{name}.onnx", tmp_path / "out", format="c", data=stored["input"][:4])
    (actual,) = mamdeploy.run(tmp_path / "out", stored["input"]).outputs.values()
    np.testing.assert_allclose(actual.reshape(stored["output"].shape), stored["output"], rtol=1e-4, atol=1e-4)


def test_a_real_first_layer_has_an_integer_entry_only_with_data(rng, tmp_path):
    signs = np.sign(floats(rng, 9, 20)), np.sign(floats(rng, 4, 9))
    nodes = "p = MatMul (x, a) g = GreaterOrEqual (p, zero) s = Where (g, one, minus) y = MatMul (s, b)"
    constants = dict(a=signs[0].T, b=signs[1].T, zero=np.float32(0), one=np.float32(1), minus=np.float32(-1))
    model = saved(parse(f"g (float[n, 20] x) => (float[n, 4] y) {{ {nodes} }}", **constants), tmp_path / "m.onnx")
    for command in f"export {model} -o {tmp_path}/out/", f"benchmark {tmp_path}/out":
        assert "no integer entry point" in (text := CliRunner().invoke(main, command.split()).stdout)
        assert "--data" in text and Manifest.read(tmp_path / "out").integer_entry is None
    # The largest input lies among more samples than a check takes.
    x = floats(rng, 2500, 20)
    x[1, 0] = 255
    assert mamdeploy.export(model, tmp_path / "out", data=x).c.integer_obstacle is None
    assert Manifest.read(tmp_path / "out").integer_entry.inputs[0].scale * 32767 >= 255


def test_the_header_names_the_output_that_lost_its_softmax(rng, tmp_path):
    graph = "g (float[n, 3] x) => (float[n, 4] y, float[n, 4] z) { y = MatMul (x, w) z = Softmax (y) }"
    mamdeploy.export(parse(graph, w=floats(rng, 3, 4)), f"{tmp_path}/out/", quantize="int8", data=floats(rng, 40, 3))
    assert all("Softmax of output1" in (tmp_path / "out" / name).read_text() for name in ("src/out.h", "README.md"))


def test_the_report_describes_the_c(rng, tmp_path):
    graph = "g (float[n, 30] x) => (float[n, 8] y) { a = MatMul (x, w) y = Tanh (a) }"
    model, x = saved(parse(graph, w=floats(rng, 30, 8)), tmp_path / "m.onnx"), floats(rng, 20, 30)
    report = mamdeploy.export(model, f"{tmp_path}/out/", data=x)
    error = np.abs(mamdeploy.run(tmp_path / "out", x).outputs["y"] - mamdeploy.run(model, x).outputs["y"]).max()
    assert error > 0 and report.verification.outputs[0].max_error == pytest.approx(error, rel=0.5)
    text = CliRunner().invoke(main, f"export {model} -o {tmp_path}/out".split()).stdout
    assert "The constants take" in text and "Before" not in text


def test_nothing_is_written_or_built_twice(rng, tmp_path, monkeypatch):
    built, drafts, build, write_c = [], [], Compiler.build, c_drafts.write_c
    monkeypatch.setattr(Compiler, "build", lambda *given: built.append(given[-1].name) or build(*given))
    monkeypatch.setattr(c_drafts, "write_c", lambda *given, **options: drafts.append(1) or write_c(*given, **options))
    mamdeploy.export(binary_network(rng), tmp_path / "net", target="cortex-m4")
    assert len(drafts) == 1 and len(built) == len(set(built)) >= 3
    assert "src/net_self_test.c" in Manifest.read(tmp_path / "net").files


def test_a_target_implies_c(rng, tmp_path):
    assert mamdeploy.export(binary_network(rng), tmp_path / "net", target="host").format == "c"


@pytest.mark.parametrize("example_input", [None, np.zeros(3)])
def test_a_state_dict_gets_the_recipe(example_input, tmp_path):
    with pytest.raises(UsageError, match="From a state dict"):
        mamdeploy.export({"fc.weight": np.zeros((2, 3))}, tmp_path / "m.onnx", example_input=example_input)


def test_a_compilers_own_options_win():
    flags = cross_compiler(find_target("cortex-m4"), "cc -Os -mfloat-abi=softfp").flags
    assert flags[-2:] == ("-Os", "-mfloat-abi=softfp") and "-O2" not in flags
    assert host_compiler("cc").flags == ("-O2",)


def test_a_compiler_for_another_processor_gets_one_line(rng, tmp_path):
    with pytest.raises(DeviceError, match=r"^[^\n]{,400}name a cross GCC[^\n]*$"):
        mamdeploy.export(binary_network(rng), tmp_path / "net", target="rv32imc", compiler="cc")
