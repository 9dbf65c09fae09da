"""Where an action was not tried: outliers in the tails, and whole regions.

Any log has a few states beyond its samples. An action's value there is doubtful in proportion to
how far out they lie. A region is another matter: so many successors lie in it that chance
cannot explain why the action was never tried there, and the log says nothing of its value.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from kbrl_stats.arrays import Bools, Floats
from kbrl_stats.estimators.core.kernel_fit import KernelFit
from kbrl_stats.estimators.core.scale import Sites
from kbrl_stats.estimators.core.support import sampled_near

_MISSING_TRIES = 14  # expected in a region; chance leaves so large a gap once in a million


@dataclass(frozen=True, eq=False)
class Untried:
    """For each action at some points, (M, n).

    Attributes
    ----------
    distance : how far the point lies beyond the radius of the action's samples, as a share of the
        range of the states; 0 where the action was tried, and at most 1
    region : whether the point lies in a region
    avoided : whether it lies in a stretch where the log avoids the action, however near a sample
        is. Its distance is then 1. A policy like the behaviour goes a little into such stretches.
    """

    distance: Floats
    region: Bools
    avoided: Bools

    @classmethod
    def at(cls, fit: KernelFit, nearby: Floats, states: Floats) -> "Untried":
        """At some states, where samples within `nearby`, (M, k), count as tries."""
        from scipy.spatial import cKDTree

        layout, tree = fit.layout, partial(cKDTree, balanced_tree=False, compact_nodes=False)
        points = layout.cube.map(states)
        region, avoided = ~sampled_near(layout, points, nearby).T, fit.avoidance.at(points).T
        distance, least = region.astype(np.float64), np.maximum(avoided, fit.overshoot(states))
        if not region.any():
            return cls(least, region, avoided)
        extents = np.maximum(
            [Sites.of(column).extent for column in layout.sources_in_place.T], 1e-9
        )
        for action in np.flatnonzero(region.any(axis=1) & nearby.any(axis=1)):
            far, radii = np.flatnonzero(region[action]), nearby[action]
            sources, scaled = layout.sources[layout.slices[action]] / radii, points[far] / radii
            gaps, nearest = tree(sources).query(scaled)
            offsets = np.abs(scaled - sources[nearest]) * radii / extents
            distance[action, far] = np.minimum(offsets.max(axis=1) * (1 - 1 / gaps), 1)
            crowd = int(np.ceil(_MISSING_TRIES * len(layout.sources) / len(sources)))
            reach = tree(layout.successors / radii).query(scaled, [crowd])[0][:, 0]
            region[action, far] = reach < gaps
        return cls(np.maximum(distance, least), region, avoided)
