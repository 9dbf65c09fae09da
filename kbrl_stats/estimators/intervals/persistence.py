"""The degrees of freedom of a value's standard error, where the process forgets slowly.

That error is in proportion to how long a change of state lasts, which is itself estimated. For an
autoregression with coefficient ρ, the relative variance of 1/(1 − αρ̂) from N rows is τ/N, where τ
is the variance of a Bellman residual over that of a reward. That is N/2τ degrees of freedom.
"""

import numpy as np

from kbrl_stats.arrays import Floats
from kbrl_stats.estimators.core.kernel_fit import KernelModel

_FEWEST = 3  # degrees of freedom, below which Student's law has no variance


def scarcity(fit: KernelModel, residuals: Floats, weight: Floats) -> float:
    """One over the degrees of freedom, for samples that count by `weight`; all are (N,)."""
    layout, criterion = fit.layout, fit.criterion
    unit, shares = layout.reward_span or 1.0, weight / (weight.sum() or 1.0)
    rewards = layout.rewards / unit
    if len(layout.successors) < len(rewards):  # they vary about the zeros that follow an ending
        variance = np.mean(rewards**2)
    else:
        variance = np.maximum(rewards.var(), shares @ (rewards - shares @ rewards) ** 2)
    ratio = shares @ (residuals / unit) ** 2 / (variance + 1e-12)
    if not criterion.has_gain:  # no change lasts beyond the horizon, whatever the rewards show
        ratio = min(ratio, criterion.effective_horizon)
    return float(min(2 * ratio / len(rewards), 1 / _FEWEST))
