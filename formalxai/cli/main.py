"""The `formalxai` command."""

import sys
import warnings
from typing import Any

import click

import formalxai
from formalxai.cli import queries, reporting, scoring, terminal, verifying
from formalxai.runtime.errors import FormalXAIError, counted, first_line


class _Commands(click.Group):
    """Gives each error and warning one line."""

    def main(self, *args: Any, **kwargs: Any) -> Any:
        terminal.spell_out_what_cannot_be_encoded()
        try:
            return super().main(*args, **kwargs)
        except OSError as error:  # such as a full disk behind standard output
            where = "" if error.filename is None else f": {error.filename}"
            click.echo(f"Error: {error.strerror or first_line(error)}{where}.", err=True)
            terminal.drop_what_cannot_be_written()
            sys.exit(1)

    def invoke(self, ctx: click.Context) -> Any:
        def line(message: object) -> str:
            return terminal.for_terminal(message, self.commands.get(ctx.invoked_subcommand or "", self))

        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: click.echo(f"Warning: {line(message)}", err=True)
            try:
                return super().invoke(ctx)
            except FormalXAIError as error:
                raise click.ClickException(line(error)) from error
            except MemoryError as error:
                raise click.ClickException("There is not enough memory for this table or model.") from error


@click.command("compile")
@click.option("--jobs", type=int, default=-1, help="Processes, or -1 for all cores.")
def compile_kernels(jobs: int) -> None:
    """Compile all kernels now, and not on first use: for an image, or before the jobs of a cluster start."""
    from formalxai.runtime.precompiling import compile_all

    n_compiled, n_lost = compile_all(jobs)
    if n_lost:
        raise click.ClickException("The kernels cannot be kept. Set NUMBA_CACHE_DIR to a folder that can be written.")
    click.echo(f"Compiled {counted(n_compiled, 'kernel')}." if n_compiled else "All kernels are compiled already.")


@click.group(
    cls=_Commands,
    commands=[
        scoring.demo,
        reporting.report,
        scoring.explain,
        scoring.pairwise,
        scoring.compare,
        queries.axp,
        queries.cxp,
        queries.rule,
        queries.counterfactual,
        verifying.verify,
        queries.encode,
        queries.check,
        compile_kernels,
    ],
    context_settings={"show_default": True, "help_option_names": ["-h", "--help"], "max_content_width": 120},
)
@click.version_option(formalxai.__version__, prog_name="formalxai")
def main() -> None:
    """Feature attribution that can be trusted: nuSHAP, formal explanations and Pairwise Shapley values."""
