"""A study of Lemma 1, with an m at which the backups should be near their limit.

Fresh draws give each action's skewness and kurtosis, and so the m that it needs. Only samples in
the kernel's window count, so the bandwidth is widened until that m is within the budget. The action
followed is the slowest that the budget allows: the others reach the limit sooner.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from kbrl_stats.experiments.ormoneit_sen.gaussian_limit import LARGEST_INSET, GaussianLimit
from kbrl_stats.experiments.pilots.reference import has_truth
from kbrl_stats.experiments.pilots.unjudged import NOT_UNIFORM, unjudged
from kbrl_stats.problems.base import Problem
from kbrl_stats.theory.backup_law import DRAWS, BackupLaw, FixedFunction, backup_law

_TITLE = "The Gaussian limit of one backup"
_PILOT_DRAWS, _POINTS = 2**17, 9
#: Work is counted in samples at the largest m, and a replicate costs some more. The budget takes
#: about 35 CPU seconds, with the smaller sizes.
_BUDGET, _OVERHEAD = 2.5e7, 2500
_FEWEST_REPLICATES, _MOST_REPLICATES = 3000, 5000
_MOST_SAMPLES = 8000
#: At the largest m: the backup's skewness and kurtosis, and the fewest samples in its window.
_SKEWNESS, _KURTOSIS, _NEIGHBOURS = GaussianLimit.skewness_margin / 4, 0.1, 400


class PilotLaw(NamedTuple):
    """An action's law at a bandwidth, the share of m in its window, and the m that it needs."""

    bandwidth: float
    action: int
    law: BackupLaw
    share: float
    samples: float


def design(problem: Problem, rng: np.random.Generator) -> dict[str, Any]:
    """Sample sizes, a bandwidth, an action and a function for the kind `gaussian-limit`."""
    if not problem.uniform_starts:
        return unjudged(_TITLE, GaussianLimit.claims, NOT_UNIFORM)
    function = FixedFunction("optimal" if has_truth(problem) else "zero")
    chosen = _chosen(problem, function, rng)
    if math.isinf(chosen.samples):
        doubt = (
            "No action's backup varies at every state tried, so the limit is degenerate. Judge the "
            "claim on a version of the problem with some noise."
        )
        return unjudged(_TITLE, GaussianLimit.claims, doubt)
    if shift := _shift(problem, chosen):
        function = FixedFunction(function.name, shift)
        chosen = _trial(problem, function, chosen.bandwidth, chosen.action, rng)
    largest = 100 * math.ceil(min(chosen.samples, _MOST_SAMPLES) / 100)
    replicates = np.clip(_BUDGET / (largest + _OVERHEAD), _FEWEST_REPLICATES, _MOST_REPLICATES)
    # Enough draws to give the variances to about 1%.
    draws = np.clip(1e4 * chosen.law.kurtosis.max(), DRAWS, 8 * DRAWS)
    return {
        "title": _TITLE,
        "kind": "gaussian-limit",
        "replicates": int(replicates),
        "grid": {
            "samples": [largest // 25, largest // 5, largest],
            "bandwidth": [chosen.bandwidth],
        },
        "settings": {
            "action": chosen.action,
            "alone": True,
            "value": function.name,
            "shift": function.shift,
            "points": _POINTS,
            "draws": int(draws),
        },
    }


def _chosen(problem: Problem, function: FixedFunction, rng: np.random.Generator) -> PilotLaw:
    """At the narrowest bandwidth that serves every action, or else at the widest."""
    dim = problem.dim
    for bandwidth in (0.2, 0.3, 0.4) if dim <= 2 else (round(math.sqrt(dim / 12), 2),):
        trials = [_trial(problem, function, bandwidth, a, rng) for a in range(problem.actions)]
        trials.sort(key=lambda trial: trial.samples)
        within = [trial for trial in trials if trial.samples <= _MOST_SAMPLES]
        if within and len(within) == sum(math.isfinite(trial.samples) for trial in trials):
            break
    return within[-1] if within else trials[0]


def _trial(
    problem: Problem,
    function: FixedFunction,
    bandwidth: float,
    action: int,
    rng: np.random.Generator,
) -> PilotLaw:
    states = problem.evaluation_points(_POINTS, min(bandwidth, LARGEST_INSET))
    smoother = problem.smoother("epanechnikov", bandwidth)
    law = backup_law(problem, function.of(problem), smoother, states, [action], _PILOT_DRAWS, rng)
    # The kernel's mean over its window is 2/(d + 2).
    share = smoother.mass(problem.to_unit(states)).min() * (problem.dim + 2) / 2
    needs = (law.skewness**2).max() / _SKEWNESS**2, law.kurtosis.max() / _KURTOSIS
    samples = max(*needs, _NEIGHBOURS / share) if law.variances[0].all() else math.inf
    return PilotLaw(bandwidth, action, law, share, samples)


def _shift(problem: Problem, trial: PilotLaw) -> float:
    """A constant for J that sets the proof's covariance apart, if J alone does not."""
    law = trial.law
    corrected, printed = law.variances[0, 0], np.diag(law.uncentred[0, 0])
    centre = len(corrected) // 2
    if printed[centre] > 2 * corrected[centre] or not problem.discount:
        return 0.0
    size = 3 * math.sqrt(corrected[centre] * trial.share) / problem.discount  # deviations of Υ
    return float(f"{math.copysign(size, law.means[0, 0, centre]):.2g}")
