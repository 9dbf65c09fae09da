"""The fixed function J that the studies of one backup follow, and the law of its backups."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from kbrl_stats.arguments import Count
from kbrl_stats.arrays import Floats
from kbrl_stats.diagnostics.findings import Check
from kbrl_stats.diagnostics.numbers import rounded_up
from kbrl_stats.diagnostics.verdicts import weigh
from kbrl_stats.experiments.conditions import Smoothing
from kbrl_stats.problems.base import Problem
from kbrl_stats.problems.process import ValueFunction
from kbrl_stats.theory.backup_law import BackupLaw, backup_law
from kbrl_stats.theory.kept import kept, smoothing_key

Draws = Annotated[int, Count(at_least=1024, at_most=2**32)]
DRAWS = 2**20

_WORDS = {"optimal": "the true values J*", "linear": "a linear function J", "zero": "J = 0"}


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
        smoothing: Smoothing,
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


def draws_doubts(checks: Sequence[Check], error: float, margin: float, draws: int) -> list[str]:
    """That a simulated prediction's `error` is what leaves the checks undecided, if it is."""
    if error <= margin / 2 or weigh([checks])[0].verdict != "inconclusive":
        return []
    factor = np.ceil((3 * error / margin) ** 2) if np.isfinite(error) else 100
    return [
        "The prediction rests on too few draws from the simulator, and more replicates would not "
        f"help. Raise the setting draws to about {rounded_up(draws * factor)}."
    ]
