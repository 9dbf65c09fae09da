"""Locally weighted regression, as weights: the "equivalent kernel".

With μ and Σ the mean and covariance of the samples under the kernel weights k(x_s, x),

    w(x_s, x) = k(x_s, x) [1 + βᵀ(x_s − μ)],    β = ((1 + λ)Σ)⁺(x − μ).

That is a weighted fit of a plane, read off at x, with the penalty λ·slopeᵀΣ·slope. At λ = 0 it
reproduces planes, but weights may be negative. The constrained form takes at each x the least λ
that keeps the bracket non-negative wherever the kernel can find a sample, and β moderate.

A product is one product of the kernel weights with d + 1 columns, so every fast path serves.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kbrl_stats.arrays import Floats
from kbrl_stats.smoothing.kernel_weights import KernelScheme
from kbrl_stats.smoothing.kernels import Kernel
from kbrl_stats.smoothing.weights import Requirements, Weights, by_rows

#: A local variance counts as zero unless it exceeds its own error this many times.
_RESOLVED = 100.0
#: The largest constrained β, per bandwidth. Where one sample holds nearly all the weight a far
#: larger one is allowed, but it magnifies rounding until the rows no longer sum to one.
_STEEPEST = 100.0


@dataclass(frozen=True)
class LocalLinearScheme:
    kernel: Kernel
    constrained: bool = True

    def weights(
        self, sources: Floats, queries: Floats, bandwidth: Floats, requirements: Requirements
    ) -> Weights:
        # Slopes are of order 1/b, and magnify the kernel weights' error as much.
        columns = sources.shape[1] + 1
        accuracy = min(requirements.accuracy * min(bandwidth.min(), 1) / (4 * columns), 1e-13)
        requirements = replace(
            requirements, accuracy=accuracy, products=requirements.products * columns
        )
        local = KernelScheme(self.kernel).weights(sources, queries, bandwidth, requirements)
        centre = (sources.min(axis=0) + sources.max(axis=0)) / 2
        scale = 1 / np.maximum(bandwidth, 1e-100)
        sources, queries = (sources - centre) * scale, (queries - centre) * scale
        means = local.apply(sources)
        tilts = _tilts(local, sources, queries - means, means)
        if self.constrained:
            drop = _largest_drop(tilts, sources, queries, means, self.kernel)
            steepness = np.abs(tilts).sum(axis=1) / _STEEPEST
            tilts /= np.maximum(np.maximum(drop, steepness), 1)[:, None]
        return _TiltedWeights(local, sources, means, tilts, non_negative=self.constrained)


def _tilts(local: Weights, sources: Floats, offsets: Floats, means: Floats) -> Floats:
    """β at λ = 0, (n, d). It has no part in directions along which the samples do not vary."""
    dim = sources.shape[1]
    covariances = np.empty((len(means), dim, dim))
    for axis in range(dim):
        products = local.apply(sources[:, axis, None] * sources[:, : axis + 1])
        covariances[:, axis, : axis + 1] = products - means[:, axis, None] * means[:, : axis + 1]
    if dim == 1:
        variances, directions = covariances[:, 0], np.ones_like(covariances)
    else:
        variances, directions = np.linalg.eigh(covariances, UPLO="L")
    floor = _RESOLVED * local.error * np.square(sources).sum(axis=1).max()
    resolved = (variances > floor) & ~local.empty[:, None]
    along = np.einsum("nij,ni->nj", directions, offsets)
    along = np.divide(along, variances, where=resolved, out=np.zeros_like(along))
    return np.einsum("nij,nj->ni", directions, along)


def _largest_drop(
    tilts: Floats, sources: Floats, queries: Floats, means: Floats, kernel: Kernel
) -> Floats:
    """A bound on −βᵀ(x_s − μ), from the samples' box and from the kernel's ball if it has one."""
    lowest = np.minimum(tilts * sources.min(axis=0), tilts * sources.max(axis=0)).sum(axis=1)
    if kernel.polynomial:
        in_ball = (tilts * queries).sum(axis=1) - (1 + 1e-9) * np.linalg.norm(tilts, axis=1)
        lowest = np.maximum(lowest, in_ball)
    return (tilts * means).sum(axis=1) - lowest


class _TiltedWeights(Weights):
    """w(x_s, x) = k(x_s, x)·⟨coefficients at x, (1, x_s)⟩."""

    def __init__(
        self, local: Weights, sources: Floats, means: Floats, tilts: Floats, non_negative: bool
    ) -> None:
        self.shape, self.mass, self.empty = local.shape, local.mass, local.empty
        self._local, self.non_negative = local, non_negative
        self._features = np.column_stack([np.ones(len(sources)), sources])
        self._coefficients = np.column_stack([1 - (tilts * means).sum(axis=1), tilts])
        gains = 1 + 2 * np.abs(tilts) @ np.abs(sources).max(axis=0)
        self.error = local.error * float(gains.max(initial=1))

    def apply(self, values: Floats) -> Floats:
        return _through(self._local.apply, self._features, self._coefficients, values)

    def transpose(self, values: Floats) -> Floats:
        return _through(self._local.transpose, self._coefficients, self._features, values)

    def coarse(self) -> Weights | None:
        return self._local.coarse()

    def sparse(self) -> Any:
        matrix = self._local.sparse()
        if matrix is None:
            return None
        matrix = matrix.tocsr(copy=True)
        rows = np.repeat(np.arange(self.shape[0]), np.diff(matrix.indptr))
        matrix.data *= np.einsum(
            "ej,ej->e", self._coefficients[rows], self._features[matrix.indices]
        )
        return matrix


def _through(product: Any, before: Floats, after: Floats, values: Floats) -> Floats:
    """Σ_j diag(after_j)·product(diag(before_j)·values)."""
    if values.ndim == 1:
        return np.einsum("nj,nj->n", product(by_rows(values, before)), after)
    pairs = zip(before.T, after.T, strict=True)
    return np.sum([by_rows(a, product(by_rows(b, values))) for b, a in pairs], axis=0)
