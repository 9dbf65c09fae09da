"""What the studies of a single backup share: the state, the function J, and the action gaps.

U_a = Γ̂_a J(x) is one backup of action a from m samples. It tends to a normal law with mean
μ_a = h_b(x) and deviation σ_a, which the problem gives. σ is the root mean square of the σ_a.

Adding a constant to an action's rewards adds it to that action's backups and changes nothing
else. So one set of backups serves every gap, on any problem.

Only the samples that the kernel sees are drawn. Of m uniform starts, a binomial number fall in a
box around the state, and those are uniform in it. The rest have no weight, so equation (3) on these
alone has exactly the law of KBRL's backup.
"""

from abc import ABC
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, ClassVar

import numpy as np

from kbrl_stats.arguments import Choice, Number, Several, count, points
from kbrl_stats.arrays import Floats, Ints
from kbrl_stats.errors import InputError
from kbrl_stats.estimators.corrections.standard_errors import standard_error
from kbrl_stats.experiments.base import Experiment
from kbrl_stats.experiments.cell import Cell
from kbrl_stats.experiments.conditions import require_choice, require_theory
from kbrl_stats.experiments.outcomes import Outcomes
from kbrl_stats.problems.base import Problem
from kbrl_stats.problems.process import Step, ValueFunction
from kbrl_stats.smoothing.kernels import Kernel
from kbrl_stats.theory.backup import kernel_mass
from kbrl_stats.theory.backup_law import DRAWS, BackupLaw, Draws, FixedFunction, targets
from kbrl_stats.transitions import Transitions

Value = Annotated[str, Choice(("optimal", "linear"))]
Gaps = Annotated[Sequence[float], Several(Number(at_least=0), at_least=0)]

_BLOCK = 2**14  # samples in hand at once: few enough to stay in the processor's cache
_MOST_BACKUPS = 100_000  # in one replicate, which holds them all
_LEAST_MASS = 2.0  # with less, a kernel with no rim is often decided by samples beyond its reach
_AGREEMENT = 1e-6  # of σ, between a vectorised backup and the estimator's own


@dataclass(frozen=True, eq=False)
class Law:
    """The limit law of a cell's backups.

    Attributes
    ----------
    source : what the problem gives, with its errors
    samples : m
    mass : the expected Σφ
    shifts : the gaps to set, in σ; none for the problem's own
    """

    source: BackupLaw
    samples: int
    mass: float
    shifts: Floats

    @property
    def limits(self) -> Floats:
        """(M,) h_b(x)."""
        return self.source.means[0, :, 0]

    @cached_property
    def deviations(self) -> Floats:
        """(versions, M) σ_a."""
        return np.sqrt(self.source.variances[..., 0] / self.samples)

    @cached_property
    def unit(self) -> float:
        """σ, the root mean square of the σ_a."""
        return float(np.sqrt(np.mean(self.deviations[0] ** 2)))

    @cached_property
    def means(self) -> Floats:
        """(gaps, M) the μ_a at each gap, less their largest."""
        if not len(self.shifts):
            return (self.limits - self.limits.max())[None]
        return -self.unit * self.shifts[:, None] * (np.arange(len(self.limits)) > 0)

    @property
    def gaps(self) -> Floats:
        """The best action's lead over the next, in σ."""
        return np.round(-np.sort(self.means)[:, -2] / self.unit, 9) + 0.0

    @property
    def best(self) -> Floats:
        """(gaps, M) weights that average over the best actions."""
        tied = self.means >= -1e-9 * self.unit
        return tied / tied.sum(axis=1, keepdims=True)


@dataclass(frozen=True, eq=False)
class Seen:
    """The samples of consecutive backups of one action; each backup begins at one of `starts`.

    A backup with none in reach has its nearest sample instead, whose weight φ is zero.
    """

    starts: Ints
    states: Floats
    distances: Floats
    weights: Floats
    step: Step


@dataclass(frozen=True, eq=False)
class BackupSums:
    """All that equation (3) and its standard error need, with a row of actions for each backup.

    `sums` holds Σφ and Σφe, and optionally Σφ², Σφ²e and Σφ²e², for targets e measured from some
    level. `first` holds the first sample's distance and target, which serve where Σφ is zero.
    """

    sums: Floats
    first: Floats

    def __add__(self, other: "BackupSums") -> "BackupSums":
        """The backups from both samples together."""
        nearer = np.where(self.first[0] <= other.first[0], self.first, other.first)
        return BackupSums(self.sums + other.sums, nearer)

    @cached_property
    def means(self) -> Floats:
        """Γ̂_a J(x) less the level, (n, M)."""
        mass, total = self.sums[:2]
        return np.divide(total, mass, out=self.first[1].copy(), where=mass > 0)

    @property
    def standard_errors(self) -> Floats:
        mass, _, squares, first, second = self.sums
        seen = mass > 0
        spread = (second - 2 * self.means * first) / np.where(seen, squares, 1) + self.means**2
        return standard_error(spread, np.divide(squares, mass**2, out=1.0 + 0 * mass, where=seen))


@dataclass(frozen=True, eq=False)
class KernelWindow:
    """A kernel at `centre`, which like `bandwidth` is (d,) in units of the cube."""

    problem: Problem
    kernel: Kernel
    bandwidth: Floats
    centre: Floats

    @property
    def volume(self) -> float:
        """The share of the samples that are drawn."""
        return float(self._box[1].prod())

    def backups(
        self,
        value: ValueFunction,
        levels: Floats,
        samples: int,
        count: int,
        rng: np.random.Generator,
        *,
        errors: bool = False,
    ) -> BackupSums:
        """`count` backups of every action, each from `samples` transitions, less its level."""
        each = [
            np.hstack(
                [
                    self.sums(self.draw(action, samples, size, rng), value, level, errors)
                    for size in self._blocks(samples, count)
                ]
            )
            for action, level in enumerate(levels)
        ]
        table = np.stack(each, axis=-1)
        return BackupSums(table[2:], table[:2])

    def draw(self, action: int, samples: int, count: int, rng: np.random.Generator) -> Seen:
        """What `count` backups of one action see."""
        low, width = self._box
        counts = rng.binomial(samples, self.volume, count)
        unit = low + width * rng.random((counts.sum(), len(low)))
        distances = self._distances(unit)
        weights = self.kernel(distances) if len(unit) else distances
        if not weights.all():
            seen = np.flatnonzero(weights)
            counts = np.diff(np.searchsorted(seen, counts.cumsum()), prepend=0)
            unit, distances, weights = unit.take(seen, axis=0), distances[seen], weights[seen]
        if not counts.all():
            places = counts.cumsum()[counts == 0]
            nearest = np.array([self._nearest_unseen(samples, rng) for _ in places])
            unit, weights = np.insert(unit, places, nearest, axis=0), np.insert(weights, places, 0)
            distances, counts = self._distances(unit), counts.clip(min=1)
        states = self.problem.from_unit(unit)
        step = Step(*self.problem.step(states, np.full(len(unit), action), rng))
        return Seen(counts.cumsum() - counts, states, distances, weights, step)

    def sums(self, seen: Seen, value: ValueFunction, level: float, errors: bool) -> Floats:
        """The rows of `BackupSums.first`, then those of `BackupSums.sums`."""
        found, weights = targets(self.problem, value, seen.states, seen.step) - level, seen.weights
        weighted = weights * found
        terms = [weights, weighted]
        if errors:
            terms += [weights**2, weights * weighted, weighted**2]
        sums = [np.add.reduceat(term, seen.starts) for term in terms]
        return np.array([seen.distances[seen.starts], found[seen.starts], *sums])

    @cached_property
    def _box(self) -> tuple[Floats, Floats]:
        """The lower corner and the sides of the part of the cube in the kernel's reach."""
        reach = self.kernel.reach() * self.bandwidth
        low = (self.centre - reach).clip(min=0)
        return low, (self.centre + reach).clip(max=1) - low

    def _blocks(self, samples: int, count: int) -> Iterator[int]:
        size = max(1, int(_BLOCK / (1 + samples * self.volume)))
        return (min(size, count - start) for start in range(0, count, size))

    def _distances(self, unit: Floats) -> Floats:
        """z = ‖x − x_s‖/b, a coordinate at a time: NumPy is slow along a short axis."""
        axes = zip(unit.T, self.centre, self.bandwidth, strict=True)
        offsets = [(column - centre) * (1 / width) for column, centre, width in axes]
        return np.abs(offsets[0]) if len(offsets) == 1 else np.sqrt(sum(z * z for z in offsets))

    def _nearest_unseen(self, samples: int, rng: np.random.Generator) -> Floats:
        """The nearest of `samples` uniform starts, given that the kernel sees none of them."""
        low, width = self._box
        unseen = np.empty((0, len(low)))
        while len(unseen) < samples:
            unit = rng.random((samples, len(low)))
            inside = ((unit >= low) & (unit <= low + width)).all(axis=1)
            unseen = np.vstack([unseen, unit[~inside | (self.kernel(self._distances(unit)) == 0)]])
        return unseen[self._distances(unseen[:samples]).argmin()]


@dataclass(frozen=True, kw_only=True)
class OneBackup(Experiment, ABC):
    """A replicate is a batch of independent backups of every action, at one state.

    Parameters
    ----------
    state : x, in the problem's units; by default the centre of its box
    value : J: "optimal" for J*, or "linear" for the mean coordinate on the cube, which is cheaper
    gaps : the lead of action 0 over every other, in units of σ, set by shifting the rewards.
        With none, the problem keeps its own gaps.
    draws : fresh draws of each action, from which μ_a and σ_a are found if there is no closed form
    """

    state: Sequence[float] | None = None
    value: Value = "optimal"
    gaps: Gaps = (0, 0.25, 0.5, 0.75, 1, 1.5, 2, 3)
    draws: Draws = DRAWS

    axes: ClassVar[Mapping[str, Sequence[Any]]] = {"backups": (500,)}

    def check(self, cells: Sequence[Cell]) -> None:
        require_choice(cells)
        for cell in cells:
            count("backups", cell.labels["backups"], at_least=3, at_most=_MOST_BACKUPS)
            if not self.window(cell).kernel.polynomial and self._mass(cell) < _LEAST_MASS:
                raise InputError(
                    f"With {cell.samples} samples the kernel sees almost none at this state. "
                    "Give more samples or a wider bandwidth."
                )

    def memory_needed(self, cell: Cell) -> float:
        """One backup's samples, and a batch's sums and estimates."""
        problem, batch = cell.problem, cell.labels["backups"]
        seen = cell.samples * self.window(cell).volume * (4 * problem.dim + problem.actions + 12)
        return 8.0 * (seen + batch * (40 * problem.actions + 20 * len(self.gaps)))

    def prepare(self, cell: Cell) -> Any:
        return self.law(cell)

    def law(self, cell: Cell) -> Law:
        window, problem = self.window(cell), cell.problem
        where = require_theory(cell), problem.from_unit(window.centre), range(problem.actions)
        source = FixedFunction(self.value).law(problem, *where, self.draws)
        law = Law(source, cell.samples, self._mass(cell), np.unique(self.gaps))
        if not law.unit > 0:
            raise InputError(
                "The backups have no variance at this state, so there is no bias. Choose another "
                "state, or a wider bandwidth."
            )
        return law

    def draw(self, cell: Cell, rng: np.random.Generator) -> None:
        """Nothing: what the kernel sees depends on the bandwidth."""

    def window(self, cell: Cell) -> KernelWindow:
        problem, centre = cell.problem, np.full(cell.problem.dim, 0.5)
        if self.state is not None:
            centres = problem.to_unit(points("state", self.state, problem.dim))
            if len(centres) != 1 or (np.abs(centres - 0.5) > 0.5).any():
                raise InputError(f"state must be one state within the bounds, not {self.state}.")
            centre = centres[0]
        smoothing = require_theory(cell)
        return KernelWindow(problem, smoothing.kernel, smoothing.widths(problem.dim), centre)

    def backups(
        self, cell: Cell, law: Law, samples: int, rng: np.random.Generator, errors: bool = False
    ) -> BackupSums:
        """A batch of backups, less their limits h_b."""
        value, batch = FixedFunction(self.value).of(cell.problem), int(cell.labels["backups"])
        return self.window(cell).backups(value, law.limits, samples, batch, rng, errors=errors)

    def differs_from_estimator(self, cell: Cell, law: Law, rng: np.random.Generator) -> bool:
        """Whether the estimator itself, given one more backup's samples, gets another answer."""
        window, value = self.window(cell), FixedFunction(self.value).of(cell.problem)
        seen = window.draw(0, cell.samples, 1, rng)
        table = window.sums(seen, value, 0.0, errors=False)
        data = Transitions(seen.states, np.zeros(len(seen.states), int), *seen.step)
        theirs = cell.estimator.backup(data, value, cell.problem.from_unit(window.centre))
        return not abs(theirs[0, 0] - BackupSums(table[2:], table[:2]).means[0]) <= (
            _AGREEMENT * law.unit + 1e-12 * abs(theirs[0, 0])
        )

    def _mass(self, cell: Cell) -> float:
        window = self.window(cell)
        state = cell.problem.from_unit(window.centre)
        return cell.samples * kernel_mass(cell.problem, window.kernel, window.bandwidth, state)[0]


def estimator_doubts(outcomes: Outcomes) -> list[str]:
    """The doubt that follows if any replicate's `differs_from_estimator` was true."""
    if not any(outcome.rows["differs"].any() for outcome in outcomes):
        return []
    return [
        "The backups of this study differ from the estimator's own on the same samples. Use KBRL's "
        "own backup, and a J that gives the same value each time."
    ]
