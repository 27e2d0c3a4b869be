"""Networks with weights of ±1 and no thresholds, made to fit a truth table.

Every layer has an odd width, so no sum is 0 and the network is an odd function, `f(-x) = -f(x)`. Constant inputs of
+1 make any table part of one. A network then fits the table exactly when it gives +1 on every normalised row
`z = y·x`. One layer does so if a single neuron does; two layers can exactly when no two z are opposite.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import onnx
import onnx_ir as ir

from mamdeploy.builders import programs
from mamdeploy.builders.boosting import MOST_NEURONS, Voters, boost, votes_of
from mamdeploy.builders.truth_tables import TruthTable
from mamdeploy.builders.wiring import Wiring
from mamdeploy.errors import DataError
from mamdeploy.graph import Array
from mamdeploy.ops.binary_layer import BinaryLayer

# Whether one layer suffices is part of the analysis, so a short time limit does not cut it off.
_LEAST_SEPARATING_SECONDS = 60.0
# Beyond this, the solver proves nothing in minutes, and overruns its limit in setting up.
_MOST_PROGRAM_ENTRIES = 1 << 20
# A single hidden neuron is one layer.
_LEAST_WIDTH = 3

Source = Literal["analysis", "solver", "boosting"]


@dataclass(frozen=True)
class Synthesis:
    """The analysis of one output, and its network."""

    output: str
    # Whether no two rows have opposite inputs and the same output. If two do, these are their numbers: their z are
    # opposite, so no network without constant inputs fits them.
    is_odd: bool
    opposite_rows: tuple[int, int] | None
    constant_inputs: int
    # Whether one layer suffices; None if the solver could not tell in time.
    one_layer: bool | None
    hidden_neurons: int
    found_by: Source
    # Whether no network on these inputs and constants has fewer hidden neurons.
    proven_least: bool
    # Each `[neurons, inputs]` of ±1, first layer first.
    weights: Sequence[Array]


def normalized(x: Array, y: Array, constants: int = 0) -> Array:
    return np.asarray(np.pad(x, [(0, 0), (0, constants)], constant_values=1) * y[:, None])


def opposite_pair(z: Array) -> tuple[int, int] | None:
    seen: dict[bytes, int] = {}
    for index, row in enumerate(z):
        if (other := seen.get((-row).tobytes())) is not None:
            return other, index
        seen.setdefault(row.tobytes(), index)
    return None


def synthesize(table: TruthTable, column: int, seconds: float) -> Synthesis:
    """For one of the table's outputs. The solver gets `seconds` to find the least width."""
    matters = table.y[:, column] != 0
    name, x, y, rows = table.outputs[column], table.x[matters], table.y[matters, column], table.rows[matters]
    pair = opposite_pair(normalized(x, y))
    constants = 1 if x.shape[1] % 2 == 0 else 2 if pair else 0
    # Sorted, so that the order of the rows does not show in the result.
    voters = Voters(np.unique(normalized(x, y, constants), axis=0))
    analysis = name, pair is None, pair and (int(rows[pair[0]]), int(rows[pair[1]])), constants

    single = _single_neuron(voters, seconds)
    if single.solution is not None:
        return Synthesis(*analysis, True, 0, "analysis", True, [single.solution[None].astype(np.int8)])
    if (boosted := boost(voters)) is None:
        raise DataError(f"output {name!r} needs over {MOST_NEURONS:,} hidden neurons; split it into simpler ones")
    hidden, source, is_least = _narrowest(voters, boosted, seconds)
    one_layer = False if single.is_proven else None
    weights = [hidden, np.ones((1, len(hidden)), np.int8)]
    return Synthesis(*analysis, one_layer, len(hidden), source, is_least and single.is_proven, weights)


def network(inputs: int, outputs: Sequence[Sequence[Array]]) -> onnx.ModelProto:
    """Side by side, a network for each list of weights. Columns beyond `inputs` read the constant +1."""
    wiring, results = Wiring(inputs), []
    extended = {inputs: wiring.input}
    for width in sorted({weights[0].shape[1] for weights in outputs} - {inputs}):
        arguments = wiring.input, np.array([0, 0, 0, width - inputs]), np.ones((), np.float32)
        extended[width] = wiring.standard("Pad", f"constants{width - inputs}", arguments, width)
    for number, weights in enumerate(outputs, 1):
        x = extended[weights[0].shape[1]]
        for depth, signs in enumerate(weights, 1):
            layer = BinaryLayer(f"y{number}.layer{depth}", x, np.asarray(signs, np.int8), binarize=-1)
            x = wiring.append(layer.node(wiring.graph, np.ones(len(signs), np.int8), np.zeros(len(signs), np.float32)))
        results.append(wiring.standard("Cast", f"y{number}", [x], to=ir.DataType.FLOAT))
    if len(results) > 1:
        wiring.standard("Concat", "outputs", results, len(results), axis=1)
    return wiring.build()


def _single_neuron(voters: Voters, seconds: float) -> programs.Answer:
    neuron = voters.separating()
    if neuron is not None or voters.is_exhaustive:
        return programs.Answer(neuron, True)
    return programs.separating_neuron(voters.z, max(seconds, _LEAST_SEPARATING_SECONDS))


def _narrowest(voters: Voters, boosted: Array, seconds: float) -> tuple[Array, Source, bool]:
    if len(boosted) == _LEAST_WIDTH:
        return boosted, "boosting", True
    if not (seconds and voters.is_exhaustive and 2 * voters.half_votes.size <= _MOST_PROGRAM_ENTRIES):
        return boosted, "boosting", False
    neurons = np.concatenate([voters.half, -voters.half])
    votes, firsts = np.unique(votes_of(neurons, voters.z), axis=0, return_index=True)
    answer = programs.fewest_votes(votes.T, len(boosted), seconds)
    if answer.solution is None:
        return boosted, "boosting", answer.is_proven
    return np.repeat(neurons[firsts], answer.solution, axis=0), "solver", answer.is_proven
