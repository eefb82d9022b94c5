"""The options that several commands share. Nothing heavy is imported here, so that --help is quick."""

import os
from collections.abc import Callable, Iterator
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from formalxai.runtime.errors import InputError

if TYPE_CHECKING:
    from formalxai.cli.inputs import Inputs
    from formalxai.cli.outputs import Outputs

Decorator = Callable[[Any], Any]


class FilePath(click.Path):
    """Each path is checked as it is parsed, against those before it, so that no work is lost to a mistyped one."""

    def __init__(self, *, written: bool, folder: bool = False) -> None:
        super().__init__(dir_okay=folder, readable=False, path_type=Path)
        self.written = written

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        path = Path(os.fsdecode(super().convert(value, param, ctx)))
        for other, other_is_written in _parsed_paths(ctx) if ctx else ():
            if self.written and other_is_written and _same_file(path, other):
                raise InputError(f"{path} is named for two results. Give each a file of its own.")
            if self.written != other_is_written and _same_file(path, other):
                raise InputError(f"{path if self.written else other} is one of the inputs. Write to another file.")
        if self.written:
            _check_writable(path)
        return path


def _parsed_paths(ctx: click.Context) -> Iterator[tuple[Path, bool]]:
    """The command's paths so far, and whether each is written."""
    for parameter in ctx.command.params:
        if isinstance(parameter.type, FilePath):
            value = ctx.params.get(parameter.name or "")
            for path in value if isinstance(value, tuple) else [value]:
                if isinstance(path, Path):
                    yield path, parameter.type.written


def _same_file(one: Path, other: Path) -> bool:
    if one.exists() and other.exists():
        return one.is_file() and one.samefile(other)  # a terminal or a pipe has no content to lose
    return os.path.realpath(one) == os.path.realpath(other)


def _check_writable(path: Path) -> None:
    folder = Path(os.path.realpath(path)).parent
    if not path.exists() and not folder.is_dir():
        raise InputError(f"Cannot write {path}: there is no folder {path.parent}.")
    if not os.access(path if path.exists() else folder, os.W_OK):
        raise InputError(f"Cannot write {path}: permission denied.")


FILE = FilePath(written=False)
WRITTEN_FILE = FilePath(written=True)
WRITTEN_FOLDER = FilePath(written=True, folder=True)


def group(*options: Decorator) -> Decorator:
    def apply(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return apply


def choice(name: str, values: str, help: str) -> Decorator:
    """The first value is the default."""
    return click.option(name, type=click.Choice(values.split()), default=values.split()[0], help=help)


allow_pickle = click.option("--allow-pickle", is_flag=True, help="Load a pickle, which runs whatever code it holds.")
_table_and_model = group(
    click.argument("table", type=FILE),
    click.option(
        "--model",
        "model_file",
        type=FILE,
        help="A model saved by XGBoost, LightGBM, CatBoost, ONNX, skops, pickle or joblib.",
    ),
    allow_pickle,
)
_rows_and_data = group(
    click.option("--rows", default="0", help="Rows of TABLE, counted from 0, as in 0,4,10-19; or all."),
    click.option(
        "--data", "data_file", type=FILE, metavar="FILE", help="A table for domains, or as the sample or background."
    ),
)
_reading = group(
    click.option("--drop", multiple=True, metavar="COLUMN", help="A column that is no feature. Repeatable."),
    click.option("--text", multiple=True, metavar="COLUMN", help="A column to read as text. Repeatable."),
    click.option("--date", multiple=True, metavar="COLUMN", help="A column of dates, as in 2024-01-31. Repeatable."),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark, where a file leaves it open."),
    click.option("--sheet", help="The sheet to read from a workbook."),
)
table, whole_table = group(_table_and_model, _rows_and_data, _reading), group(_table_and_model, _reading)
prediction = click.option("--prediction", metavar="COLUMN", help="In place of a model: the column of its predictions.")
_domain = click.option(
    "--domain", multiple=True, metavar="COLUMN=VALUES", help="0..1, int:0..9 or a,b,missing. Repeatable."
)
_narrowing = group(
    click.option("--group", multiple=True, metavar="NAME=COLUMNS", help="Dummies as one: job=job_*. Repeatable."),
    click.option("--impossible", multiple=True, metavar="CONDITIONS", help='As in "age=0..15;job=pilot". Repeatable.'),
)
space = group(_domain, _narrowing)
problem = group(
    click.option("--tolerance", type=float, metavar="SIZE", help="How far a regressor's prediction may move."),
    click.option(
        "--feature-tolerance", multiple=True, metavar="COLUMN=SIZE", help="As in age=2 or income=5%. Repeatable."
    ),
    _domain,
    click.option("--radius", type=float, help="Keep numbers within so many standard deviations of the row's."),
    _narrowing,
)
advice = group(
    click.option("--target", multiple=True, help="The class to get, or for a regressor a range such as 100..200."),
    click.option("--fix", "fixed", multiple=True, metavar="COLUMN", help="A feature that may not change. Repeatable."),
    click.option("--increase", multiple=True, metavar="COLUMN", help="One that may only rise. Repeatable."),
    click.option("--decrease", multiple=True, metavar="COLUMN", help="One that may only fall. Repeatable."),
    click.option("--step", "steps", multiple=True, metavar="COLUMN=SIZE", help="It moves by multiples. Repeatable."),
    click.option("--probability", type=float, help="The probability that the class must reach, as in 0.7."),
)
backend = choice("--backend", "auto search sat smt cvc5", "What decides sufficiency on the model.")
budget = click.option("--budget", type=int, default=50_000, help="Predictions that a guided sample may spend on a row.")
time_limit = click.option("--time-limit", type=float, default=60.0, help="Seconds for each row.")
accuracy = group(
    click.option("--epsilon", type=float, default=0.0015, help="The error allowed in a sampled score."),
    click.option("--alpha", type=float, default=0.015, help="The chance of a larger error."),
    time_limit,
)
explained = group(
    choice("--output", "auto raw probability prediction", "The number to explain. raw is the margin."),
    click.option("--target", metavar="CLASS", help="The class to explain, or predicted."),
)
run = group(
    click.option("--seed", "random_state", type=int, default=0, help="The seed of all sampling."),
    click.option("--jobs", "n_jobs", type=int, help="Worker processes, or -1 for all cores."),
    click.option("--scheduler", metavar="ADDRESS", help="A Dask scheduler to run on."),
    click.option(
        "--checkpoint", type=WRITTEN_FOLDER, metavar="FOLDER", help="Keep finished rows here, and resume from them."
    ),
)
out = click.option("--out", "-o", type=WRITTEN_FILE, help="Write here, not to the terminal.")
report = group(
    out,
    click.option(
        "--format",
        "form",
        type=click.Choice(["table", "json", "csv", "latex", "markdown"]),
        help="By default, from --out's ending.",
    ),
)
certificate = click.option("--certificate", type=WRITTEN_FILE, help="Save a proof of one row's result, for check.")
plot = click.option("--plot", type=WRITTEN_FILE, help="Save a picture as .png, .svg or .pdf.")
top = click.option("--top", type=click.IntRange(1), default=12, help="How many features to show in a table or a plot.")


def take(options: dict[str, Any], **more: Any) -> tuple["Inputs", "Outputs"]:
    """Move the options for input and output out of `options`, which leaves those of the Python interface."""
    from formalxai.cli.inputs import Inputs
    from formalxai.cli.outputs import Outputs

    def of(kind: Any) -> dict[str, Any]:
        return {field.name: options.pop(field.name) for field in fields(kind) if field.name in options}

    is_report = "form" in options
    outputs = Outputs(**of(Outputs))
    if is_report:
        outputs.check_ending()
    inputs = Inputs(**of(Inputs), **more)
    if outputs.certificate is not None and inputs.prediction is not None:
        raise click.UsageError("A certificate is a proof about a model. Pass --model in place of --prediction.")
    if outputs.certificate is not None and "rows" not in more and len(inputs.positions) != 1:
        raise click.UsageError("A certificate is about one row. Give --rows a single position.")
    return inputs, outputs
