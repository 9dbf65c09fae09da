"""Any estimators on any problem, all on the same data.

In each replicate of a scenario, every method is fitted to one sample. Each fit is measured by norms
of Q̂ − Q* over the states, by what its policy loses, by its time, and by any measures of the user's.
At a few *probe* states its estimates are kept, for their bias, spread and intervals.

Each method is compared with a baseline by paired differences. A difference has a direction only if
it is decisive after the error of the numerical reference, the source of Q*, is allowed for, in
the norm of that measure.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from kbrl_stats import arguments
from kbrl_stats.arguments import Count, Flag, Function, Instance, Number
from kbrl_stats.diagnostics.charts import nested_loop_chart, zip_chart
from kbrl_stats.diagnostics.findings import Analysis, Chart, Design, Table
from kbrl_stats.diagnostics.montecarlo import Estimate, difference
from kbrl_stats.diagnostics.numbers import plain
from kbrl_stats.diagnostics.verdicts import decide
from kbrl_stats.errors import InputError
from kbrl_stats.estimators.core.fit import Fit
from kbrl_stats.experiments.base import Experiment
from kbrl_stats.experiments.cell import Cell
from kbrl_stats.experiments.evaluation import Evaluation, Norms
from kbrl_stats.experiments.general.methods import (
    TITLES,
    Found,
    Methods,
    interval_measures,
    spellings,
)
from kbrl_stats.experiments.general.probes import Probes, Wanted, estimands, probe_states
from kbrl_stats.experiments.outcomes import Outcome, Outcomes
from kbrl_stats.experiments.weighting import Over, whereabouts
from kbrl_stats.problems.base import Problem
from kbrl_stats.runner.batches import timed
from kbrl_stats.transitions import Transitions

#: A user's own measure: one number from (fit, problem, data).
Measure = Callable[[Any, Problem, Transitions], float]

_ERRORS = ("sup_error", "l2_error", "l1_error")
_LOSSES = ("policy_loss", "first_step_loss")
_GAIN = "abs_gain_error"
_RESERVED = {*_ERRORS, *_LOSSES, _GAIN, "reference_error", "loss_error", "fit_seconds"}
_RESERVED |= {"replicate", "method", "scenario"}
_DIRECTIONS = {"holds": "lower", "fails": "higher", "undecided": "inconclusive"}


class Targets(NamedTuple):
    """Q* at the states over which errors are averaged, its error there, and Q* at the probes."""

    spread: Evaluation
    reference: Norms
    probes: Probes


@dataclass(frozen=True, kw_only=True)
class Comparison(Experiment):
    """Compare estimators on the same data: errors, policy loss, intervals and time.

    An estimator's `fit(data)` must return an object with `q(states)`, of shape (n, M). Its
    `policy(states)`, its standard errors `q_se(states)` and its `q_interval(states, level)` are
    used if it has them. Under the average reward, so is its `gain`.

    Parameters
    ----------
    points
        About how many states the errors and losses are taken over.
    over
        Where they lie: "box", "log", "first_states", a function of (count, rng) that draws them,
        or a list of them. By default "log" if the data are episodes, and otherwise "box".
    margin
        How far inside the state space they stay, in units of the unit cube.
    probes
        The states at which bias, spread and MSE are measured: how many, or a list.
    policy_loss
        Whether to evaluate each fitted policy, which on a simulator costs more than most fits.
    intervals
        Whether to measure the 95% `q_interval` of the fits that have one, such as KBRL's, at the
        probes. It costs more than the fit.
    measures
        Further measures by name, each a function of (fit, problem, data) giving one number.
    baseline
        The method that the others are compared with; by default the first. If the grid varies an
        estimator's settings, give them too, as in "kbrl, bandwidth = 0.1".
    reference_share
        The largest L2 error of the true values that is acceptable, as a share of the larger
        L2 error of two methods that are compared.
    """

    points: Annotated[int, Count(at_most=10**6)] = 201
    over: Over = None
    margin: Annotated[float, Number(at_least=0, below=0.5)] = 0.0
    probes: Wanted = 3
    policy_loss: Annotated[bool, Flag()] = True
    intervals: Annotated[bool, Flag()] = False
    measures: Annotated[Mapping[str, Measure], Instance(Mapping, "a table of functions")] = field(
        default_factory=dict
    )
    baseline: str | None = None
    reference_share: Annotated[float, Number(above=0)] = 0.25

    average_reward: ClassVar = True
    analysis_only: ClassVar = frozenset({"baseline", "reference_share"})
    never_negative: ClassVar = frozenset({*_ERRORS, *_LOSSES, _GAIN})
    design: ClassVar = Design(
        aims="Compare estimators of the optimal action values, each fitted to the same data.",
        estimands=r"$Q^*_a(x)$ over the state space and at a few probe states, and the value "
        r"$V^{\hat\pi}$ of the fitted policy.",
        measures=r"The mean sup, $L_2$ and $L_1$ norms of $\hat Q - Q^*$; the policy loss, which "
        r"is the mean of $J^* - V^{\hat\pi}$ over states; bias, empirical standard error and MSE "
        "at the probes, and the coverage and width of intervals there; the time of a fit; paired "
        "differences from a baseline.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, measure in self.measures.items():
            Function()(f"The measure {name!r}", measure)
            if not isinstance(name, str) or name in _RESERVED or name.startswith("Q("):
                raise InputError(f"A measure cannot be called {name!r}: choose another name.")

    def check(self, cells: Sequence[Cell]) -> None:
        if self.baseline is not None:
            arguments.choice("baseline", self.baseline, spellings(cells))
        for cell in cells:
            probe_states(cell, self.probes, self.over)
            for name in self.measures.keys() & cell.labels.keys():
                raise InputError(f"The measure {name!r} has the name of an axis of the grid.")

    def outputs(self, cell: Cell) -> Collection[str]:
        names = estimands(probe_states(cell, self.probes, self.over), cell.problem.actions)
        suffixes = ["", "_truth", "_se", *["_low", "_high"] * self.intervals]
        probed = [name + suffix for name in names for suffix in suffixes]
        bounds = ["reference_error", *["loss_error"] * self.policy_loss]
        return [*self._measured(cell), *bounds, *probed]

    def slack(self, outcome: Outcome, column: str) -> float:
        """The reference's error in the measure's own norm. A user's measure is taken as exact."""
        if column in _ERRORS:
            return float(outcome.prepared.reference[_ERRORS.index(column)])
        if column == _GAIN:
            return outcome.cell.problem.gain_error
        return float(outcome.rows["loss_error"].mean()) if column in _LOSSES else 0.0

    def prepare(self, cell: Cell) -> Targets:
        spread = Evaluation.for_cell(cell, self.points, self.margin, self.over)
        reference = spread.q_norms(cell.problem.q.errors(spread.states))
        states = probe_states(cell, self.probes, self.over)
        return Targets(spread, reference, Probes(states, cell.problem.q(states)))

    def measure(
        self, cell: Cell, data: Transitions, prepared: Targets, rng: np.random.Generator
    ) -> Mapping[str, ArrayLike]:
        returned, seconds = timed(cell.fit, data, rng)
        fit, truth = cell.comparable(returned, data), prepared.spread
        sup, l2, l1 = truth.q_norms(truth.q_errors(fit))
        row: dict[str, ArrayLike] = {"sup_error": sup, "l2_error": l2, "l1_error": l1}
        row |= {"reference_error": prepared.reference.sup, "fit_seconds": seconds}
        if cell.problem.averaged:
            row[_GAIN] = abs(fit.gain - cell.problem.gain)
        if self.policy_loss:
            losses = _losses(fit, cell.problem, truth, rng)
            # The argmax of NaNs is an action too, but not one that the estimator chose.
            row |= dict.fromkeys(losses, np.nan) if np.isnan(sup) else losses
        for name, measure in self.measures.items():
            row[name] = _one_number(name, measure(returned, cell.problem, data))
        return row | prepared.probes.outputs(fit, intervals=self.intervals)

    def analyse(self, outcomes: Outcomes) -> Analysis:
        methods, cells = Methods(outcomes), outcomes.cells
        found = {
            one: {name: self._mean(one, name) for name in self._given(one)}
            for one in methods.outcomes
        }
        baseline = spellings(cells).get(self.baseline or methods.order[0], str(self.baseline))
        means, pointwise = methods.records(found), _pointwise(methods)
        differences = self._differences(methods.scenarios, baseline)
        means.insert(len(cells[0].labels), "estimand", "all states")
        return Analysis(
            pd.concat([means, pointwise], ignore_index=True).drop(columns=["method", "scenario"]),
            charts=(
                *methods.charts("errors", found, "Mean over replicates"),
                *_nested_loop(methods, means),
                *_paired_chart(methods, differences, baseline),
                *_probe_charts(methods, pointwise),
            ),
            tables=(self._table(methods, found), *_paired_table(differences, baseline)),
            remarks=(
                methods.ranking(found, "l2_error", "L₂ error"),
                *_remarks(differences, baseline, outcomes),
                *whereabouts(cells, self.over),
            ),
            doubts=tuple(self._doubts(methods.scenarios, baseline)),
        )

    def _mean(self, outcome: Outcome, name: str) -> Estimate:
        found = outcome.mean(name)
        return found.within(0) if name in self.never_negative else found

    def _measured(self, cell: Cell) -> list[str]:
        """The measures that average over the states."""
        loss = [_loss_name(cell.problem)] if self.policy_loss else []
        return [*_ERRORS, *[_GAIN] * cell.problem.averaged, *loss, *self.measures]

    def _given(self, *outcomes: Outcome) -> list[str]:
        """The measures that all these cells have. A discounted estimator gives no gain."""
        names = self._measured(outcomes[0].cell)
        return [name for name in names if name != _GAIN or all(one.has(name) for one in outcomes)]

    def _is_unresolved(self, outcome: Outcome) -> bool:
        """Whether the reference is too coarse to measure this method's error."""
        resolved = max(self.reference_share * outcome.rows["l2_error"].mean(), 1e-9)
        return bool(outcome.prepared.reference.l2 > resolved)

    def _differences(self, scenarios: Sequence[Outcomes], baseline: str) -> pd.DataFrame:
        """Each method minus the baseline, with a direction decided over them all."""
        rows: list[dict[str, Any]] = []
        trusted = {}
        for scenario, one, base in _pairs(scenarios, baseline):
            # A method that fails on its hardest data sets would look better than it is.
            paired = np.array_equal(one.rows["replicate"], base.rows["replicate"])
            # One error far above the reference's is enough: the slack allows for the other.
            coarse = self._is_unresolved(one) and self._is_unresolved(base)
            for name in self._given(one, base):
                found = difference(one.column(name), base.column(name))
                if paired and not (coarse and name not in self.measures) and found.estimate != 0:
                    slack = self.slack(one, name) + self.slack(base, name)
                    trusted[len(rows)] = found.check(name, high=0.0, slack=slack)
                keys = {"scenario": scenario, "method": one.name, "measure": name}
                numbers = {"estimate": found.estimate, "mcse": found.mcse, **found.limits()}
                rows.append({**keys, **numbers, "outcome": "inconclusive"})
        for row, status in zip(trusted, decide(list(trusted.values())), strict=True):
            rows[row]["outcome"] = _DIRECTIONS[status]
        return pd.DataFrame(rows)

    def _table(self, methods: Methods, found: Found) -> Table:
        """Errors, loss, intervals and time together."""
        whole = {}
        for one, means in found.items():
            limits = one.prepared.probes.limits(one)
            of_intervals = interval_measures(*limits) if limits else {}
            whole[one] = {**means} | {  # a user's measure may have one of their names
                name + "_at_probes" * (name in means): each for name, each in of_intervals.items()
            }
        caption = "The mean of each measure over replicates, and the median CPU time of a fit."
        if any(whole[one].keys() - found[one].keys() for one in found):
            caption += (
                " Intervals are at 95%, for Q* at the probes. An unbounded one does not cover, and "
                "the width is that of the others."
            )
        return methods.table("errors", caption, whole, ["fit_seconds"])

    def _doubts(self, scenarios: Sequence[Outcomes], baseline: str) -> Iterator[str]:
        for scenario in scenarios:
            for one in scenario:
                if (bad := ~np.isfinite(one.rows[self._given(one)])).any(axis=None):
                    yield (
                        f"At {scenario.name}, {one.name} has no finite "
                        f"{', '.join(bad.columns[bad.any()])} in {bad.any(axis=1).sum()} of "
                        f"{len(bad)} replicates. Mend the estimator or the measure, or give it "
                        "more samples."
                    )
            if unresolved := scenario.where(self._is_unresolved):
                one = unresolved[-1]
                yield (
                    f"At {scenario.name} the truth has an L₂ error of up to "
                    f"{one.prepared.reference.l2:.2g}, and that of {one.name} is "
                    f"{one.rows['l2_error'].mean():.2g}: a comparison of two such methods is "
                    "inconclusive. Raise the problem's reference_cells and reference_draws."
                )
        if all(one.name != baseline for scenario in scenarios for one in scenario):
            yield (
                f"The baseline, {baseline}, is not among the methods that gave results. Mend its "
                "failure, or name another as baseline."
            )


def _loss_name(problem: Problem) -> str:
    return "policy_loss" if problem.horizon is None else "first_step_loss"


def _losses(
    fit: Fit, problem: Problem, truth: Evaluation, rng: np.random.Generator
) -> dict[str, ArrayLike]:
    """With a finite horizon a fit gives only its first decision, so that alone is charged."""
    if problem.horizon is None:
        loss = truth.policy_loss(fit, problem, rng)
    else:
        error = 2 * truth.average(problem.q.errors(truth.states).max(axis=1))
        loss = truth.first_step_loss(fit)._replace(error=float(error))
    return {_loss_name(problem): truth.average(loss.at_states), "loss_error": loss.error}


def _one_number(name: str, value: Any) -> float:
    array = np.asarray(value)
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise InputError(f"The measure {name!r} must return one number, not {value!r}.")
    return float(array.item())


def _pointwise(methods: Methods) -> pd.DataFrame:
    """The performance measures of each cell at each probe."""
    return pd.DataFrame(
        {**one.cell.labels, **methods.keys(one), "estimand": name, **row}
        for one in methods.outcomes
        for name, measures in one.prepared.probes.performance(one)
        for row in measures.to_dict("records")
    )


def _pairs(scenarios: Sequence[Outcomes], baseline: str) -> Iterator[tuple[str, Outcome, Outcome]]:
    """A scenario's name, each of its other methods, and its baseline."""
    for scenario in scenarios:
        for base in scenario.where(lambda one: one.name == baseline):
            yield from ((scenario.name, one, base) for one in scenario if one is not base)


def _against_baseline(rows: pd.DataFrame) -> str:
    """One method's paired differences in one measure, as "lower in 2 of 3 scenarios, and …"."""
    words = {"lower": "lower", "higher": "higher", "inconclusive": "not shown to differ"}
    counts = rows["outcome"].value_counts()
    if len(counts) == 1:
        return words[counts.index[0]] + f", in each of {len(rows)} scenarios" * (len(rows) > 1)
    parts = [f"{word} in {counts[way]}" for way, word in words.items() if way in counts]
    return f"{', '.join(parts[:-1])} and {parts[-1]} of {len(rows)} scenarios"


def _remarks(differences: pd.DataFrame, baseline: str, outcomes: Outcomes) -> Iterator[str]:
    for method, rows in differences.groupby("method", sort=False) if len(differences) else ():
        errors, losses = (rows[rows["measure"].isin(of)] for of in (["l2_error"], _LOSSES))
        loss = f" Its policy's loss is {_against_baseline(losses)}." if len(losses) else ""
        yield (
            f"Against “{baseline}” on the same data, the L₂ error of “{method}” is "
            f"{_against_baseline(errors)}.{loss}"
        )
    sup, l2, _ = np.max([one.prepared.reference for one in outcomes], axis=0)
    in_the_mean = f", and to {plain(l2, 2)} in L₂" * (plain(l2, 2) != plain(sup, 2))
    yield f"The true action values are known to within {plain(sup, 2)}{in_the_mean}."


def _nested_loop(methods: Methods, means: pd.DataFrame) -> Iterator[Chart]:
    if methods.factors:
        errors = means[means["measure"] == "l2_error"]
        words = {axis: axis.replace(".", " ").replace("_", " ") for axis in methods.factors}
        yield nested_loop_chart(
            "nested-loop",
            "The mean L₂ error in every scenario, with 95% intervals shaded. The staircases "
            "below give each scenario's levels, in the order listed.",
            errors.rename(columns=words),
            list(words.values()),
            y_label=TITLES["l2_error"],
            log_y=bool((errors["estimate"] > 0).all()),
        )


def _paired_table(differences: pd.DataFrame, baseline: str) -> Iterator[Table]:
    if len(differences):
        caption = (
            f"Each method minus {baseline}, on the same data, with 95% intervals. The outcome "
            "allows for the reference's error, and for the number of rows (Holm). It is also "
            "inconclusive where the reference is too coarse for both methods, or where only "
            "one of them failed in some replicate."
        )
        yield Table("differences", caption, differences)


def _paired_chart(methods: Methods, differences: pd.DataFrame, baseline: str) -> Iterator[Chart]:
    if len(differences):
        caption = f"Paired differences from {baseline}, with 95% intervals."
        yield methods.lollipops("differences", caption, differences, "scenario", "Difference")


def _probe_charts(methods: Methods, pointwise: pd.DataFrame) -> Iterator[Chart]:
    """Bias and spread in the last scenario, and a zip plot of the methods with intervals."""
    scenario = methods.scenarios[-1]
    shown = pointwise["measure"].isin(("bias", "empirical_se"))
    rows = pointwise[shown & (pointwise["scenario"] == scenario.name)]
    labels = scenario[0].prepared.probes.labels(scenario[0].cell.problem)
    rows = rows.assign(estimand=rows["estimand"].map(labels))
    caption = f"Bias and spread of the action values at {scenario.name}, with 95% intervals."
    yield methods.lollipops("pointwise", caption, rows, "estimand", "Value")
    intervals = {
        one.name: (limits[0].ravel(), limits[1].ravel(), 0.0)
        for one in scenario
        if (limits := one.prepared.probes.limits(one))
    }
    if intervals:
        yield zip_chart("zip", f"95% intervals at all the probes, at {scenario.name}.", intervals)
