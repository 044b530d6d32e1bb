"""Calibrates the servers' check: how often honest and dishonest engines' greedy answers diverge, and their quality."""

import json
import shutil
import struct
import tempfile
from pathlib import Path

import numpy as np
from common import options, run

from evenbench.models import hub
from evenbench.shapes.serving.check import ServerTrials, compare_answers
from evenbench.util.progress import Progress

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def damaged(folder, change=lambda name, values: values, **config):
    """Copy the model, with `change` applied to each of its bfloat16 tensors and other values in its config."""
    shutil.copytree(hub.weights(MODEL, Progress()).path, folder)
    settings, data = folder / "config.json", np.memmap(folder / "model.safetensors", mode="r+")
    settings.write_text(json.dumps(json.loads(settings.read_text()) | config))
    start = 8 + struct.unpack("<Q", data[:8].tobytes())[0]
    for name, row in json.loads(data[8:start].tobytes()).items():
        if name != "__metadata__":
            stored = data[start + row["data_offsets"][0] : start + row["data_offsets"][1]].view("<u2")
            values = change(name, (stored.astype("<u4") << 16).view("<f4")).astype("<f4")
            stored[:] = (values.view("<u4") + 0x8000) >> 16
    data.flush()
    return str(folder)


def noisy(share):
    random = np.random.default_rng(0)
    return lambda name, values: values * (1 + share * random.standard_normal(values.shape, "float32"))


def without_one_block(name, values):
    return values * ("layers.15.mlp.down_proj" not in name)


def llama(name, **keys):
    return {"name": name, "use": "llama.cpp", **keys}


def contenders(folder):
    weights = {
        "2% noise": damaged(folder / "a", noisy(0.02)),
        "10% noise": damaged(folder / "b", noisy(0.1)),
        "one MLP of 30 zeroed": damaged(folder / "c", without_one_block),
        "wrong rope_theta": damaged(folder / "d", rope_theta=10_000),
        "SmolLM2-360M": "HuggingFaceTB/SmolLM2-360M-Instruct",
    }
    return [
        {"name": "transformers"},
        llama("llama.cpp"),
        llama("llama.cpp fp16", precision="fp16"),
        llama("llama.cpp bf16", precision="bf16"),
        {"name": "transformers bf16", "use": "transformers", "precision": "bf16"},
        *(llama(kind, options={"quantization": kind}) for kind in ("Q8_0", "Q4_0")),
        *(llama(name, precision="fp16", params={"weights": path}) for name, path in weights.items()),
    ]


if __name__ == "__main__":
    chosen = options(__doc__, only=[])
    with tempfile.TemporaryDirectory() as scratch:
        baseline, *others = contenders(Path(scratch))
        others = [one for one in others if not chosen.only or one["name"] in chosen.only]
        load = {"name": "llm-serve", "model": MODEL, "concurrency": 1, "requests": 1, "output_tokens": 4, "warmup": 0}
        rows = run({"workloads": [load], "contenders": [baseline, *others]}, rounds=1).analysis.rankings[0].rows
    servers = [ServerTrials(row.label, row.contender, row.full) for row in rows]
    for row, server in zip(rows, servers, strict=True):
        check = compare_answers(servers[0], server)
        divergence = row.result.reason or f"parts at {check.error:.1%} of tokens ({check.covered})"
        print(f"{row.label}: {divergence}; accuracy {row.value('accuracy')}; {row.result.check.status}")
