"""How the best policy's mean value answers to other rewards, on the fitted chain."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from kbrl_stats.arrays import Bools, Floats
from kbrl_stats.estimators.core.kernel_fit import KernelFit, only_allowed
from kbrl_stats.estimators.intervals.targets import Gain, Target
from kbrl_stats.smoothing.weights import Weights

_PAIRS = 2  # of opposite perturbations of the rewards
_ROUGHLY = 1e-4  # the tolerance for an exposure


class Optimum:
    """For a fit's target, whose standard error is `se`. `at_starts` weighs the target's states.

    Other rewards can give a loop a gain of its own, so a long discounted future stands for a gain.
    """

    def __init__(self, fit: KernelFit, target: Target, at_starts: Sequence[Weights], se: float):
        self._fit, self._target, self._at_starts, self._se = fit, target, at_starts, se
        self._long_run = isinstance(target, Gain)
        self._criterion = fit.criterion.for_pilot() if self._long_run else fit.criterion
        self._steps = self._criterion.effective_horizon if self._long_run else 1
        self._bellman = replace(fit.bellman, discount=self._criterion.discount)
        self._allowed = fit.allowed(target.states)

    def gain_from_noise(self, errors: Floats) -> float:
        """How much it rises when the rewards get noise of the size of `errors`, (N,)."""
        noises = errors * np.random.default_rng(0).choice((-1, 1), (_PAIRS, len(errors)))
        raised = np.mean([self._value(noise) for noise in (*noises, *-noises)])
        return max(float(raised) - self._unchanged, 0.0)

    def gain_from_bonus(self, first: Floats, later: Floats) -> float:
        """How much it rises when actions pay `first` more, (M, starts), then `later`, (M, n)."""
        if not (first.any() or later.any()):
            return 0.0
        return max(self._value(first=first.T, later=later) - self._unchanged, 0.0)

    def greatest_exposure(self, first: Bools, later: Bools) -> float:
        """The most times that any policy can take these actions, with no regard to the rewards."""
        fit, t = self._fit, self._target.t
        if not (later.any() and fit.criterion.later_times(t)):
            return float(first.max(axis=0).mean())
        seeking = replace(
            self._bellman, rewards=np.zeros(len(fit.data)), immediate=later.astype(np.float64)
        )
        solution = self._criterion.solve(seeking, tol=_ROUGHLY)
        if self._long_run:  # the best share of the steps may differ between states
            return float(solution.values.max() / self._steps)
        ahead = fit.layout.smooth(self._at_starts, seeking.targets(solution.after(t)))
        return float((first.T + ahead).max(axis=1).mean())

    @cached_property
    def _unchanged(self) -> float:
        return self._value() if self._long_run else float(self._target.estimate(self._fit))

    def _value(
        self, noise: Floats | float = 0.0, first: Floats | float = 0.0, later: Floats | None = None
    ) -> float:
        fit, criterion, bellman = self._fit, self._criterion, self._bellman
        immediate = bellman.immediate if later is None else later
        bellman = replace(bellman, rewards=bellman.rewards + noise, immediate=immediate)
        last = criterion.last_values(fit.successor_states)
        last = fit.successor_values() if criterion.stationary else last
        solution = criterion.solve(bellman, last, tol=max(self._steps * self._se / 10, fit.tol))
        if self._long_run:
            return float(solution.values.mean() / self._steps)
        q = fit.layout.smooth(self._at_starts, bellman.targets(solution.after(self._target.t)))
        return float(only_allowed(q + first, self._allowed).max(axis=1).mean())
