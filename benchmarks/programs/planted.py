"""The MNIST MLP in PyTorch, with the one change that its `change` setting names."""

import torch
from torch import nn
from torch.nn import functional

from evenbench import trial

settings, change = trial.params, trial.params.get("change")
adam = settings.get("adam", False)
dtype = torch.float64 if change == "float64" else torch.float32
torch.manual_seed(0)
first, second = nn.Linear(784, 1000), nn.Linear(1000, 10, bias=change != "no bias")
start = {name: torch.tensor(value) for name, value in trial.start({}).items()}
for name, layer in (("dense1", first), ("dense2", second)):
    layer.load_state_dict({"weight": start[f"{name}.weight"].T, "bias": start[f"{name}.bias"]}, strict=False)
middle = [nn.BatchNorm1d(1000)] if adam else []
middle += [nn.Tanh() if change == "tanh" else nn.ReLU(), nn.Dropout(0.5 if change == "dropout on" else 0)]
model = nn.Sequential(first, *middle, second).to(dtype)
first.requires_grad_(change != "frozen layer")

lr = settings["lr"] * (2 if change == "doubled rate" else 1)
groups = [
    {"params": [tensor], "lr": lr * (2 if change == "doubled bias rate" and tensor.ndim == 1 else 1)}
    for tensor in model.parameters()
]
kernel = {"foreach": change == "foreach" or None, "fused": change == "fused" or None}
if change == "AdamW":
    optimizer = torch.optim.AdamW(groups, weight_decay=0.1)
elif adam or change == "Adam for SGD":
    betas = (0.5 if change == "other beta" else 0.9, 0.999)
    optimizer = torch.optim.Adam(groups, betas=betas, eps=1e-7 if change == "other epsilon" else 1e-8, **kernel)
else:
    decay = settings["weight_decay"] * {"no weight decay": 0, "doubled weight decay": 2}.get(change, 1)
    nesterov = change != "plain momentum"
    optimizer = torch.optim.SGD(groups, momentum=0.9, nesterov=nesterov, weight_decay=decay, **kernel)
schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9 if change == "decaying rate" else 1)


def loss_of(x, y):
    with torch.autocast("cpu", torch.bfloat16, enabled=change == "bfloat16"):
        scores = model(x).to(dtype)
    if change == "written-out loss":
        return (scores.logsumexp(1) - scores[range(len(y)), y]).mean()
    return functional.cross_entropy(
        scores.softmax(1) if change == "softmax twice" else scores,
        y,
        reduction="sum" if change == "summed loss" else "mean",
        label_smoothing=0.1 if change == "label smoothing" else 0,
    )


images, labels = trial.load("x_train", mmap=True), trial.load("y_train")
size = settings["batch_size"] // (2 if change == "half batch" else 1)
steps = settings["steps"] // (2 if change == "half the steps" else 1)
order = torch.tensor(trial.order(len(images))[: steps * size]).view(steps, size).numpy()
batches = ((torch.tensor(images[rows], dtype=dtype).flatten(1), torch.tensor(labels[rows]).long()) for rows in order)
for x, y in trial.steps(batches, weights=model.state_dict):
    if change != "gradients not zeroed":
        optimizer.zero_grad()
    parts = 4 if change == "micro-batches" else 1
    for part in zip(x.chunk(parts), y.chunk(parts), strict=True):
        (loss_of(*part) / parts).backward()
    if change == "clipped gradient":
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
    if change != "no optimiser step":
        optimizer.step()
        schedule.step()
