"""What the manual shows stays. A line of the fixture has what must not change, and then keywords or fields.

Those may be added to, and their order means nothing.
"""

import dataclasses
import functools
import inspect
import re
from pathlib import Path

import pytest

import formalxai as fx
from formalxai.cli.main import main

PINNED = Path(__file__).parent / "fixtures" / "public-interface.txt"
# made by formalxai, not by its users
RESULTS = (
    fx.AllExcept,
    fx.TimeSpan,
    fx.Attribution,
    fx.FeatureSet,
    fx.Counterfactual,
    fx.Rule,
    fx.Comparison,
    fx.Explanations,
    fx.Overlap,
    fx.ProtectedAudit,
    fx.Certificate,
    fx.Verification,
    fx.Report,
)
OPAQUE = (fx.Oracle, fx.ImportedModel)  # their other members are for formalxai's own algorithms
FUNCTIONS = {name: thing for name in fx.__all__ if inspect.isfunction(thing := getattr(fx, name))}
QUERIES = [name for name, function in FUNCTIONS.items() if "oracle" in inspect.signature(function).parameters]


def line(head, members=()):
    return " | ".join([head, *sorted(members)])


def signature(name, function):
    parameters = [each.replace(annotation=each.empty) for each in inspect.signature(function).parameters.values()]
    positional = [str(each) for each in parameters if each.kind != each.KEYWORD_ONLY and each.name != "self"]
    keywords = [str(each).replace("=<factory>", "") for each in parameters if each.kind == each.KEYWORD_ONLY]
    return line(f"{name}({', '.join(positional)})", keywords)


def parsed(lines):
    return {head: set(members) for head, *members in (each.split(" | ") for each in lines)}


def is_part(owner, value):
    """These results work some parts out when they are read."""
    return owner in (fx.Verification, fx.Counterfactual, fx.Report) and isinstance(
        value, property | functools.cached_property
    )


def describe(name, thing):
    if inspect.ismodule(thing):
        for member in thing.__all__:
            yield from describe(f"{name}.{member}", getattr(thing, member))
    elif inspect.isclass(thing) and issubclass(thing, Exception):
        yield f"{name} is a {' and a '.join(base.__name__ for base in thing.__bases__)}"
    elif thing in OPAQUE:
        yield f"{name} is a class"
    elif thing in RESULTS:
        fields = (
            [field.name for field in dataclasses.fields(thing)]
            if dataclasses.is_dataclass(thing)
            else thing.__annotations__
        )
        fields = [*fields, *(member for member, value in vars(thing).items() if is_part(thing, value))]
        yield line(f"{name} has", [field for field in fields if not field.startswith("_")])
    else:
        yield signature(name, thing)
    if inspect.isclass(thing) and thing not in (fx.SampleOracle, *OPAQUE):
        for member, value in vars(thing).items():
            if (
                (member == "__call__" or not member.startswith("_"))
                and inspect.isroutine(value)
                and not is_part(thing, value)
            ):
                yield signature(f"{name}.{member}", getattr(thing, member))


def interface():
    lines = list(describe("fx", fx))
    lines += [signature(f"oracle.{name}", getattr(fx.Oracle, name)) for name in ("is_waxp", "counterexample")]
    for name, command in main.commands.items():
        for option in (each.to_info_dict() for each in command.params):
            choices = "|".join(option["type"].get("choices", ()))
            default = (
                option["default"]
                if isinstance(option["default"], str | int | float) and option["default"] is not False
                else ""
            )
            lines.append(
                f"formalxai {name} {'/'.join(option['opts'])} {choices} = {default}".replace("  ", " ").rstrip("= ")
            )
    return lines


def test_names_and_signatures_are_as_pinned():
    present, pinned = parsed(interface()), parsed(PINNED.read_text("utf-8").splitlines())
    assert present.keys() == pinned.keys()
    assert {head: members - present[head] for head, members in pinned.items() if members - present[head]} == {}


def test_the_manual_shows_every_name_that_is_pinned():
    """A command's options are in its --help, and a keyword or a field may be left to the docstring of its owner."""
    root = Path(__file__).parents[1]
    manual = " ".join(path.read_text("utf-8") for path in [root / "README.md", *(root / "docs").rglob("*.md")])
    unshown = []
    for head, members in parsed(PINNED.read_text("utf-8").splitlines()).items():
        if head.startswith("fx."):
            _, *path = re.match(r"[\w.]+", head)[0].removesuffix(".__call__").split(".")
            owner = functools.reduce(getattr, path, fx)
            words = set(re.findall(r"\w+", f"{manual} {inspect.getdoc(owner)}"))
            unshown += [f"{head}: {name}" for name in {path[-1], *(each.split("=")[0] for each in members)} - words]
    assert unshown == []


def test_every_query_has_a_time_limit_and_each_is_a_minute_by_default():
    lines = [line for line in interface() if line.partition("(")[0].removeprefix("fx.") in QUERIES]
    lines += [line for line in interface() if "time_limit" in line or line.startswith("oracle.")]
    assert len(QUERIES) > 10
    assert [line for line in lines if "time_limit=60" not in line] == [
        "fx.Comparison.misleading() | time_limit=None",  # which stands for the limit that `compare` was given
        next(line for line in lines if re.match(r"fx\.report\(.*time_limit=10 ", line)),  # for each of many parts
    ]


@pytest.mark.parametrize("name", QUERIES)
def test_a_query_that_is_given_a_model_and_a_row_names_the_oracle(name):
    model, query = fx.TruthTable([[0], [1]], [0, 1]), FUNCTIONS[name]
    for call in (lambda: query(model, [1]), lambda: query(model, [1], data=[[0]]), lambda: query(model=model, X=[1])):
        with pytest.raises(fx.InputError, match=r"not TruthTable.*fx\.model_oracle"):
            call()


def test_a_warning_points_at_the_users_line():
    with pytest.warns(fx.FormalXAIWarning) as heard:
        fx.nushap(fx.model_oracle(fx.TruthTable([[0], [1]], [1, 1]), [1]))
    assert heard[0].filename == __file__


def test_the_experiments_use_nothing_else():
    root = Path(__file__).parents[1]
    sources = [path for folder in ("experiments", "paper_examples") for path in (root / folder).rglob("*.py")]
    assert sources
    assert [
        path for path in sources if "from formalxai" in (text := path.read_text("utf-8")) or "import formalxai." in text
    ] == []
