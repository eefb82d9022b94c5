"""The figure of a counterfactual: its changes, and what each costs."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from formalxai.analysis.plots.style import BLUE, GREY, axes, literal, short
from formalxai.explanations.counterfactual import Counterfactual
from formalxai.runtime.errors import InputError, check_count


def changes(found: Counterfactual | Sequence[Counterfactual], *, max_display: int = 12, ax: Axes | None = None) -> Axes:
    """A bar for each feature that changes, as long as that change costs by itself, with its values before and after.

    Parameters
    ----------
    found : Counterfactual, or a list of them
        From `fx.find_counterfactual` or `fx.find_counterfactuals`.
    max_display : int
        The most changes to show of each. The dearest come first.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> both = fx.TruthTable([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 0, 0, 1])
    >>> ax = fx.plots.changes(fx.find_counterfactual(fx.model_oracle(both, [0, 0])))
    """
    several: list[Any] = list(found) if isinstance(found, list | tuple) else [found]
    if found is None or not several:
        raise InputError("It is proven that there is no counterfactual, so there is nothing to draw.")
    if not all(isinstance(one, Counterfactual) for one in several):
        raise InputError(f"This draws what fx.find_counterfactual gives, not {type(found).__name__}.")
    check_count("max_display", max_display)
    groups = [_lines(one, max_display) for one in several]
    ax = axes(ax, lines=1 + sum(1.5 + len(lines) for lines in groups))
    longest = max((length for lines in groups for _, _, length in lines), default=0.0) or 1.0

    top, places, names = 0.0, [], []
    for rank, (one, lines) in enumerate(zip(several, groups, strict=True)):
        ax.text(0.01 * longest, -top, _heading(one, rank), va="center", fontweight="bold", size="small")
        for place, (name, values, length) in enumerate(lines, 1):
            ax.barh(-top - place, length, 0.65, color=BLUE if rank == 0 else GREY)
            ax.annotate(values, (length, -top - place), (4, 0), textcoords="offset points", va="center", size="small")
            places.append(-top - place)
            names.append(name)
        top += len(lines) + 1.5
    ax.set_yticks(places, names)
    ax.set(xlim=(0, 1.8 * longest), ylim=(0.8 - top, 0.7), xlabel="cost of each change by itself")
    ax.tick_params(left=False)
    ax.set_title(textwrap.fill(literal(several[0]._text.space, 400), 70), loc="left", size="small")
    return ax


def _heading(one: Counterfactual, rank: int) -> str:
    proof = "proven least" if one.optimal else "not proven least"
    if rank > 0:
        proof += " over other features"
    outcome = " → ".join(literal(prediction, 20) for prediction in one._text.predictions)
    return f"{outcome}: {one._question.cost.norm.upper()} cost {short(one.cost)}, {proof}"


def _lines(one: Counterfactual, most: int) -> list[tuple[str, str, float]]:
    """Each change's feature, values and cost."""
    cost, point = one._question.cost, one._codes
    lengths = cost.prices(slice(None), point)[cost.changes(point)] ** (1 / cost.power)
    texts, order = list(one._text.changes.items()), np.argsort(-lengths, kind="stable").tolist()
    lines = [(literal(texts[k][0]), " → ".join(literal(v, 26) for v in texts[k][1]), lengths[k]) for k in order[:most]]
    if len(order) > most:
        lines.append((f"{len(order) - most} more", "", cost.of_total((lengths[order[most:]] ** cost.power).sum())))
    return lines
