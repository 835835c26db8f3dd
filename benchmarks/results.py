"""Figures, and whether they meet their goals."""

from dataclasses import dataclass
from statistics import median
from typing import Self


class WorkNotDone(Exception):
    """A contender was timed for work that it did not do, so its figure means nothing."""


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise WorkNotDone(complaint)


@dataclass(frozen=True)
class Series:
    """One contender's figure in each round."""

    label: str
    values: list[float]
    unit: str = "s"

    @property
    def median(self) -> float:
        return median(self.values)


@dataclass(frozen=True)
class Result:
    work: str
    measured: Series
    baseline: Series | None
    goal: str
    is_met: bool
    ratio: float | None = None
    """Of the medians, the way round that the goal has it."""

    @classmethod
    def at_most(cls, times: float, work: str, measured: Series, baseline: Series) -> Self:
        ratio = measured.median / baseline.median
        return cls(work, measured, baseline, f"at most {times:.3g} times", ratio <= times, ratio)

    @classmethod
    def at_least(cls, times: float, work: str, measured: Series, baseline: Series) -> Self:
        ratio = measured.median / baseline.median
        return cls(work, measured, baseline, f"at least {times:.3g} times", ratio >= times, ratio)

    @classmethod
    def as_fast(cls, times: float, work: str, measured: Series, baseline: Series) -> Self:
        ratio = baseline.median / measured.median
        return cls(work, measured, baseline, f"{times:.3g} times as fast", ratio >= times, ratio)

    @classmethod
    def under(cls, limit: float, work: str, measured: Series) -> Self:
        """In every round."""
        return cls(work, measured, None, f"under {limit:g} {measured.unit}", max(measured.values) < limit)

    @classmethod
    def none(cls, work: str, measured: Series) -> Self:
        return cls(work, measured, None, "none", not any(measured.values))
