"""Export folders around a few lines of C, so that tests of the devices know what runs."""

import hashlib

from mamdeploy.manifest import Argument, Entry, Manifest, Stage

X, Y = Argument("x", "uint8", (1, 5)), Argument("y", "int32", (2,))
# The sum of x and of its squares, by way of the arena.
SUMS = (
    "uint32_t *squares = arena; y[0] = 0; for (int i = 0; i < 5; ++i) { squares[i] = x[i] * x[i]; y[0] += x[i]; }",
    "y[1] = 0; for (int i = 0; i < 5; ++i) y[1] += ((uint32_t *)arena)[i];",
)


def write_folder(folder, stages=SUMS, *, integer=None, inputs=(X,), outputs=(Y,), arena=20, before="", prefix="net"):
    """`stages` and `integer` hold the statements of each stage of the two entries."""
    trace = f"{prefix.upper()}_TRACE"
    parameters = [f"const {each.c_type} *{each.name}" for each in inputs]
    parameters += [f"{each.c_type} *{each.name}" for each in outputs]
    source = f"#include <stdint.h>\n#ifndef {trace}\n#define {trace}(index)\n#endif\n{before}\n"
    entries = []
    for function, bodies in ((f"{prefix}_run", stages), (f"{prefix}_run_integer", integer)):
        if bodies is None:
            entries.append(None)
            continue
        body = "".join(f"  {{ {text} }}\n  {trace}({index});\n" for index, text in enumerate(bodies))
        source += f"void {function}({', '.join(parameters)}, void *arena) {{\n  (void)arena;\n{body}}}\n"
        listed = [Stage(f"layer{index}", "kernel", "", 0, arena, 0, 0) for index in range(len(bodies))]
        entries.append(Entry(function, inputs, outputs, arena, listed))
    (folder / "src").mkdir(parents=True)
    (folder / "src" / f"{prefix}.c").write_text(source)
    manifest = Manifest(prefix, "cortex-m4", *entries, {f"src/{prefix}.c": hashlib.sha256(source.encode()).hexdigest()})
    manifest.write(folder)
    return manifest
