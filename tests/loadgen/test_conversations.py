"""Conversations whose history grows: what is sent and when, and the figures of each turn."""

import json
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

import pytest
from support import run_study, trials_of, values_of

import evenbench
from evenbench.errors import InputError
from evenbench.records.migrations import LATER_SETTINGS

SMALL = {"input_tokens": 8, "output_tokens": 4, "session_turns": 3, "requests": 12, "warmup": 0}


def load(mock, **settings):
    run = evenbench.load(mock.url, "mock", **SMALL | settings)
    return run, trials_of(run.path)[0]["service"]["loads"][0]


def conversations(mock):
    """Return each conversation's messages and times of arrival, turn by turn."""
    found = defaultdict(list)
    for body, at in list(zip(mock.bodies, mock.arrivals, strict=True))[1:]:
        opening = next(turn["content"] for turn in body["messages"] if turn["role"] == "user")
        found[opening].append((body["messages"], at))
    return list(found.values())


@pytest.mark.parametrize("kind", [{"concurrency": 2}, {"rate": 60}, {"concurrency": 4, "processes": 2}], ids=str)
def test_each_turn_follows_its_reply_after_a_pause_with_the_history_so_far(server, kind):
    mock = server(ttft_s=0.02)
    _, measured = load(mock, think_time="100ms", system_tokens=20, **kind)
    sent = conversations(mock)
    assert [[len(messages) for messages, _ in turns] for turns in sent] == [[2, 4, 6]] * 4
    for (before, then), (after, now) in (pair for turns in sent for pair in pairwise(turns)):
        assert after[:-2] == before and now - then > 0.065
        assert [(turn["role"], len(turn["content"].split())) for turn in after[-2:]] == [("assistant", 4), ("user", 8)]
    (system,) = {turns[0][0][0]["content"] for turns in sent}
    assert (len(system.split()), measured["short_prompts"], measured["ok"]) == (20, 0, 12)


def test_the_report_has_ttft_and_the_cached_share_by_turn(server, cli):
    run, measured = load(server(caches=True, ttft_s=0.02))
    figures = [turn["figures"] for turn in measured["by_turn"]]
    assert [(turn["prompt_tokens"], turn["cached_fraction"]) for turn in figures] == [(8, 0), (20, 0.4), (32, 0.625)]
    assert all(turn["ttft_p50_s"] >= 0.02 for turn in figures)
    assert values_of(run.results[0])["cached_fraction"] == pytest.approx(28 / 60)
    report = " ".join(cli("report", run.path).stdout.split())
    assert "2 4 20 40%" in report and "in conversations of 3 turns" in report and "its cache" not in report


def test_an_agents_history_has_calls_and_their_results(server):
    mock = server()
    load(mock, session_turns=5, tool_turns=2, requests=5)
    last = mock.bodies[-1]
    assert [turn["role"] for turn in last["messages"][::2]] == ["user", "user", "tool", "user", "tool"]
    (call,) = last["messages"][-2]["tool_calls"]
    assert call["id"] == last["messages"][-1]["tool_call_id"]
    assert list(json.loads(call["function"]["arguments"])) == ["query"]
    assert {body["tools"][0]["function"]["name"] for body in mock.bodies} == {call["function"]["name"]}


def test_engines_get_the_same_histories_whatever_they_answer_or_fail(server):
    mocks = server(), server(weights="b", fault=500, when=lambda number: number == 3)
    contenders = [{"name": str(index), "url": mock.url, "check": "none"} for index, mock in enumerate(mocks)]
    run = run_study(*contenders, workloads=[{"name": "llm-serve", "model": "mock", **SMALL}], rounds=1)
    assert sorted(mocks[0].prompts) == sorted(mocks[1].prompts)
    assert [values_of(row)["requests_ok"] for row in run.results] == [12, 11]


def test_a_duration_cuts_a_pause_short(server):
    _, measured = load(server(), requests=None, duration="500ms", think_time="10m", concurrency=2)
    assert [(turn["number"], turn["ok"]) for turn in measured["by_turn"]] == [(1, 2)]


def test_a_files_conversations_are_replayed_with_their_own_replies(server):
    said = [{"from": role, "value": text} for role, text in zip(["human", "gpt"] * 3, "abcdef", strict=True)]
    records = [{"conversations": said}, {"conversations": said[:2]}, {"turns": ["Why?", "And then?"]}]
    Path("talks.json").write_text(json.dumps(records))
    mock = server()
    run, _ = load(mock, prompts="talks.json", session_turns=2, requests=4, concurrency=1, input_tokens=100)
    shared, bench = conversations(mock)
    assert [turn["content"][-1] for turn in shared[1][0]] == ["a", "b", "c"]
    assert [len(turn["content"].split()) for turn in bench[1][0][1:]] == [4, 2]
    assert "1 record of fewer than 2 turns" in str(run.analysis.results.comparisons[0].warnings)
    with pytest.raises(InputError, match="no conversation of 4 turns"):
        load(mock, prompts="talks.json", session_turns=4, input_tokens=100)


def test_a_run_from_before_conversations_is_reproduced_as_the_same_work(server):
    def without_them(value):
        if isinstance(value, dict):
            return {key: without_them(item) for key, item in value.items() if key not in later}
        return [without_them(item) for item in value if item not in later] if isinstance(value, list) else value

    later = tuple(LATER_SETTINGS["llm-serve"])
    old = evenbench.load(server().url, "mock", requests=4, output_tokens=2, out="old").path
    for path in Path(old).rglob("*.json*"):
        records = path.read_text().splitlines() if path.suffix == ".jsonl" else [path.read_text()]
        path.write_text("".join(json.dumps(without_them(json.loads(record))) + "\n" for record in records))
    assert not any("session_turns" in path.read_text() for path in Path(old).rglob("*.json*"))
    new = evenbench.reproduce(old, yes=True)
    assert values_of(new.run.results[0])["requests_ok"] == 4
    assert new.verdicts, "the two are compared"


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"session_turns": 1, "think_time": "1s"}, "is for conversations"),
        ({"tool_turns": 3}, "2 at most"),
        ({"tool_turns": 1, "endpoint": "completions"}, "needs the endpoint"),
        ({"capacity": True, "ttft_limit": "1s"}, "single requests"),
        ({"requests": 2}, "needs 3"),
        ({"input_tokens": 10**6}, "over the limit"),
    ],
)
def test_settings_that_make_no_conversation_are_refused(server, settings, words):
    with pytest.raises(InputError, match=words):
        load(server(), **settings)
