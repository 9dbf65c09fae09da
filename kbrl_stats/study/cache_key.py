"""The name under which a cell's rows are stored: a digest of what the study says of them.

It holds one number for our own numerics, and no version of anything. Whether an upgrade was
harmless is found by replaying stored rows, in `resume`.
"""

import platform
import sys
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from kbrl_stats import __version__
from kbrl_stats.experiments.base import Experiment
from kbrl_stats.runner.fingerprint import Fingerprint, digest
from kbrl_stats.runner.origins import PACKAGE
from kbrl_stats.study.cells import CellEntry
from kbrl_stats.study.components import Component
from kbrl_stats.study.serialise import as_text, canonical, fields_of, plain

#: Raise it with any change to kbrl_stats that moves rows; test_golden_rows.py guards it.
NUMERICS = 6

#: A topic, such as "settings" or "estimator 'kbrl'", and the text of each of its entries.
Identity = dict[str, dict[str, str]]

_LIBRARIES = ("numpy", "scipy", "pandas", "statsmodels", "numba", "joblib", "pyarrow")
_LONGEST_TEXT = 60
#: The members of a kind that no replicate calls.
_ANALYSIS = frozenset({"analyse", "check", "claims", "design", "slack"})


class CacheKey:
    """A study's `identity` by name, its cells' keys, and its code's `modules` and `files`.

    `home` is the folder of the study's file, if it has one.
    """

    def __init__(
        self, seed: int, experiment: Experiment, entries: Sequence[CellEntry], home: Path | None
    ) -> None:
        self.modules: set[str] = set()
        self.files: set[str] = set()
        self._entries, self._home = entries, home
        self._known: dict[int, tuple[Any, str]] = {}
        settings = fields_of(experiment) or getattr(experiment, "__dict__", {})
        settings = {k: v for k, v in settings.items() if k not in experiment.analysis_only}
        kind = self._text(type(experiment), _ANALYSIS)
        self.identity: Identity = {
            "study": {"seed": str(seed), "the numerics of kbrl_stats": str(NUMERICS)},
            "settings": {"kind": kind, **self._texts(settings)},
        }
        self.modules |= Fingerprint(experiment).modules  # the analysis travels too
        used = dict.fromkeys(one for entry in entries for one in entry.components)
        self._one_problem = sum(one.what == "problem" for one in used) == 1
        for one in used:
            own = {"definition": self._text(one.source), **self._texts(one.arguments)}
            self.identity[self._topic(one)] = own
        for entry in entries:
            for axis, text in self._texts(entry.values).items():
                label = as_text(canonical(entry.cell.labels.get(axis)))
                self.identity.setdefault(f"{axis} = {label}", {"value": text})

    def cells(self, stage: str = "") -> list[str]:
        """Each cell's key. A `stage`, such as a pilot, has rows of its own."""
        shared = digest([stage, self.identity["study"], self.identity["settings"]])
        return [
            digest([shared, entry.data, self._of(entry.components), self._texts(entry.values)])
            for entry in self._entries
        ]

    def reference(self, entry: CellEntry) -> str:
        """The key of a cell's numerical reference. No replay checks one, so versions count."""
        problem = [one for one in entry.components if one.what == "problem"]
        axes = {axis: value for axis, value in entry.values.items() if axis.startswith("problem.")}
        return digest([self._of(problem), self._texts(axes), versions()])

    def _of(self, components: Sequence[Component]) -> list[Any]:
        return [(self._topic(one), self.identity[self._topic(one)]) for one in components]

    def _topic(self, one: Component) -> str:
        alone = one.what == "problem" and self._one_problem
        return "problem" if alone else f"{one.what} {one.label!r}"

    def _texts(self, values: Mapping[str, Any]) -> dict[str, str]:
        return {name: self._text(values[name]) for name in sorted(values)}

    def _text(self, value: Any, ignored: Collection[str] = ()) -> str:
        """Short data as it is; anything else by its name and a digest."""
        if id(value) in self._known:
            return self._known[id(value)][1]
        fingerprint = Fingerprint(value, ignored, self._home)
        self.modules |= fingerprint.modules
        self.files |= fingerprint.files
        if is_data(value):
            text = repr(value) if isinstance(value, str) else as_text(canonical(value), nested=True)
            text = text if len(text) <= _LONGEST_TEXT else f"#{digest(canonical(value))}"
        else:
            text = f"{as_text(value).partition('(')[0][:_LONGEST_TEXT]} #{fingerprint.digest}"
        self._known[id(value)] = value, text
        return text


def is_data(value: Any) -> bool:
    if isinstance(value, Mapping):
        return all(map(is_data, value.values()))
    if isinstance(value, list | tuple):
        return all(map(is_data, value))
    return value is None or (isinstance(value, str | int | float) and plain(value) is value)


def changes(old: Identity, new: Identity) -> list[str]:
    """What differs in the topics that both have. A component that comes or goes is no change."""
    return [
        _change(name if topic == "study" else f"{topic}: {name}", before, after)
        for topic in old
        if topic in new
        for name in old[topic] | new[topic]
        if (before := old[topic].get(name, "unset")) != (after := new[topic].get(name, "unset"))
    ]


def upgraded(old: Identity, new: Identity) -> Identity:
    """An identity from version 0.1.0 in today's terms. Its code is taken on trust, by name."""

    def text(topic: str, name: str) -> str:
        before, after = old[topic][name], new[topic].get(name, "")
        return after if before.partition(" #")[0] == after.partition(" #")[0] else before

    shared = {topic: {name: text(topic, name) for name in old[topic]} for topic in old.keys() & new}
    return shared | {"study": new["study"] | shared.get("study", {})}


def _change(subject: str, before: str, after: str) -> str:
    before, after = before.partition(" #")[0], after.partition(" #")[0]
    if before == after or before[:1] == after[:1] == "#":
        return f"{subject} changed (the code or data of {'it' if after[:1] == '#' else after})"
    return f"{subject} changed from {before} to {after}"


@cache
def versions() -> dict[str, str]:
    """What a run records of its software. `source` is a digest of ours, however it is installed."""
    files = {file.relative_to(PACKAGE).as_posix(): file for file in PACKAGE.rglob("*.py")}
    modules = sorted(name for name in files if not name.startswith("studies/"))
    return {
        "kbrl_stats": __version__,
        "Python": platform.python_version(),
        **{name: version(name) for name in _LIBRARIES},
        "platform": f"{platform.system()} {platform.machine()}",
        "source": digest([(name, files[name].read_text("utf-8")) for name in modules]),
    }


def worker_versions() -> dict[str, str]:
    """What a cluster's workers must have in common with the machine that runs the study."""
    shared = {name: versions()[name] for name in ("numpy", "scipy", "numba")}
    python = ".".join(map(str, sys.version_info[:2]))
    return {"Python": python, **shared, "kbrl_stats source": versions()["source"]}
