"""The allowance for a policy that presses against the edge of the logged states.

The fitted chain cannot pass the outermost samples, and those lead back inwards, or they would not
be outermost. So it holds in a policy that drifts outwards, with no untried state to show for it.
"""

import numpy as np

from kbrl_stats.arrays import Floats
from kbrl_stats.estimators.core.kernel_fit import KernelFit

_EDGE_ROWS, _EDGE_SHARE = 50, 0.025  # of the samples, whichever is fewer
# Chosen by simulation, on random walks that a policy pushes against the log's drift.
_HARMLESS = 0.075  # the share of the future that an edge can bear
_DEPTHS, _DEPTHS_FOR_EVER = 2, 6  # how far a policy may get, and how far with no discount


def beyond_the_edges(fit: KernelFit, t: int, visits: Floats, reward_range: float) -> Floats:
    """How much lower and higher the truth may be, (2,), given the `visits` to each successor.

    An edge is the outermost samples at one end of an axis. The excess of its visits may really lie
    a few times its depth further out, with rewards that go on changing as they do over the range.
    """
    layout, depths = fit.layout, _DEPTHS_FOR_EVER if fit.criterion.has_gain else _DEPTHS
    moving, doubt = ~layout.absorbed, np.zeros(2)
    rows = min(_EDGE_ROWS, int(_EDGE_SHARE * moving.sum()))
    if rows < 2:
        return doubt
    harmless, targets = _HARMLESS * visits.sum(), fit.targets(t)[moving]
    visits = visits * (layout.cube.absorbed_in(layout.successors) == 0)
    for samples, successors in zip(layout.sources[moving].T, layout.successors.T, strict=True):
        for now, later in ((samples, successors), (-samples, -successors)):
            inner = np.partition(now, -rows - 1)[-rows - 1]
            edge, excess = now > inner, visits[later > inner].sum() - harmless
            if excess > 0 and edge.any():
                side = int(targets[edge].mean() > targets.mean())
                depth = np.ptp(now[edge]) / np.ptp(now)
                doubt[side] = max(doubt[side], excess * depths * depth * reward_range)
    return doubt
