"""Print steps and saves in Megatron-LM's form, which `evenbench analyze` reads, and keep each rank's pace."""

from __future__ import annotations

import os
import signal
import time
from contextlib import suppress
from datetime import datetime, timezone
from typing import Any

import torch


def setting(name: str) -> str:
    return os.environ.get(f"RECIPE_{name.upper()}", "")


def number(name: str) -> int:
    return int(setting(name) or 0)


def say(text: str) -> None:
    if os.environ["RANK"] == "0":
        print(f"[{datetime.now(timezone.utc):%Y-%m-%d %H:%M:%S.%f}] {text}", flush=True)


class StepLog:
    def __init__(self, device: Any, restored: int) -> None:
        self._wait = getattr(torch, device.type).synchronize
        self._probe = torch.rand((4096, 4096) if device.type == "cuda" else (128, 128), device=device)
        self._step_s: list[float] = []
        self._probe_s: list[float] = []
        self._began = 0.0
        self._is_first_start = not restored and not int(os.environ.get("TORCHELASTIC_RESTART_COUNT", 0))
        if restored:
            say(f"successfully loaded checkpoint at iteration {restored}")

    def begin(self, step: int) -> None:
        is_last_rank = int(os.environ["RANK"]) == int(os.environ["WORLD_SIZE"]) - 1
        if step == number("kill_at") and self._is_first_start and is_last_rank:
            os.kill(os.getpid(), signal.SIGKILL)
        self._began = time.perf_counter()

    def end(self, step: int, loss: float) -> None:
        self._wait()
        ended = time.perf_counter()
        self._step_s.append(ended - self._began)
        # Ranks wait for each other all through a step. A product of its own shows which device is slow.
        self._probe @ self._probe
        self._wait()
        self._probe_s.append(time.perf_counter() - ended)
        say(
            f"iteration {step}/{number('steps')} | elapsed time per iteration (ms): {1000 * self._step_s[-1]:.3f} | "
            f"global batch size: {number('batch_size')} | lm loss: {loss:.6f} |"
        )

    def finish(self) -> None:
        steady = self._step_s[1:]
        print(f"rank {os.environ['RANK']} took {sum(steady) / max(1, len(steady)):.6f} s a step", flush=True)
        with suppress(ImportError):  # A rendered recipe has no evenbench.
            from evenbench import trial

            trial.pace(steady, self._probe_s[1:])
