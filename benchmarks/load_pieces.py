"""How far cutting a closed loop into pieces moves its figures, on a mock server of constant speed."""

import json
import random
import tempfile
import time
from pathlib import Path

from common import options, ratio
from load_generator import mock

from evenbench.loadgen.figures import summarise
from evenbench.loadgen.prompts import Prompts, common_words
from evenbench.loadgen.protocol import LoadSpec
from evenbench.loadgen.target import Address, Target
from evenbench.loadgen.worker_pool import run_load
from evenbench.workloads.serving.pieces import next_piece

FIGURES = ("output_tokens_per_s", "latency_p50_s", "latency_p99_s", "ttft_p50_s", "ttft_p99_s")
#: The whole load lasts this many p99 latencies.
LATENCIES = 400
TTFT_S, GAP_S = 0.005, 0.01


def figures(spec, turns):
    pieces = []
    for turn in range(1, turns + 1):
        if piece := next_piece(spec, pieces, turn / turns):
            pieces.append(run_load(piece, None, lambda _, seconds: time.sleep(seconds)))
    return summarise(spec, pieces).figures


def compare(url, concurrency, lengths, turns, rounds):
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "prompts")
        file.write_text("".join(json.dumps({"prompt": "Hello", "max_tokens": count}) + "\n" for count in lengths))
        prompts = Prompts("seed", common_words(), 1, 0, file=str(file))
        spec = LoadSpec(Target(Address.parse(url), "mock"), prompts, 10**9, concurrency, duration_s=3)
        for _ in range(2):  # A short load's p99 is that of its opening burst.
            spec.duration_s = LATENCIES * figures(spec, 1)["latency_p99_s"]
        found = [{count: figures(spec, count) for count in (1, *turns)} for _ in range(rounds)]
    for count in turns:
        print(f"  pieces of {LATENCIES // count} latencies, over the whole load:")
        for name in FIGURES:
            print(f"    {name}: {ratio([each[count][name] for each in found], [each[1][name] for each in found])}")


if __name__ == "__main__":
    chosen = options(__doc__, rounds=3, parts=["single", "equal", "varied"])
    dice = random.Random(0)
    parts = {
        "single": (1, [2, 3, 4], [100]),
        "equal": (8, [5], [40, 4]),
        "varied": (8, [dice.randint(1, 9) for _ in range(1000)], [40, 4]),
    }
    for part in chosen.parts:
        print(part)
        with mock(TTFT_S, GAP_S, "queue") as url:
            compare(url, *parts[part], chosen.rounds)
