"""A set of features that explains a prediction."""

from collections.abc import Iterable
from typing import Any, Self


class FeatureSet(tuple[int, ...]):
    """Column positions, counted from 0, that print as a rule.

    Attributes
    ----------
    names : tuple of str
        The features' names.
    minimal : bool
        False only where a time limit came before the proof that no feature can be dropped.
    witness : pandas.Series, numpy.ndarray or None
        For a CXp, a point that changes just these features and gets another prediction.
    kind : {"axp", "cxp", "relevant", "necessary"} or None
        What is claimed of the features.

    Examples
    --------
    >>> either = fx.TruthTable([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 1])
    >>> axp = fx.find_axp(fx.model_oracle(either, [1, 0]))
    >>> tuple(axp), axp.names, axp.kind
    ((0,), ('x0',), 'axp')
    """

    names: tuple[str, ...]
    minimal: bool
    witness: Any
    kind: str | None
    _rule: str

    def __new__(
        cls,
        positions: Iterable[int],
        names: Iterable[str] = (),
        rule: str = "",
        minimal: bool = True,
        witness: Any = None,
        kind: str | None = None,
    ) -> Self:
        self = super().__new__(cls, positions)
        self.__dict__.update(names=tuple(names), minimal=minimal, witness=witness, kind=kind, _rule=rule)
        return self

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("A FeatureSet cannot be changed.")

    def __repr__(self) -> str:
        return self._rule + ("" if self.minimal else " (not proven minimal)")
