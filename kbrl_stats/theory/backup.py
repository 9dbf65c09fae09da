"""The law of one backup, equation (3), from the model and by quadrature.

With Υ = r + αJ(Y), h = E[Υ | Z], s² = Var[Υ | Z] and k̃ the kernel normalised over the cube, the
backup at x tends to h_b(x) = ∫k̃h. Lemma 1's limit of m times its covariance is

    ∫k̃(z, x)k̃(z, x′)[s² + (h − h_b(x))(h − h_b(x′))]dz.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from kbrl_stats.arrays import Floats
from kbrl_stats.problems.base import Problem
from kbrl_stats.problems.model import Model
from kbrl_stats.problems.process import ValueFunction
from kbrl_stats.problems.quadrature import Smoother, Window
from kbrl_stats.smoothing.kernels import KernelLike


@dataclass(frozen=True, eq=False)
class Moments:
    """A backup's limit h_b and m times its variance, each (n, M), with their numerical errors."""

    mean: Floats
    variance: Floats
    mean_error: float
    variance_error: float


def kernel_mass(
    problem: Problem, kernel: KernelLike, bandwidth: ArrayLike, states: ArrayLike
) -> Floats:
    """∫φ(‖z − x‖/b)dz over the unit cube, (n,)."""
    return problem.smoother(kernel, bandwidth).mass(problem.to_unit(states))


def backup_moments(
    problem: Problem,
    value: ValueFunction,
    kernel: KernelLike,
    bandwidth: ArrayLike,
    states: ArrayLike,
) -> Moments:
    """h_b(x) and ∫k̃²(s² + (h − h_b(x))²)dz, for the backup of J = `value`."""
    mean, variance = problem.target_mean(value), problem.target_variance(value)

    def moments(window: Window) -> Floats:
        h = window.tabulate(lambda unit: mean(problem.from_unit(unit)))
        s2 = window.tabulate(lambda unit: variance(problem.from_unit(unit)))
        limit, density = window.mean(h), window.density[..., None]
        centred = h - limit[:, None]
        # The first-order effect of the errors in h and s² on the variance.
        doubt = variance.error + 4 * mean.error * np.abs(centred)
        return np.stack([limit, *(window.mean(density * f) for f in (s2 + centred**2, doubt))])

    fine, coarse = (
        np.concatenate([moments(w) for w in smoother.windows(problem.to_unit(states))], axis=1)
        for smoother in _smoothers(problem, kernel, bandwidth)
    )
    distance = np.abs(fine - coarse).max(axis=(1, 2))
    return Moments(fine[0], fine[1], distance[0] + mean.error, distance[1] + fine[2].max())


def backup_covariance(
    problem: Problem,
    value: ValueFunction,
    kernel: KernelLike,
    bandwidth: ArrayLike,
    states: ArrayLike,
    *,
    centred: bool = True,
) -> Floats:
    """m times the limit covariance of the backups at n states, (models, M, n, n).

    There is one for each of the problem's models. The first is the finest; `version_error` takes
    the numerical error of anything derived from it. Without `centred` it is the covariance in the
    proof of Lemma 1, Cov[k̃(Z, x)Υ, k̃(Z, x′)Υ], which treats the weights' sum as a constant.
    """
    centres = problem.to_unit(states)
    return np.array(
        [
            model_covariance(model, problem.tabulated(value, model), smoother, centres, centred)
            for model, smoother in zip(
                problem.models, problem.smoothers(kernel, bandwidth), strict=True
            )
        ]
    )


def model_covariance(
    model: Model, values: Floats, smoother: Smoother, centres: Floats, centred: bool = True
) -> Floats:
    """One model's `backup_covariance`, (M, n, n), for J at its nodes and points of the cube."""
    mean, variance = model.target_mean(values), model.target_variance(values)
    limits, masses, rows = smoother.averaged(mean)(centres), smoother.mass(centres), []
    centring = limits * centred
    for centre, own in zip(centres, centring, strict=True):
        window = next(smoother.windows(centre[None]))
        nodes = window.nodes[0]
        h, both = mean(nodes), smoother.profile(centres, nodes) * window.weights
        second = both @ (variance(nodes) + (h - own) * h) - centring * (both @ (h - own))
        rows.append(second / masses[:, None])
    matrix, left = np.moveaxis(np.array(rows), 2, 0), limits - centring
    return (matrix + matrix.transpose(0, 2, 1)) / 2 - np.einsum("ia,ja->aij", left, left)


def version_error(versions: Floats) -> float:
    """The numerical error of `versions[0]`, from the coarser models' versions of it.

    It is twice their largest distance, since for one number they may both agree by chance.
    """
    return 2 * float(np.abs(versions - versions[0]).max())


def _smoothers(problem: Problem, kernel: KernelLike, bandwidth: ArrayLike) -> list[Smoother]:
    fine = problem.smoother(kernel, bandwidth)
    return [fine, fine.coarsened()]
