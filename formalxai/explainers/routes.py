"""Score rows against references by the cheapest route that is right. Pairwise and removal methods share this."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from formalxai.core.errors import check_choice, check_count, check_fraction
from formalxai.core.parallel import check_jobs, run_all
from formalxai.core.runtime import RandomState, to_seed
from formalxai.core.schema import Array, Schema
from formalxai.core.tables import Table, same_values
from formalxai.games.base import Game
from formalxai.games.hybrids import Output, ReplacementGame
from formalxai.importers.importing import as_black_box, imported_if_possible
from formalxai.models.base import ImportedModel
from formalxai.models.black_box import BATCH_CELLS, BlackBox
from formalxai.models.linear import LinearModel
from formalxai.models.trees import TreeEnsemble
from formalxai.shapley.additive import pairwise_scores, parting_features, score_of
from formalxai.shapley.generic import coalitions_needed, solve

_PAIRS_AT_ONCE, _PREDICTIONS_AT_ONCE = 2_000, 32_768


@dataclass
class Sheet:
    """Scores for many rows, to be filled in. The names are those of an Attribution."""

    values: Array
    lower: Array
    upper: Array
    base_values: Array
    exact: Array
    method: Array
    work: Array

    @classmethod
    def blank(cls, count: int, width: int) -> "Sheet":
        values, lower, upper = np.full((3, count, width), np.nan)
        return cls(
            values,
            lower,
            upper,
            np.full(count, np.nan),
            np.zeros(count, bool),
            np.full(count, "", object),
            np.zeros(count, int),
        )

    def fill(self, rows: Array, parts: tuple[Any, ...]) -> None:
        for array, part in zip(vars(self).values(), parts, strict=True):
            array[rows] = part


class Router:
    """An output that adds up is scored from the model's structure, unless the method is `kernel`."""

    def __init__(
        self,
        model: Any,
        output: str,
        method: str,
        budget: int | None,
        alpha: float,
        random_state: RandomState,
        n_jobs: int | None,
        scheduler: str | None,
        *,
        structural: bool = True,
    ) -> None:
        check_choice("method", method, ("auto", "exact", "kernel"))
        check_fraction("alpha", alpha)
        check_jobs(n_jobs)
        if budget is not None:
            check_count("budget", budget)
        self.black_box: BlackBox = as_black_box(model)
        self.output, self.alpha, self.seed = self.black_box.resolve(output), alpha, to_seed(random_state)
        self._method, self._budget, self._n_jobs, self._scheduler = method, budget, n_jobs, scheduler
        source = model if isinstance(model, ImportedModel) else self.black_box
        self._model = imported_if_possible(source) if structural and method != "kernel" else self.black_box
        if isinstance(self._model, LinearModel) and self._model.additive_factor(self.output) is None:
            self._model = self.black_box

    def read(self, source: Any, what: str, like: Schema | None = None) -> Table:
        return self._model.read(source, what, like)

    def replace(
        self, points: Array, references: Array, weights: Array, columns: Array, schema: Schema, narrow: Array
    ) -> Sheet:
        """Play the replacement game. `references` has shape (rows or 1, count, features)."""

        def references_of(rows: Array) -> Array:
            own = references[rows] if len(references) > 1 else references
            return np.where(same_values(own, points[rows, None], narrow), points[rows, None], own)

        model, steps = self._model, list(_batches(columns, lambda _: _PAIRS_AT_ONCE // len(weights)))
        if isinstance(model, ImportedModel):
            model.check_accepts(points, schema, "X")
            model.check_accepts(references.reshape(-1, len(schema)), schema, "A reference")
            if model.additive_factor(self.output) is not None:
                add_up, sheet = partial(_add_up, model, self.output, weights), Sheet.blank(*points.shape)
                return self._run(
                    add_up, steps, lambda rows: (points[rows], references_of(rows), columns[rows[0]]), sheet
                )

        players = np.empty(points.shape, bool)
        for rows in steps:
            pairs = _pairs(points[rows], references_of(rows))
            differs = (
                parting_features(model, *pairs) if isinstance(model, TreeEnsemble) else ~same_values(*pairs, narrow)
            )
            players[rows] = differs.reshape(len(rows), len(weights), -1).any(axis=1)
        players[~players.any(axis=1), 0] = True  # a null player, so that such a row takes the same path

        def game(output: Output, rows: Array, others: Array, players: Array) -> Game:
            return ReplacementGame(output, rows, others, weights, players)

        return self.play(game, lambda rows: (points[rows], references_of(rows)), players, len(weights), columns, schema)

    def play(
        self,
        game: Callable[..., Game],
        inputs: Callable[[Array], tuple[Array, ...]],
        players: Array,
        cost: int,
        columns: Array,
        schema: Schema,
    ) -> Sheet:
        """Solve `game(output, *inputs(rows), players)` through predictions, of which a coalition takes `cost` a row."""
        black_box, output, method, budget = self.black_box, self.output, self._method, self._budget
        alpha, seed = self.alpha, self.seed

        def solved(job: tuple[Any, ...]) -> tuple[Any, ...]:
            *given, marked, column = job
            positions, spent = np.nonzero(marked)[1].reshape(len(marked), -1), 0

            def ask(hybrids: Array) -> Array:
                nonlocal spent
                spent += len(hybrids)
                return black_box.outputs(hybrids, schema, output)[:, column]

            batch = max(1, BATCH_CELLS // (cost * marked.size))
            scores = solve(game(ask, *given, positions), positions.shape[1], method, budget, alpha, seed, batch)
            spread = np.zeros((3, *marked.shape))
            spread[:, marked] = [part.T.ravel() for part in scores[:3]]
            return *spread, scores.base_values, scores.exact, scores.method, spent // len(marked)

        counts = players.sum(axis=1)
        needed = {count: coalitions_needed(count, method, budget) for count in set(counts.tolist())}
        steps = list(_batches(counts + 1j * columns, lambda row: _PREDICTIONS_AT_ONCE // (cost * needed[counts[row]])))
        return self._run(
            solved, steps, lambda rows: (*inputs(rows), players[rows], columns[rows[0]]), Sheet.blank(*players.shape)
        )

    def _run(
        self, function: Callable[[Any], tuple[Any, ...]], steps: list[Array], job: Callable[[Array], Any], sheet: Sheet
    ) -> Sheet:
        results = run_all(
            function,
            map(job, steps),
            len(steps),
            label="Shapley values",
            n_jobs=self._n_jobs,
            scheduler=self._scheduler,
        )
        for rows, parts in zip(steps, results, strict=True):
            sheet.fill(rows, parts)
        return sheet


def _add_up(model: ImportedModel, output: str, weights: Array, job: tuple[Array, Array, int]) -> tuple[Any, ...]:
    rows, references, column = job
    score, factor = score_of(model, output, column)
    values, base = pairwise_scores(model, score, *_pairs(rows, references))
    values, base = factor * weights @ values.reshape(references.shape), factor * base.reshape(len(rows), -1) @ weights
    return values, values, values, base, True, "linear" if isinstance(model, LinearModel) else "tree", 0


def _pairs(rows: Array, references: Array) -> tuple[Array, Array]:
    """Each row beside each of its references."""
    return rows.repeat(references.shape[1], axis=0), references.reshape(-1, rows.shape[1])


def _batches(keys: Array, size: Callable[[int], int]) -> Iterator[Array]:
    """Rows with equal keys, a few at a time. They do not depend on `n_jobs`, so neither does any rounding."""
    for key in np.unique(keys):
        rows = np.flatnonzero(keys == key)
        step = max(1, size(rows[0]))
        yield from (rows[start : start + step] for start in range(0, len(rows), step))
