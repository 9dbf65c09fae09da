"""A user's estimator, and what it returns, given our contracts. Only here are they inspected."""

import copy
import inspect
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kbrl_stats.arguments import one_per_state
from kbrl_stats.arrays import Floats
from kbrl_stats.errors import InputError
from kbrl_stats.estimators.core.fit import INTERVALS, Fit

_signature = lru_cache(inspect.signature)  # reading one takes a twentieth of a small fit


def offered(estimator: Any, name: str) -> Any:
    """An optional part of an estimator, such as `evaluate` or `memory_needed`; or else None."""
    return getattr(estimator, name, None)


def invoke(estimator: Any, method: str, *arguments: Any, rng: np.random.Generator) -> Any:
    """Call `fit` or `evaluate`, with `rng` if the method names it.

    It is called on a copy, if the estimator could remember one replicate in the next.
    """
    parameters = offered(estimator, "__dataclass_params__")
    frozen = parameters is not None and parameters.frozen
    function = getattr(estimator if frozen else copy.deepcopy(estimator), method)
    is_method = inspect.ismethod(function) and inspect.isfunction(function.__func__)
    takes = _signature(function.__func__) if is_method else inspect.signature(function)
    return function(*arguments, rng=rng) if "rng" in takes.parameters else function(*arguments)


def as_fit(returned: Any, actions: int) -> Fit:
    """`returned` as a `Fit` to a problem with this many actions."""
    if isinstance(returned, Fit):
        require_every_action(len(returned.actions), actions)
        if len(returned.actions) == actions:
            return returned
    return UserFit(returned, actions)


def require_every_action(seen: int, actions: int) -> None:
    if seen < actions:
        raise InputError(
            f"The data hold only {seen} of the problem's {actions} actions. Give more episodes, "
            "or a behaviour that tries every action."
        )


def one_interval(returned: Any, name: str, *arguments: Any) -> tuple[float, float, float]:
    """The estimate, low and high of any fit's interval for one number, checked."""
    if not callable(method := offered(returned, name)):
        raise InputError(
            f"The estimator must return an object with the method {name}, but it returned "
            f"{type(returned).__name__}, which has none."
        )
    interval = method(*arguments)
    parts = [np.asarray(offered(interval, part)) for part in ("estimate", "low", "high")]
    if any(part.size != 1 or part.dtype.kind not in "iuf" for part in parts):
        raise InputError(
            f"{name} must return an object whose estimate, low and high are each one number, "
            f"not {interval!r}."
        )
    estimate, low, high = (float(part.item()) for part in parts)
    if low > high:
        raise InputError(f"{name} gave low = {low:g}, which is above high = {high:g}.")
    return estimate, low, high


class UserFit(Fit):
    """Any object with `q(states)`. Whatever else of the contract it has is used, and checked."""

    def __init__(self, returned: Any, actions: int) -> None:
        self._own, self._actions = returned, actions
        if self._method("q") is None:
            raise InputError(
                "An estimator's fit(data) must return an object with q(states), "
                f"but it returned {type(returned).__name__}."
            )
        self.reports_convergence = hasattr(returned, "converged") and hasattr(returned, "diverged")
        self.intervals = frozenset(filter(self._method, INTERVALS))
        vars(self).update({name: self._method(name) for name in self.intervals})

    @property
    def actions(self) -> NDArray[Any]:
        return np.arange(self._actions)

    def q(self, x: ArrayLike, t: int = 0) -> Floats:
        return self._per_action("q", x, t)

    def value(self, x: ArrayLike, t: int = 0) -> Floats:
        return np.ravel(self._call("value", x, t)) if self._method("value") else super().value(x, t)

    def policy(self, x: ArrayLike, t: int = 0) -> NDArray[Any]:
        if not self._method("policy"):
            return super().policy(x, t)
        taken = one_per_state("policy(states)", self._call("policy", x, t), len(np.asarray(x)))
        if not (known := np.isin(taken, self.actions)).all():
            raise InputError(
                f"policy(states) must give each state an action in 0…{self._actions - 1}, "
                f"not {taken[~known][0]}."
            )
        return taken.astype(np.intp)

    def q_se(self, x: ArrayLike) -> Floats | None:
        return self._per_action("q_se", x, 0) if self._method("q_se") else None

    @property
    def converged(self) -> bool:
        return bool(getattr(self._own, "converged", not self.diverged))

    @property
    def diverged(self) -> bool:
        return bool(getattr(self._own, "diverged", False))

    @property
    def error_bound(self) -> float:
        return float(getattr(self._own, "error_bound", None) or 0.0)

    def _method(self, name: str) -> Callable[..., Any] | None:
        method = offered(self._own, name)
        return method if callable(method) else None

    def _call(self, name: str, x: ArrayLike, t: int) -> Any:
        states = np.array(x, dtype=np.float64)  # a copy, since the user's code may work in place
        return getattr(self._own, name)(states, *([t] if t else []))

    def _per_action(self, name: str, x: ArrayLike, t: int) -> Floats:
        values, shape = (
            np.asarray(self._call(name, x, t), np.float64),
            (len(np.asarray(x)), self._actions),
        )
        if values.shape != shape:
            raise InputError(
                f"{name}(states) must have a row per state and a column per action, {shape}, "
                f"not shape {values.shape}."
            )
        return values
