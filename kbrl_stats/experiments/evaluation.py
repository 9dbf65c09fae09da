"""Where a fit is compared with the truth: some states, their weights, and Q* there."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from kbrl_stats.arrays import Floats
from kbrl_stats.estimators.core.fit import Fit
from kbrl_stats.experiments.cell import Cell
from kbrl_stats.experiments.weighting import evaluation_states
from kbrl_stats.problems.base import Problem
from kbrl_stats.problems.model import chosen
from kbrl_stats.problems.process import episode_steps
from kbrl_stats.problems.truth import Truth

#: A roll-out stops when the discount has fallen to this.
_NEGLIGIBLE = 1e-3
#: For a gain it has three stretches of this many steps, of which the first is not counted.
_STRETCH = 50


class Norms(NamedTuple):
    sup: Floats
    l2: Floats
    l1: Floats


class Loss(NamedTuple):
    """What a policy loses at each state, (n,), and the numerical error of its weighted mean."""

    at_states: Floats
    error: float


@dataclass(frozen=True, eq=False)
class Evaluation:
    """Some states with the truth there, at which a fit's errors and losses are measured.

    Make one in `Experiment.prepare`, by `for_cell`, `spread` or `at`, and use it in `measure`.

    Attributes
    ----------
    states : (n, d)
    q : the true action values there, (n, M), known to within `error`
    weights : (n,), summing to one. A state of weight zero counts only in a supremum.

    Examples
    --------
    >>> problem = ks.Manufactured(discount=0.5)
    >>> truth = ks.Evaluation.spread(problem, points=21)
    >>> fit = ks.KBRL(0.5, bandwidth=0.2).fit(problem.sample(200, np.random.default_rng(0)))
    >>> truth.q_errors(fit).shape
    (21, 2)
    >>> sup, l2, l1 = truth.norms(truth.value_errors(fit))
    >>> bool(l1 < l2 < sup)
    True
    """

    states: Floats
    q: Floats
    error: float
    weights: Floats

    @classmethod
    def at(cls, states: Floats, truth: Truth, weights: Floats | None = None) -> "Evaluation":
        """`truth` is Q*, or another target such as Q_b. By default states weigh the same."""
        weights = np.ones(len(states)) if weights is None else np.asarray(weights, np.float64)
        return cls(states, truth(states), truth.error, weights / weights.sum())

    @classmethod
    def spread(cls, problem: Problem, points: int, margin: float = 0.0) -> "Evaluation":
        """Q* at about this many evenly spread states, `margin` inside the problem's box."""
        return cls.at(problem.evaluation_points(points, margin), problem.q)

    @classmethod
    def for_cell(
        cls, cell: Cell, points: int, margin: float = 0.0, over: Any = None
    ) -> "Evaluation":
        """Q* at about this many states of a cell, `margin` inside its problem's box.

        Parameters
        ----------
        over : where the states lie. "box": evenly spread. "log": where the cell's data go.
            "first_states": where episodes start. A function of (count, rng): from that law. A list:
            at those states, whatever `points` and `margin` are. By default it is "log" if the data
            are episodes, and otherwise "box".
        """
        return cls.at(evaluation_states(cell, over, points, margin), cell.problem.q)

    @property
    def value(self) -> Floats:
        """The true J, (n,)."""
        return self.q.max(axis=1)

    def q_errors(self, fit: Fit) -> Floats:
        """Q̂ − Q, (n, M)."""
        return fit.q(self.states) - self.q

    def value_errors(self, fit: Fit) -> Floats:
        """max_a Q̂_a − J, (n,)."""
        return fit.q(self.states).max(axis=1) - self.value

    def average(self, values: Floats) -> Floats:
        """The weighted mean over the states, which are on the first axis."""
        return (np.asarray(values).T @ self.weights).T

    def norms(self, errors: Floats) -> Norms:
        """Of errors in J over the states, (n, …). Further axes, such as draws, stay."""
        size = np.abs(errors)
        return Norms(size.max(axis=0), np.sqrt(self.average(size**2)), self.average(size))

    def squared_slack(self, mse: float) -> float:
        """The most that the reference's error can move a mean squared error."""
        return float(self.error * (2 * np.sqrt(mse) + self.error))

    def q_norms(self, errors: Floats) -> Norms:
        """Of errors in Q over the states and the actions, (n, M)."""
        sup, l2, l1 = self.norms(errors)
        return Norms(sup.max(), np.sqrt(np.mean(l2**2)), l1.mean())

    def first_step_loss(self, fit: Fit) -> Loss:
        """J(x) − Q(x, π̂(x)): the cost of the fit's first decision, if all later ones are best."""
        taken = fit.policy(self.states).astype(np.intp)
        return Loss(self.value - self.q[np.arange(len(taken)), taken], 2 * self.error)

    def policy_loss(
        self, fit: Fit, problem: Problem, rng: np.random.Generator | None = None
    ) -> Loss:
        """J(x) − V^π̂(x): the cost of following the fit's policy at every step.

        Under the average reward it is g − g^π̂(x), the cost per step in the long run.

        Past two dimensions a grid is too coarse for V^π̂. There, given `rng` and a `known_q`, each
        state's loss is that of one roll-out, whose noise averages out over replicates.
        """
        if rng is not None and problem.known_q is not None and problem.dim > 2:
            gaps = self._gaps(fit, problem, rng)
            return self._mean_gap(gaps) if problem.averaged else self._summed_gaps(gaps, problem)
        if problem.averaged:
            best, followed = problem.optimal_gain, problem.policy_gain(fit.policy)
            loss = best(self.states) - followed(self.states)
        else:
            best, followed = problem.value, problem.policy_value(fit.policy)
            loss = self.value - followed(self.states)
        states = self.states
        if best.coarser and followed.coarser:  # most of each model's error cancels
            pairs = zip(best.coarser, followed.coarser, strict=True)
            errors = np.max([abs(j(states) - v(states) - loss) for j, v in pairs], axis=0)
        else:
            errors = best.errors(states) + followed.errors(states)
        return Loss(loss, float(self.average(errors)))

    def _gaps(self, fit: Fit, problem: Problem, rng: np.random.Generator) -> Iterator[Floats]:
        """J* − Q* at each step of the policy's path from each state: free of the rewards' noise."""
        for step in episode_steps(
            problem, lambda states: fit.policy(states).astype(np.intp), self.states, rng
        ):
            q, gaps = problem.q(step.states), np.zeros(len(self.states))
            gaps[step.episodes] = q.max(axis=1) - chosen(q, step.actions)
            yield gaps

    def _summed_gaps(self, steps: Iterator[Floats], problem: Problem) -> Loss:
        loss, weight, worst = np.zeros(len(self.states)), 1.0, 0.0
        for gaps in steps:
            loss += weight * gaps
            weight, worst = weight * problem.discount, max(worst, float(self.weights @ gaps))
            if weight <= _NEGLIGIBLE:
                return Loss(loss, float(weight * worst / (1 - problem.discount)))
        return Loss(loss, 0.0)

    def _mean_gap(self, steps: Iterator[Floats]) -> Loss:
        """The drift from one stretch to the next shows how far the long run may still be."""
        _, early, late = (sum(islice(steps, _STRETCH)) / _STRETCH for _ in range(3))
        return Loss(np.add(early, late) / 2, abs(float(self.average(np.subtract(late, early)))))


def gain_errors(fit: Fit, problem: Problem) -> dict[str, float]:
    """The output `gain_error`, ĝ − g, if the problem has a gain; otherwise no output."""
    return {"gain_error": fit.gain - problem.gain} if problem.averaged else {}
