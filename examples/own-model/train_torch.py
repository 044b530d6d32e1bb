"""Runs on its own too: python train_torch.py"""

from collections import OrderedDict

import torch
from spirals import CLASSES, TEST, TRAIN
from torch import nn

from evenbench import trial

settings = {"epochs": 4, "batch_size": 128, "lr": 1e-3, "dropout": 0.2} | trial.params
torch.manual_seed(trial.seed)
model = nn.Sequential(
    OrderedDict(
        first=nn.Linear(2, 256),
        first_act=nn.GELU(),
        second=nn.Linear(256, 256),
        second_act=nn.GELU(),
        # Each framework draws its own masks, so dropout is off while the work is checked.
        dropout=nn.Dropout(0.0 if trial.checking else settings["dropout"]),
        scores=nn.Linear(256, CLASSES),
    )
)
model.load_state_dict(trial.start(model.state_dict()))
optimizer = torch.optim.Adam(model.parameters(), lr=settings["lr"], fused=True)
points, labels = map(torch.from_numpy, TRAIN)

for epoch in range(settings["epochs"]):
    order = torch.tensor(trial.order(len(points), epoch))
    loader = ((points[rows], labels[rows]) for rows in order.split(settings["batch_size"]))
    for x, y in trial.steps(loader, weights=model.state_dict):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()

with torch.no_grad():
    accuracy = (model.eval()(torch.from_numpy(TEST[0])).argmax(1).numpy() == TEST[1]).mean()
print(f"accuracy {accuracy:.4f}")
trial.report(accuracy=accuracy)
