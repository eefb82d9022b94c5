"""The result of every scoring method."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from fractions import Fraction
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from formalxai.core import storage
from formalxai.core.errors import FormalXAIWarning, InputError, listing, require
from formalxai.core.files import PathLike
from formalxai.core.schema import Array, object_array, plain, position_of, printable, show

if TYPE_CHECKING:
    import pandas as pd

SAMPLE_CAVEAT = "Zeros, exactness and intervals are about the sample: a feature that the model never reads can score."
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
_BY_FEATURE = ("values", "lower", "upper", "data", "reference")
_BY_ROW = ("base_values", "exact", "method", "target", "work", "note", "reference_index", "distance")
_TIE = 1e-12


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Attribution:
    """Scores for one row, with shape (d,), or for several, with shape (n, d), and how far they can be trusted.

    The first fields have the names that `shap.Explanation` gives them. Those from `base_values` to `distance` have one
    entry for each row. A row that could not be scored holds NaN, and its `note` says why.

    Attributes
    ----------
    values, lower, upper : array
        The scores and the ends of their intervals.
    data, reference : array or None
        The rows, and those that pairwise scores compare them with.
    base_values
        The value of the empty coalition.
    exact, method, work
        Whether the scores are exact, how they were computed, and the permutations, predictions or nodes that it took.
    target, note
        The class or the prediction that is explained, and any warning about the row.
    reference_index, distance
        The reference's position in the data, and how far it is from the row.
    feature_names : list of str
    game, scope, output : str
        The game that was scored, whether on the model or on a sample, and the number that it explains.
    epsilon, alpha, joint, seed
        A score is within `epsilon` of the truth except with chance `alpha`; with `joint`, all of them at once.
    n_rows : int or None
        How many rows the scores are the mean of, in the result of `explainer.importance`.

    Examples
    --------
    >>> rows = np.array([[1.0, 5.0], [3.0, 4.0]])
    >>> scores = fx.PairwiseExplainer(lambda X: X.sum(axis=1), rows)(rows)
    >>> scores[1].values.round(6).tolist(), scores[1].ranking()
    ([2.0, -1.0], ['x0', 'x1'])
    """

    values: Array
    lower: Array
    upper: Array
    data: Array | None = None
    reference: Array | None = None  # the row that a pairwise score compares with

    base_values: Any = 0.0  # the value of the empty coalition
    exact: Any = False
    method: Any = ""
    target: Any = None  # the class or the prediction that is explained
    work: Any = 0  # permutations drawn, coalitions or rows evaluated, or nodes of the exact circuit
    note: Any = ""
    reference_index: Any = None  # the reference's position in the data
    distance: Any = None  # from the row to its reference

    feature_names: Sequence[str]
    game: str
    scope: str | None = None
    output: str | None = None
    epsilon: float | None = None
    alpha: float | None = None
    joint: bool = False  # the intervals hold for all features at once
    seed: int | None = None
    n_rows: int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "feature_names", list(self.feature_names))
        for name in (*_BY_FEATURE, *_BY_ROW):
            if isinstance(array := getattr(self, name), np.ndarray):
                view = array.view()
                view.flags.writeable = False
                object.__setattr__(self, name, view)

    def __len__(self) -> int:
        return len(self.values)

    def __iter__(self) -> Iterator["Attribution"]:
        return iter([self] if self.values.ndim == 1 else [self[row] for row in range(len(self))])

    def __getitem__(self, rows: Any) -> "Attribution":
        """Rows by position, slice or mask; `result[rows, feature]` keeps one feature as well."""
        if self.values.ndim == 1 or isinstance(rows, str):
            raise InputError("Only a result for several rows can be indexed, and by row. Use .values or .to_frame().")
        if isinstance(rows, tuple):
            part, j = self[rows[0]], position_of(rows[1], self.feature_names)
            kept: Any = {n: a[..., j : j + 1] for n in _BY_FEATURE if (a := getattr(part, n)) is not None}
            return replace(part, feature_names=[self.feature_names[j]], **kept)
        names = (*_BY_FEATURE, *_BY_ROW)
        return replace(self, **{n: plain(a[rows]) for n in names if (a := getattr(self, n)) is not None})

    def ranking(self, *, absolute: bool = False) -> Any:
        """Feature names from the highest score down, tied ones in column order; a list of those for several rows."""
        if self.values.ndim == 2:
            return [row.ranking(absolute=absolute) for row in self]
        scores = np.abs(self.values.astype(float)) if absolute else self.values.astype(float)
        return [self.feature_names[j] for tie in tie_groups(scores) for j in tie]

    def to_frame(self) -> "pd.DataFrame":
        """A line for each row and feature, with its value, score and interval."""
        import pandas as pd

        count, width = np.atleast_2d(self.values).shape
        columns: dict[str, Any] = {"row": np.repeat(np.arange(count), width)} if self.values.ndim == 2 else {}
        columns["feature"] = np.tile(object_array(self.feature_names), count)
        parts = {"value": self.data, "reference": self.reference, "score": self.values}
        for name, array in (parts | {"lower": self.lower, "upper": self.upper}).items():
            if array is not None:
                columns[name] = array.ravel()
        return pd.DataFrame(columns)

    def to_shap(self) -> Any:
        """The scores as a `shap.Explanation`, for shap's plots."""
        return require("shap", "shap").Explanation(
            self.values.astype(float),
            np.array(self.base_values, float) if self.values.ndim == 2 else float(self.base_values),
            None if self.data is None else self.data.copy(),
            feature_names=list(self.feature_names),
            lower_bounds=self.lower.astype(float),
            upper_bounds=self.upper.astype(float),
        )

    def save(self, path: PathLike) -> None:
        """Write JSON that `load` reads in this release and every later one."""
        storage.save(vars(self), path)

    @classmethod
    def load(cls, path: PathLike) -> "Attribution":
        """Read a result that `save` wrote, in this release or an earlier one.

        Parameters
        ----------
        path : str or path
            The JSON file.

        Returns
        -------
        Attribution
            The result as it was saved. A damaged file raises `InputError`, which names the flaw.

        Examples
        --------
        >>> import pathlib, tempfile
        >>> scores = fx.PairwiseExplainer(lambda X: X.sum(axis=1), np.eye(2))(np.eye(2))
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     scores.save(pathlib.Path(folder, "scores.json"))
        ...     fx.Attribution.load(pathlib.Path(folder, "scores.json")).feature_names
        ['x0', 'x1']
        """
        stored = storage.load(path)
        if unknown := sorted(stored.keys() - {field.name for field in fields(cls)}):
            raise InputError(f"{path} is damaged, or from a later release: it has the fields {listing(unknown)}.")
        return cls(**stored)

    def __repr__(self) -> str:
        return render(self, rows=5, features=12)


def tie_groups(scores: Array, lower: Array | None = None, upper: Array | None = None) -> list[list[int]]:
    """Features from the highest score down, in groups that cannot be told apart.

    A feature ties with its group's best if they differ by rounding alone, or if their intervals each hold the other's
    score. Comparing with the best, not with the neighbour, keeps a long slope from becoming one tie.
    """
    noise = _TIE * np.abs(np.nan_to_num(scores)).max(initial=0)
    groups: list[list[int]] = []
    for j in np.argsort(-scores, kind="stable").tolist():
        best = groups[-1][0] if groups else j
        close = lower is not None and upper is not None and lower[best] <= scores[j] and scores[best] <= upper[j]
        if groups and (close or scores[best] - scores[j] <= noise):
            groups[-1].append(j)
        else:
            groups.append([j])
    return [sorted(group) for group in groups]


def numeric(values: Array) -> Array:
    """A result's `data` or `reference` as floats, with NaN for whatever is not a number."""
    if values.dtype != object:
        return values.astype(float)
    return np.array([value if isinstance(value, Real) else np.nan for value in values.flat], float).reshape(
        values.shape
    )


def stack(rows: Sequence[Attribution]) -> Attribution:
    """Results for single rows as one result."""
    stacked: dict[str, Any] = {}
    for name in (*_BY_FEATURE, *_BY_ROW):
        parts = [getattr(row, name) for row in rows]
        if all(part is None for part in parts):
            continue
        if name in _BY_FEATURE:
            stacked[name] = np.stack(parts)
        else:
            stacked[name] = object_array(parts) if name in ("method", "target", "note") else np.array(parts)
    return replace(rows[0], **stacked)


def warn_of_notes(result: Attribution) -> Attribution:
    """Warn once of each distinct note. Notes travel in the result, since a worker's warnings would be lost."""
    rows_of: dict[str, list[int]] = {}
    for row, note in enumerate([result.note] if result.values.ndim == 1 else result.note):
        if note:
            rows_of.setdefault(note, []).append(row)
    for note, rows in rows_of.items():
        noun = "Row" if len(rows) == 1 else "Rows"
        where = "" if result.values.ndim == 1 else f"{noun} {listing(rows)}: "
        warnings.warn(where + note, FormalXAIWarning, stacklevel=3)
    return result


def title(result: Attribution) -> str:
    name = _TITLES.get(result.game, f"Shapley values with {result.game} removal")
    return name + {"sample": " on a sample", "model": " on the model"}.get(result.scope or "", "")


def render(result: Attribution, *, rows: int, features: int, labels: Sequence[Any] | None = None) -> str:
    """The first rows as text, each with its largest scores."""
    blocks = [title(result)]
    for index, row in enumerate(result if result.values.ndim == 1 else result[:rows]):
        where = [f"row {index if labels is None else labels[index]}"] if result.values.ndim == 2 else []
        blocks.append("\n".join(["; ".join([*where, *_facts(row)]), *_lines(row, features)]))
    if result.values.ndim == 2 and len(result) > rows:
        blocks.append(f"... and {len(result) - rows} more rows")
    if result.scope == "sample":
        blocks.append(SAMPLE_CAVEAT)
    return "\n\n".join(blocks)


def _facts(row: Attribution) -> Iterator[str]:
    if row.target is not None:
        yield f"{'prediction' if row.output is None else 'class'} {show(row.target)}"
    if np.isnan(row.values.astype(float)).all():
        yield "not scored"
        return
    if row.output is not None:
        yield f"{row.output} {_number(row.base_values + row.values.sum())}, from {_number(row.base_values)}"
    if row.reference_index is not None and row.distance is not None:
        yield f"reference row {row.reference_index} at distance {row.distance:.3g}"
    if row.exact or row.alpha is None:
        yield "exact" if row.exact else row.method
    else:
        kind = "asymptotic " if row.method in ("cgt", "kernel") else ""
        if row.joint:
            kind += "joint "
        unit = "predictions" if row.output is not None else "coalitions" if row.method == "kernel" else "permutations"
        yield f"{row.work:,} {unit}, {kind}{100 * (1 - row.alpha):g}% intervals"


def _lines(row: Attribution, most: int) -> list[str]:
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
    padded = [
        [(str.rjust if k else str.ljust)(c, max(map(len, cells))) for c in cells] for k, cells in enumerate(columns)
    ]
    lines += ["  " + "  ".join(cells) for cells in zip(*padded, strict=True)]
    if rest := order[most:]:
        lines.append(f"  ... and {len(rest)} more features, together {_number(row.values[rest].sum())}")
    return lines


def _number(value: Any) -> str:
    if isinstance(value, Fraction) or value == 0:
        return str(value or 0)
    decimals = 0 if abs(value) >= 1000 else 2 if abs(value) >= 10 else 4
    return f"{value:,.{decimals}f}" if abs(value) >= 1e-4 else f"{value:.1e}"
