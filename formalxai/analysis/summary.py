"""A study's table: over data sets and models, how often SHAP misleads and how well it agrees with nuSHAP."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from formalxai.analysis.comparison import Comparison
from formalxai.analysis.misleading import misleading_rows
from formalxai.runtime.arrays import Array
from formalxai.runtime.errors import InputError, check_fraction


class Estimate(NamedTuple):
    value: float
    lower: float
    upper: float


def summarize(comparisons: Mapping[Any, Comparison], *, alpha: float = 0.05) -> pd.DataFrame:
    """A line for each comparison, with the rates of `Comparison.misleading` and the mean RBO, and their intervals.

    The intervals are about all rows like the compared ones, if those were drawn at random. A share of rows has the
    exact one of Clopper and Pearson, and a mean has Student's, which is approximate. A feature whose relevance is
    undecided counts against SHAP only in the upper ends.

    Parameters
    ----------
    comparisons : mapping
        From a name, or a pair such as ("adult", "XGBoost"), to the result of `fx.compare` or `fx.Comparison.load`.
        Each gives its last table of misleading rows, which is made now if there is none.
    alpha : float
        The chance that an interval misses.

    Returns
    -------
    pandas.DataFrame
        In the order of the mapping, under its keys. The levels of a pair are named `data` and `model`.

        - `rows`: those that have SHAP scores. `undecided`: those of them in which some relevance is undecided.
        - `irrelevant_first`, `outranks_relevant`: shares of those rows.
        - `irrelevant_share`, `rbo`, `rbo_abs`: means over the rows.
        - Each of these five has `_lower` and `_upper` beside it.
        - `scope`: "model" where irrelevance is proven, and else "sample".

    Examples
    --------
    >>> either = fx.TruthTable([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 1])
    >>> found = fx.compare(either, None, [[1, 0], [0, 1]], shap_explainer=[[0.1, 0.9]] * 2, scope="model")
    >>> table = fx.summarize({("either", "table"): found})
    >>> table.filter(like="irrelevant_first").round(2).values.tolist()
    [[0.5, 0.01, 0.99]]
    """
    check_fraction("alpha", alpha)
    check_named(comparisons, "summarize")
    keys, widths = list(comparisons), {len(key) if isinstance(key, tuple) else 0 for key in comparisons}
    if len(widths) == 1 and 0 not in widths:
        index = pd.MultiIndex.from_tuples(keys, names=["data", "model"] if widths == {2} else None)
    else:
        index = pd.Index(keys, name="name", tupleize_cols=False)
    return pd.DataFrame([_line(found, alpha) for found in comparisons.values()], index=index)


def check_named(comparisons: Any, taker: str) -> None:
    if not isinstance(comparisons, Mapping) or not comparisons:
        raise InputError(f"{taker} takes comparisons by name, as in {{('adult', 'XGBoost'): fx.compare(...)}}.")
    for key, found in comparisons.items():
        if not isinstance(found, Comparison):
            raise InputError(f"{key!r} is a {type(found).__name__}, and not the result of fx.compare.")


def mean_of(shares: Array, alpha: float) -> Estimate:
    """Of numbers from 0 to 1, leaving out NaN."""
    if not len(shares := shares[~np.isnan(shares)]):
        return Estimate(np.nan, np.nan, np.nan)
    reach = (
        stats.t.ppf(1 - alpha / 2, len(shares) - 1) * shares.std(ddof=1) / len(shares) ** 0.5 if len(shares) > 1 else 1
    )
    return Estimate(shares.mean(), max(shares.mean() - reach, 0.0), min(shares.mean() + reach, 1.0))


def _rate(surely: Array, perhaps: Array, alpha: float) -> Estimate:
    if not len(surely):
        return Estimate(np.nan, np.nan, np.nan)
    least, most = (stats.binomtest(int(own.sum()), len(own)).proportion_ci(1 - alpha) for own in (surely, perhaps))
    return Estimate(surely.mean(), least.low, most.high)


def _line(found: Comparison, alpha: float) -> dict[str, Any]:
    relevance, is_scored = found._relevance(), ~np.isnan(found.shap.values.astype(float)).any(axis=1)
    known = misleading_rows(found.shap, relevance)[is_scored]
    # At worst for SHAP, an undecided feature is irrelevant where it comes first, and relevant where it is outranked.
    at_worst = [row._replace(relevant=~row.irrelevant, irrelevant=~row.relevant) for row in relevance]
    worst = misleading_rows(found.shap, at_worst)[is_scored]
    share = mean_of(known["irrelevant_share"].to_numpy(float), alpha)
    estimates = {
        **{
            name: _rate(known[name].to_numpy(), worst[name].to_numpy(), alpha)
            for name in ("irrelevant_first", "outranks_relevant")
        },
        "irrelevant_share": share._replace(
            upper=np.fmax(share.upper, mean_of(worst["irrelevant_share"].to_numpy(float), alpha).upper)
        ),
        "rbo": mean_of(found.rbo, alpha),
        "rbo_abs": mean_of(found.rbo_abs, alpha),
    }
    line: dict[str, Any] = {"rows": len(known), "undecided": int(known["undecided"].map(bool).sum())}
    for name, estimate in estimates.items():
        line |= dict(zip((name, f"{name}_lower", f"{name}_upper"), map(float, estimate), strict=True))
    return line | {"scope": "model" if all(row.scope == "model" for row in relevance) else "sample"}
