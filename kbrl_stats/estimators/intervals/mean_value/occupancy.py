"""How much each sample counts in a policy's mean value.

Let k be the mean of the weights at the starts, and A[s, u] the discount times the weight of sample
u at the successor of sample s; both follow the policy. The fit's mean value is ℓ₁ᵀr, where

    ℓ₁ = (I − Aᵀ)⁻¹k

is each sample's discounted share of the future. Let H hold the weights at the samples' own states,
so that δ = (I − H)Υ is what smoothing takes from the targets. Adding ℓ₁ᵀδ removes the first-order
smoothing bias, and adding ℓ_(j−1)ᵀδ instead removes more. That estimate, of order j, is ℓ_jᵀr with

    ℓ_j = (I − Aᵀ)⁻¹(k + (I − Hᵀ)ℓ_(j−1)),    ℓ₀ = 0.

A sample far from the rest has a residual that is nearly all noise, and may lead back to itself,
which magnifies that noise by up to 1/(1 − α) at each order. So its δ is shrunk: by a factor D,
which makes the recursion's last term (I − Hᵀ)Dℓ_(j−1).

Only products with these matrices are needed, and no propensities. With a finite horizon the
inverse is a sum over the stages. For the average reward, ℓ₁ is the stationary law.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from kbrl_stats.arrays import Floats
from kbrl_stats.errors import InputError
from kbrl_stats.estimators.core.kernel_fit import KernelFit
from kbrl_stats.smoothing.weights import Weights, spread

_ACCURACY = 1e-4  # of the solves, relative
_MOST_RESTARTS = 500
_COMPANY = 8  # the kernel mass of other samples from which a residual counts in full


class Stage(NamedTuple):
    """At time t: ℓ₀ up to some order; and by the last, each action's `visits` to the successors."""

    t: int
    shares: list[Floats]
    visits: Floats


class Occupancy:
    """For a fit's policy from time t, given k as `first` and H as `own`.

    Attributes
    ----------
    mass : (N,) the kernel mass at each sample, itself included
    trust : (N,) the diagonal of D
    """

    def __init__(self, fit: KernelFit, first: Floats, own: Sequence[Weights], t: int) -> None:
        self._fit, self._first, self._own, self._t = fit, first, own, t
        self._later = fit.criterion.later_times(t)[::-1] if fit.bellman.size else range(0)
        self.mass = np.concatenate([weights.mass for weights in own])
        # Where most samples are sparse, as in many dimensions, the correction cannot spare them.
        company = np.clip((np.median(self.mass) - 1) / 3, 1e-9, _COMPANY)
        self.trust = np.clip((self.mass - 1) / company, 0, 1)
        self._solved = [np.zeros(len(first))]

    def stages(self, order: int) -> Iterator[Stage]:
        """Each time that counts. A fixed point has one."""
        fit = self._fit
        if fit.criterion.stationary and self._later:
            while len(self._solved) <= order:
                self._solved.append(self._summed(self._first + self._unsmoothed(self._solved[-1])))
            yield Stage(
                0, self._solved[: order + 1], self._onward(self._solved[order]) * self._chances
            )
            return
        arriving, visits = [self._first] * order, np.zeros((len(fit.actions), fit.bellman.size))
        for t in range(self._t, self._t + len(self._later) + 1):
            shares = self._solved[:1]
            for each in arriving:
                shares.append(each + self._unsmoothed(shares[-1]))
            yield Stage(t, shares, visits)
            if t + 1 in self._later:
                chances = fit.successor_probabilities(t + 1)
                arriving = [self._carried(each, chances) for each in shares[1:]]
                visits = self._onward(shares[-1]) * chances

    def _onward(self, shares: Floats) -> Floats:
        bellman = self._fit.bellman
        arriving: Any = np.bincount(bellman.successor_of, shares, bellman.size + 1)
        return bellman.discount * arriving[:-1]

    def _carried(self, shares: Floats, chances: Floats) -> Floats:
        """Aᵀ·shares."""
        return spread(self._fit.bellman.weights, self._onward(shares) * chances)

    def _unsmoothed(self, shares: Floats) -> Floats:
        """(I − Hᵀ)D·shares."""
        if not shares.any():
            return shares
        shares = self.trust * shares
        return shares - spread(self._own, [shares[own] for own in self._fit.layout.slices])

    def _summed(self, shares: Floats) -> Floats:
        """(I − Aᵀ)⁻¹·shares."""
        from scipy.sparse.linalg import gcrotmk

        total, failed = gcrotmk(
            self._system, shares, self._solved[-1], rtol=_ACCURACY, maxiter=_MOST_RESTARTS
        )
        if failed:
            raise InputError(
                "The policy's future could not be traced through the samples, since the fitted "
                "chain mixes too slowly. Try a discount further from 1."
            )
        return total

    @cached_property
    def _chances(self) -> Floats:
        return self._fit.successor_probabilities()

    @cached_property
    def _system(self) -> Any:
        from scipy.sparse.linalg import LinearOperator

        # With no discount I − Aᵀ is singular. The anchor picks the solution that sums to 1.
        anchor = self._first * self._fit.criterion.has_gain

        def product(shares: Floats) -> Floats:
            return shares - self._carried(shares, self._chances) + anchor * shares.sum()

        return LinearOperator((len(anchor), len(anchor)), product, dtype=np.float64)
