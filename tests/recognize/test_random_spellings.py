"""Random compositions of spellings: a right one must fuse, and a sabotaged one must keep its numbers."""

import numpy as np
import pytest
from recognize.spellings import model_of, op_types, recognized

# Equal sizes leave shapes no way to tell the axes apart.
SIZE = 4


class Speller:
    """Writes one layer. Axes are letters: samples N and T, neurons O, features I, chunks C, and 1."""

    def __init__(self, seed, sabotage):
        self.rng = np.random.default_rng(seed)
        self.lines, self.constants = [], {}
        self.sabotage = sabotage
        self.samples = self.pick(["", "N", "NT"])
        self.features = self.pick(["I", "I", "CI"])
        self.input_axes = self.shuffled(self.samples + self.features)
        self.output_axes = self.shuffled(self.samples + "O")
        self.dynamic = self.pick(["", "N", "NT"])
        self.weight = self.rng.standard_normal([SIZE] * (1 + len(self.features))).astype(np.float32)

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def shuffled(self, axes):
        return "".join(self.rng.permutation(list(axes))) if self.pick([0, 1]) else axes

    def node(self, op, *inputs):
        self.lines.append(f"t{len(self.lines)} = {op}({', '.join(inputs)})")
        return f"t{len(self.lines) - 1}"

    def constant(self, array, axes, wanted):
        present = [axis for axis in wanted if axis in axes]
        array = array.transpose([axes.index(axis) for axis in present])
        name = f"k{len(self.constants)}"
        self.constants[name] = array.reshape([SIZE if axis in axes else 1 for axis in wanted])
        return name

    def size(self, axis):
        if axis not in self.dynamic:
            return f"$[{1 if axis == '1' else SIZE}]"
        place = self.input_axes.index(axis)
        return self.node(f"Shape<start={place}, end={place + 1}>", "x")

    def arrange(self, value, axes, wanted):
        """From `axes` to `wanted`, in which any axis that `axes` lacks has size 1."""
        if "1" in axes:
            value = self.node("Squeeze", value, f"${[i for i, axis in enumerate(axes) if axis == '1']}")
            axes = axes.replace("1", "")
        order = [axes.index(axis) for axis in wanted if axis in axes]
        if order != sorted(order):
            value = self.node(f"Transpose<perm={order}>", value)
        new = [i for i, axis in enumerate(wanted) if axis not in axes]
        if new and self.pick([0, 1]):
            return self.node("Unsqueeze", value, f"${new}")
        if new:
            flat = self.node("Reshape", value, "$[-1]") if self.pick([0, 1]) else value
            sizes = [self.size(axis if axis in axes else "1") for axis in wanted]
            return self.node("Reshape", flat, self.node("Concat<axis=0>", *sizes))
        return value

    def term(self, is_max):
        axes = self.shuffled(self.samples + "O" + self.features)
        negated = self.pick(["", "", "x", "w", "p"])
        x = self.arrange(self.node("Neg", "x") if negated == "x" else "x", self.input_axes, axes)
        if self.pick([0, 0, 1]):
            x = self.node("Tile", x, f"${[SIZE if axis == 'O' else 1 for axis in axes]}")
        w = self.constant(-self.weight if negated == "w" else self.weight, "O" + self.features, axes)
        value = self.node("Mul", *self.pick([(x, w), (w, x)]))
        value = self.node("Neg", value) if negated == "p" else value
        moved = self.shuffled(axes)
        value, axes = self.arrange(value, axes, moved), moved
        if self.sabotage and not is_max and not self.dynamic:
            order = self.rng.permutation(len(axes)).tolist()
            value = self.node(f"Transpose<perm={order}>", value)
        if self.sabotage and self.pick([0, 0, 0, 1]):
            value = self.node("Neg", value)
        keep, largest = self.pick([0, 1]), is_max != bool(negated)
        op = f"Reduce{'Max' if largest else 'Min'}<keepdims={keep}>"
        value = self.node(op, value, f"$[{axes.index('I') - self.pick([0, len(axes)])}]")
        axes = axes.replace("I", "1" if keep else "")
        value = self.node("Neg", value) if negated else value
        if self.pick([0, 0, 1]):
            start = self.constant(self.rng.standard_normal(SIZE).astype(np.float32), "O", axes)
            value = self.node(self.pick(["Max", "Min"]) if self.sabotage else "Max" if is_max else "Min", value, start)
        if "C" in axes:
            value, axes = self.node("ReduceSum", value, f"$[{axes.index('C')}]"), axes.replace("C", "1")
        return self.arrange(value, axes, self.output_axes)

    def model(self):
        bias = self.constant(self.rng.standard_normal(SIZE).astype(np.float32), "O", self.output_axes)
        first, second, third = self.rng.permutation([self.term(True), self.term(False), bias])
        total = self.node("Add", self.node("Add", first, second), third)

        def declare(name, axes):
            return f"float[{','.join(axis if axis in self.dynamic else str(SIZE) for axis in axes)}] {name}"

        body = "\n".join([*self.lines, f"y = Identity({total})"])
        return model_of(body, declare("x", self.input_axes), declare("y", self.output_axes), **self.constants)


@pytest.mark.parametrize("seed", range(120))
def test_every_spelling_fuses(seed):
    speller = Speller(seed, sabotage=False)
    model, skipped = recognized(speller.model(), exact=False)
    assert skipped == []
    assert op_types(model).count("MAM") == (SIZE if "C" in speller.features else 1)
    assert not {"ReduceMax", "ReduceMin", "Tile", "Neg"} & set(op_types(model))


@pytest.mark.parametrize("seed", range(80))
def test_a_sabotaged_spelling_keeps_its_numbers_and_is_reported(seed):
    model, skipped = recognized(Speller(seed, sabotage=True).model(), exact=False)
    assert bool(skipped) != ("MAM" in op_types(model))
