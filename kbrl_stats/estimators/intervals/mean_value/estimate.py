"""An estimate of one number with its influences, so that two can be subtracted."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kbrl_stats.arrays import Floats, Ints
from kbrl_stats.estimators.intervals.targets import MeanInterval

_CLUSTERED = 1.645  # standard errors by which episodes must add variance: a one-sided 5% test


@dataclass(frozen=True, eq=False)
class MeanEstimate:
    """A policy's mean value or gain, or a difference of two.

    Attributes
    ----------
    corrected : the estimate less its smoothing bias
    influence : each row's contribution to its error
    typical : the same, were each row's residual of the size that is usual around it. A few rows may
        weigh so much that their own residuals, small by chance, would hide the noise.
    remainder : what further corrections would add, which gauges the bias that is left
    doubt : (2,) how much lower and higher the truth may be, for what was not tried
    lean : (2,) the same, for a bias of known sign, such as the maximum's
    untried : the share of the policy's weight that falls where its action was not tried
    unseen : a standard error that the influences do not show
    scarcity : one over the standard error's degrees of freedom, if the process forgets slowly
    """

    corrected: float
    influence: Floats
    typical: Floats
    remainder: float
    doubt: Floats = field(default_factory=lambda: np.zeros(2))
    lean: Floats = field(default_factory=lambda: np.zeros(2))
    untried: float = 0.0
    unseen: float = 0.0
    scarcity: float = 0.0

    @property
    def se(self) -> float:
        """The standard error, if the rows err independently."""
        return max(norm(self.influence), norm(self.typical))

    def __sub__(self, other: "MeanEstimate") -> "MeanEstimate":
        return MeanEstimate(
            self.corrected - other.corrected,
            self.influence - other.influence,
            self.typical - other.typical,
            self.remainder - other.remainder,
            self.doubt + other.doubt[::-1],
            self.lean + other.lean[::-1],
            max(self.untried, other.untried),
            np.hypot(self.unseen, other.unseen),
            max(self.scarcity, other.scarcity),
        )

    def mean_with(self, other: "MeanEstimate") -> "MeanEstimate":
        """The mean of the two."""
        mean = MeanEstimate(
            **{name: (own + vars(other)[name]) / 2 for name, own in vars(self).items()}
        )
        return replace(mean, unseen=np.hypot(self.unseen, other.unseen) / 2)

    def placed(self, rows: Ints, count: int) -> "MeanEstimate":
        """With its influences at these `rows` of a sample of `count`."""
        influence, typical = np.zeros((2, count))
        influence[rows], typical[rows] = self.influence, self.typical
        return replace(self, influence=influence, typical=typical)

    def interval(
        self, estimate: float, level: float, episodes: NDArray[Any] | None
    ) -> MeanInterval:
        """Limits that enclose a fit's own `estimate`. `episodes` labels the rows."""
        from scipy.special import ndtri, stdtrit

        scale = (se := self.se) or 1.0
        influence, tail = self.influence / scale, (1 + level) / 2
        freedom, z = max(len(influence) - 1.0, 1), ndtri(tail)
        codes = None if episodes is None else np.unique(episodes, return_inverse=True)[1]
        if codes is not None and _is_clustered(influence, codes):
            totals: Any = np.bincount(codes, influence)
            freedom = len(totals) - 1
            se *= max(1.0, norm(totals) * (len(totals) / freedom) ** 0.5)
        se, freedom = np.hypot(se, self.unseen), 1 / max(1 / freedom, self.scarcity)
        # z·√(se² + b²) covers as a normal interval does, whatever the bias up to b.
        noise = np.hypot(stdtrit(freedom, tail) * se, z * self.remainder)
        down, up = np.hypot(noise, z * self.doubt) + self.lean
        # The Cornish–Fisher term of a studentised mean, as far as the large errors share a sign.
        third = (influence**3).sum()
        skew = scale * third * abs(third) / (np.abs(influence**3).sum() or 1.0)
        longer = skew * (2 * z**2 + 1) / 6
        low, high = self.corrected - down + min(longer, 0), self.corrected + up + max(longer, 0)
        se = np.inf if np.isinf(self.doubt).all() else se
        low, high, own, corrected, se = np.array(
            [min(low, estimate), max(high, estimate), estimate, self.corrected, se]
        )
        return MeanInterval(low, high, own, corrected, se, level, float(self.untried))


def norm(values: Floats) -> float:
    """The Euclidean length, with no overflow at any unit of the rewards."""
    from scipy.linalg import norm

    return float(norm(values, check_finite=False))


def _is_clustered(influence: Floats, episodes: Ints) -> bool:
    """Whether rows of one episode err together, which they do not if the state is Markov."""
    totals, squares = np.bincount(episodes, influence), np.bincount(episodes, influence**2)
    noise = 2 * (squares @ squares - (influence**4).sum())
    excess = totals @ totals - squares.sum()
    return bool(len(totals) > 1 and excess > _CLUSTERED * np.sqrt(max(noise, 0)) + 1e-9)
