"""What each unit of work costs in the MAM, sparse and binary kernels."""

from __future__ import annotations

from mamdeploy.targets import Target
from mamdeploy.writers.c.cores import Costs

# Least-squares fits to the emulators' counts, on layers like those of tests/mcu/cost_cases.py.
_COSTS = {
    "binary_float": {
        "call": Costs(1772, 1386, 0, 0),
        "patch": Costs(0, 0, 350, 306),
        "table": Costs(1212, 867, 40, 38),
        "input": Costs(0, 0, 6.6, 4.5),
        "block": Costs(0, 0, 95, 84),
        "lookups": Costs(833, 605, 36, 37),
        "run": Costs(0, 0, 28, 25),
    },
    "binary_int16": {
        "call": Costs(0, 7.2, 0, 0),
        "patch": Costs(427, 339, 356, 262),
        "table": Costs(58, 43, 36, 36),
        "input": Costs(6.4, 6.3, 5.6, 3.8),
        "block": Costs(81, 46, 80, 32),
        "lookups": Costs(36, 46, 27, 12.2),
        "run": Costs(52, 19.7, 30, 27),
    },
    "binary_output": {
        "sign": Costs(18.5, 16.6, 14.6, 11.3),
        "group": Costs(167, 139, 82, 118),
        "float32": Costs(259, 191, 23, 20),
        "int32": Costs(16.8, 14.3, 11.8, 12.3),
    },
    "binary_patch": {
        "patch": Costs(266, 270, 229, 220),
        "run": Costs(22, 0, 34, 32),
        "word": Costs(13.8, 12.5, 11.4, 9.4),
        "shifted_word": Costs(107, 74, 75, 72),
    },
    "binary_popcount": {
        "call": Costs(0, 19.2, 35, 18.1),
        "neuron": Costs(44, 66, 37, 35),
        "long_neuron": Costs(67, 55, 48, 54),
        "block": Costs(98, 71, 70, 65),
        "word": Costs(17.3, 18.1, 13.3, 12.4),
    },
    "binary_sliced": {
        "call": Costs(0, 0, 0, 0),
        "visit": Costs(362, 308, 231, 218),
        "block": Costs(27, 57, 59, 62),
        "plane": Costs(2, 0, 0.1, 0),
    },
    "binary_sliced_sums": {
        "call": Costs(10.6, 37, 35, 13.4),
        "visit": Costs(100, 130, 77, 50),
        "block": Costs(1600, 1133, 973, 995),
        "plane": Costs(20, 24, 30, 17.7),
    },
    "binary_slices": {
        "listed": Costs(10, 9.8, 7.2, 7.2),
        "batch": Costs(223, 171, 147, 145),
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
        "input": Costs(109, 149, 5, 1.8),
        "neuron": Costs(797, 741, 44, 44),
        "weight": Costs(21, 17.6, 16, 12),
        "record": Costs(0, 0, 0.2, 0.1),
        "product": Costs(21, 17, 12, 12),
        "wait": Costs(0, 0, 0, 0),
    },
    "mam_int8": {
        "tile": Costs(450, 348, 388, 211),
        "input": Costs(7.2, 4.9, 7.3, 6.2),
        "active": Costs(128, 74, 40, 1.1),
    },
    "sign_cast": {
        "value": Costs(14, 11, 10, 10),
    },
    "sign_float": {
        "value": Costs(15.3, 10.4, 8.9, 9),
    },
    "sign_integer": {
        "bytes1": Costs(7, 6.5, 5.2, 5.1),
        "bytes2": Costs(7.9, 6.4, 3.3, 3.3),
        "bytes4": Costs(16.9, 8.4, 10, 8.1),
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
        "input": Costs(9.1, 10.5, 4.5, 1.4),
        "neuron": Costs(260, 201, 49, 47),
        "weight": Costs(22, 15.6, 16.9, 13),
        "record": Costs(382, 385, 2.8, 0),
    },
    "sparse_mam_int8": {
        "neuron": Costs(43, 25, 30, 29),
        "weight": Costs(19.9, 16.8, 14, 0),
        "vector": Costs(0, 0, 0, 8),
    },
}


def estimate(kernel: str, target: Target, **counts: float) -> int:
    costs = _COSTS[kernel]
    units = {"call": 1, **counts} if "call" in costs else counts
    return round(sum(costs[unit].on(target) * count for unit, count in units.items()))
