"""The result of `compare`."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from formalxai.analysis import saved_comparisons
from formalxai.analysis.irrelevance import Prover, Relevance, shown_by
from formalxai.attribution.printing import SAMPLE_CAVEAT
from formalxai.attribution.result import Attribution
from formalxai.display.parts import Finding, Names, Tabular
from formalxai.display.rendering import Displayed
from formalxai.runtime.arrays import Array
from formalxai.runtime.deadlines import Deadline
from formalxai.runtime.errors import counted, listing, warn
from formalxai.runtime.files import PathLike

if TYPE_CHECKING:
    import pandas as pd

_PRINTED = {
    "rbo": "RBO of nuSHAP with SHAP",
    "rbo_abs": "RBO of nuSHAP with |SHAP|",
    "rbo_ceiling": "RBO of identical rankings",
    "n_samples": "rows that shap queried",
    "shap_seconds": "seconds for SHAP",
    "predict_seconds": "seconds to predict those rows",
    "nushap_seconds": "seconds for nuSHAP",
}
_SAMPLES = {"auto": "the sample that shap queried", "guided": "a guided sample", "data": "the data"}
_OF_QUERIED_ROWS = ("n_samples", "predict_seconds")
_NOT_KEPT = "A copied or unpickled comparison has no model to ask. Call misleading() or save() on the original."


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Displayed):
    """SHAP beside nuSHAP. Each array has an entry for each row.

    Attributes
    ----------
    nushap, shap : Attribution
        The scores.
    rbo, rbo_abs : array
        The rank-biased overlap of nuSHAP with SHAP, and with |SHAP|, in expectation over the ways to break ties.
    rbo_lowest, rbo_highest, rbo_abs_lowest, rbo_abs_highest, rbo_ceiling : array
        The extremes over those ways, and what identical rankings reach.
    n_samples : array
        The distinct rows that shap queried. It is 0 for TreeSHAP and for your own scores.
    shap_seconds, predict_seconds, nushap_seconds : array
        `predict_seconds` went into predicting the queried rows, where nuSHAP was taken on those.
    """

    nushap: Attribution
    shap: Attribution
    rbo: Array
    rbo_lowest: Array
    rbo_highest: Array
    rbo_abs: Array
    rbo_abs_lowest: Array
    rbo_abs_highest: Array
    rbo_ceiling: Array
    n_samples: Array
    shap_seconds: Array
    predict_seconds: Array
    nushap_seconds: Array
    _prover: Prover | None = field(default=None, kw_only=True)
    _decided: list[Relevance] = field(default_factory=list, kw_only=True)  # by row, what `misleading` last found

    def to_frame(self) -> "pd.DataFrame":
        """A line for each row, with the index of `misleading()`: the arrays, and then what is said of the row."""
        frame = self._numbers()
        if self.nushap.row_label is not None:
            frame["row_label"] = self.nushap.row_label.tolist()
        notes = [" ".join(filter(None, pair)) for pair in zip(self.nushap.note, self.shap.note, strict=True)]
        return frame.assign(
            scope=self.nushap.scope, exact=self.nushap.exact, note=notes, cut_short=self.nushap.cut_short
        )

    def summary(self) -> "pd.DataFrame":
        """The least, mean and greatest of each array, over the rows that have scores."""
        return self._numbers().agg(["min", "mean", "max"]).T

    def misleading(self, *, time_limit: float | None = None) -> "pd.DataFrame":
        """For each row, the weight that SHAP gives to irrelevant features.

        A feature is irrelevant if it is in no AXp of the row (section 2 of the Explanation Game). That is proven on
        the model, over the domains, whenever the model can be imported, even if nuSHAP was taken on a sample. Of any
        other model nothing is proven, and `scope` is "sample": a feature then counts as irrelevant if a search with
        the comparison's `budget` of predictions finds no evidence against that. Features are ranked by |SHAP|.

        Parameters
        ----------
        time_limit : float, optional
            Seconds for each row. By default, the limit that `compare` was given.

        Returns
        -------
        pandas.DataFrame
            A line for each row, in order, under the row's label.

            - `irrelevant_share`: the share of the row's |SHAP| that lies on irrelevant features. It leaves out those
              that are undecided, and is NaN if all are.
            - `irrelevant_first`: whether SHAP puts such a feature above all others. `shap_first` names its first.
            - `outranks_relevant`: whether it puts one above a relevant feature. `outranking` lists those.
            - `irrelevant`, `undecided`: those features, from the largest |SHAP| down.
            - `scope`, `note`: "model" for proofs and "sample" for a search, and why anything is undecided.
            - `cut_short`: whether the time limit came first.

        Examples
        --------
        >>> from sklearn.tree import DecisionTreeClassifier
        >>> X = pd.DataFrame({"a": [0, 0, 1, 1], "b": [0, 1, 0, 1]})
        >>> either = DecisionTreeClassifier().fit(X, X.a | X.b)
        >>> found = fx.compare(either, X, X[2:], shap_explainer="tree", scope="model").misleading()
        >>> found["irrelevant_share"].round(2).tolist(), found["irrelevant"].tolist()
        ([0.25, 0.0], [['b'], []])
        """
        from formalxai.analysis.misleading import misleading_rows

        Deadline(time_limit)  # which checks it
        if self._prover is not None:
            self._decided[:] = self._prover(self.nushap, self._prover.time_limit if time_limit is None else time_limit)
        frame = misleading_rows(self.shap, self._relevance())
        if undecided := [label for label, names in frame["undecided"].items() if names]:
            message = f"Relevance is not fully decided in {counted(len(undecided), 'row')}: {listing(undecided)}."
            warn(f"{message} Their notes say why.")
        return frame

    def save(self, path: PathLike) -> None:
        """Write JSON that `load` reads in this release and every later one. It holds neither the model nor `data`.

        It has the table of the last call of `misleading()`, which is made now if there was none.

        Parameters
        ----------
        path : str or path
            The file, which is replaced atomically.
        """
        saved_comparisons.save(path, self.nushap, self.shap, self._arrays(), self._relevance())

    @classmethod
    def load(cls, path: PathLike) -> "Comparison":
        """Read a comparison that `save` wrote, in this release or an earlier one.

        Parameters
        ----------
        path : str or path
            The JSON file.

        Returns
        -------
        Comparison
            Its `misleading()` gives the saved table. A damaged file raises `InputError`, which names the flaw.

        Examples
        --------
        >>> import pathlib, tempfile
        >>> either = fx.TruthTable([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 1])
        >>> found = fx.compare(either, None, [[1, 0]], shap_explainer=[[0.1, 0.9]], scope="model")
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     found.save(pathlib.Path(folder, "either.json"))
        ...     fx.Comparison.load(pathlib.Path(folder, "either.json")).misleading()["irrelevant"].tolist()
        [['x1']]
        """
        return cls(**saved_comparisons.load(path))

    def __repr__(self) -> str:
        return "\n\n".join([self._heading(), self._figures().to_string(float_format=_figure), *self._caveats()])

    def _findings(self, names: Names) -> list[Finding]:
        table = self._figures()
        lines = [[str(name), *map(_figure, line)] for name, line in table.iterrows()]
        return [
            Finding(
                None, f"{self._heading()}.", grid=Tabular(["", *table], lines, (1, 2, 3)), small_print=self._caveats()
            )
        ]

    def _heading(self) -> str:
        return f"{name_of_shap(self.shap)} beside {name_of_nushap(self)}, over {counted(len(self.rbo), 'row')}"

    def _figures(self) -> "pd.DataFrame":
        table = self.summary().loc[list(_PRINTED)].dropna(how="all")
        table = table.drop(index=[name for name in _OF_QUERIED_ROWS if not getattr(self, name).any()])
        return table.rename(index=_PRINTED, columns={"min": "least", "max": "greatest"})

    def _relevance(self) -> list[Relevance]:
        if not self._decided and self._prover is not None:
            self.misleading()
        return self._decided or [_without_proofs(row) for row in self.nushap]

    def _arrays(self) -> dict[str, Array]:
        return {name: getattr(self, name) for name in saved_comparisons.ARRAYS}

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the results alone, and neither the model nor the data."""
        return vars(self) | {"_prover": None}

    def _numbers(self) -> "pd.DataFrame":
        import pandas as pd

        from formalxai.analysis.misleading import index_of

        return pd.DataFrame(self._arrays(), index=index_of(self.shap))

    def _caveats(self) -> list[str]:
        caveats = []
        if cut := int(self.nushap.cut_short.sum()):
            caveats.append(f"The time limit cut {counted(cut, 'row')} short.")
        if unscored := int(np.isnan(self.rbo).sum()):
            caveats.append(f"The RBO leaves out {counted(unscored, 'row')} without scores. The notes say why.")
        if self.nushap.scope == "sample":
            caveats.append(SAMPLE_CAVEAT)
        return caveats


def name_of_shap(shap: Attribution) -> str:
    method = shap.method[0]
    return {"tree": "TreeSHAP", "given": "Given scores"}.get(method, f"SHAP ({method})")


def name_of_nushap(comparison: Comparison) -> str:
    if comparison.nushap.scope == "model":
        return "nuSHAP on the model"
    return f"nuSHAP on {_SAMPLES[(comparison.nushap.options or {}).get('sample', 'auto')]}"


def _without_proofs(row: Attribution) -> Relevance:
    known = shown_by(row)
    return known._replace(note=_NOT_KEPT) if known.undecided.any() else known


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3f}"
