"""The commands that give or check formal answers: reasons, rules, counterfactuals, encodings and certificates."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import formalxai as fx
from formalxai.cli import options as shared

if TYPE_CHECKING:
    from formalxai.cli.inputs import Inputs
    from formalxai.cli.rows import Rows
    from formalxai.oracles.base import Oracle

_LANGUAGES = {".cnf": "dimacs", ".dimacs": "dimacs", ".wcnf": "wcnf"}
_query = shared.group(
    shared.table,
    shared.prediction,
    shared.problem,
    shared.backend,
    click.option("--smallest", is_flag=True, help="Find one with the fewest features."),
    click.option("--all", "every", is_flag=True, help="List them all, as far as --limit and --time-limit allow."),
    click.option("--limit", type=int, default=1000, help="With --all: stop after so many AXps and CXps together."),
    shared.time_limit,
    shared.report,
    shared.certificate,
)
avoid = click.option(
    "--avoid", multiple=True, metavar="COLUMN", help="A feature to leave out if it can be. Repeatable."
)
_COLUMNS = ["rank", "changes", "prediction", "cost", "lower_bound", "optimal", "point", "text", "ranges", "scope"]


@click.command()
@_query
@avoid
def axp(**options: Any) -> None:
    """Features whose values guarantee a row's prediction."""
    _explain("axp", options)


@click.command()
@_query
def cxp(**options: Any) -> None:
    """Features that can change a row's prediction, and how."""
    _explain("cxp", options)


def _explain(kind: str, options: dict[str, Any]) -> None:
    from formalxai.cli.rows import Entry, Rows, ask_each_row

    if options["every"] and options["smallest"]:
        raise click.UsageError("Pass --smallest or --all, not both.")
    if options["every"] and options.get("avoid"):
        raise click.UsageError("--avoid chooses one explanation. Pass --avoid or --all, not both.")
    if options["every"] and options["certificate"] is not None:
        raise click.UsageError("A certificate is about one explanation. Pass --certificate or --all, not both.")
    inputs, outputs = shared.take(options)
    every, time_limit = options["every"], options["time_limit"]
    find: Any = partial(fx.find_axp, avoid=options["avoid"]) if kind == "axp" else fx.find_cxp

    def ask(oracle: "Oracle") -> tuple[Any, list[Entry]]:
        if not every:
            features = find(oracle, smallest=options["smallest"], time_limit=time_limit)
            return features, [(_record_of_set(features, oracle, cut_short=features.cut_short), str(features))]
        listed = fx.enumerate_explanations(oracle, limit=options["limit"], time_limit=time_limit)
        found, facts = getattr(listed, f"{kind}s"), {"complete": listed.complete, "cut_short": listed.cut_short}
        heading = f"{len(found)} found, {'which is all' if listed.complete else 'and there may be more'}"
        entries = [(_record_of_set(one, oracle, **facts), str(one)) for one in found]
        return None, [({} if found or listed.complete else facts, heading), *entries]

    def oracles(rows: Rows) -> Callable[[int], "Oracle"]:
        data = inputs.data if inputs.prediction is None else rows.sample
        return inputs.oracle_of(rows.chosen, data, options["backend"], by_name=True)

    outputs.certify(*ask_each_row(inputs, outputs, oracles, ask, uses_sample=inputs.prediction is not None), time_limit)


def _record_of_set(features: Any, oracle: "Oracle", **facts: bool) -> dict[str, Any]:
    from formalxai.data.groups import ungrouped

    record = {"features": list(features.names), "rule": str(features), "minimal": features.minimal} | facts
    if features.witness is not None:
        record["witness"] = dict(
            zip(ungrouped(oracle.near.schema).names, map(_cell, features.witness.tolist()), strict=True)
        )
    return record


@click.command()
@shared.table
@shared.problem
@click.option("--fix", multiple=True, metavar="COLUMN", help="A feature to hold fixed. Repeatable.")
@click.option(
    "--format", "language", type=click.Choice(["dimacs", "wcnf", "smtlib"]), help="By default, from --out's ending."
)
@shared.out
def encode(fix: tuple[str, ...], language: str | None, **options: Any) -> None:
    """Write "can this row's prediction change?" as DIMACS, WCNF or SMT-LIB."""
    inputs, outputs = shared.take(options)
    if len(inputs.positions) != 1:
        raise click.UsageError("An encoding is about one row. Give --rows a single position.")
    language = language or _LANGUAGES.get(outputs.out.suffix if outputs.out else "", "smtlib")
    problem = {"data": inputs.data, **inputs.problem}
    outputs.write(getattr(fx.encodings, language)(inputs.model, inputs.chosen, fixed=fix, **problem))
    inputs.name_doubts(inputs.chosen, None)


def _cell(value: Any) -> Any:
    import pandas as pd

    return None if pd.isna(value) else value


@click.command()
@shared.group(shared.table, shared.prediction, shared.problem, shared.backend)
@click.option("--precision", type=float, default=1.0, help="Below 1, as in 0.95: a shorter rule that is no proof.")
@shared.choice("--over", "data uniform", "What the precision is a share of: rows, or the feature space.")
@click.option("--alpha", type=float, default=0.05, help="The chance that the precision is below its bound.")
@shared.choice("--scope", "model sample", "sample treats the model as a black box, which needs --precision.")
@click.option("--seed", "random_state", type=int, default=0, help="The seed of a rule that is no proof.")
@shared.group(avoid, shared.time_limit, shared.report, shared.certificate, shared.plot, shared.top)
def rule(backend: str, scope: str, top: int, **options: Any) -> None:
    """Ranges and categories that lead to a row's prediction."""
    from formalxai.cli.rows import Entry, ask_each_row

    inputs, outputs = shared.take(options)
    if outputs.plot is not None and len(inputs.positions) != 1:
        raise click.UsageError("A picture shows one rule. Give --rows a single position.")
    if outputs.certificate is not None and options["precision"] < 1:
        raise click.UsageError(
            "A rule with a precision below 1 is no proof. Pass --certificate or --precision, not both."
        )

    def ask(oracle: "Oracle") -> tuple[fx.Rule, list[Entry]]:
        found = fx.find_rule(oracle, **options)
        return found, [(record_of_rule(found), str(found))]

    oracle, found = ask_each_row(inputs, outputs, partial(_oracles_for_rules, backend, scope), ask, uses_sample=True)
    outputs.draw(lambda: fx.plots.rule(found, max_display=top))
    outputs.certify(oracle, found, options["time_limit"])


def _oracles_for_rules(backend: str, scope: str, rows: "Rows") -> Callable[[int], Any]:
    """A rule is fitted to rows. Without --data those are TABLE's own, unless it has only one."""
    inputs = rows.inputs
    if inputs.prediction is not None:
        return inputs.oracle_of(rows.chosen, rows.sample, backend, by_name=True)
    if scope == "sample":
        options = {"backend": backend, **inputs.problem}
        explainer = fx.NuShapExplainer(inputs.model, rows.sample, scope="sample", sample="data", **options)
        return lambda row: explainer.oracle(inputs.frame.iloc[[row]])
    has_data = inputs.data_file is not None or len(inputs.frame) > 1
    return inputs.oracle_of(rows.chosen, rows.sample if has_data else None, backend)


def record_of_rule(found: "fx.Rule") -> dict[str, Any]:
    return {
        "rule": " ".join(line.strip() for line in str(found).splitlines()),
        "conditions": {name: _condition(condition) for name, condition in found.conditions.items()},
        "prediction": found.prediction,
        "coverage": found.coverage,
        "precision": found.precision,
        "proven": found.proven,
        "maximal": found.maximal,
        "cut_short": found.cut_short,
    }


def _condition(condition: Any) -> dict[str, Any]:
    """JSON has no infinity, so an open end is null."""
    from formalxai.explanations.rules.conditions import AllExcept, TimeSpan

    if isinstance(condition, AllExcept):
        return {"barred": list(condition.barred), "missing": condition.missing}
    if isinstance(condition, TimeSpan):
        return {"first": condition.first, "last": condition.last, "missing": condition.missing}
    if isinstance(condition, fx.Categorical):
        return {"values": list(condition.values), "missing": condition.missing}
    low, high = (None if math.isinf(end) else end for end in (condition.low, condition.high))
    return {"low": low, "high": high, "missing": condition.missing}


@click.command()
@shared.group(shared.table, shared.problem, shared.backend)
@shared.advice
@shared.choice("--cost", "l1 l2 l0", "How the features' distances add up. l0 counts the changes.")
@click.option("--weight", "weights", multiple=True, metavar="COLUMN=COST", help="The cost of a unit. Repeatable.")
@click.option("--max-changes", type=int, help="The most features that may change.")
@click.option("--count", type=int, default=1, help="Above 1: also the next best changes, over other features.")
@shared.group(shared.time_limit, shared.report, shared.plot, shared.top, shared.certificate)
def counterfactual(backend: str, weights: tuple[str, ...], top: int, **options: Any) -> None:
    """The nearest change that gets a row another prediction."""
    from formalxai.cli.parsing import assignments, parse_number
    from formalxai.cli.rows import Entry, Rows, ask_each_row

    inputs, outputs = shared.take(options)
    if outputs.plot is not None and len(inputs.positions) != 1:
        raise click.UsageError("A picture shows one row. Give --rows a single position.")
    read_advice(inputs, options)
    if isinstance(options["target"], tuple) and inputs.tolerance is None:
        inputs = replace(inputs, tolerance=0.0)  # a range leaves the tolerance nothing to say
    options["weights"] = {name: parse_number(cost) for name, cost in assignments(weights).items()}

    def ask(oracle: "Oracle") -> tuple[list[fx.Counterfactual], list[Entry]]:
        found = fx.find_counterfactuals(oracle, **options)
        records = [_record_of_change(rank, one) for rank, one in enumerate(found, 1)] or [
            _record_of_none(oracle, options)
        ]
        return found, [(each | {"text": " ".join(each["text"].splitlines())}, each["text"]) for each in records]

    def oracles(rows: Rows) -> Callable[[int], "Oracle"]:
        if not is_black_box:
            return inputs.oracle_of(rows.chosen, inputs.data, backend)
        explainer = fx.NuShapExplainer(
            inputs.model, rows.sample, scope="sample", sample="data", backend=backend, **inputs.problem
        )
        return lambda row: explainer.oracle(inputs.frame.iloc[[row]])

    is_black_box = not isinstance(inputs.model, fx.ImportedModel)
    oracle, found = ask_each_row(inputs, outputs, oracles, ask, uses_sample=is_black_box, columns=_COLUMNS)
    if found:
        outputs.draw(lambda: fx.plots.changes(found, max_display=top))
        outputs.certify(oracle, found[0], options["time_limit"])
    elif outputs.plot or outputs.certificate:
        click.echo("Warning: There is no counterfactual, so no picture or certificate is saved.", err=True)


def read_advice(inputs: "Inputs", options: dict[str, Any]) -> None:
    """Put the target and the steps as Python takes them."""
    from formalxai.cli.parsing import assignments, parse_number

    options["target"] = _target(inputs, options["target"])
    options["steps"] = {name: parse_number(size) for name, size in assignments(options["steps"]).items()}


def _target(inputs: "Inputs", labels: tuple[str, ...]) -> Any:
    from formalxai.cli.parsing import parse_number
    from formalxai.importers.importing import as_black_box

    if not labels:
        return None
    if as_black_box(inputs.model).classes is not None:
        classes = [inputs.target(label) for label in labels]
        return classes if len(classes) > 1 else classes[0]
    if len(labels) > 1:
        raise click.UsageError("The predictions are numbers, so give one --target, such as 100..200.")
    low, dots, high = labels[0].partition("..")
    if not dots:
        return parse_number(low)
    return parse_number(low) if low.strip() else -math.inf, parse_number(high) if high.strip() else math.inf


def _record_of_change(rank: int, found: "fx.Counterfactual") -> dict[str, Any]:
    names = getattr(found.point, "index", [f"x{j}" for j in range(len(found.point))])
    return {
        "rank": rank,
        "changes": {name: {"from": _cell(old), "to": _cell(new)} for name, (old, new) in found.changes.items()},
        "prediction": found.prediction,
        "cost": found.cost,
        "lower_bound": found.lower_bound,
        "optimal": found.optimal,
        "point": dict(zip(names, map(_cell, found.point.tolist()), strict=True)),
        "text": str(found),
        "ranges": {name: _condition(domain) for name, domain in found.ranges.items()},
        "scope": found.scope,
        "cut_short": found.cut_short,
    } | ({} if found.probability is None else {"probability": found.probability})


def _record_of_none(oracle: "Oracle", options: dict[str, Any]) -> dict[str, Any]:
    from formalxai.explanations.changes import question_of
    from formalxai.explanations.counterfactual import space_of_none

    asked = question_of(oracle, **{name: own for name, own in options.items() if name not in ("count", "time_limit")})
    space = space_of_none(oracle, asked.in_words(oracle.feature_names))
    text = f"It is proven that no change meets the request ({space})."
    return {"optimal": True, "text": text, "scope": "model", "cut_short": False}


@click.command()
@click.argument("proof", type=shared.FILE)
@click.option("--model", "model_file", type=shared.FILE, help="The model to check against, if PROOF holds none.")
@click.option("--other", type=shared.FILE, help="The same for the second model of an equivalence.")
@shared.allow_pickle
def check(proof: Path, model_file: Path | None, other: Path | None, allow_pickle: bool) -> None:
    """Say what the certificate PROOF proves. The status is 0 only if it holds."""
    from formalxai import checker

    try:
        click.echo(_verdict(checker.read_certificate(proof), {"model": model_file, "other": other}, allow_pickle))
    except checker.Rejected as error:
        click.echo(f"REJECTED: {error}", err=True)
        raise click.exceptions.Exit(1) from error


def _verdict(certificate: bytes, files: dict[str, Path | None], allow_pickle: bool) -> str:
    """Where the checker reads a model's file itself, nothing else of this package has a part."""
    from formalxai import checker

    def given(key: str) -> checker.Given:
        if (path := files.get(key)) is None:
            return checker.Given()
        with checker.rejecting_malformed():
            document = checker.parsed(certificate)
            checker.require(key == "model" or key in document, "This claim is about one model, not two.")
            is_about_own_file = document[key]["format"] != "plain"
        if is_about_own_file and checker.library_of(checker.decoded(content := path.read_bytes())):
            return checker.Given(content)
        from formalxai.certificates.reviewing import given_file

        return given_file(document | {"model": document[key]}, path, allow_pickle=allow_pickle)

    return checker.check(certificate, *given("model"), other=given("other"))
