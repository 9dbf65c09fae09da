"""Lemmas 2 and 3 and Theorems 2 and 3: whether the error tends to zero, and how fast.

Each replicate draws m transitions per action. It measures the error of the fitted values Ĵ, and of
one backup of the true values J*, before and after the maximum over the actions. In d dimensions:

- Lemma 2, Lemma 3 and Theorem 2: under an admissible bandwidth schedule, each error passes the test
  of a limit in `convergence`, and every sample obeys the inequalities below. The fitted values
  must also show no `Floors`.
- Theorem 3's rate: under the paper's schedule, b ∝ m^(−r) with r = 1/(2(d + 2)), the sup error's
  slope is −r or steeper.
- Theorem 3's optimality: no schedule converges faster. A slope steeper than −r does not refute it,
  since at finite m the paper's own schedule has one. A rival must beat both −r and the paper's
  schedule on the same data, and the latter must be near its limit.

The proofs rest on inequalities that hold on every sample. With Γ̂_a the estimated backup for action
a, Λ̂ their maximum and α the discount, in the sup norm:

    Lemma 3          ‖Λ̂J* − J*‖ ≤ max_a ‖Γ̂_aJ* − Q*_a‖
    Theorem 2        ‖Ĵ − J*‖ ≤ ‖Λ̂J* − J*‖ / (1 − α)
    finite horizon   ‖Ĵ_t − J*_t‖ ≤ Σ_(s≥t) α^(s−t) ‖Λ̂J*_(s+1) − J*_s‖

Each is measured as its left side over its right, on the successors, where equation (5) is closed.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar

import numpy as np
import pandas as pd

from kbrl_stats.arguments import Constraint, Number, Several, choice
from kbrl_stats.arrays import Floats
from kbrl_stats.diagnostics.findings import Analysis, Check, Claim, Control, Design, Finding
from kbrl_stats.diagnostics.limits import holds_from
from kbrl_stats.diagnostics.montecarlo import jackknife, paired, ratio
from kbrl_stats.diagnostics.numbers import plain
from kbrl_stats.diagnostics.slopes import plain_slope
from kbrl_stats.estimators.core.kernel_fit import KernelFit
from kbrl_stats.estimators.kbrl import KBRL
from kbrl_stats.experiments.assertions import Always, Mean, Rate, control, finding
from kbrl_stats.experiments.cell import Cell
from kbrl_stats.experiments.conditions import kernel_fit_of
from kbrl_stats.experiments.covering import ERRORS, Covering
from kbrl_stats.experiments.curves import (
    Curve,
    curves_of,
    error_chart,
    is_admissible,
    region_chart,
    slope_chart,
    slope_table,
    sort_out,
)
from kbrl_stats.experiments.ormoneit_sen.claims import (
    LEMMA_2,
    LEMMA_3,
    THEOREM_2,
    THEOREM_2_FINITE_HORIZON,
    THEOREM_3_OPTIMALITY,
    THEOREM_3_RATE,
)
from kbrl_stats.experiments.ormoneit_sen.convergence import (
    Convergence,
    Floors,
    errors,
    mean_residuals,
    summary,
)
from kbrl_stats.experiments.outcomes import Outcomes
from kbrl_stats.problems.base import Problem
from kbrl_stats.problems.tails import WorkingBox
from kbrl_stats.theory.rates import admissible_limit, paper_exponent
from kbrl_stats.theory.stages import StageTruth
from kbrl_stats.transitions import Transitions

_OF_KBRL_ONLY = ("any_stage", "backup", "maximum", "maximum_ratio", "bound_ratio")
_ONE_BACKUP = ("backup", "maximum")
_JUMPS = (
    "the problem's values jump, so it breaks the assumption that they are Lipschitz. Add noise "
    "before the threshold that causes it, or run a discontinuity study"
)
#: A control's floor, in the largest fitted error: enough to flatten any curve.
_FLOOR = 20


def _claim_id(_name: str, value: Any) -> str:
    return choice("claim", value, [claim.id for claim in Rates.claims])


@dataclass(frozen=True, kw_only=True)
class Rates(Convergence):
    """Consistency rates: the sup, L2 and L1 errors against m, under bandwidth schedules.

    Parameters
    ----------
    points, interior, falling, small_error : see `Convergence`
    rate_tolerance : the share of Theorem 3's exponent by which a slope may fall short of it, and
        by which a rival schedule must beat it
    judged : the ids of the claims to judge; by default all on which the grid bears
    """

    rate_tolerance: Annotated[float, Number(above=0, below=1)] = 0.1
    judged: Annotated[Sequence[str] | None, Several(Constraint(_claim_id), at_least=0)] = None

    claims: ClassVar = (
        *(LEMMA_2, LEMMA_3, THEOREM_2, THEOREM_2_FINITE_HORIZON),
        *(THEOREM_3_RATE, THEOREM_3_OPTIMALITY),
    )
    design: ClassVar = Design(
        aims="Whether the fitted values converge to the true ones as the sample grows and the "
        "bandwidth shrinks, and at what rate.",
        estimands=r"The mean sup, $L_2$ and $L_1$ norms of $\hat J-J^*$, and the mean sup errors "
        r"of one backup of $J^*$, at each $m$.",
        measures=r"Slopes of log mean error on $\log m$ over the upper half of the sizes, local "
        "slopes, and the proofs' inequalities on every sample.",
    )
    analysis_only: ClassVar = Convergence.analysis_only | {"rate_tolerance", "judged"}

    def prepare(self, cell: Cell) -> Covering:
        problem, covering = cell.problem, super().prepare(cell)
        if problem.horizon is None or not isinstance(cell.estimator, KBRL):
            return covering
        stages = StageTruth.of(problem, problem.horizon)
        reference = {**covering.reference, "any_stage": max(stages.error, covering.error)}
        return replace(covering, stages=stages, reference=reference)

    def measure(
        self, cell: Cell, data: Transitions, prepared: Covering, rng: np.random.Generator
    ) -> Mapping[str, Any]:
        problem, fit = cell.problem, cell.fitted(data, rng)
        row = errors(fit, data, prepared) | dict.fromkeys(_OF_KBRL_ONLY, np.nan)
        core = kernel_fit_of(fit)
        # Another estimator's q need not take a time.
        looks_ahead = problem.horizon is None or (core is not None and problem.horizon > 1)
        if is_admissible(cell) and looks_ahead:
            row |= mean_residuals(fit, problem, data)
        if core is None or not _contracts(core):
            return row
        if problem.horizon is None:
            row |= _backup_errors(core, problem, prepared)
        elif prepared.stages is not None:
            states, truth = prepared.states, prepared.stages
            by_stage = [fit.value(states, t) - truth.value(problem, t, states) for t in truth.times]
            row["any_stage"] = np.abs(by_stage).max()
            row["bound_ratio"] = _stage_ratio(core, problem, truth)
        return row

    def analyse(self, outcomes: Outcomes) -> Analysis:
        curves = curves_of(outcomes, predict=True)
        endless = [curve for curve in curves if curve.cell.problem.horizon is None]
        finite = [curve for curve in curves if curve not in endless]
        backups = [curve for curve in endless if curve.has("backup")]
        staged = "any_stage" if all(curve.has("any_stage") for curve in finite) else "sup"
        found = [
            self._vanishing(LEMMA_2, backups, "backup"),
            self._vanishing(LEMMA_3, backups, "maximum", "maximum_ratio"),
            self._vanishing(THEOREM_2, endless, "sup", "bound_ratio"),
            self._vanishing(THEOREM_2_FINITE_HORIZON, finite, staged, "bound_ratio"),
            self._rate(curves),
            self._optimality([curve for curve in curves if not curve.jumps]),
        ]
        findings = tuple(
            one for one in filter(None, found) if self.judged is None or one.claim.id in self.judged
        )
        caption = "The error of the fitted value function against the sample size."
        charts = (
            *error_chart("errors", caption, curves, ["sup", "l2", "l1"]),
            *slope_chart("local-slopes", curves),
            *region_chart(curves),
        )
        table = slope_table("slopes", curves, ["sup", "l2", "l1", "interior", "boundary"])
        return Analysis(summary(curves), findings, charts, (table,), _agreement(curves))

    def _vanishing(
        self, claim: Claim, curves: Sequence[Curve], column: str, inequality: str = ""
    ) -> Finding | None:
        """The finding that an error tends to zero, and obeys its proof's inequality."""
        if not curves:
            return None
        reasons = {
            curve: self._set_aside(curve, column, self.margin(curve))
            or self.too_large(curve, column)
            for curve in curves
            if curve.admissible
        }
        judged, notes, doubts = sort_out(reasons, _short(reasons, column, self.margin))
        caption = f"The {ERRORS[column]} against the sample size."
        found = finding(
            claim,
            [[self.falls(curve, column) for curve in judged], _on_every_sample(curves, inequality)],
            self._controls(curves, judged, column, self.margin),
            charts=error_chart(claim.id, caption, curves, [column]),
            tables=[slope_table(f"{claim.id}-slopes", curves, [column])],
            remarks=[
                *self._fall(judged, column),
                *self._small_from(judged, column),
                *_scope(judged, column),
                *notes,
            ],
            doubts=doubts,
        )
        return self._resolved(found, {c: self.falls(c, column) for c in judged}, column)

    def _rate(self, curves: Sequence[Curve]) -> Finding | None:
        def margin(curve: Curve) -> float:
            return (self.rate_tolerance - 1) * paper_exponent(curve.dim)

        papers = list(filter(_follows_paper, curves))
        if not papers:
            return None
        reasons = {curve: self._set_aside(curve, "sup", margin(curve)) for curve in papers}
        judged, notes, doubts = sort_out(reasons, _short(reasons, "sup", margin))
        name = THEOREM_3_RATE.id
        rates = {curve: curve.rate("sup", margin(curve)) for curve in judged}
        found = finding(
            THEOREM_3_RATE,
            rates.values(),
            self._controls(curves, judged, "sup", margin),
            charts=slope_chart(name, papers),
            tables=[slope_table(f"{name}-slopes", papers, ["sup", "interior", "boundary"])],
            remarks=[*_against_the_promise(judged), *notes],
            doubts=doubts,
        )
        return self._resolved(found, rates, "sup")

    def _optimality(self, curves: Sequence[Curve]) -> Finding | None:
        """None unless the grid has the paper's schedule and one that is sharper in theory."""
        by_group = {curve.group: curve for curve in curves if _follows_paper(curve)}
        paper_of = {
            curve: by_group[curve.group]
            for curve in curves
            if curve.group in by_group
            and np.array_equal(curve.samples, by_group[curve.group].samples)
        }
        sharper = 1 + self.rate_tolerance
        rivals = [c for c in paper_of if c.limit() > sharper * paper_exponent(c.dim)]
        if not rivals:
            return None
        judged, notes, doubts = sort_out({c: _unfair(c, paper_of[c]) for c in rivals})

        def no_faster(rival: Curve, floor: float = 0.0) -> Check:
            return _lead(rival, paper_of[rival], self.rate_tolerance, floor)

        controls = [
            control(f"A rival that is no faster: {curve.name}", no_faster(curve), "supported")
            for curve in self._stalled(list(paper_of), "sup")
            if any(curve.group == rival.group for rival in judged)
        ]
        if judged and not controls:
            floor = _flattening(judged[0].rate("sup"))
            name = f"The rival's fits, moved {floor:.2g} further from the truth at every m"
            controls = [control(name, no_faster(judged[0], floor), "supported")]
        shown = [*dict.fromkeys(paper_of[rival] for rival in rivals), *rivals]
        fastest = sorted(judged, key=lambda c: c.slope("sup").estimate / paper_exponent(c.dim))
        beside = "sharper ones" if len(rivals) > 1 else "a sharper one"
        caption = f"The paper's schedule beside {beside}, on the same data."
        return finding(
            THEOREM_3_OPTIMALITY,
            map(no_faster, judged),
            controls,
            charts=error_chart("optimality", caption, shown, ["sup"]),
            tables=[slope_table("optimality-slopes", shown, ["sup"])],
            remarks=[*(_comparison(rival, paper_of[rival]) for rival in fastest), *notes],
            doubts=doubts,
        )

    def _controls(
        self,
        curves: Sequence[Curve],
        judged: Sequence[Curve],
        column: str,
        margin: Callable[[Curve], float],
    ) -> list[Control]:
        """The stalled schedules; failing those, the same fits made inconsistent."""
        stalled = self._stalled(curves, column)
        if stalled or not judged:
            return [control(curve.name, curve.rate(column, margin(curve))) for curve in stalled]
        rate = judged[0].rate(column, margin(judged[0]))
        floor = _flattening(rate)
        name = f"The same fits, moved {floor:.2g} further from the truth at every m"
        return [control(name, rate.floored(floor))]

    def _stalled(self, curves: Sequence[Curve], column: str) -> list[Curve]:
        """Inadmissible schedules whose error, by the model, has stopped falling at these sizes.

        Only these are controls: a fixed bandwidth looks consistent until its bias dominates.
        """
        return [
            curve
            for curve in curves
            if not curve.admissible
            and curve.predicted_slope(column) > self.margin(curve) / 2
            and np.isfinite(curve.rate(column).numerical_slack)
        ]

    def _fall(self, curves: Sequence[Curve], column: str) -> Iterator[str]:
        """Of the curve that comes nearest to its margin."""
        if curves:
            curve = max(curves, key=lambda c: c.slope(column).estimate - self.margin(c))
            first, last = (
                f"{plain(one.mean(column).estimate, 3)} at m = {one.cell.samples:,}"
                for one in (curve[0], curve[-1])
            )
            yield f"With {curve.name}, the {ERRORS[column]} goes from {first} to {last}."

    def _small_from(self, curves: Sequence[Curve], column: str) -> Iterator[str]:
        for curve in curves:
            small = [
                Mean(
                    column,
                    one.rows[column],
                    high=self.small_error * _scale(curve),
                    slack=self.slack(one, column),
                )
                for one in curve
            ]
            since = holds_from(curve.samples, [each.checks() for each in small])
            yield (
                f"With {curve.name}, the error is {curve[-1].mean(column)} at the largest m, and "
                f"counts as small below {small[-1].high:.2g}. {since}"
            )

    def _resolved(self, found: Finding, rates: Mapping[Curve, Rate], column: str) -> Finding:
        """If all slopes meet their margins: the least fault that would show, or one that does."""
        if not rates or not all(rate.found.estimate < rate.high for rate in rates.values()):
            return found
        least = {curve: rate.least_floor for curve, rate in rates.items()}
        if found.claim is not THEOREM_3_RATE:  # a limit of zero needs a small error too
            for curve, rate in rates.items():
                room = self.small_error * _scale(curve) - rate.means.estimate[-1]
                least[curve] = min(least[curve], room)
        keenest = min(least, key=lambda curve: least[curve] / _scale(curve))
        resolution = (
            f"A further sup error of {plain(least[keenest], 2)} that never shrinks would have "
            f"withheld support ({keenest.name})."
        )
        floors = self._floors(rates, column)
        if able := [one for one in floors if one.least_shift < least[keenest]]:
            best = min(able, key=lambda one: one.least_shift / _scale(one.curve))
            resolution += f" {best.resolution()}"
        doubts = tuple(filter(None, (one.doubt() for one in floors)))
        return replace(found, doubts=found.doubts + doubts, resolution=resolution)

    def _set_aside(self, curve: Curve, column: str, margin: float) -> str:
        """Why a curve's slope cannot be held to a margin; empty if it can."""
        if curve.jumps:
            return _JUMPS
        reason, broken = curve.obstacle(column, margin), _broken_assumption(curve.cell, column)
        if broken and (reason or curve.slope(column).estimate > margin):
            return (
                f"{broken}. Also, {reason}" if reason else f"the error falls slowly, and {broken}"
            )
        if reason or any(one.doubt() for one in self._floors([curve], column)):
            return reason
        return curve.excuse(column, margin)

    def _floors(self, curves: Iterable[Curve], column: str) -> list[Floors]:
        """They bear on the fitted values, and not on one backup of the true ones."""
        return [Floors(c, self.margin(c)) for c in curves if column not in _ONE_BACKUP]


def _contracts(fit: KernelFit) -> bool:
    """Whether there is anything to iterate, and the maximum and weights are the proofs' own."""
    averages = all(weights.non_negative for weights in fit.bellman.weights)
    return fit is fit.plain and fit.bellman.size > 0 and averages


def _backup_errors(fit: KernelFit, problem: Problem, covering: Covering) -> dict[str, float]:
    """The sup errors of one backup of J*, and the ratios of Lemma 3 and Theorem 2."""
    q = problem.q(fit.successor_states())
    value = q.max(axis=1)
    backups = fit.layout.smooth(fit.weights_at(covering.states), fit.bellman.targets(value))
    one_step = _distance(fit.bellman.step(value), value)
    worst_action = _distance(fit.bellman.action_values(value).T, q)
    fixed_point = _distance(fit.successor_values(), value)
    allowance = _allowance(fit, value)
    return {
        "backup": _distance(backups, covering.q),
        "maximum": _distance(backups.max(axis=1), covering.value),
        "maximum_ratio": one_step / (worst_action + allowance),
        "bound_ratio": fixed_point / (one_step / (1 - problem.discount) + allowance),
    }


def _stage_ratio(fit: KernelFit, problem: Problem, truth: StageTruth) -> float:
    """The largest ratio over the stages of a finite horizon."""
    horizon, successors = len(truth.values), fit.successor_states()
    later, bound, ratios = truth.value(problem, horizon, successors), 0.0, []
    for t in reversed(range(horizon)):
        value = truth.value(problem, t, successors)
        bound = problem.discount * bound + _distance(fit.bellman.step(later), value)
        fitted = fit.successor_values(t - 1) if t else fit.bellman.step(fit.successor_values(0))
        ratios.append(_distance(fitted, value) / (bound + _allowance(fit, value)))
        later = value
    return float(np.max(ratios))


def _allowance(fit: KernelFit, value: Floats) -> float:
    """What the solver and rounding may add to an exact inequality."""
    return fit.error_bound + 1e-9 * float(np.abs(value).max()) + 1e-300


def _distance(first: Floats, second: Floats) -> float:
    return float(np.abs(first - second).max())


def _short(
    reasons: Mapping[Curve, str], column: str, margin: Callable[[Curve], float]
) -> list[Curve]:
    """The curves that were set aside only because their slope misses its margin."""
    return [c for c, why in reasons.items() if why and why == c.excuse(column, margin(c))]


def _broken_assumption(cell: Cell, column: str) -> str:
    """An assumption that the data break. The error may fall all the same, but need not."""
    if not cell.uniform_starts:
        return (
            "the starts are not independent and uniform, which breaks Assumption 3. Use uniform "
            "starts, or the kind sampling"
        )
    if isinstance(cell.problem.bounds, WorkingBox) and column not in _ONE_BACKUP:
        return (
            "next states leave the box in which the samples start, which breaks the assumption of "
            "a bounded state space. Clip the states, and give the bounds"
        )
    return ""


def _scale(curve: Curve) -> float:
    return float(curve[-1].rows["scale"].mean())


def _on_every_sample(curves: Sequence[Curve], column: str) -> list[Always]:
    """The proof's inequality, which holds at any bandwidth. Fits that it is not about give NaN."""
    ratios = [one.rows[column].dropna() for curve in curves if curve.has(column) for one in curve]
    quantity = "Largest ratio of the error to its bound, over all samples"
    return [Always(quantity, np.concatenate(ratios), high=1.0)] if ratios else []


def _flattening(rate: Rate) -> float:
    return _FLOOR * float(rate.means.estimate.max())


def _follows_paper(curve: Curve) -> bool:
    """Whether the schedule is Theorem 3's, to two digits."""
    if curve.schedule is None or curve.schedule.log:
        return False
    return math.isclose(curve.schedule.exponent, paper_exponent(curve.dim), rel_tol=0.04)


def _unfair(rival: Curve, paper: Curve) -> str:
    """Why comparing the two slopes would not compare their limits; empty if it would."""
    rate = paper_exponent(paper.dim)
    if reason := rival.obstacle("sup") or paper.obstacle("sup", -rate / 2):
        return reason
    slope = paper.predicted_slope("sup")
    slope = paper.slope("sup").estimate if np.isnan(slope) else slope
    if slope < -(rate + rival.limit()) / 2:
        return (
            f"noise still dominates the error of the paper's schedule, whose slope is {slope:.2f} "
            f"against a limit of {-rate:.2f}. Add larger samples, or widen its constant"
        )
    return ""


def _lead(rival: Curve, paper: Curve, tolerance: float, floor: float) -> Check:
    """That a rival, its errors raised by `floor`, is no faster. The two share their data."""
    samples, rate = paper.samples[paper.upper], paper_exponent(paper.dim)

    def lead(theirs: Floats, papers: Floats) -> float:
        to_beat = min(plain_slope(samples, papers.mean(axis=0)), -rate)
        return to_beat - plain_slope(samples, theirs.mean(axis=0) + floor)

    by_size = [
        pd.concat([outcome.column("sup") for outcome in curve[curve.upper]], axis=1, join="inner")
        for curve in (rival, paper)
    ]
    return jackknife(lead, *paired(*by_size)).check(
        f"Lead in slope over the paper's schedule and its rate: {rival.name}",
        high=tolerance * rate,
        slack=rival.rate("sup").floored(floor).numerical_slack + paper.rate("sup").numerical_slack,
    )


def _power(curve: Curve) -> str:
    return f"m^({plain(curve.slope('sup').estimate, 2)})"


def _against_the_promise(curves: Sequence[Curve]) -> Iterator[str]:
    """Of the curve that falls most slowly for its dimension."""
    if curves:
        curve = max(curves, key=lambda c: c.slope("sup").estimate / paper_exponent(c.dim))
        yield (
            f"The sup error goes as {_power(curve)} with {curve.name}, against the promised "
            f"m^({plain(-paper_exponent(curve.dim), 2)})."
        )


def _comparison(rival: Curve, paper: Curve) -> str:
    share = ratio(rival[-1].column("sup"), paper[-1].column("sup"))
    return (
        f"With {rival.name} the largest error goes as {_power(rival)}, against {_power(paper)} "
        f"with the paper's choice. At m = {rival.cell.samples:,} it is {share} times as large."
    )


def _scope(curves: Sequence[Curve], column: str) -> list[str]:
    """Remarks on judged curves that the printed statement does not cover."""
    broken = dict.fromkeys(filter(None, (_broken_assumption(c.cell, column) for c in curves)))
    remarks = [f"Beyond the paper: {each.partition('. ')[0]}." for each in broken]
    beyond = [
        c.name for c in curves if c.schedule and c.schedule.exponent >= admissible_limit(c.dim)
    ]
    if beyond:
        remarks.append(
            "Outside Lemma 2's sufficient condition, but with m·b^d/log m → ∞: "
            f"{'; '.join(beyond)}."
        )
    others = {type(c.cell.estimator) for c in curves if not isinstance(c.cell.estimator, KBRL)}
    if others:
        names = ", ".join(sorted(kind.__name__ for kind in others))
        remarks.append(f"The theorem is about KBRL; the same property is asked here of {names}.")
    return remarks


def _agreement(curves: Sequence[Curve]) -> tuple[str, ...]:
    """How close the model's curve comes to the measured one."""
    pairs = [(c.mean("sup").estimate[-1], c.predicted("sup")[-1]) for c in curves]
    ratios = [error / predicted for error, predicted in pairs if predicted > 0]
    if not ratios:
        return ()
    span = " to ".join(dict.fromkeys(f"{end:.2f}" for end in (min(ratios), max(ratios))))
    return (
        f"At the largest m the measured sup error is {span} times the model's prediction, which "
        "uses no replicate.",
    )
