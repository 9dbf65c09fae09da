"""Explicit Epanechnikov windows about a few points. Samples are sorted by first coordinate."""

from dataclasses import dataclass

import numpy as np

from kbrl_stats.arrays import Floats, Ints
from kbrl_stats.estimators.core.support import slab, squared_distance
from kbrl_stats.estimators.intervals import constants
from kbrl_stats.smoothing.compiled import compiled
from kbrl_stats.smoothing.stored import sparse_product

_GROWTH = 1.2  # of a window that holds too few samples


@dataclass(frozen=True, eq=False)
class Rows:
    """A sparse (n, m) matrix: row i has `weights` on `samples`, from starts[i] to starts[i + 1]."""

    starts: Ints
    samples: Ints
    weights: Floats

    def __matmul__(self, values: Floats) -> Floats:
        return sparse_product(self.starts, self.samples, self.weights, values)

    def with_weights(self, weights: Floats) -> "Rows":
        return Rows(self.starts, self.samples, weights)

    def squared(self) -> "Rows":
        return self.with_weights(self.weights**2)

    def by_group(self, groups: Ints, count: int, values: Floats) -> Floats:
        """Each row's weights times `values`, summed within each group of samples: (n, count)."""
        return _by_group(self.starts, self.samples, self.weights, groups, count, values)


def batch_size(samples: int) -> int:
    return max(1, constants.MOST_WEIGHTS // samples)


def samples_needed(sources: Floats) -> int:
    """By a local quadratic."""
    return constants.SAMPLES_PER_TERM * (1 + 2 * sources.shape[1])


def kernel_rows(sources: Floats, queries: Floats, radius: Floats, least: int) -> Rows:
    """Normalised weights for a radius (d,), widened to hold `least` samples, or all."""
    size, least = batch_size(len(sources)), min(least, len(sources))
    parts = [
        _windows(sources, queries[start : start + size], 1 / radius, least)
        for start in range(0, max(len(queries), 1), size)
    ]
    counts, samples, weights = (
        parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
    )
    return Rows(np.r_[0, counts.cumsum()], samples, weights)


def quadratic_rows(
    window: Rows, sources: Floats, queries: Floats, scatter: Floats | float = 0.0
) -> Rows:
    """The weights of a local fit of 1, x_j and x_j², which has no bias of order b or b².

    With `scatter`, (n, d), the fit is averaged over points with those variances about each query.
    """
    return _fitted(window, sources, queries, scatter, less_linear=False)


def curvature_rows(window: Rows, sources: Floats, queries: Floats) -> Rows:
    """The weights of what the terms x_j² add to a local linear fit."""
    return _fitted(window, sources, queries, 0.0, less_linear=True)


def _fitted(
    window: Rows, sources: Floats, queries: Floats, scatter: Floats | float, less_linear: bool
) -> Rows:
    places = sources, queries, np.full(queries.shape, scatter)
    weights = _quadratic(*vars(window).values(), *places, constants.RIDGE, less_linear)
    return window.with_weights(weights)


@compiled
def _windows(
    sources: Floats, queries: Floats, scale: Floats, least: int
) -> tuple[Ints, Ints, Floats]:
    counts = np.zeros(len(queries), dtype=np.int64)
    samples = np.empty(len(queries) * len(sources), dtype=np.int32)
    weights, used = np.empty(len(samples)), 0
    for i in range(len(queries)):
        query, stretch, end = queries[i], 1.0, used
        while end - used < least:
            end, shrink = used, 1 / stretch**2
            start, stop = slab(sources, query, stretch / scale[0])
            for s in range(start, stop):
                height = 1 - shrink * squared_distance(sources, s, query, scale)
                samples[end], weights[end] = s, height
                end += height > 1e-6
            stretch *= _GROWTH
        total = 0.0  # loops compile several times faster than array expressions
        for k in range(used, end):
            total += weights[k]
        for k in range(used, end):
            weights[k] /= total
        counts[i], used = end - used, end
    return counts, samples[:used].copy(), weights[:used].copy()


@compiled
def _quadratic(
    starts: Ints,
    samples: Ints,
    weights: Floats,
    sources: Floats,
    queries: Floats,
    scatter: Floats,
    ridge: float,
    less_linear: bool,
) -> Floats:
    dim, result = sources.shape[1], np.zeros(len(weights))
    wanted = np.zeros(1 + 2 * dim)  # the terms' means where the fit is read
    wanted[0] = 1.0
    for i in range(len(queries)):
        near, kernel = samples[starts[i] : starts[i + 1]], weights[starts[i] : starts[i + 1]]
        terms = np.ones((1 + 2 * dim, len(near)))
        for axis in range(dim):
            linear, square, spread = terms[1 + axis], terms[1 + dim + axis], 0.0
            for k in range(len(near)):
                linear[k] = sources[near[k], axis] - queries[i, axis]
                spread += kernel[k] * linear[k] ** 2
            unit = 1 / np.sqrt(5 * spread) if spread > 1e-20 else 0.0
            wanted[1 + dim + axis] = scatter[i, axis] * unit**2
            for k in range(len(near)):
                linear[k] *= unit
                square[k] = linear[k] ** 2
        gram, row = _gram(terms, kernel, ridge), result[starts[i] : starts[i + 1]]
        coefficients = _solved(gram, wanted, 1 + dim if less_linear else 0)
        for j in range(len(terms)):
            for k in range(len(near)):
                row[k] += coefficients[j] * terms[j, k] * kernel[k]
    return result


@compiled
def _solved(gram: Floats, right: Floats, less: int) -> Floats:
    """gram⁻¹·right, less the same for the first few terms alone. It overwrites `gram`.

    Elimination solves every leading block on its way, and compiles far faster than np.linalg.
    """
    size, result = len(right), np.empty(len(right))
    for k in range(size):
        result[k] = right[k]
    for k in range(size):
        for row in range(k + 1, size):
            factor = gram[row, k] / gram[k, k]
            result[row] -= factor * result[k]
            for column in range(k + 1, size):
                gram[row, column] -= factor * gram[k, column]
    for k in range(size - 1, -1, -1):
        rest = result[k] if k >= less else 0.0
        for column in range(k + 1, size):
            rest -= gram[k, column] * result[column]
        result[k] = rest / gram[k, k]
    return result


@compiled
def _gram(terms: Floats, kernel: Floats, ridge: float) -> Floats:
    gram = np.empty((len(terms), len(terms)))
    for j in range(len(terms)):
        for other in range(j + 1):
            total = 0.0
            for k in range(len(kernel)):
                total += kernel[k] * terms[j, k] * terms[other, k]
            gram[j, other] = gram[other, j] = total
        gram[j, j] += (j > 0) * ridge / len(kernel)
    return gram


@compiled
def _by_group(
    starts: Ints, samples: Ints, weights: Floats, groups: Ints, count: int, values: Floats
) -> Floats:
    result = np.zeros((len(starts) - 1, count))
    for i in range(len(result)):
        row = result[i]
        for k in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
            sample = np.uint32(samples[k])
            row[np.uint32(groups[sample])] += weights[k] * values[sample]
    return result
