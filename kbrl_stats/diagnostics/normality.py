"""How far replicates are from a normal law: sizes with errors, not p-values."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import betaincinv, chdtr, ndtr, ndtri

from kbrl_stats.arrays import Floats
from kbrl_stats.diagnostics.charts import layer
from kbrl_stats.diagnostics.montecarlo import Estimate, jackknife, mean

#: The mean of √n times the Kolmogorov distance of a sample from its own law: where that is given,
#: and where it is the normal law that fits best (Lilliefors's statistic).
_GIVEN_LAW, _FITTED_LAW = 0.87, 0.63
_QQ_POINTS = 61


@dataclass(frozen=True, eq=False)
class Shape:
    """Three departures from normality, each 0 for a normal law."""

    skewness: Estimate
    kurtosis: Estimate
    distance: Estimate


def shape(values: ArrayLike) -> Shape:
    """Skewness, excess kurtosis and Kolmogorov distance to the fitted normal, per column.

    The moments' errors come from their influence functions. Those run low in small samples, so
    they are never taken below their values under normality.
    """
    z = _standardised(values)
    squares = z * z
    third, fourth = mean(squares * z).estimate, mean(squares**2).estimate

    def moment(value: Floats, influence: Floats, normal_variance: float) -> Estimate:
        least = math.sqrt(normal_variance / max(len(z), 1))
        error = np.maximum(mean(influence).mcse, least)
        return Estimate(value, error, inflation=1.0).skewed(influence)

    return Shape(
        moment(third, z * (squares - 3) - 1.5 * third * squares, 6),
        moment(fourth - 3, squares * (squares - 2 * fourth) - 4 * third * z, 24),
        uniform_distance(ndtr(z), _FITTED_LAW),
    )


def uniform_distance(probabilities: ArrayLike, noise: float = _GIVEN_LAW) -> Estimate:
    """The Kolmogorov distance to a law F, from F(values).

    Noise alone makes it about `noise`/√n. Its error is given as 1/(2√n), the scale in the
    Dvoretzky–Kiefer–Wolfowitz inequality, which is well above its standard deviation.
    """
    ordered = np.sort(np.asarray(probabilities, dtype=np.float64), axis=0)
    count = len(ordered)
    if not count:
        return mean(ordered)
    midpoints = (np.arange(count) + 0.5) / count
    distance = np.abs(ordered.T - midpoints).max(axis=-1).T + 0.5 / count
    error = np.full_like(distance, 0.5 / math.sqrt(count))[()]
    return Estimate(distance, error, least=0, most=1, inflation=noise / 0.5)


def joint_shape(values: ArrayLike) -> Shape:
    """Multivariate departures of (n, p) replicates, which no linear map changes.

    Mardia's skewness b₁ less its mean under normality, Mardia's kurtosis b₂ over its mean under
    normality less 1, and the distance of the squared Mahalanobis lengths to χ². Columns that
    repeat others count once.
    """
    array = np.asarray(values, dtype=np.float64)
    if (
        len(array) < array.shape[1] + 3
        or not np.isfinite(array).all()
        or not np.ptp(array, 0).any()
    ):
        return Shape(*[Estimate(math.nan, math.nan)] * 3)
    white = _whitened(array)
    moments = jackknife(_mardia, white, groups=50)
    lengths = uniform_distance(chdtr(white.shape[1], (white**2).sum(1)))
    return Shape(moments[0].within(0), moments[1], lengths)


def qq_layers(
    values: ArrayLike, *, standardise: bool = True, quantile: Any = ndtri, **columns: Any
) -> pd.DataFrame:
    """Chart layers of a QQ plot: order statistics, their pointwise envelope, and the diagonal.

    `quantile` is the reference law's quantile function. The envelope is exact for a law given in
    advance, and wide for values standardised by their own mean and deviation.
    """
    ordered = np.sort(_standardised(values) if standardise else np.asarray(values, dtype=float))
    count = len(ordered)
    reach = ndtri(0.5 / max(count, 1))
    ranks = np.unique((count * ndtr(np.linspace(reach, -reach, _QQ_POINTS))).astype(int))[:count]
    expected, low, high = (
        quantile(betaincinv(ranks + 1, count - ranks, tail)) for tail in (0.5, 0.025, 0.975)
    )
    shared = {name: value for name, value in columns.items() if name != "series"}
    envelope = "95% pointwise envelope"
    return pd.concat(
        [
            layer("band", expected, expected, low=low, high=high, series=envelope, **shared),
            layer("dashed", expected, expected, meaning="perfect agreement", **shared),
            layer("points", expected, ordered[ranks], **columns),
        ],
        ignore_index=True,
    )


def _standardised(values: ArrayLike) -> Floats:
    array = np.asarray(values, dtype=np.float64)
    with np.errstate(invalid="ignore", divide="ignore"):
        centred = array - mean(array).estimate
        return centred / np.sqrt(mean(centred**2).estimate)


def _whitened(array: Floats) -> Floats:
    centred = array - array.mean(axis=0)
    variances, directions = np.linalg.eigh(centred.T @ centred / len(array))
    kept = variances > 1e-12 * variances[-1]
    return centred @ (directions[:, kept] / np.sqrt(variances[kept]))


def _mardia(array: Floats) -> tuple[float, float]:
    """b₁ is the squared norm of the third-moment tensor, so no n × n matrix is needed."""
    white = _whitened(array)
    n, p = white.shape
    skewness = sum((((white.T * column) @ white / n) ** 2).sum() for column in white.T)
    kurtosis = ((white**2).sum(axis=1) ** 2).mean()
    normal_skewness = p * (p + 2) * ((n + 1) * (p + 1) - 6) / ((n + 1) * (n + 3))
    return skewness - normal_skewness, kurtosis / (p * (p + 2) * (n - 1) / (n + 1)) - 1
