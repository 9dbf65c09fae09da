"""Rust's (1997) random Bellman operator, for a problem whose transition density is known.

    Γ̂_a J(x) = r(x, a) + α Σ_j p(y_j | x, a) J(y_j) / Σ_j p(y_j | x, a),    y_j uniform.

Nothing is smoothed over x, so there is no bandwidth, and the error is O(m^(−1/2)) in any
dimension. Its constant grows with the variance of the density.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kbrl_stats.arguments import Checked, Instance, Number, count, finite_array, points
from kbrl_stats.arrays import Floats
from kbrl_stats.errors import InputError
from kbrl_stats.estimators.core.criteria import AverageReward, make_criterion
from kbrl_stats.estimators.finite_model import FiniteModelFit
from kbrl_stats.problems.base import Problem
from kbrl_stats.smoothing.nearest import nearest_rows
from kbrl_stats.transitions import Transitions, checked_sample

MOST_WEIGHTS = 2e8  # M·m², 1.6 GB
_BLOCK = 2**18  # densities computed at a time


@dataclass(frozen=True, kw_only=True, eq=False)
class RustOperator(Checked):
    """Rust's operator: value iteration on random states, with the density and reward known.

    Parameters
    ----------
    problem : has `density(states, action, next_states)` and `mean_reward(states)`
    nodes : m, the number of random states; by default the data's transitions per action
    tol : as for `KBRL`

    References
    ----------
    Rust (1997), Using randomization to break the curse of dimensionality, Econometrica 65(3).

    Examples
    --------
    >>> problem = ks.Manufactured(dim=4, discount=0.5)
    >>> fit, centre = ks.RustOperator(problem=problem, nodes=500).fit(rng=0), [[0.5] * 4]
    >>> np.allclose(fit.q(centre), problem.q(centre), atol=0.1)
    True
    """

    problem: Annotated[Problem, Instance(Problem, "a Problem")]
    nodes: int | None = None
    tol: Annotated[float | None, Number(above=0)] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        centre = self.problem.evaluation_points(1)
        self.problem.density(centre, 0, centre)  # these raise if the problem does not know them
        self.problem.mean_reward(centre)
        if self.nodes is not None:
            self._checked(self.nodes)

    def fit(self, data: Transitions | None = None, rng: Any = None) -> "RustFit":
        """Draw the random states and solve. Of `data` only the size is used."""
        size = self.nodes
        if data is not None and checked_sample(data, self.problem.dim).terminated.any():
            raise InputError("Rust's operator normalises the density, so nothing may terminate.")
        if size is None:
            if data is None:
                raise InputError("Give nodes, or data whose size to match.")
            size = max(1, len(data) // self.problem.actions)
        unit = np.random.default_rng(rng).random((self._checked(size), self.problem.dim))
        return RustFit(self, self.problem.from_unit(unit))

    def _checked(self, size: int) -> int:
        most = int((MOST_WEIGHTS / self.problem.actions) ** 0.5)
        return count("The number of nodes, whose weights are dense,", size, at_most=most)


class RustFit(FiniteModelFit):
    """The fixed point on the random states `nodes`, which the operator extends to any state."""

    def __init__(self, estimator: RustOperator, nodes: Floats) -> None:
        self.estimator, self.nodes = estimator, nodes
        self._problem: Any = estimator.problem
        chains = [np.concatenate(list(self._weights(nodes, action))) for action in self.actions]
        problem = estimator.problem
        limits = problem.discount, problem.horizon, problem.terminal_reward
        criterion = AverageReward() if problem.averaged else make_criterion(*limits)
        super().__init__(criterion, estimator.tol, nodes, chains, self._rewards(nodes).T)

    @property
    def actions(self) -> NDArray[Any]:
        return np.arange(self._problem.actions)

    def q(self, x: ArrayLike, t: int = 0) -> Floats:
        states, values = points("The states", x, self._problem.dim), self.next_values(t)
        expected = [
            np.concatenate([rows @ values for rows in self._weights(states, action)])
            for action in self.actions
        ]
        return self._rewards(states) + self._problem.discount * np.column_stack(expected)

    def _rewards(self, states: Floats) -> Floats:
        rewards = finite_array("mean_reward", self._problem.mean_reward(states))
        if rewards.shape != (len(states), len(self.actions)):
            raise InputError(f"mean_reward must have shape (n, M), not {rewards.shape}.")
        return rewards

    def _weights(self, states: Floats, action: np.integer) -> Iterator[Floats]:
        """Blocks of rows. A state that can reach no node takes the nearest."""
        step = max(1, _BLOCK // len(self.nodes))
        for block in np.split(states, range(step, len(states), step)):
            rows = finite_array("density", self._problem.density(block, int(action), self.nodes))
            if rows.shape != (len(block), len(self.nodes)) or rows.min(initial=0) < 0:
                raise InputError("density must be non-negative, of shape (states, next states).")
            totals = rows.sum(axis=1)
            stranded = totals == 0
            rows = rows / (totals + stranded)[:, None]
            if stranded.any():
                unit = self._problem.to_unit
                rows[stranded] = nearest_rows(unit(self.nodes), unit(block[stranded])).toarray()
            yield rows

    def __repr__(self) -> str:
        return f"Rust fit: {len(self.nodes)} nodes, solver error at most {self.error_bound:.1e}"
