"""What a fitted algorithm returns: its functions, how it ended, and its errors."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kbrl_stats.arguments import count
from kbrl_stats.arrays import Floats
from kbrl_stats.errors import InputError
from kbrl_stats.estimators.core.fit import Fit
from kbrl_stats.estimators.core.layout import Cube
from kbrl_stats.estimators.fitted.backups import Backups, ModelBackups
from kbrl_stats.estimators.fitted.classes import FunctionClass
from kbrl_stats.theory.norms import exponent, lp_norm

if TYPE_CHECKING:
    import pandas as pd

Status = Literal["converged", "diverged", "stopped"]
#: Builds Q, from points of the cube to (n, M), where the iterates are functions V.
Lookahead = Callable[[], Callable[[Floats], Floats]]

_BLOCK = 8192  # queries read at once, which bounds the memory of their features


class Iterate(NamedTuple):
    """One function V, or one Q for each action: where each was fitted, and its parameters."""

    points: Sequence[Floats]
    parameters: Sequence[Any]

    def read(self, functions: FunctionClass, queries: Floats) -> Floats:
        """(k, n) values at points of the cube."""
        starts = range(0, max(len(queries), 1), _BLOCK)
        readers = (functions.reader(self.points, queries[at : at + _BLOCK]) for at in starts)
        return np.hstack([read(self.parameters) for read in readers])


@dataclass(frozen=True, eq=False, repr=False)
class FittedResult(Fit):
    """The iterates V₁, …, V_n of a fitted algorithm. States are (n, d), or (n,) for d = 1.

    Attributes
    ----------
    status : "converged"; "diverged", with the last finite iterate kept; or "stopped" at the limit
        of iterations
    changes : the sup norm of each step V_{k+1} − V_k, at the successors
    """

    labels: NDArray[Any]
    status: Status
    changes: Floats
    cube: Cube
    functions: FunctionClass
    history: Sequence[Iterate]
    #: Yields each iteration's errors at the fitted points, with the points' probabilities.
    residuals: Callable[[], Iterable[tuple[Floats, Floats]]]
    lookahead: Lookahead | None = None

    @property
    def actions(self) -> NDArray[Any]:
        return self.labels

    @property
    def converged(self) -> bool:
        return self.status == "converged"

    @property
    def diverged(self) -> bool:
        return self.status == "diverged"

    @property
    def iterations(self) -> int:
        return len(self.history)

    @property
    def growth(self) -> float:
        """The factor by which a step's size changed each iteration, over the later half."""
        return growth(self.changes)

    def q(self, x: ArrayLike, t: int = 0) -> Floats:
        return self._q(self.cube.map(x))

    def value(self, x: ArrayLike, t: int = 0, *, iteration: int | None = None) -> Floats:
        """The last iterate, or the one after `iteration` fits."""
        if t:
            raise InputError(f"These values have no time t. For an iterate, give iteration={t}.")
        last = self.iterations
        index = last if iteration is None else count("iteration", iteration, at_most=last)
        return self.history[index - 1].read(self.functions, self.cube.map(x)).max(axis=0)

    def values(self, x: ArrayLike) -> Floats:
        """Every iterate, (iterations, n)."""
        queries, points, rows = self.cube.map(x), None, []
        for iterate in self.history:
            if iterate.points is not points:
                points = iterate.points
                read = self.functions.reader(points, queries)
            rows.append(read(iterate.parameters).max(axis=0))
        return np.array(rows)

    def errors(self, p: float | str = 2) -> Floats:
        """‖ε_k‖_p,μ for each iteration, at the states that were fitted, for any p."""
        return self._norms([exponent(p)])[:, 0]

    def error_table(self, powers: Iterable[float | str] = (1, 2, "inf")) -> pd.DataFrame:
        """A row per iteration, with its error in each of these norms."""
        import pandas as pd

        clean = [exponent(p) for p in powers]
        table = pd.DataFrame(self._norms(clean), columns=[f"L{p:g}" for p in clean])
        return table.rename_axis("iteration")

    def __repr__(self) -> str:
        return f"FittedResult({self.status} after {self.iterations} iterations)"

    @cached_property
    def _q(self) -> Callable[[Floats], Floats]:
        if self.lookahead is not None:
            return self.lookahead()
        return lambda points: self.history[-1].read(self.functions, points).T

    def _norms(self, powers: Sequence[float]) -> Floats:
        return np.array([[lp_norm(e, p, mu) for p in powers] for e, mu in self.residuals()])


def exact_lookahead(backups: Backups, functions: FunctionClass, last: Iterate) -> Lookahead | None:
    """With a model, r + γE[V(Y)]; its greedy policy is the one that the bounds speak of."""
    if not isinstance(backups, ModelBackups):
        return None
    return lambda: backups.model.target_mean(last.read(functions, backups.successors)[0])


def growth(changes: Sequence[float] | Floats) -> float:
    """The geometric rate of the steps over their later half; 0 once they vanish."""
    span = len(changes) // 2
    if not span or not changes[-1 - span]:
        return 0.0
    return float((changes[-1] / changes[-1 - span]) ** (1 / span))


def plausible_size(rewards: Floats, discount: float) -> float:
    """No policy's value is larger than this."""
    return float(np.abs(rewards).max()) / (1 - discount)
