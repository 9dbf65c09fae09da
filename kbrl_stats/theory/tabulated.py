"""Tables that stand in for functions of states that are costly to evaluate, such as Q_b."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace

from kbrl_stats.arrays import Floats, Ints
from kbrl_stats.problems.base import Problem
from kbrl_stats.problems.model import DIRECT, Model
from kbrl_stats.problems.reference import CubeGrid, Interpolant
from kbrl_stats.theory.kept import once

#: By dimension, the cells along an axis of a table.
_CELLS = {1: 512, 2: 24, 3: 8, 4: 4, 5: 3, 6: 2}


def has_fixed_point(problem: Problem) -> bool:
    """Whether one stationary policy is greedy for Q_b, and can be tabulated."""
    return problem.horizon is None and problem.dim in _CELLS


@dataclass(frozen=True, eq=False)
class Tabulated:
    """A function from states to (n, M), interpolated from its `values` on a grid."""

    problem: Problem
    values: Floats

    @classmethod
    def of(cls, problem: Problem, function: Callable[[Floats], Floats]) -> "Tabulated":
        return cls(problem, function(problem.from_unit(_grid(problem).nodes)))

    def __call__(self, states: Floats) -> Floats:
        return Interpolant(_grid(self.problem), self.values)(self.problem.to_unit(states))

    def greedy(self, states: Floats) -> Ints:
        return self(states).argmax(axis=1)


def coarsened(problem: Problem) -> Problem:
    """The problem with functions of the next state on a coarse grid, for work on J_b.

    Smoothing costs a quadrature at every node, and J_b is too smooth to need a fine reference's.
    Rewards and transitions keep their detail in the present state.
    """
    from scipy.sparse import issparse

    def on_grid(model: Model, cells: int) -> Model:
        grid = CubeGrid(cells, problem.dim)
        spread, weighted = grid.basis(model.nodes), model.reward_transitions
        return replace(
            model,
            nodes=grid.nodes,
            transitions=model.transitions @ spread,
            reward_transitions=None if weighted is None else weighted @ spread,
        )

    def reduced() -> Problem:
        twin, cells = copy.copy(problem), int(DIRECT ** (1 / problem.dim)) - 1
        sides = [cells] + [cells * 2 // 3] * (len(problem.models) - 1)
        models = tuple(map(on_grid, problem.models, sides))
        vars(twin).update(models=models, truncation=problem.truncation)
        return twin

    finest = problem.models[0]
    if problem.dim > 3 or len(finest.nodes) <= DIRECT or not issparse(finest.transitions):
        return problem
    return once(problem, "coarsened", reduced)


def _grid(problem: Problem) -> CubeGrid:
    return CubeGrid(_CELLS[problem.dim], problem.dim)
