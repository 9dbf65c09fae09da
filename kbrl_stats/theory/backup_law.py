"""The limit law of the backups of a fixed J at some states, on any problem.

Lemma 1 and Theorem 5 hold for any fixed J, so an approximate J* brings no error. They need only
moments of ξ(x) = k̃(Z, x)(Υ − h_b(x)). A closed form gives those by quadrature. For any other
problem they are means over fresh draws, whose error is Monte-Carlo error.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from kbrl_stats.arrays import Floats
from kbrl_stats.diagnostics.findings import Check
from kbrl_stats.problems.bandit import Bandit
from kbrl_stats.problems.base import Problem
from kbrl_stats.problems.manufactured import Manufactured
from kbrl_stats.problems.process import Step, ValueFunction
from kbrl_stats.problems.quadrature import Smoother
from kbrl_stats.problems.replacement import Replacement
from kbrl_stats.theory.backup import backup_covariance, version_error

_CLOSED_FORMS = (Manufactured, Bandit, Replacement)
_GROUPS = 32  # of the jackknife
_BLOCK = 2**13
_SHAPE_DRAWS = 2**15  # for a closed form, whose model lacks only the higher moments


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
