"""Which states a page shows: lines and a plane that follow the data, and some logged states."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from kbrl_stats.arrays import Bools, Floats, Ints
from kbrl_stats.estimators.kbrl import KBRLFit
from kbrl_stats.fit_report.numerals import figure

_ON_A_LINE = 201
_ON_A_SLICE = 31
_ACROSS_THE_PLANE = 25
_MOST_SLICES = 6
_LOGGED = 400
_FEW = 12  # distinct values, up to which each is shown on its own
_OUTLYING = 0.02  # the largest share of the rows, on each side, that can be outliers
_LEAST_ROOM = 0.2  # of their fair share of an even axis, for the densest fifth of the values


@dataclass(frozen=True, eq=False)
class Axis:
    """A coordinate of the state, as a page shows it.

    Attributes
    ----------
    values : its distinct logged values in order, without the outliers
    outliers : how many rows lie far from all those
    repeated : whether most of its values recur, as counts and codes do
    labels : its categories, if it has any; its values are then positions among them
    """

    name: str
    values: Floats
    outliers: int
    repeated: bool
    labels: tuple[Any, ...] = ()

    @classmethod
    def of(cls, name: str, column: Floats, labels: tuple[Any, ...] = ()) -> "Axis":
        values, counts = np.unique(column, return_counts=True)
        if labels:
            return cls(name, values, 0, True, labels)
        repeated = bool(np.mean(counts > 1) >= 0.5)
        kept = slice(None) if repeated and len(values) <= _FEW else _inliers(values, counts)
        return cls(name, values[kept], int(len(column) - counts[kept].sum()), repeated)

    @property
    def few(self) -> bool:
        """Whether each value is shown on its own, as categories and a few numbers are."""
        return bool(self.labels) or (self.repeated and len(self.values) <= _FEW)

    @property
    def discrete(self) -> bool:
        """Whether it is shown at its logged values only."""
        return self.few or (self.repeated and len(self.values) <= _ON_A_LINE)

    @cached_property
    def even(self) -> bool:
        """Whether an evenly spaced axis gives the data room. If not, it shows percentiles."""
        tenths = np.sort(np.diff(np.quantile(self.values, np.linspace(0, 1, 11))))
        return not self.few and tenths[:2].mean() >= _LEAST_ROOM * tenths.mean()

    def ticks(self, count: int) -> Floats:
        """The values to show, in order: at most `count`, unless each is shown on its own."""
        if self.few:
            return self.values
        if self.even and not self.discrete:
            return np.unique(np.linspace(self.values[0], self.values[-1], count))
        return np.unique(np.quantile(self.values, np.linspace(0, 1, count), method="nearest"))

    def holds(self, x: Floats) -> Bools:
        return (self.values[0] <= x) & (x <= self.values[-1])

    def spacing(self, x: float) -> float:
        """The usual distance between a line's ticks near x, which says how many digits matter."""
        place = int(self._line.searchsorted(x))
        steps = np.diff(self._line[max(place - 3, 0) : place + 3])
        return float(np.quantile(steps, 0.5, method="lower")) if len(steps) else np.inf

    def text(self, x: float) -> str:
        return str(self.labels[int(x)]) if self.labels else figure(x, self.spacing(x))

    @cached_property
    def _line(self) -> Floats:
        return self.ticks(_ON_A_LINE)


@dataclass(frozen=True, eq=False)
class Grid:
    """The `states` that a page shows, and which rows of them serve what.

    Attributes
    ----------
    axes : the coordinates that are not idle, by their columns
    centre : (d,) the state that lines and the plane pass through
    lines : the rows along each of the most influential axes
    plane : the rows over the two `plane_axes`, if there are several axes
    logged : the rows that are logged states, with `counts` saying how many each stands for
    """

    states: Floats
    axes: dict[int, Axis]
    centre: Floats
    lines: dict[int, slice]
    plane_axes: tuple[int, ...]
    plane: slice
    logged: slice
    counts: Ints

    @classmethod
    def over(cls, seen: Floats, fit: KBRLFit, t: int) -> "Grid":
        """The grid for the logged states `seen`, at time t."""
        names, labels, dropped = fit.data.state_names, fit.data.categories, idle(fit)
        axes = {
            k: Axis.of(name, seen[:, k], labels.get(name, ()))
            for k, name in enumerate(names)
            if not dropped[k]
        }
        logged, counts = distinct_among(seen, _ON_A_LINE if len(axes) == 1 else _LOGGED)
        centre = _centre(seen, logged, axes, fit, t)
        shown = _by_influence(axes, centre, fit, t)[:_MOST_SLICES]
        count = _ON_A_LINE if len(axes) == 1 else _ON_A_SLICE
        parts = [_through(centre, {k: axes[k].ticks(count)}) for k in sorted(shown)]
        pair = sorted(shown[:2], key=lambda k: (bool(axes[k].labels), k))  # labels fit best in rows
        plane_axes = tuple(pair) if len(axes) > 1 else ()
        across = {k: axes[k].ticks(_ACROSS_THE_PLANE) for k in plane_axes}
        parts += [_through(centre, across) if across else logged[:0], logged]
        edges = np.cumsum([0, *map(len, parts)]).tolist()
        *lines, plane, last = map(slice, edges, edges[1:])
        by_axis = dict(zip(sorted(shown), lines, strict=True))
        return cls(np.vstack(parts), axes, centre, by_axis, plane_axes, plane, last, counts)

    @property
    def predicted(self) -> slice:
        """The rows that predictions are made at, unless states are given."""
        if len(self.axes) == 1:
            return next(iter(self.lines.values()))
        return self.plane if len(self.axes) == 2 else self.logged

    def along(self, k: int, x: Floats) -> Floats:
        """The states on the line of axis k."""
        return _through(self.centre, {k: x})


def idle(fit: KBRLFit) -> Bools:
    """The coordinates that the fit dropped, (d,). If it dropped all, the first is still shown."""
    dropped = np.isinf(fit.widths[0])
    dropped[0] &= not dropped.all()
    return dropped


def distinct_among(states: Floats, most: int) -> tuple[Floats, Ints]:
    """The distinct states and their counts; if there are more than `most`, those of a sample."""
    ordered = states[np.lexsort(states.T[::-1])]
    firsts = np.flatnonzero(np.r_[True, (ordered[1:] != ordered[:-1]).any(axis=1)])
    if len(firsts) > most:
        evenly = (2 * np.arange(most) + 1) * len(ordered) // (2 * most)
        return distinct_among(ordered[evenly], most)
    return ordered[firsts], np.diff(firsts, append=len(ordered))


def _inliers(values: Floats, counts: Ints) -> slice:
    """The values short of any gap, in either tail, that is wider than the bulk of the data."""
    rows, spare = counts.cumsum(), int(np.ceil(_OUTLYING * len(values)))
    first = min(int(rows.searchsorted(_OUTLYING * rows[-1], "right")), spare)
    last = max(int(rows.searchsorted((1 - _OUTLYING) * rows[-1])), len(values) - 1 - spare)
    gaps = np.flatnonzero(np.diff(values) > values[last] - values[first])
    return slice(
        gaps[gaps < first].max(initial=-1) + 1, gaps[gaps >= last].min(initial=len(values)) + 1
    )


def _centre(seen: Floats, logged: Floats, axes: dict[int, Axis], fit: KBRLFit, t: int) -> Floats:
    """The medians and commonest categories; or where few data lie near those, the densest state."""
    medians = np.quantile(seen, 0.5, axis=0, method="lower")
    if len(axes) == 1:
        return medians
    for k in (k for k, axis in axes.items() if axis.labels):
        medians[k] = np.bincount(seen[:, k].astype(int)).argmax()
    mass = fit.support(np.vstack([medians, logged]), t).mass.sum(axis=1)
    return medians if mass[0] >= np.median(mass) / 2 else logged[mass[1:].argmax()]


def _through(centre: Floats, ticks: dict[int, Floats]) -> Floats:
    """Every combination of these axes' ticks, with the other coordinates at `centre`."""
    mesh = np.meshgrid(*ticks.values())
    states = np.tile(centre, (mesh[0].size, 1))
    for axis, values in zip(ticks, mesh, strict=True):
        states[:, axis] = values.ravel()
    return states


def _by_influence(axes: dict[int, Axis], centre: Floats, fit: KBRLFit, t: int) -> list[int]:
    """The axes, first those along which the choice of action changes most."""
    if len(axes) <= 2:
        return list(axes)
    lines = [_through(centre, {k: axis.ticks(_ON_A_SLICE)}) for k, axis in axes.items()]
    q = fit.q(np.vstack(lines), t)
    contrast = q - q.mean(axis=1, keepdims=True) if q.shape[1] > 1 else q
    along = np.split(contrast, np.cumsum([len(line) for line in lines])[:-1])
    change = {k: part.std(axis=0).sum() for k, part in zip(axes, along, strict=True)}
    return sorted(axes, key=lambda k: -change[k])
