"""Prompts and traces in the forms that people have them."""

import gzip
import json
from pathlib import Path

import pytest

import evenbench
from evenbench.errors import InputError
from evenbench.util.progress import Progress
from evenbench.workloads.serving import prompt_files, quality_eval, traces

pytestmark = pytest.mark.usefixtures("home")
TEXTS = ["Grüße aus Köln", "Say = two words"]
LINES = "".join(json.dumps({"prompt": text}, ensure_ascii=False) + "\n" for text in TEXTS)


def prepared(content, name="prompts.jsonl"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    file = prompt_files.prepared(Path(name).absolute(), None, 100, None, Progress()).file
    return list(map(json.loads, Path(file).read_text().splitlines()))


def chat(text):
    return [{"role": "user", "content": text}]


@pytest.mark.parametrize(
    "content",
    [
        LINES.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        LINES.encode("utf-16"),
        LINES.rstrip().encode("cp1252"),
        gzip.compress(LINES.encode()),
        json.dumps(TEXTS, indent=1),
        f"// exported\n{json.dumps(TEXTS)}",
        json.dumps([{"conversations": [{"from": "human", "value": text}]} for text in TEXTS]),
        "\n".join(json.dumps({"messages": chat(text)}) for text in TEXTS),
        "\n".join(json.dumps({"custom_id": "1", "body": {"messages": chat(text)}}) for text in TEXTS),
    ],
    ids=["bom and crlf", "utf-16", "cp1252", "gzip", "array", "comment", "sharegpt", "messages", "batch"],
)
def test_every_form_gives_the_same_prompts(content):
    assert prepared(content, "other") == prepared(LINES)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "holds no prompt"),
        (LINES + '{"prompt": "cut', "line 3: not JSON"),
        ('[{"prompt": "a"},', "cut short"),
        ('{"title": "a"}', "line 1: it has no text"),
        ('{"prompt": "a", "max_tokens": -1}', "output length"),
        ('{"a":' * 100_000, "nested too deeply"),
    ],
    ids=range(6),
)
def test_a_bad_file_is_refused_with_the_place(content, words):
    with pytest.raises(InputError, match=words):
        prepared(content)


def test_a_files_prompts_keep_their_lengths_and_each_pass_has_its_own_tag(server):
    turns = [{"from": "human", "value": TEXTS[0]}, {"from": "gpt", "value": "x" * 19}]
    records = [{"conversations": turns}, {"prompt": TEXTS[1], "max_tokens": 3}, {"prompt": "long " * 999}]
    Path("talks.json").write_text(json.dumps(records))
    mock = server()
    settings = {"prompts": "talks.json", "input_tokens": 100, "requests": 4, "concurrency": 1, "warmup": 0}
    run = evenbench.load(mock.url, "mock", **settings)
    sent = [
        (prompt.partition("\n")[2], body["max_tokens"]) for prompt, body in zip(mock.prompts, mock.bodies, strict=True)
    ]
    assert sent[1:] == [(TEXTS[0], 5), (TEXTS[1], 3)] * 2
    assert len(set(mock.prompts)) == 5
    assert "1 prompt over 100 tokens left out" in str(run.analysis.results.comparisons[0].warnings)


@pytest.mark.parametrize(
    "content",
    [
        "5\n5.5\n7\n",
        ',note,timestamp\n0,"a, b",5\n1,,"5,5"\n2,c,7\n',
        "time;note\n1,250;a\n1,750;b\n3,250;c\n",
        '// exported\n{"time": 0}\n{"time": 0.5}\n{"time": 2}',
        "\ufeffTime;Note\r\n5;a\r\n7;b\r\n5,5;c\r\n;\r\n",
        "TIMESTAMP\n2024-05-10 00:00:00\n2024-05-10 00:00:00.500000\n2024-05-10T00:00:02Z",
        '{"timestamp_ms": 0}\n{"timestamp_ms": 500}\n{"timestamp_ms": 2000}',
    ],
)
def test_every_form_of_trace_gives_the_same_times(content):
    Path("trace").write_text(content)
    assert traces.read(Path("trace").absolute())[:, 0].tolist() == [0, 0.5, 2]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("1\nnan\n", "line 2"),
        ("1,2\n", "header"),
        ("when\n1\n", "line 1: it has no time"),
        ("time,input_tokens\n0,1,200\n", "line 2: it has more fields"),
        ('time,input_tokens\n0,"1,000"\n', "digits alone"),
        ("time;input_tokens\n0;1.396\n", "digits alone"),
        ('time,note\n"1,500",a\n', "ambiguous"),
        ("time\n0\n#DIV/0!\n", "line 3"),
        ("timestamp\n1715299200000\n", "timestamp_ms"),
        ("timestamp\n45422.76095\n45422.77\n", "saved as days"),
    ],
)
def test_a_bad_trace_is_refused_with_the_place(content, words):
    Path("trace").write_text(content)
    with pytest.raises(InputError, match=words):
        traces.read(Path("trace").absolute())


def test_an_answer_counts_however_its_accents_are_encoded():
    Path("questions").write_text(json.dumps({"prompt": "Where?", "answer": "Ko\u0308ln"}))
    (question,) = quality_eval.read_questions(Path("questions"))
    assert question.is_answered_by("In K\xf6ln.") and not question.is_answered_by("In Koln.")
