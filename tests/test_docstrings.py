"""Every public name is documented in NumPy style, with an example that runs."""

import doctest
import inspect

import numpy as np
import pandas as pd
import pytest

import formalxai as fx


def public(name, thing):
    if inspect.ismodule(thing):
        for member in thing.__all__:
            yield from public(f"{name}.{member}", getattr(thing, member))
    elif not (inspect.isclass(thing) and issubclass(thing, Exception)):
        yield name, thing


PUBLIC = dict(public("fx", fx))
# Users do not make these, so the example is that of the function that does.
MADE_BY = {
    fx.Certificate: fx.certify,
    fx.Comparison: fx.compare,
    fx.ImportedModel: fx.import_model,
    fx.Overlap: fx.rbo,
    fx.Report: fx.report,
    fx.ProtectedAudit: fx.audit_protected,
}


@pytest.mark.parametrize("name", PUBLIC)
def test_the_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS)
    for test in doctest.DocTestFinder().find(PUBLIC[name], name, globs={"fx": fx, "np": np, "pd": pd}):
        runner.run(test)
    assert runner.failures == 0
    assert runner.tries > 0 or MADE_BY.get(PUBLIC[name]) in PUBLIC.values(), f"{name} has no example"


@pytest.mark.parametrize("name", [name for name in PUBLIC if inspect.isfunction(PUBLIC[name]) or "Explainer" in name])
def test_every_parameter_is_described(name):
    lines = [line.strip().partition(" : ")[0] for line in inspect.getdoc(PUBLIC[name]).splitlines()]
    described = {word for line in lines for word in line.split(", ")}
    assert set(inspect.signature(PUBLIC[name]).parameters) - described == set()
