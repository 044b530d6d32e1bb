"""Tell secrets by their names, their forms and their places in a text."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

MARK = re.compile(r"<secret:(\w+)>")
#: Shorter values would also be found inside innocent text.
MIN_SECRET_LENGTH = 8
SECRET_NAME = re.compile(
    r"(^|_)(token|secret|credentials?|authorization|cookie|(api|auth|access)token|(basic|proxy)_auth"
    r"|(api|access|account|auth|private|secret|license|subscription)_?key"
    r"|(db|pg|mysql|redis|smtp|ftp|ssh|user|admin)_?(pass|pwd))$"
    r"|pass(w(or)?d|phrase)$|(^|_)secret_",
    re.I,
)
#: Names of a vocabulary's tokens, of counts, of switches that take no value, and of references to a stored secret.
HARMLESS_NAME = re.compile(
    r"(^|_)((pad|eos|bos|unk|sep|cls|mask|stop|start|end|first|last|next|per|max)_token|(no|ask)_password"
    r"|secret_(name|ref|key_ref|provider_class))$",
    re.I,
)
SECRET_FILE = re.compile(
    r"\.env(\..*)?|\.envrc|.*\.(env|pem|key|p12|pfx|ppk|jks|keystore|keytab|kdbx|kubeconfig|tfvars|tfstate)"
    r"|id_(rsa|dsa|ecdsa|ed25519)(_\w+)?|[._]netrc|\.(pypirc|npmrc|pgpass|htpasswd|s3cfg|boto|git-credentials)"
    r"|kubeconfig|rclone\.conf|stored_tokens|(kaggle|auth)\.json|(client_secret|service[-_]?account).*\.json"
    r"|(.*[-_.])?(credentials?|secrets?|passwords?|(api|access)[-_]?keys?)(\.(json|ya?ml|toml|ini|cfg|conf|txt|csv))?"
    r"|\.?((hf|api|auth|access|github)[-_])?token(\.(json|txt))?",
    re.I,
)
#: Forms that give a secret away under any name. The group is the secret.
SECRET_FORMATS = [
    re.compile(pattern)
    for pattern in (
        r"\b((?:hf_|gh[pousr]_|gsk_|KGAT_)[A-Za-z0-9]{30,500})\b",
        r"\b((?:github_pat_|glpat-|sk-|xox[abps]-|pypi-|nvapi-|AIza|ya29\.)"
        r"(?=[\w-]{0,200}?[A-Z\d][a-z]+[A-Z\d])[\w-]{20,500})",
        r"\b((?:AKIA|ASIA)[A-Z0-9]{16})\b",
        r"\b(eyJ[\w-]{8,2000}\.eyJ[\w-]{8,8000}\.[\w-]{8,2000})",
        r"(-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----(?:[^-]|-(?!-)){0,8000}(?:-----END [A-Z ]{0,20}PRIVATE KEY-----)?)",
        r"://[^/\s:\"]{0,200}:(?![$<{])([^/\s\"]{1,500})@",
        r"https?://([\w.~%+=-]{16,500})@",
        r"\bBearer (?=[\w.~+/=-]{0,200}?\d)([\w.~+/=-]{12,4000})",
        r"Authorization[\"']?: ?[\"']?(?:Basic|Bearer|Token) ([\w.~+/=-]{8,4000})",
        r"(?:hooks\.slack\.com/services|discord\.com/api/webhooks)/([\w/-]{20,500})",
    )
]
#: The start of `NAME=value`, `"name": "value"` or `--name value`.
ASSIGNMENT = re.compile(
    r"(?<![\w-])([\w-]{0,60}(?:token|secret|pass|pwd|credential|key|cookie|auth)[\w-]{0,30})"
    r"""(:-|(?:: ?str|["']\]?)?[ \t]{0,40}[=:][ \t]{0,40}|["'], ?(?=["'])| )""",
    re.I,
)
QUOTED = r"""'[^'\n]{0,4000}'|"(?:\\.|[^"\\\n]){0,4000}+\""""
#: Unlike the shell, most languages let a backslash escape a single quote.
QUOTED_VALUE = re.compile(rf"""(?=["'])(?:'(?:\\.|[^'\\\n]){{0,4000}}+'|{QUOTED}|\\["']|\w){{1,200}}+""")
#: One word of the shell's in several pieces, as in 'it'\''s'.
JOINED_VALUE = re.compile(rf"""(?:{QUOTED}|\\.|(?!,\w+=)[^\s"'`;&|<>()]){{1,200}}+""")
#: It ends at a space, a quote or the next assignment.
BARE_VALUE = re.compile(r"""["']?((?:[^\s"'`\\,;&]{1,100}+|\\.|[,;&](?![\w -]{1,40}=[^=\s])){1,60}+)""")
#: Stands for a value that is kept elsewhere.
PLACEHOLDER = re.compile(r"\$[A-Za-z_]\w*(/.*)?|\$\d|\$[({].*|`.*|\{.*\}|%(\(\w+\))?s|\*+")
CODE = re.compile(r"[\w.]*[(\[{].*|[A-Za-z_]\w*(\.[A-Za-z_]\w*)+|\d*\.\d+(e-?\d+)?")
#: What follows an address's `?` or `#`. The address may lack its scheme.
QUERY = re.compile(r"""(?:://|\blocalhost|\w:\d|\w\.\w{1,20}/)[^\s?#"'`]{0,2000}+[?#]([^\s"`]{1,8000})""")
QUERY_ITEM = re.compile(r"(?:([\w.\[\]%-]{1,100})=)?([^&#]+)")
HARMLESS_QUERY_KEYS = {"api-version", "api_version", "version", "v", "format", "model", "stream", "download", "raw"}
HARMLESS_QUERY_KEYS |= {"ref", "rev", "revision", "branch", "tag", "subdirectory", "egg", "sha256", "md5", "sslmode"}
#: Keeps a query's `path` or `user` apart from the variables of those names.
QUERY_PREFIX = "URL_"


class Found(NamedTuple):
    """Where a secret lies in a text, and what to call it."""

    start: int
    end: int
    name: str


def is_secret_file(name: str) -> bool:
    return bool(SECRET_FILE.fullmatch(name))


def is_secret(name: str, value: str) -> bool:
    """Return whether a value is a secret, going by the name that it has."""
    name = re.sub(r"[-.]|(?<=[a-z])(?=[A-Z])", "_", name)
    is_key = re.fullmatch(r"[A-Z0-9_]+_KEY", name) and len(value) >= 16 and re.search(r"\d", value)
    is_hex_key = re.search(r"(^|_)key$", name, re.I) and re.fullmatch(r"[0-9a-f]{20,}", value)
    if not (SECRET_NAME.search(name) or is_key or is_hex_key) or HARMLESS_NAME.search(name):
        return False
    is_vocabulary = "token" in name.lower() and re.fullmatch(r"<.*>|\[.*\]", value)
    is_path = value.startswith(("/", "./", "~")) and os.path.exists(os.path.expanduser(value))
    return not (is_vocabulary or is_path or MARK.search(value) or value.lower() in ("", "true", "false"))


def secrets_in_text(text: str, typed: bool) -> Iterator[Found]:
    """Find the secrets in a text. `typed` is for a study's own, where any value in a secret's place counts."""
    for assignment in ASSIGNMENT.finditer(text):
        if found := _assigned(assignment, typed):
            yield found
    for query in QUERY.finditer(text):
        start, end = query.span(1)
        closing = re.search(r"'[),;\]}]|['),.;\]}>]+$", query[1])
        if closing and (not typed or "'" in text[: query.start()]) and not MARK.search(query[1]):
            end = start + closing.start()
        yield from secrets_in_query(text, start, end, typed)
    for pattern in SECRET_FORMATS:
        yield from (Found(*match.span(1), "SECRET") for match in pattern.finditer(text))


def secrets_in_query(text: str, start: int, end: int, typed: bool) -> Iterator[Found]:
    """Take each value of an address's query for a secret, unless it is known to be harmless."""
    for item in QUERY_ITEM.finditer(text, start, end):
        key, value = item.groups("")
        is_plain = re.fullmatch(r"\d{1,3}|true|false|[\w-]{1,12}=", value, re.I) or PLACEHOLDER.fullmatch(value)
        if key.lower() in HARMLESS_QUERY_KEYS or is_plain:
            continue
        is_anchor = not key and text[item.start() - 1] == "#"
        # Scripts and logs are full of links, whose words and short numbers open nothing.
        may_open = len(value) >= MIN_SECRET_LENGTH and not re.fullmatch(r"[a-z_,+-]+", value)
        may_open = may_open and bool(key or re.fullmatch(r"[\w.~%+/=-]+", value))
        if not is_anchor and (typed or may_open):
            yield Found(*item.span(2), QUERY_PREFIX + (key or "QUERY"))


def _assigned(assignment: re.Match[str], typed: bool) -> Found | None:
    name, separator = assignment.groups()
    text = assignment.string
    # No value has a better claim to be a secret than this one, so most names need no look at theirs.
    if (separator == " " and not name.startswith("--")) or not is_secret(name, "0" * 20):
        return None
    # As the shell sets a variable, where a bare word is no code.
    is_variable = name.isupper() and separator in ("=", ":-")
    start, value, quoted = _value_at(text, assignment.end(), is_variable or name.startswith("--"))
    is_literal = text[start - 1] == "'" and not re.fullmatch(r"\$[A-Z_]+|\$?\{.*\}", value)
    if len(value) < 4 or (PLACEHOLDER.fullmatch(value) and not is_literal) or value in ("Bearer", "Basic", "Token"):
        return None
    if not quoted and (value.startswith(("-", "=")) or (not is_variable and CODE.fullmatch(value))):
        return None
    # Unquoted, it may be code. Under the name "token", it may be a word.
    is_word = re.fullmatch(r"[^\d!@#$%^&*]*", value) and (not quoted or "token" in name.lower() or "," in separator)
    counts = typed or (len(value) >= MIN_SECRET_LENGTH and (is_variable or not is_word))
    return Found(start, start + len(value), name) if counts and is_secret(name, value) else None


def _value_at(text: str, position: int, is_for_a_shell: bool) -> tuple[int, str, bool]:
    """Return where the value starts, the value without its outer quotes, and whether it is quoted."""
    quoted = QUOTED_VALUE.match(text, position)
    joined = JOINED_VALUE.match(text, position) if is_for_a_shell else None
    word = joined[0].rstrip(",]}") if joined else ""
    quote = re.search("[\"']", word)
    if quote and len(word) > len(quoted[0] if quoted else "") and not _is_inside(quote[0], text, position):
        return position, word, True
    if quoted:
        # The second quote of `input("Password: ")` opens nothing.
        is_closing = text[position + 1] in "), +" and _is_inside(text[position], text, position)
        value = "" if is_closing else quoted[0].strip(text[position])
        return position + quoted[0].find(value), value, True
    bare = BARE_VALUE.match(text, position)
    return (bare.start(1), bare[1].rstrip(",;)]}"), False) if bare else (position, "", False)


def _is_inside(quote: str, text: str, position: int) -> bool:
    line = text[max(0, position - 200) : position].rpartition("\n")[2]
    return line.count(quote) % 2 == 1
