import re
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import z3
from hypothesis import given
from hypothesis import strategies as st
from pysat.examples.rc2 import RC2
from pysat.formula import CNF, WCNF
from pysat.solvers import Solver
from sklearn.tree import DecisionTreeClassifier

import formalxai as fx
from formalxai.trees.cnf import Clauses
from paper_examples import export
from tests import brute, zoo

FOLDER = Path(__file__).parents[1] / "encodings"
pytestmark = pytest.mark.filterwarnings("ignore:X does not have valid feature names")


def cnf_proves(text, fixed=()):
    with Solver(bootstrap_with=CNF(from_string=text)) as solver:
        return not solver.solve([j + 1 for j in fixed])


def wcnf_proves(text, fixed=()):
    formula = WCNF(from_string=text)
    formula.extend([[j + 1] for j in fixed])
    with RC2(formula) as solver:
        return solver.compute() is None or solver.cost > int(re.search(r"Budget: (\d+)", text)[1])


def smt_proves(text, fixed=()):
    solver = z3.Solver()
    solver.from_string(text)
    return solver.check([z3.Bool(f"fixed{j}") for j in fixed]) == z3.unsat


FORMS = {
    "cnf": (fx.encodings.dimacs, cnf_proves),
    "wcnf": (fx.encodings.wcnf, wcnf_proves),
    "smt2": (fx.encodings.smtlib, smt_proves),
}


def test_the_stored_files_are_current():
    assert {path.name: path.read_text() for path in FOLDER.glob("m[0-9].*")} == export.files()
    assert not list(FOLDER.rglob("*.py"))


@pytest.mark.parametrize("ending", FORMS)
@pytest.mark.parametrize(("name", "width", "axps"), [("m1", 4, {(0, 1)}), ("m2", 2, {(0,)})])
def test_the_stored_files_give_the_papers_axps(name, width, axps, ending):
    text = (FOLDER / f"{name}.{ending}").read_text()
    assert brute.minimal([fixed for fixed in brute.subsets(width) if FORMS[ending][1](text, fixed)]) == axps


@zoo.by_family_and_task(
    product(["tree", "one-hot-forest", "xgboost-categories", "lightgbm-zero-missing", "one-hot-logistic"], zoo.TASKS),
    turn=0,
)
def test_exported_files_agree_with_enumeration(family, task, seed):
    case, tolerance = zoo.case(family, task, seed), 0.777 if task == "regression" else None
    row = np.random.default_rng(seed).integers(len(case.space))
    expected = brute.sufficient_sets(case.differs(case.space, row), case.changed(case.predictions, row, tolerance))
    options = {"domains": case.domains, "similarity": fx.Similarity(prediction=tolerance)}
    for write, proves in [FORMS["smt2"]] if family in zoo.LINEAR else FORMS.values():
        text = write(case.imported, case.space.iloc[[row]], **options)
        assert {fixed for fixed in brute.subsets(4) if proves(text, fixed)} == expected
        assert proves(write(case.imported, case.space.iloc[[row]], fixed=["a", "b", "c", "d"], **options))


@pytest.mark.parametrize("ending", FORMS)
def test_names_stay_in_comments(ending):
    frame = pd.DataFrame({"größe\n-1 0\n(assert false)": [0, 1], "|b|\r": [0, 0]})
    write, proves = FORMS[ending]
    text = write(DecisionTreeClassifier().fit(frame, ["no\n0", "yes"]), frame[:1])
    assert text.isascii()
    assert r"gr\xf6\xdfe\n-1 0" in text
    assert (proves(text), proves(text, [0])) == (False, True)


@given(weights=st.lists(st.integers(0, 40), min_size=1, max_size=5), budget=st.integers(-1, 90))
def test_adders_bound_a_sum(weights, budget):
    clauses = Clauses(len(weights))
    clauses.require_at_most(clauses.true, [{j + 1: weight} for j, weight in enumerate(weights)], budget)
    with Solver(bootstrap_with=clauses.clauses) as solver:
        for chosen in brute.subsets(len(weights)):
            signs = [j + 1 if j in chosen else -j - 1 for j in range(len(weights))]
            assert solver.solve(signs) == (sum(weights[j] for j in chosen) <= budget)


@zoo.by_family_and_task(
    [
        *product(["tree", "xgboost-categories", "lightgbm-zero-missing", "one-hot-logistic"], ["binary", "regression"]),
        ("gaussian-quantiles", "multiclass"),
    ],
    turn=2,
)
@pytest.mark.parametrize("whole_numbers", [False, True])
def test_smtlib_passes_a_strict_parser(family, task, whole_numbers):
    import cvc5

    case = zoo.case(family, task, 0)
    options = {"similarity": fx.Similarity(prediction=0.5 if task == "regression" else None), "fixed": ["b"]}
    options |= {"domains": case.domains} if whole_numbers else {"data": case.space}
    solver = cvc5.Solver(cvc5.TermManager())
    solver.setOption("strict-parsing", "true")
    parser = cvc5.InputParser(solver)
    parser.setStringInput(
        cvc5.InputLanguage.SMT_LIB_2_6, fx.encodings.smtlib(case.imported, case.space[:1], **options), ""
    )
    printed = ""
    while not (command := parser.nextCommand()).isNull():
        printed += command.invoke(solver, parser.getSymbolManager())
    assert printed.strip() in ("sat", "unsat")
