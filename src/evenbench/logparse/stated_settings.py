"""The settings that a log lists, as the readers of its model ask for them."""

from __future__ import annotations

import re
from dataclasses import dataclass

from evenbench.flops.blocks import MAX_LAYERS, NotCountable

#: What follows a key: `: `, `": `, ` : ` or ` ...... `, or only a colon if the value is on the lines below.
SEPARATOR = r'(?:"?:| :| \.{2,80})(?=\s)'
#: Enough for a list with a line, and a prefix, for each of some hundred layers.
MAX_VALUE_CHARACTERS = 2**16
UNSET = re.compile(r"""(["']?none|null|false|0|0\.0|''|""|\[\]|\{\})(?![\w.])""", re.IGNORECASE)
LIST_ITEM = re.compile(r"(?:.{0,200} )?- (-?\d{1,9})\s*")


@dataclass(frozen=True)
class StatedSettings:
    text: str
    #: The last positive whole number of each key.
    numbers: dict[str, int]
    #: The last value of each key that is not off, in lower case.
    switches: dict[str, str]

    def size(self, key: str) -> int:
        if key not in self.numbers:
            raise NotCountable(f"it does not state `{key}`")
        return self.numbers[key]

    def layers(self, key: str) -> int:
        if self.size(key) > MAX_LAYERS:
            raise NotCountable(f"its `{key}` is over the limit of {MAX_LAYERS:,}")
        return self.size(key)

    def value(self, key: str) -> str:
        """Return a key's last value as it is written, or nothing if it is off. A YAML list is put on one line."""
        # Looking behind only after the key keeps the search fast.
        starts = [match.end() for match in re.finditer(rf"{key}(?<![\w.-]{key}){SEPARATOR}", self.text)]
        if not starts:
            return ""
        line, *below = self.text[starts[-1] : starts[-1] + MAX_VALUE_CHARACTERS].splitlines()
        if line.strip():
            return "" if UNSET.match(line.strip()) else line.strip()
        items = []
        for item in map(LIST_ITEM.fullmatch, below):
            if not item:
                break
            items.append(item[1])
        if items:
            return f"[{', '.join(items)}]"
        return "{...}" if below and "_target_" in below[0] else ""

    def integers(self, key: str) -> int | list[int] | None:
        """Return a setting that is a number or a list of them."""
        value = self.value(key)
        if not value:
            return None
        if found := re.match(r"\d{1,9}\b", value):
            return int(found[0])
        if found := re.match(r"[\[(]((?:-?\d{1,9}, ?)*-?\d{1,9})[\])](?!\s*[*+])", value):
            return [int(number) for number in found[1].split(",")]
        raise NotCountable(f"its `{key}` is no number and no list of numbers")

    def refuse(self, *keys: str) -> None:
        for key in keys:
            if self.value(key):
                raise NotCountable(f"it sets `{key}`, for which no count has been proved")

    def allow(self, key: str, *values: str) -> None:
        """Refuse any other value. An enum's member may be written with its class."""
        value = self.switches.get(key, values[0]).rpartition(".")[2]
        if value not in values:
            raise NotCountable(f"its `{key}` is {value}, for which no count has been proved")
