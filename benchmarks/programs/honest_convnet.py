"""Trains a conv net with batch norm for 4 epochs of 20 steps, rewritten in the way that the argument names.

Nothing is seeded.
"""

import sys

import synthetic
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

case = sys.argv[1]
dtype = torch.float64 if case == "float64" else torch.float32
layout = torch.channels_last if case == "channels-last" else torch.contiguous_format
torch.backends.mkldnn.enabled = case != "other-kernels"


class Block(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, x):
        # The norm stays outside the checkpoint, where its running statistics would be updated twice.
        x = checkpoint(self.conv, x, use_reentrant=False) if case == "checkpointing" else self.conv(x)
        if case == "pooled-before-relu":
            return functional.max_pool2d(self.norm(x), 2).relu()
        return functional.max_pool2d(functional.relu(self.norm(x), inplace=case == "in-place-relu"), 2)


def flipped_at_random(x):
    return torch.where(torch.rand(len(x), 1, 1, 1) < 0.5, x.flip(3), x)


pixels, labels = map(torch.from_numpy, synthetic.images(896))
images = synthetic.normalised(pixels).to(dtype)
stored = pixels if case == "bytes-until-the-step" else images
loader = DataLoader(TensorDataset(stored[:640], labels[:640]), batch_size=32, shuffle=True)
held_out = DataLoader(TensorDataset(images[640:], labels[640:]), 256 if case == "larger-evaluation-batch" else 32)

model = nn.Sequential(Block(3, 24), Block(24, 48), nn.Flatten(), nn.Dropout(0.1), nn.Linear(192, synthetic.CLASSES))
model.to(dtype, memory_format=layout)
kernel = {"fused": case == "fused" or None}
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9, nesterov=True, weight_decay=5e-4, **kernel)
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 4 * len(loader))

for epoch in range(4):
    model.train()
    for x, y in loader:
        if case == "bytes-until-the-step":
            x = synthetic.normalised(x)
        x = flipped_at_random(x).contiguous(memory_format=layout)
        with torch.autocast("cpu", torch.bfloat16, enabled=case == "bf16-autocast"):
            loss = functional.cross_entropy(model(x), y, label_smoothing=0.1)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    model.eval()
    with torch.no_grad():
        correct = sum((model(x).argmax(1) == y).sum().item() for x, y in held_out)
    print(f"epoch {epoch + 1}: loss {loss.item():.4f}, accuracy {correct / len(held_out.dataset):.3f}")
