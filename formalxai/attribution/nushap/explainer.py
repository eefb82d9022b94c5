"""The front door to nuSHAP: a model and rows go in, each row gets an oracle in one of two scopes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from formalxai.attribution.checkpoint import Record
from formalxai.attribution.nushap.guarantee import Accuracy, Recipe
from formalxai.attribution.nushap.guided.active_learning import ActiveLearner
from formalxai.attribution.nushap.guided.from_engine import GuidingImport
from formalxai.attribution.nushap.guided.guide import DataValues, Guide
from formalxai.attribution.nushap.guided.sample import GuidedSample, RowClock, grow_together, seconds_since
from formalxai.attribution.nushap.importance import mean_scores
from formalxai.attribution.nushap.rows import Prepared, RowRun, RowScorer, Scope
from formalxai.attribution.provenance import domains_of, row_labels
from formalxai.attribution.result import Attribution, warn_of_notes
from formalxai.data.constraints import Narrowing
from formalxai.data.domains import Domain, Domains, Space
from formalxai.data.groups import Groups
from formalxai.data.schema import row_seed
from formalxai.data.similarity import Similarity, as_similarity, require_tolerance
from formalxai.data.tables import Table
from formalxai.importers.importing import Model, as_black_box, as_given, import_model
from formalxai.oracles.any_values import any_valued
from formalxai.oracles.base import Oracle, Population
from formalxai.oracles.family import BACKENDS, oracle_for
from formalxai.oracles.sample import SampleOracle
from formalxai.oracles.setting import Setting
from formalxai.runtime.deadlines import CLOCK, Deadline, RandomState, to_seed
from formalxai.runtime.errors import InputError, Option, check_choice, check_count, warn
from formalxai.runtime.files import PathLike
from formalxai.runtime.guesses import Guessed
from formalxai.runtime.workers import Workers

_ON_SAMPLE, _ON_MODEL = Option("scope", "sample"), Option("scope", "model")
_MOST_ROWS = 16  # that share calls of the model
_CELLS_OF_A_BATCH = 1 << 27  # rows × budget × features, which bounds what their samples hold
_SECONDS_OF_A_BATCH = 120  # of predicting; progress is shown only between batches


class NuShapExplainer(Guessed):
    """nuSHAP scores for rows of a table: `NuShapExplainer(model, data)(X)`.

    A feature's score is its Shapley value in the game that a set of features wins if fixing it guarantees the
    prediction (equations 8 and 9 of the Explanation Game). Scores are at least 0 and sum to 1, and an irrelevant
    feature scores exactly 0 in every run that finishes.

    Parameters
    ----------
    model : estimator, function, imported model, TruthTable or path
        What is explained.
    data : table, optional
        On the model, its ranges and categories are the domains. On a sample it is needed, and is where that starts.
    scope : {"model", "sample"}, optional
        "model" proves sufficiency over the whole feature space, and is the default for a fitted estimator. "sample"
        decides it on a sample of points alone, works for any model, and is the default for a function.
    sample : {"guided", "data"}
        On a sample: search for more counterexamples where they matter, or take `data` alone. Trees that can be
        imported guide the search, and the model's own `predict` confirms every point.
    budget : int
        The predictions that a guided sample may spend on a row. Rows share their calls of `predict`. An audit of the
        row's `oracle` may spend as many again.
    backend : {"auto", "search", "sat", "smt", "cvc5"}
        What proves sufficiency on the model. "auto" is the compiled search; the solvers are far slower.
    domains : mapping, optional
        On the model: from features to `fx.Real`, `fx.Integer` or `fx.Categorical`, in place of what `data` shows.
    similarity : Similarity, optional
        When a feature still counts as fixed, and a prediction as the same. A regressor needs one.
    method : {"auto", "exact", "sampling", "cgt"}
        "auto" is exact wherever that is cheap, and samples elsewhere. "cgt" takes the paper's asymptotic sample size.
    epsilon, alpha : float
        A sampled score is within `epsilon` of the truth with probability at least 1 − `alpha`.
    joint : bool
        Make that hold for all features at once.
    time_limit : float or None
        Seconds for each row. A row that reaches it has the intervals that it has earned, and is `cut_short`.
    random_state : int, RandomState, Generator or None
        A row's scores depend on this and on the row's own values, and on nothing else.
    n_jobs : int, optional
        Workers, or -1 for all cores. The compiled search uses threads, which also share the draws of a single row.
        Samples and solvers use processes.
    scheduler : Dask client, cluster or address, optional
        The Dask cluster to run on.
    checkpoint : str or path, optional
        A folder that keeps each row as it finishes. A later call takes from it the rows that have the same values,
        model, data, options and software, and computes the others. `fx.Checkpoint` describes the folder.
    radius, groups, impossible : optional
        On the model: narrow the feature space, as for `fx.model_oracle`. A radius is around each row, and a group of
        dummies gets one score.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> X = pd.DataFrame({"a": [0, 0, 1, 1], "b": [0, 1, 0, 1], "noise": [3, 1, 1, 3]})
    >>> model = DecisionTreeClassifier(random_state=1).fit(X[["a", "b"]], X.a & X.b)
    >>> explainer = fx.NuShapExplainer(model, X)
    >>> explainer(X).values.tolist()
    [[0.5, 0.5], [1.0, 0.0], [0.0, 1.0], [0.5, 0.5]]
    """

    def __init__(
        self,
        model: Any,
        data: Any = None,
        *,
        scope: str | None = None,
        sample: str = "guided",
        budget: int = 50_000,
        backend: str = "auto",
        domains: Domains | None = None,
        similarity: Similarity | None = None,
        method: str = "auto",
        epsilon: float = 0.0015,
        alpha: float = 0.015,
        joint: bool = False,
        time_limit: float | None = 60,
        random_state: RandomState = 0,
        n_jobs: int | None = None,
        scheduler: Any = None,
        checkpoint: PathLike | None = None,
        radius: float | None = None,
        groups: Groups | None = None,
        impossible: Iterable[Domains] | None = None,
    ) -> None:
        arguments = dict(locals())
        model = as_given(model)
        if scope is None:
            scope = "model" if as_black_box(model).is_estimator else "sample"
            if (scope, sample) == ("model", "data"):
                warn(
                    Option("sample", "data"), " has no effect without ", _ON_SAMPLE, ". These scores are on the model."
                )
        check_choice("scope", scope, ("model", "sample"))
        check_choice("sample", sample, ("guided", "data"))
        check_choice("backend", backend, BACKENDS)
        check_count("budget", budget)
        Deadline(time_limit)  # which checks it
        scorer = RowScorer(Recipe(method, Accuracy(epsilon, alpha, joint)), to_seed(random_state))
        workers = Workers(n_jobs, scheduler)
        narrowing = Narrowing(radius, groups, impossible)
        if scope == "model":
            model = import_model(model)
        else:
            narrowing.check_unused()
        table = None if data is None else model.read(data, "data")
        resolved = {"scope": scope, "seed": scorer.seed, "similarity": as_similarity(similarity)}
        self._record = Record(arguments, as_black_box(model), table, **resolved, **narrowing.in_use())
        where: Scope
        if scope == "model":
            where = ModelScope(Setting(import_model(model), data, domains, similarity, narrowing), backend)
        elif data is None:
            raise InputError(
                _ON_SAMPLE, " needs data: the rows that sufficiency is decided on, or that guide the search."
            )
        elif domains is not None or backend != "auto":
            misplaced = Option("domains" if domains is not None else "backend")
            raise InputError(misplaced, " is for ", _ON_MODEL, ". On a sample, the rows say what can occur.")
        else:
            where = SampleScope(model, data, as_similarity(similarity), budget, is_guided=sample == "guided")
        self._run = RowRun(where, scorer, workers, time_limit)

    def __call__(self, X: Any) -> Attribution:
        """The scores of each row of `X`, with shape (rows, features).

        A row without an answer gets NaN and a note, with a warning. If no row has one, the first row's error is raised.
        """
        rows = self._run.scope.read(X, "X")
        kept = self._record.kept("nushap", *(row.table for row in rows))
        return self._stamped(self._run.scores(rows, row_labels(X), kept), rows)

    def importance(self, X: Any) -> Attribution:
        """The mean nuSHAP scores of the rows of `X`, within `epsilon` with probability 1 − `alpha`.

        Each draw picks a row along with its permutation, so many rows take no more draws than one. On the model,
        `time_limit` is for the whole call. Rows for which no set of features is sufficient are left out, with a note.

        Parameters
        ----------
        X : table
            The rows to take the mean over.

        Returns
        -------
        Attribution
            With no axis of rows. Its `n_rows` counts those in the mean.

        Examples
        --------
        >>> either = fx.TruthTable([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 1])
        >>> fx.NuShapExplainer(either).importance([[0, 0], [1, 0]]).values.tolist()
        [0.75, 0.25]
        """
        rows = self._run.scope.read(X, "X")
        mean = mean_scores(self._run, rows, self._record.kept("importance", *(row.table for row in rows)))
        return warn_of_notes(self._stamped(mean, rows))

    def oracle(self, row: Any) -> Oracle:
        """The oracle that would be scored for a row: on the model, or on its sample.

        Parameters
        ----------
        row : table of one row

        Returns
        -------
        Oracle
            For `fx.find_axp`, `fx.find_cxp` and their kin. On a sample, their answers hold on that sample alone.
            They heed every counterexample that was found, even those that a guided sample leaves out of its scores.

        Examples
        --------
        >>> data = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
        >>> explainer = fx.NuShapExplainer(lambda rows: rows[:, 0] > 0, data, budget=100)
        >>> fx.find_axp(explainer.oracle([1, 1])).names
        ('x0',)
        """
        rows = self._run.scope.read(row, "The row")
        if len(rows) != 1:
            raise InputError(f"An oracle is about one row, but {len(rows)} were given.")
        prepared = self._run.prepared(rows, 0)
        if prepared.note:
            warn(prepared.note)
        return prepared.oracle

    def _stamped(self, result: Attribution, rows: Sequence[Any]) -> Attribution:
        scope = self._run.scope
        domains = scope.domains(rows[0]) if isinstance(scope, ModelScope) else None
        return self._record.stamp(result, domains=domains)


def oracles_of(explainer: NuShapExplainer, X: Any) -> Callable[[int], Prepared]:
    """From the position of a row of `X` to the oracle that the explainer scores."""
    return partial(explainer._run.prepared, explainer._run.scope.read(X, "X"))


class ModelRow(NamedTuple):
    table: Table
    space: Space


class ModelScope:
    batch_size = 1
    samples_each_row = False

    def __init__(self, setting: Setting, backend: str) -> None:
        self._setting, self._backend = setting, backend
        self.releases_the_gil = backend in ("auto", "search")

    def read(self, rows: Any, what: str) -> list[ModelRow]:
        table, space = self._setting.read(rows, what)
        return [ModelRow(table.take([row]), space) for row in range(len(table))]

    def domains(self, row: ModelRow) -> dict[str, Domain | None]:
        """What a result records of the space that this row and those that were read with it share."""
        problem = self._setting.problem_of(row.table, row.space)
        return domains_of(row.space, row.table.schema, any_valued(problem))

    def prepare(self, rows: Sequence[ModelRow], seed: int, time_limit: float | None) -> Iterator[Prepared]:
        for row in rows:
            deadline = Deadline(time_limit)
            yield Prepared(oracle_for(self._setting.problem_of(row.table, row.space), self._backend), deadline)


class SampleRow(NamedTuple):
    table: Table
    prediction: Any


class SampleScope:
    """Unless it `is_guided`, the sample is the data alone, and the `budget` is only for an audit's search."""

    releases_the_gil = False

    def __init__(self, model: Model, data: Any, similarity: Similarity, budget: int, *, is_guided: bool) -> None:
        black_box = as_black_box(model)
        if black_box.is_regressor:
            require_tolerance(similarity)
        self._black_box, self._similarity, self._budget = black_box, similarity, budget
        self._data = black_box.read(data, "data")
        start = CLOCK.now()
        self._predictions = black_box.predict(self._data.values, self._data.schema)
        self._seconds_per_point = seconds_since(start) / len(self._data)
        self.samples_each_row = is_guided
        self.batch_size = 1
        if self.samples_each_row:
            self._values = DataValues(self._data)
            self._trees = GuidingImport.of(model, data, similarity)
            by_memory = _CELLS_OF_A_BATCH / (budget * len(self._data.schema))
            by_time = _SECONDS_OF_A_BATCH / (budget * self._seconds_per_point)
            self.batch_size = max(1, int(min(by_memory, by_time, _MOST_ROWS)))

    def read(self, rows: Any, what: str) -> list[SampleRow]:
        table = self._black_box.read(rows, what, self._data.schema)
        predictions = self._black_box.predict(table.values, table.schema)
        return [SampleRow(table.take([row]), predictions[row]) for row in range(len(table))]

    def prepare(self, rows: Sequence[SampleRow], seed: int, time_limit: float | None) -> Iterator[Prepared]:
        self._black_box.check_unchanged()
        if not self.samples_each_row:
            for row in rows:
                deadline = Deadline(time_limit)
                yield Prepared(self._on_data(row), deadline)
            return
        samples = [self._start(row, seed, RowClock(time_limit)) for row in rows]
        predict = partial(self._black_box.predict, schema=rows[0].table.schema)
        grow_together(samples, predict, self._seconds_per_point)
        while samples:
            yield samples.pop(0).finish()

    def _on_data(self, row: SampleRow) -> SampleOracle:
        oracle = SampleOracle(self._data, self._predictions, row.table, row.prediction, similarity=self._similarity)
        oracle.population = Population(self._data, self._predictions, self._black_box)
        oracle.budget = self._budget
        return oracle

    def _start(self, row: SampleRow, seed: int, clock: RowClock) -> GuidedSample:
        with clock.running():
            on_data = self._on_data(row)
        rng = np.random.default_rng(row_seed(seed + 1, row.table.points(0), row.table.schema))
        return GuidedSample(on_data, partial(self._guide, on_data, rng), self._budget, clock, rng)

    def _guide(self, on_data: SampleOracle, rng: np.random.Generator, deadline: Deadline) -> Guide:
        if self._trees is not None and (guide := self._trees.guide(on_data, self._budget, rng, deadline)) is not None:
            return guide
        return ActiveLearner(on_data, self._data, self._values, self._budget, rng)
