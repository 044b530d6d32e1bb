import bz2
import gzip
import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import SCRIPTS

import evenbench
from evenbench.datasets.wordeval import WORDEVAL
from evenbench.embeddings.questions import read_pairs
from evenbench.embeddings.vectors import read_vectors
from evenbench.engine.preparation import prepare_environment
from evenbench.errors import InputError
from evenbench.records.plan import Contender
from evenbench.util.progress import Progress

WORDS = ["1990", "café", "new\u00a0york", "\u00a0", "the", "#", "nan"]
VALUES = np.random.default_rng(0).normal(size=(len(WORDS), 5)).astype("<f4")


def text(words=WORDS, values=VALUES, header=True):
    lines = [f"{word} {' '.join(map(str, row))}\n" for word, row in zip(words, values, strict=True)]
    return "".join([f"{len(words)} {values.shape[1]}\n"] * header + lines)


def binary(words=WORDS, values=VALUES, end=b"\n"):
    records = (f"{word} ".encode() + row.tobytes() + end for word, row in zip(words, values, strict=True))
    return b"%d %d\n" % values.shape + b"".join(records)


def saved(content, name="vectors"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return Path(name)


FORMS = {
    "word2vec text": text(),
    "GloVe": text(header=False),
    "fastText, with trailing spaces": text().replace("\n", " \n"),
    "CRLF and a BOM": "\ufeff" + text().replace("\n", "\r\n"),
    "GloVe with a BOM and CR": "\ufeff" + text(header=False).replace("\n", "\r"),
    "UTF-16": text().encode("utf-16"),
    "tabs": text().replace(" ", "\t"),
    "blank lines": text().replace("\n", "\n\n"),
    "binary": binary(),
    "binary without newlines": binary(end=b""),
    "gzipped binary": gzip.compress(binary()),
    "bzipped text": bz2.compress(text().encode()),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_file_gives_the_same_vectors(form):
    read = read_vectors(saved(FORMS[form]))
    assert (read.words, read.warnings) == (WORDS, [])
    assert read.units == pytest.approx(VALUES / np.linalg.norm(VALUES, axis=1, keepdims=True), abs=1e-6)


@pytest.mark.parametrize("header", [True, False])
def test_words_may_hold_real_spaces(header):
    words = ["boeing 747", ". . .", *WORDS[2:]]
    assert read_vectors(saved(text(words, header=header))).words == words


def test_what_may_be_damage_is_read_with_a_warning():
    assert "no newline" in read_vectors(saved(text()[:-3])).warnings[0]
    assert "extra numbers" in read_vectors(saved(text().replace("the", "the 1"))).warnings[0]


@pytest.mark.parametrize("write", [lambda *given: text(*given).encode(), binary], ids=["text", "binary"])
def test_duplicates_zeros_and_damaged_words_are_counted_and_the_limit_follows_the_file(write):
    values = np.array([[1, 0], [0, 1], [0, 0], [-1, 0], [0, -1]], "<f4")
    read = read_vectors(saved(write(["a", "a", "zero", "cutX", "late"], values).replace(b"X", b"\xc3")), limit=3)
    assert (read.words, read.total, read.units.tolist()) == (["a", "zero", r"cut\xc3"], 4, [[1, 0], [0, 0], [-1, 0]])
    assert len(read.warnings) == 3


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (binary()[:-9], "cut short in vector 7"),
        (binary().replace(b"7 5", b"9 5", 1), "cut short after vector 7"),
        (text().rpartition("nan")[0], "cut short after vector 6"),
        (text(header=False)[:-30], "line 7: expected a word and 5 numbers"),
        (gzip.compress(text().encode())[:-20], "cut short or damaged"),
        (text().replace(str(VALUES[4, 1]), "nan"), "line 6: the vector of 'the' holds NaN"),
        (binary(values=np.where(VALUES[4, 1] == VALUES, np.inf, VALUES)), "vector 5: the vector of 'the' holds NaN"),
        (text().replace("7 5", "7 4", 1), "line 1: it says 4 dimensions"),
        (binary(["a", "new york", *WORDS[2:]]), "vector 3: no word stands here"),
        ("", "vocabulary is empty"),
        ("0 100\n", "vocabulary is empty"),
        ("Dear reader,\nthis is a letter.\n", "line 1: no vectors"),
        (b"\xba\x16\x4f\x2f\x0c\0\0\0", "whole fastText"),
        ("word " * 2**20, "line 1: it is over the limit"),
    ],
    ids=lambda value: None if len(value) < 45 else "",
)
def test_a_bad_file_is_refused_with_the_place(content, message):
    with pytest.raises(InputError, match=message):
        read_vectors(saved(content), limit=1)


@pytest.mark.parametrize(
    "content",
    [
        "# note\ntiger\tcat\t7.5\nNew\u00a0York\tcity\t3\n",
        "tiger cat  7.5 \r\nnew\u00a0york city 3",
        '\ufeffWord 1,Word 2,Human (mean)\ntiger, cat, 7.5\n"new\u00a0york",city,3\n',
        "a;b;score\ntiger;cat;7,5\nnew\u00a0york;city;3\n".encode("utf-16"),
        "word1\tword2\tPOS\tSimLex999\tconc\ntiger\tcat\tN\t7.5\t1\nnew\u00a0york\tcity\tN\t3\t2\n",
        '"","a","b","score"\n"1","tiger","cat",7.5\n"2","new\u00a0york","city",3\n',
        "tiger;cat;7,5\r\nnew\u00a0york;city;3\r\n".encode("cp1252"),
        ",word1,word2,similarity\n0,tiger,cat,7.5\n1,new\u00a0york,city,3\n",
    ],
)
def test_pairs_read_alike_however_they_are_separated(content):
    read = read_pairs(saved(content))
    assert (read.pairs, read.warnings) == ([("TIGER", "CAT", 7.5), ("NEW\u00a0YORK", "CITY", 3)], [])


def test_pairs_in_an_unknown_layout_are_refused_though_a_line_fits_by_chance():
    with pytest.raises(InputError, match="only 1 of 4 lines"):
        read_pairs(saved("my own 1\n7,tiger,cat\n8,book,paper\n1,king,cabbage\n"))


@pytest.fixture(scope="module")
def tricky(tmp_path_factory):
    """Vectors that get about half of the real questions right, with other spellings and zeros."""
    questions, random = WORDEVAL.ensure(Progress()) / "questions-words.txt", np.random.default_rng(0)
    rows = {}
    for section in questions.read_text().split(": ")[1:]:
        offset = random.normal(size=16)
        for line in section.splitlines()[1:]:
            first, second, *_ = line.split()
            rows.setdefault(first, random.normal(size=16))
            rows.setdefault(second, rows[first] + offset + 0.5 * random.normal(size=16))
    listed = [item for item in rows.items() if random.random() < 0.95]
    for word, row in listed[:200:3]:
        spellings = (word, word.upper(), word.lower(), word.swapcase(), word[:-1] + word[-1].upper())
        listed += [(spelling, row + 0.2 * random.normal(size=16)) for spelling in spellings]
    pairs = read_pairs(questions.with_name("wordsim353.tsv")).pairs
    listed += [(word.lower(), random.normal(size=16)) for pair in pairs for word in pair[:2]]
    listed += [(f"filler{number}", random.normal(size=16) * (number > 3)) for number in range(2000)]
    listed = list(dict(listed).items())  # gensim cannot score a file that repeats a word.
    words, values = zip(*(listed[index] for index in random.permutation(len(listed))), strict=True)
    path = tmp_path_factory.mktemp("tricky") / "vectors.bin"
    path.write_bytes(binary(words, np.array(values, "<f4")))
    return path


@pytest.mark.parametrize("restrict", [300_000, 2500])
@pytest.mark.slow
def test_the_counts_equal_gensims(tricky, restrict):
    folder = WORDEVAL.ensure(Progress())
    python = prepare_environment(Contender(name="gensim", use="gensim"), None, Progress()).python
    files = tricky, folder / "questions-words.txt", folder / "wordsim353.tsv"
    theirs = json.loads(subprocess.check_output([python, SCRIPTS / "gensim_scores.py", *files, str(restrict)]))
    ours = evenbench.score(tricky, restrict=restrict)
    counts = ours.analogies.sections | {"Total accuracy": ours.analogies}
    assert {name: [count.correct, count.answered] for name, count in counts.items()} == theirs["counts"]
    assert 0.2 < ours.analogies.accuracy < 0.8
    assert ours.similarity["wordsim353"].spearman == pytest.approx(theirs["spearman"], abs=1e-6)


def test_the_command_gives_the_agreed_json_and_states_coverage_and_the_limit(cli, tricky):
    scores = cli.json("score", tricky)
    analogies = scores["analogies"]
    assert (scores["format"], analogies["total"], analogies["semantic"]["total"]) == (1, 19_544, 8869)
    assert analogies["accuracy"] == analogies["correct"] / analogies["answered"]
    assert len(analogies["sections"]) == 14
    assert {name: one["pairs"] + one["missing"] for name, one in scores["similarity"].items()} == {
        "wordsim353": 353,
        "simlex999": 999,
    }
    printed = cli("score", tricky).stdout
    assert all(word in printed for word in ("300,000", "coverage", "gram8-plural", "simlex999"))


def test_nothing_to_answer_is_no_score_and_own_files_need_no_download(cli, home):
    files = ["--analogies", saved("a b c d\nthree words only\n", "q"), "--similarity", saved("a b 1\n", "p.txt")]
    scores = cli.json("score", saved(text()), *files)
    assert (scores["analogies"]["accuracy"], scores["similarity"]["p"]["spearman"]) == (None, None)
    assert "first line 2" in scores["warnings"][0]
    assert not home.exists()
    assert "cannot read gone" in cli("score", "gone", status=2).stderr
    assert "expected two words and a score" in cli("score", "vectors", "--similarity", "q", status=2).stderr
