"""Runs files in tflite-runtime and TFLite Micro, under a Python that has them.

Each line of input is `[runtime, file, arena, output count]`. Samples are read from `FILE.in.npz`, and
results go to `FILE.out.npz`. Each line of output is an exit status: 0, 1 for an exception, or another for a crash.
"""

import json
import os
import platform
import sys
import traceback

import numpy as np
from tflite_runtime.interpreter import Interpreter

if platform.machine() == "x86_64":
    from tflite_micro.python.tflite_micro import runtime as micro


def in_micro(path, arena, samples, output_count):
    interpreter = micro.Interpreter.from_file(path, arena_size=arena)
    for sample in samples:
        for index, array in enumerate(sample):
            interpreter.set_input(np.asarray(array), index)
        interpreter.invoke()
        yield [interpreter.get_output(index) for index in range(output_count)]


def in_tflite_runtime(path, samples):
    interpreter = Interpreter(path)
    interpreter.allocate_tensors()
    for sample in samples:
        for detail, array in zip(interpreter.get_input_details(), sample, strict=True):
            interpreter.set_tensor(detail["index"], array)
        interpreter.invoke()
        yield [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]


def run(runtime, path, arena, output_count):
    samples = zip(*np.load(f"{path}.in.npz").values(), strict=True)
    is_micro = runtime == "micro"
    results = in_micro(path, arena, samples, output_count) if is_micro else in_tflite_runtime(path, samples)
    np.savez(f"{path}.out.npz", *map(np.stack, zip(*results, strict=True)))


if __name__ == "__main__":
    for line in sys.stdin:
        # A process for each file, since TFLite Micro aborts where others raise.
        if not os.fork():
            os.dup2(2, 1)
            try:
                run(*json.loads(line))
            except Exception:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
