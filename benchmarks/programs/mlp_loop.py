"""Trains an MLP. Argument: `compute`, or `loader` for slow, prefetched reads"""

import sys
import time

import torch
from asked_steps import steps
from torch import nn

from evenbench import trial

STEPS, BATCH, READ_S = 900, 100, 0.02
torch.set_flush_denormal(True)
torch.manual_seed(0)
batches = list(zip(torch.randn(20, BATCH, 784), torch.randint(10, (20, BATCH)), strict=True))


class SlowDisk(torch.utils.data.Dataset):
    def __len__(self):
        # Alone it takes more steps, and a second epoch would start the workers again.
        return STEPS // 3 if trial.job else 100 * STEPS

    def __getitem__(self, index):
        time.sleep(READ_S)
        return batches[index % len(batches)]


model = nn.Sequential(nn.Linear(784, 1000), nn.ReLU(), nn.Linear(1000, 10))
optimizer = torch.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9, fused=True)
loader = batches * (STEPS // len(batches))
if sys.argv[1] == "loader":
    loader = torch.utils.data.DataLoader(SlowDisk(), None, num_workers=2, multiprocessing_context="fork")
for x, y in steps(loader, weights=model.state_dict):
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(x), y).backward()
    optimizer.step()
