"""llama.cpp under evenbench, against the `llama-bench` of a build that you made for this very CPU."""

import json
import os
import subprocess
import tempfile
from collections import defaultdict
from functools import cache

from common import options, ratio, run
from load_clients import MODEL

from evenbench.engine.conditions import other_kinds
from evenbench.engine.preparation import prepare_environment
from evenbench.envs.catalog import definitions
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
