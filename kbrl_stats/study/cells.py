"""From a study's components and grid to its cells, with every mistake refused before any work."""

import copy
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from kbrl_stats.arguments import choice, count
from kbrl_stats.errors import InputError, unknown
from kbrl_stats.estimators.user_fit import offered
from kbrl_stats.experiments import KINDS
from kbrl_stats.experiments.base import Experiment
from kbrl_stats.experiments.cell import Cell, Episodes
from kbrl_stats.problems.base import TASK, Problem, task
from kbrl_stats.runner.fingerprint import Fingerprint
from kbrl_stats.study import grid
from kbrl_stats.study.components import Component, frozen
from kbrl_stats.study.grid import Bandwidth, Point
from kbrl_stats.study.serialise import as_label, as_text, canonical
from kbrl_stats.study.user_code import loaded

_PILOT_EPISODES, _PILOT_ROWS = 1000, 200_000
_LARGEST_LOG = Episodes(10**9, 10**6)._asdict()


@dataclass(frozen=True, eq=False)
class CellEntry:
    """A cell with the components and axis values that made it. Equal `data` means shared data."""

    cell: Cell
    components: tuple[Component, ...]
    values: Mapping[str, Any]
    data: Mapping[str, Any]
    replicates: int | None


class Builder:
    """Builds cells. Those with the same problem share one object, and so its solutions."""

    def __init__(
        self,
        experiment: Experiment,
        problems: Mapping[str, Component],
        estimators: Mapping[str, Component],
        folder: Path,
    ) -> None:
        self.experiment, self.folder = experiment, folder
        self.components = {"problem": problems, "estimator": estimators}
        self._problems: dict[str, Problem] = {}
        self._mean_lengths: dict[tuple[int, int], float] = {}
        # A kind that draws its own data, or has such axes of its own, is left to them.
        plain = "samples" in experiment.uses and type(experiment).draw is Experiment.draw
        own = any(axis in experiment.axes for axis in Episodes._fields)
        self._log_axes = Episodes._fields if plain and problems and not own else ()

    def entries(
        self, axes: Mapping[str, Any], cases: Sequence[Mapping[str, Any]]
    ) -> list[CellEntry]:
        if "replicates" in axes:
            raise InputError("replicates belongs at the top of the study, or in a case.")
        given = dict.fromkeys(axis for table in (axes, *cases) for axis in grid.flat(table))
        for axis in given:
            self._check_axis(axis)
        defaults = {what: list(found) for what, found in self.components.items() if found}
        found: dict[str, CellEntry] = {}
        for point in grid.points(axes, cases, {**self.experiment.axes, **defaults}):
            entry = self._entry(point)
            name = as_text(canonical(entry.cell.labels))
            # Cells are alike where an estimator ignores an axis.
            twin = found.setdefault(name, entry)
            if twin is not entry and _differ(twin.values, entry.values):
                raise InputError(f"Two different cells would both be called {name}.")
        entries = list(found.values())
        _fill_labels(entries)
        return entries

    def _check_axis(self, axis: str) -> None:
        what, dot, parameter = axis.partition(".")
        if dot and self.components.get(what):
            if not any(component.takes(parameter) for component in self.components[what].values()):
                next(iter(self.components[what].values())).require(parameter)
            if axis == "estimator.bandwidth":
                raise InputError("The axis 'estimator.bandwidth' is called 'bandwidth'.")
        elif axis not in self._plain_axes():
            owners = [
                f"{what}.{name}"
                for what, found in self.components.items()
                for component in found.values()
                for name in component.parameters
            ]
            if meant := [name for name in owners if name.endswith(f".{axis}")]:
                raise InputError(f"Unknown axis {axis!r}. Did you mean {meant[0]!r}?")
            raise unknown("axis", axis, {*self._plain_axes(), *owners} - {"estimator.bandwidth"})
        elif axis == "bandwidth" and axis not in self.experiment.axes:
            estimators = self.components["estimator"].values()
            if estimators and not any(map(_follows_bandwidth_axis, estimators)):
                raise InputError(
                    "No estimator would use the axis 'bandwidth': each has its own, "
                    "has no such parameter, or is a finished object and not a class."
                )

    def _plain_axes(self) -> set[str]:
        axes = {"replicates", *self.experiment.axes, *self.experiment.uses, *self._log_axes}
        return axes | {"bandwidth"} if axes & {"estimator", "samples"} else axes

    def _entry(self, point: Point) -> CellEntry:
        replicates = point.pop("replicates", None)
        log = self._log(point)
        if "samples" in self.experiment.uses and "samples" not in point and log is None:
            raise InputError("The grid needs samples: the transitions per action, such as [1000].")
        chosen = {
            what: found[choice(f"{what} label", point[what], found)]
            for what, found in self.components.items()
            if found
        }
        point = {axis: value for axis, value in point.items() if _applies(axis, chosen)}
        width = self._bandwidth(point, chosen.get("estimator"))
        values = loaded({**point, **({"bandwidth": width} if width else {})}, self.folder)
        values = values if width else {k: v for k, v in values.items() if k != "bandwidth"}
        labels = self._labels(point, values)
        data = {axis: label for axis, label in labels.items() if self._shapes_data(axis)}
        problem: Any = self._problem(chosen["problem"], values) if "problem" in chosen else None
        samples: Any = point.get("samples") if log is None else self._samples(problem, log)
        estimator = None
        if "estimator" in chosen:
            estimator = _estimator(chosen["estimator"], problem, values, width, samples)
            self.experiment.check_estimator(estimator, chosen["estimator"].label)
        cell = Cell(labels, problem, estimator, samples, width.schedule if width else None, log)
        return CellEntry(cell, tuple(chosen.values()), values, canonical(data), replicates)

    def _log(self, point: Point) -> Episodes | None:
        given = [axis for axis in self._log_axes if axis in point]
        if not given:
            return None
        if "samples" in point or len(given) < 2:
            raise InputError(
                "Give either samples, or both episodes and length, as in episodes = [25, 100] and "
                "length = 50."
            )
        point |= {axis: count(axis, point[axis], at_most=_LARGEST_LOG[axis]) for axis in given}
        return Episodes(*(point[axis] for axis in given))

    def _samples(self, problem: Problem, log: Episodes) -> int:
        """A log's expected transitions per action. Episodes may end early, so some are tried."""
        key = id(problem), log.length
        if key not in self._mean_lengths:
            tried = min(max(_PILOT_ROWS // log.length, 1), _PILOT_EPISODES)
            pilot = problem.episodes(tried, log.length, np.random.default_rng(0))
            self._mean_lengths[key] = len(pilot) / tried
        return max(1, round(log.episodes * self._mean_lengths[key] / problem.actions))

    def _bandwidth(self, point: Point, estimator: Component | None) -> Bandwidth | None:
        """The axis's value; or the estimator's own, which then takes the axis's place."""
        shown = point.get("bandwidth")
        if estimator is not None and not _follows_bandwidth_axis(estimator):
            shared = shown if "bandwidth" in self.experiment.axes else None
            shown = estimator.arguments.get("bandwidth", shared)
        return None if shown is None else grid.bandwidth(shown)

    def _labels(self, point: Point, values: Point) -> dict[str, Any]:
        labels = {}
        for axis, value in values.items():
            if isinstance(value, Bandwidth):
                labels[axis] = value.label
            elif axis in self.experiment.axes or isinstance(value, list | tuple):
                labels[axis] = frozen(value)
            elif axis != "problem" or len(self.components["problem"]) > 1:
                labels[axis] = as_label(point[axis])
        return labels

    def _shapes_data(self, axis: str) -> bool:
        shaping = ("samples", "problem", *self._log_axes)
        return axis in self.experiment.axes or axis.partition(".")[0] in shaping

    def _problem(self, component: Component, values: Point) -> Problem:
        key = Fingerprint([component.label, sorted(_under("problem", values).items())]).digest
        if key not in self._problems:
            built = component.build(_under("problem", values), {})
            if not isinstance(built, Problem):
                raise InputError(
                    f"The problem {component.label!r} is no Problem. Subclass kbrl_stats.Problem, "
                    'or give a step function to the problem "simulator".'
                )
            built.check_names()
            if built.averaged and not self.experiment.average_reward:
                able = ", ".join(name for name, kind in KINDS.items() if kind.average_reward)
                raise InputError(
                    f'This kind of study does not take criterion = "average". The kinds {able} '
                    "do, and so does your own if it sets average_reward = True."
                )
            # A function may return an object that has cached the solutions of older code.
            self._problems[key] = built if isinstance(component.source, type) else copy.copy(built)
        return self._problems[key]


def _follows_bandwidth_axis(estimator: Component) -> bool:
    return "bandwidth" in estimator.parameters and "bandwidth" not in estimator.arguments


def _differ(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    return len({Fingerprint(sorted(values.items())).digest for values in (first, second)}) > 1


def _applies(axis: str, chosen: Mapping[str, Component]) -> bool:
    what, dot, parameter = axis.partition(".")
    return not dot or what not in chosen or chosen[what].takes(parameter)


def _under(what: str, values: Mapping[str, Any]) -> dict[str, Any]:
    prefix = f"{what}."
    return {k.removeprefix(prefix): value for k, value in values.items() if k.startswith(prefix)}


def _estimator(
    component: Component,
    problem: Problem | None,
    values: Point,
    width: Bandwidth | None,
    samples: int | None,
) -> Any:
    told = {} if problem is None else _told(component, problem, _under("estimator", values))
    own = {name: told.get(name) for name in TASK if f"problem.{name}" in values}
    own = {
        k: v for k, v in own.items() if k in component.parameters and k not in component.arguments
    }
    own |= _under("estimator", values)
    if width is not None and component.takes("bandwidth"):
        own["bandwidth"] = width.at(samples or 1)
    estimator = component.build(own, told | {"problem": problem})
    for name in ("discount", "horizon") if problem is not None and component.is_object else ():
        if (its := offered(estimator, name)) not in (None, wanted := told.get(name)):
            message = f"The estimator {component.label!r} has {name} {its}, and its problem"
            warnings.warn(f"{message} {'none' if wanted is None else wanted}.", stacklevel=2)
    return estimator


def _told(component: Component, problem: Problem, axes: Mapping[str, Any]) -> dict[str, Any]:
    """The problem's task. An estimator with a discount of its own keeps to that criterion."""
    told, label, takes = task(problem), component.label, component.parameters

    def given(name: str) -> Any:
        own = offered(component.source, name) if component.is_object else None
        return {**component.arguments, **axes}.get(name, own)

    if given("criterion") == "average" and not problem.averaged:
        raise InputError(
            f'The estimator {label!r} has criterion "average", but its problem has not. Give it '
            "to the problem, which tells the estimator."
        )
    if problem.averaged and given("discount") is not None:
        del told["criterion"]
    elif problem.averaged and "discount" in takes and "criterion" not in takes:
        raise InputError(
            f'The estimator {label!r} does not take criterion = "average". Give it a discount of '
            "its own, near 1."
        )
    return told


def _fill_labels(entries: Sequence[CellEntry]) -> None:
    """Give every cell every axis, in one order: the value that its component took, or else None."""
    axes = dict.fromkeys(axis for entry in entries for axis in entry.cell.labels)
    for entry in entries:
        labels: Any = entry.cell.labels
        for axis in axes:
            what, dot, parameter = axis.partition(".")
            taken = getattr(getattr(entry.cell, what, None), parameter, None) if dot else None
            labels[axis] = labels.pop(axis, taken if isinstance(taken, str | int | float) else None)
