"""The three options that narrow a feature space, as the user gave them, and the cut that a radius makes."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from formalxai.core.domains import Categorical, Domains, Integer, Real, Space
from formalxai.core.errors import InputError, Option, check_size
from formalxai.core.groups import Groups
from formalxai.core.schema import Array, Feature


class Narrowing:
    """Their shapes are checked here, and their names once a table has been read. Later edits of them change nothing."""

    def __init__(
        self, radius: float | None = None, groups: Groups | None = None, impossible: Iterable[Domains] | None = None
    ) -> None:
        if radius is not None:
            check_size("radius", radius)
        self.radius = None if radius is None else float(radius)
        self.groups = {} if groups is None else _read_groups(groups)
        self.impossible = [] if impossible is None else _read_entries(impossible)

    def in_use(self) -> dict[str, Any]:
        """The options that narrow anything, by name."""
        options = {"radius": self.radius, "groups": self.groups or None, "impossible": self.impossible or None}
        return {name: value for name, value in options.items() if value is not None}

    def check_unused(self) -> None:
        """Refuse the options where sufficiency is decided on a sample."""
        if names := list(self.in_use()):
            raise InputError(
                Option(names[0]), " is for ", Option("scope", "model"), ". On a sample, the rows say what can occur."
            )


def within_radius(space: Space, instance: Array, reach: Array) -> Space:
    """Each range, cut to the instance's number ± `reach`. Listed values, and whether one can be missing, stay."""
    is_cut = ~np.isnan(instance)
    is_cut[list(space.listed)] = False
    low, high = space.inward(slice(None), instance - reach, instance + reach)
    low = np.maximum(space.low, np.minimum(low, instance))
    high = np.minimum(space.high, np.maximum(high, instance))
    return replace(space, low=np.where(is_cut, low, space.low), high=np.where(is_cut, high, space.high))


def _read_groups(groups: Any) -> dict[str, tuple[Feature, ...]]:
    if not isinstance(groups, Mapping) or not all(isinstance(name, str) for name in groups):
        raise InputError(Option("groups"), " must map names to columns, as in {'job': ['job_chef', 'job_clerk']}.")
    members = {}
    for name, columns in groups.items():
        members[name] = tuple(columns) if isinstance(columns, Iterable) and not isinstance(columns, str) else ()
        if not members[name]:
            raise InputError(f"The group {name!r} must be a list of one or more columns, not {columns!r}.")
    return members


def _read_entries(impossible: Any) -> list[Domains]:
    entries = list(impossible) if isinstance(impossible, Iterable) else [impossible]
    if isinstance(impossible, Mapping | str) or not all(isinstance(entry, Mapping) for entry in entries):
        raise InputError(
            Option("impossible"),
            " must be a list of mappings, as in [{'age': fx.Real(0, 15), 'job': fx.Categorical(['pilot'])}].",
        )
    for entry in entries:
        if not entry:
            raise InputError("An entry of ", Option("impossible"), " has no conditions, so it rules out every point.")
        for feature, domain in entry.items():
            if not isinstance(domain, Real | Integer | Categorical):
                raise InputError(
                    f"The condition on {feature!r} in ",
                    Option("impossible"),
                    f" must be fx.Real, fx.Integer or fx.Categorical, not {domain!r}.",
                )
    return [dict(entry) for entry in entries]
