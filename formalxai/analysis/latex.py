"""Columns of text as a LaTeX table that fits the page, with no package but booktabs.

Widths are estimated from the letters, for the narrowest usual page: the 345 points of the class article. A table
that is too wide gets, in turn: headings and intervals on two lines, a first column that repeats itself as bands
across the table, smaller type, and breaks in its longest texts. If that is not enough, its columns are dealt out to
panels, one beneath the other.
"""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from formalxai.analysis.typesetting import TextColumn
from formalxai.data.schema import printable
from formalxai.runtime.errors import InputError, Option, warn

# LaTeX's default font prints < > | and " as other signs, and a line break takes a [ or a * after it for its own.
_ESCAPES = str.maketrans(
    {sign: "\\" + sign for sign in "&%$#_{}"}
    | {sign: "{" + sign + "}" for sign in "[]*`"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", '"': r"\texttt{\char34}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "≈": r"$\approx$"}
    | {"≤": r"$\le$", "≥": r"$\ge$", "≠": r"$\ne$", "∈": r"$\in$", "−": "$-$", "∞": r"$\infty$"}
)
_GREEK = [
    *("alpha", "beta", "gamma", "delta", "epsilon", "zeta", "eta", "theta", "iota", "kappa", "lambda", "mu", "nu"),
    *("xi", "o", "pi", "rho", "varsigma", "sigma", "tau", "upsilon", "phi", "chi", "psi", "omega"),
]
_ESCAPES |= {ord("α") + k: "$o$" if name == "o" else f"$\\{name}$" for k, name in enumerate(_GREEK)}
_ESCAPES |= {ord(sign): f"$\\{_GREEK[ord(sign.lower()) - ord('α')].capitalize()}$" for sign in "ΓΔΘΛΞΠΣΥΦΨΩ"}
_PAGE = 345.0  # points
_NARROW, _WIDE = frozenset(" .,:;'!|[]ilj"), frozenset("mw%=<>≤≥≠≈+&#@")
_LEAST_TEXT, _MOST_TEXT = 4, 40  # em, of a column whose lines are broken


class _Type(NamedTuple):
    command: str
    em: float  # points. Small Computer Modern is drawn wider than its size
    gap: float  # between two columns


_TYPES = (_Type("", 10, 12), _Type(r"\small", 9.25, 8), _Type(r"\footnotesize", 8.5, 6), _Type(r"\scriptsize", 8, 4))
_LAST_RESORT = _Type(r"\tiny", 6.8, 4)


class _Set(NamedTuple):
    """A column as it is set. Each heading of a group, and each cell, is a list of lines."""

    groups: tuple[str, ...]
    heading: list[str]
    cells: list[list[str]]
    is_number: bool
    most: float = float("inf")  # em, beyond which a cell's lines are broken

    @property
    def width(self) -> float:
        cells = max((_width(line) for cell in self.cells for line in cell), default=0.0)
        return max(min(cells, self.most), *map(_width, self.heading))


def escaped(text: str) -> str:
    return re.sub("-(?=-)", "-{}", text.translate(_ESCAPES))  # two hyphens would become a dash


def latex_table(columns: list[TextColumn], caption: str | None = None, label: str | None = None) -> str:
    """A bare tabular or, with a caption or a label, a table that floats."""
    if label is not None and not re.fullmatch(r"[\w:./+-]+", label, re.ASCII):
        raise InputError(Option("label"), f" may have letters, digits and _ : . / + -, unlike {label!r}.")
    panels = _panels(columns)
    layouts, sizes = zip(*map(_fitted, panels), strict=True)
    size = min(sizes, key=lambda own: own.em)
    if any(_points(layout, size) > _PAGE for layout in layouts):
        warn("The table may be wider than a portrait page, even in small type. Shorten its longest names.")
    lines: list[str] = []
    for panel, layout in zip(panels, layouts, strict=True):
        lines += [r"\par\medskip\noindent"] * bool(lines)
        lines += _tabular(layout, bands=panel[0].cells if len(layout) < len(panel) else [])
    if size.command:
        lines = [rf"{{{size.command}\setlength{{\tabcolsep}}{{{size.gap / 2:g}pt}}\noindent", *lines, "}"]
    if caption is not None or label is not None:
        above = [
            rf"\caption{{{escaped(printable(caption or ''))}}}",
            *([rf"\label{{{label}}}"] if label else []),
            r"\smallskip",
        ]
        lines = [r"\begin{table}[htbp]", r"\centering", *above, *lines, r"\end{table}"]
    return "\n".join(lines) + "\n"


def _width(text: str) -> float:
    """In em."""
    return sum(0.28 if sign in _NARROW else 0.8 if sign in _WIDE or sign.isupper() else 0.51 for sign in text)


def _panels(columns: list[TextColumn]) -> list[list[TextColumn]]:
    """Each repeats the columns that name the rows: the first, and the second if both are text."""
    if _points(*_fitted(columns)) <= _PAGE:
        return [columns]
    keys = columns[: 1 if any(column.is_number for column in columns[:2]) else 2]
    panels = [columns[: len(keys) + 1]]
    for column in columns[len(keys) + 1 :]:
        if _fitted([*panels[-1], column])[1] in _TYPES:
            panels[-1].append(column)
        else:
            panels.append([*keys, column])
    return panels


def _fitted(columns: list[TextColumn]) -> tuple[list[_Set], _Type]:
    """The first way to set them that fits, or else the narrowest."""
    wide = [own for column in columns for own in _side_by_side(column)]
    tall = list(map(_stacked, columns))
    has_names = len(columns) > 2 and not (columns[0].is_number or columns[1].is_number)
    repeats = has_names and 2 * len([*itertools.groupby(columns[0].cells)]) <= len(columns[0].cells)
    layouts = [tall, tall[1:]] if has_names else [tall]
    trials = itertools.chain(
        ((wide, size) for size in _TYPES[:2]),
        ((layout, size) for size in _TYPES[:-1] for layout in layouts[: 1 + repeats]),
        ((layout, _TYPES[-2]) for layout in _broken(layouts[repeats], 3 * _LEAST_TEXT)),
        (
            (layout, size)
            for size in (_TYPES[-1], _LAST_RESORT)
            for own in layouts[repeats:]
            for layout in _broken(own, _LEAST_TEXT)
        ),
    )
    for layout, size in trials:
        if _points(layout, size) <= _PAGE:
            break
    return layout, size


def _broken(layout: list[_Set], least: int) -> Iterator[list[_Set]]:
    """With ever narrower columns of text."""
    words = list(map(_longest_word, layout))
    for most in range(_MOST_TEXT, least - 1, -1):
        yield [
            own if own.is_number else own._replace(most=max(most, word))
            for own, word in zip(layout, words, strict=True)
        ]


def _points(layout: list[_Set], size: _Type) -> float:
    total = 0.0
    for groups, part in itertools.groupby(layout, lambda own: own.groups):
        total += max(
            sum(own.width * size.em + size.gap for own in part),
            max(map(_width, groups), default=0) * size.em + size.gap,
        )
    return total


def _longest_word(column: _Set) -> float:
    return max((_width(word) for cell in column.cells for line in cell for word in line.split()), default=0.0)


def _levels(column: TextColumn) -> list[str]:
    return list(filter(None, column.heading)) or [""]


def _side_by_side(column: TextColumn) -> Iterator[_Set]:
    *groups, name = _levels(column)
    cells = [[cell] for cell in column.cells]
    if column.intervals is None:
        yield _Set(tuple(groups), [name], cells, column.is_number)
    else:
        yield _Set((*groups, name), ["estimate"], cells, True)
        yield _Set((*groups, name), ["interval"], [[own] for own in column.intervals], True)


def _stacked(column: TextColumn) -> _Set:
    """The heading breaks where that leaves it narrowest, unless the cells are wider anyway."""
    *groups, name = _levels(column)
    below = [[own.replace(" ", "") for own in column.intervals]] if column.intervals else []
    cells = [list(lines) for lines in zip(column.cells, *below, strict=True)]
    whole = _Set(tuple(groups), [name], cells, column.is_number)
    halves = ([name[: found.start()], name[found.end() :]] for found in re.finditer("[ _]", name))
    return min([whole, *(whole._replace(heading=own) for own in halves)], key=lambda own: own.width)


def _tabular(layout: list[_Set], bands: list[str]) -> Iterator[str]:
    yield rf"\begin{{tabular}}{{{''.join('r' if own.is_number else 'l' for own in layout)}}}"
    yield r"\toprule"
    for level in range(max((len(own.groups) for own in layout), default=0)):
        yield from _groups(layout, level)
    height = max((len(own.heading) for own in layout), default=0)
    for line in zip(*([""] * (height - len(own.heading)) + own.heading for own in layout), strict=True):
        yield _line(list(map(escaped, line)))
    yield r"\midrule"
    for row, cells in enumerate(zip(*(own.cells for own in layout), strict=True)):
        lines = list(itertools.zip_longest(*cells, fillvalue=""))
        yield from [r"\addlinespace[0.3em]"] * (row > 0 and len(lines) > 1)
        if bands and bands[row : row + 1] != bands[row - 1 : row]:
            yield _line([rf"\multicolumn{{{len(layout)}}}{{l}}{{\itshape {escaped(bands[row])}}}"])
        yield from (_line([_cell(text, own) for text, own in zip(line, layout, strict=True)]) for line in lines)
    yield from (r"\bottomrule", r"\end{tabular}")


def _groups(layout: list[_Set], level: int) -> Iterator[str]:
    cells, rules, first = [], [], 1
    for groups, part in itertools.groupby(layout, lambda own: own.groups[: level + 1]):
        count = len(list(part))
        if len(groups) > level:
            cells.append(rf"\multicolumn{{{count}}}{{c}}{{{escaped(groups[level])}}}")
            rules.append(rf"\cmidrule(lr){{{first}-{first + count - 1}}}")
        else:
            cells += [""] * count
        first += count
    yield from (_line(cells), " ".join(rules))


def _cell(text: str, column: _Set) -> str:
    if _width(text) > column.most:
        return rf"\parbox[t]{{{column.most:.1f}em}}{{\raggedright {escaped(text)}\strut}}"
    return escaped(re.sub(r"(?<![^\[ ])-", "−", text) if column.is_number else text)


def _line(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"
