"""The processors that C exports are tuned for and measured on."""

from __future__ import annotations

from dataclasses import dataclass

from mamdeploy.errors import UsageError


@dataclass(frozen=True)
class Target:
    name: str
    # Whether it has float32 hardware, Arm's DSP extension, and Helium.
    fpu: bool = False
    dsp: bool = False
    helium: bool = False


HOST = Target("host", fpu=True)
TARGETS = {
    target.name: target
    for target in (
        HOST,
        Target("cortex-m0"),
        Target("cortex-m4", fpu=True, dsp=True),
        Target("cortex-m7", fpu=True, dsp=True),
        Target("cortex-m55", fpu=True, dsp=True, helium=True),
        Target("rv32imc"),
    )
}
DEFAULT_TARGET = TARGETS["cortex-m4"]


def find_target(name: str) -> Target:
    if name not in TARGETS:
        raise UsageError(f"the target must be one of {', '.join(TARGETS)}, not {name!r}")
    return TARGETS[name]
