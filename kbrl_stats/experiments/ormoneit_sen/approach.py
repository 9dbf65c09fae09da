"""Whether a departure from a limit contradicts it, or m is only too small.

No finite m contradicts a limit by itself. A departure does if it is beyond the margin by more than
the theory allows at this m. Where there is no theory, it must fail to shrink as m grows.

With L as in `shape_allowance`, the allowances beyond one backup's are:

- the fixed point's shape and variance: a backup's, plus twice the maximum's predicted bias in
  standard deviations;
- the fixed point's mean: as for its shape, with the first part divided by √(1 − α);
- Theorem 5, relative: twice the effect of the backups' skewness, and (1 + gap²)L²;
- the maximum's bias at the fixed point, relative: √3·L, and the kernel's integral over the cube.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kbrl_stats.arrays import Floats
from kbrl_stats.diagnostics.findings import Check
from kbrl_stats.diagnostics.numbers import rounded_up, with_error
from kbrl_stats.diagnostics.verdicts import decide, weigh
from kbrl_stats.experiments.assertions import Asserted, checks_of, holds_from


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


def departures(asserted: Asserted, allowance: float | None, power: float = 0.5) -> list[Departure]:
    """`allowance` is None where no theory gives one."""
    return [Departure(check, allowance, power) for check in checks_of(asserted)]


def shape_allowance(kurtosis: Floats, samples: int) -> float:
    """For a backup's shape, given `BackupLaw.kurtosis`.

    With L² = Eξ⁴/(m(Eξ²)²), the mean of the ξ has a skewness of at most L and an excess kurtosis
    below L². The factors allow for the ratio's denominator, whose variance is below L² too.
    """
    return 2 * math.sqrt(np.max(kurtosis) / samples) + variance_allowance(kurtosis, samples)


def variance_allowance(kurtosis: Floats, samples: int) -> float:
    """For the relative error of a backup's variance: 3L²."""
    return 3 * float(np.max(kurtosis)) / samples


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
