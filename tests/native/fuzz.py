"""Damages the golden files' nodes and inputs, and runs them on a sanitized op library. `tests/native/fuzz` starts it.

Any result or error is fine; a sanitizer's report ends the process.
"""

import os
import sys
import time
from collections import Counter
from itertools import count
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper, numpy_helper
from robustness.mutations import ODD_FLOATS, ODD_INTEGERS, pick
from support import INSTRUCTION_SETS

GOLDEN = Path(__file__).parents[1] / "golden"
_TYPES = [np.float32, np.int8, np.uint8, np.uint16, np.int16, np.int32]
_SIZES = [0, 1, 2, 3, 7, 8, 9, 15, 16, 17, 31, 33, 64, 65, 130]


def session(model, library, threads=1):
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # Each tensor gets an allocation of its own, whose ends the sanitizer knows.
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    if library:
        options.register_custom_ops_library(library)
    return ort.InferenceSession(model.SerializeToString(), options, enable_fallback=False)


def sound_nodes():
    """Each node of ours in the golden files, with the arrays that it gets."""
    for path in sorted(GOLDEN.glob("*.onnx")):
        model, stored = onnx.load(path), np.load(path.with_suffix(".npz"))
        arrays = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
        arrays |= {value.name: stored[value.name] for value in model.graph.input}
        names = [node.output[0] for node in model.graph.node]
        del model.graph.output[:]
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
        feeds = {value.name: arrays[value.name] for value in model.graph.input}
        arrays.update(zip(names, session(model, None).run(None, feeds), strict=True))
        yield from ((node, [arrays[name] for name in node.input]) for node in model.graph.node if node.domain)


def damage_attribute(rng, node):
    attribute, value = pick(rng, node.attribute), pick(rng, pick(rng, [ODD_INTEGERS, range(-1, 5), _SIZES]))
    if not attribute.ints:
        attribute.i = value
    elif rng.random() < 0.1:
        attribute.ints.pop()
    else:
        attribute.ints[rng.integers(len(attribute.ints))] = value


def damaged_array(rng, array):
    """Other values, or another size, rank or type."""
    shape, kind = list(array.shape), rng.integers(6)
    if kind == 0:
        return np.frombuffer(rng.bytes(array.nbytes), array.dtype).reshape(shape)
    if kind == 1:
        odd = pick(rng, ODD_FLOATS if array.dtype.kind == "f" else ODD_INTEGERS)
        return np.where(rng.random(shape) < pick(rng, [0.05, 1]), np.array(odd).astype(array.dtype), array)
    if kind == 2:
        return pick(rng, [array.astype(pick(rng, _TYPES)), array[None], array.ravel(), array.T])
    if shape:
        shape[rng.integers(len(shape))] = pick(rng, _SIZES)
    return np.resize(array, shape)


def run_damaged(rng, sound, arrays, library):
    """Whether the node ran."""
    node, arrays = onnx.NodeProto.FromString(sound.SerializeToString()), list(arrays)
    for _ in range(rng.integers(1, 4)):
        if rng.random() < 0.3:
            damage_attribute(rng, node)
        else:
            index = pick(rng, [0, rng.integers(len(arrays))])
            arrays[index] = damaged_array(rng, arrays[index])
    named = {name: np.array(array, order="C") for name, array in zip(node.input, arrays, strict=True)}
    # Weights take another path when they arrive at run time.
    feeds = {name: named[name] for name in node.input[: 1 if rng.random() < 0.7 else None]}
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), None) for name, x in feeds.items()
    ]
    constants = [numpy_helper.from_array(array, name) for name, array in named.items() if name not in feeds]
    graph = helper.make_graph([node], "fuzz", inputs, [onnx.ValueInfoProto(name=node.output[0])], constants)
    imports = [helper.make_opsetid("", 18), helper.make_opsetid(node.domain, 1)]
    os.environ["MAMDEPLOY_ISA"] = pick(rng, INSTRUCTION_SETS)
    try:
        session(helper.make_model(graph, ir_version=8, opset_imports=imports), library, pick(rng, [1, 1, 3])).run(
            None, feeds
        )
    except Exception:
        return False
    return True


def main(library, seconds, first_seed=0):
    np.seterr(all="ignore")
    nodes, runs, end = list(sound_nodes()), Counter(), time.monotonic() + float(seconds)
    for seed in count(int(first_seed)):
        # The last one printed before a report reproduces it.
        print(f"seed {seed}", file=sys.stderr)
        rng = np.random.default_rng(seed)
        node, arrays = pick(rng, nodes)
        runs[node.op_type] += run_damaged(rng, node, arrays, library)
        if time.monotonic() > end:
            break
    print(f"up to seed {seed}, these ran: {dict(sorted((+runs).items()))}")
    if not any(runs.values()):
        sys.exit("no node ran, so the library did not load")


if __name__ == "__main__":
    main(*sys.argv[1:])
