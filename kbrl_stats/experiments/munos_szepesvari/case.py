"""One bound on one finite problem that the study file gives in full, such as a counterexample."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from kbrl_stats.arguments import Choice, Count, Number, finite_array
from kbrl_stats.arrays import Floats
from kbrl_stats.diagnostics.findings import Analysis, Design, Table
from kbrl_stats.errors import InputError
from kbrl_stats.experiments.assertions import Always, finding
from kbrl_stats.experiments.base import Experiment
from kbrl_stats.experiments.cell import Cell
from kbrl_stats.experiments.exhibits import table
from kbrl_stats.experiments.munos_szepesvari.claims import (
    BOUNDS,
    KERNEL_NORM,
    B,
    Bound,
    Case,
    Contrast,
)
from kbrl_stats.experiments.munos_szepesvari.runs import (
    EXPONENT,
    RATIO,
    AlgorithmRun,
    LpSetting,
    PolicyRun,
    ResidualRun,
    Sides,
    ValueRun,
)
from kbrl_stats.experiments.outcomes import Outcomes
from kbrl_stats.problems.finite import FiniteMDP
from kbrl_stats.theory.norms import distribution, lp_norm

#: The setting that each algorithm reads.
GIVEN: dict[type[AlgorithmRun], str] = {
    ValueRun: "errors",
    ResidualRun: "values",
    PolicyRun: "features",
}


def _kernel_norms(run: ResidualRun, mu: Floats | None = None) -> Sides:
    """‖Qv‖_p,ρ against ‖v‖_p,μ, for action 0's kernel Q and v = |V|. By default μ = ρQ."""
    setting, v = run.setting, np.abs(run.values)
    kernel, rho = setting.problem.table.dense[:, 0], distribution("start", setting.start, len(v))
    mu = rho @ kernel if mu is None else mu
    return setting.sides(lp_norm(kernel @ v, setting.p, rho), lp_norm(v, setting.p, mu))


_LEMMA = Bound(
    KERNEL_NORM,
    algorithm=ResidualRun,
    sides=_kernel_norms,
    cases=(),
    control=Contrast("ρQ ≠ μ", B, lambda run: _kernel_norms(run, run.setting.distribution)),
)
#: The inequalities that one finite problem can break.
SEARCHABLE: dict[str, Bound[Any]] = {bound.claim.id: bound for bound in (*BOUNDS, _LEMMA)}


@dataclass(frozen=True, kw_only=True)
class LpCase(Experiment):
    """One bound of approximate dynamic programming, on one finite problem given by its arrays.

    `kbrl-stats falsify` writes such studies. Nothing is random, so one replicate is enough.

    Parameters
    ----------
    claim : the id of the bound
    transitions, rewards, discount : the problem, with arrays (S, M, S) and (S, M)
    distribution, start, p : μ and ρ, as weights for the states, and the norm
    errors : for value iteration from 0, rows ε₀, ε₁, … that are repeated in turn
    values : for the Bellman residual, V. The kernel lemma takes |V|, and action 0's kernel.
    features : for policy iteration, (S, D)
    iterations : of value or policy iteration
    """

    claim: Annotated[str, Choice(SEARCHABLE)]
    transitions: Any
    rewards: Any
    discount: Annotated[float, Number(at_least=0, at_most=0.999)] = 0.9
    distribution: Any = None
    start: Any = None
    p: Annotated[float, EXPONENT] = 1
    errors: Any = None
    values: Any = None
    features: Any = None
    iterations: Annotated[int, Count(at_most=10_000)] = 200

    claims: ClassVar = tuple(bound.claim for bound in SEARCHABLE.values())
    design: ClassVar = Design(
        aims="Whether one bound holds on one finite problem.",
        estimands=r"The loss $V^* - V^\pi$ of each greedy policy, by exact linear solves.",
        measures="The largest ratio of loss to bound, which may not exceed 1.",
    )
    uses: ClassVar = frozenset()

    def __post_init__(self) -> None:
        super().__post_init__()
        self.sides()  # so that bad arrays are refused at once

    def sides(self) -> Sides:
        """The losses and bounds that the claim speaks of."""
        bound = SEARCHABLE[self.claim]
        sides = bound.sides(self._run())
        if bound.algorithm is ValueRun and bound.claim.corrected_by:
            # As printed it speaks of the limit, in which the iterates repeat with the errors.
            last = slice(-len(self.errors), None)
            return Sides(sides.losses[last], sides.bounds[last], sides.rounding)
        return sides

    def measure(
        self, cell: Cell, data: None, prepared: None, rng: np.random.Generator
    ) -> Mapping[str, ArrayLike]:
        sides = self.sides()
        return {"loss": sides.losses, "bound": sides.bounds, "ratio": sides.ratios}

    def draw(self, cell: Cell, rng: np.random.Generator) -> None:
        return None

    def analyse(self, outcomes: Outcomes) -> Analysis:
        bound, ratios = SEARCHABLE[self.claim], outcomes[0].rows["ratio"]
        if corrected := SEARCHABLE.get(bound.claim.corrected_by):
            name = "The corrected bound, on the same problem"
            contrast = Contrast(name, Case(name, self._run), corrected.sides, "supported")
            bound = replace(bound, control=contrast)
        found = finding(
            bound.claim,
            Always(RATIO, ratios, high=1),
            [bound.control_of(bound.control_sides())],
            tables=[self._forms(), self._moves(), self._states()],
        )
        summary = pd.DataFrame([{"measure": RATIO, "estimate": ratios.max(), "mcse": 0.0}])
        return Analysis(summary, (found,))

    def _run(self) -> AlgorithmRun:
        problem = FiniteMDP(
            transitions=self.transitions, rewards=self.rewards, discount=self.discount
        )
        setting = LpSetting(problem, self.distribution, self.start, self.p)
        name, given = self._given()
        if given.ndim != (1 if name == "values" else 2) or given.shape[-1] != problem.size:
            shape = {"errors": "(steps, S)", "values": "(S,)", "features": "(S, D)"}[name]
            raise InputError(f"{name} must have shape {shape}, with S = {problem.size} states.")
        if name == "errors":
            return ValueRun.perturbed(setting, np.resize(given, (self.iterations, problem.size)))
        if name == "features":
            return PolicyRun.fitted(setting, given.T, self.iterations)
        return ResidualRun(setting, given)

    def _given(self) -> tuple[str, Floats]:
        """What the claim's algorithm is given, with the states on the last axis."""
        name = GIVEN[SEARCHABLE[self.claim].algorithm]
        if getattr(self, name) is None:
            raise InputError(f"The claim {self.claim!r} needs {name}.")
        given = finite_array(name, getattr(self, name))
        return name, given.T if name == "features" else given

    def _forms(self) -> Table:
        run = self._run()
        others = {name: form(run) for name, form in SEARCHABLE[self.claim].other_forms.items()}
        rows = (
            {"form": name, **sides.at(int(sides.ratios.argmax()))}
            for name, sides in {"as stated": self.sides(), **others}.items()
        )
        caption = f"The two sides where their ratio is largest; γ = {self.discount:g}"
        return table("sides", f"{caption} and p = {self.p:g}.", rows)

    def _moves(self) -> Table:
        arrays = self._run().setting.problem.table
        rows = (
            {"state": state, "action": action, "reward": reward}
            | {f"to state {y}": chance for y, chance in enumerate(arrays.dense[state, action])}
            for (state, action), reward in np.ndenumerate(arrays.rewards)
        )
        return table("problem", "The problem's rewards and transition probabilities.", rows)

    def _states(self) -> Table:
        name, given = self._given()
        size = given.shape[-1]
        columns = {
            "state": range(size),
            "μ": distribution("distribution", self.distribution, size),
            "ρ": distribution("start", self.start, size),
        }
        label, words = {
            "errors": ("error {}", "the errors of value iteration, which repeat in turn"),
            "values": ("V", "the values"),
            "features": ("feature {}", "the features"),
        }[name]
        columns |= {label.format(k): row for k, row in enumerate(np.atleast_2d(given))}
        return Table("states", f"The laws μ and ρ, and {words}.", pd.DataFrame(columns))
