"""Reads YAML as people save it, within limits, and remembers where each setting was written."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, events, nodes
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from evenbench.errors import InputError, SettingError
from evenbench.study.commas import check_commas
from evenbench.study.spelling import spelled
from evenbench.util.text import decode

MAX_BYTES = 128 * 1024
MAX_DEPTH = 20
MAX_VALUES = 10_000
NO_STUDY = "a study needs `workloads:` or `contenders:`. `evenbench init` writes one."

KeyPath = tuple[str | int, ...]


@dataclass
class Document:
    data: dict[str, Any]
    name: str
    #: Where commands run and relative paths start.
    folder: Path
    places: dict[KeyPath, str] = field(default_factory=dict)
    #: True if a program chose the settings, so that one which affects no contender is no mistake.
    is_generated: bool = False

    def mark(self, path: KeyPath, place: str) -> None:
        """Say that a setting, and all under it, now comes from another place."""
        folded = tuple(map(fold, path))
        self.places = {key: value for key, value in self.places.items() if key[: len(folded)] != folded}
        self.places[folded] = place

    def place_of(self, path: KeyPath) -> str | None:
        """Return the line or the flag that a setting came from."""
        folded = tuple(map(fold, path))
        known = (self.places.get(folded[:length]) for length in range(len(folded), -1, -1))
        return next(filter(None, known), None)

    def located(self, error: SettingError) -> InputError:
        """Return the error with the line or the flag that its setting came from."""
        place = self.place_of(error.path)
        key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in error.path).lstrip(".")
        if place is None or place.startswith("-"):
            return InputError(f"{place}: {error}" if place else str(error))
        return InputError(f"{place}: {key}: {error}" if key else f"{place}: {error}")


def fold(key: Any) -> Any:
    """Give `Batch-Size` and `batch_size` one spelling."""
    return key.strip().lower().replace("-", "_") if isinstance(key, str) else key


class PlainConstructor(SafeConstructor):
    """Builds only what JSON can hold, so a date stays the text that was typed. A number keeps its spelling."""

    yaml_constructors = {
        tag: construct
        for tag, construct in SafeConstructor.yaml_constructors.items()
        if not str(tag).endswith(("binary", "set", "omap", "pairs"))
    } | dict.fromkeys(("tag:yaml.org,2002:timestamp", "tag:yaml.org,2002:value"), SafeConstructor.construct_yaml_str)

    def construct_object(self, node: Any, deep: bool = False) -> Any:
        value = super().construct_object(node, deep)
        return spelled(node.value, value) if isinstance(value, int | float) else value

    def construct_scalar(self, node: Any) -> Any:
        """Build a scalar, and join the two escapes as which JSON writes an emoji."""
        return super().construct_scalar(node).encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def read_document(path: Path, if_empty: str = NO_STUDY, may_be_blank: bool = False) -> Document:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. `evenbench init` writes a study.") from None
    if len(raw) > MAX_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_BYTES // 1024} KiB. Is it the study?")
    # No-break spaces come with text that is pasted from a page, and YAML would take them as letters.
    text = decode(raw, str(path)).replace("\xa0", " ")
    data = parse_yaml(text, str(path))
    if data is None and may_be_blank:
        return Document({}, path.stem, path.resolve().parent)
    if not isinstance(data, dict):
        raise InputError(f"{path}:1: {if_empty}")
    document = Document(data, path.stem, path.resolve().parent)
    _note_lines(_yaml().compose(text), (), str(path), document.places)
    return document


def parse_yaml(text: str, origin: str) -> Any:
    """Return the data, which may hold `Spelled` values until `as_meant` or `validate` has seen it."""
    try:
        _check_limits(text, origin)
        check_commas(_yaml().compose(text), text, origin)
        return _yaml().load(text)
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        problem = " ".join(filter(None, (error.context, error.problem)))
        advice = "Indent with spaces, not tabs." if "'\\t'" in problem else "Check its indentation and quotes."
        if "duplicate key" in problem:
            problem = problem[problem.index("duplicate key") :].partition(" with")[0]
            advice = "Keep one."
        raise InputError(f"{origin}:{mark.line + 1 if mark else 1}: {problem}. {advice}") from None
    except (YAMLError, ValueError, TypeError, LookupError, ArithmeticError, AssertionError) as error:
        raise InputError(f"{origin} is not valid YAML: {' '.join(str(error).split())}") from None


def _yaml() -> YAML:
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = PlainConstructor
    yaml.composer.warn_double_anchors = False  # YAML allows them, and a copied block has them.
    return yaml


def _check_limits(text: str, origin: str) -> None:
    """Count values and depth as they will be once aliases are expanded, without expanding them."""
    total = 0
    # For each anchor: how many values it stands for, and how many levels.
    anchors: dict[str, tuple[int, int]] = {}
    # For each open collection: its anchor, the count at its start, and the deepest level under it.
    open_collections: list[list[Any]] = []
    for event in _yaml().parse(text):
        depth = len(open_collections)
        if isinstance(event, events.CollectionStartEvent):
            anchors[event.anchor] = (MAX_VALUES + 1, 0)  # An alias inside its own anchor never ends.
            open_collections.append([event.anchor, total, depth + 1])
            total += 1
            depth += 1
        elif isinstance(event, events.CollectionEndEvent):
            anchor, first, deepest = open_collections.pop()
            anchors[anchor] = (total - first, deepest - len(open_collections))
            depth = deepest
        elif isinstance(event, events.AliasEvent):
            size, height = anchors.get(event.anchor, (1, 0))
            total += size
            depth += height
        elif isinstance(event, events.ScalarEvent):
            size = 1 + len(event.value) // 100
            total += size
            anchors[event.anchor] = (size, 0)
        if open_collections:
            open_collections[-1][2] = max(open_collections[-1][2], depth)
        place = f"{origin}:{event.start_mark.line + 1}"
        if isinstance(event, events.ScalarEvent) and "\0" in event.value:
            raise InputError(f"{place}: it holds a NUL character. Put a text with backslashes in single quotes.")
        if depth > MAX_DEPTH:
            raise InputError(f"{place}: nested deeper than the limit of {MAX_DEPTH} levels. Flatten it.")
        if total > MAX_VALUES:
            raise InputError(f"{place}: over the limit of {MAX_VALUES:,} values, with aliases expanded. Split it.")


def _note_lines(node: Any, path: KeyPath, origin: str, places: dict[KeyPath, str]) -> None:
    places.setdefault(path, f"{origin}:{node.start_mark.line + 1}")
    if isinstance(node, nodes.MappingNode):
        for key, value in node.value:
            inner = (*path, fold(str(key.value)))
            places[inner] = f"{origin}:{key.start_mark.line + 1}"
            _note_lines(value, inner, origin, places)
    elif isinstance(node, nodes.SequenceNode):
        for index, value in enumerate(node.value):
            _note_lines(value, (*path, index), origin, places)


def merged(base: Any, more: Any) -> Any:
    """Merge two settings: mappings key by key, while a list gains the items that it lacks."""
    if isinstance(base, dict) and isinstance(more, dict):
        return base | {key: merged(base.get(key), value) for key, value in more.items()}
    if isinstance(base, list) and isinstance(more, list):
        return base + [item for item in more if item not in base]
    return more
