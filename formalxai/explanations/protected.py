"""What part some features, such as sex or race, play in one prediction."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from formalxai.data.schema import Feature, printable
from formalxai.display.parts import Finding, Names, Standing
from formalxai.display.rendering import Displayed
from formalxai.explanations.falsification import Doubt, falsify
from formalxai.explanations.feature_sets import FeatureSet, as_cxp, space_of
from formalxai.explanations.marco import mark_relevant
from formalxai.explanations.queries import axp_among, positions_of, start
from formalxai.oracles.base import Oracle, takes_oracle
from formalxai.runtime.deadlines import Deadline
from formalxai.runtime.errors import InputError, Option, UndecidedError, warn

_ON_THE_MODEL = {True: "yes", False: "no", None: "undecided"}
_ON_A_SAMPLE = {True: "yes on the sample", False: "not on the sample", None: "undecided"}
_NO_PROOF = "What holds on the sample is no proof about the model."


@dataclass(frozen=True, eq=False, repr=False)
class ProtectedAudit(Displayed):
    """The answers of `fx.audit_protected`, which describes them, and whether the time limit `cut_short` any."""

    features: tuple[str, ...]
    change: FeatureSet | None
    reason: FeatureSet | None
    relevance: dict[str, bool | None]
    space: str
    scope: str
    cut_short: bool
    _has_tolerance: bool

    @property
    def flips(self) -> bool:
        return self.change is not None

    @property
    def witness(self) -> Any:
        return None if self.change is None else self.change.witness

    @property
    def avoidable(self) -> bool:
        return self.reason is not None

    @property
    def relevant(self) -> bool | None:
        if any(self.relevance.values()):
            return True
        return None if None in self.relevance.values() else False

    def _findings(self, names: Names) -> list[Finding]:
        """A flip is certain in any scope, but only one on the model is called proven."""
        by = " by more than the tolerance" * self._has_tolerance
        who, standing = " and ".join(map(names, self.features)), Standing.of(self.scope)
        if self.change is not None:
            changes = zip(self.change.names, self.change._text.conditions, strict=True)
            items = [names(name) + words.removeprefix(name) for name, words in changes]
            return [Finding(standing, f"Changing {who} alone can change this prediction{by}, as when:", items)]
        parts = {
            True: "{} could matter if other features changed too.",
            False: "{} plays no part for this row, though it may for others.",
            None: "Whether {} could matter if other features changed too is undecided.",
        }
        verb = "cannot" if self.scope == "model" else "did not"
        items = [parts[answer].format(names(name)) for name, answer in self.relevance.items()]
        return [Finding(standing, f"Changing {who} alone {verb} change this prediction{by} ({self.space}).", items)]

    def __repr__(self) -> str:
        words = _ON_THE_MODEL if self.scope == "model" else _ON_A_SAMPLE
        relevance = ", ".join(f"{name} {words[answer]}" for name, answer in self.relevance.items())
        lines = [
            f"Protected: {', '.join(self.features)} ({self.space})",
            f"  Changing them alone flips the prediction: {'yes' if self.flips else words[False]}",
            f"  Relevant, that is, part of some reason: {relevance}",
            f"  A reason without them exists: {'no' if self.flips else words[True]}",
            f"  {self.change if self.flips else self.reason}",
        ]
        if self.scope == "sample":
            lines.append(f"  {_NO_PROOF}")
        return "\n".join(map(printable, lines))


@takes_oracle
def audit_protected(oracle: Oracle, features: Iterable[Feature], *, time_limit: float | None = 60) -> ProtectedAudit:
    """Whether some features flip a prediction, whether they are relevant to it, and whether a reason avoids them.

    A feature is relevant if it is in some AXp. That is far more common than a flip: it may matter only once other
    features have changed too. A reason without the features exists exactly where they cannot flip the prediction.
    None of this sees a proxy, which is another feature that carries the same information.

    On a sample, a flip is certain, and every other answer holds on the sample alone. With an explainer's oracle, the
    audit first spends about the explainer's `budget` of predictions on evidence that the features do play a part. The
    oracle keeps the counterexamples that turn up, so no later query denies them.

    Parameters
    ----------
    oracle : Oracle
        From `fx.model_oracle`, `fx.SampleOracle` or an explainer's `oracle`.
    features : iterable of str or int
        The protected features.
    time_limit : float or None
        Seconds. Relevance that is undecided by then is None. An undecided flip raises `fx.UndecidedError`.

    Returns
    -------
    ProtectedAudit
        `flips` says whether changing these features alone can change the prediction. If so, `change` is a CXp among
        them, and `witness` its point. `avoidable` says whether a reason without them exists. If so, `reason` is such
        an AXp. `relevant` says whether any of them is relevant, and `relevance` says it of each, by name, with None for
        undecided. `scope` is "model" where all that is proven, and else "sample". `cut_short` says whether the time
        limit came first.

    Examples
    --------
    >>> X = pd.DataFrame({"degree": [0, 0, 1, 1], "male": [0, 1, 0, 1]})
    >>> hired = fx.TruthTable(X, [0, 1, 1, 1])
    >>> audit = fx.audit_protected(fx.model_oracle(hired, X[3:]), ["male"])
    >>> audit.flips, audit.relevant, audit.reason.names
    (False, True, ('degree',))
    """
    positions = positions_of(oracle, features)
    if not positions:
        raise InputError(Option("features"), " is empty. Name at least one protected feature.")
    protected = oracle.near.schema.mask(positions)
    doubt = falsify(oracle, protected, Deadline(time_limit), together=True)
    cache, change, reason = start(oracle, time_limit), None, None
    relevant = np.zeros(oracle.n_features, bool)
    if (differs := cache.ask(~protected)) is not None:
        relevant |= cache.shrink_to_cxp(differs.copy())
        change = as_cxp(cache.oracle, relevant, cache.deadline)
    else:
        reason = axp_among(cache, cache.candidates & ~protected, np.arange(oracle.n_features))

    try:
        mark_relevant(cache, relevant, protected)
    except UndecidedError as error:
        doubt = Doubt.after(error, (cache.candidates & ~relevant) | doubt.features)
    is_decided = ~doubt.features | oracle.near.schema.mask(change or ())
    if not is_decided[protected].all():
        warn(f"The relevance of some protected features is undecided. {doubt.reason}")
    names = oracle.feature_names
    relevance = {names[j]: bool(relevant[j]) if is_decided[j] else None for j in positions}
    cut_short = (doubt.cut_short and None in relevance.values()) or (reason is not None and reason.cut_short)
    has_tolerance = bool(oracle.near.similarity.prediction)
    return ProtectedAudit(
        tuple(relevance), change, reason, relevance, space_of(oracle), oracle.scope, cut_short, has_tolerance
    )
