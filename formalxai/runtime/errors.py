"""The errors and the warning that formalxai raises, and checks of common arguments."""

import importlib
import inspect
import math
import warnings
from collections.abc import Callable, Collection
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any


@dataclass(frozen=True)
class Option:
    """An argument that a message is about, with the value that it recommends, if any.

    It reads as Python spells it. The command line spells it as a flag instead. Where Python needs more than a name
    and a value, `python` has its words: `Option("tolerance", python="similarity=fx.Similarity(prediction=tolerance)")`.
    """

    name: str
    value: object = None
    python: str | None = None

    def __str__(self) -> str:
        if self.python is not None:
            return self.python
        return self.name if self.value is None else f"{self.name}={self.value!r}"


class FormalXAIError(Exception):
    """The root of every error that formalxai raises.

    Its message comes in parts, text and options: `InputError("Raise ", Option("time_limit"), ".")`.
    """

    @property
    def options(self) -> tuple[Option, ...]:
        """The arguments that the error is about."""
        return tuple(part for part in self.args if isinstance(part, Option))

    def __str__(self) -> str:
        return worded(self)


class InputError(FormalXAIError, ValueError):
    """An argument, a table or a file cannot be used as it is."""


class NoExplanationError(InputError):
    """Not even all features together guarantee the prediction."""


class UnsupportedModelError(FormalXAIError, ValueError):
    """The model cannot be represented exactly, so nothing is claimed about it."""


class LimitError(FormalXAIError, ValueError):
    """The work asked for is beyond a stated limit."""


class UndecidedError(FormalXAIError):
    """A query ended without an answer. It proves nothing either way."""


class TimeLimitError(UndecidedError, TimeoutError):
    """The time limit ended a query."""

    def __init__(self, *parts: str | Option) -> None:
        self.args = parts  # TimeoutError would take several parts for an error number and a file name


class RefittedError(InputError, UndecidedError):
    """The model has changed since it was handed over, so what is known of it is out of date."""


class MissingExtraError(FormalXAIError, ImportError):
    """An optional dependency is not installed."""


class FormalXAIWarning(UserWarning):
    """A result is valid, but weaker than was asked for or less telling than it looks."""

    def __str__(self) -> str:
        return worded(self)


_NOT_THE_USER = ("formalxai.", "contextlib", "functools")  # modules


def warn(*parts: str | Option) -> None:
    """Issue a `FormalXAIWarning` at the user's own line, however deep in formalxai this is called."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith(_NOT_THE_USER):
        frame, level = frame.f_back, level + 1
    warnings.warn(FormalXAIWarning(*parts), stacklevel=level)


def worded(message: BaseException, spell: Callable[[Option], str] = str) -> str:
    """The text of one of our errors or warnings, with each option spelled for some audience."""
    return "".join(spell(part) if isinstance(part, Option) else str(part) for part in message.args)


def require(module: str, extra: str) -> Any:
    """Import an optional module, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f'This needs {module.partition(".")[0]}. In the formalxai checkout, run: pip install ".[{extra}]"'
        ) from error


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(Option(name), f" must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def check_fraction(name: str, value: object) -> None:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise InputError(Option(name), f" must be a number between 0 and 1, both excluded, not {value!r}.")


def check_count(name: str, value: object, least: int = 1) -> None:
    if not isinstance(value, Integral) or int(value) < least:
        raise InputError(Option(name), f" must be a whole number, {least} or more, not {value!r}.")


def check_size(name: str, value: object) -> None:
    if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise InputError(Option(name), f" must be a finite number, 0 or more, not {value!r}.")


def listing(items: Collection[object], most: int = 8) -> str:
    """The first few items, for a message."""
    shown = ", ".join(repr(item) for item in list(items)[:most])
    return shown + (f" and {len(items) - most} more" if len(items) > most else "")


def first_line(error: BaseException) -> str:
    """A foreign error in one line."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
