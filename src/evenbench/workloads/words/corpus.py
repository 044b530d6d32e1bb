"""Prepares a corpus once: lower-case tokens between single spaces, in lines that no implementation would cut."""

from __future__ import annotations

import functools
import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, takewhile
from pathlib import Path
from typing import Any

from evenbench.datasets import CACHE_NAMESPACE, corpora, datasets
from evenbench.errors import InputError
from evenbench.util import archives, cache
from evenbench.util.files import sha256_of, short_hash, slug, stamp_of
from evenbench.util.progress import Progress
from evenbench.util.units import count_of
from evenbench.workloads.words.sources import pieces

PUBLIC = [dataset.name for dataset in corpora.DATASETS]
#: The C program cuts longer lines, and longer words inside a character.
LINE_TOKENS = 1000
TOKEN_BYTES = 90
#: It and fastText take this for a line's end.
RESERVED = "</s>"


@dataclass(frozen=True)
class Corpus:
    folder: Path
    tokens: int
    lines: int
    sha256: str
    warnings: list[str]

    @property
    def text(self) -> Path:
        return self.folder / "corpus.txt"

    def vocabulary(self, min_count: int) -> dict[str, int]:
        """Return the counts of the words that occur often enough, the most frequent first."""
        with (self.folder / "counts.txt").open(encoding="utf-8") as file:
            counts = ((word, int(count)) for word, count in map(str.split, file))
            return dict(takewhile(lambda item: item[1] >= min_count, counts))


def prepared(source: str, tokenizer: str, limit: int | None, progress: Progress) -> Corpus:
    stamps = {} if source in PUBLIC else {str(file): stamp_of(file) for file in archives.files_in(Path(source))}
    name = slug(Path(source).name.partition(".")[0])
    entry = cache.Entry(CACHE_NAMESPACE, f"{name}-{short_hash(source, stamps, tokenizer, limit)}")

    def build(folder: Path) -> dict[str, Any]:
        path = datasets()[source].ensure(progress) / "text" if source in PUBLIC else Path(source)
        return {"source": source, "corpus": _write(path, _Splitter(tokenizer), limit, folder, progress)}

    return Corpus(entry.path, **entry.ensure(build, progress)["corpus"])


def _write(source: Path, splitter: _Splitter, limit: int | None, folder: Path, progress: Progress) -> dict[str, Any]:
    counts: Counter[str] = Counter()
    total = lines = 0
    with (folder / "corpus.txt").open("w", encoding="utf-8", newline="\n") as file:
        for line in splitter.lines(source):
            if limit is not None:
                line = line[: limit - total]
            file.write(" ".join(line) + "\n")
            counts.update(line)
            total += len(line)
            lines += 1
            if total == limit:
                break
            if not lines % 1000:
                progress.status(f"Preparing {source.name}: {total:,} tokens")
    with (folder / "counts.txt").open("w", encoding="utf-8") as file:
        file.writelines(f"{word} {count}\n" for word, count in counts.most_common())
    return {
        "tokens": total,
        "lines": lines,
        "sha256": sha256_of(folder / "corpus.txt"),
        "warnings": splitter.warnings(),
    }


class _Splitter:
    """Splits a text into lines of tokens, and counts what it had to leave out."""

    def __init__(self, tokenizer: str) -> None:
        self._tokenizer = tokenizer
        self._damaged = self._too_long = 0

    def lines(self, source: Path) -> Iterator[list[str]]:
        line: list[str] = []
        unfinished = ""
        for piece in pieces(source):
            self._damaged += piece.count("\ufffd")
            piece = unicodedata.normalize("NFC", (unfinished + piece).lower())
            found = _pattern(self._tokenizer, piece.isascii()).findall(piece)
            # A token at the very end may go on in the next piece.
            unfinished = ""
            if found and piece.endswith(found[-1]):
                unfinished = found.pop()[-2 * TOKEN_BYTES :]
            if RESERVED in piece or max(map(len, found), default=0) > TOKEN_BYTES // 4:
                fitting = [token for token in found if len(token.encode()) <= TOKEN_BYTES]
                self._too_long += len(found) - len(fitting)
                found = [token for token in fitting if token != RESERVED]
            line += found
            ready = len(line) if piece.endswith("\n") else len(line) - len(line) % LINE_TOKENS
            yield from (line[first : first + LINE_TOKENS] for first in range(0, ready, LINE_TOKENS))
            del line[:ready]

    def warnings(self) -> list[str]:
        counts = {
            f"{count_of(self._damaged, 'place')} of invalid UTF-8, read as spaces": self._damaged,
            f"{count_of(self._too_long, 'token')} of over {TOKEN_BYTES} bytes, left out": self._too_long,
        }
        return [f"has {what}." for what, count in counts.items() if count]


@functools.cache
def _pattern(tokenizer: str, is_ascii: bool) -> re.Pattern[str]:
    if tokenizer == "spaces":
        return re.compile(r"[^\s\0-\x1f\ufeff\ufffd\ud800-\udfff]+")
    if tokenizer == "ascii" or is_ascii:
        return re.compile("[a-z]+")
    # Marks are part of words in many scripts, and `\w` lacks them.
    runs = groupby(
        map(chr, range(sys.maxunicode + 1)), lambda character: unicodedata.category(character)[0] in ("L", "M")
    )
    spans = (list(run) for is_letter, run in runs if is_letter)
    return re.compile(f"[{''.join(f'{span[0]}-{span[-1]}' for span in spans)}]+")


def require_words(corpus: Corpus, source: str, min_count: int) -> None:
    if len(corpus.vocabulary(min_count)) < 2:
        raise InputError(
            f"{source}: the vocabulary is empty. Of its {corpus.tokens:,} tokens, no two words occur {min_count} "
            "times. Give more text, or lower `min_count`."
        )
