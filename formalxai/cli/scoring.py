"""The commands that give scores, and the one that sets SHAP beside them."""

import textwrap
from dataclasses import replace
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
@click.option("--plot", type=shared.WRITTEN_FILE, default="formalxai-demo.png", help="Where to save the picture.")
@click.option("--report", "page", type=shared.WRITTEN_FILE, default="formalxai-demo.html", help="And the report.")
def demo(plot: Path, page: Path) -> None:
    """Train a model on bundled data, and explain one prediction."""
    from sklearn.datasets import load_breast_cancer
    from sklearn.ensemble import GradientBoostingClassifier

    from formalxai.cli.outputs import Outputs

    outputs, data = Outputs(plot=plot), load_breast_cancer(as_frame=True)
    click.echo("Boosted trees on scikit-learn's breast cancer data.\n")
    fitted = GradientBoostingClassifier(n_estimators=50, random_state=0).fit(data.data, data.target_names[data.target])
    model, row = fx.import_model(fitted), data.data.iloc[[19]]
    result = fx.NuShapExplainer(model, data.data)(row)[0]
    oracle = fx.model_oracle(model, row, data=data.data)
    click.echo(result)
    for heading, answer in (
        ("A smallest sufficient reason", fx.find_axp(oracle, smallest=True)),
        ("A rule that holds for other rows too", fx.find_rule(oracle)),
        ("The nearest change that overturns the prediction", fx.find_counterfactual(oracle)),
    ):
        click.echo(f"\n{heading}:\n{textwrap.indent(str(answer), '  ')}")
    outputs.draw(lambda: fx.plots.bar(result))
    fx.report(model, data.data, row, title="Why the model calls this tumour benign").save(page)
    click.echo(f"\nSaved {plot}, and all of this as a page with its certificates: {page}")


@click.command()
@shared.table
@shared.prediction
@shared.problem
@click.option("--scope", type=click.Choice(["model", "sample"]), help="Reason over the model (default), or a sample.")
@choice("--sample", "guided data", "Under sample scope: search for more rows, or take the data alone.")
@shared.budget
@shared.backend
@choice("--method", "auto exact sampling cgt", "auto is exact where that is cheap.")
@click.option("--joint", is_flag=True, help="Make the guarantee hold for all features at once.")
@shared.group(shared.accuracy, shared.run, shared.report, shared.plot, shared.top, shared.certificate)
@click.option("--importance", is_flag=True, help="Give the mean scores of all rows, or of those in --rows.")
def explain(top: int, importance: bool, **options: Any) -> None:
    """nuSHAP scores for rows of TABLE."""
    from formalxai.cli.on_table import scores_on_table
    from formalxai.cli.rows import Rows, answering

    if importance and options["certificate"] is not None:
        raise click.UsageError("A mean over rows has no certificate. Drop --importance or --certificate.")
    if importance and click.get_current_context().get_parameter_source("rows") is ParameterSource.DEFAULT:
        options["rows"] = "all"
    inputs, outputs = shared.take(options)
    if outputs.certificate is not None:
        if options["scope"] == "sample" or options["method"] not in ("auto", "exact"):
            raise click.UsageError("Only exact scores on the model have a certificate. Drop --scope and --method.")
        options["method"] = "exact"
    if inputs.prediction is not None and options["scope"] == "model":
        raise click.UsageError("--scope model needs --model. With --prediction, the table is the sample.")

    def work(rows: Rows) -> tuple[fx.Attribution, Any]:
        if inputs.prediction is not None:
            return scores_on_table(rows, options, importance=importance), None
        data = rows.sample if options["scope"] == "sample" else inputs.data
        explainer = fx.NuShapExplainer(inputs.model, data, **inputs.problem, **options)
        return explainer.importance(rows.chosen) if importance else explainer(rows.chosen), explainer

    uses_sample = inputs.prediction is not None or options["scope"] == "sample"
    (result, explainer), rows = answering(inputs, work, uses_sample=uses_sample)
    outputs.scores(rows.completed(result), inputs.positions, top)
    outputs.draw(lambda: fx.plots.bar(result, max_display=top))
    if outputs.certificate is not None:
        outputs.certify(explainer.oracle(inputs.chosen), result, options["time_limit"])


@click.command()
@shared.table
@choice("--pairs", "similar cosine correlation random", "How a reference is chosen. similar is Euclidean.")
@click.option("--unscaled", is_flag=True, help="Take distances on the numbers as they are.")
@click.option("--match", multiple=True, metavar="COLUMN", help="A column that the reference must share. Repeatable.")
@click.option("--within", multiple=True, metavar="COLUMN=SIZE", help="As in sqft=10%, grade=1 or sold=30d. Repeatable.")
@click.option("--weight", multiple=True, metavar="COLUMN=WEIGHT", help="A column's weight in the distance. Repeatable.")
@click.option("--radius", type=float, help="The greatest distance of a reference.")
@click.option(
    "--reference", type=shared.FILE, metavar="FILE", help="A table with one reference for all rows, or one for each."
)
@shared.explained
@choice("--method", "auto exact kernel", "kernel treats any model as a black box.")
@click.option("--budget", type=int, help="Predictions that a black box may spend on a row.")
@click.option("--alpha", type=float, default=0.05, help="The chance that an interval misses.")
@shared.group(shared.run, shared.report, shared.plot, shared.top)
def pairwise(top: int, reference: Path | None, **options: Any) -> None:
    """Why rows of TABLE differ from a comparable row."""
    import numpy as np

    from formalxai.cli.rows import Rows, answering
    from formalxai.runtime.errors import NoExplanationError

    within = options["within"]
    pairs = _pairs(
        reference, *(options.pop(name) for name in ("pairs", "unscaled", "match", "within", "weight", "radius"))
    )
    named = [*pairs.match, *pairs.within, *pairs.weights] if isinstance(pairs, fx.Comparable) else []
    inputs, outputs = shared.take(options, also=named, within=within, reference=reference)
    options["target"] = inputs.target(options["target"])

    def work(rows: Rows) -> fx.Attribution:
        explainer = fx.PairwiseExplainer(inputs.model, rows.sample, pairs=pairs, **options)
        if reference is not None:
            references = inputs.frames[reference]
            has_one_each = len(references) == len(inputs.positions)
            kept = [position not in rows.notes for position in inputs.positions]
            return explainer(rows.chosen, references[kept] if has_one_each else references)
        found = explainer(rows.chosen)
        if np.isnan(found.values).all():
            raise NoExplanationError(found.note[0])
        in_file = rows.sample.index.to_numpy()[found.reference_index]
        return replace(found, reference_index=np.where(found.reference_index < 0, found.reference_index, in_file))

    result, rows = answering(inputs, work, uses_sample=reference is None)
    outputs.scores(rows.completed(result), inputs.positions, top)
    outputs.draw(lambda: (fx.plots.waterfall if len(result) == 1 else fx.plots.beeswarm)(result, max_display=top))


def _pairs(
    reference: Path | None, kind: str, unscaled: bool, match: Any, within: Any, weight: Any, radius: float | None
) -> Any:
    from formalxai.cli.parsing import assignments, parse_number, parse_tolerance

    comparable = bool(match or within or weight) or radius is not None
    if comparable + (kind != "similar") + (reference is not None) > 1:
        raise click.UsageError("Choose references in one way: --pairs, --reference, or --match and its kin.")
    if not comparable:
        return kind if kind == "random" else fx.Similar("euclidean" if kind == "similar" else kind, scale=not unscaled)
    return fx.Comparable(
        match=match,
        within={name: parse_tolerance(size) for name, size in assignments(within).items()},
        weights={name: parse_number(size) for name, size in assignments(weight).items()},
        radius=radius,
        scale=not unscaled,
    )


@click.command()
@shared.table
@shared.problem
@choice(
    "--shap-explainer", "auto exact permutation sampling tree", "auto is exact up to 10 features. tree is TreeSHAP."
)
@choice("--scope", "sample model", "Take nuSHAP on a sample (the rows that shap queried, if any), or on the model.")
@choice("--sample", "auto guided data", "auto is the rows that shap queried, or else a guided sample.")
@shared.budget
@shared.group(shared.explained, shared.accuracy, shared.run, shared.report, shared.plot, shared.top)
@click.option("--scores", type=shared.FILE, help="Your own scores in place of shap's: a table, or a .npy array.")
@click.option(
    "--misleading",
    is_flag=True,
    help="Give SHAP's weight on irrelevant features: proven so, or searched in a black box.",
)
@click.option("--global-plot", type=shared.WRITTEN_FILE, help="Save a picture of global SHAP beside global nuSHAP.")
def compare(top: int, scores: Path | None, misleading: bool, global_plot: Path | None, **options: Any) -> None:
    """Run shap and nuSHAP on rows of TABLE, and compare their rankings."""
    from formalxai.cli.outputs import Outputs
    from formalxai.cli.rows import Rows, answering

    (inputs, outputs), global_picture = shared.take(options), Outputs(plot=global_plot)
    options["target"] = inputs.target(options["target"] or "predicted")
    names_explainer = click.get_current_context().get_parameter_source("shap_explainer") != ParameterSource.DEFAULT
    if scores is not None and names_explainer:
        raise click.UsageError("Pass --scores or --shap-explainer, not both.")
    own_scores = None if scores is None else _own_scores(scores, inputs)

    def work(rows: Rows) -> "Comparison":
        if own_scores is not None:
            kept = [position not in rows.notes for position in inputs.positions]
            options["shap_explainer"] = own_scores[kept] if len(own_scores) == len(kept) else own_scores
        return fx.compare(inputs.model, rows.sample, rows.chosen, **inputs.problem, **options)

    found, rows = answering(inputs, work, uses_sample=True)
    if misleading:
        frame = rows.completed_frame(found.misleading())
        outputs.records(frame, _misleading_as_text(frame))
    else:
        frame = rows.completed_frame(_overlaps(found))
        outputs.records(frame, "\n\n".join([_overlaps_as_text(frame), *_notes(frame[frame["rbo"].isna()]), str(found)]))
    outputs.draw(lambda: fx.plots.side_by_side(found, max_display=top) if len(frame) == 1 else fx.plots.overlap(found))
    global_picture.draw(lambda: fx.plots.global_side_by_side(found, max_display=top))


def _own_scores(path: Path, inputs: "Inputs") -> Any:
    """The scores of the chosen rows, from a file that has a line for each of those, or else for every row."""
    import numpy as np

    from formalxai.cli.reading import Reader
    from formalxai.runtime.errors import InputError, first_line

    if path.suffix.lower() == ".npy":
        try:
            array = np.atleast_2d(np.load(path, allow_pickle=False))
        except (OSError, ValueError, EOFError) as error:
            raise InputError(f"Cannot read {path} as an array: {first_line(error)}") from error
        return _of_chosen_rows(array, inputs)
    reader = Reader(labels=[str(name) for name in inputs.frame], decimal=inputs.decimal)
    return _of_chosen_rows(reader.read(path)[path].to_numpy(), inputs)


def _of_chosen_rows(scores: Any, inputs: "Inputs") -> Any:
    is_for_every_row = len(scores) == len(inputs.frame) != len(inputs.positions)
    return scores[inputs.positions] if is_for_every_row else scores


def _overlaps(found: "Comparison") -> "pd.DataFrame":
    frame = found.to_frame().drop(columns="row_label").reset_index(drop=True)
    caveats = {name: frame.pop(name) for name in ("scope", "exact", "note", "cut_short")}
    frame["nushap_top"] = [names[:_TOP_FEATURES] for names in found.nushap.ranking()]
    frame["shap_top"] = [names[:_TOP_FEATURES] for names in found.shap.ranking()]
    return frame.assign(**caveats)


def _overlaps_as_text(frame: "pd.DataFrame") -> str:
    columns = ["row", "rbo", "rbo_lowest", "rbo_highest", "rbo_abs", "n_samples"]
    return str(frame[columns].round(3).to_string(index=False))


def _misleading_as_text(frame: "pd.DataFrame") -> str:
    from formalxai.data.schema import printable

    shown = frame[["row", "irrelevant_share", "irrelevant_first", "outranks_relevant", "scope"]].round(3)
    for heading in ("outranking", "undecided"):
        lines = [printable(", ".join(names)) if isinstance(names, list | tuple) else "" for names in frame[heading]]
        if heading == "outranking" or any(lines):
            shown[heading] = lines
    return "\n\n".join([shown.to_string(index=False), *_notes(frame)])


def _notes(frame: "pd.DataFrame") -> list[str]:
    noted = frame[frame["note"] != ""].groupby("note", sort=False)["row"]
    return [f"Row {', '.join(map(str, rows))}: {note}" for note, rows in noted]
