"""Kernel-based reinforcement learning: equations (3) to (5) of Ormoneit & Sen (2002).

A sample holds transitions s: from the state x_s, by an action, to the reward r_s and the successor
y_s. With the discount α, the value of action a at the state x is estimated by

    Q̂_a(x) = Σ_s k(x_s, x) [r_s + α Ĵ(y_s)],    Ĵ(y) = max_a Q̂_a(y).        (3), (5)

The sum runs over the samples of action a. Its weights fall with the distance, in bandwidths b:

    k(x_s, x) = φ(‖x_s − x‖/b) / Σ_u φ(‖x_u − x‖/b).                          (4)

This module is the front: it checks the parameters, and joins the core to the choice of bandwidth,
the corrections and the intervals.
"""

import warnings
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kbrl_stats.arguments import choice, count, number, points
from kbrl_stats.arrays import Bools, Floats
from kbrl_stats.errors import ConvergenceWarning, InputError, unknown
from kbrl_stats.estimators.bandwidth.choice import BandwidthChoice
from kbrl_stats.estimators.bandwidth.models import bandwidth_array, given_model, validated_model
from kbrl_stats.estimators.bandwidth.stages import ignoring_steps, step_bandwidth, with_steps
from kbrl_stats.estimators.core.canonical import canonical
from kbrl_stats.estimators.core.criteria import StateFunction, make_criterion
from kbrl_stats.estimators.core.fit import INTERVALS, SolvedFit
from kbrl_stats.estimators.core.kernel_fit import KernelFit, KernelModel, Settings
from kbrl_stats.estimators.core.layout import Bounds, Cube, checked_bounds
from kbrl_stats.estimators.core.solver import MAX_SWEEPS
from kbrl_stats.estimators.core.support import Support
from kbrl_stats.estimators.corrections import CORRECTIONS
from kbrl_stats.estimators.fit_file import write_fit
from kbrl_stats.estimators.intervals import METHODS
from kbrl_stats.estimators.intervals.default_fit import DefaultFit
from kbrl_stats.estimators.intervals.mean_value.estimate import MeanEstimate
from kbrl_stats.estimators.intervals.mean_value.estimator import default_estimate
from kbrl_stats.estimators.intervals.mean_value.improvement import held_out_estimates
from kbrl_stats.estimators.intervals.targets import (
    ActionValues,
    Difference,
    Gain,
    Interval,
    MeanInterval,
    MeanValue,
    Target,
    Values,
)
from kbrl_stats.memory import available_memory, refuse_if_too_large
from kbrl_stats.smoothing.kernels import KernelLike, as_kernel
from kbrl_stats.transitions import Transitions, checked_sample

BEHAVIOUR = "behaviour"

_LARGEST_REWARD = 1e250  # leaves room for sums over samples and steps
_SMALL_FIT = 1e8  # bytes, below which the free memory is not looked up
_BUDGETS = 4  # sets of weights that a fit and its intervals may hold at once


@dataclass(frozen=True, eq=False)
class KBRL:
    """Kernel-based reinforcement learning: action values from a sample of transitions.

    Parameters
    ----------
    discount : α, below 1 unless there is a horizon; none for the average reward
    bandwidth : b, as a share of the bounds: "auto", a number, one per coordinate, or (M, d).
        Infinity drops a coordinate, as "auto" does with an idle one.
    kernel : a name in `KERNELS`, or a function of an array of z = ‖x − x_s‖/b
    criterion : "discounted", with or without a horizon, or "average" for the long-run reward per
        step. Then `fit.gain` is that reward, and values have mean 0 over the logged next states.
    bounds : (low, high), the box that is mapped onto the unit cube; by default the observed range
    tol : bound on the error of the values, unless the rounding floor is higher. By default 1e-8,
        and less in proportion if the rewards span less than 1. A large fit with an automatic
        bandwidth stops sooner, far below its statistical error: see `error_bound`.
    horizon : the number of decisions T, if finite
    terminal_reward : R, a function of states (n, d), paid at time T
    weights : "kernel" for equation (4), or another name in `SCHEMES`
    neighbours : for weights that count neighbours; by default it follows from the bandwidth
    correction, fraction : a remedy for the bias of the maximum, and how much of it to apply
    untried : what a maximum does with an action that was not tried near the state. "nearest"
        values it by its nearest samples, and "forbidden" leaves it out.
    max_sweeps : the solver gives up after this many
    memory : bytes that stored weights may take; those beyond are recomputed in every sweep.
        It is lowered if so much is not free.

    References
    ----------
    Ormoneit & Sen (2002), Kernel-based reinforcement learning, Machine Learning 49, 161–178.

    Examples
    --------
    Staying pays 1 a step for ever. Leaving pays the state, once.

    >>> x = np.tile(np.linspace(0, 4, 41), 2)
    >>> leave = np.repeat([False, True], 41)
    >>> actions, rewards = np.where(leave, "leave", "stay"), np.where(leave, x, 1)
    >>> data = ks.Transitions(x, actions, rewards, x, terminated=leave)
    >>> fit = ks.KBRL(discount=0.5, bandwidth=0.02).fit(data)
    >>> fit.policy([1.0, 3.0]).tolist(), fit.value([1.0, 3.0]).round(6).tolist()
    (['stay', 'leave'], [2.0, 3.0])
    """

    discount: float | None = None
    bandwidth: ArrayLike | Literal["auto"] = "auto"
    kernel: KernelLike = "epanechnikov"
    _: KW_ONLY
    criterion: Literal["discounted", "average"] = "discounted"
    bounds: Bounds | None = None
    tol: float | None = None
    horizon: int | None = None
    terminal_reward: StateFunction | None = None
    weights: str = "kernel"
    neighbours: int | None = None
    correction: str | None = None
    fraction: float = 1.0
    untried: Literal["nearest", "forbidden"] = "nearest"
    max_sweeps: int = MAX_SWEEPS
    memory: float = 1e9
    settings: Settings = field(init=False, repr=False)

    def __post_init__(self) -> None:
        settings = Settings(
            make_criterion(self.discount, self.horizon, self.terminal_reward, self.criterion),
            as_kernel(self.kernel),
            self.weights,
            self.neighbours,
            None if self.tol is None else number("tol", self.tol, above=0),
            count("max_sweeps", self.max_sweeps),
            number("memory", self.memory, at_least=0),
        )
        vars(self).update(settings=settings, horizon=self.horizon and int(self.horizon))
        number("fraction", self.fraction, at_least=0, at_most=1)
        choice("untried", self.untried, ("nearest", "forbidden"))
        self._given_bandwidth()
        if self.bounds is not None:
            checked_bounds(self.bounds)
        if self.correction is not None:
            choice("correction", self.correction, CORRECTIONS)

    def fit(self, data: Transitions) -> "KBRLFit":
        """The optimal values and policy: the solution of equation (5) on `data`."""
        fit = self._solved(data, None)
        return _checked(fit.keeping_to_tried() if self.untried == "forbidden" else fit.corrected())

    def evaluate(self, data: Transitions, policy: StateFunction | str) -> "KBRLFit":
        """The values of a given policy, which takes the place of the maximum.

        Parameters
        ----------
        policy : a function from states (n, d) to action labels (n,), or to probabilities (n, M)
            in the order of the sorted labels. Or "behaviour", for the policy that takes each
            action as often as the log does at that state. Its fit has that one action.

        Returns
        -------
        A fit whose `q`, `value`, `policy` and intervals are those of the policy.

        Examples
        --------
        Action 1 pays 1 and action 0 nothing, so a fair coin is worth ½/(1 − α).

        >>> x, actions = np.random.default_rng(0).random(200), np.arange(200) % 2
        >>> data = ks.Transitions(x, actions, actions, x)
        >>> coin = ks.KBRL(0.9, 0.2).evaluate(data, lambda x: np.full((len(x), 2), 0.5))
        >>> coin.value([0.5]).round(6).tolist()
        [5.0]
        """
        if isinstance(policy, str) and policy == BEHAVIOUR:
            pooled = checked_sample(data).replace(actions=np.full(len(data), BEHAVIOUR))
            given, estimator = self._given_bandwidth(), self
            if given is not None and given.ndim == 2:
                estimator = replace(self, bandwidth=np.exp(np.log(given).mean(axis=0)))
            return _checked(estimator._solved(pooled, None))
        if not callable(policy):
            raise InputError(
                "policy must be a function from states to action labels or probabilities, "
                f'or "{BEHAVIOUR}".'
            )
        return _checked(self._solved(data, policy))

    def backup(self, data: Transitions, value: StateFunction, x: ArrayLike) -> Floats:
        """Γ̂_a J(x), (n, M): equation (3) once, for a function J of states."""
        return self._model(self._settings_for(data), data, self.bounds)[0].backup(value, x)

    def memory_needed(self, transitions: int, dim: int, actions: int) -> float:
        """An estimate of a fit's peak memory, in bytes, for states that fill the bounds."""
        given, share = self._given_bandwidth(), 1.0
        if given is not None and self.settings.kernel.polynomial and self.weights == "kernel":
            share = min(2 * float(given.max()), 1.0) ** dim
        return self.settings.memory_needed(transitions, dim, actions, share)

    def _solved(self, data: Transitions, policy: StateFunction | None) -> "KBRLFit":
        settings, sample, width = self._settings_for(data), data, None
        box: Bounds | Cube | None = self.bounds
        if data.steps is not None:
            box = Cube.of(data, self.bounds)
            if (width := step_bandwidth(settings, data, box)) is not None:
                settings, sample, box = with_steps(settings, data, box)
                policy = policy and ignoring_steps(policy, data.dim)
                width /= box.width[-1]
        model, chosen = self._model(settings, sample, box, width, policy)
        return KBRLFit(self, data, model.solve(), chosen)

    def _settings_for(self, data: Transitions) -> Settings:
        """The settings, once the data are checked. Where memory is short they store less."""
        settings, size = self.settings, (len(checked_sample(data)), data.dim, len(data.labels))
        if (largest := max(data.rewards.max(), -data.rewards.min())) > _LARGEST_REWARD:
            raise InputError(
                f"Rewards as large as {largest:.1e} would overflow. "
                "Rescale them, or remove any that stand for a missing value."
            )
        if (most := settings.memory_needed(*size)) < _SMALL_FIT:
            return settings
        least = settings.memory_needed(*size, share=0)
        job = f"Fitting {len(data):,} transitions with {len(data.labels):,} distinct actions"
        refuse_if_too_large(least, job)
        if (available := available_memory()) >= most:
            return settings
        return replace(settings, memory=max(available - least, 0) / _BUDGETS)

    def _model(
        self,
        settings: Settings,
        data: Transitions,
        box: Bounds | Cube | None,
        step_width: float | None = None,
        policy: StateFunction | None = None,
    ) -> tuple[KernelModel, BandwidthChoice | None]:
        """The model with its bandwidths. With a `step_width`, the last coordinate is the step."""
        given = self._given_bandwidth()
        if given is None:
            model, chosen = validated_model(settings, data, box, policy)
            return model, chosen.scaled(np.ones(1), data.dim - (step_width is not None))
        shape = (len(data.labels), data.dim - (step_width is not None))
        if given.size != 1 and given.shape not in (shape, shape[1:], (shape[0], 1)):
            raise InputError(
                f"bandwidth has shape {given.shape}. Give one number, one for each of the "
                f"{shape[1]} coordinates, or a row of these for each of the {shape[0]} actions."
            )
        bandwidths = np.full(shape, given)
        if step_width is not None:
            bandwidths = np.column_stack([bandwidths, np.full(shape[0], step_width)])
        return given_model(settings, data, box, bandwidths, policy), None

    def _given_bandwidth(self) -> Floats | None:
        if isinstance(self.bandwidth, str):
            choice("bandwidth", self.bandwidth, ("auto",))
            return None
        if isinstance(self.bandwidth, float | int) and self.bandwidth != np.inf:
            return np.array(number("bandwidth", self.bandwidth, above=0))
        return bandwidth_array(self.bandwidth)


def _checked(fit: "KBRLFit") -> "KBRLFit":
    """The fit, after a warning if it did not converge."""
    if not (fit.core.plain.converged or fit.core.plain.diverged):
        message = f"KBRL stopped after {fit.core.plain.sweeps} sweeps, before it had converged."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    if fit.core is not fit.core.plain and not fit.converged:
        outcome = "diverged" if fit.diverged else f"had not converged after {fit.sweeps} sweeps"
        advice = "Try a smaller fraction or a wider bandwidth; fit.plain is uncorrected."
        message = f"The {fit.estimator.correction} correction {outcome}. {advice}"
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    return fit


@dataclass(eq=False, repr=False)
class KBRLFit(SolvedFit):
    """What `KBRL` fitted: Q̂, Ĵ and the policy at any state, with confidence intervals.

    The intervals are for the true optimal values, or for those of an evaluated policy. They share
    these parameters:

    - level : the chance of covering
    - simultaneous : whether to cover at all the given states at once
    - t : the time, for a finite horizon
    - untried : "unknown" if an action may be worth anything where it was never tried nearby;
      "forbidden" for the best policy that takes actions only where they were tried. By default it
      is "forbidden" only if the fit itself keeps to tried actions.
    - method : a name in `intervals.METHODS`

    Attributes
    ----------
    core : the solved model. Unless the stages are `pooled`, its last coordinate is the step.
    bandwidth_choice : what cross-validation found; None if the bandwidth was given
    """

    estimator: KBRL
    data: Transitions
    core: KernelFit
    bandwidth_choice: BandwidthChoice | None = None
    #: What intervals keep between calls. A fit's plain and restricted forms share it.
    _kept: dict[Any, Any] = field(default_factory=dict, init=False)

    intervals = INTERVALS

    def __post_init__(self) -> None:
        self.solution = self.core.solution

    @property
    def actions(self) -> NDArray[Any]:
        return self.data.labels

    def q(self, x: ArrayLike, t: int = 0) -> Floats:
        return self.core.q(self._states(x, t), t)

    def value(self, x: ArrayLike, t: int = 0) -> Floats:
        return self.core.value(self._states(x, t), t)

    def policy(self, x: ArrayLike, t: int = 0) -> NDArray[Any]:
        return self.core.policy(self._states(x, t), t)

    def probabilities(self, x: ArrayLike, t: int = 0) -> Floats:
        """The chance that the fit's policy takes each action, (n, M)."""
        if self.given_policy is not None:
            return self.core.probabilities(self._states(x, t), t)
        return (self.policy(x, t)[:, None] == self.actions).astype(np.float64)

    @property
    def gain(self) -> float:
        return self.solution.gain if self.core.criterion.has_gain else super().gain

    def q_interval(
        self,
        x: ArrayLike,
        level: float = 0.95,
        *,
        simultaneous: bool = False,
        t: int = 0,
        untried: str | None = None,
        method: str = "influence",
    ) -> Interval:
        """For Q_a(x), each (n, M)."""
        return self._limits(ActionValues(*self._about(x, t, untried)), level, simultaneous, method)

    def value_interval(
        self,
        x: ArrayLike,
        level: float = 0.95,
        *,
        simultaneous: bool = False,
        t: int = 0,
        untried: str | None = None,
        method: str = "influence",
    ) -> Interval:
        """For J(x), each (n,)."""
        return self._limits(Values(*self._about(x, t, untried)), level, simultaneous, method)

    def difference_interval(
        self,
        x: ArrayLike,
        action: Any,
        other: Any,
        level: float = 0.95,
        *,
        simultaneous: bool = False,
        t: int = 0,
        untried: str | None = None,
        method: str = "influence",
    ) -> Interval:
        """For Q_action(x) − Q_other(x), each (n,). The error that they share cancels."""
        target = Difference(*self._about(x, t, untried), self._column(action), self._column(other))
        if target.first == target.second:
            raise InputError(f"A difference needs two actions, but both are {action!r}.")
        return self._limits(target, level, simultaneous, method)

    def mean_value_interval(
        self,
        starts: ArrayLike,
        level: float = 0.95,
        *,
        against: "KBRLFit | None" = None,
        t: int = 0,
        untried: str | None = None,
        method: str = "influence",
    ) -> Interval:
        """For the mean of J over exactly these states; each field is a number.

        With `against`, another fit to the same data, it is for this mean less that one's.

        Examples
        --------
        >>> log = ks.Replacement().episodes(100, 20, np.random.default_rng(0))
        >>> kbrl = ks.KBRL(discount=0.6)
        >>> rule = kbrl.evaluate(log, lambda x: np.where(x[:, 0] > 5, 1, 0))
        >>> lead = rule.mean_value_interval([0, 1, 2], against=kbrl.evaluate(log, "behaviour"))
        >>> bool(lead.low > 0)
        True
        """
        if self.core.criterion.has_gain:
            raise InputError("Under the average reward, values are relative: use gain_interval.")
        return self._mean_limits(MeanValue, starts, level, against, t, untried, method)

    def gain_interval(
        self,
        level: float = 0.95,
        *,
        against: "KBRLFit | None" = None,
        untried: str | None = None,
        method: str = "influence",
    ) -> Interval:
        """For the gain under `criterion="average"`, or for its excess over that of `against`."""
        _ = self.gain
        return self._mean_limits(Gain, self.data.states[:1], level, against, 0, untried, method)

    def improvement_interval(self, starts: ArrayLike, level: float = 0.95) -> MeanInterval:
        """For how much the fitted policy gains over the logged behaviour, judged fairly.

        Each half of the episodes chooses a policy with this fit's weights and no correction of the
        maximum, and the other half judges it. The interval is for the mean gain of those two
        policies. A given policy is judged on all the episodes.

        Parameters
        ----------
        starts : the states whose mean value counts. The average reward does not depend on them.

        Examples
        --------
        >>> log = ks.Replacement().episodes(100, 20, np.random.default_rng(0))
        >>> bool(ks.KBRL(discount=0.6).fit(log).improvement_interval([0, 1, 2]).low > 0)
        True
        """
        level = number("level", level, above=0, below=1)
        kind = Gain if self.core.criterion.has_gain else MeanValue
        self._check_converged()
        target = kind(*self._about(starts, 0, None))
        found, alike = held_out_estimates(self.core, self._default, target)
        logged = self.behaviour._mean(kind(*self.behaviour._about(starts, 0, None)))
        if self.behaviour.pooled or not self.pooled:
            # Smoothed like the policy, the behaviour has a bias that cancels. Smoothed to suit
            # itself, it has the least. Either may serve better, so the limits reach to both.
            shift = logged.corrected - alike.corrected
            logged = replace(alike, lean=alike.lean + np.maximum([-shift, shift], 0))
        found -= logged
        return found.interval(found.corrected, level, self.data.episodes)

    @property
    def behaviour(self) -> "KBRLFit":
        """The default estimator's fit for the logged behaviour, under this fit's criterion."""
        if BEHAVIOUR not in self._kept:
            task = ("discount", "criterion", "horizon", "terminal_reward", "memory")
            estimator = KBRL(**{name: getattr(self.estimator, name) for name in task})
            self._kept[BEHAVIOUR] = estimator.evaluate(self.data, BEHAVIOUR)
        return self._kept[BEHAVIOUR]

    def max_bias(self, x: ArrayLike, *, t: int = 0) -> Floats:
        """How much the maximum inflates Ĵ(x), there and downstream, (n,).

        It is Theorem 5 with estimated gaps, shrunk by as much as noise explains them. Where actions
        tie over only part of the states, it is too small there: down to 0.41 of the true bias.
        """
        if self.core is not self.core.plain:
            raise InputError("max_bias is the bias of the plain maximum: use fit.plain.max_bias.")
        return self._method("influence").max_bias(self.core, Values(*self._about(x, t, None)))

    def support(self, x: ArrayLike, t: int = 0) -> Support:
        """The data behind each entry of `q(x)`."""
        return self.core.support(self._states(x, t))

    def tried(self, x: ArrayLike, t: int = 0) -> Bools:
        """Whether each action was tried near each state, (n, M). If not, it has no limits."""
        core, states = self.core, self._states(x, t)
        nearby = self._default.given_nearby if core.nearby is None else core.nearby
        tried = core.tried(core.layout.cube.map(states), core.weights_at(states), nearby)
        return tried & (core.overshoot(states) == 0)[:, None]

    def keeping_to_tried(self) -> Self:
        """The fit in which every maximum, downstream too, runs over the actions tried nearby.

        Where no action was tried it runs over all. An evaluated policy stays as it is.
        """
        if self.core.nearby is not None or self.given_policy is not None:
            return self
        return self._with(self._default.given_restricted, untried="forbidden").corrected()

    def corrected(self, correction: str | None = None, fraction: float | None = None) -> Self:
        """The fit with this correction of the maximum; by default with its estimator's."""
        correction = correction or self.estimator.correction
        fraction = self.estimator.fraction if fraction is None else fraction
        if correction is None or self.given_policy is not None:
            return self
        correct = CORRECTIONS[choice("correction", correction, CORRECTIONS)]
        core = correct(self.core.plain, correction, fraction)
        return self._with(core, correction=correction, fraction=fraction)

    @property
    def plain(self) -> Self:
        """The fit without any correction of the maximum."""
        return (
            self if self.core is self.core.plain else self._with(self.core.plain, correction=None)
        )

    @property
    def given_policy(self) -> StateFunction | None:
        """The policy that was evaluated, if the fit came from `KBRL.evaluate`."""
        return None if self.core.given_policy is None else self.policy

    @property
    def pooled(self) -> bool:
        """Whether every sample serves at every time, as it does unless logged steps differ."""
        return self.core.data is self.data

    @property
    def widths(self) -> Floats:
        """The bandwidths in the states' own units, (M, d); infinite for a dropped coordinate."""
        return self.core.layout.cube.widths(self.core.bandwidths)[:, : self.data.dim]

    @property
    def bandwidths(self) -> Floats:
        """The bandwidths as shares of the bounds, (M, d)."""
        if self.bandwidth_choice is not None:
            return self.bandwidth_choice.bandwidths
        return self.core.layout.cube.by_coordinate(self.core.bandwidths)[:, : self.data.dim]

    @property
    def bandwidth(self) -> float | Floats:
        """The bandwidth used: a number, or (d,) or (M, d) where it differs."""
        if (self.bandwidths != self.bandwidths[0]).any():
            return self.bandwidths
        shared = self.bandwidths[0]
        return shared if (shared != shared[0]).any() else float(shared[0])

    @property
    def empty_neighbourhoods(self) -> int:
        """How many pairs of a successor and an action had no sample in reach."""
        return self.core.empty_neighbourhoods

    @property
    def copies(self) -> int:
        """How many rows are mere copies of others, and so no evidence for bandwidths or limits."""
        return int((~canonical(self.core.data).original).sum())

    def save(self, path: str | Path) -> None:
        """Write the fit to one file, which `load_fit` opens."""
        write_fit(path, self.data, self.core, self._header())

    def summary(self) -> dict[str, str]:
        """The fit in a few lines."""
        estimator, core = self.estimator, self.core
        state = "converged" if self.converged else "diverged" if self.diverged else "NOT converged"
        lines = {
            "data": repr(self.data),
            "discount": str(core.criterion),
            "weights": f"{estimator.weights} ({core.settings.kernel.name})",
            "bandwidth": str(np.vectorize(lambda b: float(f"{b:.3g}"))(self.bandwidth).tolist()),
            "solver": f"{state} in {self.sweeps} sweeps, error at most {self.error_bound:.1e}",
            "empty neighbourhoods": str(self.empty_neighbourhoods),
        }
        if core.criterion.has_gain:
            lines["gain"] = f"{self.gain:.6g}"
        if (absorbing := core.layout.cube.absorbing) is not None:
            lines["absorbing states"] = f"{len(absorbing)}, not smoothed together with the others"
        if not self.pooled:
            steps = core.layout.cube.widths(core.bandwidths)[:, -1].max()
            lines["stages"] = f"they differ, and are pooled over a bandwidth of {steps:.2g} steps"
        if core.given_policy is not None:
            lines["policy"] = "the one given"
        elif core.nearby is not None:
            lines["policy"] = "the best that keeps to tried actions"
        if core is not core.plain:
            lines["correction"] = f"{estimator.correction}, fraction {estimator.fraction:g}"
        return lines

    def __repr__(self) -> str:
        return "\n  ".join(["KBRL fit", *(f"{k}: {v}" for k, v in self.summary().items())])

    def _repr_html_(self) -> str:
        import pandas as pd

        with pd.option_context("display.max_colwidth", None):
            return pd.Series(self.summary(), name="KBRL fit").to_frame().to_html()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_kept": {}}

    def _header(self) -> dict[str, Any]:
        """What a saved file says besides the data and the core."""
        estimator, chosen = self.estimator, self.bandwidth_choice
        settings = {f.name: getattr(estimator, f.name) for f in fields(estimator) if f.init}
        del settings["terminal_reward"]
        settings["kernel"] = estimator.kernel if isinstance(estimator.kernel, str) else None
        return {"settings": settings, "bandwidth_choice": None if chosen is None else vars(chosen)}

    def _with(self, core: KernelFit, **parameters: Any) -> Self:
        other = replace(self, estimator=replace(self.estimator, **parameters), core=core)
        other._kept = self._kept
        return other

    def _states(self, x: ArrayLike, t: int) -> Any:
        """The states as the core takes them."""
        if self.pooled:
            return x
        states = points("The states", x, self.data.dim)
        return np.column_stack([states, np.full(len(states), self.core.criterion.time(t))])

    def _column(self, action: Any) -> int:
        labels = self.actions.tolist()
        if np.ndim(action) or action not in labels:
            raise unknown("action", action, map(repr, labels))
        return labels.index(action)

    def _about(self, x: ArrayLike, t: int, untried: str | None) -> tuple[Floats, int, bool]:
        """What every target holds, checked."""
        states = points("The states", self._states(x, t), self.core.data.dim)
        if not len(states):
            raise InputError("An interval needs at least one state.")
        only_tried = self.core.nearby is not None
        if untried is not None:
            only_tried = choice("untried", untried, ("unknown", "forbidden")) == "forbidden"
        return states, self.core.criterion.time(t), only_tried

    def _limits(self, target: Target, level: float, simultaneous: bool, method: str) -> Interval:
        level = number("level", level, above=0, below=1)
        # Intervals make their own allowance for the maximum, so they start from the plain fit.
        limits = self._method(method).limits
        return limits(self.core, target, level=level, simultaneous=simultaneous)

    def _mean_limits(
        self,
        kind: type[Target],
        starts: ArrayLike,
        level: float,
        against: "KBRLFit | None",
        t: int,
        untried: str | None,
        method: str,
    ) -> Interval:
        target = kind(*self._about(starts, t, untried))
        if against is None:
            return self._limits(target, level, False, method)
        if method != "influence":
            raise InputError(f'Only method="influence" can compare two fits, not {method!r}.')
        level = number("level", level, above=0, below=1)
        self._check_comparable(against)
        other = kind(*against._about(starts, t, untried))
        estimate = float(target.estimate(self.core) - other.estimate(against.core))
        found = self._mean(target) - against._mean(other)
        return found.interval(estimate, level, self.data.episodes)

    def _mean(self, target: Target) -> MeanEstimate:
        self._check_converged()
        return default_estimate(self._default, target)

    def _check_comparable(self, other: "KBRLFit") -> None:
        if not isinstance(other, KBRLFit):
            raise InputError(
                f"against must be a fit, such as KBRL.evaluate gives, not {type(other).__name__}."
            )
        columns = ("states", "rewards", "next_states")
        if not all(np.array_equal(getattr(self.data, c), getattr(other.data, c)) for c in columns):
            raise InputError("against must be a fit to the same transitions, in the same order.")
        if str(self.core.criterion) != str(other.core.criterion):
            raise InputError(
                "The two fits must have one discount and horizon, but they have "
                f"{self.core.criterion} and {other.core.criterion}."
            )

    def _check_converged(self) -> None:
        if not self.core.plain.converged:
            raise InputError(
                "Intervals need a fit that converged. Raise max_sweeps, or use weights that are "
                "not negative."
            )

    def _method(self, name: str) -> Any:
        self._check_converged()
        if choice("interval method", name, METHODS) not in self._kept:
            self._kept[name] = METHODS[name](self._default)
        return self._kept[name]

    @property
    def _default(self) -> DefaultFit:
        if DefaultFit not in self._kept:
            self._kept[DefaultFit] = DefaultFit(self.core.plain, self.bandwidth_choice)
        return self._kept[DefaultFit]
