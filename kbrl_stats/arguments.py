"""Checks of users' arguments. Each returns the clean value, or names what is wrong.

A dataclass of settings inherits from `Checked`, and declares its constraints with its fields:

    points: Annotated[int, Count(at_most=1000)] = 11
"""

import math
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import fields, is_dataclass
from functools import cache
from numbers import Real
from typing import Annotated, Any, cast, get_origin

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kbrl_stats.arrays import Floats
from kbrl_stats.errors import InputError, unknown

_REAL = (float, int, Real)  # the abstract class is slow to test for, so it comes last


def number(
    name: str,
    value: Any,
    *,
    at_least: float = -math.inf,
    at_most: float = math.inf,
    above: float = -math.inf,
    below: float = math.inf,
) -> float:
    """A finite real number within the given limits."""
    real = isinstance(value, _REAL) and not isinstance(value, bool)
    if real and at_least <= value <= at_most and above < value < below:
        return float(value)
    limits = {"at least": at_least, "above": above, "at most": at_most, "below": below}
    wanted = " and ".join(f"{word} {x:g}" for word, x in limits.items() if math.isfinite(x))
    raise InputError(f"{name} must be a finite number {wanted}".rstrip() + f", not {value!r}.")


def count(name: str, value: Any, *, at_least: int = 1, at_most: float = math.inf) -> int:
    """A whole number within the given limits; 1e6 counts as whole."""
    if not number(name, value, at_least=at_least, at_most=at_most).is_integer():
        raise InputError(f"{name} must be a whole number, not {value!r}.")
    return int(value)


def choice(name: str, value: Any, valid: Collection[str]) -> str:
    """One of the `valid` names."""
    if not isinstance(value, str) or value not in valid:
        raise unknown(name, value, valid)
    return value


def float_array(name: str, values: ArrayLike) -> Floats:
    """An array of floats, which may be NaN or infinite."""
    try:
        return np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a rectangular array of numbers: {error}") from None


def finite_array(name: str, values: ArrayLike) -> Floats:
    """A float array with no NaN or infinity; the error names the first bad row."""
    array = float_array(name, values)
    if not np.isfinite(array).all():
        where = tuple(np.argwhere(~np.isfinite(np.atleast_1d(array)))[0])
        raise InputError(
            f"{name} must be finite, but row {where[0]} (counting from 0) "
            f"holds {np.atleast_1d(array)[where]}."
        )
    return array


def one_per_state(name: str, result: ArrayLike, states: int) -> NDArray[Any]:
    """What a user's function of states gave, as (n,); one result stands for all."""
    result = np.asarray(result)
    if result.size not in (1, states):
        raise InputError(
            f"{name} must give one result per state: got shape {result.shape} for {states} states."
        )
    return np.full(states, result.ravel())


def points(name: str, values: ArrayLike, dim: int) -> Floats:
    """States as (n, dim). A flat array is n states if dim is 1, else one state."""
    array = finite_array(name, values)
    if array.ndim < 2 and (dim == 1 or array.size == dim):
        return array.reshape(-1, dim)
    if array.ndim != 2 or array.shape[1] != dim:
        raise InputError(f"{name} must have shape (n, {dim}), not {array.shape}.")
    return array


class Constraint:
    """A check with its limits, to put in `Annotated`: `check(name, value, **limits)`."""

    def __init__(self, check: Callable[..., Any], **limits: Any) -> None:
        self._check, self._limits = check, limits

    def __call__(self, name: str, value: Any) -> Any:
        return self._check(name, value, **self._limits)


class Number(Constraint):
    """A finite real number, within the limits that `number` takes."""

    def __init__(self, **limits: float) -> None:
        super().__init__(number, **limits)


class Count(Constraint):
    """A whole number, from 1 unless `at_least` says otherwise."""

    def __init__(self, **limits: float) -> None:
        super().__init__(count, **limits)


class Choice(Constraint):
    """One of some names."""

    def __init__(self, valid: Collection[str]) -> None:
        super().__init__(choice, valid=valid)


class Instance(Constraint):
    """An object of some type, which `words` name: "text", or "a table"."""

    def __init__(self, kind: Any, words: str) -> None:
        self._kind, self._words = kind, words

    def __call__(self, name: str, value: Any) -> Any:
        if not isinstance(value, self._kind):
            raise InputError(f"{name} must be {self._words}, not {value!r}.")
        return value


class Flag(Instance):
    """True or false."""

    def __init__(self) -> None:
        super().__init__(bool | np.bool_, "true or false")

    def __call__(self, name: str, value: Any) -> bool:
        return bool(super().__call__(name, value))


class Function(Instance):
    """Anything that can be called."""

    def __init__(self) -> None:
        super().__init__(Callable, "a function")


class Several(Constraint):
    """A list whose entries each meet a constraint. It becomes a tuple.

    With `distinct`, an entry that is given twice is kept once.
    """

    def __init__(self, each: Constraint, *, at_least: int = 1, distinct: bool = False) -> None:
        self._each, self._at_least, self._distinct = each, at_least, distinct

    def __call__(self, name: str, values: Any) -> tuple[Any, ...]:
        listed = isinstance(values, Sequence | np.ndarray) and not isinstance(values, str)
        if not listed or len(values) < self._at_least:
            size = f" of {self._at_least} or more entries" if self._at_least else ""
            raise InputError(f"{name} must be a list{size}, not {values!r}.")
        clean = [self._each(f"{name}[{place}]", value) for place, value in enumerate(values)]
        return tuple(dict.fromkeys(clean) if self._distinct else clean)


Text = Annotated[str, Instance(str, "text")]
Keys = Annotated[Mapping[str, Any], Instance(Mapping, "a table")]


class Checked:
    """A dataclass whose `Annotated` fields are checked, and take their clean values, when made.

    A field whose default is None may be None. Checks that span several fields go in a
    `__post_init__` that calls this one first. Annotations must not be postponed to strings.
    """

    def __post_init__(self) -> None:
        values, kind = vars(self), cast(Hashable, type(self))
        for name, constraint, optional in _constraints(kind):
            if not (optional and values[name] is None):
                values[name] = constraint(name, values[name])


@cache
def _constraints(kind: Any) -> list[tuple[str, Constraint, bool]]:
    return [
        (field.name, each, field.default is None)
        for field in (fields(kind) if is_dataclass(kind) else ())
        if get_origin(field.type) is Annotated
        for each in field.type.__metadata__  # type: ignore[union-attr]
        if isinstance(each, Constraint)
    ]
