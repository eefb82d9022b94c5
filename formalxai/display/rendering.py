"""Findings as HTML that has no script and loads nothing, and as plain text."""

import base64
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from formalxai.data.schema import printable
from formalxai.display.parts import Finding, Names, Section, Standing


class Displayed:
    """A result that shows itself in a notebook, by the findings that a report would have of it."""

    __slots__ = ()

    def _findings(self, names: Names) -> list[Finding]:
        raise NotImplementedError

    def _repr_html_(self) -> str:
        return fragment([Section("", self._findings(str))])


def fragment(sections: Sequence[Section], title: str = "") -> str:
    """It takes its colours from the page around it, so it suits a dark notebook too."""
    return str(_templates().get_template("fragment.html").render(sections=sections, title=title))


def page(sections: Sequence[Section], title: str) -> str:
    return str(_templates().get_template("page.html").render(sections=sections, title=title))


def standings_in(sections: Sequence[Section]) -> list[Standing]:
    used = {finding.standing for section in sections for finding in section.findings}
    used.update(standing for section in sections for standing in standings_in(section.sections))
    return [standing for standing in Standing if standing in used]


def as_text(sections: Sequence[Section], indent: str = "") -> Iterator[str]:
    """The lines of the statements alone, without their tables and their small print."""
    for section in sections:
        yield from [indent + printable(section.heading)] * bool(section.heading)
        for finding in section.findings:
            label = "" if finding.standing is None else f"{finding.standing.value[0]}: "
            yield f"{indent}  {printable(label + finding.text)}"
            yield from (f"{indent}    {printable(item)}" for item in finding.items)
        yield from as_text(section.sections, indent + "  ")


@cache
def _templates() -> Any:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("formalxai.display"),
        autoescape=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    environment.filters["percent"] = lambda share: f"{100 * share:.2f}%"
    return environment
