"""The small languages of options: tolerances, domains, groups of dummies and impossible combinations."""

import datetime
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

import formalxai as fx
from formalxai.cli.spellings import QUOTED, TRUTH, named_by
from formalxai.data.schema import match_names
from formalxai.runtime.errors import InputError, listing

DURATION = re.compile(r"(\d{1,8}(?:\.\d+)?) ?(w|weeks?|d|days?|h|hours?|min|minutes?|s|seconds?)")
_SECONDS = {"w": 604_800, "d": 86_400, "h": 3_600, "m": 60, "s": 1}

Groups: TypeAlias = Mapping[str, list[Any]]
ValuesOf: TypeAlias = Callable[[Any], Collection[Any]]  # from a column to the categories that an option may name


def assignments(options: Sequence[str]) -> dict[str, str]:
    """From columns to numbers or sizes, which hold no = themselves."""
    if odd := [option for option in options if "=" not in option]:
        raise InputError(f"{odd[0]!r} must have the form COLUMN=VALUE.")
    return {name.strip(): value.strip() for name, _, value in (option.rpartition("=") for option in options)}


def parse_number(text: str) -> float:
    try:
        return float(text)
    except ValueError as error:
        raise InputError(f"{text!r} is not a number.") from error


def parse_tolerance(text: str) -> Any:
    """A number, a percentage, or a duration such as 30d or 12 hours."""
    if found := DURATION.fullmatch(text):
        return datetime.timedelta(seconds=float(found[1]) * _SECONDS[found[2][0]])
    return fx.Relative(parse_number(text[:-1]) / 100) if text.endswith("%") else parse_number(text)


def parse_domains(options: Sequence[str], frame: pd.DataFrame, groups: Groups, values_of: ValuesOf) -> dict[Any, Any]:
    """Each as in age=0..15, or for a group as in job=job_chef,job_clerk."""
    domains = {}
    for option in options:
        name, text = named_values(option, frame, groups)
        if name in groups:
            domains[name] = _domain(text, groups[name], "O")
        else:
            label = find_column(name, frame)
            kind = np.asarray(frame[label].dropna().infer_objects()).dtype.kind
            domains[label] = _domain(text, values_of(label), kind)
    return domains


def parse_impossible(option: str, frame: pd.DataFrame, groups: Groups, values_of: ValuesOf) -> dict[Any, Any]:
    """Conditions that cannot all hold, as in "age=0..15; job=pilot,judge"."""
    conditions = [condition for condition in _split(option, ";") if condition]
    if len(domains := parse_domains(conditions, frame, groups, values_of)) < len(conditions):
        raise InputError(f"--impossible has two conditions on one column in {option!r}. Keep one.")
    return domains


def parse_groups(options: Sequence[str], frame: pd.DataFrame) -> dict[str, list[Any]]:
    """Each as in job=job_chef,job_clerk. A final * stands for the rest of any name, as in job=job_*."""
    groups: dict[str, list[Any]] = {}
    for option in options:
        name, _, columns = (part.strip() for part in option.partition("="))
        if not name or not columns:
            raise InputError(f"--group takes NAME=COLUMNS, as in job=job_chef,job_clerk or job=job_*, not {option!r}.")
        if name in groups:
            raise InputError(f"--group names {name!r} twice. List all its columns in one, with commas between them.")
        groups[name] = [label for pattern in columns.split(",") for label in _matches(pattern.strip(), frame)]
    return groups


def _matches(pattern: str, frame: pd.DataFrame) -> list[Any]:
    if not pattern.endswith("*") or pattern in frame:
        return [find_column(pattern, frame)]
    if found := [label for label in frame if str(label).startswith(pattern[:-1])]:
        return found
    raise InputError(f"No column starts with {pattern[:-1]!r}. The columns are {listing(list(frame), 40)}.")


def named_values(option: str, frame: pd.DataFrame, groups: Groups) -> tuple[str, str]:
    """The column and the values. Either may hold a =, as in employment=>=7."""
    for sign in reversed(list(re.finditer("=", option))):
        if (name := option[: sign.start()].strip()) in groups or find_columns([name], frame):
            return name, option[sign.end() :]
    return next(iter(assignments([option]).items()))


def _domain(text: str, values: Collection[Any], kind: str) -> fx.Real | fx.Integer | fx.Categorical:
    """`values` are those that the column is known to have, and `kind` is that of their dtype."""
    texts = _split(text, ",")
    missing, texts = "missing" in texts, [text for text in texts if text != "missing"]
    found = re.fullmatch(r"(int:)?(.*?)\.\.(.*)", texts[0]) if len(texts) == 1 else None
    if found and not (kind == "O" and named_by(texts[0], values) in values):
        low, high = parse_number(found[2] or "-inf"), parse_number(found[3] or "inf")
        return (fx.Integer if found[1] else fx.Real)(low, high, missing=missing)
    if kind in "iufb":
        listed = [float(TRUTH[text.casefold()]) if text.casefold() in TRUTH else parse_number(text) for text in texts]
    else:
        listed = [named_by(text, values) for text in texts]
    return fx.Categorical([*listed, None] if missing else listed)


def _split(text: str, separator: str) -> list[str]:
    """The parts between separators. A value in quotes, as results print it, may hold one."""
    quoted = rf"(?:^|(?<=[=,]))\s*(?:{QUOTED.pattern})(?=\s*(?:[,;]|$))"
    return [part.strip() for part in re.findall(rf"(?:{quoted}|[^{separator}])+", text)]


def find_column(name: str, frame: pd.DataFrame) -> Any:
    """Columns without a header go by their numbers, or by x0, x1 and so on, as results print them."""
    name = name.removeprefix("x") if isinstance(frame.columns, pd.RangeIndex) else name
    return frame.columns.tolist()[match_names([name], [str(label) for label in frame], "The table")[0]]


def find_columns(names: Iterable[str], frame: pd.DataFrame) -> list[Any]:
    """Those of the columns that this frame has."""
    found = []
    for name in names:
        with suppress(InputError):
            found.append(find_column(name, frame))
    return found
