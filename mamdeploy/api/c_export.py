"""Writing a plan as a C folder that is verified on the host, and fits its target."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mamdeploy.api.c_drafts import CPlans
from mamdeploy.api.conformance import agreement
from mamdeploy.api.devices import EntryCost, Placement, calls_of, device_runner, measure_entry, measure_folder, off_grid
from mamdeploy.api.drafts import Footprint
from mamdeploy.api.integer_check import stands_for
from mamdeploy.api.onnx_export import Job, Written
from mamdeploy.data import Samples
from mamdeploy.errors import BudgetError, UsageError, VerificationError
from mamdeploy.graph import Array
from mamdeploy.manifest import Entry
from mamdeploy.runtime.compare import TOLERANCE, Comparison
from mamdeploy.runtime.mcu import Device, write_harness
from mamdeploy.runtime.runner import Runner
from mamdeploy.targets import HOST
from mamdeploy.writers.c import Golden, Vectors, add_self_test
from mamdeploy.writers.c.choice import Preference
from mamdeploy.writers.plan import Plan
from mamdeploy.writers.plan.rounding import exact_outputs

_GOLDEN_CALLS = 2
_INTEGER_CALLS = 48
_UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20}


@dataclass(frozen=True)
class Budget:
    flash: int | None = None
    ram: int | None = None

    @classmethod
    def of(cls, flash: str | int | None, ram: str | int | None, placement: Placement | None) -> Budget:
        if (flash, ram) != (None, None) and (placement is None or placement.target == HOST):
            raise UsageError("--flash and --ram need a microcontroller as --target, such as cortex-m4")
        return cls(_parse_bytes("--flash", flash), _parse_bytes("--ram", ram))

    def excess(self, cost: EntryCost) -> dict[Preference, int]:
        used: dict[Preference, tuple[int | None, int | None]] = {
            "flash": (cost.flash_bytes, self.flash),
            "ram": (cost.ram_bytes, self.ram),
        }
        return {kind: need - limit for kind, (need, limit) in used.items() if need and limit and need > limit}


def _parse_bytes(option: str, amount: str | int | None) -> int | None:
    if amount is None:
        return None
    match = re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]{1,6})?) ?(?:([km])i?)?b?", str(amount).strip().lower())
    count = int(float(match[1]) * _UNITS[match[2] or ""]) if match else 0
    if count < 1:
        raise UsageError(f"{option} takes a size such as 64k, 1M or 20000, not {amount!r}")
    return count


@dataclass(frozen=True)
class CReport:
    prefix: str
    # Where `entries` were measured: the integer entry first, if there is one.
    target: str
    entries: Sequence[EntryCost]
    # The C on the host, against the same graph in onnxruntime.
    check: Comparison
    same_bits: bool
    host_latency_us: float
    # Why an int8 or binary model has no integer entry.
    integer_obstacle: str | None


def export_c(
    job: Job, plan: Plan, folder: Path, prefix: str, placement: Placement, budget: Budget
) -> tuple[Written, CReport]:
    return _CExport(CPlans.of(plan, job.samples), prefix, job.few, placement, budget).write(job, folder)


@dataclass(frozen=True)
class _CExport:
    plans: CPlans
    prefix: str
    samples: Samples
    placement: Placement
    budget: Budget

    def write(self, job: Job, folder: Path) -> tuple[Written, CReport]:
        twin, exact = job.twin(), exact_outputs(self.plans.plan)
        costs = self._fitting(folder)
        with Placement().build(folder) as build, build.open() as host:
            runner = device_runner(host, "the exported C")
            result = agreement(twin.runner, runner, self.samples, exact=exact, ties=twin.ties)
            if result.fault:
                raise VerificationError(f"the C is wrong on the host: {result.fault}; nothing was written")
            on_host = measure_entry(host, self.samples)
            vectors, integer_vectors, integer_costs = self._vectors(host.entry, runner, exact), None, []
            if integer := self.plans.integer:
                with build.open(integer=True) as device:
                    integer_vectors = self._checked_vectors(device, integer, runner)
                    integer_costs = [] if costs else [measure_entry(device, self.samples)]
            entries, latency = costs or [*integer_costs, on_host], on_host.cost or 0.0
            size = entries[0].flash_bytes or sum(layer.flash_bytes for layer in entries[0].layers)
            written = job.written(Footprint(size, latency), runner, job.once_equal(runner, twin))
        write_harness(folder, add_self_test(folder, build.manifest, Golden(vectors, integer_vectors)))
        return written, CReport(
            prefix=self.prefix,
            target=self.placement.target.name,
            entries=entries,
            check=result.comparison,
            same_bits=result.same_bits,
            host_latency_us=latency,
            integer_obstacle=self.plans.obstacle,
        )

    def _draft(self, folder: Path, prefer: Preference) -> str:
        """Gives the hash of its code."""
        return self.plans.draft(folder, self.prefix, self.placement.target, prefer).files[f"src/{self.prefix}.c"]

    def _fitting(self, folder: Path) -> list[EntryCost]:
        """Leaves the fastest draft that fits in `folder`, and gives its costs on a microcontroller."""
        code = self._draft(folder, "speed")
        if self.placement.target == HOST:
            return []
        fastest = measure_folder(folder, self.placement, self.samples)
        if not (excess := self.budget.excess(fastest[0])):
            return fastest
        attempts = {code: fastest[0]}
        for prefer in excess:
            if (code := self._draft(folder, prefer)) in attempts:
                continue
            costs = measure_folder(folder, self.placement, self.samples)
            if not self.budget.excess(costs[0]):
                return costs
            attempts[code] = costs[0]
        raise self._too_big(min(attempts.values(), key=lambda cost: sum(self.budget.excess(cost).values())))

    def _too_big(self, cost: EntryCost) -> BudgetError:
        needs = {"flash": ("flash", cost.flash_bytes), "ram": ("RAM beside its input", cost.ram_bytes)}
        faults = (
            f"{needs[kind][1]:,} bytes of {needs[kind][0]}, {over:,} too many"
            for kind, over in self.budget.excess(cost).items()
        )
        return BudgetError(
            f"on {self.placement.target.name} the model needs {', and '.join(faults)}; nothing was written", cost
        )

    def _vectors(self, entry: Entry, runner: Runner, exact: set[str]) -> Vectors:
        calls = calls_of(entry, self.samples, _GOLDEN_CALLS)
        outputs = [runner.execute(dict(zip((x.name for x in entry.inputs), call, strict=True))) for call in calls]
        return Vectors(_stacked(calls), _stacked(outputs), 0 if exact == set(runner.outputs) else TOLERANCE)

    def _checked_vectors(self, device: Device, integer: Plan, runner: Runner) -> Vectors:
        """Checks the integer entry against the other, on the inputs that its own stand for."""
        entry, plan = device.entry, self.plans.plan
        calls = calls_of(entry, self.samples, _INTEGER_CALLS)
        results = [device.run(call).outputs for call in calls]
        for call, outputs in zip(calls, results, strict=True):
            expected = runner.call({x.name: off_grid(x, q) for x, q in zip(entry.inputs, call, strict=True)})
            for tensor, output, q in zip(integer.outputs, plan.outputs, outputs, strict=True):
                if not stands_for(q, integer.grids.get(tensor), expected[output.name], plan, output):
                    raise VerificationError(f"the integer entry's output {output.name!r} is wrong; nothing was written")
        return Vectors(_stacked(calls[:_GOLDEN_CALLS]), _stacked(results[:_GOLDEN_CALLS]))


def _stacked(calls: Sequence[Sequence[Array]]) -> list[Array]:
    return [np.stack(arrays) for arrays in zip(*calls, strict=True)]
