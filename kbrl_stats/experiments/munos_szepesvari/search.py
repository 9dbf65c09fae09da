"""A search of small finite problems for the largest loss over bound.

Differential evolution varies every number of a problem with three states and two actions: its
transitions, rewards, μ and ρ, and what the algorithm is given. It needs some 10⁵ trials, so the
ratio is worked out here for a whole population at once, with the members on each array's last
axis. That only steers the search. Its result is the settings of an `LpCase`, which judges it.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import differential_evolution
from scipy.special import softmax

from kbrl_stats.arrays import Floats, Ints
from kbrl_stats.experiments.munos_szepesvari import claims
from kbrl_stats.experiments.munos_szepesvari.case import GIVEN, SEARCHABLE, LpCase
from kbrl_stats.experiments.munos_szepesvari.runs import (
    TOLERANCE,
    AlgorithmRun,
    PolicyRun,
    Sides,
    ValueRun,
)
from kbrl_stats.runner.work import one_thread

STATES, ACTIONS = 3, 2
POPULATION, GENERATIONS = 50, 120
#: A ratio that no rounding could explain, at which a search stops.
CLEAR = 1.2

_DISCOUNTS, _POWERS = (0.6, 0.8, 0.8, 0.9), (1, 1, 1, 2)  # Lp bounds are tightest at p = 1
_MOST_FAVOUR = 5
_SHARPNESS = 8  # a bound is tight where moves are sure, so most laws should be nearly so
_DIGITS = 4  # of every number, so that the problem that is printed is the one that was tried
_NEGLIGIBLE = 1e-4  # of γⁿ, where sums and iterations end
_PERIOD = 2  # of value iteration's errors
_POLICY_ITERATIONS = 6
_POLICIES = np.array(list(itertools.product(range(ACTIONS), repeat=STATES)))
_SHAPES = {
    "transitions": (STATES, ACTIONS, STATES),
    "distribution": (STATES,),
    "start": (STATES,),
    "rewards": (STATES, ACTIONS),
    "given": (_PERIOD, STATES),
}
_SIZES = [math.prod(shape) for shape in _SHAPES.values()]


@dataclass(frozen=True, eq=False)
class Population:
    """Problems, each coded by a column of `genes` in [−1, 1]."""

    genes: Floats
    discount: float
    p: float
    algorithm: type[AlgorithmRun]

    def settings(self, member: int) -> dict[str, Any]:
        """One member's problem, as an `LpCase` takes it."""
        given = GIVEN[self.algorithm]
        names = ("transitions", "rewards", "distribution", "start", given)
        arrays = {name: getattr(self, name)[..., member].tolist() for name in names}
        steps = {"iterations": _POLICY_ITERATIONS} if self.algorithm is PolicyRun else {}
        return {"discount": self.discount, "p": self.p, **steps, **arrays}

    @cached_property
    def transitions(self) -> Floats:
        return _law(self._part("transitions"))

    @cached_property
    def distribution(self) -> Floats:
        """μ leaves no state out, which would make a bound infinite."""
        return _law(self._part("distribution"), least=10.0**-_DIGITS)

    @cached_property
    def start(self) -> Floats:
        return _law(self._part("start"))

    @cached_property
    def rewards(self) -> Floats:
        """Action 0 is free, and action 1 costs from 0.01 to 10, so V* = 0.

        Shaping by V* brings any problem to that form, with the same losses, errors and residuals.
        It changes the distance from a function class, so policy iteration gets any rewards.
        """
        genes = self._part("rewards")
        if self.algorithm is not PolicyRun:
            genes = np.stack([0 * genes[:, 0], -(10 ** (1.5 * genes[:, 1] - 0.5))], axis=1)
        return _rounded(genes)

    @cached_property
    def errors(self) -> Floats:
        """One period of them. Many are 0 or ±1, since Lp and L∞ differ most on a few states."""
        genes = self._part("given")
        return _rounded(np.sign(genes) * np.clip(3 * (np.abs(genes) - 0.4), 0, 1))

    @property
    def values(self) -> Floats:
        return self.errors[0]

    @cached_property
    def features(self) -> Floats:
        return _rounded(self._part("given")[0, :, None])

    @cached_property
    def steps(self) -> int:
        return math.ceil(math.log(_NEGLIGIBLE) / math.log(self.discount))

    def action_values(self, values: Floats) -> Floats:
        return self.rewards + self.discount * np.einsum("sayn,yn->san", self.transitions, values)

    def greedy(self, q: Floats, lead: float = 1e-11) -> Ints:
        """The number of the greedy policy, for q (…, S, M, N). Action 1 must have a `lead`."""
        second = q[..., 1, :] > q[..., 0, :] + lead
        return ACTIONS ** np.arange(STATES)[::-1] @ second

    def resolvents(self, payoffs: Floats) -> Floats:
        """(I − γP^π)⁻¹ of each policy's row of `payoffs`, as (policies, S, N)."""
        chains = np.moveaxis(self.transitions[np.arange(STATES), _POLICIES], -1, 1)
        right = np.moveaxis(payoffs, -1, -2)[..., None]
        solved = np.linalg.solve(np.eye(STATES) - self.discount * chains, right)
        return np.moveaxis(solved[..., 0], 1, -1)

    @cached_property
    def policy_values(self) -> Floats:
        return self.resolvents(self.rewards[np.arange(STATES), _POLICIES])

    @cached_property
    def losses(self) -> Floats:
        """V* − V^π of every policy."""
        return self.policy_values.max(axis=0) - self.policy_values

    def norm(self, values: Floats, weights: Floats) -> Floats:
        return (np.abs(values) ** self.p * weights).sum(axis=-2) ** (1 / self.p)

    def one_step(self) -> Floats:
        return (self.transitions / self.distribution).max(axis=(0, 1, 2))

    def first_order(self) -> Floats:
        return self._series(1)

    def second_order(self) -> Floats:
        return self._series(2)

    def as_printed(self) -> Floats:
        visits = np.zeros_like(self.transitions[:, 0])
        for weight in self._weights(2)[::-1]:
            visits = self._best_step(visits + weight * np.eye(STATES)[..., None])
        return self._concentration(visits)

    def _series(self, order: int) -> Floats:
        reach, total = self.transitions.max(axis=1), np.zeros(self.genes.shape[1])
        for weight in self._weights(order):
            total += weight * self._concentration(reach)
            reach = self._best_step(reach)
        return total

    def _weights(self, order: int) -> Floats:
        m = np.arange(1, self.steps + 1)
        return (1 - self.discount) ** order * m ** (order - 1) * self.discount ** (m - 1)

    def _best_step(self, payoffs: Floats) -> Floats:
        return np.einsum("sazn,zyn->asyn", self.transitions, payoffs).max(axis=0)

    def _concentration(self, masses: Floats) -> Floats:
        return (np.einsum("sn,syn->yn", self.start, masses) / self.distribution).max(axis=0)

    def _part(self, name: str) -> Floats:
        parts = dict(zip(_SHAPES, np.split(self.genes, np.cumsum(_SIZES)[:-1]), strict=True))
        return np.ascontiguousarray(parts[name]).reshape(*_SHAPES[name], -1)


def _law(genes: Floats, least: float = 0.0) -> Floats:
    """Probabilities along the last axis but one, which still sum to 1 when rounded."""
    chances = least + (1 - STATES * least) * softmax(_SHARPNESS * genes, axis=-2)
    return _rounded(np.diff(_rounded(chances.cumsum(axis=-2)), axis=-2, prepend=0))


def _rounded(values: Floats) -> Floats:
    return values.round(_DIGITS) + 0.0  # no negative zero


def _of(policies: Ints, table: Floats) -> Floats:
    """Each member's entry for its own policy, from a `table` (policies, S, N)."""
    return np.moveaxis(table[policies, :, np.arange(table.shape[-1])], -1, -2)


Pair = tuple[Floats, Floats]


def _value_iteration(members: Population) -> Pair:
    """The losses and the errors of each step. V₀ = V* = 0, so there is no start-up term."""
    errors = members.errors[np.arange(members.steps) % _PERIOD]
    q = [members.rewards]
    for error in errors:
        q.append(members.action_values(q[-1].max(axis=1) + error))
    # With this lead, the steps that are left out cannot change a policy.
    policies = members.greedy(np.array(q[1:]), lead=10 * _NEGLIGIBLE)
    return _of(policies, members.losses), errors


def _carried(sizes: Floats, discount: float) -> Floats:
    """2/(1 − γ) · Σ_{k<n} γ^(n−k) sizes_k, for n = 1, 2, …"""
    lags = np.subtract.outer(*[np.arange(len(sizes))] * 2)
    return 2 / (1 - discount) * np.tril(discount ** (lags + 1.0)) @ sizes


def _avi_sup(members: Population) -> Pair:
    losses, errors = _value_iteration(members)
    return losses.max(axis=1), _carried(np.abs(errors).max(axis=1), members.discount)


def _avi_lp(members: Population) -> Pair:
    losses, errors = _value_iteration(members)
    sizes = members.one_step() ** (1 / members.p) * members.norm(errors, members.distribution)
    return losses.max(axis=1), _carried(sizes, members.discount)


def _avi_rho(members: Population, coefficient: Floats) -> Pair:
    losses, errors = _value_iteration(members)
    sizes = np.maximum.accumulate(members.norm(errors, members.distribution))
    factor = 2 * members.discount / (1 - members.discount) ** 2 * coefficient ** (1 / members.p)
    return members.norm(losses, members.start), factor * sizes


def _avi_as_printed(members: Population) -> Pair:
    """The statement is of a limit, so only the last period counts."""
    losses, bounds = _avi_rho(members, members.as_printed())
    return losses[-_PERIOD:], bounds[-_PERIOD:]


def _api(members: Population) -> Pair:
    """Each evaluation is the least-squares fit by one feature."""
    feature, mu = members.features[:, 0], members.distribution
    projector = mu * feature / np.maximum((mu * feature**2).sum(axis=0), TOLERANCE)
    policies, distances = [np.zeros(mu.shape[1], int)], []
    for _ in range(_POLICY_ITERATIONS):
        values = _of(policies[-1], members.policy_values)
        fit = feature * (projector * values).sum(axis=0)
        distances.append(members.norm(fit - values, mu))
        policies.append(members.greedy(members.action_values(fit)))
    losses = _of(np.array(policies), members.losses).max(axis=1)
    fading = np.outer(members.discount ** np.arange(1, len(losses)), losses[0])
    sizes = members.one_step() ** (1 / members.p) * np.array(distances)
    return losses[1:], _carried(sizes, members.discount) + fading


def _residual(members: Population) -> tuple[Floats, Floats, Ints]:
    """The loss of the values' greedy policy, their residual, and that policy."""
    q = members.action_values(members.values)
    policy = members.greedy(q)
    return _of(policy, members.losses), q.max(axis=1) - members.values, policy


def _residual_pointwise(members: Population) -> Pair:
    loss, residual, policy = _residual(members)
    carried = members.resolvents(residual[None])
    return loss, carried[0] - _of(policy, carried)


def _residual_sup(members: Population) -> Pair:
    loss, residual, _ = _residual(members)
    return loss.max(axis=0), 2 / (1 - members.discount) * np.abs(residual).max(axis=0)


def _residual_lp(members: Population, coefficient: Floats, factor: float = 1) -> Pair:
    loss, residual, _ = _residual(members)
    size = coefficient ** (1 / members.p) * members.norm(residual, members.distribution)
    return loss, 2 * factor / (1 - members.discount) * size


def _residual_rho(members: Population, coefficient: Floats, factor: float = 1) -> Pair:
    loss, bound = _residual_lp(members, coefficient, factor)
    return members.norm(loss, members.start), bound


def _kernel_norm(members: Population) -> Pair:
    kernel, v = members.transitions[:, 0], np.abs(members.values)
    u, mu = np.einsum("syn,yn->sn", kernel, v), np.einsum("sn,syn->yn", members.start, kernel)
    return members.norm(u, members.start), members.norm(v, mu)


#: The two sides of each bound, for a population.
SIDES: dict[str, Callable[[Population], Pair]] = {
    claims.AVI_SUP.claim.id: _avi_sup,
    claims.AVI_LP.claim.id: _avi_lp,
    claims.AVI_RHO.claim.id: lambda m: _avi_rho(m, m.second_order()),
    claims.AVI_RHO_AS_PRINTED.claim.id: _avi_as_printed,
    claims.API.claim.id: _api,
    claims.RESIDUAL_POINTWISE.claim.id: _residual_pointwise,
    claims.RESIDUAL_SUP.claim.id: _residual_sup,
    claims.RESIDUAL_LP.claim.id: lambda m: _residual_lp(m, m.one_step()),
    claims.RESIDUAL_RHO.claim.id: lambda m: _residual_rho(m, m.first_order(), m.discount),
    claims.RESIDUAL_RHO_AS_PRINTED.claim.id: lambda m: _residual_rho(m, m.as_printed()),
    claims.KERNEL_NORM.id: _kernel_norm,
}


def ratios(claim: str, members: Population) -> tuple[Floats, Floats]:
    """Each member's largest loss over bound, and its last bound."""
    losses, bounds = SIDES[claim](members)
    each = np.atleast_2d(Sides(losses, bounds, TOLERANCE).ratios)
    return each.max(axis=0), np.atleast_2d(bounds)[-1]


class Climb(NamedTuple):
    """One start's best case, its ratio as `LpCase` finds it, and the best ratio so far by turns."""

    settings: dict[str, Any]
    ratio: float
    path: list[float]


def climb(claim: str, rng: np.random.Generator) -> Climb:
    """Evolve one random population, at a random γ and p."""
    algorithm = SEARCHABLE[claim].algorithm
    discount = float(rng.choice(_DISCOUNTS))
    p = 2 if algorithm is PolicyRun else int(rng.choice(_POWERS))
    # Value iteration's ratio is drawn to 1 where the bound is no less than the classical one in
    # L∞, and no counterexample can lie there. So half of the starts favour a smaller bound.
    is_steered = algorithm is ValueRun and rng.random() < 0.5
    path: list[float] = []
    best: dict[str, Any] = {}

    def objective(genes: Floats) -> Floats:
        members = Population(genes, discount, p, algorithm)
        found, bounds = ratios(claim, members)
        if not path or found.max() > path[-1]:
            best.update(members.settings(int(found.argmax())), claim=claim)
        path.append(float(max([found.max(), *path[-1:]])))
        if not is_steered:
            return -found
        classical = 2 * discount / (1 - discount) ** 2 * np.abs(members.errors).max(axis=(0, 1))
        return -found * np.minimum(classical / np.maximum(bounds, TOLERANCE), _MOST_FAVOUR)

    with one_thread():
        differential_evolution(
            objective,
            [(-1, 1)] * sum(_SIZES),
            strategy="randtobest1bin",
            recombination=0.9,
            init=rng.uniform(-1, 1, (POPULATION, sum(_SIZES))),
            maxiter=GENERATIONS - 1,
            atol=-1,  # a population with no loss at all has not converged
            callback=lambda *_: path[-1] > CLEAR,
            seed=rng,
            polish=False,
            updating="deferred",
            vectorized=True,
        )
        return Climb(best, LpCase(**best).sides().worst, path)
