"""A study of consistency and its rate, under Theorem 3's schedule.

One fit counts the solver's sweeps, which set the largest m that the budget allows. The model then
predicts each claim's slope and its precision, for schedules from narrow to wide. Among those that
decide the claims most surely, the one with the least error is taken, since it hides the least.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from kbrl_stats.arrays import Floats
from kbrl_stats.diagnostics.montecarlo import Estimate
from kbrl_stats.estimators.kbrl import KBRL
from kbrl_stats.experiments.assertions import Rate
from kbrl_stats.experiments.boundaries import has_jump
from kbrl_stats.experiments.cell import Cell, Schedule
from kbrl_stats.experiments.conditions import Smoothing
from kbrl_stats.experiments.curves import FEWEST_NEIGHBOURS, WIDEST
from kbrl_stats.experiments.evaluation import Evaluation
from kbrl_stats.experiments.ormoneit_sen import claims
from kbrl_stats.experiments.ormoneit_sen.rates import Rates
from kbrl_stats.experiments.pilots.reference import has_truth, solved_below
from kbrl_stats.experiments.pilots.unjudged import unjudged
from kbrl_stats.problems.base import Problem, task
from kbrl_stats.theory.error_law import ErrorLaw
from kbrl_stats.theory.rates import paper_exponent

_TITLE = "Consistency and its rate"
#: In the units of `_work`, which take about a nanosecond each.
_BUDGET = 5e10
_FEWEST_REPLICATES, _MOST_REPLICATES = 24, 120
_MOST_SAMPLES, _TRIAL_TRANSITIONS = 250_000, 8192
#: m·b^d at the first size to which slopes are fitted, at the least.
_NEIGHBOURS = 1.2 * FEWEST_NEIGHBOURS
#: The least and the greatest ratio of the largest m to that size.
_SPANS = (12, 64)
#: A slope this many standard errors inside its margin is as good as decided.
_SURE = 8
#: A curve is set aside below twice the reference's error, and the model may be somewhat off.
_ABOVE_REFERENCE = 3
#: Past this many stages and actions, predicting every plan would cost more than running one.
_MOST_PREDICTED = 50


class RateDesign(NamedTuple):
    """Slopes are fitted from m = `first` to m = `last`."""

    first: int
    last: int
    schedule: Schedule
    replicates: int


def design(problem: Problem, rng: np.random.Generator) -> dict[str, Any]:
    """Sample sizes, a schedule and replicates for the kind `rates`."""
    # Optimality shows only where bias dominates the paper's schedule, which takes far larger m.
    limits = [claims.LEMMA_2, claims.LEMMA_3, claims.THEOREM_2]
    judged = limits if problem.horizon is None else [claims.THEOREM_2_FINITE_HORIZON]
    judged.append(claims.THEOREM_3_RATE)
    if not has_truth(problem):
        return unjudged(_TITLE, judged, "An error needs the true values: give the problem known_q.")
    samples = math.ceil(_TRIAL_TRANSITIONS / problem.actions)
    estimator = KBRL(bandwidth=(10 * _NEIGHBOURS / samples) ** (1 / problem.dim), **task(problem))
    trial, truth = estimator.fit(problem.sample(samples, rng)), Evaluation.spread(problem, 64)
    plan = _chosen(Cell({}, problem, estimator, samples), trial.sweeps)
    sizes = plan.last * (plan.first / plan.last) ** np.array([1.5, 1, 0.5, 0])
    schedule = {"constant": plan.schedule.constant, "exponent": plan.schedule.exponent}
    return {
        "title": _TITLE,
        "kind": "rates",
        "estimator": solved_below(float(truth.norms(truth.value_errors(trial)).l1)),
        "replicates": plan.replicates,
        "grid": {"samples": [max(round(m), 2) for m in sizes], "bandwidth": [schedule]},
        "settings": {"judged": [claim.id for claim in judged]},
    }


def _chosen(trial: Cell, sweeps: int) -> RateDesign:
    problem = trial.problem
    if has_jump(problem):  # nothing is judged, and a few replicates draw the curves
        return next(_plans(problem, sweeps, 1 / 16))._replace(replicates=4)
    if (problem.horizon or 1) * problem.actions > _MOST_PREDICTED:
        return list(_plans(problem, sweeps, 1))[:2][-1]
    forecast = _Forecast(trial)
    scores: dict[RateDesign, tuple[float, float]] = {}
    for share in (1, 1 / 4, 1 / 16):  # a smaller m helps where the reference's error is in the way
        scores |= {plan: forecast.score(plan) for plan in _plans(problem, sweeps, share)}
        sureness, error = max(scores.values())
        if sureness == _SURE and error >= 1.5 * max(each for _, each in scores.values()):
            break
    return max(scores, key=scores.__getitem__)


def _plans(problem: Problem, sweeps: int, share: float) -> Iterator[RateDesign]:
    """From narrow to wide, with this share of the largest m that is affordable."""
    dim, exponent = problem.dim, paper_exponent(problem.dim)
    thinning = 1 - dim * exponent  # m·b^d is this power of m
    for widening in range(6):
        neighbours = _NEIGHBOURS * _SPANS[0] ** thinning * 2.5**widening
        affordable = _BUDGET / _work(problem, neighbours, sweeps)
        last = max(int(share * min(affordable / _FEWEST_REPLICATES, _MOST_SAMPLES)), 100)
        last = round(last, 2 - len(str(last)))
        first = math.ceil(last / min((neighbours / _NEIGHBOURS) ** (1 / thinning), _SPANS[1]))
        # The widest kernel that is judged must hold enough samples at the first size.
        first = max(first, min(math.ceil(_NEIGHBOURS / WIDEST**dim), last // 2))
        constant = (neighbours / last) ** (1 / dim) * last**exponent
        if not widening:
            constant = min(constant, 0.99 * WIDEST * first**exponent)
        schedule = Schedule(float(f"{constant:.3g}"), exponent)
        if widening and schedule(first) > WIDEST:
            return
        yield RateDesign(
            first, last, schedule, int(np.clip(affordable / last, 4, _MOST_REPLICATES))
        )


def _work(problem: Problem, neighbours: float, sweeps: int) -> float:
    """Of one replicate, per unit of m. Making weights and measuring cost as much as some sweeps."""
    # In one dimension a sweep takes running sums, and a grid caps its cost in others.
    each = 10 if problem.dim == 1 else 25 + min(neighbours, 200)
    searching = problem.dim**1.5 if problem.dim > 2 else 1  # for neighbours
    checking = 1 if problem.horizon is None else 3  # the proof's inequality at every stage
    return problem.actions**2 * (checking * sweeps + 20) * each * searching


class _Forecast:
    """What the model expects of a plan, under the kind's default margins."""

    def __init__(self, cell: Cell) -> None:
        self.kind, self.kernel = Rates(), cell.estimator.settings.kernel
        self.covering = self.kind.prepare(cell)
        self.law = ErrorLaw(cell.problem, self.covering.states)

    def score(self, plan: RateDesign) -> tuple[float, float]:
        """How surely the claims are decided, up to `_SURE`; then minus the sup error."""
        first, last = (
            self.covering.error_draws(self.law, Smoothing(self.kernel, (plan.schedule(m),)), m)
            for m in (plan.first, plan.last)
        )
        if not last:  # with no model, the narrowest schedule falls the most clearly
            return _SURE, -plan.schedule.constant

        def sureness(column: str, share: float) -> float:
            draws = np.array([first[column], last[column]])
            error = self.covering.reference.get(column, self.covering.error)
            return self._sureness(plan, draws, error, share)

        small = self.kind.small_error * np.ptp(self.covering.q) / 1.1
        limits = ["any_stage"] if "any_stage" in last else ["backup", "maximum", "sup"]
        each = [sureness(c, self.kind.falling) * (last[c].mean() < small) for c in limits]
        each.append(sureness("sup", 1 - self.kind.rate_tolerance))
        return float(np.mean(each)), -float(last["sup"].mean())

    def _sureness(self, plan: RateDesign, draws: Floats, error: float, share: float) -> float:
        """The standard errors by which a slope beats this share of the paper's rate."""
        if draws[-1].mean() < _ABOVE_REFERENCE * error:
            return 0.0
        means = Estimate(draws.mean(axis=1), draws.std(axis=1) / math.sqrt(plan.replicates))
        margin = -share * plan.schedule.exponent
        (check,) = Rate("", np.array([plan.first, plan.last]), means, error, high=margin).checks()
        room = (margin - check.estimate - check.slack) / (check.se or math.nan)
        return float(np.clip(np.nan_to_num(room), 0, _SURE))
