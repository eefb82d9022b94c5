"""Branch and bound over trees that writes down each of its steps."""

import math
from typing import Any, NamedTuple

from formalxai import checker
from formalxai.certificates.leaves import Forest, Reachable
from formalxai.certificates.steps import CloseCallError, Step, Task
from formalxai.certificates.tolls import Prices, Relaxation, demands_of
from formalxai.core.errors import LimitError

_NOISE = 2.0**-49  # of the size of a sum. No proof rests on it: the checker has the last word.
_BYTES_OF_A_TOLL = 12


class Part(NamedTuple):
    """A box that is still open. The forests are its parent's, from before the cut on `feature`."""

    box: list[int]
    forests: list[Forest]
    feature: int | None
    prices: list[Prices]  # for each gap, those that did best at the parent


class Cut(NamedTuple):
    feature: int
    mask: int


class TreeProver:
    def __init__(self, task: Task) -> None:
        reachable = Reachable(task)
        self._task, self._axes, self._impossible = task, reachable.axes, reachable.impossible
        self._root = Part([axis.all for axis in self._axes], reachable.forests, None, [Prices()] * len(task.gaps))
        self._noises = [_NOISE * _size(forest) for forest in reachable.forests]
        self._most_spent = math.inf if task.budget is None else float(task.budget.most_spent)
        self._most_changes = len(self._axes) if task.budget is None else task.budget.most_changes
        self._names: dict[Cut, int] = {}
        self._n_tolls = 0

    def prove(self) -> list[Step]:
        """The steps. After a close call the search goes on, in case a clear counterexample settles the matter."""
        steps: list[Step] = []
        pending, is_close = [self._root], False
        while pending:
            self._task.deadline.check()
            part = pending.pop()
            if (closing := self._outside(part.box)) is not None:
                steps.append(closing)
                continue
            forests = part.forests
            if part.feature is not None:
                forests = [forest.narrowed(part.feature, part.box[part.feature]) for forest in forests]
            relaxations = [self._relax(g, forest, part) for g, forest in enumerate(forests)]
            if (closing := self._closing(part.box, relaxations)) is not None:
                steps.append(closing)
            elif (cut := self._cut(part.box, relaxations)) is not None:
                steps.append(self._name(cut))
                prices = [relaxation.prices for relaxation in relaxations]
                for side in (~cut.mask, cut.mask):
                    box = part.box.copy()
                    box[cut.feature] &= side
                    pending.append(Part(box, forests, cut.feature, prices))
            else:
                self._task.raise_if_refuted([a.nearest(mask) for a, mask in zip(self._axes, part.box, strict=True)])
                is_close = True
        if is_close:
            raise CloseCallError
        return steps

    def _outside(self, box: list[int]) -> dict[str, Any] | None:
        """The closing step of a box that is impossible, or beyond the budget."""
        for k, region in enumerate(self._impossible):
            if not any(mask & ~allowed for mask, allowed in zip(box, region, strict=True)):
                return {"impossible": k}
        if self._task.budget is not None:
            spent, n_changes = self._outlay(box)
            if spent > self._most_spent or n_changes > self._most_changes:
                return {"weights": [0] * len(self._task.gaps), "prices": [1, 0] if spent > self._most_spent else [0, 1]}
        return None

    def _outlay(self, box: list[int]) -> tuple[float, int]:
        """What the cheapest point of a box spends, and its number of changes."""
        away = [axis.least_spent(mask) for axis, mask in zip(self._axes, box, strict=True) if not mask & axis.home]
        return sum(away), len(away)

    def _relax(self, gap: int, forest: Forest, part: Part) -> Relaxation:
        """The best of the bounds at prices near the parent's."""

        def at(prices: Prices) -> Relaxation:
            allowance = prices.of_cost * self._most_spent + prices.of_change * self._most_changes if any(prices) else 0
            return Relaxation(forest, self._axes, part.box, prices, allowance, noise + _NOISE * allowance)

        noise = self._noises[gap]
        best = at(part.prices[gap])
        if self._task.budget is None:
            return best
        limits = {"of_cost": self._most_spent, "of_change": self._most_changes}
        if self._most_changes == len(self._axes):
            del limits["of_change"]
        for name, limit in limits.items():
            for factor in (1.5, 1 / 1.5):
                before = best
                while best.bound > noise and limit > 0:
                    price = factor * (getattr(best.prices, name) or best.bound / limit / 4)
                    trial = at(best.prices._replace(**{name: float(f"{price:.2g}")}))
                    if trial.bound > 0.98 * best.bound:
                        break
                    best = trial
                if best is not before:
                    break
        return best

    def _closing(self, box: list[int], relaxations: list[Relaxation]) -> dict[str, Any] | None:
        for gap, (relaxation, noise) in enumerate(zip(relaxations, self._noises, strict=True)):
            if relaxation.bound > noise:
                continue
            step: dict[str, Any] = {}
            if len(relaxations) > 1:
                step["weights"] = [int(g == gap) for g in range(len(relaxations))]
            if any(relaxation.prices):
                step["prices"] = list(relaxation.prices)
            if tolls := relaxation.tolls:
                # Rounding a toll moves the bound by no more than the toll moves, so few digits do.
                digits = math.ceil(-math.log10(max(-relaxation.bound, noise) / len(tolls)))
                rounded = [(toll, amount) for toll in tolls if (amount := round(toll.amount, digits)) > 0]
                step["tolls"] = [[t.tree, self._name(Cut(t.feature, t.mask)), amount] for t, amount in rounded]
                self._count(len(rounded))
            if relaxation.bound < -4 * noise or self._task.holds_exactly(self._values(box), step):
                return step
        return None

    def _count(self, n_tolls: int) -> None:
        self._n_tolls += n_tolls
        if self._n_tolls * _BYTES_OF_A_TOLL > checker.MOST_BYTES:
            raise LimitError(f"The proof is too long for a certificate (limit: {checker.MOST_BYTES:,} bytes).")

    def _cut(self, box: list[int], relaxations: list[Relaxation]) -> Cut | None:
        """Where to cut a box, or None if its cheapest point is possible and reaches every best leaf."""
        relaxations = sorted(relaxations, key=lambda relaxation: relaxation.bound)
        if self._task.budget is not None and (cut := self._unaffordable(box, relaxations[0].forest)) is not None:
            return cut
        for relaxation in relaxations:
            if (found := relaxation.best_cut()) is not None:
                return Cut(*found)
        demands = [
            Cut(j, demand.mask)
            for relaxation in relaxations
            for j, found in demands_of(relaxation.forest, box).items()
            for demand in found
        ]
        agreed = box.copy()
        for j, mask in demands:
            agreed[j] = agreed[j] & mask or agreed[j]
        for region in self._impossible:
            if all(mask & allowed for mask, allowed in zip(agreed, region, strict=True)):
                return next(Cut(j, allowed) for j, allowed in enumerate(region) if box[j] & ~allowed)
        return max(
            demands, key=lambda cut: self._axes[cut.feature].least_spent(box[cut.feature] & cut.mask), default=None
        )

    def _unaffordable(self, box: list[int], forest: Forest) -> Cut | None:
        """The cells of a feature that the budget still reaches, if some best leaf needs others."""
        spent, n_changes = self._outlay(box)
        for j, demands in demands_of(forest, box).items():
            axis = self._axes[j]
            if n_changes == self._most_changes and box[j] & axis.home:
                affordable = axis.home
            else:
                affordable = axis.within(self._most_spent - spent + axis.least_spent(box[j]))
            if box[j] & affordable and any(not box[j] & affordable & demand.mask for demand in demands):
                return Cut(j, affordable)
        return None

    def _name(self, cut: Cut) -> int:
        if cut not in self._names:
            self._names[cut] = self._task.name_set(cut.feature, self._axes[cut.feature].hull(cut.mask))
        return self._names[cut]

    def _values(self, box: list[int]) -> checker.Box:
        return [axis.values(mask) for axis, mask in zip(self._axes, box, strict=True)]


def _size(forest: Forest) -> float:
    ends = [max(abs(leaves[0].value), abs(leaves[-1].value)) for leaves in forest.open_trees.values()]
    return abs(forest.settled) + sum(ends) + math.ulp(0) / _NOISE
