"""The descent of the held-out error, on a ladder of bandwidths."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kbrl_stats.arrays import Floats, Ints
from kbrl_stats.estimators.bandwidth.ladder import OCTAVE, Ladder
from kbrl_stats.estimators.bandwidth.validation import Validator

_WIDEST, _WIDEST_COORDINATE = 4, 12  # rungs above the spread
_RARE = 8  # times fewer samples than the commonest action
_CURVE = np.array([-4, -2, -1, 0, 1, 2, 4])  # rungs about the best; twice as many on a line


class Search:
    """A search over `rungs`, (M, d), which leaves no neighbourhoods of under `fewest` samples.

    It starts from the given rungs, or else from the ladder's own.
    """

    def __init__(
        self, validator: Validator, ladder: Ladder, fewest: float, rungs: Ints | None = None
    ) -> None:
        self.validator, self.ladder, self._fewest = validator, ladder, fewest
        self._narrowest, self._leaps = ladder.narrowest, ladder.leaps
        self._counts = validator.data.counts
        self.rungs: Ints = np.minimum(ladder.start, _WIDEST) if rungs is None else rungs
        self.rungs = np.maximum(self.rungs, ladder.apart)

    @property
    def at_limit(self) -> bool:
        unguided = self.losses(self.rungs).mean() <= self.validator.resolution
        widest = (self.rungs - self._leaps >= _WIDEST).all(axis=1).any()
        # Levels that are kept apart could gain nothing from a narrower bandwidth.
        lowest = (self.rungs <= self._narrowest) & (self.rungs > self.ladder.apart)
        narrowest = lowest.any() or self.starves(self.rungs - 1)
        return bool(unguided or widest or narrowest)

    def bandwidths(self, rungs: Ints | Floats) -> Floats:
        return self.ladder.bandwidths(rungs)

    def losses(self, rungs: Ints) -> Floats:
        return self.validator.all_losses(self.bandwidths(rungs))

    def starves(self, rungs: Ints) -> bool:
        """Whether a typical neighbourhood would hold too few samples."""
        if not self._fewest:
            return False
        masses = [self.validator.neighbours(*pair) for pair in enumerate(self.bandwidths(rungs))]
        return bool(np.log(np.maximum(masses, 1) / self._fewest) @ self._counts < 0)

    def run(self) -> None:
        self._feed()
        first, dim = self.rungs, len(self._leaps)
        self._scan(first, 0.0)
        for axis in np.flatnonzero(self._leaps):
            leapt = self.rungs.copy()
            leapt[:, axis] = first[:, axis] + self._leaps[axis]
            self._scan(leapt, 1.0)
        for _ in range(2 if dim > 1 else 0):
            if not sum(self._reshape(axis) for axis in np.eye(dim, dtype=int)):
                break
            self._refine()
        self._part_levels(1.0)
        self._by_action()

    def revise(self) -> None:
        """Depart from rungs that a smaller sample chose, where this one plainly knows better."""
        self._feed()
        start = self.rungs
        self._try_below(start, 2.0)
        self._descend(np.array(2), 2.0)
        for axis in np.eye(len(self._leaps), dtype=int) if len(self._leaps) > 1 else ():
            # A weak effect shows only once its coordinate is no longer smoothed flat.
            self._move(np.where(axis, np.minimum(self.rungs, self._leaps - 2), self.rungs), 2.0)
            self._descend(OCTAVE * axis, 2.0)
        self._part_levels(2.0)
        if self.rungs is not start:
            self._descend(np.array(1), 1.0)
        self._by_action()

    def curve(self, places: Ints, labels: NDArray[Any], shifts: Floats) -> dict[str, NDArray[Any]]:
        """The columns of `BandwidthChoice.curve`, with each action's rungs shifted.

        `places` says where each action stands among the `labels`.
        """
        rows = []
        for label, action in zip(labels, places.argsort().tolist(), strict=True):
            own = self.validator.slices[action]
            best = self.validator.losses(action, self.bandwidths(self.rungs[action]))
            for offset in _CURVE * (2 if self.ladder.dim == 1 else 1):
                bandwidth = self.bandwidths(self.rungs[action] + offset)
                losses = self.validator.losses(action, bandwidth)
                size = self.ladder.typical(self.rungs[action] + offset + shifts[action])
                noise = self.validator.standard_error(losses - best, own)
                rows.append((label, size, losses.mean(), noise, offset == 0))
        names = ("action", "bandwidth", "error", "error_se", "best")
        return dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))

    def _feed(self) -> None:
        while self.starves(self.rungs) and self.rungs.min() < _WIDEST:
            self.rungs = np.minimum(self.rungs + 1, self._leaps + _WIDEST_COORDINATE)

    def _part_levels(self, evidence: float) -> None:
        """Try each discrete coordinate with its levels apart, which small steps may not reach."""
        for axis in np.flatnonzero(self.ladder.apart >= self._narrowest):
            rungs = self.rungs.copy()
            rungs[:, axis] = self.ladder.apart[axis]
            self._move(rungs, evidence)

    def _by_action(self) -> None:
        # Unequal bandwidths bias actions unequally, which a greedy policy feels: ask for more.
        step = OCTAVE if self.ladder.dim <= 2 else OCTAVE // 2
        for action in np.eye(len(self.rungs), dtype=int)[:, :, None] if len(self.rungs) > 1 else ():
            self._descend(step * action, 2.0)
        if self._fewest:
            self._feed_rare_actions()

    def _feed_rare_actions(self) -> None:
        """A rare action hardly counts in the pooled error: give it √m samples a neighbourhood."""
        for action, count in enumerate(self._counts):
            row = self.rungs[action]
            while 1 < count < max(self._counts) / _RARE and row.min() < _WIDEST:
                if self.validator.neighbours(action, self.bandwidths(row)) ** 2 >= count:
                    break
                row += 1

    def _scan(self, rungs: Ints, evidence: float) -> None:
        """Try `rungs` and every octave below, then descend from the best."""
        self._move(rungs, evidence)
        self._try_below(rungs, evidence)
        self._descend(np.array(OCTAVE), 0.0)
        self._refine()

    def _try_below(self, rungs: Ints, evidence: float) -> None:
        """A fine pattern shows only below a flat stretch of the error."""
        while rungs.min() - OCTAVE >= self._narrowest and not self.starves(rungs):
            rungs = rungs - OCTAVE
            self._move(rungs, evidence)

    def _refine(self) -> None:
        self._descend(np.array(2), 0.0)
        self._descend(np.array(1), 0.0)

    def _reshape(self, axis: Ints) -> bool:
        """Stretch or squeeze one coordinate against the others, at about the same volume."""
        others = max(1, round(2 / (len(axis) - 1)))
        step = np.where(axis, min(others * (len(axis) - 1), OCTAVE), -others)
        start = self.rungs
        for direction in (step, -step):
            while True:
                rungs = self.rungs + direction
                if not self._move(rungs + self.starves(rungs), 1.0):
                    break
            if self.rungs is not start:
                return True
        return self._descend(OCTAVE * axis, 1.0)

    def _descend(self, step: Ints, evidence: float) -> bool:
        """Take `step`, or else its opposite, for as long as that helps."""
        start = self.rungs
        for direction in (step, -step):
            while self._move(self.rungs + direction, evidence):
                pass
            if self.rungs is not start:
                return True
        return False

    def _move(self, rungs: Ints, evidence: float) -> bool:
        """Go to `rungs` if the error falls by `evidence` standard errors."""
        rungs = np.maximum(rungs, self.ladder.apart)
        above = rungs - self._leaps
        too_wide = above.max() > _WIDEST_COORDINATE or above.min(axis=1).max() > _WIDEST
        if too_wide or rungs.min() < self._narrowest or self.starves(rungs):
            return False
        current = self.losses(self.rungs)
        gains = current - self.losses(rungs)
        noise = evidence * self.validator.standard_error(gains) if evidence else 0.0
        if not gains.mean() > noise + 1e-7 * current.mean() + self.validator.resolution:
            return False
        self.rungs = rungs
        return True
