"""A bootstrap over episodes: a plain check on the other intervals.

References
----------
Efron & Tibshirani (1993), An Introduction to the Bootstrap, chapter 6.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from kbrl_stats.arrays import Bools, Ints
from kbrl_stats.errors import InputError
from kbrl_stats.estimators.core.canonical import Canonical
from kbrl_stats.estimators.core.gain import SeveralGainsError
from kbrl_stats.estimators.core.kernel_fit import KernelFit, KernelModel
from kbrl_stats.estimators.core.layout import arrange
from kbrl_stats.estimators.intervals.default_fit import DefaultFit
from kbrl_stats.estimators.intervals.targets import (
    ActionValues,
    Difference,
    Gain,
    Interval,
    MeanInterval,
    MeanValue,
    Target,
)

_REFITS = 200  # which give a standard error to within 5%


class BootstrapIntervals:
    """An `IntervalMethod`: the estimate ± Student's quantile times its spread over refits.

    Each refit draws whole episodes with replacement, or rows if there are not several. It keeps
    the fit's own weights and bandwidths, and has no correction of the maximum. So the limits show
    the noise alone: they allow neither for bias nor for untried actions after the first.
    """

    def __init__(self, default: DefaultFit) -> None:
        self._default = default

    def limits(
        self, fit: KernelFit, target: Target, *, level: float, simultaneous: bool
    ) -> Interval:
        from scipy.special import ndtr, stdtrit

        default, plain = self._default, fit.plain
        nearby = default.given_nearby if target.only_tried else None
        model = KernelModel(
            plain.settings, plain.data, plain.layout, plain.bandwidths, plain.given_policy, nearby
        )
        centre, units = target.estimate(model.solve()), _units(default.order)
        refits = (_refit(model, rows) for rows in _draws(default.order, units))
        draws = np.array([target.estimate(refit) for refit in refits])
        count, tail = units.max() + 1, (1 - level) / 2
        se = draws.std(axis=0, ddof=1) * np.sqrt(count / max(count - 1, 1))
        known = _tried(plain, target, default) & np.isfinite(se)
        if simultaneous and known.any():
            sizes = np.abs(draws - draws.mean(axis=0))[:, known] / np.maximum(se[known], 1e-300)
            tail = min(tail, ndtr(-np.quantile(sizes.max(axis=1), level, method="higher")))
        se = np.where(known, se, np.inf)[()]
        half, estimate = -stdtrit(max(count - 1, 1), tail) * se, target.estimate(fit)
        low, high = np.minimum(centre - half, estimate), np.maximum(centre + half, estimate)
        if isinstance(target, MeanValue | Gain):  # it does not trace the policy's future
            return MeanInterval(low, high, estimate, centre, se, level, untried=np.nan)
        return Interval(low, high, estimate, centre, se, level)


def _units(order: Canonical) -> Ints:
    """What is drawn: each canonical row's episode from 0, or its own number."""
    data = order.data
    if data.episodes is None or (data.episodes == data.episodes[0]).all():
        return np.arange(len(data))
    return np.unique(data.episodes, return_inverse=True)[1]


def _draws(order: Canonical, units: Ints) -> Iterator[Ints]:
    """Rows of the given sample. An action that a draw misses keeps its own, as a fit needs all."""
    rng, count, codes = np.random.default_rng(0), units.max() + 1, order.data.codes
    for _ in range(_REFITS):
        times = np.bincount(rng.integers(count, size=count), minlength=count)[units]
        times += np.bincount(codes, times)[codes] == 0
        yield order.rows[order.original].repeat(times)


def _refit(model: KernelModel, rows: Ints) -> KernelFit:
    data = model.data.subset(rows)
    try:
        return replace(model, data=data, layout=arrange(data, model.layout.cube)).solve()
    except SeveralGainsError as error:
        raise InputError(
            "The bootstrap drew a sample with no single gain. Give the fit a wider bandwidth, or "
            'use method="influence".'
        ) from error


def _tried(fit: KernelFit, target: Target, default: DefaultFit) -> Bools:
    """Where the actions that the target starts with were tried."""
    states = target.states
    tried = fit.tried(fit.layout.cube.map(states), fit.weights_at(states), default.given_nearby)
    match target:
        case ActionValues():
            return tried
        case Difference(first=first, second=second):
            return tried[:, first] & tried[:, second]
        case Gain():
            return np.array(True)
    if fit.given_policy is not None:
        tried |= fit.given_chances(states) == 0
    elif target.only_tried:
        tried |= tried.any(axis=1, keepdims=True)
    return np.asarray(tried.all(axis=None if isinstance(target, MeanValue) else 1))
