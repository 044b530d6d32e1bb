"""Starts `matmul` or `all-reduce` on every device."""

from __future__ import annotations

from evenbench import trial
from evenbench.runners.torch.ranks import become_torchrun


def main() -> None:
    job = trial.job
    on_cpu = 2 if job["spec"]["task"] == "all-reduce" and job["nodes"] == 1 else 1
    per_node = job["spec"]["devices_per_node"] or ("gpu" if job["device"] == "cuda" else on_cpu)
    become_torchrun("hardware_rank", per_node, threads=1 if per_node == "gpu" else max(1, job["threads"] // per_node))


if __name__ == "__main__":
    main()
