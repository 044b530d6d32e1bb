"""train.py, rewritten for speed: no DataLoader, and a fused optimiser. It has one mistake."""

import torch
from torch import nn

torch.manual_seed(0)
points = torch.randn(19_200, 64)
labels = (points @ torch.randn(64, 10)).argmax(dim=1)
model = nn.Sequential(nn.Linear(64, 512), nn.Tanh(), nn.Linear(512, 512), nn.Tanh(), nn.Linear(512, 10))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-3, weight_decay=0.1, fused=True)

for inputs, targets in zip(points.split(32), labels.split(32), strict=True):
    optimizer.zero_grad()
    loss = nn.functional.cross_entropy(model(inputs), targets)
    loss.backward()
    optimizer.step()

print(f"loss: {loss.item():.4f}")
