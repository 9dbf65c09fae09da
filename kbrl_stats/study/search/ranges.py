"""A study's [search] table: each axis's range, checked against the study before any work."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from kbrl_stats.arguments import number
from kbrl_stats.errors import InputError
from kbrl_stats.study.grid import Point, flat
from kbrl_stats.study.resolve import ResolvedStudy, resolve
from kbrl_stats.study.serialise import as_text
from kbrl_stats.study.spec import Spec

MOST_AXES = 20
_DIGITS = 3  # of a range's width or, on a log scale, of the value


@dataclass(frozen=True)
class AxisRange:
    """The numbers from `low` to `high`; evenly in their logarithm, if they span a decade."""

    low: float
    high: float
    whole: bool = False

    @property
    def is_log(self) -> bool:
        return 0 < 10 * self.low <= self.high

    def at(self, share: float) -> float:
        """The value this far from one end (0) to the other (1), rounded so that it reads well."""
        low, high = self.low, self.high
        if self.whole:  # each end gets as large a share as its neighbour
            low, high = low - 0.5, high + 0.5
        value = low * (high / low) ** share if self.is_log else low + (high - low) * share
        if self.whole:
            return int(min(max(round(value), self.low), self.high))
        if share in (0, 1):
            return self.high if share else self.low
        digits = _DIGITS - math.floor(math.log10(value if self.is_log else high - low))
        return min(max(round(value, digits), low), high)

    def __str__(self) -> str:
        ends = f"from {self.at(0):,} to {self.at(1):,}"
        return ends + self.whole * " in whole numbers" + self.is_log * " on a log scale"


@dataclass(frozen=True)
class Choices:
    """Values that are no numbers, such as the names of kernels."""

    values: tuple[Any, ...]

    def at(self, share: float) -> Any:
        return self.values[min(int(share * len(self.values)), len(self.values) - 1)]

    def __str__(self) -> str:
        return f"among {', '.join(map(as_text, self.values))}"


Ranges = dict[str, AxisRange | Choices]


def study_at(spec: Spec, point: Point) -> ResolvedStudy:
    """The study with each searched axis at one value."""
    grid = flat(spec.grid) | {axis: [value] for axis, value in point.items()}
    return resolve(dataclasses.replace(spec, grid=grid))


def ranges_of(spec: Spec) -> tuple[Ranges, list[ResolvedStudy]]:
    """The ranges, and the study at their low ends and with each axis in turn at its others."""
    given = flat(spec.search)
    if not given:
        raise InputError(
            "It has nothing to search. Add a [search] table with the range of each axis, as in "
            '"problem.noise" = [0.1, 2.0].'
        )
    if len(given) > MOST_AXES:
        raise InputError(f"[search] has {len(given)} axes, and the limit is {MOST_AXES}.")
    for axis in given.keys() & {axis for case in spec.cases for axis in flat(case)}:
        raise InputError(f"{axis} is both in [search] and in [[cases]]. Take it out of one.")
    ranges = {axis: _range(axis, ends) for axis, ends in given.items()}
    lows = {axis: values[0] for axis, values in given.items()}
    lowest = _checked(spec, lows)
    for axis, own in ranges.items():
        if isinstance(own, AxisRange) and _is_whole(axis, given[axis], lowest, lows):
            ranges[axis] = dataclasses.replace(own, whole=True)
    ends = (lows | {axis: value} for axis, values in given.items() for value in values[1:])
    return ranges, [lowest, *(_checked(spec, point) for point in ends)]


def _range(axis: str, given: Any) -> AxisRange | Choices:
    listed = given if isinstance(given, list | tuple) else ()
    if len(listed) > 1 and all(isinstance(value, str | bool) for value in listed):
        return Choices(tuple(listed))
    if len(listed) != 2:
        raise InputError(
            f"In [search], {axis} must be a range [low, high] or a list of names, not {given!r}. "
            "Values that are not searched belong in [grid]."
        )
    low, high = (number(f"In [search], each end of {axis}", end) for end in listed)
    if not 0 < high - low < math.inf:
        raise InputError(f"In [search], {axis} needs its low end below its high one: {given!r}.")
    return AxisRange(low, high)


def _checked(spec: Spec, point: Point) -> ResolvedStudy:
    try:
        return study_at(spec, point)
    except InputError as error:
        raise InputError(f"In [search], at {as_text(point)}: {error}") from error


def _is_whole(axis: str, ends: Any, study: ResolvedStudy, lows: Mapping[str, Any]) -> bool:
    """Whether the axis refuses a fraction; or else has integers for ends, and is no float."""
    if any(end % 1 for end in ends):
        return False
    try:
        study_at(study.spec, {**lows, axis: ends[0] + 0.5})
    except InputError:
        return True
    what, _, name = axis.partition(".")
    owners = {one for entry in study.entries for one in entry.components if one.what == what}
    usual = [*study.experiment.axes.get(axis, ())]
    for owner in (owner for owner in owners if name in owner.parameters):
        declared = owner.parameters[name]
        usual += [declared.default, owner.arguments.get(name)]
        usual += [0.0] * ("float" in str(declared.annotation))
    is_float = axis == "bandwidth" or any(isinstance(value, float) for value in usual)
    return not is_float and all(isinstance(end, int) for end in ends)
