"""Keep tokens and keys out of what is stored: each becomes a mark, `<secret:NAME>`, that only a launch fills in."""

from __future__ import annotations

import base64
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any, TypeVar
from urllib.parse import quote, quote_plus, unquote

from pydantic import BaseModel

from evenbench.errors import InputError
from evenbench.util.command_secrets import secrets_in_command
from evenbench.util.nested import map_text
from evenbench.util.secret_patterns import (
    MARK,
    MIN_SECRET_LENGTH,
    QUERY_PREFIX,
    Found,
    is_secret,
    secrets_in_query,
    secrets_in_text,
)

Model = TypeVar("Model", bound=BaseModel)
#: Fields that must go on naming a file or a record, even where a weak password happens to be part of the name.
IDENTIFYING_FIELDS = {"folder", "files", "python", "id", "comparison", "contender", "log"}
IDENTIFYING_FIELDS |= {"use", "workload", "family", "site", "quality_metric", "mode", "swept", "workload_keys"}
#: Fields whose keys the user chooses, so that none of those is one of the above.
FREE_FIELDS = {"params", "env", "options", "extra"}
HEADER_PREFIX = "HEADER_"
#: `$NAME`, `${NAME}` or a mark, perhaps after a scheme such as `Bearer`.
HEADER_VARIABLE = re.compile(r"((?:[A-Za-z]+ )?)(?:\$([A-Z_][A-Z0-9_]*)|\$\{(\w+)\}|<secret:(\w+)>)")
OPTION = re.compile(r"--[\w-]+")


class Redactor:
    """The secrets that this process knows: those of its environment, and those that it has redacted."""

    def __init__(self) -> None:
        self._values: dict[str, str] = {}
        self._read_environment()

    def redact(self, text: str, typed: bool = False) -> str:
        """Replace each secret in the text by its mark.

        `typed` is for a study's own text, where any value under a secret's name counts, however plain.
        """
        found = _outside_marks(text, secrets_in_text(text, typed))
        for start, end, name in _joined([*found, *_outside_marks(text, self._known_in(text))]):
            self._mark(name, text[start:end])  # It may stand bare elsewhere in this text.
        return self._replaced(text, [*found, *self._known_in(text)] if found else self._known_in(text))

    def redact_command(self, line: str) -> str:
        """Replace each secret in a shell's command line by its mark.

        A mark stands for the text as it was typed. Where that has escapes, its name ends in `_AS_TYPED`.
        """
        found = []
        for secret, value in secrets_in_command(line, self._known_in):
            if _outside_marks(line, [secret]):
                found.append((secret, value))
        places = []
        for whole in _joined(secret for secret, _ in found):
            value = next(value for secret, value in found if secret.start == whole.start and secret.end <= whole.end)
            value = next((value for secret, value in found if secret[:2] == whole[:2]), value)
            self._mark(whole.name, value)
            is_verbatim = line[whole.start : whole.end] == value
            places.append(whole if is_verbatim else whole._replace(name=f"{whole.name}_AS_TYPED"))
        return self._replaced(line, [*places, *self._known_in(line)])

    def redact_field(self, key: str, value: Any, typed: bool = True, is_free: bool = False) -> Any:
        """Redact a field of a study or a record, whose key says how it is to be read."""
        if value is None or isinstance(value, float):  # Most of a trial's record.
            return value
        if isinstance(value, Mapping) and key == "source" and "commit" in value and not is_free:
            return value  # Only paths and hashes.
        if isinstance(value, Mapping) and key == "headers" and typed and not is_free:
            return {name: self._header_mark(str(name), item) for name, item in value.items()}
        if isinstance(value, Mapping):
            is_free = is_free or key in FREE_FIELDS
            # All that stands under `credentials` is secret.
            outer = key if typed and is_free and is_secret(key, "text") else None
            keys_by_name = {name: outer or str(name) for name in value}
            if typed and is_secret(str(value.get("name")), str(value.get("value", ""))):
                keys_by_name["value"] = value["name"]  # As a pod's spec lists its variables.
            return {name: self.redact_field(keys_by_name[name], item, typed, is_free) for name, item in value.items()}
        if isinstance(value, list):
            # In a list of arguments, an option names the value that follows it.
            keys = [key, *(item if isinstance(item, str) and OPTION.fullmatch(item) else key for item in value)]
            return [self.redact_field(name, item, typed, is_free) for name, item in zip(keys, value, strict=False)]
        is_long_number = typed and is_free and type(value) is int and value > 999
        if is_long_number and "token" not in key.lower() and is_secret(key, str(value)):
            return self._mark(key, str(value))
        if not isinstance(value, str) or (key in IDENTIFYING_FIELDS and not is_free):
            return value
        if is_secret(key, value) and not (key.startswith("--") and value.startswith("--")):
            return self._mark(key, value)
        if key == "command":
            return self.redact_command(value)
        if key == "url" and "?" in value:
            value = self._replaced(value, secrets_in_query(value, value.index("?") + 1, len(value), typed=True))
        return self.redact(value, typed)

    def restore(self, text: str) -> str:
        """Replace each mark by its secret."""

        def value(mark: re.Match[str]) -> str:
            found = self._values.get(mark[1], os.environ.get(mark[1]))
            if found is None:
                raise InputError(
                    f"the run needs a secret that was never stored. Export it as {mark[1]}, and try again."
                )
            self._values.setdefault(mark[1], found)
            return found

        return MARK.sub(value, text)

    def redacted(self, record: Model, typed: bool = False) -> Model:
        self._read_environment()
        fields = self.redact_field("", record.model_dump(), typed)
        # Twice, since a value may come bare before it comes under its name.
        return record.model_validate(self.redact_field("", fields) if typed else fields)

    def restored(self, record: Model) -> Model:
        self._read_environment()
        return record.model_validate(map_text(record.model_dump(), self.restore))

    def remember(self, name: str, value: str) -> None:
        """Add a secret whose name does not give it away."""
        self._values[name] = value

    def marks_in(self, text: str) -> set[str]:
        return set(MARK.findall(text))

    def _header_mark(self, name: str, value: Any) -> Any:
        """Any header's value is a secret. One that names a variable becomes that variable's mark."""
        if isinstance(value, list):  # A sweep.
            return self.redact_field("headers", value)
        text = str(value).lower() if isinstance(value, bool) else str(value).strip()
        if variable := HEADER_VARIABLE.fullmatch(text):
            return f"{variable[1]}<secret:{variable[2] or variable[3] or variable[4]}>"
        return self._mark(HEADER_PREFIX + name, text)

    def _read_environment(self) -> None:
        """Learn the environment's secrets. In a notebook, they may be set at any time."""
        for name, value in os.environ.items():
            if is_secret(name, value) and self._values.setdefault(name, value) != value:
                self._mark(name, value)

    def _known_in(self, text: str) -> Iterator[Found]:
        present = {value: name for name, value in self._values.items() if value in text}
        if any(len(value) < MIN_SECRET_LENGTH or name.startswith(QUERY_PREFIX) for value, name in present.items()):
            # Too plain to be replaced everywhere, they still count in a secret's place, as in a copy of the study.
            yield from (found for found in secrets_in_text(text, True) if text[found.start : found.end] in present)
        for name, value in list(self._values.items()):
            if name.startswith(HEADER_PREFIX) and value in text:  # As in a copy of the study.
                header = name.removeprefix(HEADER_PREFIX).replace("_", ".")
                pattern = rf"""(?i:{header})["']?: *["']?({re.escape(value)})(?![\w-])"""
                yield from (Found(*match.span(1), name) for match in re.finditer(pattern, text))
            is_plain_header = name.startswith(HEADER_PREFIX) and not is_secret(name, value)
            if (name.startswith(QUERY_PREFIX) or is_plain_header) and re.fullmatch(r"[a-z_-]{1,15}|.{1,7}", value):
                continue  # Only its place made it a secret.
            for spelling in _spellings(value):
                if spelling in text:
                    pattern = re.escape(spelling)
                    if len(value) < MIN_SECRET_LENGTH:
                        pattern = rf"(?<![\w.-]){pattern}(?![\w-])"
                    yield from (Found(*match.span(), name) for match in re.finditer(pattern, text))

    def _replaced(self, text: str, found: Iterable[Found]) -> str:
        parts = []
        position = 0
        for start, end, name in _joined(_outside_marks(text, found)):
            parts += [text[position:start], self._mark(name, text[start:end])]
            position = end
        return "".join([*parts, text[position:]])

    def _mark(self, name: str, value: str) -> str:
        """Remember a secret, and return its mark. A name that another secret has gets a number."""
        name = re.sub(r"\W", "_", name).strip("_").upper()
        known = next((key for key, secret in self._values.items() if secret == value), None)
        free = (name if number == 1 else f"{name}_{number}" for number in range(1, len(self._values) + 2))
        name = known or next(key for key in free if key not in self._values)
        self._values[name] = value
        return f"<secret:{name}>"


@cache
def _spellings(value: str) -> list[str]:
    """Return the ways in which programs print a secret: as it is, escaped, in an address, or in base64."""
    if len(value) < MIN_SECRET_LENGTH:
        is_distinct = len(value) >= 6 and re.search(r"[A-Za-z]", value) and re.search(r"[^A-Za-z]", value)
        return [value] if is_distinct else []
    raw = value.encode(errors="replace")
    escaped = [
        json.dumps(value)[1:-1],
        repr(value)[1:-1],
    ]
    escaped += [value.replace("'", quoted) for quoted in ("'\\''", "'\"'\"'", "''")]  # By shells, and by YAML.
    # One that was found in a script may have that script's escapes.
    unescaped = re.sub(r"\\(\W)", r"\1", re.sub(r"""'(\\'|"'")'""", "'", value))
    in_addresses = [quote(raw), quote(raw, safe=""), quote(raw, safe="=&%+/:"), quote_plus(raw), unquote(value)]
    encoded = base64.b64encode(raw)[: len(raw) * 4 // 3].decode()  # Its end depends on what follows.
    spellings = [value, *escaped, unescaped, *in_addresses, encoded]
    return list(dict.fromkeys(text for text in spellings if len(text) >= MIN_SECRET_LENGTH))


def _outside_marks(text: str, found: Iterable[Found]) -> list[Found]:
    """Drop what touches a mark, so that redacting twice changes nothing."""
    if "<secret:" not in text:
        return list(found)
    marked = {index for mark in MARK.finditer(text) for index in range(*mark.span())}
    return [secret for secret in found if marked.isdisjoint(range(secret.start, secret.end))]


def _joined(found: Iterable[Found]) -> list[Found]:
    """Make one of all that overlap, so that no head or tail is left over. The first to be found names it."""
    joined: list[Found] = []
    for secret in sorted(found, key=lambda secret: (secret.start, -secret.end)):
        if joined and secret.start < joined[-1].end:
            joined[-1] = joined[-1]._replace(end=max(joined[-1].end, secret.end))
        else:
            joined.append(secret)
    return joined


#: One for the process, like the environment that it starts from.
redactor = Redactor()
