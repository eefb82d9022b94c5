"""The bound on one gap over one box, with the tolls that the checker needs to reach it.

The plain bound takes each tree's best leaf. Each of those makes *demands* on features. A tree has *room* on a demand:
what it loses at least where the demand is not met. If no value of a feature meets all demands, some room is lost
wherever the point lies, and tolls on those demands take the least such loss off the bound.
"""

from collections import defaultdict
from typing import NamedTuple

from formalxai.certificates.leaves import Axis, Forest


class Prices(NamedTuple):
    """What a unit of the budget, and one change, are worth in units of the gap."""

    of_cost: float = 0.0
    of_change: float = 0.0

    def of(self, axis: Axis, mask: int) -> float:
        """The least that is paid for a value in these cells."""
        return 0.0 if mask & axis.home else self.of_cost * axis.least_spent(mask) + self.of_change


class Demand(NamedTuple):
    tree: int
    mask: int


class Toll(NamedTuple):
    tree: int
    feature: int
    mask: int
    amount: float


def demands_of(forest: Forest, box: list[int]) -> dict[int, list[Demand]]:
    """By feature, what the best leaves need that the box does not already give."""
    demands = defaultdict(list)
    for tree, leaves in forest.open_trees.items():
        for j, mask in leaves[0].needs.items():
            if box[j] & ~mask:
                demands[j].append(Demand(tree, mask))
    return demands


def clashing(demands: list[Demand], axis: Axis, allowed: int, is_priced: bool) -> list[Demand]:
    """The demands that are at odds with each other, or with staying at home. Each is cut down to its side at fault."""
    masks = {demand.mask for demand in demands}
    if is_priced:
        masks.add(axis.cheapest(allowed))
    agreed = allowed
    for mask in masks:
        agreed &= mask
    if agreed:
        return []
    ranges = [mask & axis.ordered for mask in masks if mask & axis.ordered]
    floor = max((cells & -cells for cells in ranges), default=0)
    ceiling = min((_last_cell(cells) for cells in ranges), default=0)
    found = []
    for tree, mask in demands:
        if cells := mask & axis.ordered:
            first, last = cells & -cells, _last_cell(cells)
            if first <= ceiling:
                mask |= first - 1
            if last >= floor:
                mask |= axis.ordered & -last
        if allowed & ~mask:
            found.append(Demand(tree, mask))
    return found


def _last_cell(mask: int) -> int:
    return 1 << (mask.bit_length() - 1)


class Relaxation:
    """`bound` is an upper bound on the gap plus the price of what is left of the budget, which is `allowance`."""

    def __init__(
        self, forest: Forest, axes: list[Axis], box: list[int], prices: Prices, allowance: float, noise: float
    ) -> None:
        self.forest, self.prices, self._axes, self._box, self._noise = forest, prices, axes, box, noise
        self.tolls: list[Toll] = []
        self.clashes: dict[int, list[Demand]] = {}
        self._tolled: dict[int, list[float]] = {}  # by tree, its leaves' values after tolls
        self._is_priced = any(prices)
        self.bound = forest.settled + sum(leaves[0].value for leaves in forest.open_trees.values())
        if self._is_priced:
            self.bound += allowance - sum(prices.of(axis, mask) for axis, mask in zip(axes, box, strict=True))
        if self.bound < -noise:
            return
        for j, demands in demands_of(forest, box).items():
            if found := clashing(demands, axes[j], box[j], self._is_priced):
                self.clashes[j] = found
        for j in sorted(self.clashes, key=lambda j: len(self.clashes[j])):
            self._levy(j)
            if self.bound < -noise:
                return

    def _levy(self, j: int) -> None:
        """Take the least loss of one feature off the bound, with tolls that leave the trees all the room they can."""
        axis, allowed = self._axes[j], self._box[j]
        rooms = [(demand, room) for demand in self.clashes[j] if (room := self._room(j, demand)) > self._noise]
        pieces = [allowed]
        for mask in {demand.mask for demand, _ in rooms}:
            pieces = [part for piece in pieces for part in (piece & mask, piece & ~mask) if part]
        paid = self.prices.of(axis, allowed) if self._is_priced else 0.0
        losses = [self.prices.of(axis, piece) - paid if self._is_priced else 0.0 for piece in pieces]
        unmet = [[k for k, piece in enumerate(pieces) if not piece & demand.mask] for demand, _ in rooms]
        for (_, room), places in zip(rooms, unmet, strict=True):
            for k in places:
                losses[k] += room
        if (gain := min(losses)) <= self._noise:
            return
        self.bound -= gain
        for (demand, room), places in sorted(zip(rooms, unmet, strict=True), key=lambda pair: len(pair[1])):
            spared = min(room, min([losses[k] for k in places]) - gain)
            for k in places:
                losses[k] -= spared
            if room - spared > self._noise:
                self._charge(Toll(demand.tree, j, demand.mask, room - spared))

    def _room(self, j: int, demand: Demand) -> float:
        if (values := self._tolled.get(demand.tree)) is None:
            return self.full_room(j, demand)
        elsewhere, leaves = self._box[j] & ~demand.mask, self.forest.open_trees[demand.tree]
        escapes = [value for value, leaf in zip(values, leaves, strict=True) if leaf[1].get(j, -1) & elsewhere]
        return values[0] - max(escapes)

    def full_room(self, j: int, demand: Demand) -> float:
        """The room before any toll."""
        elsewhere, leaves = self._box[j] & ~demand.mask, self.forest.open_trees[demand.tree]
        for value, needs in leaves:
            if needs.get(j, -1) & elsewhere:
                return leaves[0].value - value
        raise AssertionError("every value of a box reaches some leaf")

    def _charge(self, toll: Toll) -> None:
        elsewhere, leaves = self._box[toll.feature] & ~toll.mask, self.forest.open_trees[toll.tree]
        values = self._tolled.get(toll.tree) or [leaf.value for leaf in leaves]
        self._tolled[toll.tree] = [
            value if leaf[1].get(toll.feature, -1) & elsewhere else value - toll.amount
            for value, leaf in zip(values, leaves, strict=True)
        ]
        self.tolls.append(toll)

    def best_cut(self) -> tuple[int, int] | None:
        """The feature and the mask whose two sides lose most, by their product, or None if nothing clashes."""
        best, best_score, least = None, -1.0, 1e-3 * self.bound + self._noise
        for j, demands in self.clashes.items():
            axis, allowed = self._axes[j], self._box[j]
            rooms: dict[int, float] = defaultdict(float)
            for demand in demands:
                rooms[demand.mask] += self.full_room(j, demand)
            for cut in rooms:
                score = 1.0
                for side in (allowed & cut, allowed & ~cut):
                    loss = sum([room for mask, room in rooms.items() if not mask & side])
                    if self._is_priced:
                        loss += self.prices.of(axis, side) - self.prices.of(axis, allowed)
                    score *= loss + least
                if score > best_score:
                    best, best_score = (j, cut), score
        return best
