"""Starts a test of the hardware: one rank on every device, or else the vendor's tool."""

from __future__ import annotations

from evenbench import trial
from evenbench.runners.torch import hardware_tools
from evenbench.runners.torch.ranks import become_torchrun

TOOLS = {"nccl-tests": hardware_tools.run_nccl_tests, "dcgm-diag": hardware_tools.run_dcgm}
MODULES = {"burn-in": "hardware_burn", "links": "hardware_links"}
COLLECTIVES = ("all-reduce", "all-gather", "all-to-all")


def main() -> None:
    job = trial.job
    task = job["spec"]["task"]
    if task in TOOLS:
        TOOLS[task](job["spec"], job["gpus"])
        return
    on_cpu = 2 if task in COLLECTIVES and job["nodes"] == 1 else 1
    per_node = job["spec"]["devices_per_node"] or ("gpu" if job["device"] == "cuda" else on_cpu)
    threads = 1 if per_node == "gpu" else max(1, job["threads"] // per_node)
    become_torchrun(MODULES.get(task, "hardware_rank"), per_node, threads)


if __name__ == "__main__":
    main()
