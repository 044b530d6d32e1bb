"""A tiny Llama under DDP on CPUs, with the large recipes' settings, checkpoints and log."""

from __future__ import annotations

import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from step_log import StepLog, number, say, setting
from transformers import LlamaConfig, LlamaForCausalLM

RANK = int(os.environ["RANK"])
RANKS = int(os.environ["WORLD_SIZE"])
VOCABULARY = 256
SHAPE: dict[str, Any] = {"num_hidden_layers": 2, "hidden_size": 64, "intermediate_size": 128, "vocab_size": VOCABULARY}
SHAPE |= {"num_attention_heads": 4, "num_key_value_heads": 2, "use_cache": False}
FILE = Path(setting("checkpoints") or tempfile.gettempdir(), os.environ["RECIPE_JOB"], "checkpoint.pt")


def restore(model: Any, optimizer: Any) -> int:
    """Load the checkpoint, if any, and return its step. Rank 0 alone reads it, so the nodes need share no folder."""
    saved = [torch.load(FILE, weights_only=True) if RANK == 0 and FILE.exists() else None]
    dist.broadcast_object_list(saved)
    if saved[0] is None:
        return 0
    model.load_state_dict(saved[0]["model"])
    optimizer.load_state_dict(saved[0]["optimizer"])
    return int(saved[0]["step"])


def save(step: int, model: Any, optimizer: Any) -> None:
    say(f"saving checkpoint at iteration {step}")
    FILE.parent.mkdir(parents=True, exist_ok=True)
    torch.save({"step": step, "model": model.state_dict(), "optimizer": optimizer.state_dict()}, f"{FILE}.part")
    os.replace(f"{FILE}.part", FILE)
    say(f"successfully saved checkpoint from iteration {step}")


def main() -> None:
    torch.set_num_threads(1)
    # torchrun's store outlives a restart, and still holds the addresses of the dead workers.
    store = dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
    store = dist.PrefixStore(os.environ["TORCHELASTIC_RESTART_COUNT"], store)
    dist.init_process_group("gloo", store=store, rank=RANK, world_size=RANKS)
    torch.manual_seed(0)
    model = torch.nn.parallel.DistributedDataParallel(LlamaForCausalLM(LlamaConfig(**SHAPE)))
    optimizer = torch.optim.AdamW(model.parameters())
    done = restore(model, optimizer)
    log = StepLog(torch.device("cpu"), done)
    for step in range(done + 1, number("steps") + 1):
        log.begin(step)
        starts = torch.randint(VOCABULARY, (number("batch_size"), 1), generator=torch.manual_seed(step))
        tokens = (starts[RANK::RANKS] + torch.arange(number("sequence_length"))) % VOCABULARY
        optimizer.zero_grad()
        loss = model(input_ids=tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        log.end(step, loss.item())
        if RANK == 0 and number("checkpoint_every") and step % number("checkpoint_every") == 0:
            save(step, model, optimizer)
    log.finish()
    dist.barrier()
    if RANK == 0 and not setting("checkpoints"):
        shutil.rmtree(FILE.parent, ignore_errors=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
