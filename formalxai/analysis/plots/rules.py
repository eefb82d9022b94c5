"""The figure of a rule: its conditions over the data's distributions."""

import textwrap
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from formalxai.analysis.plots.style import BLUE, GREY, ORANGE, axes, literal, short
from formalxai.data.domains import Categorical, Integer, Real
from formalxai.data.schema import Column, show
from formalxai.explanations.rules.conditions import Condition, meets, share_in_words
from formalxai.explanations.rules.rule import Rule
from formalxai.runtime.arrays import Array
from formalxai.runtime.errors import InputError, Option, check_count, counted

_N_BINS, _MOST_CATEGORIES, _MOST_LABELLED = 40, 30, 8
_HEIGHT = 0.62  # of a line, which leaves room for the labels beneath it
_MISSING_AT, _MISSING_WIDTH = 1.08, 0.04
_ALLOWED = {"color": BLUE, "alpha": 0.13, "linewidth": 0}


def rule(rule: Rule, *, data: Any = None, max_display: int = 12, ax: Axes | None = None) -> Axes:
    """A line for each condition: what it allows, over that feature's distribution in all rows and in those covered.

    A bar's height is the square root of its count, so that rare values can be seen.

    Parameters
    ----------
    rule : Rule
        From `fx.find_rule`.
    data : table, optional
        By default, the data that the rule was found with. A rule from a pickle no longer has that.
    max_display : int
        The most conditions to show. Those that the fewest rows meet come first.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> X = pd.DataFrame({"age": [20, 30, 50, 60], "debt": [5, 1, 5, 1]})
    >>> model = DecisionTreeClassifier().fit(X, ["no", "no", "yes", "yes"])
    >>> ax = fx.plots.rule(fx.find_rule(fx.model_oracle(model, X[:1], data=X)))
    """
    if not isinstance(rule, Rule):
        raise InputError(f"This draws what fx.find_rule gives, not {type(rule).__name__}.")
    check_count("max_display", max_display)
    if data is not None:
        rows = rule._reach.read(data, "data")
        table, covered = rows.table, rule._covers(rows)
    elif rule._origin.data is not None:
        table, covered = rule._origin.data, rule._reach.holds(rule._origin.data)
    else:
        raise InputError(
            "The rule was found without data, or comes from a pickle, so there is nothing to draw it over. Pass ",
            Option("data"),
            ".",
        )
    points, columns = table.points(), {j: table.schema.typed(j) for j in rule._instance}
    conditions = dict(zip(rule._instance, rule.conditions.values(), strict=True))
    shown = sorted(conditions, key=lambda j: meets(conditions[j], columns[j], points[:, j]).sum())[:max_display]

    ax = axes(ax, lines=2 + 1.7 * len(shown))
    for place, j in enumerate(shown):
        _Line(ax, -place, points[:, j], covered).draw(columns[j], conditions[j], rule._instance[j])
    labels = [literal(rule._text.conditions[j], 90) for j in shown]
    ax.set_yticks(_HEIGHT / 2 - np.arange(len(shown)), [textwrap.fill(label, 32) for label in labels])
    ax.set(xticks=[], xlim=(-0.02, _MISSING_AT + 0.06), ylim=(0.6 - max(1, len(shown)), 1.45))
    ax.tick_params(left=False)
    ax.spines[:].set_visible(False)
    if len(conditions) > len(shown):
        ax.set_xlabel(f"and {counted(len(conditions) - len(shown), 'more condition')}", loc="left")
    _caption(ax, rule, covered)
    return ax


def _caption(ax: Axes, rule: Rule, covered: Array) -> None:
    heading = literal(rule._clauses()[-1], 77)
    ax.set_title(
        "\n".join([heading, *textwrap.wrap(literal(rule._text.standing.replace("\n", " "), 400), 72)]),
        loc="left",
        fontsize="medium",
    )
    handles = [
        Patch(color=GREY, alpha=0.5, label="all rows"),
        Patch(color=BLUE, label=f"covered ({share_in_words(covered.sum(), len(covered))})"),
        Patch(**_ALLOWED, label="allowed"),  # type: ignore[arg-type]
        Line2D([], [], color=ORANGE, linewidth=2, label="this row"),
    ]
    ax.legend(handles=handles, loc="upper left", ncols=4, frameon=False, fontsize="small", borderaxespad=0)


class _Line:
    """One feature, drawn from 0 to 1 above `floor`, with the missing values to the right."""

    def __init__(self, ax: Axes, floor: float, codes: Array, covered: Array) -> None:
        self._ax, self._floor, self._codes, self._covered = ax, floor, codes, covered

    def draw(self, column: Column, condition: Condition, own_value: Any) -> None:
        is_missing, own = np.isnan(self._codes), np.nan
        if own_value == own_value:
            column, (own,) = (column, [float(own_value)]) if column.categories is None else column.coded([own_value])
        is_only_missing = condition == Categorical([None])
        if isinstance(condition, Real | Integer) or (is_only_missing and column.categories is None):
            places, width = self._numbers(condition, own)
        else:
            places, width = self._categories(column, condition, own)
        if is_missing.any() or condition.missing:
            self._label(_MISSING_AT, "missing")
            places[is_missing] = _MISSING_AT
        if condition.missing:
            self._allow(_MISSING_AT - _MISSING_WIDTH / 2, _MISSING_AT + _MISSING_WIDTH / 2)
        if np.isnan(own):
            self._mark(_MISSING_AT)
        tallest = np.unique(places[~np.isnan(places)], return_counts=True)[1].max(initial=1)
        for rows, colour, alpha in ((places, GREY, 0.5), (places[self._covered], BLUE, 1.0)):
            middles, counts = np.unique(rows[~np.isnan(rows)], return_counts=True)
            widths = np.where(middles == _MISSING_AT, 0.7 * _MISSING_WIDTH, width)
            self._ax.bar(middles, _HEIGHT * np.sqrt(counts / tallest), widths, self._floor, color=colour, alpha=alpha)
        self._ax.plot([0, 1], [self._floor] * 2, color=GREY, linewidth=0.6)

    def _numbers(self, condition: Condition, own: float) -> tuple[Array, float]:
        """Where each row's bar stands, and the width of a bar."""
        values = np.append(self._codes, own)
        values = values[np.isfinite(values)]
        if not len(values):
            return np.full(len(self._codes), np.nan), 0.0
        low, high = values.min(), values.max()
        has_few_steps = (values == np.floor(values)).all() and high - low < 2 * _N_BINS
        n_bins = int(high - low) + 1 if has_few_steps or low == high else _N_BINS
        start, span = (low - 0.5, n_bins) if has_few_steps or low == high else (low, high - low)
        if isinstance(condition, Real | Integer):
            first, last = condition.low, condition.high
            ends = (np.ceil(first) - 0.5, np.floor(last) + 0.5) if has_few_steps else (first, last)
            self._allow(*np.clip((np.array(ends) - start) / span, 0, 1))
        if not np.isnan(own):
            self._mark((own - start) / span)
        self._label(0, short(low), "left")
        self._label(1, short(high), "right")
        bins = np.clip(np.floor((self._codes - start) / span * n_bins), 0, n_bins - 1)
        return (bins + 0.5) / n_bins, 0.9 / n_bins

    def _categories(self, column: Column, condition: Condition, own: float) -> tuple[Array, float]:
        """The same for the instance's category and the commonest others."""
        codes = np.append(self._codes, own)
        values, counts = np.unique(codes[~np.isnan(codes)], return_counts=True)
        values = np.sort(values[np.lexsort((-counts, values != own))[:_MOST_CATEGORIES]])
        values = values[np.argsort(column.quantities(values), kind="stable")]
        places, width = np.full(len(self._codes), np.nan), 1 / max(1, len(values))
        for rank, (value, is_allowed) in enumerate(zip(values.tolist(), meets(condition, column, values), strict=True)):
            middle = (rank + 0.5) * width
            places[self._codes == value] = middle
            if is_allowed:
                self._allow(middle - width / 2, middle + width / 2)
            if value == own:
                self._mark(middle)
            if value == own or len(values) <= _MOST_LABELLED:
                name = column.value(value)
                if isinstance(name, float) and column.storage.is_narrow:
                    name = np.array(name, column.dtype)[()]  # 0.1, and not float32's 0.10000000149
                most = 64 // len(values) if len(values) <= _MOST_LABELLED else 24
                self._label(middle, literal(name if isinstance(name, str) else show(name), most))
        return places, 0.7 * width

    def _allow(self, left: float, right: float) -> None:
        self._ax.fill_between([left, right], self._floor, self._floor + _HEIGHT + 0.05, **_ALLOWED)  # type: ignore[arg-type]

    def _mark(self, place: float) -> None:
        self._ax.plot([place] * 2, [self._floor, self._floor + _HEIGHT + 0.05], color=ORANGE, linewidth=2)

    def _label(self, place: float, text: str, align: str = "center") -> None:
        self._ax.text(place, self._floor - 0.05, text, ha=align, va="top", fontsize="x-small", color="#555555")
