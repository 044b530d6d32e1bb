"""Loads of embeddings and rerankings, and the check of their outputs between servers."""

import base64
import math
from array import array
from pathlib import Path

import pytest
from support import by_name, run_study, values_of

import evenbench
from evenbench.errors import InputError
from evenbench.loadgen import capacity

SMALL = {"input_tokens": 8, "requests": 6, "warmup": 0}


def compare(mocks, endpoint, **settings):
    workload = {"name": "llm-serve", "model": "mock", "endpoint": endpoint, "texts": 5, **SMALL, **settings}
    contenders = [{"name": name, "url": mock.url, "price": 1} for name, mock in mocks.items()]
    return run_study(*contenders, workloads=[workload], rounds=1)


def changed(key, change, to=None):
    return lambda items: [{"index": item["index"], to or key: change(item[key])} for item in items]


@pytest.mark.parametrize(("endpoint", "key", "texts"), [("embeddings", "input", 1), ("rerank", "documents", 16)])
def test_the_url_names_the_endpoint_and_texts_are_counted_and_priced(server, cli, endpoint, key, texts):
    mock = server(ttft_s=0.02)
    flags = ["--model", "mock", "--requests", 6, "--input-tokens", 8, "--price", 3.6, "--latency-limit", "1m"]
    (row,) = cli.json("load", f"{mock.url}/v1/{endpoint}", *flags, "--out", "run")["results"]
    values = values_of(row)
    sent = [text for body in mock.bodies for text in body[key]]
    assert (len(set(sent)), {len(text.split()) for text in sent}) == (11 * texts, {8})
    assert (row["primary_metric"], values["requests_ok"], values.get("output_tokens_per_s")) == ("texts_per_s", 6, None)
    assert values["texts_per_s"] == pytest.approx(texts * values["good_requests_per_s"])
    assert values["tokens_per_s"] == pytest.approx(8 * values["texts_per_s"])
    assert values["cost_per_million_texts_usd"] == pytest.approx(1000 / values["texts_per_s"])
    assert values["latency_p50_s"] >= 0.02 and not row["notes"] and "replies" not in str(row["warnings"])
    assert "texts a second" in " ".join(cli("report", "run").stdout.split())


def test_embeddings_are_the_same_at_any_length_or_encoding_but_not_from_another_model(server, cli):
    def packed(vector):
        return base64.b64encode(array("f", vector).tobytes()).decode()

    mocks = {
        "first": server(),
        "scaled": server(rewrites=changed("embedding", lambda vector: [round(9 * x, 2) for x in vector])),
        "packed": server(rewrites=lambda items: changed("embedding", packed)(items)[::-1]),
        "other": server(weights="b"),
        "narrow": server(rewrites=changed("embedding", lambda vector: vector[:8])),
        "truncating": server(context=6),
        "empty": server(rewrites=changed("embedding", lambda vector: [])),
    }
    run = compare(mocks, "embeddings")
    rows = by_name(run.results)
    assert "no finite embedding" in rows.pop("empty")["reason"]
    causes = {name: row["check"]["cause"] or row["check"]["status"] for name, row in list(rows.items())[1:]}
    assert causes == {
        "scaled": "same",
        "packed": "same",
        "other": "outputs",
        "narrow": "outputs",
        "truncating": "truncated-prompts",
    }
    by_cost = cli.json("report", run.path, "--rank-by", "cost")["results"]
    assert by_cost[0]["primary_metric"] == "cost_per_million_texts_usd"


def test_scores_are_the_same_as_logits_or_probabilities_in_either_wording(server):
    sigmoid = changed("relevance_score", lambda logit: 1 / (1 + math.exp(-logit)), to="score")
    mocks = {"first": server(), "tei": server(rewrites=sigmoid, refuses=("documents",)), "other": server(weights="b")}
    rows = by_name(compare(mocks, "rerank").results)
    assert [rows[name]["check"]["status"] for name in ("tei", "other")] == ["same", "different"]


def test_a_reply_that_leaves_texts_out_has_failed(server):
    (row,) = evenbench.load(server(rewrites=lambda items: items[:3]).url, "mock", endpoint="rerank", **SMALL).results
    assert "results for 3 of 16 texts" in row["reason"]


def test_a_files_texts_are_embedded_in_batches(server):
    Path("texts.jsonl").write_text('{"text": "red fox"}\n{"text": "blue hen"}\n')
    mock = server()
    evenbench.load(mock.url, "mock", endpoint="embeddings", prompts="texts.jsonl", texts=2, **SMALL)
    assert [text.partition("\n")[2] for text in mock.bodies[-1]["input"]] == ["red fox", "blue hen"]


def test_a_search_finds_an_embedding_servers_capacity(server, monkeypatch):
    monkeypatch.setattr(capacity, "SHORTEST_LOOP_S", 0.1)
    run = compare({"a": server(slots=1, ttft_s=0.04)}, "embeddings", capacity=True, latency_limit="5s", resolution=0.5)
    assert 0 < values_of(run.results[0])["capacity_requests_per_s"] <= 25
    assert "texts per second" in (run.path / "report.html").read_text()


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"endpoint": "embeddings", "ttft_limit": "1s"}, "gives none"),
        ({"endpoint": "rerank", "extra": {"top_n": 3}}, "can't set top_n"),
        ({"texts": 4}, "Set `endpoint`"),
    ],
)
def test_settings_of_the_other_kind_of_endpoint_are_refused(server, settings, words):
    with pytest.raises(InputError, match=words):
        evenbench.load(server().url, "mock", **settings)
