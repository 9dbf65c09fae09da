"""A policy that a user gives, read as the chance of each action at each state."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kbrl_stats.arguments import finite_array
from kbrl_stats.arrays import Floats
from kbrl_stats.errors import InputError

_ROUNDING = 1e-4  # of a row's sum: single precision passes, and a missing action does not


def chances(returned: ArrayLike, states: int, labels: NDArray[Any]) -> Floats:
    """(n, M), from a label for each of n states or a row of probabilities for each.

    Probabilities follow the sorted `labels`. One label or one row stands for all the states.
    """
    try:
        returned, actions = np.asarray(returned), len(labels)
    except ValueError as error:
        raise InputError(
            f"The policy must give one result of one form per state: {error}"
        ) from None
    certain = actions == 1 and returned.dtype.kind == "f" and (returned == 1).all()
    if returned.ndim == 2 and (returned.shape[1] > 1 or certain):
        if returned.shape not in ((states, actions), (1, actions)):
            raise InputError(
                f"The policy gave probabilities of shape {returned.shape} for {states} states. "
                f"They need a row per state, and a column for each action in the data: {labels}."
            )
        return np.broadcast_to(_normalised(returned), (states, actions))
    if returned.size not in (1, states):
        raise InputError(
            "The policy must give one result per state, an action or a row of probabilities: "
            f"got shape {returned.shape} for {states} states."
        )
    taken = np.full(states, returned.ravel())
    try:
        codes = np.searchsorted(labels, taken).clip(max=actions - 1)
    except TypeError:
        raise InputError(f"policy must return action labels, from {labels}.") from None
    if (missing := labels[codes] != taken).any():
        raise InputError(f"The policy takes action {taken[missing][0]}, which has no samples.")
    return (codes[:, None] == np.arange(actions)).astype(np.float64)


def _normalised(rows: ArrayLike) -> Floats:
    rows = finite_array("The policy's probabilities", rows)
    rows = np.asfortranarray(rows)  # NumPy is slow along a short axis
    totals = rows.sum(axis=1, keepdims=True)
    if (wrong := (rows.min(axis=1) < 0) | (np.abs(totals[:, 0] - 1) > _ROUNDING)).any():
        raise InputError(
            "Each row of the policy's probabilities must sum to 1 and hold none below 0, "
            f"but one is {rows[wrong.argmax()]}."
        )
    return np.divide(rows, totals, order="C")
