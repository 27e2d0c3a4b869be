"""Writing a plan as a C folder that is verified on the host, and fits its target."""

from __future__ import annotations

import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mamdeploy.api.conformance import agreement
from mamdeploy.api.devices import EntryCost, Placement, calls_of, device_runner, measure_entry, measure_folder, off_grid
from mamdeploy.data import Samples
from mamdeploy.errors import BudgetError, UsageError, VerificationError
from mamdeploy.graph import Array
from mamdeploy.manifest import Entry, Manifest
from mamdeploy.runtime.compare import TOLERANCE, Comparison, differing
from mamdeploy.runtime.mcu import Device, write_harness
from mamdeploy.runtime.runner import Runner
from mamdeploy.targets import DEFAULT_TARGET, HOST, Target
from mamdeploy.writers.c import Golden, Vectors, write_c
from mamdeploy.writers.c.choice import Preference
from mamdeploy.writers.plan import Plan, integer_plan
from mamdeploy.writers.plan.rounding import rounding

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


def draft_c(
    plan: Plan,
    folder: Path,
    prefix: str,
    target: Target,
    samples: Samples,
    prefer: Preference = "speed",
    golden: Golden | None = None,
) -> Manifest:
    """Replaces all that the scratch `folder` holds."""
    shutil.rmtree(folder)
    folder.mkdir()
    integer, target = _integer_plan(plan, samples), DEFAULT_TARGET if target == HOST else target
    return write_c(plan, folder, prefix=prefix, integer=integer, target=target, golden=golden, prefer=prefer)


@dataclass(frozen=True)
class CExport:
    plan: Plan
    prefix: str
    # The same graph in onnxruntime.
    expected: Runner
    samples: Samples
    placement: Placement
    budget: Budget

    def write(self, folder: Path) -> CReport:
        prefer, costs = self._fitting(folder)
        with Placement().open(folder) as host:
            runner = device_runner(host, "the exported C")
            result = agreement(self.expected, runner, self.samples, rounding(self.plan))
            if result.fault:
                raise VerificationError(f"the C is wrong on the host: {result.fault}; nothing was written")
            on_host = measure_entry(host, self.samples)
            vectors, integer_vectors, integer_costs = self._vectors(host.entry, runner), None, []
            if integer := _integer_plan(self.plan, self.samples):
                with Placement().open(folder, integer=True) as device:
                    integer_vectors = self._checked_vectors(device, integer, runner)
                    integer_costs = [measure_entry(device, self.samples)]
        write_harness(folder, self._draft(folder, prefer, Golden(vectors, integer_vectors)))
        facts = costs or [*integer_costs, on_host], result.comparison, result.same_bits, on_host.cost or 0.0
        return CReport(self.prefix, self.placement.target.name, *facts)

    def _draft(self, folder: Path, prefer: Preference, golden: Golden | None = None) -> Manifest:
        return draft_c(self.plan, folder, self.prefix, self.placement.target, self.samples, prefer, golden)

    def _fitting(self, folder: Path) -> tuple[Preference, list[EntryCost]]:
        """Leaves the fastest draft that fits in `folder`."""
        self._draft(folder, "speed")
        if self.placement.target == HOST:
            return "speed", []
        attempts: dict[Preference, list[EntryCost]] = {"speed": measure_folder(folder, self.placement, self.samples)}
        if not self.budget.excess(attempts["speed"][0]):
            return "speed", attempts["speed"]
        for prefer in self.budget.excess(attempts["speed"][0]):
            self._draft(folder, prefer)
            attempts[prefer] = measure_folder(folder, self.placement, self.samples)
            if not self.budget.excess(attempts[prefer][0]):
                return prefer, attempts[prefer]
        cost = min((costs[0] for costs in attempts.values()), key=lambda cost: sum(self.budget.excess(cost).values()))
        needs = {"flash": ("flash", cost.flash_bytes), "ram": ("RAM beside its input", cost.ram_bytes)}
        faults = (
            f"{needs[kind][1]:,} bytes of {needs[kind][0]}, {over:,} too many"
            for kind, over in self.budget.excess(cost).items()
        )
        raise BudgetError(
            f"on {self.placement.target.name} the model needs {', and '.join(faults)}; nothing was written", cost
        )

    def _vectors(self, entry: Entry, runner: Runner) -> Vectors:
        calls = calls_of(entry, self.samples, _GOLDEN_CALLS)
        outputs = [runner.execute(dict(zip((x.name for x in entry.inputs), call, strict=True))) for call in calls]
        return Vectors(_stacked(calls), _stacked(outputs), 0 if rounding(self.plan) == "exact" else TOLERANCE)

    def _checked_vectors(self, device: Device, integer: Plan, runner: Runner) -> Vectors:
        """Checks the integer entry against the other, on the inputs that its own stand for."""
        entry = device.entry
        calls = calls_of(entry, self.samples, _INTEGER_CALLS)
        results = [device.run(call).outputs for call in calls]
        for call, outputs in zip(calls, results, strict=True):
            expected = runner.call({x.name: off_grid(x, q) for x, q in zip(entry.inputs, call, strict=True)})
            for tensor, argument, q in zip(integer.outputs, entry.outputs, outputs, strict=True):
                omitted = integer.grids[tensor].omitted if tensor in integer.grids else ()
                if not _stands_for(off_grid(argument, q), omitted, expected[argument.name], argument.scale):
                    raise VerificationError(
                        f"the integer entry's output {argument.name!r} is wrong; nothing was written"
                    )
        return Vectors(_stacked(calls[:_GOLDEN_CALLS]), _stacked(results[:_GOLDEN_CALLS]))


def _stacked(calls: Sequence[Sequence[Array]]) -> list[Array]:
    return [np.stack(arrays) for arrays in zip(*calls, strict=True)]


def _integer_plan(plan: Plan, samples: Samples) -> Plan | None:
    largest = {
        name: np.maximum(np.abs(array.min(axis=0), dtype=np.float64), np.abs(array.max(axis=0), dtype=np.float64))
        for name, array in samples.arrays.items()
    }
    return integer_plan(plan, largest)


def _stands_for(actual: Array, omitted: Sequence[str], expected: Array, scale: Any) -> bool:
    """The omitted steps all keep order, so after them only the largest of each row is checked."""
    if omitted:
        actual, expected = (np.atleast_1d(array.squeeze()) for array in (actual, expected))
        chosen = np.take_along_axis(expected, actual.argmax(axis=-1, keepdims=True), -1)
        return not differing(expected.max(axis=-1, keepdims=True), chosen).any()
    return not (differing(expected, actual) & (np.abs(expected - actual) > (scale or 0))).any()
