"""A fit on disk: one NPZ archive of plain arrays and a JSON header. Nothing is pickled.

A function cannot be stored, so a policy or a terminal reward is recorded by its results.
"""

import json
import zipfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kbrl_stats import __version__
from kbrl_stats.arrays import Floats, Ints
from kbrl_stats.errors import InputError
from kbrl_stats.estimators.core.kernel_fit import KernelFit
from kbrl_stats.estimators.core.scale import Sites
from kbrl_stats.estimators.corrections.double import DoubleFit
from kbrl_stats.smoothing.duplicates import row_labels
from kbrl_stats.transitions import COLUMNS, Transitions

FORMAT = "kbrl_stats fit"
VERSION = 2

_SOLVER = ("converged", "error_bound", "sweeps", "diverged", "gain")
_AGREEING = 16  # recorded states, nearest to a new one, that must all take the same action


def write_fit(path: str | Path, data: Transitions, core: KernelFit, about: dict[str, Any]) -> None:
    """Write atomically, so that a failure leaves an earlier file whole."""
    from kbrl_stats.runner.files import replacing

    arrays = {name: array for name, array in _arrays(data, core).items() if array is not None}
    for name, array in arrays.items():
        if array.dtype.hasobject:
            raise InputError(f"Only numbers and text can be saved, but {name} holds other objects.")
    header = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": __version__,
        "state_names": data.state_names,
        "categories": data.categories,
        "solution": {name: getattr(core.plain.solution, name) for name in _SOLVER},
        "has_terminal_reward": core.criterion.terminal_reward is not None,
        **about,
    }
    text = json.dumps(header, default=lambda value: np.asarray(value).tolist())
    with replacing(Path(path)) as file:
        np.savez(file, header=np.array(text), **arrays)


def read_fit(path: str | Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """The header and the arrays."""
    try:
        with np.load(path, allow_pickle=False) as archive:
            arrays = dict(archive)
        header = json.loads(arrays.pop("header").item())
        known, newer = header["format"] == FORMAT, header["version"] > VERSION
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error}") from None
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile):
        known = newer = False
    if not known:
        raise InputError(f"{path} is not a saved fit, or is damaged.")
    if newer:
        raise InputError(
            f"{path} has format version {header['version']}, from kbrl_stats "
            f"{header.get('written_by')}; this release reads up to {VERSION}. Upgrade to open it."
        )
    return header, arrays


def _arrays(data: Transitions, core: KernelFit) -> dict[str, Any]:
    layout, values = core.layout, np.zeros(len(data))
    values[layout.successor_rows] = core.plain.successor_values(core.criterion.typical_times()[-1])
    arrays = {name: getattr(data, name) for name in COLUMNS} | {
        "cube": np.array([layout.cube.low, layout.cube.width]),
        "kept": layout.cube.axes and layout.cube.axes.kept,
        "absorbing": layout.cube.absorbing,
        "radii": layout.cube.radii,
        "bandwidths": core.bandwidths,
        "values": values,
        "nearby": core.nearby,
    }
    if core.given_policy is not None:
        record = _record(data, core)
        arrays |= {"policy_states": record.states, "policy_actions": record.codes}
        if record.choices.ndim > 1:
            arrays["policy_chances"] = record.choices
    if isinstance(core, DoubleFit):
        arrays["first_half"] = np.isin(np.arange(len(data)), core.halves[0].order)
    return arrays


def _record(data: Transitions, core: KernelFit) -> "RecordedPolicy":
    """The given policy at the logged states, and on a line at its switches."""
    if isinstance(core.given_policy, RecordedPolicy):
        return core.given_policy

    def chances(states: Floats) -> Floats:
        steps = np.zeros((len(states), core.data.dim - data.dim))  # a policy does not read them
        return core.given_chances(np.hstack([states, steps]))

    def actions(states: Floats) -> Ints:
        return chances(states).argmax(axis=1)

    states = np.unique(np.vstack([data.states, data.next_states[~data.terminated]]), axis=0)
    if (taken := chances(states)).max(axis=1).min() < 1:
        rows, codes = np.unique(taken, axis=0, return_inverse=True)
        return RecordedPolicy(states, codes, rows)
    codes = taken.argmax(axis=1)
    # A policy for whole numbers may be a table, with nothing between them.
    if data.dim > 1 or (states == states.round()).all():
        return RecordedPolicy(states, codes, data.labels)
    switches = np.flatnonzero(np.diff(codes))
    low, high, before = states[switches], states[switches + 1], codes[switches]
    while (open_ := ((middle := low / 2 + high / 2) > low) & (middle < high)).any():
        same = (actions(middle) == before)[:, None]
        low, high = np.where(open_ & same, middle, low), np.where(open_ & ~same, middle, high)
    states = np.unique(np.vstack([states, low, high]), axis=0)
    return RecordedPolicy(states, actions(states), data.labels)


@dataclass(frozen=True, eq=False)
class RecordedPolicy:
    """A policy known by its actions at some sorted, distinct states. It never guesses.

    A new state gets the action that the recorded ones around it agree on. Any further coordinate,
    such as the step, is ignored. `codes` index the `choices`: labels, or rows of probabilities.
    """

    states: Floats
    codes: Ints
    choices: NDArray[Any]

    def __call__(self, states: Floats) -> NDArray[Any]:
        states = states[:, : self.states.shape[1]]
        around = self.codes[self._around(states)] if len(self.codes) else None
        if around is None or (doubtful := np.ptp(around, axis=1) > 0).any():
            state = states[0 if around is None else doubtful.argmax()]
            raise InputError(
                f"The saved file does not show which action the evaluated policy takes at {state}. "
                "Pass the policy again, as load_fit(path, policy=...)."
            )
        return self.choices[around[:, 0]]

    def _around(self, states: Floats) -> Ints:
        """The recorded states that speak for each, (n, k); only itself, if it was recorded."""
        if states.shape[1] == 1:
            line, x = self.states[:, 0], states[:, 0]
            sides = np.searchsorted(line, x, "right") - 1, np.searchsorted(line, x)
            return np.column_stack(sides).clip(0, len(line) - 1)
        tree, scale = self._tree
        ranks = np.arange(min(_AGREEING, len(self.codes))) + 1
        distances, nearest = tree.query(states / scale, ranks)
        return np.where(distances[:, :1] == 0, nearest[:, :1], nearest)

    @cached_property
    def _tree(self) -> tuple[Any, Floats]:
        from scipy.spatial import cKDTree

        scale = np.array([Sites.of(column).spread or 1.0 for column in self.states.T])
        return cKDTree(self.states / scale), scale


@dataclass(frozen=True, eq=False)
class RecordedReward:
    """A terminal reward, known only at the states where it was recorded."""

    states: Floats
    values: Floats

    def __call__(self, states: Floats) -> Floats:
        labels = row_labels(np.vstack([self.states, states]))
        table = np.full(labels.max() + 1, np.nan)
        table[labels[: len(self.states)]] = self.values
        if np.isnan(values := table[labels[len(self.states) :]]).any():
            raise InputError(
                "A saved fit knows its terminal reward only at its own successors. Pass the "
                "function again, as load_fit(path, terminal_reward=...)."
            )
        return values
