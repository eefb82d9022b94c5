"""Build CNF from gates, with a legend of the variables."""

from collections import defaultdict, deque
from collections.abc import Iterable
from itertools import combinations, product


class Clauses:
    """Variables 1 to `reserved` are the caller's. The next is the constant `true`, which gates fold away."""

    def __init__(self, reserved: int) -> None:
        self.top = self.true = reserved + 1
        self.clauses: list[list[int]] = [[self.true]]
        self.legend = {self.true: "true"}
        self._gates: dict[frozenset[int], int] = {}

    def variable(self, meaning: str = "") -> int:
        self.top += 1
        if meaning:
            self.legend[self.top] = meaning
        return self.top

    def add(self, *literals: int) -> None:
        if self.true not in literals:
            self.clauses.append([literal for literal in literals if literal != -self.true] or [-self.true])

    def all_of(self, literals: Iterable[int], meaning: str = "") -> int:
        """A literal that is equivalent to their conjunction."""
        inputs = frozenset(literals) - {self.true}
        if -self.true in inputs:
            return -self.true
        if len(inputs) < 2:
            return next(iter(inputs), self.true)
        if inputs not in self._gates:
            gate = self._gates[inputs] = self.variable(meaning)
            self.clauses += [[-gate, literal] for literal in sorted(inputs)]
            self.clauses.append([gate, *(-literal for literal in sorted(inputs))])
        return self._gates[inputs]

    def any_of(self, literals: Iterable[int]) -> int:
        return -self.all_of(-literal for literal in literals)

    def require_at_most(self, condition: int, groups: Iterable[dict[int, int]], budget: int) -> None:
        """Where `condition` holds, the weights of the true literals add up to at most `budget`.

        A group maps literals, of which at most one is true, to their weights. The sum is a network of binary adders.
        """
        if budget < 0:
            self.add(-condition)
            return
        columns: dict[int, deque[int]] = defaultdict(deque)
        for group in groups:
            for literal in (literal for literal, weight in group.items() if weight > budget):
                self.add(-condition, -literal)
            for place in range(budget.bit_length()):
                if ones := [literal for literal, weight in group.items() if weight <= budget and weight >> place & 1]:
                    columns[place].append(self.any_of(ones))
        digits: list[int] = []
        while any(columns.values()) or len(digits) < budget.bit_length():
            column = columns[len(digits)]
            while len(column) > 1:
                total, carry = self._adder([column.popleft() for _ in range(min(3, len(column)))])
                column.append(total)
                columns[len(digits) + 1].append(carry)
            digits.append(column.pop() if column else -self.true)
        for place, digit in enumerate(digits):
            if not budget >> place & 1:  # a 1 here needs a 0 at some higher place where the budget has a 1
                self.add(-condition, -digit, *(-digits[k] for k in range(place + 1, len(digits)) if budget >> k & 1))

    def _adder(self, inputs: list[int]) -> tuple[int, int]:
        total, carry = self.variable(), self.variable()
        for values in product((False, True), repeat=len(inputs)):
            otherwise = (-literal if value else literal for literal, value in zip(inputs, values, strict=True))
            self.add(*otherwise, total if sum(values) % 2 else -total)
        for first, second in combinations(inputs, 2):
            self.add(-first, -second, carry)
        for others in combinations(inputs, len(inputs) - 1):
            self.add(*others, -carry)
        return total, carry
