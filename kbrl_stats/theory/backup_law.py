"""The limit law of the backups of a fixed J at some states, on any problem.

Lemma 1 and Theorem 5 hold for any fixed J, so an approximate J* brings no error. They need only
moments of ξ(x) = k̃(Z, x)(Υ − h_b(x)). A closed form gives those by quadrature. For any other
problem they are means over fresh draws, whose error is Monte-Carlo error.

Those moments also say how far from its limit a finite m may leave a statistic. With L as in
`shape_allowance`, the allowances beyond one backup's are:

- the fixed point's shape and variance: a backup's, plus twice the maximum's predicted bias in
  standard deviations;
- the fixed point's mean: as for its shape, with the first part divided by √(1 − α);
- Theorem 5, relative: twice the effect of the backups' skewness, and (1 + gap²)L²;
- the maximum's bias at the fixed point, relative: √3·L, and the kernel's integral over the cube.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from kbrl_stats.arguments import Count
from kbrl_stats.arrays import Floats
from kbrl_stats.diagnostics.findings import Check
from kbrl_stats.problems.bandit import Bandit
from kbrl_stats.problems.base import Problem
from kbrl_stats.problems.manufactured import Manufactured
from kbrl_stats.problems.process import Step, ValueFunction
from kbrl_stats.problems.quadrature import Smoother
from kbrl_stats.problems.replacement import Replacement
from kbrl_stats.problems.stratified import StratifiedGenerator
from kbrl_stats.smoothing.kernels import Kernel
from kbrl_stats.theory.backup import backup_covariance, version_error
from kbrl_stats.theory.kept import kept, smoothing_key

Draws = Annotated[int, Count(at_least=1024, at_most=2**32)]
DRAWS = 2**20

_CLOSED_FORMS = (Manufactured, Bandit, Replacement)
_GROUPS = 32  # of the jackknife
_BLOCK, _STRATIFIED_BLOCK = 2**13, 2**16  # transitions in hand at once
_SHAPE_DRAWS = 2**15  # for a closed form, whose model lacks only the higher moments
_WORDS = {"optimal": "the true values J*", "linear": "a linear function J", "zero": "J = 0"}


@dataclass(frozen=True, eq=False)
class BackupLaw:
    """For A actions at n states. Some arrays have V versions, of which the first is the best.

    The other versions are those of coarser models or, if `simulated`, of the jackknife.

    Attributes
    ----------
    means : (V, A, n) h_b
    covariance, uncentred : (V, A, n, n) m times the covariance, and the same in Lemma 1's proof
    skewness : (A, n) √m times the backup's skewness
    kurtosis : (A, n) Eξ⁴/(Eξ²)². Over m, it says how far a backup still is from its limit.
    """

    means: Floats
    covariance: Floats
    uncentred: Floats
    skewness: Floats
    kurtosis: Floats
    simulated: bool

    @property
    def variances(self) -> Floats:
        """(V, A, n). What is only rounding is zero."""
        variances = np.diagonal(self.covariance, axis1=2, axis2=3)
        return np.where(variances[0] > (1e-10 * self.means[0]) ** 2, variances.clip(min=0), 0.0)

    def error(self, versions: Floats) -> float:
        """About two standard errors of a quantity, or the bound on its numerical error."""
        return 2 * _jackknife_error(versions) if self.simulated else version_error(versions)

    def allowing_for(self, check: Check, versions: Floats) -> Check:
        """The check with this law's error added, given its quantity under each version."""
        if not self.simulated:
            return replace(check, slack=check.slack + version_error(versions))
        parts = np.square([check.se or 0.0, _jackknife_error(versions)])
        if not parts[1]:
            return check
        dof = parts.sum() ** 2 / (parts**2 / [check.dof, len(versions) - 2]).sum()  # Satterthwaite
        return replace(check, se=float(np.sqrt(parts.sum())), dof=float(dof))


@dataclass(frozen=True)
class FixedFunction:
    """J: the function of this name, plus a constant."""

    name: str = "optimal"
    shift: float = 0.0

    def of(self, problem: Problem) -> ValueFunction:
        if self.name == "optimal":
            optimal = problem.value
            return (lambda states: optimal(states) + self.shift) if self.shift else optimal
        low, high = problem.bounds
        slopes = (self.name == "linear") / (problem.dim * np.subtract(high, low))
        return lambda states: states.dot(slopes) - (low @ slopes - self.shift)

    def law(
        self,
        problem: Problem,
        smoothing: tuple[Kernel, tuple[float, ...]],
        states: Floats,
        actions: Sequence[int],
        draws: int,
    ) -> BackupLaw:
        """It does not depend on m, so cells share it."""

        def compute() -> dict[str, Floats]:
            smoother = problem.smoother(*smoothing)
            return vars(backup_law(problem, self.of(problem), smoother, states, actions, draws))

        key = (self, smoothing_key(*smoothing), states.tolist(), list(actions), draws)
        return BackupLaw(**kept(problem, key, compute))

    @property
    def words(self) -> str:
        """What J is, in a sentence."""
        return _WORDS[self.name] + (f", plus {self.shift:.3g}" if self.shift else "")

    @property
    def remarks(self) -> list[str]:
        """That J is not J*, if it is not."""
        if self == FixedFunction():
            return []
        return [f"The backups are of {self.words}, not of J*. The claim is made for any J."]


def backup_law(
    problem: Problem,
    value: ValueFunction,
    smoother: Smoother,
    states: Floats,
    actions: Sequence[int],
    draws: int,
    rng: np.random.Generator | None = None,
) -> BackupLaw:
    """The law for J = `value`, from `draws` starts for each action unless there is a closed form.

    The default stream is fixed, and none of a study's replicates uses it.
    """
    exact, rng = isinstance(problem, _CLOSED_FORMS), rng or np.random.default_rng(0)
    centres, count = problem.to_unit(states), min(draws, _SHAPE_DRAWS) if exact else draws
    each = [_drawn(problem, value, smoother, centres, action, count, rng) for action in actions]
    means, covariance, uncentred, skewness, kurtosis = (
        np.stack(part, axis=1) for part in zip(*each, strict=True)
    )
    if exact:
        smoothing, taken = (smoother.kernel, smoother.bandwidth), list(actions)
        covariance, uncentred = (
            backup_covariance(problem, value, *smoothing, states, centred=centred)[:, taken]
            for centred in (True, False)
        )
        means = np.array(
            [
                rule.averaged(model.target_mean(problem.tabulated(value, model)))(centres).T[taken]
                for model, rule in zip(problem.models, problem.smoothers(*smoothing), strict=True)
            ]
        )
    return BackupLaw(means, covariance, uncentred, skewness[0], kurtosis[0], not exact)


def optimal_kurtosis(problem: Problem, smoother: Smoother, states: Floats) -> Floats:
    """`BackupLaw.kurtosis` for J* and every action, known well enough for an allowance."""
    actions = range(problem.actions)
    return backup_law(problem, problem.value, smoother, states, actions, 2**16).kurtosis


def shape_allowance(kurtosis: Floats, samples: int) -> float:
    """For a backup's shape, given `BackupLaw.kurtosis`.

    With L² = Eξ⁴/(m(Eξ²)²), the mean of the ξ has a skewness of at most L and an excess kurtosis
    below L². The factors allow for the ratio's denominator, whose variance is below L² too.
    """
    return 2 * math.sqrt(np.max(kurtosis) / samples) + variance_allowance(kurtosis, samples)


def variance_allowance(kurtosis: Floats, samples: int) -> float:
    """For the relative error of a backup's variance: 3L²."""
    return 3 * float(np.max(kurtosis)) / samples


def simulated_backups(
    problem: Problem, values: Sequence[ValueFunction], states: Floats, draws: int, seed: int
) -> Floats:
    """The mean of r + αJ(Y) for each J, (values, n, M). A seed gives the same random numbers."""
    means = np.empty((len(values), len(states), problem.actions))
    size = max(_STRATIFIED_BLOCK // draws, 1)
    for action in range(problem.actions):
        bits = np.random.PCG64(seed)
        for block in (slice(start, start + size) for start in range(0, len(states), size)):
            starts = np.repeat(states[block], draws, axis=0)
            rng = StratifiedGenerator(bits, len(starts), draws)
            step = Step(*problem.step(starts, np.full(len(starts), action), rng))
            for own, value in zip(means, values, strict=True):
                found = targets(problem, value, starts, step)
                own[block, action] = found.reshape(-1, draws).mean(axis=1)
    return means


def targets(problem: Problem, value: ValueFunction, states: Floats, step: Step) -> Floats:
    """Υ = r + αJ(Y), for a step from these states."""
    rewards, successors = np.ravel(step.rewards), np.reshape(step.next_states, states.shape)
    if step.terminated is None or not np.any(step.terminated):
        return rewards + problem.discount * value(successors)
    ended = np.ravel(step.terminated).astype(bool)
    return rewards + problem.discount * value(np.where(ended[:, None], states, successors)) * ~ended


def _drawn(
    problem: Problem,
    value: ValueFunction,
    smoother: Smoother,
    centres: Floats,
    action: int,
    draws: int,
    rng: np.random.Generator,
) -> tuple[Floats, ...]:
    """One action's arrays of `BackupLaw`, each in all its versions."""
    reach, n = smoother.kernel.reach() * smoother.bandwidth, len(centres)
    low, high = (centres.min(axis=0) - reach).clip(0), (centres.max(axis=0) + reach).clip(max=1)
    blocks = _GROUPS * -(-draws // (_GROUPS * _BLOCK))
    size = -(-draws // blocks)

    def block() -> tuple[Floats, Floats]:
        unit = rng.uniform(low, high, (size, problem.dim))
        weights = smoother.profile(centres, unit)
        seen = weights.any(axis=0)
        starts = problem.from_unit(unit.compress(seen, axis=0))
        if not len(starts):
            return weights[:, :0], np.zeros(0)
        step = Step(*problem.step(starts, np.full(len(starts), action), rng))
        return weights.compress(seen, axis=1), targets(problem, value, starts, step)

    # Targets are measured from a first estimate of h_b, so that no digits cancel.
    weights, found = block()
    levels = weights @ found / weights.sum(axis=1).clip(min=1e-300)
    powers, products = np.zeros((_GROUPS, 4, n)), np.zeros((_GROUPS, 2 * n, 2 * n))
    for index in range(blocks):
        weights, found = block()
        terms = weights * (found - levels[:, None])
        both, squares = np.vstack([terms, weights]), terms * terms
        sums = [part.sum(axis=1) for part in (weights, terms, squares * terms, squares * squares)]
        powers[index % _GROUPS] += sums
        products[index % _GROUPS] += both @ both.T
    # Means over the whole cube, from all groups and then from all but each.
    shares = np.vstack([np.full(_GROUPS, 1 / _GROUPS), (1 - np.eye(_GROUPS)) / (_GROUPS - 1)])
    shares *= np.prod(high - low) * _GROUPS / (blocks * size)
    return _moments(levels, np.tensordot(shares, powers, 1), np.tensordot(shares, products, 1))


def _moments(levels: Floats, powers: Floats, products: Floats) -> tuple[Floats, ...]:
    """With t = φ·(Υ − level): from the means of φ, t, t³ and t⁴, and of (t, φ) times itself."""
    (mass, first, third, fourth), n = powers.transpose(1, 0, 2), len(levels)
    tt, tw, ww = products[:, :n, :n], products[:, :n, n:], products[:, n:, n:]

    def about(shift: Floats) -> Floats:
        cross = tw * shift[:, None]
        total = tt - cross - cross.transpose(0, 2, 1) + ww * shift[:, None] * shift[..., None]
        return total / mass[:, None] / mass[..., None]

    with np.errstate(divide="ignore", invalid="ignore"):
        shift = first / mass
        means, covariance = levels + shift, about(shift)
        uncentred = about(shift - means) - means[:, None] * means[..., None]
        square, with_weights = (np.diagonal(part, axis1=1, axis2=2) for part in (tt, tw))
        # The second term is from the ratio's denominator.
        skewness = third / square**1.5 - 6 * with_weights / mass / np.sqrt(square)
        return (
            means,
            covariance,
            uncentred,
            np.nan_to_num(skewness),
            np.nan_to_num(fourth / square**2),
        )


def _jackknife_error(versions: Floats) -> float:
    return float(np.sqrt(len(versions) - 2) * np.std(versions[1:]))
