"""Corrected estimates of Q* at any states, from one analysis of a fit's data."""

from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from kbrl_stats.arrays import Floats
from kbrl_stats.estimators.intervals import constants
from kbrl_stats.estimators.intervals.influence.chain import Cells
from kbrl_stats.estimators.intervals.influence.downstream import Outlook, outlook
from kbrl_stats.estimators.intervals.influence.estimates import Estimates, joined
from kbrl_stats.estimators.intervals.influence.evidence import LocalEvidence, Residuals
from kbrl_stats.estimators.intervals.influence.windows import (
    batch_size,
    curvature_rows,
    kernel_rows,
    quadratic_rows,
    samples_needed,
)
from kbrl_stats.estimators.intervals.persistence import scarcity


class Inference:
    """What every interval from one default fit shares. States and actions are canonical."""

    def __init__(self, evidence: LocalEvidence, cells: Cells) -> None:
        self.evidence, self.cells = evidence, cells
        self.outlook = lru_cache(maxsize=2)(partial(outlook, self.evidence, self.cells))
        self.residuals = lru_cache(maxsize=1)(self.evidence.residuals)

    def estimates(self, action: int, states: Floats, t: int, ahead: Outlook) -> Estimates:
        """Of one action's values, (n,)."""
        points, (level, residuals) = self.evidence.fit.layout.cube.map(states), self.residuals(t)
        own = residuals[action]
        plain = self.evidence.weights(action, points).apply(own.targets)
        size = batch_size(len(own.targets))
        parts = (slice(start, start + size) for start in range(0, len(points), size))
        found = joined(self._local(action, points[p], plain[p], own, ahead) for p in parts)
        errors = np.concatenate([each.held_out for each in residuals])
        shared = scarcity(self.evidence.fit, errors, np.ones(len(errors)))
        return replace(found, centre=found.centre + level, scarcity=found.scarcity.clip(min=shared))

    def _local(
        self, action: int, points: Floats, plain: Floats, residuals: Residuals, ahead: Outlook
    ) -> Estimates:
        evidence, cells, sources = self.evidence, self.cells, self.evidence.sources[action]
        untried = evidence.witnesses(action, points) == 0
        # Those get no limits, so any point with a small window will do.
        points = np.where(untried[:, None], sources[0], points)
        radii = constants.WINDOW * evidence.fit.bandwidths[action]
        window = kernel_rows(sources, points, radii, samples_needed(sources))
        rows = quadratic_rows(window, sources, points)
        first_step = np.where(untried, plain, rows @ residuals.targets)
        carried = cells.onward(action, rows) - cells.baseline
        seen, unseen, samples = residuals.variances(window, rows)
        return Estimates(
            centre=first_step + carried @ (ahead.correction - ahead.maximum) * ~untried,
            local_correction=first_step - plain,
            kink=_kink_bias(sources, points, radii, residuals.targets),
            influence=evidence.influence(action, rows, residuals.held_out)
            + carried @ ahead.influence,
            onward=cells.onward(action, window) - cells.baseline,
            variance=seen + unseen,
            unseen=unseen,
            scarcity=1 / np.maximum(samples - 1, 1),
            untried=untried,
        )


def _kink_bias(sources: Floats, points: Floats, radii: Floats, targets: Floats) -> Floats:
    """What a local quadratic would miss, were all the curvature around a point one kink at it.

    The curvature comes from a wider window, so that the noise that hides a kink does not hide it.
    """
    wider = 2 ** min(1, 2 / points.shape[1])
    window = kernel_rows(sources, points, wider * radii, 2 * samples_needed(sources))
    return constants.KINK / wider * (curvature_rows(window, sources, points) @ targets)
