"""The numerical reference: true values for any simulator.

The step is simulated from every node of a grid, and next states are interpolated between the
nodes. That gives a `Model`, which is solved exactly. It uses no kernel and none of the
estimators' code, so that it can judge them. What was simulated can be kept in a file of plain
arrays, and reading one unpickles nothing.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from kbrl_stats.arrays import Bools, Floats
from kbrl_stats.errors import InputError, KbrlStatsError
from kbrl_stats.problems.model import CubeFunction, Model
from kbrl_stats.problems.quadrature import tensor_grid
from kbrl_stats.problems.stratified import StratifiedGenerator
from kbrl_stats.runner.files import replacing
from kbrl_stats.smoothing.compiled import compiled

#: (points in the cube, an action, a generator) to rewards, next points, and which of them live.
Draw = Callable[[Floats, int, np.random.Generator], tuple[Floats, Floats, Bools]]

#: By dimension: cells along an axis, and draws per node and action.
DEFAULT_SIZES = {1: (256, 4096), 2: (48, 512), 3: (16, 128), 4: (8, 64), 5: (4, 64), 6: (4, 16)}
MAX_NODES = 300_000
MAX_ENTRIES = 2e9
_SPARSE_PARTS = ("data", "indices", "indptr")


@dataclass(frozen=True)
class CubeGrid:
    """Equal cells in the unit cube, with multilinear interpolation between their corners."""

    cells: int
    dim: int

    @property
    def nodes(self) -> Floats:
        return tensor_grid(np.linspace(0, 1, self.cells + 1), self.dim)

    def basis(self, points: Floats) -> Any:
        """The sparse (n, N) interpolation matrix. A point outside takes the nearest face."""
        from scipy.sparse import csr_array

        scaled = np.clip(points, 0, 1) * self.cells
        cell = np.minimum(scaled.astype(np.intp), self.cells - 1)
        columns, shares = np.zeros((len(points), 1), dtype=np.intp), np.ones((len(points), 1))
        for axis in range(self.dim):
            lower = columns * (self.cells + 1) + cell[:, axis, None]
            upper_share = shares * (scaled - cell)[:, axis, None]
            columns = np.hstack([lower, lower + 1])
            shares = np.hstack([shares - upper_share, upper_share])
        starts = np.arange(len(points) + 1) * 2**self.dim
        shape = (len(points), (self.cells + 1) ** self.dim)
        return csr_array((shares.ravel(), columns.ravel(), starts), shape=shape)


@dataclass(frozen=True, eq=False)
class Interpolant:
    """`grid.basis(points * scale + shift) @ values`, for (N, M) values, with no matrix formed."""

    grid: CubeGrid
    values: Floats
    scale: ArrayLike = 1.0
    shift: ArrayLike = 0.0

    def __call__(self, points: Floats) -> Floats:
        points = np.require(points, np.float64, ["C", "W"])  # one type, so that it compiles once
        return _interpolated(*self._arguments, points.reshape(-1, self.grid.dim)).T

    @cached_property
    def _arguments(self) -> tuple[Any, ...]:
        cells = np.full(self.grid.dim, float(self.grid.cells))
        scale, shift = (tuple((cells * each).tolist()) for each in (self.scale, self.shift))
        return np.array(self.values, np.float64, order="C"), self.grid.cells, scale, shift


@compiled
def _interpolated(table: Floats, cells: int, scale: Any, shift: Any, points: Floats) -> Floats:
    """(M, n), so that a maximum over the actions runs along the long axis.

    `scale` and `shift` are tuples, whose length lets the compiler unroll the loops over corners.
    """
    result = np.empty((table.shape[1], len(points)))
    count = 1 << len(scale)
    corners, shares = np.empty(count, np.uint64), np.empty(count)
    for i in range(len(points)):
        corners[0], shares[0] = 0, 1.0
        for axis in range(len(scale)):
            position, known = points[i, axis] * scale[axis] + shift[axis], 1 << axis
            position = min(position, cells) if position > 0 else 0.0
            cell = min(int(position), cells - 1)
            for k in range(known):
                lower = np.int64(corners[k]) * (cells + 1) + cell
                corners[k], corners[known + k] = lower, lower + 1
                shares[known + k] = shares[k] * (position - cell)
                shares[k] -= shares[known + k]
        for action in range(len(result)):
            total = 0.0
            for k in range(count):
                total += shares[k] * table[corners[k], action]
            result[action, i] = total
    return result


class _GridModel(Model):
    def target_mean(self, values: Floats) -> CubeFunction:
        """Rewards and transitions are interpolated alike, so one interpolation serves both."""
        if not isinstance(rewards := self.rewards, Interpolant):
            return super().target_mean(values)
        onward = (self.transitions @ values).reshape(-1, len(rewards.values)).T
        return replace(rewards, values=rewards.values + self.discount * onward)


class NodeMoments(NamedTuple):
    """What is simulated at a grid's N nodes: two arrays (N, M), and two sparse (M·N, N)."""

    rewards: Floats
    reward_variance: Floats
    transitions: Any
    reward_transitions: Any


def simulated_models(
    draw: Draw,
    dim: int,
    actions: int,
    discount: float,
    cells: int | None,
    draws: int | None,
    file: Path | None = None,
) -> tuple[Model, ...]:
    """A fine model, then two with half the cells and a quarter of the draws, all independent.

    What is simulated is read from `file` if it is there, and otherwise written to it.
    """
    sides, counts = zip(*_sizes(dim, actions, cells, draws), strict=True)
    grids = [CubeGrid(side, dim) for side in sides]
    nodes = [(side + 1) ** dim for side in sides]
    found = None if file is None else _load(file, nodes, actions)
    if found is None:
        found = [
            _simulated(draw, grid, actions, counts[seed], np.random.PCG64(seed))
            for seed, grid in enumerate(grids)
        ]
        if file is not None:
            _save(file, found)
    return tuple(_model(grid, own, discount) for grid, own in zip(grids, found, strict=True))


def _sizes(dim: int, actions: int, cells: int | None, draws: int | None) -> list[tuple[int, int]]:
    """Each model's cells along an axis, and its draws per node and action."""
    if dim not in DEFAULT_SIZES:
        raise InputError(
            f"A numerical reference is computed in at most {max(DEFAULT_SIZES)} dimensions, "
            f"not {dim}. Give the problem its true Q."
        )
    cells, draws = cells or DEFAULT_SIZES[dim][0], draws or DEFAULT_SIZES[dim][1]
    nodes = (cells + 1) ** dim
    if nodes > MAX_NODES or nodes * actions * draws * 2**dim > MAX_ENTRIES:
        raise InputError(
            f"A reference with {nodes:,} nodes, {actions} actions and {draws:,} draws is too "
            f"large: the limits are {MAX_NODES:,} nodes and {MAX_ENTRIES:.0e} interpolation "
            "weights. Lower reference_cells or reference_draws."
        )
    # The coarse grids differ, so that a jump cannot sit equally well in all three.
    return [(cells, draws), (cells // 2, draws // 4), (cells // 2 + 1, draws // 4)]


def _model(grid: CubeGrid, moments: NodeMoments, discount: float) -> Model:
    return _GridModel(
        discount,
        grid.nodes,
        grid.basis,
        moments.transitions,
        Interpolant(grid, moments.rewards),
        Interpolant(grid, moments.reward_variance),
        moments.reward_transitions,
    )


def _simulated(
    draw: Draw, grid: CubeGrid, actions: int, draws: int, bits: np.random.BitGenerator
) -> NodeMoments:
    from scipy.sparse import vstack

    nodes = grid.nodes
    size = max(1, 2**19 // (draws * 2**grid.dim))
    blocks = [
        _moments(draw, grid, nodes[start : start + size], action, draws, bits)
        for action in range(actions)
        for start in range(0, len(nodes), size)
    ]
    means, variances, transitions, weighted = zip(*blocks, strict=True)
    return NodeMoments(
        np.concatenate(means).reshape(actions, -1).T,
        np.concatenate(variances).reshape(actions, -1).T,
        vstack(transitions, format="csr"),
        vstack(weighted, format="csr"),
    )


def _moments(
    draw: Draw,
    grid: CubeGrid,
    nodes: Floats,
    action: int,
    draws: int,
    bits: np.random.BitGenerator,
) -> tuple[Floats, Floats, Any, Any]:
    """The reward's mean and variance, and both kinds of transition rows, at some nodes."""
    from scipy.sparse import csr_array

    rng = StratifiedGenerator(bits, len(nodes) * draws, draws)
    rewards, successors, live = draw(np.repeat(nodes, draws, axis=0), action, rng)
    rewards = rewards.reshape(len(nodes), draws)
    centred = rewards - rewards.mean(axis=1, keepdims=True)
    arrivals = grid.basis(np.where(live[:, None], successors, 0.0))
    layout = np.arange(rewards.size), np.arange(len(nodes) + 1) * draws

    def average(weights: Floats | float) -> Any:
        return csr_array((live * weights / draws, *layout)) @ arrivals

    return rewards.mean(axis=1), rewards.var(axis=1), average(1.0), average(centred.ravel())


def _save(file: Path, grids: Sequence[NodeMoments]) -> None:
    """A file that cannot be written costs only time, so that is no error."""
    arrays: dict[str, Any] = {}
    for grid, moments in enumerate(grids):
        for name, value in moments._asdict().items():
            if isinstance(value, np.ndarray):
                arrays[f"{grid}.{name}"] = value
            else:
                arrays |= {f"{grid}.{name}.{part}": getattr(value, part) for part in _SPARSE_PARTS}
    with suppress(KbrlStatsError, OSError), replacing(file, durable=False) as stream:
        np.savez(stream, **arrays)


def _load(file: Path, nodes: Sequence[int], actions: int) -> list[NodeMoments] | None:
    """The moments on grids with these numbers of nodes; None if the file is absent or damaged."""
    try:
        with file.open("rb") as stream, np.load(stream, allow_pickle=False) as arrays:
            return [_stored_moments(arrays, grid, size, actions) for grid, size in enumerate(nodes)]
    except Exception:  # zipfile, NumPy and SciPy each have several ways to refuse a file
        return None


def _stored_moments(arrays: Mapping[str, Any], grid: int, nodes: int, actions: int) -> NodeMoments:
    from scipy.sparse import csr_array

    def sparse(name: str) -> Any:
        parts = tuple(arrays[f"{grid}.{name}.{part}"] for part in _SPARSE_PARTS)
        matrix = csr_array(parts, shape=(actions * nodes, nodes))
        matrix.check_format(full_check=True)  # products do not check their indices
        return matrix

    dense = (arrays[f"{grid}.{name}"].reshape(nodes, actions) for name in NodeMoments._fields[:2])
    return NodeMoments(*dense, *map(sparse, NodeMoments._fields[2:]))
