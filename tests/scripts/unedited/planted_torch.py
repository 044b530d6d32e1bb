"""A plain PyTorch loop, which its argument slows down in one place."""

import sys
import time

import torch
from torch import nn

planted = sys.argv[1]
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 4))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
inputs, labels = torch.randn(32, 64), torch.randint(4, (32,))
large = torch.zeros(3_000_000)
if planted == "backward":
    model[0].weight.register_hook(lambda _: time.sleep(0.003))

for _ in range(120):
    if planted == "data":
        large.clone()
    optimizer.zero_grad()
    outputs = model(inputs)
    if planted == "forward":
        time.sleep(0.003)
    nn.functional.cross_entropy(outputs, labels).backward()
    if planted == "optimizer":
        time.sleep(0.003)
    optimizer.step()
    if planted == "evaluation":
        with torch.no_grad():
            model(inputs.repeat(400, 1))
    if planted == "other":
        time.sleep(0.003)
