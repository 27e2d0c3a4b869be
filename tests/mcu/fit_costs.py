"""Fits tables of writers/c/layer_costs.py to the emulators' counts, and prints them for pasting.

Run `PYTHONPATH=tests python -m mcu.fit_costs TABLE...`. The other tables are held as they are.
"""

import sys
from unittest.mock import patch

import numpy as np
from mcu.cost_cases import cost_cases
from mcu.layer_cases import run_cases
from scipy.optimize import nnls

from mamdeploy.targets import TARGETS
from mamdeploy.writers.c.choice import candidates
from mamdeploy.writers.c.cores import Costs
from mamdeploy.writers.c.layer_costs import COSTS

# In the order of `Costs`.
CORES = ("cortex-m0", "rv32imc", "cortex-m4", "cortex-m55")
# The test of the estimates has the seeds below these.
SEEDS = range(2, 32)
# Estimates are rounded, so a unit is counted at a cost that makes that negligible.
PROBE = 1000


def estimates(cases, target, costs):
    """With these costs, by table and unit."""
    tables = {table: {} for table, _ in costs}
    for (table, unit), cost in costs.items():
        tables[table][unit] = Costs(*[cost] * len(CORES))
    with patch.dict(COSTS, tables):
        calls = [{call.kernel: call for call in candidates(case.step, TARGETS[target])}[case.kernel] for case in cases]
    return np.array([call.instructions for call in calls], float)


def fit(cases, target, units):
    """The costs, none negative, with the least squares of relative error; and the largest such error."""
    free = dict.fromkeys(units, 0)
    rest = estimates(cases, target, free)
    work = np.stack([(estimates(cases, target, free | {unit: PROBE}) - rest) / PROBE for unit in units], axis=1)
    counted = np.array([count for _, _, count in run_cases(cases, target)])
    costs, _ = nnls(work / counted[:, None], 1 - rest / counted)
    return costs, np.abs((work @ costs + rest) / counted - 1).max()


def main(tables):
    units = [(table, unit) for table in tables for unit in COSTS[table]]
    cases = [case for seed in SEEDS for case in cost_cases(seed)]
    free, dear = (estimates(cases, CORES[0], dict.fromkeys(units, cost)) for cost in (0, PROBE))
    cases = [case for case, is_affected in zip(cases, free != dear, strict=True) if is_affected]
    costs, errors = zip(*(fit(cases, target, units) for target in CORES), strict=True)
    by_unit = dict(zip(units, np.transpose(costs), strict=True))
    for table in tables:
        print(f'    "{table}": {{')
        for unit in COSTS[table]:
            numbers = ", ".join(f"{round(cost, 1 if cost < 20 else 0):g}" for cost in by_unit[table, unit])
            print(f'        "{unit}": Costs({numbers}),')
        print("    },")
    print(f"On {len(cases)} layers, the largest errors are {', '.join(f'{error:.0%}' for error in errors)}.")


if __name__ == "__main__":
    if not (names := sys.argv[1:]) or set(names) - set(COSTS):
        sys.exit(f"name the tables to fit, of {', '.join(COSTS)}")
    main(names)
