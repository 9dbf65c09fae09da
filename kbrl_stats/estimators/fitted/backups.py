"""Where an algorithm's Bellman backups come from: a model, a simulator, or logged transitions.

A model or a simulator gives every action at each chosen state, so one function V is fitted to
the best of them. A log gives one action a state, so a function is fitted for each, and V is
their maximum. Points are in the unit cube.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from kbrl_stats.arrays import Floats
from kbrl_stats.estimators.core.bellman import targets
from kbrl_stats.estimators.core.layout import Layout
from kbrl_stats.problems.model import BellmanEquation, Model


class Backups(ABC):
    """Attributes
    ----------
    points, weights : where each function is fitted, and with which probabilities
    successors : where V is needed for the next targets
    rewards : every immediate reward
    """

    points: Sequence[Floats]
    weights: Sequence[Floats]
    successors: Floats
    rewards: Floats

    @property
    def shares(self) -> Floats:
        """The weights of all the points together, in which each function counts by its number."""
        return np.concatenate([own * len(own) for own in self.weights])

    @abstractmethod
    def targets(self, values: Floats) -> Sequence[Floats]:
        """What each function should equal at its points, given V at the successors."""


class StateBackups(Backups):
    """Backups of every action at each of n states."""

    @abstractmethod
    def action_values(self, values: Floats) -> Floats:
        """r + γE[V(Y)], (M, n)."""

    def targets(self, values: Floats) -> Sequence[Floats]:
        return [self.action_values(values).max(axis=0)]


class ModelBackups(StateBackups):
    """Exact expectations, from a problem's model."""

    def __init__(self, model: Model, points: Floats, weights: Floats) -> None:
        self.model, self.points, self.weights = model, [points], [weights]
        self.successors, self.rewards = model.nodes, model.rewards(points)
        self.rows = BellmanEquation(model, self.rewards, model.basis(points))

    def action_values(self, values: Floats) -> Floats:
        return self.rows.action_values(values).T

    def carried(self, functions: Floats) -> Floats:
        """γE[f(Y)], (M, n, D), for D functions given as columns at the successors."""
        blocks = (self.model.transitions @ functions).reshape(
            self.rewards.shape[1], -1, functions.shape[1]
        )
        return self.model.discount * np.array([self.rows.basis @ block for block in blocks])


class SimulatedBackups(StateBackups):
    """Means over simulated successors; `rewards` and `continuing` (γ or 0) are (M, draws, n)."""

    def __init__(
        self,
        points: Floats,
        weights: Floats,
        rewards: Floats,
        successors: Floats,
        continuing: Floats,
    ) -> None:
        self.points, self.weights, self.successors = [points], [weights], successors
        self.rewards = rewards.mean(axis=1)
        self._carried = continuing / rewards.shape[1]

    def action_values(self, values: Floats) -> Floats:
        spread = values.reshape(self._carried.shape)
        return self.rewards + np.einsum("adn,adn->an", self._carried, spread)


class LoggedBackups(Backups):
    """One successor for each sample; `weights` are given in the layout's order."""

    def __init__(self, layout: Layout, discount: float, weights: Floats) -> None:
        self.layout, self.discount = layout, discount
        self.points = [layout.sources[own] for own in layout.slices]
        self.weights = [weights[own] / weights[own].sum() for own in layout.slices]
        self.successors, self.rewards = layout.successors, layout.rewards

    def targets(self, values: Floats) -> Sequence[Floats]:
        samples = targets(self.rewards, self.layout.successor_of, self.discount, values)
        return [samples[own] for own in self.layout.slices]
