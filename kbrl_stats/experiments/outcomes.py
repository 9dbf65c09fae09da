"""A study's stored rows, cell by cell: how cells are grouped, and what they are called."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any, overload

import numpy as np
import pandas as pd

from kbrl_stats.arrays import Floats
from kbrl_stats.diagnostics.montecarlo import Estimate, by_replicate, mean
from kbrl_stats.experiments.cell import Cell, Episodes

#: The papers' symbols for axes. A name always gives these axes, and the problem and estimator.
_SYMBOLS = {
    "samples": "m",
    "episodes": "n",
    "length": "T",
    "bandwidth": "b",
    "problem.actions": "M",
    "problem.dim": "d",
    "problem.discount": "α",
}
_PARTS = ("problem", "estimator")


@dataclass(frozen=True, eq=False)
class Outcome:
    """A cell with its stored rows: `replicate` and the outputs of `measure`, in that order.

    Failed replicates have no rows, so pair cells by `replicate`, never by position.

    Attributes
    ----------
    prepared : what `Experiment.prepare` returned for the cell
    name : what sets the cell apart from the study's others, such as "m = 400, b = 0.1"
    timings : the outputs that were `Seconds`, of the replicates that have them
    """

    cell: Cell
    rows: pd.DataFrame
    prepared: Any = None
    name: str = ""
    timings: Mapping[str, Floats] = field(default_factory=dict)

    def column(self, name: str) -> pd.Series:
        """A column with one row for each replicate, indexed by replicate so that it pairs."""
        return self.rows[name].set_axis(self.rows["replicate"])

    def matrix(self, column: str) -> Floats:
        """A column as (replicates, rows of one replicate)."""
        replicates = self.rows["replicate"].to_numpy()
        distinct, rows = np.unique(replicates), len(replicates)
        if len(distinct) and np.array_equal(replicates, distinct.repeat(rows // len(distinct))):
            return np.array(self.rows[column], np.float64).reshape(len(distinct), -1)  # no pivot
        return by_replicate(self.rows, column).to_numpy(dtype=np.float64)

    def mean(self, column: str) -> Estimate:
        """The mean of a column. A replicate's rows are not independent, so are averaged first."""
        replicate = pd.factorize(self.rows["replicate"])[0]
        totals = np.bincount(replicate, self.rows[column].to_numpy(np.float64))
        return mean(totals / np.bincount(replicate))

    def seconds(self, name: str) -> float:
        """The median of a timing, which a first call's compiling cannot move; else NaN."""
        return float(np.median(self.timings.get(name, np.nan)))

    def has(self, column: str) -> bool:
        """Whether any replicate gave a value in this column."""
        return column in self.rows and bool(self.rows[column].notna().any())

    def record(self, measure: str, found: Estimate, **more: Any) -> dict[str, Any]:
        """A row of the study's summary."""
        numbers = {"estimate": float(found.estimate), "mcse": float(found.mcse)}
        return {**self.cell.labels, "measure": measure, **numbers, **more}


class Outcomes(Sequence[Outcome]):
    """Some of a study's outcomes. `name` says what they share that the others do not."""

    def __init__(self, members: Iterable[Outcome], name: str = "") -> None:
        self._members, self.name = tuple(members), name

    @classmethod
    def of(cls, outcomes: Iterable[Outcome]) -> "Outcomes":
        """A whole study's outcomes, each with its name."""
        return cls(outcomes).named()

    @overload
    def __getitem__(self, index: int) -> Outcome: ...
    @overload
    def __getitem__(self, index: slice) -> "Outcomes": ...
    def __getitem__(self, index: int | slice) -> "Outcome | Outcomes":
        if isinstance(index, slice):
            return Outcomes(self._members[index], self.name)
        return self._members[index]

    def __iter__(self) -> Iterator[Outcome]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)

    @property
    def cells(self) -> list[Cell]:
        return [outcome.cell for outcome in self]

    @property
    def samples(self) -> Floats:
        """Each cell's m."""
        return np.array([cell.samples for cell in self.cells], dtype=np.float64)

    def where(self, wanted: Callable[[Outcome], Any]) -> "Outcomes":
        return Outcomes(filter(wanted, self), self.name)

    def named(self, ignoring: Collection[str] = ()) -> "Outcomes":
        """The same outcomes, named by how they differ from each other, apart from some axes."""
        found = zip(self, names(self.cells, ignoring), strict=True)
        lone = describe(self[0].cell, ("samples", "bandwidth")) if self else ""
        unnamed = "the base case" if len(self) > 1 else lone or "this design"
        return Outcomes((replace(one, name=name or unnamed) for one, name in found), self.name)

    def along(self, *axes: str) -> list["Outcomes"]:
        """The families of cells that differ only on these axes, each by rising sample size.

        Families come in the order of the grid. A lone family's name is empty.
        """
        others, families = varying(self.cells, axes), dict[Any, list[Outcome]]()
        for outcome in self:
            shared = tuple(str(outcome.cell.labels.get(axis)) for axis in others)
            families.setdefault(shared, []).append(outcome)
        titles = names([members[0].cell for members in families.values()], axes)
        unnamed = "the base case" if len(families) > 1 else ""
        return [
            Outcomes(sorted(members, key=lambda one: one.cell.samples or 0), title or unnamed)
            for members, title in zip(families.values(), titles, strict=True)
        ]

    def by_method(self, *axes: str) -> list["Outcomes"]:
        """As `along`, for each estimator in turn. Every name starts with the estimator's."""
        methods = dict[str, list[Outcome]]()
        for outcome in self:
            methods.setdefault(method_name(outcome.cell), []).append(outcome)
        return [
            Outcomes(family, f"{method}, {family.name}" if family.name else method)
            for method, members in methods.items()
            for family in Outcomes(members).along(*axes)
        ]

    def mean(self, column: str) -> Estimate:
        """Each cell's mean of a column, as one array."""
        return Estimate.stacked(outcome.mean(column) for outcome in self)

    def summary(
        self, measures: Iterable[str] | Mapping[str, Callable[..., Estimate]]
    ) -> pd.DataFrame:
        """A row for each cell and column: its mean, or the statistic that `measures` maps it to."""
        statistics = measures if isinstance(measures, Mapping) else dict.fromkeys(measures)
        return pd.DataFrame(
            one.record(column, statistic(one.rows[column]) if statistic else one.mean(column))
            for one in self
            for column, statistic in statistics.items()
        )


def varying(cells: Sequence[Cell], ignoring: Collection[str] = ()) -> list[str]:
    """The axes on which the cells differ."""
    ignoring = _with_log_axes(ignoring, cells)
    axes = dict.fromkeys(axis for cell in cells for axis in cell.labels if axis not in ignoring)
    return [axis for axis in axes if len({str(cell.labels.get(axis)) for cell in cells}) > 1]


def of_the_estimator(axis: str) -> bool:
    """Whether an axis tunes the method, as opposed to shaping the data."""
    return axis == "bandwidth" or axis.partition(".")[0] == "estimator"


def method_name(cell: Cell) -> str:
    """The label of a cell's estimator, or the name of its class."""
    return str(cell.labels.get("estimator", type(cell.estimator).__name__))


def describe(cell: Cell, axes: Iterable[str]) -> str:
    """A cell's values on some axes, such as "kbrl, d = 2, noise = 0.5"."""
    axes = dict.fromkeys(_with_log_axes(axes, [cell]))
    return ", ".join(filter(None, (_setting(axis, cell.labels.get(axis)) for axis in axes)))


def names(cells: Sequence[Cell], ignoring: Collection[str] = ()) -> list[str]:
    """Each cell by the axes on which the cells differ; empty if they do not.

    A minor setting that most cells share goes without saying, as in a design that varies one
    factor at a time about a base case.
    """
    telling: list[list[str]] = [[] for _ in cells]
    for axis in varying(cells, ignoring):
        values = [str(cell.labels.get(axis)) for cell in cells]
        usual, times = Counter(values).most_common(1)[0]
        implied = 2 * times > len(cells) and axis not in (*_SYMBOLS, *_PARTS)
        for axes, value in zip(telling, values, strict=True):
            axes += [] if implied and value == usual and "None" not in values else [axis]
    return [describe(cell, axes) for cell, axes in zip(cells, telling, strict=True)]


def _with_log_axes(axes: Iterable[str], cells: Sequence[Cell]) -> list[str]:
    """Where the data are episodes, "samples" stands for their number and length too."""
    sizes = ("samples", *Episodes._fields) if any(cell.log for cell in cells) else ("samples",)
    return [each for axis in axes for each in (sizes if axis == "samples" else (axis,))]


def _setting(axis: str, value: Any) -> str:
    if value is None:
        return ""
    if axis in _PARTS:
        return str(value)
    name = _SYMBOLS.get(axis, axis.rpartition(".")[2].replace("_", " "))
    if axis == "samples":
        return f"{name} = {value:,}"
    if axis == "bandwidth" and isinstance(value, str):
        value = re.sub(r"\^(-?)([\d.]+)$", _exponent, value)
    return f"{name} = {value:.10g}" if isinstance(value, float) else f"{name} = {value}"


def _exponent(found: re.Match[str]) -> str:
    """A schedule's exponent, as a fraction if it is a simple one to five decimals."""
    simple = Fraction(found[2]).limit_denominator(16)
    size = simple if abs(simple - Fraction(found[2])) < 1e-5 else found[2]
    return f"^({'−' * len(found[1])}{size})"
