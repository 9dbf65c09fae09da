"""The data: observed transitions (x_s, a_s, r_s, y_s)."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kbrl_stats.arguments import finite_array
from kbrl_stats.arrays import Bools, Floats, Ints
from kbrl_stats.errors import FrozenInputError, InputError

#: The parameters that hold an entry for each row.
COLUMNS = ("states", "actions", "rewards", "next_states", "terminated", "episodes", "steps")
MOST_CATEGORIES = 100  # of one coordinate: a fit gives each an axis of its own


class Transitions:
    """An immutable sample of transitions, the sets S^a of Ormoneit & Sen's (2002) equation (3).

    Parameters
    ----------
    states, next_states : (n, d), or (n,) for d = 1
        The next state of a terminated row is never used, and may be NaN.
    actions : (n,)
        Any labels that can be sorted, in any order and number.
    rewards : (n,)
    terminated : (n,) of bool, optional
        True where there is no continuation. A truncated transition has one, so is False.
    episodes : (n,), optional
        Labels of the rows' episodes; intervals and cross-validation keep each together.
    steps : (n,) of int, optional
        How many decisions came before each row's in its episode. With a finite horizon, KBRL
        pools the steps only as far as they behave alike.
    state_names : d strings, optional
    categories : {state name: labels}, optional
        The coordinates that are unordered categories. Such a column holds each row's position in
        its labels, from 0, and KBRL takes any two categories to be equally far apart.
    action_set : labels, optional
        The actions that exist. One with no samples, or a row with another, is refused.

    Attributes
    ----------
    labels : (M,) the sorted distinct actions
    codes : (n,) each row's position in `labels`

    Examples
    --------
    Each row is a state x, the action a taken there, the reward r, and the next state y.

    >>> data = ks.Transitions(
    ...     states=[0.1, 0.4, 0.7],
    ...     actions=["wait", "wait", "sell"],
    ...     rewards=[0, 0, 7],
    ...     next_states=[0.4, 0.7, np.nan],
    ...     terminated=[False, False, True],
    ... )
    >>> data.labels.tolist(), data.counts.tolist(), data.codes.tolist()
    (['sell', 'wait'], [1, 2], [1, 1, 0])
    """

    states: Floats
    actions: NDArray[Any]
    rewards: Floats
    next_states: Floats
    terminated: Bools
    episodes: NDArray[Any] | None
    steps: Ints | None
    labels: NDArray[Any]
    codes: Ints
    state_names: tuple[str, ...]
    categories: dict[str, tuple[Any, ...]]

    def __init__(
        self,
        states: ArrayLike,
        actions: ArrayLike,
        rewards: ArrayLike,
        next_states: ArrayLike,
        terminated: ArrayLike | None = None,
        episodes: ArrayLike | None = None,
        *,
        steps: ArrayLike | None = None,
        state_names: Sequence[str] | None = None,
        categories: Mapping[str, Sequence[Any]] | None = None,
        action_set: Sequence[Any] | None = None,
    ) -> None:
        starts = _matrix("states", finite_array("states", states))
        rows, dim = starts.shape
        columns: dict[str, Any] = {
            "states": starts,
            "actions": _labels("actions", actions, rows),
            "rewards": _column("rewards", finite_array("rewards", rewards), rows),
            "terminated": (ended := _flags(terminated, rows)),
            "next_states": _successors(next_states, starts, ended),
            "episodes": None if episodes is None else _labels("episodes", episodes, rows),
            "steps": None if steps is None else _steps(steps, rows),
        }
        # Copies, since fits cache what they derive from a sample.
        own: Any = {name: c if c is None else np.array(c, order="C") for name, c in columns.items()}
        labels, codes = _encode(own["actions"])
        if action_set is not None:
            _check_actions(labels.tolist(), list(action_set))
        names = tuple([f"x{axis}" for axis in range(dim)] if state_names is None else state_names)
        if len(names) != dim:
            raise InputError(f"state_names must hold {dim} names, not {names}.")
        own["categories"] = _categories(categories or {}, names, own)
        self.__setstate__({**own, "labels": labels, "codes": codes, "state_names": names})

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        """Take these attributes, read-only; a copy or a pickle would otherwise be writeable."""
        for value in attributes.values():
            if isinstance(value, np.ndarray):
                value.flags.writeable = False
        vars(self).update(attributes)

    def __setattr__(self, name: str, value: Any) -> None:
        raise FrozenInputError(
            f"Transitions cannot be changed. Make a new sample with data.replace({name}=...)."
        )

    def __delattr__(self, name: str) -> None:
        self.__setattr__(name, None)

    @property
    def dim(self) -> int:
        """d, the number of a state's coordinates."""
        return self.states.shape[1]

    @property
    def counts(self) -> Ints:
        """Samples per action, m_a, in the order of `labels`."""
        return np.bincount(self.codes)

    def subset(self, rows: Ints | Bools | slice) -> "Transitions":
        """The chosen rows, as a new sample."""
        columns = {name: getattr(self, name) for name in COLUMNS}
        return self.replace(**{name: c[rows] for name, c in columns.items() if c is not None})

    def replace(self, **changes: Any) -> "Transitions":
        """A new sample with some parameters changed, such as `rewards=-data.rewards`."""
        given = {name: getattr(self, name) for name in (*COLUMNS, "state_names", "categories")}
        return Transitions(**given | changes)

    def __len__(self) -> int:
        return len(self.states)

    def __repr__(self) -> str:
        counts = dict(zip(self.labels.tolist(), self.counts.tolist(), strict=True))
        return (
            f"Transitions({len(self)} rows, d={self.dim}, per action {counts}, "
            f"{self.terminated.sum()} terminated)"
        )


def checked_sample(data: Transitions, dim: int | None = None) -> Transitions:
    """`data`, if it is a sample whose states have `dim` coordinates."""
    if not isinstance(data, Transitions):
        raise InputError(f"Expected Transitions, not {type(data).__name__}: see read_transitions.")
    if dim not in (None, data.dim):
        raise InputError(f"The states have {data.dim} coordinates, where {dim} were expected.")
    return data


def check_same_kind(earlier: NDArray[Any], later: NDArray[Any], what: str) -> None:
    """Refuse to join text labels with numbers, which NumPy would turn into text."""
    if (earlier.dtype.kind in "US") != (later.dtype.kind in "US"):
        raise InputError(
            f"The new {what}, such as {later[0].item()!r}, are not of the same kind as the "
            f"earlier ones, such as {earlier[0].item()!r}."
        )


def _successors(next_states: ArrayLike, states: Floats, terminated: Bools) -> Floats:
    try:
        successors = _matrix("next_states", np.asarray(next_states, dtype=np.float64))
    except (TypeError, ValueError) as error:
        raise InputError(f"next_states must be numbers shaped as states: {error}") from None
    if successors.shape != states.shape:
        raise InputError(
            f"next_states has shape {successors.shape}, but states has {states.shape}."
        )
    finite = np.isfinite(successors)
    if finite.all():
        return successors
    unused = ~finite & terminated[:, None]
    return finite_array("next_states", np.where(unused, states, successors))


def _categories(
    given: Mapping[str, Sequence[Any]], names: tuple[str, ...], columns: dict[str, Any]
) -> dict[str, tuple[Any, ...]]:
    if not isinstance(given, Mapping):
        raise InputError(f"categories must map names of states to their labels, not {given!r}.")
    checked = {}
    for name, listed in given.items():
        if names.count(name) != 1:
            raise InputError(f"categories names {name!r}, which is not one of the states {names}.")
        labels = checked[name] = tuple(np.ravel(listed).tolist())
        if np.ndim(listed) != 1 or len(set(labels)) != len(labels):
            raise InputError(f"The categories of {name} must be distinct labels, not {listed!r}.")
        if len(labels) > MOST_CATEGORIES:
            raise InputError(
                f"{name} has {len(labels):,} categories, and at most {MOST_CATEGORIES} are taken. "
                "Merge the rare ones, or leave it out of the states."
            )
        axis, live = names.index(name), ~columns["terminated"]
        held = np.r_[columns["states"][:, axis], columns["next_states"][live, axis]]
        if (wrong := ~np.isin(held, np.arange(len(labels)))).any():
            raise InputError(
                f"{name} must hold positions in its categories, from 0 to {len(labels) - 1}, "
                f"but it holds {held[wrong][0]:g}."
            )
    return checked


def _steps(steps: ArrayLike, rows: int) -> Ints:
    values = _column("steps", finite_array("steps", steps), rows)
    wrong = np.flatnonzero((values < 0) | (values != np.floor(values)))
    if wrong.size:
        raise InputError(
            f"steps must be whole numbers from 0, but row {wrong[0]} holds {values[wrong[0]]:g}."
        )
    return values.astype(np.int64)


def _matrix(name: str, array: Floats) -> Floats:
    if array.ndim not in (1, 2) or array.size == 0:
        raise InputError(f"{name} must have shape (n,) or (n, d) with n ≥ 1, not {array.shape}.")
    return array.reshape(len(array), -1)


def _column(name: str, array: NDArray[Any], rows: int) -> NDArray[Any]:
    if array.shape not in ((rows,), (rows, 1)):
        raise InputError(f"{name} has shape {array.shape}, but there are {rows} states.")
    return array.reshape(rows)


def _labels(name: str, values: ArrayLike, rows: int) -> NDArray[Any]:
    labels = _column(name, np.asarray(values), rows)
    if labels.dtype.kind in "fO":
        missing = np.isnan(labels) if labels.dtype.kind == "f" else _missing(labels)
        if missing.any():
            raise InputError(f"{name} is missing in row {missing.argmax()} (counting from 0).")
    # Plain dtypes sort quickly, and are saved without pickling.
    return np.array(labels.tolist()) if labels.dtype.kind == "O" else labels


def _missing(labels: NDArray[Any]) -> Bools:
    from pandas import isna

    return isna(labels)


def _flags(terminated: ArrayLike | None, rows: int) -> Bools:
    if terminated is None:
        return np.zeros(rows, dtype=bool)
    flags = _column("terminated", np.asarray(terminated), rows)
    if flags.dtype.kind != "b":
        wrong = np.flatnonzero(~np.isin(finite_array("terminated", flags), (0, 1)))
        if wrong.size:
            raise InputError(
                f"terminated must be true or false, but row {wrong[0]} holds {flags[wrong[0]]}."
            )
        flags = flags.astype(np.float64)
    return flags.astype(bool)


def _check_actions(seen: list[Any], declared: list[Any]) -> None:
    for label in declared:
        if label not in seen:
            raise InputError(f"Action {label!r} has no samples, so its value cannot be estimated.")
    for label in seen:
        if label not in declared:
            raise InputError(f"Action {label!r} is in the data, but not in action_set.")


def _encode(actions: NDArray[Any]) -> tuple[NDArray[Any], Ints]:
    if actions.dtype == np.int64 and actions.min() == 0 and actions.max() < len(actions):
        counts = np.bincount(actions)
        if counts.all():  # already codes, as in every simulation: no sort needed
            return np.arange(len(counts)), actions
    try:
        return np.unique(actions, return_inverse=True)
    except TypeError as error:
        raise InputError(f"actions must be labels that can be sorted: {error}") from None
