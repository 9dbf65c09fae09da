"""Estimates with their Monte-Carlo errors. The replicate, on axis 0, is the unit of resampling.

Nothing is dropped here: a NaN among the replicates gives a NaN, and so no verdict.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from kbrl_stats.diagnostics.findings import Check
from kbrl_stats.diagnostics.numbers import with_error
from kbrl_stats.errors import InputError


@dataclass(frozen=True, eq=False)
class Estimate:
    """A number, or an array of them, with its Monte-Carlo standard error.

    `least` and `most` are the values that the quantity can take, which its intervals keep to.
    The other fields are those of a `Check`.
    """

    estimate: Any
    mcse: Any
    dof: float = math.inf
    trials: int | None = None
    skew: Any = 0.0
    unseen_skew: Any = 0.0
    least: float = -math.inf
    most: float = math.inf
    inflation: float = 0.0

    @classmethod
    def stacked(cls, parts: Iterable[Estimate]) -> Estimate:
        """Several estimates as one, on a new first axis, with their fewest degrees of freedom."""
        parts = list(parts)
        names = "estimate", "mcse", "skew", "unseen_skew"
        estimates, errors, *skews = (np.array([getattr(p, n) for p in parts]) for n in names)
        dof = min((part.dof for part in parts), default=math.inf)
        shapes: list[Any] = [own if own.any() else 0.0 for own in skews]
        whole = cls(estimates, errors, dof, None, *shapes)
        least = min((part.least for part in parts), default=-math.inf)
        return whole.within(least, max((part.most for part in parts), default=math.inf))

    def within(self, least: float, most: float = math.inf) -> Estimate:
        """The same estimate, of a quantity that can take only these values."""
        return replace(self, least=least, most=most)

    def skewed(self, influence: ArrayLike) -> Estimate:
        """With the skewness of the mean of these values, which its error is to first order.

        The samples that mislead are those that lack the long tail, and show too little skewness.
        So each tail may add three standard errors of its share of the skewness, and at least what
        one more replicate would add √(2 log n) deviations out, about the largest of n normal ones.
        """
        values = np.asarray(influence, dtype=np.float64)
        with np.errstate(all="ignore"):
            centred = values - mean(values).estimate
            centred /= np.abs(centred).max(axis=0, initial=0)
            cubes = np.nan_to_num(centred / np.linalg.norm(centred, axis=0)) ** 3
        count = max(len(values), 1)
        one_more = (2 * math.log(count)) ** 1.5 / count
        down, up = (
            np.maximum(3 * np.linalg.norm(tail, axis=0), one_more)
            for tail in (cubes.clip(max=0), cubes.clip(min=0))
        )
        return replace(self, skew=cubes.sum(axis=0) + (up - down) / 2, unseen_skew=(up + down) / 2)

    def scaled(self, factor: Any, shift: Any = 0.0) -> Estimate:
        """The estimate of factor × quantity + shift, for constants."""
        return Estimate(self.estimate * factor + shift, self.mcse * np.abs(factor), self.dof)

    def root(self) -> Estimate:
        """The estimate of the quantity's square root, by the delta method."""
        root = np.sqrt(self.estimate)
        return Estimate(root, self.mcse / np.where(root > 0, 2 * root, 1), self.dof, least=0.0)

    def __getitem__(self, index: Any) -> Estimate:
        skew, unseen = (
            own[index] if np.ndim(own) else own for own in (self.skew, self.unseen_skew)
        )
        part = replace(self, estimate=self.estimate[index], mcse=self.mcse[index])
        return replace(part, skew=skew, unseen_skew=unseen)

    def __str__(self) -> str:
        """For a sentence, as 0.123 ± 0.045."""
        if np.ndim(self.estimate):
            return repr(self)
        return with_error(float(self.estimate), float(self.mcse))

    def interval(self, level: float = 0.95) -> tuple[Any, Any]:
        """Student's interval, or Wilson's for a proportion."""
        if self.trials:
            from statsmodels.stats.proportion import proportion_confint

            return proportion_confint(self.estimate * self.trials, self.trials, 1 - level, "wilson")
        half = stdtrit(self.dof, (1 + level) / 2) * self.mcse
        # Rounding may leave the estimate itself just outside its range.
        least, most = np.minimum(self.least, self.estimate), np.maximum(self.most, self.estimate)
        return np.maximum(self.estimate - half, least), np.minimum(self.estimate + half, most)

    def limits(self) -> dict[str, Any]:
        """The 95% interval, as the columns `low` and `high` of a tidy table."""
        low, high = self.interval()
        return {"low": low, "high": high}

    def check(
        self, quantity: str, *, low: float = -math.inf, high: float = math.inf, slack: float = 0.0
    ) -> Check:
        """The assertion that the estimated quantity lies in [low, high]."""
        estimate, mcse = float(self.estimate), float(self.mcse)
        skews = float(self.skew), float(self.unseen_skew)
        check = Check(quantity, estimate, mcse, low, high, self.dof, slack, self.trials, *skews)
        return replace(check, least=self.least, most=self.most, inflation=self.inflation)


def exact(
    quantity: str,
    value: float,
    *,
    low: float = -math.inf,
    high: float = math.inf,
    slack: float = 0.0,
) -> Check:
    """The assertion that a value with no sampling error lies in [low, high]."""
    return Check(quantity, float(value), None, low, high, slack=slack)


def mean(values: ArrayLike) -> Estimate:
    """The mean over replicates."""
    array = np.asarray(values, dtype=np.float64)
    count = len(array)
    unknown = np.full(array.shape[1:], np.nan)[()]
    with np.errstate(invalid="ignore", over="ignore"):
        centre = array.mean(axis=0) if count else unknown
        error = array.std(axis=0, ddof=1) / math.sqrt(count) if count > 1 else unknown
    return Estimate(centre, error, max(count - 1, 1))


def difference(first: ArrayLike, second: ArrayLike) -> Estimate:
    """E[first − second], paired."""
    first, second = paired(first, second)
    with np.errstate(invalid="ignore"):
        return mean(first - second)


def ratio(numerator: ArrayLike, denominator: ArrayLike) -> Estimate:
    """E[numerator] / E[denominator], paired, by the delta method."""
    top, bottom = paired(numerator, denominator)
    scale = mean(bottom).estimate
    with np.errstate(invalid="ignore", divide="ignore"):
        quotient = mean(top).estimate / scale
        influence = mean((top - quotient * bottom) / scale)
    return Estimate(quotient, influence.mcse, influence.dof)


def covariance(first: ArrayLike, second: ArrayLike) -> Estimate:
    """The covariance over replicates, paired. Further axes broadcast."""
    one, other = paired(first, second)
    products = (one - one.mean(axis=0)) * (other - other.mean(axis=0))
    return mean(products).scaled(len(products) / max(len(products) - 1, 1))


def proportion(successes: ArrayLike) -> Estimate:
    """The share of independent trials that succeed.

    The error is half of Wilson's one-sigma interval: √(p(1−p)/n), but not 0 at p = 0 or 1.
    """
    outcomes = np.asarray(successes, dtype=np.float64)
    if not np.isin(outcomes[~np.isnan(outcomes)], (0, 1)).all():
        raise InputError("A proportion needs booleans; take the mean of shares instead.")
    counts, trials = outcomes.sum(axis=0), len(outcomes)
    if trials == 0:
        return Estimate(counts * np.nan, counts * np.nan)
    share = counts / trials
    error = np.sqrt(trials * share * (1 - share) + 0.25) / (trials + 1)
    return Estimate(share, error, trials=trials).within(0, 1)


def jackknife(
    statistic: Callable[..., ArrayLike], *samples: ArrayLike, groups: int = 100
) -> Estimate:
    """Any smooth `statistic(*arrays)`, with the delete-a-group jackknife's error.

    Row i of every sample is deleted together, so paired samples stay paired; independent ones
    may differ in length.
    """
    arrays = [np.asarray(sample) for sample in samples]
    groups = min(groups, *map(len, arrays))
    whole = np.asarray(statistic(*arrays), dtype=np.float64)[()]
    if groups < 2:
        return Estimate(whole, whole * np.nan)
    members = [np.arange(len(array)) % groups for array in arrays]
    partial = np.array(
        [
            statistic(*(rows[of != group] for rows, of in zip(arrays, members, strict=True)))
            for group in range(groups)
        ],
        dtype=np.float64,
    )
    return Estimate(whole, math.sqrt(groups - 1) * partial.std(axis=0), groups - 1)


def by_replicate(rows: pd.DataFrame, column: str) -> pd.DataFrame:
    """A column of stored rows as a table: a row per replicate, a column per row within it."""
    position = rows.groupby("replicate", sort=False).cumcount()
    return rows[column].set_axis([rows["replicate"], position]).unstack()


def paired(*samples: Any) -> list[Any]:
    """Float arrays whose rows match. Pandas objects are matched on the index they share."""
    if all(isinstance(sample, pd.Series | pd.DataFrame) for sample in samples):
        indexes = [sample.index for sample in samples]
        if not all(index.equals(indexes[0]) for index in indexes):
            shared = reduce(pd.Index.intersection, indexes)
            samples = tuple(sample.loc[shared] for sample in samples)
    arrays = [np.asarray(sample, dtype=np.float64) for sample in samples]
    if len({len(array) for array in arrays}) > 1:
        raise InputError("Paired samples must be equally long, or indexed by replicate.")
    return arrays
