"""A study's [[claim]] tables, checked against its cells before any work."""

import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import pandas as pd

from kbrl_stats.arguments import Checked, Choice, Flag, Instance, Text, choice, number
from kbrl_stats.errors import InputError, unknown
from kbrl_stats.experiments.base import Experiment
from kbrl_stats.experiments.cell import Cell
from kbrl_stats.experiments.conjectures import TYPES, Conjecture
from kbrl_stats.experiments.outcomes import varying
from kbrl_stats.study.grid import flat, matching
from kbrl_stats.study.serialise import as_text, plain
from kbrl_stats.study.user_code import loaded

MOST_CLAIMS = 1000
#: `where` may select rows that only some replicates give, so this many are tried for one.
_MOST_TRIED = 20
_DEPARTURES = ("skewness", "kurtosis", "distance")
_ID = re.compile(r"\w[\w.-]{0,79}")


@dataclass(frozen=True, kw_only=True)
class _Stated(Checked):
    """The keys of one [[claim]]."""

    id: str
    type: Annotated[str, Choice(TYPES)]
    measure: Text
    within: Any = None
    statement: Text = ""
    where: Annotated[Any, Instance(Mapping, "a table, as in {samples = 400}")] = None
    against: Any = None
    standard: Annotated[bool, Flag()] = False


def conjectures(
    claims: Sequence[Mapping[str, Any]], experiment: Experiment, cells: Sequence[Cell], folder: Path
) -> tuple[Conjecture, ...]:
    """The claims, each refused by its name if anything is wrong with it."""
    if len(claims) > MOST_CLAIMS:
        raise InputError(f"The study has {len(claims):,} claims, and the limit is {MOST_CLAIMS:,}.")
    found: dict[str, Conjecture] = {}
    for position, table in enumerate(claims, 1):
        name = table.get("id")
        if not (isinstance(name, str) and _ID.fullmatch(name)):
            raise InputError(
                f"Claim number {position} needs an id of letters, digits and hyphens, such as "
                f'id = "my-rate", not {name!r}.'
            )
        if name in found or name in (claim.id for claim in experiment.claims):
            raise InputError(f"Two claims have the id {name!r}. Give each its own.")
        try:
            found[name] = _conjecture(_keys(table), cells, folder)
        except InputError as error:
            raise InputError(f"The claim {name!r}: {error}") from error
        for cell in found[name].cells:
            if (outputs := experiment.outputs(cells[cell])) is not None:
                _require_outputs(found[name], outputs, cells[cell])
    return tuple(found.values())


def require_suitable(
    conjecture: Conjecture, cell: Cell, first_rows: Callable[[int], pd.DataFrame]
) -> None:
    """Refuse a claim that rows like those of a cell's first replicates could not bear on."""
    if not len(rows := first_rows(1)):
        return
    _require_outputs(conjecture, list(rows), cell)
    if not len(conjecture.chosen(rows)):
        rows = first_rows(_MOST_TRIED)
        # An event may be too rare for any trial, and its other value is no misspelling.
        if any(rows[column].dtype == bool for column in conjecture.rows):
            return
    if misfit := conjecture.misfit(conjecture.chosen(rows)):
        at = as_text(cell.labels) or "the only cell"
        raise InputError(f"The claim {conjecture.id!r}: at {at}, {misfit}")


def _require_outputs(conjecture: Conjecture, outputs: Collection[str], cell: Cell) -> None:
    """Refuse a claim that reads a column which the cell's rows do not have."""
    for column in conjecture.columns:
        if column not in outputs:
            selects = column in conjecture.rows
            valid = {*outputs, *(cell.labels if selects else ())} - {"replicate"}
            error = unknown("axis or column in where:" if selects else "measure", column, valid)
            raise InputError(f"The claim {conjecture.id!r}: {error}")


def _keys(table: Mapping[str, Any]) -> _Stated:
    for key in table:
        choice("key", key, _Stated.__dataclass_fields__)
    for key in ("type", "measure"):
        if key not in table:
            raise InputError(f"It needs a {key}.")
    keys = _Stated(**table)
    for key, owner in (("against", "mean"), ("standard", "normal")):
        if key in table and keys.type != owner:
            raise InputError(f"{key} belongs to the type {owner!r}, not {keys.type!r}.")
    return keys


def _conjecture(keys: _Stated, cells: Sequence[Cell], folder: Path) -> Conjecture:
    where = flat(keys.where or {})
    labels = pd.DataFrame([cell.labels for cell in cells], dtype=object)
    on_axes = {axis: value for axis, value in where.items() if axis in labels}
    chosen = tuple(matching(labels, on_axes, "axis").index.tolist())
    if keys.type == "rate":
        _require_sizes([cells[cell] for cell in chosen])
    against, normal = loaded(keys.against, folder), keys.type == "normal"
    is_column = isinstance(against, str)
    predicted = () if is_column or against is None else chosen
    return Conjecture(
        id=keys.id,
        type=keys.type,
        measure=keys.measure,
        statement=keys.statement,
        within=(None, None) if normal else _margin(keys.within, keys.type),
        departures=_departures(keys.within) if normal else {},
        standard=keys.standard,
        where=as_text(where),
        cells=chosen,
        rows=plain({column: value for column, value in where.items() if column not in on_axes}),
        against=against if is_column else "",
        predictions=tuple(_prediction(against, cells[cell]) for cell in predicted),
    )


def _margin(within: Any, kind: str) -> tuple[float | None, float | None]:
    form = "within must be [low, high], as in [-inf, -0.3] or [0.9, 1.1]"
    try:
        low, high = map(float, () if isinstance(within, str | Mapping) else within)
    except (TypeError, ValueError):
        raise InputError(f"{form}, not {within!r}.") from None
    # A value can equal a number in every replicate, but no interval fits inside a single point.
    if not (low < high or (low == high and kind == "always" and math.isfinite(low))):
        raise InputError(f"{form}, with low below high, not {within!r}.")
    least, most = (0, 1) if kind == "probability" else (-math.inf, math.inf)
    if low <= least and high >= most:
        raise InputError(f"Everything lies within {within!r}, so the claim could not fail.")
    if low >= most or high <= least:
        raise InputError(f"A probability lies from 0 to 1, so within cannot be {within!r}.")
    return (low if low > least else None), (high if high < most else None)


def _departures(within: Any) -> dict[str, float]:
    if not isinstance(within or {}, Mapping):
        raise InputError(
            "A normal law has three margins. Leave within out, or give a table such as "
            "{skewness = 0.3, kurtosis = 0.8, distance = 0.06}."
        )
    return {
        choice("departure", name, _DEPARTURES): number(
            name, value, above=0, below=0.4 if name == "distance" else math.inf
        )
        for name, value in (within or {}).items()
    }


def _require_sizes(cells: Sequence[Cell]) -> None:
    axes, sizes = varying(cells, ["samples"]), dict[str, set[int]]()
    for cell in cells:
        family = as_text({axis: cell.labels.get(axis) for axis in axes})
        sizes.setdefault(family, set()).add(cell.samples)
    for family in (family for family, found in sizes.items() if len(found) < 2):
        at = f", but there is one at {family}" if family else ""
        raise InputError(f"A rate needs at least two values of samples{at}.")


def _prediction(against: Any, cell: Cell) -> float:
    name = f"against, at {as_text(cell.labels) or 'the only cell'},"
    try:
        value = plain(against(cell) if callable(against) else against)
    except Exception as error:
        raise InputError(f"{name} fails: {type(error).__name__}: {error}") from error
    if not number(name, value):
        raise InputError(f"{name} is 0, which no mean can be divided by.")
    return float(value)
