"""A small training script, into which `planted_slowdowns.py` makes its edits."""

import io  # noqa: F401
import time  # noqa: F401

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint  # noqa: F401


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(512, 384)
        self.second = nn.Linear(384, 128)
        self.last = nn.Linear(128, 10)

    def forward(self, x):
        hidden = self.first(x)
        return self.last(F.relu(self.second(F.relu(hidden))))


def get_batch(step):
    rows = (torch.arange(128) + 128 * step) % len(features)
    return features[rows], labels[rows]


def validate():
    model.eval()
    with torch.no_grad():
        right = (model(features[:128]).argmax(1) == labels[:128]).float().mean()
    model.train()
    return right.item()


torch.manual_seed(0)
features, labels = torch.randn(4096, 512), torch.randint(10, (4096,))
model = Net()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-4, fused=True)
for step in range(300):
    x, y = get_batch(step)
    optimizer.zero_grad()
    outputs = model(x)
    loss = F.cross_entropy(outputs, y)
    loss.backward()
    optimizer.step()
    if step % 100 == 99:
        validate()
