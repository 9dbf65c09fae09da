"""Performance measures and their Monte-Carlo errors, after Morris, White & Crowther (2019)."""

import math
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import ndtri

from kbrl_stats.arguments import finite_array, float_array, number
from kbrl_stats.arrays import Floats
from kbrl_stats.diagnostics.montecarlo import Estimate, mean, proportion
from kbrl_stats.errors import InputError

Row = tuple[float, float, float, float, int]


def performance(
    estimates: ArrayLike,
    truth: float,
    se: ArrayLike | None = None,
    *,
    low: ArrayLike | None = None,
    high: ArrayLike | None = None,
    level: float = 0.95,
    jackknife: bool = False,
) -> pd.DataFrame:
    """How well independent replicates of an estimator do against the truth.

    Each measure is itself estimated from a finite number of replicates, so each comes with its
    Monte-Carlo standard error (MCSE). An interval with an infinite limit does not count as
    covering, since a method could otherwise reach any coverage by declining to answer.

    Parameters
    ----------
    estimates : (n,)
        θ̂ in each replicate. NaN marks a missing one, which is left out and counted.
    truth : float
        θ.
    se : (n,) or float, optional
        The standard errors that the estimator reported. A NaN removes its replicate only from
        the measures that need it.
    low, high : (n,) or float, optional
        The limits that the estimator reported, which then take the place of θ̂ ± z·se. They
        need not be symmetric or finite, and a NaN is treated as in `se`.
    level : float
        Of the intervals θ̂ ± z·se whose coverage is measured, and of the result's own intervals.
    jackknife : bool
        Take the errors of `empirical_se` and `model_se_error` from the jackknife, which does
        not assume that θ̂ is normal.

    Returns
    -------
    DataFrame
        Rows `bias`, `empirical_se` and `mse`. Given `se`, also `model_se` and `model_se_error`
        (per cent). Given `se` or limits, also `coverage` and `bias_eliminated_coverage`. Given
        limits or an infinite `se`, also the share of `unbounded` intervals,
        `coverage_with_unbounded`, `mean_width` and `median_width`.
        Columns `estimate`, `mcse`, the interval `low` to `high` (Wilson's for a share), and the
        replicates used, `n`, and `missing`.

    References
    ----------
    Morris, White & Crowther (2019), Using simulation studies to evaluate statistical methods,
    Statistics in Medicine 38.

    Examples
    --------
    Of four intervals for a true value of 2, two cover it, one misses and one is unbounded.

    >>> table = ks.performance([1, 2, 3, 6], 2, low=[0, 1, 1, 4], high=[3, 3, np.inf, 8])
    >>> table.loc[["bias", "coverage", "unbounded"], ["estimate", "mcse"]].round(2).to_numpy()
    array([[1.  , 1.08],
           [0.5 , 0.25],
           [0.25, 0.22]])
    """
    values = _replicates("estimates", estimates)
    target = finite_array("truth", truth)
    if target.size != 1:
        raise InputError(f"truth must be one number, not an array of shape {target.shape}.")
    level = number("level", level, above=0, below=1)
    present = ~np.isnan(values)
    errors = values[present] - target.item()
    reported = None if se is None else _standard_errors(se, len(values))[present]
    limits = None if low is None and high is None else _limits(low, high, len(values))[:, present]
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        rows = {
            "bias": _row(mean(errors), len(errors), level),
            "empirical_se": _row(_empirical_se(errors, jackknife).within(0), len(errors), level),
            "mse": _row(mean(errors**2).within(0), len(errors), level),
        }
        if reported is not None:
            rows |= _reported_measures(errors, reported, level, jackknife)
        if limits is not None:
            rows |= _interval_measures(limits - target.item(), errors, level, with_widths=True)
        elif reported is not None:
            half = np.outer([-1, 1], ndtri((1 + level) / 2) * reported)
            normal = np.where(np.isinf(half), half, errors + half)
            rows |= _interval_measures(
                normal, errors, level, with_widths=bool(np.isinf(half).any())
            )
    columns = ["estimate", "mcse", "low", "high", "n"]
    table = pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="measure"), columns)
    return table.assign(missing=len(values) - table["n"])


def unbounded(low: ArrayLike, high: ArrayLike) -> Any:
    """Whether each interval has an infinite limit."""
    return np.isinf(low) | np.isinf(high)


def widths(low: Any, high: Any) -> Floats:
    """Each interval's width: infinite unless both of its limits are finite."""
    with np.errstate(invalid="ignore"):
        return np.where(np.isfinite(low) & np.isfinite(high), high - low, np.inf)


def covers(low: Any, high: Any, truth: Any) -> Any:
    """Whether each interval is bounded and holds the truth."""
    return (low <= truth) & (truth <= high) & ~unbounded(low, high)


def _replicates(name: str, values: ArrayLike) -> Floats:
    array = float_array(name, values)
    if array.ndim != 1 or not array.size:
        raise InputError(f"{name} must hold one number per replicate, not shape {array.shape}.")
    return array


def _reported(name: str, given: Any, count: int) -> Floats:
    values = _replicates(name, np.full(count, given) if np.isscalar(given) else given)
    if len(values) != count:
        raise InputError(f"{name} has {len(values)} values, but there are {count} estimates.")
    return values


def _limits(low: Any, high: Any, count: int) -> Floats:
    if low is None or high is None:
        raise InputError("Give both low and high. A one-sided interval has an infinite limit.")
    limits = np.array([_reported("low", low, count), _reported("high", high, count)])
    if (crossed := limits[0] > limits[1]).any():
        raise InputError(f"low must not exceed high, but it does in row {crossed.argmax()}.")
    return limits


def _standard_errors(se: Any, count: int) -> Floats:
    reported = _reported("se", se, count)
    if (reported < 0).any():
        raise InputError(f"se must not be negative, but row {np.argmax(reported < 0)} is.")
    return reported


def _row(measure: Estimate, used: int, level: float) -> Row:
    low, high = measure.interval(level)
    return float(measure.estimate), float(measure.mcse), float(low), float(high), used


def _reported_measures(
    errors: Floats, reported: Floats, level: float, jackknife: bool
) -> dict[str, Row]:
    known = ~np.isnan(reported)
    used = int(known.sum())
    return {
        "model_se": _row(mean(reported[known] ** 2).root(), used, level),
        "model_se_error": _row(_model_se_error(errors, reported, jackknife), used, level),
    }


def _interval_measures(
    limits: Floats, errors: Floats, level: float, *, with_widths: bool
) -> dict[str, Row]:
    """`limits` is (2, n), measured from the truth as `errors` are."""
    low, high = limits[:, ~np.isnan(limits).any(axis=0)]
    rows = {
        "coverage": _share(covers(low, high, 0.0), level),
        "bias_eliminated_coverage": _share(covers(low, high, mean(errors).estimate), level),
    }
    if not with_widths:
        return rows
    lengths = widths(low, high)
    return rows | {
        "unbounded": _share(unbounded(low, high), level),
        "coverage_with_unbounded": _share((low <= 0) & (high >= 0), level),
        "mean_width": _row(mean(lengths).within(0), len(lengths), level),
        "median_width": _median(lengths, level),
    }


def _share(events: Any, level: float) -> Row:
    share, _, low, high, used = _row(proportion(events), len(events), level)
    return share, math.sqrt(share * (1 - share) / max(used, 1)), low, high, used


def _median(sizes: Floats, level: float) -> Row:
    """With the sign test's interval, and the error that its length implies."""
    from scipy.stats import binom

    count = len(sizes)
    if not count:
        return math.nan, math.nan, math.nan, math.nan, 0
    rank = int(binom.ppf((1 - level) / 2, count, 0.5))
    ordered = np.concatenate([[0], np.sort(sizes), [np.inf]])
    low, high = ordered[rank], ordered[-1 - rank]
    error = (high - low) / (-2 * ndtri(binom.cdf(rank - 1, count, 0.5)))
    return float(np.median(sizes)), error, low, high, count


def _empirical_se(errors: Floats, jackknife: bool) -> Estimate:
    count = len(errors)
    if count < 2:
        return Estimate(np.float64("nan"), np.float64("nan"))
    spread = errors.std(ddof=1)
    if jackknife:
        return Estimate(spread, _jackknife_error(_spreads_without_each(errors)), count - 1)
    return Estimate(spread, spread / math.sqrt(2 * (count - 1)), count - 1)


def _model_se_error(errors: Floats, reported: Floats, jackknife: bool) -> Estimate:
    known = ~np.isnan(reported)
    model, empirical = mean(reported[known] ** 2).root(), _empirical_se(errors, jackknife=False)
    percent = 100 * model.estimate / empirical.estimate
    if jackknife:
        squares = np.where(known, reported**2, 0.0)
        models = np.sqrt((squares.sum() - squares) / (known.sum() - known))
        error = _jackknife_error(100 * models / _spreads_without_each(errors))
    else:
        error = percent * np.hypot(model.mcse / model.estimate, empirical.mcse / empirical.estimate)
    return Estimate(percent - 100, error, model.dof)


def _spreads_without_each(errors: Floats) -> Floats:
    """Every leave-one-out standard deviation, by downdating the sum of squares."""
    count = len(errors)
    if count < 3:
        return np.full(count, np.nan)
    squares = (errors - errors.mean()) ** 2
    return np.sqrt(np.maximum(squares.sum() - squares * count / (count - 1), 0) / (count - 2))


def _jackknife_error(partial: Floats) -> float:
    return mean(partial).mcse * (len(partial) - 1)
