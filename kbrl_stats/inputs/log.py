"""From the columns of a table to transitions, accounting for every row."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from kbrl_stats.arrays import Bools, Floats, Ints
from kbrl_stats.errors import InputError
from kbrl_stats.inputs.blanks import refuse_lag, refuse_lost_action
from kbrl_stats.inputs.doubts import Doubts
from kbrl_stats.inputs.episodes import Sequenced, chain_breaks, decisions_before, sequence
from kbrl_stats.inputs.names import Roles, listed, option, refuse_many_coordinates, snake_case
from kbrl_stats.inputs.parsing import Cells, Formula, mentioned
from kbrl_stats.inputs.tables import RawTable
from kbrl_stats.transitions import Transitions

MOST_ACTIONS = 1000
_NO_SUCCESSOR = "last of its episode, with no successor"


@dataclass(frozen=True)
class RowOptions:
    """What the user said of the rows; see `read_transitions`."""

    episode_end: str | None
    lagged: str | None
    single_decisions: bool
    drop_incomplete: bool

    @property
    def shifts(self) -> bool:
        return self.lagged not in (None, "none")


@dataclass(frozen=True)
class Reading:
    """What was understood: the columns of each part, and every row that gave no transition."""

    rows: int
    columns: Mapping[str, str]
    left_out: Mapping[str, int]
    state_columns: tuple[str, ...]

    def facts(self) -> dict[str, str]:
        used = self.rows - sum(self.left_out.values())
        return {
            "rows": f"{self.rows:,}, giving {used:,} transitions",
            **{f"left out, {reason}": f"{count:,}" for reason, count in self.left_out.items()},
            **self.columns,
        }

    def __str__(self) -> str:
        return "\n  ".join(["Read the log", *(f"{k}: {v}" for k, v in self.facts().items())])


class LoggedTransitions(Transitions):
    """Transitions that were read from a log; `reading` says how."""

    reading: Reading

    def __str__(self) -> str:
        return f"{self!r}\n{self.reading}"


class Log:
    """A table's columns as arrays, in the table's order, with NaN where a cell is missing."""

    def __init__(
        self,
        table: RawTable,
        roles: Roles,
        formula: Formula | None,
        decimal: str | None,
        options: RowOptions,
    ) -> None:
        self.table, self.roles, self.formula, self.options = table, roles, formula, options
        single = roles.single
        amounts = (
            [single["rewards"]] if formula is None else mentioned(formula, table.frame.columns)
        )
        self.cells = cells = Cells(table, [*roles.states, *roles.next_states, *amounts], decimal)
        self.categories = {
            name: cells.categories(name, *roles.next_states[place : place + 1])
            for place, name in enumerate(roles.states)
            if name in roles.categories or cells.holds_words(name)
        }
        blocks = [cells.numbers(name) for name in roles.states]
        self.states = np.hstack(blocks)
        refuse_many_coordinates(self.states.shape[1])
        self.state_names = [
            name if block.shape[1] == 1 else f"{name}[{k}]"
            for name, block in zip(roles.states, blocks, strict=True)
            for k in range(block.shape[1])
        ]
        self.actions = cells.labels(single["actions"])
        self.rewards = (
            cells.scalars(single["rewards"]) if formula is None else cells.rewards(formula)
        )
        self.flags = {
            part: cells.flags(single[part])
            for part in ("terminated", "done", "truncated", "first")
            if part in single
        }
        truncated, done = self._flag("truncated"), self._flag("done")
        self.terminated = self._flag("terminated") if "terminated" in single else done & ~truncated
        self.ended = self.terminated | truncated | done
        self.ids, self.successors = self._ids(), self._given_successors()

    def transitions(self) -> LoggedTransitions:
        options, successors = self.options, self.successors
        by_rows = successors is None and not options.single_decisions
        rows, episodic = self._episodes()
        if by_rows:
            codes = pd.factorize(self.actions)[0]
            Doubts(self.cells, self.roles, rows, self.states, codes, self.categories).refuse()
        last, gap, first = map(rows.unsorted, (rows.last, rows.gap, rows.first))
        final_state = last & self.actions.isna().to_numpy() & (~first | options.shifts)
        terminated = self.terminated | options.single_decisions
        if episodic and not options.single_decisions:
            terminated |= self._unflagged_ends(rows, final_state)
        leave_out = {"final state of an episode, with no action": final_state}
        if successors is None:
            successors = rows.following(self.states)
            successors[last | gap] = np.nan
            leave_out[_NO_SUCCESSOR] = last & ~terminated & ~final_state
            leave_out["steps missing before the next row"] = gap & (~terminated | options.shifts)
        spent = np.logical_or.reduce(list(leave_out.values()))
        leave_out["missing value"] = self._incomplete(successors, terminated, spent)
        keep = ~(spent | leave_out["missing value"])
        if not keep.any():
            raise InputError("No row of the log gives a whole transition.")
        if by_rows:
            self._refuse_lost_last_action(leave_out[_NO_SUCCESSOR], keep)
        steps = self._decisions_before(rows, episodic)
        data = LoggedTransitions(
            *(self.states[keep], self._action_labels(keep), self.rewards[keep], successors[keep]),
            *(terminated[keep], rows.unsorted(rows.episodes)[keep] if episodic else None),
            steps=None if steps is None else steps[keep],
            state_names=self.state_names,
            categories=self.categories,
        )
        vars(data)["reading"] = self._reading(leave_out, data.episodes)
        return data

    def _episodes(self) -> tuple[Sequenced, bool]:
        """The rows in order, each with the action taken there; and whether they form episodes."""
        options, successors = self.options, self.successors
        ended, first = self.ended, self._flag("first")
        ordered = successors is None and (options.shifts or not options.single_decisions)
        steps, place = self._times(), self.cells.place if ordered else None

        def cut(starts: Bools, no_action: Bools) -> Sequenced:
            return sequence(self.ids, steps, ended, starts, no_action, place)

        never = np.zeros(len(ended), dtype=bool)
        if options.shifts:
            if successors is not None:
                raise InputError(f"{option('lagged')} is for a log with no next-state columns.")
            rows = cut(first | self._opens_episode(), never)
            self._shift(rows)
            return rows, True
        self._blank_final_steps()
        rows = cut(first, self.actions.isna().to_numpy())
        if successors is None:
            if options.lagged is None:
                # A blank row after a flag closes an episode, unless the log opens with one.
                opens = cut(first, never) if self._is_blank(rows.order[0]) else rows
                refuse_lag(self.actions, self.rewards, opens.unsorted(opens.first))
            return rows, ordered or self.ids is not None or bool((ended | first).any())
        if self.ids is not None:
            return rows, True
        breaks = chain_breaks(self.states, successors, ended)
        last = ~never if breaks is None else breaks
        return replace(rows, order=np.arange(len(ended)), last=last), breaks is not None

    def _is_blank(self, row: int) -> bool:
        return bool(pd.isna(self.actions.iloc[row]) or np.isnan(self.rewards[row]))

    def _opens_episode(self) -> Bools:
        """In a lagged log, the rows that nothing led to."""
        blanks = [b for b in (self.actions.isna().to_numpy(), np.isnan(self.rewards)) if b[0]]
        # Where flags or ids mark the episodes, a blank is only a missing value.
        if self.flags or self.ids is not None or not blanks:
            return np.zeros(len(self.rewards), dtype=bool)
        return np.logical_and.reduce(blanks)

    def _shift(self, rows: Sequenced) -> None:
        """Move each action or reward to the row where it was chosen or earned."""
        after = rows.following(np.arange(len(self.rewards)))
        if self.options.lagged != "actions":
            self.rewards = self.rewards[after]
        if self.options.lagged != "rewards":
            self.actions = self.actions.iloc[after]
        self.actions = self.actions.mask(rows.unsorted(rows.last))
        for flags in self.flags.values():
            flags[rows.unsorted(rows.first) & np.isnan(flags)] = 0

    def _blank_final_steps(self) -> None:
        """RLDS fills the action and reward of an episode's final observation with zeros."""
        is_last = snake_case(self.roles.single.get("done", "")) == "is_last"
        if is_last and self.successors is None:
            final = self._flag("done")
            if self.actions[final].nunique() == 1 and not self.rewards[final].any():
                self.actions = self.actions.mask(final)

    def _flag(self, part: str) -> Bools:
        return self.flags.get(part, np.zeros(len(self.states))) == 1

    def _unflagged_ends(self, rows: Sequenced, final_state: Bools) -> Bools:
        """The transitions that terminate although their own row does not say so."""
        ended, episode_end = self.ended, self.options.episode_end
        last = rows.unsorted(rows.last)
        closing = rows.following(final_state) & ~last
        unexplained = (last | (closing & ~rows.following(ended))) & ~ended & ~final_state
        flagged = self.flags.keys() & {"terminated", "done"}
        if episode_end is None and not flagged and unexplained.sum() > 1:
            raise InputError(
                f"{unexplained.sum():,} episodes end, but no terminal flag says whether the task "
                f"was over or the log merely stops. Name the flag's column with "
                f"{option('terminated')}, or give "
                f"{option('episode_end', 'terminated')} if nothing is earned after an episode "
                f"ends, or {option('episode_end', 'truncated')} if it would have gone on."
                + f" The unused columns are: {listed(self.roles.unused)}."
                * any(self.roles.unused)
            )
        declared = unexplained & (episode_end == "terminated")
        return declared | (closing & rows.following(self.terminated))

    def _given_successors(self) -> Floats | None:
        if not self.roles.next_states:
            return None
        successors = np.hstack([self.cells.numbers(name) for name in self.roles.next_states])
        if successors.shape != self.states.shape:
            raise InputError(
                f"The states have {self.states.shape[1]} coordinates, "
                f"but the next states {successors.shape[1]}."
            )
        return successors

    def _ids(self) -> Any:
        if "episodes" not in self.roles.single:
            return None
        ids = pd.factorize(self.cells.labels(self.roles.single["episodes"]))[0]
        if (ids < 0).any():
            raise InputError(f"In {self.cells.place(ids < 0)}, the episode is missing: fill it in.")
        return ids

    def _times(self) -> Floats | None:
        name = self.roles.single.get("steps")
        if name is None or (self.roles.next_states and self.ids is None):
            return None
        return self.cells.times(name)

    def _decisions_before(self, rows: Sequenced, episodic: bool) -> Ints | None:
        name, count = self._counter()
        if not episodic:
            # Rows that stand alone have steps only if the log counts them, over and again.
            if count is None or not self.roles.next_states or count.min() not in (0, 1):
                return None
            return decisions_before(rows, count, True) if np.ptp(count) < len(count) - 1 else None
        unordered = "steps" not in self.roles.single
        if unordered and self.successors is not None and self.ids is not None:
            scattered = np.count_nonzero(np.diff(self.ids)) > self.ids.max()
            successors = self.successors[rows.order]
            chained = chain_breaks(self.states[rows.order], successors, rows.last) is not None
            if count is None and scattered and not chained:
                return None
        own_origin = "step" in snake_case(name) or "stage" in snake_case(name)
        return decisions_before(rows, count, own_origin)

    def _counter(self) -> tuple[str, Floats | None]:
        """The column that counts decisions, if there is one: whole numbers that are not dates."""
        stages = [name for name in self.roles.unused if snake_case(name) == "stage"]
        name = self.roles.single.get("steps", next(iter(stages), ""))
        if name and snake_case(name) not in ("date", "timestamp"):
            with suppress(InputError):  # dates, or text
                count = self.cells.scalars(name)
                if (count % 1 == 0).all() and (name not in stages or _thins_out(count)):
                    return name, count
        return name, None

    def _incomplete(self, successors: Floats, terminated: Bools, spent: Bools) -> Bools:
        faults = {
            "the state": ~np.isfinite(self.states).all(axis=1),
            "the action": self.actions.isna().to_numpy(),
            "the reward": ~np.isfinite(self.rewards),
            **{self.roles.single[part]: np.isnan(flags) for part, flags in self.flags.items()},
            "the next state": ~np.isfinite(successors).all(axis=1) & ~terminated,
        }
        incomplete = np.logical_or.reduce(list(faults.values())) & ~spent
        if not incomplete.any():
            return incomplete
        what = next(what for what, rows in faults.items() if (rows & incomplete).any())
        moved = self.options.shifts and what in ("the action", "the reward")
        place = self.cells.place(faults[what] & incomplete) + " (or the row after it)" * moved
        fault = f"In {place}, {what} is missing or not finite."
        cause = f"which have missing values. {fault} Fill them in."
        if what == "the reward" and self.formula is None:
            filled = f"`{self.roles.single['rewards']}`.fillna(0)"
            cause += f" If a blank reward means 0, give {option('rewards', filled)}."
        refuse_lost_action(self.actions, ~spent & ~incomplete, incomplete, cause)
        drop = option("drop_incomplete", True)
        idle = incomplete & faults["the action"] & ~faults["the reward"] & ~faults["the state"]
        if idle.sum() > (max(5, (~spent).sum() / 4) if self.actions.nunique() > 1 else 1):
            raise InputError(
                f"In {self.cells.place(idle)} and {idle.sum() - 1:,} more, only the action is "
                "missing. If a blank means doing nothing, write a label such as wait there. To "
                f"lose those rows, empty their rewards too and give {drop}."
            )
        if not self.options.drop_incomplete:
            raise InputError(f"{fault} Mend it, or leave such rows out with {drop}.")
        return incomplete

    def _refuse_lost_last_action(self, last: Bools, keep: Bools) -> None:
        """An action that only ever ends an episode has no successor, unless it terminates."""
        unflagged = last & ~self.ended
        # One label on every last row is a placeholder.
        if self.actions[unflagged].nunique() > 1:
            lost = unflagged & ~self.actions.isin(self.actions[keep].unique()).to_numpy(bool)
            cause = (
                "which end episodes and so have no next state. If it ends the task, add a column "
                f"that is 1 there and 0 elsewhere, and name it with {option('terminated')}."
            )
            refuse_lost_action(self.actions, keep, lost, cause, fewest=5)

    def _action_labels(self, keep: Bools) -> Any:
        codes, distinct = pd.factorize(self.actions[keep])
        labels = np.array(distinct.tolist())
        fractional = labels.dtype.kind == "f" and (labels % 1).any()
        if len(labels) > MOST_ACTIONS or (fractional and len(labels) > max(20, len(codes) / 5)):
            raise InputError(
                f"The column {self.roles.single['actions']} has {len(labels):,} distinct values. "
                "KBRL needs a few discrete actions: group them first."
            )
        if labels.dtype.kind == "f" and not fractional:
            labels = labels.astype(np.int64)
        return labels[codes]

    def _reading(self, leave_out: dict[str, Bools], episodes: Ints | None) -> Reading:
        roles, options = self.roles, self.options
        columns = {
            "states": ", ".join(roles.states),
            "next states": ", ".join(roles.next_states) or "the next row of the same episode",
            **{
                f"categories of {name}": listed(list(map(str, own)))
                for name, own in self.categories.items()
            },
            **roles.single,
        }
        if episodes is not None and self.ids is None:
            columns["episodes"] = f"{len(np.unique(episodes)):,}, with no column to name them"
        if self.formula is not None:
            columns["rewards"] = getattr(self.formula, "__name__", str(self.formula))
        if "done" in columns and "terminated" not in columns:
            unless = f" unless {columns['truncated']}" if "truncated" in columns else ""
            columns["terminated"] = columns.pop("done") + unless
        if options.single_decisions:
            columns["next states"] = "none, as each decision stands alone"
        elif options.episode_end is not None:
            columns["episodes that stop with no flag"] = options.episode_end
        if options.shifts:
            moved = "actions and rewards" if options.lagged == "both" else options.lagged
            columns["taken from the next row"] = str(moved)
        if unused := [name for name in roles.unused if name]:
            columns["other columns"] = listed(unused)
        counts = {reason: int(rows.sum()) for reason, rows in leave_out.items() if rows.any()}
        rows = len(self.states) + self.table.left_out.total()
        return Reading(rows, columns, {**self.table.left_out, **counts}, roles.states)


def _thins_out(stages: Floats) -> bool:
    """Whether no stage is commoner than the one before, as in a count and unlike a grade."""
    values, sizes = np.unique(stages, return_counts=True)
    return values[0] in (0, 1) and bool(((np.diff(values) == 1) & (np.diff(sizes) <= 0)).all())
