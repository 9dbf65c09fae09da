"""What the fast paths share: several right-hand sides, and rows that they cannot serve."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from kbrl_stats.arrays import Bools, Floats, Ints
from kbrl_stats.smoothing.weights import EPSILON, Weights, few_entries

#: A row whose sum cancels by no more than this factor is as good as a direct one.
HARMLESS_CANCELLATION = 128.0


class FastWeights(Weights):
    """Weights that are never formed. Rows in `failed` give zero until `patch` supplies them."""

    failed: Ints
    _patch: Weights | None = None
    _direct: Callable[[], Weights] | None = None
    _coarse: Callable[[Floats], Weights | None] | None = None

    @abstractmethod
    def _forward(self, values: Floats) -> Floats: ...

    @abstractmethod
    def _backward(self, values: Floats) -> Floats: ...

    def patch(self, rows: Weights) -> None:
        """Take the failed rows from `rows`."""
        self._patch = rows
        self.mass[self.failed], self.empty[self.failed] = rows.mass, rows.empty
        self.error = max(self.error, rows.error)

    def set_other_forms(
        self, direct: Callable[[], Weights], coarse: Callable[[Floats], Weights | None]
    ) -> None:
        """Say how to make what a solver may need: the matrix, and from the mass a coarse form."""
        self._direct, self._coarse = direct, coarse

    def apply(self, values: Floats) -> Floats:
        result = _by_columns(self._forward, values, self.shape[0])
        if self._patch is not None:
            result[self.failed] = self._patch.apply(values)
        return result

    def transpose(self, values: Floats) -> Floats:
        result = _by_columns(self._backward, values, self.shape[1])
        if self._patch is not None:
            result += self._patch.transpose(values[self.failed])
        return result

    def coarse(self) -> Weights | None:
        return None if self._coarse is None else self._coarse(self.mass)

    def sparse(self) -> Any:
        if self._direct is None or not few_entries(self.mass.sum(), self.shape[0]):
            return None
        return self._direct().sparse()

    def _keep(self, good: Bools, row_errors: Floats) -> Floats:
        """Record which rows are accurate enough, and return 1/mass with zero for the others."""
        self.failed = np.flatnonzero(~good)
        self.empty = np.zeros(len(good), dtype=bool)
        self.error = float(row_errors.max(where=good, initial=4 * EPSILON))
        return np.divide(1, self.mass, where=good, out=np.zeros(len(good)))


def _by_columns(product: Callable[[Floats], Floats], values: Floats, length: int) -> Floats:
    if values.ndim == 1:
        return product(np.ascontiguousarray(values, dtype=np.float64))
    result = np.empty((values.shape[1], length))
    for row, column in zip(result, np.ascontiguousarray(values.T, dtype=np.float64), strict=True):
        row[:] = product(column)
    return result.T


class Reordered(Weights):
    """Weights built on sorted points, for the points as given."""

    def __init__(self, inner: Weights, source_order: Ints, query_order: Ints) -> None:
        self._inner, self._sources, self._queries = inner, source_order, query_order
        self.shape, self.error = inner.shape, inner.error
        self.mass = _unsorted(inner.mass, query_order)
        self.empty = _unsorted(inner.empty, query_order)

    def apply(self, values: Floats) -> Floats:
        return _unsorted(self._inner.apply(values[self._sources]), self._queries)

    def transpose(self, values: Floats) -> Floats:
        return _unsorted(self._inner.transpose(values[self._queries]), self._sources)

    def coarse(self) -> Weights | None:
        inner = self._inner.coarse()
        return inner and Reordered(inner, self._sources, self._queries)


def _unsorted(values: Any, order: Ints) -> Any:
    result = np.empty_like(values)
    result[order] = values
    return result
