"""What every family of patterns reports."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Skipped:
    """Something that looks like one of our layers but was left as it is."""

    node: str
    # A sentence for the user.
    reason: str
