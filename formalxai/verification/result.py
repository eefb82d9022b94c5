"""The answer to a question about a model as a whole."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from formalxai.certificates.statement import Certifiable, Certificate
from formalxai.data.decimals import shortest_between, with_commas
from formalxai.data.rebuilding import with_own_categories
from formalxai.data.schema import printable, show
from formalxai.data.tables import same_values
from formalxai.display.parts import Finding, Names, Standing, Tabular
from formalxai.display.rendering import Displayed
from formalxai.explanations.rules.conditions import share_in_words
from formalxai.explanations.rules.rule import Rule
from formalxai.models.guard import quietly
from formalxai.oracles.space_words import space_in_words
from formalxai.runtime.arrays import Array
from formalxai.runtime.deadlines import Deadline
from formalxai.runtime.errors import InputError, Option, TimeLimitError, UndecidedError, warn
from formalxai.verification import wording
from formalxai.verification.certifying import certificate_of
from formalxai.verification.inquiry import Inquiry
from formalxai.verification.question import Question, Violation
from formalxai.verification.regions import regions_of

_PARTS = ("rows", "rows_complete", "worst", "regions", "space", "rounding", "_text", "_groups", "_in_a_notebook")
_ROWS_OF_A_REGION = 10  # one that covers fewer may describe a person, so it is left out of what is handed on


class VerdictText(NamedTuple):
    heading: list[str]
    whole: str


class Verification(Certifiable, Displayed):
    """Whether a model has a property everywhere in its feature space. `fx.verify_invariant` and its kin make them.

    The verdict is reached at once. Each other part is worked out when it is first read or printed, within a time limit
    of its own, and needs the model as it was.

    Attributes
    ----------
    holds : bool or None
        True where it is proven, False with a witness, and None if neither was reached. A black box never gets True.
    witness : table or None
        A violation, in the form of `data`, that the model's own `predict` has confirmed: two rows, or one for two
        models. The first is a row of `data` if any is part of a violation, and else as near to one as was found.
    rows : numpy.ndarray of bool
        For each row of `data`, whether that very row is part of a violation. A row outside the space never is.
    rows_complete : bool
        Whether each False in `rows` is proven. It is not for a black box, or at the time limit.
    worst : (float, float) or None
        For a number, bounds on its largest change in the forbidden way. The lower one is reached by some pair, and the
        upper one is proven, or infinite. They are within 1% of each other, but for the library's own error,
        unless the search was cut short. Both are 0 if no change is beyond `rounding`. None for a class.
    regions : list of Rule
        A few rules, the widest first. Every point that meets one is part of a violation. A black box has none.
    rounding : float
        A difference of up to this much is put down to the library's rounding: in the number, or else in the lead of
        one class over another.
    space : str
        The feature space, in words.
    cut_short : bool
        Whether the time limit has ended any part so far.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> X = pd.DataFrame({"age": [20, 30, 50, 60], "debt": [5, 1, 5, 1]})
    >>> model = DecisionTreeClassifier().fit(X, ["no", "no", "yes", "yes"])
    >>> fx.verify_invariant(model, X, ["debt"]).holds
    True
    >>> found = fx.verify_monotone(model, X, decreasing=["age"])
    >>> found.holds, found.witness["age"].tolist(), found.rows.tolist()
    (False, [20, 50], [True, True, True, True])
    """

    _pickled: dict[str, Any]

    def __init__(self, question: Question, time_limit: float | None) -> None:
        self._question, self._time_limit, self.cut_short = question, time_limit, False
        self._inquiry = Inquiry(question)
        with self._working("it is undecided whether the property holds") as deadline:
            self._inquiry.decide(deadline)

    @contextmanager
    def _working(self, otherwise: str) -> Iterator[Deadline]:
        for side in self._question.sides:
            side.black_box.check_unchanged()
        try:
            with quietly("X does not have valid feature names"):
                yield Deadline(self._time_limit)
        except TimeLimitError:
            self.cut_short = True
            warn(f"The time limit came first: {otherwise}.")

    @property
    def holds(self) -> bool | None:
        """A later part may yet find a violation."""
        if "_inquiry" not in vars(self):
            return self._pickled["holds"]  # type: ignore[no-any-return]
        return False if self._inquiry.found else self._inquiry.is_proven or None

    @cached_property
    def _violation(self) -> Violation | None:
        with self._working("a witness that is nearer to the data may exist") as deadline:
            if self._inquiry.found:
                self._inquiry.witness(deadline)
        return self._inquiry.found

    @property
    def witness(self) -> Any:
        if "_inquiry" not in vars(self):
            return self._pickled["witness"]
        if not self._inquiry.found or (found := self._violation) is None:
            return None
        return self._question.schema.decode(np.array(found[1:] if found.move.features else found[1:2]))

    @cached_property
    def rows(self) -> Array:
        subject, scan = self._question.first, self._inquiry.scan
        rows = np.zeros(len(subject.points), bool)
        if not self._inquiry.is_proven and subject.is_inside.any():
            with self._working("more rows may be affected") as deadline:
                scan.settle(deadline)
            rows[subject.is_inside] = scan.is_affected
        return rows

    @cached_property
    def rows_complete(self) -> bool:
        inquiry, is_any_open = self._inquiry, (~self.rows & self._question.first.is_inside).any()
        is_sure = inquiry.scan.is_complete and (not inquiry.is_of_black_box or self._question.kind == "equivalent")
        return inquiry.is_proven or not is_any_open or is_sure

    @cached_property
    def worst(self) -> tuple[float, float] | None:
        if not self._question.is_number:
            return None
        with self._working("the bounds on the largest change are further apart than 1%") as deadline:
            self._inquiry.bound_the_change(deadline)
        lower, upper = self._inquiry.lower, max(self._inquiry.lower, self._inquiry.upper)
        upper = upper and upper + self._question.error  # the search is in exact arithmetic, and `predict` is not
        return lower, min(upper, 1.0) if self._question.output == "probability" else upper

    @cached_property
    def regions(self) -> list[Rule]:
        found: list[list[Rule]] = [[]]
        if self.rows is not None and self._inquiry.found and not self._inquiry.is_of_black_box:
            with self._working("there may be wider regions") as deadline:
                found.extend(regions_of(self._inquiry, deadline))
        return found[-1]

    @cached_property
    def rounding(self) -> float:
        return self._question.rounding

    @cached_property
    def space(self) -> str:
        subject = self._question.first
        if subject.model is None:
            return "among the values of the data" + (
                " and the declared domains" if subject.space.declared.any() else ""
            )
        return space_in_words(subject.problem(subject.starts[0]))

    def _certificate(self, deadline: Deadline) -> Certificate:
        if "_question" not in vars(self):
            raise InputError("A pickled verification has no model. Verify it again to certify it.")
        with self._working(""):
            pass
        if self.holds:
            return certificate_of(self._question, None, deadline)
        if self.worst is None and self.holds is False:
            raise InputError(
                "The property fails, and its witness shows that. For a certificate of how far the margin can change, "
                "verify it with ",
                Option("output", "raw"),
                ".",
            )
        if self.worst is None or self.worst[1] == math.inf or self._inquiry.is_of_black_box:
            raise UndecidedError("Nothing has been proven, so there is no certificate.")
        return certificate_of(self._question, max(self._inquiry.lower, self._inquiry.upper), deadline)

    def __getstate__(self) -> dict[str, Any]:
        """All parts, and neither the model nor the data."""
        if "_inquiry" not in vars(self):
            return vars(self)
        parts = {name: getattr(self, name) for name in _PARTS}
        verdict = {"holds": self.holds, "witness": with_own_categories(self.witness)}
        return parts | {"cut_short": self.cut_short, "_pickled": verdict}

    def __repr__(self) -> str:
        return self._text.whole

    def _findings(self, names: Names) -> list[Finding]:
        return self._in_a_notebook

    @cached_property
    def _in_a_notebook(self) -> list[Finding]:
        verdict, *regions = self._without_rows(str, least_rows=0)
        witness = self._text.whole.splitlines()[1:2] if self.holds is False else []
        return [replace(verdict, items=[*witness, *verdict.items]), *regions]

    def _without_rows(self, names: Names, least_rows: int = _ROWS_OF_A_REGION) -> list[Finding]:
        """The verdict and the regions, with nothing of any one row."""
        question, items = self._question, self._rows_in_words() + self._worst_in_words()
        text, standing = wording.property_of(question, self.holds, names), Standing.PROVEN
        if self.holds is None:
            text = f"no case was found in which {wording.property_of(question, False, names)}"
            items = [f"That is no proof: {self._why_unproven()}.", *items]
        if self.holds is None or self._inquiry.is_of_black_box:
            standing = Standing.SEEN
        grid = None
        if self.rows.any():
            lines = [
                [name, f"{count:,}", f"{total:,}", share_in_words(count, total)]
                for name, count, total in self._shares(names)
                if total >= least_rows
            ]
            grid = Tabular(["rows", "affected", "of", "share"], lines, (1, 2, 3))
        small_print = [self._proven_up_to()] if self.holds and self.rounding else []
        found = [Finding(standing, f"{text[0].upper()}{text[1:]} ({self.space}).", items, grid, small_print)]
        for rule in self.regions:
            outcome = rule._text.outcome
            for name in {question.schema.names[j] for move in question.moves for j in move.features}:
                outcome = outcome.replace(f"{name} = ", f"{names(name)} = ", 1)
            if (rule.coverage or 0) * len(self.rows) >= least_rows:
                conditions = rule._conditions_for_readers(names)
                where = "wherever all of these hold:" if conditions else "everywhere."
                found.append(
                    Finding(
                        Standing.PROVEN,
                        f"For instance, {outcome} {where}",
                        conditions,
                        small_print=rule._coverage_in_words(),
                    )
                )
        return found

    @cached_property
    def _groups(self) -> list[tuple[str, int, int]]:
        return self._shares(str)

    def _shares(self, names: Names) -> list[tuple[str, int, int]]:
        """Each group's name, its affected rows, and all its rows."""
        groups = [("all rows", np.ones(len(self.rows), bool)), *wording.groups_of_rows(self._question, names)]
        return [(name, int(self.rows[own].sum()), int(own.sum())) for name, own in groups]

    @cached_property
    def _text(self) -> VerdictText:
        question, rows, worst = self._question, self._rows_in_words(), self._worst_in_words()
        verdict = {True: "HOLDS", False: "FAILS", None: "UNDECIDED"}[self.holds]
        lines = [f"{verdict}: {wording.property_of(question, self.holds)} ({self.space})."]
        if self.holds is False and self._violation is not None:
            lines.append(f"{self._place_of(self._violation)}, {wording.violation_of(question, self._violation)}.")
        elif self.holds is None:
            lines.append(f"No violation was found, and {self._why_unproven()}.")
        else:
            lines.append(self._proven_up_to())
        heading, lines = lines[:1] + worst, list(map(printable, lines + rows + worst))
        for k, rule in enumerate(self.regions):
            *clauses, _, coverage = repr(rule).splitlines()
            lines += ["It fails for certain in these regions:"] * (k == 0) + [f"  {line}" for line in clauses]
            lines.append(f"    {coverage}")
        return VerdictText(heading, "\n".join(lines))

    def _proven_up_to(self) -> str:
        output = wording.output_of(self._question) if self._question.is_number else "the margin"
        return f"That is proven{f', up to a rounding of {self.rounding:.1g} in {output}' * bool(self.rounding)}."

    def _why_unproven(self) -> str:
        if self._inquiry.is_of_black_box:
            return "nothing can be proven of a black box"
        return "the time limit came before a proof" if self.cut_short else "this model is beyond the search for a proof"

    def _place_of(self, found: Violation) -> str:
        points, no = self._question.first.points, np.zeros(len(found.first), bool)
        differs = ~same_values(points, found.first, no)
        row = int(differs.sum(axis=1).argmin())
        changes = f" with {wording.values_of(self._question, found.first, differs[row])}" if differs[row].any() else ""
        return f"In row {row}{changes}"

    def _rows_in_words(self) -> list[str]:
        count, total, outside = int(self.rows.sum()), len(self.rows), int((~self._question.first.is_inside).sum())
        share = f"{count:,} of the data's {total:,} rows ({share_in_words(count, total)})"
        lines = (
            []
            if self.holds or not (count or self.rows_complete)
            else [f"It affects {'' if self.rows_complete else 'at least '}{share}."]
        )
        return lines + [f"{outside:,} of the data's rows are outside that space."] * bool(outside)

    def _worst_in_words(self) -> list[str]:
        if self.worst is None or not self.worst[0]:
            return []
        lower, upper = self.worst
        least = show(shortest_between(lower, 0.998 * lower))
        if upper == math.inf:
            return [with_commas(f"The largest change is at least {least}.")]
        most = show(shortest_between(upper, 1.002 * upper))
        return [with_commas(f"The largest change is proven to be from {least} to {most}.")]
