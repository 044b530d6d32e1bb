"""Reads texts and their labels from CSV, TSV, JSON Lines or a JSON array, as people save them."""

from __future__ import annotations

import csv
import io
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from evenbench.errors import InputError, suggest
from evenbench.util.json_files import contents, records

TEXT_COLUMNS = ("text", "sentence", "review", "content", "body", "message")
LABEL_COLUMNS = ("label", "labels", "class", "category", "sentiment", "target")
DELIMITERS = ",\t;|"
MAX_FIELD_BYTES = 2**24


def labelled_rows(path: Path, text_column: str | None, label_column: str | None) -> Iterator[tuple[str, str]]:
    for name, data in contents(path):
        is_json = re.match(rb"(\s*(#|//).*\n)*\s*[\[{]", data[:65536])
        read = records if is_json else _table
        for place, record in read(name, data):
            if not isinstance(record, dict):
                raise InputError(f'{place}: needs a record such as {{"text": "…", "label": "…"}}.')
            text = _value(record, text_column, TEXT_COLUMNS, "text", place)
            label = unicodedata.normalize("NFKC", _value(record, label_column, LABEL_COLUMNS, "label", place))
            # `Pos.` is the class `pos`, and `1.0` the class `1`.
            yield " ".join(text.split()), re.sub(r"(?<=\d)\.0$|(?<=\w)\.$", "", label.casefold())


def _value(record: dict[str, Any], chosen: str | None, usual: tuple[str, ...], role: str, place: str) -> str:
    names = (chosen.strip().lower(),) if chosen else usual
    name = next((name for name in names if name in record), None)
    if name is None:
        raise InputError(f"{place}: there is no column {names[0]!r}. Set `{role}_column`. {suggest(names[0], record)}")
    value = record[name]
    if isinstance(value, list | dict) or value is None or not str(value).strip():
        raise InputError(f"{place}: its {role} is empty, or not a single value. Mend that row, or remove it.")
    return str(value).strip()


def _table(name: str, data: bytes) -> Iterator[tuple[str, dict[str, str]]]:
    text = data.decode()
    body = re.sub(r"\A(\s*(#|sep=)[^\r\n]*)*\s*", "", text)
    skipped = text[: len(text) - len(body)].count("\n")
    header = re.split("[\r\n]", body, maxsplit=1)[0]
    delimiter = max(DELIMITERS, key=header.count)
    csv.field_size_limit(MAX_FIELD_BYTES)
    try:
        rows = _rows(body, delimiter, csv.QUOTE_MINIMAL)
    except csv.Error as error:
        if delimiter != "\t":
            raise InputError(f"{name} is not CSV ({error}). Is a quote left open, or the file cut short?") from None
        rows = _rows(body, delimiter, csv.QUOTE_NONE)  # As in GLUE, where a text may begin with a quote.
    titles = [title.strip().lower() for title in rows[0][1]] if rows else []
    for line, row in rows[1:]:
        place = f"{name}, line {line + skipped}"
        if len(row) < len(titles) or any(map(str.strip, row[len(titles) :])):
            raise InputError(f"{place}: it has {len(row)} fields, and the header {len(titles)}. Put texts in quotes.")
        if [field.strip().lower() for field in row] != titles:  # Files that were joined repeat their header.
            yield place, dict(zip(titles, row, strict=False))


def _rows(text: str, delimiter: str, quoting: Any) -> list[tuple[int, list[str]]]:
    lines = io.StringIO(re.sub(r'" +(?=[\r\n]|\Z)', '"', text), newline="")
    reader = csv.reader(lines, delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True)
    return [(reader.line_num, row) for row in reader if any(map(str.strip, row))]
