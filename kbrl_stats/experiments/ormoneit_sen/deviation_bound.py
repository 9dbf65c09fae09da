"""(A.1): the bound on how far one backup strays from its limit.

Γ̂J is one kernel backup of a function J from m samples, and h_b its limit at a fixed bandwidth b.
As printed, the bound on E‖Γ̂J − h_b‖ is proportional to α‖J‖, so it is 0 at J = 0, where the
rewards still vary. Each replicate measures that deviation in the interior, for the first action.
Two controls must hold: the printed bound with no rewards and the ramp J(y) = y₁, and the corrected
bound, in which the size of the rewards stands for α‖J‖.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import numpy as np

from kbrl_stats.arguments import Count
from kbrl_stats.arrays import Floats
from kbrl_stats.diagnostics.charts import chart, layer, measured
from kbrl_stats.diagnostics.findings import Analysis, Chart, Design, Table
from kbrl_stats.diagnostics.montecarlo import Estimate, jackknife, paired
from kbrl_stats.diagnostics.numbers import span
from kbrl_stats.diagnostics.slopes import plain_slope
from kbrl_stats.errors import InputError
from kbrl_stats.experiments.assertions import Mean, control, finding
from kbrl_stats.experiments.base import Experiment
from kbrl_stats.experiments.cell import Cell
from kbrl_stats.experiments.conditions import require_one_bandwidth, smoothing_of
from kbrl_stats.experiments.exhibits import noted, table
from kbrl_stats.experiments.ormoneit_sen.claims import BOUND_A1_AS_PRINTED
from kbrl_stats.experiments.outcomes import Outcome, Outcomes
from kbrl_stats.theory.backup import backup_moments
from kbrl_stats.theory.rates import deviation_bound
from kbrl_stats.transitions import Transitions


@dataclass(frozen=True, eq=False)
class _BackupLimits:
    """At some interior states, h_b for J = 0 and what the ramp adds to it, each (n, M).

    `constants` holds the three bounds, Lemma 1's deviation at a point, and the error of h_b.
    """

    states: Floats
    rewards: Floats
    ramp: Floats
    constants: Mapping[str, float]


@dataclass(frozen=True, kw_only=True)
class DeviationBound(Experiment):
    """The printed bound (A.1) on the variance term, at J = 0, and its order in the bandwidth.

    Parameters
    ----------
    points : about how many interior states the supremum is taken over
    """

    points: Annotated[int, Count(at_most=4096)] = 65

    claims: ClassVar = (BOUND_A1_AS_PRINTED,)
    design: ClassVar = Design(
        aims="Whether the bound (A.1) holds as printed, and how sharp its order in $b$ is.",
        estimands=r"$E\|\hat\Gamma_aJ-h_b\|_\infty$ over the interior for $J=0$; the same with no "
        r"rewards and $J(y)=y_1$; and the standard deviation at a point.",
        measures=r"Means beside the bounds, and the slope of the pointwise deviation on $\log b$.",
    )

    def check(self, cells: Sequence[Cell]) -> None:
        for cell in cells:
            if require_one_bandwidth(cell) > 0.5:
                raise InputError("(A.1) is about the interior: the bandwidth must be at most 0.5.")
            if smoothing_of(cell) is None or cell.problem.discount == 0:
                raise InputError(
                    "A deviation-bound study needs uniform starts, a positive discount, and an "
                    "estimator with the problem's own discount and bounds."
                )
            deviation_bound(cell.estimator.kernel, 0.5, 1, 1, 1.0)  # refuses a kernel that jumps

    def prepare(self, cell: Cell) -> _BackupLimits:
        problem, kernel, b = cell.problem, cell.estimator.kernel, require_one_bandwidth(cell)
        states = problem.evaluation_points(self.points, b)
        zero = backup_moments(problem, _zero, kernel, b, states)
        ramp = backup_moments(problem, lambda y: problem.to_unit(y)[:, 0], kernel, b, states)
        anywhere = problem.evaluation_points(self.points)
        mean, variance = problem.target_mean(_zero), problem.target_variance(_zero)
        squares = mean(anywhere) ** 2 + variance(anywhere)
        per_size = deviation_bound(kernel, b, problem.dim, cell.samples, 1.0)
        constants = {
            "printed": deviation_bound(kernel, b, problem.dim, cell.samples, 0.0),
            "corrected": per_size * np.sqrt(squares.max()),
            "ramp_bound": per_size * problem.discount,
            "predicted": np.sqrt(zero.variance[:, 0].mean() / cell.samples),
            "numerical_error": zero.mean_error + ramp.mean_error,
        }
        return _BackupLimits(states, zero.mean, ramp.mean - zero.mean, constants)

    def measure(
        self, cell: Cell, data: Transitions, prepared: _BackupLimits, rng: np.random.Generator
    ) -> Mapping[str, Any]:
        backup, states = cell.estimator.backup, prepared.states
        rewards = backup(data, _zero, states)
        ramp = backup(data, lambda y: cell.problem.to_unit(y)[:, 0], states) - rewards
        deviation = (rewards - prepared.rewards)[:, 0]
        return {
            "sup": np.abs(deviation).max(),
            "square": (deviation**2).mean(),
            "ramp": np.abs(ramp - prepared.ramp)[:, 0].max(),
            **prepared.constants,
        }

    def analyse(self, outcomes: Outcomes) -> Analysis:
        families = [
            Outcomes(sorted(family, key=_bandwidth), family.name)
            for family in outcomes.along("bandwidth")
        ]
        no_rewards = _within(outcomes, "ramp", "ramp_bound")
        corrected = _within(outcomes, "sup", "corrected")
        bounds = [outcome.prepared.constants["printed"] for outcome in outcomes]
        printed = finding(
            BOUND_A1_AS_PRINTED,
            _within(outcomes, "sup", "printed"),
            [
                control("The printed bound with no rewards, J(y) = y₁", no_rewards, "supported"),
                control("The corrected bound at J = 0", corrected, "supported"),
            ],
            charts=[_chart(families)],
            tables=[_table(outcomes)],
            remarks=[
                f"At J = 0 the printed bound is {span(bounds)}, and the deviation that it bounds "
                f"is {span(outcomes.mean('sup').estimate, 2)}.",
                *(_order(family) for family in families if len(family) > 1),
            ],
        )
        return Analysis(outcomes.summary(["sup", "square", "ramp"]), (printed,))


def _zero(states: Floats) -> Floats:
    return np.zeros(len(states))


def _bandwidth(outcome: Outcome) -> float:
    return require_one_bandwidth(outcome.cell)


def _within(outcomes: Outcomes, column: str, bound: str) -> list[Mean]:
    return [
        Mean(
            f"Mean sup deviation: {outcome.name}",
            outcome.rows[column],
            high=outcome.prepared.constants[bound],
            slack=outcome.prepared.constants["numerical_error"] + 1e-9,
        )
        for outcome in outcomes
    ]


def _pointwise(outcome: Outcome) -> Estimate:
    """The root of the mean variance at a point."""
    return jackknife(lambda squares: np.sqrt(squares.mean()), outcome.rows["square"])


def _order(family: Outcomes) -> str:
    widths, dim = list(map(_bandwidth, family)), family[0].cell.problem.dim
    squares = paired(*(outcome.column("square") for outcome in family))
    slope = jackknife(lambda *each: plain_slope(widths, np.mean(each, axis=1)) / 2, *squares)
    remark = (
        f"The deviation at a point goes as b to the power {slope}. The bound has {-(dim + 1)}, "
        f"and Lemma 1 gives {-dim / 2:g}."
    )
    return noted(remark, family.name)


def _table(outcomes: Outcomes) -> Table:
    rows = [
        {
            "case": outcome.name,
            "printed bound": outcome.prepared.constants["printed"],
            "corrected bound": outcome.prepared.constants["corrected"],
            "mean sup deviation": outcome.mean("sup"),
            "deviation at a point": _pointwise(outcome),
            "by Lemma 1": outcome.prepared.constants["predicted"],
        }
        for outcome in outcomes
    ]
    return table("deviation", "The backup of J = 0: printed, corrected and measured.", rows)


def _chart(families: Sequence[Outcomes]) -> Chart:
    layers = []
    for family in families:
        widths = list(map(_bandwidth, family))
        constants = [outcome.prepared.constants for outcome in family]
        own = [
            layer("dotted", widths, [c["corrected"] for c in constants], series="corrected bound"),
            measured(widths, family.mean("sup"), series="supremum"),
            measured(widths, list(map(_pointwise, family)), "points", series="at a point"),
            layer("dashed", widths, [c["predicted"] for c in constants], series="by Lemma 1"),
        ]
        layers += [rows.assign(panel=family.name) for rows in own]
    return chart(
        "deviation",
        "How far the backup of J = 0 strays from its limit, with 95% intervals. The printed bound "
        "is 0, and so has no place on these axes.",
        *layers,
        x_label="Bandwidth, b",
        y_label="Deviation",
        log_x=True,
        log_y=True,
    )
