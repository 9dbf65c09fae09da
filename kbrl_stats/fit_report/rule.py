"""A short rule that imitates the policy, for states of several coordinates.

It is a decision list, built greedily: each clause is the one or two conditions that best pick out
an action among the states that no earlier clause took. The commonest action takes the rest.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kbrl_stats.arrays import Bools, Floats, Ints
from kbrl_stats.fit_report.decisions import Decision
from kbrl_stats.fit_report.grid import Axis
from kbrl_stats.fit_report.numerals import in_full, to_within

_MOST_CLAUSES = 3
_CUTS = 50  # of each coordinate
_SEARCHED = 2000  # logged states; the agreement is counted on the whole census
_LEAST_AGREEMENT = 0.9
#: What a condition must gain, as a share of the states where the commonest action is not taken.
_PRICE = 0.03


class Rule(NamedTuple):
    """The first of the `clauses` that holds gives the action's column, and else `otherwise` does.

    `agreement` is the share of the logged states at which the policy does the same.
    """

    clauses: list[tuple[int, str]]
    otherwise: int
    agreement: float


def short_rule(decision: Decision) -> Rule | None:
    """None unless it agrees well, and errs at most half as often as always taking one action."""
    census, grid = decision.census, decision.grid
    shares = census.share(census.chances)
    otherwise, *others = np.argsort(-shares)[: _MOST_CLAUSES + 1].tolist()
    conditions = dict(
        each for k in grid.lines for each in _conditions(grid.axes[k], census.states[:, k])
    )
    texts, holds = list(conditions), np.column_stack(list(conditions.values()))
    rows = np.repeat(np.arange(len(holds)), census.counts)
    rows = rows[:: math.ceil(len(rows) / _SEARCHED)]
    price = _PRICE * max(np.sum(census.taken[rows] != otherwise), 1)
    clauses, given = [], np.full(len(holds), otherwise)
    for _ in range(_MOST_CLAUSES):
        left = rows[given[rows] == otherwise]
        found = {a: _best_clause(holds[left], census.taken[left] == a, price) for a in others}
        action = max(others, key=lambda a: found[a][0])
        gain, chosen = found[action]
        if gain <= 0:
            break
        clauses.append((action, " and ".join(texts[k] for k in chosen)))
        given[(given == otherwise) & holds[:, chosen].all(axis=1)] = action
    agreement = float(census.share(given == census.taken))
    needed = max(_LEAST_AGREEMENT, (1 + shares[otherwise]) / 2)
    return Rule(clauses, otherwise, agreement) if clauses and agreement >= needed else None


def _best_clause(holds: Bools, wanted: Bools, price: float) -> tuple[float, Ints]:
    """Its right picks less its wrong ones and its price, and the columns of its conditions."""
    signed = holds * np.where(wanted, 1.0, -1.0)[:, None]
    gains = signed.T @ holds - price * (2 - np.eye(holds.shape[1]))
    return float(gains.max()), np.unique(np.unravel_index(gains.argmax(), gains.shape))


def _conditions(axis: Axis, x: Floats) -> Iterator[tuple[str, Bools]]:
    """Each in words, and where it holds. Cuts are rounded first, so the words are exact."""
    if axis.labels:
        for value in axis.values:
            yield f"{axis.name} is {axis.text(value)}", x == value
            if len(axis.values) > 2:
                yield f"{axis.name} is not {axis.text(value)}", x != value
        return
    for value in np.unique(np.quantile(axis.values, np.linspace(0, 1, _CUTS), method="nearest")):
        cut = to_within(value, axis.spacing(value) * (1 if axis.discrete else 4), math.floor)
        yield f"{axis.name} ≥ {in_full(cut)}", x >= cut
        yield f"{axis.name} < {in_full(cut)}", x < cut
