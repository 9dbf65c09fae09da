"""Bellman's equation for a linear class, as a system in the coefficients θ.

For a fixed policy the residual T^πf − f is `rewards` − (`own` − `carried`)θ. With a model f is
V, and there is a row for each state; with samples f is Q, and there is a row for each sample.
"""

from abc import ABC, abstractmethod

import numpy as np

from kbrl_stats.arrays import Floats, Ints
from kbrl_stats.estimators.fitted.backups import LoggedBackups, ModelBackups
from kbrl_stats.estimators.fitted.classes import FunctionClass, Linear, refuse_if_too_many
from kbrl_stats.estimators.fitted.result import Iterate


class Equations(ABC):
    """`own` is (n, D): the features of each row. `weights` are the rows' probabilities."""

    own: Floats
    weights: Floats
    backups: ModelBackups | LoggedBackups

    @abstractmethod
    def greedy(self, coefficients: Floats) -> Ints:
        """The actions that make T^πf = Tf."""

    @abstractmethod
    def system(self, policy: Ints) -> tuple[Floats, Floats]:
        """The matrix `own` − `carried`, and the rewards."""

    def iterate(self, coefficients: Floats) -> Iterate:
        return Iterate(
            self.backups.points, list(coefficients.reshape(len(self.backups.points), -1))
        )

    def residual(self, coefficients: Floats, policy: Ints | None = None) -> Floats:
        """T^πf − f, or Tf − f."""
        matrix, rewards = self.system(self.greedy(coefficients) if policy is None else policy)
        return rewards - matrix @ coefficients

    def projected_solution(self, policy: Ints) -> Floats:
        """LSTD: the f that least squares maps T^πf onto."""
        matrix, rewards = self.system(policy)
        tests = orthonormal(self.own, self.weights).T
        return shortest_solution(tests @ matrix, tests @ rewards)


class ModelEquations(Equations):
    backups: ModelBackups

    def __init__(self, backups: ModelBackups, functions: Linear) -> None:
        self.backups, self.weights = backups, backups.weights[0]
        self.own = functions.features(backups.points[0])
        self._carried = backups.carried(functions.features(backups.successors))
        self._rows = np.arange(len(self.own))

    def greedy(self, coefficients: Floats) -> Ints:
        return (self.backups.rewards.T + self._carried @ coefficients).argmax(axis=0)

    def system(self, policy: Ints) -> tuple[Floats, Floats]:
        rows = self._rows
        return self.own - self._carried[policy, rows], self.backups.rewards[rows, policy]


class SampledEquations(Equations):
    backups: LoggedBackups

    def __init__(self, backups: LoggedBackups, functions: Linear) -> None:
        from scipy.linalg import block_diag

        self.backups = backups
        shares = backups.shares
        self.weights = shares / shares.sum()
        self._next = functions.features(backups.successors)
        refuse_if_too_many(3 * len(shares), len(backups.points) * self._next.shape[1], "The system")
        self.own = block_diag(*map(functions.features, backups.points))

    def greedy(self, coefficients: Floats) -> Ints:
        return (coefficients.reshape(len(self.backups.points), -1) @ self._next.T).argmax(axis=0)

    def system(self, policy: Ints) -> tuple[Floats, Floats]:
        successor_of = self.backups.layout.successor_of
        live = np.flatnonzero(successor_of < len(self._next))
        matrix = self.own.copy().reshape(len(self.own), len(self.backups.points), -1)
        following = successor_of[live]
        matrix[live, policy[following]] -= self.backups.discount * self._next[following]
        return matrix.reshape(self.own.shape), self.backups.rewards


def equations_for(backups: ModelBackups | LoggedBackups, functions: FunctionClass) -> Equations:
    assert isinstance(functions, Linear)
    if isinstance(backups, ModelBackups):
        return ModelEquations(backups, functions)
    return SampledEquations(backups, functions)


def orthonormal(features: Floats, weights: Floats) -> Floats:
    """(n, rank) columns whose products with f are the coordinates of its projection under μ."""
    from scipy.linalg import orth

    root = np.sqrt(weights)[:, None]
    return orth(features * root) * root


def shortest_solution(matrix: Floats, targets: Floats) -> Floats:
    """By least squares, so that a singular system still has an answer."""
    return np.asarray(np.linalg.lstsq(matrix, targets)[0], dtype=np.float64)
