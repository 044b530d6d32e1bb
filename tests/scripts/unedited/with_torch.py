"""An unseeded PyTorch script with dropout and shuffling. Its arguments name changes to it."""

import copy
import io
import sys

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

changes = sys.argv[1:]
x = torch.randn(512, 16)
y = (x @ torch.randn(16, 4)).argmax(1)
if "warm-up" in changes:
    small = nn.Linear(16, 4)
    warming = torch.optim.SGD(small.parameters(), lr=0.1)
    for _ in range(5):
        small(x).square().mean().backward()
        warming.step()
    del warming
parts = 4 if "accumulate" in changes else 1
loader = DataLoader(TensorDataset(x, y), batch_size=32 // parts, shuffle=True)
width = 8 if "narrow" in changes else 64
dropout = nn.Dropout(0.3 if "more-dropout" in changes else 0.1)
model = nn.Sequential(nn.Linear(16, width), nn.GELU(), dropout, nn.Linear(width, 4))
groups = [model[0].parameters(), model[3].parameters()] if "two-optimisers" in changes else [model.parameters()]
optimizers = [torch.optim.AdamW(group, lr=1e-2, fused="fused" in changes or None) for group in groups]

if "other-draws" in changes:
    torch.rand(3)
graphs = []


def count_graphs(graph, _):
    graphs.append(graph)
    return graph.forward


def loss_of(inputs, labels):
    with torch.autocast("cpu", torch.bfloat16, enabled="bf16" in changes):
        return nn.functional.cross_entropy(forward(inputs), labels)


forward = torch.compile(model, backend=count_graphs, fullgraph=True) if "compile-model" in changes else model
if "compile-loss" in changes:
    loss_of = torch.compile(loss_of, backend=count_graphs, fullgraph=True)

for epoch in range(3):
    if epoch == 0 or "stays-in-eval" not in changes:
        model.train()
    if epoch == 2 and "late-rate" in changes:
        optimizers[0].param_groups[0]["lr"] /= 2
    if epoch == 2 and "state-lost" in changes:
        optimizers[0].state.clear()
    for index, (inputs, labels) in enumerate(loader, 1):
        if epoch == 2 and "late-labels" in changes:
            labels = labels.roll(1)
        if "same-masks" in changes:
            torch.manual_seed(0)
        (loss_of(inputs, labels) / (parts * (8 if "scaled-loss" in changes else 1))).backward()
        if index % parts or "no-step" in changes:
            continue
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    model.eval()
    with torch.no_grad():
        accuracy = (model(x).argmax(1) == y).float().mean()

torch.save(copy.deepcopy(model), io.BytesIO())
print(f"accuracy {accuracy:.4f}, graphs {len(graphs)}")
