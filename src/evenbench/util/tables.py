"""Reads tables as people save them: any usual delimiter, titles above the header, and quotes that open no field."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from evenbench.errors import InputError
from evenbench.util import json_files

DELIMITERS = "\t,;|"
#: Lines of titles, notes and comments that may stand above a header.
MOST_LINES_ABOVE = 100
MAX_FIELD_BYTES = 2**24
#: Not at a no-break space, which may be part of a word.
WORD = re.compile(r"[^ \t\r\n]+")
#: A spreadsheet's `#DIV/0!` or `#N/A` is no comment.
COMMENT = re.compile(r"\s*(#(?![A-Z/0]+[!?]|N/A)|sep=)")
SPACES_AFTER_QUOTE = re.compile(r'" +(?=[\r\n]|\Z)')


@dataclass(frozen=True)
class Header:
    #: Of its line, from 0.
    index: int
    delimiter: str
    #: Each as `plain` spells it.
    titles: list[str]

    def column(self, names: Sequence[str]) -> int | None:
        """Return the column of the first of these names that it has."""
        return next((self.titles.index(name) for name in map(plain, names) if name in self.titles), None)

    def fits(self, row: list[str]) -> bool:
        return len(row) >= len(self.titles) and not any(map(str.strip, row[len(self.titles) :]))

    def is_repeated_by(self, row: list[str]) -> bool:
        """True for the header of a further file that was joined to the first."""
        return self.fits(row) and all(plain(cell) == title for cell, title in zip(row, self.titles, strict=False))

    def check_unique(self, columns: Sequence[int | None], name: str) -> None:
        """Raise InputError if another column has the title of one of these."""
        for title in (self.titles[column] for column in columns if column is not None):
            if title and self.titles.count(title) > 1:
                raise InputError(f"{name}, line {self.index + 1}: two columns are named {title!r}. Rename one.")


def plain(title: str) -> str:
    """Give `Word 1`, `word_1` and `WORD1` one spelling."""
    return re.sub(r"[\W_]", "", title.casefold())


def lines_of(data: bytes) -> list[str]:
    """Split UTF-8 at line ends of any kind, which are kept."""
    return io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="").readlines()


def cells(line: str, delimiter: str) -> list[str]:
    """Split one line. A space as the delimiter stands for any run of blanks, and a stray quote is kept as text."""
    quoted = _quoted(iter([line.strip(" \r\n")]), delimiter) if '"' in line else None
    if quoted:
        row = quoted[0]
    elif delimiter == " ":
        row = WORD.findall(line)
    else:
        row = line.split(delimiter)
    return [cell.strip(" \t\r\n") for cell in row]


def find_header(
    lines: Sequence[str], is_wanted: Callable[[Header], bool], delimiters: str = DELIMITERS
) -> Header | None:
    """Return the first line that is a wanted header, cut at whichever delimiter gives it the most columns."""
    for index, line in enumerate(islice(lines, MOST_LINES_ABOVE + 1)):
        readings = [_as_header(line, index, delimiter) for delimiter in delimiters]
        if wanted := list(filter(is_wanted, readings)):
            return max(wanted, key=lambda header: len(header.titles))
    return None


def records_of_either(name: str, data: bytes, *needed: Sequence[str]) -> Iterator[tuple[str, Any]]:
    """Yield the records of a file that is JSON or a table."""
    return json_files.records(name, data) if json_files.is_json(data) else records(name, data, *needed)


def records(name: str, data: bytes, *needed: Sequence[str]) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield each row's place, and its cells by their plain titles. A quoted cell may span lines.

    Each of `needed` lists the names that one column may have. The last is the column of short values, such as labels.
    If no line has them all, the first that is no comment is taken for the header.
    """
    lines = lines_of(data)
    header = find_header(lines, lambda found: all(found.column(names) is not None for names in needed))
    header = header or find_header(lines, lambda found: _may_be_header(lines[found.index]))
    if not header:
        return
    columns = [header.column(names) for names in needed]
    header.check_unique(columns, name)
    for index, row in _rows(name, lines, header, columns[-1] or 0):
        place = f"{name}, line {index + 1}"
        if not any(map(str.strip, row)) or header.is_repeated_by(row):
            continue
        if not header.fits(row):
            counts = f"it has {len(row)} fields, and the header {len(header.titles)}"
            raise InputError(f"{place}: {counts}. Put texts in quotes.")
        yield place, dict(zip(header.titles, row, strict=False))


def _as_header(line: str, index: int, delimiter: str) -> Header:
    titles = cells(line, delimiter)
    while titles and not titles[-1]:
        titles.pop()
    return Header(index, delimiter, list(map(plain, titles)))


def _may_be_header(line: str) -> bool:
    return bool(plain(line)) and not COMMENT.match(line)


def _rows(name: str, lines: list[str], header: Header, label_column: int) -> list[tuple[int, list[str]]]:
    """Return the rows under the header, each with the index of its first line.

    A quote at a cell's start is stray, and so is text, if it would break its row or swallow lines that are rows.
    """
    by_the_rules = _quoted_rows(lines, header, lambda span: False)
    labels = {row[label_column].strip() for _, row in by_the_rules if row and header.fits(row)}
    are_numbered = bool(labels) and all(map(str.isdigit, labels))

    def literal(index: int) -> list[str]:
        return lines[index].rstrip("\r\n").split(header.delimiter)

    def is_row(index: int) -> bool:
        row = literal(index)
        label = row[label_column].strip() if header.fits(row) else ""
        # Prose has commas, so there a line must also hold a label like those of other rows.
        is_like_others = label in labels or (len(label) == 1 and label.isdigit() and are_numbered)
        return bool(label) and (header.delimiter == "\t" or is_like_others)

    def are_rows(span: range) -> bool:
        filled = [index for index in span if lines[index].strip()]
        return is_row(span[0]) and is_row(span[-1]) and 2 * sum(map(is_row, filled)) > len(filled)

    rows = list(_quoted_rows(lines, header, are_rows))
    strays = [index for index, row in rows if row is None]
    for index in strays:
        if not is_row(index):
            raise InputError(
                f"{name}, line {index + 1}: a quote is left open, or the file is cut short. "
                'Put the whole text in quotes, and write each quote inside it as "".'
            )
    body = [index for index in range(header.index + 1, len(lines)) if lines[index].strip()]
    if strays and header.delimiter == "\t" and all(map(is_row, body)):  # As in GLUE, where no quote means anything.
        return [(index, literal(index)) for index in body]
    return [(index, row or literal(index)) for index, row in rows]


def _quoted_rows(
    lines: list[str], header: Header, are_rows: Callable[[range], bool]
) -> Iterator[tuple[int, list[str] | None]]:
    """Yield each row by the rules of CSV, and None for a line that breaks them or would swallow rows."""
    index = header.index + 1
    while index < len(lines):
        quoted = _quoted((lines[later] for later in range(index, len(lines))), header.delimiter)
        row, length = quoted or (None, 1)
        if length > 1 and are_rows(range(index, index + length)):
            row = None
            length = 1
        yield index, row
        index += length


def _quoted(lines: Iterator[str], delimiter: str) -> tuple[list[str], int] | None:
    """Return the first row by the rules of CSV, and how many lines it takes. None if it breaks them."""
    csv.field_size_limit(MAX_FIELD_BYTES)
    trimmed = (SPACES_AFTER_QUOTE.sub('"', line) for line in lines)
    reader = csv.reader(trimmed, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        return next(reader), reader.line_num
    except csv.Error:
        return None
