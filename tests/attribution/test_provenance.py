import datetime
import itertools
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier

import formalxai as fx
from formalxai.attribution import storage

FIXTURES = Path(__file__).parents[1] / "fixtures"
DATA = pd.DataFrame({"date": [1.5, 2, np.nan, 4], "on": [True, False, True, False]}, index=["Ann", "Bo", "Cy", "Di"])
TREE = DecisionTreeClassifier(random_state=0).fit(DATA, [0, 0, 1, 1])
EXPLAINER = fx.NuShapExplainer(TREE, DATA)


def fields(result):
    return storage.dumps(vars(result) | {"seconds": None})


def test_a_result_says_where_it_came_from():
    found = EXPLAINER(DATA[1:3])
    assert found.domains == {"date": fx.Real(1.5, 4, missing=True), "on": None}  # the tree does not read it
    assert np.array_equal(fx.NuShapExplainer(TREE, domains=found.domains)(DATA[1:3]).values, found.values)
    assert (found.versions["formalxai"], found.versions["numpy"]) == (fx.__version__, np.__version__)
    assert (found.seconds > 0).tolist() == [True, True]
    assert found.fingerprint == fx.PairwiseExplainer(TREE, DATA)(DATA).fingerprint != None  # noqa: E711
    assert (found.options["time_limit"], found[1].row_label, "row Bo;" in repr(found)) == (60, "Cy", True)
    assert fields(found) == fields(fx.NuShapExplainer(TREE, DATA)(DATA[1:3]))
    frame = found.to_frame()
    assert frame[["row", "row_label", "exact", "note", "scope"]].values.tolist()[2] == [1, "Cy", True, "", "model"]


@pytest.mark.parametrize(
    "index",
    [
        pd.Index([7, 7, 3, -1]),
        pd.MultiIndex.from_product([["a", "b"], [1, 2]]),
        pd.date_range("2024-01-01", periods=4, tz="Europe/Paris"),
    ],
)
def test_labels_of_rows_and_references_are_kept_and_saved(index, tmp_path):
    data = DATA.fillna(9).set_axis(index)
    explainer = fx.PairwiseExplainer(TREE, data)
    explainer(data).save(tmp_path / "saved.json")
    found = fx.Attribution.load(tmp_path / "saved.json")
    assert found.row_label.tolist() == found.to_frame()["row_label"][::2].tolist() == index.tolist()
    assert found.reference_label.tolist() == index[found.reference_index].tolist()
    assert explainer(data, data.iloc[[2]]).reference_label.tolist() == [index[2]] * 4
    assert explainer(data.iloc[1]).row_label.tolist() == [index[1]]
    assert fx.RemovalExplainer(TREE, data, removal="median")(data[2:]).row_label.tolist() == index[2:].tolist()
    assert fx.Attribution.concat(found).row_label.tolist() == index.tolist()


def test_a_missing_time_as_a_label_is_saved(tmp_path):
    EXPLAINER(DATA[:2].set_axis(pd.to_datetime(["2024-01-01", None]))).save(tmp_path / "saved.json")
    assert pd.isna(fx.Attribution.load(tmp_path / "saved.json").row_label).tolist() == [False, True]


def test_parts_join_to_the_whole(tmp_path):
    EXPLAINER(DATA[3:]).save(tmp_path / "last.json")
    parts = [EXPLAINER(DATA[:2]), EXPLAINER(DATA[2:])[0], fx.Attribution.load(tmp_path / "last.json")]
    assert fields(fx.Attribution.concat(parts)) == fields(EXPLAINER(DATA))
    patient = replace(fx.NuShapExplainer(TREE, DATA, time_limit=600)(DATA[:1]), versions={"numpy": "1.0"})
    joined = fx.Attribution.concat([EXPLAINER(DATA), patient])
    assert ("time_limit" in joined.options, joined.versions["numpy"]) == (False, f"{np.__version__}, 1.0")
    old = fx.Attribution.load(FIXTURES / "pairwise-format-1.json")
    assert (
        fx.Attribution.concat([old, old[1:]]).reference_index.tolist() == old.reference_index[[0, 1, 2, 1, 2]].tolist()
    )


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda: fx.NuShapExplainer(DecisionTreeClassifier().fit(DATA, [0, 1, 0, 1]), DATA)(DATA), "fingerprint"),
        (lambda: fx.PairwiseExplainer(TREE, DATA)(DATA), "game"),
        (lambda: fx.NuShapExplainer(TREE, DATA, scope="sample", budget=10)(DATA), "scope"),
        (lambda: fx.NuShapExplainer(TREE, DATA, epsilon=0.1)(DATA), "epsilon"),
        (lambda: fx.NuShapExplainer(TREE, DATA[1:])(DATA), "the domain of 'date'"),
        (lambda: fx.NuShapExplainer(TREE, DATA, similarity=fx.Similarity(features=0.1))(DATA), "similarity"),
        (lambda: EXPLAINER(DATA)[:, "on"], "feature_names"),
        (lambda: EXPLAINER.importance(DATA), "mean over rows"),
        (lambda: EXPLAINER(DATA).to_frame(), "not of DataFrame"),
    ],
)
def test_results_that_do_not_belong_together_are_refused(other, message):
    with pytest.raises(fx.FormalXAIError, match=message):
        fx.Attribution.concat([EXPLAINER(DATA), other()])


def test_another_background_does_not_belong():
    parts = [fx.RemovalExplainer(TREE, data, removal="median")(DATA) for data in (DATA, DATA[::3])]
    with pytest.raises(fx.FormalXAIError, match="differ in data"):
        fx.Attribution.concat(parts)


def test_the_mean_of_rows_prints_saves_and_goes_to_a_frame(tmp_path):
    mean = EXPLAINER.importance(DATA)
    mean.save(tmp_path / "mean.json")
    assert repr(vars(fx.Attribution.load(tmp_path / "mean.json"))) == repr(vars(mean))
    assert "mean of 4 rows" in repr(mean)
    assert mean.to_frame()[["feature", "n_rows"]].values.tolist() == [["date", 4], ["on", 4]]


def test_files_of_format_2_load():
    """These files stay as they are for good."""
    scores = fx.Attribution.load(FIXTURES / "nushap-format-2.json")
    assert scores.row_label.tolist() == [("north", 1), ("south", 2)]
    assert scores.domains == {
        "date": fx.Real(1.5, 4, missing=True),
        "on": fx.Categorical([False, True]),
        "count": fx.Integer(0),
    }
    assert (scores.options["backend"], scores.versions["formalxai"], len(scores.fingerprint)) == ("auto", "0.1.0", 32)
    assert (scores.values.tolist(), scores.seconds.shape) == ([[1, 0, 0], [1, 0, 0]], (2,))
    pairs = fx.Attribution.load(FIXTURES / "pairwise-format-2.json")
    assert (pairs.row_label, pairs.reference_label) == (datetime.datetime(2024, 1, 1), datetime.datetime(2024, 1, 3))
    assert fx.Attribution.load(FIXTURES / "importance-format-2.json").n_rows == 4


def test_format_1_claims_no_provenance():
    old = fx.Attribution.load(FIXTURES / "nushap-format-1.json")
    assert (old.versions, old.fingerprint, old.domains, old.seconds, old.row_label) == (None,) * 5


HOSTILE = pd.DataFrame(
    {"a_b": ["[50%] R&D $x^2$ \\end{x}", ">50K | *b* <i>\n--"], "score": [1 / 3, np.nan]}, ["007", "~"]
)


def test_text_stays_text_in_latex_and_markdown(tmp_path):
    fx.save_table(HOSTILE.assign(names=[["x#", "y"], []]), tmp_path / "table.tex")
    assert (tmp_path / "table.tex").read_text().splitlines()[2:6] == [
        r"index & a\_b & score & names \\",
        r"\midrule",
        r"007 & {[}50\%{]} R\&D \$x\textasciicircum{}2\$ \textbackslash{}end\{x\} & 0.3333 & x\#, y \\",
        r"\textasciitilde{} & \textgreater{}50K \textbar{} "
        r"{*}b{*} \textless{}i\textgreater{}\textbackslash{}n-{}- &  &  \\",
    ]
    fx.save_table(HOSTILE, tmp_path / "table.md")
    lines = [" ".join(line.split()) for line in (tmp_path / "table.md").read_text().splitlines()]
    assert lines[2:] == [r"| 007 | \[50%\] R\&D \$x^2\$ \\end{x} | 0.3333 |", r"| \~ | \>50K \| \*b\* \<i\>\\n-- | |"]


def test_an_ending_that_would_mislead_is_caught(tmp_path):
    with pytest.raises(fx.FormalXAIError, match=r"\.csv, \.json, \.tex, \.md"):
        fx.save_table(HOSTILE, tmp_path / "table.docx")
    with pytest.warns(fx.FormalXAIWarning, match="save_table"):
        EXPLAINER(DATA).save(tmp_path / "scores.tex")
    fx.save_table(EXPLAINER(DATA), tmp_path / "scores.csv")
    assert pd.read_csv(tmp_path / "scores.csv")["row_label"][::2].tolist() == DATA.index.tolist()


@pytest.mark.parametrize("ending", [".md", ".csv", ".json"])
def test_headings_of_several_levels_become_one(ending, tmp_path):
    long = pd.DataFrame({"model": ["LR", "LR"], "data": ["a", "b"], "rbo": [0.5, 0.25]})
    fx.save_table(long.pivot(index="model", columns="data"), tmp_path / f"pivot{ending}")
    fx.save_table(pd.DataFrame({"model": ["LR"], "rbo, a": 0.5, "rbo, b": 0.25}), tmp_path / f"flat{ending}")
    assert (tmp_path / f"pivot{ending}").read_text() == (tmp_path / f"flat{ending}").read_text()


def test_numpy_takes_a_result_for_its_scores():
    found = fx.PairwiseExplainer(lambda rows: rows.sum(axis=1))([[1, -3], [2, 1]], [0, 0])
    assert np.abs(found).mean(axis=0).tolist() == [1.5, 2]
    assert (np.asarray(found[0]).tolist(), np.sum(found), np.array(found).flags.writeable) == ([1, -3], 1, True)


def test_a_huge_listed_domain_is_refused_before_it_is_listed():
    for values in (range(10**12), itertools.count()):
        with pytest.raises(fx.LimitError, match="too many values"):
            fx.Categorical(values)
