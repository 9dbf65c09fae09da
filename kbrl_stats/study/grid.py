"""A study's grid: its axes and cases, crossed into points."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from kbrl_stats.arguments import Flag, choice, count, finite_array, number
from kbrl_stats.errors import InputError, unknown
from kbrl_stats.experiments.cell import Episodes, Schedule
from kbrl_stats.study.components import frozen
from kbrl_stats.study.serialise import as_text, canonical

MOST_CELLS = 50_000
MOST_REPLICATES = 10**8
#: In a case, a list under one of these is several values; under any other axis it is one.
_LISTED_IN_CASES = ("samples", *Episodes._fields, "bandwidth", "problem", "estimator")

Point = dict[str, Any]


@dataclass(frozen=True)
class Bandwidth:
    """A value of the bandwidth axis: a schedule, or what the estimator is given as it is."""

    label: Any
    schedule: Schedule | None = None

    def at(self, samples: int) -> Any:
        return self.label if self.schedule is None else self.schedule(samples)


def points(
    grid: Mapping[str, Any], cases: Sequence[Mapping[str, Any]], defaults: Mapping[str, Any]
) -> Iterator[Point]:
    """Every case crossed with the axes that it leaves open; the last axis varies fastest."""
    axes = {axis: _values(axis, values) for axis, values in flat(grid).items()}
    axes |= {axis: list(values) for axis, values in defaults.items() if axis not in axes}
    crossed = [axes | _case_axes(case) for case in cases] or [axes]
    size = sum(math.prod(map(len, own.values())) for own in crossed)
    if size > MOST_CELLS:
        raise InputError(f"The grid has {size:,} cells, and the limit is {MOST_CELLS:,}.")
    for own in crossed:
        yield from (
            dict(zip(own, values, strict=True)) for values in itertools.product(*own.values())
        )


def flat(table: Mapping[str, Any]) -> dict[str, Any]:
    """TOML reads an unquoted `problem.dim` as a table within a table."""
    axes: dict[str, Any] = {}
    for axis, values in table.items():
        if axis in ("problem", "estimator") and isinstance(values, Mapping):
            axes |= {f"{axis}.{name}": inner for name, inner in values.items()}
        else:
            axes[str(axis)] = values
    return axes


def bandwidth(value: Any) -> Bandwidth:
    if isinstance(value, Mapping):
        value = _schedule(value)
    if isinstance(value, Schedule):
        base = "(log m/m)^" if value.log else "m^-"
        text = f"{value.constant:g}·{base}{value.exponent:g}"
        return Bandwidth(text if value.exponent else value.constant, value)
    if isinstance(value, str):
        return Bandwidth(value)  # the estimator knows its own rules, such as "auto"
    if isinstance(value, list | tuple | np.ndarray):  # one for each coordinate
        return Bandwidth(frozen(finite_array("bandwidth", value).tolist()))
    fixed = number("bandwidth", value, above=0)
    return Bandwidth(fixed, Schedule(fixed))


def matching(table: pd.DataFrame, where: Mapping[str, Any], what: str) -> pd.DataFrame:
    """The rows with the value that `where` gives for each column; a list may be several values."""
    for column, wanted in where.items():
        choice(what, column, table.columns)
        present = [as_text(canonical(value)) for value in table[column]]
        several = type(wanted) is list and as_text(canonical(wanted)) not in present
        values = {as_text(canonical(value)) for value in (wanted if several else [wanted])}
        if absent := values - set(present):
            raise unknown(f"value of {column}:", min(absent), set(present))
        table = table[[text in values for text in present]]
    return table


def _schedule(table: Mapping[str, Any]) -> Schedule:
    for key in table:
        choice("key of a bandwidth schedule:", key, ("constant", "exponent", "log"))
    return Schedule(
        number("A schedule's constant", table.get("constant", 1), above=0),
        number("A schedule's exponent e, in c·m^(−e),", table.get("exponent", 0), at_least=0),
        Flag()("A schedule's log", table.get("log", False)),
    )


def _case_axes(case: Mapping[str, Any]) -> dict[str, list[Any]]:
    return {
        axis: _values(axis, value if axis in _LISTED_IN_CASES else [value])
        for axis, value in flat(case).items()
    }


def _values(axis: str, given: Any) -> list[Any]:
    given = given.tolist() if isinstance(given, np.ndarray) else given
    values = list(given) if isinstance(given, list | tuple | range) else [given]
    if not values:
        raise InputError(f"The axis {axis!r} has no values.")
    if axis == "samples":
        values = [count(axis, value, at_most=1e12) for value in values]
    if axis == "replicates":
        values = [count(axis, value, at_most=MOST_REPLICATES) for value in values]
    seen: set[str] = set()
    for value in values:
        text = as_text(canonical(bandwidth(value).label if axis == "bandwidth" else value))
        if text in seen:
            raise InputError(f"The axis {axis!r} holds {text} twice.")
        seen.add(text)
    return values
