"""Reads texts and their labels from CSV, TSV, JSON Lines or a JSON array, as people save them."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from evenbench.errors import InputError, suggest
from evenbench.util import json_files, tables

TEXT_COLUMNS = ("text", "sentence", "review", "content", "body", "message")
LABEL_COLUMNS = ("label", "labels", "class", "category", "sentiment", "target")
#: What spreadsheets, databases and pandas write for a label that they lack. It would become a class.
NO_LABEL = re.compile(r"#[A-Z/0]+[!?]|#N/A|NaN|nan|NULL|<NA>|\\N")


def labelled_rows(path: Path, text_column: str | None, label_column: str | None) -> Iterator[tuple[str, str]]:
    text_names = (text_column,) if text_column else TEXT_COLUMNS
    label_names = (label_column,) if label_column else LABEL_COLUMNS
    for place, record in _records(path, text_names, label_names):
        text = _value(record, text_names, "text", place)
        label = unicodedata.normalize("NFKC", _value(record, label_names, "label", place))
        if NO_LABEL.fullmatch(label):
            raise InputError(f"{place}: its label is {label}, which stands for none. Mend that row, or remove it.")
        # `Pos.` is the class `pos`, and `1.0` the class `1`.
        yield " ".join(text.split()), re.sub(r"(?<=\d)\.0$|(?<=\w)\.$", "", label.casefold())


def has_labels(path: Path, text_column: str | None) -> bool:
    text_names = (text_column,) if text_column else TEXT_COLUMNS

    def names_both(header: tables.Header) -> bool:
        return header.column(text_names) is not None and header.column(LABEL_COLUMNS) is not None

    for name, data in json_files.contents(path):
        if not json_files.is_json(data):
            return tables.find_header(tables.lines_of(data), names_both) is not None
        first = next((record for _, record in json_files.records(name, data)), None)
        return isinstance(first, dict) and bool(first.keys() & LABEL_COLUMNS)
    return False


def text_rows(path: Path, text_column: str | None) -> Iterator[str]:
    names = (text_column,) if text_column else TEXT_COLUMNS
    return (" ".join(_value(record, names, "text", place).split()) for place, record in _records(path, names))


def _records(path: Path, *needed: tuple[str, ...]) -> Iterator[tuple[str, dict[str, Any]]]:
    for name, data in json_files.contents(path):
        for place, record in tables.records_of_either(name, data, *needed):
            if not isinstance(record, dict):
                raise InputError(f'{place}: needs a record such as {{"text": "…", "label": "…"}}.')
            yield place, record


def _value(record: dict[str, Any], names: tuple[str, ...], role: str, place: str) -> str:
    spellings = (spelling for name in names for spelling in (name.strip().lower(), tables.plain(name)))
    name = next((spelling for spelling in spellings if spelling in record), None)
    if name is None:
        raise InputError(f"{place}: there is no column {names[0]!r}. Set `{role}_column`. {suggest(names[0], record)}")
    value = record[name]
    if isinstance(value, list | dict) or value is None or not str(value).strip():
        raise InputError(f"{place}: its {role} is empty, or not a single value. Mend that row, or remove it.")
    return str(value).strip()
