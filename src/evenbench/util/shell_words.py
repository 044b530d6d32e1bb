"""Split a command line into words as the shell does, and keep where each character was typed.

A syntax tree would not do here: secrets must also be found in comments, and in lines that are cut short.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field

#: What the shell replaces by something else. A command in `$()` may hold one more level of brackets.
EXPANSION = r"\$\w+|\$\{[^}]{0,4000}\}|\$\((?:[^()]|\([^()]{0,4000}\)){0,4000}+\)|`[^`]{0,4000}`"
UNQUOTED = re.compile(
    rf"(?P<text><secret:\w+>)|(?P<expansion>{EXPANSION})|(?P<joint>\\\n)|\\(?P<escaped>.)|(?P<quote>['\"])"
    r"|(?P<end>[;&|()\n])|(?P<space>[ \t<>])|(?P<comment>(?<!\S)#)|(?P<other>.)",
    re.S,
)
#: By the quote that is open.
PIECES = {
    "": UNQUOTED,
    "'": re.compile(r"(?P<quote>')|(?P<text>[^']+)"),
    '"': re.compile(
        rf'(?P<expansion>{EXPANSION})|(?P<joint>\\\n)|\\(?P<escaped>[$`"\\])|(?P<quote>")|(?P<other>.)', re.S
    ),
    "#": re.compile(r"(?P<end>\n)|(?P<space>[ \t])|(?P<other>.)"),
}


@dataclass
class Word:
    #: Without its quotes and escapes. Expansions stay as they were typed.
    text: str = ""
    #: For each character, where it starts and ends in the command line.
    places: list[tuple[int, int]] = field(default_factory=list)
    #: Where each expansion starts and ends in `text`.
    expansions: list[tuple[int, int]] = field(default_factory=list)


def simple_commands(line: str, with_comments: bool = False) -> list[list[Word]]:
    """Return the words of each command in a list or a pipeline. A quote that is never closed runs to the end."""
    commands: list[list[Word]] = [[]]
    word = None
    quote = ""
    position = 0
    while piece := PIECES[quote].match(line, position):
        position = piece.end()
        kind = piece.lastgroup
        assert kind
        if kind == "end":
            commands.append([])
            word = None
            quote = ""
        elif kind == "space":
            word = None
        elif kind == "comment":
            quote = "#"
        elif kind != "joint" and (quote != "#" or with_comments):
            if word is None:
                word = Word()
                commands[-1].append(word)
            if kind == "quote":
                quote = "" if quote else piece[0]
            else:
                _extend(word, piece, kind)
    return [words for words in commands if words]


def _extend(word: Word, piece: re.Match[str], kind: str) -> None:
    if kind == "expansion":
        word.expansions.append((len(word.text), len(word.text) + len(piece[0])))
    word.text += piece[kind]
    if kind == "escaped":
        word.places.append(piece.span())
    else:
        word.places += [(index, index + 1) for index in range(*piece.span())]
