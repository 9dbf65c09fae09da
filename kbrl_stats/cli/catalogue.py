"""The commands that show what is built in, and start a study from it."""

from __future__ import annotations

import inspect
import json
import re
import shlex
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kbrl_stats.errors import InputError, unknown

_WIDTH = 100


def new(file: Path = Path("study.toml"), /, *, example: str = "starter") -> int:
    """Write a commented study file that runs.

    Parameters
    ----------
    file
        Where to write it; by default study.toml. Nothing is overwritten.
    example
        The example or built-in study to start from: see `kbrl-stats list studies`.
    """
    from kbrl_stats.study.spec import BUILT_IN, built_in_studies

    known = {path.stem: path for path in BUILT_IN.glob("examples/*.toml")} | built_in_studies()
    source = known.get(example.removeprefix("examples/"))
    if source is None:
        raise unknown("example", example, known)
    file = file if file.suffix else file.with_name(f"{file.name}.toml")
    text = source.read_text(encoding="utf-8")
    code = re.findall(r'^[^#\n]*"([\w-]+\.py):', text, re.MULTILINE)
    copies = {file: source} | {file.parent / name: source.parent / name for name in code}
    for target in copies:
        if target.exists():
            raise InputError(f"{target} exists already. Choose another name or folder.")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        for target, original in copies.items():
            target.write_bytes(original.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot write {error.filename}: {error.strerror}.") from None
    print(f"Wrote {', '.join(map(str, copies))}. Next: kbrl-stats run {shlex.quote(str(file))}")
    return 0


def show(what: str | None = None, /) -> int:
    """List what is built in, with its parameters.

    Parameters
    ----------
    what
        One of kinds, problems, estimators, kernels, studies and claims; or the name of a kind,
        a problem or an estimator, for its full description.
    """
    from kbrl_stats.estimators import ESTIMATORS
    from kbrl_stats.experiments import KINDS
    from kbrl_stats.problems import PROBLEMS

    registries = {"kinds": KINDS, "problems": PROBLEMS, "estimators": ESTIMATORS}
    others = {"kernels": _kernels, "studies": _studies, "claims": _claims}
    named = [(topic, found) for topic, found in registries.items() if what in found]
    for topic, registry in named:
        print(_entry(topic, str(what), registry[str(what)]), end="\n\n")
        print(inspect.getdoc(registry[str(what)]))
    topics = [topic for topic in (*registries, *others) if what in (None, topic)]
    if not named and not topics:
        names = [name for registry in registries.values() for name in registry]
        raise unknown("topic or name", what, [*registries, *others, *names])
    for topic in topics:
        print(topic.capitalize())
        entries = [_entry(topic, name, part) for name, part in registries.get(topic, {}).items()]
        print(*(entries or others[topic]()), sep="\n", end="\n\n")
    return 0


def _entry(topic: str, name: str, part: Any) -> str:
    from kbrl_stats.problems.base import TASK

    parameters = {
        key: parameter.default
        for key, parameter in inspect.signature(part).parameters.items()
        if topic != "estimators" or key not in (*TASK, "problem")  # a study gives it these
    }
    lines = [_line(name, (inspect.getdoc(part) or "").partition("\n")[0])]
    if parameters:
        lines.append(_details("settings" if topic == "kinds" else "parameters", parameters))
    if getattr(part, "axes", None):
        lines.append(_details("axes", part.axes))
    return "\n".join(lines)


def _details(heading: str, values: Mapping[str, Any]) -> str:
    from kbrl_stats.study.serialise import plain

    items = []
    for key, value in values.items():
        if value is inspect.Parameter.empty:
            items.append(f"{key} (required)")
        elif value is None or repr(value) == "<factory>":
            items.append(key)
        else:
            text = json.dumps(plain(value), separators=(",", "="), ensure_ascii=False)
            items.append(f"{key}={text}")
    return _wrapped(f"{heading}: {', '.join(items)}", " " * 6)


def _line(name: str, text: str) -> str:
    return _wrapped(f"{name}: {text}" if text else name, "  ")


def _wrapped(text: str, indent: str) -> str:
    return textwrap.fill(
        text, _WIDTH, initial_indent=indent, subsequent_indent=" " * 8, break_on_hyphens=False
    )


def _kernels() -> list[str]:
    from kbrl_stats.smoothing.kernels import KERNELS

    return [_line(", ".join(KERNELS), "")]


def _studies() -> list[str]:
    from kbrl_stats.study.spec import BUILT_IN, built_in_studies, name_for_command, parse

    files = [*built_in_studies().values(), *sorted(BUILT_IN.glob("examples/*.toml"))]
    return [_line(name_for_command(file), parse(file).get("title", "")) for file in files]


def _claims() -> list[str]:
    from kbrl_stats.experiments import KINDS

    titles = {claim.id: claim.title for kind in KINDS.values() for claim in kind.claims}
    return [_line(claim, title) for claim, title in titles.items()]
