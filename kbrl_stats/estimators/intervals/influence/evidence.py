"""What the samples say: residuals, independent groups, and where actions were tried."""

from copy import copy
from dataclasses import dataclass

import numpy as np

from kbrl_stats.arrays import Floats, Ints
from kbrl_stats.estimators.core.canonical import episode_codes, shuffled_samples
from kbrl_stats.estimators.core.kernel_fit import KernelFit
from kbrl_stats.estimators.core.leave_one_out import LeaveOneOut, Neighbours
from kbrl_stats.estimators.core.support import witnesses
from kbrl_stats.estimators.intervals import constants
from kbrl_stats.estimators.intervals.influence.windows import Rows
from kbrl_stats.smoothing.weights import Requirements, Weights

_ACCURACY = 1e-7  # of weights; leaving a row out magnifies their error


@dataclass(frozen=True, eq=False)
class Residuals:
    """One action's targets Υ less a common level, and Υ − Q̂ without and with its own row in Q̂."""

    targets: Floats
    held_out: Floats
    fitted: Floats

    def variances(self, window: Rows, rows: Rows) -> tuple[Floats, Floats, Floats]:
        """For each row: the variance its residuals show, what they may miss, and their number.

        The window's residuals are pooled, with one more as large as those that dominate the
        action's variance, in case the window lacks a rare outcome.
        """
        squares, ones, squared = self.held_out**2, np.ones(len(self.held_out)), rows.squared()
        dominant = squares @ squares / max(squares.sum(), 1e-300)
        dominant = min(dominant, constants.RAREST * squares.mean())
        samples, seen = 1 / (window.squared() @ ones), squared @ squares
        pooled = (samples * (window @ squares) + dominant) / (samples + 1)
        return seen, np.maximum((squared @ ones) * pooled - seen, 0), samples


class LocalEvidence:
    """The samples of a default fit, action by action. Those within `nearby` count as tries.

    An influence has `row_groups` columns for groups of rows, then `episode_groups` for episodes.
    """

    def __init__(self, fit: KernelFit, nearby: Floats) -> None:
        self.fit, self.nearby, layout = fit, nearby, fit.layout
        self.sources = [layout.sources[own] for own in layout.slices]
        places = np.empty(len(fit.data), dtype=np.int64)
        places[shuffled_samples(layout)] = np.arange(len(places))
        episodes = episode_codes(fit.data, layout)
        self.row_groups = min(len(places), constants.GROUPS)
        self.episode_groups = (
            0 if episodes is None else min(int(episodes.max()) + 1, constants.GROUPS)
        )
        self._groups: list[tuple[Ints, int]] = [(places % constants.GROUPS, self.row_groups)]
        if episodes is not None:
            self._groups.append((episodes % constants.GROUPS, self.episode_groups))
        many = episodes is not None and self.episode_groups >= constants.MANY_EPISODES
        self._labels = episodes if many and episodes is not None else places
        self.neighbours = [Neighbours(layout.sources[own], places[own]) for own in layout.slices]
        self._left_out = [self._leaving_out(action) for action in range(len(self.sources))]

    def with_values_of(self, fit: KernelFit) -> "LocalEvidence":
        """For another solution on the same weights, which changes only the residuals."""
        other = copy(self)
        other.fit = fit
        return other

    def residuals(self, t: int) -> tuple[float, list[Residuals]]:
        """The targets' mean at time t, and each action's residuals."""
        targets = self.fit.targets(t)
        level, result = float(targets.mean()), []
        for own, left_out in zip(self.fit.layout.slices, self._left_out, strict=True):
            held_out = left_out.residuals(centred := targets[own] - level)
            result.append(Residuals(centred, held_out, held_out * left_out.others))
        return level, result

    def influence(self, action: int, rows: Rows, residuals: Floats) -> Floats:
        """Each group's contribution to the error of each row's weighted mean."""
        own = self.fit.layout.slices[action]
        return np.hstack([rows.by_group(g[own], count, residuals) for g, count in self._groups])

    def witnesses(self, action: int, points: Floats) -> Ints:
        """Whether none (0), one (1) or several (2) episodes tried the action near each point.

        Rows stand for episodes if there are few.
        """
        labels = self._labels[self.fit.layout.slices[action]]
        return witnesses(self.sources[action], labels, points, self.nearby[action], 2)

    def weights(self, action: int, points: Floats, products: int = 1) -> Weights:
        """The fit's weights for one action, at points of the cube."""
        fit, sources = self.fit, self.sources[action]
        requirements = Requirements(_ACCURACY, products, fit.settings.memory / len(self.sources))
        return fit.settings.scheme.weights(sources, points, fit.bandwidths[action], requirements)

    def _leaving_out(self, action: int) -> LeaveOneOut:
        products = 1 if self.fit.criterion.stationary else self.fit.criterion.typical_sweeps
        weights = self.weights(action, self.sources[action], products)
        return LeaveOneOut(weights, 1.0, self.neighbours[action])
