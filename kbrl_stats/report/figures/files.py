"""Figures as the bytes of small, reproducible vector files."""

import re
import warnings
from io import BytesIO
from typing import Any

from matplotlib.figure import Figure

from kbrl_stats.diagnostics.findings import Chart
from kbrl_stats.report.figures.layout import draw
from kbrl_stats.report.figures.style import theme


def chart_svg(chart: Chart) -> bytes:
    """One worker's task when a report's figures are drawn in parallel."""
    return svg(draw(chart))


def chart_svg_and_pdf(chart: Chart) -> tuple[bytes, bytes]:
    figure = draw(chart)
    return svg(figure), pdf(figure)


def svg(figure: Figure) -> bytes:
    """SVG with live text, and with outlines rounded to a hundredth of a point."""
    document = _saved(figure, "svg", {"Date": None, "Creator": None, "Format": None, "Type": None})
    return re.sub(rb"<(path|use|text) [^>]*>", _rounded, document)


def pdf(figure: Figure) -> bytes:
    """PDF with its font embedded, as publishers ask."""
    return _saved(figure, "pdf", {"CreationDate": None})


def _rounded(tag: re.Match[bytes]) -> bytes:
    return re.sub(rb"(\.\d\d)\d+", rb"\1", tag[0])


def _saved(figure: Figure, kind: str, metadata: dict[str, Any]) -> bytes:
    file = BytesIO()
    with theme(), warnings.catch_warnings():
        # A viewer draws SVG text with its own fonts, so a glyph that ours lacks is no loss there.
        if kind == "svg":
            warnings.filterwarnings("ignore", "Glyph .* missing from")
        # Laying out costs more than drawing: do it once for all formats.
        if engine := figure.get_layout_engine():
            engine.execute(figure)
            figure.set_layout_engine(None)
        figure.savefig(file, format=kind, dpi=200, metadata=metadata)
    return file.getvalue()
