"""Trains a ReLU net with SGD for 6 epochs of 20 steps, with the bug that the argument names."""

import sys

import numpy as np
import synthetic
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, Dataset, DistributedSampler

case = sys.argv[1]
torch.manual_seed(0)
np.random.seed(0)


class Augmented(Dataset):
    def __init__(self, images, labels):
        self.images, self.labels = images, labels

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        image = self.images[index] if case == "augmented-in-place" else self.images[index].copy()
        top, left = np.random.randint(6, size=2)
        image[:, top : top + 3, left : left + 3] = 0
        return image, self.labels[index]


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Flatten(), nn.Linear(192, 384), nn.ReLU())
        self.body = nn.Sequential(nn.Linear(384, 256), nn.ReLU(), nn.Dropout(0.2), nn.Linear(256, 256), nn.ReLU())
        self.head = nn.Linear(256, synthetic.CLASSES)

    def forward(self, x):
        if case == "reentrant-checkpoint" and self.training:
            return self.head(self.body(checkpoint(self.stem, x, use_reentrant=True)))
        return self.head(self.body(self.stem(x)))


pixels, labels = synthetic.images(1536)
images = synthetic.normalised(pixels).astype(np.float32)
training = Augmented(images[:1280], labels[:1280])
sampler = DistributedSampler(training, num_replicas=1, rank=0)
loader = DataLoader(training, batch_size=64, sampler=sampler)
held_out, answers = torch.from_numpy(images[1280:]), torch.from_numpy(labels[1280:])

model = Net()
optimizer = torch.optim.SGD(model.parameters(), lr=0.2, momentum=0.9, weight_decay=5e-4)
milestone = 3 if case == "decay-an-epoch-early" else 4
schedule = torch.optim.lr_scheduler.MultiStepLR(optimizer, [milestone], gamma=0.1)
mixed = case == "clipped-while-scaled"
scaler = torch.amp.GradScaler("cpu", enabled=mixed)

for epoch in range(6):
    if case != "no-set-epoch":
        sampler.set_epoch(epoch)
    if case == "same-augmentation-each-epoch":
        # What forked workers do: each epoch's copy of NumPy's generator starts where the last one started.
        np.random.seed(0)
    if case == "schedule-remade" and epoch == 2:
        schedule = torch.optim.lr_scheduler.MultiStepLR(optimizer, [milestone], gamma=0.1)
    if case != "left-in-eval-mode":
        model.train()
    for x, y in loader:
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.float16, enabled=mixed):
            loss = functional.cross_entropy(model(x), y)
        scaler.scale(loss).backward()
        if case != "clipped-after-the-step":
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        if case == "clipped-after-the-step":
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    schedule.step()
    model.eval()
    with torch.no_grad():
        accuracy = (model(held_out).argmax(1) == answers).float().mean()
    print(f"epoch {epoch + 1}: loss {loss.item():.4f}, accuracy {accuracy:.3f}")
