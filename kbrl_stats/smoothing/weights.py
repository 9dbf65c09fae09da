"""The one interface to weights k(x_s, x): a linear operator from samples to query points."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from kbrl_stats.arrays import Bools, Floats

EPSILON = float(np.finfo(np.float64).eps)


class Weights(ABC):
    """An (n queries, m samples) matrix whose rows sum to one, seldom stored as such.

    Attributes
    ----------
    mass : (n,) the denominator of equation (4), Σφ(z): how much data lies near each query
    empty : (n,) rows with no sample in reach, which take the nearest ones
    error : bound on a product's error, relative to the largest value multiplied
    non_negative : False if some weight is negative, so that a backup need not contract
    row_by_row : whether `apply_where` saves the work of the rows that are not wanted
    """

    shape: tuple[int, int]
    mass: Floats
    empty: Bools
    error: float = 4 * EPSILON
    non_negative: bool = True
    row_by_row: bool = False

    @abstractmethod
    def apply(self, values: Floats) -> Floats:
        """W·values: (m,) to (n,), or (m, k) to (n, k)."""

    @abstractmethod
    def transpose(self, values: Floats) -> Floats:
        """Wᵀ·values: (n,) to (m,), or (n, k) to (m, k)."""

    def apply_where(self, values: Floats, wanted: Bools, out: Floats) -> None:
        """Write W·values into `out` at the `wanted` rows, and leave the others."""
        np.copyto(out, self.apply(values), where=wanted)

    def coarse(self) -> "Weights | None":
        """Weights that are much like these and far cheaper to apply, if there are any."""
        return None

    def sparse(self) -> Any:
        """The matrix as a sparse array, if it has few entries a row; else None."""
        return None


def spread(weights: Sequence[Weights], shares: Sequence[Floats] | Floats) -> Floats:
    """What reaches each sample, (N,), of each action's `shares` at the weights' queries."""
    pairs = zip(weights, shares, strict=True)
    return np.concatenate([w.transpose(np.ascontiguousarray(share)) for w, share in pairs])


def few_entries(entries: float, rows: int) -> bool:
    """Whether a matrix is small enough to be worth factorising."""
    return entries <= 16 * rows + 1e7


def by_rows(factors: Floats, values: Floats) -> Floats:
    """Scale each row of a vector or a matrix."""
    return (factors * values.T).T


@dataclass(frozen=True)
class Requirements:
    """What the caller needs of some weights; the path is chosen from it.

    Attributes
    ----------
    accuracy : the largest `Weights.error` wanted
    products : about how many vectors will be multiplied
    memory : bytes that stored weights may take
    first : (m,) a vector that will be multiplied, so that one pass can give that and the mass
    nearest : False if rows with no sample in reach may be zero, and need not take the nearest
    """

    accuracy: float = 1e-12
    products: int = 1
    memory: float = 1e9
    first: Floats | None = field(default=None, compare=False)
    nearest: bool = True


class Scheme(Protocol):
    """A rule for weights. Points are (·, d) in the unit cube's units; `bandwidth` is (d,)."""

    def weights(
        self, sources: Floats, queries: Floats, bandwidth: Floats, requirements: Requirements
    ) -> Weights: ...
