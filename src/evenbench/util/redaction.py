"""Keep tokens and keys out of what is stored: each becomes a mark, `<secret:NAME>`, that only a launch fills in."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from pydantic import BaseModel

from evenbench.errors import InputError

Model = TypeVar("Model", bound=BaseModel)
MARK = re.compile(r"<secret:(\w+)>")
SECRET_NAME = re.compile(
    r"(^|_)(token|secret|passw(or)?d|passphrase|credentials?|authorization|(api|access|private|secret|license)_?key)$"
    r"|^pgpassword$|(^|_)secret_",
    re.I,
)
#: Names of a vocabulary's tokens, or of counts.
HARMLESS_TOKEN = re.compile(r"(^|_)(pad|eos|bos|unk|sep|cls|mask|stop|start|end|first|last|next|per|max)_token$", re.I)
#: Forms that give a secret away under any name. The group is the secret.
SECRET_FORMATS = [
    re.compile(pattern)
    for pattern in (
        r"\b((?:hf_|gh[pousr]_)[A-Za-z0-9]{30,500})\b",
        r"\b((?:github_pat_|glpat-|sk-|xox[abps]-|pypi-|nvapi-|AIza|ya29\.)"
        r"(?=[\w-]{0,200}?[A-Z\d][a-z]+[A-Z\d])[\w-]{20,500})",
        r"\b((?:AKIA|ASIA)[A-Z0-9]{16})\b",
        r"\b(eyJ[\w-]{8,2000}\.eyJ[\w-]{8,8000}\.[\w-]{8,2000})",
        r"(-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----[^-]{0,8000}(?:-----END [A-Z ]{0,20}PRIVATE KEY-----)?)",
        r"://[^/\s:@]{0,200}:([^/\s@$<{]{1,500})@",
        r"\bBearer (?=[\w.~+/=-]{0,200}?\d)([\w.~+/=-]{12,4000})",
    )
]
#: `NAME=value`, `"name": "value"` or `--name value`.
ASSIGNMENT = re.compile(
    r"(?<![\w-])([\w-]{0,60}(?:token|secret|passw|passphrase|credential|key)[\w-]{0,30})"
    r"""((?:: ?str|["']\]?)?[ \t]{0,40}[=:][ \t]{0,40}|["'], ?(?=["'])| )"""
    r"""(["']?)([\w.~+/=!#%^*@-]{4,4000})(?![\w(\[])""",
    re.I,
)
#: Fields that must go on naming a file or a record, even where a weak password happens to be part of the name.
IDENTIFYING_FIELDS = {"folder", "files", "python", "id", "comparison", "contender", "log"}
IDENTIFYING_FIELDS |= {"use", "workload", "family", "site", "quality_metric", "mode", "swept", "workload_keys"}
#: Shorter values would also be found inside innocent text.
MIN_SECRET_LENGTH = 8


class Redactor:
    """The secrets that this process knows: those of its environment, and those that it has redacted."""

    def __init__(self) -> None:
        self._values = {name: value for name, value in os.environ.items() if _is_secret(name, value)}

    def redact(self, text: str, typed: bool = False) -> str:
        """Replace each secret in the text by its mark.

        `typed` is for a study's own text, where any value under a secret's name counts, however plain.
        """

        def by_name(match: re.Match[str]) -> str:
            name, separator, quote, value = match.groups()
            # Unquoted, it may be code. Under the name "token", it may be a word.
            is_word = not re.search(r"\d", value) and (not quote or "token" in name.lower() or "," in separator)
            random_looking = len(value) >= MIN_SECRET_LENGTH and not is_word and (quote or "." not in value)
            is_assigned = (separator != " " or name.startswith("--")) and not value.startswith("-")
            if is_assigned and (typed or random_looking) and _is_secret(name, value):
                return f"{name}{separator}{quote}{self._mark(name, value)}"
            return match[0]

        def by_format(match: re.Match[str]) -> str:
            return match[0].replace(match[1], self._mark("SECRET", match[1]))

        def by_value(text: str) -> str:
            for name, value in sorted(self._values.items(), key=lambda item: -len(item[1])):
                if len(value) >= MIN_SECRET_LENGTH:
                    text = text.replace(value, f"<secret:{name}>")
            return text

        text = _outside_marks(text, lambda part: ASSIGNMENT.sub(by_name, part))
        text = _outside_marks(text, by_value)
        for pattern in SECRET_FORMATS:
            text = pattern.sub(by_format, text)
        return text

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
        def redact(key: str, text: str) -> str:
            if key in IDENTIFYING_FIELDS:
                return text
            return self._mark(key, text) if _is_secret(key, text) else self.redact(text, typed)

        fields = _map_text(record.model_dump(), redact)
        # Twice, since a value may come bare before it comes under its name.
        return record.model_validate(_map_text(fields, redact) if typed else fields)

    def restored(self, record: Model) -> Model:
        return record.model_validate(_map_text(record.model_dump(), lambda _, text: self.restore(text)))

    def remember(self, name: str, value: str) -> None:
        """Add a secret whose name does not give it away."""
        self._values[name] = value

    def marks_in(self, text: str) -> set[str]:
        return set(MARK.findall(text))

    def _mark(self, name: str, value: str) -> str:
        """Remember a secret, and return its mark. A name that another secret has gets a number."""
        name = re.sub(r"\W", "_", name).strip("_").upper()
        known = next((key for key, secret in self._values.items() if secret == value), None)
        free = (name if number == 1 else f"{name}_{number}" for number in range(1, len(self._values) + 2))
        name = known or next(key for key in free if key not in self._values)
        self._values[name] = value
        return f"<secret:{name}>"


def is_secret_file(name: str) -> bool:
    return bool(
        re.fullmatch(r"\.env(\..*)?|.*\.(env|pem|key|p12)|id_(rsa|ecdsa|ed25519)|\.(netrc|pypirc)|credentials", name)
    )


def _is_secret(name: str, value: str) -> bool:
    name = name.replace("-", "_")
    is_key = re.fullmatch(r"[A-Z0-9_]+_KEY", name) and len(value) >= 16 and re.search(r"\d", value)
    is_vocabulary = HARMLESS_TOKEN.search(name) or re.fullmatch(r"<.*>|\[.*\]", value)
    named = (SECRET_NAME.search(name) or is_key) and not is_vocabulary
    is_path = value.startswith(("/", "./", "~")) and os.path.exists(os.path.expanduser(value))
    return bool(named and value and not is_path and not MARK.search(value) and value.lower() not in ("true", "false"))


def _outside_marks(text: str, change: Callable[[str], str]) -> str:
    parts = re.split(r"(<secret:\w+>)", text)
    return "".join(part if index % 2 else change(part) for index, part in enumerate(parts))


def _map_text(value: Any, change: Callable[[str, str], str], key: str = "") -> Any:
    if isinstance(value, Mapping):
        return {name: _map_text(item, change, str(name)) for name, item in value.items()}
    if isinstance(value, list):
        return [_map_text(item, change, key) for item in value]
    return change(key, value) if isinstance(value, str) else value


#: One for the process, like the environment that it starts from.
redactor = Redactor()
