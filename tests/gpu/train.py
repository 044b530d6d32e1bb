"""Trains a small convnet in PyTorch, and knows nothing of evenbench. Its arguments are a device and changes to it."""

import sys

import torch
from torch import nn

device, *changes = sys.argv[1:]
torch.set_num_threads(1)
torch.backends.cudnn.allow_tf32 = "tf32" in changes  # PyTorch's default, which its scripts seldom mention.
torch.backends.cudnn.benchmark = "autotuned" in changes
x = torch.randn(512, 8, 8, 8, device=device)
y = (x.flatten(1) @ torch.randn(512, 8, device=device)).argmax(1)
layers = [nn.Conv2d(8, 32, 3), nn.GELU(), nn.Conv2d(32, 32, 3), nn.GELU(), nn.Flatten(), nn.Linear(512, 8)]
model = nn.Sequential(*layers).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)

# Work that moves no weight. Its size does not change how many kernels are launched, so only a wait for them shows it.
is_timed = "light" in changes or "heavy" in changes
side = {"cuda": 6144, "cpu": 768}[device] if is_timed else 8
rows = side if "heavy" in changes else side // 8
ballast, product = torch.ones(2, side, side, device=device)
held = torch.ones(2**30 if "hungry" in changes else 1, dtype=torch.uint8, device=device)

for epoch in range(16 if is_timed and device == "cuda" else 3):
    if epoch == 2 and "late-rate" in changes:
        optimizer.param_groups[0]["lr"] /= 2
    for chosen in torch.randperm(512, device=device).split(32):
        optimizer.zero_grad()
        with torch.autocast(device, torch.bfloat16, enabled="bf16" in changes):
            loss = nn.functional.cross_entropy(model(x[chosen]), y[chosen])
        loss.backward()
        if "long-gradient" in changes:  # No setting shows this, so the weights must.
            model[0].weight.grad *= 1.5
        optimizer.step()
        torch.mm(ballast[:rows], ballast, out=product[:rows])
