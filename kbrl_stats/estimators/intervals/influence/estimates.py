"""Bias-corrected estimates as linear forms in the data, and their confidence limits."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from kbrl_stats.arrays import Bools, Floats
from kbrl_stats.estimators.intervals import constants
from kbrl_stats.estimators.intervals.influence.downstream import Outlook


@dataclass(frozen=True, eq=False)
class Estimates:
    """Estimates of some shape; `influence` and `onward` have one more axis.

    Attributes
    ----------
    centre : the corrected estimate
    local_correction : the part of the correction that comes from the first step
    kink : what the centre would still lack if the state were at a kink
    influence : each group's contribution to the centre's error
    onward : α times the chance of each next cell
    variance : that of the first step alone
    unseen : the part of it that the residuals do not show
    scarcity : one over its degrees of freedom
    untried : whether the action was never tried near the state
    """

    centre: Floats
    local_correction: Floats
    kink: Floats
    influence: Floats
    onward: Floats
    variance: Floats
    unseen: Floats
    scarcity: Floats
    untried: Bools


def combined(actions: Sequence[Estimates], coefficients: Floats) -> Estimates:
    """Σ c·Q over different actions, whose windows share no sample. `coefficients` is (k, n)."""

    def total(name: str, factors: Floats = coefficients) -> Any:
        pairs = zip(actions, factors, strict=True)
        return sum((getattr(each, name).T * factor).T for each, factor in pairs)

    variances = coefficients**2 * [each.variance for each in actions]
    shares = variances / np.maximum(variances.sum(axis=0), 1e-300)
    return Estimates(
        centre=total("centre"),
        local_correction=total("local_correction"),
        kink=total("kink"),
        influence=total("influence"),
        onward=total("onward"),
        variance=variances.sum(axis=0),
        unseen=total("unseen", coefficients**2),
        scarcity=total("scarcity", shares**2),  # Welch and Satterthwaite's rule
        untried=total("untried", np.abs(coefficients)) > constants.NEGLIGIBLE,
    )


def joined(parts: Iterable[Any], join: Callable[[Any], Any] = np.concatenate) -> Any:
    """One dataclass of arrays from several."""
    parts = list(parts)
    return type(parts[0])(*map(join, zip(*(vars(part).values() for part in parts), strict=True)))


@dataclass(frozen=True, eq=False)
class Spread:
    """All that limits need at any level.

    Attributes
    ----------
    errors, freedom : standard errors and their degrees of freedom; by row, then by episode
    bias : the root mean square of the bias that may be left, of either sign
    above, below : how much further the truth may lie each way; infinite if the data cannot say
    centre, untried : as in `Estimates`
    """

    errors: Floats
    freedom: Floats
    bias: Floats
    above: Floats
    below: Floats
    centre: Floats
    untried: Bools

    @classmethod
    def of(cls, found: Estimates, ahead: Outlook, row_groups: int) -> "Spread":
        by_row, by_episode = np.split(found.influence, [row_groups], axis=-1)
        variance, freedom = _variance(by_row)
        unseen = found.unseen + (np.tensordot(found.onward, ahead.unseen, 1) ** 2).sum(axis=-1)
        errors = [np.sqrt(variance + unseen)]
        freedoms = [1 / np.maximum(1 / freedom, found.scarcity)]
        if by_episode.shape[-1]:
            variance, freedom = _variance(by_episode)
            errors.append(np.sqrt(variance * (1 + 1 / freedom)))
            freedoms.append(freedom)
        return cls(
            np.stack(errors, -1),
            np.stack(freedoms, -1),
            _bias(found, ahead),
            *_allowances(found, ahead),
            found.centre,
            found.untried,
        )

    @property
    def se(self) -> Floats:
        return np.where(self.untried, np.inf, self.errors.max(axis=-1))

    def half_width(self, tail: float | Floats) -> Floats:
        """Noise and bias together, missing on one side with chance `tail`."""
        from scipy.special import ndtri, stdtrit

        noise = (-stdtrit(self.freedom, np.asarray(tail)[..., None]) * self.errors).max(axis=-1)
        return np.hypot(noise, ndtri(tail) * self.bias)

    def low(self, tail: float | Floats) -> Floats:
        return self.centre - self.half_width(tail) - self.below

    def high(self, tail: float | Floats) -> Floats:
        return self.centre + self.half_width(tail) + self.above


def _variance(influence: Floats) -> tuple[Floats, Floats]:
    """The sum of squares, and Satterthwaite's degrees of freedom from their own scatter."""
    squares = influence**2
    total = squares.sum(axis=-1)
    squares /= np.maximum(total, 1e-300)[..., None]
    concentration = np.maximum(np.einsum("...g,...g->...", squares, squares), 1e-300)
    return total, np.clip(3 / concentration - 2, 1, max(influence.shape[-1] - 1, 1))


def _bias(found: Estimates, ahead: Outlook) -> Floats:
    corrections = found.local_correction**2 + (found.onward @ ahead.correction) ** 2
    # In a difference, `onward` has both signs, and the visits that the two futures share cancel.
    on_path = np.abs(np.tensordot(found.onward, ahead.on_path, 1)).sum(axis=-1)
    return np.sqrt(constants.LEFT**2 * corrections + on_path)


def _allowances(found: Estimates, ahead: Outlook) -> tuple[Floats, Floats]:
    """For biases that may be absent but have a known sign, and for untried actions."""
    onward = found.onward
    shifts = [found.kink, (1 - constants.TIE) * (onward @ ahead.maximum), onward @ ahead.detour]
    added, taken = np.maximum(onward, 0), np.maximum(-onward, 0)
    rising = added @ ahead.most_exposure + taken @ ahead.least_exposure
    falling = added @ ahead.least_exposure + taken @ ahead.most_exposure
    open_ended = found.untried | (np.array([rising, falling]) > constants.NEGLIGIBLE)
    sizes = [np.maximum(shifts, 0).sum(axis=0), -np.minimum(shifts, 0).sum(axis=0)]
    above, below = np.where(open_ended, np.inf, sizes)
    return above, below


@lru_cache(maxsize=1)
def _multipliers(groups: int) -> Any:
    return np.random.default_rng(0).standard_normal((groups, constants.DRAWS), dtype=np.float32)


class Band:
    """The largest standardised error over many estimates, by Gaussian multipliers on the groups."""

    def __init__(self, row_groups: int) -> None:
        self._multipliers = _multipliers(row_groups)
        self._largest, self._count = np.zeros(constants.DRAWS), 0

    def include(self, estimates: Estimates) -> None:
        influence = estimates.influence[~estimates.untried][:, : len(self._multipliers)]
        sizes = np.maximum(np.linalg.norm(influence, axis=1, keepdims=True), 1e-300)
        errors = np.abs((influence / sizes).astype(np.float32) @ self._multipliers)
        self._largest = np.maximum(self._largest, errors.max(axis=0, initial=0))
        self._count += len(influence)

    def tail(self, level: float) -> float:
        """The one-sided chance of a miss at each point that gives `level` over all of them."""
        from scipy.special import ndtr

        pointwise = (1 - level) / 2
        bonferroni = pointwise / max(self._count, 1)
        if (1 - level) * constants.DRAWS < 9.5:  # too few draws lie that far out
            return bonferroni
        simulated = ndtr(-np.quantile(self._largest, level, method="higher"))
        return float(np.clip(simulated, bonferroni, pointwise))
