"""Solving (I − αP)x = residual for a fixed policy, roughly: the solver's next sweep corrects it."""

from dataclasses import replace
from typing import Any

import numpy as np

from kbrl_stats.arrays import Floats, Ints
from kbrl_stats.estimators.core.anderson import Mixer, mix_into
from kbrl_stats.estimators.core.bellman import Bellman
from kbrl_stats.smoothing.compiled import compiled
from kbrl_stats.smoothing.stored import SparseWeights

_THIN = 3  # entries a row, up to which policy iteration starts at once
_MOST_PATIENT = 3000  # sweeps
_DENSE = 400  # states, up to which a dense solve is quicker
_STEPS = 60
_ACCURACY = 1e-3
_SHARP = 1e-9


class PolicyEvaluator:
    """Sparse weights are solved by Gauss–Seidel steps, or failing that a factorisation; others by
    Krylov steps. `patience` is how many further sweeps of mixing would be cheaper than this.
    """

    def __init__(self, bellman: Bellman) -> None:
        self._bellman, self._prepared = bellman, False
        self._chains: tuple[Ints, Ints, Floats] | None = None
        self._inverse: Any = None
        self._drop, self._accuracy = 1e-3, _ACCURACY
        self.patience = 200
        if all(isinstance(weights, SparseWeights) for weights in bellman.weights):
            entries = sum(weights.entries for weights in bellman.weights)  # type: ignore[attr-defined]
            self.patience = 0 if entries <= _THIN * bellman.size * len(bellman.weights) else 20

    def worth(self, needed: float, spent: int) -> bool:
        """Whether to take over from mixing, given the sweeps that it needs and has spent."""
        if needed <= self.patience:
            return False
        weights = self._bellman.weights
        if all(each.row_by_row for each in weights):
            return self.prepare() or needed > _MOST_PATIENT
        # Forming a fast path's matrix costs many of its sweeps, so first spend as many on mixing.
        forming = min(10 * max(each.mass.mean() for each in weights), _MOST_PATIENT)
        return spent > forming and (self.prepare() or needed > _MOST_PATIENT)

    def prepare(self) -> bool:
        """Form the sparse chains, and say whether there are any."""
        if not self._prepared:
            self._prepared, self._chains = True, _chains(self._bellman)
            self._mixer, self._factorise = Mixer(self._bellman.size), False
        return self._chains is not None

    def sharpen(self) -> None:
        """Solve all but exactly from now on."""
        self._accuracy, self._factorise = _SHARP, True

    def solve(self, policy: Ints | None, residual: Floats) -> tuple[Floats, int]:
        """x, and the number of whole sweeps that it took. With no `policy`, for the mixture."""
        if self._chains is None:
            return self._by_krylov(policy, residual)
        taken = np.zeros(len(residual), dtype=np.int64) if policy is None else policy
        discount = self._bellman.discount
        starts, states, chances = _following(*self._chains, taken, discount, self._accuracy)
        if not self._factorise:
            change, reached = _gauss_seidel(starts, states, chances, residual, *self._mixer.state)
            if reached < 0.1:
                return change, 0
            self._factorise = True
        return self._by_factors(starts, states, chances, residual), 0

    def _by_factors(self, starts: Ints, states: Ints, chances: Floats, residual: Floats) -> Floats:
        """Krylov steps, preconditioned by an earlier policy's factors for as long as they serve."""
        from scipy.sparse import csr_array, eye_array
        from scipy.sparse.linalg import LinearOperator, gmres, spilu

        shape = (len(residual), len(residual))
        chain = csr_array((chances, states, starts), shape)
        if shape[0] <= _DENSE:
            return np.asarray(np.linalg.solve(np.eye(shape[0]) - chain.toarray(), residual), float)
        system = eye_array(shape[0]) - chain
        steps = {"rtol": self._accuracy, "restart": 40, "maxiter": 3}
        if self._inverse is not None:
            change, failed = gmres(system, residual, M=self._inverse, **steps)
            if not failed:
                return change
        # Entries are dropped less readily each time that the factors have failed.
        self._drop = max(self._drop / 100, 1e-12)
        factors = spilu(system.tocsc(), self._drop, fill_factor=10, diag_pivot_thresh=0)
        self._inverse = LinearOperator(shape, factors.solve, dtype=np.float64)
        return gmres(system, residual, M=self._inverse, **steps)[0]

    def _by_krylov(self, policy: Ints | None, residual: Floats) -> tuple[Floats, int]:
        from scipy.sparse.linalg import LinearOperator, gcrotmk

        silent = {"rewards": np.zeros(len(self._bellman.rewards)), "immediate": None}
        following, products = replace(self._bellman, policy=policy, **silent), 0  # type: ignore[arg-type]

        def product(values: Floats) -> Floats:
            nonlocal products
            products += 1
            return values - following.step(np.ascontiguousarray(values))

        system = LinearOperator((len(residual), len(residual)), product, dtype=np.float64)
        rtol, cycles = (_SHARP, 50) if self._accuracy == _SHARP else (0.05, 5)
        return gcrotmk(system, residual, rtol=rtol, maxiter=cycles, m=20)[0], products


def _chains(bellman: Bellman) -> tuple[Ints, Ints, Floats] | None:
    """The sparse rows of every action in turn, over next states; None if they are too full.

    A mixture of the actions counts as the only one.
    """
    parts: list[Any] = []
    done = 0
    for weights, own in zip(bellman.weights, bellman.slices, strict=True):
        if isinstance(weights, SparseWeights):
            starts, samples, chances = weights.rows
        elif (matrix := weights.sparse()) is not None:
            starts, samples, chances = matrix.indptr.astype(np.int64), matrix.indices, matrix.data
        else:
            return None
        parts.append((starts[1:] + done, bellman.successor_of[own][samples], chances))
        done += len(chances)
    starts, states, chances = map(np.concatenate, zip(*parts, strict=True))
    starts = np.concatenate(([0], starts))
    if bellman.mixture is not None:
        from scipy.sparse import csr_array, diags_array, hstack

        chains = csr_array((chances, states, starts), (len(starts) - 1, bellman.size + 1))
        mixed = hstack([diags_array(row) for row in bellman.mixture], format="csr") @ chains
        starts, states, chances = mixed.indptr.astype(np.int64), mixed.indices, mixed.data
    return starts, states.astype(np.uint32, copy=False), chances


@compiled
def _following(
    starts: Ints, states: Ints, chances: Floats, policy: Ints, discount: float, accuracy: float
) -> tuple[Ints, Ints, Floats]:
    """αP for the policy, without termination or entries too small to matter."""
    size, total = len(policy), 0
    for i in range(size):
        total += starts[policy[i] * size + i + 1] - starts[policy[i] * size + i]
    own_starts, kept = np.zeros(size + 1, dtype=np.int32), 0
    own_states, own_chances = np.empty(total + 1, dtype=np.int32), np.empty(total + 1)
    for i in range(size):
        first, stop = starts[policy[i] * size + i], starts[policy[i] * size + i + 1]
        negligible = accuracy * (1 - discount) / (stop - first)
        for k in range(first, stop):
            own_states[kept], own_chances[kept] = states[k], discount * chances[k]
            kept += (states[k] < size) & (chances[k] > negligible)
        own_starts[i + 1] = kept
    return own_starts, own_states[:kept], own_chances[:kept]


@compiled
def _successors_first(starts: Ints, states: Ints, chances: Floats) -> Ints:
    """The states in an order where, cycles aside, each follows those that it likely leads to."""
    size = len(starts) - 1
    order, stack = np.empty(size, dtype=np.uint32), np.empty(size, dtype=np.int64)
    next_entry, seen, placed = starts[:-1].copy(), np.zeros(size, dtype=np.bool_), 0
    for root in range(size):
        depth = -1 if seen[root] else 0
        stack[0], seen[root] = root, True
        while depth >= 0:
            here = stack[depth]
            k = next_entry[here]
            next_entry[here] += 1
            if k == starts[here + 1]:
                order[placed] = here
                placed, depth = placed + 1, depth - 1
            elif chances[k] > 0.2 and not seen[states[k]]:
                depth += 1
                stack[depth], seen[states[k]] = states[k], True
    return order


@compiled
def _gauss_seidel(
    starts: Ints,
    states: Ints,
    chances: Floats,
    residual: Floats,
    history: Floats,
    previous: Floats,
    normal: Floats,
) -> tuple[Floats, float]:
    """x by mixed Gauss–Seidel steps, and the last step's size relative to the residual."""
    order, size = _successors_first(starts, states, chances), np.abs(residual).max() + 1e-300
    x, image, moved = np.zeros(len(residual)), np.zeros(len(residual)), 0.0
    for step in range(_STEPS):
        moved = 0.0
        for i in order:
            total = residual[i]
            for k in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
                total += chances[k] * image[np.uint32(states[k])]
            image[i], moved = total, max(moved, abs(total - x[i]))
        if moved <= _ACCURACY * size:
            break
        mix_into(history, previous, normal, step, x, image, 0.0, 1 / moved, x)
        for i in range(len(x)):
            image[i] = x[i]
    return image, moved / size
