"""How near a claim comes to failing at one point of a search."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from kbrl_stats.diagnostics.explanations import JudgedCheck
from kbrl_stats.diagnostics.findings import Finding
from kbrl_stats.diagnostics.verdicts import weigh
from kbrl_stats.runner.pool import Failure
from kbrl_stats.study.grid import Point

LOW, HIGH = -1, 1


@dataclass(frozen=True)
class MarginEnd:
    """A check's estimate against one end of its margin, which is on this `side`."""

    judged: JudgedCheck
    side: int

    @property
    def end(self) -> float:
        return self.judged.check.high if self.side == HIGH else self.judged.check.low

    @property
    def can_be_passed(self) -> bool:
        """Whether the quantity can take values beyond the end at all."""
        return self.judged.check.least < self.end < self.judged.check.most

    @property
    def distance(self) -> float:
        """How far past the end the estimate lies; negative if it is inside."""
        return self.side * (self.judged.check.estimate - self.end)

    @property
    def excess(self) -> float:
        """The distance, as a share of the margin's width or else of its one end."""
        width = self.judged.check.high - self.judged.check.low
        return self.distance / ((width if math.isfinite(width) else abs(self.end)) or 1.0)

    @property
    def severity(self) -> float:
        """Inside the margin, the excess. Outside it, how clearly a fresh run would see the fault.

        In standard errors throughout, the noisiest point would pass for the nearest.
        """
        beyond, noise = self.distance - self.judged.check.slack, self.judged.noise
        if self.judged.interval == (0, 0) and not self.end:
            return -1.0  # a count of faults that is 0 says nothing of how near one is
        if beyond <= 0:
            return min(self.excess, 0.0)
        return beyond / noise if noise > 0 else 1 + self.excess

    @property
    def nearness(self) -> float:
        """The severity, for comparing ends. A size that is merely small is not about to pass 0."""
        check = self.judged.check
        if self.end or math.isinf(check.high - check.low) or not -math.inf < self.distance < 0:
            return self.severity
        low, high = self.judged.interval
        return self.distance / (abs(self.distance) + high - low)


@dataclass(frozen=True)
class Trial:
    """A claim's approaches at a point, and the `doubt` that keeps the point from breaking it."""

    point: Point
    approaches: Sequence[MarginEnd]
    doubt: Failure | None

    @classmethod
    def of(cls, point: Point, claim: str, found: Sequence[Finding] | Failure) -> Self:
        if isinstance(found, Failure):
            return cls(point, (), found)
        own = [finding for finding in found if finding.claim.id == claim]
        (evidence,) = weigh([[check for finding in own for check in finding.checks]])
        usable = [one for one in evidence.checks if not math.isnan(one.interval[0])]
        both = (MarginEnd(one, side) for one in usable for side in (LOW, HIGH))
        ends = [one for one in both if math.isfinite(one.end)]
        approaches = [one for one in ends if one.can_be_passed] or ends
        doubts = [doubt for finding in own for doubt in finding.doubts]
        if not own:
            doubts.append("The study does not judge it. Choose its claims with --only.")
        if not approaches:
            doubts.append("Nothing could be estimated. Give the study more replicates.")
        return cls(point, approaches, Failure(doubts[0], bad_input=True) if doubts else None)

    @property
    def nearest(self) -> MarginEnd | None:
        return max(self.approaches, key=lambda one: one.nearness, default=None)

    def badness(self, side: int | None = None) -> float:
        """What the search maximises, on one side or both. Doubtful points rank below all others."""
        if side is None:
            values = [one.nearness for one in self.approaches]
        else:
            values = [one.severity for one in self.approaches if one.side == side]
        if not values:
            return -2 * math.pi
        return math.atan(max(values)) - math.pi * (self.doubt is not None)
