"""Whatever is done to a sound input, its reader gives a usable result or an error of our own."""

import gzip
import io
import json
import random
import re
import socket
import tempfile
import zipfile
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import pytest

from evenbench.embeddings.questions import read_analogies, read_pairs
from evenbench.embeddings.vectors import read_vectors
from evenbench.engine.channel import Channel
from evenbench.engine.failures import TrialError
from evenbench.errors import InputError
from evenbench.loadgen.reply import FAILURE_KINDS, Reply
from evenbench.logparse.figures import training_record
from evenbench.logparse.reading import read_job
from evenbench.records.plan import Plan
from evenbench.records.trials import Trial
from evenbench.study.plan import make_plan
from evenbench.study.request import Request, document_for
from evenbench.util.progress import Progress
from evenbench.workloads.serving import prompt_files, quality_eval, traces

# NumPy's warnings would reach the user, and stand for a figure that is no number.
pytestmark = [pytest.mark.usefixtures("home"), pytest.mark.filterwarnings("error")]
NUMBERS = [b"0", b"-1", b"1", b"0.5", b"1e-99", b"1e99", b"1e308", b"-1e308", b"1e999", b"9" * 20, b"9" * 400]
NUMBERS += [b"9" * 5000, b"NaN", b"Infinity", b".nan", b"1,500", "²".encode(), "٣".encode()]
VALUES = [b"null", b"true", b'""', b'" "', b'"x"', b"[]", b"{}", b"[1, 2]", b'{"a": 1}', b"[[]]", b"[null]", b"{1: 2}"]
VALUES += [b'"\\ud800"', b'"\\u0000"', b"x" * 300, b"*a", b"&a", b"!!int x", b"!!float", b'"~nobody-at-all/x"']
VALUES += [b"[" * depth + b"]" * depth for depth in (198, 2000)]
MARKS = [b"", b"\n", b"\r", b"\0", b"\xff", b"\xc3", b"\x1b[", *(bytes([mark]) for mark in b" \t\"'\\,;:#{}[]-.?|")]
NUMBER = re.compile(rb"\d+(\.\d+)?")
VALUE = re.compile(rb'"[^"\n]*"|[\w.-]+')
COLLECTION = re.compile(rb"\[[^\[\]]*\]|\{[^{}]*\}")


def mutated(data, dice):
    for _ in range(dice.choice([1, 1, 2, 4])):
        start = dice.randrange(len(data) + 1)
        pattern, choices = dice.choice([(NUMBER, NUMBERS), (VALUE, NUMBERS + VALUES), (COLLECTION, VALUES)])
        spans, lines = [match.span() for match in pattern.finditer(data)], data.splitlines(keepends=True) or [b""]
        match dice.randrange(10):
            case 0:
                data = data[:start]
            case 1:
                line = dice.randrange(len(lines))
                data = b"".join([*lines[:line], *dice.choices(lines, k=dice.randrange(3)), *lines[line + 1 :]])
            case 2:
                data = data[:start] + dice.randbytes(1) + data[start + 1 :]
            case way if way == 3 or not spans:
                data = data[:start] + dice.choice(MARKS) + data[start + dice.randrange(9) :]
            case _:
                start, end = dice.choice(spans)
                data = data[:start] + dice.choice(choices) + data[end:]
    return data


def zipped(text):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo("inside"), text, zipfile.ZIP_DEFLATED)
    return packed.getvalue()


def steps(line):
    return "".join(line.replace("@", str(step)) + "\n" for step in range(1, 9))


def check_storable(record):
    assert type(record).model_validate_json(record.model_dump_json()) == record


def trial_with(**fields):
    return Trial(id="a", comparison="a", contender="a", kind="full", round=0, seed=0, started="", **fields)


STUDIES = [
    "name: mine\nrounds: 2\nbudget: 5m\nmargin: 3%\nprice: 0.26\nmemory_limit: 2GB\nparams: {lr: [0.1, 0.2]}\n"
    "contenders:\n- &a {name: a, command: sleep 1, env: {A: 1}, threads: 1, files: [prompts.jsonl]}\n"
    "- {<<: *a, name: b, packages: [six], params: {x: {sweep: [1, 2]}}}\nexpect: [wall_s <= 3]\n",
    "workloads:\n- {name: mnist-mlp, epochs: 1, batch_size: [100, 1000], lr: 0.1}\n"
    "contenders: [torch, {name: half, use: jax, precision: bf16, params: {epochs: 2}}]\n",
    "workloads: [{name: llm-serve, model: m, tokenizer: none, rate: 2, duration: 5s, prompts: prompts.jsonl}]\n"
    "contenders: [{name: a, url: 'http://127.0.0.1:1/v1'}]\n",
    "workloads: [{name: word2vec, corpus: prompts.jsonl, tokens: 10M, lr: 0.1, similarity: [pairs.csv]}]\n"
    "contenders: [gensim]\nsites:\n- {name: here, price: 1}\n- {name: hpc, kind: slurm, nodes: 2, gpus: 8}\n",
]


def study(path):
    plan = make_plan(document_for(Request(path)))
    assert Plan.model_validate_json(plan.model_dump_json()).comparisons


MESSAGES = [
    '{"v": 1, "event": "begin", "rank": 0, "ranks": 2, "pid": 7, "total": 9, "facts": {"device": "cpu", "a": [1]}}\n'
    '{"v": 1, "event": "pause", "step": 4, "steps": 4, "seconds": 0.5}\n',
    '{"v": 1, "event": "done", "rows": [{"step": 1, "samples": 8, "sums": [[2, 3]], "settings": {"mode": "train"}}]}\n',
    '{"v": 1, "event": "report", "figures": {"loss": 0.5}}\n{"v": 1, "event": "describe", "facts": {"a": 1}}\n'
    '{"v": 1, "event": "mark", "name": "save", "step": 3, "size_bytes": 100, "at": 1.5}\n',
]


def protocol(path):
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as folder,  # A socket's path must be short.
        closing(Channel(Path(folder, "socket"))) as channel,
        socket.socket(socket.AF_UNIX) as script,
    ):
        script.connect(f"{folder}/socket")
        script.sendall(path.read_bytes())
        for message in channel.receive():
            counts = (
                message.step,
                message.steps,
                message.total,
                message.size_bytes,
                *(row.samples for row in message.rows),
            )
            assert all(0 <= float(count or 0) < 1e19 for count in counts)
            trial = trial_with(facts=message.facts)
            assert Trial.model_validate_json(trial.model_dump_json()).facts.keys() == message.facts.keys()


TEXT_VECTORS = "king 0.5 1 -2\nqueen 1.5 0 3\nKöln 1e-3 2 2\n"
VECTORS = [TEXT_VECTORS, f"3 3\n{TEXT_VECTORS}", TEXT_VECTORS.encode("utf-16"), zipped(TEXT_VECTORS)]
VECTORS += [b"2 3\n" + b"".join(word + np.array([1, -2, 0.5], "<f4").tobytes() for word in (b"king ", b"\nqueen "))]


def vectors(path):
    read = read_vectors(path)
    assert len(read.words) == len(set(read.words)) == len(read.units) > 0
    assert all(length == 0 or abs(length - 1) < 1e-3 for length in np.linalg.norm(read.units, axis=1))


ANALOGIES = [": capitals\nAthens Greece Oslo Norway\n# plurals\n: gram1\ncat cats dog dogs\n"]
PAIRS = [
    'Word 1,Word 2,Mean\ntiger,cat,7.35\n"a, b",c,1\n',
    "1\tbook\tpaper\t7,5\n2\tking\tqueen\t8\n".encode("utf-16"),
]


def analogies(path):
    assert {len(question) for section in read_analogies(path).sections.values() for question in section} == {4}


def pairs(path):
    assert all(first and second and np.isfinite(score) for first, second, score in read_pairs(path).pairs)


MLLOG = ':::MLLOG {{"time_ms": {}, "key": "{}", "value": {}, "metadata": {{"step": {}}}}}\n'.format
LOGS = [
    "global_batch_size ... 8\nseq_length ... 64\nnum_layers ... 2\nhidden_size ... 64\nnum_attention_heads ... 4\n"
    "vocab_size ... 100\nusing world size: 2\nbf16 ... True\nGPU 0: NVIDIA H100\n"
    + steps(
        "[2026-01-01 00:00:0@] iteration @/ 9 | time per iteration (ms): 1000.0 | global batch size: 8 | lm loss: 2 |"
    )
    + "[2026-01-01 00:00:09] saving checkpoint at iteration 8\nsave-checkpoint ...: (1.0, 2.0)\n",
    steps('DLLL {"timestamp": "10@.5", "step": @, "data": {"train_loss": 2, "train_step_timing in s": 1.0}}'),
    steps("completed step: @, seconds: 1.5, TFLOP/s/device: 100, Tokens/s/device: 640, loss: 2"),
    "parallelism: pp=1, dp_replicate=1, dp_shard=2, cp=1, tp=1\nglobal batch size 8\n"
    + steps("2026-01-01 00:00:0@,5 step: @ loss: 2.5 tps: 1,000 tflops: 80 mfu: 30%"),
    steps("\r 10%| | @/8 [00:0@<00:09]{'loss': 2.@}") + "{'eval_loss': 1, 'eval_runtime': 2}\n{'train_runtime': 9}\n",
    '{"log_history": [{"loss": 2.5, "step": 10}, {"eval_runtime": 1, "step": 10}, {"train_runtime": 60, "step": 20}]}',
    steps("iter @: loss 2.5, time 150.00ms, mfu 30.00%\nstep @: train loss 2.5, val loss 2.6").replace("val", "x", 6),
    steps("step:@/8 train_loss:2.5 train_time:@50ms step_avg:100.00ms"),
    "epoch,step,loss,val_loss,elapsed_s\n" + steps("0,@,2.5,,@.5") + "0,8,,2.6,9.5\n",
    steps('{"_step": @, "_runtime": @.5, "_timestamp": 180000000@.5, "loss": 2.5}'),
    steps('{"step": @, "time": "2026-01-01T00:00:0@Z", "step_time_ms": 900}'),
    (Path(__file__).parents[1] / "logparse/samples/events/events.out.tfevents.a").read_bytes(),
    MLLOG(0, "global_batch_size", 8, 0)
    + MLLOG(0, "run_start", 0, 0)
    + MLLOG(1000, "block_start", 0, 0)
    + MLLOG(5000, "block_stop", 0, 4)
    + MLLOG(6000, "eval_accuracy", 0.5, 4)
    + MLLOG(7000, "run_stop", 0, 4),
    '{"completed": 9, "num_prompts": 10, "duration": 3, "output_throughput": 30, "total_input_tokens": 90, '
    '"total_output_tokens": 90, "request_rate": 4, "model_id": "m", "median_ttft_ms": 12.5}\n' * 2,
]


def log(path):
    content = read_job([path], Progress())
    for result in content.results:
        json.dumps(result.params, allow_nan=False, ensure_ascii=False).encode()
        assert all(0 <= figure < np.inf for figure in result.figures.values())
    if content.log.framework:
        facts, record = training_record(content, "log", {}, None)
        check_storable(trial_with(imported=record, facts=facts))
        assert (record.reported | record.derived)["step_s"] > 0


STREAMS = [
    'data: {"choices": [{"delta": {"role": "assistant", "content": "Grüße"}}]}\r\n\r\n: ping\n\n'
    'data: {"choices": [{"delta": {"tool_calls": [{"function": {"name": "f"}}]}, "finish_reason": "length"}]}\n\n'
    'data: {"choices": [], "usage": {"prompt_tokens": 5, "completion_tokens": 2}}\n\ndata: [DONE]\n\n',
    '{"choices": [{"message": {"content": [{"text": "a"}]}, "finish_reason": "stop"}], "usage": {"prompt_tokens": 5}}',
    'data: {"choices": [{"text": "a"}]}\n\nevent: error\ndata: {"error": {"message": "no room"}}\n\n',
]


def stream(path):
    data, outcomes = path.read_bytes(), set()
    for size in (7, 2**20):
        reply = Reply()
        for start in range(0, len(data), size):
            reply.feed(data[start : start + size], start)
        reply.close(len(data), is_complete=True)
        assert reply.failure in FAILURE_KINDS and bool(reply.message.encode()) == bool(reply.failure)
        outcomes.add((reply.failure, reply.chunks, *reply.texts))
    assert len(outcomes) == 1, "how the network cuts it up must not matter"


CHAT = '{"body": {"messages": [{"role": "system", "content": "a"}, {"role": "user", "content": [{"text": "b"}]}]}}\n'
PROMPTS = ['{"prompt": "Hello", "max_tokens": 12}\n' + CHAT, gzip.compress(CHAT.encode(), mtime=0), zipped(CHAT)]
PROMPTS += ['[{"conversations": [{"from": "human", "value": "a"}, {"from": "gpt", "value": "b"}]}, "Hello"]']


def prompts(path):
    prepared = prompt_files.prepared(path, None, 100, None, Progress())
    requests = list(map(json.loads, Path(prepared.file).read_bytes().splitlines()))
    assert requests and all(request["prompt"] and request["max_tokens"] > 0 for request in requests)


TRACES = [
    "0\n0.5\n2\n",
    'Timestamp,input_tokens,output_tokens\n2024-05-10 00:00:00,10,"5"\n2024-05-10T00:00:02Z,20,7\n',
    '{"timestamp": 0, "input_length": 9, "output_length": 5}\n{"timestamp_ms": 500}\n',
    '{"timestamp": 0, "input_length": 600, "hash_ids": [0, 1]}\n{"timestamp": 500, "hash_ids": [0]}\n',
]


def trace(path):
    schedule = traces.read(path).schedule
    assert schedule[0, 0] == 0 and np.isfinite(schedule).all() and (np.diff(schedule[:, 0]) >= 0).all()
    assert (schedule[:, 1:] % 1 == 0).all()


QUESTIONS = ['{"prompt": "What is 2 + 2?", "answer": 4}\n{"question": "Where?", "answers": ["Köln", "Cologne"]}\n']


def questions(path):
    for question in quality_eval.read_questions(path):
        assert question.prompt.strip().encode() and not question.is_answered_by("None, [] or {}")


#: Each reader with its sound inputs, and how often each of those is damaged.
READERS = {
    study: (STUDIES, 20),
    protocol: (MESSAGES, 150),
    vectors: (VECTORS, 80),
    analogies: (ANALOGIES, 100),
    pairs: (PAIRS, 80),
    log: (LOGS, 40),
    stream: (STREAMS, 200),
    prompts: (PROMPTS, 40),
    trace: (TRACES, 100),
    questions: (QUESTIONS, 200),
}


@pytest.mark.parametrize("effort", [1, pytest.param(20, marks=pytest.mark.slow)])
@pytest.mark.parametrize("read", READERS)
def test_damaged_input_gives_a_result_or_our_own_error(read, effort, tmp_path):
    Path("prompts.jsonl").write_text(PROMPTS[0])
    Path("pairs.csv").write_text(PAIRS[0])
    dice, (samples, tries) = random.Random(effort), READERS[read]
    for index, sample in enumerate(samples):
        sound = sample.encode() if isinstance(sample, str) else sample
        (path := tmp_path / f"{index}").write_bytes(sound)
        read(path)
        for number in range(tries * effort):
            (path := tmp_path / f"{index}-{number}").write_bytes(mutated(sound, dice))
            with suppress(InputError, TrialError):
                read(path)
            path.unlink()  # One that fails stays, to be looked at.


def test_a_study_in_json_keeps_its_emoji():
    Path("study.json").write_text(json.dumps({"contenders": [{"name": "🐢", "command": "true"}]}))
    assert make_plan(document_for(Request("study.json"))).comparisons[0].contenders[0].name == "🐢"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("name: !!float", "not valid YAML"),
        ('name: "C:\\0"', "NUL"),
        ("contenders: [&a torch, &a jax]", "needs a workload"),
        ("{contenders: [gensim], workloads: [{name: word2vec, corpus: ~no-such-user/a}]}", "does not exist"),
    ],
)
def test_rare_damage_to_a_study_is_explained(text, words):
    Path("study.yaml").write_text(text)
    with pytest.raises(InputError, match=words):
        study("study.yaml")
