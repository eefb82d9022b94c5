"""Questions that lead through the kernels, on models small enough for plain Python. Prints the answers as JSON."""

import json
from unittest.mock import patch

import numpy as np
import pandas as pd
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier

import formalxai as fx
from formalxai.trees import engine


def answers():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(200, 7)).round(1), columns=list("abcdefg"))
    score = data.a + data.b * data.c - data.d + data.e * data.f / 2 + data.g / 3
    two, three, row = score > 0, np.digitize(score, [-0.7, 0.7]), data[:1]
    models = {
        "boosting": GradientBoostingClassifier(n_estimators=12, random_state=0).fit(data, two),
        "forest": RandomForestClassifier(5, max_depth=4, random_state=0).fit(data, three),
        "linear": LogisticRegression().fit(data, three),
    }
    impossible = [{"a": fx.Real(low=1), "d": fx.Real(low=1)}, {"a": fx.Real(high=-1), "d": fx.Real(low=0.5)}]
    found = {}
    for name, model in models.items():
        for space, options in {"whole": {}, "narrowed": {"impossible": impossible}}.items():
            oracle = fx.model_oracle(model, row, data=data, **options)
            axp = fx.find_axp(oracle)
            fx.certify(oracle, axp)
            found[f"{name}, {space}"] = [
                *axp,
                len(fx.find_cxp(oracle)),
                *fx.nushap(oracle, method="exact").values,
                *fx.nushap(oracle, method="sampling", epsilon=0.1).values,
                fx.find_counterfactual(oracle).cost,
                fx.find_rule(oracle).coverage,
            ]
    network = MLPClassifier((5, 4), solver="lbfgs", tol=0.01, random_state=0).fit(data[list("abc")], three)
    for name, model in {
        "network": network,
        "neighbours": KNeighborsClassifier(3).fit(data[list("abc")][:20], three[:20]),
    }.items():
        oracle = fx.model_oracle(model, data[list("abc")].iloc[[data.a.argmax()]], data=data[list("abc")])
        nearest = fx.find_counterfactual(oracle, cost="l2", max_changes=2)
        found[name] = [*fx.nushap(oracle, method="sampling", epsilon=0.2).values, nearest.cost]
    holes = data.mask(rng.random(data.shape) < 0.1)
    harder = fx.model_oracle(RandomForestClassifier(10, max_depth=4, random_state=0).fit(holes, two), row, data=holes)
    reason = fx.find_axp(harder)
    fx.certify(harder, reason)
    found["missing values"] = [*reason, *fx.relevant_features(harder), fx.find_counterfactual(harder).cost]
    with patch.object(engine, "LARGE_NODES", 0), patch.object(engine, "_FEW_LEAVES", 0):
        found["annealing"] = [*fx.find_axp(harder), *fx.nushap(harder, method="sampling", epsilon=0.2).values]
    boosting = models["boosting"]
    surest = data.iloc[[boosting.decision_function(data).argmax()]]
    found["far from the boundary"] = [fx.find_counterfactual(fx.model_oracle(boosting, surest, data=data)).cost]
    found["tree SHAP"] = fx.RemovalExplainer(boosting, data, removal="tree", output="raw")(row).values[0].tolist()
    found["likely rule"] = [
        fx.find_rule(fx.model_oracle(boosting, row, data=data), precision=0.8, over="uniform").coverage
    ]
    verified = fx.verify_invariant(boosting, data[:20], "g", output="raw")
    found["verification"] = [int(verified.rows.sum()), *verified.worst]
    found["pairwise"] = fx.PairwiseExplainer(boosting, data, output="raw")(row).values[0].tolist()
    for name, model in {"black box": lambda rows: boosting.predict(rows), "guided": boosting}.items():
        explainer = fx.NuShapExplainer(model, data, scope="sample", budget=300, method="sampling", epsilon=0.1)
        found[name] = explainer(row).values[0].tolist()
    return found


if __name__ == "__main__":
    print(json.dumps(answers()))
