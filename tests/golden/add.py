"""Stores a model as a golden file: `PYTHONPATH=tests python tests/golden/add.py MODEL.onnx INPUTS.npz NAME`.

`NAME.npz` gets the inputs and the outputs of the NumPy references. A stored file is never changed or removed.
"""

import sys
from pathlib import Path

import numpy as np
import onnx_ir as ir
from robustness.reference import reference_of

if __name__ == "__main__":
    source, data, name = sys.argv[1:]
    model, inputs = ir.load(source), dict(np.load(data))
    outputs = dict(zip((value.name for value in model.graph.outputs), reference_of(model)(inputs), strict=True))
    with Path(__file__).with_name(f"{name}.onnx").open("xb") as file:
        file.write(Path(source).read_bytes())
    np.savez_compressed(Path(__file__).with_name(f"{name}.npz"), **inputs, **outputs)
