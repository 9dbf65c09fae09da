"""What a kind of study may ask of its cells, and whether the theory describes one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kbrl_stats.arrays import Floats
from kbrl_stats.errors import InputError
from kbrl_stats.estimators.core.fit import Fit
from kbrl_stats.estimators.core.kernel_fit import KernelFit
from kbrl_stats.estimators.kbrl import KBRL, KBRLFit
from kbrl_stats.experiments.cell import Cell
from kbrl_stats.smoothing.kernels import Kernel


class Smoothing(NamedTuple):
    """Equation (4)'s kernel and bandwidth, which the theory takes after the problem."""

    kernel: Kernel
    bandwidth: tuple[float, ...]

    def widths(self, dim: int) -> Floats:
        """The bandwidth along each coordinate."""
        return np.broadcast_to(self.bandwidth, dim)


def is_automatic(cell: Cell) -> bool:
    """Whether the bandwidth is known to be chosen from the data."""
    if isinstance(cell.estimator, KBRL):
        return isinstance(cell.estimator.bandwidth, str)
    return cell.labels.get("bandwidth") == "auto"


def given_smoothing(cell: Cell) -> Smoothing | None:
    """None unless the estimator is KBRL with kernel weights and a bandwidth for all actions."""
    estimator = cell.estimator
    if not (isinstance(estimator, KBRL) and estimator.weights == "kernel"):
        return None
    if isinstance(estimator.bandwidth, str) or np.ndim(estimator.bandwidth) > 1:
        return None
    return Smoothing(estimator.settings.kernel, tuple(np.ravel(estimator.bandwidth).tolist()))


def smoothing_of(cell: Cell) -> Smoothing | None:
    """The given smoothing, if the theory describes it: the problem's own task, uniform starts."""
    smoothing, estimator, problem = given_smoothing(cell), cell.estimator, cell.problem
    if smoothing is None or estimator.bounds is None or estimator.untried != "nearest":
        return None
    cube = all(map(np.allclose, estimator.bounds, problem.bounds))
    discount = None if problem.averaged else problem.discount
    task = estimator.discount == discount and estimator.horizon == problem.horizon
    return smoothing if cube and task and cell.uniform_starts else None


def kernel_fit_of(fit: Fit) -> KernelFit | None:
    """Equation (5) as it was solved, which the proofs are about; None for any other method.

    The estimator cannot say, since a user's own may return KBRL's fit.
    """
    return fit.core if isinstance(fit, KBRLFit) else None


def require_theory(cell: Cell) -> Smoothing:
    """The smoothing of a cell that must be plain KBRL, as the theory describes it."""
    smoothing = smoothing_of(cell)
    if smoothing is None or cell.estimator.correction is not None:
        raise InputError(
            "This study needs the estimator kbrl with kernel weights, no correction and a "
            "fixed bandwidth, as in bandwidth = [0.1] under [grid]; with the problem's own "
            'discount and bounds; and uniform starts. The kind "comparison" takes any other.'
        )
    return smoothing


def window_size(cell: Cell) -> float:
    """m·b^d, rounded so that a declared threshold is met exactly."""
    return round(cell.samples * float(require_theory(cell).widths(cell.problem.dim).prod()), 9)


def require_one_bandwidth(cell: Cell) -> float:
    """b, for a study that has no meaning unless equation (4) has one given bandwidth."""
    smoothing = given_smoothing(cell)
    if smoothing is None or len(smoothing.bandwidth) > 1:
        raise InputError(
            'This study is about equation (4): it needs the estimator "kbrl" with kernel '
            'weights and numbers or schedules as bandwidths, not "auto".'
        )
    return smoothing.bandwidth[0]


def require_no_horizon(cells: Sequence[Cell]) -> None:
    if any(cell.problem.horizon is not None for cell in cells):
        raise InputError("This study is of the fixed point: the problem must have no horizon.")


def require_choice(cells: Sequence[Cell]) -> None:
    if any(cell.problem.actions < 2 for cell in cells):
        raise InputError("A maximum needs at least two actions, but the problem has one.")


def require_sizes(cells: Sequence[Cell]) -> None:
    if len({cell.samples for cell in cells}) < 2:
        raise InputError("This study follows the error as m grows: give at least two samples.")
