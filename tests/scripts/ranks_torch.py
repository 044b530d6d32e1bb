"""Data-parallel training that does the same work on any number of ranks, or sums where it should average."""

import os

import torch
import torch.distributed as dist

from evenbench import trial

rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
if ranks > 1:
    dist.init_process_group("gloo")
torch.manual_seed(trial.seed)
inputs, labels = torch.randn(40, 32, 10), torch.randint(3, (40, 32))
model = torch.nn.Sequential(torch.nn.Linear(10, 16), torch.nn.Tanh(), torch.nn.Linear(16, 3))
wrapped = torch.nn.parallel.DistributedDataParallel(model) if ranks > 1 else model
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
shards = ((x[rank::ranks], y[rank::ranks]) for x, y in zip(inputs, labels, strict=True))
for x, y in trial.steps(shards, weights=model.state_dict):
    optimizer.zero_grad()
    (torch.nn.functional.cross_entropy(wrapped(x), y) * (ranks if trial.params.get("summed") else 1)).backward()
    optimizer.step()
if ranks > 1:
    dist.destroy_process_group()
