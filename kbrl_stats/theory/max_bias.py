"""Theorem 5: the bias of the maximum of independent normal estimates U_i ~ N(μ_i, σ_i²).

With θ_ij² = σ_i² + σ_j² and Ũ_ij = (σ_j²U_i + σ_i²U_j)/θ_ij², the bias E max U_i − μ̄ is

    − Σ_i (μ̄ − μ_i) P(U_i is largest)
    + Σ_{i<j} θ_ij/√(2π) · exp(−(μ_i − μ_j)²/(2θ_ij²)) · P(Ũ_ij ≥ every other U).

That sum is not evaluated term by term. The same number is one integral of 1 − F, where
F = ΠΦ((u − μ_i)/σ_i) is the law of the maximum. It starts at the floor max(μ_i − 8σ_i), below which
F vanishes. Every factor has begun to rise by then and is flat 16σ_i later, so panels that widen
as the narrow factors finish resolve any mixture of scales.
"""

import math

import numpy as np
from numpy.polynomial.hermite_e import hermevander
from numpy.typing import ArrayLike

from kbrl_stats.arguments import finite_array
from kbrl_stats.arrays import Bools, Floats
from kbrl_stats.errors import InputError
from kbrl_stats.smoothing.compiled import compiled

_REACH = 8.0  # Φ(−8) is 6e-16
_STEPS = 32  # rows of the table of Φ for each unit of z
_NARROWEST = 1e-100  # stands for a σ of zero, relative to the largest, so that ties are shared
_FARTHEST = 1e200
_NEGLIGIBLE = 1e-14
_ROOT_TWO_PI = math.sqrt(2 * math.pi)
_MOST_PAIRED = 20_000  # formula (6) has a term for each pair of actions


def _taylor_table() -> Floats:
    """Φ's expansion to the fifth power about each point of a grid, which is faster than erfc."""
    z = np.arange(-_REACH * _STEPS, _REACH * _STEPS + 1) / _STEPS
    density = np.exp(-(z**2) / 2) / _ROOT_TWO_PI
    slopes = density[:, None] * hermevander(-z, 4) / np.cumprod(np.arange(1, 6))
    return np.column_stack([[math.erfc(-x / math.sqrt(2)) / 2 for x in z], slopes])


_TAYLOR = np.ascontiguousarray(_taylor_table())
_ROOTS, _WEIGHTS = np.polynomial.legendre.leggauss(12)


def max_bias(mu: ArrayLike, sigma: ArrayLike) -> Floats:
    """E[max U_i] − max μ_i: Theorem 5, corrected, to 1e-9 of the largest σ.

    The U_i ~ N(μ_i, σ_i²) are independent estimates of the actions' values. Each is unbiased, but
    their maximum is too high on average.

    Parameters
    ----------
    mu, sigma : means and standard deviations, broadcast together, with actions on the last axis.
        A σ may be zero.

    Returns
    -------
    The bias, with the shape of the leading axes: a number for one set of actions.

    References
    ----------
    Ormoneit & Sen (2002), Kernel-based reinforcement learning, Theorem 5.

    Examples
    --------
    The larger of two standard normals has the mean 1/√π.

    >>> round(float(ks.max_bias([0, 0], 1)), 4)
    0.5642
    """
    means, deviations, shape = _rows(mu, sigma)
    biases = _biases_of_two if shape[-1] == 2 else _biases
    return biases(means, deviations).reshape(shape[:-1])[()]


def max_probabilities(mu: ArrayLike, sigma: ArrayLike) -> Floats:
    """P(U_i is largest), for independent estimates U_i ~ N(μ_i, σ_i²).

    Parameters
    ----------
    mu, sigma : as for `max_bias`. Equal constants share their chance evenly.

    Returns
    -------
    The chances, with the arguments' shape. They sum to one along the last axis.

    Examples
    --------
    N(1, 1) beats the constant 0 with the chance Φ(1).

    >>> ks.max_probabilities([1, 0], [1, 0]).round(4).tolist()
    [0.8413, 0.1587]
    """
    means, deviations, shape = _rows(mu, sigma)
    return _probabilities(means, deviations).reshape(shape)


def among(allowed: Bools, mu: Floats, sigma: Floats) -> tuple[Floats, Floats]:
    """μ and σ for a maximum over the `allowed` actions: the others become constants far below."""
    sigma = sigma * allowed
    best = np.where(allowed, mu, -np.inf).max(axis=-1, keepdims=True)
    far_below = np.nextafter(best - 2 * _REACH * sigma.max(axis=-1, keepdims=True), -np.inf)
    return np.where(allowed, mu, far_below), sigma


def max_bias_as_printed(mu: ArrayLike, sigma: ArrayLike) -> Floats:
    """Formula (6) as printed, for comparison with `max_bias`.

    It sums over ordered pairs, and has the exponent −σ_i²σ_j²(μ_i − μ_j)²/(2θ_ij⁴), which depends
    on the unit of the rewards.

    Parameters
    ----------
    mu, sigma : as for `max_bias`

    Returns
    -------
    The formula's value, with the shape of the leading axes.

    References
    ----------
    Ormoneit & Sen (2002), Kernel-based reinforcement learning, Theorem 5.

    Examples
    --------
    At a tie it counts each pair twice, and so gives 2/√π where the bias is 1/√π.

    >>> round(float(ks.max_bias_as_printed([0, 0], 1)), 4)
    1.1284
    """
    means, deviations, shape = _rows(mu, sigma)
    if shape[-1] > _MOST_PAIRED:
        raise InputError(f"Formula (6) is limited to {_MOST_PAIRED} actions, not {shape[-1]}.")
    shortfalls = means.max(axis=1, keepdims=True) - means
    loss = (shortfalls * _probabilities(means, deviations)).sum(axis=1)
    return (2 * _printed_pairs(means, deviations) - loss).reshape(shape[:-1])[()]


def _rows(mu: ArrayLike, sigma: ArrayLike) -> tuple[Floats, Floats, tuple[int, ...]]:
    """The arguments as (n, M) arrays, and their common shape."""
    means, deviations = finite_array("mu", mu), finite_array("sigma", sigma)
    if deviations.min(initial=0) < 0:
        raise InputError(f"sigma must not be negative, but holds {deviations.min()}.")
    try:
        shape = np.broadcast_shapes(means.shape, deviations.shape, (1,))
    except ValueError:
        raise InputError(
            f"mu has shape {means.shape} and sigma {deviations.shape}, which do not broadcast. "
            "Actions go on the last axis."
        ) from None
    if shape[-1] == 0:
        raise InputError("mu and sigma must hold at least one action, on their last axis.")
    means, deviations = (
        np.array(np.broadcast_to(array, shape), order="C").reshape(-1, shape[-1])
        for array in (means, deviations)
    )
    return means, deviations, shape


@compiled
def _biases(mu: Floats, sigma: Floats) -> Floats:
    result = np.zeros(len(mu))
    centres, scales = np.empty((2, mu.shape[1]))
    for row in range(len(mu) if mu.shape[1] > 1 else 0):
        unit = _standardise(mu[row], sigma[row], centres, scales)
        result[row] = unit * max(_mean_above_floor(centres, scales) - centres.max(), 0.0)
    return result


@compiled
def _probabilities(mu: Floats, sigma: Floats) -> Floats:
    result = np.empty(mu.shape)
    centres, scales = np.empty((2, mu.shape[1]))
    for row in range(len(mu)):
        if mu.shape[1] == 2:
            lead, spread = mu[row, 0] - mu[row, 1], math.hypot(sigma[row, 0], sigma[row, 1])
            z = lead / spread / math.sqrt(2) if lead else 0.0
            result[row, 0], result[row, 1] = math.erfc(-z) / 2, math.erfc(z) / 2
        else:
            _standardise(mu[row], sigma[row], centres, scales)
            for i, chance in enumerate(_chances(centres, scales)):
                result[row, i] = chance
    return result


@compiled
def _biases_of_two(mu: Floats, sigma: Floats) -> Floats:
    """The closed form (Clark, 1961). It stands apart, so that the integral need not be compiled."""
    result = np.empty(len(mu))
    for row in range(len(mu)):
        gap, spread = abs(mu[row, 0] - mu[row, 1]), math.hypot(sigma[row, 0], sigma[row, 1])
        z = gap / spread
        tail = math.exp(-z * z / 2) / _ROOT_TWO_PI - z * math.erfc(z / math.sqrt(2)) / 2
        result[row] = spread * tail if gap < 38 * spread else 0.0
    return result


@compiled
def _standardise(mu: Floats, sigma: Floats, centres: Floats, scales: Floats) -> float:
    """Fill in μ, measured from the floor, and σ, in units of the largest σ, which is returned."""
    unit, best, anchor = sigma.max(), mu.max(), 0
    for i in range(len(mu)):
        scales[i] = max(sigma[i] / unit, _NARROWEST) if unit else 1.0
        centres[i] = (mu[i] - best) - _REACH * sigma[i]
        anchor = i if centres[i] > centres[anchor] else anchor
    # Differences from the action that sets the floor keep the digits of the narrowest factors.
    for i in range(len(mu)):
        lead = mu[i] - mu[anchor]
        centres[i] = max(lead / unit, -_FARTHEST) if lead else 0.0
    floor = -math.inf
    for i in range(len(mu)):
        floor = max(floor, centres[i] - _REACH * scales[i])
    centres -= floor
    return unit


@compiled
def _normal(z: float) -> tuple[float, float]:
    """Φ(z) and φ(z), constant beyond the reach."""
    z = min(max(z, -_REACH), _REACH)
    row = np.uint64((z + _REACH) * _STEPS + 0.5)
    t = z - (row / _STEPS - _REACH)
    c1, c2, c3 = _TAYLOR[row, 1], _TAYLOR[row, 2], _TAYLOR[row, 3]
    c4, c5 = _TAYLOR[row, 4], _TAYLOR[row, 5]
    law = _TAYLOR[row, 0] + t * (c1 + t * (c2 + t * (c3 + t * (c4 + t * c5))))
    density = c1 + t * (2 * c2 + t * (3 * c3 + t * (4 * c4 + t * 5 * c5)))
    return law, density if abs(z) < _REACH else 0.0


@compiled
def _law(u: float, centres: Floats, scales: Floats) -> float:
    """F(u)."""
    product = 1.0
    for i in range(len(centres)):
        product *= _normal((u - centres[i]) / scales[i])[0]
    return product


@compiled
def _panels(centres: Floats, scales: Floats) -> list[float]:
    """Edges from the floor until every factor is flat, spaced by the narrowest that is not."""
    # A product of many factors rises more steeply than any of them.
    edges, width = [0.0], 7.5 / (1.4 + math.log(len(centres)))
    while True:
        narrowest = math.inf
        for i in range(len(centres)):
            if centres[i] + _REACH * scales[i] > edges[-1]:
                narrowest = min(narrowest, scales[i])
        if narrowest == math.inf:
            return edges
        edges.append(edges[-1] + width * narrowest)


@compiled
def _rule(
    edges: list[float], centres: Floats, scales: Floats, least: float
) -> tuple[Floats, Floats]:
    """Gauss–Legendre nodes on the panels where F reaches `least`, and their weights times F."""
    first, order = 0, len(_ROOTS)
    while first + 2 < len(edges) and _law(edges[first + 1], centres, scales) < least:
        first += 1
    nodes, masses = np.empty((2, order * (len(edges) - 1 - first)))
    for panel in range(len(edges) - 1 - first):
        start = edges[first + panel]
        half = (edges[first + panel + 1] - start) / 2
        for k in range(order):
            nodes[order * panel + k] = start + half * (1 + _ROOTS[k])
            masses[order * panel + k] = half * _WEIGHTS[k]
    for i in range(len(centres)):
        sharpness = 1 / scales[i]
        for k in range(len(nodes)):
            masses[k] *= _normal((nodes[k] - centres[i]) * sharpness)[0]
    return nodes, masses


@compiled
def _mean_above_floor(centres: Floats, scales: Floats) -> float:
    edges = _panels(centres, scales)
    return edges[-1] - _rule(edges, centres, scales, _NEGLIGIBLE)[1].sum()


@compiled
def _chances(centres: Floats, scales: Floats) -> Floats:
    """∫F·φ_i/Φ_i for each action."""
    nodes, masses = _rule(_panels(centres, scales), centres, scales, _NEGLIGIBLE)
    chances, total = np.zeros(len(centres)), 0.0
    for i in range(len(centres)):
        sharpness = 1 / scales[i]
        for k in range(len(nodes)):
            law, density = _normal((nodes[k] - centres[i]) * sharpness)
            chances[i] += masses[k] * sharpness * density / law
        total += chances[i]
    return chances / total


@compiled
def _printed_pairs(mu: Floats, sigma: Floats) -> Floats:
    """The second term of formula (6), over unordered pairs."""
    result = np.zeros(len(mu))
    centres, scales = np.empty((2, mu.shape[1]))
    for row in range(len(mu)):
        if _standardise(mu[row], sigma[row], centres, scales):
            result[row] = _pair_sum(mu[row], sigma[row], centres, scales)
    return result


@compiled
def _pair_sum(mu: Floats, sigma: Floats, centres: Floats, scales: Floats) -> float:
    anchor = np.argmax(centres - _REACH * scales)
    nodes, masses, inverses = _shared_rule(centres, scales)
    total = 0.0
    for i in range(len(mu)):
        for j in range(i):
            spread = math.hypot(sigma[i], sigma[j])
            if spread == 0:
                continue
            if anchor in (i, j):  # the others may then be largest below the floor
                chance = _chance_of_pair(mu, sigma, i, j)
            else:
                centre, scale = _merged(centres, scales, i, j)
                chance = 0.0
                for k in range(len(nodes)):
                    density = _normal((nodes[k] - centre) / scale)[1] / scale
                    chance += masses[k] * inverses[i, k] * inverses[j, k] * density
            distance = (sigma[i] / spread) * (sigma[j] / spread) * (mu[i] - mu[j])
            total += spread / _ROOT_TWO_PI * math.exp(-(distance**2) / 2) * chance
    return total


@compiled
def _shared_rule(centres: Floats, scales: Floats) -> tuple[Floats, Floats, Floats]:
    """Nodes that resolve every Ũ_ij above the floor; their weights times F; and 1/Φ_i there."""
    # Ũ_ij is at least 1/√2 as wide as the narrower of the two, and ends within 20 of its σ.
    nodes, masses = _rule(_panels(14.5 * scales, scales / math.sqrt(2)), centres, scales, 0.0)
    inverses = np.empty((len(centres), len(nodes)))
    for i in range(len(centres)):
        for k in range(len(nodes)):
            inverses[i, k] = 1 / _normal((nodes[k] - centres[i]) / scales[i])[0]
    return nodes, masses, inverses


@compiled
def _merged(mu: Floats, sigma: Floats, i: int, j: int) -> tuple[float, float]:
    """The mean and the standard deviation of Ũ_ij."""
    narrow, wide = (i, j) if sigma[i] < sigma[j] else (j, i)
    share = sigma[narrow] / math.hypot(sigma[i], sigma[j])
    return mu[narrow] + share**2 * (mu[wide] - mu[narrow]), share * sigma[wide]


@compiled
def _chance_of_pair(mu: Floats, sigma: Floats, i: int, j: int) -> float:
    """P(Ũ_ij ≥ every other U), for j < i."""
    means, deviations = mu - mu[i if sigma[i] < sigma[j] else j], sigma.copy()
    means[j], deviations[j] = _merged(means, sigma, i, j)
    means[i], deviations[i] = means[-1], deviations[-1]
    centres, scales = np.empty((2, len(mu) - 1))
    _standardise(means[:-1], deviations[:-1], centres, scales)
    return _chances(centres, scales)[j]
