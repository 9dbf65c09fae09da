"""The average reward: its equation has one solution on every sample, which tends to the truth.

Each replicate draws m transitions per action, and fits the gain ĝ and the relative values Ĵ.

For uniqueness, plain relative value iteration is run from two far-apart starts. On every sample
both must end at the solver's ĝ and Ĵ. The control is a sample beside a distant copy of itself, so
that the chain has two classes, whose values may lie any distance apart.

For consistency, the errors of ĝ and of Ĵ must fall like a power of m, as for Theorem 2. The control
keeps the bandwidth fixed.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, ClassVar

import numpy as np
import pandas as pd

from kbrl_stats.arguments import Count, Number
from kbrl_stats.arrays import Floats
from kbrl_stats.diagnostics.charts import chart, measured
from kbrl_stats.diagnostics.findings import Analysis, Chart, Design, Finding
from kbrl_stats.diagnostics.numbers import plain
from kbrl_stats.errors import InputError
from kbrl_stats.estimators.core.bellman import Bellman
from kbrl_stats.estimators.core.fit import Fit
from kbrl_stats.estimators.kbrl import KBRL, KBRLFit
from kbrl_stats.experiments.assertions import Always, Rate, control, finding
from kbrl_stats.experiments.base import Experiment
from kbrl_stats.experiments.cell import Cell
from kbrl_stats.experiments.conditions import require_sizes
from kbrl_stats.experiments.evaluation import Evaluation
from kbrl_stats.experiments.exhibits import SAMPLES, noted
from kbrl_stats.experiments.ormoneit_sen.claims import AVERAGE_CONSISTENT, AVERAGE_UNIQUE
from kbrl_stats.experiments.outcomes import Outcome, Outcomes
from kbrl_stats.theory.rates import best_exponent, sharp_exponent
from kbrl_stats.transitions import Transitions

_ERRORS = {"gain_error": "|ĝ − g|", "sup_error": "sup |Ĵ − J*|"}
_DISTANCES = {"gain_distance": "gain", "value_distance": "relative values"}
_CONTROL = "control_"
_COPIED, _APART = 10, 1000.0  # the control's samples per action, and its copy's distance in boxes
_SETTLED, _MOST_SWEEPS = 1e-11, 10_000


@dataclass(frozen=True, kw_only=True)
class AverageRewardStudy(Experiment):
    """Whether the gain and the relative values are unique on every sample, and consistent.

    Parameters
    ----------
    points : about how many evenly spread states the relative values are compared at
    largest_iterated : uniqueness is tried on the samples of up to this many transitions per action
    tolerance : the distance between solutions that counts as rounding, as a share of the starts'
    falling : an error is falling if its slope is at least this share of its schedule's limiting one
    """

    points: Annotated[int, Count(at_least=16, at_most=2048)] = 101
    largest_iterated: Annotated[int, Count()] = 5000
    tolerance: Annotated[float, Number(above=0, below=1)] = 1e-6
    falling: Annotated[float, Number(above=0, at_most=1)] = 0.5

    claims: ClassVar = (AVERAGE_UNIQUE, AVERAGE_CONSISTENT)
    design: ClassVar = Design(
        aims="Whether KBRL's equation for the average reward has one solution, and whether that "
        "tends to the true one.",
        estimands=r"The gain $g$, and the relative values $J^*$. These are compared with "
        r"$\hat J$ where both have the same mean over the sample's next states.",
        measures="The largest distance from the solver's solution to the limits of relative value "
        r"iteration; the slopes of the log mean errors on $\log m$.",
    )
    average_reward: ClassVar = True
    analysis_only: ClassVar = frozenset({"tolerance", "falling"})

    def check(self, cells: Sequence[Cell]) -> None:
        require_sizes(cells)
        if min(cell.samples for cell in cells) > self.largest_iterated:
            raise InputError("No sample is iterated: add a smaller one, or raise largest_iterated.")
        for cell in cells:
            estimator = cell.estimator
            if not (isinstance(estimator, KBRL) and estimator.criterion == "average"):
                raise InputError(
                    'This study needs criterion = "average" under [problem], and the estimator '
                    '"kbrl" with no discount.'
                )
            if estimator.correction is not None or not _limiting_exponent(cell) > 0:
                raise InputError(
                    'The claims are for no correction, and a bandwidth that is "auto" or shrinks '
                    "more slowly than m^(−1/d), as in { constant = 0.5, exponent = 0.2 }."
                )

    def slack(self, outcome: Outcome, column: str) -> float:
        solver = float(outcome.rows["solver_error"].max())
        if column.endswith("gain_error"):
            return solver + outcome.cell.problem.gain_error
        # Aligning the values can add the reference's error once more.
        return solver + 2 * outcome.prepared.error if column.endswith("sup_error") else 0.0

    def prepare(self, cell: Cell) -> Evaluation:
        return Evaluation.for_cell(cell, self.points)

    def measure(
        self, cell: Cell, data: Transitions, prepared: Evaluation, rng: np.random.Generator
    ) -> Mapping[str, float]:
        def errors(fit: Fit) -> dict[str, float]:
            sup = prepared.norms(prepared.value_errors(cell.comparable(fit, data))).sup
            return {"gain_error": abs(fit.gain - cell.problem.gain), "sup_error": float(sup)}

        def fixed(diagonals: float, sample: Transitions) -> KBRLFit:
            return replace(cell.estimator, bandwidth=diagonals * data.dim**0.5).fit(sample)

        fit = cell.fit(data, rng)
        own, controlled = errors(fit), errors(fixed(0.5, data))
        if cell.samples <= self.largest_iterated:
            own |= _distances(fit, rng)
            controlled |= _distances(fixed(2, _with_a_copy(cell, data)), rng)
        controlled = {_CONTROL + name: value for name, value in controlled.items()}
        return {**own, **controlled, "solver_error": fit.error_bound}

    def analyse(self, outcomes: Outcomes) -> Analysis:
        findings = self._unique(outcomes), self._consistent(outcomes.along("samples"))
        return Analysis(outcomes.summary(list(_ERRORS)), findings)

    def _unique(self, outcomes: Outcomes) -> Finding:
        iterated = outcomes.where(lambda one: one.cell.samples <= self.largest_iterated)
        rows = pd.concat([one.rows for one in iterated or outcomes]).reindex(
            columns=[prefix + name for name in _DISTANCES for prefix in ("", _CONTROL)]
        )

        def coincide(prefix: str) -> list[Always]:
            return [
                Always(f"Largest distance from the solver's {what}", rows[prefix + name], high=most)
                for name, what in _DISTANCES.items()
            ]

        most, unsettled = self.tolerance, int(rows["value_distance"].isna().sum())
        doubt = (
            f"On {unsettled} samples value iteration had not settled after {_MOST_SWEEPS:,} "
            "sweeps. Widen the bandwidth, so that the fitted chain mixes faster."
        )
        return finding(
            AVERAGE_UNIQUE,
            coincide(""),
            [control("A sample beside a distant copy of itself", coincide(_CONTROL))],
            remarks=[
                f"On {len(rows):,} samples, iterations from two random starts ended within "
                f"{plain(rows[list(_DISTANCES)].max(axis=None), 1)} of one solution, relative to "
                "the starts' size."
            ],
            doubts=[doubt] if unsettled else [],
        )

    def _consistent(self, families: Sequence[Outcomes]) -> Finding:
        def fall(prefix: str) -> list[Rate]:
            return [self._falls(family, prefix, name) for family in families for name in _ERRORS]

        found = finding(
            AVERAGE_CONSISTENT,
            fall(""),
            [control("A bandwidth that stays at half the box's diagonal", fall(_CONTROL))],
            charts=[_chart(families)],
            remarks=map(_at_the_largest, families),
        )
        floor = max(self._falls(family, "", "gain_error").least_floor for family in families)
        resolution = (
            f"A lasting error of about {plain(floor, 1)} in the gain would turn the verdict."
        )
        return replace(found, resolution=resolution) if floor > 0 else found

    def _falls(self, family: Outcomes, prefix: str, name: str) -> Rate:
        """Over the upper half of the sizes, where an error that lasts shows most."""
        family = family[(len(family) - 1) // 2 :]
        return Rate(
            noted(f"Slope of {_ERRORS[name]} from m = {family[0].cell.samples:,}", family.name),
            family.samples,
            family.mean(prefix + name),
            errors=[self.slack(one, name) for one in family],
            high=-self.falling * _limiting_exponent(family[0].cell),
        )


def _limiting_exponent(cell: Cell) -> float:
    """That of the error, for Lipschitz means. "auto" aims at the best for smoother ones."""
    dim, chosen = cell.problem.dim, isinstance(cell.estimator.bandwidth, str)
    shrinkage = cell.schedule.exponent if cell.schedule else chosen * best_exponent(dim, order=2)
    return float(sharp_exponent(shrinkage, dim))


def _with_a_copy(cell: Cell, data: Transitions) -> Transitions:
    few = np.concatenate([np.flatnonzero(data.actions == a)[:_COPIED] for a in data.labels])
    twice, (low, high) = data.subset(np.tile(few, 2)), cell.problem.bounds
    shift = np.outer(np.repeat([0, _APART], len(few)), high - low)
    return Transitions(
        twice.states + shift, twice.actions, twice.rewards, twice.next_states + shift
    )


def _distances(fit: KBRLFit, rng: np.random.Generator) -> dict[str, float]:
    """From the fit to the limits from two starts, as shares of the starts' size."""
    bellman, solved = fit.core.bellman, fit.core.successor_values()
    reach = 10 * (np.ptp(bellman.rewards) or 1.0)
    limits = [_limit(bellman, reach * rng.uniform(-1, 1, bellman.size), reach) for _ in range(2)]
    gains, values = map(np.array, zip(*limits, strict=True))
    return {
        "gain_distance": float(np.abs(gains - fit.gain).max() / reach),
        "value_distance": float(np.ptp(values - solved, axis=1).max() / reach),
    }


def _limit(bellman: Bellman, values: Floats, reach: float) -> tuple[float, Floats]:
    """The gain and the values, or NaN. Half steps settle on a periodic chain too."""
    for _ in range(_MOST_SWEEPS):
        residual = bellman.step(values) - values
        if np.ptp(residual) <= _SETTLED * (reach + abs(residual[0])):
            return float(residual.mean()), values
        values = values + (residual - residual.mean()) / 2
    return np.nan, np.nan * values


def _at_the_largest(family: Outcomes) -> str:
    last = family[-1]
    errors = " and ".join(f"{label} is {last.mean(name)}" for name, label in _ERRORS.items())
    return noted(f"At m = {last.cell.samples:,}, on average, {errors}.", family.name)


def _chart(families: Sequence[Outcomes]) -> Chart:
    def curves(family: Outcomes) -> Iterator[pd.DataFrame]:
        for prefix, series in (("", "the estimator"), (_CONTROL, "control: a fixed bandwidth")):
            for name, label in _ERRORS.items():
                found, panel = family.mean(prefix + name), noted(label, family.name)
                yield measured(family.samples, found, series=series, panel=panel)

    return chart(
        "errors",
        "The mean errors of the gain and of the relative values, with 95% intervals.",
        *(rows for family in families for rows in curves(family)),
        x_label=SAMPLES,
        y_label="Mean error",
        log_x=True,
        log_y=True,
    )
