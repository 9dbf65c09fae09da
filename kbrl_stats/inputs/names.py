"""Which column plays which part, from the usual names or the user's."""

import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from kbrl_stats.errors import InputError, unknown

Names = str | Sequence[str]
_Groups = defaultdict[str | None, list[str]]

MOST_COORDINATES = 256
ONE_ROW_A_DECISION = (
    "A wide table, with columns for each stage, must be reshaped to one row a decision, as by "
    "pandas.wide_to_long(table, ['x', 'arm'], i='episode', j='step') for x1, arm1, x2, arm2 and a "
    "column episode that numbers the rows. Put a final outcome in the last step's reward, and 0 "
    "in the others'. For actions taken together, join their columns into one label."
)

#: The names of Gymnasium, D4RL, Minari and Stable-Baselines, and plain ones; best first.
USUAL = {
    "actions": ("action", "actions", "act", "acts", "decision", "choice", "action_t", "a", "a_t"),
    "rewards": ("reward", "rewards", "rew", "rews", "reward_t", "r", "r_t"),
    "terminated": (
        *("terminated", "terminations", "termination", "terminateds"),
        *("terminal", "terminals", "is_terminal", "is_terminated", "term"),
    ),
    "done": (
        *("done", "dones", "is_done", "is_last"),
        *("episode_done", "episode_terminals", "game_over"),
    ),
    "truncated": (
        *("truncated", "truncations", "truncation", "truncateds", "timeout", "timeouts"),
        *("time_limit_truncated", "is_truncated", "trunc"),
    ),
    "first": ("episode_start", "episode_starts", "is_first"),
    "episodes": (
        *("episode", "episodes", "episode_id", "episode_ids", "episode_index", "episode_number"),
        *("episode_no", "episode_num", "episode_idx"),
        *("ep", "eps_id", "trajectory", "trajectory_id", "traj", "traj_id"),
    ),
    "steps": (
        *("step", "steps", "timestep", "time_step", "step_id", "step_index", "t", "time"),
        *("timestamp", "date", "period", "day", "week", "month"),
    ),
}
#: Names that add to a doubt about a column that is not used, or, for the calendar, lessen it.
UNIT = re.compile(
    r"(.+_)?id|(env|run|trial|game|session|rollout|seed|unit|machine|subject|patient|user)"
    r"(_(no|number|idx|index))?"
)
CALENDAR = re.compile(r"(^|_)(year|season|quarter|month|week|weekday|day|date|hour|minute)(_|$)")
ENDING = re.compile(
    r"(^|_)(termina[a-z]+|truncat[a-z]+|timeouts?|time_limit|dones?|finished)(_|$)"
    r"|^(is_|episode_|ep_)?(end|ended|last|over|reset)$"
)
_NEEDED = {
    "states": "a column for each coordinate of the state",
    "actions": "the action's column",
    "rewards": "the reward's column, or a formula of columns,",
}
_STATE = re.compile(r"(?:observations?|states?|obs)(?:_?(?=\d)|_|$)(.*)|[sx]_?(\d+)")
_NEXT = re.compile(r"(?:next|new)_?(.+)|(.+?)_(?:next|new|after|prime|tp1)(_.+|\d+)?")
_PRIMED = re.compile(r"([sx])_?p(_?\d+)?")  # sp, for s′
# Both of a pair could be coordinates, or one could follow the other: obs and obs2, or prev_obs.
_SECOND = re.compile(r"(obs|observation|state|s)_?2(_\d+)?")
_EARLIER = re.compile(r"(?:prev|previous|last|old)_(.+)")


@dataclass(frozen=True)
class Roles:
    """Columns by part.

    `single` holds the parts of `USUAL` that have a column, and `named` those that the user gave.
    """

    states: tuple[str, ...]
    next_states: tuple[str, ...]
    single: Mapping[str, str]
    unused: tuple[str, ...]
    named: frozenset[str]
    #: The states that the user declared to be categories.
    categories: tuple[str, ...]


@lru_cache(maxsize=2**15)
def snake_case(name: object) -> str:
    """A name without its letter case and punctuation: "Next Obs[0]" is next_obs_0."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", str(name).replace("'", "_prime"))
    spaced = re.sub(r"(?i)t ?\+ ?1", "tp1", spaced)
    return re.sub(r"[\W_]+", "_", spaced.casefold()).strip("_")


def assign(columns: Sequence[str], given: Mapping[str, Names | None], formula: bool) -> Roles:
    """Give each part its columns. An empty name, as in steps="", says that there is none.

    With a `formula`, the rewards need no column.
    """
    named = {part: find(part, names, columns) for part, names in given.items() if names is not None}
    for part in USUAL.keys() & named.keys():
        if len(named[part]) > 1:
            wide = f" {ONE_ROW_A_DECISION}" if part in ("actions", "rewards") else ""
            raise InputError(f"{part} must name one column, not {len(named[part])}.{wide}")
    categories = named.pop("categories", ())
    taken = {column for found in named.values() for column in found}
    single, twins = {}, _twins(c for c in columns if c not in taken)
    for part, usual in USUAL.items():
        free = [column for column in columns if column not in taken]
        if found := named[part] if part in named else _usual(part, usual, free, twins):
            single[part] = found[0]
    free = [c for c in columns if c not in taken and c not in single.values()]
    # A column called reward that was passed over for a formula is no state either.
    free = [c for c in free if not is_row_number(c) and snake_case(c) not in USUAL["rewards"][:2]]
    states = named.get("states") or _states(free)
    rewards = formula or "rewards" in single
    _refuse_missing(columns, states=bool(states), actions="actions" in single, rewards=rewards)
    refuse_many_coordinates(len(states))
    for column in set(categories).difference(states):
        raise InputError(f"The category {column} must also be among the {option('states')}.")
    successors = named["next_states"] if "next_states" in named else _successors(states, free)
    if not successors and not named.keys() & {"states", "next_states"}:
        _refuse_unclear_pairs(states, free)
    if "steps" not in named and _counts_within_years(single.get("steps", ""), free):
        if not successors:
            raise InputError(
                f"The column {single['steps']} starts again each year, so cannot order the rows. "
                f"Name one that does with {option('steps')}, or sort the file by time and use "
                f"{option('steps', '')}."
            )
        del single["steps"]
    if "terminated" not in named and not single.keys() & {"terminated", "done"}:
        _refuse_inverted_flag(free)
    used = {*states, *successors, *single.values()}
    unused = tuple(c for c in columns if c not in used)
    return Roles(states, successors, single, unused, frozenset(named), categories)


def refuse_many_coordinates(dim: int) -> None:
    if dim > MOST_COORDINATES:
        raise InputError(
            f"The state has {dim:,} coordinates; the limit is {MOST_COORDINATES}, and KBRL does "
            f"best with a few. Choose some with {option('states')}, or reduce them first."
        )


def is_row_number(column: str) -> bool:
    """An unnamed column, or a row number, is what saving a DataFrame's index leaves."""
    return bool(re.fullmatch(r"(unnamed_\d+|index|row)?", snake_case(column)))


def listed(columns: Sequence[str]) -> str:
    """Names for a message: the first few, if there are very many."""
    more = f" and {len(columns) - 40:,} more" if len(columns) > 40 else ""
    return ", ".join(columns[:40]) + more


def option(part: str, value: Names | bool | None = None) -> str:
    """An option as written in Python and on the command line."""
    flag = f"--{part.replace('_', '-')}"
    if value is None or isinstance(value, bool):
        return f"{part}={value or ''} ({flag})"
    words = [value] if isinstance(value, str) else value
    return f"{part}={value!r} ({flag} {shlex.join(words)})"


def find(part: str, names: Names, columns: Sequence[str]) -> tuple[str, ...]:
    exact, loose, found = _grouped(columns, str), _grouped(columns, snake_case), []
    for name in [names] if isinstance(names, str | int) else names:
        if name == "":
            continue
        if not (alike := exact[str(name)] or loose[snake_case(name)]):
            parts = re.split("[, ]+", str(name))
            if part == "actions" and all(loose[snake_case(column)] for column in parts):
                return find(part, parts, columns)  # to be told of wide tables
            raise unknown(f"column for {part},", name, columns)
        found.append(_only(part, alike))
    return tuple(found)


def _refuse_missing(columns: Sequence[str], **found: bool) -> None:
    """Ask for all that is missing at once."""
    if parts := [part for part in found if not found[part]]:
        wanted = "; ".join(f"{_NEEDED[part]} with {option(part)}" for part in parts)
        raise InputError(
            f"No column is recognised as the {' or the '.join(parts)}. Name {wanted}. "
            f"The columns are: {listed(columns)}."
        )


def _grouped(columns: Iterable[str], key: Callable[[str], str | None]) -> _Groups:
    groups = defaultdict(list)
    for column in columns:
        groups[key(column)].append(column)
    return groups


def _only(part: str, alike: Sequence[str]) -> str:
    if len(alike) > 1:
        raise InputError(f"The columns {', '.join(alike)} could each be the {part}: rename one.")
    return alike[0]


def _usual(part: str, usual: Sequence[str], free: Sequence[str], twins: _Groups) -> tuple[str, ...]:
    by_name = _grouped(free, snake_case)
    for name in usual:
        # A column with a "next" twin is a state, whatever it is called.
        if by_name[name] and (len(name) > 5 or not twins[_coordinate(name)]):
            return (_only(part, by_name[name]),)
    return ()


def _coordinate(column: str) -> str:
    """One key for obs_0, observation0 and state[0]."""
    match = _STATE.fullmatch(name := snake_case(column))
    return f"state:{match[1] or match[2] or ''}" if match else name


def _before(column: str) -> str | None:
    """The coordinate of which this column is the next value."""
    match = _NEXT.fullmatch(snake_case(column))
    return _coordinate(match[1] or match[2] + (match[3] or "")) if match else None


def _twins(free: Iterable[str]) -> _Groups:
    """The columns that hold each coordinate's next value."""
    free = list(free)
    twins, names = _grouped(free, _before), set(map(snake_case, free))
    for column in free:
        # Alone, sp may be a set point.
        if (primed := _PRIMED.fullmatch(snake_case(column))) and (
            state := primed[1] + (primed[2] or "")
        ) in names:
            twins[None].remove(column)
            twins[_coordinate(state)].append(column)
    return twins


def _states(free: Sequence[str]) -> tuple[str, ...]:
    twins = _twins(free)
    current = twins[None]
    states = [c for c in current if twins[_coordinate(c)] or _STATE.fullmatch(snake_case(c))]
    if not states and len(current) != 1:
        return ()
    for alike in _grouped(states, snake_case).values():
        _only("state", alike)
    numbers = [re.fullmatch(r"state:(\d+)", _coordinate(state)) for state in states]
    if all(numbers):
        states = [c for _, c in sorted(zip((int(n[1]) for n in numbers if n), states, strict=True))]
    found = tuple(states or current)
    keys = {_coordinate(state) for state in found}
    for column in free:
        before = _before(column)
        if before and before.startswith("state:") and before not in keys:
            raise InputError(
                f"The column {column} looks like a next state, but matches none of the states "
                f"{listed(found)}. Name both: {option('states')}, {option('next_states')}."
            )
    return found


def _refuse_unclear_pairs(states: Sequence[str], free: Sequence[str]) -> None:
    by_name = {snake_case(column): column for column in free}
    for name, column in by_name.items():
        pair: tuple[str | None, ...] = ()
        if second := _SECOND.fullmatch(name):
            pair = (by_name.get(second[1] + (second[2] or "")), column)
        elif earlier := _EARLIER.fullmatch(name):
            pair = (column, by_name.get(earlier[1]))
        if pair and all(pair) and pair[1] in states:
            raise InputError(
                f"The column {pair[1]} may be the state that follows {pair[0]}. Name the "
                f"{option('states')} and, if it is, the {option('next_states')}."
            )


def _counts_within_years(steps: str, free: Sequence[str]) -> bool:
    return snake_case(steps) in ("day", "week", "month") and "year" in map(snake_case, free)


def _refuse_inverted_flag(free: Sequence[str]) -> None:
    for column in free:
        if snake_case(column) in ("not_done", "not_dones", "nonterminal", "non_terminal"):
            raise InputError(
                f"The column {column} is true where an episode goes on. Add its opposite as a "
                f"column called done, or use {option('terminated', '')} to ignore it."
            )


def _successors(states: Sequence[str], free: Sequence[str]) -> tuple[str, ...]:
    by_coordinate = _twins([*states, *(c for c in free if c not in states)])
    twins = [[c for c in by_coordinate[_coordinate(s)] if c not in states] for s in states]
    if not any(twins):
        return ()
    for state, twin in zip(states, twins, strict=True):
        if not twin:
            raise InputError(
                f"Other states have a next-state column, but {state} has none. "
                f"Name them with {option('states')} and {option('next_states')}."
            )
    return tuple(_only("next state", twin) for twin in twins)
