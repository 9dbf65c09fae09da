"""Builders of a `Chart`'s tidy data. Drawing it is the report's job."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from kbrl_stats.diagnostics.findings import Chart
from kbrl_stats.diagnostics.montecarlo import Estimate
from kbrl_stats.diagnostics.performance import covers

_MOST_PANELS = 9
_MOST_ROWS = 12
_MOST_ZIPPED = 100


def layer(mark: str, x: Any = np.nan, y: Any = np.nan, **columns: Any) -> pd.DataFrame:
    """The rows of one mark in a `chart`. Scalars are repeated, and pandas indexes are ignored.

    Parameters
    ----------
    mark : "points" or "curve" for measurements; "line", "dashed" or "dotted" for theory; "hline"
        or "vline" for a rule. `Chart` lists them all.
    x, y : the positions
    columns : `low` and `high` give an interval for y, `series` an entry in the legend, and `panel`
        the title of a facet. `meaning` names a line style that several series share.

    Returns
    -------
    A DataFrame with a row for each position, and the mark in the column "mark".

    Examples
    --------
    >>> ks.layer("curve", [100, 400], [0.2, 0.1], series="KBRL")
        mark    x    y series
    0  curve  100  0.2   KBRL
    1  curve  400  0.1   KBRL
    """
    given = {"x": x, "y": y, **columns}
    values = {name: np.asarray(v) if np.ndim(v) else v for name, v in given.items()}
    rows = max((len(v) for v in values.values() if np.ndim(v)), default=1)
    return pd.DataFrame({"mark": mark, **values}, index=range(rows))


def measured(
    x: Any, estimates: Estimate | Sequence[Estimate], mark: str = "curve", **columns: Any
) -> pd.DataFrame:
    """A layer of estimates with their 95% intervals."""
    parts = [estimates] if isinstance(estimates, Estimate) else estimates
    stacked = [np.array([part.estimate, *part.interval()]).reshape(3, -1) for part in parts]
    y, low, high = np.hstack([np.empty((3, 0)), *stacked])
    return layer(mark, x, y, low=low, high=high, **columns)


def chart(
    name: str, caption: str, *layers: pd.DataFrame, x_label: str, y_label: str, **options: Any
) -> Chart:
    """A figure as data, for the `charts` of an `Analysis` or a finding.

    Series and panels appear in the order first met. In a study, a chart with too many panels is
    continued in further figures.

    Parameters
    ----------
    name, caption : its key in `results.charts`, and the sentence under which it is shown
    layers : from `layer`
    options : `log_x`, `log_y`, `share_y`, and the other fields of `Chart`

    Returns
    -------
    A `Chart`, which is stored with the results and drawn by the report.

    Examples
    --------
    >>> errors = ks.layer("curve", [100, 400], [0.2, 0.1])
    >>> target = ks.layer("hline", y=0.15, series="target")
    >>> figure = ks.chart("error", "It falls.", errors, target, x_label="m", y_label="Error")
    >>> figure.data["mark"].tolist()
    ['curve', 'curve', 'hline']
    """
    filled = [rows for rows in layers if len(rows)] or [layer("points", [], [])]
    return Chart(name, caption, pd.concat(filled, ignore_index=True), x_label, y_label, **options)


def paged(whole: Chart) -> list[Chart]:
    """The chart, or as many as its panels and lollipops need, each later one with its number."""
    data = whole.data
    blank = pd.Series("", data.index)
    panels, rows = data.get("panel", blank), data.get("y", blank).where(data["mark"] == "stem")
    pages = [
        data[of_panels & of_rows]
        for of_panels in _shares(panels, _MOST_PANELS)
        for of_rows in _shares(rows, _MOST_ROWS)
    ]
    if len(pages) == 1:
        return [whole]
    # Every page gives a series the same colour.
    series = data.get("series", pd.Series([], dtype=object)).dropna().unique()
    order = whole.order or tuple(name for name in series if name != "")
    return [
        replace(
            whole,
            name=whole.name + (f"-continued-{number}" if number > 1 else ""),
            caption=f"{whole.caption} Part {number} of {len(pages)}.",
            data=page,
            order=whole.order if (data["mark"] == "tile").any() else order,
        )
        for number, page in enumerate(pages, 1)
    ]


def _shares(labels: pd.Series, most: int) -> list[pd.Series]:
    """Masks that each keep at most this many labels, and all that has none."""
    unlabelled = labels.isna() | (labels == "")
    distinct = np.array(labels[~unlabelled].unique(), dtype=object)
    parts = np.array_split(distinct, max(-(-len(distinct) // most), 1))
    return [unlabelled | labels.isin(part) for part in parts]


def nested_loop_chart(
    name: str, caption: str, table: pd.DataFrame, factors: Sequence[str], **options: Any
) -> Chart:
    """A nested-loop plot (Rücker & Schwarzer 2014): all scenarios in a row, a step per method.

    `table` has the `factors`, outermost first, `method`, `estimate`, `low` and `high`.
    """
    codes = np.column_stack([pd.factorize(table[f], use_na_sentinel=False)[0] for f in factors])
    _, first, place = np.unique(codes, axis=0, return_index=True, return_inverse=True)
    # The last scenario is repeated, so that its step has a width too.
    edges = np.arange(len(first) + 1)
    scenario = np.minimum(edges, len(first) - 1)
    layers = []
    for method, rows in table.set_axis(place.ravel()).groupby("method", sort=False):
        y, low, high = rows.reindex(scenario)[["estimate", "low", "high"]].to_numpy().T
        layers.append(layer("step", edges, y, low=low, high=high, series=method))
    for factor in factors:
        levels = table[factor].iloc[first[scenario]].astype(object)
        layers.append(layer("loop", edges, value=levels, series=factor))
    return chart(name, caption, *layers, x_label="Scenario", **options)


def lollipops(
    categories: Any, table: pd.DataFrame, target: float = 0.0, **columns: Any
) -> pd.DataFrame:
    """Stems from `target` to each row's `estimate`, with its interval from `low` to `high`."""
    ends = {"x_low": table["low"], "x_high": table["high"]}
    return layer("stem", table["estimate"], categories, value=target, **ends, **columns)


def zip_chart(
    name: str,
    caption: str,
    intervals: Mapping[str, tuple[ArrayLike, ArrayLike, ArrayLike]],
    *,
    level: float = 0.95,
) -> Chart:
    """A zip plot (Morris, White & Crowther 2019), with a panel for each (low, high, truth).

    Intervals are ranked by how far their centre is from the truth, in half-widths, so the colour
    changes at the coverage. At most 100 evenly spaced ranks are drawn.
    """
    layers = [
        rows.assign(panel=panel)
        for panel, (low, high, truth) in intervals.items()
        for rows in _zip_layers(np.subtract(low, truth), np.subtract(high, truth), level)
    ]
    return chart(
        name,
        caption,
        *layers,
        x_label="Interval minus the truth",
        y_label="Centile of |error| / half-width",
        share_y=True,
        order=("covers", "misses"),
    )


def _zip_layers(low: Any, high: Any, level: float) -> list[pd.DataFrame]:
    known = ~(np.isnan(low) | np.isnan(high))
    low, high = low[known], high[known]
    covering = covers(low, high, 0.0)
    with np.errstate(invalid="ignore", divide="ignore"):
        centres = (low + high) / 2
        miss = np.nan_to_num(np.abs(centres) / (high - low), nan=0.0)
    drawn = min(_MOST_ZIPPED, len(low))
    centiles = (np.arange(drawn) + 0.5) / max(drawn, 1)
    picked = np.lexsort((miss, ~covering))[(centiles * len(low)).astype(int)]
    ends = {"x_low": low[picked], "x_high": high[picked]}
    outcome = np.where(covering[picked], "covers", "misses")
    return [
        layer("segment", centres[picked], 100 * centiles, series=outcome, **ends),
        layer("vline", x=0.0),
        layer("hline", y=100 * level, series="nominal level"),
    ]
