"""`read_transitions`: a user's log as transitions, with an account of how it was read."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from kbrl_stats.arguments import choice
from kbrl_stats.arrays import Floats
from kbrl_stats.errors import InputError
from kbrl_stats.inputs import names
from kbrl_stats.inputs.log import Log, LoggedTransitions, RowOptions
from kbrl_stats.inputs.names import Names, snake_case
from kbrl_stats.inputs.parsing import Cells, Formula
from kbrl_stats.inputs.tables import read_table


def read_transitions(
    source: str | Path | pd.DataFrame,
    *,
    states: Names | None = None,
    actions: Names | None = None,
    rewards: Formula | None = None,
    next_states: Names | None = None,
    categories: Names | None = None,
    terminated: str | None = None,
    truncated: str | None = None,
    episodes: str | None = None,
    steps: str | None = None,
    episode_end: Literal["terminated", "truncated"] | None = None,
    lagged: Literal["both", "actions", "rewards", "none"] | None = None,
    single_decisions: bool = False,
    drop_incomplete: bool = False,
    decimal: Literal[".", ","] | None = None,
    encoding: str = "utf-8-sig",
) -> LoggedTransitions:
    """Read a log of decisions as transitions.

    Columns with the usual names are found without being told. Where the log's structure leaves
    its meaning in doubt, an `InputError` names the option that settles it.

    Parameters
    ----------
    source
        A DataFrame, or a CSV, TSV, Parquet or NPZ file. Text may be gzipped.
    states, actions, next_states, episodes, steps
        Column names, where they are not the usual ones; "" for none. Without next states, each
        row leads to the next of its episode, in the order of `steps` or else of the rows.
    categories
        The states whose numbers are only codes, with no order. A state of words is always taken so.
    rewards
        A column, a formula of columns such as "-cost - 10 * replaced", or a function of the table.
    terminated, truncated
        The columns that are true where the task is over, and where only the log stops.
    episode_end
        What it means when an episode stops and no column says why.
    lagged
        Which of a row's action and reward belong to the step that led to it.
    single_decisions
        No row leads to another, as in a bandit's log: every transition terminates.
    drop_incomplete
        Leave out and count rows with a missing value, in place of refusing them.
    decimal
        The decimal mark, where the numbers leave it unclear.
    encoding
        The text's encoding.

    Returns
    -------
    Transitions
        Its `reading` lists the columns that were used, and counts every row that was left out.

    Examples
    --------
    >>> import pandas as pd
    >>> log = pd.DataFrame({
    ...     "pump": ["A", "A", "A", "B", "B"],
    ...     "wear": [0.1, 0.6, 0.0, 0.3, 0.5],
    ...     "action": ["run", "repair", "run", "run", "run"],
    ...     "cost": [1, 5, 0, 2, 3],
    ... })
    >>> data = read_transitions(
    ...     log, states="wear", rewards="-cost", episodes="pump", episode_end="truncated"
    ... )
    >>> data.next_states.ravel().tolist(), data.steps.tolist()
    ([0.6, 0.0, 0.5], [0, 1, 0])
    >>> data.reading.left_out
    {'last of its episode, with no successor': 2}
    """
    if episode_end is not None:
        choice("episode_end", episode_end, ("terminated", "truncated"))
    if decimal is not None:
        choice("decimal", decimal, (".", ","))
    if lagged is not None:
        choice("lagged", lagged, ("both", "actions", "rewards", "none"))
    action_names = (
        names.USUAL["actions"] if actions is None else set(map(snake_case, np.ravel(actions)))
    )
    table = read_table(source, action_names, encoding)
    _expose_time_limits(table.frame)
    columns = list(table.frame.columns)
    formula = rewards if _is_formula(rewards, columns) else None
    given: dict[str, Any] = {
        **{"states": states, "actions": actions, "rewards": "" if formula else rewards},
        **{"next_states": next_states, "terminated": terminated, "truncated": truncated},
        **{"episodes": episodes, "steps": steps, "categories": categories},
        "done": None if terminated is None else "",
    }
    roles = names.assign(columns, given, formula is not None)
    options = RowOptions(episode_end, lagged, bool(single_decisions), drop_incomplete)
    return Log(table, roles, formula, decimal, options).transitions()


def read_states(
    source: str | Path | pd.DataFrame,
    columns: Sequence[str],
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
    categories: Mapping[str, Sequence[Any]] | None = None,
) -> Floats:
    """The states in a table, from the columns and with the `categories` of a log's states."""
    table = read_table(source, [snake_case(column) for column in columns], encoding)
    found = names.find("states", columns, list(table.frame.columns))
    cells = Cells(table, found, decimal)
    for name, column in zip(columns, found, strict=True):
        if categories and name in categories:
            cells.take_as(column, categories[name])
    states = np.hstack([cells.numbers(column) for column in found])
    if (unusable := ~np.isfinite(states).all(axis=1)).any():
        raise InputError(f"In {cells.place(unusable)}, the state is missing or not finite.")
    return states


def _expose_time_limits(frame: pd.DataFrame) -> None:
    """Gym and Stable-Baselines set `done` at a time limit, and say so only inside `info`."""
    column_of = {snake_case(name): position for position, name in enumerate(frame.columns)}
    for name in column_of.keys() & {"info", "infos"}:
        info = frame.iloc[:, column_of[name]].astype(str)
        cut = info.str.contains(r"TimeLimit\.truncated\W+(?:np\.)?[Tt]rue", na=False)
        if cut.any() and "time_limit_truncated" not in column_of:
            frame["TimeLimit.truncated"] = cut


def _is_formula(rewards: Formula | None, columns: list[str]) -> bool:
    if not isinstance(rewards, str):
        return rewards is not None
    return rewards not in columns and not re.fullmatch(r"(?!\d)[\w ]+", rewards)
