"""Polynomial kernels in one dimension: exact products in linear time.

A query's window is a run of the sorted samples, and its weighted sum is a combination of that
run's moments. Queries whose windows share a sample form a group, and moments are accumulated
outwards from that pivot and about it. So no sum holds a sample from outside its window, which is
what makes global prefix sums cancel.
"""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import Polynomial

from kbrl_stats.arrays import Floats, Ints
from kbrl_stats.smoothing.compiled import compiled, compiled_helper
from kbrl_stats.smoothing.fast import HARMLESS_CANCELLATION, FastWeights
from kbrl_stats.smoothing.kernels import Kernel
from kbrl_stats.smoothing.weights import EPSILON

#: One zero per moment. A tuple's length is known to the compiler, which unrolls the loops.
Terms = tuple[int, ...]
_BLOCK = 32  # queries


class _Piece(NamedTuple):
    """The part of every window over which the kernel is one polynomial."""

    starts: Ints  # (n,) each window's first sample
    stops: Ints  # (n,) one past its last
    groups: Ints  # (groups, 3): first query, one past the last, pivot
    coefficients: Floats  # (n, terms): the weight, in powers of (x_s − pivot)/b


class WindowWeights(FastWeights):
    """Equation (4) for sorted `sources` and `queries`, both flat.

    With `central`, pivots lie amid their windows' samples: slower, but sound where a dense
    cluster sits at a window's rim.
    """

    def __init__(
        self,
        kernel: Kernel,
        sources: Floats,
        queries: Floats,
        scale: Floats,
        accuracy: float,
        central: bool = False,
    ) -> None:
        self.shape = (len(queries), len(sources))
        self._common = (sources, float(scale[0]), (0,) * len(kernel.polynomial))
        radius = kernel.radius(scale)
        self.mass, size = np.zeros(len(queries)), np.zeros(len(queries))
        pieces = []
        for low, high, at_rims in _sides(kernel.polynomial):
            ends = np.empty((2, len(queries)), dtype=np.uint32)
            for ranks, offset in zip(ends, (low * radius, high * radius), strict=True):
                _rank(sources, queries, self._common[1], offset, ranks)
            starts, stops = ends
            groups = _groups(starts, stops, len(sources), central)
            piece = _Piece(starts, stops, groups, np.zeros((len(queries), at_rims.shape[1])))
            _expand(*self._common, *piece, queries, at_rims, np.ones(len(sources)), self.mass, size)
            pieces.append(piece)
        self.failed, self.error = _judge(self.mass, size, accuracy)
        self.empty = np.zeros(len(queries), dtype=bool)
        for piece in pieces:
            _scale_rows(piece.coefficients, size, self._common[2])
        self._arguments = [(*self._common, *piece) for piece in pieces]

    def _forward(self, values: Floats) -> Floats:
        result = np.zeros(self.shape[0])
        for arguments in self._arguments:
            _add_product(*arguments, values, result)
        return result

    def _backward(self, values: Floats) -> Floats:
        result = np.zeros(self.shape[1])
        for arguments in self._arguments:
            _add_transposed(*arguments, values, result)
        return result


@cache
def _sides(polynomial: tuple[float, ...]) -> list[tuple[float, float, Floats]]:
    """Ranges of signed z with one polynomial each, and that polynomial about z = −1 and z = 1."""

    def at_rims(signed: Polynomial) -> Floats:
        return np.array([signed(Polynomial([rim, 1])).coef for rim in (-1, 1)])

    right = Polynomial(polynomial)
    if not any(polynomial[1::2]):
        return [(-1.0, 1.0, at_rims(right))]
    return [(-1.0, 0.0, at_rims(right(Polynomial([0, -1])))), (0.0, 1.0, at_rims(right))]


@compiled_helper
def _rank(sources: Floats, queries: Floats, scale: float, offset: float, ranks: Ints) -> None:
    """How many samples have signed z below `offset`.

    A plain merge waits for each comparison. So where queries are many, each sample is compared with
    a whole block of them at once.
    """
    s, size = np.uint64(0), _BLOCK if 4 * len(queries) > len(sources) else 1
    for first in range(0, len(queries), size):
        block, counts = queries[first : first + size], ranks[first : first + size]
        while s < len(sources) and (sources[s] - block[0]) * scale < offset:
            s += np.uint64(1)
        counts[:] = s
        while s < len(sources) and (sources[s] - block[-1]) * scale < offset:
            sample = sources[s]
            for i in range(len(block)):
                counts[i] += (sample - block[i]) * scale < offset
            s += np.uint64(1)


@compiled
def _groups(starts: Ints, stops: Ints, samples: int, central: bool) -> Ints:
    groups = np.empty((min(len(starts), samples), 3), dtype=np.int64)
    count, i = 0, 0
    while i < len(starts):
        first = i
        i += 1
        if starts[first] < stops[first]:
            last = np.int64(stops[first]) - 1
            pivot = (starts[first] + last) // 2 if central else last
            while i < len(starts) and starts[i] <= pivot:
                i += 1
            groups[count, 0], groups[count, 1], groups[count, 2] = first, i, pivot
            count += 1
    return groups[:count]


@compiled_helper
def _group(starts: Ints, stops: Ints, groups: Ints, group: int) -> tuple[Any, ...]:
    """A group's queries, from `first` up to `last`, and its samples: `base`, `pivot` and `end`."""
    first, last, pivot = groups[group, 0], groups[group, 1], groups[group, 2]
    return first, last, np.int64(starts[first]), pivot, np.int64(stops[last - 1])


@compiled
def _new_table(starts: Ints, stops: Ints, groups: Ints, terms: Terms) -> Floats:
    longest = np.int64(0)
    for group in range(len(groups)):
        _, _, base, _, end = _group(starts, stops, groups, group)
        longest = max(longest, end - base)
    return np.empty((longest + 1) * len(terms))


@compiled_helper
def _accumulate(
    sources: Floats, scale: float, terms: Terms, values: Floats, pivot: int, table: Floats
) -> None:
    """Row j of the table: the moments of the samples between boundary j and the pivot."""
    size = len(terms)
    centre = sources[pivot]
    for k in range(size):
        table[pivot * size + k] = 0.0
    for rightwards in (1, 0):
        m0 = m1 = m2 = m3 = m4 = 0.0
        direction = 2 * rightwards - 1
        for step in range(len(sources) - pivot if rightwards else pivot):
            s = np.uint64(pivot - 1 + rightwards + direction * step)
            u, v = (sources[s] - centre) * scale, values[s]
            m0, m1, m2 = m0 + v, m1 + v * u, m2 + v * u * u
            m3, m4 = m3 + v * u * (u * u), m4 + v * (u * u) * (u * u)
            moments = (m0, m1, m2, m3, m4)
            row = (s + np.uint64(rightwards)) * np.uint64(size)
            for k in range(size):
                table[row + np.uint64(k)] = moments[k]


@compiled
def _expand(
    sources: Floats,
    scale: float,
    terms: Terms,
    starts: Ints,
    stops: Ints,
    groups: Ints,
    coefficients: Floats,
    queries: Floats,
    at_rims: Floats,
    ones: Floats,
    mass: Floats,
    size: Floats,
) -> None:
    """Fill `coefficients`, and add up each row's mass and the size of the terms that gave it."""
    count = len(terms)
    table = _new_table(starts, stops, groups, terms)
    for group in range(len(groups)):
        first, last, base, pivot, end = _group(starts, stops, groups, group)
        _accumulate(sources[base:end], scale, terms, ones, pivot - base, table)
        for i in range(np.uint64(first), np.uint64(last)):
            # A Taylor shift from the nearer rim keeps small weights accurate.
            z = (sources[pivot] - queries[i]) * scale
            side = np.uint64(z > 0)
            shift = z - (2.0 * side - 1)
            for k in range(count):
                coefficients[i, k] = at_rims[side, k]
            for done in range(count - 1):
                for k in range(count - 2, done - 1, -1):
                    coefficients[i, k] += shift * coefficients[i, k + 1]
            left, right = (starts[i] - base) * count, (stops[i] - base) * count
            total, magnitude = 0.0, 0.0
            for k in range(count):
                before, after = table[np.uint64(left + k)], table[np.uint64(right + k)]
                total += coefficients[i, k] * (before + after)
                magnitude += abs(coefficients[i, k]) * (abs(before) + after)
            mass[i] += total
            size[i] += magnitude


@compiled
def _judge(mass: Floats, size: Floats, accuracy: float) -> tuple[Ints, float]:
    """The rows that cancel too much, and the others' largest error.

    Each row's `size` is replaced by its factor: 1/mass, or zero if it failed.
    """
    failed = np.empty(len(mass), dtype=np.int64)
    count, worst = 0, 4 * EPSILON
    for i in range(len(mass)):
        reciprocal = 1 / mass[i]
        cancellation = size[i] * reciprocal
        error = EPSILON * cancellation * (2 + 0.25 * math.sqrt(size[i]))
        if mass[i] > 0 and (cancellation <= HARMLESS_CANCELLATION or error <= accuracy):
            size[i], worst = reciprocal, max(worst, error)
        else:
            size[i], failed[count] = 0.0, i
            count += 1
    return failed[:count].copy(), worst


@compiled_helper
def _scale_rows(coefficients: Floats, factors: Floats, terms: Terms) -> None:
    for i in range(len(factors)):
        for k in range(len(terms)):
            coefficients[i, k] *= factors[i]


@compiled
def _add_product(
    sources: Floats,
    scale: float,
    terms: Terms,
    starts: Ints,
    stops: Ints,
    groups: Ints,
    coefficients: Floats,
    values: Floats,
    result: Floats,
) -> None:
    count = len(terms)
    table = _new_table(starts, stops, groups, terms)
    for group in range(len(groups)):
        first, last, base, pivot, end = _group(starts, stops, groups, group)
        _accumulate(sources[base:end], scale, terms, values[base:end], pivot - base, table)
        for i in range(np.uint64(first), np.uint64(last)):
            left, right = (starts[i] - base) * count, (stops[i] - base) * count
            total = 0.0
            for k in range(count):
                moment = table[np.uint64(left + k)] + table[np.uint64(right + k)]
                total += coefficients[i, k] * moment
            result[i] += total


@compiled
def _add_transposed(
    sources: Floats,
    scale: float,
    terms: Terms,
    starts: Ints,
    stops: Ints,
    groups: Ints,
    coefficients: Floats,
    values: Floats,
    result: Floats,
) -> None:
    """Each query leaves its polynomial at its window's ends; these add up towards the pivot."""
    count = len(terms)
    table = _new_table(starts, stops, groups, terms)
    for group in range(len(groups)):
        first, last, base, pivot, end = _group(starts, stops, groups, group)
        table[: (end - base + 1) * count] = 0.0
        for i in range(np.uint64(first), np.uint64(last)):
            left, right = (starts[i] - base) * count, (stops[i] - base) * count
            for k in range(count):
                table[np.uint64(left + k)] += values[i] * coefficients[i, k]
                table[np.uint64(right + k)] += values[i] * coefficients[i, k]
        _collect(sources[base:end], scale, terms, table, pivot - base, result[base:end])


@compiled_helper
def _collect(
    sources: Floats, scale: float, terms: Terms, table: Floats, pivot: int, result: Floats
) -> None:
    size = len(terms)
    centre = sources[pivot]
    for rightwards in (1, 0):
        c0 = c1 = c2 = c3 = c4 = 0.0
        for step in range(len(sources) - pivot if rightwards else pivot):
            s = np.uint64(len(sources) - 1 - step if rightwards else step)
            row = np.int64(s + np.uint64(rightwards)) * size
            c0 += table[np.uint64(row)]
            c1 += table[np.uint64(row + 1)] if size > 1 else 0.0
            c2 += table[np.uint64(row + 2)] if size > 2 else 0.0
            c3 += table[np.uint64(row + 3)] if size > 3 else 0.0
            c4 += table[np.uint64(row + 4)] if size > 4 else 0.0
            u = (sources[s] - centre) * scale
            result[s] += c0 + u * (c1 + u * (c2 + u * (c3 + u * c4)))
