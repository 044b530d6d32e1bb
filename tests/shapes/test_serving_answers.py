"""Whether two servers run the same model: log-probabilities, near ties and tool calls."""

import json
from types import SimpleNamespace

import pytest
from support import by_name, run_study

from evenbench.records.loads import Answer, Service
from evenbench.records.plan import Contender
from evenbench.shapes.serving.check import LOOSE, STRICT, ServerTrials, check_server, compare_answers
from evenbench.shapes.serving.likelihoods import clear_partings

LOAD = {"name": "llm-serve", "model": "mock", "input_tokens": 30, "output_tokens": 8, "requests": 4, "warmup": 0}


def checks_of(mocks, load=None, **keys):
    contenders = [{"name": name, "url": mock.url} | keys.get(name, {}) for name, mock in mocks.items()]
    rows = by_name(run_study(*contenders, workloads=[LOAD | (load or {})]).results)
    return {name: row["check"] for name, row in rows.items()}


@pytest.mark.parametrize("endpoint", ["chat", "completions"])
def test_equal_texts_with_other_probabilities_are_another_model(server, endpoint):
    mocks = {
        "base": server(bias=0),
        "rounded": server(bias=0.003, tokens_per_chunk=3),
        "q8": server(bias=0.05),
        "half": server(bias=0.05),
    }
    checks = checks_of(mocks, {"endpoint": endpoint}, half={"precision": "bf16"})
    assert [checks[name]["status"] for name in ("rounded", "q8", "half")] == ["same", "different", "same"]
    assert "1,920 log-probabilities" in checks["rounded"]["covered"]
    assert (checks["q8"]["cause"], checks["q8"]["error"]) == ("outputs", pytest.approx(0.05, rel=0.1))


def test_the_limit_follows_the_baselines_own_rounding(server):
    mocks = {"base": server(bias=0, jitter=0.03), "twin": server(bias=0, jitter=0.03), "q4": server(bias=0.3)}
    checks = checks_of(mocks)
    assert (checks["twin"]["status"], checks["q4"]["status"]) == ("same", "different")
    assert checks["q4"]["tolerance"] == pytest.approx(3 * 0.03 * 2**0.5, rel=0.2)


def test_servers_whose_logits_show_bfloat16_need_not_declare_it(server):
    mocks = {name: server(bias=bias, logit_step=1 / 16) for name, bias in {"a": 0, "b": 0.05, "q4": 0.4}.items()}
    checks = checks_of(mocks)
    assert (checks["b"]["status"], checks["q4"]["status"]) == ("same", "different")


def test_a_server_that_refuses_them_is_checked_by_its_texts_and_the_row_says_what_that_misses(server):
    checks = checks_of({"base": server(bias=0), "plain": server(refuses=("logprobs",))})
    assert checks["plain"]["status"] == "same"
    assert "24 of 24 greedy answers" in checks["plain"]["covered"]
    assert "plain gives no log-probabilities, so a change as small as 8-bit weights" in checks["plain"]["covered"]


@pytest.mark.parametrize(
    ("leads", "other_text", "partings"),
    [
        ([1, 1, 1], " the red door", 0),
        ([1, 1, 1], " the big door", 1),
        ([1, 0.01, 1], " the big door", 0),
        ([0.01, 1, 1], " there is", 0),  # The tipped token begins as ours does.
        ([1, 1, 1], " the red", 0),
        ([1, 1, 1], " the red d\ufffd", 0),
    ],
)
def test_a_server_without_them_may_part_only_at_a_near_tie(leads, other_text, partings):
    best = [[-0.5, -0.5 - lead] for lead in leads]
    scored = Answer(text=" the red door", output_tokens=3, tokens=[" the", " red", " door"], log_probabilities=best)
    other = Answer(text=other_text, output_tokens=3)
    assert clear_partings(Service(answers=[scored]), Service(answers=[other]), ("fp32", "fp32")) == partings


def answering(text, **keys):
    best = [[-0.5, -1.5]] * 8
    answers = [Answer(text=text, output_tokens=8, tokens=list(text), log_probabilities=best)] * 12
    contender = Contender(name=text, use="llama.cpp", **keys)
    return ServerTrials(text, contender, [SimpleNamespace(service=Service(answers=answers))])


@pytest.mark.parametrize(("model", "limit"), [("org/name", STRICT), ("/models/q4.GGUF", LOOSE)])
def test_a_gguf_file_is_not_taken_to_be_float32(model, limit):
    pair = [answering("abcdefgh", params={"model": model}) for _ in range(2)]
    assert compare_answers(*pair).tolerance == limit


def test_log_probabilities_that_dont_pair_up_are_not_said_to_be_missing():
    baseline, server = answering("abcdefgh"), answering("abcdefgh")
    server.first.answers = [answer.model_copy(update={"tokens": list("Abcdefgh")}) for answer in server.first.answers]
    assert "too few log-probabilities pair up" in compare_answers(baseline, server).covered


@pytest.mark.parametrize(
    ("lengths", "made", "replies", "status"),
    [
        ("free", 0.65, 30, "same"),
        ("free", 0.65, 3000, "different"),
        ("free", 0.3, 30, "different"),
        ("ignore_eos", 0.7, 30, "different"),
    ],
)
def test_servers_that_stop_by_themselves_may_differ_in_length_only_by_chance(lengths, made, replies, status):
    pair = [answering("abcdefgh"), answering("abcdefgh")]
    for server, share in zip(pair, (0.75, made), strict=True):
        counts = {
            "ok": replies,
            "requests": replies,
            "asked_tokens": 100 * replies,
            "output_tokens": share * 100 * replies,
        }
        load = SimpleNamespace(**counts, failed=0, estimated=0, short_prompts=0, long_outputs=0)
        kept = {"answers": server.first.answers, "repeats": [], "tool_answers": [], "longest_prompt_tokens": None}
        server.trials[0] = SimpleNamespace(
            service=SimpleNamespace(**kept, headline=load, dialect={"lengths": lengths}), work={}
        )
    assert check_server(SimpleNamespace(work_keys=[]), *pair, None).status == status


def test_tool_calls_are_compared_by_their_meaning_where_the_load_offers_tools(server):
    mocks = {
        "base": server(calls=lambda prompt: json.dumps({"query": prompt, "top": 1})),
        "spaced": server(calls=lambda prompt: json.dumps({"top": 1, "query": prompt}, indent=2)),
        "tipped": server(calls=lambda prompt: json.dumps({"query": prompt.replace("bees", "bee"), "top": 1})),
        "unparsed": server(),
    }
    checks = checks_of(mocks, {"session_turns": 2, "tool_turns": 1})
    assert "8 of 8 tool calls equal" in checks["spaced"]["covered"]
    assert (checks["tipped"]["status"], checks["unparsed"]["cause"]) == ("same", "tool-calls")
    assert checks_of(mocks)["unparsed"]["status"] == "same"
