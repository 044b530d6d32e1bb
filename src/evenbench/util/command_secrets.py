"""Find the secrets in a command line, which is read as the shell reads it, so that none is cut short at a quote."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator

from evenbench.util.secret_patterns import Found, is_secret, secrets_in_text
from evenbench.util.shell_words import Word, simple_commands

#: How deep `sh -c '…'` and `$(…)` are read as commands. Below that they are read as text.
MAX_NESTING = 4
#: The start of `NAME=value`, `--name=value`, `--env=NAME=value` or the header `Name: value`.
NAMED = re.compile(r"(?:^|(?<==))\+{0,2}([\w.-]+)(?:=|: *(?:(?:Basic|Bearer|Token) +)?)")
#: By program, what precedes a password that has no name. It is matched against the previous word and this one.
UNNAMED = {
    "curl": r"(-u ?|--(proxy-)?user[ =])[^: ]*:",
    "docker": r"-p (?![\d.:]+(/\w+)?$)",
    "podman": r"-p (?![\d.:]+(/\w+)?$)",
    "mysql": r"-p(?! )",
    "mysqldump": r"-p(?! )",
    "redis-benchmark": r"-a ",
    "redis-cli": r"-a ",
    "sshpass": r"-p ?(?!\d{1,5}$)",
    "twine": r"-p ",
    "wandb": r"(login|--relogin) (?!-)",
}
#: Their quoted arguments are not for a shell.
OTHER_LANGUAGES = re.compile(r"python[\d.]*|node|perl|ruby|julia|Rscript")
Finder = Callable[[str], Iterable[Found]]


def secrets_in_command(line: str, known: Finder, depth: int = 0) -> Iterator[tuple[Found, str]]:
    """Yield where each secret was typed, and its value without quotes and escapes. `known` finds those met before."""
    for words in simple_commands(line, with_comments=True):
        programs: set[str] = set()
        before = ""
        for word in words:
            inside = [(found, word.text[found.start : found.end]) for found in _in_word(word, before, programs, known)]
            if depth < MAX_NESTING:
                inside += _in_inner_commands(word, programs, known, depth + 1)
            for found, value in inside:
                if value and not _is_kept_elsewhere(word, found):
                    yield _as_typed(line, word, found), value
            before = word.text
            programs |= {os.path.basename(before)}


def _in_word(word: Word, before: str, programs: set[str], known: Finder) -> Iterator[Found]:
    text = word.text
    end = len(text)
    if re.fullmatch(r"--?[\w.-]+", before) and not text.startswith("--") and is_secret(before, text):
        yield Found(0, end, before)
    for named in NAMED.finditer(text):
        if is_secret(named[1], text[named.end() :]):
            yield Found(named.end(), end, named[1])
    for program in sorted(programs & UNNAMED.keys()):
        for lead in (f"{before} ", ""):
            option = re.match(UNNAMED[program], lead + text)
            if option and option.end() >= len(lead):
                yield Found(option.end() - len(lead), end, "PASSWORD")
    yield from known(text)
    yield from secrets_in_text(text, typed=True)


def _in_inner_commands(word: Word, programs: set[str], known: Finder, depth: int) -> Iterator[tuple[Found, str]]:
    is_command = " " in word.text and not any(map(OTHER_LANGUAGES.fullmatch, programs))
    spans = [(start + 1, end - 1) for start, end in word.expansions if " " in word.text[start:end]]
    for start, end in spans + ([(0, len(word.text))] if is_command else []):
        for found, value in secrets_in_command(word.text[start:end], known, depth):
            yield Found(start + found.start, start + found.end, found.name), value


def _is_kept_elsewhere(word: Word, found: Found) -> bool:
    """True for `$NAME`, `$(cat file)` and `$HOME/file`, but not for `${NAME:-default}`."""
    ends = dict(word.expansions)
    position = found.start
    while position in ends and not re.match(r"\$\{\w+:?[-=][^}]", word.text[position:]):
        position = ends[position]
    return position > found.start and (position >= found.end or word.text[position] == "/")


def _as_typed(line: str, word: Word, found: Found) -> Found:
    start = word.places[found.start][0]
    end = word.places[found.end - 1][1]
    if end - start > found.end - found.start and re.search("['\"]", line[start:end]):
        # It is typed in several pieces. With their outer quotes, the rest of the line keeps its meaning.
        start -= line[start - 1 : start] in ("'", '"')
        end += line[end : end + 1] in ("'", '"')
    return Found(start, end, found.name)
