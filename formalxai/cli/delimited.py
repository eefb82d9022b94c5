"""From the text of a CSV file, or its kin, to lines of cells.

The separator shows in the header. How cells are quoted may show anywhere, so that is judged on the whole text.
"""

import csv
import io
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import islice, pairwise
from typing import Any, TypeAlias

from formalxai.core.errors import InputError
from formalxai.core.schema import loosely

Lines: TypeAlias = dict[int, tuple[str, ...]]  # the cells of each line that is not blank, by the line's number

_HEAD_LINES, _HEAD_CHARACTERS = 100, 20_000


def split(text: str, names: Collection[str], where: str) -> tuple[Lines, str]:
    """The lines, and their separator. `names` are columns that the header is expected to have."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    separator, quote = _separator_and_quote(text, names)
    for quoting in _quotings(text, separator, quote):
        try:
            lines = _lines(text, delimiter=separator, strict=True, **quoting)
        except csv.Error:
            continue
        if _is_even(lines):
            return lines, separator
    return _with_stray_quotes(text, separator, where), separator


def _separator_and_quote(text: str, names: Collection[str]) -> tuple[str, str]:
    head = list(islice(io.StringIO(text[: 100 * _HEAD_CHARACTERS], newline=None), _HEAD_LINES))
    wanted = set(map(loosely, names))
    for separator in ",;\t|" if wanted else "":
        for cells in csv.reader(head, delimiter=separator, skipinitialspace=True):
            if len(cells) > 1 and wanted <= set(map(loosely, cells)):
                return separator, '"'

    import clevercsv

    while len(head) > 3 and sum(map(len, head)) > _HEAD_CHARACTERS:
        head.pop()
    dialect = clevercsv.Detector().detect("".join(head))
    return (dialect.delimiter or ",", dialect.quotechar or '"') if dialect else (",", '"')


def _quotings(text: str, separator: str, quote: str) -> Iterator[dict[str, str]]:
    """The ways of quoting for which there is some sign, the likeliest first."""
    if quote == "'":
        yield {"quotechar": "'"}
    yield {"quotechar": '"'}
    if '\\"' in text or "\\" + separator in text:
        yield {"quotechar": '"', "escapechar": "\\"}
    if quote != "'" and "'" in text and '"' not in text:
        yield {"quotechar": "'"}


def _lines(text: str, **dialect: Any) -> Lines:
    reader = csv.reader(io.StringIO(text, newline=""), skipinitialspace=True, **dialect)
    lines, number = {}, 1
    for row in reader:
        if any(cells := tuple(map(str.strip, row))):
            lines[number] = cells
        number = reader.line_num + 1
    return lines


def _is_even(lines: Lines) -> bool:
    """Whether all lines have one width, apart from titles above the first that has it."""
    widths = list(map(len, lines.values()))
    if not widths:
        return True
    usual, count = Counter(widths).most_common(1)[0]
    return widths.index(usual) + count == len(widths)


def _with_stray_quotes(text: str, separator: str, where: str) -> Lines:
    """Text may follow a closing quote, as in a spreadsheet. But a quote that is left open must not swallow lines."""
    lines, physical = _lines(text, delimiter=separator), io.StringIO(text, newline="").readlines()
    for number, following in pairwise([*lines, len(physical) + 1]):
        spanned = [line for line in physical[number - 1 : following - 1] if line.strip(separator + ' \t\r\n"')]
        if len(spanned) > 1:
            try:
                _lines("".join(spanned), delimiter=separator, strict=True)
            except csv.Error as error:
                raise InputError(f"Line {number} of {where} opens a quote that is not closed properly.") from error
    return lines
