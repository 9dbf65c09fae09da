"""The folder that a fit's files go to. It takes the place of an earlier fit's, and no others."""

from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path

import numpy as np
import pandas as pd

from kbrl_stats.errors import InputError
from kbrl_stats.estimators.loading import load_fit
from kbrl_stats.report.folder import LISTING, Folder
from kbrl_stats.runner.files import exclusive

TITLE = "A policy from logged transitions"
FIT, PREDICTIONS, PAGE = FILES = ("fit.npz", "predictions.csv", "index.html")
_LATER = "predictions-decision-*.csv"


def predictions_file(t: int) -> str:
    return _LATER.replace("*", str(t + 1)) if t else PREDICTIONS


def check(folder: Path) -> list[Path]:
    """Refuse a folder where a fit would touch anything else; return the files it would replace."""
    if any(path.exists() and not path.is_dir() for path in (folder, *folder.parents)):
        raise InputError(f"{folder} cannot be a folder: a file is in its way. Choose another.")
    listing = (folder / LISTING).read_text("utf-8") if (folder / LISTING).exists() else ""
    listed = {line.partition("\t")[0] for line in listing.splitlines()}
    if _holds_a_study(folder) or not all(fnmatch(name, _LATER) for name in listed - {*FILES}):
        raise InputError(f"{folder} holds a study's results or report. Choose another folder.")
    names = [*FILES, *(path.name for path in folder.glob(_LATER))]
    Folder(folder, *(names[len(FILES) :] if _holds_an_unlisted_fit(folder) else names))
    return [folder / name for name in names]


@contextmanager
def writing(folder: Path) -> Iterator[Folder]:
    """The folder, checked and locked."""
    check(folder)
    with exclusive(folder):
        if _holds_an_unlisted_fit(folder):
            (folder / LISTING).write_text("".join(f"{name}\n" for name in FILES), "utf-8")
        with Folder(folder, *FILES) as files:
            yield files


def _holds_a_study(folder: Path) -> bool:
    manifest = folder / "manifest.json"
    return manifest.is_file() and b'"holds"' in manifest.read_bytes()


def _holds_an_unlisted_fit(folder: Path) -> bool:
    """Whether the three files are those of one fit by version 0.1, which kept no listing."""
    if (folder / LISTING).exists():
        return False
    try:
        if f"<title>{TITLE}</title>".encode() not in (folder / PAGE).read_bytes():
            return False
        fit, table = load_fit(folder / FIT), pd.read_csv(folder / PREDICTIONS, nrows=20)
        values = fit.value(table.iloc[:, : fit.data.dim].to_numpy())
        return np.allclose(values, table["value"], rtol=1e-6, atol=2 * fit.error_bound)
    except (OSError, ValueError, KeyError):
        return False
