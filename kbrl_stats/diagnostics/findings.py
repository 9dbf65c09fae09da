"""What an analysis hands to the report: evidence, tables and charts. No verdicts yet.

Only a `Claim`'s statements and a `Design` may hold $mathematics$. All other text is plain.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    import pandas as pd

Verdict = Literal["supported", "contradicted", "inconclusive"]


@dataclass(frozen=True)
class Claim:
    """A statement under test. A kind of study lists it in `claims`, and gives a `Finding` on it.

    Parameters
    ----------
    id : its key in `results.verdicts` and in verdicts.json
    title, source : for the report, in plain text
    statement : what is claimed. Like `corrected`, it may hold $mathematics$.
    corrected : the right statement, where the printed one is wrong or loose
    corrected_by : the id of the claim that tests the correction, if one does

    Examples
    --------
    >>> ks.Claim("small-bias", "The bias is small", "A conjecture", "$|E[e]| < 0.1$.").id
    'small-bias'
    """

    id: str
    title: str
    source: str
    statement: str
    corrected: str = ""
    corrected_by: str = ""


@dataclass(frozen=True)
class Design:
    """A kind of study in words, for its report. Its data and methods come from the study itself.

    Parameters
    ----------
    aims : the question that the study answers
    estimands : the true quantities that are estimated
    measures : how performance is measured

    References
    ----------
    These are three of the five headings of Morris, White & Crowther (2019), Using simulation
    studies to evaluate statistical methods, Statistics in Medicine 38.

    Examples
    --------
    >>> ks.Design(aims="Is the value biased?", estimands="$J^*(0.5)$.", measures="Bias.").measures
    'Bias.'
    """

    aims: str
    estimands: str
    measures: str


@dataclass(frozen=True)
class Check:
    """That a quantity lies in the margin [low, high]. Every assertion comes down to checks.

    A check holds if its confidence interval lies inside the margin, and fails if it lies wholly
    outside. Make one yourself for a statistic that none of the five types of assertion covers.

    Parameters
    ----------
    quantity, estimate : what is measured, in words, and its value
    se, dof : the estimate's Monte-Carlo error, and its degrees of freedom. `se` is None for an
        exact check, whose margin holds the numerical tolerance.
    slack : a bound on the solver's and the reference's error; it widens the interval both ways
    trials : for a share of independent trials, their number. It is then judged by the binomial
        law, which stays valid when none or all of them succeed.
    skew, unseen_skew : the skewness of the estimate's law may be anywhere in skew ± unseen_skew.
        The interval is longer on each side on which the long tail may lie.
    least, most : the values that the quantity can take at all. Its interval is shown within them.
    inflation : the standard errors that noise alone adds to the size of a departure from 0. It
        bears only on how many replicates an undecided check is said to need.

    Examples
    --------
    >>> ks.Check("Median error", 0.02, se=0.01, high=0.1).low
    -inf
    """

    quantity: str
    estimate: float
    se: float | None
    low: float = -math.inf
    high: float = math.inf
    dof: float = math.inf
    slack: float = 0.0
    trials: int | None = None
    skew: float = 0.0
    unseen_skew: float = 0.0
    least: float = -math.inf
    most: float = math.inf
    inflation: float = 0.0


@dataclass(frozen=True)
class Control:
    """The same test on a case whose answer is known, to show that it can come out otherwise.

    A claim is inconclusive unless it has a control, and every control comes out as it `must_be`.
    `control` makes one from assertions.

    Parameters
    ----------
    name : the case, in words
    checks : the claim's checks, made on that case
    must_be : the verdict that they must get

    Examples
    --------
    >>> planted = ks.Check("Median error, plus 1", 1.02, se=0.01, high=0.1)
    >>> ks.Control("A planted bias", (planted,), must_be="contradicted").name
    'A planted bias'
    """

    name: str
    checks: tuple[Check, ...]
    must_be: Verdict


@dataclass(frozen=True, eq=False)
class Table:
    """Numbers for the report. A column `c_mcse` is the Monte-Carlo error of the column `c`."""

    name: str
    caption: str
    data: pd.DataFrame


@dataclass(frozen=True, eq=False)
class Chart:
    """A figure as tidy data, a row per plotted point.

    Columns: `x` (numbers or category names), `y` and `mark`; optionally `series` (colour and
    legend), `panel` (title of a facet), `low` and `high` (an interval for y), `x_low` and `x_high`
    (one for x), `value`, and `x_label` and `y_label` where panels differ. Marks:

    - "points", and "curve" (points joined): measurements, with error bars from the intervals
    - "line", with its interval shaded; "dashed" and "dotted": theory and references; "step"
    - "band": an envelope from `low` to `high`; "segment": a thin line from `x_low` to `x_high`
    - "hline" at `y`, "vline" at `x`, "vspan" from `x_low` to `x_high`
    - "star" and "cross": a highlighted point
    - "stem": a lollipop from `value` to `x`, at the category `y`
    - "tile": a heat map of `value` (numbers, or category names) on the grid of `x` and `y`
    - "loop": under a nested-loop plot, the level `value` of the factor `series` from `x` onwards

    Where the series share a line style, `meaning` names that style in the legend. A rule with
    neither name looks like an axis. A rule or span with no `panel` is drawn in every panel.
    Intervals may be infinite.
    """

    name: str
    caption: str
    data: pd.DataFrame
    x_label: str
    y_label: str
    log_x: bool = False
    log_y: bool = False
    share_y: bool = False
    value_label: str = ""
    #: Series that take the first colours, present or not, so that charts can agree. If it is
    #: given, tiles of any other category are grey.
    order: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Finding:
    """Evidence on one claim: it is supported if every check holds, contradicted if one fails.

    Findings on the same claim are pooled. `finding` makes one from assertions.

    Parameters
    ----------
    checks, controls : what the verdict weighs
    charts, tables : what the report shows beside it
    remarks : sentences generated from the numbers, which state no verdict.
    doubts : reasons why none can be given, such as a reference too coarse for the question
    resolution : the smallest fault that would have been caught, if the checks do not say it best
    replicates : the number in each cell, if all have as many. The study fills it in.
    gist : what was measured and any limit of the test, to stand beside the verdict. Without it,
        the deciding check stands there.

    Examples
    --------
    >>> claim = ks.Claim("small", "The error is small", "A conjecture", "It is below 0.1.")
    >>> check = ks.Check("Error", 0.02, se=0.01, high=0.1)
    >>> ks.Finding(claim, (check,), (), doubts=("The reference is coarse.",)).claim.id
    'small'
    """

    claim: Claim
    checks: tuple[Check, ...]
    controls: tuple[Control, ...]
    charts: tuple[Chart, ...] = ()
    tables: tuple[Table, ...] = ()
    remarks: tuple[str, ...] = ()
    doubts: tuple[str, ...] = ()
    resolution: str = ""
    replicates: int = 0
    gist: str = ""


@dataclass(frozen=True, eq=False)
class Analysis:
    """All that one study's rows say, as `Experiment.analyse` returns it.

    Parameters
    ----------
    summary : a tidy table with the columns `estimate` and `mcse`; it becomes `results.summary`
    findings : the evidence on each claim
    charts, tables, remarks : what the report shows apart from any claim. The remarks open it, so
        the first should answer the study's question.
    doubts : reasons not to trust the numbers, in a study that tests no claim

    Examples
    --------
    >>> import pandas as pd
    >>> summary = pd.DataFrame({"measure": ["bias"], "estimate": [0.02], "mcse": [0.01]})
    >>> ks.Analysis(summary, remarks=("The bias is 0.02.",)).findings
    ()
    """

    summary: pd.DataFrame
    findings: tuple[Finding, ...] = ()
    charts: tuple[Chart, ...] = ()
    tables: tuple[Table, ...] = ()
    remarks: tuple[str, ...] = ()
    doubts: tuple[str, ...] = ()
