"""Many independent backups at one state, drawing only the samples that the kernel sees.

Of m uniform starts, a binomial number fall in a box around the state, and those are uniform in
it. The rest have no weight, so equation (3) on these alone has exactly the law of KBRL's backup.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kbrl_stats.arrays import Floats, Ints
from kbrl_stats.estimators.corrections.standard_errors import standard_error
from kbrl_stats.problems.base import Problem
from kbrl_stats.problems.process import Step, ValueFunction
from kbrl_stats.smoothing.kernels import Kernel
from kbrl_stats.theory.backup_law import targets

_BLOCK = 2**14  # samples in hand at once: few enough to stay in the processor's cache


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
class Backups:
    """All that equation (3) and its standard error need, with a row of actions for each backup.

    `sums` holds Σφ and Σφe, and optionally Σφ², Σφ²e and Σφ²e², for targets e measured from some
    level. `first` holds the first sample's distance and target, which serve where Σφ is zero.
    """

    sums: Floats
    first: Floats

    def __add__(self, other: "Backups") -> "Backups":
        """The backups from both samples together."""
        nearer = np.where(self.first[0] <= other.first[0], self.first, other.first)
        return Backups(self.sums + other.sums, nearer)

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
class Window:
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
    ) -> Backups:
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
        return Backups(table[2:], table[:2])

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
        """The rows of `Backups.first`, then those of `Backups.sums`."""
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
