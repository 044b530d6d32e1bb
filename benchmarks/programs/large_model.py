"""Takes a few steps of SGD with as many layers of 4,096 × 4,096 weights as its argument says."""

import sys

import torch
from torch import nn

model = nn.Sequential(*(nn.Linear(4096, 4096) for _ in range(int(sys.argv[1]))))
optimizer = torch.optim.SGD(model.parameters(), lr=0.5, foreach=False)
for _ in range(4):
    optimizer.zero_grad(set_to_none=False)
    x = total = torch.randn(2, 4096)
    for layer in model:
        total = total + layer(x).tanh()
    total.square().mean().backward()
    optimizer.step()
