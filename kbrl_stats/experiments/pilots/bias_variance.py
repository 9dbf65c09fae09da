"""A study of bias and variance, with bandwidths on both sides of the best.

A few fits at each sample size find the bandwidth of least mean squared error, and count what a
fit costs. The grid reaches well past those bandwidths, since a few fits place them only roughly.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from kbrl_stats.estimators.kbrl import KBRL
from kbrl_stats.experiments.evaluation import Evaluation
from kbrl_stats.experiments.general.bias_variance import default_points
from kbrl_stats.experiments.pilots.reference import has_truth, solved_below
from kbrl_stats.experiments.pilots.unjudged import unjudged
from kbrl_stats.problems.base import Problem, task

_TITLE = "Bias, variance and the best bandwidth"
#: Of all actions together.
_TRANSITIONS = (750, 3000)
_PILOT_REPLICATES, _FEWEST_REPLICATES, _MOST_REPLICATES = 8, 20, 200
#: The ratio of neighbouring bandwidths in the pilot, and how far the grid reaches past the best.
_STEP, _REACH = 1.5, 2.5
_BANDWIDTHS = 7
#: Work is counted in kernel weights applied. This much takes about 15 CPU seconds.
_BUDGET = 1.5e10


class PilotFits(NamedTuple):
    """The mean squared error and number of sweeps of some fits."""

    bandwidth: float
    error: float
    sweeps: float


def design(problem: Problem, rng: np.random.Generator) -> dict[str, Any]:
    """Sample sizes, bandwidths and replicates for the kind `bias-variance`."""
    if not has_truth(problem):
        return unjudged(_TITLE, [], "The bias needs the true values: give the problem known_q.")
    sizes = [max(10, round(total / problem.actions)) for total in _TRANSITIONS]
    best = [_best_trial(problem, samples, rng) for samples in sizes]
    widths, reach = [trial.bandwidth for trial in best], _REACH ** min(2 / problem.dim, 1)
    grid = np.geomspace(min(widths) / reach, max(widths) * reach, _BANDWIDTHS)
    work = sum(
        _work(problem, samples, bandwidth, trial.sweeps)
        for samples, trial in zip(sizes, best, strict=True)
        for bandwidth in grid
    )
    return {
        "title": _TITLE,
        "kind": "bias-variance",
        "estimator": solved_below(math.sqrt(best[-1].error)),
        "replicates": int(np.clip(_BUDGET / work, _FEWEST_REPLICATES, _MOST_REPLICATES)),
        "grid": {"samples": sizes, "bandwidth": [float(f"{b:.2g}") for b in grid]},
    }


def _best_trial(problem: Problem, samples: int, rng: np.random.Generator) -> PilotFits:
    """Widen the bandwidth from one that reaches about one sample, until the error has risen."""
    truth = Evaluation.spread(problem, default_points(problem))
    drawn = [problem.sample(samples, rng) for _ in range(_PILOT_REPLICATES)]

    def trial(bandwidth: float) -> PilotFits:
        fits = [KBRL(bandwidth=bandwidth, **task(problem)).fit(data) for data in drawn]
        errors = [truth.average(truth.value_errors(fit) ** 2) for fit in fits]
        return PilotFits(
            bandwidth, float(np.mean(errors)), float(np.mean([f.sweeps for f in fits]))
        )

    best = latest = trial(0.5 * samples ** (-1 / problem.dim))
    while latest.bandwidth < math.sqrt(problem.dim) / 2 and latest.error <= 2 * best.error:
        latest = trial(latest.bandwidth * _STEP)
        best = min(best, latest, key=lambda each: each.error)
    return best


def _work(problem: Problem, samples: int, bandwidth: float, sweeps: float) -> float:
    """Of a replicate's two fits in one cell. Setting them up costs as much as some sweeps."""
    neighbours = 0 if problem.dim == 1 else samples * min(math.pi * bandwidth**problem.dim, 1)
    return 3e6 + 2 * problem.actions**2 * samples * (sweeps + 20) * (25 + neighbours / 3)
