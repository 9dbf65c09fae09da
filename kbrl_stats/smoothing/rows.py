"""Rows of equation (4), computed directly from distances.

`columns` holds the samples as (d, m), and `scale` is 1/b for each coordinate. An argument that is
None spares the compiler the branches that need it.
"""

import math
from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from kbrl_stats.arrays import Bools, Floats, Ints
from kbrl_stats.smoothing.compiled import compiled, compiled_helper
from kbrl_stats.smoothing.kernels import ROUNDING, Kernel
from kbrl_stats.smoothing.stored import DenseWeights, SparseWeights

Stored = DenseWeights | SparseWeights

_TINY = 8000  # entries, below which deciding costs more than a dense matrix
_PROBES = 8  # rows that decide between dense and sparse


class Rows(NamedTuple):
    """Normalised weights, and for each row Σφ and the z² of its nearest sample."""

    matrix: Floats
    mass: Floats
    nearest: Floats


def weight_rows(
    kernel: Kernel, columns: Floats, queries: Floats, scale: Floats, cutoff: float
) -> Rows:
    """The weights of all samples at all queries. Those e^−cutoff of a row's largest are zero."""
    count = len(queries)
    rows = Rows(np.empty((count, columns.shape[1])), np.empty(count), np.empty(count))
    if kernel.function is None:
        _fill(columns, queries, scale, *_form(kernel, scale, cutoff), *rows)
    else:
        _all_distances(columns, queries, scale, rows.matrix, rows.nearest)
        values = kernel(np.sqrt(rows.matrix).ravel()).reshape(rows.matrix.shape)
        _normalise(np.ascontiguousarray(values), scale, *rows)
    return rows


def direct_rows(
    kernel: Kernel, columns: Floats, queries: Floats, scale: Floats, cutoff: float, share: float
) -> tuple[Stored, Floats]:
    """The same, sparse if about `share` or less are non-zero; and each row's least z²."""
    size = columns.shape[1]
    tiny = size * len(queries) < _TINY
    if kernel.function is None and share > 0 and not (tiny and kernel.decay):
        given = (columns[0], None) if len(scale) == 1 else (None, columns)
        form = (scale, *_form(kernel, scale, cutoff), size)
        probes = np.ascontiguousarray(queries[:: 1 + len(queries) // _PROBES])
        per_row = len(_sparse(*given, probes, *form, size)[2]) / max(len(probes), 1)
        if per_row <= share * size:
            starts, samples, weights, mass, nearest = _sparse(
                *given, queries, *form, int(1.3 * per_row) + 1
            )
            empty = empty_rows(kernel, mass)
            return SparseWeights(starts, samples, weights, size, mass, empty), nearest
    matrix, mass, nearest = weight_rows(kernel, columns, queries, scale, cutoff)
    dense = DenseWeights(matrix, mass, empty_rows(kernel, mass))
    thin = kernel.function is not None and np.count_nonzero(matrix) <= share * matrix.size
    return dense.compressed() if thin else dense, nearest


def _form(
    kernel: Kernel, scale: Floats, cutoff: float
) -> tuple[Floats, int, int | None, float, float]:
    return kernel.from_rim, kernel.power, kernel.decay or None, kernel.radius(scale) ** 2, cutoff


def empty_rows(kernel: Kernel, mass: Floats) -> Bools:
    """Rows that took their nearest samples. A decaying kernel reaches everywhere."""
    return np.zeros(len(mass), dtype=bool) if kernel.decay else mass == 0


@compiled_helper
def _squared_distances(columns: Floats, query: Floats, scale: Floats, row: Floats) -> float:
    """Fill `row` with z², and return the least."""
    row[:] = 0.0
    dim = len(query)
    for axis in range(0, dim - 1, 2):
        first, second = columns[axis], columns[axis + 1]
        x, y, x_scale, y_scale = query[axis], query[axis + 1], scale[axis], scale[axis + 1]
        for s in range(len(row)):
            row[s] += ((first[s] - x) * x_scale) ** 2 + ((second[s] - y) * y_scale) ** 2
    if dim % 2:
        last, x, x_scale = columns[dim - 1], query[dim - 1], scale[dim - 1]
        for s in range(len(row)):
            row[s] += ((last[s] - x) * x_scale) ** 2
    # Non-negative floats sort as their bits do, and an integer minimum vectorises.
    least = np.float64(np.inf).view(np.int64)
    for s in range(len(row)):
        least = min(least, np.float64(row[s]).view(np.int64))
    return np.int64(least).view(np.float64)


_TAYLOR = tuple(1 / math.factorial(k) for k in range(12, -1, -1))


@compiled
def _decay(exponent: float, cutoff: float) -> float:
    """exp(−exponent) to the last bits, in a form that vectorises; zero past the cutoff."""
    clipped = exponent if exponent < cutoff else cutoff
    halvings = np.int32(clipped * (1 / math.log(2)) + 0.5)
    rest = halvings * math.log(2) - clipped
    series = 0.0
    for coefficient in _TAYLOR:
        series = series * rest + coefficient
    power_of_two = np.int64((1023 - np.int64(halvings)) << 52).view(np.float64)
    return series * power_of_two if exponent < cutoff else 0.0


@compiled_helper
def _decaying(row: Floats, least: float, power: int, cutoff: float) -> float:
    """Turn z² into φ(z)/φ(nearest), which cannot underflow, and return φ(nearest)."""
    if power == 2:
        for s in range(len(row)):
            row[s] = _decay(0.5 * (row[s] - least), cutoff)
        return math.exp(-0.5 * least)
    nearest = math.sqrt(least)
    for s in range(len(row)):
        row[s] = _decay(math.sqrt(row[s]) - nearest, cutoff)
    return math.exp(-nearest)


@compiled_helper
def _polynomial(row: Floats, from_rim: Floats, power: int, edge: float) -> None:
    c0, c1, c2, c3, c4 = from_rim[0], from_rim[1], from_rim[2], from_rim[3], from_rim[4]
    if power == 1:
        edge = math.sqrt(edge)
        for s in range(len(row)):
            row[s] = math.sqrt(row[s])
    for s in range(len(row)):
        w = 1 - row[s]
        row[s] = c0 + w * (c1 + w * (c2 + w * (c3 + w * c4))) if row[s] <= edge else 0.0


@compiled_helper
def count_below(ordered: Floats, limit: float) -> int:
    """As np.searchsorted, which takes ten times as long to compile."""
    low, high = 0, len(ordered)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if ordered[middle] < limit else (low, middle)
    return low


@compiled_helper
def _largest(values: Floats) -> float:
    largest = 0.0
    for i in range(len(values)):
        largest = values[i] if values[i] > largest else largest
    return largest


@compiled
def _tied_with(least: float, largest_scale: float) -> float:
    nearest = math.sqrt(least)
    return (nearest + ROUNDING * (nearest + largest_scale)) ** 2


@compiled_helper
def _take_nearest(row: Floats, least: float, scale: Floats) -> None:
    tied = _tied_with(least, _largest(scale))
    for s in range(len(row)):
        row[s] = 1.0 if row[s] <= tied else 0.0


@compiled_helper
def _to_unit_sum(row: Floats) -> float:
    total = 0.0
    for s in range(len(row)):
        total += row[s]
    if total > 1e-300:
        inverse = 1 / total
        for s in range(len(row)):
            row[s] *= inverse
        return total
    return 0.0


@compiled_helper
def _weigh(
    row: Floats,
    least: float,
    scale: Floats,
    from_rim: Floats,
    power: int,
    decay: int | None,
    edge: float,
    cutoff: float,
) -> float:
    """Turn z² into weights that sum to one, and return Σφ."""
    if decay is not None:
        factor = _decaying(row, least, decay, cutoff)
    elif least <= edge:
        factor = 1.0
        _polynomial(row, from_rim, power, edge)
    else:
        factor = 0.0
        _take_nearest(row, least, scale)
    return factor * _to_unit_sum(row)


@compiled_helper
def _fill(
    columns: Floats,
    queries: Floats,
    scale: Floats,
    from_rim: Floats,
    power: int,
    decay: int | None,
    edge: float,
    cutoff: float,
    matrix: Floats,
    mass: Floats,
    nearest: Floats,
) -> None:
    for i in range(len(queries)):
        row = matrix[i]
        least = nearest[i] = _squared_distances(columns, queries[i], scale, row)
        mass[i] = _weigh(row, least, scale, from_rim, power, decay, edge, cutoff)


@compiled
def _last_kept(
    least: float, decay: int | None, edge: float, cutoff: float, largest_scale: float
) -> float:
    """The z² past which a row's weights are zero."""
    if decay is not None:
        # Not as a square, which far from all samples can round to less than `least`.
        return least + cutoff * (2 if decay == 2 else 2 * math.sqrt(least) + cutoff)
    return edge if least <= edge else _tied_with(least, largest_scale)


@compiled
def _sparse(
    line: Floats | None,
    columns: Floats | None,
    queries: Floats,
    scale: Floats,
    from_rim: Floats,
    power: int,
    decay: int | None,
    edge: float,
    cutoff: float,
    size: int,
    per_row: int,
) -> tuple[Ints, Ints, Floats, Floats, Floats]:
    """The non-zero weights of `size` samples: sorted on a `line`, or else as `columns`."""
    count, largest_scale = len(queries), _largest(scale)
    starts, mass, nearest = np.empty(count + 1, dtype=np.int64), np.empty(count), np.empty(count)
    samples = np.empty(count * per_row + 8, dtype=np.uint32)
    weights, used = np.empty(len(samples)), np.int64(0)
    z2, found, starts[0] = np.empty(size), np.empty(size + 8, dtype=np.uint32), 0
    if columns is not None:
        flags = np.zeros(size // 8 + 1, dtype=np.uint64)
        marks = flags.view(np.uint8)
    for i in range(count):
        if line is not None:  # only the samples in reach are seen
            x, unit = queries[i, 0], scale[0]
            first = stop = count_below(line, x)
            before, after = line[first - (first > 0)], line[first - (first == size)]
            least = (min(abs(before - x), abs(after - x)) * unit) ** 2
            limit = _last_kept(least, decay, edge, cutoff, largest_scale) * (1 + 1e-15)
            while first > 0 and ((line[first - 1] - x) * unit) ** 2 <= limit:
                first -= 1
            while stop < size and ((line[stop] - x) * unit) ** 2 <= limit:
                stop += 1
            kept = stop - first
            for s in range(first, stop):
                found[s - first], z2[s] = s, ((line[s] - x) * unit) ** 2
        if columns is not None:
            least = _squared_distances(columns, queries[i], scale, z2)
            limit = _last_kept(least, decay, edge, cutoff, largest_scale)
            for s in range(size):
                marks[s] = z2[s] <= limit
            kept = _marked(flags, found)
        if used + kept > len(samples):
            old_samples, old_weights, room = samples, weights, 2 * (used + kept)
            samples, weights = np.empty(room, dtype=np.uint32), np.empty(room)
            for k in range(used):
                samples[k], weights[k] = old_samples[k], old_weights[k]
        row = weights[used : used + kept]
        for k in range(kept):
            samples[used + k], row[k] = found[k], z2[found[k]]
        mass[i] = _weigh(row, least, scale, from_rim, power, decay, edge, cutoff)
        used += kept
        starts[i + 1], nearest[i] = used, least
    return starts, samples[:used], weights[:used], mass, nearest


@compiled_helper
def _marked(flags: Ints, found: Ints) -> int:
    """Write the positions of the bytes of `flags` that are 1, and count them."""
    count = 0
    for word in range(len(flags)):
        bits = flags[word]
        while bits:
            found[np.uint64(count)] = 8 * word + (trailing_zeros(bits) >> np.uint64(3))  # type: ignore[call-arg]
            bits &= bits - np.uint64(1)
            count += 1
    return count


@compiled
def _all_distances(
    columns: Floats, queries: Floats, scale: Floats, matrix: Floats, nearest: Floats
) -> None:
    for i in range(len(queries)):
        nearest[i] = _squared_distances(columns, queries[i], scale, matrix[i])


@compiled
def _normalise(
    values: Floats, scale: Floats, matrix: Floats, mass: Floats, nearest: Floats
) -> None:
    """Replace the z² in `matrix` by weights, from a callable kernel's `values`."""
    for i in range(len(values)):
        row = matrix[i]
        if values[i].max() > 1e-300:
            for s in range(len(row)):
                row[s] = values[i, s]
            mass[i] = _to_unit_sum(row)
        else:
            mass[i] = 0.0
            _take_nearest(row, nearest[i], scale)
            _to_unit_sum(row)
