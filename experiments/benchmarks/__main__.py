"""python -m experiments.benchmarks: measure, and hold each figure against its target."""

import sys
from pathlib import Path

import click
from threadpoolctl import threadpool_limits

from experiments.benchmarks import (
    backends,
    catboost_models,
    certificates,
    counterfactuals,
    default_models,
    families,
    first_use,
    growth,
    last_release,
    models,
    pairwise,
    report,
    rules,
    sample,
    sampler,
    startup,
    verification,
)
from experiments.benchmarks.measuring import Target
from experiments.datasets import Unavailable
from experiments.report import markdown

BENCHMARKS = {
    module.__name__.rpartition(".")[2]: module
    for module in (
        sample,
        growth,
        startup,
        first_use,
        backends,
        models,
        default_models,
        sampler,
        last_release,
        catboost_models,
        families,
        pairwise,
        rules,
        counterfactuals,
        certificates,
        verification,
        report,
    )
}


@click.command(context_settings={"show_default": True})
@click.argument("names", nargs=-1, type=click.Choice(list(BENCHMARKS)))
@click.option(
    "--data", type=click.Path(file_okay=False, path_type=Path), default="data", help="As for the experiments."
)
def main(names: tuple[str, ...], data: Path) -> None:
    """Run the named benchmarks, or all. The status is 1 if a target is missed."""
    import sklearn.ensemble  # noqa: F401 (a limit reaches only the thread pools that are loaded)

    missed = False
    for name in names or BENCHMARKS:
        click.echo(f"\n## {name}\n")
        try:
            with threadpool_limits(1):
                for item in BENCHMARKS[name].run(data):
                    click.echo(item if isinstance(item, Target) else f"{markdown(item)}\n")
                    missed |= isinstance(item, Target) and not item.met
        except Unavailable as error:
            raise click.ClickException(str(error)) from error
    sys.exit(int(missed))


if __name__ == "__main__":
    main()
