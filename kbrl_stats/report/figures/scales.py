"""An axis of a panel: its positions, its range and its ticks."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axis import Axis
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator

from kbrl_stats.arrays import Floats
from kbrl_stats.diagnostics.numbers import plain, scientific, text_of
from kbrl_stats.report.figures.style import literal

#: An interval may stretch the view by this many typical ranges; past that it runs off the edge.
REACH = 1.5
LABEL_WIDTH = 30  # characters
_IN_FULL = 1e5  # from here on, a logarithmic axis is labelled in powers of ten
ENDS = {"x": ("x_low", "x_high"), "y": ("low", "high")}
#: Marks that span the panel along an axis, whatever their coordinate on it says.
SPANNING = {"x": ("hline",), "y": ("vline", "vspan", "loop")}


@dataclass(frozen=True)
class Scale:
    """Numbers, on a plain or logarithmic axis, or `categories` at 0, 1, 2, …."""

    log: bool
    categories: tuple[str, ...]
    limits: tuple[float, float]
    values: Floats

    def positions(self, column: pd.Series) -> Floats:
        """Where to draw. Whatever a logarithmic axis cannot show becomes NaN."""
        if self.categories:
            places = {name: float(place) for place, name in enumerate(self.categories)}
            return column.map(text_of, na_action="ignore").map(places).to_numpy(float)
        return _shown(column, self.log)

    def ends(self, column: pd.Series) -> Floats:
        """Ends of intervals; unbounded ones are brought to just outside the view."""
        low, high = self.limits
        if self.log:
            return np.clip(column.to_numpy(float), low / 2, high * 2)
        return np.clip(column.to_numpy(float), 2 * low - high, 2 * high - low)


def scale(rows: pd.DataFrame, axis: str, log: bool) -> Scale:
    """The scale that shows these rows along "x" or "y"."""
    rows = rows[~rows["mark"].isin(SPANNING[axis])]
    given = rows[axis].dropna().unique()
    if any(isinstance(value, str) for value in given):
        names = tuple(dict.fromkeys(map(text_of, given)))
        return Scale(False, names, (-0.5, len(names) - 0.5), np.arange(len(names), dtype=float))
    centres = _shown(rows[axis], log)
    known = ~np.isnan(centres)
    tiles = np.unique(centres[known & (rows["mark"] == "tile").to_numpy()])
    if tiles.size:
        edges = tile_edges(tiles, log)
        return Scale(log, (), (edges[0], edges[-1]), tiles)
    ends = np.array([_shown(rows[end], log) for end in ENDS[axis]])
    others = _shown(rows["value"][rows["mark"] == "stem"], log) if axis == "x" else np.empty(0)
    inside = np.concatenate([centres, others, *ends[:, ~known]])
    low, high = _limits(*(np.log10(part) if log else part for part in (inside, ends)))
    limits = (10**low, 10**high) if log else (low, high)
    # Only along x do the points lie on a grid that was chosen.
    grid = known & rows["mark"].isin(["points", "curve"]).to_numpy() & (axis == "x")
    return Scale(log, (), limits, np.unique(centres[grid & np.isnan(ends[0])]))


def _shown(column: pd.Series, log: bool) -> Floats:
    values = column.to_numpy(float, na_value=np.nan)
    visible = (np.abs(values) < 1e200) & (values > (1e-200 if log else -np.inf))
    return np.where(visible, values, np.nan)


def tile_edges(centres: Floats, log: bool) -> Floats:
    """The borders of tiles with these sorted centres."""
    at = np.log(centres) if log else centres
    steps = np.diff(at) if len(at) > 1 else np.ones(1)
    edges = np.concatenate(
        [[at[0] - steps[0] / 2], at[:-1] + np.diff(at) / 2, [at[-1] + steps[-1] / 2]]
    )
    return np.exp(edges) if log else edges


def _limits(centres: Floats, ends: Floats) -> tuple[float, float]:
    centres, widths = centres[~np.isnan(centres)], ends[1] - ends[0]
    if not centres.size:
        return 0.0, 1.0
    widths = widths[~np.isnan(widths)]
    reach = REACH * max(np.ptp(centres), np.median(widths) if widths.size else 0.0)
    near = np.clip(ends[~np.isnan(ends)], centres.min() - reach, centres.max() + reach)
    low, high = near.min(initial=centres.min()), near.max(initial=centres.max())
    size = max(abs(low), abs(high))
    pad = 0.05 * (high - low if high - low > 1e-9 * size else 2 * size or 10.0)
    return float(low - pad), float(high + pad)


def set_ticks(axis: Axis, along: Scale, inches: float) -> None:
    """Few, round ticks that fit an axis of this length."""
    horizontal = axis.axis_name == "x"  # type: ignore[attr-defined]
    room = max(3, int(inches * (1.9 if horizontal else 3.6)))
    axis.set_minor_locator(NullLocator())
    if along.categories:
        _category_ticks(axis, along.categories, inches, horizontal)
    elif along.log:
        ticks = along.values if _labels_itself(along, room) else _log_ticks(along.limits, room)
        powers = max(ticks, default=1) >= _IN_FULL or min(ticks, default=1) < 1e-3
        axis.set_ticks(ticks)
        axis.set_major_formatter(FuncFormatter(lambda tick, _: _log_label(tick, powers)))
    elif _labels_itself(along, room):
        axis.set_ticks(along.values)
    else:
        whole = len(along.values) > 1 and not (along.values % 1).any()
        axis.set_major_locator(MaxNLocator(room, steps=[1, 2, 5, 10], integer=whole, min_n_ticks=3))


def _labels_itself(along: Scale, room: int) -> bool:
    """Whether the values are a short, round, well spread grid, such as the sample sizes."""
    values = along.values
    if not 0 < len(values) <= (room + 1 if along.log else min(room + 1, 6)):
        return False
    at, limits = (np.log(x) if along.log else x for x in (values, np.array(along.limits)))
    gaps = np.diff(at) / np.ptp(limits)
    centred = np.isclose(at[0], limits.mean())
    spread = gaps.min() > 0.8 / (room + 1) and gaps.sum() > 0.6 if gaps.size else centred
    whole = values.max() < _IN_FULL and not (values % 1).any()
    return bool(spread) and (whole or all(float(f"{v:.3g}") == v for v in values))


def label_lines(names: Iterable[str]) -> int:
    """How many lines the tallest of these labels takes beside a vertical axis."""
    return 1 + max(literal(name, LABEL_WIDTH).count("\n") for name in names)


def _category_ticks(axis: Axis, names: tuple[str, ...], inches: float, horizontal: bool) -> None:
    step = math.ceil(len(names) * (1 if horizontal else label_lines(names)) / (inches * 7))
    width = int(inches * 13 / len(names)) if horizontal else LABEL_WIDTH
    crowded = horizontal and any(
        len(word) > width or len(n) > 3 * width for n in names for word in n.split()
    )
    turn: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
    labels = [literal(name, LABEL_WIDTH if crowded else max(width, 1)) for name in names[::step]]
    axis.set_ticks(range(0, len(names), step), labels, **(turn if crowded else {}))
    axis.grid(False)


def _log_ticks(limits: tuple[float, float], room: int) -> Any:
    low, high = limits
    decades = 10.0 ** np.arange(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    for multiples in [(1, 2, 3, 5, 7)] * int(high / low < 8) + [(1, 2, 5), (1, 3), (1,)]:
        ticks = np.outer(decades, multiples).ravel()
        ticks = ticks[(ticks >= low) & (ticks <= high)]
        if len(ticks) <= room:
            break
    if len(ticks) < 3 and high / low < 5:
        ticks = np.asarray(MaxNLocator(room, steps=[1, 2, 5, 10]).tick_values(low, high))
        return ticks[(ticks >= low) & (ticks <= high)]
    stride = math.ceil(len(ticks) / room)
    return ticks[np.round(np.log10(ticks)) % stride == 0] if stride > 1 else ticks


def _log_label(tick: float, powers: bool) -> str:
    mantissa, _, exponent = f"{tick:.5e}".partition("e")
    mantissa = mantissa.rstrip("0").rstrip(".")
    if powers and len(mantissa) <= 4 and int(exponent) not in (0, 1):
        return scientific(mantissa, int(exponent))
    return plain(float(f"{tick:.6g}"), 6)
