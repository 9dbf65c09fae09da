"""What an interval is asked for, what it is, and what a method of making one provides."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from kbrl_stats.arrays import Floats
from kbrl_stats.estimators.core.kernel_fit import KernelFit


@dataclass(frozen=True, eq=False)
class Interval:
    """Confidence limits for a true value; a limit that the data cannot give is infinite.

    Attributes
    ----------
    estimate : the fit's own value, which the limits always enclose
    corrected : the estimate less its estimated bias, about which the limits are built
    se : the standard error of `corrected`; infinite where the action was never tried nearby
    """

    low: Floats
    high: Floats
    estimate: Floats
    corrected: Floats
    se: Floats
    level: float


@dataclass(frozen=True, eq=False)
class MeanInterval(Interval):
    """Limits for a mean value or a gain, each a number.

    `untried` is the share of the policy's discounted future that falls where its action was not
    tried. The limits allow for it, and are infinite if it is material. The bootstrap gives NaN.
    """

    untried: float


@dataclass(frozen=True, eq=False)
class Target(ABC):
    """A true quantity at `states` and time `t`: of the given policy, if any, or else the best.

    With `only_tried`, the best is among the policies that take actions only where they were tried.
    """

    states: Floats
    t: int
    only_tried: bool

    @abstractmethod
    def estimate(self, fit: KernelFit) -> Floats:
        """The fit's own estimate of it."""


class ActionValues(Target):
    """Q_a(x), (n, M)."""

    def estimate(self, fit: KernelFit) -> Floats:
        return fit.q(self.states, self.t)


class Values(Target):
    """J(x), (n,)."""

    def estimate(self, fit: KernelFit) -> Floats:
        return fit.value(self.states, self.t)


class MeanValue(Target):
    """The mean of J over the states."""

    def estimate(self, fit: KernelFit) -> Floats:
        return fit.value(self.states, self.t).mean()


class Gain(Target):
    """The average reward. It does not depend on the states."""

    def estimate(self, fit: KernelFit) -> Floats:
        return np.asarray(fit.solution.gain)


@dataclass(frozen=True, eq=False)
class Difference(Target):
    """Q_first(x) − Q_second(x), (n,), for two columns of Q."""

    first: int
    second: int

    def estimate(self, fit: KernelFit) -> Floats:
        q = fit.q(self.states, self.t)
        return q[:, self.first] - q[:, self.second]


class IntervalMethod(Protocol):
    """A way to make intervals for one sample. It may keep what they all share."""

    def limits(
        self, fit: KernelFit, target: Target, *, level: float, simultaneous: bool
    ) -> Interval:
        """Limits for `target` that enclose the fit's estimate of it."""
