"""Trains a small convnet in PyTorch, and knows nothing of evenbench. Its arguments are a device and changes to it."""

import sys

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

device, *changes = sys.argv[1:]
torch.backends.cudnn.allow_tf32 = "tf32" in changes  # PyTorch's default, which its scripts seldom mention.
torch.backends.cudnn.benchmark = "autotuned" in changes
x = torch.randn(512, 8, 8, 8)
y = (x.flatten(1) @ torch.randn(512, 8)).argmax(1)
loader = DataLoader(TensorDataset(x, y), batch_size=32, shuffle=True)
layers = [nn.Conv2d(8, 32, 3), nn.GELU(), nn.Conv2d(32, 32, 3), nn.GELU(), nn.Flatten(), nn.Linear(512, 8)]
model = nn.Sequential(*layers).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)

# Work that moves no weight. Its size does not change how many kernels are launched, so only a wait for them shows it.
side = {"cuda": 2048, "cpu": 256}[device] * (2 if "heavy" in changes else 1)
ballast = torch.ones(side, side, device=device) if "light" in changes or "heavy" in changes else None
held = torch.ones(2**30 if "hungry" in changes else 1, dtype=torch.uint8, device=device)

for epoch in range(3 if ballast is None else 40):
    if epoch == 2 and "late-rate" in changes:
        optimizer.param_groups[0]["lr"] /= 2
    for inputs, labels in loader:
        optimizer.zero_grad()
        with torch.autocast(device, torch.bfloat16, enabled="bf16" in changes):
            loss = nn.functional.cross_entropy(model(inputs.to(device)), labels.to(device))
        loss.backward()
        if "long-gradient" in changes:  # No setting shows this, so the weights must.
            model[0].weight.grad *= 1.5
        optimizer.step()
        if ballast is not None:
            ballast @ ballast
