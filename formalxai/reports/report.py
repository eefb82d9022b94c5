"""The one call that a newcomer needs: a model, its data and some rows go in, and a page comes out."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from formalxai.attribution.nushap.explainer import NuShapExplainer
from formalxai.attribution.pairwise.explainer import PairwiseExplainer
from formalxai.attribution.provenance import row_labels, versions
from formalxai.data.constraints import Narrowing
from formalxai.data.decimals import grouped
from formalxai.data.domains import Domains
from formalxai.data.groups import Groups, grouped_table, read_groups
from formalxai.data.schema import Feature, Schema
from formalxai.data.similarity import Similarity
from formalxai.data.tables import Table
from formalxai.display import rendering
from formalxai.display.parts import Finding, Section, Standing
from formalxai.importers.importing import Model, as_black_box, as_given, import_model
from formalxai.models.imported import ImportedModel
from formalxai.reports.attempts import for_readers
from formalxai.reports.author import Author
from formalxai.runtime.deadlines import Deadline
from formalxai.runtime.errors import (
    InputError,
    LimitError,
    Option,
    UnsupportedModelError,
    check_size,
    counted,
    listing,
    warn,
)
from formalxai.runtime.files import PathLike, write_text
from formalxai.verification.verify import verify_invariant

_TOLERANCE = 0.25  # standard deviations of a regressor's predictions
_MOST_CLASSES = 30  # of a function that returns whole numbers


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """A page on some rows. `fx.report` makes them. It shows itself in a notebook, and prints its statements.

    Attributes
    ----------
    html : str
        The whole page. It has no script, and loads nothing from elsewhere.
    """

    _title: str
    _sections: Sequence[Section]

    @property
    def html(self) -> str:
        return rendering.page(self._sections, self._title)

    def save(self, path: PathLike) -> None:
        """Write the page, for a browser to show or to print.

        Parameters
        ----------
        path : str or path
            The HTML file, which is replaced atomically.
        """
        check_name(path)
        write_text(path, self.html)

    def _repr_html_(self) -> str:
        return rendering.fragment(self._sections, self._title)

    def __repr__(self) -> str:
        return "\n".join(rendering.as_text(self._sections[:-1]))


def check_name(path: PathLike) -> None:
    if Path(path).suffix.lower() in (".pdf", ".docx", ".md", ".tex", ".json", ".csv"):
        raise InputError(
            f"A report is HTML, so {path} would be misnamed. Save it as .html. A browser prints it as PDF."
        )


def report(
    model: Any,
    data: Any,
    X: Any,
    *,
    protected: Iterable[Feature] = (),
    labels: Mapping[Feature, str] | None = None,
    target: Any = None,
    fixed: Iterable[Feature] = (),
    increase: Iterable[Feature] = (),
    decrease: Iterable[Feature] = (),
    steps: Mapping[Feature, float] | None = None,
    probability: float | None = None,
    tolerance: float | None = None,
    pairwise: Any = False,
    domains: Domains | None = None,
    groups: Groups | None = None,
    impossible: Iterable[Domains] | None = None,
    certificates: bool = True,
    title: str = "Why the model predicts what it does",
    time_limit: float | None = 10,
) -> Report:
    """For each row: its prediction, the nuSHAP scores, a rule, what to change, and the part of protected features.

    Each statement says whether it is proven, likely or only seen on a sample, and a proven one carries its certificate.
    A part that fails or runs out of time says so, and there is one warning for all of those.

    Parameters
    ----------
    model : estimator, function, imported model or path
        One that cannot be imported is a black box, of which nothing is proven.
    data : table
        Its ranges and categories are what the statements are about. None of its rows is shown, unless `pairwise` is.
    X : table
        The rows to explain.
    protected : iterable of str or int
        Features such as sex. Each row gets an audit of them, the model is verified to be invariant in them or not, and
        the advice never changes them.
    labels : mapping, optional
        From features to the names that the reader knows them by.
    target, fixed, increase, decrease, steps, probability : optional
        What the advice aims at, and what it may change, as in `fx.find_counterfactual`.
    tolerance : float, optional
        How far a regressor's prediction may move and still count as the same. By default, about a quarter of the
        standard deviation of its predictions on `data`. The page states it.
    pairwise : bool, or a rule for pairs
        Add Pairwise Shapley values against the most similar row of `data`, or the one that the rule chooses, as in
        `fx.PairwiseExplainer`. That shows another person's row.
    domains, groups, impossible : optional
        As in `fx.model_oracle`. A black box takes none of them.
    certificates : bool
        Whether to attach them. One holds the model itself, unless that is a bare XGBoost or LightGBM model.
    title : str
    time_limit : float or None
        Seconds for each part of each row, and as many for each certificate.

    Returns
    -------
    Report

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> X = pd.DataFrame({"age": [20, 30, 50, 60], "debt": [5, 1, 5, 1]})
    >>> model = DecisionTreeClassifier().fit(X, ["no", "no", "yes", "yes"])
    >>> "age changes from 20 to at least 50" in fx.report(model, X, X[:1]).html
    True
    """
    Deadline(time_limit)  # which checks it
    if data is None:
        raise InputError("A report needs ", Option("data"), ", whose ranges and categories its statements are about.")
    narrowing = Narrowing(None, groups, impossible)
    space = {"domains": domains, **narrowing.in_use()}
    model, table, why_a_black_box = _imported_with(model, data)
    rows = model.read(X, "X", table.schema)
    schema = (grouped_table(table, read_groups(narrowing.groups, table.schema), "data") if groups else table).schema
    tolerance = _tolerance(model, table, tolerance)
    scope = "model" if isinstance(model, ImportedModel) else "sample"
    explainer = NuShapExplainer(
        model, data, scope=scope, similarity=Similarity(prediction=tolerance), time_limit=time_limit, **space
    )
    is_protected = schema.mask(() if protected is None else protected)
    shielded = [name for name, own in zip(schema.names, is_protected, strict=True) if own]
    kept = np.flatnonzero(schema.mask(() if fixed is None else fixed) | is_protected).tolist()
    advice = {"target": target, "fixed": kept, "increase": _listed(increase), "decrease": _listed(decrease)}
    advice |= {"steps": steps, "probability": probability}
    called = _labels(schema, labels)
    pairs = "similar" if pairwise is True else pairwise
    author = Author(
        explainer=explainer,
        names=lambda name: called.get(name, name),
        protected=shielded,
        advice=advice,
        verify=partial(
            verify_invariant, model, data, shielded, tolerance=tolerance or 0, time_limit=time_limit, **space
        ),
        pairwise=None if pairwise is False or pairwise is None else _pairwise(model, data, pairs),
        has_certificates=certificates,
        time_limit=time_limit,
    )
    sections = list(_of_rows(author, X, rows))
    if not any(section.sections for section in sections):
        explainer.oracle(rows.schema.decode(rows.points([0])))  # no row has a prediction, so raise the first's error
    if shielded:
        sections.append(author.of_model())
    if failed := list(_without_an_answer(sections)):
        warn(f"The report has no answer in {counted(len(failed), 'part')}, and says why: {listing(failed, 4)}.")
    opening = Section("", list(_opening(model, len(table), tolerance, why_a_black_box)))
    return Report(str(title), [opening, *sections, _legend(sections, model)])


def _imported_with(model: Any, data: Any) -> tuple[Model, Table, str]:
    """The import if it holds on these data, or else a black box and why."""
    given = as_given(model)
    try:
        imported = import_model(given)
        table = imported.read(data, "data")
        imported.following(table.schema)
        return imported, table, ""
    except (UnsupportedModelError, LimitError) as error:
        return (black_box := as_black_box(given)), black_box.read(data, "data"), for_readers(error)


def _tolerance(model: Model, table: Table, given: float | None) -> float | None:
    """None for classes. A function's answers are numbers if any has a fraction, or if they are very many."""
    black_box = as_black_box(model)
    if given is not None:
        check_size("tolerance", given)
        if black_box.classes is not None:
            raise InputError("A class has no ", Option("tolerance"), ".")
        return given
    if black_box.classes is not None:
        return None
    points = table.points()
    predictions = black_box.predict(points[model.askable(points, table.schema)], table.schema)
    are_many = predictions.dtype.kind in "iuf" and (
        (predictions % 1).any() or len(np.unique(predictions)) > _MOST_CLASSES
    )
    if not (black_box.is_regressor or are_many):
        return None
    return float(f"{_TOLERANCE * predictions.astype(float).std():.1g}")


def _listed(features: Any) -> Any:
    """Each row reads them anew, so a generator will not do."""
    return list(features) if isinstance(features, Iterator) else features


def _labels(schema: Schema, labels: Mapping[Feature, str] | None) -> dict[str, str]:
    if labels is not None and not hasattr(labels, "items"):
        raise InputError(Option("labels"), f" must map features to names, not be a {type(labels).__name__}.")
    called, unknown = {}, []
    for feature, label in () if labels is None else labels.items():
        try:
            called[schema.names[schema.position(feature)]] = str(label)
        except InputError:
            unknown.append(feature)
    if unknown:
        raise InputError(Option("labels"), f" names {listing(unknown)}, and the features are {listing(schema.names)}.")
    return called


def _pairwise(model: Model, data: Any, pairs: Any) -> Callable[[], PairwiseExplainer]:
    """A mistake in `pairs` is raised now. That a classifier gives no number is left for the part to say."""
    black_box = as_black_box(model)
    has_margin_alone = black_box.classes is not None and not hasattr(black_box.source, "predict_proba")
    output, target = "raw" if has_margin_alone else "auto", None if black_box.classes is None else "predicted"
    explainer = cache(partial(PairwiseExplainer, model, data, pairs=pairs, output=output, target=target))
    try:
        black_box.resolve(output)
    except InputError:
        return explainer
    explainer()
    return explainer


def _of_rows(author: Author, X: Any, rows: Table) -> Iterator[Section]:
    labels, points = row_labels(X), [rows.schema.decode(rows.points([k])) for k in range(len(rows))]
    for k in range(len(rows)):
        as_given = X.iloc[[k]] if getattr(X, "ndim", 0) == 2 and hasattr(X, "iloc") else points[k]
        yield author.of_row(f"Row {k if labels is None else labels[k]}", f"row-{k}", points[k], as_given)


def _without_an_answer(sections: Sequence[Section], within: str = "") -> Iterator[str]:
    for section in sections:
        if any(finding.standing is Standing.OPEN for finding in section.findings):
            yield within + section.heading
        yield from _without_an_answer(section.sections, f"{section.heading}: ")


def _opening(model: Model, n_rows: int, tolerance: float | None, why_a_black_box: str) -> Iterator[Finding]:
    black_box = as_black_box(model)
    kind = type(black_box.unwrapped.final).__name__ if black_box.is_estimator else "function"
    text = f"This is about one model ({kind}), and values such as those in its data of {counted(n_rows, 'row')}."
    text += " It describes the model, and not the world: it does not say what causes what."
    if tolerance is not None:
        text += f" Predictions that differ by at most {grouped(tolerance)}, the tolerance, count as the same."
    if why_a_black_box:
        text += " The model could only be asked for predictions, so nothing here is a proof."
    yield Finding(None, text, small_print=[why_a_black_box] * bool(why_a_black_box))


def _legend(sections: Sequence[Section], model: Model) -> Section:
    standings, fingerprint = rendering.standings_in(sections), as_black_box(model).fingerprint[:16]
    small_print = [f"Made by formalxai {versions()['formalxai']}. The model's fingerprint begins {fingerprint}."]
    if Standing.PROVEN in standings:
        small_print.insert(
            0,
            "To check a certificate, run: formalxai check FILE. If it asks for the model, add: --model MODEL_FILE. "
            "A certificate lists each feature's range or categories, and may hold the model.",
        )
    items = [": ".join(standing.value) for standing in standings]
    return Section(
        "How to read this",
        [Finding(None, "Each statement begins with how far it can be trusted.", items, small_print=small_print)],
    )
