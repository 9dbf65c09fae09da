"""Data frames and judgements as grids of rounded text."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import pandas as pd
from pandas.api.types import is_bool_dtype, is_float_dtype, is_numeric_dtype

from kbrl_stats.arguments import choice, count
from kbrl_stats.diagnostics.findings import Table
from kbrl_stats.diagnostics.numbers import rounded_to, text_of, with_error
from kbrl_stats.diagnostics.verdicts import JudgedCheck, Judgement
from kbrl_stats.errors import InputError
from kbrl_stats.report import wording
from kbrl_stats.report.blocks import Aside, Badge, Text, TextTable

_CHECK_HEADER = ("Quantity", "Estimate ± MCSE", "Interval", "Level", "Margin", "Check")
_CHECK_NUMERIC = (False, True, True, True, True, False)
_WORDS = {
    "l1": "L₁",
    "l2": "L₂",
    "mse": "MSE",
    "rmse": "RMSE",
    "se": "SE",
    "abs": "absolute",
}


def in_words(name: str) -> str:
    """The name of a column or a measure, for a reader.

    >>> in_words("l2_error"), in_words("problem.noise_law")
    ('L₂ error', 'problem noise law')
    """
    words = re.sub(r"^(problem|estimator)\.", r"\1_", name).split("_")
    return " ".join(_WORDS.get(word, word) for word in words)


def flat(data: pd.DataFrame) -> pd.DataFrame:
    """The frame with text for column names, and with a meaningful index as columns."""
    counting = data.index.names == [None] and is_numeric_dtype(data.index)
    data = data.reset_index(drop=counting or set(data.index.names) <= set(data.columns))
    if data.columns.nlevels == 1:
        return data.rename(columns=str)
    return data.set_axis([" ".join(map(str, name)).strip() for name in data.columns], axis=1)


def grid(
    data: pd.DataFrame,
    caption: str = "",
    *,
    limit: int | None = None,
    digits: Mapping[str, int] | None = None,
) -> TextTable:
    """A frame's first `limit` rows, each estimate joined with its Monte-Carlo error.

    `digits` fixes the decimal places of some columns.
    """
    shown = flat(data.iloc[:limit])
    errors, places = _error_columns(shown), digits or {}
    names = [name for name in shown.columns if name not in errors.values()]
    if len(shown) < len(data):
        caption = f"{caption} The first {len(shown)} of {len(data):,} rows.".strip()
    cells = (_cells(shown, name, errors, places.get(name)) for name in names)
    return TextTable(
        tuple(in_words(name) + " ± MCSE" * (name in errors) for name in names),
        tuple(zip(*cells, strict=True)),
        tuple(_numeric(shown[name]) for name in names),
        caption,
    )


def chosen_grid(
    table: Table,
    columns: Sequence[str] | Mapping[str, str] | None = None,
    digits: int | Mapping[str, int] | None = None,
) -> TextTable:
    """A whole table, with the columns, headings and decimal places that a user asks for."""
    data, constants = without_constants(table.data) if columns is None else (flat(table.data), "")
    errors = _error_columns(data)
    known = [name for name in data.columns if name not in errors.values()]
    asked = known if columns is None else [columns] if isinstance(columns, str) else columns
    names = list(dict.fromkeys(choice("column", name, known) for name in asked))
    if known and not names:
        raise InputError(f"Choose at least one column, of {', '.join(known)}.")
    if not isinstance(digits, Mapping):
        reals = [name for name in names if is_float_dtype(data[name])]
        digits = {} if digits is None else dict.fromkeys(reals, digits)
    numeric = [name for name in names if _numeric(data[name])]
    places = {
        choice("numeric column", name, numeric): count("digits", n, at_least=0, at_most=15)
        for name, n in digits.items()
    }
    kept = [*names, *(errors[name] for name in names if name in errors)]
    shown = grid(data[kept], f"{table.caption} {constants}".strip(), digits=places)
    if isinstance(columns, Mapping):
        return replace(shown, header=tuple(str(columns[name]) for name in names))
    return shown


def without_constants(data: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """A frame less its empty and constant labels, and a sentence that gives the latter."""
    data = flat(data)
    measured = {name for pair in _error_columns(data).items() for name in pair}
    labels = [name for name in data.columns if name not in measured]
    if len(data) < 4:  # so few rows can agree by chance, and have room for their labels
        labels = [name for name in labels if name == "estimator"]
    constant = [name for name in labels if data[name].astype(str).nunique(dropna=False) == 1]
    if len(constant) == len(data.columns):
        return data, ""
    values = {name: _labels(data[name])[0] for name in constant if data[name].notna().any()}
    # A label such as "x = 0.5" names itself.
    said = [text if " = " in text else f"{in_words(n)} = {text}" for n, text in values.items()]
    return data.drop(columns=constant), f"Throughout, {', '.join(said)}." if said else ""


def _numeric(column: pd.Series) -> bool:
    return is_numeric_dtype(column) and not is_bool_dtype(column)


def _error_columns(data: pd.DataFrame) -> dict[str, str]:
    numeric = [name for name in data.columns if _numeric(data[name])]
    pairs = [("estimate", "mcse"), *((name, f"{name}_mcse") for name in numeric)]
    return {value: error for value, error in pairs if value in numeric and error in numeric}


def _cells(data: pd.DataFrame, name: str, errors: dict[str, str], places: int | None) -> list[str]:
    if places is not None:
        numbers = data[[name, errors[name]] if name in errors else [name]].astype(float).to_numpy()
        return [" ± ".join(_fixed(x, places) for x in row) for row in numbers.tolist()]
    if name in errors:
        pairs = data[[name, errors[name]]].astype(float).to_numpy().tolist()
        return [with_error(value, error) for value, error in pairs]
    if name in ("low", "high") and "estimate" in errors and _numeric(data[name]):
        pairs = data[[name, errors["estimate"]]].astype(float).to_numpy().tolist()
        return [rounded_to(value, error) for value, error in pairs]
    return _labels(data[name])


def _labels(column: pd.Series) -> list[str]:
    texts = [text_of(value) for value in column]
    return list(map(in_words, texts)) if column.name == "measure" else texts


def _fixed(value: float, places: int) -> str:
    return f"{value:z.{places}f}".replace("-", "−") if math.isfinite(value) else text_of(value)


def verdict_grid(judgements: Sequence[Judgement]) -> TextTable:
    """A row per claim, with what was measured."""
    rows = tuple(
        ((j.claim.title, Aside(j.claim.id)), Badge(j.verdict), wording.gist(j)) for j in judgements
    )
    return TextTable(("Claim", "Verdict", "What was measured"), rows, (False, False, False))


def check_grid(checks: Sequence[JudgedCheck], caption: str, limit: int) -> TextTable:
    """A row per check. If not all fit, those that do not hold come first."""
    if len(checks) > limit:
        caption += f" {limit} of {len(checks):,} checks, any that do not hold first."
        checks = sorted(checks, key=lambda one: (one.status == "holds", one.status != "fails"))
    rows: list[tuple[Text, ...]] = [(*_check_cells(c), Badge(c.status)) for c in checks[:limit]]
    return TextTable(_CHECK_HEADER, tuple(rows), _CHECK_NUMERIC, caption)


def every_check_grid(judgements: Sequence[Judgement], caption: str) -> TextTable:
    """Every check of every claim and control, as plain text."""
    rows = tuple(
        (claim, control, *_check_cells(one), one.status)
        for claim, control, one in _every_check(judgements)
    )
    return TextTable(
        ("Claim", "Control", *_CHECK_HEADER), rows, (False, False, *_CHECK_NUMERIC), caption
    )


def check_frame(judgements: Sequence[Judgement]) -> pd.DataFrame:
    """Every check of every claim and control, unrounded."""
    return pd.DataFrame(
        {
            "claim": claim,
            "control": control,
            "quantity": one.check.quantity,
            "estimate": one.check.estimate,
            "mcse": one.check.se or 0.0,
            "low": one.shown[0],
            "high": one.shown[1],
            "level": one.level,
            "margin": wording.margin(one.check),
            "status": one.status,
        }
        for claim, control, one in _every_check(judgements)
    )


def _check_cells(one: JudgedCheck) -> tuple[str, ...]:
    return (
        one.check.quantity,
        wording.estimate(one.check),
        wording.interval(one),
        wording.level(one),
        wording.margin(one.check),
    )


def _every_check(judgements: Sequence[Judgement]) -> Iterator[tuple[str, str, JudgedCheck]]:
    """Each check with its claim's id and, if it is a control's, that control's name."""
    for judgement in judgements:
        controls = ((control.name, control.evidence) for control in judgement.controls)
        for control, evidence in [("", judgement.evidence), *controls]:
            yield from ((judgement.claim.id, control, one) for one in evidence.checks)
