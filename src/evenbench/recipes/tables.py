"""The built-in recipes that differ only in their figures: a template for each framework, and a row for each recipe.

`tables/NAME.yaml` holds a recipe's keys, and `tables/NAME.csv` what each row changes. A column is a key, or else a
setting. `machine.gpus` names a key within a key. An empty cell changes nothing.
"""

from __future__ import annotations

import csv
from collections.abc import Container
from copy import deepcopy
from functools import cache
from pathlib import Path
from typing import Any

from evenbench.study.document import Document, read_document

FOLDER = Path(__file__).with_name("tables")
#: A row's text follows the template's, after this separator.
CONTINUED = {"source": "", "differs": " "}
#: Their cells are lists of words.
LISTS = ("needs", "allowed")


@cache
def rows() -> dict[str, tuple[Path, dict[str, str]]]:
    """Return each recipe's template and its filled cells."""
    found = {}
    for path in sorted(FOLDER.glob("*.csv")):
        with path.open(encoding="utf-8", newline="") as file:
            for row in csv.DictReader(file):
                found[row["name"]] = (path.with_suffix(".yaml"), {key: cell for key, cell in row.items() if cell})
    return found


def document_of(name: str, keys: Container[str]) -> Document:
    """Return a row as the file that it stands for. `keys` are a recipe's."""
    template, cells = rows()[name]
    data = deepcopy(_template(template))
    for column, cell in cells.items():
        key, _, inner = column.partition(".")
        value: Any = cell.split() if key in LISTS else cell
        if inner:
            data.setdefault(key, {})[inner] = int(cell) if key == "load" and cell.isdecimal() else value
        elif key in CONTINUED and key in data:
            data[key] += CONTINUED[key] + cell
        elif key in keys:
            data[key] = value
        else:
            data["settings"][key] = value
    return Document(data, name, FOLDER)


@cache
def _template(path: Path) -> dict[str, Any]:
    return read_document(path).data
