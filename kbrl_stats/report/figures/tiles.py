"""Heat maps of numbers or of categories."""

from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from kbrl_stats.arrays import Floats
from kbrl_stats.diagnostics.findings import Chart
from kbrl_stats.diagnostics.numbers import text_of
from kbrl_stats.report.figures.scales import Scale, tile_edges
from kbrl_stats.report.figures.style import PALETTE, literal

Panel = tuple[Axes, pd.DataFrame, Scale, Scale]


def paint_tiles(figure: Figure, panels: list[Panel], chart: Chart) -> dict[str, Artist]:
    """Draw every panel's tiles, with colour bars for numbers; return the categories' keys."""
    tiled = [(ax, rows[rows["mark"] == "tile"], x, y) for ax, rows, x, y in panels]
    named: list[Panel] = []
    numeric: list[Panel] = []
    for panel in tiled:
        values = panel[1]["value"].dropna().unique()
        if len(values):
            (named if any(isinstance(v, str) for v in values) else numeric).append(panel)
    for group in [numeric] if _comparable(numeric) else [[panel] for panel in numeric]:
        colours = _colours(np.concatenate([_finite(panel) for panel in group]))
        meshes = [_mesh(panel, panel[1]["value"].to_numpy(float), colours) for panel in group]
        axes = [panel[0] for panel in group]
        bar = figure.colorbar(meshes[0], ax=axes, aspect=25, pad=0.02)
        bar.set_label(literal(chart.value_label, 34))
        bar.ax.tick_params(which="both", length=2, width=0.5)
        if not isinstance(colours["norm"], LogNorm):
            bar.locator = MaxNLocator(5, steps=[1, 2, 5, 10])
        bar.ax.spines["outline"].set_visible(False)
    return _paint_categories(named, chart.order)


def _paint_categories(panels: list[Panel], order: tuple[str, ...]) -> dict[str, Artist]:
    """Given an order, its categories take their series' colours and the others take greys."""
    columns = [rows["value"].map(text_of, na_action="ignore") for _, rows, _, _ in panels]
    present = {name for column in columns for name in column.dropna()}
    coloured = list(dict.fromkeys(order)) or sorted(present)
    others = sorted(present - set(coloured))
    palette = sns.color_palette("husl" if len(coloured) > len(PALETTE) else PALETTE, len(coloured))
    palette += [(shade,) * 3 for shade in np.linspace(0.92, 0.72, len(others))]
    names = coloured + others
    codes = {name: code for code, name in enumerate(names) if name in present}
    for panel, column in zip(panels, columns, strict=True):
        colours = {"cmap": ListedColormap(palette), "norm": Normalize(-0.5, len(names) - 0.5)}
        _mesh(panel, column.map(codes).to_numpy(float), colours)
    return {name: Patch(color=palette[code]) for name, code in codes.items()}


def _finite(panel: Panel) -> Floats:
    values = panel[1]["value"].to_numpy(float)
    return values[np.isfinite(values)]


def _comparable(panels: list[Panel]) -> bool:
    """Whether one colour scale leaves something to see in every panel."""
    values = [_finite(panel) for panel in panels]
    if not values or not all(map(len, values)):
        return False
    return bool(min(map(np.ptp, values)) >= np.ptp(np.concatenate(values)) / 8)


def _colours(values: Floats) -> dict[str, Any]:
    low, high = (values.min(), values.max()) if values.size else (0.0, 1.0)
    reach = max(-low, high)
    if min(-low, high) > reach / 20:
        return {"cmap": sns.color_palette("vlag", as_cmap=True), "norm": Normalize(-reach, reach)}
    norm = LogNorm(low, high) if 0 < 100 * low < high else Normalize(low, high)
    return {"cmap": sns.color_palette("mako_r", as_cmap=True), "norm": norm}


def _mesh(panel: Panel, values: Floats, colours: dict[str, Any]) -> Any:
    ax, rows, x, y = panel
    across, up = x.positions(rows["x"]), y.positions(rows["y"])
    kept = ~np.isnan(across + up)
    grid = np.full((len(y.values), len(x.values)), np.nan)
    grid[y.values.searchsorted(up[kept]), x.values.searchsorted(across[kept])] = values[kept]
    ax.grid(False)
    edges = tile_edges(x.values, x.log), tile_edges(y.values, y.log)
    return ax.pcolormesh(*edges, grid, rasterized=True, zorder=0.5, **colours)
