"""`evenbench load` beside guidellm and AIPerf: CPU time per token, timing errors, and agreement on a real server."""

import json
import socket
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import contextmanager
from urllib.request import urlopen

from common import HERE, options, run
from load_clients import CLIENTS, MODEL, Load, evenbench, measure, milliseconds

from evenbench.engine.preparation import prepare_environment
from evenbench.envs.catalog import definitions
from evenbench.loadgen.target import Address, Target
from evenbench.loadgen.untimed import get
from evenbench.models import hub
from evenbench.records.plan import Contender
from evenbench.util.progress import Progress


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


def cpu(rounds, streams, requests, *delays):
    """A long load less a short one, so that no start-up counts."""
    rates = defaultdict(list)
    with mock(*delays) as url:
        for client in CLIENTS * rounds:
            count = requests * (10 if client is evenbench and not delays else 1)
            loads = (Load(url, "mock", streams, streams + more, 32, 256) for more in (0, count))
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


@contextmanager
def llama_server():
    """On one core, with one slot and no prompt cache, so that each client meets the same server."""
    environment = prepare_environment(Contender(name="llama.cpp", use="llama.cpp"), "serving", Progress())
    with tempfile.TemporaryDirectory() as folder, socket.socket() as unused:
        source, target = str(hub.weights(MODEL, Progress()).path), f"{folder}/model.gguf"
        request = {"source": source, "target": target, "precision": "fp16", "quantization": None}
        converter = definitions()["llama.cpp"].folder / "convert.py"
        subprocess.run([environment.python, converter, json.dumps(request)], check=True)
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        unused.close()
        command = [environment.conda / "bin/llama-server", "-m", target, "-a", "smol", "--port", url.split(":")[-1]]
        command += ["-t", "1", "-np", "1", "-c", "512", "--offline", "--no-cache-prompt"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
            try:
                while get(Target(Address.parse(url), "smol"), "/health")[0] != 200 and server.poll() is None:
                    time.sleep(0.1)
                yield url
            finally:
                server.kill()


def agreement(rounds):
    medians = defaultdict(list)
    with llama_server() as url:
        for client in CLIENTS * rounds:
            said = measure(client, Load(url, "smol", 1, 6, 32, 16))
            for name in said.keys() & {"ttft", "tpot", "itl", "latency"}:
                medians[name, client.__name__].append(said[name])
    for (name, client), values in sorted(medians.items()):
        print(f"  {name}, {client}: {milliseconds(values)}")


if __name__ == "__main__":
    chosen = options(__doc__, rounds=3, parts=["no-delay", "paced", "accuracy", "footprint", "real"])
    parts = {
        "no-delay": lambda: cpu(chosen.rounds, 16, 1000),
        "paced": lambda: cpu(chosen.rounds, 64, 320, 0.05, 0.01),
        "accuracy": lambda: accuracy(chosen.rounds, 0.2, 0.05),
        "footprint": footprint,
        "real": lambda: agreement(chosen.rounds),
    }
    for part in chosen.parts:
        print(part)
        parts[part]()
