"""`evenbench load` beside guidellm and AIPerf: CPU time per token, timing errors, and agreement on a real server."""

import json
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from urllib.request import urlopen

from common import HERE, options, ratio, run
from llama_bench import gguf_file, llama_server
from load_clients import CLIENTS, Load, evenbench, measure, milliseconds


@contextmanager
def mock(*delays):
    command = [sys.executable, HERE / "programs/mock_server.py", "0", *map(str, delays)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield f"http://127.0.0.1:{server.stdout.readline().strip()}"
        finally:
            server.kill()


def on_mock(client, load):
    """Return what the client says, and what the mock really did."""
    figures = measure(client, load)
    with urlopen(f"{load.url}/stats") as reply:
        return figures, json.load(reply)


def cpu(rounds, streams, requests, *delays, turns=1):
    """A long load less a short one, so that no start-up counts."""
    rates = defaultdict(list)
    with mock(*delays) as url:
        for client in CLIENTS * rounds:
            count = requests * (10 if client is evenbench and not delays else 1)
            loads = (Load(url, "mock", streams, streams * turns + more, 32, 256, turns=turns) for more in (0, count))
            (short, few), (long, many) = (on_mock(client, load) for load in loads)
            rates[client].append((many["tokens"] - few["tokens"]) / (long["cpu_s"] - short["cpu_s"]))
    for client, values in rates.items():
        print(f"  {client.__name__}: {', '.join(f'{value:,.0f}' for value in values)} tokens per CPU-second")
    ratios = [own / max(peers) for own, *peers in zip(*rates.values(), strict=True)]
    print(f"  against the better peer of each round: {', '.join(f'{one:.1f}' for one in ratios)} times")


def accuracy(rounds, ttft_s, gap_s):
    errors = defaultdict(list)
    with mock(ttft_s, gap_s) as url:
        for client in CLIENTS * rounds:
            said, done = on_mock(client, Load(url, "mock", 256, 1536, 32, 32))
            errors[client.__name__, "TTFT"].append(said["ttft"] - done["ttft_s"])
            errors[client.__name__, "ITL"].append(said.get("itl", said["tpot"]) - done["itl_s"])
    for (name, figure), values in errors.items():
        print(f"  {name}, {figure}: {milliseconds(values)}")


def footprint():
    with mock() as url:
        small = Load(url, "mock", 1, 1, 32, 8, tokenizer=False)
        waits = [(done["first_arrivals"], said) for said, done in (on_mock(evenbench, small) for _ in range(10))]
        for index, name in enumerate(("first request", "first timed request")):
            print(f"  command to {name}: {milliseconds([at[index] - said['launched'] for at, said in waits])}")
        flags = "--concurrency 64 --requests 1000000 --input-tokens 32 --output-tokens 8"
        command = f"cd $(mktemp -d) && {sys.executable} -m evenbench load {url} --model mock {flags} && rm -r $PWD"
        (row,) = run({"contenders": [{"command": command}]}, rounds=1).results
        peak, wall = (row["metrics"][name]["value"] for name in ("peak_memory_bytes", "wall_s"))
        print(f"  1,000,000 requests: {peak / 1e6:.0f} MB for all its processes, in {wall:.0f} s")


def servers_own(log, requests):
    """Return the medians that it logged for its last requests. Its first token comes with the prompt."""
    timings = re.findall(r"(prompt)? eval time = +([\d.]+) ms / +(\d+)", log)
    prompts = [(float(ms) / 1000, int(tokens)) for is_prompt, ms, tokens in timings if is_prompt][-requests:]
    paces = [float(ms) / 1000 / max(1, int(tokens) - 1) for is_prompt, ms, tokens in timings if not is_prompt]
    ttft_s, prompt_tokens = map(median, zip(*prompts, strict=True))
    return {"ttft": ttft_s, "tpot": median(paces[-requests:]), "prompt_tokens": prompt_tokens}


def agreement(rounds, requests=10):
    """The server's speed drifts from one client to the next, so each is also held against the server's own clock."""
    said, logged = defaultdict(list), defaultdict(list)
    with (
        tempfile.TemporaryDirectory() as folder,
        open(f"{folder}/log", "w") as log,
        llama_server("llama-server", gguf_file(folder), 1, log) as url,
    ):
        for client in CLIENTS * rounds:
            said[client].append(measure(client, Load(url, "smol", 1, requests, 64, 24)))
            logged[client].append(servers_own(Path(log.name).read_text(), requests))
    for client in CLIENTS:
        print(f"  {client.__name__}: prompts of {median(each['prompt_tokens'] for each in logged[client])} tokens")
        for name in ("ttft", "tpot"):
            values, ours, true = ([each[name] for each in of] for of in (said[client], said[evenbench], logged[client]))
            print(f"    {name}: {milliseconds(values)}; ÷ evenbench {ratio(values, ours)}", end="")
            print(f"; ÷ the server's own {ratio(values, true)}")


if __name__ == "__main__":
    chosen = options(__doc__, rounds=3, parts=["no-delay", "paced", "conversations", "accuracy", "footprint", "real"])
    parts = {
        "no-delay": lambda: cpu(chosen.rounds, 16, 1000),
        "paced": lambda: cpu(chosen.rounds, 64, 320, 0.05, 0.01),
        "conversations": lambda: cpu(chosen.rounds, 16, 1000, turns=4),
        "accuracy": lambda: accuracy(chosen.rounds, 0.2, 0.05),
        "footprint": footprint,
        "real": lambda: agreement(chosen.rounds),
    }
    for part in chosen.parts:
        print(part)
        parts[part]()
