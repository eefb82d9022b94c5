"""The small languages of options: tolerances, domains, groups of dummies and impossible combinations."""

import datetime
import re
from collections.abc import Collection, Sequence
from typing import Any

import pandas as pd

import formalxai as fx
from formalxai.core.errors import InputError, listing
from formalxai.core.schema import match_names

DURATION = re.compile(r"(\d{1,8}(?:\.\d+)?) ?(w|weeks?|d|days?|h|hours?|min|minutes?|s|seconds?)")
_SECONDS = {"w": 604_800, "d": 86_400, "h": 3_600, "m": 60, "s": 1}
_TRUTHS = {"true": "1", "false": "0"}


def assignments(options: Sequence[str]) -> dict[str, str]:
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


def parse_domains(options: Sequence[str], frame: pd.DataFrame, groups: Collection[str]) -> dict[Any, Any]:
    """Each as in age=0..15, or for a group as in job=job_chef,job_clerk."""
    return {
        name: _domain(text, "O" if name in groups else frame[find_column(name, frame)].dtype.kind)
        for name, text in assignments(options).items()
    }


def parse_impossible(option: str, frame: pd.DataFrame, groups: Collection[str]) -> dict[Any, Any]:
    """Conditions that cannot all hold, as in "age=0..15; job=pilot,judge"."""
    conditions = [condition for condition in option.split(";") if condition.strip()]
    if len(assignments(conditions)) < len(conditions):
        raise InputError(f"--impossible has two conditions on one column in {option!r}. Keep one.")
    return parse_domains(conditions, frame, groups)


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


def _domain(text: str, kind: str) -> fx.Real | fx.Integer | fx.Categorical:
    """`kind` is that of the column's dtype."""
    values = [value.strip() for value in text.split(",")]
    missing, values = "missing" in values, [value for value in values if value != "missing"]
    if len(values) == 1 and (found := re.fullmatch(r"(int:)?(.*?)\.\.(.*)", values[0])):
        low, high = parse_number(found[2] or "-inf"), parse_number(found[3] or "inf")
        return (fx.Integer if found[1] else fx.Real)(low, high, missing=missing)
    if kind == "b":
        values = [_TRUTHS.get(value.casefold(), value) for value in values]
    listed = [parse_number(value) for value in values] if kind in "iufb" else values
    return fx.Categorical([*listed, None] if missing else listed)


def find_column(name: str, frame: pd.DataFrame) -> Any:
    return frame.columns[match_names([name], [str(label) for label in frame], "The table")[0]]
