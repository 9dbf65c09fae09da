"""Choosing the bandwidth by cross-validation on the Bellman targets Υ = r + αĴ(y).

A pilot fit supplies Ĵ. One multiple of the coordinates' spreads is found first; a coordinate or an
action then gets its own only if that lowers the held-out error by more than its noise. Last, the
choice is adjusted to allow for the bias that the fixed point accumulates, which one backup's error
does not show. All that is done on a few thousand rows, and a larger log then revises it.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kbrl_stats.arrays import Floats
from kbrl_stats.estimators.bandwidth.ladder import OCTAVE, Ladder
from kbrl_stats.estimators.bandwidth.loops import widening
from kbrl_stats.estimators.bandwidth.search import Search
from kbrl_stats.estimators.bandwidth.validation import Validator, validated_targets
from kbrl_stats.estimators.core.canonical import Canonical, canonical, thinned
from kbrl_stats.estimators.core.criteria import Criterion, StateFunction
from kbrl_stats.estimators.core.kernel_fit import KernelFit, KernelModel, Settings
from kbrl_stats.estimators.core.layout import Cube, arrange
from kbrl_stats.smoothing.weights import Requirements
from kbrl_stats.transitions import Transitions

_MOST_ROWS = {1: 32_000, 2: 12_000}  # by dimension; larger samples are thinned for the first search
_MOST_ROWS_BEYOND = 6_000
_WORTH_REVISING = 2.5  # times as many rows as that had
_REVISED_ROWS, _REVISED_SHARE = 100_000, 0.25  # whichever is more, of the log
_PILOT_TOLERANCE = 1e-3  # of the range of the rewards
_FEWEST = 2.0  # samples' worth of kernel mass in each orthant of a typical neighbourhood
_PILOT_SWEEPS, _BIAS_SWEEPS = 1000, 300
AT_TIES = 1 / (math.sqrt(2) - 1)  # the maximum's bias over its gain from doubling the variance
_TOLERATED_LOSS = 1.25  # the most that the adjustment may multiply the held-out error by


@dataclass(frozen=True, eq=False)
class BandwidthChoice:
    """What cross-validation chose, and why.

    Attributes
    ----------
    bandwidths : (M, d), in units of the cube; infinite for a coordinate that was dropped as idle
    curve : columns with a row for each action and multiple of its best bandwidths: `action`;
        `bandwidth`, the geometric mean over those kept; `error`, the held-out mean squared error;
        `error_se`, the standard error of its excess over the best; and `best`
    at_limit : whether the search ended on its narrowest or widest bandwidth, or had no guidance
    adjustment : the factor from the curve's best to `bandwidths`, for the accumulated bias and,
        for a gain, against loops of a few samples
    least_error : a low estimate of the statistical error of any of the fit's values
    """

    bandwidths: Floats
    curve: dict[str, NDArray[Any]] = field(default_factory=dict)
    at_limit: bool = False
    adjustment: float = 1.0
    least_error: float = 0.0

    def scaled(self, factors: Floats, dim: int) -> "BandwidthChoice":
        """The choice for the first `dim` coordinates, with each times its factor."""
        bandwidths, curve = (self.bandwidths * factors)[:, :dim], dict(self.curve)
        if curve:
            change = typical_bandwidth(bandwidths) / typical_bandwidth(self.bandwidths)
            curve["bandwidth"] = curve["bandwidth"] * change.repeat(
                len(curve["best"]) // len(change)
            )
        return replace(self, bandwidths=bandwidths, curve=curve)


def typical_bandwidth(bandwidths: Floats) -> Floats:
    """Each action's geometric mean over the coordinates that are kept, (M,)."""
    kept = np.isfinite(bandwidths[0])
    return np.exp(np.log(bandwidths[:, kept]).sum(axis=1) / max(kept.sum(), 1))


def choose_bandwidth(
    settings: Settings,
    data: Transitions,
    cube: Cube,
    policy: StateFunction | None = None,
    *,
    curve: bool = True,
) -> BandwidthChoice:
    """Bandwidths for the weights of `settings` on `data`, for the optimal values or a policy's.

    A coordinate with no axis in the cube gets infinity. Without `curve` the choice is the same,
    and the validation curve is left empty.
    """
    order = canonical(data)
    model = search_problem(settings, order, cube, order.policy(policy, data.labels))
    first, pilot = _searched(settings, model)
    large = len(order.data) >= _WORTH_REVISING * len(pilot.data)
    search = _revised(settings, first, pilot, order.data) if large else first
    adjustment = _adjustment(search, pilot, 2 ** ((search.rungs - first.rungs).mean() / OCTAVE))
    shifts = _shifts(search, order.data)
    # Levels that validation kept apart stay so: the next rung up would mix them all at once.
    apart = search.rungs <= search.ladder.apart
    best = search.bandwidths(np.where(apart, search.rungs, search.rungs + shifts + adjustment))
    wider = widening(settings, pilot, order.data, best)
    return BandwidthChoice(
        order.restored(pilot.layout.cube.by_coordinate(best * wider)),
        search.curve(order.actions, data.labels, shifts) if curve else {},
        search.at_limit,
        2.0 ** (adjustment / OCTAVE) * wider,
        _least_error(settings.criterion, search, len(order.data)),
    )


def _shifts(search: Search, data: Transitions) -> Floats:
    """The rungs, (M, 1), from the rows that the search trained on to those of `data`."""
    shares = [search.validator.training_share(action) for action in range(len(data.labels))]
    return search.ladder.shifts(np.multiply(search.ladder.counts, shares), data.counts)


def _revised(settings: Settings, search: Search, pilot: KernelFit, data: Transitions) -> Search:
    """The search carried on to a larger part of `data`, with the same pilot's values."""
    most = max(_REVISED_ROWS, int(_REVISED_SHARE * len(data)))
    sample = thinned(data, most // len(data.labels) + 1) if len(data) > most else data
    layout = arrange(sample, pilot.layout.cube)
    validator = Validator(settings, pilot, KernelModel(pilot.settings, sample, layout, np.empty(0)))
    rungs = np.round(search.rungs + _shifts(search, sample)).astype(int)
    ladder = search.ladder.for_counts(sample.counts)
    revised = Search(validator, ladder, _fewest(pilot, ladder), rungs.clip(min=ladder.narrowest))
    revised.revise()
    return revised


def _least_error(criterion: Criterion, search: Search, rows: int) -> float:
    """A low estimate of the standard error of the best-known value, or difference of values."""
    validator, errors = search.validator, []
    steps = 1 if criterion.has_gain else criterion.effective_horizon
    for action, bandwidth in enumerate(search.bandwidths(search.rungs)):
        noise = math.sqrt(np.median(validator.losses(action, bandwidth)))
        mass = max(validator.neighbours(action, bandwidth), 1) * rows / len(validator.data)
        errors.append(noise * min(steps / math.sqrt(rows), mass**-0.5))
    return min(errors)


def search_problem(
    settings: Settings, order: Canonical, cube: Cube, policy: StateFunction | None = None
) -> KernelModel:
    """The canonical rows to search on, with the settings of a rough fit but no bandwidths yet.

    Only the shape of such a pilot's values matters, so it need not converge.
    """
    most = _MOST_ROWS.get(len(cube.low), _MOST_ROWS_BEYOND) // len(order.data.labels)
    data, cube = thinned(order.data, max(most, 200)), order.cube(cube)
    layout = arrange(data, cube)
    rough = Settings(
        settings.criterion.for_pilot().composed(order.function),
        settings.kernel,
        tol=_PILOT_TOLERANCE * layout.reward_span or settings.tol,
        max_sweeps=_PILOT_SWEEPS,
        memory=settings.memory,
    )
    return KernelModel(rough, data, layout, np.empty(0), policy)


def _searched(settings: Settings, model: KernelModel) -> tuple[Search, KernelFit]:
    """The search, and the fit at its choice; repeated once if that fit has other targets."""
    ladder = Ladder.of(settings, model.layout)
    pilot = replace(model, bandwidths=ladder.bandwidths(ladder.start)).solve()
    fewest, rungs = _fewest(pilot, ladder), None
    for _ in range(2):
        search = Search(Validator(settings, pilot), ladder, fewest, rungs)
        search.run()
        # At the narrowest that may be, no coordinate can narrow alone: the search would be stuck.
        rungs = None if search.starves(search.rungs - 1) else search.rungs
        if not _carries_over(pilot):
            break
        pilot = replace(model, bandwidths=search.bandwidths(search.rungs)).solve()
        moved = (validated_targets(pilot) - search.validator.targets).var(axis=0).mean()
        if moved <= 0.25 * search.losses(search.rungs).mean() + search.validator.resolution:
            break
    return search, pilot


def _fewest(pilot: KernelFit, ladder: Ladder) -> float:
    """The least kernel mass of a typical neighbourhood."""
    # With deterministic moves the targets are as rough as the pilot, and validation would follow
    # that roughness down to the nearest neighbour, where the maximum compares single samples.
    if not _carries_over(pilot) or len(ladder.counts) == 1:
        return 0.0
    return min(_FEWEST * 2.0**ladder.dim, math.sqrt(ladder.counts.mean()))


def _adjustment(search: Search, pilot: KernelFit, narrowed: float) -> int:
    """The change of rungs that minimises the held-out error plus the squared downstream bias.

    The biases are the pilot's, carried over to a search on more rows that `narrowed` its bandwidth.
    """
    least = search.losses(search.rungs).mean()
    if not _carries_over(pilot) or least <= search.validator.resolution:
        return 0
    smoothing, maximum = _downstream_biases(pilot)
    maximum = maximum * math.sqrt(len(pilot.data) / len(search.validator.data))

    def squared_bias(factor: float) -> float:
        width = narrowed * factor
        bias = smoothing * width**2 + maximum * width ** (-search.ladder.dim / 2)
        return float(pilot.criterion.discount**2 * (bias @ bias) / len(pilot.data))

    best, lowest = 0, least + squared_bias(1.0)
    direction = -1 if squared_bias(0.99) < squared_bias(1.0) else 1
    for rungs in direction * np.array([1, 2, 3, 4, 6]):
        factor, error = 2.0 ** (rungs / OCTAVE), search.losses(search.rungs + rungs).mean()
        if error > min(_TOLERATED_LOSS * least, lowest) or search.starves(search.rungs + rungs):
            break
        if error + squared_bias(factor) < lowest:
            best, lowest = int(rungs), error + squared_bias(factor)
    return best


def _carries_over(pilot: KernelFit) -> bool:
    """Whether the targets depend on the fit at all."""
    return pilot.criterion.has_future and pilot.bellman.size > 0


def _downstream_biases(pilot: KernelFit) -> tuple[Floats, Floats]:
    """What smoothing and the maximum add to Ĵ on the successors, along the fit's policy."""
    layout, bellman = pilot.layout, pilot.bellman
    residuals = pilot.targets() - pilot.targets().mean()
    for own, bandwidth in zip(layout.slices, pilot.bandwidths, strict=True):
        sources = layout.sources[own]
        weights = pilot.settings.scheme.weights(sources, sources, bandwidth, Requirements(1e-9))
        residuals[own] -= weights.apply(residuals[own])
    q, greedy = pilot.successor_q(), pilot.given_policy is None
    followed = replace(bellman, policy=q.argmax(axis=0)) if greedy else bellman

    def carried(rewards: Floats, immediate: Floats | None) -> Floats:
        chain = replace(followed, rewards=rewards, immediate=immediate)
        tol = 0.01 * residuals.std() or pilot.tol
        return pilot.criterion.solve(chain, tol=tol, max_sweeps=_BIAS_SWEEPS).values

    if not greedy:
        return carried(-residuals, None), np.zeros(bellman.size)
    gain = np.broadcast_to(_gain_from_noise(pilot, q, residuals), q.shape)
    return carried(-residuals, None), carried(np.zeros(len(residuals)), AT_TIES * gain)


def _gain_from_noise(pilot: KernelFit, q: Floats, residuals: Floats) -> Floats:
    """How much the maximum of `q`, (M, n), rises when as much noise again is added to it."""
    flipped = residuals[:, None] * np.random.default_rng(0).choice((-1, 1), (len(residuals), 4))
    pairs = zip(pilot.bellman.weights, pilot.layout.slices, strict=True)
    noise = np.array([weights.apply(flipped[own]) for weights, own in pairs])
    both_ways = (q[..., None] + noise).max(axis=0) + (q[..., None] - noise).max(axis=0)
    return both_ways.mean(axis=1) / 2 - q.max(axis=0)
