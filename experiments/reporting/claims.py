"""Verdicts on the paper's claims, from paired t-tests over seeds with Holm's correction."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy import special  # scipy.stats would take a second to import

from experiments.reporting.tables import MISSING_VALUE

ALPHA = 0.05
METHOD = (
    "Changes are in ADE, paired by seed, as a percentage of the second model's mean. The direction "
    "of a claim holds, or is reversed, when a two-sided paired t-test gives p < 0.05 after Holm's "
    "correction over this table. Its size is judged by the 95% interval, which is uncorrected. "
    "'Excluded' means that the direction is open, but the paper's figure lies outside the "
    "interval. The tests speak of training seeds on one split, not of other data."
)


@dataclasses.dataclass(frozen=True)
class Claim:
    """The paper says that the ADE of `variant` is `percent` above that of `against`.

    With `at_least`, the paper's figure is only a lower bound.
    """

    variant: str
    _: dataclasses.KW_ONLY
    against: str
    percent: float
    source: str
    at_least: bool = False


class Comparison(NamedTuple):
    """The change in ADE and its 95% interval, in percent. NaN if there are too few seeds."""

    seeds: int
    percent: float = math.nan
    low: float = math.nan
    high: float = math.nan
    p: float = math.nan


def compare_variants(ade: pd.DataFrame, variant: str, reference: str) -> Comparison:
    """Compares two columns of `ade`, over the seeds (rows) at which both models finished."""
    errors, reference_errors = ade[[variant, reference]].dropna().to_numpy().T
    if not len(errors):
        return Comparison(seeds=0)
    changes = 100 * (errors - reference_errors) / reference_errors.mean()
    if np.ptp(changes) == 0:  # one seed, or no spread to test against
        return Comparison(seeds=len(changes), percent=changes.mean())
    mean, degrees_of_freedom = changes.mean(), len(changes) - 1
    standard_error = changes.std(ddof=1) / math.sqrt(len(changes))
    margin = standard_error * special.stdtrit(degrees_of_freedom, 1 - ALPHA / 2)
    p = 2 * special.stdtr(degrees_of_freedom, -abs(mean) / standard_error)
    return Comparison(seeds=len(changes), percent=mean, low=mean - margin, high=mean + margin, p=p)


def adjust_p_values(p_values: Float[np.ndarray, " tests"]) -> Float[np.ndarray, " tests"]:
    """Holm's step-down correction: the i-th smallest of n values is multiplied by n − i + 1.

    >>> adjust_p_values(np.array([0.04, 0.01, 0.03])).round(2).tolist()
    [0.06, 0.03, 0.06]
    """
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)


def judge_claim(claim: Claim, comparison: Comparison) -> str:
    """The verdict: on the direction by `comparison.p`, and on the size by the interval."""
    exceeds_claim = claim.percent < comparison.low and not claim.at_least
    is_excluded = exceeds_claim or comparison.high < claim.percent
    if not comparison.p < ALPHA:
        return "paper's figure excluded" if is_excluded else "inconclusive"
    if np.sign(comparison.percent) != np.sign(claim.percent):
        return "reversed"
    if not is_excluded:
        return "holds"
    is_larger = abs(comparison.percent) > abs(claim.percent)
    return "holds, but larger" if is_larger else "holds, but smaller"


def tabulate_verdicts(tests: Sequence[tuple[str, Claim, pd.DataFrame]]) -> pd.DataFrame:
    """A row for each (study, claim, ADE by seed and variant). They are corrected as one family."""
    comparisons = [compare_variants(ade, claim.variant, claim.against) for _, claim, ade in tests]
    p_values = adjust_p_values(np.nan_to_num([comparison.p for comparison in comparisons], nan=1))
    return pd.DataFrame(
        {
            "Study": f"{study} ({claim.source})",
            "ADE of": f"{claim.variant} against {claim.against}",
            "Paper": f"{claim.percent:+.1f}%" + (" or more" if claim.at_least else ""),
            "Ours [95% interval]": format_comparison(comparison),
            "Seeds": str(comparison.seeds),
            "p (Holm)": f"{p:.2g}",
            "Verdict": judge_claim(claim, comparison._replace(p=p)),
        }
        for (study, claim, _), comparison, p in zip(tests, comparisons, p_values, strict=True)
    )


def format_comparison(comparison: Comparison) -> str:
    change = f"{comparison.percent:+.1f}%" if comparison.seeds else MISSING_VALUE
    if math.isnan(comparison.low):
        return change
    return f"{change} [{comparison.low:+.1f}, {comparison.high:+.1f}]"
