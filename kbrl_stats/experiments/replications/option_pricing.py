"""Bermudan options: what a fitted exercise policy is worth, beside exact and published prices.

A replicate draws one-step transitions of holding and of exercising, and one fit serves every spot.
The loss is the exact price less the value of the fit's policy, both by backward induction on a
grid. The fit's own estimate of the price is reported too. Published figures are only shown.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from kbrl_stats.arguments import Number, Several
from kbrl_stats.arrays import Floats
from kbrl_stats.diagnostics.charts import chart, layer, measured
from kbrl_stats.diagnostics.findings import Analysis, Chart, Design, Table
from kbrl_stats.diagnostics.montecarlo import mean
from kbrl_stats.errors import InputError
from kbrl_stats.estimators.user_fit import offered
from kbrl_stats.experiments.base import Experiment
from kbrl_stats.experiments.cell import Cell
from kbrl_stats.experiments.exhibits import frame, table
from kbrl_stats.experiments.outcomes import Outcome, Outcomes
from kbrl_stats.problems.options import BermudanOption, BermudanPut, MaxCall
from kbrl_stats.transitions import Transitions

# Longstaff & Schwartz (2001), Review of Financial Studies 14(1), Table 1, from a transcription.
# By (volatility, maturity): their finite-difference values and their simulated ones, at each spot.
_PUT_SPOTS = (36, 38, 40, 42, 44)
_PUTS = {
    (0.2, 1): ((4.478, 3.250, 2.314, 1.617, 1.110), (4.472, 3.244, 2.313, 1.617, 1.118)),
    (0.2, 2): ((4.840, 3.745, 2.885, 2.212, 1.690), (4.821, 3.735, 2.879, 2.206, 1.675)),
    (0.4, 1): ((7.101, 6.148, 5.312, 4.582, 3.948), (7.091, 6.139, 5.308, 4.588, 3.957)),
    (0.4, 2): ((8.508, 7.670, 6.920, 6.248, 5.647), (8.488, 7.669, 6.921, 6.243, 5.622)),
}

# Becker, Cheridito & Jentzen (2019), JMLR 20, Table 1: the spots, the lattice values that they
# quote from Andersen & Broadie (2004), and their own point estimates.
_MAX_CALL = ((90, 100, 110), (8.075, 13.902, 21.345), (8.074, 13.899, 21.349))

_SOURCES = {
    BermudanPut: "Longstaff & Schwartz (2001), Table 1: finite differences, and least-squares "
    "Monte Carlo",
    MaxCall: "Becker, Cheridito & Jentzen (2019), Table 1: the lattice of Andersen & Broadie "
    "(2004), and deep optimal stopping",
}

_CONTRACT = ("problem.volatility", "problem.maturity")
_WHERE = ("volatility", "maturity", "spot")
_MEASURES = ("policy_value", "loss", "estimate", "estimate_error")


@dataclass(frozen=True, kw_only=True)
class OptionPricing(Experiment):
    """The value of a fitted exercise policy, against a Bermudan option's exact price.

    Parameters
    ----------
    spots : the prices at which the option is valued, the same for every asset. One fit serves all.
    tolerance : the loss that counts as close to the price
    """

    spots: Annotated[Sequence[float], Several(Number())] = (36.0, 38.0, 40.0, 42.0, 44.0)
    tolerance: Annotated[float, Number(above=0)] = 0.01

    analysis_only: ClassVar = frozenset({"tolerance"})
    design: ClassVar = Design(
        aims="Price published Bermudan options from one-step transitions alone.",
        estimands="The exact price, by backward induction on a fine grid of log prices.",
        measures="The value of the fitted exercise policy, computed on such a grid with no "
        "simulation; its loss against the price; and the error of the fit's own estimate "
        r"$\hat J_0(x)$.",
    )

    def check(self, cells: Sequence[Cell]) -> None:
        for cell in cells:
            option = _option(cell)
            option.checked(option.states_at(self.spots))
            if offered(cell.estimator, "horizon") is None:
                name = type(cell.estimator).__name__
                raise InputError(f"An option needs an estimator with a horizon; {name} has none.")

    def prepare(self, cell: Cell) -> tuple[Floats, float]:
        """The exact price at each spot, and its error."""
        option = _option(cell)
        return option.price(option.states_at(self.spots)), option.price.error

    def measure(
        self,
        cell: Cell,
        data: Transitions,
        prepared: tuple[Floats, float],
        rng: np.random.Generator,
    ) -> Mapping[str, ArrayLike]:
        option, fit, (price, price_error) = _option(cell), cell.fitted(data, rng), prepared
        states = option.states_at(self.spots)
        loss, grid_error = option.shortfall(lambda x, t: fit.q(x, t).argmax(axis=1), states)
        estimate = fit.q(states).max(axis=1)
        return {
            "spot": self.spots,
            "price": price,
            "policy_value": price - loss,
            "loss": loss,
            "estimate": estimate,
            "estimate_error": estimate - price,
            "grid_error": grid_error + price_error,
        }

    def analyse(self, outcomes: Outcomes) -> Analysis:
        methods = outcomes.by_method(*_CONTRACT)
        source = _SOURCES.get(type(_option(outcomes[0].cell)))
        prices = {m: [row for outcome in m for row in self._prices(outcome)] for m in methods}
        summary = frame(
            {column: row[column] for column in _WHERE}
            | {"method": method.name, "measure": measure, "estimate": row[measure]}
            for method in methods
            for measure in _MEASURES
            for row in prices[method]
        )
        return Analysis(
            summary,
            charts=(self._chart(methods),),
            tables=tuple(_table(i, m.name, prices[m], source) for i, m in enumerate(methods, 1)),
            remarks=(
                *(self._remark(method, prices[method]) for method in methods),
                *_against_published([row for rows in prices.values() for row in rows]),
            ),
        )

    def _prices(self, outcome: Outcome) -> list[dict[str, Any]]:
        """A row for each spot: the published and exact prices, and the mean of each measure."""
        option, (exact, _) = _option(outcome.cell), outcome.prepared
        published = published_prices(option).reindex(self.spots)
        means = {measure: mean(outcome.matrix(measure)) for measure in _MEASURES}
        return [
            {
                **dict(zip(_WHERE, (option.volatility, option.maturity, spot), strict=True)),
                "published_reference": published["reference"].iloc[i],
                "published_simulation": published["simulated"].iloc[i],
                "exact_price": exact[i],
                **{measure: found[i] for measure, found in means.items()},
            }
            for i, spot in enumerate(self.spots)
        ]

    def _remark(self, method: Outcomes, prices: Sequence[dict[str, Any]]) -> str:
        rows = pd.concat(outcome.rows for outcome in method)
        within = rows["loss"] + rows["grid_error"] <= self.tolerance
        by_run = within.groupby(rows["replicate"]).all()
        loss = max((row["loss"] for row in prices), key=lambda one: one.estimate)
        error = max((row["estimate_error"] for row in prices), key=lambda one: abs(one.estimate))
        return (
            f"{method.name}: with the grid's error counted against it, the policy is within "
            f"{self.tolerance:g} of the exact price on all {len(prices)} rows in {by_run.sum()} of "
            f"{len(by_run)} replicates. The worst row loses {loss} on average, and the largest "
            f"loss of any fit is {rows['loss'].max():.2g} (grid error at most "
            f"{rows['grid_error'].max():.1g}). The fit's own estimate has a mean error of {error} "
            f"on its worst row, and is off by up to {rows['estimate_error'].abs().max():.2g} in "
            "one fit."
        )

    def _chart(self, methods: Sequence[Outcomes]) -> Chart:
        layers = []
        for method in methods:
            for column, what, label in (
                ("loss", "Loss of the policy", "Price − policy's value"),
                ("estimate_error", "Own estimate", "Estimate − price"),
            ):
                where = {"panel": f"{what}\n{method.name}", "y_label": label}
                for outcome in method:
                    found, series = mean(outcome.matrix(column)), _contract(_option(outcome.cell))
                    layers.append(measured(self.spots, found, series=series, **where))
                layers.append(layer("hline", y=0.0, **where))
                if column == "loss":
                    layers.append(layer("hline", y=self.tolerance, series="tolerance", **where))
        return chart(
            "option-prices",
            "What the fitted exercise policy loses against the exact price, and the error of the "
            "fit's own estimate: means over replicates, with 95% intervals.",
            *layers,
            x_label="Spot price",
            y_label="Difference from the exact price",
        )


def published_prices(option: BermudanOption) -> pd.DataFrame:
    """Columns `reference` and `simulated` by spot; no rows for an option that is not published."""
    known: dict[BermudanOption, Any] = {MaxCall(): _MAX_CALL}
    for (volatility, maturity), prices in _PUTS.items():
        known[BermudanPut(volatility=volatility, maturity=maturity)] = _PUT_SPOTS, *prices
    spots, reference, simulated = known.get(replace(option, sampling="independent"), ((), (), ()))
    columns = {"spot": spots, "reference": reference, "simulated": simulated}
    return pd.DataFrame(columns, dtype=float).set_index("spot")


def _option(cell: Cell) -> BermudanOption:
    if not isinstance(cell.problem, BermudanOption):
        raise InputError('Option pricing needs the problem "bermudan-put" or "max-call".')
    return cell.problem


def _contract(option: BermudanOption) -> str:
    return f"σ = {option.volatility:g}, T = {option.maturity:g}"


def _table(number: int, method: str, prices: Sequence[dict[str, Any]], source: str | None) -> Table:
    hidden = {"estimate", "estimate_error"}
    if np.isnan([row["published_reference"] for row in prices]).all():
        hidden, source = hidden | {"published_reference", "published_simulation"}, None
    rows = (
        {name: row[name] for name in row if name not in hidden} | {"own_estimate": row["estimate"]}
        for row in prices
    )
    credit = f" Published values: {source}." if source else ""
    return table(f"option-prices-{number}", f"{method}.{credit}", rows)


def _against_published(prices: Sequence[dict[str, Any]]) -> list[str]:
    known = [row for row in prices if not np.isnan(row["published_reference"])]
    if not known:
        return []
    reference, simulated = (
        max(abs(row[column] - row["exact_price"]) for row in known)
        for column in ("published_reference", "published_simulation")
    )
    return [
        f"The published reference values differ from the exact prices by up to {reference:.4f}, "
        f"and the published simulations by up to {simulated:.4f}."
    ]
