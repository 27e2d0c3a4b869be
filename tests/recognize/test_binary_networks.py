"""Whole networks: the corpus, and random ones in random spellings."""

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose
from recognize.binary_graphs import BINARIZERS, Net, batch_norm, integers, outline, recognized, run, signs

from mamdeploy import ops
from mamdeploy.recognize import load_model, recognize
from mamdeploy.writers import write_onnx

TFC = "XnorGemm> XnorGemm> XnorGemm> XnorGemm"
# The layers, a run of nodes with nothing between them, and how many times smaller the file gets.
CORPUS = {
    "hepbnn_fashion": (4, "RealConv> XnorConv> Reshape XnorGemm> XnorGemm LogSoftmax", 20),
    "gtsrb_48": (5, "RealConv> XnorConv> XnorConv> Reshape XnorGemm> XnorGemm Softmax", 20),
    "TFC_1W1A": (4, TFC, 15),
    "finn_tfc_w1a1_multithreshold": (4, TFC, 15),
    "TFC_1W2A": (4, " Clip Round ".join(["RealGemm"] * 4), 15),
    "hls4ml_bnn_fc_1layer": (1, "XnorGemm> Cast", 0),
    "onnxzoo_mnist8": (0, "Conv Add Relu MaxPool Conv", 0),
}


def exported(source, path):
    model = load_model(source)
    recognize(model)
    write_onnx(model, path)
    return path.read_bytes()


@pytest.mark.parametrize("name", CORPUS)
def test_corpus_models_pack_and_give_their_reference_outputs(name, corpus, tmp_path):
    (layers, nodes, shrinkage), source = CORPUS[name], corpus / f"{name}.onnx"
    first = exported(source, tmp_path / "first.onnx")
    assert len(first) * shrinkage < source.stat().st_size
    assert exported(tmp_path / "first.onnx", tmp_path / "second.onnx") == first
    onnx.checker.check_model(tmp_path / "first.onnx", full_check=True)
    model = load_model(tmp_path / "first.onnx")
    assert nodes in outline(model) and len(ops.custom_nodes(model)) == layers
    data, output = np.load(corpus / f"{name}.io.npz"), model.graph.outputs[0]
    logits = output.producer().inputs[0].name if "Softmax" in nodes and "logits" in data else None
    batches = data["input"][:, None] if model.graph.inputs[0].shape[0] == 1 else [data["input"]]
    results = [run(model, batch, [logits] if logits else []) for batch in batches]
    actual = np.concatenate([result[output.name] for result in results])
    assert_allclose(actual.reshape(data["output"].shape), data["output"], rtol=1e-5, atol=1e-5)
    if logits:
        assert np.array_equal(results[0][logits], data["logits"])


class RandomCnn:
    """Keeps count of the shape, and of whether the last value is channels-last, as TensorFlow's are."""

    def __init__(self, rng):
        self.rng, self.is_last = rng, bool(rng.integers(2))
        self.channels, self.size = self.pick(1, 3, 4), self.pick(12, 15)
        self.input_shape = (self.size, self.size, self.channels) if self.is_last else (self.channels, *[self.size] * 2)
        self.net, self.y = Net(self.pick("batch", 3), *self.input_shape), "x"

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def add(self, op, *constants, **attributes):
        self.y = self.net(op, self.y, *constants, **attributes)

    def arrange(self, is_last):
        if is_last != self.is_last:
            self.add("Transpose", perm=[0, 2, 3, 1] if is_last else [0, 3, 1, 2])
        self.is_last = is_last

    def binarize(self):
        self.y = self.pick(*BINARIZERS.values())(self.net, self.y)

    def convolve(self):
        self.arrange(False)
        kernel, stride, dilation = self.pick((1, 1, 1), (3, 1, 1), (2, 2, 1), (2, 1, 2)) if self.size > 3 else (1, 1, 1)
        group, pad = self.pick(*(g for g in (1, 1, 2, self.channels) if self.channels % g == 0)), self.pick(0, 1)
        neurons = group * self.pick(3, 4, 11)
        weight = signs(self.rng, neurons, self.channels // group, kernel, kernel)
        weight.flat[:2] = 1, -1
        if self.pick(True, False):
            weight *= self.rng.choice([0.5, -2, 1], (neurons, 1, 1, 1)) if weight[0].size > 1 else 1
        attributes = dict(group=group, strides=[stride] * 2, dilations=[dilation] * 2, pads=[pad] * 4)
        if self.pick(True, False):
            self.add("Pad", np.int64([0, 0, pad, pad] * 2), 0)
            del attributes["pads"]
        self.add("Conv", weight, *self.pick([], [integers(self.rng, neurons)]), **attributes)
        self.channels, self.size = neurons, (self.size + 2 * pad - (kernel - 1) * dilation - 1) // stride + 1

    def pool(self):
        if self.size > 3:
            self.arrange(False)
            kernel, pad = self.pick((2, 0), (3, 1))
            self.add("MaxPool", kernel_shape=[kernel] * 2, strides=[2, 2], pads=[pad] * 4)
            self.size = (self.size + 2 * pad - kernel) // 2 + 1

    def normalize(self):
        self.arrange(self.pick(True, False))
        if self.is_last:
            self.add("Mul", self.rng.standard_normal(self.channels))
            self.add(self.pick("Add", "Sub"), self.rng.standard_normal(self.channels))
        else:
            self.y = batch_norm(self.net, self.rng, self.y, self.channels)

    def model(self):
        if self.pick(True, False):
            self.binarize()
        for _ in range(3):
            self.convolve()
            for step in self.pick("nb", "pnb", "npb", "nbp", "bp", "pnbp"):
                {"n": self.normalize, "b": self.binarize, "p": self.pool}[step]()
        self.arrange(self.pick(True, False))
        width = self.channels * self.size**2
        self.add(*self.pick(["Flatten"], ["Reshape", np.int64([-1, width])], ["Reshape", np.int64([0, -1])]))
        self.add("MatMul", signs(self.rng, width, 9))
        self.y = batch_norm(self.net, self.rng, self.y, 9)
        self.binarize()
        self.add("Gemm", signs(self.rng, 5, 9), integers(self.rng, 5), transB=1)
        return self.net.model(self.y)


@pytest.mark.parametrize("seed", range(40))
def test_random_networks_stay_int8_and_give_equal_logits(seed):
    cnn = RandomCnn(np.random.default_rng(seed))
    model, _ = recognized(cnn.model(), integers(cnn.rng, 3, *cnn.input_shape))
    words = [word for word in outline(model).split() if word not in ("BinaryMaxPool", "Reshape")]
    assert words[-5] in ("RealConv>", "XnorConv>")
    assert words[-4:] == ["XnorConv>", "XnorConv>", "XnorGemm>", "XnorGemm"]
