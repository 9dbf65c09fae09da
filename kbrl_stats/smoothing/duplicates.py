"""Weights over distinct points only, for data on a lattice or with many repeats."""

from collections.abc import Callable
from typing import Any

import numpy as np

from kbrl_stats.arrays import Floats, Ints
from kbrl_stats.smoothing.fast import FastWeights
from kbrl_stats.smoothing.weights import Weights

_WORTH_CHECKING = 1e6  # pairs
_FEW_REPEATS = 16
_PROBED = 4000  # points


def without_duplicates(
    build: Callable[[Floats, Floats], Weights], sources: Floats, queries: Floats
) -> Weights:
    """`build(sources, queries)`, from the distinct points if that saves half the pairs."""
    pairs = len(sources) * len(queries)
    if pairs < _WORTH_CHECKING or not (_may_repeat(sources) or _may_repeat(queries)):
        return build(sources, queries)
    (few_sources, source_of), (few_queries, query_of) = _distinct(sources), _distinct(queries)
    if len(few_sources) * len(few_queries) > pairs / 2:
        return build(sources, queries)
    return Collapsed(build(few_sources, few_queries), source_of, query_of)


def few_distinct(sources: Floats, queries: Floats) -> bool:
    """Whether a probe finds so few distinct points that weights over those alone cost least."""

    def few(points: Floats) -> bool:
        probe = points[:: 1 + len(points) // _PROBED]
        return _may_repeat(probe) and row_labels(probe).max() < len(probe) / 2

    return len(sources) * len(queries) >= _WORTH_CHECKING and few(sources) and few(queries)


def _may_repeat(points: Floats) -> bool:
    first = np.sort(points[:, 0])
    return int(np.count_nonzero(first[1:] == first[:-1])) > len(first) / 4


def most_repeats(points: Floats) -> int:
    """How often the commonest point occurs; 0 if that is surely no more than a few times."""
    first = np.sort(points[:, 0])
    if not (first[_FEW_REPEATS:] == first[:-_FEW_REPEATS]).any():
        return 0
    return int(np.bincount(row_labels(points)).max())


def row_labels(points: Floats) -> Ints:
    """Labels from 0 that are equal for equal rows; several times faster than np.unique."""
    order = np.lexsort(points.T)
    ordered = points[order]
    labels = np.empty(len(points), dtype=np.intp)
    labels[order] = np.r_[0, (ordered[1:] != ordered[:-1]).any(axis=1).cumsum()]
    return labels


def _distinct(points: Floats) -> tuple[Floats, Ints]:
    labels = row_labels(points)
    distinct = np.empty((labels.max() + 1, points.shape[1]))
    distinct[labels] = points
    return distinct, labels


class Collapsed(FastWeights):
    """W·v = W′(v summed over repeats) / W′(counts), with W′ over the distinct points.

    A query whose label is −1 is left to a patch.
    """

    def __init__(self, distinct: Weights, source_of: Ints, query_of: Ints) -> None:
        self._distinct, self._source_of, self._query_of = distinct, source_of, query_of.clip(min=0)
        counts = distinct.apply(np.bincount(source_of).astype(np.float64))[query_of]
        self.shape, self.failed = (len(query_of), len(source_of)), np.flatnonzero(query_of < 0)
        self.mass, self._inverse = distinct.mass[query_of] * counts, (query_of >= 0) / counts
        self.empty, self.error = distinct.empty[query_of], distinct.error

    def _forward(self, values: Floats) -> Floats:
        sums = self._distinct.apply(np.bincount(self._source_of, values).astype(float, copy=False))
        return self._inverse * sums.take(self._query_of)

    def _backward(self, values: Floats) -> Floats:
        sums = np.bincount(self._query_of, self._inverse * values).astype(float, copy=False)
        return self._distinct.transpose(sums).take(self._source_of)


def indicator(labels: Ints, count: int) -> Any:
    """A sparse (n, count) matrix with a one at each row's label."""
    from scipy.sparse import csr_array

    entries = (np.ones(len(labels)), labels, np.arange(len(labels) + 1))
    return csr_array(entries, shape=(len(labels), count))
