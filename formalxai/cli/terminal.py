"""What is said on the terminal: in the words of the command that is running, and in an encoding that it can take.

A message names its ways out as `Option` parts. Here each becomes the command's own flag, and a way out that the
command does not offer is left unsaid.
"""

import codecs
import io
import sys
from contextlib import suppress

import click

from formalxai.runtime.errors import FormalXAIError, FormalXAIWarning, Option

Part = str | Option

# Python's arguments whose flags go by another name.
_FLAGS = {
    "domains": "--domain",
    "fixed": "--fix",
    "weights": "--weight",
    "groups": "--group",
    "steps": "--step",
    "labels": "--label",
}

_IN_ASCII = {"≤": "<=", "≥": ">=", "≠": "!=", "≈": "~", "−": "-", "→": "->", "∈": "in", "∉": "not in", "∞": "inf"}


def for_terminal(message: object, command: click.Command) -> str:
    """An error or a warning as one line of printable text."""
    from formalxai.data.schema import printable

    if isinstance(message, FormalXAIError | FormalXAIWarning):
        cause, *advice = _sentences([part if isinstance(part, Option) else str(part) for part in message.args])
        kept = [cause, *(sentence for sentence in advice if _can_be_followed(sentence, command))]
        message = " ".join("".join(_spelled(part, command) for part in sentence) for sentence in kept)
    return printable(" ".join(str(message).split()))


def _sentences(parts: list[Part]) -> list[list[Part]]:
    sentences: list[list[Part]] = [[]]
    for part in parts:
        if isinstance(part, Option):
            sentences[-1].append(part)
            continue
        *finished, begun = part.split(". ")
        for end in finished:
            sentences[-1].append(end + ".")
            sentences.append([])
        sentences[-1].append(begun)
    return sentences


def _can_be_followed(sentence: list[Part], command: click.Command) -> bool:
    options = [part for part in sentence if isinstance(part, Option)]
    return not options or any(_flag(option, command) for option in options)


def _spelled(part: Part, command: click.Command) -> str:
    if isinstance(part, str):
        return part
    return _flag(part, command) or f"{part} (in Python)"


def _flag(option: Option, command: click.Command) -> str | None:
    """How to give this option to the command, if it takes the option with that value."""
    parameter = _parameter(option.name, command)
    if parameter is None:
        # Where there is no scope to choose, the column of predictions is what makes the table a sample.
        return _flag(Option("prediction"), command) if (option.name, option.value) == ("scope", "sample") else None
    flag = max(parameter.opts, key=len)
    if parameter.is_flag:
        return flag
    if option.value is None:
        return flag if parameter.metavar is None else f"{flag} {parameter.metavar}"
    if isinstance(parameter.type, click.Choice) and option.value not in parameter.type.choices:
        return None
    return f"{flag} {option.value}"


def _parameter(name: str, command: click.Command) -> click.Option | None:
    flag = _FLAGS.get(name, "--" + name.replace("_", "-"))
    for parameter in command.params:
        if isinstance(parameter, click.Option) and (parameter.name == name or flag in parameter.opts):
            return parameter
    return None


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
