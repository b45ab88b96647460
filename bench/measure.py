"""What every part of the benchmark is given, and the rows that it reports."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from grid import Grid

Samples = list[float]


@dataclass
class Bench:
    binary: Path
    folder: Path
    rounds: int
    # Every size is divided by this.
    shrink: int
    long: bool

    def grid(self, settings: str = "") -> Grid:
        return Grid(self.binary, self.folder, settings)

    def size(self, full: int, least: int = 4) -> int:
        return max(full // self.shrink, least)

    def interleave(self, contenders: dict[str, Callable[[], float]], repeat: int = 1) -> dict[str, Samples]:
        """Each round runs them all in turn, so that a slow spell of the machine falls on all alike."""
        samples: dict[str, Samples] = {name: [] for name in contenders}
        for _ in range(self.rounds * repeat):
            for name, run in contenders.items():
                samples[name].append(run())
        return samples


@dataclass
class Row:
    work: str
    unit: str
    # Empty if the program is missing.
    samples: Samples
    at_most: float | None = None
    at_least: float | None = None

    def summary(self) -> dict[str, object]:
        if not self.samples:
            return {"work": self.work, "missing": True}
        median = statistics.median(self.samples)
        met = None
        if self.at_most is not None:
            met = median <= self.at_most
        if self.at_least is not None:
            met = median >= self.at_least
        return {
            "work": self.work,
            "unit": self.unit,
            "median": median,
            "least": min(self.samples),
            "most": max(self.samples),
            "at_most": self.at_most,
            "at_least": self.at_least,
            "met": met,
        }


def ratios(these: Samples, those: Samples) -> Samples:
    """Round by round."""
    return [this / that for this, that in zip(these, those, strict=False)]
