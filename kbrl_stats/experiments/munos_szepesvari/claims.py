"""The statements of Munos & Szepesvári's slides, as printed in our copy and as corrected.

A bound on a policy's loss is one `Bound`, listed in `BOUNDS`. Random problems leave each bound so
slack that they would pass a false one, so each also has constructed cases, and a control on one.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from typing import Any, Generic, TypeVar

import numpy as np

from kbrl_stats.diagnostics.findings import Check, Claim, Control, Verdict
from kbrl_stats.diagnostics.montecarlo import exact
from kbrl_stats.experiments.munos_szepesvari.runs import (
    AlgorithmRun,
    LpSetting,
    PolicyRun,
    ResidualRun,
    Sides,
    ValueRun,
)
from kbrl_stats.problems.finite_cases import (
    ONE_AND_TWO,
    AlternatingErrors,
    HiddenResidual,
    SingularProjection,
    TightChain,
)

R = TypeVar("R", bound=AlgorithmRun)


@dataclass(frozen=True)
class Case(Generic[R]):
    """A constructed run, built when it is needed."""

    name: str
    run: Callable[[], R]


@dataclass(frozen=True)
class Contrast(Generic[R]):
    """A control: a case with a known verdict, for other `sides` or else for the bound's own."""

    name: str
    case: Case[R]
    sides: Callable[[R], Sides] | None = None
    must_be: Verdict = "contradicted"


@dataclass(frozen=True, eq=False)
class Bound(Generic[R]):
    """A claim that the loss of an algorithm's policies is at most some bound.

    Parameters
    ----------
    algorithm, sides : the kind of run that it is about, and the losses and bounds of one
    cases, control : the constructed runs that it is asked of, and one whose verdict is known
    further_checks : what else the claim says
    other_forms : for a bound as printed, those to show beside it on the control's case
    often_equal : whether the sides often meet, and so leave no room for a discretisation's error

    Examples
    --------
    >>> round(AVI_RHO_AS_PRINTED.sides(A.run()).worst, 2)
    2.45
    """

    claim: Claim
    _: KW_ONLY
    algorithm: type[R]
    sides: Callable[[R], Sides]
    cases: Sequence[Case[R]]
    control: Contrast[R]
    further_checks: Sequence[Callable[[], Check]] = ()
    other_forms: Mapping[str, Callable[[R], Sides]] = field(default_factory=dict)
    often_equal: bool = False

    def control_sides(self) -> Sides:
        return (self.control.sides or self.sides)(self.control.case.run())

    def control_of(self, sides: Sides) -> Control:
        """The control, from its `control_sides`."""
        return Control(self.control.name, sides.holds().checks(), self.control.must_be)


_STEPS = 100  # the start-up terms have faded by then
_LIMIT_TOLERANCE = 1e-4


def _tight_chain() -> ValueRun:
    chain = TightChain()
    return ValueRun.perturbed(LpSetting(chain), chain.errors)


def _alternating_errors() -> ValueRun:
    problem = AlternatingErrors()
    setting = LpSetting(problem, problem.distribution, problem.start)
    return ValueRun.perturbed(setting, problem.errors(_STEPS))


def _hidden_residual() -> ResidualRun:
    problem = HiddenResidual()
    return ResidualRun(LpSetting(problem, problem.distribution, problem.start), problem.values)


def _not_greedy() -> ResidualRun:
    """Values close to V* = 0, with the costly action that they do not favour."""
    run = _hidden_residual()
    return replace(run, values=run.values / 100, policy=np.ones(3, dtype=int))


def _singular_projection(evaluation: str) -> PolicyRun:
    problem = SingularProjection()
    setting = LpSetting(problem, problem.distribution, p=2)
    return PolicyRun.fitted(setting, np.array(ONE_AND_TWO), _STEPS, evaluation)


def _attained() -> Check:
    ratio = _tight_chain().sup_form().ratios[-1]
    return _near_one("Last loss / bound, where it is attained", ratio)


def _meets_the_sup_bound() -> Check:
    chain = _tight_chain()
    run = replace(chain, setting=replace(chain.setting, p=1e6))
    ratio = run.lp_form(run.c.one_step.value).bounds[-1] / run.sup_form().bounds[-1]
    return _near_one("Lp bound / L∞ bound at p = 10⁶", ratio)


def _near_one(quantity: str, value: float) -> Check:
    return exact(quantity, value, low=1 - _LIMIT_TOLERANCE, high=1 + _LIMIT_TOLERANCE)


CHAIN = Case("tight chain", _tight_chain)
A = Case("counterexample A", _alternating_errors)
B = Case("counterexample B", _hidden_residual)
SINGULAR = Case("singular projection", partial(_singular_projection, "best-fit"))
SINGULAR_LSTD = Case("singular projection, by LSTD", partial(_singular_projection, "lstd"))

_NOT_GREEDY = Contrast("A policy that is not greedy", Case("the costly action", _not_greedy))
_CONCENTRATED = "C = 1 with a concentrated error"

_SLIDES = "Munos & Szepesvári, "
_LOSS = r"\|V^* - V^{\pi_n}\|"
_FACTOR = r"\frac{2\gamma}{(1-\gamma)^2}"
_START_UP = r"\frac{2\gamma^{n+1}}{1-\gamma}\|V^* - V_0\|_\infty"
_RESIDUAL = r"\|TV - V\|_{p,\mu}"
_SECOND_ORDER = (
    rf"${_LOSS}_{{p,\rho}} \le {_FACTOR} C_2^{{1/p}} \max_{{k<n}} \|\epsilon_k\|_{{p,\mu}}"
    rf" + {_START_UP}$, where $C_2 = (1-\gamma)^2 \sum_m m\gamma^{{m-1}} c(m)$ and $c(m)$ is the "
    r"largest ratio of $\rho P^{\pi_1} \cdots P^{\pi_m}$ to $\mu$ over states and policies."
)
_FIRST_ORDER = (
    rf"$\|V^* - V^\pi\|_{{p,\rho}} \le \frac{{2\gamma}}{{1-\gamma}} C_1^{{1/p}} {_RESIDUAL}$, "
    r"where $C_1 = (1-\gamma) \sum_m \gamma^{m-1} c(m)$."
)

AVI_SUP = Bound(
    Claim(
        "avi-sup-bound",
        "Value iteration: the L∞ bound",
        _SLIDES + "after Bertsekas & Tsitsiklis",
        rf"$\limsup {_LOSS}_\infty \le {_FACTOR} \limsup \|\epsilon_n\|_\infty$.",
        rf"At finite $n$, ${_LOSS}_\infty \le \frac{{2}}{{1-\gamma}} \sum_{{k<n}} \gamma^{{n-k}} "
        rf"\|\epsilon_k\|_\infty + {_START_UP}$.",
    ),
    algorithm=ValueRun,
    sides=ValueRun.sup_form,
    cases=[CHAIN, A],
    control=Contrast(
        "The bound less 1%, on the tight chain", CHAIN, lambda run: run.sup_form().scaled(0.99)
    ),
    further_checks=(_attained,),
)
AVI_LP = Bound(
    Claim(
        "avi-lp-bound",
        "Value iteration: the Lp bound with C(μ)",
        _SLIDES + "Assumption 1",
        rf"If $P(\cdot|x,a) \le C(\mu)\mu$, then $\limsup {_LOSS}_\infty \le {_FACTOR} "
        r"C(\mu)^{1/p} \limsup \|\epsilon_n\|_{p,\mu}$, which tends to the $L_\infty$ bound as $p$ "
        "grows.",
        rf"At finite $n$, ${_LOSS}_\infty \le \frac{{2 C(\mu)^{{1/p}}}}{{1-\gamma}} \sum_{{k<n}} "
        rf"\gamma^{{n-k}} \|\epsilon_k\|_{{p,\mu}} + {_START_UP}$.",
    ),
    algorithm=ValueRun,
    sides=lambda run: run.lp_form(run.c.one_step.value),
    cases=[CHAIN, A],
    control=Contrast(_CONCENTRATED, A, lambda run: run.lp_form(1)),
    further_checks=(_meets_the_sup_bound,),
)
AVI_RHO = Bound(
    Claim(
        "avi-lp-rho-bound",
        "Value iteration: the Lp,ρ bound with C₂",
        _SLIDES + "Assumption 2, corrected",
        _SECOND_ORDER,
    ),
    algorithm=ValueRun,
    sides=lambda run: run.rho_form(run.c.second_order.value),
    cases=[CHAIN, A],
    control=Contrast(_CONCENTRATED, A, lambda run: run.rho_form(1)),
)
AVI_RHO_AS_PRINTED = Bound(
    Claim(
        "avi-lp-rho-bound-as-printed",
        "Value iteration: the Lp,ρ bound as printed",
        _SLIDES + "Assumption 2, as printed in our copy",
        r"If every policy sequence has $(1-\gamma)^2 \sum_m m\gamma^{m-1} \rho P^{\pi_1} \cdots "
        rf"P^{{\pi_m}} \le C(\rho,\mu)\mu$, then $\limsup {_LOSS}_{{p,\rho}} \le {_FACTOR} "
        r"C(\rho,\mu)^{1/p} \limsup \|\epsilon_n\|_{p,\mu}$.",
        _SECOND_ORDER,
        corrected_by=AVI_RHO.claim.id,
    ),
    algorithm=ValueRun,
    sides=lambda run: run.rho_form(run.c.as_printed.value),
    cases=[CHAIN, A],
    control=Contrast(f"C₂ on {A.name}", A, AVI_RHO.sides, "supported"),
    other_forms={"corrected, with C₂": AVI_RHO.sides},
)
API = Bound(
    Claim(
        "api-bound",
        "Policy iteration: the Lp bound",
        _SLIDES + "after Munos (2003)",
        rf"$\limsup {_LOSS}_\infty \le {_FACTOR} C(\mu)^{{1/p}} \limsup d_n$, where $d_n$ is the "
        r"$L_{p,\mu}$ distance from $V^{\pi_n}$ to the function class.",
        rf"If each evaluation is the best fit, ${_LOSS}_\infty \le \frac{{2\gamma C(\mu)^{{1/p}}}}"
        r"{1-\gamma} \sum_{k<n} \gamma^{n-1-k} d_k + \gamma^n \|V^* - V^{\pi_0}\|_\infty$.",
    ),
    algorithm=PolicyRun,
    sides=lambda run: run.lp_form(run.c.one_step.value),
    cases=[SINGULAR],
    control=Contrast("LSTD in place of the best fit", SINGULAR_LSTD),
)
RESIDUAL_POINTWISE = Bound(
    Claim(
        "residual-pointwise",
        "Bellman residual: the pointwise inequality",
        _SLIDES + "the Bellman residual bound",
        r"For $\pi$ greedy for $V$, $V^* - V^\pi \le [(I - \gamma P^{\pi^*})^{-1} - "
        r"(I - \gamma P^\pi)^{-1}](TV - V)$ at every state.",
    ),
    algorithm=ResidualRun,
    sides=ResidualRun.pointwise_form,
    cases=[B],
    control=_NOT_GREEDY,
    often_equal=True,
)
RESIDUAL_SUP = Bound(
    Claim(
        "residual-sup-bound",
        "Bellman residual: the L∞ bound",
        _SLIDES + "after Williams & Baird",
        r"$\|V^* - V^\pi\|_\infty \le \frac{2}{1-\gamma} \|TV - V\|_\infty$.",
    ),
    algorithm=ResidualRun,
    sides=ResidualRun.sup_form,
    cases=[B],
    control=_NOT_GREEDY,
)
RESIDUAL_LP = Bound(
    Claim(
        "residual-lp-bound",
        "Bellman residual: the Lp bound with C(μ)",
        _SLIDES + "the Bellman residual bound",
        rf"$\|V^* - V^\pi\|_\infty \le \frac{{2}}{{1-\gamma}} C(\mu)^{{1/p}} {_RESIDUAL}$.",
    ),
    algorithm=ResidualRun,
    sides=lambda run: run.lp_form(run.c.one_step.value),
    cases=[B],
    control=_NOT_GREEDY,
)
RESIDUAL_RHO = Bound(
    Claim(
        "residual-lp-rho-bound",
        "Bellman residual: the Lp,ρ bound with C₁",
        _SLIDES + "the Bellman residual bound, corrected",
        _FIRST_ORDER,
    ),
    algorithm=ResidualRun,
    sides=lambda run: run.rho_form(run.c.first_order.value),
    cases=[B],
    control=Contrast(_CONCENTRATED, B, lambda run: run.rho_form(1)),
)
RESIDUAL_RHO_AS_PRINTED = Bound(
    Claim(
        "residual-lp-rho-bound-as-printed",
        "Bellman residual: the Lp,ρ bound as printed",
        _SLIDES + "the Bellman residual bound, as printed in our copy",
        rf"$\|V^* - V^\pi\|_{{p,\rho}} \le \frac{{2}}{{1-\gamma}} C(\rho,\mu)^{{1/p}} {_RESIDUAL}$"
        r", with the $C(\rho,\mu)$ of Assumption 2.",
        _FIRST_ORDER,
        corrected_by=RESIDUAL_RHO.claim.id,
    ),
    algorithm=ResidualRun,
    sides=lambda run: run.printed_rho_form(run.c.as_printed.value),
    cases=[B],
    control=Contrast(f"C₁ on {B.name}", B, RESIDUAL_RHO.sides, "supported"),
    other_forms={
        "as printed, with C₂": lambda run: run.printed_rho_form(run.c.second_order.value),
        "corrected, with C₁": RESIDUAL_RHO.sides,
    },
)

BOUNDS: tuple[Bound[Any], ...] = (
    AVI_SUP,
    AVI_LP,
    AVI_RHO,
    AVI_RHO_AS_PRINTED,
    API,
    RESIDUAL_POINTWISE,
    RESIDUAL_SUP,
    RESIDUAL_LP,
    RESIDUAL_RHO,
    RESIDUAL_RHO_AS_PRINTED,
)

MAY_DIVERGE = Claim(
    "avi-may-diverge",
    "Least-squares value iteration can diverge",
    _SLIDES + "approximate value iteration",
    r"$T$ contracts in $L_\infty$ and a projection $A$ is non-expansive in $L_2$, but $AT$ need "
    r"be neither. With two states that lead to the second and the features $(1, 2)$, the weight "
    r"grows by $6\gamma/5$ a step.",
)
KERNEL_NORM = Claim(
    "kernel-norm-lemma",
    "A pointwise bound gives an Lp bound",
    _SLIDES + "pointwise bounds",
    r"For $u, v \ge 0$, $p \ge 1$ and a transition kernel $Q$, $u \le Qv$ and $\rho Q = \mu$ give "
    r"$\|u\|_{p,\rho} \le \|v\|_{p,\mu}$.",
)
GENERALISATION = Claim(
    "generalisation-gap",
    "The true error exceeds the empirical one by at most a bound of our choosing",
    _SLIDES + "Lp analysis of value iteration",
    r"$\|\epsilon\|_{p,\mu} \le (\frac{1}{K} \sum_k |\epsilon(x_k)|^p)^{1/p} + E(K, VC)$, "
    r"with $E$ left open.",
    r"With probability $1-\delta$, $E = B(\sqrt{2d \log(eK/d)/K} + \sqrt{\log(1/\delta)/(2K)})"
    r"^{1/p}$ for errors of at most $B$ whose class has pseudo-dimension $d$.",
)

#: In the slides' order.
CLAIMS = (MAY_DIVERGE, *(bound.claim for bound in BOUNDS), KERNEL_NORM, GENERALISATION)
