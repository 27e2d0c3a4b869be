"""The four kinds of core whose instruction counts differ, for the kernels' cost models."""

from __future__ import annotations

from dataclasses import dataclass

from mamdeploy.targets import Target


@dataclass(frozen=True)
class Costs:
    """Executed instructions for one unit of work, as built by `zig cc`."""

    m0: float
    # Also the host, which runs the same portable code.
    rv32: float
    dsp: float
    helium: float

    def on(self, target: Target) -> float:
        if target.dsp:
            return self.helium if target.helium else self.dsp
        return self.m0 if target.name == "cortex-m0" else self.rv32
