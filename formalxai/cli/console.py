"""Standard output and standard error, whatever their encoding and wherever they lead."""

import codecs
import io
import sys
from contextlib import suppress

_IN_ASCII = {"≤": "<=", "≥": ">=", "≠": "!=", "≈": "~", "−": "-", "→": "->", "∈": "in", "∉": "not in", "∞": "inf"}


def spell_out_what_cannot_be_encoded() -> None:
    """On a console that is not UTF-8, our symbols get their ASCII forms, and other characters an escape."""
    codecs.register_error("formalxai", _spelled_out)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="formalxai")


def _spelled_out(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    character = error.object[error.start]
    return _IN_ASCII.get(character, character.encode("unicode_escape").decode()), error.start + 1


def drop_what_cannot_be_written() -> None:
    """After a failed write. Python would try again on leaving, and report the same failure in its own words."""
    try:
        sys.stdout.flush()
    except OSError:
        with suppress(OSError):
            sys.stdout.close()
