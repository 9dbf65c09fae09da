"""Widening the bandwidth until no loop of a few samples decides the average reward.

Far out in a tail, a sample's successor may have only that sample in reach. The fitted chain can
then stay there for ever, and earn its one reward at every step: as a second gain, or as the only
one if the maximum steers into it. Validation cannot see this, since it weighs all samples alike.
The chain's long-run law can. Its effective number of samples, 1/Σw², is a few in such a loop, and
otherwise a good share of them all.
"""

import itertools
from dataclasses import replace

import numpy as np

from kbrl_stats.arrays import Floats
from kbrl_stats.estimators.core.criteria import Discounted
from kbrl_stats.estimators.core.gain import SeveralGainsError
from kbrl_stats.estimators.core.kernel_fit import KernelFit, KernelModel, Settings
from kbrl_stats.estimators.core.layout import Layout, arrange
from kbrl_stats.smoothing.duplicates import row_labels
from kbrl_stats.smoothing.weights import spread
from kbrl_stats.transitions import Transitions

_ENOUGH = 16  # samples; loops hold up to about half as many
_LEADING = 4  # samples, at least, that must share the variance of the gain
_PART = 0.1  # of the rows
_NOISY = 0.1  # the share of the targets' variance from which noise calls for all of those
_LONG = Discounted(1 - 1e-4)  # stands for the long run, and has values for any chain
_ENDLESS = 1 - 1e-6  # for the law, in which the way out of a tail must count for nothing
_SWEEPS = (60, 3000)  # a loop slows the solver, but shows long before it has converged
_MOST_RESTARTS = 50


def widening(settings: Settings, rough: KernelModel, data: Transitions, narrowest: Floats) -> float:
    """The factor for the bandwidths `narrowest`; 1 under any other criterion.

    `rough` is the search's model, for its cube and its policy, and `data` is its whole sample.
    Parts of a system that each rest on many samples are not joined, but refused.
    """
    if not settings.criterion.has_gain or data.terminated.any():
        return 1.0
    layout = arrange(data, rough.layout.cube)
    _refuse_parts(layout)
    long = replace(settings, criterion=_LONG, tol=layout.reward_span or 1)
    for octaves in itertools.chain((0, 0.25, 0.5, 0.75), itertools.count(1, 0.5)):
        factor = 2.0**octaves
        model = KernelModel(long, data, layout, factor * narrowest, rough.given_policy)
        if not _has_loop(model):
            return factor
        if model.bandwidths.min() > 1:
            break
    raise SeveralGainsError(
        "A few transitions lie far from all others and lead only to each other, so they would "
        "have a gain of their own, at any bandwidth that leaves the rest their detail. Remove "
        "them if they are errors, put the states on a scale such as the logarithm, or use a "
        "discount."
    )


def _refuse_parts(layout: Layout) -> None:
    """A wide bandwidth would join two parts that no transition joins, and average their gains."""
    least = max(int(_PART * len(layout.sources)), _ENOUGH)
    for steps in np.stack([layout.sources.T, layout.successors[layout.successor_of].T], axis=1):
        low, high = steps.min(axis=0), steps.max(axis=0)
        order = low.argsort()
        uncrossed = np.maximum.accumulate(high[order])[:-1] < low[order][1:]
        if uncrossed[least:-least].any():
            raise SeveralGainsError(
                "The log falls into parts that no transition joins, as when a coordinate never "
                "changes within an episode. There may be several gains, one for each part. Fit "
                "each part by itself, or use a discount."
            )


def _has_loop(model: KernelModel) -> bool:
    bellman = model.operator()
    if not all(weights.non_negative for weights in bellman.weights):
        return False  # there is no chain, as the solver will say
    for sweeps in _SWEEPS:
        fit = model.solved(bellman, _LONG.solve(bellman, tol=model.tol, max_sweeps=sweeps))
        if (found := _rests_on_few(fit)) or fit.converged:
            break
    return found


def _rests_on_few(fit: KernelFit) -> bool:
    """A lucky loop has the best state of all, and an unlucky one with no way out the worst."""
    values, chances = fit.successor_values(), fit.successor_probabilities()
    for start in (values.argmax(), values.argmin()):
        law = _long_run_law(fit, chances, int(start))
        # An action or an absorbing state that has few samples cannot rest on many.
        groups = 2 * fit.data.codes[fit.layout.order].astype(np.intp) + fit.layout.absorbed
        most = 1 / (np.bincount(groups, law) ** 2 / np.bincount(groups).clip(min=1)).sum()
        # A loop that is left at times need not hold most of the law, but holds most of Σw².
        samples = min(1 / (law @ law), _ENOUGH / _LEADING * (law @ law) ** 2 / (law**4).sum())
        if samples < min(_ENOUGH, most / 3) and samples < _ENOUGH * _noise_share(fit, law) / _NOISY:
            return True
    return False


def _long_run_law(fit: KernelFit, chances: Floats, start: int) -> Floats:
    """Each sample's share of the future from one successor, (N,), roughly."""
    from scipy.sparse.linalg import LinearOperator, gcrotmk

    bellman = fit.bellman

    def product(law: Floats) -> Floats:
        return law - _ENDLESS * np.bincount(
            bellman.successor_of, spread(bellman.weights, law * chances)
        )

    system = LinearOperator((bellman.size,) * 2, product, dtype=float)
    first = 1.0 * (np.arange(bellman.size) == start)
    # The residual's sum must be small, and it may be spread thinly over all the states.
    visits = gcrotmk(system, first, rtol=0.1 / bellman.size**0.5, maxiter=_MOST_RESTARTS)[0]
    return spread(bellman.weights, visits / visits.sum() * chances)


def _noise_share(fit: KernelFit, law: Floats) -> float:
    """The share of the targets' variance that repeated states do not show to be signal.

    A discrete system with little noise needs few samples, and widening would only mix its states.
    Nor is a loop luck if its own rows, weighed by `law`, repeat each other, as in a broken state.
    """
    layout, targets = fit.layout, fit.targets() - fit.targets().mean()
    groups = row_labels(np.column_stack([fit.data.codes[layout.order], layout.sources]))
    others = np.bincount(groups)[groups] - 1
    residuals = targets - (np.bincount(groups, targets)[groups] - targets) / np.maximum(others, 1)
    shares = (w @ residuals**2 / (w @ targets**2 or 1.0) for w in (np.ones(len(law)), abs(law)))
    return float(min(shares))
