"""The command that writes a report."""

from pathlib import Path
from typing import Any

import click

import formalxai as fx
from formalxai.cli import options as shared
from formalxai.cli.queries import read_advice


@click.command()
@shared.table
@click.option("--protected", multiple=True, metavar="COLUMN", help="A feature such as sex. Repeatable.")
@click.option("--label", "labels", multiple=True, metavar="COLUMN=NAME", help="A name for the reader. Repeatable.")
@shared.advice
@click.option("--tolerance", type=float, metavar="SIZE", help="How far a regressor's prediction may move.")
@click.option("--pairwise", is_flag=True, help="Compare with the most similar row, which shows that row.")
@shared.space
@click.option("--certificates/--no-certificates", default=True, help="Attach them. They may hold the model.")
@click.option("--title", help="The page's heading.")
@click.option("--time-limit", type=float, default=10.0, help="Seconds for each part of each row.")
@click.option("--out", "-o", "page", type=shared.WRITTEN_FILE, default="report.html", help="The HTML file to write.")
def report(labels: tuple[str, ...], title: str | None, page: Path, **options: Any) -> None:
    """One page on some rows: the prediction, scores, a rule, what to change, and protected features."""
    from formalxai.cli.parsing import named_values
    from formalxai.cli.rows import Rows, answering
    from formalxai.reports.report import check_name

    check_name(page)
    inputs, _ = shared.take(options)
    read_advice(inputs, options)
    options |= {"domains": inputs.domains, "tolerance": inputs.tolerance, **inputs.narrowing.in_use()}
    options |= {"labels": dict(named_values(label, inputs.frame, inputs.groups) for label in labels)}
    options |= {"title": title} if title else {}

    def work(rows: Rows) -> fx.Report:
        return fx.report(inputs.model, rows.sample, inputs.chosen, **options)

    answering(inputs, work, uses_sample=True)[0].save(page)
    click.echo(f"Saved {page}", err=True)
