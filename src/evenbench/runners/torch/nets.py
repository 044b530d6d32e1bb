"""Starts the training of a declared net, under torchrun if it has several devices."""

from __future__ import annotations

import os

from evenbench.runners.net_job import NetJob
from evenbench.runners.torch.ranks import become_torchrun

if __name__ == "__main__":
    job = NetJob()
    if job.devices > 1 and "WORLD_SIZE" not in os.environ:
        become_torchrun("nets", job.devices, max(1, job.threads // job.devices))

    from evenbench.runners.torch.net_training import train  # Only now, or torchrun would import PyTorch twice.

    train(job)
