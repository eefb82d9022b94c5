"""What a release has made public stays. Lines may be added to the fixture, and a line may gain keywords at its end."""

import dataclasses
import inspect
from pathlib import Path

import formalxai as fx
from formalxai.analysis.compare import Comparison
from formalxai.analysis.ranking import Overlap
from formalxai.certificates.certificate import Certificate
from formalxai.cli.main import main
from formalxai.explanations.protected import ProtectedAudit
from formalxai.explanations.queries import Explanations
from formalxai.oracles.base import Oracle

PINNED = Path(__file__).parent / "fixtures" / "public-interface.txt"
# made by formalxai, not by its users
RESULTS = (
    fx.Attribution,
    fx.FeatureSet,
    fx.Counterfactual,
    fx.Rule,
    Comparison,
    Explanations,
    Overlap,
    ProtectedAudit,
    Certificate,
)


def signature(name, function):
    parameters = [each.replace(annotation=each.empty) for each in inspect.signature(function).parameters.values()]
    return f"{name}{inspect.Signature(parameters)}"


def describe(name, thing):
    if inspect.ismodule(thing):
        for member in thing.__all__:
            yield from describe(f"{name}.{member}", getattr(thing, member))
    elif inspect.isclass(thing) and issubclass(thing, Exception):
        yield f"{name} is a {' and a '.join(base.__name__ for base in thing.__bases__)}"
    elif thing in RESULTS:
        fields = (
            [field.name for field in dataclasses.fields(thing)]
            if dataclasses.is_dataclass(thing)
            else thing.__annotations__
        )
        yield f"{name} has {', '.join(field for field in fields if not field.startswith('_'))}"
    else:
        yield signature(name, thing)
    if inspect.isclass(thing) and thing is not fx.SampleOracle:
        for member, value in vars(thing).items():
            if (member == "__call__" or not member.startswith("_")) and inspect.isroutine(value):
                yield signature(f"{name}.{member}", getattr(thing, member))


def interface():
    lines = [*describe("fx", fx), *(line for result in RESULTS[-5:] for line in describe(result.__name__, result))]
    lines += [signature(f"oracle.{name}", getattr(Oracle, name)) for name in ("is_waxp", "counterexample")]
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
    assert interface() == PINNED.read_text("utf-8").splitlines()


def test_the_experiments_use_nothing_else():
    root = Path(__file__).parents[1]
    sources = [path for folder in ("experiments", "paper_examples") for path in (root / folder).rglob("*.py")]
    assert sources
    assert [
        path for path in sources if "from formalxai" in (text := path.read_text("utf-8")) or "import formalxai." in text
    ] == []
