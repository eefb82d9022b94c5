"""The command that verifies a model as a whole."""

import math
from pathlib import Path
from typing import Any

import click

import formalxai as fx
from formalxai.cli import options as shared
from formalxai.cli.queries import record_of_rule

STATUS = {True: 0, False: 3, None: 4}  # 1 is an error, and 2 a misused option


@click.command()
@shared.whole_table
@click.option(
    "--invariant", multiple=True, metavar="COLUMN", help="A feature that is to make no difference. Repeatable."
)
@click.option(
    "--increasing", multiple=True, metavar="COLUMN", help="One with which the output never falls. Repeatable."
)
@click.option("--decreasing", multiple=True, metavar="COLUMN", help="One with which it never rises. Repeatable.")
@click.option("--other", type=shared.FILE, help="A second model, which is to agree with the first.")
@shared.choice("--output", "prediction raw probability", "What is compared. raw is the margin.")
@click.option("--tolerance", type=float, default=0.0, metavar="SIZE", help="How far a number may change.")
@shared.space
@click.option("--time-limit", type=float, default=60.0, help="Seconds for the verdict, and for each other part.")
@shared.group(shared.report, shared.plot)
@click.option("--certificate", type=shared.WRITTEN_FILE, help="Save a proof that it holds, or of the largest change.")
def verify(
    invariant: tuple[str, ...],
    increasing: tuple[str, ...],
    decreasing: tuple[str, ...],
    other: Path | None,
    **options: Any,
) -> None:
    """Prove a property of the whole model, over TABLE's ranges. The status is 0 if it holds, 3 if it fails, and 4 if
    that is undecided."""
    import pandas as pd

    from formalxai.importers.files.loading import load_model

    if sum(map(bool, (invariant, increasing or decreasing, other))) != 1:
        raise click.UsageError(
            "Ask one question: with --invariant, with --increasing and --decreasing, or with --other."
        )
    inputs, outputs = shared.take(options, rows="all", data_file=None)
    options |= {"domains": inputs.domains, "tolerance": inputs.tolerance, **inputs.narrowing.in_use()}
    if other is not None:
        second = load_model(other, allow_pickle=inputs.allow_pickle)
        found = fx.verify_equivalent(inputs.model, second, inputs.frame, **options)
    elif invariant:
        found = fx.verify_invariant(inputs.model, inputs.frame, invariant, **options)
    else:
        found = fx.verify_monotone(inputs.model, inputs.frame, increasing, decreasing, **options)
    text = str(found)
    outputs.records(pd.DataFrame([_record(found)]), text)
    inputs.name_doubts(inputs.frame, None)
    outputs.draw(lambda: fx.plots.verification(found))
    if outputs.certificate is not None:
        _certify(found, outputs.certificate, options["time_limit"])
    raise click.exceptions.Exit(STATUS[found.holds])


def _record(found: "fx.Verification") -> dict[str, Any]:
    import pandas as pd

    witness = None if found.witness is None else pd.DataFrame(found.witness).astype(object)
    lower, upper = found.worst or (None, None)
    return {
        "holds": found.holds,
        "witness": None
        if witness is None
        else witness.where(witness.notna(), None).rename(columns=str).to_dict("records"),
        "rows": found.rows.nonzero()[0].tolist(),
        "rows_complete": found.rows_complete,
        "worst_lower": lower,
        "worst_upper": None if upper == math.inf else upper,
        "regions": list(map(record_of_rule, found.regions)),
        "cut_short": found.cut_short,
        "text": " ".join(line.strip() for line in str(found).splitlines()),
    }


def _certify(found: "fx.Verification", path: Path, time_limit: float) -> None:
    """A property that is not proven keeps its own status, so that a script can still tell why."""
    try:
        fx.certify(found, time_limit=time_limit).save(path)
    except fx.FormalXAIError as error:
        if found.holds:
            raise
        left = f", and {path} is still the old one" * path.is_file()
        click.echo(f"Warning: No certificate is saved{left}. {error}", err=True)
