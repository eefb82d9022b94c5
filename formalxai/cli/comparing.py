"""The command that sets SHAP beside nuSHAP."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

import formalxai as fx
from formalxai.cli import options as shared
from formalxai.cli.options import choice

if TYPE_CHECKING:
    import pandas as pd

    from formalxai.analysis.comparison import Comparison
    from formalxai.cli.inputs import Inputs

_TOP_FEATURES = 5  # as deep as the RBO looks


@click.command()
@shared.table
@shared.problem
@choice(
    "--shap-explainer", "auto exact permutation sampling tree", "auto is exact up to 10 features. tree is TreeSHAP."
)
@choice("--scope", "sample model", "Take nuSHAP on a sample (the rows that shap queried, if any), or on the model.")
@shared.group(shared.explained, shared.accuracy, shared.run, shared.report, shared.plot, shared.top)
@click.option("--scores", type=shared.FILE, help="Your own scores in place of shap's: a table, or a .npy array.")
@click.option("--misleading", is_flag=True, help="Give the weight that SHAP puts on features proven irrelevant.")
@click.option("--global-plot", type=shared.WRITTEN_FILE, help="Save a picture of global SHAP beside global nuSHAP.")
def compare(top: int, scores: Path | None, misleading: bool, global_plot: Path | None, **options: Any) -> None:
    """Run shap and nuSHAP on rows of TABLE, and compare their rankings."""
    from formalxai.cli.outputs import Outputs

    (inputs, outputs), global_picture = shared.take(options), Outputs(plot=global_plot)
    options["target"] = inputs.target(options["target"] or "predicted")
    if scores is not None:
        if click.get_current_context().get_parameter_source("shap_explainer") != ParameterSource.DEFAULT:
            raise click.UsageError("Pass --scores or --shap-explainer, not both.")
        options["shap_explainer"] = _own_scores(scores, inputs)
    found = fx.compare(inputs.model, inputs.background, inputs.chosen, **inputs.problem, **options)
    if misleading:
        frame = found.misleading().reset_index(drop=True)
        frame.insert(0, "row", inputs.positions)
        outputs.records(frame, _misleading_as_text(frame))
    else:
        frame = _overlaps(found, inputs.positions)
        outputs.records(frame, f"{_overlaps_as_text(frame)}\n\n{found}")
    outputs.draw(lambda: fx.plots.side_by_side(found, max_display=top) if len(frame) == 1 else fx.plots.overlap(found))
    global_picture.draw(lambda: fx.plots.global_side_by_side(found, max_display=top))


def _own_scores(path: Path, inputs: "Inputs") -> Any:
    """The scores of the chosen rows, from a file that has a line for each of those, or else for every row."""
    import numpy as np

    from formalxai.cli.cells import typed
    from formalxai.cli.table_files import read_cells
    from formalxai.core.errors import InputError, first_line
    from formalxai.core.schema import match_names

    if path.suffix.lower() == ".npy":
        try:
            array = np.atleast_2d(np.load(path, allow_pickle=False))
        except (OSError, ValueError, EOFError) as error:
            raise InputError(f"Cannot read {path} as an array: {first_line(error)}") from error
        return _of_chosen_rows(array, inputs)
    names = [str(name) for name in inputs.frame]
    frame, untyped, semicolons = read_cells(path, names, None)
    header = [str(name) for name in frame]
    if header != [str(j) for j in range(len(header))]:
        frame = frame.iloc[:, match_names(names, header, str(path))]
    frame = typed(frame, str(path), inputs.decimal, semicolons, (), {}) if untyped else frame
    return _of_chosen_rows(frame.to_numpy(), inputs)


def _of_chosen_rows(scores: Any, inputs: "Inputs") -> Any:
    is_for_every_row = len(scores) == len(inputs.frame) != len(inputs.positions)
    return scores[inputs.positions] if is_for_every_row else scores


def _overlaps(found: "Comparison", positions: list[int]) -> "pd.DataFrame":
    frame = found.to_frame().drop(columns="row_label").reset_index().assign(row=positions)
    caveats = {name: frame.pop(name) for name in ("scope", "exact", "note")}
    frame["nushap_top"] = [names[:_TOP_FEATURES] for names in found.nushap.ranking()]
    frame["shap_top"] = [names[:_TOP_FEATURES] for names in found.shap.ranking()]
    return frame.assign(**caveats)


def _overlaps_as_text(frame: "pd.DataFrame") -> str:
    columns = ["row", "rbo", "rbo_lowest", "rbo_highest", "rbo_abs", "n_samples"]
    return str(frame[columns].round(3).to_string(index=False))


def _misleading_as_text(frame: "pd.DataFrame") -> str:
    from formalxai.core.schema import printable

    shown = frame[["row", "irrelevant_share", "irrelevant_first", "outranks_relevant", "scope"]].round(3)
    shown["outranking"] = [printable(", ".join(names)) for names in frame["outranking"]]
    noted = frame[frame["note"] != ""].groupby("note", sort=False)["row"]
    notes = [f"Row {', '.join(map(str, rows))}: {note}" for note, rows in noted]
    return "\n\n".join([shown.to_string(index=False), *notes])
