"""The default estimator's fit to a sample, from which its intervals are made.

A true value does not depend on how the user smooths, nor on the order or names in the log. So
intervals start from cross-validated Epanechnikov weights on the canonical sample, without copies.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from kbrl_stats.arrays import Floats, Ints
from kbrl_stats.estimators.bandwidth.choice import BandwidthChoice
from kbrl_stats.estimators.bandwidth.models import enough, validated_model
from kbrl_stats.estimators.core.bellman import Bellman
from kbrl_stats.estimators.core.canonical import canonical
from kbrl_stats.estimators.core.kernel_fit import KernelFit, KernelModel
from kbrl_stats.estimators.core.layout import arrange
from kbrl_stats.estimators.core.support import nearby_radii
from kbrl_stats.smoothing.fast import Reordered

_TOLERANCE = 1e-6  # of the range of the rewards


class DefaultFit:
    """Made on first use, for the data, criterion and policy of the `given` plain fit.

    `choice` is what cross-validation found, if that gave its bandwidths.
    """

    def __init__(self, given: KernelFit, choice: BandwidthChoice | None) -> None:
        self._given, self._validated = (
            given,
            choice is not None and given.settings.has_default_weights,
        )
        self._choice = choice
        self.order = canonical(given.data)

    @cached_property
    def model(self) -> KernelModel:
        given, order = self._given, self.order
        settings = given.settings.with_default_weights()
        chosen: KernelModel = given
        choice = self._choice
        if choice is None or not self._validated:
            chosen, choice = validated_model(
                settings, given.data, None, given.given_policy, curve=False
            )
        tol = min(given.tol, _TOLERANCE * given.layout.reward_span or given.tol)
        settings = replace(
            settings,
            criterion=settings.criterion.composed(order.function),
            tol=max(tol, enough(choice, len(given.data))),
        )
        cube, bandwidths = order.smoothing(chosen.layout.cube, chosen.bandwidths)
        policy = order.policy(given.given_policy, given.data.labels)
        # Limits must see where a policy takes an action that was never logged.
        layout = arrange(order.data, cube)
        return KernelModel(settings, order.data, layout, bandwidths, policy, stand_ins=False)

    @cached_property
    def nearby(self) -> Floats:
        """How near a sample must be to count as a try, (M, k), for the canonical model."""
        return nearby_radii(self.model.layout, self.model.bandwidths)

    @cached_property
    def given_nearby(self) -> Floats:
        """The same for the given model: in its order, and in units of its cube."""
        cube = self._given.layout.cube
        widths = self.order.restored(self.model.layout.cube.widths(self.nearby))
        # An idle coordinate that only the given model has does not say where actions were tried.
        return cube.bandwidths(widths) * self.nearby[self.order.actions.argsort()].any(
            axis=1, keepdims=True
        )

    @cached_property
    def given_restricted(self) -> KernelFit:
        """The given fit, kept to tried actions."""
        return self._given.restricted(self.given_nearby)

    @cached_property
    def unrestricted(self) -> KernelFit:
        return self._reordered(self._given) if self._is_given else self.model.solve()

    @cached_property
    def restricted(self) -> KernelFit:
        """The fit that keeps to tried actions."""
        if self._is_given:
            return replace(self._reordered(self.given_restricted), nearby=self.nearby)
        return self.unrestricted.restricted(self.nearby)

    @property
    def _is_given(self) -> bool:
        """Whether the given fit is already this fixed point, in another order."""
        given = self._given
        same = self._validated and given.nearby is None and bool(self.order.original.all())
        same &= given.given_policy is None or given.layout.cube.absorbing is None
        return (
            same and given.criterion.stationary and given.converged and given.tol <= self.model.tol
        )

    def _reordered(self, fit: KernelFit) -> KernelFit:
        """A solution for the given sample as one for the canonical sample, sharing its weights."""
        layout, actions, given = self.model.layout, self.order.actions, fit.bellman
        place = _inverse(self.order.rows[layout.order])  # of each given row, in `layout`
        samples = place[fit.layout.order]
        successors = layout.successor_of[place[fit.layout.successor_rows]]
        weights = [
            Reordered(given.weights[a], samples[given.slices[a]] - own.start, successors)
            for a, own in zip(actions, layout.slices, strict=True)
        ]
        bellman = Bellman(weights, layout.rewards, layout.successor_of, given.discount)
        back = _inverse(successors)
        if given.policy is not None:
            bellman.policy = actions.argsort()[given.policy[back]]
        if given.mixture is not None:
            bellman.mixture = given.mixture[np.ix_(actions, back)]
        if given.immediate is not None:
            bellman.immediate = given.immediate[np.ix_(actions, back)]
        return self.model.solved(bellman, replace(fit.solution, values=fit.solution.values[back]))


def _inverse(permutation: Ints) -> Ints:
    inverse = np.empty_like(permutation)
    inverse[permutation] = np.arange(len(permutation))
    return inverse
