"""Cooperative games."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from formalxai.core.errors import InputError, check_count
from formalxai.core.schema import Array


class Game(ABC):
    """A cooperative game: a value for each coalition of players (Shapley, 1953).

    Subclass this, write `value_function`, and pass an instance to `fx.shapley`. Any other object with `n_players` and
    `value_function` serves as well, such as a game of shapiq.

    Parameters
    ----------
    n_players : int
        The number of players.
    names : sequence of str, optional
        One for each player. By default x0, x1 and so on.

    Examples
    --------
    >>> class Majority(fx.Game):
    ...     def value_function(self, coalitions):
    ...         return coalitions @ [2, 1, 1] >= 3
    >>> print(*fx.shapley(Majority(3), method="exact", fractions=True).values)
    2/3 1/6 1/6
    """

    def __init__(self, n_players: int, *, names: Sequence[str] | None = None) -> None:
        check_count("n_players", n_players)
        if names is not None and len(names) != n_players:
            raise InputError(f"There are {len(names)} names for {n_players} players.")
        self.n_players, self.names = n_players, names

    @abstractmethod
    def value_function(self, coalitions: Array) -> Array:
        """The value of each coalition, given as a Boolean matrix with a row for each and a column for each player."""

    def __call__(self, coalitions: Array) -> Array:
        return self.value_function(coalitions)
