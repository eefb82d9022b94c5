"""Plots of an Attribution."""

from collections.abc import Iterable
from numbers import Real

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable

from formalxai.analysis.plots.bars import Bars, caption, scored_rows, whiskers
from formalxai.analysis.plots.style import BLUE, DIVERGING, GREY, ORANGE, axes, literal, short
from formalxai.attribution.printing import title
from formalxai.attribution.result import Attribution, numeric
from formalxai.data.schema import Feature, position_of, show
from formalxai.runtime.arrays import Array
from formalxai.runtime.errors import InputError, check_count, counted


def bar(result: Attribution, *, max_display: int = 12, ax: Axes | None = None) -> Axes:
    """One row's scores, the mean absolute scores of several rows, or the result of `explainer.importance`.

    Whiskers are the intervals, a score that is proven to be 0 is marked, and the bars are hatched if the time limit
    cut a row short.

    Parameters
    ----------
    result : Attribution
    max_display : int
        How many features to show.
    ax : Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> either = fx.TruthTable([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 1])
    >>> fx.plots.bar(fx.NuShapExplainer(either)([1, 0])).get_xlabel()
    'score (exact)'
    """
    rows = scored_rows(result)
    bars, single = Bars.of(rows), len(rows) == 1
    shown, rest = _largest(bars.values, max_display, bars.upper)
    labels = [_label(rows[0], j) if single else literal(result.feature_names[j]) for j in shown]
    ax, lines = axes(ax, lines=len(shown) + bool(len(rest))), np.arange(len(shown))
    colours = np.where(bars.values[shown] < 0, ORANGE, BLUE).tolist()
    ax.barh(lines, bars.values[shown], color=colours, hatch=bars.hatch, edgecolor="white", linewidth=0)
    bars.draw_intervals(ax, shown, lines)
    bars.mark_zeros(ax, shown, lines)
    if len(rest):
        ax.barh(len(shown), bars.values[rest].sum(), color=GREY, hatch=bars.hatch, edgecolor="white", linewidth=0)
        if bars.has_intervals:
            lower, upper = _ends_of_sum(bars, rest)
            whiskers(ax, lower, upper, np.array([len(shown)]))
        labels.append(_label_of_rest(bars, rest))
    ax.axvline(0, color="black", linewidth=0.8)
    ax.set_yticks(range(len(labels)), labels)
    ax.set_xlim(None if bars.lower.min() < 0 else 0, max(ax.get_xlim()[1], bars.room_for_marks(shown)))
    label = f"{_quantity(rows)} ({bars.certainty})"
    ax.set(xlabel=caption(label, rows, len(list(result)) - len(rows)), ylim=(len(labels) - 0.4, -0.6))
    ax.set_title(_heading(rows[0]) if single else title(result), loc="left")
    return ax


def waterfall(result: Attribution, *, max_display: int = 10, ax: Axes | None = None) -> Axes:
    """One row's scores as steps. A pairwise one leads from f(reference) to f(x), labelled with the differences.

    Parameters
    ----------
    result : Attribution
        Of one row. A whisker at the end of a step is the interval of that step's score.
    max_display : int
        How many features to show.
    ax : Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> scores = fx.PairwiseExplainer(lambda X: X.sum(axis=1), np.eye(4))(np.eye(4))
    >>> fx.plots.waterfall(scores[0]).get_xlabel()
    'prediction'
    """
    row = single_row(result)
    scores, base = row.values.astype(float), float(row.base_values)
    shown, rest = _largest(scores, max_display)
    bars = Bars.of([row])
    may_matter = (bars.lower != 0) | (bars.upper != 0)
    shown, rest = shown[may_matter[shown]], rest[may_matter[rest]]
    steps, labels = list(scores[shown]), [_label(row, j) for j in shown]
    lower, upper = bars.lower[shown], bars.upper[shown]
    if len(rest):
        steps, labels = [*steps, scores[rest].sum()], [*labels, _label_of_rest(bars, rest)]
        lower, upper = np.hstack([[lower, upper], _ends_of_sum(bars, rest)])
    ends, ax = base + np.cumsum([0, *steps]), axes(ax, lines=len(steps) + 2)
    ax.barh(
        range(1, len(steps) + 1),
        steps,
        left=ends[:-1],
        color=[BLUE if step > 0 else ORANGE for step in steps],
        height=0.7,
        hatch=bars.hatch,
        edgecolor="white",
        linewidth=0,
    )
    lower, upper = ends[:-1] + lower, ends[:-1] + upper
    if bars.has_intervals:
        whiskers(ax, lower, upper, np.arange(1, len(ends)))
    for line, step in enumerate(steps, 1):  # all on the right, clear of the features' labels
        place = max(ends[line - 1], upper[line - 1]), line
        ax.annotate(short(step, "+"), place, (3, 0), textcoords="offset points", va="center", fontsize="small")
    ax.vlines(ends, np.arange(len(ends)), np.arange(len(ends)) + 1, color=GREY, linewidth=0.8, zorder=0)
    ax.plot(ends[[0, -1]], [0, len(ends)], "o", color="black")
    first, last = ("f(reference)" if row.reference is not None else "baseline"), "f(x)"
    if row.output is None:
        first, last = "no feature", "all features"
    ax.set_yticks(range(len(ends) + 1), [f"{first} = {short(base)}", *labels, f"{last} = {short(ends[-1])}"])
    reach = np.concatenate([ends, lower, upper])
    span = np.ptp(reach) or abs(base) or 1
    ax.set_xlim(reach.min() - 0.05 * span, reach.max() + 0.25 * span)
    ax.ticklabel_format(axis="x", useOffset=False)
    ax.locator_params(axis="x", nbins=5)
    label = row.output or "value of the coalition"
    if not row.exact:
        label += f" ({bars.certainty})"
    ax.set(xlabel=caption(label, [row]), ylim=(len(ends) + 0.6, -0.6))
    ax.set_title(_heading(row), loc="left")
    return ax


def beeswarm(
    result: Attribution, features: Iterable[Feature] | None = None, *, max_display: int = 10, ax: Axes | None = None
) -> Axes:
    """Every row's scores, coloured by the feature's difference from the reference, or else by its value.

    Parameters
    ----------
    result : Attribution
    features : iterable of str or int, optional
        Those to show. By default, those with the largest scores.
    max_display : int
        How many features to show.
    ax : Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> scores = fx.PairwiseExplainer(lambda X: X.sum(axis=1), np.eye(4))(np.eye(4))
    >>> [label.get_text() for label in fx.plots.beeswarm(scores, ["x2"]).get_yticklabels()]
    ['x2']
    """
    scored = scored_rows(result)
    scores = np.atleast_2d(result.values).astype(float)
    if features is None:
        shown = _largest(np.nanmean(np.abs(scores), axis=0), max_display)[0].tolist()
    else:
        shown = [
            position_of(feature, result.feature_names)
            for feature in ([features] if isinstance(features, str) else features)
        ]
    values = np.full(scores.shape, np.nan) if result.data is None else np.atleast_2d(numeric(result.data))
    ax = axes(ax, lines=1.4 * len(shown) + 1)
    for line, j in enumerate(shown):
        rows, own = np.flatnonzero(~np.isnan(scores[:, j])), values[:, j]
        if result.reference is not None:
            own = own - np.atleast_2d(numeric(result.reference))[:, j]
        shades = _shades(own[rows], centred=result.reference is not None)
        colours = DIVERGING.with_extremes(bad="#555555")(shades)
        ax.scatter(
            scores[rows, j],
            line + _swarm(scores[rows, j], np.nanmax(np.abs(scores[:, shown]))),
            s=9,
            c=colours,
            linewidths=0,
        )
    ax.axvline(0, color=GREY, linewidth=0.8, zorder=0)
    ax.set_yticks(range(len(shown)), [literal(result.feature_names[j]) for j in shown])
    ax.set(xlabel=caption("score", scored, len(scores) - len(scored)), ylim=(len(shown) - 0.4, -0.6))
    ax.locator_params(axis="x", nbins=5)
    ax.set_title(title(result), loc="left")
    key = ax.figure.colorbar(ScalarMappable(cmap=DIVERGING), ax=ax, aspect=30)
    key.set_ticks([0, 0.5, 1], labels=["low", "", "high"] if result.reference is None else ["lower", "same", "higher"])
    key.set_label("feature value" if result.reference is None else "against the reference")
    return ax


def pixels(result: Attribution, shape: tuple[int, int], *, ax: Axes | None = None) -> Axes:
    """One row's scores as an image, with the outline of the row itself.

    Parameters
    ----------
    result : Attribution
        Of one row.
    shape : (int, int)
        The image's height and width.
    ax : Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> scores = fx.PairwiseExplainer(lambda X: X.sum(axis=1), np.eye(4))(np.eye(4))
    >>> fx.plots.pixels(scores[0], (2, 2)).images[0].get_size()
    (2, 2)
    """
    row = single_row(result)
    if np.prod(shape) != len(row.values):
        raise InputError(f"An image of shape {shape} does not have {len(row.values)} pixels.")
    scores, ax = row.values.astype(float).reshape(shape), axes(ax)
    top = np.abs(scores).max() or 1
    image = ax.imshow(scores, cmap="RdBu", vmin=-top, vmax=top)
    if row.data is not None and min(shape) > 1 and np.ptp(picture := numeric(row.data).reshape(shape)) > 0:
        ax.contour(picture, [picture.min() + np.ptp(picture) / 2], colors="black", linewidths=0.6)
    ax.figure.colorbar(image, ax=ax, shrink=0.8, label=caption("score", [row]))
    ax.set_axis_off()
    ax.set_title(_heading(row), loc="left")
    return ax


def single_row(result: Attribution) -> Attribution:
    rows = scored_rows(result)
    if result.values.ndim == 2 and len(result) > 1:
        raise InputError(f"This plot shows one row, and the result has {len(result)}. Pass result[0].")
    return rows[0]


def _largest(scores: Array, count: int, upper: Array | None = None) -> tuple[Array, Array]:
    """The features to show, and the others. Among equal scores, those that may be larger come first."""
    check_count("max_display", count)
    order = np.lexsort((-(scores if upper is None else upper), -np.abs(scores)))
    return order[:count], order[count:]


def _ends_of_sum(bars: Bars, features: Array) -> Array:
    """The sums of the intervals' ends, as a column. nuSHAP scores sum to 1 at most."""
    most = 1 if bars.rows[0].game == "sufficiency" else np.inf
    return np.array([[bars.lower[features].sum()], [min(bars.upper[features].sum(), most)]])


def _label_of_rest(bars: Bars, features: Array) -> str:
    label = counted(len(features), "other feature")
    if zeros := np.count_nonzero(bars.zeros[features] == len(bars.rows)):
        label += f"\n({zeros} proven 0)" if bars.rows[0].scope == "model" else f"\n({zeros} are 0 on the sample)"
    return label


def _quantity(rows: list[Attribution]) -> str:
    if len(rows) > 1:
        return f"mean |score| over {len(rows):,} rows"
    return "score" if rows[0].n_rows is None else f"mean score over {counted(rows[0].n_rows, 'row')}"


def _heading(row: Attribution) -> str:
    kind = "prediction" if row.output is None else "class"
    return title(row) + ("" if row.target is None else f", {kind} {_value(row.target)}")


def _label(row: Attribution, j: int) -> str:
    name = literal(row.feature_names[j])
    if row.data is None:
        return name
    if row.reference is None:
        return f"{name} = {_value(row.data[j])}"
    own, other = row.data[j], row.reference[j]
    if all(isinstance(value, Real) and not isinstance(value, bool) and value == value for value in (own, other)):
        return f"{name} {short(own - other, '+')}" if own != other else f"{name} the same"
    return f"{name}: {_value(other)} → {_value(own)}"


def _value(value: object) -> str:
    return (
        short(float(value)) if isinstance(value, float | np.floating) and value == value else literal(show(value), 24)
    )


def _shades(values: Array, *, centred: bool) -> Array:
    """From 0 to 1, robust to outliers. Differences keep 0 at one half."""
    known = values[~np.isnan(values)]
    if not len(known):
        return values
    if centred:
        reach = np.percentile(np.abs(known[known != 0]), 80) if known.any() else 1
        return np.asarray(np.clip(0.5 + values / (2 * reach), 0, 1))
    low, high = np.percentile(known, [5, 95])
    low, high = (low, high) if low < high else (known.min(), known.max())
    return np.asarray(np.clip((values - low) / (high - low or 1), 0, 1))


def _swarm(scores: Array, reach: float) -> Array:
    """Offsets that stack points of about the same score, alternately above and below their line."""
    bins = np.round(scores / (reach or 1) * 60)
    order = np.argsort(bins, kind="stable")
    layer = np.empty(len(scores))
    layer[order] = np.arange(len(scores)) - np.searchsorted(bins[order], bins[order])
    offsets = np.ceil(layer / 2) * (-1) ** layer
    return np.asarray(0.4 * offsets / max(6, np.abs(offsets).max()))
