"""Opening a saved fit, of any format version."""

from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from kbrl_stats.arguments import finite_array
from kbrl_stats.errors import InputError
from kbrl_stats.estimators.bandwidth.choice import BandwidthChoice
from kbrl_stats.estimators.bandwidth.stages import ignoring_steps, with_steps
from kbrl_stats.estimators.core.criteria import StateFunction
from kbrl_stats.estimators.core.kernel_fit import KernelFit, KernelModel
from kbrl_stats.estimators.core.layout import Axes, Cube, arrange
from kbrl_stats.estimators.core.solver import Solution
from kbrl_stats.estimators.corrections.double import double_fit, split
from kbrl_stats.estimators.fit_file import RecordedPolicy, RecordedReward, read_fit
from kbrl_stats.estimators.kbrl import KBRL, KBRLFit
from kbrl_stats.estimators.windowed import WindowedFit, WindowedKBRL
from kbrl_stats.policies import chances
from kbrl_stats.smoothing.kernels import KernelLike
from kbrl_stats.transitions import COLUMNS, Transitions


def load_fit(
    path: str | Path,
    *,
    kernel: KernelLike | None = None,
    policy: StateFunction | None = None,
    terminal_reward: StateFunction | None = None,
) -> KBRLFit:
    """The fit that `fit.save` wrote. A file holds no code, so functions are given again.

    Parameters
    ----------
    path : the file
    kernel : needed if it was a function
    policy : that of `KBRL.evaluate`. Without it, the fit takes the action that was recorded at or
        all around a state, and refuses a state where that is in doubt.
    terminal_reward : needed only to use the fit's estimator on other data, as `update` does

    Returns
    -------
    The fit, with the same values, policy and intervals as the one that was saved.

    Examples
    --------
    >>> data = ks.Manufactured().sample(100, np.random.default_rng(0))
    >>> fit = ks.KBRL(discount=0.9).fit(data)
    >>> fit.save("fit.npz")
    >>> np.allclose(ks.load_fit("fit.npz").q([0.5]), fit.q([0.5]))
    True
    """
    header, arrays = read_fit(path)
    try:
        data = _checked_data(header, arrays)
    except (KeyError, IndexError, TypeError, ValueError) as error:
        problem = f"it lacks {error}." if isinstance(error, KeyError) else error
        raise InputError(f"{path} is damaged: {problem}") from error
    if header["settings"]["kernel"] is None and kernel is None:
        raise InputError(f"{path} was fitted with a function as its kernel: pass it as kernel=.")
    estimator = _estimator(header, arrays, data, kernel, terminal_reward)
    core = _core(header, arrays, data, estimator, _policy(arrays, data, policy))
    fit = KBRLFit(estimator, data, core, _choice(header["bandwidth_choice"]))
    if "window" in header:
        return _windowed(fit, **header["window"])
    if "first_half" in arrays:
        double = double_fit(core, "double", estimator.fraction, arrays["first_half"])
        return replace(fit, core=double)
    return fit.corrected()


def _checked_data(header: dict[str, Any], arrays: dict[str, Any]) -> Transitions:
    """The file's sample, once the rest is brought up to date and found to suit it."""
    columns = {name: arrays[name] for name in COLUMNS if name in arrays}
    data = Transitions(
        **columns, state_names=header["state_names"], categories=header.get("categories")
    )
    if header["version"] == 1:
        _upgrade_version_1(header, arrays, data)
    for name in ("settings", "solution", "bandwidth_choice", "has_terminal_reward"):
        if name not in header:
            raise KeyError(name)
    dim = finite_array("cube", arrays["cube"]).shape[-1]
    shapes = {"cube": (2, dim), "bandwidths": (len(data.labels), dim), "values": (len(data),)}
    for name, shape in shapes.items():
        if arrays[name].shape != shape or np.isnan(arrays[name]).all():
            raise ValueError(f"its {name} and its data do not match.")
    return data


def _upgrade_version_1(header: dict[str, Any], arrays: dict[str, Any], data: Transitions) -> None:
    """Add what version 1 left to be derived. It recorded a policy at the successors only."""
    settings, live = header["settings"], ~data.terminated
    layout = arrange(data, settings["bounds"])
    arrays["cube"] = np.array([layout.cube.low, layout.cube.width])
    header["has_terminal_reward"] = settings["horizon"] is not None and arrays["values"].any()
    if "policy" in arrays:
        arrays["policy_states"], rows = np.unique(data.next_states[live], True, axis=0)
        arrays["policy_actions"] = arrays["policy"][live][rows]
    elif settings["correction"] == "double":
        arrays["first_half"] = split(layout)


def _estimator(
    header: dict[str, Any],
    arrays: dict[str, Any],
    data: Transitions,
    kernel: KernelLike | None,
    terminal_reward: StateFunction | None,
) -> KBRL:
    settings, live = header["settings"], ~data.terminated
    if header["has_terminal_reward"]:
        recorded = RecordedReward(data.next_states[live], arrays["values"][live])
        if terminal_reward is not None and live.any():
            given = np.ravel(terminal_reward(recorded.states))
            _refuse_another("terminal_reward", np.allclose(given, recorded.values, atol=0))
        settings["terminal_reward"] = terminal_reward or recorded
    return KBRL(**settings | {"kernel": settings["kernel"] or kernel})


def _policy(
    arrays: dict[str, Any], data: Transitions, given: StateFunction | None
) -> StateFunction | None:
    if "policy_states" not in arrays:
        if given is not None:
            raise InputError("This fit evaluated no policy. Use KBRL.evaluate(fit.data, policy).")
        return None
    choices = arrays.get("policy_chances", data.labels)
    recorded = RecordedPolicy(arrays["policy_states"], arrays["policy_actions"], choices)
    if given is None:
        return recorded
    if len(recorded.states):
        both = given(recorded.states), choices[recorded.codes]
        now, then = (chances(each, len(recorded.states), data.labels) for each in both)
        _refuse_another("policy", np.allclose(now, then))
    return given


def _refuse_another(name: str, same: bool) -> None:
    if not same:
        raise InputError(f"This {name} is not the one that the fit was made with.")


def _core(
    header: dict[str, Any],
    arrays: dict[str, Any],
    data: Transitions,
    estimator: KBRL,
    policy: StateFunction | None,
) -> KernelFit:
    settings, cube, bandwidths = estimator.settings, Cube(*arrays["cube"]), arrays["bandwidths"]
    kept = arrays.get("kept")
    if len(cube.low if kept is None else kept) > data.dim:
        if policy is not None and not isinstance(policy, RecordedPolicy):
            policy = ignoring_steps(policy, data.dim)
        settings, data, _ = with_steps(settings, data, cube)
    axes = None if kept is None else Axes.of(data, kept)
    cube = replace(cube, axes=axes, absorbing=arrays.get("absorbing"), radii=arrays.get("radii"))
    model = KernelModel(
        settings, data, arrange(data, cube), bandwidths, policy, arrays.get("nearby")
    )
    values = arrays["values"][model.layout.successor_rows]
    if not settings.criterion.stationary:
        return model.solve()
    return model.solved(model.operator(), Solution(values, **header["solution"]))


def _choice(stored: dict[str, Any] | None) -> BandwidthChoice | None:
    if stored is None:
        return None
    curve = {name: np.array(column) for name, column in stored["curve"].items()}
    return BandwidthChoice(
        **{**stored, "bandwidths": np.array(stored["bandwidths"]), "curve": curve}
    )


def _windowed(fit: KBRLFit, window: int, seen: int) -> WindowedFit:
    shared = {f.name for f in fields(WindowedKBRL) if f.init} - {"window"}
    online = WindowedKBRL(**{name: getattr(fit.estimator, name) for name in shared}, window=window)
    return WindowedFit.of(fit, online, seen)
