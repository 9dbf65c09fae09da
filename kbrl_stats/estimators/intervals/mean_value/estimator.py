"""The bias-corrected mean value of a fit's policy, with all that may separate it from the truth."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from kbrl_stats.arrays import Bools, Floats
from kbrl_stats.estimators.core.kernel_fit import KernelFit
from kbrl_stats.estimators.intervals.constants import LEFT, NEGLIGIBLE, TIE
from kbrl_stats.estimators.intervals.default_fit import DefaultFit
from kbrl_stats.estimators.intervals.mean_value.absorption import Absorption
from kbrl_stats.estimators.intervals.mean_value.balance import trend_correction
from kbrl_stats.estimators.intervals.mean_value.edges import beyond_the_edges
from kbrl_stats.estimators.intervals.mean_value.estimate import MeanEstimate, norm
from kbrl_stats.estimators.intervals.mean_value.occupancy import Occupancy
from kbrl_stats.estimators.intervals.mean_value.optimum import Optimum
from kbrl_stats.estimators.intervals.mean_value.untried import Untried
from kbrl_stats.estimators.intervals.persistence import scarcity
from kbrl_stats.estimators.intervals.targets import Gain, Target
from kbrl_stats.smoothing.weights import Requirements, Weights, spread

MATERIAL = 0.05  # the mean `Untried.distance` of the starts, or of the whole future
_ORDERS = (2, 3, 5, 8, 13)  # of the correction
_WILD = 2  # times the plain error
_SLIGHT = 0.25  # a bias, in standard errors, that costs under 1% of coverage
_SLOWEST = 0.8  # the largest ratio of successive corrections that is believed
_AT_TIES = 1.2 * TIE  # correcting by residuals adds a fifth to the maximum's bias


def default_estimate(default: DefaultFit, target: Target) -> MeanEstimate:
    """From the default fit, with an influence for each row of the given sample."""
    order, fit = default.order, default.restricted if target.only_tried else default.unrestricted
    target = replace(target, states=target.states[:, order.columns])
    found = MeanEstimator(fit, default.nearby, target).estimate()
    if fit.given_policy is None and math.isinf(found.doubt[0]) and not target.only_tried:
        # The fitted policy leaves the data. One that does not still bounds the optimum from below.
        within = MeanEstimator(default.restricted, default.nearby, replace(target, only_tried=True))
        found = replace(within.estimate(), untried=found.untried)
        found.doubt[1] = math.inf
    return found.placed(order.rows[order.original], len(order.rows))


class _Correction(NamedTuple):
    """What to add to the fit's mean value; each row's error; and the range of Q̂ over the rows."""

    found: MeanEstimate
    errors: Floats
    value_range: float

    @property
    def error(self) -> float:
        return math.hypot(self.found.se, self.found.remainder)


def _rest_of_series(last: float, following: float, noise: float) -> float:
    """The sum of the steps from `following` on, if they fall geometrically.

    Their ratio is shrunk by as much as the `last` step may be noise.
    """
    size = math.hypot(last, noise) or 1.0
    return following / (1 - min(max(following / size * last / size, 0), _SLOWEST))


class MeanEstimator:
    """One fit's policy, from the target's states. Samples within `nearby` count as tries."""

    def __init__(self, fit: KernelFit, nearby: Floats, target: Target) -> None:
        self._fit, self._target, layout = fit, target, fit.layout
        self._long_run = isinstance(target, Gain)
        self._at_starts = list(fit.weights_at(target.states))
        self._chances = fit.probabilities(target.states, target.t).T / len(target.states)
        self._own = [self._at_own_states(action) for action in range(len(layout.slices))]
        self._occupancy = Occupancy(
            fit, spread(self._at_starts, self._chances), self._own, target.t
        )
        self._nearby, self._starts = nearby, layout.cube.map(target.states)
        self._unit = layout.reward_span or 1.0  # so that squares neither overflow nor vanish

    def estimate(self) -> MeanEstimate:
        """With an influence for each row of the fit's data."""
        fit, target = self._fit, self._target
        found, errors, value_range = self._least_in_error()
        own = float(target.estimate(fit))
        visits: Any = sum(stage.visits for stage in self._occupancy.stages(1))
        allowance, share = self._allowance(visits, value_range)
        doubt, (way_out, lean) = np.full(2, allowance), self._for_absorption(value_range)
        if fit.given_policy is None and len(fit.actions) > 1:
            optimum = Optimum(fit, target, self._at_starts, found.se)
            lean[0] += _AT_TIES * optimum.gain_from_noise(errors)
            if not (target.only_tried or math.isinf(allowance)):
                doubt[1] = max(allowance, self._allowance_for_any_policy(optimum, value_range))
        doubt += way_out + fit.error_bound + 1e-12 * abs(own)
        # Where the few rows at an edge already make the error large, that stands for the doubt.
        pressing = beyond_the_edges(fit, target, visits, self._mean_rewards)
        doubt += np.sqrt((pressing - found.se).clip(min=0)) * np.sqrt(pressing + found.se)
        found = replace(
            found, corrected=own + found.corrected, doubt=doubt, lean=lean, untried=share
        )
        return found.placed(fit.layout.order, len(errors))

    def influence(self) -> Floats:
        """Each sample's, roughly and at less cost, in the order of the fit's data."""
        found = self._correction(_ORDERS[0]).found
        return found.placed(self._fit.layout.order, len(self._fit.data)).influence

    @cached_property
    def _first(self) -> Untried:
        return Untried.at(self._fit, self._nearby, self._target.states)

    @cached_property
    def _later(self) -> Untried:
        return Untried.at(self._fit, self._nearby, self._fit.successor_states())

    @cached_property
    def _mean_rewards(self) -> Floats:
        return self._smoothed(self._fit.layout.rewards)

    def _least_in_error(self) -> _Correction:
        """Higher orders, for as long as the bias matters and they take more error than they add.

        A loop of a few samples can make even the second order wild. Then the plain estimate serves,
        with the correction as its possible bias.
        """
        plain, best = self._correction(1), self._correction(_ORDERS[0])
        if _WILD * plain.error < best.error:
            return plain._replace(
                found=replace(plain.found, remainder=_WILD * plain.found.remainder)
            )
        for order in _ORDERS[1:]:
            if abs(best.found.remainder) <= _SLIGHT * best.found.se:
                break
            if (higher := self._correction(order)).error >= best.error:
                break
            best = higher
        return best

    def _correction(self, order: int) -> _Correction:
        fit, mass = self._fit, self._occupancy.mass
        corrections, value_range, errors, usual = np.zeros(3), 0.0, None, 0.0
        influence, last_step, total, size = np.zeros((4, len(mass)))
        trend, starts = 0.0, [(self._starts, self._chances)] * (not self._long_run)
        for t, shares, visits in self._occupancy.stages(order):
            targets = fit.targets(t)
            smoothed = self._smoothed(targets := targets - targets.mean())
            residuals = targets - smoothed
            held_out = residuals / np.maximum(1 - 1 / mass, 0.5)
            corrections += np.array([shares[0], *shares][-3:]) @ (self._occupancy.trust * residuals)
            arrivals, starts = [*starts, (fit.layout.successors, visits)], []
            noise = self._mean_square(held_out, targets)
            trend += self._trend(targets, shares[-1], arrivals, noise)
            influence += shares[-1] * held_out
            last_step += (shares[-1] - shares[-2]) * held_out
            total, size = total + shares[-1], size + np.abs(shares[-1])
            errors, usual = (held_out, noise) if errors is None else (errors, usual)
            value_range = max(value_range, np.ptp(smoothed))
        # A row has one error, which over several stages is a weighted mean of its residuals.
        weight = np.copysign(size, total)
        errors = np.divide(influence, weight, out=errors, where=size > 0)
        typical = weight * self._usual_size(errors, usual)
        # A rare outcome may be missing from the rows that count. Allow for the largest seen at all.
        moving = ~fit.layout.absorbed
        once = norm(weight * moving) ** 2 / ((size @ moving) or 1.0) * np.abs(errors).max()
        typical *= max(1, once / (norm(typical) or np.inf))
        last, following = np.diff(corrections)
        remainder = _rest_of_series(last, following, norm(last_step))
        remainder = max(remainder, LEFT * trend, key=abs)
        found = MeanEstimate(corrections[1] + trend, influence, typical, remainder)
        found = replace(found, scarcity=scarcity(fit, errors, size))
        return _Correction(found, errors, value_range)

    def _at_own_states(self, action: int) -> Weights:
        fit = self._fit
        sources, memory = fit.layout.sources[fit.layout.slices[action]], fit.settings.memory
        products = 4 if fit.criterion.stationary else 2 * fit.criterion.typical_sweeps
        requirements = Requirements(1e-8, products, memory / len(fit.actions))
        return fit.settings.scheme.weights(sources, sources, fit.bandwidths[action], requirements)

    def _smoothed(self, values: Floats) -> Floats:
        """H·values: each sample's average over its own action's neighbourhood."""
        pairs = zip(self._own, self._fit.layout.slices, strict=True)
        return np.concatenate([weights.apply(values[own]) for weights, own in pairs])

    def _trend(
        self, targets: Floats, shares: Floats, arrivals: list[tuple[Floats, Floats]], noise: float
    ) -> float:
        layout, total = self._fit.layout, 0.0
        for action, own in enumerate(layout.slices):
            reaching = [(points, weights[action]) for points, weights in arrivals]
            sample = layout.sources[own], targets[own] / self._unit, shares[own]
            total += trend_correction(*sample, reaching, self._nearby[action], noise)
        return total * self._unit

    def _mean_square(self, held_out: Floats, targets: Floats) -> float:
        """Of the errors, in units. A lone sample shows none; if all are, the targets must serve."""
        shown = np.minimum(2 - 2 / self._occupancy.mass, 1)
        total = norm(held_out / self._unit) ** 2 + np.var(targets / self._unit)
        return float(total / (shown @ shown + 1))

    def _usual_size(self, errors: Floats, mean_square: float) -> Floats:
        """The root mean square error around each sample, with one more error of the usual size."""
        others = np.maximum(self._occupancy.mass - 1, 0)
        around = np.maximum(self._smoothed((errors / self._unit) ** 2), 0)
        # An absorbing state does not share the others' noise, which is largely that of entering it.
        layout = self._fit.layout
        usual = np.where(layout.absorbed, np.var(layout.rewards / self._unit), mean_square)
        return self._unit * np.sqrt((others * around + usual) / (others + 1))

    def _for_absorption(self, value_range: float) -> Floats:
        """The doubt and the lean, (2, 2)."""
        if (absorption := Absorption.of(self._fit)) is None:
            return np.zeros((2, 2))
        weight: Any = sum(stage.shares[1] for stage in self._occupancy.stages(1))
        left = absorption.if_left(weight, self._mean_rewards, value_range)
        return np.array([left, absorption.if_never_left(weight, self._mean_rewards)])

    def _allowance(self, visits: Floats, value_range: float) -> tuple[float, float]:
        """For the untried that the fit's own policy meets; and the share of its weight there."""
        first, later = self._first, self._later
        chances = self._chances * (not self._long_run)

        def met(at_first: Floats | Bools, at_later: Floats | Bools | float) -> float:
            return float((chances * at_first).sum() + (visits * at_later).sum())

        total, distance = chances.sum() + visits.sum(), met(first.distance, later.distance)
        material = max(distance / total, met(first.distance, 0)) > MATERIAL
        unbounded = material or met(first.region, later.region) > NEGLIGIBLE
        share = met(first.distance > 0, later.distance > 0) / total
        return math.inf if unbounded else value_range * distance, share

    def _allowance_for_any_policy(self, optimum: Optimum, value_range: float) -> float:
        """The fitted policy avoids an untried action that merely looks bad. The best may not."""
        first, later = self._first, self._later
        material = not self._long_run and first.distance.max(axis=0).mean() > MATERIAL
        entered = self._fit.avoidance.entered(self._fit.layout.successors).T
        regions = first.region | first.avoided, later.region | entered
        if material or optimum.greatest_exposure(*regions) > NEGLIGIBLE:
            return math.inf
        return optimum.gain_from_bonus(value_range * first.distance, value_range * later.distance)
