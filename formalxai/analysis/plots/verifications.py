"""The figure of a verification: whom a violation affects, and where it is certain."""

import textwrap

from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from formalxai.analysis.plots.style import BLUE, GREY, ORANGE, axes, literal
from formalxai.explanations.rules.conditions import share_in_words
from formalxai.runtime.errors import InputError
from formalxai.verification.result import Verification

_TITLE_WIDTH, _RULE_WIDTH, _MOST_LINES = 88, 78, 4


def verification(found: Verification, *, ax: Axes | None = None) -> Axes:
    """The verdict, the share of rows that are affected in each group of rows, and the share that each region covers.

    Rows are grouped by the first feature that moves, or for two models by the first one's output.

    Parameters
    ----------
    found : Verification
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> rows = [[0, 0], [0, 1], [1, 0], [1, 1]]
    >>> ax = fx.plots.verification(fx.verify_invariant(fx.TruthTable(rows, [0, 0, 0, 1]), rows, "x0"))
    """
    if not isinstance(found, Verification):
        raise InputError(f"This draws what fx.verify_invariant and its kin give, not {type(found).__name__}.")
    groups, at_least = found._groups, "" if found.rows_complete else "at least "
    rules = [
        textwrap.wrap(literal(" ".join(rule._clauses()), 400), _RULE_WIDTH, max_lines=_MOST_LINES, placeholder=" …")
        for rule in found.regions
    ]
    title = [part for line in found._text.heading for part in textwrap.wrap(literal(line, 400), _TITLE_WIDTH)]
    ax = axes(ax, lines=len(groups) + 0.6 * len(title) + sum(1.2 + 0.55 * len(lines) for lines in rules))
    shares = [count / total for _, count, total in groups] + [rule.coverage or 0.0 for rule in found.regions]
    longest, places, names = max(shares) or 1.0, [], []

    def bar(place: float, name: str, share: float, colour: str, words: str) -> None:
        ax.barh(-place, share, 0.65, color=colour)
        ax.annotate(words, (share, -place), (4, 0), textcoords="offset points", va="center", size="small")
        places.append(-place)
        names.append(name)

    for place, (name, count, total) in enumerate(groups):
        words = f"{at_least}{count:,} of {total:,} ({share_in_words(count, total)})"
        bar(place, literal(name, 36), count / total, ORANGE if place else GREY, words)
    top = float(len(groups))
    for k, (rule, lines) in enumerate(zip(found.regions, rules, strict=True), 1):
        ax.text(0.01 * longest, 0.1 - top, "\n".join(lines), va="top", size="x-small", in_layout=False)
        top += 0.55 * len(lines) + 0.3
        bar(top, f"region {k}", rule.coverage or 0.0, BLUE, f"{round((rule.coverage or 0) * len(found.rows)):,} rows")
        top += 0.9
    ax.set_yticks(places, names)
    ax.set(xlim=(0, 1.6 * longest), ylim=(0.3 - top, 0.7), xlabel="share of the rows that are part of a violation")
    ax.set_xticks([tick for tick in ax.get_xticks() if tick <= min(1.0, 1.6 * longest)])
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.tick_params(left=False)
    ax.set_title("\n".join(title), loc="right", size="small", multialignment="left")
    return ax
