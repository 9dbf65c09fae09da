"""A sample's kernel model, on the coordinates that count: with bandwidths chosen, or given."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from kbrl_stats.arrays import Floats
from kbrl_stats.errors import InputError
from kbrl_stats.estimators.bandwidth.choice import BandwidthChoice, choose_bandwidth
from kbrl_stats.estimators.bandwidth.screening import relevant_coordinates
from kbrl_stats.estimators.core.absorbing import absorbing_states
from kbrl_stats.estimators.core.avoidance import avoided_along
from kbrl_stats.estimators.core.criteria import StateFunction
from kbrl_stats.estimators.core.kernel_fit import KernelModel, Settings
from kbrl_stats.estimators.core.layout import POOLED, Bounds, Cube, arrange
from kbrl_stats.estimators.core.scale import cube_around
from kbrl_stats.estimators.core.solver import tolerance
from kbrl_stats.transitions import Transitions

_LARGE = 20_000  # rows, from which a fit stops short of the default tolerance
_NEGLIGIBLE = 0.2  # of the least statistical error


def enough(choice: BandwidthChoice, rows: int) -> float:
    """A tolerance far below a large fit's statistical error; 0 for a small fit."""
    return _NEGLIGIBLE * choice.least_error if rows >= _LARGE else 0.0


_LARGEST_REWARD = 1e70  # the validation takes fourth powers


def bandwidth_array(given: ArrayLike) -> Floats:
    """A user's bandwidths, checked."""
    with suppress(TypeError, ValueError):
        bandwidths = np.asarray(given, dtype=np.float64)
        if bandwidths.ndim <= 2 and bandwidths.size and (bandwidths > 0).all():
            return bandwidths
    raise InputError(f"bandwidth must be positive numbers, not {given!r}.")


def validated_model(
    settings: Settings,
    data: Transitions,
    box: Bounds | Cube | None,
    policy: StateFunction | None = None,
    *,
    curve: bool = True,
) -> tuple[KernelModel, BandwidthChoice]:
    """The model that cross-validation picks, and its choice in shares of the box."""
    if (largest := np.abs(data.rewards).max()) > _LARGEST_REWARD:
        raise InputError(
            f"Rewards as large as {largest:.1e} would overflow in choosing a bandwidth. "
            "Rescale them, or remove any that stand for a missing value."
        )
    nominal = box if isinstance(box, Cube) else Cube.of(data, box)
    kept = relevant_coordinates(settings.criterion, data, policy)
    cube = cube_around(data.states, nominal).keeping(data, kept)
    by_distance = settings.weights == "kernel"  # other weights would reach them however far
    if (
        by_distance
        and settings.criterion.has_future
        and len(absorbing := absorbing_states(data, kept))
    ):
        cube = cube.keeping_apart(absorbing, data)
    chosen = choose_bandwidth(settings, data, cube, policy, curve=curve)
    bandwidths = chosen.bandwidths[:, cube.columns]
    layout = arrange(data, cube)
    if settings.tol is None and (tol := enough(chosen, len(data))):
        settings = replace(settings, tol=max(tol, tolerance(None, layout.reward_span)))
    model = KernelModel(settings, data, layout, bandwidths, policy)
    shares = cube.by_coordinate((cube.width / nominal.keeping(data, kept).width)[None])
    return model, chosen.scaled(shares, data.dim)


def given_model(
    settings: Settings,
    data: Transitions,
    box: Bounds | Cube | None,
    bandwidths: Floats,
    policy: StateFunction | None = None,
) -> KernelModel:
    """The model with these (M, d) bandwidths. A coordinate with only infinite ones is dropped."""
    infinite = np.isinf(bandwidths)
    if infinite.any() or data.categories:
        kept = ~np.asarray(infinite.all(axis=0))
        if not kept.all():
            kept |= avoided_along(data)
            kept[0] |= not kept.any()
        box = (box if isinstance(box, Cube) else Cube.of(data, box)).keeping(data, kept)
        bandwidths = np.where(infinite, POOLED, bandwidths)[:, box.columns]
    return KernelModel(settings, data, arrange(data, box), bandwidths, policy)
