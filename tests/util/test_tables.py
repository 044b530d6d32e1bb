"""Every table that users give is read by its header, and a stray quote costs no row."""

import csv
import io
import random
from pathlib import Path

import pytest

import evenbench
from evenbench.embeddings.questions import read_analogies, read_pairs
from evenbench.errors import InputError
from evenbench.prices import catalog
from evenbench.workloads.foundation.labelled_text import labelled_rows
from evenbench.workloads.serving import traces
from evenbench.workloads.serving.quality_eval import Question, read_questions

STRAY = [
    ('"so bad it is good', "1"),
    ("plain one", "0"),
    ("another plain", "0"),
    ('he said it was fine"', "0"),
    ('"Great" it is not', "0"),
    ("last one", "1"),
]


def saved(text, name="table"):
    Path(name).write_text(text, newline="")
    return Path(name).absolute()


def labelled(text):
    return list(labelled_rows(saved(text), None, None))


def test_score_finds_the_columns_by_their_header():
    vectors = saved("ant 1 0\nbee 1 1\ncow 0 1\ndog -1 1\n", "vectors.txt")
    pairs = saved(",similarity,word1,word2,relation\n0,9.0,ant,bee,near\n1,5.0,ant,cow,none\n2,1.0,ant,dog,far\n", "p")
    questions = saved(",type,word1,word2,word3,target\n0,animals,ant,bee,cow,dog\n")
    scores = evenbench.score(vectors, analogies=questions, similarity=[pairs])
    assert (scores.analogies.correct, scores.analogies.total, list(scores.analogies.sections)) == (1, 1, ["animals"])
    assert (scores.similarity["p"].spearman, scores.similarity["p"].pairs) == (pytest.approx(1), 3)


@pytest.mark.parametrize(
    "text",
    [
        "Human (mean),Word 1,Word 2\n7.5,tiger,cat\n3,book,paper\n",
        "word1,word2,sd,score\ntiger,cat,1,7.5\nbook,paper,2,3\n",
        "My ratings;;\n;;\nW1;W2;Judged\ntiger;cat;7,5\nW1;W2;Judged\nbook;paper;3\n;;\n",
        "score\tleft\tright\n7.5\ttiger\tcat\n3\tbook\tpaper\n",
        '"sim" "word1" "word2"\n"1" 7.5 "tiger" "cat"\n"2" 3 "book" "paper"\n',
        "id word2 sim word1\n1 cat 7.5 tiger\n2 paper 3 book\n",
        "# Word 1\tWord 2\tHuman (mean)\ntiger\tcat\t7.5\nbook\tpaper\t3\n",
        "# word1 word2 score\ntiger\tcat\t7.5\nbook\tpaper\t3\n",
        'note,word1,word2,score\n"odd,tiger,cat,7.5\nfine",book,paper,3\n',
    ],
)
def test_pairs_are_found_by_their_header(text):
    read = read_pairs(saved(text))
    assert (read.pairs, read.warnings) == ([("TIGER", "CAT", 7.5), ("BOOK", "PAPER", 3)], [])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("word1,word2,ann,bob\ntiger,cat,1,7\n", "which columns hold the score"),
        ("score,word1,relation\n7,tiger,near\n", "which columns hold the two words"),
        ("word1,word2,score,score\ntiger,cat,1,7\n", "two columns are named 'score'"),
        ("word1,word2,score\ntiger,cat,7,5\nbook,paper,3,5\n", "line 2"),
    ],
)
def test_pairs_whose_score_is_in_doubt_are_refused(text, words):
    with pytest.raises(InputError, match=words):
        read_pairs(saved(text))


@pytest.mark.parametrize(
    "text",
    [
        "Analogies\nAnswer;Word 1;Word 2;Word 3;Category\ndog;ant;bee;cow;pets\n",
        "a,b,c,d,section\nant,bee,cow,dog,pets\n",
        "word1 word2 word3 word4\n: pets\nant bee cow dog\n",
        ": pets,,,\nant, bee, cow, dog\n,,,\n",
        ": pets\nant\tbee cow\tdog\n",
    ],
)
def test_analogies_are_found_by_their_header(text):
    read = read_analogies(saved(text))
    assert (read.sections, read.warnings) == ({"pets": [["ANT", "BEE", "COW", "DOG"]]}, [])


@pytest.mark.parametrize("delimiter", "\t,;")
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("rows", [STRAY, STRAY[:4] + STRAY[5:]])
def test_stray_quotes_drop_no_rows(delimiter, order, rows):
    lines = [delimiter.join(row[::order]) for row in [("sentence", "label"), *rows]]
    assert labelled("\n".join(lines)) == rows


@pytest.mark.parametrize("delimiter", "\t,;")
@pytest.mark.parametrize("order", [1, -1])
def test_what_a_csv_writer_wrote_reads_back(delimiter, order):
    dice = random.Random(0)
    pieces = ["word", "other", '"', "\n", "\r\n", ",", ";", " "]
    rows = [(f"{''.join(dice.choices(pieces, k=8))}x", dice.choice(["pos", "neg"])) for _ in range(300)]
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(row[::order] for row in [("text", "label"), *rows])
    assert labelled(text.getvalue()) == [(" ".join(words.split()), label) for words, label in rows]


def test_labelled_text_may_have_titles_above_and_any_spelling_of_its_columns():
    path = saved("Reviews, 2024;;\n\n#;Star Rating;Review_Text;\n1;5;good, very\n")
    assert list(labelled_rows(path, "review text", "Star Rating")) == [("good, very", "5")]


def test_a_spreadsheets_error_is_neither_a_comment_nor_a_class():
    assert "left out 1 line" in read_pairs(saved("score,word1,word2\n#DIV/0!,tiger,cat\n3,book,paper\n")).warnings[0]
    with pytest.raises(InputError, match="line 3: its label is #N/A"):
        labelled("text,label\ngood,1\nbad,#N/A\n")


def test_questions_may_be_a_table():
    path = saved('id,Answer,Question\n1,3.10,"Which version, then?"\n')
    assert read_questions(path) == [Question("Which version, then?", ["3.10"])]


def test_a_trace_is_read_by_its_header_past_titles_and_stray_quotes():
    header = "note,Output Len,Time (ms),prompt_len\n"
    path = saved(f'Requests on Monday\n\n{header}"odd,3,0,10\n{header}fine,4,500,20\n')
    assert traces.read(path).schedule.tolist() == [[0, 10, 3], [0.5, 20, 4]]


def test_a_price_list_is_read_by_its_header_past_stray_quotes(home, monkeypatch):
    Path("v8/mine").mkdir(parents=True)
    saved('Note,price,Instance Type,Region\n"new,1.5,small,here\nold",2.5,large,here\n', "v8/mine/vms.csv")
    monkeypatch.setenv("EVENBENCH_CATALOG_URL", Path.cwd().as_uri())
    assert [(offer.instance, offer.on_demand) for offer in catalog.published("mine")] == [
        ("small", 1.5),
        ("large", 2.5),
    ]
