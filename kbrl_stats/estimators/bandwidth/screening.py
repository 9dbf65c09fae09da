"""Which coordinates matter, so that the idle ones can be left out of a fit.

A set of coordinates suffices if, given it and the action, no other tells anything of the reward,
of the episode's end, or of where the set itself goes next. Then every value is a function of that
set, under any criterion. It is grown from nothing by tests of conditional independence, so no fit
is ever made in the full dimension. A coordinate that the log's choice of action depends on is kept
too, since it says where actions were tried, and could confound their effects.

Keeping an idle coordinate costs some time, and dropping a real one costs a bias. So the tests are
lenient, and take the rows to be independent, which errs towards keeping.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy.special import chdtrc, ndtr

from kbrl_stats.arrays import Bools, Floats, Ints
from kbrl_stats.estimators.core.avoidance import avoided_along
from kbrl_stats.estimators.core.canonical import canonical, thinned
from kbrl_stats.estimators.core.criteria import Criterion, StateFunction
from kbrl_stats.estimators.core.layout import Axes
from kbrl_stats.estimators.core.support import overshoot
from kbrl_stats.transitions import Transitions

_LEVEL = 0.02  # the chance of keeping one more coordinate when all that are left are idle
_BARELY, _LENIENT = 1e-6, 0.3  # a p-value, and the level for weak trends after one as large
_FEWEST_ROWS = 200  # with fewer, silence is no sign that a coordinate is idle
_MOST_VALUES = 2_000_000  # rows times axes that are looked at
_FIRST_ROWS = 4000  # of a large log, on which the obvious cases are settled
_OUTLIERS = 10  # successors that chance may put well outside the states
_LASTING = 4  # steps
_MOST_KEPT = 16  # coordinates; past this no kernel fit is helped by dropping the rest
_MOST_PAIRED = 64  # axes, up to which two idle-looking ones are tested together
_STRATUM = 16  # rows
_WAVES = 4  # cosines of a coordinate's rank
_PAIRED_WAVES = 2
_COMMONEST = 8  # actions whose frequencies are looked at


def relevant_coordinates(
    criterion: Criterion, data: Transitions, policy: StateFunction | None = None
) -> Bools:
    """Which of the d coordinates a fit must keep. At least one is."""
    if data.dim == 1 or len(data) < _FEWEST_ROWS:
        return np.ones(data.dim, dtype=bool)
    order = canonical(data)
    given = None if policy is None else order.chances(policy, data.labels)
    criterion, actions = criterion.composed(order.function), len(data.labels)
    kept, axes = np.zeros(data.dim, dtype=bool), order.axes(Axes.of(data))
    if len(data) > 2 * _FIRST_ROWS:
        first = thinned(order.data, _FIRST_ROWS // actions + 1)
        kept = _Screen(criterion, first, axes, given).with_the_obvious(kept)
    if not kept.all():
        most = max(_MOST_VALUES // len(axes.columns), 2 * _FIRST_ROWS)
        sample = thinned(order.data, most // actions + 1)
        kept = _Screen(criterion, sample, axes, given).grown(kept | avoided_along(sample))
    return kept[order.columns.argsort()] | _leading_away(data) & criterion.has_future


def _leading_away(data: Transitions) -> Bools:
    """The coordinates along which more than a few successors leave the logged states."""
    beyond = overshoot(data.next_states[~data.terminated], data.states) > 0
    return beyond.sum(axis=0) > max(_OUTLIERS, len(data) / 1000)


class _Screen:
    """The tests on one canonical sample. `policy` gives the chance of each action."""

    def __init__(
        self,
        criterion: Criterion,
        sample: Transitions,
        axes: Axes,
        policy: Callable[[Floats], Floats] | None,
    ) -> None:
        live = ~sample.terminated
        self._criterion, self._sample, self._columns = criterion, sample, axes.columns
        self._now, self._next = axes.read(sample.states).T, axes.read(sample.next_states).T
        self._ranks = np.array([_ranks(column) for column in self._now])
        self._lines = np.array([_line(column) for column in self._now])
        self._waves = np.array([_waves(ranks, _WAVES) for ranks in self._ranks])
        self._onward: dict[int, Floats] = {}
        # All that counts of a transition, besides its next state.
        self._outcomes = [sample.rewards, *[1.0 * live] * criterion.has_future]
        last = criterion.last_values(lambda: sample.next_states[live])
        later = [] if last is None else [last]
        if criterion.has_future and policy is not None and live.any():
            later += list(policy(sample.next_states[live]).T[:_COMMONEST])
        for values in later:
            self._outcomes.append(np.zeros(len(sample)))
            self._outcomes[-1][live] = values

    def with_the_obvious(self, kept: Bools) -> Bools:
        """`kept`, with the coordinates that it needs beyond all doubt."""
        while not kept.all() and kept.sum() < _MOST_KEPT:
            each = self._p_values(kept)[0]
            if each.min() > _BARELY:
                break
            kept = _with_the_best(kept, each, _BARELY)
        return kept

    def grown(self, kept: Bools) -> Bools:
        """`kept`, with all the coordinates that it seems to need."""
        magnified, barely = self._magnified(), False
        while not kept.all():
            if kept.sum() >= _MOST_KEPT:
                return np.ones_like(kept)
            (each, together), level = self._p_values(kept), _LEVEL / 2 / (~kept).sum()
            for_trends = _LENIENT if barely or (magnified & ~kept).any() else _LEVEL / 2
            if kept.any() and each.min() > level and together > for_trends:
                break
            # Where one effect could barely be seen, others are likely to lie just out of sight.
            barely |= each.min() > _BARELY
            kept = _with_the_best(kept, each, level)
        return kept

    def _magnified(self) -> Bools:
        """The coordinates that last so long that an effect too weak to see would add up."""
        live, magnified = ~self._sample.terminated, np.zeros(self._sample.dim, dtype=bool)
        for column, now, later in zip(self._columns, self._now, self._next, strict=True):
            before, after = _line(np.array([now[live], later[live]])) if live.any() else (now, now)
            change = np.mean((after - before) ** 2) / (2 * before.var() + 1e-300)
            steps = 1 / (1 / self._criterion.effective_horizon + change)
            magnified[column] |= steps > max(_LASTING, math.sqrt(len(live) / _FEWEST_ROWS))
        return magnified & live.any()

    def _p_values(self, kept: Bools) -> tuple[Floats, float]:
        """For each coordinate that is not kept; and for all of them as weak trends in reward."""
        sample, on = self._sample, kept[self._columns]
        responses = np.vstack([*self._outcomes, *self._successors(np.flatnonzero(on))])
        p, trends = self._tests(responses, on, sample.codes)
        commonest = np.argsort(-sample.counts, kind="stable")[: len(sample.labels) - 1]
        if len(commonest):
            taken = 1.0 * (sample.codes == commonest[:_COMMONEST, None])
            p = np.minimum(p / 0.8, self._tests(taken, on, 0 * sample.codes)[0] / 0.2)
        each, columns = np.full(len(kept), np.inf), self._columns[~on]
        np.minimum.at(each, columns, p * np.bincount(columns)[columns])
        return each[~kept], float(chdtrc(trends.size, (trends**2).sum()))

    def _successors(self, axes: Ints) -> Iterator[Floats]:
        """Where each of these axes goes, and how far out: (2, N), with 0 after an end."""
        for axis in axes if self._criterion.has_future else ():
            if axis not in self._onward:
                values = self._next[axis]
                both = np.array([_line(values), _waves(_ranks(values), 2)[1]])
                self._onward[axis] = both * ~self._sample.terminated
            yield self._onward[axis]

    def _tests(self, responses: Floats, on: Bools, groups: Ints) -> tuple[Floats, Floats]:
        """A p-value for each axis that is not `on`, and the first response's z for its trends.

        There are three kinds of test: for a smooth effect, for a smooth interaction with another
        axis, and for a pattern of any fineness. Each is made in every group, and in all together.
        """
        members = (np.flatnonzero(groups == group) for group in range(groups.max() + 1))
        found = [self._scores(responses[:, rows], on, rows) for rows in members]
        p, pooled = [], []
        for kind in zip(*found, strict=True):
            scores, variances = np.array(kind).swapaxes(0, 1)
            if len(found) > 1:
                scores, variances = (
                    np.r_[[each.sum(axis=0)], each] for each in (scores, variances)
                )
            z = scores / np.sqrt(variances + 1e-12)
            sizes = np.abs(z).swapaxes(0, 1).reshape(z.shape[1], -1)
            # Far in the tail p-values underflow, but must still rank the axes.
            largest = sizes.max(axis=1, initial=0)
            least = 2 * ndtr(-largest) + 1e-200 / (1 + largest)
            p.append(least * (sizes > 0).sum(axis=1).clip(min=1))
            pooled.append(z[0])
        return np.min(np.array(p) / [[0.6], [0.3], [0.1]], axis=0), pooled[0][:, :2, 0]

    def _scores(self, responses: Floats, on: Bools, rows: Ints) -> list[Floats]:
        """For each kind of test, the scores and their variances: (2, axes not on, …)."""
        given = _Conditioning(self._ranks[on][:, rows], self._lines[on][:, rows])
        errors: Any = given.residuals(responses).astype(np.float32)
        squares, off = errors**2, np.flatnonzero(~on)
        partners = np.flatnonzero(on | (len(on) <= _MOST_PAIRED))
        others = self._waves[partners, :_PAIRED_WAVES][..., rows].reshape(-1, len(rows))
        sizes = others**2 @ squares.T
        smooth, paired, fine = [], [], []
        lines = apart = given.residuals(self._lines[off][:, rows])
        if len(on) <= _MOST_PAIRED:  # two that move together may matter only by their difference
            inverse = np.linalg.pinv(lines @ lines.T, rtol=1e-10, hermitian=True)
            apart = given.residuals(inverse @ lines)
        for axis, line, own in zip(off, lines, apart, strict=True):
            waves = given.residuals(self._waves[axis][:, rows]).astype(np.float32)
            terms = np.array([line, *waves[1:], own], dtype=np.float32)
            smooth.append((terms @ errors.T, np.outer(terms.any(axis=1), squares.sum(axis=1))))
            other = (partners != axis).repeat(_PAIRED_WAVES)[:, None]
            scores = [other * (others @ (wave * errors).T) for wave in waves[:_PAIRED_WAVES]]
            paired.append((scores, [sizes] * _PAIRED_WAVES))
            fine.append(given.serial_scores(errors, self._ranks[axis, rows], line))
        return [np.array(kind, dtype=np.float64).swapaxes(0, 1) for kind in (smooth, paired, fine)]


class _Conditioning:
    """Takes out what the kept axes explain: the means of small cells, then a linear trend."""

    def __init__(self, ranks: Floats, lines: Floats) -> None:
        dim, rows = ranks.shape
        side = max(int(min(rows ** (1 / (dim + 1)), (rows / _STRATUM) ** (1 / max(dim, 1)))), 1)
        place = side ** np.arange(dim) @ (ranks * side).astype(np.int64)
        self._cells = np.unique(place, return_inverse=True)[1]
        self._counts = np.bincount(self._cells)
        self._lines = self._centred(lines)
        self._inverse = np.linalg.pinv(self._lines @ self._lines.T, rtol=1e-10, hermitian=True)

    def residuals(self, values: Floats) -> Floats:
        """Of each row of `values`, with a mean square of 1; or 0 if only rounding is left."""
        size = np.abs(values).max(axis=1, keepdims=True)
        left = self._centred(values / np.maximum(size, 1e-300))
        left -= left @ self._lines.T @ self._inverse @ self._lines
        spread = np.sqrt((left**2).mean(axis=1, keepdims=True))
        return left / np.where(spread > 1e-9, spread, np.inf)

    def serial_scores(self, errors: Floats, ranks: Floats, line: Floats) -> Floats:
        """How alike the errors of neighbours along an axis are, and the variance: (2, 2, ·).

        Neighbours are taken within cells by its residual `line`, and among all rows by its `ranks`.
        """
        # Rows come sorted by one coordinate, so ties must be dealt at random.
        jitter = 1e-4 * np.random.default_rng(0).random(len(line))
        within = np.argsort(self._cells * (np.ptp(line) + 1.0) + line + jitter)
        # Centring makes the errors in a cell slightly unlike each other.
        unlike, found = errors**2 @ (1 / self._counts[self._cells]), []
        for order, offset in ((within, unlike), (np.argsort(ranks + jitter), 0.0)):
            ordered = errors.take(order, axis=1)
            products = ordered[:, 1:] * ordered[:, :-1]
            scores = np.maximum(products.sum(axis=1) + offset, 0) * line.any()
            found.append((scores, (products**2).sum(axis=1) + offset**2 / len(self._counts)))
        return np.swapaxes(found, 0, 1)

    def _centred(self, values: Floats) -> Floats:
        means = [np.bincount(self._cells, row) / self._counts for row in values]
        return values - np.reshape(means, (len(values), len(self._counts)))[:, self._cells]


def _with_the_best(kept: Bools, p_values: Floats, level: float) -> Bools:
    """One more coordinate, or a few below `level`: not all, since one may stand in for another."""
    count, more = min((p_values <= level).sum(), kept.sum() // 2), kept.copy()
    more[np.flatnonzero(~kept)[p_values.argsort(kind="stable")[: max(count, 1)]]] = True
    return more


def _ranks(values: Floats) -> Floats:
    """In (0, 1), and equal for equal values."""
    _, level, counts = np.unique(values, return_inverse=True, return_counts=True)
    return ((counts.cumsum() - counts / 2) / len(values))[level]


def _waves(ranks: Floats, count: int) -> Floats:
    return np.cos(math.pi * np.arange(1, count + 1)[:, None] * ranks, dtype=np.float32)


def _line(values: Floats) -> Floats:
    """The values about their median, on a scale of about 1, with far ones pulled in."""
    low, middle, high = np.quantile(values, [0.1, 0.5, 0.9])
    return ((values - middle) / (high - low or np.ptp(values) or 1.0)).clip(-3, 3)
