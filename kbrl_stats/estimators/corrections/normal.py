"""Corrections that treat the backups as independent normals with estimated variances.

The standard errors depend on the values backed up, so these operators need not contract. They
are iterated from the plain solution, with no certificate, and a failure is reported as one.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from kbrl_stats.arrays import Bools, Floats
from kbrl_stats.estimators.core.kernel_fit import KernelFit
from kbrl_stats.estimators.corrections.corrected_fit import CorrectedFit
from kbrl_stats.estimators.corrections.standard_errors import Averager, averagers
from kbrl_stats.theory.max_bias import among, max_bias, max_probabilities

_MOST_SWEEPS = 2000
_RESOLUTION = 1e-11  # of one corrected backup, relative to the range of its targets
_RUNAWAY = 1e12  # growth of the values over the plain ones that counts as divergence


def expected_shortfall(q: Floats, errors: Floats) -> Floats:
    """max_a q_a − Σ_a P(a is largest)·q_a, with actions on the last axis."""
    return ((q.max(axis=-1, keepdims=True) - q) * max_probabilities(q, errors)).sum(axis=-1)


#: What each correction takes off the maximum, given the estimates and their standard errors.
RULES: dict[str, Callable[[Floats, Floats], Floats]] = {
    "plug-in": max_bias,
    "weighted": expected_shortfall,
}


@dataclass(eq=False, repr=False, kw_only=True)
class NormalFit(CorrectedFit):
    """A fit with the plug-in or the weighted correction."""

    def value(self, x: ArrayLike, t: int = 0) -> Floats:
        each = averagers(
            self, self.weights_at(x), self.layout.cube.map(x), self.requirements(products=2)
        )
        return self.corrected_maximum(each, self.targets(t), self.allowed(x))

    def corrected_maximum(
        self, each: Iterable[Averager], targets: Floats, allowed: Bools | None
    ) -> Floats:
        pairs = zip(each, self.layout.slices, strict=True)
        q, errors = np.array([average(targets[own]) for average, own in pairs]).transpose(1, 2, 0)
        if allowed is not None:
            q, errors = among(allowed, q, errors)
        return q.max(axis=1) - self.fraction * RULES[self.correction](q, errors)


def normal_fit(plain: KernelFit, correction: str, fraction: float) -> NormalFit:
    """Solve the corrected equation. If it diverges, the successors keep their plain values."""
    fit, layout, bellman = NormalFit.of(plain, correction, fraction), plain.layout, plain.bellman
    each = list(averagers(plain, iter(bellman.weights), layout.successors, plain.requirements()))
    if plain.diverged or bellman.size == 0:
        return fit
    largest = np.abs(plain.targets()).max() + plain.solution.largest + layout.reward_span
    allowed = None if bellman.immediate is None else bellman.allowed.T

    def step(values: Floats) -> Floats:
        if not np.abs(values).max() <= _RUNAWAY * largest:
            return np.full(len(values), np.nan)
        return fit.corrected_maximum(each, bellman.targets(values), allowed)

    floor = _RESOLUTION * float(np.ptp(plain.targets())) * plain.criterion.effective_horizon
    most = min(plain.settings.max_sweeps, _MOST_SWEEPS)
    solution = plain.criterion.iterate(
        step, plain.solution, tol=max(plain.tol, floor), max_sweeps=most
    )
    if solution.diverged:
        failure = {"converged": False, "error_bound": math.inf, "diverged": True}
        solution = replace(plain.solution, sweeps=solution.sweeps, **failure)  # type: ignore[arg-type]
    return replace(fit, solution=solution)
