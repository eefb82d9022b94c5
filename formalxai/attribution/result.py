"""The result of every scoring method."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from formalxai.attribution import printing, storage
from formalxai.attribution.joining import check_together, joint_versions
from formalxai.attribution.provenance import versions
from formalxai.attribution.ties import tie_groups
from formalxai.data.schema import position_of
from formalxai.display.parts import Finding, Names
from formalxai.display.rendering import Displayed
from formalxai.runtime.arrays import Array, object_array, plain
from formalxai.runtime.errors import InputError, listing, require, warn
from formalxai.runtime.files import PathLike
from formalxai.runtime.guesses import Guessed

if TYPE_CHECKING:
    import pandas as pd

_ROWS_SHOWN, _FEATURES_SHOWN = 5, 12
_BY_FEATURE, _BY_ROW = storage.fields_with_one_for_each("feature"), storage.fields_with_one_for_each("row")
_OBJECTS = ("method", "target", "note", "row_label", "reference_label")
_IN_FRAMES = ("target", "base_values", "exact", "reference_index", "distance", "note")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Attribution(Displayed, Guessed):
    """Scores for one row, with shape (d,), or for several, with shape (n, d), and how far they can be trusted.

    The first fields have the names that `shap.Explanation` gives them. Those from `base_values` to `cut_short`, the
    labels and `seconds` have one entry for each row. A row that could not be scored holds NaN, and its `note` says why.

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
    cut_short
        Whether the time limit ended the work on the row. Its intervals hold all the same, but may be wide.
    reference_index, distance
        The reference's position in the data, and how far it is from the row.
    feature_names : list of str
    game, scope, output : str
        The game that was scored, whether on the model or on a sample, and the number that it explains.
    epsilon, alpha, joint, seed
        A score is within `epsilon` of the truth except with chance `alpha`; with `joint`, all of them at once.
    n_rows : int or None
        How many rows the scores are the mean of, in the result of `explainer.importance`.
    row_label, reference_label
        What the index of the user's data frame calls the row and its reference. None where there is no index.
    seconds
        The time that the row took. Rows that were computed together share theirs.
    domains : dict or None
        On the model: from each feature to the `fx.Real`, `fx.Integer` or `fx.Categorical` that it ranged over.
        A feature that the model never reads has None, for any value.
    fingerprint : str or None
        A digest of the model's content.
    options : dict or None
        The explainer's other arguments. Tables and functions among them are given by a digest.
    versions : dict or None
        Those of formalxai, Python and the libraries that bear on scores.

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
    cut_short: Any = False

    feature_names: Sequence[str]
    game: str
    scope: str | None = None
    output: str | None = None
    epsilon: float | None = None
    alpha: float | None = None
    joint: bool = False  # the intervals hold for all features at once
    seed: int | None = None
    n_rows: int | None = None

    row_label: Any = None
    reference_label: Any = None
    seconds: Any = None
    domains: Mapping[str, Any] | None = None
    fingerprint: str | None = None
    options: Mapping[str, Any] | None = None
    versions: Mapping[str, str] | None = field(default_factory=versions)

    def __post_init__(self) -> None:
        object.__setattr__(self, "feature_names", list(self.feature_names))
        for name in (*_BY_FEATURE, *_BY_ROW):
            if isinstance(array := getattr(self, name), np.ndarray):
                view = array.view()
                view.flags.writeable = False
                object.__setattr__(self, name, view)

    def __len__(self) -> int:
        return len(self.values)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        """NumPy's functions take the scores, as in `np.abs(result).mean(axis=0)`."""
        return np.array(self.values, dtype, copy=copy)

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
        """Feature names from the highest score down, tied ones in column order.

        Parameters
        ----------
        absolute : bool
            Go by the size of a score, whatever its sign.

        Returns
        -------
        list of str
            For several rows, a list of those.

        Examples
        --------
        >>> scores = fx.PairwiseExplainer(lambda X: X.sum(axis=1))([1, -3], reference=[0, 0])
        >>> scores.ranking(), scores.ranking(absolute=True)
        ([['x0', 'x1']], [['x1', 'x0']])
        """
        if self.values.ndim == 2:
            return [row.ranking(absolute=absolute) for row in self]
        scores = np.abs(self.values.astype(float)) if absolute else self.values.astype(float)
        return [self.feature_names[j] for tie in tie_groups(scores) for j in tie]

    def to_frame(self) -> "pd.DataFrame":
        """A line for each row and feature: its value, score and interval, and then all that is said of the row.

        Returns
        -------
        pandas.DataFrame
            `row` is the row's position in this result, and `row_label` is its label in the user's data frame.

        Examples
        --------
        >>> X = pd.DataFrame({"age": [30, 50]}, index=["Ann", "Bo"])
        >>> frame = fx.PairwiseExplainer(lambda rows: rows.age, X)(X).to_frame()
        >>> frame[["row_label", "reference_label", "score", "exact"]].values.tolist()
        [['Ann', 'Bo', -20.0, True], ['Bo', 'Ann', 20.0, True]]
        """
        import pandas as pd

        count, width = np.atleast_2d(self.values).shape
        columns: dict[str, Any] = {"row": np.repeat(np.arange(count), width)} if self.values.ndim == 2 else {}
        columns["feature"] = np.tile(object_array(self.feature_names), count)
        parts = {"value": self.data, "reference": self.reference, "score": self.values}
        for name, array in (parts | {"lower": self.lower, "upper": self.upper}).items():
            if array is not None:
                columns[name] = array.ravel()
        for name in (*_IN_FRAMES, "row_label", "reference_label", "cut_short"):
            if getattr(self, name) is not None:
                entries = _by_row(self, name).repeat(width)
                columns[name] = entries.tolist() if entries.dtype == object else entries
        for name in ("scope", "n_rows"):
            if getattr(self, name) is not None:
                columns[name] = getattr(self, name)
        return pd.DataFrame(columns)

    def to_shap(self) -> Any:
        """The scores as a `shap.Explanation`, for shap's plots.

        Examples
        --------
        >>> fx.PairwiseExplainer(lambda X: X.sum(axis=1), np.eye(2))(np.eye(2)).to_shap().shape
        (2, 2)
        """
        return require("shap", "shap").Explanation(
            self.values.astype(float),
            np.array(self.base_values, float) if self.values.ndim == 2 else float(self.base_values),
            None if self.data is None else self.data.copy(),
            feature_names=list(self.feature_names),
            lower_bounds=self.lower.astype(float),
            upper_bounds=self.upper.astype(float),
        )

    def save(self, path: PathLike) -> None:
        """Write JSON that `load` reads in this release and every later one.

        Parameters
        ----------
        path : str or path
            The file, which is replaced atomically.
        """
        if Path(path).suffix.lower() in (".csv", ".md", ".tex"):
            warn(f"{path} will hold JSON. For a table, use fx.save_table(result.to_frame(), path).")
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
        return cls(**storage.load(path))

    @classmethod
    def concat(cls, results: Iterable["Attribution"]) -> "Attribution":
        """Join the rows of several results, such as those of jobs that each took a part of a table.

        Parameters
        ----------
        results : iterable of Attribution
            They must have the same features, model, data, game, domains, accuracy, seed and other options. Only the
            time limit, the method, the back end and the versions may differ.

        Returns
        -------
        Attribution
            With all rows, in order.

        Examples
        --------
        >>> X = pd.DataFrame({"age": [30, 50, 60]}, index=["Ann", "Bo", "Cy"])
        >>> explainer = fx.PairwiseExplainer(lambda rows: rows.age, X)
        >>> fx.Attribution.concat([explainer(X[2:]), explainer(X[:2])]).row_label.tolist()
        ['Cy', 'Ann', 'Bo']
        """
        parts = list(results) if isinstance(results, Iterable) else [results]
        if not parts:
            raise InputError("There are no results to join.")
        if odd := [part for part in parts if not isinstance(part, Attribution)]:
            raise InputError(f"concat takes a list of Attributions, not of {type(odd[0]).__name__}.")
        given = list(map(vars, parts))
        options = check_together(given)
        return replace(stack(parts), options=options, versions=joint_versions(given))

    def __repr__(self) -> str:
        return printing.render(self, rows=_ROWS_SHOWN, features=_FEATURES_SHOWN)

    def _findings(self, names: Names) -> list[Finding]:
        return printing.findings(self, names, rows=_ROWS_SHOWN, features=_FEATURES_SHOWN)


def numeric(values: Array) -> Array:
    """A result's `data` or `reference` as floats, with NaN for whatever is not a number."""
    if values.dtype != object:
        return values.astype(float)
    return np.array([value if isinstance(value, Real) else np.nan for value in values.flat], float).reshape(
        values.shape
    )


def stack(parts: Sequence[Attribution]) -> Attribution:
    """Results that belong together, each for one row or several, as one result."""
    stacked: dict[str, Any] = {}
    for name in _BY_FEATURE:
        if getattr(parts[0], name) is not None:
            stacked[name] = np.vstack([getattr(part, name) for part in parts])
    for name in _BY_ROW:
        if any(getattr(part, name) is not None for part in parts):
            stacked[name] = np.concatenate([_by_row(part, name) for part in parts])
    return replace(parts[0], **stacked)


def _by_row(result: Attribution, name: str) -> Array:
    """A field as a vector with an entry for each row, even if the result has no axis of rows."""
    value = getattr(result, name)
    if isinstance(value, np.ndarray) and value.ndim == 1:
        return value
    if value is None:
        value = {"reference_index": -1, "distance": np.nan, "seconds": np.nan}.get(name)
    entry = object_array([value]) if name in _OBJECTS else np.array([value])
    return entry.repeat(len(np.atleast_2d(result.values)))


def warn_of_notes(result: Attribution) -> Attribution:
    """Warn once of each distinct note. Notes travel in the result, since a worker's warnings would be lost."""
    rows_of: dict[str, list[Any]] = {}
    labels = _by_row(result, "row_label")
    for row, note in enumerate([result.note] if result.values.ndim == 1 else result.note):
        if note:
            rows_of.setdefault(note, []).append(row if labels[row] is None else labels[row])
    for note, rows in rows_of.items():
        noun = "Row" if len(rows) == 1 else "Rows"
        where = "" if result.values.ndim == 1 else f"{noun} {listing(rows)}: "
        warn(where + note)
    return result
