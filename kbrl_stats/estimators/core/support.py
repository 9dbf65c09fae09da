"""Where there are data: the kernel's mass at a state, and whether an action was tried near it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from kbrl_stats.arrays import Bools, Floats, Ints
from kbrl_stats.estimators.core.layout import Layout
from kbrl_stats.estimators.core.scale import Sites
from kbrl_stats.smoothing.compiled import compiled
from kbrl_stats.smoothing.kernels import Kernel, log_ball_volume
from kbrl_stats.smoothing.rows import count_below
from kbrl_stats.smoothing.weights import Weights

_LEAST_MASS = 0.01  # for a kernel with no rim: one sample's, three Gaussian bandwidths away
_NEARBY = 0.1  # of the range: the most that a wide bandwidth counts as nearby
_CORNER_SAMPLES = 11  # expected nearby at a corner, were the action's samples uniform


@dataclass(frozen=True, eq=False)
class Support:
    """How much data lies near some states, each (n, M).

    `mass` is Σφ(z), in samples at the state itself. Where `supported` is False the value is that
    of the nearest samples, however far they are.
    """

    mass: Floats
    supported: Bools

    @classmethod
    def of(cls, weights: Iterable[Weights], kernel: Kernel) -> "Support":
        masses, empties = zip(*((w.mass, w.empty) for w in weights), strict=True)
        mass, supported = np.column_stack(masses), ~np.column_stack(empties)
        if not kernel.polynomial:
            supported &= mass >= _LEAST_MASS * kernel(np.zeros(1))[0]
        return cls(mass, supported)


def nearby_radii(layout: Layout, bandwidths: Floats) -> Floats:
    """How near a state an action's sample must be to count as a try there, (M, k).

    It is the bandwidth, but not so narrow that chance leaves gaps, nor so wide as to span them.
    A try in another category is none. An action's only sample shows nothing of its noise, so its
    radii are zero.
    """
    counts = np.array([[own.stop - own.start] for own in layout.slices])
    columns = layout.cube.columns
    axes = np.bincount(columns)
    categorical = axes[columns] > 1
    dim, combinations = max((~categorical).sum(), 1), axes[axes > 1].prod(dtype=np.float64)
    ranges = np.maximum([Sites.of(column).extent for column in layout.sources_in_place.T], 1e-9)
    by_chance = 2 * np.exp(
        (np.log(_CORNER_SAMPLES * combinations / counts) - log_ball_volume(dim)) / dim
    )
    least = np.minimum(by_chance, 0.25 * math.sqrt(dim)) * ranges
    radii = np.maximum(least, np.minimum(bandwidths, _NEARBY * ranges))
    return np.where(categorical, 0.5, radii) * (counts > 1)


def overshoot(states: Floats, logged: Floats) -> Floats:
    """How far each coordinate lies beyond what is nearby the `logged` ones, as a share up to 1."""
    low, high = logged.min(axis=0), logged.max(axis=0)
    beyond = np.maximum(low - states, states - high).clip(min=0)
    span = np.maximum(high - low, np.finfo(float).tiny)
    return (np.minimum(beyond, (1 + _NEARBY) * span) / span - _NEARBY).clip(min=0)


def sampled_near(layout: Layout, points: Floats, radii: Floats) -> Bools:
    """Whether each action has a sample within its radii of each point of the cube, (n, M)."""
    same = np.zeros(len(layout.sources), dtype=np.int64)
    pairs = zip(layout.slices, radii, strict=True)
    counts = [witnesses(layout.sources[own], same, points, radius, 1) for own, radius in pairs]
    return np.column_stack(counts) > 0


@compiled
def witnesses(sources: Floats, labels: Ints, queries: Floats, radius: Floats, enough: int) -> Ints:
    """How many distinct labels, up to `enough` ≤ 2, lie within `radius` of each query."""
    counts, scale = np.zeros(len(queries), dtype=np.int64), 1 / radius
    for i in range(len(queries) if radius[0] else 0):
        query, seen = queries[i], -1
        start, stop = slab(sources, query, radius[0])
        for s in range(start, stop):
            if labels[s] != seen and squared_distance(sources, s, query, scale) <= 1:
                seen, counts[i] = labels[s], counts[i] + 1
                if counts[i] == enough:
                    break
    return counts


@compiled
def squared_distance(sources: Floats, sample: int, query: Floats, scale: Floats) -> float:
    total = 0.0
    for axis in range(len(scale)):
        total += ((sources[sample, axis] - query[axis]) * scale[axis]) ** 2
    return total


@compiled
def slab(sources: Floats, query: Floats, reach: float) -> tuple[int, int]:
    """The range of the samples, sorted by first coordinate, that are in reach along it."""
    first = sources[:, 0]
    stop = count_below(first, np.nextafter(query[0] + reach, np.inf))
    return count_below(first, query[0] - reach), stop
