"""How well estimators tell a policy's mean value from data that another policy gathered.

The estimand is the mean of V^π over one fixed set of starts. Its true value comes from roll-outs
from those same starts, so no reference is solved and any dimension will do. Each estimator gives
an estimate and an interval. Width is measured against an oracle, who knows the RMSE of that
estimate and reports it ± z·RMSE, with z the normal quantile of the nominal level.

The truth has an error of its own. Each measure is worked out again with the truth moved by that
error, up and down, and the larger change joins the measure's Monte-Carlo error.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from kbrl_stats import arguments
from kbrl_stats.arguments import Constraint, Count, Number
from kbrl_stats.arrays import Floats
from kbrl_stats.diagnostics.charts import zip_chart
from kbrl_stats.diagnostics.findings import Analysis, Chart, Check, Design
from kbrl_stats.diagnostics.montecarlo import Estimate, exact, jackknife, mean
from kbrl_stats.diagnostics.numbers import with_error
from kbrl_stats.diagnostics.performance import covers, widths
from kbrl_stats.errors import InputError
from kbrl_stats.estimators.user_fit import invoke, offered, one_interval, require_every_action
from kbrl_stats.experiments.base import Experiment
from kbrl_stats.experiments.cell import Cell
from kbrl_stats.experiments.exhibits import noted
from kbrl_stats.experiments.general.methods import Found, Methods, interval_measures
from kbrl_stats.experiments.general.targets import against_target
from kbrl_stats.experiments.outcomes import Outcome, Outcomes
from kbrl_stats.experiments.weighting import thinned
from kbrl_stats.problems.base import Problem
from kbrl_stats.problems.laws import Behaviour, drawn, probabilities
from kbrl_stats.problems.returns import mean_gain, mean_return
from kbrl_stats.problems.tails import beyond, limits_of
from kbrl_stats.runner.batches import timed
from kbrl_stats.transitions import Transitions

_DRAWS = 50  # from the law of starts, for each start that is kept
_TRUTH_SHARE = 0.2  # of the RMSE; a larger error of the truth is doubted
_SHORTFALL = 0.02  # of coverage, that the default target allows
_TIMINGS = ("fit_seconds", "interval_seconds")


def _policy(name: str, policy: Any) -> Any:
    if not (callable(policy) or (isinstance(policy, str) and policy == "optimal")):
        raise InputError(
            f'{name} must be a function of states, "file.py:name" or "optimal", not {policy!r}.'
        )
    return policy


def _checked_starts(name: str, starts: Any) -> Any:
    if not (callable(starts) or arguments.finite_array(name, starts).size):
        raise InputError(f"{name} must list at least one state.")
    return starts


class Estimand(NamedTuple):
    """The starts, the true mean value over them, and its error."""

    starts: Floats
    value: float
    error: float


@dataclass(frozen=True, kw_only=True)
class PolicyValue(Experiment):
    """Bias, RMSE and intervals of estimators of a policy's mean value, against roll-outs.

    An estimator needs `evaluate(data, policy)`, where `policy` maps states (n, d) to probabilities
    (n, M). What it returns needs `mean_value_interval(starts, level)`, whose result has the numbers
    `estimate`, `low` and `high`. An interval with a limit that is not finite is `unbounded`: it
    does not cover. The behaviour that gathers the data is the problem's. Under the average reward
    the estimand is the policy's gain, and the interval is `gain_interval(level)`.

    Parameters
    ----------
    policy
        The target policy: a function from states to actions (n,) or to their probabilities (n, M).
        By default it is the problem's `target_policy`. With "optimal" the estimand is the mean of
        J*, estimators are asked to `fit(data)`, and the truth is the problem's own Q*.
    starts
        Their law, as a function of (count, rng), or a list of states. By default it is the law of
        the problem's first states.
    points
        How many fixed starts stand for a law.
    rollouts
        About how many episodes give the truth; at least 30 from each start.
    level
        The intervals' nominal level.
    coverage_target, width_target, finite_target
        The least coverage aimed for, by default 0.02 below the level; the most width over the
        oracle's; and the least share of finite intervals.
    """

    policy: Annotated[Any, Constraint(_policy)] = None
    starts: Annotated[Any, Constraint(_checked_starts)] = None
    points: Annotated[int, Count(at_most=10**5)] = 1000
    rollouts: Annotated[int, Count(at_most=10**9)] = 200_000
    level: Annotated[float, Number(above=0, below=1)] = 0.95
    coverage_target: Annotated[float | None, Number(above=0, below=1)] = None
    width_target: Annotated[float, Number(above=0)] = 1.3
    finite_target: Annotated[float, Number(above=0, below=1)] = 0.99

    average_reward: ClassVar = True
    analysis_only: ClassVar = frozenset({"coverage_target", "width_target", "finite_target"})
    never_negative: ClassVar = frozenset({"width"})
    design: ClassVar = Design(
        aims="Measure how well estimators tell a policy's value from logged data, and whether "
        "their intervals hold.",
        estimands=r"The mean of $V^\pi$ over a fixed set of starts, from roll-outs of the target "
        r"policy $\pi$; or the mean of $J^*$, from the problem's $Q^*$. Under the average reward, "
        "the gain.",
        measures="Bias and RMSE. Coverage, the share of unbounded intervals, and the mean width of "
        r"the others, also over $2z\,\mathrm{RMSE}$. Each error includes that of the true value.",
    )

    def check_estimator(self, estimator: Any, label: str) -> None:
        if self.policy == "optimal":
            super().check_estimator(estimator, label)
        elif not callable(offered(estimator, "evaluate")):
            raise InputError(
                f"The estimator {label!r} has no method evaluate(data, policy), which a study of a "
                'policy\'s value needs. "kbrl" and "sieve-lstd" have one.'
            )

    def check(self, cells: Sequence[Cell]) -> None:
        for problem in {id(cell.problem): cell.problem for cell in cells}.values():
            states = np.resize(self._starts(problem, 100), (100, problem.dim))
            if self.policy != "optimal":
                target = self._target(problem)
                if not np.allclose(target(states), target(states)):
                    raise InputError(
                        "The policy gave two answers for the same states. A random policy must "
                        "return the probabilities of the actions, (n, M), and not draw from them."
                    )

    def outputs(self, cell: Cell) -> Collection[str]:
        return "estimate", "low", "high", "truth", "error", "covered", "unbounded", "width"

    def slack(self, outcome: Outcome, column: str) -> float:
        """What three times the truth's error can move."""
        truth, most = outcome.prepared.value, 3 * outcome.prepared.error
        if column == "covered":
            limits = outcome.rows["low"], outcome.rows["high"]
            shares = [covers(*limits, truth + shift).mean() for shift in (0, -most, most)]
            return float(np.abs(np.subtract(shares, shares[0])).max())
        return most if column in ("truth", "error") else 0.0

    def prepare(self, cell: Cell) -> Estimand:
        for problem, estimand in self._estimands:
            if problem is cell.problem:
                return estimand
        starts = self._starts(cell.problem, self.points)
        estimand = Estimand(starts, *self._truth(cell.problem, starts))
        self._estimands.append((cell.problem, estimand))
        return estimand

    def measure(
        self, cell: Cell, data: Transitions, prepared: Estimand, rng: np.random.Generator
    ) -> Mapping[str, ArrayLike]:
        require_every_action(len(data.labels), cell.problem.actions)
        if self.policy == "optimal":
            fit, fitting = timed(cell.fit, data, rng)
        else:
            target = self._target(cell.problem)
            fit, fitting = timed(invoke, cell.estimator, "evaluate", data, target, rng=rng)
        asked: tuple[Any, ...] = ("mean_value_interval", prepared.starts.copy())
        if cell.problem.averaged:
            asked = ("gain_interval",)
        (estimate, low, high), bounding = timed(one_interval, fit, *asked, self.level)
        return {
            "estimate": estimate,
            "low": low,
            "high": high,
            "truth": prepared.value,
            "error": estimate - prepared.value,
            "covered": covers(low, high, prepared.value),
            "unbounded": np.isinf(widths(low, high)),
            "width": widths(low, high),
            "fit_seconds": fitting,
            "interval_seconds": bounding,
        }

    def analyse(self, outcomes: Outcomes) -> Analysis:
        methods = Methods(outcomes)
        return self._analysis(methods, {one: self._measures(one) for one in methods.outcomes})

    def _analysis(self, methods: Methods, found: Found) -> Analysis:
        aims = {"bias": 0.0, "coverage": self.level, "width_over_oracle": 1.0}
        caption = (
            f"Estimates of the policy's value, and {100 * self.level:g}% intervals. An unbounded "
            "interval does not cover, and the width is that of the others. Times are medians, in "
            "CPU seconds."
        )
        return Analysis(
            methods.records(found).drop(columns=["method", "scenario"]),
            charts=(*methods.charts("policy-value", found, "Estimate", aims), *self._zips(methods)),
            tables=(methods.table("policy-value", caption, found, _TIMINGS),),
            remarks=(
                methods.ranking(found, "rmse", "root mean squared error"),
                *_intervals(methods.scenarios[-1], found, self.level),
                *self._remarks(methods, found),
                *_truths(methods),
            ),
            doubts=tuple(_doubts(methods, found)),
        )

    @cached_property
    def _estimands(self) -> list[tuple[Problem, Estimand]]:
        """Cells that have the same problem share its roll-outs."""
        return []

    def _truth(self, problem: Problem, starts: Floats) -> tuple[float, float]:
        if self.policy == "optimal":
            best = problem.optimal_gain if problem.averaged else problem.value
            return float(best(starts).mean()), float(best.errors(starts).mean())
        rolled_out, rng = mean_gain if problem.averaged else mean_return, np.random.default_rng(1)
        return rolled_out(problem, self._target(problem), starts, self.rollouts, rng)

    def _target(self, problem: Problem) -> Behaviour:
        """The policy as probabilities, so that an estimator meets only one form of it."""
        if (policy := self.policy or problem.target_policy) is None:
            raise InputError(
                f"The problem {type(problem).__name__} has no target_policy. Give the setting "
                'policy: a function of states, "file.py:name" or "optimal".'
            )
        return partial(probabilities, "policy", policy, problem.actions)

    def _starts(self, problem: Problem, points: int) -> Floats:
        """Those listed, or a stratified sample from their law, tails included."""
        count, rng = _DRAWS * points, np.random.default_rng(0)
        if self.starts is None:
            states = problem.episodes(count, 1, rng).states
        elif callable(self.starts):
            states = drawn("starts", self.starts, count, problem.dim, rng)
        else:
            states = arguments.points("starts", self.starts, problem.dim)
        low, high = limits = limits_of(problem.bounds)
        if (outside := beyond(states, limits)).any():
            raise InputError(
                f"starts holds the state {states[outside][0]}, outside the bounds {low} and {high}."
            )
        listed = not (self.starts is None or callable(self.starts))
        return states if listed else states[thinned(problem.to_unit(states), points)]

    def _measures(self, outcome: Outcome) -> dict[str, Estimate]:
        _, truth, error = outcome.prepared
        found, *moved = (self._against(outcome, truth + shift) for shift in (0, -error, error))
        return {name: _charged(found[name], [one[name] for one in moved]) for name in found}

    def _against(self, outcome: Outcome, truth: float) -> dict[str, Estimate]:
        """The measures, if this were the true value."""
        errors, low, high = (
            outcome.rows[[c]].to_numpy() - truth for c in ("estimate", "low", "high")
        )
        intervals, oracle = interval_measures(low, high), 2 * ndtri((1 + self.level) / 2)

        def over_oracle(width: Floats, squares: Floats) -> float:
            finite = np.isfinite(width)
            return width.sum(where=finite) / finite.sum() / (oracle * np.sqrt(squares.mean()))

        with np.errstate(all="ignore"):
            return {
                "bias": mean(errors[:, 0]),
                "rmse": mean(errors[:, 0] ** 2).root(),
                "coverage": intervals["coverage"],
                "width": intervals["width"],
                "width_over_oracle": jackknife(
                    over_oracle, outcome.rows["width"], errors**2
                ).within(0),
                "unbounded": intervals["unbounded"],
            }

    def _remarks(self, methods: Methods, found: Found) -> Iterator[str]:
        coverage = self.coverage_target or self.level - _SHORTFALL
        against = partial(against_margin, methods, found)
        yield from against(f"Coverage of at least {100 * coverage:g}%", "coverage", low=coverage)
        aim = f"Width within {self.width_target:g} times the oracle's"
        yield from against(aim, "width_over_oracle", high=self.width_target)
        aim = f"At least {100 * self.finite_target:g}% finite"
        yield from against(aim, "unbounded", high=1 - self.finite_target)

    def _zips(self, methods: Methods) -> Iterator[Chart]:
        """In the last scenario."""
        scenario, intervals = methods.scenarios[-1], {}
        for one in scenario:
            if len(rows := one.rows[~one.rows["unbounded"]]):
                intervals[one.name] = tuple(rows[["low", "high", "truth"]].to_numpy().T)
        if intervals:
            caption = f"Zip plots of the finite intervals, at {scenario.name}."
            yield zip_chart("zip", caption, intervals, level=self.level)


def against_margin(
    methods: Methods, found: Found, aim: str, measure: str, **margin: float
) -> Iterator[str]:
    """A sentence for each method, on the scenarios in which a measure is within its margin."""
    for method in methods.order:
        checks: dict[Outcome, Check] = {}
        for one in (one for one in found if one.name == method):
            check = found[one][measure].check(measure, **margin)
            if "width" in measure and found[one]["unbounded"].estimate == 1:
                check = exact(measure, np.inf, **margin)
            checks[replace(one, name=methods.keys(one)["scenario"])] = check
        yield against_target(f"{aim}, for {method}", Outcomes(checks), checks.__getitem__)


def _charged(found: Estimate, moved: Sequence[Estimate]) -> Estimate:
    """With the truth's error added to its own. A share then counts as one of fewer trials."""
    change = max(abs(one.estimate - found.estimate) for one in moved)
    if not change > 0:
        return found
    error = np.hypot(found.mcse, change)
    trials = found.trials and max(round(found.trials * (found.mcse / error) ** 2), 1)
    return replace(found, mcse=error, trials=trials)


def _intervals(scenario: Outcomes, found: Found, level: float) -> Iterator[str]:
    for one in scenario:
        own, subject = found[one], f"the {100 * level:g}% intervals of “{one.name}”"
        if own["unbounded"].estimate == 1:
            yield f"At {scenario.name}, {subject} are all unbounded."
            continue
        yield (
            f"At {scenario.name}, {subject} have a coverage of {own['coverage']}. "
            f"They are {own['width_over_oracle']} times as wide as an oracle's, and "
            f"the estimate's bias is {own['bias']}."
        )


def _truths(methods: Methods) -> Iterator[str]:
    for problem in methods.problems:
        starts, value, error = problem[0].prepared
        what = (
            "gain"
            if problem[0].cell.problem.averaged
            else f"mean value over {len(starts):,} starts"
        )
        yield noted(f"The true {what} is {with_error(value, error)}.", problem.name)


def _doubts(methods: Methods, found: Found) -> Iterator[str]:
    coarse = []
    for one, measures in found.items():
        where = f"{one.name} at {methods.keys(one)['scenario']}"
        if (bad := ~np.isfinite(one.rows["estimate"])).any():
            yield f"{where} has no finite estimate in {bad.sum()} of {len(bad)} replicates."
        if one.prepared.error > _TRUTH_SHARE * measures["rmse"].estimate:
            coarse.append(where)
    if coarse:
        yield (
            f"The true value's error is over {_TRUTH_SHARE:g} of the RMSE in {len(coarse)} of "
            f"{len(found)} cells, such as {coarse[-1]}. Raise rollouts; or, for the optimal value, "
            "the problem's reference_cells and reference_draws."
        )
