"""The certificates that ship with the papers' examples prove the papers' scores, of the papers' models."""

import re
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

from formalxai import checker
from paper_examples import certify, m1, m2, m3
from tests.certificates.reviewer import assert_true

SHIPPED = Path(certify.__file__).with_name("certificates")
PAPERS = {
    "m1.json": (lambda *row: m1.PREDICTIONS[m1.ROWS.index(row)], ["1/2", "1/2", "0", "0"]),
    "m2.json": (lambda *row: str(m2.predictions(Fraction(1, 2))[m2.ROWS.index(row)]), ["1", "0"]),
    "m3.json": (m3.predict, ["1", "0"]),
}


@pytest.mark.parametrize("name", PAPERS)
def test_a_shipped_certificate_proves_the_papers_scores(name):
    predict, scores = PAPERS[name]
    verdict = checker.check((SHIPPED / name).read_bytes())
    assert re.findall(r"^  'x\d': (\S+) ", verdict, re.MULTILINE) == scores
    assert_true(verdict, lambda rows, notes: np.array([predict(*row) for row in rows], object))


def test_writing_them_again_proves_the_same():
    shipped = {path.name: checker.check(path.read_bytes()) for path in SHIPPED.iterdir()}
    assert {name: certificate.verdict for name, certificate in certify.certificates().items()} == shipped
