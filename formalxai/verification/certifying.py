"""The certificate of a verification: the same searches with a log, on the checker's reading of the model's file."""

from typing import Any

from formalxai import checker
from formalxai.certificates.statement import Certificate
from formalxai.oracles.close_calls import CloseCallError
from formalxai.runtime.arrays import Array
from formalxai.runtime.deadlines import Deadline
from formalxai.runtime.errors import Option, UndecidedError, UnsupportedModelError
from formalxai.verification.pairs import Pairs, PairSearch, can_pair
from formalxai.verification.question import Question
from formalxai.verification.statements import claim_of
from formalxai.verification.ways import WayOfClasses, claim_that_it_holds


def certificate_of(question: Question, largest_change: float | None, deadline: Deadline) -> Certificate:
    """That the property holds or, with a `largest_change`, that no change is larger."""
    if not can_pair(question):
        raise UnsupportedModelError(
            "Only trees of up to half a million leaves, linear and additive models have certificates of a verification."
        )
    if (
        question.is_number
        and question.additive is None
        and (largest_change or question.tolerance or not question.are_alike)
    ):
        raise UnsupportedModelError(
            "This model's prediction is a curve of its margin, and a certificate can only bound the change of that. "
            "Verify it with ",
            Option("output", "raw"),
            ".",
        )
    pairs = Pairs(question, for_certificate=True)
    claim = (
        claim_that_it_holds(pairs)
        if largest_change is None
        else claim_of(question, pairs.sides, largest_change, question.rounding)
    )
    try:
        proofs = [
            _proof(pairs, PairSearch(pairs, move, needs), largest_change, deadline)
            for move in question.moves
            for needs in checker.violations(pairs.sides, claim, move.direction)
        ]
        first, second = pairs.statements
        return first.certificate(claim | {"proofs": proofs}, None if second is first else second)
    except CloseCallError:
        raise UndecidedError(
            "The claim is a close call: at some pair the library's rounding decides it. A certificate covers only what "
            "holds however the library rounds."
        ) from None
    except checker.Rejected as error:
        raise UndecidedError(f"The checker does not accept the claim. {error}") from error


def _proof(pairs: Pairs, search: PairSearch, largest_change: float | None, deadline: Deadline) -> dict[str, Any]:
    question, count = pairs.question, len(search.needs)

    def refutes(first: Array, second: Array) -> bool:
        if largest_change is None or not len(first):
            return bool(question.violates(search.move, first, second).any())
        return bool((question.change(search.move, first, second) > largest_change + question.rounding).any())

    if not question.is_number:
        search = WayOfClasses(pairs, search.move, search.needs).quickest(deadline)
    if (proof := search.proof(refutes, deadline)) is None:
        raise UndecidedError("The checker does not accept the claim. It reads the model otherwise than the search.")
    return {"needs": list(range(count - len(search.needs), count))} | proof
