"""Becomes torchrun, which starts the ranks and restarts them after a failure."""

from __future__ import annotations

import os
import socket
import sys

from evenbench import trial


def main() -> None:
    job, env = trial.job, os.environ
    devices = job["params"]["devices"] if "layout" in job["options"] else 1
    if job["nodes"] == 1:
        with socket.create_server(("127.0.0.1", 0)) as unused:
            env.update(PET_NNODES="1", PET_MASTER_ADDR="127.0.0.1", PET_MASTER_PORT=str(unused.getsockname()[1]))
        env.setdefault("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    env["OMP_NUM_THREADS"] = "1"  # On a CPU, a device is one core.
    env.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    # A job that failed by itself would only fail again.
    restarts = len(job["params"]["faults"]) if job["kind"] == "full" else 0
    flags = [f"--nproc-per-node={devices // job['nodes']}", f"--max-restarts={restarts}"]
    rank = "evenbench.runners.torch.pretrain_rank"
    os.execv(sys.executable, [sys.executable, "-m", "torch.distributed.run", *flags, "--module", rank])


if __name__ == "__main__":
    main()
