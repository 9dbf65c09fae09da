"""Cells as numbers, coordinates, categories, flags and labels. A missing cell is NaN or None."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pandas.api.types import is_bool_dtype, is_numeric_dtype, is_timedelta64_dtype

from kbrl_stats.arrays import Floats, Ints
from kbrl_stats.errors import InputError
from kbrl_stats.inputs.names import listed, option, snake_case
from kbrl_stats.inputs.tables import RawTable
from kbrl_stats.transitions import MOST_CATEGORIES

#: An expression in the columns' names, or a function of the table.
Formula = str | Callable[[pd.DataFrame], ArrayLike]

_ABSENT = ("", "na", "n/a", "#n/a", "nan", "<na>", "null", "none", "-")
_TRUE = ("true", "yes", "y", "t", "x", "wahr", "vrai", "verdadero", "vero", "ja", "oui")
_FALSE = ("false", "no", "n", "f", "falsch", "faux", "falso", "nein", "non")
_ARRAY = r"(?:[\w.]+\()?\[|\([^()]*,(?:\s|\)|-|\d*\.)|\(np\."
_DURATION = r"-?\d+ days?|\d+:\d\d:\d\d"
_WRAPPING = r",?\s*(?:dtype|device)=[^,)]*|[A-Za-z][\w.]*\(|[\[\]()]"
_FEW_LABELS = 20  # with more, labels that seldom repeat are not categories


def mentioned(formula: Formula, columns: Sequence[str]) -> list[str]:
    """The columns that a formula may use."""
    if not isinstance(formula, str):
        return list(columns)
    words = {snake_case(word.strip("`")) for word in re.findall(r"`[^`]*`|\w+", formula)}
    return [column for column in columns if snake_case(column) in words]


def _number(decimal: str) -> str:
    """The pattern of a number with this decimal mark, and the other one between thousands."""
    mark, group = re.escape(decimal), r"\." if decimal == "," else ","
    whole = rf"(?:[1-9]\d{{0,2}}(?:{group}\d{{3}})+|\d*)"
    return rf"[-+]?{whole}(?:{mark}\d*)?(?:[eE][-+]?\d+)?"


class Cells:
    """Reads a table's columns. `numeric` are those whose numbers settle the decimal mark."""

    def __init__(self, table: RawTable, numeric: Sequence[str], decimal: str | None) -> None:
        self._table, self._numeric, self._given = table, numeric, decimal
        self._positions: dict[str, Floats] = {}  # of the columns that hold categories

    def numbers(self, name: str) -> Floats:
        """(rows, k): one number a cell, the k coordinates of an array, or a category's position."""
        if name in self._positions:
            return self._positions[name][:, None]
        column = self._column(name)
        if column.dtype.kind == "c":
            raise self._wrong(name, column.notna(), "a real number")
        if is_numeric_dtype(column) or is_bool_dtype(column):
            return column.to_numpy(dtype=np.float64, na_value=np.nan)[:, None]
        first = column.loc[column.first_valid_index()] if column.notna().any() else ""
        if isinstance(first, list | tuple | np.ndarray):
            return self._stacked(name, [np.ravel(c) if np.ndim(c) else None for c in column])
        text = _text(column)
        if re.match(_ARRAY, str(first).strip()):
            return self._printed_arrays(name, text)
        return self._scalars(name, text)[:, None]

    def scalars(self, name: str) -> Floats:
        numbers = self.numbers(name)
        if numbers.shape[1] != 1:
            raise InputError(
                f"The column {name} holds arrays of {numbers.shape[1]} numbers, not 1."
            )
        return numbers[:, 0]

    def flags(self, name: str) -> Floats:
        """1 or 0. Where no cell says false, a blank one does."""
        codes, distinct = pd.factorize(self._unwrapped(name))
        words = [str(word).strip("[] ").casefold() for word in distinct]
        meanings = np.array([*map(_flag, words), np.nan])
        if (meanings[codes] < 0).any():
            raise self._wrong(name, meanings[codes] < 0, "true or false")
        return np.nan_to_num(meanings[codes]) if 0 not in meanings else meanings[codes]

    def labels(self, name: str) -> pd.Series:
        """Numbers if all are, else text in its commonest spelling, whatever the letter case."""
        return _labels(self._unwrapped(name))

    def holds_words(self, name: str) -> bool:
        """Whether a column is text of which none is a number, nor all a number with a unit."""
        column = self._column(name).dropna()
        first = next(iter(column), None)
        # A first cell that is a plain number settles it, without a pass over a long column.
        if not isinstance(first, str) or re.match(rf"{_ARRAY}|-?\d+(\.\d+)?$", first.strip()):
            return False
        bare = _bare(_text(column).drop_duplicates())
        bare = bare[~bare.str.lower().isin(_ABSENT)]
        starts = bare.str.match(r"[-+.,]*\d")
        numbers = starts & bare.str.fullmatch(f"(?:{_number('.')}|{_number(',')})")
        return not starts.all() and not numbers.any()

    def categories(self, *names: str) -> tuple[Any, ...]:
        """The sorted labels of some columns together. From now on, `numbers` gives positions."""
        cells = pd.concat(map(self._column, names), ignore_index=True)
        labels = _labels(cells)
        found = tuple(sorted(map(_whole, labels.dropna().unique().tolist()), key=_key))
        if len(found) > min(MOST_CATEGORIES, max(_FEW_LABELS, len(self._table.frame) / 2)):
            raise InputError(
                f"The state {names[0]} holds {len(found):,} labels, such as {found[0]!r}: "
                f"too many for categories, which must repeat and be at most {MOST_CATEGORIES}. "
                f"Merge the rare ones, write numbers, or leave it out of {option('states')}."
            )
        spellings = _text(cells)[labels.notna()].str.strip().groupby(labels).unique()
        for label, same in spellings.items():
            # As in the codes 1.1 and 1.10, or the genotypes AA, Aa and aa.
            if len(same) > 1 and (len(found) == 1 or isinstance(_whole(label), float)):
                raise InputError(
                    f"In the state {names[0]}, {listed(sorted(same))} would be read as one "
                    "category. If they differ, give them labels that differ in more than letter "
                    "case or zeros. If not, write them alike."
                )
        for name in names:
            self.take_as(name, found)
        return found

    def take_as(self, name: str, categories: Sequence[Any]) -> None:
        """From now on, `numbers` gives each cell's position among these labels."""
        codes, distinct = pd.factorize(self.labels(name))
        known = {_key(label): place for place, label in enumerate(categories)}
        known |= {_key(f"'{label}"): place for place, label in enumerate(categories)}  # as we write
        places = [known.get(_key(one), known.get(str(_whole(one)), -1)) for one in distinct]
        positions = np.array([*places, np.nan])[codes]
        if (positions < 0).any():
            raise self._wrong(name, positions < 0, f"one of {listed(list(map(str, categories)))}")
        self._positions[name] = positions

    def codes(self, name: str) -> Ints:
        """A number for each distinct cell, and -1 for a blank."""
        column = self._column(name)
        return pd.factorize(column.map(str, "ignore") if column.dtype == object else column)[0]

    def times(self, name: str) -> Floats:
        """Numbers, or dates and durations as seconds. 01/02/2024 is refused as unclear."""
        column = self._column(name)
        advice = f" If the file's rows are in order of time, give {option('steps', '')}."
        if not self.is_clock(name):
            try:
                times = self.scalars(name)
            except InputError as error:
                raise InputError(f"{error} Write dates like 2024-01-31.{advice}") from None
        elif is_timedelta64_dtype(column) or _text(column).str.match(_DURATION).any():
            times = pd.to_timedelta(_text(column), errors="coerce").dt.total_seconds().to_numpy()
        else:
            dates = pd.to_datetime(column, format="ISO8601", errors="coerce", utc=True)
            times = (dates - dates.min()).dt.total_seconds().to_numpy()
        if np.isnan(times).any():
            raise self._wrong(name, np.isnan(times), "a number or a date like 2024-01-31", advice)
        return times

    def is_clock(self, name: str) -> bool:
        """Whether the column holds dates or durations."""
        column = self._column(name)
        if is_numeric_dtype(column):
            return False
        return _text(column).str.contains(r"\d[-/:]|\d\.\d+\.|\d days?").any()

    def in_order(self, *names: str) -> bool:
        """Whether these columns stand from left to right."""
        places = [self._table.frame.columns.get_loc(name) for name in names]
        return bool((np.diff(places) > 0).all())

    def is_repeated(self, name: str) -> bool:
        return isinstance(self._table.frame[name], pd.DataFrame)

    def rewards(self, formula: Formula) -> Floats:
        """The value of a formula in every row."""
        columns = list(self._table.frame.columns)
        frame = pd.DataFrame({name: self._natural(name) for name in mentioned(formula, columns)})
        try:
            if isinstance(formula, str):
                aliases = {snake_case(name): frame[name] for name in frame}
                result = frame.eval(formula, engine="python", resolvers=[aliases])
            else:
                result = formula(frame)
            return np.full(len(self._table.frame), np.asarray(result, dtype=np.float64))
        except (SyntaxError, NameError, TypeError, ValueError, KeyError, AttributeError) as error:
            raise InputError(
                f"The reward {formula!r} cannot be computed: {error}. "
                f"The columns are: {listed(columns)}."
            ) from error

    def shown(self, name: str, row: int) -> str:
        cell = self._column(name).iloc[row]
        return "empty" if pd.isna(cell) is True else repr(str(cell)[:60])

    def _natural(self, name: str) -> Any:
        """For a formula: numbers if the column starts with one, else its labels."""
        labels = self.labels(name)
        start = str(next(iter(labels.dropna()), ""))
        if is_bool_dtype(labels) or start.casefold() in ("true", "false"):
            return self.flags(name)
        numeric = re.fullmatch(r"[-−+$€£¥]*[\d.,][\d.,'’\s]*(?:[eE][-+]?\d+)?[%$€£¥]?", start)
        return self.scalars(name) if numeric else labels.to_numpy()

    def place(self, rows: Any) -> str:
        """The first of these rows, as the user would find it."""
        return f"row {self._table.frame.index[np.argmax(rows)]}{self._table.counting}"

    def _column(self, name: str) -> pd.Series:
        column = self._table.frame[name]
        if isinstance(column, pd.DataFrame):
            raise InputError(f"Two columns are called {name}: rename one.")
        return column.astype(object) if isinstance(column.dtype, pd.CategoricalDtype) else column

    def _unwrapped(self, name: str) -> pd.Series:
        column = self._column(name)
        if column.dtype != object:
            return column
        return column.map(lambda c: np.ravel(c)[0] if np.shape(c) == (1,) else c).infer_objects()

    def _wrong(self, name: str, rows: Any, wanted: str, advice: str = "") -> InputError:
        shown = self.shown(name, int(np.argmax(rows)))
        return InputError(f"In {self.place(rows)}, {name} is {shown}, not {wanted}.{advice}")

    def _scalars(self, name: str, text: pd.Series) -> Floats:
        if self._decimal == ".":
            try:
                return text.astype("float64[pyarrow]").to_numpy(np.float64, na_value=np.nan)
            except ValueError:
                pass  # not all plain numbers
        bare = _bare(text)
        absent = bare.isna() | bare.str.lower().isin(_ABSENT)
        valid = bare.str.fullmatch(_number(self._decimal)) & bare.str.contains(r"^[-+.,]*\d")
        wrong = ~(absent | valid).to_numpy(dtype=bool, na_value=False)
        if wrong.any() and not re.search(r"\d[.,]|[.,]\d", bare.iloc[wrong.argmax()]):
            raise self._wrong(name, wrong, "a number")
        if wrong.any():
            raise self._wrong(name, wrong, f"a number with {self._decimal!r} as its decimal mark")
        group = "." if self._decimal == "," else ","
        digits = bare.mask(absent).str.replace(group, "").str.replace(",", ".")
        values = digits.astype("float64[pyarrow]").to_numpy(np.float64, na_value=np.nan)
        return np.where(text.str.endswith("%").fillna(False), values / 100, values)

    @cached_property
    def _decimal(self) -> str:
        """The mark that the numbers themselves show; "1,234" alone shows none."""
        if self._given is not None:
            return self._given
        names = [n for n in self._numeric if n not in self._positions and not self.holds_words(n)]
        columns = {name: self._column(name) for name in names}
        texts = {n: _text(column) for n, column in columns.items() if not is_numeric_dtype(column)}
        if not any(text.str.contains(",", regex=False).any() for text in texts.values()):
            if self._table.delimiter == ";":
                self._refuse_unclear_points(texts)
            return "."
        point, comma, unclear = 0, 0, None
        for name, bare in ((name, _bare(text)) for name, text in texts.items()):
            as_point, as_comma = (bare.str.fullmatch(_number(m)).fillna(False) for m in ".,")
            point += (as_point & ~as_comma).sum()
            comma += (as_comma & ~as_point).sum()
            either = as_point & as_comma & bare.str.contains(",", regex=False).fillna(False)
            unclear = unclear or ((name, either) if either.any() else None)
        if unclear and not (point or comma):
            raise self._wrong(*unclear, "a clear number", _either_mark("comma"))
        return "," if comma > point else "."

    def _refuse_unclear_points(self, texts: dict[str, pd.Series]) -> None:
        """Spreadsheets that put semicolons between cells mostly write 1200 as 1.200."""
        bare = {name: _bare(text).fillna("") for name, text in texts.items()}
        dotted = {name: text.str.contains(".", regex=False) for name, text in bare.items()}
        if all(bare[name][rows].str.fullmatch(_number(",")).all() for name, rows in dotted.items()):
            for name, rows in dotted.items():
                if rows.any():
                    raise self._wrong(name, rows, "a clear number", _either_mark("point"))

    def _printed_arrays(self, name: str, text: pd.Series) -> Floats:
        inner = text.str.replace("−", "-").str.replace(_WRAPPING, " ", regex=True)
        mixed = inner.str.contains(r"\d,\d") & inner.str.contains(r"\d;|\d\s+[-\d]")
        if mixed.any():
            raise self._wrong(name, mixed.fillna(False), "an array with decimal points")
        cells: list[Floats | None] = []
        for row, cell in enumerate(inner.str.replace(r"[,;]", " ", regex=True).fillna("")):
            try:
                absent = cell.strip().lower() in _ABSENT
                cells.append(None if absent else np.array(cell.split(), dtype=np.float64))
            except ValueError:
                raise self._wrong(
                    name, np.arange(len(text)) == row, "an array of numbers"
                ) from None
        return self._stacked(name, cells)

    def _stacked(self, name: str, cells: list[Any]) -> Floats:
        size = next((len(cell) for cell in cells if cell is not None), 0)
        if not size:
            raise self._wrong(name, self._column(name).notna(), "an array of numbers")
        ragged = np.array([cell is not None and len(cell) != size for cell in cells])
        if ragged.any():
            raise self._wrong(name, ragged, f"{size} numbers like the first")
        absent = np.full(size, np.nan)
        return np.array([absent if cell is None else cell for cell in cells], dtype=np.float64)


def _either_mark(mark: str) -> str:
    return f" Its {mark} may mark decimals or thousands: say which with {option('decimal')}."


def _text(column: pd.Series) -> pd.Series:
    return column.astype("string[pyarrow]").str.strip()


def _bare(text: pd.Series) -> pd.Series:
    """Without currency and per cent signs, or spaces and apostrophes between thousands."""
    spaces = " \u00a0\u202f"
    signs = text.str.replace("−", "-").str.replace(f"[{spaces}]*[$€£¥%][{spaces}]*", "", regex=True)
    grouped = signs.str.fullmatch(rf"[-+]?\d{{1,3}}(?:[{spaces}'’]\d{{3}})+(?:[.,]\d*)?")
    return signs.mask(grouped.fillna(False), signs.str.replace(f"[{spaces}'’]", "", regex=True))


def _labels(column: pd.Series) -> pd.Series:
    if is_numeric_dtype(column) or is_bool_dtype(column):
        return column
    codes, distinct = pd.factorize(column.astype("string").str.strip())
    spellings = _one_spelling(list(distinct), np.bincount(codes[codes >= 0]))
    return pd.Series(spellings).reindex(codes).set_axis(column.index)


def _flag(word: str) -> float:
    if word in _TRUE or re.fullmatch(r"1([.,]0*)?", word):
        return 1
    if word in _FALSE or re.fullmatch(r"0([.,]0*)?", word):
        return 0
    return np.nan if word in _ABSENT else -1


def _one_spelling(labels: list[str], counts: Any) -> list[Any]:
    # "none" can be an action; these cannot.
    present = {label for label in labels if label.casefold() not in ("", "nan", "n/a", "#n/a")}
    bare = {label: label.strip("[] ").replace("−", "-") for label in present}
    numeric = {label for label in present if re.fullmatch(r"[-+]?\d+([.,]\d*)?", bare[label])}
    # Beside "1", the label "1,000" is another one.
    grouped = any(re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", bare[label]) for label in numeric)
    unclear = grouped and any(bare[label].isdigit() for label in numeric)
    if numeric and not unclear and all(label.casefold() in _ABSENT for label in present - numeric):
        return [_as_number(bare[label]) if label in numeric else None for label in labels]
    commonest: dict[str, str] = {}
    for position in np.argsort(-counts, kind="stable"):
        commonest.setdefault(_gist(labels[position]), labels[position])
    return [commonest[_gist(label)] if label in present else None for label in labels]


def _gist(label: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", label).casefold().split()).removesuffix(".")


def _whole(label: Any) -> Any:
    """A blank cell makes a column of whole numbers into floats."""
    return int(label) if isinstance(label, float) and label.is_integer() else label


def _key(label: Any) -> Any:
    return _gist(label) if isinstance(label, str) else label


def _as_number(text: str) -> int | float:
    whole, _, fraction = text.replace(",", ".").partition(".")
    return float(f"{whole}.{fraction}") if fraction.strip("0") else int(whole)
