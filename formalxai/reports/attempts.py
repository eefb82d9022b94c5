"""A part that fails or runs out of time says so, and costs the others nothing."""

import warnings
from collections.abc import Callable
from dataclasses import replace

from formalxai.certificates.statement import Certificate
from formalxai.display.parts import Download, Finding, Standing
from formalxai.runtime.errors import FormalXAIError, FormalXAIWarning, Option, TimeLimitError, first_line

_MOST_BYTES = 5_000_000  # of one certificate in a report


def attempt(part: Callable[[], list[Finding]]) -> list[Finding]:
    """Any error counts, since the user's model may raise anything. Our warnings go into the small print."""
    try:
        with warnings.catch_warnings(record=True, action="ignore") as heard:
            warnings.simplefilter("always", FormalXAIWarning)
            first, *others = part()
    except Exception as error:
        return [Finding(Standing.OPEN, for_readers(error))]
    said = " ".join([first.text, *first.small_print])
    notes = [note for note in dict.fromkeys(for_readers(own.message) for own in heard) if note not in said]
    return [replace(first, small_print=[*first.small_print, *notes]), *others]


def for_readers(message: object) -> str:
    """Its cause, without the sentences that tell a programmer which option to pass."""
    if isinstance(message, TimeLimitError):
        return "The time limit came first."
    if not isinstance(message, FormalXAIError | FormalXAIWarning):
        return f"{type(message).__name__}: {first_line(message)}" if isinstance(message, Exception) else str(message)
    cause, *advice = "".join(f"\0{part}" if isinstance(part, Option) else str(part) for part in message.args).split(
        ". "
    )
    return ". ".join([cause.replace("\0", ""), *(own for own in advice if "\0" not in own)]).removesuffix(".") + "."


def certified(finding: Finding, name: str, words: str, certify: Callable[[], Certificate]) -> Finding:
    """With a certificate for download, or with the reason why there is none."""
    try:
        certificate = certify()
    except Exception as error:
        reason = for_readers(error)
    else:
        if len(certificate.content) <= _MOST_BYTES:
            download = Download(f"Certificate {words}", f"{name}.json", certificate.content)
            return replace(finding, downloads=[*finding.downloads, download])
        reason = f"It would take {len(certificate.content) / 1e6:.0f} MB."
    return replace(finding, small_print=[*finding.small_print, f"There is no certificate {words}. {reason}"])
