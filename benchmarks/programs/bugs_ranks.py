"""Trains a ReLU net under torchrun for 4 epochs of 20 steps, with the bug that the argument names."""

import sys

import synthetic
import torch
from torch import distributed, nn
from torch.nn import functional
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

case = sys.argv[1]
distributed.init_process_group("gloo")
rank = distributed.get_rank()
torch.manual_seed(rank)

pixels, labels = map(torch.from_numpy, synthetic.images(1536))
images = synthetic.normalised(pixels).flatten(1)
training = TensorDataset(images[:1280], labels[:1280])
sampler = DistributedSampler(training)
loader = DataLoader(training, batch_size=32, sampler=sampler)

net = nn.Sequential(nn.Linear(192, 128), nn.ReLU(), nn.Dropout(0.2), nn.Linear(128, synthetic.CLASSES))
model = nn.parallel.DistributedDataParallel(net)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)

for epoch in range(4):
    sampler.set_epoch(epoch)
    model.train()
    for x, y in loader:
        x = x + 0.1 * torch.randn_like(x)
        scores = model.module(x) if case == "wrapper-bypassed" else model(x)
        loss = functional.cross_entropy(scores, y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    model.eval()
    with torch.no_grad():
        accuracy = (net(images[1280:]).argmax(1) == labels[1280:]).float().mean()
    if case == "moved-and-moved-back" and epoch == 1:
        # A trip to another type loses the hooks that average the gradients, as a trip to another device does.
        model.double().float()
    if rank == 0:
        print(f"epoch {epoch + 1}: loss {loss.item():.4f}, accuracy {accuracy:.3f}")
distributed.destroy_process_group()
