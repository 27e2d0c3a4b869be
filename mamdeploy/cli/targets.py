"""What C costs on its target, and what TFLite needs, as a person reads it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from mamdeploy.cli.printing import line, table
from mamdeploy.cli.text import duration, size

if TYPE_CHECKING:
    from mamdeploy.api.benchmarking import TargetResult
    from mamdeploy.api.c_export import CReport
    from mamdeploy.api.devices import EntryCost
    from mamdeploy.api.tflite_export import TfliteReport


def _cost(entry: EntryCost, amount: float | None) -> str:
    return "" if amount is None else duration(amount) if entry.unit == "microseconds" else f"{amount:,.0f}"


def _count(amount: int | None) -> str:
    return "" if amount is None else f"{amount:,}"


def account(entry: EntryCost) -> None:
    """One entry point, layer by layer."""
    rows = [
        [x.name, x.encoding or x.kernel, _cost(entry, x.cost), _count(x.flash_bytes), _count(x.ram_bytes)]
        for x in entry.layers
    ]
    if entry.code_bytes is not None:
        rows.append(["Code and stack", "", "", _count(entry.code_bytes), _count(entry.stack_bytes)])
    rows.append([entry.function, "", _cost(entry, entry.cost), _count(entry.flash_bytes), _count(entry.ram_bytes)])
    unit = "Time" if entry.unit == "microseconds" else entry.unit.capitalize()
    table(["Layer", "Kernel", unit, "Flash, bytes", "RAM, bytes"], rows, text_columns=2)


def _entries(entries: Sequence[EntryCost], where: str) -> None:
    first = entries[0]
    account(first)
    for entry in entries:
        unit = "" if entry.unit == "microseconds" else f" {entry.unit}"
        memory = f"an arena of {entry.arena_bytes:,} bytes"
        if entry.flash_bytes is not None:
            memory = f"{entry.flash_bytes:,} bytes of flash and {entry.ram_bytes:,} of RAM"
        line(
            f"{entry.function} on {where}: {_cost(entry, entry.cost)}{unit} (at most {_cost(entry, entry.most_cost)} "
            f"in {entry.calls} calls), {memory} beside {entry.input_bytes:,} of input."
        )
    if first.compiler:
        line(f"Compiler: {first.compiler}")


def target_result(result: TargetResult) -> None:
    line(f"{result.model}, on {result.data} inputs:")
    _entries([result, *filter(None, [result.float_entry])], result.target)
    _obstacle(result.integer_obstacle)


def _obstacle(reason: str | None) -> None:
    if reason:
        line(f"There is no integer entry point, so the C needs floating point: {reason}.")


def c_export(report: CReport, written_bytes: int, source_bytes: int | None = None) -> None:
    _entries(report.entries, report.target)
    if report.entries[0].flash_bytes is None:
        taken = f"The constants take {size(written_bytes)} of flash, and --target also measures the code"
    else:
        taken = f"Code and constants take {size(written_bytes)} of flash"
    line(f"{taken}." if source_bytes is None else f"{taken}. The source's file has {size(source_bytes)}.")
    _obstacle(report.integer_obstacle)
    outcome = "the same bits as" if report.same_bits else "equal, up to rounding, to"
    line(f"On the host, the C's outputs for {report.check.samples:,} samples are {outcome} onnxruntime's.")


def tflite_export(report: TfliteReport) -> None:
    check = report.check
    outcome = "equal onnxruntime's up to rounding"
    if not check.equal:
        outcome = f"differ from onnxruntime's by {check.relative_error:.2%}, as its int8 ops round in their own way"
    line(f"In {report.runtime}, the outputs for {check.samples:,} samples {outcome}.")
    if report.arena_bytes is None:
        line("TFLite Micro cannot run this file: it lacks an op for one of its types.")
    else:
        line(f"TFLite Micro needs an arena of {report.arena_bytes:,} bytes, and {', '.join(report.operators)}.")
