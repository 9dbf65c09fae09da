"""Errors in predicting Bellman targets from other episodes, or from the other rows."""

import math
from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np

from kbrl_stats.arrays import Floats, Ints
from kbrl_stats.estimators.core.bellman import targets as bellman_targets
from kbrl_stats.estimators.core.canonical import episode_codes, shuffled_samples
from kbrl_stats.estimators.core.kernel_fit import KernelFit, KernelModel, Settings
from kbrl_stats.estimators.core.leave_one_out import LeaveOneOut, Neighbours
from kbrl_stats.smoothing.weights import Requirements, Weights

_FOLDS = 5
_DEMAND = Requirements(accuracy=1e-9, products=1, memory=2e8)
_ASKED, _ASKED_SHARE = 6000, 0.06  # rows of a larger sample that are predicted, and more of them


def validated_targets(pilot: KernelFit, larger: KernelModel | None = None) -> Floats:
    """The pilot's targets, or those that its values give a larger sample: (N, times).

    A finite horizon gives its first, middle and last stage.
    """
    criterion = pilot.criterion
    if larger is None:
        return np.column_stack([pilot.targets(t) for t in criterion.typical_times()])
    layout, columns = larger.layout, []
    for t in criterion.typical_times():
        if (later := criterion.later_times(t)) and len(layout.successors):
            values = pilot.value(larger.successor_states(), later[-1])
        elif (last := criterion.last_values(larger.successor_states)) is not None:
            values = last
        else:
            values = np.empty(0)
        columns.append(
            bellman_targets(layout.rewards, layout.successor_of, criterion.discount, values)
        )
    return np.column_stack(columns)


class Validator:
    """Squared held-out errors of some settings' weights, on the targets of a canonical pilot.

    Every sample of the pilot is predicted. Given a `larger` sample, only some of its rows are,
    each from nearly all the rest. `slices` says where each action's errors stand.
    """

    def __init__(
        self, settings: Settings, pilot: KernelFit, larger: KernelModel | None = None
    ) -> None:
        model, targets = larger or pilot, validated_targets(pilot, larger)
        self.data, self.layout, self.targets = model.data, model.layout, targets - targets.mean(0)
        self._scheme, self._by_kernel = settings.scheme, settings.weights == "kernel"
        self._peak = float(settings.kernel(np.zeros(1))[0])
        episodes, places = episode_codes(self.data, self.layout), shuffled_samples(self.layout)
        most = len(places)
        if larger is not None:
            most = math.ceil((_ASKED + _ASKED_SHARE * most) / len(self.layout.slices))
        self._places = places.argsort()
        plans = [self._assign(own, episodes, most) for own in self.layout.slices]
        self._folds, self._asked = zip(*plans, strict=True)
        self.slices = [
            slice(*pair) for pair in pairwise(accumulate(map(len, self._asked), initial=0))
        ]
        pairs = zip(self.layout.slices, self._asked, strict=True)
        asked = np.concatenate([own.start + rows for own, rows in pairs])
        self._episodes = None if episodes is None else episodes[asked]
        self._known: dict[tuple[float, ...], tuple[Floats, float]] = {}
        self._neighbours = [
            Neighbours(self.layout.sources[own], self._places[own]) for own in self.layout.slices
        ]
        #: Mean squared errors below this are rounding.
        self.resolution = (1e-10 * float(np.abs(targets).max())) ** 2

    def losses(self, action: int, bandwidth: Floats) -> Floats:
        """The squared error of each of the action's predicted samples; zero if it has no others."""
        return self._held_out(action, bandwidth)[0]

    def all_losses(self, bandwidths: Floats) -> Floats:
        """Every predicted sample's squared error, for (M, k) bandwidths."""
        return np.concatenate([self.losses(*pair) for pair in enumerate(bandwidths)])

    def neighbours(self, action: int, bandwidth: Floats) -> float:
        """The median kernel mass behind a held-out prediction, in samples."""
        return self._held_out(action, bandwidth)[1]

    def standard_error(self, values: Floats, samples: slice = slice(None)) -> float:
        """Of the mean of one value per sample, with episodes kept together."""
        centred = values - values.mean()
        total = centred @ centred
        if self._episodes is not None:
            sums = np.bincount(self._episodes[samples], centred)
            total = max(total, sums @ sums)
        return float(np.sqrt(total) / len(values))

    def training_share(self, action: int) -> float:
        """The share of the action's samples that a held-out prediction rests on."""
        folds, asked = self._folds[action], self._asked[action]
        return (
            1.0
            if folds is None
            else 1 - float(np.bincount(folds)[folds[asked]].mean() / len(folds))
        )

    def _assign(self, own: slice, episodes: Ints | None, most: int) -> tuple[Ints | None, Ints]:
        """Each sample's fold, or None if rows are left out one at a time; and those to predict."""
        units = places = self._places[own] - own.start
        if episodes is not None and np.ptp(episodes[own]):
            units = np.unique(episodes[own], return_inverse=True)[1]
        elif len(places) == 1 or (self._by_kernel and len(places) <= most):
            return None, np.arange(len(places))
        folds = units % max(_FOLDS, len(places) // most)
        return folds, np.sort((folds * len(places) + places).argsort()[:most])

    def _held_out(self, action: int, bandwidth: Floats) -> tuple[Floats, float]:
        key = (action, *bandwidth.tolist())
        if key not in self._known:
            errors, mass = self._errors(action, bandwidth)
            middle = np.partition(mass, len(mass) // 2)[len(mass) // 2]
            self._known[key] = ((errors**2).mean(axis=1), float(middle / (self._peak or 1.0)))
        return self._known[key]

    def _errors(self, action: int, bandwidth: Floats) -> tuple[Floats, Floats]:
        own, folds = self.layout.slices[action], self._folds[action]
        sources, targets = self.layout.sources[own], self.targets[own]
        if len(sources) == 1:
            return np.zeros_like(targets), np.zeros(1)
        if folds is None:
            weights = self._weights(sources, targets, sources, bandwidth)
            left_out = LeaveOneOut(weights, self._peak, self._neighbours[action])
            return left_out.residuals(targets), weights.mass - self._peak
        asked = self._asked[action]
        errors, mass = targets[asked], np.empty(len(asked))
        for fold in np.unique(folds[asked]):
            held, rest = folds[asked] == fold, np.flatnonzero(folds != fold)
            known, queries = targets.take(rest, axis=0), sources.take(asked[held], axis=0)
            weights = self._weights(sources.take(rest, axis=0), known, queries, bandwidth)
            errors[held] -= weights.apply(known)
            mass[held] = weights.mass
        return errors, mass

    def _weights(
        self, sources: Floats, targets: Floats, queries: Floats, bandwidth: Floats
    ) -> Weights:
        requirements = replace(_DEMAND, first=targets[:, 0])
        return self._scheme.weights(sources, queries, bandwidth, requirements)
