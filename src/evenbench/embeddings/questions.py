"""Reads analogy questions, and word pairs with people's scores. Words come back in upper case."""

from __future__ import annotations

import math
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from evenbench.errors import InputError
from evenbench.util.json_files import contents
from evenbench.util.tables import COMMENT, DELIMITERS, WORD, Header, cells, find_header, lines_of
from evenbench.util.units import count_of

MAX_BYTES = 2**25
#: What a header may call the columns of a question's words. Any of these names goes with any other.
QUESTION_TITLES = (
    ("word1", "w1", "worda", "a"),
    ("word2", "w2", "wordb", "b"),
    ("word3", "w3", "wordc", "c"),
    ("word4", "w4", "wordd", "d", "target", "answer", "expected"),
)
SECTION_TITLES = ("section", "type", "category", "relation")
PAIR_TITLES = (
    ("word1", "w1", "worda", "term1", "concept1", "firstword", "first", "a"),
    ("word2", "w2", "wordb", "term2", "concept2", "secondword", "second", "b"),
)
SCORE_TITLES = (
    *("similarity", "score", "sim", "similarityscore", "simlex999", "humanmean", "humanscore", "human"),
    *("relatedness", "rating", "gold", "mean", "average"),
)
ROW_NUMBER_TITLES = ("", "id", "index", "row", "no", "unnamed0")
#: Of the words and the score, with no header: plain; after row numbers; with a part of speech between.
COLUMNS = ((0, 1, 2), (1, 2, 3), (0, 1, 3))
#: How many lines a layout is told from.
SAMPLE_LINES = 100
#: For each line that fits. With more, the few fit by chance.
MOST_LEFT_OUT = 2
ONLY_SECTION = "questions"

Line = tuple[int, str]
Pair = tuple[str, str, float]


@dataclass
class Analogies:
    #: Each question is a, b, c and the answer to "a is to b as c is to what?".
    sections: dict[str, list[list[str]]]
    warnings: list[str] = field(default_factory=list)


@dataclass
class Pairs:
    pairs: list[Pair]
    warnings: list[str] = field(default_factory=list)


def read_analogies(path: Path) -> Analogies:
    sections: dict[str, list[list[str]]] = {}
    bad = []
    for name, lines in _files(path):
        header = find_header(lines, _names_a_question, DELIMITERS + " ")
        questions = _questions_by_header(name, lines, header) if header else _questions_in_sections(_filled(lines))
        for number, section, words in questions:
            if len(words) == 4 and all(words):
                sections.setdefault(section, []).append([word.upper() for word in words])
            else:
                bad.append(number)
    return Analogies(sections, _left_out(path, bad, sum(map(len, sections.values())), "four words"))


def _names_a_question(header: Header) -> bool:
    # "a b c d" may be a question about letters.
    if "a" in header.titles and (header.delimiter == " " or header.index > 0):
        return False
    return all(header.column(titles) is not None for titles in QUESTION_TITLES)


def _questions_by_header(name: str, lines: list[str], header: Header) -> Iterator[tuple[int, str, list[str]]]:
    columns = [header.column(titles) or 0 for titles in QUESTION_TITLES]
    header.check_unique(columns, name)
    section_column = header.column(SECTION_TITLES)
    section = ONLY_SECTION
    for number, row in _rows(lines, header):
        if row[0].startswith(":") and not any(row[2:]):
            section = " ".join(row).lstrip(": ").strip()
        elif header.fits(row):
            if section_column is not None:
                section = row[section_column] or section  # A merged cell is saved in its first row alone.
            yield number, section, [row[column] for column in columns]
        else:
            yield number, section, []


def _questions_in_sections(lines: list[Line]) -> Iterator[tuple[int, str, list[str]]]:
    def words_of(line: str, delimiter: str) -> list[str]:
        return WORD.findall(line) if delimiter == " " else cells(line.rstrip(f"{delimiter}\r\n"), delimiter)

    delimiter = max(",;\t ", key=lambda mark: sum(len(words_of(line, mark)) == 4 for _, line in lines[:SAMPLE_LINES]))
    section = ONLY_SECTION
    for number, line in lines:
        if line.startswith((":", '":')):
            section = line.strip(f':" \t\r\n{delimiter}')
        else:
            words = words_of(line, delimiter)
            # Typed files mix tabs and spaces.
            yield number, section, WORD.findall(line) if delimiter == "\t" and len(words) != 4 else words


def read_pairs(path: Path) -> Pairs:
    parsed: list[tuple[int, Pair | None]] = []
    for name, lines in _files(path):
        header = _pair_header(lines)
        parsed += _pairs_by_header(name, lines, header) if header else _pairs_by_position(_filled(lines))
    pairs = [pair for _, pair in parsed if pair]
    bad = [number for number, pair in parsed if not pair]
    return Pairs(pairs, _left_out(path, bad, len(pairs), "two words and a score"))


def _pair_header(lines: list[str]) -> Header | None:
    """Return the line that names the two words or else the score, if it stands above the pairs."""

    def is_header(header: Header) -> bool:
        has_score = any(title.isdecimal() for title in header.titles)
        return len(header.titles) >= 3 and not has_score and _are_pairs_below(lines, header)

    def names_words(header: Header) -> bool:
        return all(header.column(titles) is not None for titles in PAIR_TITLES) and is_header(header)

    def names_score(header: Header) -> bool:
        return header.index == first and header.column(SCORE_TITLES) is not None and is_header(header)

    first = min((number - 1 for number, _ in _filled(lines[:SAMPLE_LINES])), default=0)
    return find_header(lines, names_words) or find_header(lines, names_words, " ") or find_header(lines, names_score)


def _are_pairs_below(lines: list[str], header: Header) -> bool:
    """False for a note that only reads like a header."""
    return any(len(row) >= len(header.titles) for _, row in _rows(lines[: header.index + SAMPLE_LINES], header))


def _pairs_by_header(name: str, lines: list[str], header: Header) -> list[tuple[int, Pair | None]]:
    rows = list(_rows(lines, header))
    if all(len(row) == len(header.titles) + 1 and row[0].isdigit() for _, row in rows):
        header = replace(header, titles=["", *header.titles])  # R gives its row numbers no title.
    sample = [row for _, row in rows[:SAMPLE_LINES] if header.fits(row)]
    columns = _pair_columns(name, header, sample)
    return [(number, _pair(row, columns) if header.fits(row) else None) for number, row in rows]


def _pair_columns(name: str, header: Header, sample: list[list[str]]) -> tuple[int, ...]:
    """Return the columns of the words and the score. One that the header doesn't name must be the only candidate."""
    words = [column for column in map(header.column, PAIR_TITLES) if column is not None]
    others = [column for column, title in enumerate(header.titles) if title not in ROW_NUMBER_TITLES]
    numeric = [column for column in others if 2 * sum(_score(row[column]) is not None for row in sample) > len(sample)]
    if not words:
        words = [column for column in others if column not in numeric and header.titles[column] != "pos"]
    named = header.column(SCORE_TITLES)
    scores = [column for column in numeric if column not in words] if named is None else [named]
    if len(words) != 2 or len(scores) != 1:
        unclear = "the score" if len(words) == 2 else "the two words"
        raise InputError(
            f"{name}, line {header.index + 1}: the header does not say which columns hold {unclear}. "
            "Name them word1, word2 and similarity."
        )
    header.check_unique([*words, *scores], name)
    return (*words, *scores)


def _pairs_by_position(lines: list[Line]) -> list[tuple[int, Pair | None]]:
    def pair_of(line: str, delimiter: str, columns: tuple[int, ...]) -> Pair | None:
        row = cells(line, delimiter)
        return _pair(row, columns) if len(row) > columns[-1] and (columns[0] == 0 or row[0].isdigit()) else None

    # The layout that makes sense of the most lines, since the other delimiters may stand inside words and numbers.
    layouts = [(delimiter, columns) for columns in COLUMNS for delimiter in DELIMITERS + " "]
    sample = [line for _, line in lines[:SAMPLE_LINES]]
    layout = max(layouts, key=lambda candidate: sum(pair_of(line, *candidate) is not None for line in sample))
    parsed = [(number, pair_of(line, *layout)) for number, line in lines]
    has_header = any(pair for _, pair in parsed) and not parsed[0][1]
    return parsed[1:] if has_header else parsed


def _pair(row: list[str], columns: tuple[int, ...]) -> Pair | None:
    first, second, text = (row[column] for column in columns)
    score = _score(text)
    return (first.upper(), second.upper(), score) if first and second and score is not None else None


def _score(text: str) -> float | None:
    try:
        score = float(unicodedata.normalize("NFKC", text).replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return None
    return score if math.isfinite(score) else None


def _files(path: Path) -> Iterator[tuple[str, list[str]]]:
    size = 0
    for name, data in contents(path, MAX_BYTES):
        size += len(data)
        if size > MAX_BYTES:
            raise InputError(f"{path} is over the limit of 32 MiB. Is it the right file?")
        yield name, lines_of(data)


def _filled(lines: list[str]) -> list[Line]:
    """Number the lines, and leave out comments and empty rows."""
    numbered = enumerate(lines, 1)
    return [(number, line) for number, line in numbered if line.strip().strip(",;") and not COMMENT.match(line)]


def _rows(lines: list[str], header: Header) -> Iterator[tuple[int, list[str]]]:
    for number, line in _filled(lines):
        row = cells(line, header.delimiter)
        if number > header.index + 1 and any(row) and not header.is_repeated_by(row):
            yield number, row


def _left_out(path: Path, bad: list[int], good: int, form: str) -> list[str]:
    """Return a warning about the lines that don't fit, or refuse the file if most don't."""
    if not good or len(bad) > MOST_LEFT_OUT * good:
        found = f"only {good:,} of {good + len(bad):,} lines have" if good else "no line has"
        raise InputError(f"{path}, line {min(bad, default=1)}: expected {form}, and {found} that. Check the file.")
    return [f"{path}: left out {count_of(len(bad), 'line')} without {form}, first line {bad[0]:,}."] if bad else []
