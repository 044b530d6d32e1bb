"""llama.cpp under evenbench, against the `llama-bench` of a build that you made for this very CPU."""

import json
import os
import socket
import subprocess
import tempfile
import time
from collections import defaultdict
from contextlib import contextmanager
from functools import cache
from statistics import fmean
from urllib.request import urlopen

from common import options, ratio, run
from load_clients import MODEL

from evenbench.engine.conditions import other_kinds
from evenbench.engine.preparation import prepare_environment
from evenbench.envs.catalog import definitions
from evenbench.loadgen.target import Address, Target
from evenbench.loadgen.untimed import get
from evenbench.models import hub
from evenbench.records.plan import Contender
from evenbench.system import machine
from evenbench.util.progress import Progress

PROMPT_TOKENS = 256
REPLY_TOKENS = 64
REPEATS = 3


@cache
def llama_variables():
    environment = prepare_environment(Contender(name="llama.cpp", use="llama.cpp"), "serving", Progress())
    return os.environ | other_kinds(environment, f"{environment.python.parent}{os.pathsep}{os.environ['PATH']}")


def gguf_file(folder, quantization=None):
    source, target = str(hub.weights(MODEL, Progress()).path), f"{folder}/{quantization or 'F16'}.gguf"
    request = {"source": source, "target": target, "precision": "fp16", "quantization": quantization}
    converter = definitions()["llama.cpp"].folder / "convert.py"
    subprocess.run(["python", converter, json.dumps(request)], env=llama_variables(), check=True)
    return target


@contextmanager
def llama_server(program, weights, threads, log=subprocess.DEVNULL):
    """With one slot and no prompt cache, so that every request meets the same server."""
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        port = unused.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    command = [program, "-m", weights, "-a", "smol", "--port", str(port), "-t", str(threads)]
    command += ["-np", "1", "-c", "512", "--offline", "--no-cache-prompt"]
    with subprocess.Popen(command, stdout=log, stderr=log, env=llama_variables()) as server:
        try:
            while get(Target(Address.parse(url), "smol"), "/health")[0] != 200 and server.poll() is None:
                time.sleep(0.1)
            yield url
        finally:
            server.kill()


def by_its_own_clock(program, weights):
    """Without evenbench, and with no stream for a client to read meanwhile."""
    request = {"prompt": [*range(1000, 1000 + PROMPT_TOKENS)], "n_predict": REPLY_TOKENS}
    body = json.dumps(request | {"temperature": 0, "ignore_eos": True}).encode()
    with llama_server(program, weights, len(machine.usable_cores())) as url:
        timings = [json.load(urlopen(f"{url}/completion", body))["timings"] for _ in range(1 + REPEATS)][1:]
    prompt_ms, reply_ms = (fmean(each[name] for each in timings) for name in ("prompt_ms", "predicted_ms"))
    return {"prompt": 1000 * PROMPT_TOKENS / prompt_ms, "reply": 1000 * (REPLY_TOKENS - 1) / reply_ms}


def served(weights):
    """Return the tokens a second of reading a prompt and of writing a reply, as a client sees them."""
    load = {"name": "llm-serve", "model": MODEL, "weights": weights, "endpoint": "completions", "concurrency": 1}
    load |= {"input_tokens": PROMPT_TOKENS, "output_tokens": REPLY_TOKENS, "requests": REPEATS}
    (row,) = run({"workloads": [load], "contenders": ["llama.cpp"]}, rounds=1).results
    ttft_s, tpot_s = (row["metrics"][f"{name}_mean_s"]["value"] for name in ("ttft", "tpot"))
    return {"prompt": PROMPT_TOKENS / ttft_s, "reply": 1 / tpot_s}


def benched(program, weights):
    def rate(*flags):
        command = [program, "-m", weights, "-t", len(machine.usable_cores()), "-r", REPEATS, "-o", "json", *flags]
        return json.loads(subprocess.run(list(map(str, command)), capture_output=True, check=True).stdout)[0]["avg_ts"]

    return {
        "prompt": rate("-p", PROMPT_TOKENS, "-n", 0),
        "reply": rate("-p", 0, "-n", REPLY_TOKENS, "-d", PROMPT_TOKENS),
    }


def compare(native, weights, rounds):
    """The same build's own llama-bench tells what is the build's doing, and what the server's."""
    ours = subprocess.check_output(["sh", "-c", "command -v llama-bench"], env=llama_variables(), text=True).strip()
    ways = {
        "native llama-bench": lambda: benched(native, weights),
        "our build's llama-bench": lambda: benched(ours, weights),
        "native llama-server": lambda: by_its_own_clock(os.path.join(os.path.dirname(native), "llama-server"), weights),
        "served under evenbench": lambda: served(weights),
    }
    rates = defaultdict(list)
    for name in list(ways) * rounds:
        rates[name].append(ways[name]())
    for name, found in rates.items():
        for part in ("prompt", "reply"):
            values, peers = ([each[part] for each in of] for of in (found, rates["native llama-bench"]))
            print(f"  {name}, {part}: {sum(values) / rounds:.0f} tokens/s, {ratio(values, peers)} of the native")


if __name__ == "__main__":
    chosen = options(__doc__, native="llama-bench", rounds=8, types=["F16", "Q4_0"])
    with tempfile.TemporaryDirectory() as scratch:
        for kind in chosen.types:
            print(kind)
            compare(chosen.native, gguf_file(scratch, None if kind == "F16" else kind), chosen.rounds)
