"""Names that people know from other tools, and try here first. Each gets an error that names our own call."""

from typing import TYPE_CHECKING, NoReturn

_SCORES = "For scores, use fx.NuShapExplainer(model, data)(X)."
_EVERYTHING = f"For a whole report on some rows, use fx.report(model, data, X). {_SCORES}"
_OF_ONE_ROW = "with the oracle of fx.model_oracle(model, row, data=data)."


def _each(advice: str, names: str) -> dict[str, str]:
    return dict.fromkeys(names.split(), advice)


IN_PACKAGE = {
    **_each(_EVERYTHING, "explain explainer Explainer explain_instance explain_prediction"),
    **_each(_SCORES, "shap shap_values NuShap NuSHAP NuSHAPExplainer NushapExplainer"),
    **_each(_SCORES, "TreeExplainer LinearExplainer DeepExplainer GradientExplainer"),
    **_each(
        "For a black box, use fx.NuShapExplainer(model.predict, data)(X).",
        "KernelExplainer PermutationExplainer SamplingExplainer",
    ),
    **_each("Scores come as an fx.Attribution, from fx.NuShapExplainer(model, data)(X).", "Explanation"),
    **_each("Use fx.plots.bar(scores) or fx.plots.beeswarm(scores).", "plot bar_plot summary_plot"),
    **_each("Use fx.plots.waterfall(scores[0]).", "force_plot waterfall_plot"),
    **_each(f"Use fx.find_counterfactual(oracle), {_OF_ONE_ROW}", "counterfactual counterfactuals"),
    **_each(f"Use fx.find_rule(oracle), {_OF_ONE_ROW}", "rule anchor anchors"),
    **_each(f"Use fx.find_axp(oracle) or fx.find_cxp(oracle), {_OF_ONE_ROW}", "axp cxp"),
    **_each("Use fx.verify_invariant, fx.verify_monotone or fx.verify_equivalent.", "verify"),
    **_each("Use fx.summarize.", "summarise"),
}
_ON_OBJECTS = {
    **_each("Call the explainer, and take the values of its result: explainer(X).values.", "shap_values"),
    **_each("Call the explainer itself: explainer(X).", "explain explain_instance attribute"),
    **_each("A result has it for each row: explainer(X).base_values.", "expected_value"),
    **_each("Use fx.plots.bar(explainer(X)).", "plot"),
}


def no_such_name(owner: str, name: str, advice: dict[str, str]) -> NoReturn:
    raise AttributeError(f"{owner} has no attribute {name!r}" + (f". {advice[name]}" if name in advice else ""))


class Guessed:
    """An explainer, or its scores."""

    if not TYPE_CHECKING:  # which would let any name pass

        def __getattr__(self, name: str) -> NoReturn:
            no_such_name(f"{type(self).__name__!r} object", name, _ON_OBJECTS)
