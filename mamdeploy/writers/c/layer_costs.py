"""What each unit of work costs in the MAM, sparse and binary kernels."""

from __future__ import annotations

from mamdeploy.targets import Target
from mamdeploy.writers.c.cores import Costs

# Least-squares fits to the emulators' counts. tests/mcu/fit_costs.py prints a table anew.
COSTS = {
    "binary_float": {
        "call": Costs(1774, 1389, 0, 0),
        "patch": Costs(0, 0, 351, 310),
        "table": Costs(1213, 868, 41, 39),
        "input": Costs(0, 0, 6.6, 4.4),
        "block": Costs(0, 0, 94, 83),
        "lookups": Costs(833, 605, 36, 37),
        "run": Costs(0, 0, 28, 25),
    },
    "binary_int16": {
        "call": Costs(0, 6.2, 0, 0),
        "patch": Costs(432, 346, 358, 268),
        "table": Costs(58, 43, 36, 36),
        "input": Costs(6.3, 6.2, 5.5, 3.8),
        "block": Costs(79, 44, 79, 31),
        "lookups": Costs(36, 46, 27, 12.1),
        "run": Costs(52, 20, 30, 27),
    },
    "binary_output": {
        "sign": Costs(19.7, 16.4, 13.7, 10.8),
        "group": Costs(146, 130, 106, 116),
        "float32": Costs(259, 195, 16.8, 14),
        "int32": Costs(9, 11.1, 6.6, 5.1),
    },
    "binary_patch": {
        "patch": Costs(314, 306, 283, 252),
        "run": Costs(16.2, 0, 29, 21),
        "word": Costs(13.6, 12.1, 11.7, 11.4),
        "shifted_word": Costs(107, 74, 70, 76),
    },
    "binary_popcount": {
        "call": Costs(60, 156, 65, 51),
        "neuron": Costs(29, 65, 33, 39),
        "short_neuron": Costs(27, 14.9, 16.4, 23),
        "long_neuron": Costs(76, 53, 51, 51),
        "block": Costs(98, 71, 70, 66),
        "word": Costs(19.2, 17.8, 13.8, 12.1),
    },
    "binary_sliced": {
        "call": Costs(43, 136, 52, 33),
        "visit": Costs(361, 273, 231, 150),
        "block": Costs(50, 58, 69, 0),
        "plane": Costs(0, 0, 0, 21),
    },
    "binary_sliced_sums": {
        "call": Costs(100, 170, 125, 147),
        "visit": Costs(104, 118, 69, 0),
        "block": Costs(1527, 1109, 925, 700),
        "plane": Costs(26, 25, 35, 60),
    },
    "binary_slices": {
        "listed": Costs(10.3, 9.9, 7.3, 11.1),
        "batch": Costs(225, 171, 145, 127),
    },
    "column_mam_int8": {
        "call": Costs(256, 223, 225, 243),
        "neuron": Costs(12.6, 15.7, 5.1, 4.8),
        "column": Costs(11.4, 8.4, 9.4, 9.4),
        "weight": Costs(9, 11.9, 7.1, 7.1),
        "signed_column": Costs(24, 12.3, 16.6, 16.3),
        "signed_weight": Costs(13.7, 11.9, 11.7, 11.7),
    },
    "mam_float": {
        "input": Costs(29, 51, 6.1, 2.6),
        "neuron": Costs(250, 344, 54, 53),
        "weight": Costs(17.3, 13.4, 12.9, 13),
        "wait": Costs(16.5, 48, 0, 0),
        "record": Costs(349, 303, 22, 17.3),
    },
    "mam_int8": {
        "tile": Costs(647, 568, 475, 321),
        "input": Costs(6.3, 4.5, 7.1, 6.2),
        "active": Costs(74, 50, 40, 1.1),
    },
    "sign_cast": {
        "value": Costs(14.9, 12.5, 12.8, 9),
    },
    "sign_float": {
        "value": Costs(15.3, 10.4, 8.9, 9),
    },
    "sign_integer": {
        "bytes1": Costs(6.9, 6.4, 5.2, 5.2),
        "bytes2": Costs(7.9, 6.4, 3.9, 3.6),
        "bytes4": Costs(13.8, 9.9, 9.5, 9.7),
    },
    "sign_max_pool": {
        "visit": Costs(55, 42, 42, 47),
        "word": Costs(29, 23, 23, 23),
        "output": Costs(79, 60, 69, 73),
        "output_word": Costs(34, 27, 30, 32),
    },
    "sparse_gemm_float": {
        "input": Costs(12.4, 11, 4.2, 1.3),
        "neuron": Costs(14.8, 18.6, 37, 32),
        "weight": Costs(125, 79, 9, 7),
    },
    "sparse_gemm_int8": {
        "neuron": Costs(39, 30, 36, 19.6),
        "weight": Costs(7, 6.7, 4.5, 0),
        "vector": Costs(0, 0, 0, 5),
    },
    "sparse_mam_float": {
        "input": Costs(9.2, 11.5, 4.6, 1.4),
        "neuron": Costs(261, 211, 59, 55),
        "weight": Costs(22, 14.8, 14.8, 13.9),
        "record": Costs(389, 483, 26, 20),
    },
    "sparse_mam_int8": {
        "neuron": Costs(43, 25, 30, 29),
        "weight": Costs(19.9, 16.8, 14, 0),
        "vector": Costs(0, 0, 0, 8),
    },
}


def estimate(kernel: str, target: Target, **counts: float) -> int:
    costs = COSTS[kernel]
    units = {"call": 1, **counts} if "call" in costs else counts
    return round(sum(costs[unit].on(target) * count for unit, count in units.items()))
