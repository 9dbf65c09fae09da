"""One cell's results for some replicates, gathered by column."""

import time
import traceback
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np

from kbrl_stats.errors import InputError

#: Half-open ranges of replicates, in order.
Spans = list[tuple[int, int]]

_NUMBERS = frozenset({float, bool, np.float64, np.int64, np.bool_})


class Seconds(float):
    """An output that is a time. It differs from run to run, so it is kept apart from the rows."""


def timed(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> tuple[Any, Seconds]:
    """What a call returns, and the CPU time that it took.

    In a kind of study, return the time among the outputs of `measure`. It is stored beside the
    rows, and `outcome.seconds(name)` gives its median.

    Parameters
    ----------
    function, *arguments, **keywords : the call to make

    Returns
    -------
    The function's result, and the time as `Seconds`.

    Examples
    --------
    >>> total, seconds = ks.timed(sum, range(5))
    >>> total, seconds < 1
    (10, True)
    """
    started = time.process_time()
    return function(*arguments, **keywords), Seconds(time.process_time() - started)


@dataclass(frozen=True)
class Event:
    """An error, which costs a replicate its rows, or a warning. `bad_input` is an InputError."""

    kind: str
    message: str
    traceback: str = field(default="", compare=False)
    bad_input: bool = field(default=False, compare=False)

    @classmethod
    def of(cls, error: BaseException) -> "Event":
        lines = traceback.format_exception(error, limit=-20)
        message = _escaped(f"{type(error).__name__}: {error}")
        return cls("error", message, _escaped("".join(lines)), isinstance(error, InputError))

    @classmethod
    def warning(cls, category: type, message: object) -> "Event":
        return cls("warning", _escaped(f"{category.__name__}: {message}"))


@dataclass
class Batch:
    """Rows with the same columns, `replicate` first. `done` includes replicates that failed.

    Each of the `timings` has a time for every replicate that is `done`.
    """

    done: Spans
    columns: dict[str, np.ndarray]
    events: dict[Event, list[int]]
    seconds: float
    timings: dict[str, list[float]] = field(default_factory=dict)

    @property
    def nbytes(self) -> int:
        return sum(column.nbytes for column in self.columns.values())


class Collector:
    """Gathers outputs into one batch per set of columns, so that chunking decides nothing."""

    def __init__(self) -> None:
        self._piles: dict[tuple[Any, ...], _Pile] = {}

    def add(self, replicate: int, row: "Row", events: Iterable[Event], seconds: float) -> None:
        form, values, length, timings = row
        key = form, tuple(timings)
        pile = self._piles.get(key) or self._piles.setdefault(key, _Pile())
        pile.replicates.append(replicate)
        pile.values.append(values)
        pile.lengths.append(length)
        pile.seconds += seconds
        for name, taken in timings.items():
            pile.timings.setdefault(name, []).append(round(taken, 6))
        for event in events:
            pile.events.setdefault(event, []).append(replicate)

    def batches(self) -> list[Batch]:
        return [pile.batch(form) for (form, _), pile in self._piles.items()]


#: Each output's name, whether it is a vector and whether it is text; the values; how many rows;
#: and the timings.
Row = tuple[tuple[tuple[str, bool, bool], ...], list[Any], int, dict[str, float]]
NO_ROW: Row = ((), [], 0, {})


def checked(outputs: Any) -> Row:
    """A replicate's outputs, copied and ready to collect. None counts as omitted."""
    if type(outputs) is not dict and not isinstance(outputs, Mapping):
        raise TypeError(f"measure must return a dict of outputs, not {type(outputs).__name__}.")
    form, values, timings = [], [], dict[str, float]()
    lengths: set[int] = set()
    for name, value in outputs.items():
        if type(name) is not str or name == "replicate" or not _is_storable(name):
            raise ValueError(f"An output needs a name, other than 'replicate'; not {name!r}.")
        if type(value) in _NUMBERS or (type(value) is int and value.bit_length() < 64):
            form.append((name, False, False))
            values.append(value)
        elif type(value) is Seconds:
            timings[name] = float(value)
        elif value is not None:
            array = _column(name, value)
            form.append((name, array.ndim == 1, array.dtype.kind == "U"))
            values.append(array)
            lengths.update(array.shape)
    if len(lengths) > 1:
        raise ValueError(f"Vector outputs must be equally long, not {sorted(lengths)}.")
    if not form:
        raise ValueError("measure returned no outputs.")
    return tuple(form), values, lengths.pop() if lengths else 1, timings


def spans_of(replicates: Any) -> Spans:
    """The ranges that increasing numbers fill."""
    runs = np.split(replicates, np.flatnonzero(np.diff(replicates) != 1) + 1)
    return [(int(run[0]), int(run[-1]) + 1) for run in runs if len(run)]


def gaps(done: Iterable[tuple[int, int]], total: int) -> Spans:
    """The ranges below `total` that `done` leaves out."""
    missing, reached = [], 0
    for start, stop in [*sorted(done), (total, total)]:
        if reached < min(start, total):
            missing.append((reached, min(start, total)))
        reached = max(reached, stop)
    return missing


@dataclass
class _Pile:
    replicates: list[int] = field(default_factory=list)
    values: list[list[Any]] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)
    events: dict[Event, list[int]] = field(default_factory=dict)
    seconds: float = 0.0
    timings: dict[str, list[float]] = field(default_factory=dict)

    def batch(self, form: tuple[Any, ...]) -> Batch:
        replicates, lengths = np.array(self.replicates, np.int64), np.array(self.lengths)
        columns = {"replicate": np.repeat(replicates, lengths)}
        for (name, vector, _), values in zip(form, zip(*self.values, strict=True), strict=True):
            columns[name] = np.concatenate(values) if vector else np.repeat(values, lengths)
        return Batch(spans_of(replicates), columns, self.events, self.seconds, self.timings)


def _column(name: str, value: Any) -> np.ndarray:
    """A copy of an output, in a type that Parquet holds."""
    array = np.array(value)
    if array.dtype.kind in "OT" and all(isinstance(item, str) for item in array.flat):
        array = np.array(array.tolist(), str)
    kind = array.dtype.kind
    numeric = kind in "biuf" or (kind == "O" and all(isinstance(x, Real) for x in array.flat))
    if array.ndim > 1 or not (numeric or kind == "U"):
        raise TypeError(
            f"The output {name!r} must be a number, a string or a vector of these, "
            f"not {array.dtype} of shape {array.shape}."
        )
    if kind == "U":
        if not _is_storable("".join(array.flat)):
            raise ValueError(f"The output {name!r} has a null or a character that is not Unicode.")
    elif np.ma.is_masked(value):
        return np.where(value.mask, np.nan, _as_float(name, array))
    elif kind == "O" or array.itemsize > 8:
        return _as_float(name, array)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())


def _as_float(name: str, array: np.ndarray) -> np.ndarray:
    try:
        with np.errstate(over="raise", under="ignore"):
            return array.astype(np.float64)
    except ArithmeticError:
        raise ValueError(
            f"The output {name!r} is too large for a 64-bit float. Return its logarithm."
        ) from None


def _is_storable(text: str) -> bool:
    return text.isprintable() or text == _escaped(text)


def _escaped(text: str) -> str:
    """With escapes for what no file of results can hold: nulls and lone surrogates."""
    return text.encode(errors="backslashreplace").decode().replace("\0", r"\x00")
