"""The fitted chain on small cells of successors.

Ĵ's error is a kernel average, so it varies little within half a bandwidth. On such cells the fixed
point's linearisation is a small dense system, solved directly at any discount.
"""

import math
from functools import partial

import numpy as np

from kbrl_stats.arrays import Bools, Floats, Ints
from kbrl_stats.estimators.intervals import constants
from kbrl_stats.estimators.intervals.influence.evidence import LocalEvidence
from kbrl_stats.estimators.intervals.influence.windows import (
    Rows,
    kernel_rows,
    quadratic_rows,
    samples_needed,
)

_NEARLY_ONE = 1 - 1e-6  # a discount whose values, less their mean, are the relative values
_OFFSET = 1 / math.pi  # keeps the cells' edges off lattices
_MIXER = 0x2545F4914F6CDD1D  # any large odd number


class Cells:
    """K cells, for M actions.

    Attributes
    ----------
    centres : (K, d) the mean of each cell's successors
    windows : each action's kernel weights at the centres, a little wider than the fit's
    rows : the weights of a local quadratic fit in each window, averaged over the cell
    squared_weights : (M, K) Σk² of the fit's own weights
    transitions : (M, K, K) α times the chance of each next cell
    baseline : (K,) the law under which relative values have mean zero; 0 for other values
    sharpness : (K,) near 1 where arrivals are determined to within a bandwidth, 0 where diffuse
    untried_regions : (M, K) the action was never tried nearby, and more than outliers lie there
    avoided : (M, n) the successor lies in a stretch where the log avoids the action, as do
        enough others that they are not merely at its inexact end
    frontier : (M, K) at most one episode tried it, in a system that can be steered there
    """

    def __init__(self, evidence: LocalEvidence) -> None:
        fit, actions = evidence.fit, range(len(evidence.sources))
        successors, self._slices, dim = fit.layout.successors, fit.layout.slices, fit.layout.dim
        most = min(
            constants.CELLS * len(successors) ** 0.5,
            constants.MOST_CELLS,
            (constants.MOST_TRANSITIONS / len(actions)) ** 0.5,
        )
        islands = _islands(successors, evidence.nearby, most / 2)
        self._cell_of, size = _partition(successors, islands, fit.bandwidths.min(axis=0) / 2, most)
        self._population = np.bincount(self._cell_of)
        self.count = len(self._population)
        self._leads_to = np.r_[self._cell_of, self.count][fit.layout.successor_of]
        self.centres = np.ascontiguousarray(self.means(successors.T).T)

        radii = np.maximum(fit.bandwidths, size * math.sqrt(dim) / 2)  # to a cell's corners
        scatter = self.means((successors - self.centres[self._cell_of]).T ** 2).T
        # These hold `WINDOW` times the samples: any wider blurs what a sharp path meets.
        wider, self.windows, self.rows = constants.WINDOW ** (1 / dim), [], []
        for sources, radius in zip(evidence.sources, radii, strict=True):
            window = kernel_rows(sources, self.centres, wider * radius, samples_needed(sources))
            self.windows.append(window)
            self.rows.append(quadratic_rows(window, sources, self.centres, scatter))
        # For Epanechnikov's kernel, ∫φ² / ∫φ = 4 / (d + 4).
        masses = [np.maximum(weights.mass * (dim + 4) / 4, 1) for weights in fit.bellman.weights]
        self.squared_weights = self.means([1 / mass for mass in masses])

        relative = fit.criterion.has_gain
        self._discount = _NEARLY_ONE if relative else fit.criterion.discount
        self.baseline = relative * self._population / len(successors)
        narrow = partial(kernel_rows, queries=self.centres, least=constants.SAMPLES_PER_TERM)
        self.transitions = np.array(
            [self.onward(a, narrow(evidence.sources[a], radius=radii[a])) for a in actions]
        )
        self.sharpness = self.means([_sharpness(evidence)])[0]

        seen = np.array([evidence.witnesses(action, self.centres) for action in actions])
        self.untried_regions = self._regions(seen == 0)
        self.avoided = fit.avoidance.entered(successors).T
        steerable = self.sharpness @ self._population > constants.STEERABLE * len(successors)
        self.frontier = (seen < 2) & steerable

    def means(self, values: Floats | Bools | list[Floats]) -> Floats:
        """Cell means, (k, K), of k functions on the successors."""
        sums = [np.bincount(self._cell_of, row, self.count) for row in values]
        return np.array(sums) / self._population

    def onward(self, action: int, rows: Rows) -> Floats:
        """α times each row's weight on the samples that lead to each cell, (n, K)."""
        leads_to = self._leads_to[self._slices[action]]
        discounts = np.full(len(leads_to), self._discount)
        return rows.by_group(leads_to, self.count + 1, discounts)[:, :-1]

    def arriving(self, values: Floats) -> Floats:
        """α times the value of the cell that each sample leads to, (N,)."""
        return self._discount * np.r_[values, 0.0][self._leads_to]

    def _regions(self, untried: Bools) -> Bools:
        count, share = constants.REGION_COUNT, constants.REGION_SHARE
        many = untried @ self._population >= max(count / 2, share * self._population.sum())
        return untried & (many[:, None] | (self._population >= count))


def _islands(points: Floats, nearby: Floats, most: float) -> Ints:
    """Labels, at most `most`, that part the points at wide gaps, as between a flag's 0 and 1.

    A cell across such a gap would have its centre where no action was tried.
    """
    labels = np.zeros(len(points), dtype=np.int64)
    for column, radius in zip(
        points.T, nearby.min(0, where=nearby > 0, initial=np.inf), strict=True
    ):
        ordered = np.sort(column)
        if len(edges := ordered[:-1][np.diff(ordered) > 2 * radius]):
            finer = labels * (len(edges) + 1) + edges.searchsorted(column)
            distinct, finer = np.unique(finer, return_inverse=True)
            labels = finer if len(distinct) <= most else labels
    return labels


def _partition(points: Floats, islands: Ints, size: Floats, most: float) -> tuple[Ints, Floats]:
    """Each point's cell in a grid, enlarged until at most `most` are occupied; and their size.

    No cell holds points of two `islands`.
    """
    mixers = np.random.default_rng(0).integers(2**62, size=len(size)) | 1
    mixers[0] = 1
    points = points - (points.min(axis=0) if len(points) else 0)
    while True:
        corners = np.minimum(points / size + _OFFSET, 2.0**62).astype(np.int64)
        occupied, cell_of = np.unique(corners @ mixers + islands * _MIXER, return_inverse=True)
        if len(occupied) <= max(most, 1):
            return cell_of, size
        size = size * max(1.1, (len(occupied) / most) ** (1 / len(size)))


def _sharpness(evidence: LocalEvidence) -> Floats:
    """For each successor, how nearly its sample's nearest neighbour led to the same place.

    It is the correlation of kernel averages at the two places, less what the starts' distance
    explains. At u bandwidths apart that is about exp(−u²/4v), for the kernel's variance v.
    """
    layout, result = evidence.fit.layout, np.zeros(evidence.fit.bellman.size)
    variance = 1 / (layout.dim + 4)
    for action, own in enumerate(layout.slices):
        other, leads_to = evidence.neighbours[action].nearest, layout.successor_of[own]
        live = (leads_to < len(result)) & (leads_to[other] < len(result))
        sources, scale = evidence.sources[action], evidence.fit.bandwidths[action] ** -2
        before = (sources[live] - sources[other[live]]) ** 2 @ scale
        ends = layout.successors[leads_to[live]] - layout.successors[leads_to[other[live]]]
        apart = np.maximum(ends**2 @ scale - before, 0)
        result[leads_to[live]] = np.exp(-apart / (4 * variance))
    return result
