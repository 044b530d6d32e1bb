"""Servers that take turns under a round's load, and those that must not."""

import json
import shlex
import socket
from itertools import groupby
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from support import PYTHON, ROOT, by_name, run_study, trials_of, values_of

from evenbench.loadgen.figures import Piece, summarise
from evenbench.loadgen.prompts import Prompts
from evenbench.loadgen.protocol import ROW_FIELDS, LoadSpec, WorkerResult
from evenbench.loadgen.target import Address, Target
from evenbench.records.loads import Generator, Listening, Load, Search, Service
from evenbench.records.plan import Contender
from evenbench.records.trials import Trial, Usage
from evenbench.shapes.serving import turns
from evenbench.system import machine
from evenbench.workloads.serving.pieces import next_piece
from evenbench.workloads.serving.settings import MAX_REQUESTS

LOAD = {"name": "llm-serve", "model": "mock", "input_tokens": 30, "output_tokens": 4, "answer_tokens": 2}
LOAD |= {"requests": 12, "concurrency": 2, "warmup": 0}
#: It notes each prompt of a load with its rivals' states, and may die at a request of its second trial.
SERVER = f"""
import json, os, sys, threading
from pathlib import Path
import psutil
sys.path.insert(0, {str(ROOT / "tests")!r})
from chat_server import mock_server

name, port, dies_at = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
notes = Path(sys.argv[4])
is_again = (notes / f"{{name}}.pid").exists()
(notes / f"{{name}}.pid").write_text(str(os.getpid()))

def note(prompt):
    pids = [int(file.read_text()) for file in notes.glob("*.pid") if file.stem != name]
    rivals = [psutil.Process(pid).status() for pid in pids if psutil.pid_exists(pid)]
    if is_again and len(mock.bodies) >= dies_at:
        print("the pump broke", flush=True)
        os._exit(3)
    if is_again:
        with (notes / "requests").open("a") as file:
            file.write(json.dumps([name, prompt, rivals]) + "\\n")

with mock_server(port, knows=note, ttft_s=0.01) as mock:
    threading.Event().wait()
"""


@pytest.fixture
def three_turns(monkeypatch):
    monkeypatch.setattr(turns, "most_turns", lambda load: 3)


def started(name, dies_at=1000, port="$EVENBENCH_PORT"):
    Path("notes").mkdir(exist_ok=True)
    Path("server.py").write_text(SERVER)
    return {"name": name, "command": f"{PYTHON} server.py {name} {port} {dies_at} {shlex.quote(str(Path.cwd()))}/notes"}


def two_rounds(*contenders):
    run = run_study(*contenders, workloads=[LOAD], rounds=2, attach=False)
    return run, *(by_name([trial for trial in trials_of(run.path) if trial["round"] == number]) for number in (0, 1))


def test_servers_take_turns_at_the_same_requests_while_an_endpoint_runs_alone(three_turns, server):
    run, first, second = two_rounds(started("a"), started("b"), {"name": "far", "url": server().url})
    assert run.ok
    assert [trial.get("mode") == "turns" for trial in first.values()] == [False] * 3
    assert {name for name, trial in second.items() if trial.get("mode") == "turns"} == {"a", "b"}
    assert second["far"]["mode_reason"] == "far is an endpoint, which can't be stopped"

    requests = [json.loads(line) for line in Path("notes/requests").read_text().splitlines()]
    assert {status for _, _, rivals in requests for status in rivals} == {psutil.STATUS_STOPPED}
    assert sorted(name for name, _, _ in requests[:2]) == ["a", "b"], "both are up before either is loaded"
    loads = requests[2:]
    for turn in (loads[:8], loads[8:16], loads[16:]):
        by_server = [sorted(prompt for _, prompt, _ in piece) for _, piece in groupby(turn, lambda note: note[0])]
        assert len(by_server) == 2 and by_server[0] == by_server[1]
    assert len({prompt for _, prompt, _ in loads}) == 12

    for name in "ab":
        (load,) = second[name]["service"]["loads"]
        assert (load["ok"], load["output_tokens"], load["most_at_once"]) == (12, 48, 2)
        assert load["seconds"] < second[name]["wall_s"]
        assert second[name]["usage"]["cpu_s"] > 0
        memory = values_of(by_name(run.results)[name])["peak_memory_bytes"]
        assert memory == pytest.approx(first[name]["usage"]["peak_memory_bytes"])
    assert second["a"]["wall_s"] + second["b"]["wall_s"] < second["a"]["spent_s"] + second["b"]["spent_s"]
    assert not psutil.Process().children()


def test_a_server_that_dies_in_turns_fails_alone(three_turns):
    run, _, second = two_rounds(started("a"), started("b"), started("late", dies_at=7), started("early", dies_at=1))
    rows = by_name(run.results)
    assert all(trial["mode"] == "turns" for trial in second.values())
    assert ["the pump broke" in rows[name]["reason"] for name in ("late", "early")] == [True, True]
    assert [(rows[name]["rounds"], values_of(rows[name])["requests_ok"]) for name in "ab"] == [(2, 24), (2, 24)]
    assert not psutil.Process().children()


def test_servers_at_one_address_run_one_after_another(three_turns):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    run, _, second = two_rounds(*(started(name, port=port) | {"url": f"http://127.0.0.1:{port}"} for name in "ab"))
    assert run.ok
    assert sum(f"listens on port {port}" in trial["mode_reason"] for trial in second.values()) == 1


def alone(name, memory=100, gpu=None, ports=None, listeners=1, search=None, generators=1, **changes):
    """Make up a first round's trial of a server that could take turns."""
    counts = {"concurrency": 4, "seconds": 30, "ok": 1200, "most_at_once": 4, "output_tokens": 1, "asked_tokens": 1}
    generator = Generator(processes=generators, cpu_s=0, lag_p50_s=0, lag_p99_s=0)
    load = Load(**counts | changes, figures={"latency_p99_s": 0.0625}, generator=generator)
    service = Service(loads=[load], search=search, listening=Listening(ports=ports or [], processes=listeners))
    usage = Usage(peak_memory_bytes=memory, peak_gpu_memory_bytes=gpu)
    names = {"id": name, "comparison": "", "contender": name, "started": ""}
    return Trial(**names, kind="full", round=0, seed=0, service=service, usage=usage)


@pytest.mark.parametrize(
    ("settings", "found", "words"),
    [
        ({"image": "engine"}, {}, "in a container"),
        ({"nodes": 2}, {}, "on several nodes"),
        ({"device": "cuda"}, {}, "on a GPU"),
        ({}, {"gpu": 1}, "on a GPU"),
        ({}, {"search": Search(percentile=99, resolution=0.1)}, "capacity search"),
        ({}, {"concurrency": None, "rate": 5}, "open loop"),
        ({}, {"listeners": 0}, "outside its command's process tree"),
        ({}, {"listeners": 2}, "several workers"),
        ({}, {"errors": {"stall": 1}}, "failed requests"),
        ({}, {"generators": 2}, "several load generators"),
        ({}, {"seconds": 10}, "too short"),
        ({}, {"ports": [9090]}, "port 9090, as a does"),
        ({}, {"memory": 700}, "does not fit in memory"),
    ],
    ids=str,
)
def test_a_server_that_cannot_take_turns_leaves_them_to_the_others(monkeypatch, settings, found, words):
    monkeypatch.setattr(machine, "available_memory_bytes", lambda: 1000)
    contenders = [Contender(name="x", command="x", **settings), *(Contender(name=name, command=name) for name in "ab")]
    first = {"x": alone("x", **found), "a": alone("a", ports=[9090]), "b": alone("b", seconds=60)}
    plan = turns.plan_turns(SimpleNamespace(turns="auto"), contenders, [first])
    assert (plan.turns, list(plan.reasons)) == (4, ["x"])
    assert words in plan.reasons["x"]


def test_nobody_takes_turns_if_they_are_off_or_nothing_is_known_yet():
    contenders = [Contender(name=name, command=name) for name in "ab"]
    first = {name: alone(name) for name in "ab"}
    for switch, rounds, words in (("off", [first], "switched off"), ("auto", [], "first round")):
        plan = turns.plan_turns(SimpleNamespace(turns=switch), contenders, rounds)
        assert [words in plan.reasons[name] for name in "ab"] == [True, True]


def spec_of(requests, duration_s=None):
    return LoadSpec(Target(Address.parse("localhost"), "mock"), Prompts("", [], 1, 1), requests, 4, duration_s)


def piece_of(start, latencies, was_stopped=False):
    """Make up requests of 10 tokens that ran one after another."""
    rows = np.zeros(len(latencies), list(ROW_FIELDS.items()))
    rows["latency"] = latencies
    rows["ended"] = start + np.cumsum(latencies)
    rows["due"] = rows["ended"] - latencies
    rows["output_tokens"] = 10
    return Piece(rows, [WorkerResult({}, 0, {-7000: 1}, len(latencies), {})], start, was_stopped)


def test_pieces_add_up_to_the_load_that_had_no_pauses():
    whole = summarise(spec_of(6), [piece_of(50, [1, 1, 1, 2, 5, 10])])
    joined = summarise(spec_of(6), [piece_of(100, [1, 1, 1, 2]), piece_of(200, [5]), piece_of(300, [10])])
    assert joined == whole
    assert (joined.seconds, joined.figures["output_tokens_per_s"], joined.figures["latency_p50_s"]) == (20, 3, 1.5)


def test_a_piece_makes_up_for_those_before_it():
    sent = [piece_of(100, [1] * 4)]
    by_count = [next_piece(spec_of(15), sent, share) for share in (2 / 3, 1)]
    assert [(piece.first_request, piece.requests) for piece in by_count] == [(4, 8), (4, 15)]
    by_time = spec_of(MAX_REQUESTS, duration_s=10)
    assert next_piece(by_time, sent, 0.4) is None
    assert (next_piece(by_time, sent, 0.5).duration_s, next_piece(by_time, sent, 0.5).requests) == (1, MAX_REQUESTS)
    assert next_piece(by_time, [piece_of(100, [1], was_stopped=True)], 1) is None
