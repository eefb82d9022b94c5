"""python -m experiments: run the papers' experiments, and write one report."""

import platform
import sys
from pathlib import Path
from typing import Any

import click

import formalxai as fx
from experiments import boolean, explanation_game, fidelity, home, irrelevance, molecules, on_the_model
from experiments.datasets import Unavailable
from experiments.report import Report
from experiments.runner import Settings, Unit, checksum, need, run, versions

# Each has `units(settings)`, and `report(results, settings, page)` for the results of those units by name.
EXPERIMENTS: dict[str, Any] = {
    "game": explanation_game,
    "model": on_the_model,
    "boolean": boolean,
    "fidelity": fidelity,
    "irrelevance": irrelevance,
    "home": home,
    "polymer": molecules.POLYMER,
    "drug": molecules.DRUG,
}
_FOLDER = click.Path(file_okay=False, path_type=Path)


@click.command(context_settings={"show_default": True})
@click.argument("names", nargs=-1, type=click.Choice(list(EXPERIMENTS)))
@click.option("--data", type=_FOLDER, default="data", help="Where the data is, and where downloads go.")
@click.option("--out", type=_FOLDER, default="results", help="For the report, and for the finished units.")
@click.option("--quick", is_flag=True, help="Fewer rows and smaller models: minutes in all.")
@click.option("--seed", type=click.IntRange(0, 2**31), default=0)
@click.option("--jobs", type=click.IntRange(1), default=1, help="Worker processes. Timings are best with one.")
@click.option("--scheduler", metavar="ADDRESS", help="A Dask scheduler whose workers see this checkout and --data.")
def main(
    names: tuple[str, ...], data: Path, out: Path, quick: bool, seed: int, jobs: int, scheduler: str | None
) -> None:
    """Run the named experiments, or all. Run it again to resume."""
    settings, page = Settings(data.resolve(), quick, seed), Report(out)
    try:
        for module in ("shap", "xgboost", "pooch"):
            need(module, "experiments")
        plans, skipped = _plan(names or tuple(EXPERIMENTS), settings)
        units = [unit for plan in plans.values() for unit in plan]
        results = iter(run(units, out / "units", n_jobs=jobs, scheduler=scheduler))
    except (Unavailable, OSError, fx.FormalXAIError) as error:
        raise click.ClickException(str(error)) from error
    libraries = ", ".join(f"{name} {version}" for name, version in versions().items())
    page.text(
        "# Results",
        f"{'Quick' if quick else 'Full'} settings, seed {seed}. Python {platform.python_version()}, {libraries}.",
        *skipped,
    )
    for name, plan in plans.items():
        EXPERIMENTS[name].report({unit.name: next(results) for unit in plan}, settings, page)
    files = sorted({item for unit in units for item in unit.arguments if isinstance(item, Path)})
    page.text("## Data files", "\n".join(f"- {path.name}: SHA-256 {checksum(path)[:16]}…" for path in files) or "None.")
    click.echo(f"Wrote {page.save()}")
    sys.exit(1 if skipped else 0)


def _plan(names: tuple[str, ...], settings: Settings) -> tuple[dict[str, list[Unit]], list[str]]:
    """What is missing is told before any work starts, and does not stop the rest."""
    plans: dict[str, list[Unit]] = {}
    skipped = []
    for name in dict.fromkeys(names):
        try:
            for unit in EXPERIMENTS[name].units(settings):
                plans.setdefault(name, []).append(unit)
        except Unavailable as error:
            skipped.append(f"Skipped {'part of ' * (name in plans)}{name}. {error}")
            click.echo(skipped[-1], err=True)
    return plans, skipped


if __name__ == "__main__":
    main()
