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
        "\n".join(json.dumps({"timestamp": at, "input_length": 9}) for at in (0.0, 0.5, 2.0)),
        "\n".join(json.dumps({"timestamp": at, "input_length": 9, "hash_ids": [0]}) for at in (0, 0.5, 2)),
        "\n".join(json.dumps({"timestamp": at, "input_length": 9, "hash_ids": [0]}) for at in (40000, 40500, 42000)),
        'timestamp,hash_ids\n1715299200000,"[0, 1]"\n1715299200500,[0]\n1715299202000,[]\n',
        "Timestamp,Model,Request tokens,Response tokens,Total tokens\n5,GPT-4,9,0,9\n5.5,GPT-4,9,1,10\n7,a,9,1,10\n",
    ],
)
def test_every_form_of_trace_gives_the_same_times(content):
    Path("trace").write_text(content)
    assert traces.read(Path("trace").absolute()).schedule[:, 0].tolist() == [0, 0.5, 2]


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
        ('{"timestamp": 0, "input_length": 9}\n{"timestamp": 300, "input_length": 9}', "`timestamp_s` for seconds"),
        ('{"timestamp": 0.0, "hash_ids": [0]}\n{"timestamp": 2.0, "hash_ids": [0]}', "`timestamp_s` for seconds"),
        ('{"timestamp": 0, "hash_ids": 3}', "not a list"),
        ('{"timestamp": 0, "input_length": 2, "hash_ids": [0, 1, 2]}', "no size of block"),
        ("timestamp\n45422.76095\n45422.77\n", "saved as days"),
    ],
)
def test_a_bad_trace_is_refused_with_the_place(content, words):
    Path("trace").write_text(content)
    with pytest.raises(InputError, match=words):
        traces.read(Path("trace").absolute())


@pytest.mark.parametrize(("name", "times"), [("timestamp", [0, 1, 3]), ("timestamp_s", [0, 300, 900])])
def test_whole_seconds_with_mooncakes_names_stay_seconds(name, times):
    Path("trace").write_text("\n".join(json.dumps({name: at, "input_length": 9}) for at in times))
    assert traces.read(Path("trace").absolute()).schedule[:, 0].tolist() == times


@pytest.mark.parametrize("block", [512, 16])
def test_a_traces_prompts_share_the_blocks_that_its_hashes_share(server, block):
    shapes = [(3 * block - 2, [7, 1, 2]), (3 * block, [7, 1, 3]), (block + 5, [7, 4]), (block - 3, [5])]
    records = [{"timestamp": 0, "input_length": tokens, "output_length": 2, "hash_ids": ids} for tokens, ids in shapes]
    Path("trace.jsonl").write_text("\n".join(map(json.dumps, records)))
    mock = server()
    evenbench.load(mock.url, "mock", trace="trace.jsonl", warmup=0, rounds=2)
    first, again = ({len(words): words for words in map(str.split, mock.prompts[at : at + 4])} for at in (1, 6))
    assert sorted(first) == sorted(tokens for tokens, _ in shapes)
    opening, *others = (first[tokens] for tokens, _ in shapes)
    shared = [sum(opening[:end] == other[:end] for end in (block, 2 * block, 3 * block)) for other in others]
    assert shared == [2, 1, 0]
    assert again[3 * block][:block] != opening[:block], "a later round finds nothing in the cache"


def test_a_traces_lengths_are_those_that_are_reported(server, cli):
    Path("trace.csv").write_text("TIMESTAMP,ContextTokens,GeneratedTokens\n0,100,4\n0,200,8\n0,900,90\n")
    flags = ["--model", "mock", "--trace", "trace.csv", "--requests", 2]
    assert "150 tokens in and 6 out on average" in " ".join(cli("load", server().url, *flags).stdout.split())


SYSTEM = {"role": "system", "content": "Be brief."}
CALL = {"id": "1", "type": "function", "function": {"name": "add", "arguments": "{}"}}
AGENT = [
    *chat("Add"),
    {"role": "assistant", "content": "", "tool_calls": [CALL]},
    {"role": "tool", "content": "4", "tool_call_id": "1"},
]


@pytest.mark.parametrize(
    ("record", "prompt"),
    [
        ({"instruction": "Sum up.", "input": "Rain", "output": "Wet"}, "Sum up.\n\nRain"),
        ({"instruction": "Sum up.", "input": ""}, "Sum up."),
        ({"instruction": "Sum up.", "context": "Rain"}, "Sum up.\n\nRain"),
        ({"instruction": "Double this.", "input": 21}, "Double this.\n\n21"),
        ({"instruction": "Put it in capitals.", "input": "it"}, "Put it in capitals.\n\nit"),
        ({"prompt": "Sum up: Rain", "instruction": "Sum up", "input": "Rain"}, "Sum up: Rain"),
        ({"input": "Rain"}, "Rain"),
        ({"question": "Why?", "system_prompt": "Be brief."}, [SYSTEM, *chat("Why?")]),
        ({"conversations": [{"from": "human", "value": "Why?"}], "system": "Be brief."}, [SYSTEM, *chat("Why?")]),
        (
            {"prompt": "So?", "history": [["Hi", "Yes"]]},
            [*chat("Hi"), {"role": "assistant", "content": "Yes"}, *chat("So?")],
        ),
        ({"prompt": [SYSTEM, *chat("Why?")]}, [SYSTEM, *chat("Why?")]),
        ({"turns": ["Why?", "And then?"]}, "Why?"),
        ({"turns": [{"content": "Why?"}]}, "Why?"),
        ({"messages": [AGENT[0], AGENT[1] | {"content": None}, AGENT[2]]}, AGENT),
    ],
)
def test_no_part_of_a_prompt_is_dropped(record, prompt):
    (request,) = prepared(json.dumps(record))
    assert (request["prompt"], request["max_tokens"]) == (prompt, 128)


def test_a_requests_tools_reach_the_server(server):
    tools = [{"type": "function", "function": {"name": "add"}}]
    Path("calls.jsonl").write_text(json.dumps({"body": {"messages": AGENT, "tools": tools, "max_tokens": 2}}))
    mock = server()
    evenbench.load(mock.url, "mock", prompts="calls.jsonl", requests=1, warmup=0)
    assert (mock.bodies[-1]["tools"], mock.bodies[-1]["messages"][1:]) == (tools, AGENT[1:])


def test_an_answer_counts_however_its_accents_are_encoded():
    Path("questions").write_text(json.dumps({"prompt": "Where?", "answer": "Ko\u0308ln"}))
    (question,) = quality_eval.read_questions(Path("questions"))
    assert question.is_answered_by("In K\xf6ln.") and not question.is_answered_by("In Koln.")
