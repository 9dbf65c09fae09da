"""A true value, with its numerical error."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from kbrl_stats.arrays import Floats


@dataclass(frozen=True)
class Truth:
    """A true value: a function of states, with its numerical error.

    Studies widen their intervals by that error, so that it cannot decide a verdict.

    Parameters
    ----------
    function : states (n, d) to values, (n,) or (n, M). Calling the `Truth` calls it.
    error : how far a value may be from the exact one. For a closed form it covers rounding and
        quadrature. Otherwise it is estimated from coarser solutions, and is no proof.
    coarser : those solutions, as further functions of states; none for a closed form
    typical_error : their root mean square distance from `function`, over the box

    Examples
    --------
    >>> value = ks.Replacement().value
    >>> value([0.0]).round(3).tolist(), value.error < 1e-9
    ([-18.665], True)
    """

    function: Callable[[Floats], Floats]
    error: float
    coarser: tuple[Callable[[Floats], Floats], ...] = ()
    typical_error: float = 0.0

    def __call__(self, states: Floats) -> Floats:
        return self.function(states)

    def errors(self, states: Floats) -> Floats:
        """The error of each value, from which a measure takes its own norm.

        Solutions can agree at a state by chance, so none is below the typical error.
        """
        values = self(states)
        least = np.full(values.shape, self.typical_error if self.coarser else self.error)
        return np.max([least, *(np.abs(other(states) - values) for other in self.coarser)], axis=0)

    def mapped(self, function: Callable[[Floats, Floats], Floats]) -> "Truth":
        """`function(states, values)`, which must not enlarge errors: a maximum, for example."""

        def of(version: Callable[[Floats], Floats]) -> Callable[[Floats], Floats]:
            return lambda states: function(states, version(states))

        return replace(self, function=of(self.function), coarser=tuple(map(of, self.coarser)))


def constant(value: float, states: Floats) -> Floats:
    """The same value at every state."""
    return np.full(len(states), value)
