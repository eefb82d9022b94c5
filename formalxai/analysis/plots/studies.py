"""Plots of comparisons and diagnostics."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from formalxai.analysis.comparison import Comparison, name_of_shap
from formalxai.analysis.plots.bars import Bars, caption, has_scores
from formalxai.analysis.plots.style import BLUE, GREY, ORANGE, axes, literal, short
from formalxai.analysis.summary import check_named, mean_of
from formalxai.attribution.printing import title
from formalxai.attribution.result import Attribution
from formalxai.runtime.errors import InputError, check_count, counted

_ALPHA = 0.05


def overlap(comparison: Comparison | Mapping[Any, Comparison], *, ax: Axes | None = None) -> Axes:
    """How RBO is spread over the rows, against SHAP and against |SHAP|.

    Parameters
    ----------
    comparison : Comparison, or its `to_frame()`; or several, as `fx.summarize` takes them
        One gets a histogram. Several get a line each, with a dot for each row, and the mean with its 95% interval.
    ax : Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> either = fx.TruthTable([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 1])
    >>> rows = [[0, 0], [1, 0], [1, 1]]
    >>> found = fx.compare(either, None, rows, shap_explainer=np.ones((3, 2)), scope="model")
    >>> fx.plots.overlap(found).get_xlabel()
    'RBO of nuSHAP'
    """
    if isinstance(comparison, list | tuple):
        comparison = dict(enumerate(comparison, 1))
    if isinstance(comparison, Mapping):
        return _overlaps(comparison, ax)
    ax = axes(ax)
    samples = [values[~np.isnan(values)] for values in (comparison.rbo, comparison.rbo_abs)]
    ax.hist(samples, np.linspace(0, 1, 11).tolist(), color=[BLUE, ORANGE], label=["with SHAP", "with |SHAP|"])
    ax.axvline(np.nanmax(comparison.rbo_ceiling), color=GREY, linestyle="--", label="identical rankings")
    label = "RBO of nuSHAP"
    if isinstance(comparison, Comparison):
        rows = [row for row, overlap in zip(comparison.nushap, comparison.rbo, strict=True) if not np.isnan(overlap)]
        label = caption(label, rows, len(comparison.rbo) - len(rows))
    ax.set(xlabel=label, ylabel="rows")
    ax.locator_params(axis="y", integer=True)
    ax.legend(frameon=False, fontsize="small")
    return ax


def _overlaps(comparisons: Mapping[Any, Comparison], ax: Axes | None) -> Axes:
    check_named(comparisons, "overlap")
    ax = axes(ax, lines=1 + 1.3 * len(comparisons))
    for line, found in enumerate(comparisons.values()):
        for shift, values, colour, label in (
            (-0.18, found.rbo, BLUE, "with SHAP"),
            (0.18, found.rbo_abs, ORANGE, "with |SHAP|"),
        ):
            mean, lower, upper = mean_of(values, _ALPHA)
            ax.plot(values, np.full(len(values), line + shift), ".", color=colour, alpha=0.25, markeredgewidth=0)
            reach, named = [[mean - lower], [upper - mean]], label * (line == 0)
            ax.errorbar(mean, line + shift, xerr=reach, fmt="o", color=colour, markersize=5, capsize=2, label=named)
        named = "identical rankings" * (line == 0)
        ax.vlines(np.fmax.reduce(found.rbo_ceiling), line - 0.5, line + 0.5, color=GREY, linestyle=":", label=named)
    names = [", ".join(map(str, key)) if isinstance(key, tuple) else key for key in comparisons]
    rows = [pair for found in comparisons.values() for pair in zip(found.nushap, found.rbo, strict=True)]
    shown = [row for row, value in rows if not np.isnan(value)]
    ax.set_yticks(range(len(names)), list(map(literal, names)))
    label = caption("RBO of nuSHAP: each row, and the mean with its 95% interval", shown, len(rows) - len(shown))
    ax.set(xlabel=label, xlim=(-0.02, 1.02), ylim=(len(names) - 0.5, -0.5))
    ax.tick_params(left=False)
    ax.legend(frameon=False, fontsize="small", ncols=3, loc="lower right", bbox_to_anchor=(1, 1))
    return ax


def side_by_side(comparison: Comparison, row: int = 0, *, max_display: int = 12, ax: Axes | None = None) -> Axes:
    """One row's nuSHAP and |SHAP| scores, each as a share of its total, with nuSHAP's intervals and certain zeros.

    Parameters
    ----------
    comparison : Comparison
    row : int
        The row's position.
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
    >>> rows = [[0, 0], [1, 0], [1, 1]]
    >>> found = fx.compare(either, None, rows, shap_explainer=np.ones((3, 2)), scope="model")
    >>> fx.plots.side_by_side(found, 1).texts[0].get_text()
    'proven 0'
    """
    if not isinstance(row, Integral) or not -len(_checked(comparison).rbo) <= row < len(comparison.rbo):
        raise InputError(f"row is a position from 0 to {len(comparison.rbo) - 1}, not {row!r}.")
    ax = _paired_bars(comparison.nushap[[row]], comparison.shap[[row]], max_display, ax)
    label = comparison.nushap[row].row_label
    ax.set_title(f"Row {literal(row if label is None else label)}", loc="left")
    return ax


def global_side_by_side(comparison: Comparison, *, max_display: int = 12, ax: Axes | None = None) -> Axes:
    """Global SHAP beside global nuSHAP: the mean absolute scores of all rows, each as a share of its total.

    Beside a feature stands the number of rows in which its nuSHAP score is certain to be 0. That is a proof of
    irrelevance on the model, and on a sample it is labelled as being about the sample.

    Parameters
    ----------
    comparison : Comparison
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
    >>> rows = [[0, 0], [1, 0], [1, 1]]
    >>> found = fx.compare(either, None, rows, shap_explainer=np.ones((3, 2)), scope="model")
    >>> fx.plots.global_side_by_side(found).get_title("left")
    'Global importance over 3 rows'
    """
    ax = _paired_bars(_checked(comparison).nushap, comparison.shap, max_display, ax)
    ax.set_title(f"Global importance over {counted(int(np.isfinite(comparison.rbo).sum()), 'row')}", loc="left")
    return ax


def _checked(comparison: Comparison) -> Comparison:
    if not isinstance(comparison, Comparison):
        raise InputError(f"This plot takes the result of fx.compare, not {type(comparison).__name__}.")
    return comparison


def _paired_bars(nushap: Attribution, shap: Attribution, max_display: int, ax: Axes | None) -> Axes:
    check_count("max_display", max_display)
    scored = np.array([has_scores(ours) and has_scores(theirs) for ours, theirs in zip(nushap, shap, strict=True)])
    if not scored.any():
        raise InputError("No row has both scores, so there is nothing to plot. The comparison's notes say why.")
    ours, sizes = Bars.of(list(nushap[scored])), np.abs(shap.values[scored]).mean(axis=0)
    theirs = sizes / (sizes.sum() or 1)
    shown = np.argsort(-np.maximum(ours.values, theirs), kind="stable")[:max_display]
    ax, lines = axes(ax, lines=1.3 * len(shown) + 1), np.arange(len(shown))
    look: dict[str, Any] = {"edgecolor": "white", "linewidth": 0}
    ax.barh(lines - 0.2, ours.values[shown], 0.4, color=BLUE, hatch=ours.hatch, label=title(nushap), **look)
    ax.barh(lines + 0.2, theirs[shown], 0.4, color=ORANGE, label=f"|{name_of_shap(shap)}|", **look)
    ours.draw_intervals(ax, shown, lines - 0.2)
    ours.mark_zeros(ax, shown, lines - 0.2)
    ax.set_yticks(lines, [literal(nushap.feature_names[j]) for j in shown])
    ax.set_xlim(0, max(ax.get_xlim()[1], ours.room_for_marks(shown)))
    label = f"share of the total score (nuSHAP: {ours.certainty})"
    if hidden := len(theirs) - len(shown):
        label += f"\nNot shown: {counted(hidden, 'smaller feature')}."
    ax.set(xlabel=caption(label, ours.rows, int((~scored).sum())), ylim=(len(shown) - 0.4, -0.6))
    ax.legend(loc="lower right", fontsize="small", framealpha=1, edgecolor="white")
    return ax


def distribution(samples: Mapping[str, Any], *, ax: Axes | None = None) -> Axes:
    """The density of each sample, such as each method's normalized values. The axis leaves out far tails.

    Parameters
    ----------
    samples : mapping
        From names to numbers.
    ax : Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> fx.plots.distribution({"pairwise": [1, 2, 2, 3]}).get_ylabel()
    'density'
    """
    arrays = [np.asarray(values, float) for values in samples.values()]
    if not arrays or not all(len(array) and np.isfinite(array).all() for array in arrays):
        raise InputError("Every sample needs some values, all finite.")
    limits = np.median([np.percentile(array, [2, 98]) for array in arrays], axis=0)
    middles = np.ravel([np.percentile(array, [25, 75]) for array in arrays])
    edges, ax = np.histogram_bin_edges([*limits, *middles], 40), axes(ax)
    lines = [
        ax.stairs(np.histogram(array, edges)[0] / len(array) / np.diff(edges), edges, linewidth=1.5) for array in arrays
    ]
    ax.legend(lines, [literal(name) for name in samples], frameon=False)
    ax.set(xlabel="score per unit of the feature", ylabel="density")
    return ax


def heatmap(frame: Any, *, ax: Axes | None = None) -> Axes:
    """A data frame of ratios or correlations, with each value written in its cell.

    Parameters
    ----------
    frame : pandas.DataFrame
        With numbers from −1 to 1.
    ax : Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> fx.plots.heatmap(pd.DataFrame({"pairwise": [0.5]})).texts[0].get_text()
    '0.50'
    """
    values, ax = frame.to_numpy(float), axes(ax, lines=len(frame))
    image = ax.imshow(values, cmap="RdBu", vmin=-1, vmax=1, aspect="auto")
    for (line, column), value in np.ndenumerate(values):
        if value == value:
            colour = "white" if abs(value) > 0.6 else "black"
            ax.text(column, line, f"{value:.2f}", ha="center", va="center", color=colour, fontsize="x-small")
    ax.set_xticks(range(values.shape[1]), [literal(name) for name in frame.columns], fontsize="small")
    ax.set_yticks(range(len(values)), [literal(name) for name in frame.index])
    ax.set_xlabel(literal(frame.columns.name or ""))
    ax.figure.colorbar(image, ax=ax, aspect=30).ax.set_ylim(-float((values < 0).any()), 1)
    return ax


def split_violin(changes: Any, *, ax: Axes | None = None) -> Axes:
    """A perturbation test: at each step, the change in the output on the left, and in the score on the right.

    Parameters
    ----------
    changes : pandas.DataFrame
        What `fx.diagnostics.perturbation_test` gives.
    ax : Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> changes = pd.DataFrame({"step": 1, "output_change": [1, 2], "score_change": [1, 3]})
    >>> fx.plots.split_violin(changes).get_ylabel()
    'change'
    """
    ax, groups = axes(ax), list(changes.groupby("step"))
    sides: list[tuple[str, Any, str]] = [("output_change", "low", BLUE), ("score_change", "high", ORANGE)]
    for column, side, colour in sides:
        parts = ax.violinplot(
            [part[column].to_numpy() for _, part in groups],
            range(len(groups)),
            widths=0.9,
            side=side,
            showextrema=False,
            showmedians=True,
        )
        parts["cmedians"].set(color="black", linewidth=1)
        for body in parts["bodies"]:  # type: ignore[attr-defined]
            body.set(facecolor=colour, alpha=0.85)
    ax.set_xticks(range(len(groups)), [short(step, "+") for step, _ in groups])
    ax.set(xlabel="step of the feature", ylabel="change")
    ax.legend([Patch(color=BLUE), Patch(color=ORANGE)], ["output", "the feature's score"], frameon=False)
    return ax
