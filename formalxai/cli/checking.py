"""The command that checks a certificate."""

import re
from pathlib import Path

import click

from formalxai.cli import options as shared


@click.command()
@click.argument("proof", type=shared.FILE)
@click.option("--model", "model_file", type=shared.FILE, help="The model to check against, if PROOF holds none.")
@shared.allow_pickle
def check(proof: Path, model_file: Path | None, allow_pickle: bool) -> None:
    """Say what the certificate PROOF proves. The status is 0 only if it holds."""
    from formalxai import checker

    try:
        certificate, model = checker.read_certificate(proof), None
        if model_file is not None and not _is_own_file(model := model_file.read_bytes()):
            from formalxai.certificates.reviewing import translated

            model = translated(model_file, certificate, allow_pickle=allow_pickle)
        click.echo(checker.check(certificate, model))
    except checker.Rejected as error:
        click.echo(f"REJECTED: {error}", err=True)
        raise click.exceptions.Exit(1) from error


def _is_own_file(content: bytes) -> bool:
    """Whether it is LightGBM's text or XGBoost's JSON, which the checker reads itself."""
    return content.startswith(b"tree") or (re.match(rb'\s*\{\s*"', content) is not None and b'"learner"' in content)
