"""Puddle world: the return of a policy fitted to random play, beside Barreto et al.'s.

A replicate draws episodes of a uniformly random policy, fits the estimator, and rolls its greedy
policy out from the paper's test states. The mean discounted return is set beside the optimal
policy's, and beside the published one where the method is the paper's. No claim is judged.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Annotated, Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from kbrl_stats.arguments import Count
from kbrl_stats.diagnostics.charts import chart, layer, measured
from kbrl_stats.diagnostics.findings import Analysis, Chart, Design, Table
from kbrl_stats.diagnostics.montecarlo import Estimate, mean, proportion
from kbrl_stats.diagnostics.verdicts import decide
from kbrl_stats.errors import InputError
from kbrl_stats.estimators.factorised import KBSF
from kbrl_stats.estimators.kbrl import KBRL
from kbrl_stats.experiments.base import Experiment
from kbrl_stats.experiments.cell import Cell
from kbrl_stats.experiments.exhibits import frame, table
from kbrl_stats.experiments.outcomes import Outcome, Outcomes
from kbrl_stats.problems.puddle_world import EPISODE_LENGTH, TEST_STATES, PuddleWorld
from kbrl_stats.transitions import Transitions

# Barreto, Precup & Pineau (2016), JMLR 17(67), read off Figure 3. By transitions in all: the mean
# return of 50 runs and half its 99% interval, for KBRL and for KBSF with 100 representatives.
_PUBLISHED = {
    1000: ((1.237, 0.625), (2.099, 0.303)),
    2000: ((2.467, 0.259), (2.430, 0.303)),
    3000: ((2.649, 0.175), (2.656, 0.184)),
    4000: ((2.775, 0.143), (2.809, 0.130)),
    5000: ((2.839, 0.158), (2.881, 0.118)),
    6000: ((2.926, 0.147), (2.951, 0.085)),
    7000: ((3.048, 0.107), (2.995, 0.101)),
    8000: ((3.075, 0.078), (2.981, 0.086)),
    9000: ((3.085, 0.104), (2.992, 0.086)),
    10000: ((3.139, 0.072), (3.057, 0.072)),
}
_Z_99 = 2.576


@dataclass(frozen=True, kw_only=True)
class PuddleReturns(Experiment):
    """The return in puddle world of policies fitted to random play, beside published returns.

    `episodes` is how many are rolled out from each test state. Published sample sizes count the
    transitions of all four actions, and so are four times `samples`.
    """

    episodes: Annotated[int, Count(at_most=100_000)] = 1

    design: ClassVar = Design(
        aims="Repeat the puddle-world experiment of Barreto, Precup & Pineau (2016, Figure 3).",
        estimands="The expected discounted return of the fitted greedy policy from 13 test states, "
        "when the data are episodes of a uniformly random policy from uniform starts.",
        measures="The mean return of episodes of up to 300 steps. The optimal policy's value, from "
        "a numerical reference, is the ceiling.",
    )

    def check(self, cells: Sequence[Cell]) -> None:
        for cell in cells:
            _world(cell)

    def draw(self, cell: Cell, rng: np.random.Generator) -> Transitions:
        return cell.problem.trajectories(cell.samples, EPISODE_LENGTH, rng)

    def measure(
        self, cell: Cell, data: Transitions, prepared: None, rng: np.random.Generator
    ) -> Mapping[str, ArrayLike]:
        earned = _world(cell).mean_return(cell.fitted(data, rng).policy, rng, self.episodes)
        return {"return": earned, "arrivals": int(data.terminated.sum())}

    def analyse(self, outcomes: Outcomes) -> Analysis:
        methods = outcomes.by_method("samples")
        rows = [_row(method.name, outcome) for method in methods for outcome in method]
        worlds = dict.fromkeys(map(_world, outcomes.cells))
        ceiling = max(float(world.value(TEST_STATES).mean()) for world in worlds)
        summary = frame(
            {"method": row["method"], "transitions": row["transitions"], "measure": "return"}
            | {"estimate": row["return"]}
            for row in rows
        )
        return Analysis(
            summary,
            charts=(_chart(outcomes, ceiling),),
            tables=(_table(rows),),
            remarks=(_extremes(rows, ceiling), *_differences(rows), *_unseen_goal(methods[0])),
        )


def _world(cell: Cell) -> PuddleWorld:
    if not isinstance(cell.problem, PuddleWorld):
        raise InputError('This kind of study needs the problem "puddle-world".')
    return cell.problem


def _transitions(outcome: Outcome) -> int:
    return outcome.cell.samples * outcome.cell.problem.actions


def _published(cell: Cell) -> dict[int, Estimate]:
    """The published returns of the cell's method, if its problem and kernel are the paper's."""
    estimator = cell.estimator
    if isinstance(estimator, KBSF) and np.array_equal(estimator.representatives, 100):
        column = 1
    elif isinstance(estimator, KBRL) and estimator.weights == "kernel":
        column = 0
    else:
        return {}
    if cell.problem != PuddleWorld() or estimator.kernel != "exponential":
        return {}
    pairs = {size: both[column] for size, both in _PUBLISHED.items()}
    return {size: Estimate(value, half / _Z_99) for size, (value, half) in pairs.items()}


def _row(method: str, outcome: Outcome) -> dict[str, Any]:
    ours, seen = outcome.mean("return"), outcome.rows["arrivals"] > 0
    theirs = _published(outcome.cell).get(_transitions(outcome), Estimate(np.nan, np.nan))
    error = np.hypot(ours.mcse, theirs.mcse)
    return {
        "method": method,
        "transitions": _transitions(outcome),
        "return": ours,
        "published": theirs,
        "difference": Estimate(ours.estimate - theirs.estimate, error, ours.dof),
        "goal_seen": proportion(seen),
        "return_if_seen": mean(outcome.rows["return"][seen]),
    }


def _table(rows: Sequence[dict[str, Any]]) -> Table:
    caption = (
        "Mean returns. Published ones are read off Figure 3 of Barreto, Precup & Pineau (2016), "
        "and are at the best of their kernel widths. 'Goal seen' is the share of samples in which "
        "random play reached the goal."
    )
    whole = table("puddle-returns", caption, rows)
    return replace(whole, data=whole.data.dropna(axis=1, how="all"))


def _chart(outcomes: Outcomes, ceiling: float) -> Chart:
    """Against the sample size; or against the bandwidth, if there is one size and all have one."""
    one_size = len({_transitions(outcome) for outcome in outcomes}) == 1
    by_width = one_size and all(outcome.cell.schedule for outcome in outcomes)

    def position(outcome: Outcome) -> float:
        schedule = outcome.cell.schedule
        return schedule(outcome.cell.samples) if by_width and schedule else _transitions(outcome)

    layers, published = [], {}
    for method in outcomes.by_method("bandwidth" if by_width else "samples"):
        returns = [outcome.mean("return") for outcome in method]
        layers.append(measured(list(map(position, method)), returns, series=method.name))
        if known := _published(method[0].cell):
            published[f"{type(method[0].cell.estimator).__name__}, published"] = known
    for name, known in published.items():
        if not by_width:
            layers.append(measured(list(known), list(known.values()), "line", series=name))
        elif theirs := known.get(_transitions(outcomes[0])):
            layers.append(layer("hline", y=theirs.estimate, series=name))
    return chart(
        "puddle-returns",
        "Mean return from the test states, with 95% intervals.",
        *layers,
        layer("hline", y=ceiling, series="optimal policy"),
        x_label="Bandwidth" if by_width else "Transitions in all",
        y_label="Mean discounted return",
        log_x=True,
    )


def _by_return(row: dict[str, Any]) -> float:
    return row["return"].estimate


def _extremes(rows: Sequence[dict[str, Any]], ceiling: float) -> str:
    worst, best = (
        f"{row['return']} ({row['method']}; {row['transitions']:,} transitions)"
        for row in (min(rows, key=_by_return), max(rows, key=_by_return))
    )
    return f"Mean returns range from {worst} to {best}. The optimal policy earns {ceiling:.2f}."


def _differences(rows: Sequence[dict[str, Any]]) -> list[str]:
    """The paper reports the best width at each size, so only each method's best is compared."""
    known = sorted((row for row in rows if np.isfinite(row["difference"].mcse)), key=_by_return)
    best = {(row["transitions"], row["published"].estimate): row for row in known}.values()
    compared = [row for row in rows if row in best]
    statuses = decide([row["difference"].check("Return − published", low=0) for row in compared])
    remarks = []
    for method, pairs in groupby(zip(compared, statuses, strict=True), lambda p: p[0]["method"]):
        own, decided = zip(*pairs, strict=True)
        remarks.append(
            f"The return of {method} is decisively above the published one at "
            f"{decided.count('holds')} of {len(own)} sample sizes, and decisively below at "
            f"{decided.count('fails')}. At {own[-1]['transitions']:,} transitions ours less theirs "
            f"is {own[-1]['difference']}."
        )
    return remarks


def _unseen_goal(method: Outcomes) -> list[str]:
    smallest = method[0]
    returns, seen = smallest.rows["return"], smallest.rows["arrivals"] > 0
    if min(seen.sum(), (~seen).sum()) < 2:
        return []
    return [
        f"With {_transitions(smallest):,} transitions, {(~seen).sum()} of {len(seen)} samples "
        f"never reach the goal, and so hold no positive reward. On those, {method.name} earns "
        f"{mean(returns[~seen])}; on the others, {mean(returns[seen])}."
    ]
