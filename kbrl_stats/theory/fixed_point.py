"""The smoothed fixed point's response to small errors, from the model (beyond the paper).

P_b is the population operator under π_b, the greedy policy of Q_b:
(P_b f)(x) = ∫k̃(z, x)E[f(Y) | z, π_b(x)]dz. To first order an error e in one backup moves J_b by
(I − αP_b)⁻¹e. A sample (Z, Υ) of action a′ therefore moves Q̂_a(x) by 1/m of

    1{a′ = a}·k̃(Z, x)(Υ − Q_b,a(x)) + ∫1{π_b(y) = a′}·k̃(Z, y)(Υ − J_b(y))ν(dy),

where ν is the discounted occupation of the smoothed chain after taking a at x. The variances of
these influences, summed over a′, are the limit of m·Var Q̂_a(x) where π_b is unique.
"""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from kbrl_stats.arrays import Floats, Ints
from kbrl_stats.errors import InputError
from kbrl_stats.problems.base import Problem, SmoothedSolution
from kbrl_stats.problems.model import DIRECT, BellmanEquation, chosen
from kbrl_stats.problems.process import ValueFunction
from kbrl_stats.problems.quadrature import Rule, cube_rule
from kbrl_stats.problems.truth import Truth
from kbrl_stats.smoothing.kernels import KernelLike
from kbrl_stats.theory.backup import model_covariance, version_error
from kbrl_stats.theory.max_bias import max_bias


class Bias(NamedTuple):
    """The bias of Q̂ from later maxima, (n, M); and that of the last maximum, (n,)."""

    later_maxima: Floats
    last_maximum: Floats


class Predictor:
    """One model's predictions at n points of the cube. What does not depend on m is kept.

    Attributes
    ----------
    q, one_step : (n, M) Q_b, and m times the variance of one backup of J_b
    """

    def __init__(self, solved: SmoothedSolution, centres: Floats, version: int = 0) -> None:
        self._solved, self._centres, self._version = solved, centres, version
        smoother, equation, solution = solved
        rewards, self._basis = equation.model.smoothed_at(smoother, centres)
        self.q = rewards + self._discounted(solution.values)
        self.one_step = self._one_step(centres, coarse=False)
        self._q_at_nodes = equation.action_values(solution.values)

    @cached_property
    def variance(self) -> Floats:
        """m times the variance of Q̂, (n, M)."""
        later = _beyond_one_backup(self._solved, self._centres, _row_squares, self._version)
        return self.one_step + later.reshape(self.q.shape)

    def bias(self, samples: int) -> Bias:
        source = max_bias(self._q_at_nodes, np.sqrt(self._one_step_at_nodes / samples))
        total = self._solved[1].resolvent(self._q_at_nodes.argmax(axis=1), source).values
        return Bias(self._discounted(total), max_bias(self.q, np.sqrt(self.one_step / samples)))

    @cached_property
    def _one_step_at_nodes(self) -> Floats:
        return self._one_step(self._solved[1].model.nodes, coarse=True)

    def _discounted(self, values: Floats) -> Floats:
        model = self._solved[1].model
        return model.discount * model.expected(self._basis, values)

    def _one_step(self, centres: Floats, coarse: bool) -> Floats:
        smoother, equation, (values, *_) = self._solved
        mean, variance = equation.model.target_mean(values), equation.model.target_variance(values)
        found = []
        for window in (smoother.coarsened() if coarse else smoother).windows(centres):
            h, s2 = window.tabulate(mean), window.tabulate(variance)
            squares = s2 + (h - window.mean(h)[:, None]) ** 2
            found.append(window.mean(window.density[..., None] * squares))
        return np.concatenate(found).clip(min=0)


def propagated(
    problem: Problem, kernel: KernelLike, bandwidth: ArrayLike, source: ValueFunction
) -> Truth:
    """(I − αP_b)⁻¹ applied to a function of states, (n,)."""
    versions, errors = [], []
    for smoother, equation, solution in _solved(problem, kernel, bandwidth):
        policy = equation.action_values(solution.values).argmax(axis=1)
        total = equation.resolvent(policy, problem.tabulated(source, equation.model))
        versions.append(smoother.averaged(partial(_discounted, equation, total.values)))
        errors.append(total.error)
    later, q = problem.compared(versions, errors[0]), problem.smoothed_q(kernel, bandwidth)
    return Truth(lambda x: source(x) + chosen(later(x), q(x).argmax(axis=1)), later.error)


def fixed_point_covariance(
    problem: Problem, kernel: KernelLike, bandwidth: ArrayLike, states: ArrayLike
) -> Floats:
    """m times the limit covariance of Q̂ at n states, (models, n, M, n, M).

    As in `backup_covariance`, the first is the finest, and the others measure its error.
    """
    centres, solved = problem.to_unit(states), _solved(problem, kernel, bandwidth)
    own = [
        model_covariance(equation.model, solution.values, smoother, centres)
        for smoother, equation, solution in solved
    ]
    independent = np.einsum("vaij,ab->viajb", np.array(own), np.eye(problem.actions))
    later = np.array(
        [
            _beyond_one_backup(each, centres, lambda factor: factor @ factor.T, index)
            for index, each in enumerate(solved)
        ]
    )
    return independent + later.reshape(independent.shape)


def fixed_point_variance(
    problem: Problem, kernel: KernelLike, bandwidth: ArrayLike, states: ArrayLike
) -> tuple[Floats, float]:
    """m times the limit variance of Q̂ at n states, (n, M), and its numerical error."""
    centres, solved = problem.to_unit(states), _solved(problem, kernel, bandwidth)
    versions = [Predictor(each, centres, index).variance for index, each in enumerate(solved)]
    return versions[0], version_error(np.array(versions))


def _solved(problem: Problem, kernel: KernelLike, bandwidth: ArrayLike) -> list[SmoothedSolution]:
    if problem.horizon is not None:
        raise InputError("A problem with a finite horizon has no fixed point to linearise.")
    return problem.smoothed_solutions(kernel, bandwidth)


def _discounted(equation: BellmanEquation, values: Floats, points: Floats) -> Floats:
    return equation.model.discount * equation.model.expected(equation.model.basis(points), values)


def _row_squares(factor: Floats) -> Floats:
    """The diagonal of FFᵀ."""
    return np.einsum("ij,ij->i", factor, factor)


def _beyond_one_backup(
    solved: SmoothedSolution, centres: Floats, square: Callable[[Floats], Floats], version: int = 0
) -> Floats:
    """What later steps add, in one model. One backup's term is sharper, and has its own rule."""
    dim = centres.shape[1]
    size = (2048 if dim == 1 else 4096) // (4 if version else 1)
    influences = _influences(solved, centres, cube_rule(size, dim, 10 + version))
    return np.sum([square(full) - square(own) for full, own in influences], axis=0)


def _occupation(equation: BellmanEquation, policy: Ints, starts: Any) -> Floats:
    """`equation.occupation`. With few nodes, one factorisation serves all of its rows."""
    from scipy import sparse

    model, nodes = equation.model, len(policy)
    if nodes > DIRECT or not sparse.issparse(model.transitions):
        return equation.occupation(policy, starts)
    basis, size = sparse.csr_array(equation.basis), equation.basis.shape[1]
    laws = [model.transitions[a * size : (a + 1) * size] for a in range(equation.rewards.shape[1])]
    chain = np.empty((nodes, nodes))
    for action, law in enumerate(laws):
        taken = np.flatnonzero(policy == action)
        chain[taken] = (basis[taken] @ law).toarray()
    starts = sparse.csr_array(starts)
    first = np.stack([(starts @ law).toarray() for law in laws], axis=1).reshape(-1, nodes)
    return model.discount * np.linalg.solve(np.eye(nodes) - model.discount * chain.T, first.T).T


def _influences(
    solved: SmoothedSolution, centres: Floats, rule: Rule
) -> Iterator[tuple[Floats, Floats]]:
    """For each action's samples, factors F with covariance FFᵀ: in full, and of one backup.

    Rows are the pairs (state, action). Columns are the noise at each start z, then the spread of
    the conditional mean over z.
    """
    smoother, equation, solution = solved
    model, values = equation.model, solution.values
    policy = equation.action_values(values).argmax(axis=1)
    rewards, basis = model.smoothed_at(smoother, centres)
    q = rewards + model.discount * model.expected(basis, values)
    occupation = _occupation(equation, policy, basis) / smoother.mass(model.nodes)
    near = smoother.profile(centres, rule.nodes) / smoother.mass(centres)[:, None]
    mean = model.target_mean(values)(rule.nodes)
    deviation = np.sqrt(model.target_variance(values)(rule.nodes))
    scale = np.sqrt(np.tile(rule.volumes, 2))
    for action in range(q.shape[1]):
        h, s = mean[:, action], deviation[:, action]
        own = np.zeros((*q.shape, len(scale)))
        own[:, action] = np.hstack([near * s, near * (h - q[:, action, None])])
        own = own.reshape(q.size, -1)
        (total, centring), taken = np.zeros((2, q.size, len(h))), np.flatnonzero(policy == action)
        for block in np.split(taken, range(256, len(taken), 256)) if len(taken) else ():
            weights = smoother.profile(model.nodes[block], rule.nodes)
            total += occupation[:, block] @ weights
            centring += (occupation[:, block] * values[block]) @ weights
        yield (own + np.hstack([total * s, total * h - centring])) * scale, own * scale
