"""Check the way from PyTorch at real size: ViT-B/16 with its MLP layers as MAM, pruned to 1% by magnitude.

Nothing is retrained, so this says nothing of accuracy. It needs `pip install transformers`, and downloads 350 MB.
"""

from __future__ import annotations

import tempfile
import time
from pathlib import Path

import click
import numpy as np
import torch
from side_by_side import race, through_session
from transformers import ViTForImageClassification

import mamdeploy
from mamdeploy.runtime.compare import describe_difference, differing
from mamdeploy.torch import Pruner, swap_layers

MODEL = "google/vit-base-patch16-224"


@click.command(help=__doc__)
def main() -> None:
    torch.set_num_threads(1)
    model, original = (ViTForImageClassification.from_pretrained(MODEL) for _ in range(2))
    # Their names differ between releases of transformers, but only the MLP layers have this width.
    width = model.config.intermediate_size
    linear = ((name, layer) for name, layer in model.named_modules() if isinstance(layer, torch.nn.Linear))
    swapped = swap_layers(model, [name for name, layer in linear if width in layer.weight.shape])
    pruner = Pruner(model)
    pruner.prune_to("1%")
    print(f"{MODEL}: {len(swapped)} MAM layers, {pruner.kept:.2%} of their weights kept")

    images = np.random.default_rng(0).uniform(-1, 1, (3, 3, 224, 224)).astype(np.float32)
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        path, start = Path(folder, "vit.onnx"), time.perf_counter()
        report = mamdeploy.export(model, path, example_input=images[:1])
        print(f"Exported and verified in {time.perf_counter() - start:.0f} s")
        mam_bytes = sum(layer.bytes for layer in report.layers if layer.name in swapped)
        print(f"Size: {report.before.bytes / 1e6:.1f} MB to {report.after.bytes / 1e6:.1f} MB")
        print(f"Of that in the MAM layers: {mam_bytes / 1e6:.1f} MB")

        exported = {
            "The export, on our kernels": through_session(path),
            "The export, in stock onnxruntime": through_session(path, kernels=False),
        }
        expected = model(torch.from_numpy(images[1:])).logits.numpy()
        for name, run in exported.items():
            actual = run(images[1:])
            if fault := describe_difference(expected, actual, differing(expected, actual)):
                raise click.ClickException(f"{name}, {fault}")
            print(f"{name}: logits within {np.abs(actual - expected).max():.1e} of PyTorch's")

        in_pytorch = {
            "PyTorch, with MAM layers": lambda x: model(torch.from_numpy(x)),
            "PyTorch, the original": lambda x: original(torch.from_numpy(x)),
        }
        for name, microseconds in race(exported | in_pytorch, [images[:1]], seconds=2).items():
            print(f"{name}: {microseconds / 1000:.0f} ms an image, on one thread")


if __name__ == "__main__":
    main()
