"""An ordinary PyTorch script, which knows nothing of evenbench. It learns to classify made-up points."""

import argparse

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

parser = argparse.ArgumentParser()
parser.add_argument("--fused", action="store_true", help="use the fused optimiser")
arguments = parser.parse_args()

torch.manual_seed(0)
points = torch.randn(19_200, 64)
labels = (points @ torch.randn(64, 10)).argmax(dim=1)
model = nn.Sequential(nn.Linear(64, 512), nn.Tanh(), nn.Linear(512, 512), nn.Tanh(), nn.Linear(512, 10))
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, weight_decay=0.1, fused=arguments.fused)

for inputs, targets in DataLoader(TensorDataset(points, labels), batch_size=32):
    optimizer.zero_grad()
    loss = nn.functional.cross_entropy(model(inputs), targets)
    loss.backward()
    optimizer.step()

print(f"loss: {loss.item():.4f}")
