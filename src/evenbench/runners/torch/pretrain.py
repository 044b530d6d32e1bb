"""Becomes torchrun, which starts the ranks and restarts them after a failure."""

from __future__ import annotations

import os

from evenbench import trial
from evenbench.runners.torch.ranks import become_torchrun


def main() -> None:
    job = trial.job
    devices = job["params"]["devices"] if "layout" in job["options"] else 1
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    # A job that failed by itself would only fail again.
    restarts = len(job["params"]["faults"]) if job["kind"] == "full" else 0
    become_torchrun("pretrain_rank", devices // job["nodes"], threads=1, restarts=restarts)  # A device is one core.


if __name__ == "__main__":
    main()
