"""The bandwidths that a search may try: quarter octaves, which rounding cannot move."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kbrl_stats.arrays import Floats, Ints
from kbrl_stats.estimators.core.kernel_fit import Settings
from kbrl_stats.estimators.core.layout import Layout
from kbrl_stats.estimators.core.scale import Sites
from kbrl_stats.smoothing.kernels import Kernel

OCTAVE = 4  # rungs
_NEVER = -(2**20)  # a rung below all
_REPEATS = 10  # rows to a value, from which a coordinate counts as discrete


@dataclass(frozen=True, eq=False)
class Ladder:
    """Bandwidths of unit·2^(rung/4), with a rung for each of the d coordinates that are kept.

    Attributes
    ----------
    unit : (d,) each coordinate's spread within its sites
    leaps : (d,) the rungs from that to its spread with far values included: only validation can
        tell at which scale targets vary
    step : (d,) the least gap between a discrete coordinate's levels, or else 0. A kernel that ends
        within it keeps them apart, so all such bandwidths are one: half the step.
    coordinate_of : (k,) the coordinate of each of the cube's axes
    counts : (M,) each action's samples
    """

    unit: Floats
    leaps: Ints
    step: Floats
    coordinate_of: Ints
    counts: Ints

    @classmethod
    def of(cls, settings: Settings, layout: Layout) -> "Ladder":
        axes = layout.cube.columns
        _, first, coordinate_of = np.unique(axes, return_index=True, return_inverse=True)
        columns, categorical = layout.sources_in_place.T[first], np.bincount(coordinate_of) > 1
        spreads = np.array([Sites.of(column).spread for column in columns])
        overall = np.sqrt(12) * columns.std(axis=1)
        spreads, overall = (np.where(spreads > 1e-9, each, 1.0) for each in (spreads, overall))
        leaps = OCTAVE * np.round(np.log2(overall / spreads)).clip(min=0).astype(int)
        # Any two categories lie 1 apart, as the values of a fair coin do.
        unit = np.where(categorical, math.sqrt(3), spreads) / kernel_width(settings.kernel)
        step = np.where(categorical, 1.0, [_step(column) for column in columns])
        ends = settings.weights == "kernel" and bool(settings.kernel.polynomial)
        counts = np.array([own.stop - own.start for own in layout.slices])
        return cls(unit, leaps * ~categorical, step * ends, coordinate_of, counts)

    def for_counts(self, counts: Ints) -> "Ladder":
        return replace(self, counts=counts)

    @property
    def dim(self) -> int:
        return len(self.unit)

    @property
    def start(self) -> Ints:
        """The rungs to start from, (M, d). Rare actions start wider, by whole octaves."""
        octaves = np.round(np.log2(self.counts.max() / self.counts) / (self.dim + 3) - 1e-9)
        return self._usual + OCTAVE * octaves.astype(int)[:, None].repeat(self.dim, axis=1)

    @property
    def narrowest(self) -> int:
        lowest = math.floor(OCTAVE * math.log2(0.25 * self.counts.mean() ** (-1 / self.dim)))
        return min(lowest, self._usual)

    @cached_property
    def apart(self) -> Ints:
        """The highest rung that keeps each coordinate's levels apart, (d,)."""
        rungs = np.floor(OCTAVE * np.log2(np.maximum(self.step, 1e-300) / self.unit) - 1e-6)
        return np.where(self.step > 0, rungs, _NEVER).astype(int)

    def shifts(self, trained: Floats, counts: Ints) -> Floats:
        """The rungs, (M, 1), from each action's `trained` samples to its `counts`.

        They are equal unless an octave apart.
        """
        # A boundary or a kink gives a squared bias of order b³, against a variance of 1/(m·b^d).
        common = math.log2(trained.sum() / counts.sum()) / (self.dim + 3)
        own = np.log2(trained / counts) / (self.dim + 3)
        return OCTAVE * (common + np.round(own - common))[:, None]

    def bandwidths(self, rungs: Ints | Floats) -> Floats:
        """From (…, d) rungs to (…, k) bandwidths."""
        widths = self.unit * 2.0 ** (rungs / OCTAVE)
        return np.where(widths < self.step, self.step / 2, widths)[..., self.coordinate_of]

    def typical(self, rungs: Floats) -> float:
        """The geometric mean of one action's bandwidths, as if levels did not bound them."""
        return float(np.exp(np.log(self.unit).mean()) * 2.0 ** (rungs.mean() / OCTAVE))

    @property
    def _usual(self) -> int:
        return round(OCTAVE * math.log2(0.5 * self.counts.mean() ** (-1 / (self.dim + 3))))


def kernel_width(kernel: Kernel) -> float:
    """The kernel's standard deviation on a line, over that of Epanechnikov's."""
    z = (np.arange(1000) + 0.5) / 1000 * min(kernel.reach(1e-6), 20.0)
    heights = kernel(z)
    return math.sqrt(5 * (heights @ z**2) / heights.sum()) if heights.any() else 1.0


def _step(column: Floats) -> float:
    levels = np.unique(column)
    return float(np.diff(levels).min()) if 1 < len(levels) <= len(column) / _REPEATS else 0.0
