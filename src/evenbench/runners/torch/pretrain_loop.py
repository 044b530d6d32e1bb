"""Trains in one process, under DDP or under FSDP, and suffers the faults that the harness has planned."""

from __future__ import annotations

import faulthandler
import hashlib
import itertools
import os
import signal
import threading
import time
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
import torch.distributed as dist

from evenbench import trial
from evenbench.runners.torch.pretrain_checkpoints import Checkpoints
from evenbench.runners.torch.pretrain_model import batch_of, build, sample_of
from evenbench.runners.torch.ranks import join

RANK = int(os.environ["RANK"])
RANKS = int(os.environ["WORLD_SIZE"])
ATTEMPT = int(os.environ["TORCHELASTIC_RESTART_COUNT"])
#: The values of each tensor that the check of updates sees.
CHECKED_VALUES = 2**14
#: The values of all tensors together that the check of a recovery sees.
MOVES = 2000


def mark(name: str, step: int = 0, size_bytes: int = 0) -> None:
    if RANK == 0:
        trial.mark(name, step, size_bytes)


class Trainer:
    def __init__(self) -> None:
        self.device = join()
        self._shape = trial.job["spec"]["architecture"]
        self._layout = trial.job["options"].get("layout")
        if trial.params["faults"] or trial.job["kind"] == "undisturbed":
            # If it only warns, attention stays as it is. But the routing of experts may have no other kernel.
            torch.use_deterministic_algorithms(True, warn_only=bool(self._shape["experts"]))
        self.model = self._wrapped = build(self._shape, self.device)
        if self._layout == "ddp":
            self._wrapped = torch.nn.parallel.DistributedDataParallel(self.model, gradient_as_bucket_view=True)
        if trial.checking:  # Adam would hide a gradient of the wrong size, which is how layouts go wrong.
            self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.1, momentum=0.9)
        else:
            self.optimizer = torch.optim.AdamW(self.model.parameters(), trial.params["lr"], (0.9, 0.95), fused=True)

    def step(self, number: int) -> float:
        """Take a step, and return this rank's loss, which also waits for the device."""
        tokens = batch_of(number, RANK, RANKS, self._shape["vocabulary"]).to(self.device)
        pieces = tokens.split(trial.params["micro_batch_size"] or len(tokens))
        total = 0.0
        is_mixed = trial.job["precision"] == "bf16" and self._layout != "fsdp"
        for index, piece in enumerate(pieces, 1):
            defers_sync = self._layout == "ddp" and index < len(pieces)
            with self._wrapped.no_sync() if defers_sync else nullcontext():
                with torch.autocast(self.device.type, torch.bfloat16, enabled=is_mixed):
                    loss = self._wrapped(input_ids=piece, labels=piece).loss / len(pieces)
                loss.backward()
            total += loss.detach()
        self.optimizer.step()
        self.optimizer.zero_grad()
        return float(total)


class AttentionTimer:
    """Times the first layer's attention, in which no layout lets a rank wait for another."""

    def __init__(self, model: Any, device: Any) -> None:
        self._is_cuda = device.type == "cuda"
        self._moments: list[Any] = []
        attention = model.model.layers[0].self_attn
        attention.register_forward_pre_hook(self._note)
        attention.register_forward_hook(self._note)

    def _note(self, *_: Any) -> None:
        self._moments.append(torch.cuda.Event(enable_timing=True) if self._is_cuda else time.perf_counter())
        if self._is_cuda:
            self._moments[-1].record()

    def seconds(self) -> float:
        """Return its time in the step that has just ended."""
        start, end, *_ = self._moments
        self._moments = []
        return float(start.elapsed_time(end) / 1000 if self._is_cuda else end - start)


class Fault:
    """The fault that this start of the job is to suffer on this rank, if any."""

    def __init__(self) -> None:
        planned = trial.params["faults"][ATTEMPT : ATTEMPT + 1]
        self._plan: dict[str, Any] = next((fault for fault in planned if fault["rank"] == RANK), {})
        self._timer = threading.Timer(self._plan.get("after_s", 0), self._strike, ["kill"])
        self._timer.daemon = True

    def at(self, step: int, *kinds: str) -> None:
        if self._plan.get("step") == step and self._plan["kind"] in kinds:
            self._strike(self._plan["kind"])

    def arm(self) -> None:
        if self._plan.pop("after_s", None) is not None:
            self._timer.start()

    def disarm(self) -> None:
        self._timer.cancel()

    def _strike(self, kind: str) -> None:
        trial.mark("fault")
        while kind == "hang":
            time.sleep(1000)
        os.kill(os.getpid(), signal.SIGKILL)


def train(trainer: Trainer) -> None:
    params = trial.params
    model = trainer.model
    fault = Fault()
    count = max(1, MOVES // len(list(model.parameters())))
    first = torch.cat(list(sample_of(model, count).values()))
    checkpoints = Checkpoints(model, trainer.optimizer, mark) if params["checkpoint_every"] else None
    attention_timer = AttentionTimer(model, trainer.device)
    step_s = []
    own_s = []
    mark("ready")
    done = checkpoints.restore() if checkpoints else 0
    mark("restored", done)
    for step in range(done + 1, params["steps"] + 1):
        faulthandler.dump_traceback_later(params["hang_timeout"], exit=True)
        fault.at(step, "kill", "hang")
        began = time.perf_counter()
        loss = trainer.step(step)
        step_s.append(time.perf_counter() - began)
        own_s.append(attention_timer.seconds())
        mark("step", step)
        fault.arm()
        if checkpoints and step % params["checkpoint_every"] == 0 and step < params["steps"]:
            checkpoints.save(step, partial(fault.at, step, "kill_in_save"))
    fault.disarm()
    trial.pace(step_s[1:], own_s[1:])
    if checkpoints:
        checkpoints.wait()
    faulthandler.cancel_dump_traceback_later()

    digest = hashlib.sha256()
    everyone = [("", 0.0)] * RANKS
    for tensor in model.parameters():
        digest.update((tensor.to_local() if hasattr(tensor, "to_local") else tensor).detach().cpu().numpy().tobytes())
    dist.all_gather_object(everyone, (digest.hexdigest(), loss))
    moves = torch.cat(list(sample_of(model, count).values())) - first
    if checkpoints:
        checkpoints.clear()
    if RANK == 0:
        digests, losses = zip(*everyone, strict=True)
        trial.report(loss=sum(losses) / RANKS)
        trial.describe(weights=hashlib.sha256("".join(digests).encode()).hexdigest(), moves=moves.nan_to_num().tolist())


def main() -> None:
    trainer = Trainer()
    if trial.checking:
        weights = partial(sample_of, trainer.model, CHECKED_VALUES)
        for step in trial.steps(itertools.count(1), weights=weights, sync=lambda: None):
            trainer.step(step)
    train(trainer)
    dist.barrier()  # Or a rank that leaves first may make another abort.
    dist.destroy_process_group()
