"""Linear models with impossible boxes: where the worst case is impossible, cut its box out and search the pieces."""

from formalxai.core.boxes import pieces_outside
from formalxai.core.domains import Space
from formalxai.core.errors import TimeLimitError, UndecidedError
from formalxai.core.runtime import Deadline
from formalxai.core.schema import Array
from formalxai.models.linear import LinearModel
from formalxai.oracles.linear import LinearOracle
from formalxai.oracles.on_model import ModelOracle
from formalxai.problems.problem import Problem


def linear_oracle(problem: Problem[LinearModel]) -> ModelOracle[LinearModel]:
    return PiecesOracle(problem) if problem.impossible else LinearOracle(problem)


class PiecesOracle(ModelOracle[LinearModel]):
    """No piece meets the box that was cut out, so the search is at most as deep as there are boxes."""

    def __init__(self, problem: Problem[LinearModel]) -> None:
        super().__init__(problem)
        self._open = LinearOracle(problem)  # which knows nothing of the boxes

    def candidates(self) -> Array:
        """A feature without a weight still matters if it decides what others can do."""
        candidates = self._open.candidates().copy()
        candidates[[feature for box in self.problem.impossible.boxes for feature in box]] = True
        return candidates

    def find_in(self, region: Space, deadline: Deadline) -> Array | None:
        waiting, doubt = [region], None
        while waiting:
            region = waiting.pop()
            try:
                point = self._open.find_in(region, deadline)
            except TimeLimitError:
                raise
            except UndecidedError as error:  # another piece may still have a clear counterexample
                point, doubt = None, error
            if point is not None:
                if (box := self.problem.impossible.box_of(point)) is None:
                    return point
                waiting += pieces_outside(region, box)
        if doubt is not None:
            raise doubt
        return None
