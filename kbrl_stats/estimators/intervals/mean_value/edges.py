"""The allowance for a policy that presses against the edge of the logged states.

The fitted chain cannot pass the outermost samples, and those lead back inwards, or they would not
be outermost. So it holds in a policy that drifts outwards, with no untried state to show for it.
"""

from itertools import product

import numpy as np

from kbrl_stats.arrays import Floats
from kbrl_stats.estimators.core.kernel_fit import KernelFit
from kbrl_stats.estimators.intervals.targets import Target

_EDGE_ROWS, _EDGE_SHARE = 50, 0.025  # of the samples, whichever is fewer
# Chosen by simulation, on random walks that a policy pushes against the log's drift.
_HARMLESS = 0.075  # the share of the future that an edge can bear
_DEPTHS, _DEPTHS_FOR_EVER = 2, 6  # how far a policy may get, and how far with no discount
_MOST = 0.5  # a 95% limit then moves by the whole range of the rewards, at every step


def beyond_the_edges(
    fit: KernelFit, target: Target, visits: Floats, mean_rewards: Floats
) -> Floats:
    """How much lower and higher the truth may be, (2,), as a standard error.

    An edge is the outermost samples at one end of an axis. Its excess of the `visits`, (M, n), may
    really lie a few times its depth further out, where the `mean_rewards` of the policy's actions,
    (N,), go on changing as they do over the range. A policy that starts there may be on its way in.
    """
    layout, doubt = fit.layout, np.zeros(2)
    moving, total = ~layout.absorbed, visits.sum()
    rows = min(_EDGE_ROWS, int(_EDGE_SHARE * moving.sum()))
    if rows < 2 or total <= 0:
        return doubt
    for_ever, values = fit.criterion.has_gain, fit.successor_values(target.t)
    depths, starts = _DEPTHS_FOR_EVER if for_ever else _DEPTHS, layout.cube.map(target.states)
    reach = visits.sum(axis=1) @ [np.ptp(mean_rewards[own]) for own in layout.slices]
    onward = layout.cube.absorbed_in(layout.successors) == 0
    shares, values = visits.sum(axis=0)[onward] / total, values[onward]
    starts = starts[layout.cube.absorbed_in(starts) == 0]
    axes = zip(layout.sources[moving].T, layout.successors[onward].T, starts.T, strict=True)
    for columns, sign in product(axes, (1, -1)):
        now, later, first = (sign * column for column in columns)
        inner = np.partition(now, -rows - 1)[-rows - 1]
        from_within = 1 if for_ever else 1 - np.sum(first > inner) / len(target.states)
        edge, excess = now > inner, from_within * shares[later > inner].sum() - _HARMLESS
        if excess > 0 and edge.any():
            side = int(values[later > inner].mean() > values.mean())
            doubt[side] = max(doubt[side], excess * depths * np.ptp(now[edge]) / np.ptp(now))
    return np.minimum(doubt, _MOST) * reach
