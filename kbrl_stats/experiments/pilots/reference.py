"""How finely a problem's reference and its fits must be computed."""

import copy
from typing import Any

import numpy as np

from kbrl_stats.errors import InputError
from kbrl_stats.problems.base import Problem
from kbrl_stats.problems.reference import DEFAULT_SIZES

#: An error below this share of the range of Q*, times d², is far below that of an affordable fit.
_FINE_ENOUGH = 0.0005
#: Interpolation weights computed, which cost about ten CPU seconds; and transitions stored.
_MOST_WEIGHTS = 1e8
_MOST_STORED = 1e7
#: Larger samples cut an error by about ten, and its Monte-Carlo error is a hundredth of that.
_SOLVER_SHARE = 1e-4


def refined(problem: Problem, rng: np.random.Generator) -> Problem:
    """The same problem with up to twice the reference's cells and draws, if it needs them.

    It is left as it is if its truth is exact, or if it states these sizes itself. The reference
    has its own fixed streams, so nothing is drawn from `rng`.
    """
    if problem.reference_cells or problem.reference_draws or not has_truth(problem):
        return problem
    q, dim = problem.q, problem.dim
    enough = _FINE_ENOUGH * dim**2 * np.ptp(q(problem.evaluation_points(256)))
    if not q.coarser or q.error <= enough:
        return problem
    cells, draws = DEFAULT_SIZES[dim]
    affordable = _MOST_WEIGHTS / ((cells + 1) ** dim * problem.actions * draws * 2**dim)
    storable = _MOST_STORED / max(problem.models[0].transitions.size, 1)
    growth = np.clip(min(affordable ** (1 / dim), storable ** (1 / (2 * dim))), 1, 2)
    finer = copy.copy(problem)
    vars(finer).update(
        reference_cells=2 * int(growth * cells / 2),
        reference_draws=draws * (2 if affordable >= 2 * growth**dim else 1),
    )
    return finer


def solved_below(error: float) -> dict[str, Any]:
    """A study's estimator, whose solver stops far below the `error` that a pilot's fit made."""
    tol = float(f"{_SOLVER_SHARE * error:.0e}")
    return {"name": "kbrl", "tol": tol} if tol > 0 else {"name": "kbrl"}


def has_truth(problem: Problem) -> bool:
    """Whether Q* is known, or the problem is small enough for a numerical reference."""
    return problem.dim in DEFAULT_SIZES or _is_known(problem)


def _is_known(problem: Problem) -> bool:
    try:
        return not problem.q.coarser
    except InputError:
        return False
