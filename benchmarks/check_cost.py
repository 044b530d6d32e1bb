"""What the same-work check costs as tensors, steps and weights grow."""

import tempfile
import time
from pathlib import Path

from common import command, options

import evenbench


def checked(*contenders):
    """Return the rows, the seconds beyond the scripts' own, and the bytes of the run folder."""
    with tempfile.TemporaryDirectory() as folder:
        started = time.monotonic()
        rows = evenbench.run({"contenders": list(contenders), "threads": 1}, out=folder, rounds=0).results
        seconds = time.monotonic() - started - sum(row["metrics"]["wall_s"]["value"] for row in rows)
        stored = sum(file.stat().st_size for file in Path(folder).rglob("*") if file.is_file())
    assert rows[1]["check"]["status"] == "same", rows[1]["check"]
    return rows, seconds, stored


def seconds_for(tensors, steps):
    _, seconds, _ = checked(
        *({"command": command("programs/many_weights.py", tensors, 64, steps, rounding)} for rounding in (0, 1))
    )
    print(f"{tensors:6,} tensors, {steps:6,} steps: {seconds:.2f} s")
    return seconds


def large_model(layers):
    contender = {"use": "torch", "command": command("programs/large_model.py", layers, python="python")}
    rows, _, stored = checked(
        contender | {"name": "attached"}, contender | {"name": "again"}, contender | {"name": "alone", "attach": False}
    )
    attached, _, alone = (row["metrics"]["peak_memory_bytes"]["value"] for row in rows)
    print(f"{layers * 4097 * 4096:,} weights: {stored / 1e6:.2f} MB of records, memory ÷ alone {attached / alone:.3f}")


if __name__ == "__main__":
    chosen = options(__doc__, layers=60)
    seconds_for(50, 30)  # Loads the harness's own modules.
    print(f"ten times the tensors: {seconds_for(5000, 30) / seconds_for(500, 30):.1f} times the time")
    print(f"ten times the steps: {seconds_for(50, 30_000) / seconds_for(50, 3000):.1f} times the time")
    large_model(chosen.layers)
