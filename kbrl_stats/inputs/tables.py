"""Files as tables, with rows numbered as a spreadsheet would show them. Nothing is unpickled."""

import csv
import gzip
import io
import math
import zipfile
import zlib
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from kbrl_stats.errors import InputError
from kbrl_stats.inputs.names import USUAL, option, snake_case

LARGEST_FILE = 2_000_000_000  # bytes
MOST_COLUMNS = 10_000
_DELIMITERS = (",", ";", "\t", "|", " ")
_HEADER_WITHIN = 100  # rows
_OTHER_FORMATS = (
    *(".xlsx", ".xls", ".ods", ".json", ".jsonl", ".h5", ".hdf5", ".pkl", ".pickle", ".npy", ".pt"),
    *(".rdata", ".rda", ".rds", ".mat", ".dta", ".sav", ".sas7bdat", ".feather", ".arrow"),
    *(".sqlite", ".db", ".zip", ".bz2", ".xz", ".zst", ".tar"),
)
_UNREADABLE = (
    OSError,
    ValueError,
    LookupError,
    EOFError,
    csv.Error,
    zipfile.BadZipFile,
    zlib.error,
)


@dataclass
class RawTable:
    """Named columns, whose index is the row's number in the source; and rows left out so far."""

    frame: pd.DataFrame
    #: Words that follow a row's number in a message.
    counting: str = ""
    left_out: Counter[str] = field(default_factory=Counter)
    delimiter: str = ""

    def leave_out(self, rows: Any, reason: str) -> None:
        if rows.any():
            self.left_out[reason] += int(rows.sum())
            self.frame = self.frame[~np.asarray(rows)]


def read_table(source: Any, header_names: Collection[str], encoding: str) -> RawTable:
    """A DataFrame or a file. In text, the header is the row that holds one of `header_names`."""
    if isinstance(source, pd.DataFrame):
        table = _from_frame(source)
    elif isinstance(source, str | Path):
        try:
            table = _from_file(Path(source), header_names, encoding)
        except InputError:
            raise
        except _UNREADABLE as error:
            raise InputError(f"Cannot read {source}: {str(error).strip()}") from None
    else:
        raise InputError(f"Give a file's path or a DataFrame, not {type(source).__name__}.")
    table.leave_out(table.frame.isna().all(axis=1), "blank")
    if table.frame.empty:
        raise InputError("The table has no rows of data.")
    return table


def _from_frame(frame: pd.DataFrame) -> RawTable:
    _refuse_if_wide(frame.shape[1])
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    frame = frame.set_axis([str(name).strip() for name in frame.columns], axis=1)
    return RawTable(frame.reset_index(drop=True), " (counting from 0)")


def _from_file(path: Path, header_names: Collection[str], encoding: str) -> RawTable:
    suffix = path.suffix.lower()
    if suffix in _OTHER_FORMATS:
        raise InputError(
            f"{path.suffix} files are not supported: save {path.name} as CSV, Parquet or NPZ."
        )
    _refuse_if_large(path, path.stat().st_size)
    if suffix in (".parquet", ".pq"):
        return _from_frame(pd.read_parquet(path))
    if suffix == ".npz":
        return _from_arrays(path)
    content = _unzipped(path) if suffix == ".gz" else path.read_bytes()
    try:
        text = io.TextIOWrapper(io.BytesIO(content), encoding).read()
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path.name} is not {error.encoding} text (byte {error.start}). "
            f'If it is text, save it as "CSV UTF-8" or give its {option("encoding")}. '
            "Binary formats other than Parquet and NPZ are not supported."
        ) from None
    return _from_text(text, header_names)


def _unzipped(path: Path) -> bytes:
    # The size in a gzip file's trailer wraps at 4 GB, so count, keeping nothing.
    with gzip.open(path) as file:
        _refuse_if_large(path, file.seek(LARGEST_FILE + 1))
    return gzip.decompress(path.read_bytes())


def _refuse_if_large(path: Path, size: int) -> None:
    if size > LARGEST_FILE:
        raise InputError(f"{path.name} holds more than the limit of 2 GB. Save fewer rows.")


def _refuse_if_wide(columns: int) -> None:
    if columns > MOST_COLUMNS:
        raise InputError(
            f"The table has {columns:,} columns; the limit is {MOST_COLUMNS:,}. "
            "Save only those that the fit needs."
        )


def _from_arrays(path: Path) -> RawTable:
    with zipfile.ZipFile(path) as archive:
        _refuse_if_large(path, sum(member.file_size for member in archive.infolist()))
    with np.load(path, allow_pickle=False) as stored:
        arrays = {name: stored[name] for name in stored.files}
    arrays = {name: array for name, array in arrays.items() if array.ndim}
    rewards = next((a for name, a in arrays.items() if snake_case(name) in USUAL["rewards"]), None)
    unfilled = 0
    if rewards is not None and rewards.ndim == 2:
        steps, environments = rewards.shape
        filled = _filled_steps(arrays, steps)
        unfilled = (steps - filled) * environments
        arrays = {name: a[:filled] if len(a) == steps else a for name, a in arrays.items()}
        if environments > 1:
            arrays = _one_environment_after_another(arrays, (filled, environments))
    rows = Counter(map(len, arrays.values())).most_common(1)[0][0] if arrays else 0
    columns: dict[str, Any] = {}
    for name, array in _with_successors(arrays, rows).items():
        flat = array.reshape(len(array), math.prod(array.shape[1:]))
        _refuse_if_wide(len(columns) + flat.shape[1])
        names = [name] if flat.shape[1] == 1 else [f"{name}_{k}" for k in range(flat.shape[1])]
        columns.update(zip(names, flat.T, strict=True))
    table = _from_frame(pd.DataFrame(columns))
    table.left_out += Counter({"zeros at the end of the buffer": unfilled})
    return table


def _filled_steps(arrays: dict[str, Any], steps: int) -> int:
    """A replay buffer starts as zeros, and is often saved before it is full."""
    used = [
        np.flatnonzero(array.astype(bool).reshape(steps, -1).any(axis=1))
        for array in arrays.values()
        if len(array) == steps > 0
    ]
    return max((int(rows[-1]) + 1 for rows in used if len(rows)), default=steps)


def _one_environment_after_another(arrays: dict[str, Any], shape: tuple[int, ...]) -> Any:
    """Stable-Baselines' buffers are (steps, environments, ...)."""
    arrays = {**arrays, "episode": np.broadcast_to(np.arange(shape[1]), shape)}
    return {
        name: array.swapaxes(0, 1).reshape(-1, *array.shape[2:])
        for name, array in arrays.items()
        if array.shape[:2] == shape
    }


def _with_successors(arrays: dict[str, Any], rows: int) -> dict[str, Any]:
    """Minari keeps one more observation than actions in every episode."""
    flags = USUAL["terminated"] + USUAL["truncated"] + USUAL["done"]
    ends = np.zeros(rows, dtype=bool)
    for name, array in arrays.items():
        if snake_case(name) in flags and array.size == rows:
            ends |= array.ravel().astype(bool)
    position = np.arange(rows) + np.r_[0, ends[:-1].cumsum()]
    result = {}
    for name, array in arrays.items():
        if len(array) == rows:
            result[name] = array
        elif snake_case(name).startswith(("obs", "state")):
            if len(array) != position[-1] + 2:
                raise InputError(f"{name} has {len(array)} rows, but the other arrays {rows}.")
            result[name], result[f"next_{name}"] = array[position], array[position + 1]
    return result


def _from_text(text: str, header_names: Collection[str]) -> RawTable:
    delimiter, skipped, lines, header = _header(text, header_names)
    _refuse_if_wide(len(header))
    spare = len(header)  # a column past the header's, to see rows that are too long
    frame = pd.read_csv(
        io.BytesIO("".join(text.split("\n", lines)[lines:]).encode()),
        sep=delimiter,
        names=range(spare + 1),
        dtype=pd.ArrowDtype(pa.large_string()),  # no Python object is made for a cell
        keep_default_na=False,
        skip_blank_lines=False,
        skipinitialspace=True,
    )
    if not isinstance(frame.index, pd.RangeIndex):  # pandas made an index of surplus cells
        raise _too_long(skipped + 2, delimiter)
    # All columns end to end: a call for each would take seconds on a wide table.
    cells = pd.concat([column for _, column in frame.items()], ignore_index=True)
    cells = cells.astype("string[pyarrow]").str.strip()
    filled = (cells != "").to_numpy(bool, na_value=False).reshape(spare + 1, -1)
    if filled[spare].any():
        raise _too_long(skipped + 2 + int(filled[spare].argmax()), delimiter)
    repeats = (cells.isin(header).to_numpy(bool).reshape(filled.shape) & filled).sum(axis=0)
    texts, rows = cells.where(filled.ravel()).array, len(frame)
    columns = {k: texts[k * rows : (k + 1) * rows] for k in range(spare)}
    frame = pd.DataFrame(columns, index=frame.index + skipped + 2, copy=False)
    frame.columns = pd.Index(header)
    comments = frame.iloc[:, 0].str.startswith("#", na=False) & ~filled[1:].any(axis=0)
    table = RawTable(frame, delimiter=delimiter)
    table.leave_out(repeats > len(header) / 2, "repeated header")
    table.leave_out(comments[table.frame.index], "comment")
    return table


def _too_long(row: int, delimiter: str) -> InputError:
    return InputError(
        f"Row {row} has more cells than the header. A cell that holds {delimiter!r} needs quotes."
    )


def _header(text: str, header_names: Collection[str]) -> tuple[str, int, int, list[str]]:
    """The delimiter, the rows above the header, the lines up to its end, and its names."""
    start, found = text[:1_000_000], []
    for delimiter in _DELIMITERS:
        reader = csv.reader(io.StringIO(start), delimiter=delimiter, skipinitialspace=True)
        try:
            for above, row in enumerate(islice(reader, _HEADER_WITHIN)):
                names = [cell.strip() for cell in row]
                words = sum(name[:1].isalpha() for name in names)
                named = any(snake_case(name) in header_names for name in names)
                if named or words >= 2:
                    rank = (delimiter != " " and named, named, delimiter != " ", words, -above)
                    found.append((rank, (delimiter, above, reader.line_num, names)))
        except csv.Error:  # under a wrong delimiter, a quote may never close
            continue
    if not found:
        raise InputError(
            f"No header that names the columns is in the first {_HEADER_WITHIN} rows, "
            "separated by commas, semicolons or tabs."
        )
    return max(found)[1]
