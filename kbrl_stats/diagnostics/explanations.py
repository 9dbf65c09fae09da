"""Why a check is undecided and what would decide it; and how small a fault a decided one sees."""

import math
from dataclasses import dataclass
from typing import Literal

from kbrl_stats.diagnostics.findings import Check
from kbrl_stats.diagnostics.numbers import plain, rounded_up, with_error

Status = Literal["holds", "fails", "undecided"]

_POWER = 0.84  # standard errors to spare, so that four reruns in five are decided
_ROUNDING = 1e-9


@dataclass(frozen=True)
class JudgedCheck:
    """A check with the interval that decided it, slack included. `level` is None if exact."""

    check: Check
    interval: tuple[float, float]
    level: float | None
    status: Status

    @property
    def shown(self) -> tuple[float, float]:
        """The interval within the quantity's range, unless that would hide why it is undecided."""
        check, (low, high) = self.check, self.interval
        cut = max(low, min(check.least, check.estimate)), min(high, max(check.most, check.estimate))
        seems_to_hold = check.low <= cut[0] and cut[1] <= check.high
        return self.interval if seems_to_hold and self.status != "holds" else cut

    @property
    def room(self) -> float:
        """How far the estimate is inside its margin; negative if it is outside."""
        return _room(self.check, self.check.estimate)

    @property
    def likely_room(self) -> float:
        """The `room` of the estimate, without what noise alone adds to its size."""
        size = max(abs(self.check.estimate) - self.check.inflation * self._se, 0.0)
        return _room(self.check, math.copysign(size, self.check.estimate))

    @property
    def leans_outside(self) -> bool:
        """Whether the estimate is past its margin by over a standard error, and not from noise."""
        return -self.room > self._se and self.likely_room < 0

    @property
    def noise(self) -> float:
        """The interval's reach from sampling error alone, towards the nearer end of the margin."""
        check, (low, high) = self.check, self.interval
        upwards = (check.high - check.estimate == self.room) == (self.room >= 0)
        return (high - check.estimate if upwards else check.estimate - low) - check.slack

    @property
    def shortfall(self) -> float:
        """How many times the replicates would decide it, if the truth is where it is likeliest.

        An estimate may be near the edge by chance, so it counts as a standard error away at least.
        But no truth lies further inside a margin than its centre, or than the quantity can go.
        """
        check, se = self.check, self._se
        room, power, deepest = self.room, _POWER, math.inf
        if not self.leans_outside and (width := check.high - check.low):
            room, power = self.likely_room, max(_POWER, check.inflation)
            depths = width / 2, check.high - check.least, check.most - check.low
            deepest = min(depth for depth in depths if depth > 0)
        spare = min(max(abs(room) - check.slack, se), deepest - check.slack)
        reach = self.noise + power * se
        return (reach / spare) ** 2 if spare > 0 and not math.isnan(reach) else math.inf

    @property
    def _se(self) -> float:
        return self.check.se or 0.0


def _room(check: Check, value: float) -> float:
    ends = [value - check.low] if check.low > -math.inf else []
    ends += [check.high - value] if check.high < math.inf else []
    return min(ends, default=math.inf)


def why_undecided(judged: JudgedCheck, replicates: int) -> str:
    """The cause and its remedy. `replicates` is the study's number in each cell, or 0."""
    check = judged.check
    if math.isnan(judged.interval[0]):
        return (
            f"“{check.quantity}” could not be estimated. Run more replicates; if there are several "
            "already, look in the rows for values that are missing, infinite or all the same."
        )
    found = f"“{check.quantity}” is {with_error(check.estimate, check.se)}"
    mostly_slack = check.slack > judged.noise and 2 * check.slack > abs(judged.room)
    if not check.se or mostly_slack or math.isinf(judged.shortfall):
        return (
            f"{found}, but the numerical error of the reference and the solver could move it by "
            f"{plain(check.slack, 2)}, across the margin. It needs a finer reference: raise the "
            "problem's reference_cells and reference_draws, or give known_q."
        )
    needed = f"about {rounded_up(judged.shortfall)} times the replicates"
    if replicates:
        needed = f"about {rounded_up(replicates * (judged.shortfall - 1))} more replicates"
    if abs(judged.room) - check.slack < (check.se or 0.0):
        needed += ", or many more if the truth is as near the edge as this estimate"
    return f"{found}, and its Monte-Carlo error reaches across the margin. It needs {needed}."


def smallest_fault(judged: JudgedCheck) -> str:
    """Of a check that holds: how far a fault would have had to move it to be caught."""
    check = judged.check
    if math.isinf(judged.room):
        return ""
    reach = judged.noise + check.slack
    moved = f"A fault that moved “{check.quantity}” by"
    if not reach:
        least = f"more than {plain(judged.room, 2)}" if judged.room > _ROUNDING else "any amount"
        return f"{moved} {least} towards its margin would have contradicted the claim."
    return (
        f"{moved} {plain(judged.room - reach, 2)} would have withheld support, and one of about "
        f"{plain(judged.room + reach, 2)} would have contradicted the claim."
    )
