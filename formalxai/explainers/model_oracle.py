"""The front door to formal answers: a model and a row go in, and an oracle comes out."""

from typing import Any

from formalxai.core.domains import Domains
from formalxai.core.errors import check_choice
from formalxai.core.similarity import Similarity
from formalxai.families import BACKENDS, oracle_for
from formalxai.oracles.base import Oracle
from formalxai.problems.setting import Setting


def model_oracle(
    model: Any,
    instance: Any,
    *,
    data: Any = None,
    backend: str = "auto",
    domains: Domains | None = None,
    similarity: Similarity | None = None,
) -> Oracle:
    """An oracle for one prediction, which decides sufficiency over the model's whole feature space.

    A set of features is sufficient if every point of the space that is similar to the instance on them has a similar
    prediction (equation 1 of the Explanation Game).

    Parameters
    ----------
    model : estimator, imported model, TruthTable or path
        One of the families that can be imported.
    instance : table of one row
        The row whose prediction is explained.
    data : table, optional
        Its ranges and categories are the domains. Without it, a domain is all that the model accepts.
    backend : {"auto", "search", "sat", "smt", "cvc5"}
        "search" is compiled, and what "auto" means. The others are solvers, for a second opinion; "smt" is z3.
    domains : mapping, optional
        From features to `fx.Real`, `fx.Integer` or `fx.Categorical`, in place of what `data` shows.
    similarity : Similarity, optional
        When a feature still counts as fixed, and a prediction as the same. A regressor needs one.

    Returns
    -------
    Oracle
        It has `is_waxp` and `counterexample`, and is what `fx.find_axp`, `fx.nushap` and their kin take.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> X = pd.DataFrame({"age": [20, 30, 50, 60], "debt": [5, 1, 5, 1]})
    >>> model = DecisionTreeClassifier().fit(X, ["no", "no", "yes", "yes"])
    >>> oracle = fx.model_oracle(model, X[3:], data=X)
    >>> oracle.prediction, oracle.is_waxp(["age"]), oracle.is_waxp(["debt"])
    ('yes', True, False)
    """
    check_choice("backend", backend, BACKENDS)
    return oracle_for(Setting(model, data, domains, similarity).problem(instance), backend)
