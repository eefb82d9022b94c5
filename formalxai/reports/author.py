"""The sections of a report. Each asks its query, and takes the result's own findings."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np

from formalxai.attribution import printing
from formalxai.attribution.nushap.explainer import NuShapExplainer
from formalxai.attribution.nushap.scores import nushap
from formalxai.attribution.pairwise.explainer import PairwiseExplainer
from formalxai.certificates.certify import certify
from formalxai.certificates.statement import Certificate
from formalxai.data.decimals import readable
from formalxai.data.schema import Schema
from formalxai.display.parts import Finding, Names, Section, Standing, Tabular
from formalxai.explanations.changes import find_counterfactual, question_of
from formalxai.explanations.counterfactual import Counterfactual, oracle_of_ranges, space_of_none
from formalxai.explanations.protected import audit_protected
from formalxai.explanations.queries import enumerate_explanations
from formalxai.explanations.rules.likely import QUESTIONS_FOR_A_QUICK_RULE, confirmed_rule
from formalxai.explanations.rules.over_data import Requirement
from formalxai.explanations.rules.proven import proven_rule
from formalxai.oracles.base import Oracle
from formalxai.oracles.engine import on_model
from formalxai.oracles.targets import chances_of
from formalxai.reports.attempts import attempt, certified
from formalxai.runtime.arrays import Array, object_array
from formalxai.runtime.deadlines import Deadline
from formalxai.runtime.errors import LimitError
from formalxai.verification.result import Verification

_FEATURES_SHOWN = 12
_READABLE_CONDITIONS = 4  # a longer proven rule gets a likely one beside it
_USEFUL_COVERAGE = 0.01  # and if it covers less, in its place
_PRECISION, _LOWER_PRECISION, _ALPHA = 0.95, 0.8, 0.05
_SECONDS_FOR_A_GIST = 0.5  # where a proven rule has used up the time
_MANY_ROWS = 2_000  # that could confirm a rule
_MOST_EXPLANATIONS = 100  # AXps and CXps in a certificate of scores. Each takes up to a twentieth of a second
_EPSILON = 0.005  # finer than a bar can show


@dataclass(frozen=True)
class Author:
    """What all sections share."""

    explainer: NuShapExplainer
    names: Names
    protected: list[str]
    advice: Mapping[str, Any]  # the options of a counterfactual
    verify: Callable[[], Verification]
    pairwise: Callable[[], PairwiseExplainer] | None
    has_certificates: bool
    time_limit: float | None

    def of_row(self, heading: str, stem: str, row: Any, as_given: Any) -> Section:
        """`stem` begins the names of its files. The row `as_given` has any columns that the model does not read."""
        oracle = cache(partial(self.explainer.oracle, row))
        first = attempt(lambda: [self._prediction(oracle())])
        if first[0].standing is Standing.OPEN:
            return Section(heading, first)
        question_of(oracle(), **self.advice)  # options that make no sense are an error of the call, and not of a part
        parts = {
            "What the prediction rests on": self._scores,
            "Who else gets this prediction": self._rules,
            "What would change it": self._advice,
        } | ({"Protected features": self._audit} if self.protected else {})
        sections = [Section(name, attempt(partial(part, oracle(), stem))) for name, part in parts.items()]
        if self.pairwise is not None:
            sections.append(Section("Against a comparable row", attempt(partial(self._pair, as_given))))
        return Section(heading, first, sections)

    def of_model(self) -> Section:
        def part() -> list[Finding]:
            verdict, *regions = (found := self.verify())._without_rows(self.names)
            if found.holds or (verdict.standing is Standing.PROVEN and found.worst is not None):
                words = "that this holds" if found.holds else "of the largest change"
                verdict = self._certified(verdict, "model", words, partial(certify, found))
            elif verdict.standing is Standing.PROVEN:
                note = "The model itself has confirmed each case. A certificate of one would show another person's row."
                verdict = replace(verdict, small_print=[note])
            proxies = "None of this sees a proxy, which is another feature that carries the same information."
            return [verdict, *regions, Finding(None, proxies)]

        return Section("The model as a whole", attempt(part))

    def _certified(self, finding: Finding, name: str, words: str, make: Callable[..., Certificate]) -> Finding:
        if finding.standing is not Standing.PROVEN or not self.has_certificates:
            return finding
        return certified(finding, name, words, partial(make, time_limit=self.time_limit))

    def _prediction(self, oracle: Oracle) -> Finding:
        black_box, schema, point = oracle.population.black_box, oracle.near.schema, oracle.near.instance
        assert black_box is not None
        text = f"The model predicts {readable(oracle.prediction)}"
        if black_box.classes is not None and hasattr(black_box.source, "predict_proba"):
            (chance,) = chances_of(black_box, point[None], schema, np.array([oracle.prediction]))
            text += f", with a probability of {'over 0.99' if chance >= 0.995 else f'{chance:.2f}'} by its own estimate"
        return Finding(
            None, f"{text}.", grid=_values(schema, point, self.names) if len(schema) > _FEATURES_SHOWN else None
        )

    def _scores(self, oracle: Oracle, stem: str) -> list[Finding]:
        scores = nushap(oracle, epsilon=_EPSILON, time_limit=self.time_limit)
        values = object_array([oracle.near.schema.value(j, code) for j, code in enumerate(oracle.near.instance)])
        (finding,) = printing.findings(replace(scores, data=values), self.names, rows=1, features=_FEATURES_SHOWN)

        def prove(time_limit: float | None) -> Certificate:
            if not enumerate_explanations(oracle, limit=_MOST_EXPLANATIONS, time_limit=time_limit).complete:
                raise LimitError(f"It would go through over {_MOST_EXPLANATIONS} reasons. fx.certify makes it.")
            return certify(oracle, scores, time_limit=time_limit)

        return [self._certified(finding, f"{stem}-scores", "of the scores", prove)]

    def _rules(self, oracle: Oracle, stem: str) -> list[Finding]:
        deadline = Deadline(self.time_limit)
        if (reasoner := on_model(oracle.for_query())) is None:
            return self._likely_rule(oracle, deadline)
        rule = proven_rule(reasoner, [], deadline, QUESTIONS_FOR_A_QUICK_RULE)
        likely = (
            attempt(partial(self._likely_rule, oracle, deadline.at_least(_SECONDS_FOR_A_GIST)))
            if len(rule.conditions) > _READABLE_CONDITIONS
            else []
        )
        likely = [own for own in likely if own.standing is Standing.LIKELY and len(own.items) < len(rule.conditions)]
        if likely and (rule.coverage or 0) < _USEFUL_COVERAGE:
            return likely
        (proven,) = rule._findings(self.names)
        return [*likely, self._certified(proven, f"{stem}-rule", "of the rule", partial(certify, oracle, rule))]

    def _likely_rule(self, oracle: Oracle, deadline: Deadline) -> list[Finding]:
        """Where the data confirm none, a lower precision is tried, and then new points."""
        attempts = [(_PRECISION, "data"), (_LOWER_PRECISION, "data"), (_PRECISION, "uniform")]
        data = oracle.population.data
        if oracle.scope == "model" and data is not None and len(data) >= _MANY_ROWS:
            attempts.pop()
        for precision, over in attempts:
            requirement = Requirement(precision, _ALPHA, len(attempts))
            if (rule := confirmed_rule(oracle.for_query(), requirement, over, [], 0, deadline)) is not None:
                return rule._findings(self.names)
        return [Finding(Standing.OPEN, "No rule could be confirmed that holds for most of its cases.")]

    def _advice(self, oracle: Oracle, stem: str) -> list[Finding]:
        found: Counterfactual | None = find_counterfactual(oracle, **self.advice, time_limit=self.time_limit)
        if found is None:
            limits = question_of(oracle, **self.advice).in_words(tuple(map(self.names, oracle.feature_names)))
            text = f"No change that is allowed would do it ({space_of_none(oracle, limits)})."
            return [Finding(Standing.PROVEN, text, small_print=["That no change exists has no certificate."])]
        (finding,) = found._findings(self.names)
        if finding.standing is Standing.PROVEN:
            changed = oracle.near.schema.mask(found.changes)
            held = np.flatnonzero(~changed).tolist()
            finding = self._certified(
                finding,
                f"{stem}-change",
                "that it works",
                lambda **limit: certify(oracle_of_ranges(oracle, found), held, **limit),
            )
            finding = self._certified(
                finding, f"{stem}-nearest", "that it is the nearest", partial(certify, oracle, found)
            )
        return [finding]

    def _audit(self, oracle: Oracle, stem: str) -> list[Finding]:
        audit = audit_protected(oracle, self.protected, time_limit=self.time_limit)
        claim = audit.change or np.flatnonzero(~oracle.near.schema.mask(self.protected)).tolist()
        words, (finding,) = "that it can" if audit.flips else "that it cannot", audit._findings(self.names)
        return [self._certified(finding, f"{stem}-protected", words, partial(certify, oracle, claim))]

    def _pair(self, row: Any) -> list[Finding]:
        assert self.pairwise is not None
        return printing.findings(self.pairwise()(row)[0], self.names, rows=1, features=_FEATURES_SHOWN)


def _values(schema: Schema, point: Array, names: Names) -> Tabular:
    """Where the scores show only some features: all values, in two columns."""
    cells = [
        [names(name), printing.value_for_readers(schema.value(j, point[j]))] for j, name in enumerate(schema.names)
    ]
    half = (len(cells) + 1) // 2
    return Tabular(
        ["feature", "value"] * 2,
        [left + right for left, right in zip(cells[:half], [*cells[half:], ["", ""]], strict=False)],
    )
