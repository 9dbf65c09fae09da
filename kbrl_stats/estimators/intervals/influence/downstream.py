"""The error of Ĵ on the cells: noise and bias, carried through the fixed point or the stages.

With δ = ΛĴ − Ĵ the true Bellman residual and P the greedy policy's chain, J^π − Ĵ = (I − αP)⁻¹δ.
Local quadratic fits of the samples' residuals estimate δ, and their groups' sums give its noise.
The cells' own decision problem says which policies can meet, or avoid, an untried action.
"""

from dataclasses import dataclass

import numpy as np

from kbrl_stats.arrays import Bools, Floats
from kbrl_stats.estimators.intervals import constants
from kbrl_stats.estimators.intervals.influence.chain import Cells
from kbrl_stats.estimators.intervals.influence.evidence import LocalEvidence
from kbrl_stats.theory.max_bias import among, max_bias


@dataclass(frozen=True, eq=False)
class Outlook:
    """What may separate J* from Ĵ in each cell; (K,) where no shape is given.

    Attributes
    ----------
    influence : (K, groups) each group's contribution to the noise
    unseen : (K, K) the noise from each later cell that its residuals may miss
    on_path : (K, K) the squared bias from each later cell that one path meets, but a mean does not
    correction : the estimate of J^π − Ĵ
    maximum : the estimated bias from the maximum
    detour : the change in value from keeping out of the regions of untried actions
    most_exposure : the discounted chance of meeting those, under the policy that seeks them
    least_exposure : the same, under the policy that avoids them
    """

    influence: Floats
    unseen: Floats
    on_path: Floats
    correction: Floats
    maximum: Floats
    detour: Floats
    most_exposure: Floats
    least_exposure: Floats

    @classmethod
    def certain(cls, cells: int, groups: int) -> "Outlook":
        return cls(np.zeros((cells, groups)), *np.zeros((2, cells, cells)), *np.zeros((5, cells)))


def later_times(evidence: LocalEvidence, t: int) -> range:
    """The times after t, from the last that matters; none if every transition terminates."""
    return evidence.fit.criterion.later_times(t) if evidence.fit.bellman.size else range(0)


def outlook(evidence: LocalEvidence, cells: Cells, t: int, forbid: bool) -> Outlook:
    """For the values that Q̂ at time t is built from. `forbid` rules out untried actions."""
    result = Outlook.certain(cells.count, evidence.row_groups + evidence.episode_groups)
    for time in later_times(evidence, t):
        result = Stage(evidence, cells, time).before(result, forbid)
    return result


class Stage:
    """The cells' decision problem at one time. Its options are the fitted policy, then each action.

    `gaps` is how far Q̂ falls short of Ĵ, `variances` that of a target about Q̂, and `allowed`
    whether the fit may take the action anywhere in the cell; all are (M, K).
    """

    def __init__(self, evidence: LocalEvidence, cells: Cells, t: int) -> None:
        fit, self._evidence, self._cells = evidence.fit, evidence, cells
        q, allowed = fit.successor_q(t), fit.bellman.allowed
        self._free, self._endless = fit.given_policy is None, fit.criterion.stationary
        taken = fit.successor_probabilities(t)
        values, self._shares = (taken * q).sum(axis=0), cells.means(taken)
        self.allowed = cells.means(allowed) > 0
        # A stretch's end is inexact, so a policy that keeps out of it may yet take a few steps in.
        inside = (taken * cells.avoided).sum(axis=0)
        inside *= inside.mean() >= constants.REGION_SHARE
        self._avoided = cells.means([inside, *cells.avoided])
        self.gaps = cells.means(-np.abs(q - values))
        self._actions = list(zip(cells.windows, cells.rows, evidence.residuals(t)[1], strict=True))
        self.variances = np.array([window @ e.held_out**2 for window, _, e in self._actions])
        self._chain = np.einsum("ak,akj->kj", self._shares, cells.transitions)

    def before(self, later: Outlook, forbid: bool) -> Outlook:
        """The outlook at this time, given the next one's, which a fixed point does not need."""
        cells = self._cells
        drifts = np.array([rows @ e.fitted for _, rows, e in self._actions])
        seen, unseen, _ = np.stack([e.variances(w, rows) for w, rows, e in self._actions], axis=1)
        # Smoothing spreads arrivals over cells whose residuals cancel. A sharp arrival meets one.
        on_path = (constants.ON_PATH * cells.sharpness) ** 2 * np.maximum(drifts**2 - seen, 0)
        sources = [
            self._noise(),
            np.diag(np.sqrt(self._followed(self._shares * unseen))),
            np.diag(self._followed(on_path)),
            self._followed(drifts),
            self._maximum(),
        ]
        after = [later.influence, later.unseen, later.on_path, later.correction, later.maximum]
        carried = self.carry(np.column_stack(sources), np.column_stack(after))
        influence, unseen, on_path = np.hsplit(carried[:, :-2], [-2 * cells.count, -cells.count])
        correction, maximum = carried[:, -2:].T
        untried = self._untried(later, forbid)
        return Outlook(influence, unseen, on_path, correction, maximum, *untried)

    def carry(self, sources: Floats, later: Floats) -> Floats:
        """The sum of `sources` along the fitted policy."""
        if self._endless:
            return np.linalg.solve(np.eye(len(self._chain)) - self._chain, sources)
        return sources + self._chain @ later

    def standard_errors(self) -> Floats:
        """Those of one backup, (M, K)."""
        return np.sqrt(self.variances * self._cells.squared_weights)

    def _noise(self) -> Floats:
        total = np.zeros((self._cells.count, 1))
        for action, (_, rows, e) in enumerate(self._actions):
            influence = self._evidence.influence(action, rows, e.held_out)
            total = total + self._shares[action, :, None] * influence
        return total

    def _maximum(self) -> Floats:
        if not self._free:
            return np.zeros(self._cells.count)
        return max_bias(*among(self.allowed.T, self.gaps.T, self.standard_errors().T))

    def _untried(self, later: Outlook, forbid: bool) -> tuple[Floats, Floats, Floats]:
        """The detour, and the most and the least exposure."""
        cells = self._cells
        closed = self._options(cells.untried_regions)
        closed = np.maximum(closed, self._avoided[: len(closed)])
        gaps = self._options(self.gaps * closed.any())
        gaps[0] = 0.0
        gaps[(closed > 0) & ~closed.all(axis=0)] = -np.inf
        gaps[self._options(self.allowed) == 0] = -np.inf
        detour = self._best(gaps, later.detour, 0 * closed)
        most = least = -self._best(-closed, -later.least_exposure, closed)
        if not forbid:
            open_ended = np.maximum(closed, self._options(cells.frontier & self._free))
            most = self._best(open_ended, later.most_exposure, open_ended)
        return detour, most, least

    def _followed(self, by_action: Floats | Bools) -> Floats:
        """(M, K) to its mean under the fitted policy, (K,)."""
        return (self._shares * by_action).sum(axis=0)

    def _options(self, by_action: Floats | Bools) -> Floats:
        """(M, K) to (options, K); a fixed policy has no other option."""
        fitted = self._followed(by_action)
        return np.vstack([fitted, by_action]) if self._free else fitted[None]

    def _best(self, rewards: Floats, later: Floats, stops: Floats) -> Floats:
        """The optimal values for `rewards`, where options end with the chances `stops`."""
        if not (rewards.any() or later.any()):
            return np.zeros(len(later))

        def backup(values: Floats) -> Floats:
            return rewards + (1 - stops) * self._options(self._cells.transitions @ values)

        if not self._endless:
            return backup(later).max(axis=0)
        every, choice = np.arange(self._cells.count), rewards.argmax(axis=0)
        for _ in every:  # policy iteration, which needs far fewer steps than this
            switched = self._cells.transitions[choice - 1, every]
            chain = np.where(choice[:, None] == 0, self._chain, switched)
            system = np.eye(len(every)) - (1 - stops[choice, every, None]) * chain
            values = np.linalg.solve(system, rewards[choice, every])
            options = backup(values)
            better = options.max(axis=0) > values + 1e-9 * np.abs(values).max() + 1e-300
            if not better.any():
                break
            choice = np.where(better, options.argmax(axis=0), choice)
        return values
