"""Exact dynamic programming on arrays.

Modified policy iteration runs in one compiled loop and stops on the MacQueen–Porteus bounds:
with D = TV − V, V* lies between TV + γ·min D/(1 − γ) and TV + γ·max D/(1 − γ). A chain that mixes
too slowly for sweeps to pay is finished by policy iteration with direct solves.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from kbrl_stats.arrays import Floats, Ints
from kbrl_stats.smoothing.compiled import compiled, compiled_helper, inlined

TOLERANCE = 1e-10
_ROUNDING = 8 * float(np.finfo(np.float64).eps)
_FORCING = 0.2  # an evaluation shrinks the steps by at least this factor
_NARROW = 16  # the widest band that is solved as a band
_LARGEST_DENSE = 100  # states; below this, sparse storage costs more than it saves
_NO_INDEX = np.empty(0, dtype=np.int32)

#: A matrix's entries, columns and row starts; a dense one has only the first.
Arrays = tuple[Floats, Ints, Ints]


class TabularOptimum(NamedTuple):
    """V*, an optimal action for each state, and a bound on the error of the values."""

    values: Floats
    policy: Ints
    error: float


@dataclass(frozen=True, eq=False)
class TabularMDP:
    """A finite MDP: `matrix` is (S·M, S), dense or CSR, with the row s·M + a; `rewards` (S, M)."""

    matrix: Any
    rewards: Floats
    discount: float

    @cached_property
    def dense(self) -> Floats:
        """The transition probabilities as (S, M, S)."""
        matrix = self.matrix if isinstance(self.matrix, np.ndarray) else self.matrix.toarray()
        return matrix.reshape(*self.rewards.shape, -1)

    def action_values(self, values: Floats) -> Floats:
        """r + γPV, (S, M); its row maxima are TV."""
        return self.rewards + self.discount * (self.matrix @ values).reshape(self.rewards.shape)

    def greedy(self, values: Floats) -> Ints:
        return self.action_values(values).argmax(axis=1)

    def resolvent(self, policy: Ints, source: Floats) -> Floats:
        """(I − γP^π)⁻¹ source."""
        size, actions = self.rewards.shape
        system = self.matrix[np.arange(size) * actions + policy]
        system *= -self.discount
        if not isinstance(system, np.ndarray):
            return _solve_sparse(system, source, self._reach[0])
        system.flat[:: size + 1] += 1
        return np.asarray(np.linalg.solve(system, source), dtype=np.float64)

    def evaluate(self, policy: Ints) -> Floats:
        """V^π."""
        return self.resolvent(policy, self.rewards[np.arange(len(policy)), policy])

    def optimum(self) -> TabularOptimum:
        values, policy, error, done = _modified_policy_iteration(
            arrays_of(self.matrix), self.rewards, self.discount, self._sweeps_worth_trying()
        )
        return TabularOptimum(values, policy, error) if done else self._policy_iteration(policy)

    @cached_property
    def _reach(self) -> tuple[int, float]:
        return _bandwidth(self.matrix.indices, self.matrix.indptr, self.rewards.shape[1])

    def _sweeps_worth_trying(self) -> int:
        """About the cost of policy iteration's direct solves, in sweeps of one policy."""
        size, actions = self.rewards.shape
        if isinstance(self.matrix, np.ndarray):
            return 200 + size // 4 + 200_000 // (size**2 + 100)
        entries, (farthest, usual) = self.matrix.nnz / actions, self._reach
        overhead = 1e6 / (entries + 100)
        if farthest <= _NARROW or entries == size:  # the factors stay sparse
            return int(200 + overhead)
        # A factorisation costs about (bandwidth)² a state: on a scattered graph, far too much.
        return int(3000 + overhead + usual**2 * size / (20 * entries))

    def _policy_iteration(self, policy: Ints) -> TabularOptimum:
        rows, total = np.arange(len(policy)), -np.inf
        while True:
            values = self.evaluate(policy)
            q = self.action_values(values)
            greedy, noise = q.argmax(axis=1), _ROUNDING * np.abs(values).max()
            better = q[rows, greedy] - q[rows, policy] > noise
            # Every true improvement raises the total, so ties in rounding cannot cycle.
            if not better.any() or not values.sum() > total:
                error = (np.abs(q[rows, greedy] - values).max() + noise) / (1 - self.discount)
                return TabularOptimum(values, policy, float(error))
            policy, total = np.where(better, greedy, policy), values.sum()


def table_of(successors: Ints, chances: Floats, rewards: Floats, discount: float) -> TabularMDP:
    """The table whose row s·M + a leads to `successors` with `chances`, both (S·M, k)."""
    from scipy.sparse import csr_array

    size = len(rewards)
    starts = np.arange(len(successors) + 1, dtype=np.int32) * successors.shape[1]
    parts = chances.ravel(), successors.ravel().astype(np.int32), starts
    matrix = csr_array(parts, shape=(rewards.size, size))
    matrix.sum_duplicates()
    return TabularMDP(
        matrix.toarray() if size <= _LARGEST_DENSE else matrix, rewards, float(discount)
    )


def _solve_sparse(matrix: Any, source: Floats, width: int) -> Floats:
    """(I + matrix)⁻¹ source, for a CSR matrix with entries within `width` of its diagonal."""
    from scipy.linalg import solve_banded
    from scipy.sparse import eye_array
    from scipy.sparse.linalg import spsolve

    size = len(source)
    if width > _NARROW or size == 1:
        return spsolve(matrix + eye_array(size, format="csr"), source)
    rows = np.repeat(np.arange(size), np.diff(matrix.indptr))
    places = (width + rows - matrix.indices) * size + matrix.indices
    band = np.bincount(places, matrix.data, (2 * width + 1) * size).reshape(-1, size)
    band[width] += 1
    return solve_banded((width, width), band, source, overwrite_ab=True, check_finite=False)


def arrays_of(matrix: Any) -> Arrays:
    if isinstance(matrix, np.ndarray):
        return matrix.ravel(), _NO_INDEX, _NO_INDEX
    return matrix.data, matrix.indices, matrix.indptr


@compiled
def worst_row(entries: Floats, starts: Ints, rows: int) -> tuple[int, float]:
    """The row whose sum is farthest from one, and how far; infinitely, if an entry is bad."""
    width = len(entries) // rows
    where, worst = 0, 0.0
    for row in range(rows):
        own = entries[row * width : (row + 1) * width]
        if len(starts):
            own = entries[starts[row] : starts[row + 1]]
        total = magnitude = 0.0
        for i in range(len(own)):
            total += own[i]
            magnitude += abs(own[i])
        if not magnitude - total <= 1e-12:
            return row, np.inf
        if abs(total - 1) > worst:
            where, worst = row, abs(total - 1)
    return where, worst


@compiled
def _bandwidth(columns: Ints, starts: Ints, actions: int) -> tuple[int, float]:
    """The largest and the mean distance from a state to its successors."""
    farthest, total = 0, 0.0
    for state in range((len(starts) - 1) // actions):
        for i in range(starts[state * actions], starts[(state + 1) * actions]):
            farthest = max(farthest, abs(columns[i] - state))
            total += abs(columns[i] - state)
    return farthest, total / len(columns)


@compiled
def _modified_policy_iteration(
    matrix: Arrays, rewards: Floats, discount: float, budget: int
) -> tuple[Floats, Ints, float, bool]:
    size, actions = rewards.shape
    horizon = discount / (1 - discount)
    policy = np.zeros(size, dtype=np.int64)
    ceilings = rewards.copy()  # upper bounds on Q, so that hopeless actions are not backed up
    values, before, best = np.empty(size), np.zeros(size), np.empty(size)
    for state in range(size):
        for action in range(actions):
            if rewards[state, action] > rewards[state, policy[state]]:
                policy[state] = action
        values[state] = rewards[state, policy[state]]
    wanted = _FORCING * _change(before, values)[1]
    while True:
        values, sweeps = _evaluate(matrix, rewards, discount, policy, values, wanted, budget)
        rise = discount * _change(before, values)[0]
        switched = _improve(matrix, rewards, discount, values, rise, ceilings, policy, best)
        high, span, largest = _change(values, best)
        budget -= sweeps + actions
        enough = max(2 * TOLERANCE * min(largest, 1) / horizon, _ROUNDING * largest)
        if (done := not horizon or span <= enough) or budget <= 0:
            shift = horizon * (high - span / 2)
            error = horizon * span / 2 + _ROUNDING * (largest / (1 - discount) + abs(shift))
            return best + shift, policy, error, done
        before, values = values, best - best[0]  # a common level only costs precision
        # The nearer the policy is to settling, the more exactly it is worth evaluating.
        wanted = max(span * min(switched / size, _FORCING), enough)


@compiled_helper
def _improve(
    matrix: Arrays,
    rewards: Floats,
    discount: float,
    values: Floats,
    rise: float,
    ceilings: Floats,
    policy: Ints,
    best: Floats,
) -> int:
    """Write the greedy `policy` and TV, as `best`, and count the states that switch action.

    No Q has passed its ceiling by more than `rise`.
    """
    (size, actions), switched = rewards.shape, 0
    for state in range(size):
        held = policy[state]
        expected = _expectation(matrix, state * actions + held, values)
        top = ceilings[state, held] = rewards[state, held] + discount * expected
        for action in range(actions):
            if action != held:
                ceilings[state, action] += rise
                if ceilings[state, action] > top:
                    expected = _expectation(matrix, state * actions + action, values)
                    ceilings[state, action] = rewards[state, action] + discount * expected
                    if ceilings[state, action] > top:
                        top, policy[state] = ceilings[state, action], action
        best[state] = top
        switched += policy[state] != held
    return switched


@compiled
def _evaluate(
    matrix: Arrays,
    rewards: Floats,
    discount: float,
    policy: Ints,
    values: Floats,
    wanted: float,
    budget: int,
) -> tuple[Floats, int]:
    """Sweep a policy's equation until the span of a step is at most `wanted`."""
    size, actions = rewards.shape
    rows, paid, updated = np.empty(size, np.int64), np.empty(size), np.empty(size)
    for state in range(size):
        rows[state], paid[state] = state * actions + policy[state], rewards[state, policy[state]]
    if len(matrix[2]):
        matrix = _packed(matrix, rows)
    for sweep in range(min(budget, 30)):
        _sweep(matrix, rows, paid, discount, values, updated)
        values, updated = updated, values
        if _change(updated, values)[1] <= wanted:
            return values, sweep + 1
    return values, 30


@compiled_helper
def _sweep(
    matrix: Arrays, rows: Ints, paid: Floats, discount: float, values: Floats, updated: Floats
) -> None:
    if len(matrix[2]):  # two loops, so that each is compiled for one kind of storage
        for state in range(len(rows)):
            updated[state] = paid[state] + discount * _expectation(matrix, state, values)
    else:
        for state in range(len(rows)):
            updated[state] = paid[state] + discount * _expectation(matrix, rows[state], values)


@compiled
def _packed(matrix: Arrays, rows: Ints) -> Arrays:
    """Some rows of a sparse matrix, side by side: short rows that lie apart are slow to fetch."""
    entries, columns, starts = matrix
    ends = np.zeros(len(rows) + 1, starts.dtype)
    for i in range(len(rows)):
        ends[i + 1] = ends[i] + starts[rows[i] + 1] - starts[rows[i]]
    packed = np.empty(ends[-1]), np.empty(ends[-1], columns.dtype), ends
    for i in range(len(rows)):
        source, target = np.uint64(starts[rows[i]]), np.uint64(ends[i])
        for k in range(np.uint64(ends[i + 1] - ends[i])):
            packed[0][target + k], packed[1][target + k] = entries[source + k], columns[source + k]
    return packed


@inlined
def _expectation(matrix: Arrays, row: int, values: Floats) -> float:
    (entries, columns, starts), total = matrix, 0.0
    if len(starts):
        for i in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            total += entries[i] * values[np.uint64(columns[i])]
    else:
        first = np.uint64(row * len(values))
        for j in range(np.uint64(len(values))):
            total += entries[first + j] * values[j]
    return total


@compiled
def _change(old: Floats, new: Floats) -> tuple[float, float, float]:
    """The largest entry of new − old, their span, and the size of `new`."""
    low, high, largest = np.inf, -np.inf, 0.0
    for i in range(len(old)):
        low, high = min(low, new[i] - old[i]), max(high, new[i] - old[i])
        largest = max(largest, abs(new[i]))
    return high, high - low, largest
