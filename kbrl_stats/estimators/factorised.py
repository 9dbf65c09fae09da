"""Kernel-based stochastic factorisation (Barreto, Precup & Pineau 2016, JMLR 17(67)).

Let K_a weigh action a's samples at k representative states, by equation (4), and let D_a weigh
the representatives at those samples' successors. KBRL's chain is close to D·K. Swapping the
factors gives a model on the representatives alone:

    P_a = K_a D_a,    r_a = K_a r,    Q̂_a(x) = Σ_i D(x, i) Q_a(i).

Each row of P_a and r_a is a weighted mean over samples. With its total weight it is a sufficient
statistic, so new transitions are folded in and then forgotten.
"""

import math
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from functools import reduce
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kbrl_stats.arguments import Checked, Number, choice, count, finite_array, number, points
from kbrl_stats.arrays import Floats
from kbrl_stats.errors import InputError
from kbrl_stats.estimators.core.canonical import canonical
from kbrl_stats.estimators.core.criteria import Criterion, StateFunction, make_criterion
from kbrl_stats.estimators.core.layout import Bounds, Cube, arrange, checked_bounds
from kbrl_stats.estimators.core.scale import cube_around
from kbrl_stats.estimators.finite_model import FiniteModelFit
from kbrl_stats.memory import refuse_if_too_large
from kbrl_stats.smoothing.kernels import ROUNDING, Kernel, KernelLike, as_kernel
from kbrl_stats.smoothing.rows import Rows, empty_rows, weight_rows
from kbrl_stats.transitions import Transitions, check_same_kind, checked_sample

MOST_REPRESENTATIVES = 5000
_POINTS_PER_CENTRE = 100
_BLOCK = 2**18  # weights held at a time
_CUTOFF = 60.0  # weights below e^−60 of a row's largest are dropped


@dataclass(frozen=True, eq=False)
class KBSF(Checked):
    """KBRL summarised on representative states, for online use at a fixed cost.

    Parameters
    ----------
    bandwidth : τ, for the samples around a representative: a number, or one per coordinate
    representatives : how many k-means centres of the first sample's successors to use, or the
        states themselves as (k, d)
    representative_bandwidth : τ̄, for the representatives around a state

    With "auto", a kernel has halved midway between neighbouring representatives. These, the
    bandwidths and the default bounds are fixed by `fit`. The rest is as for `KBRL`, but relative
    values have mean zero over the representatives.

    References
    ----------
    Barreto, Precup & Pineau (2016), Practical kernel-based reinforcement learning, JMLR 17(67).

    Examples
    --------
    >>> problem, rng = ks.Manufactured(), np.random.default_rng(0)
    >>> fit = ks.KBSF(discount=0.9, representatives=20).fit(problem.sample(200, rng))
    >>> later = fit.update(problem.sample(300, rng))
    >>> later.seen, later.q([0.25, 0.5, 0.75]).shape
    (1000, (3, 2))
    """

    discount: float | None = None
    bandwidth: ArrayLike | Literal["auto"] = "auto"
    kernel: KernelLike = "epanechnikov"
    _: KW_ONLY
    representatives: int | ArrayLike = 100
    representative_bandwidth: ArrayLike | Literal["auto"] = "auto"
    bounds: Bounds | None = None
    tol: Annotated[float | None, Number(above=0)] = None
    horizon: int | None = None
    terminal_reward: StateFunction | None = None
    criterion: Literal["discounted", "average"] = "discounted"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.objective()
        as_kernel(self.kernel)
        if self.bounds is not None:
            checked_bounds(self.bounds)
        _fixed("bandwidth", self.bandwidth)
        _fixed("representative_bandwidth", self.representative_bandwidth)
        given = finite_array("representatives", self.representatives)
        size = len(given) if given.ndim else self.representatives
        count("The number of representatives", size, at_most=MOST_REPRESENTATIVES)

    def objective(self) -> Criterion:
        """What is maximised: a discounted sum, a sum to a horizon, or the average reward."""
        return make_criterion(self.discount, self.horizon, self.terminal_reward, self.criterion)

    def fit(self, data: Transitions) -> "KBSFFit":
        """Place the representatives, summarise `data` on them, and solve."""
        cube, kernel = Cube.of(checked_sample(data), self.bounds), as_kernel(self.kernel)
        if isinstance(self.bandwidth, str) and isinstance(self.representative_bandwidth, str):
            cube = cube_around(data.states, cube)
        layout = arrange(data, cube)
        if np.ndim(self.representatives):
            centres = layout.cube.map(points("representatives", self.representatives, data.dim))
        else:
            states = layout.successors if len(layout.successors) else layout.sources
            columns = canonical(data).columns
            centres = k_means(states[:, columns], count("representatives", self.representatives))
            centres = centres[:, columns.argsort()]
        bandwidths = (
            _resolved(name, getattr(self, name), centres, kernel)
            for name in ("bandwidth", "representative_bandwidth")
        )
        factors = Factors(kernel, layout.cube, data.categories, centres, *bandwidths)
        return KBSFFit(self, factors, factors.folded({}, data), len(data))


def _fixed(name: str, bandwidth: Any) -> Floats | None:
    if isinstance(bandwidth, str):
        choice(name, bandwidth, ("auto",))
        return None
    values = finite_array(name, bandwidth).ravel()
    number(name, float(values.min()) if len(values) else bandwidth, above=0)
    return np.maximum(values, 1e-100)


def _resolved(name: str, bandwidth: Any, centres: Floats, kernel: Kernel) -> Floats:
    dim, fixed = centres.shape[1], _fixed(name, bandwidth)
    if fixed is not None and len(fixed) not in (1, dim):
        raise InputError(f"{name} must be one number, or one for each of the {dim} coordinates.")
    return np.full(dim, spacing_bandwidth(centres, kernel) if fixed is None else fixed)


def k_means(states: Floats, most: int) -> Floats:
    """Up to `most` cluster centres. No random numbers are used, and row order does not matter."""
    from scipy.cluster.vq import kmeans

    ordered = states[np.lexsort(states.T)]
    thinned = ordered[:: max(1, len(states) // (_POINTS_PER_CENTRE * most))]
    start = _far_apart(thinned, most)
    # SciPy reads a start that holds one number as a count.
    return kmeans(thinned, start)[0] if len(start) > 1 else thinned.mean(axis=0, keepdims=True)


def _far_apart(states: Floats, most: int) -> Floats:
    """Distinct points, each the farthest from those before it."""
    chosen, distances = list[Floats](), np.full(len(states), np.inf)
    while len(chosen) < most and distances.max() > 0:
        chosen.append(states[distances.argmax()])
        offsets = states - chosen[-1]
        np.minimum(distances, np.einsum("nd,nd->n", offsets, offsets), out=distances)
    return np.array(chosen)


def spacing_bandwidth(centres: Floats, kernel: Kernel) -> float:
    """The b at which the kernel has halved midway between typical neighbouring centres."""
    from scipy.spatial import cKDTree

    distinct = np.unique(centres, axis=0)
    if len(distinct) == 1:
        return 1.0
    spacing = np.median(cKDTree(distinct).query(distinct, 2)[0][:, 1])
    z = np.r_[0, np.geomspace(1e-3, 1e3, 1201)]
    heights = kernel(z)
    halved = z[heights >= heights.max() / 2].max()
    return float(spacing / 2 / max(halved, z[1]))


class Summary(NamedTuple):
    """One action's samples, as each representative sees them.

    Attributes
    ----------
    means : (k, k + 2) the row of P_a, the chance of terminating, and r_a
    log_mass : (k,) log Σφ; for an empty neighbourhood, the log of the number of nearest samples
    gap : (k,) zero; for an empty neighbourhood, the z of its nearest samples
    """

    means: Floats
    log_mass: Floats
    gap: Floats


@dataclass(frozen=True, eq=False)
class Factors:
    """The two kernels, and the representatives in the unit cube."""

    kernel: Kernel
    cube: Cube
    categories: dict[str, tuple[Any, ...]]
    centres: Floats
    bandwidth: Floats
    representative_bandwidth: Floats

    def folded(self, summaries: dict[Any, Summary], data: Transitions) -> dict[Any, Summary]:
        """The summaries by action label, with `data` added."""
        labels = data.labels.tolist()
        actions = len({*summaries, *labels})
        job = f"A model of {actions:,} distinct actions on {len(self.centres):,} representatives"
        refuse_if_too_large(24.0 * (actions + 1) * len(self.centres) ** 2, job)
        updated = dict(summaries)
        for code, label in enumerate(labels):
            rows = np.flatnonzero(data.codes == code)
            parts = (self._summary(data, rows[block]) for block in self.blocks(len(rows)))
            updated[label] = reduce(self._merged, parts, summaries.get(label) or next(parts))
        return dict(sorted(updated.items()))

    def interpolation(self, unit: Floats) -> Floats:
        """D: the representatives' weights at points of the cube, (n, k)."""
        return self._rows(self.centres, unit, self.representative_bandwidth).matrix

    def blocks(self, rows: int) -> Iterator[slice]:
        step = _BLOCK // len(self.centres)
        return (slice(start, start + step) for start in range(0, max(rows, 1), step))

    def _rows(self, sources: Floats, queries: Floats, bandwidth: Floats) -> Rows:
        columns, queries = np.array(sources.T, order="C"), np.ascontiguousarray(queries)
        return weight_rows(self.kernel, columns, queries, 1 / bandwidth, _CUTOFF)

    def _summary(self, data: Transitions, rows: Any) -> Summary:
        weights, mass, nearest = self._rows(
            self.cube.map(data.states[rows]), self.centres, self.bandwidth
        )
        ended = data.terminated[rows]
        landing = self.interpolation(self.cube.map(data.next_states[rows]))
        landing[ended] = 0
        means = np.column_stack([weights @ landing, weights @ ended, weights @ data.rewards[rows]])
        # Relative to the nearest sample's weight, since Σφ itself may underflow.
        log_mass, empty = -np.log(weights.max(axis=1)), empty_rows(self.kernel, mass)
        if power := self.kernel.decay:
            log_mass -= nearest ** (power / 2) / power
        else:
            np.log(mass, where=~empty, out=log_mass)
        return Summary(means, log_mass, np.where(empty, np.sqrt(nearest), 0))

    def _merged(self, old: Summary, new: Summary) -> Summary:
        gap = np.minimum(old.gap, new.gap)
        reach = gap + (gap > 0) * ROUNDING * (gap + 1 / self.bandwidth.min())
        masses = np.array([np.where(s.gap <= reach, s.log_mass, -math.inf) for s in (old, new)])
        shares = np.exp(masses - masses.max(axis=0))
        total = shares.sum(axis=0)
        means = old.means + (shares[1] / total)[:, None] * (new.means - old.means)
        return Summary(means, masses.max(axis=0) + np.log(total), gap)


class KBSFFit(FiniteModelFit):
    """The solved model on the representatives. It holds no transitions.

    Attributes
    ----------
    representatives : (k, d), in the data's units
    bandwidth, representative_bandwidth : (d,), in units of the cube
    seen : how many transitions have been folded in
    empty_neighbourhoods : pairs of a representative and an action with no sample in reach
    """

    def __init__(
        self, estimator: KBSF, factors: Factors, summaries: dict[Any, Summary], seen: int
    ) -> None:
        self.estimator, self.seen = estimator, seen
        self._factors, self._summaries = factors, summaries
        self.representatives = factors.cube.low + factors.centres * factors.cube.width
        self.bandwidth = factors.bandwidth
        self.representative_bandwidth = factors.representative_bandwidth
        self.empty_neighbourhoods = sum(np.count_nonzero(s.gap) for s in summaries.values())
        means = [summary.means for summary in summaries.values()]
        columns = len(factors.centres) + any(rows[:, -2].any() for rows in means)
        rewards = np.array([rows[:, -1] for rows in means])
        chains = [rows[:, :columns] for rows in means]
        super().__init__(
            estimator.objective(), estimator.tol, self.representatives, chains, rewards
        )

    @property
    def actions(self) -> NDArray[Any]:
        return np.array(list(self._summaries))

    def update(self, data: Transitions) -> "KBSFFit":
        """The fit after these further transitions, in O(k²) each. This one is unchanged."""
        checked_sample(data, self.representatives.shape[1])
        check_same_kind(self.actions, data.actions, "actions")
        if list(data.categories.values()) != list(self._factors.categories.values()):
            raise InputError(
                f"These transitions have the categories {data.categories}, but the first had "
                f"{self._factors.categories}. Give every batch the same, in the same order."
            )
        summaries = self._factors.folded(self._summaries, data)
        return KBSFFit(self.estimator, self._factors, summaries, self.seen + len(data))

    def q(self, x: ArrayLike, t: int = 0) -> Floats:
        factors, table = self._factors, self.bellman.action_values(self.next_values(t)).T
        unit = factors.cube.map(x)
        blocks = factors.blocks(len(unit))
        return np.concatenate([factors.interpolation(unit[block]) @ table for block in blocks])

    def __repr__(self) -> str:
        return (
            f"KBSF fit: {self.seen} transitions on {len(self.representatives)} representatives, "
            f"solver error at most {self.error_bound:.1e}"
        )
