"""From the command line's files and options to the objects of the Python interface."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

import formalxai as fx
from formalxai.cli.cells import as_dates, padded_codes, respelled, typed
from formalxai.cli.parsing import (
    DURATION,
    assignments,
    find_column,
    parse_domains,
    parse_groups,
    parse_impossible,
    parse_tolerance,
)
from formalxai.cli.table_files import read_cells
from formalxai.cli.totals import warn_of_sums
from formalxai.core.errors import InputError, Option, listing
from formalxai.core.schema import Array, Column, match_names
from formalxai.core.tables import read_table
from formalxai.families import oracle_for
from formalxai.importers.importing import as_black_box, imported_if_possible
from formalxai.importers.loading import load_model
from formalxai.importers.pipeline_steps import learned_categories
from formalxai.models.base import ImportedModel
from formalxai.oracles.base import Oracle
from formalxai.problems.narrowing import Narrowing
from formalxai.problems.setting import Setting


@dataclass(frozen=True)
class Inputs:
    table: Path
    model_file: Path | None
    data_file: Path | None
    rows: str
    allow_pickle: bool
    drop: Sequence[str]
    text: Sequence[str]
    decimal: str | None
    sheet: str | None
    prediction: str | None = None
    tolerance: float | None = None
    feature_tolerance: Sequence[str] = ()
    domain: Sequence[str] = ()
    radius: float | None = None
    group: Sequence[str] = ()
    impossible: Sequence[str] = ()
    date: Sequence[str] = ()
    within: Sequence[str] = ()
    also: Sequence[str] = ()  # columns that the command needs besides the model's

    @cached_property
    def model(self) -> Any:
        """Imported if it can be, since an import knows its categories. A refusal comes where the import is needed."""
        if self.model_file is None:
            raise InputError("Pass the model's file with --model.")
        model = imported_if_possible(source := load_model(self.model_file, allow_pickle=self.allow_pickle))
        return model if isinstance(model, ImportedModel) else source

    @cached_property
    def frame(self) -> pd.DataFrame:
        return self.read(self.table)

    @cached_property
    def data(self) -> pd.DataFrame | None:
        return None if self.data_file is None else self.read(self.data_file)

    @property
    def background(self) -> pd.DataFrame:
        return self.frame if self.data is None else self.data

    @cached_property
    def positions(self) -> list[int]:
        return parse_rows(self.rows, len(self.frame))

    @property
    def chosen(self) -> pd.DataFrame:
        return self.frame.iloc[self.positions]

    @property
    def similarity(self) -> fx.Similarity:
        features: dict[Any, Any] = {
            name: parse_tolerance(value) for name, value in assignments(self.feature_tolerance).items()
        }
        return fx.Similarity(features=features or None, prediction=self.tolerance)

    @property
    def domains(self) -> dict[Any, Any] | None:
        return parse_domains(self.domain, self.frame, self.groups) or None

    @property
    def groups(self) -> dict[str, list[Any]]:
        return parse_groups(self.group, self.frame)

    @property
    def narrowing(self) -> Narrowing:
        impossible = [parse_impossible(entry, self.frame, self.groups) for entry in self.impossible]
        return Narrowing(self.radius, self.groups, impossible)

    @property
    def problem(self) -> dict[str, Any]:
        """The arguments that say what a proof ranges over, and what counts as the same."""
        return {"domains": self.domains, "similarity": self.similarity, **self.narrowing.in_use()}

    def oracle_of(self, backend: str, *, by_name: bool = False) -> Callable[[int], Oracle]:
        """From a row's position to its oracle: on the model, or else on the table and its prediction column.

        Which AXp is found depends on the features' order. With `by_name`, a table's own order has no say.
        """
        similarity, places = self.similarity, {position: k for k, position in enumerate(self.positions)}
        if self.prediction is None:
            setting = Setting(self.model, self.data, self.domains, similarity, self.narrowing)
            rows, space = setting.read(self.chosen, str(self.table))
            return lambda i: oracle_for(setting.problem_of(rows.take([places[i]]), space), backend)
        if self.model_file is not None or self.domain or backend != "auto":
            raise InputError(
                "--prediction stands in for a model, so it does not go with --model, --domain or --backend."
            )
        if unused := list(self.narrowing.in_use()):
            raise InputError(Option(unused[0]), " narrows the space of a model. Pass --model in place of --prediction.")
        (features, answers), (chosen, own) = (self.split(frame) for frame in (self.background, self.chosen))
        sample = read_table(features.sort_index(axis=1) if by_name else features, str(self.data_file or self.table))
        rows = read_table(chosen, str(self.table), like=sample.schema)
        return lambda i: fx.SampleOracle(sample, answers, rows.take([places[i]]), own[places[i]], similarity=similarity)

    def target(self, label: str | None) -> Any:
        classes = as_black_box(self.model).classes
        return {str(known): known for known in (() if classes is None else classes.tolist())}.get(label or "", label)

    def read(self, path: Path) -> pd.DataFrame:
        labels = None if self.prediction is not None else as_black_box(self.model).labels
        names, also = [str(label) for label in labels or ()], [] if self.prediction is None else [self.prediction]
        frame, untyped, semicolons = read_cells(path, names, self.sheet, also)
        text = [find_column(name, frame) for name in self.text]
        droppable = [name for name in self.drop if path == self.table or _has(name, frame)]
        frame = frame.drop(columns=[find_column(name, frame) for name in droppable])
        if labels is not None and not isinstance(frame.columns, pd.RangeIndex):
            wanted = match_names(names, [str(name) for name in frame], str(path))
            frame = frame.iloc[
                :, list(dict.fromkeys([*wanted, *(list(frame).index(find_column(name, frame)) for name in self.also)]))
            ]
        columns: Sequence[Column] = ()
        if self.prediction is None:
            width = (
                len(labels)
                if labels is not None
                else getattr(as_black_box(self.model).source, "n_features_in_", frame.shape[1])
            )
            if frame.shape[1] < width or (frame.shape[1] > width and labels is None):
                raise InputError(
                    f"The model takes {width} features by position, and {path} has {frame.shape[1]} columns: "
                    f"{listing(list(frame), 40)}. Leave out others with --drop."
                )
            columns = self.model.schema.columns if isinstance(self.model, ImportedModel) else ()
        text += [name for name, column in zip(frame, columns, strict=False) if column.dtype is None]
        known = {name: column.categories for name, column in zip(frame, columns, strict=False) if column.categories}
        if not untyped:
            warn_of_sums(frame, f"The last row of {path}")
            return frame
        text += padded_codes(frame) if self.prediction is not None else []
        dates = [find_column(name, frame) for name in self._dates]
        frame = typed(frame, str(path), self.decimal, semicolons, text + dates, known)
        for name in dates:
            frame[name] = as_dates(frame[name], str(path))
        warn_of_sums(frame, f"Line {frame.index[-1]} of {path}")
        frame = frame.reset_index(drop=True)
        learned = [] if columns or self.prediction is not None else list(learned_categories(self.model))
        return frame.apply(lambda column: respelled(column, known.get(column.name, learned), str(path)))

    @property
    def _dates(self) -> list[str]:
        """The columns that are said to hold dates, or that have a duration for a tolerance."""
        sizes = assignments([*self.feature_tolerance, *self.within])
        return [*self.date, *(name for name, size in sizes.items() if DURATION.fullmatch(size))]

    def split(self, frame: pd.DataFrame) -> tuple[pd.DataFrame, Array]:
        name = find_column(str(self.prediction), frame)
        return frame.drop(columns=name), frame[name].to_numpy()


def parse_rows(text: str, count: int) -> list[int]:
    """The word "all", or positions and ranges such as 0,4,10-19."""
    if text.strip().lower() == "all":
        return list(range(count))
    positions: list[int] = []
    for part in text.split(","):
        if not (found := re.fullmatch(r"\s*(\d+)\s*(?:-\s*(\d+)\s*)?", part)) or int(found[2] or found[1]) < int(
            found[1]
        ):
            raise InputError(f"--rows takes 'all', or positions from 0 as in 0,4,10-19, not {text!r}.")
        if int(found[2] or found[1]) >= count:
            raise InputError(f"There is no row {found[2] or found[1]}: the table has {count} rows, counted from 0.")
        positions += range(int(found[1]), int(found[2] or found[1]) + 1)
    return positions


def _has(name: str, frame: pd.DataFrame) -> bool:
    try:
        find_column(name, frame)
    except InputError:
        return False
    return True
