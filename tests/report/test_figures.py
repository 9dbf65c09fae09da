from dataclasses import replace
from io import BytesIO
from itertools import pairwise
from xml.etree.ElementTree import fromstring

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.image import imread

from kbrl_stats.diagnostics.charts import chart, layer
from kbrl_stats.errors import InputError
from kbrl_stats.report.figures import draw
from kbrl_stats.report.figures.files import svg
from kbrl_stats.report.figures.layout import MARKS
from kbrl_stats.report.figures.style import PALETTE
from tests.report.examples import AWKWARD, XY, gallery, report

GALLERY = {one.name: one for one in gallery()}


def texts(figure):
    return [e.text for e in fromstring(svg(figure)).iter() if e.tag.endswith("}text")]


def test_the_gallery_has_every_mark():
    assert {mark for one in GALLERY.values() for mark in one.data["mark"]} == set(MARKS)


@pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
@pytest.mark.parametrize("name", GALLERY)
def test_a_figure_is_small_and_labelled_and_its_legend_covers_nothing(name):
    figure = draw(GALLERY[name])
    document = svg(figure)
    assert len(document) < 30_000
    assert GALLERY[name].x_label.encode() in document
    legend = figure.legends[0].get_window_extent()
    assert 0 <= legend.x0 < legend.x1 <= figure.bbox.x1
    assert not any(legend.overlaps(ax.get_window_extent()) for ax in figure.axes)


def test_points_are_drawn_where_the_data_say_with_tidy_log_ticks():
    ax = draw(GALLERY["rates"]).axes[0]
    (curve,) = (line for line in ax.lines if line.get_marker() == "s")
    np.testing.assert_allclose(curve.get_ydata(), curve.get_xdata() ** -0.5)
    assert [tick.get_text() for tick in ax.get_xticklabels()] == ["250", "1000", "4000", "16000"]


def test_a_log_axis_does_not_mix_full_numbers_with_powers_of_ten():
    curve = layer("curve", [488, 3907, 31253, 250_000], [4, 3, 2, 1])
    (ax,) = draw(chart("sizes", "", curve, log_x=True, **XY)).axes
    assert [tick.get_text() for tick in ax.get_xticklabels()][:3] == ["10³", "3×10³", "10⁴"]


def test_long_labels_of_rows_do_not_overlap():
    names = [f"“buy” at charge (kWh) = 3.7743{k}, price ($/MWh) = 17.0952" for k in range(9)]
    figure = draw(chart("rows", "", layer("stem", range(9), names, value=0.0), **XY))
    figure.draw_without_rendering()
    boxes = [label.get_window_extent() for label in figure.axes[0].get_yticklabels()]
    assert len(boxes) == 9
    assert not any(upper.overlaps(lower) for upper, lower in pairwise(boxes))


def test_an_unbounded_band_fills_the_panel_without_stretching_it():
    ax = draw(GALLERY["bands"]).axes[0]
    (low, high), heights = ax.get_ylim(), ax.collections[0].get_paths()[0].vertices[:, 1]
    assert heights.min() < low < high < heights.max()
    assert high - low < 2


def test_tiles_keep_their_places():
    mesh = draw(GALLERY["maps"]).axes[0].collections[0].get_array()
    assert (mesh[0, -1], mesh[-1, 0]) == (1, -1)


def test_what_a_log_axis_cannot_show_is_counted():
    figure = draw(chart("a", "", layer("curve", [1, 2, 3], [1, 0, np.inf]), log_y=True, **XY))
    assert any("2 points" in text for text in texts(figure))


@pytest.mark.parametrize(
    "rows", [layer("curve", [], []), layer("points", 1, np.nan), layer("line", 0, 0)]
)
def test_a_chart_with_nothing_to_show_still_draws(rows):
    assert "State" in texts(draw(chart("a", "", rows, log_x=True, **XY)))


def test_users_text_is_not_mathematics():
    (awkward,) = report(AWKWARD).sections[0].findings[0].charts
    assert "$a_b$" in texts(draw(replace(awkward, y_label="$a_b$")))


def test_global_state_neither_changes_nor_matters():
    plain, open_figures = svg(draw(GALLERY["qq"])), plt.get_fignums()
    with matplotlib.rc_context({"font.size": 30, "text.usetex": True}):
        assert svg(draw(GALLERY["qq"])) == plain
        assert matplotlib.rcParams["font.size"] == 30
    assert plt.get_fignums() == open_figures


def test_an_unknown_mark_is_named():
    with pytest.raises(InputError, match="Did you mean 'curve'"):
        draw(chart("a", "", layer("curves", 1, 1), **XY))


def test_categories_outside_the_order_are_grey():
    tiles = layer("tile", [0, 1], 0, value=["second", "uncertain"])
    legend = draw(chart("a", "", tiles, order=("first", "second"), **XY)).legends[0]
    second, uncertain = (key.get_facecolor()[:3] for key in legend.legend_handles)
    assert matplotlib.colors.to_hex(second) == PALETTE[1]
    assert len(set(uncertain)) == 1


def test_a_figure_gives_a_notebook_its_picture():
    picture = imread(BytesIO(draw(gallery()[1])._repr_png_()))
    assert picture.shape[1] > 500
    assert picture[..., :3].min() < 0.2


def test_the_legend_typesets_exponents_and_names_a_style_that_the_series_share():
    layers = [
        layer(mark, [1, 2], [1, 2], series=series, meaning=meaning)
        for series in ("b = m^(−1/6)", "$a^b$")
        for mark, meaning in (("curve", ""), ("dashed", "predicted"))
    ]
    (legend,) = draw(chart("c", "", *layers, x_label="x", y_label="y")).legends
    labels = [text.get_text() for text in legend.get_texts()]
    assert labels == ["b = m$^{−1/6}$", r"\$a^b\$", "predicted"]
    assert [key.get_linestyle() for key in legend.legend_handles] == ["-", "-", "--"]
