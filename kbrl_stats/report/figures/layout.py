"""A chart's panels, labels and legend."""

import math
from collections.abc import Iterator
from dataclasses import replace
from io import BytesIO

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from kbrl_stats.diagnostics.findings import Chart
from kbrl_stats.diagnostics.numbers import text_of
from kbrl_stats.errors import unknown
from kbrl_stats.report.figures.marks import (
    LOOP_HEIGHT,
    PAINTERS,
    Layer,
    paint_axis,
    paint_loops,
    sample,
)
from kbrl_stats.report.figures.scales import LABEL_WIDTH, Scale, label_lines, scale, set_ticks
from kbrl_stats.report.figures.style import GREY, Look, literal, looks, theme
from kbrl_stats.report.figures.tiles import Panel, paint_tiles
from kbrl_stats.report.wording import counted

#: Inches: a page's text width, and the width of a lone panel.
FULL_WIDTH, SINGLE_WIDTH = 7.0, 5.2
CHARACTERS_PER_INCH = 14.5
MARKS = (*PAINTERS, "tile", "loop")
_WORDS = ["series", "meaning", "panel", "x_label", "y_label"]
_NUMBERS = ["x", "y", "low", "high", "x_low", "x_high", "value"]
_MARKERS = ["points", "curve", "stem", "star", "cross"]
_GREY_UNLESS_NAMED = ["dashed", "dotted", "hline", "vline", "band", "vspan"]


class NotebookFigure(Figure):
    """Jupyter draws a plain Figure only once pyplot has set up its backend; this draws itself."""

    def _repr_png_(self) -> bytes:
        file = BytesIO()
        self.savefig(file, format="png", dpi=120)
        return file.getvalue()


def draw(chart: Chart) -> Figure:
    """The chart as a matplotlib figure. Neither pyplot's state nor the user's style is touched.

    Parameters
    ----------
    chart : one from `ks.chart`, or from a study's `charts`

    Returns
    -------
    A figure with an axes for each panel, to change further or to save.

    Examples
    --------
    >>> errors = ks.layer("curve", [100, 400], [0.2, 0.1])
    >>> figure = ks.draw(ks.chart("error", "It falls.", errors, x_label="m", y_label="Error"))
    >>> figure.savefig("error.svg")
    """
    data = _complete(chart)
    groups = [rows for _, rows in data.groupby("panel", sort=False)] or [data]
    with theme():
        figure, axes, size = _grid(data, len(groups))
        panels = list(_panels(chart, data, groups, axes))
        styles = looks(data[~data["mark"].isin(["tile", "loop"])], chart.order)
        keys: list[tuple[str, str, Artist]] = []
        for panel in panels:
            keys += _paint(panel, styles)
        categories = paint_tiles(figure, panels, chart)
        for panel in panels:
            _frame(panel, size)
        _label(chart, panels, size)
        _legend(figure, categories | _keys(keys, list(styles)) | _meanings(data))
        _note_omissions(figure, panels)
    return figure


def _complete(chart: Chart) -> pd.DataFrame:
    """The data with every optional column, and "" for words not given."""
    data = chart.data.reset_index(drop=True).reindex(columns=["mark", *_WORDS, *_NUMBERS])
    for mark in set(data["mark"]) - set(MARKS):
        raise unknown("mark", mark, MARKS)
    for name in _WORDS:
        data[name] = data[name].astype(object).fillna("").map(text_of)
    everywhere = data[data["panel"] == ""]
    if len(everywhere) < len(data) and everywhere["mark"].isin(["hline", "vline", "vspan"]).all():
        named = data[data["panel"] != ""]
        copies = [everywhere.assign(panel=panel) for panel in named["panel"].unique()]
        return pd.concat([named, *copies], ignore_index=True)
    return data


def _grid(data: pd.DataFrame, count: int) -> tuple[Figure, list[Axes], tuple[float, float]]:
    """The figure, its axes, and about how many inches each has to draw in."""
    listed = data.loc[[isinstance(y, str) for y in data["y"]]]
    loops = data.loc[data["mark"] == "loop", "series"].nunique()
    longest = min(max(map(len, listed["y"]), default=0), LABEL_WIDTH)
    own_labels = listed.groupby("panel")["y"].agg(frozenset).nunique() > 1
    columns = min(count, 2 if count == 4 or loops or longest > 16 or own_labels else 3)
    rows = math.ceil(count / columns)
    width = SINGLE_WIDTH if count == 1 and not len(listed) else FULL_WIDTH
    height = (3.0, 2.5, 2.15)[columns - 1] + loops * LOOP_HEIGHT / 72
    if len(listed):
        lines = listed.groupby("panel")["y"].nunique().max()
        depth = 0.12 + 0.07 * max(listed.groupby(["panel", "y"])["series"].nunique().max(), 2)
        depth = max(depth, 0.15 * label_lines(listed["y"].unique()))
        height = float(np.clip(0.9 + lines * depth, 1.7, 9))
    figure = NotebookFigure((width, rows * height), layout="constrained")
    grid = figure.add_gridspec(rows, columns)
    axes = [figure.add_subplot(grid[place]) for place in range(count)]
    labels = longest / CHARACTERS_PER_INCH / (1 if own_labels else columns)
    return figure, axes, (width / columns - 0.5 - labels, height - 0.65)


def _panels(
    chart: Chart, data: pd.DataFrame, groups: list[pd.DataFrame], axes: list[Axes]
) -> Iterator[Panel]:
    shared = scale(data, "y", chart.log_y) if chart.share_y else None
    for ax, rows in zip(axes, groups, strict=True):
        x, y = scale(rows, "x", chart.log_x), shared or scale(rows, "y", chart.log_y)
        yield ax, rows, x, y


def _paint(panel: Panel, styles: dict[str, Look]) -> Iterator[tuple[str, str, Artist]]:
    ax, rows, x, y = panel
    dodged = rows[rows["mark"].isin(["points", "stem", "segment"])]
    crowded = dodged.drop_duplicates(["series", "x" if x.categories else "y"])
    overlap = crowded.duplicated("x" if x.categories else "y").any()
    lanes = [name for name in styles if overlap and name in set(dodged["series"])]
    for (series, mark), part in rows.groupby(["series", "mark"], sort=False):
        if mark not in PAINTERS:
            continue
        unnamed_guide = not series and mark in _GREY_UNLESS_NAMED
        layer = _layer(part, x, y, Look(GREY) if unnamed_guide else styles[series])
        if series in lanes and (x.categories or y.categories):
            shift = (lanes.index(series) - (len(lanes) - 1) / 2) * min(0.7 / len(lanes), 0.22)
            along = "x" if x.categories else "y"
            layer = replace(layer, **{along: getattr(layer, along) + shift})
        if unnamed_guide and mark in ("hline", "vline") and not part["meaning"].any():
            yield series, mark, paint_axis(ax, layer, vertical=mark == "vline")
            continue
        yield series, mark, PAINTERS[mark](ax, layer)


def _layer(rows: pd.DataFrame, x: Scale, y: Scale, look: Look) -> Layer:
    stems = (rows["mark"] == "stem").all()
    return Layer(
        x.positions(rows["x"]),
        y.positions(rows["y"]),
        y.ends(rows["low"]),
        y.ends(rows["high"]),
        x.ends(rows["x_low"]),
        x.ends(rows["x_high"]),
        x.ends(rows["value"].fillna(0.0)) if stems else np.empty(0),
        look,
    )


def _frame(panel: Panel, size: tuple[float, float]) -> None:
    """Scales come last, so that no painter pays for ticks that are then replaced."""
    ax, rows, x, y = panel
    ax.set_xlim(x.limits)
    ax.set_ylim(y.limits[::-1] if y.categories else y.limits)
    if x.log:
        ax.set_xscale("log")
    if y.log:
        ax.set_yscale("log")
    set_ticks(ax.xaxis, x, size[0])
    set_ticks(ax.yaxis, y, size[1])
    if (rows["mark"] == "loop").any():
        paint_loops(ax, rows[rows["mark"] == "loop"])
    # Ticks take their style when first made, which must be inside the theme.
    ax.xaxis.get_major_ticks()
    ax.yaxis.get_major_ticks()


def _label(chart: Chart, panels: list[Panel], size: tuple[float, float]) -> None:
    """Titles on all panels; an axis label only where the neighbour's does not serve."""
    across, up = (int((inches + 0.3) * CHARACTERS_PER_INCH) for inches in size)
    columns = panels[0][0].get_gridspec().ncols  # type: ignore[union-attr]
    x_labels = [max(rows["x_label"], default="") or chart.x_label for _, rows, _, _ in panels]
    y_labels = [max(rows["y_label"], default="") or chart.y_label for _, rows, _, _ in panels]
    for place, (ax, rows, _, y) in enumerate(panels):
        ax.set_title(literal(max(rows["panel"], default=""), across), y=1.0)
        if len(set(x_labels)) > 1 or place + columns >= len(panels):
            ax.set_xlabel(literal(x_labels[place], across))
        if place % columns == 0 or y_labels[place] != y_labels[place - 1]:
            ax.set_ylabel(literal(y_labels[place], up))
        neighbour = panels[place - 1][3]
        if place % columns and (y is neighbour or () != y.categories == neighbour.categories):
            ax.tick_params(labelleft=False)


def _keys(painted: list[tuple[str, str, Artist]], order: list[str]) -> dict[str, Artist]:
    best = sorted(painted, key=lambda key: MARKS.index(key[1]), reverse=True)
    artists = {series: artist for series, _, artist in best}
    return {series: artists[series] for series in order if series and series in artists}


def _meanings(data: pd.DataFrame) -> dict[str, Artist]:
    """A neutral key for each mark that has one meaning across the series."""
    explained = data[data["meaning"] != ""]
    pairs = explained[["meaning", "mark"]].drop_duplicates("meaning").itertuples(index=False)
    return {meaning: sample(mark) for meaning, mark in pairs}


def _legend(figure: Figure, keys: dict[str, Artist]) -> None:
    """Above the panels, where it can cover nothing; the figure grows to hold it."""
    if not keys:
        return
    room = figure.get_figwidth() * CHARACTERS_PER_INCH * 1.08
    labels = [literal(name, int(room) - 10) for name in keys]
    lengths = np.array([min(len(name), room - 10) + 7 for name in keys])
    fitting = (
        columns
        for columns in range(len(labels), 1, -1)
        if sum(part.max() for part in np.array_split(lengths, columns)) <= room
    )
    lines = math.ceil(len(labels) / next(fitting, 1))
    figure.legend(
        keys.values(),
        labels,
        loc="outside upper center",
        ncols=math.ceil(len(labels) / lines),
        frameon=False,
        columnspacing=1.4,
        handletextpad=0.5,
    )
    figure.set_figheight(figure.get_figheight() + 0.1 + 0.17 * lines)


def _note_omissions(figure: Figure, panels: list[Panel]) -> None:
    """Say so where a measurement has no place on the axes."""
    omitted = 0
    for _, rows, x, y in panels:
        given = rows[rows["mark"].isin(_MARKERS)].dropna(subset=["x", "y"])
        omitted += int(np.isnan(x.positions(given["x"]) + y.positions(given["y"])).sum())
    if omitted:
        note = f"Not drawn: {counted(omitted, 'point')} at infinity, or not positive on a log axis."
        figure.supxlabel(note, fontsize=7, color=GREY)
