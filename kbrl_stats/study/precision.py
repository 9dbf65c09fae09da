"""A target Monte-Carlo error in place of a number of replicates.

A pilot with streams of its own sets the number, and its rows are then left out. The number is
so independent of the rows that are analysed, and every fixed-sample interval stays valid.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
from scipy.special import chdtri

from kbrl_stats.arguments import Checked, Count, Keys, Number, choice, count
from kbrl_stats.errors import InputError
from kbrl_stats.study.grid import MOST_REPLICATES, flat, matching

#: The pilot's variance is replaced by its upper confidence bound at this level.
_ASSURANCE = 0.9


@dataclass(frozen=True, kw_only=True)
class Precision(Checked):
    """The largest `mcse` allowed in the rows of the summary that match `where`."""

    mcse: Annotated[float, Number(above=0)]
    where: Keys = field(default_factory=dict)
    pilot: Annotated[int, Count(at_least=10, at_most=MOST_REPLICATES)] = 100
    max_replicates: Annotated[int, Count(at_most=MOST_REPLICATES)] = 10**6

    def __post_init__(self) -> None:
        super().__post_init__()
        count("precision.max_replicates", self.max_replicates, at_least=self.pilot)
        vars(self)["where"] = flat(self.where)

    @classmethod
    def of(cls, given: Any) -> Self:
        """From a number, or a table of the fields."""
        if isinstance(given, cls):
            return given
        table = given if isinstance(given, Mapping) else {"mcse": given}
        for key in table:
            choice("key of precision:", key, cls.__dataclass_fields__)
        if "mcse" not in table:
            raise InputError("precision needs mcse, the Monte-Carlo error to aim for.")
        return cls(**table)

    def largest(self, summary: pd.DataFrame) -> float:
        """The largest Monte-Carlo error among the rows aimed at."""
        choice("column of the summary:", "mcse", summary.columns)
        errors = matching(summary, self.where, "column of the summary:")["mcse"].to_numpy(float)
        if not np.isfinite(errors).any():
            raise InputError("No row of the summary that precision aims at has an error.")
        return float(errors[np.isfinite(errors)].max())

    def needed(self, pilot_summary: pd.DataFrame) -> int:
        """The replicates that meet the target, and no fewer than the pilot's."""
        inflation = (self.pilot - 1) / chdtri(self.pilot - 1, _ASSURANCE)
        ratio = min(self.largest(pilot_summary) / self.mcse, 1e9)
        return max(self.pilot, math.ceil(self.pilot * inflation * ratio**2))

    def remark(self, summary: pd.DataFrame, replicates: int) -> str:
        reached = self.largest(summary)
        return (
            f"A separate pilot of {self.pilot:,} replicates set their number at {replicates:,}"
            f"{', the most allowed' if replicates == self.max_replicates else ''}. The largest "
            f"Monte-Carlo error aimed at is {reached:.3g}, which "
            f"{'meets' if reached <= self.mcse else 'misses'} the target of {self.mcse:g}."
        )
