"""A few states at which each estimate of Q* is kept, for its bias, its spread and its intervals."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from kbrl_stats import arguments
from kbrl_stats.arrays import Floats
from kbrl_stats.diagnostics.performance import performance
from kbrl_stats.errors import InputError
from kbrl_stats.experiments.cell import Cell
from kbrl_stats.experiments.exhibits import action_name, place
from kbrl_stats.experiments.outcomes import Outcome
from kbrl_stats.experiments.weighting import evaluation_states, is_over_box
from kbrl_stats.problems.base import Problem

_MOST = 100
_LEVEL = 0.95


def _checked(name: str, probes: Any) -> Any:
    if np.isscalar(probes):
        arguments.count(name, probes, at_most=_MOST)
    elif not 0 < len(arguments.finite_array(name, probes)) <= _MOST:
        raise InputError(f"{name} must list between 1 and {_MOST} states.")
    return probes


#: The setting `probes`: how many states, or a list of them.
Wanted = Annotated[Any, arguments.Constraint(_checked)]


def probe_states(cell: Cell, wanted: Any, over: Any) -> Floats:
    """Those listed; or so many from where errors are taken, well inside if that is the box."""
    problem, over = cell.problem, over if isinstance(over, str) else None
    if np.isscalar(wanted):
        count, margin = arguments.count("probes", wanted), 0.25 * is_over_box(cell, over)
        states = evaluation_states(cell, over, count, margin)
        return states[np.sort(np.unique(states, axis=0, return_index=True)[1])]
    states = arguments.points("probes", wanted, problem.dim)
    if (np.abs(problem.to_unit(states) - 0.5) > 0.5 + 1e-9).any():
        raise InputError(f"probes must lie within the problem's bounds, {problem.bounds}.")
    return states


def estimands(states: Floats, actions: int) -> list[str]:
    """The column of each probe and action, in the order of their raveled values."""
    places = (", ".join(f"{x:.6g}" for x in state) for state in states)
    return [f"Q({at}; {action})" for at in places for action in range(actions)]


@dataclass(frozen=True, eq=False)
class Probes:
    """The states, (n, d), and Q* there, (n, M)."""

    states: Floats
    q: Floats

    def outputs(self, fit: Any, *, intervals: bool) -> dict[str, float]:
        """One replicate's estimates, with whichever of standard errors and limits the fit has."""
        columns = {"": fit.q(self.states), "_truth": self.q, "_se": fit.q_se(self.states)}
        if intervals and "q_interval" in fit.intervals:
            interval = fit.q_interval(self.states, _LEVEL)
            columns |= {"_low": np.asarray(interval.low), "_high": np.asarray(interval.high)}
        return {
            name + suffix: values.flat[entry]
            for entry, name in enumerate(self._truths)
            for suffix, values in columns.items()
            if values is not None
        }

    def performance(self, outcome: Outcome) -> Iterator[tuple[str, pd.DataFrame]]:
        """Each estimand, with a row for each of its performance measures."""
        for name, truth in self._truths.items():
            found = performance(
                outcome.rows[name], truth, **_reported(outcome, name), jackknife=True
            )
            yield name, found.drop(columns="missing").reset_index()

    def limits(self, outcome: Outcome) -> tuple[Floats, Floats] | None:
        """Low and high less the truth, (replicates, estimands): those reported, or normal ones."""
        lows, highs = [], []
        for name, truth in self._truths.items():
            reported = _reported(outcome, name)
            if "low" not in reported and "se" in reported:
                centre, half = outcome.rows[name], ndtri((1 + _LEVEL) / 2) * reported["se"]
                reported = {"low": centre - half, "high": centre + half}
            if reported:
                lows.append(reported["low"] - truth)
                highs.append(reported["high"] - truth)
        return (np.column_stack(lows), np.column_stack(highs)) if lows else None

    def labels(self, problem: Problem) -> dict[str, str]:
        """What a chart calls each estimand."""
        distinct = len({place(problem, state) for state in self.states}) == len(self.states)
        words = (
            f"{action_name(problem, action)} at {place(problem, state, 3 if distinct else 6)}"
            for state in self.states
            for action in range(problem.actions)
        )
        return dict(zip(estimands(self.states, problem.actions), words, strict=True))

    @cached_property
    def _truths(self) -> dict[str, float]:
        return dict(zip(estimands(self.states, self.q.shape[1]), self.q.flat, strict=True))


def _reported(outcome: Outcome, name: str) -> dict[str, Any]:
    parts = [part for part in ("se", "low", "high") if outcome.has(f"{name}_{part}")]
    return {part: outcome.rows[f"{name}_{part}"] for part in parts}
