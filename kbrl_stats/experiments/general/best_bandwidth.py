"""Where the mean squared error is least, with the maximum and with the policy held fixed.

Section 6 says that KBRL's best bandwidth is not that of the matching regression. A minimum inside
the grid of bandwidths b is located by a parabola in log b and log MSE, through the best cell and
its neighbours. All cells share their data, so the jackknife gives the errors of both minima and
of their ratio. A parameter of the estimator, such as a number of neighbours, can take b's place.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from kbrl_stats.arrays import Floats
from kbrl_stats.diagnostics.findings import Table
from kbrl_stats.diagnostics.montecarlo import Estimate, jackknife, paired
from kbrl_stats.diagnostics.verdicts import decide
from kbrl_stats.experiments.exhibits import noted, table
from kbrl_stats.experiments.outcomes import Outcome, Outcomes, describe, varying

_COLUMNS = {"mse": "best", "mse_policy_fixed": "policy_fixed", "ratio": "ratio"}
_DIRECTIONS = {"holds": "wider", "fails": "narrower", "undecided": "not shown to differ"}


@dataclass(frozen=True)
class Tuning:
    """The axis of the grid along which the error is least."""

    axis: str = "bandwidth"

    @classmethod
    def of(cls, outcomes: Outcomes) -> "Tuning":
        """The bandwidth, unless it is fixed and just one number of the estimator's varies."""
        axes = varying(outcomes.cells)
        own = [cls(axis) for axis in axes if axis.startswith("estimator.")]
        own = [each for each in own if np.isfinite([each.value(one) for one in outcomes]).all()]
        return own[0] if len(own) == 1 and "bandwidth" not in axes else cls()

    @property
    def name(self) -> str:
        return self.axis.removeprefix("estimator.").replace("_", " ")

    @property
    def label(self) -> str:
        return "Bandwidth b" if self.axis == "bandwidth" else self.name

    def value(self, outcome: Outcome) -> float:
        """The cell's, at its sample size; NaN unless it is a positive number."""
        cell = outcome.cell
        if self.axis == "bandwidth":
            return np.nan if cell.schedule is None else cell.schedule(cell.samples)
        given: Any = cell.labels.get(self.axis)
        return float(given) if type(given) in (int, float) and given > 0 else np.nan

    def at(self, outcome: Outcome) -> str:
        """Such as "b = 0.1"; empty if the cell has no value."""
        value = self.value(outcome)
        if self.axis == "bandwidth":
            return f"b = {value:.3g}" if np.isfinite(value) else ""
        return describe(outcome.cell, [self.axis])


@dataclass(frozen=True, eq=False)
class BestSetting:
    """Of a `sweep` of a `tuning` in a `family`: the `best` cell by each measure of the error.

    `located` holds the minima that lie inside the grid. With both, it holds their `ratio` too.
    """

    family: str
    tuning: Tuning
    sweep: Outcomes
    best: dict[str, Outcome]
    located: dict[str, Estimate]


def optima(
    family: Outcomes, tuning: Tuning, squared_errors: Callable[[Outcome], pd.DataFrame]
) -> list[BestSetting]:
    """One for each sample size that has several numerical values of the `tuning`.

    `squared_errors` gives a cell's errors, with a column per measure, indexed by replicate.
    """
    found = []
    for size in family.along(tuning.axis):
        cells = {tuning.value(one): one for one in size if np.isfinite(tuning.value(one))}
        if len(cells) > 1:
            sweep = Outcomes((cells[b] for b in sorted(cells)), describe(size[0].cell, ["samples"]))
            found.append(
                _optimum(family.name, tuning, sweep, [squared_errors(one) for one in sweep])
            )
    return found


def _optimum(
    family: str, tuning: Tuning, sweep: Outcomes, frames: Sequence[pd.DataFrame]
) -> BestSetting:
    names = [name for name in _COLUMNS if all(name in frame for frame in frames)]
    least = {name: int(np.argmin([frame[name].mean() for frame in frames])) for name in names}
    inner = {name: index for name, index in least.items() if 0 < index < len(sweep) - 1}
    logs = np.log([tuning.value(one) for one in sweep])
    # (replicates, cells, measures), on the replicates that every cell has.
    errors = np.stack(paired(*(frame[names] for frame in frames)), axis=1)

    def minima(rows: Floats) -> list[float]:
        means = np.log(rows.mean(axis=0))
        at = [
            _vertex(logs[i - 1 : i + 2], means[i - 1 : i + 2, names.index(name)])
            for name, i in inner.items()
        ]
        return [*at, at[0] / at[-1]]

    located = {}
    if inner and len(errors) > 2 and errors.min() > 0:
        found = jackknife(minima, errors)
        keys = [*inner, "ratio"] if len(inner) == 2 else list(inner)
        located = {key: found[index] for index, key in enumerate(keys)}
    return BestSetting(
        family, tuning, sweep, {name: sweep[i] for name, i in least.items()}, located
    )


def _vertex(x: Floats, y: Floats) -> float:
    curvature, slope, _ = np.polyfit(x, y, 2)
    return float(np.exp(np.clip(-slope / (2 * curvature), x[0], x[-1])))


def readings(ratios: Sequence[Estimate]) -> list[str]:
    """Each ratio in words. Its error omits the parabola's, so a slight lead is none."""
    close = decide([ratio.check("Ratio", low=0.95, high=1.05) for ratio in ratios])
    wider = decide([ratio.check("Ratio", low=1.0) for ratio in ratios])
    return [
        "the same to within 5%" if same == "holds" else _DIRECTIONS[direction]
        for same, direction in zip(close, wider, strict=True)
    ]


def sentences(found: Sequence[BestSetting]) -> list[str]:
    """What each of a study's optima says."""
    ratios = {each: each.located["ratio"] for each in found if "ratio" in each.located}
    read = dict(zip(ratios, readings(list(ratios.values())), strict=True))
    return [noted(_sentence(each, read.get(each)), each.family) for each in found]


def choice(optimum: BestSetting) -> str:
    """Which value is best, in a sentence."""
    start, tuning = f"At {optimum.sweep.name}", optimum.tuning
    if "mse" not in optimum.located:
        return (
            f"{start} the least mean squared error is at {tuning.at(optimum.best['mse'])}, "
            "and the grid does not locate a minimum around it."
        )
    return f"{start} the best {tuning.name} is {optimum.located['mse']}."


def _sentence(optimum: BestSetting, reading: str | None) -> str:
    if reading is None:
        return choice(optimum)
    return (
        f"At {optimum.sweep.name} the best {optimum.tuning.name} with the policy held fixed is "
        f"{optimum.located['mse_policy_fixed']}. With the maximum it is {reading}: "
        f"{optimum.located['mse']}, a ratio of {optimum.located['ratio']}."
    )


def best_table(found: Sequence[BestSetting]) -> Table:
    caption = (
        f"The {found[0].tuning.name} of least mean squared error: on the grid, and interpolated "
        "where the minimum lies inside it. The ratio is the best one divided by the best with the "
        "policy held fixed."
    )
    return table("best-bandwidth", caption, map(_row, found))


def _row(optimum: BestSetting) -> dict[str, Any]:
    best, unknown = optimum.best["mse"], Estimate(np.nan, np.nan)
    return {
        **({"case": optimum.family} if optimum.family else {}),
        "samples": best.cell.samples,
        "best_on_grid": optimum.tuning.value(best),
        **{column: optimum.located.get(key, unknown) for key, column in _COLUMNS.items()},
    }
