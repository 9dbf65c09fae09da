"""Theorem 4: the chance of a suboptimal action, at fixed states and beside a decision boundary.

Each replicate draws m transitions per action, fits a policy, and notes where its action is wrong.
A state's gap is the least that a wrong action loses there. At the largest m:

- Theorem 4: the chance of any wrong action, among the states with a clear gap, is near zero. The
  control fits a few samples whose action labels are shuffled.
- Uniformly, as its proof adds: the same holds beside a decision boundary, where the gap is 1/m of
  the largest. That gap shrinks faster than any estimate's error, so no one m can serve all states.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar

import numpy as np
import pandas as pd

from kbrl_stats.arguments import Count, Number, finite_array
from kbrl_stats.arrays import Bools, Floats
from kbrl_stats.diagnostics.charts import chart, layer, measured
from kbrl_stats.diagnostics.findings import Analysis, Chart, Design, Finding, Table
from kbrl_stats.diagnostics.limits import holds_from
from kbrl_stats.diagnostics.montecarlo import Estimate, mean, proportion
from kbrl_stats.estimators.core.fit import Fit
from kbrl_stats.experiments.assertions import Probability, control, finding
from kbrl_stats.experiments.base import Experiment
from kbrl_stats.experiments.boundaries import action_boundary
from kbrl_stats.experiments.cell import Cell
from kbrl_stats.experiments.conditions import require_choice, require_no_horizon, require_sizes
from kbrl_stats.experiments.covering import Covering
from kbrl_stats.experiments.curves import REFINE, Curve, curves_of, sort_out
from kbrl_stats.experiments.evaluation import Evaluation
from kbrl_stats.experiments.exhibits import SAMPLES, noted, table
from kbrl_stats.experiments.ormoneit_sen.claims import THEOREM_4, THEOREM_4_UNIFORM
from kbrl_stats.experiments.outcomes import Outcome, Outcomes, describe
from kbrl_stats.problems.base import Problem
from kbrl_stats.theory.rates import paper_exponent
from kbrl_stats.transitions import Transitions

_CONTROL_SAMPLES = 64
_DISTANCES = 24
_ROUNDING = 1e-12
#: Each measure of a policy: its statistic, its panel's title and its axis.
_MEASURES: dict[str, tuple[Callable[[pd.Series], Estimate], str, str]] = {
    "any_wrong": (proportion, "Any wrong action where the gap is clear", "Chance"),
    "volume": (mean, "Volume of wrong actions", "Share of the states"),
    "loss": (mean, "Loss of the fitted policy", "Mean of J* − V"),
}


@dataclass(frozen=True, eq=False)
class PolicyStates(Evaluation):
    """States that cover the box, then a ladder of states that closes in on a decision boundary.

    Attributes
    ----------
    on_ladder : which states are its rungs: pairs on either side of the boundary, at halving
        distances. There are none if one action is best at all the covering states.
    gaps : at each state; 0 where all actions tie
    tie : action values closer than this cannot be told apart by the reference
    """

    on_ladder: Bools
    gaps: Floats
    tie: float

    @classmethod
    def of(cls, problem: Problem, count: int) -> "PolicyStates":
        cover = Covering.of(problem, count)
        tie = 2 * cover.error + _ROUNDING * float(np.abs(cover.q).max())
        states = np.vstack([cover.states, _ladder(problem, cover, tie)])
        q, on_ladder = problem.q(states), np.arange(len(states)) >= len(cover.states)
        weights = np.pad(cover.weights, (0, on_ladder.sum()))
        return cls(states, q, cover.error, weights, on_ladder, _gaps(q, tie), tie)

    @property
    def rung_gaps(self) -> Floats:
        return self.gaps[self.on_ladder]

    @property
    def largest_gap(self) -> float:
        return float(self.gaps[~self.on_ladder].max())

    def wrong(self, fit: Fit) -> Bools:
        """Whether the fit's action is suboptimal, at each state."""
        finite_array("The estimator's q", fit.q(self.states))  # a NaN would pass for a choice
        return self.first_step_loss(fit).at_states > self.tie


@dataclass(frozen=True, kw_only=True)
class PolicyChoice(Experiment):
    """Theorem 4: how often the fitted action is wrong, on what volume, and at what loss.

    Parameters
    ----------
    points : about how many evenly spread states are tried, besides as many on a grid
    clear_gap : Theorem 4 is judged at the states whose action gap is at least this share of the
        largest gap
    chance_margin : a chance below this, at the largest m, counts as near zero
    """

    points: Annotated[int, Count(at_least=16, at_most=2048)] = 256
    clear_gap: Annotated[float, Number(above=0, at_most=1)] = 0.1
    chance_margin: Annotated[float, Number(above=0, below=0.5)] = 0.1

    claims: ClassVar = (THEOREM_4, THEOREM_4_UNIFORM)
    design: ClassVar = Design(
        aims="Whether the chance of a suboptimal action tends to zero at each state, and whether "
        "it does so uniformly over the states.",
        estimands="The chance of a wrong action at any state with a clear gap; the chance at the "
        r"two states beside a decision boundary whose gap is about $1/m$ of the largest; the "
        r"volume of wrong actions; and the mean of $J^*-V^{\hat\pi}$.",
        measures="Proportions with exact intervals, judged at the largest $m$, and means.",
    )
    analysis_only: ClassVar = frozenset({"chance_margin"})

    def check(self, cells: Sequence[Cell]) -> None:
        require_sizes(cells)
        require_choice(cells)
        require_no_horizon(cells)

    def prepare(self, cell: Cell) -> PolicyStates:
        return PolicyStates.of(cell.problem, self.points)

    def measure(
        self, cell: Cell, data: Transitions, prepared: PolicyStates, rng: np.random.Generator
    ) -> Mapping[str, Any]:
        """A row for each rung of the ladder. All but `gap` and `wrong` is the same in each."""
        fit, rungs = cell.fitted(data, rng), prepared.rung_gaps
        wrong = prepared.wrong(fit)
        blindly_wrong = prepared.wrong(cell.fitted(_shuffled(data, rng), rng))
        clear = ~prepared.on_ladder & (prepared.gaps >= self.clear_gap * prepared.largest_gap)
        loss = prepared.policy_loss(fit, cell.problem, rng)
        return {
            "rung": np.arange(max(len(rungs), 1)),
            "gap": rungs if len(rungs) else 0.0,
            "wrong": wrong[prepared.on_ladder] if len(rungs) else False,
            "largest_gap": prepared.largest_gap,
            "tie": prepared.tie,
            "any_wrong": wrong[clear].any(),
            "shuffled_wrong": blindly_wrong[clear].any(),
            "volume": prepared.average(wrong.astype(np.float64)),
            "loss": prepared.average(loss.at_states),
            "loss_error": loss.error,
        }

    def analyse(self, outcomes: Outcomes) -> Analysis:
        wrong = {outcome.cell: outcome.matrix("wrong") for outcome in outcomes}
        curves = curves_of(Outcomes(replace(o, rows=o.rows[o.rows["rung"] == 0]) for o in outcomes))
        reasons = {curve: self._obstacle(curve) for curve in curves if curve.admissible}
        statistics = {column: statistic for column, (statistic, _, _) in _MEASURES.items()}
        summary = pd.concat([curve.summary(statistics) for curve in curves], ignore_index=True)
        findings = self._pointwise(curves, reasons), self._uniform(curves, reasons, wrong)
        return Analysis(summary, findings)

    def _obstacle(self, curve: Curve) -> str:
        prepared = curve[-1].prepared
        if self.clear_gap * prepared.largest_gap <= prepared.tie:
            return (
                "the actions tie, or the reference is too coarse to tell them apart. Raise "
                f"clear_gap, or {REFINE}"
            )
        volumes, samples = curve.mean("volume").estimate[curve.upper], curve.samples[curve.upper]
        falling = volumes[-1] < volumes[0] * (samples[0] / samples[-1]) ** paper_exponent(curve.dim)
        if self._often_wrong(curve) and falling:
            return "wrong actions are still common, but their volume is falling. Add larger samples"
        return curve.out_of_range()

    def _often_wrong(self, curve: Curve) -> bool:
        return bool(curve[-1].mean("any_wrong").estimate > self.chance_margin)

    def _at_clear_states(self, curve: Curve, column: str = "any_wrong") -> Probability:
        quantity = f"Chance of a wrong action at any state with a clear gap: {curve.name}"
        return Probability(quantity, curve[-1].rows[column], high=self.chance_margin)

    def _rare_from(self, curve: Curve) -> str:
        rare = [Probability("", one.rows["any_wrong"], high=self.chance_margin) for one in curve]
        return noted(holds_from(curve.samples, [each.checks() for each in rare]), curve.name)

    def _pointwise(self, curves: Sequence[Curve], reasons: Mapping[Curve, str]) -> Finding:
        judged, notes, doubts = sort_out(reasons)
        blind = [self._at_clear_states(curve, "shuffled_wrong") for curve in judged]
        return finding(
            THEOREM_4,
            map(self._at_clear_states, judged),
            [control("The same estimator, with the action labels shuffled", blind)],
            charts=[_trend_chart(curves)],
            tables=[_trend_table(curves)],
            remarks=[
                *map(_volume_remark, judged),
                *map(self._rare_from, judged),
                *map(_loss_remark, judged),
                *notes,
            ],
            doubts=doubts,
        )

    def _uniform(
        self, curves: Sequence[Curve], reasons: Mapping[Curve, str], wrong: Mapping[Cell, Floats]
    ) -> Finding:
        reasons = {c: why or self._unresolved(c, wrong[c.cell]) for c, why in reasons.items()}
        judged, notes, doubts = sort_out(reasons)
        beside_boundary = [
            Probability(
                f"Chance of a wrong action at a gap of {curve[-1].prepared.rung_gaps[rung]:.2g}, "
                f"on side {side} of the boundary: {curve.name}",
                wrong[curve.cell][:, rung],
                high=self.chance_margin,
            )
            for curve in judged
            for side, rung in enumerate(_judged_rungs(curve[-1]), 1)
        ]
        clear = map(self._at_clear_states, judged)
        return finding(
            THEOREM_4_UNIFORM,
            beside_boundary,
            [control("The states with a clear gap", clear, "supported")],
            charts=[_gap_chart(curves, wrong)],
            remarks=[*_beside_the_boundary(beside_boundary), *notes],
            doubts=doubts,
        )

    def _unresolved(self, curve: Curve, wrong: Floats) -> str:
        prepared, rungs = curve[-1].prepared, _judged_rungs(curve[-1])
        if not rungs:
            return (
                "the problem has no decision boundary that the reference resolves. Use one whose "
                f"best action changes, or {REFINE}"
            )
        if self._often_wrong(curve):
            return "wrong actions are common even where the gap is clear. Add larger samples"
        # A gap held up by the reference can only understate the chance.
        limited = prepared.tie * curve.cell.samples > prepared.largest_gap
        if limited and (wrong[:, rungs].mean(axis=0) <= self.chance_margin).all():
            return f"the reference is too coarse to come close to the decision boundary: {REFINE}"
        return ""


def _gaps(q: Floats, tie: float) -> Floats:
    lost = q.max(axis=1, keepdims=True) - q
    return np.nan_to_num(np.where(lost > tie, lost, np.inf).min(axis=1), posinf=0.0)


def _ladder(problem: Problem, cover: Evaluation, tie: float) -> Floats:
    """Along the line between the clearest state, and the clearest at which its action is wrong."""
    gaps = np.where(cover.weights > 0, _gaps(cover.q, tie), 0.0)
    action = cover.q[gaps.argmax()].argmax()
    elsewhere = gaps * (cover.value - cover.q[:, action] > tie)
    if not elsewhere.any():
        return cover.states[:0]
    ends = cover.states[[gaps.argmax(), elsewhere.argmax()]]
    boundary = action_boundary(problem.q, ends[:1], ends[1:], _ROUNDING)
    shares = 0.5 ** np.arange(_DISTANCES)[:, None, None]
    return (boundary + shares * (ends - boundary)).reshape(-1, problem.dim)


def _judged_rungs(outcome: Outcome) -> list[int]:
    """On each side of the boundary, the rung whose gap is nearest to 1/m of the largest."""
    gaps = pd.Series(outcome.prepared.rung_gaps)
    distance = np.log(gaps[gaps > 0] * outcome.cell.samples / outcome.prepared.largest_gap)
    return distance.abs().groupby(distance.index % 2).idxmin().tolist()


def _shuffled(data: Transitions, rng: np.random.Generator) -> Transitions:
    """A few of the samples, from which no estimator can learn which action is which."""
    actions = len(data.labels)
    few = data.subset(rng.choice(len(data), min(len(data), _CONTROL_SAMPLES * actions), False))
    labels = data.labels[np.arange(len(few)) % actions]
    return Transitions(few.states, labels, few.rewards, few.next_states, few.terminated)


def _volume_remark(curve: Curve) -> str:
    first, last = (
        f"{100 * one.mean('volume').estimate:.2g}% of states at m = {one.cell.samples:,}"
        for one in (curve[0], curve[-1])
    )
    return f"With {curve.name}, the action is wrong in {first}, and in {last}."


def _loss_remark(curve: Curve) -> str:
    first, last = curve[0], curve[-1]
    return (
        f"With {curve.name}, the policy's loss goes from {first.mean('loss')} to "
        f"{last.mean('loss')}. It has a numerical error of up to "
        f"{last.mean('loss_error').estimate:.1g} at the largest m."
    )


def _beside_the_boundary(chances: Sequence[Probability]) -> Iterator[str]:
    if chances:
        worst = max((chance.found for chance in chances), key=lambda found: found.estimate)
        yield f"Beside a decision boundary, the chance of a wrong action ends at {worst}."


def _trend_table(curves: Sequence[Curve]) -> Table:
    rows = [
        {
            "case": curve.name,
            "m": outcome.cell.samples,
            "chance of any wrong action": proportion(outcome.rows["any_wrong"]),
            "wrong volume": outcome.mean("volume"),
            "loss": outcome.mean("loss"),
        }
        for curve in curves
        for outcome in curve
    ]
    caption = "Wrong actions and the policy's loss. The chance is over the states with a clear gap."
    return table("policy", caption, rows)


def _trend_chart(curves: Sequence[Curve]) -> Chart:
    layers = [
        measured(
            curve.samples,
            [statistic(outcome.rows[column]) for outcome in curve],
            series=curve.name,
            panel=title,
            y_label=axis,
        )
        for curve in curves
        for column, (statistic, title, axis) in _MEASURES.items()
    ]
    caption = "How the fitted policy improves with the sample size, with 95% intervals."
    return chart("policy", caption, *layers, x_label=SAMPLES, y_label="Chance", log_x=True)


def _gap_chart(curves: Sequence[Curve], wrong: Mapping[Cell, Floats]) -> Chart:
    layers = []
    for curve in curves:
        for outcome in curve:
            cell, prepared = outcome.cell, outcome.prepared
            resolved = prepared.rung_gaps > prepared.largest_gap / (4 * curve.cell.samples)
            rungs = 2 * np.flatnonzero(resolved[::2])
            if len(rungs):
                chances = proportion(wrong[cell][:, rungs])
                labels = {"series": describe(cell, ["samples"]), "panel": curve.name}
                layers.append(measured(prepared.rung_gaps[rungs], chances, **labels))
        layers.append(layer("hline", y=0.5, panel=curve.name, series="a toss of a coin"))
    caption = (
        "The chance of a wrong action at states closing in on a decision boundary from one side, "
        "with 95% intervals. Uniform convergence would lower the whole curve as m grows."
    )
    return chart("gaps", caption, *layers, x_label="Action gap", y_label="Chance", log_x=True)
