"""Runs evenbench, guidellm and AIPerf as whole processes on the same load, and reads their figures by formula."""

import json
import os
import select
import statistics
import sys
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from evenbench.engine.preparation import prepare_environment
from evenbench.models import hub
from evenbench.records.plan import Contender
from evenbench.system import machine
from evenbench.system.process.tree import ProcessTree
from evenbench.util.progress import Progress

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PEERS = {"guidellm": "guidellm==0.8.1", "aiperf": "aiperf==0.13.0"}


@dataclass
class Load:
    url: str
    model: str
    streams: int
    requests: int
    input_tokens: int
    output_tokens: int
    tokenizer: bool = True
    #: Of each conversation. `requests` counts them all.
    turns: int = 1


@cache
def program(name):
    return prepare_environment(Contender(name=name, packages=[PEERS[name]]), None, Progress()).python.with_name(name)


def evenbench(load, tokenizer, folder):
    command = [sys.executable, "-m", "evenbench", "load", load.url, "--model", load.model, "--out", "run"]
    command += ["--concurrency", load.streams, "--requests", load.requests, "--warmup", 0]
    command += ["--input-tokens", load.input_tokens, "--output-tokens", load.output_tokens]
    command += ["--session-turns", load.turns]
    yield command + ["--tokenizer", tokenizer] * load.tokenizer
    metrics = json.loads((folder / "run/results.json").read_text())["results"][0]["metrics"]
    # Replies that come at once have no time per token.
    yield {name.removesuffix("_p50_s"): metric["value"] for name, metric in metrics.items() if name.endswith("_p50_s")}


def guidellm(load, tokenizer, folder):
    lengths = f"prompt_tokens={load.input_tokens},output_tokens={load.output_tokens}"
    settings = {
        "backend": f"openai_http,target={load.url},model={load.model}",
        "tokenizer": f"hf_auto,model={tokenizer}",
        "profile": f"concurrent,streams={load.streams}",
        "constraint": f"max_requests,count={load.requests}",
        "data": f"synthetic_text,{lengths},turns={load.turns}",
        "output": "json,path=out.json",
    }
    flags = (part for name, value in settings.items() for part in (f"--{name}", f"kind={value}"))
    yield [program("guidellm"), "run", *flags, "--disable-progress"]
    metrics = json.loads((folder / "out.json").read_text())["benchmarks"][0]["metrics"]
    names = {"ttft": "time_to_first_token_ms", "tpot": "inter_token_latency_ms", "latency": "request_latency"}
    yield {ours: metrics[own]["successful"]["median"] / (1000 if "_ms" in own else 1) for ours, own in names.items()}


def aiperf(load, tokenizer, folder):
    command = [program("aiperf"), "profile", "-m", load.model, "--url", load.url, "--tokenizer", tokenizer]
    command += ["--endpoint-type", "chat", "--streaming", "--use-server-token-count", "--artifact-dir", "out"]
    command += ["--concurrency", load.streams, "--request-count", load.requests]
    command += ["--conversation-turn-mean", load.turns, "--conversation-turn-stddev", 0]
    command += ["--isl", load.input_tokens, "--osl", load.output_tokens, "--extra-inputs", "ignore_eos:true"]
    yield [*command, "--extra-inputs", "temperature:0", "--ui", "none", "--no-gpu-telemetry", "--no-server-metrics"]
    metrics = json.loads((folder / "out/profile_export_aiperf.json").read_text())
    names = {"ttft": "time_to_first_token", "tpot": "inter_token_latency", "itl": "inter_chunk_latency"}
    yield {ours: metrics[own]["p50"] / 1000 for ours, own in (names | {"latency": "request_latency"}).items()}


CLIENTS = (evenbench, guidellm, aiperf)


def measure(client, load):
    """Return its medians in seconds, when it was launched, and its whole process tree's CPU time."""
    with tempfile.TemporaryDirectory() as scratch:
        log = Path(scratch, "log")
        tokenizer = hub.tokenizer_file(MODEL, Progress()).parent if load.tokenizer else None
        steps = client(load, tokenizer, Path(scratch))
        command, env = list(map(str, next(steps))), os.environ | {"HF_HUB_DISABLE_TELEMETRY": "1"}
        with ProcessTree(command, env, Path(scratch), log, machine.usable_cores(), None) as tree:
            while not tree.poll():
                select.select([tree], [], [])
        assert not tree.exit.status, log.read_text()[-3000:]
        return next(steps) | {"launched": tree.started, "cpu_s": tree.exit.cpu_s}


def milliseconds(values):
    return f"{1000 * statistics.median(values):.2f} ms ({1000 * min(values):.2f} to {1000 * max(values):.2f})"
