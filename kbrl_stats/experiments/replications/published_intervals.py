"""Intervals for a policy's value on the linear system, beside those of Shi, Zhang, Lu & Song.

It is the kind "policy-value", with their coverage and length set beside each cell that they have.
No claim is judged.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar

import numpy as np

from kbrl_stats.arguments import Number
from kbrl_stats.diagnostics.charts import chart, layer, measured
from kbrl_stats.diagnostics.findings import Analysis, Chart, Table
from kbrl_stats.diagnostics.montecarlo import Estimate, proportion
from kbrl_stats.errors import InputError
from kbrl_stats.experiments.cell import Cell
from kbrl_stats.experiments.exhibits import table
from kbrl_stats.experiments.general.methods import Found, Methods
from kbrl_stats.experiments.general.policy_value import PolicyValue, against_margin
from kbrl_stats.experiments.outcomes import Outcome
from kbrl_stats.problems.gallery.linear_system import LinearSystem

# By (episodes, length): the coverage and the mean length of 95% intervals, in each scenario.
_PUBLISHED = {
    (25, 30): {"A": (0.93, 0.49), "B": (0.925, 0.44)},
    (25, 50): {"A": (0.94, 0.38), "B": (0.935, 0.34)},
    (25, 70): {"A": (0.95, 0.32), "B": (0.94, 0.29)},
    (50, 30): {"A": (0.94, 0.34), "B": (0.93, 0.31)},
    (50, 50): {"A": (0.96, 0.29), "B": (0.94, 0.25)},
    (50, 70): {"A": (0.96, 0.24), "B": (0.94, 0.21)},
    (100, 30): {"A": (0.95, 0.27), "B": (0.93, 0.22)},
    (100, 50): {"A": (0.95, 0.21), "B": (0.935, 0.18)},
    (100, 70): {"A": (0.955, 0.17), "B": (0.94, 0.15)},
}
_SOURCE = (
    "Published values are those of Shi, Zhang, Lu & Song (2022, JRSS B 84), read from the figure "
    "SAB.png of their code (shengzhang37/SAVE), by eye and to about 0.01."
)


@dataclass(frozen=True, kw_only=True)
class PublishedIntervals(PolicyValue):
    """Intervals for a policy's value on "linear-system", beside the published ones of SAVE.

    It takes the settings of the kind "policy-value", with the default `policy`, `starts` and
    `level`. `published_target` is the most that a mean width should be, over the published one.
    """

    published_target: Annotated[float, Number(above=0)] = 1.2

    average_reward: ClassVar = False
    analysis_only: ClassVar = PolicyValue.analysis_only | {"published_target"}
    design: ClassVar = replace(
        PolicyValue.design,
        aims="Repeat the study of intervals for a fixed policy's value in Shi, Zhang, Lu & Song "
        "(2022), scenarios A and B.",
    )

    def check(self, cells: Sequence[Cell]) -> None:
        same_estimand = self.policy is None and self.starts is None and self.level == 0.95
        if not (same_estimand and all(map(_is_published, cells))):
            raise InputError(
                'Published intervals exist for "linear-system" with its own discount, policy and '
                "starts, at the level 0.95, for episodes 25, 50 and 100 and length 30, 50 and 70. "
                'The kind "policy-value" takes any other design.'
            )
        super().check(cells)

    def _analysis(self, methods: Methods, found: Found) -> Analysis:
        beside = {
            one: {**own, "width_over_published": _over_published(one, own["width"])}
            for one, own in found.items()
        }
        usual = super()._analysis(methods, found)
        aim = f"Width within {self.published_target:g} times the published"
        met = against_margin(
            methods, beside, aim, "width_over_published", high=self.published_target
        )
        return replace(
            usual,
            summary=methods.records(beside).drop(columns=["method", "scenario"]),
            charts=(_chart(methods, found), *usual.charts),
            tables=(_table(methods, found), *usual.tables),
            remarks=(*_overall(methods, beside), *met, *usual.remarks),
        )


def _is_published(cell: Cell) -> bool:
    problem = cell.problem
    is_theirs = type(problem) is LinearSystem and problem.discount == LinearSystem.discount
    return is_theirs and cell.log in _PUBLISHED


def _place(outcome: Outcome) -> tuple[str, int, int]:
    """The scenario, and the number and length of the episodes."""
    cell: Any = outcome.cell
    return cell.problem.scenario, *cell.log


def _published(outcome: Outcome) -> tuple[float, float]:
    scenario, episodes, length = _place(outcome)
    return _PUBLISHED[episodes, length][scenario]


def _over_published(outcome: Outcome, width: Estimate) -> Estimate:
    return width.scaled(1 / _published(outcome)[1]).within(0)


def _table(methods: Methods, found: Found) -> Table:
    rows = []
    for scenario in sorted(methods.scenarios, key=lambda each: _place(each[0])):
        row = dict(zip(("scenario", "episodes", "length"), _place(scenario[0]), strict=True))
        for measure, theirs in zip(("coverage", "width"), _published(scenario[0]), strict=True):
            row[f"published {measure}"] = theirs
            row |= {f"{one.name} {measure}": found[one][measure] for one in scenario}
        rows.append(row)
    return table("published-intervals", f"Coverage and mean width at 95%. {_SOURCE}", rows)


def _chart(methods: Methods, found: Found) -> Chart:
    def transitions(one: Outcome) -> int:
        return _place(one)[1] * _place(one)[2]

    layers = []
    for entry, measure in enumerate(("coverage", "width")):
        for problem in methods.problems:
            panel = f"Scenario {_place(problem[0])[0]}: {measure}"
            where = {"panel": panel, "y_label": measure.capitalize()}
            for curve in problem.along("samples"):
                ours = [found[one][measure] for one in curve]
                layers.append(
                    measured(list(map(transitions, curve)), ours, series=curve[0].name, **where)
                )
            theirs = {transitions(one): _published(one)[entry] for one in problem}
            layers.append(
                layer("dashed", list(theirs), list(theirs.values()), series="published", **where)
            )
    return chart(
        "published-intervals",
        f"Coverage and mean width of 95% intervals, each with its own 95% interval. {_SOURCE}",
        *layers,
        x_label="Transitions, nT",
        y_label="",
        log_x=True,
        order=methods.order,
    )


def _overall(methods: Methods, beside: Found) -> Iterator[str]:
    """Over all cells, which few replicates can already tell."""
    for method in methods.order:
        own = [one for one in beside if one.name == method]
        covered = proportion(np.concatenate([one.rows["covered"] for one in own]))
        infinite = sum(one.rows["unbounded"].sum() for one in own)
        theirs = np.mean([_published(one)[0] for one in own])
        ratios = [beside[one]["width_over_published"].estimate for one in own]
        yield (
            f"Of the {covered.trials:,} intervals of {method}, a share {covered} cover, where the "
            f"published mean is {theirs:.3f}, and {infinite:,} are unbounded."
        )
        if finite := [ratio for ratio in ratios if np.isfinite(ratio)]:
            yield (
                f"A cell's mean width for {method} is {min(finite):.2f} to {max(finite):.2f} times "
                "the published one."
            )
