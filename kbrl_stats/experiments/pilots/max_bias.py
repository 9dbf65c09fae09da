"""A study of Theorem 5, with an m at which skewness should move the bias little.

Fresh draws give each action's skewness and kurtosis at a state, and so the m that the formula
needs there. Only the samples in the kernel's window are drawn, so a large m is cheap. If the budget
still cannot reach it at the centre, other states are tried. Failing those, only smaller gaps are
judged, at which the limit comes sooner.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from kbrl_stats.arrays import Floats
from kbrl_stats.experiments.ormoneit_sen.max_bias import MaxBias, Prediction
from kbrl_stats.experiments.ormoneit_sen.one_backup import Law
from kbrl_stats.experiments.pilots.reference import has_truth
from kbrl_stats.experiments.pilots.unjudged import NOT_UNIFORM, unjudged
from kbrl_stats.problems.base import Problem
from kbrl_stats.theory.backup_law import DRAWS, FixedFunction, backup_law

_TITLE = "The bias of the maximum in one backup"
_REPLICATES, _PILOT_DRAWS, _STATES = 100, 2**18, 5
#: Transitions drawn at the largest m, in two dimensions; in one they cost half as much. With the
#: smaller sizes, they take about 30 CPU seconds.
_BUDGET = 6.5e7
#: Backups of each action at each size: with two noisy actions or one, and with many.
_MOST_BACKUPS, _FEWEST_BACKUPS = 8000, 3000
#: At the largest m: the skewness term and the kurtosis, and the least m·b^d.
_SKEW_TERM, _KURTOSIS, _WINDOW = MaxBias.margin / 5, 0.03, 4 * MaxBias.least_window
_LARGEST_GAPS = np.array([MaxBias.largest_gap, 0.75, 0.5, 0.25, 0.0])


class PilotGap(NamedTuple):
    """A state and a largest gap, the m and backups that they need, and a sample's kurtosis."""

    state: Floats
    gap: float
    samples: float
    backups: float
    kurtosis: float


def design(problem: Problem, rng: np.random.Generator) -> dict[str, Any]:
    """Sample sizes, a state and numbers of draws for the kind `max-bias`."""
    if problem.actions < 2:
        doubt = "With one action there is no maximum. Judge the claim on a problem with a choice."
        return unjudged(_TITLE, MaxBias.claims, doubt)
    if not problem.uniform_starts:
        return unjudged(_TITLE, MaxBias.claims, NOT_UNIFORM)
    dim, function = problem.dim, FixedFunction("optimal" if has_truth(problem) else "linear")
    bandwidth = 0.2 if dim <= 2 else round(math.sqrt(dim / 12), 2)
    share = min(2 * bandwidth, 1) ** dim  # of m, that is drawn
    budget = _BUDGET * max(2 / dim, 1) / problem.actions

    def cost(trial: PilotGap) -> float:
        """As a share of the budget."""
        return trial.samples * share * trial.backups / budget

    trials = []
    for state in problem.evaluation_points(1), *_other_states(problem, bandwidth, rng):
        trials += _trials(problem, function, bandwidth, state, rng)
        if any(cost(one) <= 1 and one.gap == MaxBias.largest_gap for one in trials):
            break
    if not trials:
        doubt = (
            "The backups have no variance at any state tried, so the maximum has no bias. Judge "
            "the claim on a version of the problem with some noise."
        )
        return unjudged(_TITLE, MaxBias.claims, doubt)
    chosen = min(trials, key=lambda one: (max(cost(one), 1), -one.gap, cost(one)))
    most = chosen.samples / cost(chosen)
    wanted = min(max(chosen.samples, _WINDOW / bandwidth**dim), most)
    largest = 64 * math.ceil(max(wanted, MaxBias.least_window / bandwidth**dim) / 64)
    backups = chosen.backups * min(most / largest, 2)
    # Enough draws to give σ to about 0.15%, and to know h_b far better than one backup does.
    draws = max(1e5 * chosen.kurtosis * share, 200 * largest * share, DRAWS)
    return {
        "title": _TITLE,
        "kind": "max-bias",
        "replicates": _REPLICATES,
        "grid": {
            "samples": [largest // 64, largest // 16, largest // 4, largest],
            "bandwidth": [bandwidth],
            "backups": [max(3, round(backups / _REPLICATES))],
        },
        "settings": {
            "state": chosen.state.ravel().tolist(),
            "value": function.name,
            "largest_gap": chosen.gap,
            "draws": int(min(draws, budget / 4)),
        },
    }


def _other_states(problem: Problem, bandwidth: float, rng: np.random.Generator) -> Floats:
    """(states, 1, d), each with its whole window inside the box."""
    inset = min(bandwidth, 0.5)
    unit = rng.uniform(inset, 1 - inset, (_STATES - 1, problem.dim)).round(2)
    return problem.from_unit(unit)[:, None]


def _trials(
    problem: Problem,
    function: FixedFunction,
    bandwidth: float,
    state: Floats,
    rng: np.random.Generator,
) -> list[PilotGap]:
    """One for each largest gap; none, if the backups have no variance."""
    where = problem.smoother("epanechnikov", bandwidth), state, range(problem.actions)
    source = backup_law(problem, function.of(problem), *where, _PILOT_DRAWS, rng)
    law = Law(source, samples=1, mass=1.0, shifts=_LARGEST_GAPS)
    if not law.unit > 0:
        return []
    at_one = Prediction.of(law)
    # A largest gap needs what every smaller one does.
    needs = np.maximum.accumulate((at_one.skew_term[::-1] / _SKEW_TERM) ** 2)[::-1]
    needs = needs.clip(min=at_one.kurtosis / _KURTOSIS)
    # The maximum of many noisy actions is smoother, and its bias larger.
    noisy = np.sum((law.deviations[0] / law.deviations[0].max()) ** 2)
    backups = float(np.clip(2 * _MOST_BACKUPS / noisy, _FEWEST_BACKUPS, _MOST_BACKUPS))
    return [
        PilotGap(state, float(gap), float(need), backups, at_one.kurtosis)
        for gap, need in zip(_LARGEST_GAPS, needs, strict=True)
    ]
