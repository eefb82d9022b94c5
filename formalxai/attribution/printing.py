"""Scores as people read them: as text, and as the findings of a report or a notebook."""

from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np

from formalxai.attribution.ties import tie_groups
from formalxai.data.decimals import readable, with_commas
from formalxai.data.schema import printable, show
from formalxai.display.parts import Bar, Finding, Names, Standing, Tabular
from formalxai.runtime.errors import counted

Scores: TypeAlias = Any  # an Attribution, which is defined on top of this

SAMPLE_CAVEAT = (
    "Zeros, exactness and intervals are about the sample, and prove nothing of the model: a feature that it never "
    "reads can score, and one that matters can get 0."
)
_TITLES = {
    "sufficiency": "nuSHAP",
    "expectation": "Theoretical SHAP",
    "pairwise": "Pairwise Shapley",
    "shap": "SHAP",
    "shapley": "Shapley values",
    "deegan-packel": "Deegan-Packel index",
    "holler-packel": "Holler-Packel index",
    "banzhaf": "Banzhaf index",
    "ffa": "Formal feature attribution",
}
_MEANINGS = {
    "sufficiency": "Each score is a feature's share in guaranteeing the prediction.",
    "pairwise": "Each score is what a feature adds to the difference between the row and its reference.",
}


def title(result: Scores) -> str:
    name = _TITLES.get(result.game, f"Shapley values with {result.game} removal")
    return name + {"sample": " on a sample", "model": " on the model"}.get(result.scope or "", "")


def render(result: Scores, *, rows: int, features: int) -> str:
    """The first rows as text, each with its largest scores."""
    blocks = [title(result)]
    for index, row in enumerate(result if result.values.ndim == 1 else result[:rows]):
        facts = list(_facts(row))
        if result.values.ndim == 2:
            facts.insert(0, f"row {_name_of_row(row.row_label, index)}")
        blocks.append("\n".join(["; ".join(facts), *_lines(row, features)]))
    if result.values.ndim == 2 and len(result) > rows:
        blocks.append(f"... and {len(result) - rows} more rows")
    if result.scope == "sample":
        blocks.append(SAMPLE_CAVEAT)
    return "\n\n".join(blocks)


def _name_of_row(label: Any, position: int) -> str:
    return str(position) if label is None else printable(str(label))


def _facts(row: Scores, shown: Callable[[Any], str] = show) -> Iterator[str]:
    if row.n_rows is not None:
        yield f"mean of {counted(row.n_rows, 'row')}"
    if row.target is not None:
        yield f"{'prediction' if row.output is None else 'class'} {shown(row.target)}"
    if np.isnan(row.values.astype(float)).all():
        yield "not scored"
        return
    if row.output is not None:
        yield f"{row.output} {_number(row.base_values + row.values.sum())}, from {_number(row.base_values)}"
    if row.reference_index is not None and row.distance is not None:
        yield f"reference row {_name_of_row(row.reference_label, row.reference_index)} at distance {row.distance:.3g}"
    if row.exact or row.alpha is None:
        yield "exact" if row.exact else row.method
    else:
        kind = "asymptotic " if row.method in ("cgt", "kernel") else ""
        if row.joint:
            kind += "joint "
        unit = "predictions" if row.output is not None else "coalitions" if row.method == "kernel" else "permutations"
        yield f"{row.work:,} {unit}, {kind}{100 * (1 - row.alpha):g}% intervals"


def _lines(row: Scores, most: int) -> list[str]:
    lines = [f"  Note: {row.note}"] if row.note else []
    sizes = np.abs(row.values.astype(float))
    if np.isnan(sizes).all():
        return lines
    order = [j for tie in tie_groups(sizes) for j in tie]
    columns = [["feature", *(printable(row.feature_names[j]) for j in order[:most])]]
    for name, array in (("value", row.data), ("reference", row.reference)):
        if array is not None:
            columns.append([name, *(printable(show(array[j])) for j in order[:most])])
    columns.append(["score", *(_number(row.values[j]) for j in order[:most])])
    if not row.exact and row.alpha is not None:
        columns.append(["interval", *(f"{_number(row.lower[j])} to {_number(row.upper[j])}" for j in order[:most])])
    padded = [_padded(columns[0], str.ljust), *(_padded(cells, str.rjust) for cells in columns[1:])]
    lines += ["  " + "  ".join(cells) for cells in zip(*padded, strict=True)]
    if rest := order[most:]:
        lines.append(f"  ... and {len(rest)} more features, together {_number(row.values[rest].sum())}")
    return lines


def _padded(cells: list[str], justify: Callable[[str, int], str]) -> list[str]:
    width = max(map(len, cells))
    return [justify(cell, width) for cell in cells]


def _number(value: Any) -> str:
    if isinstance(value, Fraction) or value == 0:
        return str(value or 0)
    decimals = 0 if abs(value) >= 1000 else 2 if abs(value) >= 10 else 4
    return f"{value:,.{decimals}f}" if abs(value) >= 1e-4 else f"{value:.1e}"


def findings(result: Scores, names: Names, *, rows: int, features: int) -> list[Finding]:
    """The first rows, each with its largest scores as bars."""
    if result.values.ndim == 1:
        return [_finding(result, title(result), names, features)]
    headings = (f"{title(result)}, row {_name_of_row(row.row_label, k)}" for k, row in enumerate(result[:rows]))
    found = [_finding(row, heading, names, features) for row, heading in zip(result[:rows], headings, strict=True)]
    return found + [Finding(None, f"... and {counted(len(result) - rows, 'more row')}.")] * (len(result) > rows)


def _finding(row: Scores, heading: str, names: Names, most: int) -> Finding:
    facts, notes = f"{heading}: {'; '.join(_facts(row, readable))}.", [row.note] * bool(row.note)
    if np.isnan(row.values.astype(float)).all():
        return Finding(Standing.OPEN, facts, small_print=notes)
    if row.scope == "sample":
        standing, notes = Standing.SEEN, [*notes, SAMPLE_CAVEAT]
    elif row.exact:
        standing = Standing.PROVEN if row.scope == "model" and row.game == "sufficiency" else Standing.EXACT
    else:
        standing = Standing.SEEN if row.alpha is None else Standing.LIKELY
    text, small_print = (_MEANINGS[row.game], [facts, *notes]) if row.game in _MEANINGS else (facts, notes)
    return Finding(standing, text, grid=_grid(row, names, most), small_print=small_print)


def _grid(row: Scores, names: Names, most: int) -> Tabular:
    scores, lower, upper = (array.astype(float) for array in (row.values, row.lower, row.upper))
    order = [j for tie in tie_groups(np.abs(scores)) for j in tie]
    shown, rest = order[:most], order[most:]
    ends = np.nan_to_num([np.zeros(len(scores)), scores, lower, upper], posinf=0, neginf=0)[:, shown]
    bars = [Bar(*own) for own in ((ends - ends.min()) / (np.ptp(ends) or 1)).T.tolist()]
    values = {name: array for name, array in (("value", row.data), ("reference", row.reference)) if array is not None}
    lines: list[list[str | Bar]] = [
        [
            names(row.feature_names[j]),
            *(value_for_readers(own[j]) for own in values.values()),
            _number(row.values[j]),
            bar,
        ]
        for j, bar in zip(shown, bars, strict=True)
    ]
    if rest:
        lines.append([counted(len(rest), "more feature"), *[""] * len(values), _number(row.values[rest].sum()), ""])
    has_intervals = bool((lower < upper).any())
    return Tabular(["feature", *values, "score", "with its interval" * has_intervals], lines, [1 + len(values)])


def value_for_readers(value: Any) -> str:
    """In a cell of its own, a text needs no quotes."""
    return value if isinstance(value, str) and value.strip() else with_commas(show(value))
