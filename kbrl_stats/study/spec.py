"""What a study asks for: its keys, the file that holds them, and the command that repeats it."""

import dataclasses
import math
import os
import re
import shlex
import sys
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np

import kbrl_stats
from kbrl_stats.arguments import Checked, Constraint, Count, Keys, Number, Text
from kbrl_stats.errors import InputError, unknown
from kbrl_stats.runner.origins import PACKAGE
from kbrl_stats.study.grid import MOST_REPLICATES
from kbrl_stats.study.precision import Precision
from kbrl_stats.study.serialise import as_text, fields_of, is_dataclass_instance, name_of

#: Inside the package once it is installed, and beside it in a clone.
BUILT_IN = PACKAGE / "studies" if (PACKAGE / "studies").is_dir() else PACKAGE.parent / "studies"
_LARGEST = 10e6  # bytes


def _tables(name: str, tables: Any, heading: str) -> Any:
    if not (isinstance(tables, list | tuple) and all(isinstance(one, Mapping) for one in tables)):
        raise InputError(f"{name} must be a list of tables: write [[{heading}]] before each.")
    return tables


@dataclass(frozen=True, kw_only=True, eq=False)
class Spec(Checked):
    """The keys of a study, which `Study` describes. Nothing is imported or built yet."""

    kind: Any
    seed: Annotated[int, Count(at_least=0)] = 0
    replicates: Annotated[int | None, Count(at_most=MOST_REPLICATES)] = None
    precision: Annotated[Any, Constraint(lambda _, given: Precision.of(given))] = None
    problem: Any = None
    estimator: Any = None
    grid: Keys = field(default_factory=dict)
    cases: Annotated[Sequence[Mapping[str, Any]], Constraint(_tables, heading="cases")] = ()
    settings: Keys = field(default_factory=dict)
    claims: Annotated[Sequence[Mapping[str, Any]], Constraint(_tables, heading="claim")] = ()
    search: Keys = field(default_factory=dict)
    title: Text = ""
    tolerated_failures: Annotated[float, Number(at_least=0, below=1)] = 0.0
    time_limit: Annotated[float | None, Number(above=0)] = None
    file: Annotated[Path | None, Constraint(lambda _, file: Path(file).resolve())] = None
    full: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.replicates is None) == (self.precision is None):
            raise InputError("A study needs either replicates or a precision, and not both.")

    @classmethod
    def from_toml(cls, path: str | os.PathLike[str], *, full: bool = False, **changes: Any) -> Self:
        """The study in a file, or the built-in one of that name; `changes` replace its keys."""
        file = _locate(Path(path))
        table = parse(file)
        try:
            table = _checked(table, full)
            study = cls(**_overridden(table, changes), file=file, full=full)
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
        if changes.keys() <= {"seed", "replicates"}:
            words = ["kbrl-stats", "run", _path(file), *["--full"] * full]
            for key in changes:
                if getattr(study, key) != table.get(key, getattr(cls, key)):
                    words += [f"--{key}", str(getattr(study, key))]
            vars(study)["command"] = shlex.join(words)
        return study

    @cached_property
    def name(self) -> str:
        return "study" if self.file is None else self.file.stem

    @property
    def folder(self) -> Path:
        """Where the study's own files are sought."""
        return Path.cwd() if self.file is None else self.file.parent

    @property
    def design(self) -> list[Any]:
        """The keys that may hold code."""
        return [self.kind, self.problem, self.estimator, self.grid, self.cases, self.settings]

    @property
    def names_files(self) -> bool:
        """Whether any code is given as "file.py:name"."""
        return ".py:" in as_text(self.design)

    @cached_property
    def command(self) -> str:
        """What reproduces the study: a shell command, a call in Python, or the user's script."""
        given = _arguments(self)
        if (file := given.pop("file", None)) and self.names_files:
            given["file"] = _path(file)
        try:
            return f"kbrl_stats.Study({_keywords(given)}).run()"
        except _OwnCode:
            main = sys.modules["__main__"]
            if hasattr(main, "__file__") and main.__spec__ is None:
                return shlex.join(["python", _path(Path(sys.argv[0]).resolve()), *sys.argv[1:]])
            return "# Run the notebook or program that defines this study: it has code of its own."


def built_in_studies(*, full: bool = True) -> dict[str, Path]:
    """The studies that `validate` runs, by name."""
    patterns = ["*.toml", "full/*.toml"] if full else ["*.toml"]
    files = [file for pattern in patterns for file in sorted(BUILT_IN.glob(pattern))]
    return {name_for_command(file): file for file in files}


def name_for_command(file: Path) -> str:
    """How a command names a study on any machine."""
    if file.is_relative_to(BUILT_IN):
        return file.relative_to(BUILT_IN).with_suffix("").as_posix()
    return file.name


def parse(file: Path) -> dict[str, Any]:
    try:
        if file.stat().st_size > _LARGEST:
            raise InputError(f"{file} is over {_LARGEST / 1e6:.0f} MB, so it is no study file.")
        text = file.read_text(encoding="utf-8-sig")
        return tomllib.loads(text)
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8 text, as TOML must be. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        place = re.search(r"at line (\d+)", str(error))
        # Escaped, since a no-break space or a curly quote looks like the right character.
        line = "" if place is None else ": " + ascii(text.split("\n")[int(place[1]) - 1][:200])
        raise InputError(f"{file} is not valid TOML: {error}{line}") from None


def _locate(path: Path) -> Path:
    if path.is_file():
        return path.resolve()
    known = {name_for_command(file): file for file in BUILT_IN.rglob("*.toml")}
    if path.as_posix() in known:
        return known[path.as_posix()]
    if path.suffix or path.is_dir():
        raise InputError(f"There is no study file {path}.")
    raise unknown("study", path.as_posix(), known)


def _checked(table: dict[str, Any], full: bool) -> dict[str, Any]:
    """A file's keys, with [full] applied or dropped."""
    keys = {f.name for f in dataclasses.fields(Spec)} - {"file"} | {"claim"}
    overrides = table.pop("full", {})
    if not isinstance(overrides, dict):
        raise InputError(f"full must be a table, not {overrides!r}.")
    for own in (own for own in (table, overrides) if "claim" in own):
        if "claims" in own:
            raise InputError("It has both claim and claims. Write [[claim]] before each.")
        own["claims"] = own.pop("claim")
    for key in (*table, *overrides):
        if key not in keys - {"full"}:
            raise unknown("key", key, keys)
    for section in ("problem", "estimator", "grid", "settings", "search"):
        inner = table.get(section)
        for key in ("kind", "replicates"):
            if key not in table and isinstance(inner, dict) and key in inner:
                raise InputError(f"{key} is under [{section}]. Move it above all tables.")
    if "kind" not in table:
        raise InputError("It needs a kind of study. `kbrl-stats list` shows them.")
    if not full:
        return table
    merged = _merged(table, overrides)
    return _overridden(table, {key: merged[key] for key in overrides})


def _overridden(table: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Replicates and a precision each take the other's place."""
    sizes = dict.fromkeys(("replicates", "precision"))
    return {**table, **(sizes if changes.keys() & sizes else {}), **changes}


def _merged(table: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(table)
    for key, value in overrides.items():
        both = isinstance(value, dict) and isinstance(table.get(key), dict)
        merged[key] = _merged(table[key], value) if both else value
    return merged


def _path(file: Path) -> str:
    if file.is_relative_to(Path.cwd()) and not file.is_relative_to(BUILT_IN):
        return file.relative_to(Path.cwd()).as_posix()
    return name_for_command(file)


class _OwnCode(Exception):
    """A value that no expression in our public names would make again."""


def _arguments(value: Any) -> dict[str, Any]:
    """The fields of a dataclass that are not at their defaults."""
    usual = {f.name: repr(f.default) for f in dataclasses.fields(value)}
    return {k: v for k, v in fields_of(value).items() if repr(v) not in (usual[k], "{}")}


def _keywords(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={_expression(value)}" for name, value in values.items())


def _expression(value: Any) -> str:
    if isinstance(value, np.generic | np.ndarray) and value.size <= 1000:
        value = value.tolist()
    if isinstance(value, Precision):
        value = _arguments(value)
    if isinstance(value, Mapping):
        return f"{{{', '.join(f'{key!r}: {_expression(item)}' for key, item in value.items())}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_expression, value))}]"
    if isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    if value is None or isinstance(value, str | int | float | range):
        return repr(value)
    public = getattr(kbrl_stats, name_of(value), None)
    if value is public:
        return f"kbrl_stats.{name_of(value)}"
    if type(value) is public and is_dataclass_instance(value):
        return f"kbrl_stats.{name_of(value)}({_keywords(_arguments(value))})"
    raise _OwnCode
