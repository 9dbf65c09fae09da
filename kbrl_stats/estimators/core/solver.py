"""The fixed point of a Bellman operator, with a certificate of its error.

For any J, with residual ρ = ΛJ − J, the fixed point lies between ΛJ + β/(1 − β)·min ρ and
ΛJ + β/(1 − β)·max ρ (MacQueen; Porteus). Here β is α times the least or the greatest chance of
continuing, whichever widens the interval. The bounds hold however J was found, so the search may
be bold: steps of a coarse operator if there is one, Anderson mixing, then policy iteration if that
is slow, and last plain value iteration, which always converges (Theorem 1).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from kbrl_stats.arrays import Floats
from kbrl_stats.estimators.core.anderson import Mixer
from kbrl_stats.estimators.core.bellman import Bellman
from kbrl_stats.estimators.core.greedy import Greedy
from kbrl_stats.estimators.core.policy_evaluation import PolicyEvaluator
from kbrl_stats.smoothing.compiled import compiled
from kbrl_stats.smoothing.weights import EPSILON

MAX_SWEEPS = 1_000_000
_DEFAULT_TOL = 1e-8
_RESTART_AFTER = 30  # sweeps of mixing with no gain
_ROUGH_ROUNDS, _POLICY_ROUNDS = 100, 500
_COARSE_SHARE, _COARSE_SWEEPS = 0.03, 100  # of the error, to which a coarse problem is solved
_FINEST_TOL = 1e-250  # mixing divides by the residual, which must not underflow
_EXPLODED = 1e12  # growth of the residual that counts as divergence


@dataclass(frozen=True, eq=False)
class Solution:
    """Values on the operator's states, and how far to trust them.

    `converged` says that `error_bound` met the tolerance, or the rounding floor if that is higher.
    `gain` is the average reward, to which the values are relative; 0 under any other criterion.
    With a gain, `error_bound` bounds its error, and the residual of the values' equation.
    """

    values: Floats
    converged: bool
    error_bound: float
    sweeps: int
    diverged: bool = False
    gain: float = 0.0

    @property
    def largest(self) -> float:
        """The size of the largest value."""
        return float(np.abs(self.values).max(initial=0))

    def after(self, t: int) -> Floats:
        """The values that Q̂ at time t is built from."""
        return self.values


def tolerance(tol: float | None, reward_span: float) -> float:
    """`tol`; or by default 1e-8, and less in proportion if the rewards span less than 1."""
    return _DEFAULT_TOL * (min(reward_span, 1.0) or 1.0) if tol is None else tol


def solve(
    bellman: Bellman, tol: float, max_sweeps: int = MAX_SWEEPS, guess: Floats | None = None
) -> Solution:
    """Solve J = ΛJ to within `tol` in the supremum norm. A good `guess` saves sweeps."""
    if bellman.size == 0:
        return Solution(np.empty(0), converged=True, error_bound=0.0, sweeps=0)
    if not all(weights.non_negative for weights in bellman.weights):
        return _iterated(bellman, tol, max_sweeps)
    search = Search(
        bellman, tol, max_sweeps, np.zeros(bellman.size) if guess is None else guess.copy()
    )
    search.run()
    return search.solution()


def _iterated(bellman: Bellman, tol: float, max_sweeps: int) -> Solution:
    """Plain iteration: mixing would find a fixed point that value iteration runs away from.

    With no terminal state a constant only shifts the iterates, so the slow level is carried apart.
    """
    alpha = bellman.discount
    carried = alpha if bellman.successor_of.max() < bellman.size else 0.0
    solution = accelerate(
        lambda values: bellman.step(values) - carried * values.mean(),
        np.zeros(bellman.size),
        discount=alpha,
        tol=tol,
        max_sweeps=max_sweeps,
        mix=False,
    )
    level = carried * solution.values.mean() / (1 - alpha)
    return replace(solution, values=solution.values + level)


def precision(bellman: Bellman) -> float:
    """A bound on the error of a sweep, relative to the largest number in it."""
    return max(weights.error for weights in bellman.weights) + 2 * EPSILON


class Search:
    """Sweeps from any iterate, remembering as `image` the one with the best certificate."""

    def __init__(self, bellman: Bellman, tol: float, max_sweeps: int, start: Floats) -> None:
        self.tol, self.max_sweeps, self.sweeps = max(tol, _FINEST_TOL), max_sweeps, 0
        self.discount = alpha = bellman.discount
        self.stochastic = int(bellman.successor_of.max()) < bellman.size
        # With no terminal state a constant only shifts the values, so it is carried apart.
        self.level = float(bellman.rewards[0]) if self.stochastic else 0.0
        self.bellman = replace(bellman, rewards=bellman.rewards - self.level)
        self.coarse = self.bellman.coarse()
        least, most = (1.0, 1.0) if self.stochastic else _continuing(bellman, self.coarse)
        self.gains = (alpha * least / (1 - alpha * least), alpha * most / (1 - alpha * most))
        self.precision = precision(bellman)
        self.evaluator = PolicyEvaluator(self.bellman)
        self.greedy = Greedy(self.bellman) if Greedy.pays(bellman) else None
        self.error, self.converged = math.inf, False
        self.image, self.offset = start, 0.0

    @property
    def finished(self) -> bool:
        return self.converged or self.sweeps >= self.max_sweeps

    def run(self, damping: float = 0.0) -> None:
        """Value iteration keeps the share `damping` of each iterate, which breaks any period."""
        last = partial(self.iterate, damping)
        for stage in (self.correct, self.mix, self.improve_policies, last):
            if not self.finished:
                stage()

    def solution(self) -> Solution:
        values = self.image + (self.offset + self.level / (1 - self.discount))
        error = self.error + 2 * EPSILON * _largest(values)
        return Solution(values, self.converged, error, self.sweeps)

    def sweep(self, values: Floats) -> tuple[Floats, float, float]:
        """ΛJ; the constant to take off it; and the size of the residual."""
        self.sweeps += 1
        targets = self.bellman.targets(values)
        image = (self.greedy or self.bellman).combine(targets)
        low, high, mean, largest = _residual(values, image, targets)
        less, more = self.gains
        below, above = low * (less if low > 0 else more), high * (more if high > 0 else less)
        width, floor = (above - below) / 2, self.precision * largest * (1 + more)
        stalled = width + floor >= self.error
        if not stalled:
            self.error, self.image, self.offset = width + floor, image, (above + below) / 2
        # The floor is a worst case, so go on below it for as long as that helps.
        at_floor = width <= floor and (stalled or width <= self.tol / 4 + floor / 100)
        self.converged = width + floor <= self.tol or (self.tol < 2 * floor and at_floor)
        if self.stochastic:
            return image, mean, high - low
        return image, 0.0, max(high, -low)

    def correct(self) -> None:
        """Defect correction, for as long as three rounds halve the error.

        Each round solves the coarse problem, with what it lacked in the last sweep as a reward.
        """
        if self.coarse is None:
            return
        mixer, values, errors = Mixer(self.bellman.size), self.image, [math.inf] * 3
        if not values.any():
            values = self._coarsely(self.coarse, values, float(np.ptp(self.bellman.rewards)))
        defect = np.zeros((len(self.coarse.weights), len(values)))
        if self.bellman.immediate is not None:
            defect += self.bellman.immediate
        corrected = replace(self.coarse, immediate=defect)
        while True:
            image, shift, _ = self.sweep(values)
            errors.append(self.error)
            if self.finished or not self.error < errors[-4] / 2:
                return
            if self.greedy is None:
                defect += image - corrected.step(values)
            else:
                self.greedy.add_defect(corrected.action_values(values), defect)
            better = self._coarsely(corrected, image - shift, self.error)
            values = mixer.advance(values, better, 0.0, _largest(better - values) + _FINEST_TOL)

    def _coarsely(self, coarse: Bellman, start: Floats, error: float) -> Floats:
        search = Search(coarse, _COARSE_SHARE * error, _COARSE_SWEEPS, start)
        search.mix()
        return search.image - self.stochastic * search.image.mean()

    def mix(self) -> None:
        """Anderson mixing, for as long as it looks set to finish sooner than policy iteration."""
        mixer, values, reviewed = Mixer(self.bellman.size), self.image, math.inf
        patience, interval = self.evaluator.patience, min(self.evaluator.patience // 4, 30)
        while patience:
            image, shift, spread = self.sweep(values)
            if self.finished or not 0 < spread < math.inf:
                return
            if self.sweeps % interval == 0:
                rate = math.log(reviewed / self.error) / interval
                if self.evaluator.worth(
                    math.log(self.error / self.tol) / (rate + 1e-12), self.sweeps
                ):
                    return
                reviewed = self.error
            values = mixer.advance(values, image, shift, spread)

    def improve_policies(self) -> None:
        self.evaluator.prepare()
        if self.bellman.mixture is None:
            self.greedy = self.greedy or Greedy(self.bellman)
        self._policy_rounds(_ROUGH_ROUNDS)
        # Policies that are evaluated roughly may cycle, or magnify each other's errors.
        if not self.finished:
            self.evaluator.sharpen()
            self._policy_rounds(_POLICY_ROUNDS)

    def _policy_rounds(self, rounds: int) -> None:
        """From the best iterate, until the residual is larger than any policy's could be."""
        values, most = self.image if self.stochastic else self.image + self.offset, math.inf
        for _ in range(rounds):
            image, shift, spread = self.sweep(values)
            if self.finished or spread > most:
                return
            most = min(most, 4 * spread / (1 - self.discount))
            policy = None if self.greedy is None else self.greedy.policy
            change, products = self.evaluator.solve(policy, image - values - shift)
            values, self.sweeps = values + change, self.sweeps + products
            if self.stochastic:
                values -= values.mean()

    def iterate(self, damping: float) -> None:
        values = self.image
        while not self.finished:
            image, shift, _ = self.sweep(values)
            values = damping * values + (1 - damping) * (image - shift)


def _continuing(bellman: Bellman, coarse: Bellman | None = None) -> tuple[float, float]:
    """Bounds on the least and the greatest chance that a step does not terminate."""
    if coarse is not None and _continuing(coarse)[1] == 1:
        return 0.0, 1.0  # a sweep would hardly narrow these
    live = (bellman.successor_of < bellman.size).astype(np.float64)
    pairs = zip(bellman.weights, bellman.slices, strict=True)
    chances = np.array([(c.min(), c.max()) for c in (w.apply(live[s]) for w, s in pairs)])
    return max(float(chances.min()) - 1e-9, 0.0), min(float(chances.max()) + 1e-9, 1.0)


def accelerate(
    step: Callable[[Floats], Floats],
    start: Floats,
    *,
    discount: float,
    tol: float,
    max_sweeps: int,
    mix: bool = True,
) -> Solution:
    """Iterate a map that need not contract, and so has no certificate.

    `error_bound` is the residual over 1 − α, as if it did. Without `mix` this is plain iteration.
    """
    mixer, values = Mixer(len(start)), np.array(start, dtype=np.float64)
    best, least, first, since_best = values, math.inf, None, 0
    for sweeps in range(1, max_sweeps + 1):
        image = np.ascontiguousarray(step(values), dtype=np.float64)
        residual = float(np.abs(image - values).max(initial=0))
        first = residual if first is None else first
        if not residual <= _EXPLODED * first or math.isinf(residual):
            return Solution(values, False, math.inf, sweeps, diverged=True)
        since_best += 1
        if residual < least:
            best, least, since_best = image, residual, 0
        if residual <= max(tol * (1 - discount), 16 * EPSILON * _largest(image)):
            return Solution(image, True, residual / (1 - discount), sweeps)
        if since_best > 100 + 100 / (1 - discount):
            break
        if since_best and since_best % _RESTART_AFTER == 0:
            mixer.restart()
        values = mixer.advance(values, image, 0.0, residual) if mix else image
    grew = first is not None and residual > first
    return Solution(best, False, math.inf if grew else least / (1 - discount), sweeps, grew)


@compiled
def _ordered(value: float) -> np.int64:
    """An integer that sorts as the float does: integer extremes vectorise. Its own inverse."""
    bits = np.float64(value).view(np.int64)
    return bits ^ ((bits >> 63) & 0x7FFFFFFFFFFFFFFF)


@compiled
def _largest(values: Floats) -> float:
    largest = np.int64(0)
    for i in range(len(values)):
        largest = max(largest, np.float64(abs(values[i])).view(np.int64))
    return np.int64(largest).view(np.float64)


@compiled
def _residual(values: Floats, image: Floats, targets: Floats) -> tuple[float, float, float, float]:
    """The residual's least, greatest and mean entry, and the largest number in the sweep."""
    low = high = _ordered(image[0] - values[0])
    total = 0.0
    for i in range(len(values)):
        residual = image[i] - values[i]
        low, high = min(low, _ordered(residual)), max(high, _ordered(residual))
        total += residual
    least = np.int64(_ordered(np.int64(low).view(np.float64))).view(np.float64)
    greatest = np.int64(_ordered(np.int64(high).view(np.float64))).view(np.float64)
    return least, greatest, total / len(values), max(_largest(targets), _largest(image))
