"""Tables as booktabs LaTeX, whole and no wider than the text of a plain article.

A table that is too wide has its labels moved into headings over the rows that share them, and
its text wrapped. If it is still too wide, its columns continue in further parts below. Lengths are
in ems of the tables' 8-point type.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, zip_longest

from kbrl_stats.report.blocks import TextTable
from kbrl_stats.report.latex_text import LONGEST_WORD, SPACE, Piece, joined, pieces

_POINTS = 8
_TEXT_WIDTH = 344 / _POINTS  # an article has 345 points; one is left for rounding
_GAP = 1.0  # between columns
_READABLE, _NARROWEST = 13.0, 8.0  # of a column of long text
_ONE_PAGE = 48  # lines; a taller table breaks across pages
_CHUNK = 15  # rows, fewer than longtable sets at a time
_REMINDER = 40  # rows, after which their heading is repeated
_TALLEST_CELL = 20  # lines; since no row breaks across pages, a taller cell goes on in the next
_STYLE = rf"\fontsize{{{_POINTS}}}{{10}}\selectfont\setlength\tabcolsep{{{_GAP * _POINTS / 2:g}pt}}"
_SHRUNK_TO_FIT = r"\ifdim\wd0>\linewidth\resizebox{\linewidth}{!}{\usebox0}\else\usebox0\fi"
(_PLUS_MINUS,) = pieces("±")

Cell = Sequence[Piece]


@dataclass(frozen=True)
class _Column:
    header: Cell
    cells: Sequence[Cell]
    numeric: bool

    @cached_property
    def natural(self) -> float:
        """The width at which nothing wraps."""
        return max(map(_width, [self.header, *self.cells]))

    @cached_property
    def comfortable(self) -> float:
        """The width at which only the header and long text wrap."""
        return max(min(max(map(_width, self.cells), default=0), _READABLE), self.least)

    @cached_property
    def least(self) -> float:
        """The width at which no word or number is broken, and short text takes a few lines."""
        words = (_width([piece]) for cell in [self.header, *self.cells] for piece in cell)
        estimates = (_width(cell) for cell in self.cells if self.numeric and _PLUS_MINUS in cell)
        longest = min(max([*words, *estimates], default=0), LONGEST_WORD)
        return min(max(longest, min(self.natural / 4, _NARROWEST)), self.natural)


@dataclass(frozen=True)
class _Row:
    source: str
    lines: int


@dataclass(frozen=True)
class _Part:
    """Some of a table's columns, set."""

    columns: str
    header: Sequence[_Row]
    rows: Sequence[_Row]

    @property
    def head(self) -> list[str]:
        return [r"\toprule", *(row.source for row in self.header), r"\midrule"]

    @property
    def body(self) -> list[str]:
        return [*(row.source for row in self.rows), r"\bottomrule"]


def booktabs(grid: TextTable, label: str) -> str:
    """A table to \\input, with its caption and the label tab:`label`."""
    caption, *notes = _portions(pieces(grid.caption), _TEXT_WIDTH)
    title = f"\\caption{{{_source(caption)}}}\\label{{tab:{label}}}"
    parts = list(_parts(grid))
    height = sum(row.lines for part in parts for row in (*part.header, *part.rows))
    if height + 3 * len(parts) + 2 * _lines(caption, _TEXT_WIDTH) <= _ONE_PAGE:
        lines = [r"% Needs \usepackage{booktabs,graphicx}", r"\begin{table}", r"\centering\small"]
        lines += [title, _STYLE, *(line for part in parts for line in _tabular(part))]
        lines += [r"\end{table}"]
    else:
        # longtable forgets the room that floats take on its first page, which then overflows.
        lines = [r"% Needs \usepackage{booktabs,longtable}", r"\clearpage\begingroup", _STYLE]
        lines += [r"\setlength\LTcapwidth{\linewidth}", *_longtables(parts, title), r"\endgroup"]
    lines += [rf"\par{{\raggedright\small {_source(note)}\par}}" for note in notes]
    return "\n".join(lines) + "\n"


def _tabular(part: _Part) -> list[str]:
    """Shrunk only where the line is narrower than an article's, as in two columns."""
    start = [r"\par\medskip\sbox0{%", f"\\begin{{tabular}}{{{part.columns}}}"]
    return [*start, *part.head, *part.body, r"\end{tabular}}", _SHRUNK_TO_FIT]


def _longtables(parts: Sequence[_Part], title: str) -> Iterator[str]:
    for number, part in enumerate(parts):
        if number:  # every longtable takes a new number
            yield r"\addtocounter{table}{-1}"
            title = rf"\caption[]{{Further columns, part {number + 1} of {len(parts)}.}}"
        yield from (f"\\begin{{longtable}}{{{part.columns}}}", title + r" \\")
        if len(part.header) == 1:
            yield from (*part.head, r"\endfirsthead", *part.head, r"\endhead")
        else:  # too tall to repeat
            yield from (r"\endfirsthead", *part.head)
        yield from (*part.body, r"\end{longtable}")


def _parts(grid: TextTable) -> Iterator[_Part]:
    texts = [[str(cell) for cell in row] for row in grid.rows]
    columns = [
        _Column(pieces(name), [pieces(row[place]) for row in texts], numeric)
        for place, (name, numeric) in enumerate(zip(grid.header, grid.numeric, strict=True))
    ]
    lifted = 0
    while _room(c.comfortable for c in columns[lifted:]) < 0 and _heads_groups(texts, lifted + 1):
        lifted += 1
    headings = [_labels(grid.header[:lifted], row[:lifted]) for row in texts]
    for shown in _side_by_side(columns[lifted:]):
        yield _part(shown, headings)


def _labels(names: Sequence[str], texts: Sequence[str]) -> str:
    """A heading. Rows without a label get one too, or they would seem to share the one above."""
    given = [f"{name}: {text}" for name, text in zip(names, texts, strict=True) if text.strip()]
    return "; ".join(given or (f"no {name}" for name in names))


def _heads_groups(texts: Sequence[Sequence[str]], count: int) -> bool:
    """Whether the first `count` columns are labels that rows share, two or more on average."""
    groups = sum(1 for _ in groupby(row[:count] for row in texts))
    return 0 < 2 * groups <= len(texts) and count < len(texts[0])


def _side_by_side(columns: Sequence[_Column]) -> list[list[_Column]]:
    """Sets of columns that each fit. If there are several, each starts with the row's number."""
    if _room(column.least for column in columns) >= 0:
        return [list(columns)] if columns else []
    count = len(columns[0].cells)
    numbers = _Column(pieces("row"), [pieces(str(n + 1)) for n in range(count)], numeric=True)
    sets = [[numbers]]
    for column in columns:
        if _room(one.comfortable for one in [*sets[-1], column]) < 0:
            sets.append([numbers])
        sets[-1].append(column)
    return sets


def _room(widths: Iterable[float]) -> float:
    """What columns of these widths leave of the line."""
    return _TEXT_WIDTH + _GAP - sum(width + _GAP for width in widths)


def _widths(columns: Sequence[_Column]) -> list[float]:
    """The spare room goes to the columns in equal shares, up to what each can use."""
    widths = [column.least for column in columns]
    for goals in ([c.comfortable for c in columns], [c.natural for c in columns]):
        order = sorted(range(len(columns)), key=lambda place: goals[place] - widths[place])
        for done, place in enumerate(order):
            widths[place] = min(goals[place], widths[place] + _room(widths) / (len(order) - done))
    return widths


def _part(columns: Sequence[_Column], headings: Sequence[str]) -> _Part:
    widths = _widths(columns)
    whole = max(_TEXT_WIDTH - _room(widths), _TEXT_WIDTH / 2)

    def row(cells: Sequence[Cell], box: Callable[[Cell, float, bool], str]) -> Iterator[_Row]:
        for portions in zip_longest(*map(_portions, cells, widths), fillvalue=()):
            boxes = map(box, portions, widths, (column.numeric for column in columns))
            yield _Row(" & ".join(boxes) + r" \\", max(map(_lines, portions, widths)))

    rows: list[_Row] = []
    for heading, places in groupby(range(len(headings)), headings.__getitem__):
        for count, place in enumerate(places):
            if heading and count % _REMINDER == 0:
                rows += _heading(pieces(heading), len(columns), whole)
            rows += row([column.cells[place] for column in columns], _fitted)
    letters = "".join("r" if column.numeric else "l" for column in columns)
    # Boxes in the header fix the widths, which longtable would otherwise guess from its first rows.
    header = row([column.header for column in columns], _box if len(rows) > _CHUNK else _fitted)
    return _Part(f"@{{}}{letters}@{{}}", list(header), rows)


def _heading(text: Cell, span: int, width: float) -> Iterator[_Row]:
    for portion in _portions(text, width):
        box = _fitted(portion, width, right=False)
        source = rf"\addlinespace\multicolumn{{{span}}}{{@{{}}l@{{}}}}{{\slshape {box}}} \\*"
        yield _Row(source, _lines(portion, width) + 1)


def _fitted(cell: Cell, width: float, right: bool) -> str:
    return _source(cell) if _width(cell) <= width else _box(cell, width, right)


def _box(cell: Cell, width: float, right: bool) -> str:
    ragged = r"\raggedleft" if right else r"\raggedright"
    return rf"\parbox[t]{{{width * _POINTS:.2f}pt}}{{{ragged}\strut {_source(cell)}\strut}}"


def _portions(cell: Cell, width: float) -> list[Cell]:
    """The cell in portions of at most `_TALLEST_CELL` lines."""
    portions: list[list[Piece]] = [[]]
    for piece, line in zip(cell, _line_numbers(cell, width), strict=True):
        if line > len(portions) * _TALLEST_CELL:
            portions.append([])
        portions[-1].append(piece)
    return list(portions)


def _line_numbers(cell: Cell, width: float) -> Iterator[int]:
    """The line, counting from one, on which each piece ends."""
    line, used = 0, math.inf
    for piece in cell:
        used += piece.width
        if used > width + SPACE:  # a last space needs no room
            line, used = line + math.ceil(piece.width / (width + SPACE)), piece.width
        yield line


def _lines(cell: Cell, width: float) -> int:
    return max(_line_numbers(cell, width), default=1)


def _width(cell: Cell) -> float:
    return max(sum(piece.width for piece in cell) - SPACE, 0)


def _source(cell: Cell) -> str:
    return joined(cell).source.strip()
