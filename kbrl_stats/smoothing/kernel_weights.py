"""Equation (4), by whichever path costs least.

Costs are in nanoseconds on a recent core, and only their ratios matter. They never depend on the
machine, so the same data take the same path everywhere.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from kbrl_stats.arrays import Floats
from kbrl_stats.smoothing.balls import LEAF, BallWeights, ball_order
from kbrl_stats.smoothing.categories import CategoryWeights, category_axes
from kbrl_stats.smoothing.coarse import cell_side, coarse_weights
from kbrl_stats.smoothing.compiled import compiled
from kbrl_stats.smoothing.duplicates import few_distinct, without_duplicates
from kbrl_stats.smoothing.fast import FastWeights, Reordered
from kbrl_stats.smoothing.gridded import ATTEMPTS, STENCIL, GriddedWeights, InterpolationGrid
from kbrl_stats.smoothing.kernels import Kernel, KernelLike, as_kernel, log_ball_volume
from kbrl_stats.smoothing.recursion import RecursiveWeights
from kbrl_stats.smoothing.tiles import tiled_weights
from kbrl_stats.smoothing.weights import Requirements, Weights
from kbrl_stats.smoothing.windows import WindowWeights

_SMALL = 50_000  # pairs, below which a plain matrix is fastest
_FEW = 3.0  # samples to a bandwidth, up to which sparse rows beat windows
_MANY = 50.0  # samples in reach of a query, from which they surely do not
_WORTH_PROBING = 1e6  # pairs
_WORTH_TRIMMING = 1e7  # pairs
_TAILS = (0.0, 0.005, 0.02, 0.06, 0.15)  # of the queries, that a grid may leave out on each side
_WORTH_MERGING = 10_000  # queries
_COARSE_PRODUCTS = 80
_STILL_EXACT = 0.35  # the share of a solver's products that coarse weights leave
_FINEST_ACCURACY = 2e-14
_NARROWEST = 1e-100  # any smaller bandwidth gives the same weights, but z² overflows
_PROBES = 24  # queries, each against at most
_PROBED = 1024  # samples


@dataclass(frozen=True, eq=False)
class WeightsSpec:
    """Weights to be built; `scale` is 1/b for each coordinate."""

    kernel: Kernel
    sources: Floats
    queries: Floats
    scale: Floats
    requirements: Requirements

    @cached_property
    def neighbours(self) -> float:
        """The mean number of samples within the kernel's reach of a query."""
        reach = self.kernel.reach(self.requirements.accuracy / len(self.sources))
        return len(self.sources) * _share_within(self.sources, self.queries, self.scale, reach)

    @property
    def cell_side(self) -> float | None:
        """That of coarse weights, if they would pay."""
        rows, dim = self.queries.shape
        large = dim > 1 and rows >= _WORTH_MERGING and self.kernel.polynomial
        return cell_side(self.neighbours, dim) if large else None


class KernelScheme:
    """The paper's weights: a mother kernel of the distance, normalised."""

    def __init__(self, kernel: KernelLike) -> None:
        self.kernel = as_kernel(kernel)

    def weights(
        self, sources: Floats, queries: Floats, bandwidth: Floats, requirements: Requirements
    ) -> Weights:
        if requirements.accuracy < _FINEST_ACCURACY:
            requirements = replace(requirements, accuracy=_FINEST_ACCURACY)
        sources, queries = _plain(sources), _plain(queries)
        spec = WeightsSpec(
            self.kernel, sources, queries, 1 / np.maximum(bandwidth, _NARROWEST), requirements
        )
        if sources.shape[1] > 1 or (_ascending(sources) and _ascending(queries)):
            return _cheapest(spec, attempt=0)
        source_order, query_order = sources[:, 0].argsort(), queries[:, 0].argsort()
        spec = replace(spec, sources=sources[source_order], queries=queries[query_order])
        return Reordered(_cheapest(spec, attempt=0), source_order, query_order)


def _cheapest(spec: WeightsSpec, attempt: int) -> Weights:
    """A fast path if one pays; the rows that it cannot serve get a more careful attempt."""
    fast = _fast_path(spec, attempt) if len(spec.queries) else None
    if fast is None:
        return _direct(spec)
    fast.set_other_forms(partial(_direct, spec), partial(_coarse, spec))
    if len(failed := fast.failed):
        rest = replace(spec, queries=spec.queries[failed])
        if not spec.kernel.polynomial or fast.mass[failed].any():
            fast.patch(_cheapest(rest, attempt + 1))
        elif spec.requirements.nearest:
            fast.patch(_direct(rest))
    return fast


def _direct(spec: WeightsSpec) -> Weights:
    build = partial(
        tiled_weights,
        spec.kernel,
        scale=spec.scale,
        requirements=spec.requirements,
        samples=len(spec.sources),
    )
    return without_duplicates(build, spec.sources, spec.queries)


def _coarse(spec: WeightsSpec, mass: Floats) -> Weights | None:
    if spec.cell_side is None:
        return None
    requirements = replace(spec.requirements, products=_COARSE_PRODUCTS, nearest=True)
    scheme, bandwidth = KernelScheme(spec.kernel), 1 / spec.scale
    build = partial(scheme.weights, bandwidth=bandwidth, requirements=requirements)
    return coarse_weights(build, spec.sources, spec.queries, spec.cell_side * bandwidth, mass)


def _fast_path(spec: WeightsSpec, attempt: int) -> FastWeights | None:
    kernel, sources, queries = spec.kernel, spec.sources, spec.queries
    if sources.shape[1] == 1:
        if kernel.decay == 1:
            return RecursiveWeights(sources.ravel(), queries.ravel(), spec.scale)
        if kernel.polynomial and attempt < 3 and len(queries) > 16 * attempt and _crowded(spec):
            form = (spec.scale, spec.requirements.accuracy, attempt > 0)
            return WindowWeights(kernel, sources.ravel(), queries.ravel(), *form)
    if len(sources) * len(queries) < _SMALL:
        return None
    order = None if attempt or len(spec.scale) == 1 else ball_order(kernel)
    if order and (axes := category_axes(sources, queries, spec.scale)):
        # Three terms add their errors, and share the memory.
        accuracy, memory = spec.requirements.accuracy / 4, spec.requirements.memory / 3
        requirements = replace(spec.requirements, accuracy=accuracy, memory=memory, nearest=False)
        build = partial(KernelScheme(kernel).weights, requirements=requirements)
        return CategoryWeights(build, order, sources, queries, spec.scale, axes)
    if len(spec.scale) > 1 and few_distinct(sources, queries):
        return None
    gridded = kernel.decay == 2 and len(spec.scale) <= 3 and attempt < ATTEMPTS
    if gridded and (grid := _cheapest_grid(spec, attempt)):
        return GriddedWeights(sources, queries, grid, spec.requirements.accuracy)
    if order is not None and _tree_pays(spec, order):
        return BallWeights(kernel, sources, queries, spec.scale, spec.requirements)
    return None


def _cheapest_grid(spec: WeightsSpec, attempt: int) -> InterpolationGrid | None:
    """None if tiles cost less. Far points would make a grid large, and are left to the tiles."""
    sources, queries = spec.sources, spec.queries
    best, least = None, tiles_cost(spec)
    for tail in _TAILS if len(sources) * len(queries) > _WORTH_TRIMMING else _TAILS[:1]:
        form = (spec.scale, spec.requirements.accuracy, attempt, tail)
        grid = InterpolationGrid.covering(sources, queries, *form)
        cost = grid_cost(spec, grid)
        if tail and cost < least and len(rest := queries[~grid.serves(queries)]):
            cost += tiles_cost(replace(spec, queries=rest))
        if cost < least:
            best, least = grid, cost
        if grid.nodes < len(sources) + len(queries):
            break
    return best


def _crowded(spec: WeightsSpec) -> bool:
    """Whether windows hold many samples: on average over the cube, or where the data cluster."""
    if len(spec.sources) > _FEW * spec.scale[0]:
        return True
    return len(spec.sources) * len(spec.queries) > _WORTH_PROBING and spec.neighbours > _MANY


def tiles_cost(spec: WeightsSpec) -> float:
    rows, dim = spec.queries.shape
    entries = rows * min(1.5 * spec.neighbours + 100, len(spec.sources))
    computing = entries * (0.8 + 0.12 * dim)
    kept = min(1.0, spec.requirements.memory / (8 * entries))
    product = entries * kept * (0.12 if entries < 1e6 else 0.3) + (1 - kept) * computing
    return 2 * computing + spec.requirements.products * product


def grid_cost(spec: WeightsSpec, grid: InterpolationGrid) -> float:
    if 32 * grid.nodes > max(spec.requirements.memory, 1e8):
        return math.inf
    points, dim = len(spec.sources) + len(spec.queries), len(spec.scale)
    product = 1e4 + points * (3 * dim + STENCIL**dim / 12) + 3 * grid.nodes
    product += grid.blur_operations * (0.12 if dim == 1 else 0.04)
    return 1e5 + (spec.requirements.products + 2) * product


def _tree_pays(spec: WeightsSpec, order: int) -> bool:
    rows, dim = spec.queries.shape
    side = _side_holding(spec, 0.75 * LEAF)
    reached = min(spec.neighbours * (1 + 0.55 * side) ** dim, len(spec.sources))
    rim = reached - spec.neighbours * max(1 - 0.4 * math.sqrt(dim) * side, 0) ** dim
    product = 4e4 + 14 * len(spec.sources) + rows * (50 + rim * (0.065 * (dim + 1) + order / 20))
    products = spec.requirements.products * (_STILL_EXACT if spec.cell_side else 1)
    cost = 2.5e5 + 400 * rows + (products + 1.3) * product
    # Tiles too look at every sample that reaches their box, whenever their rows are not kept.
    kept = min(1.0, spec.requirements.memory / (24 * rows * (spec.neighbours + 1)))
    looks = 1 + (1 - kept) * spec.requirements.products
    sorting = len(spec.sources) * min(rows, 500)
    return cost < tiles_cost(spec) + sorting + looks * rows * (300 + reached * (1.5 + 0.3 * dim))


def _side_holding(spec: WeightsSpec, queries: float) -> float:
    """That of a box with so many queries, in bandwidths, if they lie as the samples do."""
    rows, dim = spec.queries.shape
    per_ball = max(spec.neighbours * rows / len(spec.sources), 1e-3)
    return math.exp((log_ball_volume(dim) + math.log(queries / per_ball)) / dim)


@compiled
def _share_within(sources: Floats, queries: Floats, scale: Floats, reach: float) -> float:
    probes, probed = min(_PROBES, len(queries)), min(_PROBED, len(sources))
    within = 0
    for probe in range(probes):
        i = (2 * probe + 1) * len(queries) // (2 * probes)
        for step in range(probed):
            s, z2 = step * len(sources) // probed, 0.0
            for axis in range(len(scale)):
                z2 += ((sources[s, axis] - queries[i, axis]) * scale[axis]) ** 2
            within += z2 <= reach * reach
    return within / (probes * probed)


def _plain(points: Floats) -> Floats:
    """One array type for every caller, so that each loop is compiled once."""
    points = np.ascontiguousarray(points, dtype=np.float64)
    return points if points.flags.writeable else points.copy()


@compiled
def _ascending(points: Floats) -> bool:
    descents = 0
    for i in range(len(points) - 1):
        descents += points[i, 0] > points[i + 1, 0]
    return descents == 0
