"""Pooling the stages of a finite horizon only as far as the data allow.

KBRL uses every sample at every time, which is right if the process is the same at each step. Where
a log records its steps, the step can be one more coordinate of the state, with a bandwidth of its
own. It becomes one if that clearly lowers the held-out error of the Bellman targets.
"""

from dataclasses import replace
from itertools import product

import numpy as np

from kbrl_stats.arrays import Floats
from kbrl_stats.estimators.bandwidth.choice import choose_bandwidth, search_problem
from kbrl_stats.estimators.bandwidth.ladder import kernel_width
from kbrl_stats.estimators.bandwidth.screening import relevant_coordinates
from kbrl_stats.estimators.bandwidth.validation import Validator
from kbrl_stats.estimators.core.canonical import OfColumns, canonical
from kbrl_stats.estimators.core.criteria import FiniteHorizon, StateFunction
from kbrl_stats.estimators.core.kernel_fit import Settings
from kbrl_stats.estimators.core.layout import Cube
from kbrl_stats.estimators.core.scale import cube_around
from kbrl_stats.transitions import Transitions

_EVIDENCE = 2.0  # standard errors
_APART = 0.5  # steps: a bandwidth that pools none
_POOLED = 1e6  # times the range of the steps: one that pools all
_WIDENINGS = (1.0, 2.0)  # of the other bandwidths, since a stage has fewer samples than the log


def step_bandwidth(settings: Settings, data: Transitions, cube: Cube) -> float | None:
    """How many steps apart samples may be pooled by this kernel; None if all may."""
    if settings.criterion.stationary or data.steps is None or not np.ptp(data.steps):
        return None
    default, cube = settings.with_default_weights(), cube_around(data.states, cube)
    stepwise, staged, staged_cube = with_steps(default, data, cube)
    kept = relevant_coordinates(stepwise.criterion, staged)[:-1]
    kept[canonical(data).columns[0]] |= not kept.any()
    pooled = choose_bandwidth(default, data, cube.keeping(data, kept), curve=False).bandwidths
    order, steps = canonical(staged), staged_cube.width[-1]
    model = search_problem(stepwise, order, staged_cube.keeping(staged, np.r_[kept, True]))

    def bandwidths(widening: float, width: float) -> Floats:
        table = np.column_stack([widening * pooled, np.full(len(pooled), width / steps)])
        return order.table(table)[:, model.layout.cube.columns]

    validator = Validator(
        stepwise, replace(model, bandwidths=bandwidths(1, _POOLED * steps)).solve()
    )
    widths = [_APART, *2.0 ** np.arange(1, np.log2(steps))]
    losses = {pair: validator.all_losses(bandwidths(*pair)) for pair in product(_WIDENINGS, widths)}
    best = min(losses, key=lambda pair: losses[pair].mean())
    pooling = [validator.all_losses(bandwidths(each, _POOLED * steps)) for each in _WIDENINGS]
    gains = min(pooling, key=np.mean) - losses[best]
    if gains.mean() <= _EVIDENCE * validator.standard_error(gains) + validator.resolution:
        return None
    return float(best[1]) / kernel_width(settings.kernel)


def with_steps(
    settings: Settings, data: Transitions, cube: Cube
) -> tuple[Settings, Transitions, Cube]:
    """The same problem, with the step as the state's last coordinate."""
    criterion, steps = settings.criterion, data.steps
    assert steps is not None
    assert isinstance(criterion, FiniteHorizon)
    # Nothing is decided past the horizon, so a log that ends there lacks no stage.
    # Its last step still moves on by a hair, or it would be taken for an absorbing state.
    later = np.minimum(steps + 1, max(steps.max(), criterion.horizon - 1) + 1e-9)
    staged = data.replace(
        states=np.column_stack([data.states, steps]),
        next_states=np.column_stack([data.next_states, later]),
        state_names=(*data.state_names, "step"),
    )
    criterion = criterion.composed(lambda function: ignoring_steps(function, data.dim))
    cube = Cube(np.r_[cube.low, steps.min()], np.r_[cube.width, np.ptp(steps)])
    return replace(settings, criterion=criterion), staged, cube


def ignoring_steps(function: StateFunction, dim: int) -> StateFunction:
    """A function of the d coordinates, as one of these and the step."""
    return OfColumns(function, np.arange(dim))
