"""A report, read as a browser would parse it."""

import base64
import json
import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import formalxai as fx
from formalxai import checker
from formalxai.reports import author
from tests import zoo

RNG = np.random.default_rng(0)
JOBS = ["clerk", "chef", "<script>alert(1)</script>"]
X = pd.DataFrame(
    {
        "income": RNG.integers(20_000, 120_000, 600),
        "<b>job": RNG.choice(JOBS, 600),
        "sex": RNG.choice(["f", "m"], 600),
        "mail": [f"person{k}@example.org" for k in range(600)],
    },
    index=[f"<i>A{k:03}" for k in range(600)],
)
SCORE = X.income + 15_000 * (X["<b>job"] == "chef") + 9_000 * (X.sex == "m")
ROW = X[(X["<b>job"] == JOBS[2]) & X.income.between(30_000, 50_000)][:1]
OUR_TAGS = "html head meta link title style body div section h1 h2 h3 p strong ul li a svg rect line"
OUR_TAGS += " table thead tbody tr th td"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.certificates, self.text = set(), [], {}, ""
        self.feed(html)
        self.standings = re.findall(r'class="standing">([^<]*)\.<', html)

    def handle_starttag(self, tag, attributes):
        own = dict(attributes)
        self.tags.add(tag)
        self.links += [own[key] for key in ("href", "src") if key in own]
        if "download" in own:
            self.certificates[own["download"]] = base64.b64decode(own["href"].partition(",")[2])

    def handle_data(self, data):
        self.text += "" if self.lasttag == "style" else data


def piped(final, target):
    front = make_column_transformer((OneHotEncoder(), ["<b>job", "sex"]), ("passthrough", ["income"]))
    return make_pipeline(front, final).fit(X, target)


@pytest.fixture(scope="module")
def model():
    return piped(GradientBoostingClassifier(n_estimators=8, learning_rate=0.5), np.where(SCORE > 80_000, "yes", "no"))


@pytest.fixture(scope="module")
def report(model):
    labels = {"income": "Yearly income", "sex": "</td>Sex"}
    return fx.report(model, X, ROW, protected=["sex"], labels=labels, fixed=["<b>job"], title="<img src=x>")


def test_the_page_stands_alone_and_text_stays_text(report, tmp_path):
    report.save(tmp_path / "report.html")
    page = Page(html := (tmp_path / "report.html").read_text("utf-8"))
    assert page.tags <= set(OUR_TAGS.split())
    assert all(link.startswith("data:") for link in page.links)
    assert not re.search(r"url\(|@import|https?:", html)
    assert all(words in page.text for words in (JOBS[2], "<b>job", "</td>Sex", "<img src=x>", ROW.index[0]))
    assert "income" not in page.text.replace("Yearly income", "")
    assert Page(report._repr_html_()).certificates == page.certificates
    with pytest.raises(fx.InputError, match="misnamed"):
        report.save(tmp_path / "report.pdf")


def test_what_it_says_is_what_the_queries_say(report, model):
    oracle, text = fx.model_oracle(model, ROW, data=X), Page(report.html).text
    found = fx.find_counterfactual(oracle, fixed=["sex", "<b>job"])
    assert "The model predicts 'no'" in text
    assert f"Yearly income changes from {ROW.income.iloc[0]:,} to {found.to_frame().range[0]}" in text
    assert all(f"{score:.4f}" in text for score in fx.nushap(oracle).values if score)
    assert f"It affects {fx.verify_invariant(model, X, 'sex').rows.sum()} of" in text
    assert "Proven: The prediction is always 'no'" in str(report)


def test_proven_statements_carry_certificates_that_hold(report, model):
    page = Page(report.html)
    assert set(page.standings) == {"Proven"}
    assert [name.removeprefix("row-0-") for name in page.certificates] == [
        f"{part}.json" for part in ("scores", "rule", "change", "nearest", "protected")
    ]
    assert all(checker.check(content).startswith("PROVEN") for content in page.certificates.values())
    verdict = checker.check(page.certificates["row-0-change.json"])
    assert "THEN the prediction is 'yes'" in verdict
    own = fx.find_counterfactual(fx.model_oracle(model, ROW, data=X), fixed=[1, 2]).ranges["income"]
    assert f"from {own.low} to {own.high} (column 0)" in verdict


def test_no_other_row_is_shown_unless_it_is_asked_for(report, model):
    def others_in(html):
        page = Page(html)
        everything = page.text + b"".join(page.certificates.values()).decode()
        return {*re.findall(r"person\d+@example.org|<i>A\d+", everything)} - {ROW.index[0], ROW.mail.iloc[0]}

    assert others_in(report.html) == set()
    paired = fx.report(model, X, ROW, pairwise=True, certificates=False)
    assert fx.PairwiseExplainer(model, X)(ROW).reference_label[0] in others_in(paired.html)
    assert Page(paired.html).certificates == {}


def test_a_regressor_gets_a_tolerance_that_is_stated():
    page = Page(fx.report(piped(LinearRegression(), SCORE), X, ROW, protected="sex", target=(100_000, None)).html)
    assert "at most 8,000, the tolerance" in page.text
    assert "to at least 100,000" in page.text
    assert re.search("The largest change is proven to be from (899.|9000) to 90", page.text)
    assert json.loads(page.certificates["model.json"])["claim"]["kind"] == "invariant"
    assert all(checker.check(content).startswith("PROVEN") for content in page.certificates.values())


def test_that_nothing_helps_names_what_was_allowed(model):
    text = str(fx.report(model, X, ROW, decrease=["income"], fixed=[1, 2], labels={0: "Pay"}, certificates=False))
    assert re.search("No change that is allowed .*'sex' fixed; with 'Pay' only falling", text)


def test_a_function_of_whole_amounts_is_a_regressor():
    text = str(fx.report(lambda rows: 3 * rows.income, X[["income", "sex"]], ROW, protected=["sex"]))
    assert "the tolerance, count as the same" in text
    assert "did not change this prediction by more than the tolerance" in text


def test_nothing_is_proven_of_a_black_box():
    def approve(rows):
        return np.where(rows.income + 8_000 * (rows.sex == "m") > 80_000, "yes", "no")

    page = Page(fx.report(approve, X.drop(columns="mail"), ROW, protected=["sex"]).html)
    assert set(page.standings) == {"Only seen on a sample", "Likely"}
    assert page.certificates == {}
    assert "a nearer change may exist" in page.text


def test_a_classifier_without_numbers_loses_only_its_pairwise_part():
    case = zoo.case("voting-hard", "multiclass", 0)
    with pytest.warns(fx.FormalXAIWarning, match="no answer in 1 part"):
        page = Page(fx.report(case.model, case.space, case.space[5:6], pairwise=True, certificates=False).html)
    assert page.standings == ["Proven", "Proven", "Proven", "No answer"]
    assert "This classifier has no margin." in page.text


def test_a_row_or_a_part_that_fails_costs_the_others_nothing(model, monkeypatch):
    def broken(*_, **__):
        raise RuntimeError("<no> luck")

    monkeypatch.setattr(author, "proven_rule", broken)
    rows = pd.concat([ROW.assign(sex="x").rename(lambda _: "odd"), ROW])
    with pytest.warns(fx.FormalXAIWarning, match="no answer in 2 parts"):
        page = Page(fx.report(model, X, rows, certificates=False).html)
    assert page.standings == ["No answer", "Proven", "No answer", "Proven"]
    assert "RuntimeError: <no> luck" in page.text
    with pytest.raises(fx.InputError, match="does not know"):
        fx.report(model, X, rows[:1])


@pytest.mark.slow
def test_the_time_limit_is_told_in_the_part_that_it_ends(recwarn):
    model, data = zoo.hard_model()
    page = Page(fx.report(model, data, data[:1], time_limit=0.2).html)
    assert "time limit" in page.text
    assert len(page.standings) >= 3


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"protected": ["race"]}, "no column 'race'"),
        ({"labels": {"race": "Race"}}, "labels names 'race'"),
        ({"increase": ["<b>job"]}, "without an order"),
        ({"target": "maybe"}, "one or more of the classes"),
        ({"pairwise": "nonsense"}, "pairs"),
        ({"tolerance": 1}, "A class has no tolerance"),
    ],
)
def test_a_mistake_in_the_call_is_an_error(model, options, words):
    with pytest.raises(fx.InputError, match=words):
        fx.report(model, X, ROW, **options)


def test_every_result_shows_itself_in_a_notebook(model):
    oracle = fx.model_oracle(model, ROW, data=X)
    sample = fx.SampleOracle(X, model.predict(X), ROW, "no")
    for result, standing, words in [
        (fx.NuShapExplainer(model, X)(X[:7]), "Proven", "2 more rows"),
        (fx.nushap(sample), "Only seen on a sample", JOBS[2]),
        (fx.nushap(oracle, method="sampling", epsilon=0.05), "Likely", "interval"),
        (fx.PairwiseExplainer(model, X)(ROW), "Exact", "reference"),
        (fx.find_axp(oracle), "Proven", "IF income ="),
        (fx.find_cxp(sample), "Only seen on a sample", "changes from"),
        (fx.enumerate_explanations(oracle), "Proven", "CXps (all)"),
        (fx.find_rule(oracle), "Proven", "always 'no'"),
        (fx.find_rule(sample, precision=0.9), "Likely", "mostly 'no'"),
        (fx.find_counterfactual(oracle), "Proven", "income changes from"),
        (fx.audit_protected(oracle, ["<b>job"]), "Proven", "Changing <b>job alone"),
        (fx.certify(oracle, fx.find_axp(oracle)), "Proven", "are sufficient"),
        (fx.verify_invariant(model, X, "sex"), "Proven", "In row"),
        (fx.compare(model, X, ROW, shap_explainer=np.eye(4)[:1], scope="model"), None, "RBO of nuSHAP"),
    ]:
        page = Page(result._repr_html_())
        assert (page.standings or [None])[0] == standing
        assert words in page.text
        assert page.tags <= set(OUR_TAGS.split())


def test_a_newcomers_guess_is_told_our_call(model):
    explainer = fx.NuShapExplainer(model, X)
    for owner, name, words in [
        (fx, "explain", r"fx\.report\(model"),
        (fx, "Explainer", "NuShapExplainer"),
        (fx, "nothing", "no attribute 'nothing'$"),
        (explainer, "shap_values", r"explainer\(X\)\.values"),
        (explainer(ROW), "shap_values", r"\.values"),
        (fx.PairwiseExplainer(model, X), "expected_value", "base_values"),
    ]:
        with pytest.raises(AttributeError, match=words):
            getattr(owner, name)
