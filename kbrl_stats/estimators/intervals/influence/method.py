"""The limits of each kind of target, from the bias-corrected estimates of Q."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from kbrl_stats.arrays import Floats
from kbrl_stats.estimators.core.canonical import Canonical
from kbrl_stats.estimators.core.kernel_fit import KernelFit
from kbrl_stats.estimators.intervals import constants
from kbrl_stats.estimators.intervals.default_fit import DefaultFit
from kbrl_stats.estimators.intervals.influence.chain import Cells
from kbrl_stats.estimators.intervals.influence.estimates import (
    Band,
    Estimates,
    Spread,
    combined,
    joined,
)
from kbrl_stats.estimators.intervals.influence.evidence import LocalEvidence
from kbrl_stats.estimators.intervals.influence.inference import Inference
from kbrl_stats.estimators.intervals.influence.selection import estimated_max_bias
from kbrl_stats.estimators.intervals.mean_value.estimator import default_estimate
from kbrl_stats.estimators.intervals.targets import (
    ActionValues,
    Difference,
    Gain,
    Interval,
    MeanValue,
    Target,
)


class InfluenceIntervals:
    """An `IntervalMethod` from influence functions. Those for a mean are in `mean_value`.

    At given states they rest on local quadratic estimates. These assume that the expected target
    r + αJ(y) is twice differentiable in the state, apart from kinks, and has no feature much
    narrower than the cross-validated bandwidth.
    """

    def __init__(self, default: DefaultFit) -> None:
        self._default = default
        self._latest: tuple[object, _AtStates] | None = None

    def limits(
        self, fit: KernelFit, target: Target, *, level: float, simultaneous: bool
    ) -> Interval:
        if isinstance(target, MeanValue | Gain):
            found = default_estimate(self._default, target)
            return found.interval(float(target.estimate(fit)), level, fit.data.episodes)
        at = self._at(fit, target)
        match target:
            case ActionValues():
                estimate = at.q.copy()
                limits = at.action_values(level, simultaneous)
            case Difference(first=first, second=second):
                estimate = at.q[:, first] - at.q[:, second]
                limits = at.difference(first, second, level, simultaneous)
            case _:
                estimate = target.estimate(fit)
                of_values = at.best_values if fit.given_policy is None else at.policy_values
                limits = of_values(level, simultaneous)
        low, high, centre, se = limits
        slack = 2 * at.inference.evidence.fit.error_bound + 1e-12 * np.abs(centre)
        low, high = np.minimum(low - slack, estimate), np.maximum(high + slack, estimate)
        return Interval(low, high, estimate, centre, se, level)

    def max_bias(self, fit: KernelFit, target: Target) -> Floats:
        """How much the maximum inflates the fit's values at the target's states."""
        inference = self._inference(target.only_tried)
        return estimated_max_bias(fit, self._default.order, inference, target.states, target.t)

    def _at(self, fit: KernelFit, target: Target) -> "_AtStates":
        key = (fit, target.t, target.only_tried, target.states.tobytes())
        if self._latest is None or self._latest[0] != key:
            inference = self._inference(target.only_tried)
            self._latest = (key, _AtStates(fit, self._default.order, inference, target))
        return self._latest[1]

    def _inference(self, only_tried: bool) -> Inference:
        # Where every action was tried at every successor, the two fits have one solution.
        differ = only_tried and self._default.restricted.bellman.immediate is not None
        return self._restricted if differ else self._unrestricted

    @cached_property
    def _restricted(self) -> Inference:
        shared = self._unrestricted
        return Inference(shared.evidence.with_values_of(self._default.restricted), shared.cells)

    @cached_property
    def _unrestricted(self) -> Inference:
        evidence = LocalEvidence(self._default.unrestricted, self._default.nearby)
        return Inference(evidence, Cells(evidence))


class _Limits(NamedTuple):
    low: Floats
    high: Floats
    centre: Floats
    se: Floats

    @classmethod
    def of(cls, spread: Spread, tail: float) -> "_Limits":
        return cls(spread.low(tail), spread.high(tail), spread.centre, spread.se)


class _AtStates:
    """The work that all targets at the same states share. It goes by batches of the states."""

    def __init__(
        self, fit: KernelFit, order: Canonical, inference: Inference, target: Target
    ) -> None:
        self.inference, self.q = inference, fit.q(target.states, target.t)
        self._states, self._t = target.states[:, order.columns], target.t
        self._only_tried, self._codes = target.only_tried, order.actions.argsort()
        self._supported = fit.support(target.states).supported
        if target.only_tried:
            self._supported &= ~fit.avoidance.at(fit.layout.cube.map(target.states))
        self._chances = None if fit.given_policy is None else fit.given_chances(target.states)
        self._ahead = inference.outlook(target.t, target.only_tried)
        self._size = max(1, constants.PAIRS // len(self._codes))
        self._kept: dict[tuple[int, int], Estimates] = {}

    def action_values(self, level: float, simultaneous: bool) -> _Limits:
        return _Limits.of(*self._spread(self._every_action, level, simultaneous))

    def difference(self, first: int, second: int, level: float, simultaneous: bool) -> _Limits:
        signs = np.zeros(len(self._codes))
        signs[[first, second]] = 1, -1
        form = partial(self._combination, np.broadcast_to(signs, self.q.shape))
        return _Limits.of(*self._spread(form, level, simultaneous))

    def policy_values(self, level: float, simultaneous: bool) -> _Limits:
        assert self._chances is not None
        form = partial(self._combination, self._chances)
        return _Limits.of(*self._spread(form, level, simultaneous))

    def best_values(self, level: float, simultaneous: bool) -> _Limits:
        """The largest of the actions' limits."""
        spread, tail = self._spread(self._every_action, level, simultaneous)
        tried = ~spread.untried | spread.untried.all(axis=1, keepdims=True)
        allowed = tried | (not self._only_tried)
        best = np.arange(len(tried)), np.where(tried, spread.centre, -np.inf).argmax(axis=1)
        # Each rival is another chance for the largest lower limit to be too high. With one rival,
        # the upper limit's smaller chance of missing makes up for it.
        rivals = 1 if simultaneous else np.maximum(tried.sum(axis=1, keepdims=True) - 1, 1)
        low = np.where(allowed, spread.low(tail / rivals), -np.inf).max(axis=1)
        high = np.where(allowed, spread.high(tail), -np.inf).max(axis=1)
        return _Limits(low, high, spread.centre[best], spread.se[best])

    def _spread(
        self, form: Callable[[slice], Estimates], level: float, simultaneous: bool
    ) -> tuple[Spread, float]:
        """Of a form in the estimates: its spread, and the chance allowed to each tail."""
        groups, spreads = self.inference.evidence.row_groups, []
        band = Band(groups) if simultaneous else None
        for start in range(0, len(self._states), self._size):
            batch = form(slice(start, start + self._size))
            spreads.append(Spread.of(batch, self._ahead, groups))
            if band is not None:
                band.include(batch)
        return joined(spreads), (1 - level) / 2 if band is None else band.tail(level)

    def _every_action(self, rows: slice) -> Estimates:
        columns = (self._action(rows, column) for column in range(len(self._codes)))
        return joined(columns, partial(np.stack, axis=1))

    def _combination(self, coefficients: Floats, rows: slice) -> Estimates:
        used = np.flatnonzero(coefficients[rows].any(axis=0)).tolist()
        return combined([self._action(rows, column) for column in used], coefficients[rows, used].T)

    def _action(self, rows: slice, column: int) -> Estimates:
        if (key := (rows.start, column)) in self._kept:
            return self._kept[key]
        action, states = self._codes[column], self._states[rows]
        found = self.inference.estimates(action, states, self._t, self._ahead)
        found = replace(found, untried=found.untried | ~self._supported[rows, column])
        if rows.start < constants.KEPT_BATCHES * self._size:
            self._kept[key] = found
        return found
