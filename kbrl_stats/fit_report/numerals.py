"""States, actions, values and shares as text, with the digits that matter in the user's units."""

from collections.abc import Callable

import numpy as np


def figure(value: float, span: float = np.inf) -> str:
    """Four significant digits, or enough to show two of `span`; thousands are separated."""
    if not np.isfinite(value):
        return "−∞" if value < 0 else "∞"
    digits = 4
    if 1e-11 * abs(value) < span < abs(value):
        digits = max(digits, int(np.floor(np.log10(abs(value))) - np.floor(np.log10(span))) + 2)
    return in_full(float(f"{value:.{digits}g}"))


def estimate_with_limits(estimate: float, low: float, high: float, lead: str = "") -> str:
    """As 1.5 (1.2 to 1.9), with digits enough to tell them apart."""
    texts = [figure(float(value), float(high - low)) for value in (estimate, low, high)]
    return f"{texts[0]} ({lead}{texts[1]} to {texts[2]})"


def rounded(value: float, width: float) -> str:
    """With the digits that matter within limits so wide, and never a zero that is not one."""
    error = min(width / 20, abs(value))
    text = in_full(to_within(value, error))
    if not 1e-4 <= error < 1 or "e" in text:
        return text
    whole, _, decimals = text.partition(".")
    return f"{whole}.{decimals:0<{-int(np.floor(np.log10(error)))}}"


def to_within(value: float, error: float, direction: Callable[[float], float] = round) -> float:
    """`value` to the largest decimal place that is no more than `error`."""
    if not 1e-13 * abs(value) < error < np.inf:
        return value
    unit = 10.0 ** np.floor(np.log10(error))
    return float(f"{direction(round(value / unit, 6)) * unit:.15g}")


def in_full(value: float) -> str:
    """A number that was rounded already."""
    return format(value + 0.0, ",.15g" if abs(value) >= 1e4 else ".15g").replace("-", "−")


def share(fraction: float, decimals: int = 1) -> str:
    """A percentage that is 0 or 100 only if the share is."""
    least = 10.0 ** -(decimals + 2)
    if 1e-12 < fraction < least:
        return f"under {least:.{decimals}%}"
    if 1e-12 < 1 - fraction < least:
        return f"over {1 - least:.{decimals}%}"
    return f"{fraction:.{decimals}%}"


def percent(level: float) -> str:
    return f"{100 * level:.10g}%"


def action(label: object) -> str:
    """As “wait”, or as action 2."""
    return f"“{label}”" if isinstance(label, str) else f"action {label}"
