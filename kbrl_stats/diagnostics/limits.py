"""Whether a departure from a limit contradicts it, or m is only too small.

No finite m contradicts a limit by itself. A departure does if it is beyond the margin by more than
the theory allows at this m. Where there is no theory, it must fail to shrink as m grows.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kbrl_stats.arrays import Floats
from kbrl_stats.diagnostics.findings import Check
from kbrl_stats.diagnostics.montecarlo import Estimate
from kbrl_stats.diagnostics.numbers import rounded_up, with_error
from kbrl_stats.diagnostics.verdicts import decide, weigh


class Departure(NamedTuple):
    """A check of a limit. Finite m may move it by `allowance`, which falls as m^(−power)."""

    check: Check
    allowance: float | None
    power: float

    @property
    def limit(self) -> float:
        """The value that the quantity must tend to."""
        return (self.check.low + self.check.high) / 2 if self.check.low > -math.inf else 0.0

    @property
    def margin(self) -> float:
        return self.check.high - self.limit


class Approach:
    """The same departures from a limit at each of some rising sample sizes."""

    def __init__(self, samples: Floats, by_size: Sequence[Sequence[Departure]]) -> None:
        self.samples, self.by_size = samples, by_size
        #: What the verdict weighs: the checks at the largest size.
        self.checks = [one.check for one in by_size[-1]]

    @property
    def remark(self) -> str:
        """From which m the limit holds."""
        return holds_from(self.samples, [[one.check for one in size] for size in self.by_size])

    @property
    def doubts(self) -> list[str]:
        """That m is too small, if that may be why the limit is not seen to hold."""
        last = self.by_size[-1]
        if weigh([[self._lasting(at) for at in range(len(last))]])[0].verdict == "contradicted":
            return []
        halved = [
            replace(c, low=(c.low + one.limit) / 2, high=(c.high + one.limit) / 2)
            for one, c in zip(last, self.checks, strict=True)
        ]
        slow = [
            one
            for one, whole, half in zip(last, decide(self.checks), decide(halved), strict=True)
            if whole == "fails"
            or (whole == "undecided" and half == "fails" and (one.allowance or 0) > one.margin / 2)
        ]
        if not slow:
            return []
        worst, samples = max(slow, key=_growth_needed), self.samples[-1]
        found = f"“{worst.check.quantity}” is {with_error(worst.check.estimate, worst.check.se)}"
        needed = f"m ≈ {rounded_up(samples * _growth_needed(worst))}"
        if worst.allowance is None and len(self.samples) == 1:
            return [
                f"At m = {samples:,.0f}, {found}. One size cannot tell a false limit from one not "
                f"yet reached: add a larger one to samples, such as {needed}."
            ]
        return [
            f"m is too small: at m = {samples:,.0f}, {found}, which may still vanish as m grows. "
            f"If the limit is true, {needed} should do: add it to samples."
        ]

    def _lasting(self, at: int) -> Check:
        """A check that fails only if the departure would outlast a growing m."""
        check, allowance, power = last = self.by_size[-1][at]
        if allowance is not None:
            return replace(check, slack=check.slack + allowance)
        if len(self.samples) == 1:
            return replace(check, slack=math.inf)
        # Richardson's extrapolation, at half the usual rate since small samples approach slowly.
        earlier = self.by_size[-2][at].check
        weight = 1 / ((self.samples[-1] / self.samples[-2]) ** (power / 2) - 1)
        fall = (earlier.estimate - check.estimate) * np.sign(check.estimate - last.limit)
        error = np.hypot((1 + weight) * (check.se or 0.0), weight * (earlier.se or 0.0))
        return replace(check, se=float(error), slack=check.slack + weight * max(fall, 0.0))


def _growth_needed(one: Departure) -> float:
    """The factor on m that would leave a third of the margin."""
    return (3 * abs(one.check.estimate - one.limit) / one.margin) ** (1 / one.power)


def holds_from(samples: Floats, by_size: Sequence[Sequence[Check]]) -> str:
    """A sentence on the sample size from which a limit holds, given its checks at each.

    Sizes are read from the largest down, until one is not supported. Such a fixed sequence of
    tests needs no correction, so each is weighed alone.
    """
    verdicts = [weigh([checks])[0].verdict for checks in by_size]
    start = len(verdicts)
    while start and verdicts[start - 1] == "supported":
        start -= 1
    if start == len(verdicts):
        return f"Even at m = {samples[-1]:,.0f} the limit is not seen to hold within its margins."
    holds = f"The limit holds within its margins from m = {samples[start]:,.0f}"
    if not start:
        return f"{holds}, the smallest size tried."
    before = "does not" if verdicts[start - 1] == "contradicted" else "is undecided"
    return f"{holds}. At m = {samples[start - 1]:,.0f} it {before}."


def excess_check(
    quantity: str, found: Estimate, predicted: Floats, scale: float, margin: float
) -> tuple[Check, Floats]:
    """That (measured − predicted)/scale is small; and how that moves with `predicted`'s version."""
    scale = scale if scale > 0 else np.nan  # with no variance there is nothing to compare
    excess = found.scaled(1 / scale, -predicted[0] / scale)
    # A variance that is small by chance shows a small error too. Under the limit it is larger.
    excess = replace(excess, mcse=np.maximum(excess.mcse, found.dof**-0.5))
    return excess.check(quantity, low=-margin, high=margin), (1 + margin) * predicted / scale


def draws_doubts(checks: Sequence[Check], error: float, margin: float, draws: int) -> list[str]:
    """That a simulated prediction's `error` is what leaves the checks undecided, if it is."""
    if error <= margin / 2 or weigh([checks])[0].verdict != "inconclusive":
        return []
    factor = np.ceil((3 * error / margin) ** 2) if np.isfinite(error) else 100
    return [
        "The prediction rests on too few draws from the simulator, and more replicates would not "
        f"help. Raise the setting draws to about {rounded_up(draws * factor)}."
    ]
