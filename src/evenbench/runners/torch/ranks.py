"""Starts a runner's ranks under torchrun, and lets each join the others."""

from __future__ import annotations

import os
import socket
import sys
from datetime import timedelta
from typing import Any, NoReturn

from evenbench import trial


def become_torchrun(module: str, per_node: int | str, threads: int, restarts: int = 0) -> NoReturn:
    env = os.environ
    if trial.job["nodes"] == 1:
        with socket.create_server(("127.0.0.1", 0)) as unused:
            env.update(PET_NNODES="1", PET_MASTER_ADDR="127.0.0.1", PET_MASTER_PORT=str(unused.getsockname()[1]))
        env.setdefault("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    env["OMP_NUM_THREADS"] = str(threads)
    flags = [f"--nproc-per-node={per_node}", f"--max-restarts={restarts}", "--module", f"{__package__}.{module}"]
    os.execv(sys.executable, [sys.executable, "-m", "torch.distributed.run", *flags])


def join() -> Any:
    """Join the process group, and return this rank's device."""
    import torch
    import torch.distributed as dist

    from evenbench.runners.torch.conditions import set_conditions

    env = os.environ
    device = set_conditions(trial.job["device"], trial.job["precision"], int(env["OMP_NUM_THREADS"]))
    if device.type == "cuda":
        local_rank = int(env["LOCAL_RANK"])
        if local_rank >= torch.cuda.device_count():
            sys.exit(f"RuntimeError: this node has {torch.cuda.device_count()} GPUs. Ask for fewer devices")
        device = torch.device("cuda", local_rank)
        torch.cuda.set_device(device)
        trial.describe(accelerator=torch.cuda.get_device_name())
    trial.describe(device=device.type)
    # torchrun's store outlives a restart, and still holds the addresses of the dead workers.
    store = dist.TCPStore(env["MASTER_ADDR"], int(env["MASTER_PORT"]), timeout=timedelta(minutes=10))
    dist.init_process_group(
        "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo",
        store=dist.PrefixStore(f"start-{env['TORCHELASTIC_RESTART_COUNT']}", store),
        rank=int(env["RANK"]),
        world_size=int(env["WORLD_SIZE"]),
    )
    return device
