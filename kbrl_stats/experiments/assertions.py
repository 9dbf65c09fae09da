"""The five things that a claim can assert of a study's rows, and findings made of them.

| type          | what must lie in the margin [low, high]                 |
|---------------|---------------------------------------------------------|
| `Rate`        | the slope of the log mean on log m                      |
| `Mean`        | the mean, or its ratio to a prediction                  |
| `Probability` | the share of replicates in which something is true      |
| `Always`      | a value, in every replicate                             |
| `Normal`      | the departures from a normal law, each within its limit |

Support needs the whole interval inside the margin, as in the two one-sided tests of equivalence.
Any other statistic makes its own `Check`, by `Estimate.check` or `exact`.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr

from kbrl_stats.arrays import Floats
from kbrl_stats.diagnostics.findings import Chart, Check, Claim, Control, Finding, Table, Verdict
from kbrl_stats.diagnostics.limits import Departure
from kbrl_stats.diagnostics.montecarlo import Estimate, exact, mean, paired, proportion, ratio
from kbrl_stats.diagnostics.normality import shape, uniform_distance
from kbrl_stats.diagnostics.slopes import plain_slope, slope

_CLEAR_SLOPE = 0.25


class Assertion(ABC):
    """Something that must hold of the rows."""

    @abstractmethod
    def checks(self) -> tuple[Check, ...]:
        """What the verdict weighs."""

    @abstractmethod
    def falsified(self) -> "Assertion":
        """The same test on the same rows, altered so that the assertion is clearly false."""


@dataclass(frozen=True, eq=False)
class _InMargin(Assertion):
    """That a `quantity` lies in [low, high]. `slack` bounds its numerical error."""

    quantity: str
    _: KW_ONLY
    low: float = -math.inf
    high: float = math.inf
    slack: float = 0.0

    @property
    @abstractmethod
    def found(self) -> Estimate:
        """The quantity's estimate."""

    def checks(self) -> tuple[Check, ...]:
        return (self.found.check(self.quantity, low=self.low, high=self.high, slack=self.slack),)


@dataclass(frozen=True, eq=False)
class Rate(_InMargin):
    """That the slope of log `means` on log `samples` lies in a margin. Cells must be independent.

    Sizes are weighted equally, so that the estimand does not depend on the noise.

    Parameters
    ----------
    quantity : what is measured, in words
    samples, means : each cell's m, and its mean with its Monte-Carlo error. For a family of
        `outcomes.along("samples")` they are `family.samples` and `family.mean(column)`.
    errors : a bound on each mean's numerical error. It widens the interval by the most that it
        can move the slope.
    low, high : the margin
    slack : a bound on the quantity's numerical error, which widens its interval

    Examples
    --------
    >>> samples = np.array([100, 400, 1600])
    >>> errors = np.outer([0.9, 1.0, 1.1], samples**-0.5)  # three replicates of each size
    >>> means = ks.Mean("Error", errors).found
    >>> round(ks.Rate("Slope of the error", samples, means, high=-0.3).found.estimate, 3)
    -0.5
    """

    samples: Floats
    means: Estimate
    errors: ArrayLike = 0.0

    @cached_property
    def found(self) -> Estimate:
        means = self.means
        with np.errstate(invalid="ignore", divide="ignore"):
            parts = self._contrast * means.mcse / means.estimate
            shares = np.nan_to_num(parts / np.linalg.norm(parts))
        dof = means.dof / ((shares**4).sum() or 1.0)  # Satterthwaite
        found = slope(self.samples, means.estimate, means.mcse, dof=float(dof), weighted=False)
        skew, unseen = shares**3 * means.skew, np.abs(shares) ** 3 * means.unseen_skew
        return replace(found, skew=skew.sum(), unseen_skew=unseen.sum())

    @property
    def numerical_slack(self) -> float:
        """The most that `errors` can move the slope."""
        with np.errstate(invalid="ignore", divide="ignore"):
            return float(np.abs(self._contrast) @ -np.log1p(-(self.errors / self.means.estimate)))

    def checks(self) -> tuple[Check, ...]:
        (check,) = super().checks()
        return (replace(check, slack=self.slack + self.numerical_slack),)

    def falsified(self) -> "Rate":
        tilt = _past_margin(self.found.estimate, self.low, self.high, _CLEAR_SLOPE)
        factors = (self.samples / self.samples[-1]) ** tilt
        return replace(self, means=self.means.scaled(factors), errors=factors * self.errors)

    def floored(self, floor: float) -> "Rate":
        """The same assertion, had every replicate's value been larger by `floor`."""
        return replace(self, means=self.means.scaled(1.0, floor))

    @property
    def least_floor(self) -> float:
        """What, added to every value, would bring the slope up to `high`; 0 if it is not below."""
        from scipy.optimize import brentq

        def excess(floor: float) -> float:
            return plain_slope(self.samples, self.means.estimate + floor) - self.high

        inside = self.found.estimate < self.high
        return brentq(excess, 0, 1e9 * self.means.estimate.max()) if inside else 0.0

    @cached_property
    def _contrast(self) -> Floats:
        """The slope is this combination of the logarithms of the means."""
        centred = np.log(self.samples) - np.log(self.samples).mean()
        return centred / ((centred @ centred) or 1.0)


@dataclass(frozen=True, eq=False)
class Mean(_InMargin):
    """That the mean over replicates, or its ratio to a prediction, lies in a margin.

    Parameters
    ----------
    quantity : what is measured, in words
    values : one for each replicate
    against : a number, or a value for each replicate, by whose mean the mean is divided. Columns
        from `outcome.column` are paired by replicate.
    least : the least that the quantity can be, such as 0 for a norm. No limit is shown below it.
    low, high : the margin
    slack : a bound on the quantity's numerical error, which widens its interval

    Examples
    --------
    >>> print(ks.Mean("Over the prediction", [1.8, 2.0, 2.2], 2.0, low=0.9, high=1.1).found)
    1.000 ± 0.058
    """

    values: ArrayLike
    against: ArrayLike | None = None
    least: float = -math.inf

    @cached_property
    def found(self) -> Estimate:
        values, against = self._paired
        found = mean(values) if self.against is None else ratio(values, against)
        with np.errstate(all="ignore"):
            influence = (values - found.estimate * against) / against.sum()
            # Fieller's interval, to first order: the error depends on where the ratio truly is.
            fieller = 3 * abs(influence @ against / against.sum()) / np.linalg.norm(influence)
        found = found.skewed(influence).within(self.least)
        return replace(found, unseen_skew=found.unseen_skew + np.nan_to_num(fieller))

    def falsified(self) -> "Mean":
        (values, against), found = self._paired, self.found
        deviation = found.mcse * math.sqrt(len(values))
        shift = _past_margin(found.estimate, self.low, self.high, deviation)
        return replace(self, values=values + shift * against, against=against, least=-math.inf)

    @property
    def _paired(self) -> list[Floats]:
        against = 1.0 if self.against is None else self.against
        return paired(
            self.values, against if np.ndim(against) else np.full(np.shape(self.values), against)
        )


@dataclass(frozen=True, eq=False)
class Probability(_InMargin):
    """That the chance of an event lies in a margin. It is judged by the binomial law.

    Parameters
    ----------
    quantity : what is measured, in words
    happened : whether the event happened, in each replicate
    low, high : the margin
    slack : a bound on the quantity's numerical error, which widens its interval

    Examples
    --------
    >>> float(ks.Probability("Coverage", [True] * 19 + [False], low=0.9).found.estimate)
    0.95
    """

    happened: ArrayLike

    @cached_property
    def found(self) -> Estimate:
        return proportion(self.happened)

    def falsified(self) -> "Probability":
        """All but one in ten of the replicates take the side that lies further from the margin."""
        kept = np.arange(np.size(self.happened)) % 10 == 9
        return replace(self, happened=np.where(kept, self.happened, self.low < 1 - self.high))


@dataclass(frozen=True, eq=False)
class Always(Assertion):
    """That every value lies in a margin. One violation, beyond `slack`, contradicts it.

    Parameters
    ----------
    quantity : what is measured, in words
    values : any number of them. A NaN among them leaves the check undecided.
    low, high : the margin
    slack : a bound on each value's numerical error

    Examples
    --------
    >>> (check,) = ks.Always("Error over its bound", [0.2, 0.9, 0.5], high=1.0).checks()
    >>> check.estimate  # the worst of them
    0.9
    """

    quantity: str
    values: ArrayLike
    _: KW_ONLY
    low: float = -math.inf
    high: float = math.inf
    slack: float = 0.0

    def checks(self) -> tuple[Check, ...]:
        values = np.asarray(self.values, dtype=np.float64)  # pandas would skip a NaN
        least, most = float(values.min()), float(values.max())
        # The check shows the value that comes nearest to the margin's edge, or goes furthest past.
        at_low = self.low > -math.inf and not most - self.high >= self.low - least
        worst = least if at_low else most
        return (exact(self.quantity, worst, low=self.low, high=self.high, slack=self.slack),)

    def falsified(self) -> "Always":
        values = np.array(self.values, dtype=np.float64).ravel()
        start = float(
            np.clip(values[0], *np.nan_to_num([self.low, self.high], posinf=1e300, neginf=-1e300))
        )
        values[0] = start + _past_margin(start, self.low, self.high, 2 * self.slack)
        return replace(self, values=values)


@dataclass(frozen=True, eq=False)
class Normal(Assertion):
    """That a value has a normal law, to within some departures.

    By Edgeworth's expansion the default skewness and excess kurtosis each move no probability by
    more than 0.02. The Kolmogorov distance allows for both, and for its own noise. Showing that
    departures are this small takes many hundreds of replicates.

    Parameters
    ----------
    subject : what is measured, in words
    values : one for each replicate
    skewness, kurtosis, distance : the largest size of each departure
    standard : whether the distance is to N(0, 1), and not to the normal law that fits best

    Examples
    --------
    >>> errors = np.random.default_rng(0).normal(size=2000)
    >>> [check.quantity for check in ks.Normal("e", errors).checks()]
    ['Skewness of e', 'Excess kurtosis of e', 'Distance to normal of e']
    """

    subject: str
    values: ArrayLike
    _: KW_ONLY
    skewness: float = 0.3
    kurtosis: float = 0.8
    distance: float = 0.06
    standard: bool = False

    def checks(self) -> tuple[Check, ...]:
        found, of = shape(self.values), f"of {self.subject}"
        distance = uniform_distance(ndtr(self._array)) if self.standard else found.distance
        law = "N(0, 1)" if self.standard else "normal"
        return (
            found.skewness.check(f"Skewness {of}", low=-self.skewness, high=self.skewness),
            found.kurtosis.check(f"Excess kurtosis {of}", low=-self.kurtosis, high=self.kurtosis),
            distance.check(f"Distance to {law} {of}", high=self.distance),
        )

    def falsified(self) -> "Normal":
        ranks = self._array.argsort().argsort()
        return replace(self, values=(ranks >= 0.9 * (len(ranks) - 1)).astype(np.float64))

    def folded(self) -> "Normal":
        """The same assertion about the error's size, which is never normal."""
        sizes = np.abs(self._array - self._array.mean())
        return replace(self, subject=f"the size of {self.subject}", values=sizes)

    @property
    def _array(self) -> Floats:
        return np.asarray(self.values, dtype=np.float64)


def _past_margin(value: float, low: float, high: float, clearly: float) -> float:
    """The shift that takes `value` past the margin's nearer end: by twice as far as it is from that
    end, and at least by `clearly`.
    """
    upwards = high < math.inf and (low == -math.inf or high - value <= value - low)
    edge = high if upwards else low
    distance = float(np.fmax(2 * abs(value - edge), clearly)) or abs(edge) or 1.0
    return edge + (distance if upwards else -distance) - value


Asserted = Assertion | Check | Iterable["Asserted"]


def checks_of(asserted: Asserted) -> tuple[Check, ...]:
    """The checks of an assertion, or of any nesting of assertions and checks."""
    if isinstance(asserted, Check):
        return (asserted,)
    if isinstance(asserted, Assertion):
        return asserted.checks()
    return tuple(check for each in asserted for check in checks_of(each))


def departures(asserted: Asserted, allowance: float | None) -> list[Departure]:
    """Its checks, as limits neared like m^(−1/2). `allowance` is None if no theory gives one."""
    return [Departure(check, allowance, 0.5) for check in checks_of(asserted)]


def control(name: str, asserted: Asserted, must_be: Verdict = "contradicted") -> Control:
    """The same test on a case whose answer is known, to show that it can come out otherwise.

    Parameters
    ----------
    name : the case, in words
    asserted : an assertion or a `Check`, or any nesting of lists of them
    must_be : the verdict that the case must get, or else the claim is inconclusive

    Returns
    -------
    A `Control`, for the `controls` of `finding`.

    Examples
    --------
    >>> errors = np.array([-0.01, 0.0, 0.02])
    >>> ks.control("A planted bias of 1", ks.Mean("Bias", errors + 1, high=0.1)).must_be
    'contradicted'
    """
    return Control(name, checks_of(asserted), must_be)


def finding(
    claim: Claim,
    asserted: Asserted,
    controls: Iterable[Control],
    *,
    charts: Iterable[Chart] = (),
    tables: Iterable[Table] = (),
    remarks: Iterable[str] = (),
    doubts: Iterable[str] = (),
) -> Finding:
    """The evidence on a claim, as a `Finding` for `Analysis.findings`.

    Parameters
    ----------
    asserted : all that must hold: an assertion or a `Check`, or any nesting of lists of them
    controls : from `control`. One with nothing to check is left out, and a claim with none is
        inconclusive.
    charts, tables, remarks, doubts : as in `Finding`. The first remark is also its `gist`.

    Returns
    -------
    A `Finding`. Its verdict is given later, together with those of the whole report.

    Examples
    --------
    >>> claim = ks.Claim("small-bias", "The bias is small", "A conjecture", "It is below 0.1.")
    >>> errors = np.array([-0.01, 0.0, 0.02])
    >>> planted = ks.control("A planted bias of 1", ks.Mean("Bias", errors + 1, high=0.1))
    >>> found = ks.finding(claim, ks.Mean("Bias", errors, high=0.1), [planted])
    >>> [check.quantity for check in found.checks]
    ['Bias']
    """
    controls = tuple(each for each in controls if each.checks)
    remarks = tuple(remarks)
    shown = tuple(charts), tuple(tables), remarks, tuple(doubts)
    return Finding(claim, checks_of(asserted), controls, *shown, gist="".join(remarks[:1]))
