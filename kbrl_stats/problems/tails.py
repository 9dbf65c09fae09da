"""States with tails: the working box, and what truncating a reference at it changes.

A problem's *limits* say where its states can be, and may be infinite. Its *working box* is
finite, and holds nearly all of where the process goes. The numerical reference covers that box,
and takes a next state outside it to the nearest face. A second reference, on a box twice as wide,
is solved with and without that truncation. The difference is added to the true values.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from kbrl_stats.arguments import float_array
from kbrl_stats.arrays import Bools, Floats
from kbrl_stats.errors import InputError
from kbrl_stats.problems.model import CubeFunction, Model
from kbrl_stats.problems.reference import DEFAULT_SIZES, Draw, simulated_models

#: The share of the visited states that may lie beyond each face of a working box.
TAIL = 5e-4

Box = tuple[Floats, Floats]


class WorkingBox(tuple[Floats, Floats]):
    """A box's lower and upper corners, with the `limits` that it stands in for."""

    limits: Box

    @classmethod
    def around(cls, visits: Iterable[Floats], limits: Box) -> "WorkingBox":
        """The finite limits, and elsewhere all but the tails of each set of visited states."""
        levels = [0, TAIL, 1 - TAIL, 1]
        ends = np.array([np.quantile(one, levels, axis=0) for one in visits if len(one)])
        (least, low), (high, most) = ends[:, :2].min(axis=0), ends[:, 2:].max(axis=0)
        # Round corners read better, but step may not be defined where nothing has been seen.
        digits = [1 - math.floor(math.log10(width or 1)) for width in high - low]
        low = np.maximum(_rounded(low, digits, math.floor), least)
        high = np.minimum(_rounded(high, digits, math.ceil), most)
        low, high = np.where(np.isinf(limits), [low, high], limits)
        room = (low >= high) * np.maximum(np.abs(low), 1) / 2  # for a coordinate that never moved
        box = cls((np.maximum(low - room, limits[0]), np.minimum(high + room, limits[1])))
        box.limits = limits
        return box


def _rounded(corner: Floats, digits: list[int], way: Callable[[float], int]) -> list[float]:
    return [round(way(x * 10**n) / 10**n, n) for x, n in zip(corner.tolist(), digits, strict=True)]


def limits_of(bounds: Any) -> Any:
    """Where states can be: what a working box stands in for, or else the bounds themselves."""
    return bounds.limits if isinstance(bounds, WorkingBox) else bounds


def checked_limits(bounds: Any, dim: int | None) -> Box:
    """Two corners of `dim` coordinates, or of as many as `bounds` implies. Some may be infinite."""
    if not isinstance(bounds, tuple | list | np.ndarray) or len(bounds) != 2:
        raise InputError(f"bounds must be a pair (lower, upper), not {bounds!r}.")
    low, high = (float_array("bounds", corner).ravel() for corner in bounds)
    size = max(len(low), len(high)) if dim is None else dim
    if not {len(low), len(high)} <= {1, size} or not (low < high).all():
        raise InputError(
            f"bounds must be a lower and a higher corner, each one number or {size}, "
            f"not {bounds!r}."
        )
    return np.full(size, low), np.full(size, high)


def beyond(states: Floats, box: Box) -> Bools:
    """Which states lie outside a box by more than rounding. Its corners may be infinite."""
    low, high = box
    rounding = 1e-9 * np.nan_to_num(np.subtract(high, low), posinf=1.0)
    return ((states < low - rounding) | (states > high + rounding)).any(axis=1)


def at_nearest_face(function: CubeFunction) -> CubeFunction:
    """A function on the cube, extended beyond it."""
    return lambda points: function(points.clip(0, 1))


@dataclass(frozen=True, eq=False)
class Truncation:
    """One model on the wider box, whole and truncated. Points are on the working box's cube."""

    whole: Model
    truncated: Model

    @classmethod
    def simulated(
        cls,
        draw: Draw,
        box: WorkingBox,
        actions: int,
        discount: float,
        cells: int | None,
        draws: int | None,
        file: Path | None,
    ) -> "Truncation":
        """The other arguments are those of the problem's own reference, which has been built."""
        below, above = np.isinf(box.limits)
        usual_cells, usual_draws = DEFAULT_SIZES[len(below)]
        cells, draws = max(cells or usual_cells, 4), max((draws or usual_draws) // 4, 8)
        # The working box's faces must fall on nodes, for the truncation to be exact.
        inside = np.where(below | above, cells // 2, cells)
        under = (cells - inside) * below // (1 + above)

        def inwards(points: Floats) -> Floats:
            return (points * inside + under) / cells

        def outwards(points: Floats) -> Floats:
            return (points * cells - under) / inside

        def widely(points: Floats, action: int, rng: Any) -> tuple[Floats, Floats, Bools]:
            rewards, successors, live = draw(outwards(points), action, rng)
            return rewards, inwards(successors), live

        file = file and file.with_stem(f"{file.stem}-wider")
        try:
            wide = simulated_models(widely, len(below), actions, discount, cells, draws, file)[0]
        except InputError as error:
            raise InputError(
                "step failed beyond the working box, where it is tried to measure the tails. If "
                f"the states have a limit, state it, as in bounds=(0, inf). {error}"
            ) from error
        whole = replace(
            wide,
            nodes=outwards(wide.nodes),
            basis=lambda points: wide.basis(inwards(points)),
            rewards=replace(wide.rewards, scale=inside / cells, shift=under / cells),  # type: ignore[type-var]
            reward_variance=lambda points: wide.reward_variance(inwards(points)),
        )
        to_face = whole.basis(whole.nodes.clip(0, 1))
        truncated = replace(
            whole,
            transitions=whole.transitions @ to_face,
            reward_transitions=whole.reward_transitions @ to_face,
        )
        return cls(whole, truncated)

    def undone(self, found: CubeFunction, solve: Callable[[Model], CubeFunction]) -> CubeFunction:
        """What was `found` on the working box, plus what truncation takes from `solve`'s answer."""
        whole, truncated = solve(self.whole), at_nearest_face(solve(self.truncated))
        return lambda points: found(points) + whole(points) - truncated(points)
