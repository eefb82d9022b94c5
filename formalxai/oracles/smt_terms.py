"""The terms of an affine model in linear arithmetic: what each feature adds to one of its sums, or to a gap."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from pysmt.typing import REAL

from formalxai.data.domains import Space
from formalxai.models.affine import AffineModel
from formalxai.models.decisions import Goal
from formalxai.oracles.knots import knots_at
from formalxai.oracles.problem import Problem
from formalxai.oracles.smt import LoadedFormula, fixing_flags
from formalxai.oracles.smt_formula import SmtFormula
from formalxai.oracles.solvers import SolverOracle
from formalxai.runtime.arrays import Array
from formalxai.runtime.deadlines import Deadline


class AffineFormula(SmtFormula):
    """`bent<j>` is what a pipeline bends feature j to. Knots only enclose it, so `unsat` alone is conclusive.

    They lie at the ends of the free and the fixed domains, and on both sides of each end of a stair or an impossible
    box. A slope has its extremes there, so nothing is lost for a linear model.
    """

    def __init__(self, problem: Problem[Any]) -> None:
        super().__init__(problem)
        self.problem = problem
        self.model: AffineModel = problem.model
        self.assertions += [self.outside(box) for box in problem.impossible.boxes]
        for j in self.model.stairs.keys() - self.space.listed.keys():  # no float lies between two pieces
            pieces = zip(*self.model.pieces(j, self.space), strict=True)
            in_a_piece = self.make.Or(self.between(j, *ends) for ends in pieces)
            self.assertions.append(self.unless_missing(j, in_a_piece, self.make.TRUE()))
        self.bent = {j: self.make.Symbol(f"bent{j}", REAL) for j in sorted(self.model.bends.keys() - self.model.unread)}
        self.numbers = [self.bent.get(j, x) for j, x in enumerate(self.x)]  # what the slopes meet

    def term(self, j: int, of: Callable[[Array], Array]) -> Any:
        """What feature j adds. `of` takes a number from the sums along an array's last axis, as `Goal.gap` does."""
        model = self.model
        if j in model.category_terms:
            codes, term = self.space.listed[j], self.number(0)
            for code, own in zip(codes, of(model.terms_of(j, codes)), strict=True):
                term = self.make.Ite(self.among(j, [code]), self.number(own), term)
        else:
            term = self.make.Times(self.number(of(model.slope[j])), self.numbers[j])
        if j in model.stairs:
            *levels, last = of(model.stairs[j].terms)
            stair = self.number(last)
            for end, level in zip(model.stairs[j].ends[::-1], levels[::-1], strict=True):
                stair = self.make.Ite(self.at_most(j, end), self.number(level), stair)
            term = self.make.Plus(term, stair)
        return self.unless_missing(j, term, self.number(of(model.missing_term[j])))

    def enclose_curves(self, n_more: int = 0) -> None:
        """Assert the knots for the problem's own spaces, and so many more across each range. A subclass calls this."""
        places = {j: [*self.places(j, self.space), *self.places(j, self.problem.fixed)] for j in self.curved()}
        for j, own in places.items():
            if self.space.low[j] < self.space.high[j]:
                own += self._held(j, self.space, np.linspace(self.space.low[j], self.space.high[j], n_more))
        self.assertions += self.enclosures(places)

    def inside(self, region: Space) -> str:
        """The region brings knots of its own."""
        with self.lock:
            enclosures = list(self.enclosures({j: self.places(j, region) for j in self.curved()}))
            inside = super().inside(region)
            return f"(and {inside} {' '.join(map(self.text, enclosures))})" if enclosures else inside

    def curved(self) -> list[int]:
        """The features that need knots."""
        return list(self.bent)

    def places(self, j: int, space: Space, firsts: Array | None = None) -> list[float]:
        """The numbers at which a term may have its extremes in a space. It may also turn just before the `firsts`."""
        if j in space.listed:
            return list(space.listed[j].tolist())
        ranges = [ends for box in self.problem.impossible.boxes if j in box for ends in box[j].ranges()]
        edges = np.array([*np.ravel(ranges), *([] if firsts is None else firsts)])
        beside = np.nextafter(edges, [[-np.inf], [np.inf]]).ravel()
        return self._held(j, space, np.concatenate([*self.model.pieces(j, space), edges, beside]))

    def _held(self, j: int, space: Space, numbers: Array) -> list[float]:
        """Those on both sides of some numbers that a range has."""
        numbers = np.concatenate(space.inward(np.full(len(numbers), j), numbers, numbers))
        is_in = (space.low[j] <= numbers) & (numbers <= space.high[j]) & (j not in space.listed)
        return list(numbers[is_in].tolist())

    def enclosures(self, places: dict[int, list[float]]) -> Iterator[Any]:
        """Facts about the curves at some numbers, which are true at every point."""
        make = self.make
        for j, knots in knots_at(self.model, places).items():
            for x, least, most in (map(self.number, knot) for knot in knots):
                yield make.Implies(make.GE(self.x[j], x), make.GE(self.bent[j], least))
                yield make.Implies(make.LE(self.x[j], x), make.LE(self.bent[j], most))


class AffineSmtOracle(SolverOracle[Any, LoadedFormula]):
    """`formula_type` makes a family's formula. With `with_certain_goals`, that has a `certain<g>` for each goal."""

    def __init__(self, problem: Problem[Any], backend: str, formula_type: Callable[..., AffineFormula]) -> None:
        super().__init__(problem)
        self._backend, self._formula_type = backend, formula_type

    def new_solver(self, deadline: Deadline) -> LoadedFormula:
        return LoadedFormula(self._formula(), self._backend, deadline)

    def find_in(self, region: Space, deadline: Deadline) -> Array | None:
        with self.solver(deadline) as solver:
            return self._find(solver, [solver.flag_of(self._formula().inside(region))], region, deadline)

    def find_point(self, fixed: Array, deadline: Deadline) -> Array | None:
        with self.solver(deadline) as solver:
            return self._find(solver, fixing_flags(fixed), self.problem.region(fixed), deadline)

    def _find(self, solver: LoadedFormula, assumed: list[str], region: Space, deadline: Deadline) -> Array | None:
        is_close = False
        for g, goal in enumerate(self.problem.goals):
            if solver.solver.is_satisfiable([f"goal{g}", *assumed], deadline):
                point = solver.find([f"certain{g}", *assumed], float, deadline)
                if point is not None and (not self._formula().curved() or self._meets(goal, point)):
                    return point
                is_close = True
        # Real arithmetic has nothing more to say within the library's rounding, nor between the knots of a curve.
        return self.engine.find_in(region, deadline) if is_close else None

    def _meets(self, goal: Goal, point: Array) -> bool:
        return bool(goal.gap(self.problem.model.margins(self.problem.schema.rounded(point[None])))[0] >= goal.high)

    def _formula(self) -> AffineFormula:
        return self.formulas.get("formula", lambda: self._formula_type(self.problem, with_certain_goals=True))
