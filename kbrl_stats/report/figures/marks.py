"""How each mark is drawn. Every painter returns an artist to stand for it in the legend."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.transforms import Affine2D, ScaledTranslation, blended_transform_factory

from kbrl_stats.arrays import Floats
from kbrl_stats.diagnostics.numbers import text_of
from kbrl_stats.report.figures.style import GREY, INK, Look, literal

#: Layers with more points than this become an image inside vector files.
MOST_VECTOR_POINTS = 800
#: Points of height for one factor of a nested-loop plot.
LOOP_HEIGHT = 26


@dataclass(frozen=True)
class Layer:
    """One series' rows of one mark in one panel, in the axes' coordinates."""

    x: Floats
    y: Floats
    low: Floats
    high: Floats
    x_low: Floats
    x_high: Floats
    base: Floats
    look: Look

    @property
    def ink(self) -> dict[str, Any]:
        return {"color": self.look.colour, "rasterized": len(self.x) > MOST_VECTOR_POINTS}


def _strokes(ax: Axes, xs: tuple[Floats, Floats], ys: tuple[Floats, Floats], **style: Any) -> None:
    """Many segments as one broken line, which is far smaller in a vector file."""
    kept = ~np.isnan([*xs, *ys]).any(axis=0)
    if kept.any():
        x, y = (np.column_stack([a, b, a * np.nan])[kept].ravel() for a, b in (xs, ys))
        ax.plot(x, y, solid_capstyle="butt", **style)


def _error_bars(ax: Axes, layer: Layer) -> None:
    style = {"linewidth": 1.0, "zorder": 3, **layer.ink}
    _strokes(ax, (layer.x, layer.x), (layer.low, layer.high), **style)
    _strokes(ax, (layer.x_low, layer.x_high), (layer.y, layer.y), **style)


def _points(ax: Axes, layer: Layer) -> Artist:
    size = 4.8 if len(layer.x) <= 30 else 3.2 if len(layer.x) <= 300 else 2.2
    _error_bars(ax, layer)
    sns.scatterplot(
        x=layer.x,
        y=layer.y,
        ax=ax,
        s=size**2,
        marker=layer.look.marker,
        linewidth=0,
        alpha=1 if len(layer.x) <= 100 else 0.6,
        zorder=4,
        legend=False,
        **layer.ink,
    )
    return Line2D([], [], linestyle="", marker=layer.look.marker, markersize=4, **layer.ink)


def _curve(ax: Axes, layer: Layer) -> Artist:
    _error_bars(ax, layer)
    size = 3.8 if len(layer.x) <= 25 else 2.2
    style = {"marker": layer.look.marker, "markersize": size, **layer.ink}
    return ax.plot(layer.x, layer.y, linewidth=1.2, zorder=4, **style)[0]


def _band(ax: Axes, layer: Layer, step: Any = None) -> Artist:
    style = {"alpha": 0.2, "linewidth": 0, **layer.ink}
    if not np.isnan(layer.low + layer.high).all():
        ax.fill_between(layer.x, layer.low, layer.high, step=step, zorder=1, **style)
    return Patch(**style)


def _line(ax: Axes, layer: Layer, dashes: Any = "-", width: float = 1.4) -> Artist:
    _band(ax, layer)
    # A line of one point would be invisible.
    lone: dict[str, Any] = {"marker": "_", "markersize": 12} if len(layer.x) == 1 else {}
    return ax.plot(layer.x, layer.y, linestyle=dashes, linewidth=width, **lone, **layer.ink)[0]


def _step(ax: Axes, layer: Layer) -> Artist:
    _band(ax, layer, step="post")
    return ax.step(layer.x, layer.y, where="post", linewidth=1.3, **layer.ink)[0]


def _segment(ax: Axes, layer: Layer) -> Artist:
    _strokes(ax, (layer.x_low, layer.x_high), (layer.y, layer.y), linewidth=0.9, **layer.ink)
    return Line2D([], [], linewidth=1.5, **layer.ink)


def _rule(ax: Axes, layer: Layer, vertical: bool, **changes: Any) -> Artist:
    dashes = (0, (5, 1.5, 1, 1.5)) if vertical else (0, (9, 2))
    style = {"linewidth": 0.9, "linestyle": dashes, "zorder": 2.5, **layer.ink, **changes}
    places = layer.x if vertical else layer.y
    for place in np.unique(places[~np.isnan(places)]):
        (ax.axvline if vertical else ax.axhline)(place, **style)
    return Line2D([], [], **style)


def _vspan(ax: Axes, layer: Layer) -> Artist:
    style = {"alpha": 0.13, "linewidth": 0, "zorder": 0.6, **layer.ink}
    for low, high in zip(layer.x_low, layer.x_high, strict=True):
        ax.axvspan(low, high, **style)
    return Patch(**style)


def _highlight(ax: Axes, layer: Layer, marker: str, size: float) -> Artist:
    _error_bars(ax, layer)
    face = "white" if layer.look.colour == GREY else layer.look.colour
    (line,) = ax.plot(layer.x, layer.y, marker, markersize=size, zorder=6)
    line.set(markerfacecolor=face, markeredgecolor=INK, markeredgewidth=0.7)
    return line


def _stem(ax: Axes, layer: Layer) -> Artist:
    style = {"linewidth": 0.8, "alpha": 0.45, **layer.ink}
    _strokes(ax, (layer.base, layer.x), (layer.y, layer.y), **style)
    _strokes(ax, (layer.x_low, layer.x_high), (layer.y, layer.y), linewidth=2.2, **layer.ink)
    return ax.plot(layer.x, layer.y, layer.look.marker, markersize=4.5, zorder=4, **layer.ink)[0]


#: Where a series has several marks, the first of them here stands for it in the legend.
PAINTERS: dict[str, Callable[[Axes, Layer], Artist]] = {
    "curve": _curve,
    "points": _points,
    "stem": _stem,
    "line": _line,
    "step": _step,
    "segment": _segment,
    "dashed": partial(_line, dashes=(0, (4, 2)), width=1.1),
    "dotted": partial(_line, dashes=(0, (1, 1.6)), width=1.4),
    "star": partial(_highlight, marker="*", size=10),
    "cross": partial(_highlight, marker="X", size=7),
    "hline": partial(_rule, vertical=False),
    "vline": partial(_rule, vertical=True),
    "band": _band,
    "vspan": _vspan,
}


def sample(mark: str) -> Artist:
    """A mark in no series' colour, for the legend."""
    nowhere = np.full(2, np.nan)
    layer = Layer(nowhere, nowhere, nowhere, nowhere, nowhere, nowhere, nowhere, Look(GREY))
    return PAINTERS[mark](Figure().add_subplot(), layer)


def paint_axis(ax: Axes, layer: Layer, vertical: bool) -> Artist:
    """A rule with no name, such as that at zero, looks like an axis and so needs no key."""
    return _rule(ax, layer, vertical, linestyle="-", linewidth=0.7)


def paint_loops(ax: Axes, rows: pd.DataFrame) -> None:
    """Under a nested-loop plot, replace the x ticks by a staircase for each factor in `series`."""
    points = Affine2D().scale(1 / 72) + ax.figure.dpi_scale_trans
    corner = ScaledTranslation(0, 0, ax.transAxes)  # type: ignore[arg-type]
    below = blended_transform_factory(ax.transData, points + corner)
    style: dict[str, Any] = {
        "transform": below,
        "color": GREY,
        "clip_on": False,
        "in_layout": False,
    }
    factors = rows.groupby("series", sort=False)
    for depth, (name, steps) in enumerate(factors, 1):
        codes, levels = pd.factorize(steps["value"].map(text_of))
        floor = -LOOP_HEIGHT * depth
        x = steps["x"].to_numpy(float)
        heights = floor + 10 * codes / max(len(levels) - 1, 1)
        ax.step(x, heights, where="post", linewidth=0.9, **style)
        label = f"{name}: {', '.join(levels)}"
        ax.text(np.min(x), floor + 13, literal(label[:110]), fontsize=7.5, **style)
    ax.set_xticks([])
    ax.xaxis.labelpad = LOOP_HEIGHT * factors.ngroups + 6
