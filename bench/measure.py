"""What every part of the benchmark is given, and the rows that it reports."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from grid import Grid

Samples = list[float]
T = TypeVar("T")


@dataclass
class Bench:
    binary: Path
    folder: Path
    rounds: int
    # Every size is divided by this.
    shrink: int
    long: bool
    # A second binary, for the parts that compare two.
    other: Path | None

    def grid(self, settings: str = "") -> Grid:
        return Grid(self.binary, self.folder, settings)

    def each_binary(self) -> dict[str, "Bench"]:
        others = {"other": replace(self, binary=self.other)} if self.other else {}
        return {"this": self, **others}

    def size(self, full: int, least: int = 4) -> int:
        return max(full // self.shrink, least)

    def interleave(self, contenders: dict[str, Callable[[], T]], repeat: int = 1) -> dict[str, list[T]]:
        """Each round runs them all in turn, so that a slow spell of the machine falls on all alike.

        Every other round goes backwards, so that none always follows the same one.
        """
        samples: dict[str, list[T]] = {name: [] for name in contenders}
        turns = list(contenders.items())
        for _ in range(self.rounds * repeat):
            for name, run in turns:
                samples[name].append(run())
            turns.reverse()
        return samples


@dataclass
class Row:
    work: str
    unit: str
    # Empty if the program is missing.
    samples: Samples

    def summary(self) -> dict[str, object]:
        if not self.samples:
            return {"work": self.work, "missing": True}
        return {
            "work": self.work,
            "unit": self.unit,
            "median": statistics.median(self.samples),
            "least": min(self.samples),
            "most": max(self.samples),
        }


def ratios(these: Samples, those: Samples) -> Samples:
    """Round by round."""
    return [this / that for this, that in zip(these, those, strict=False)]
