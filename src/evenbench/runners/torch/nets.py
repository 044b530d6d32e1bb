"""Trains a declared net in PyTorch, eager or compiled."""

from __future__ import annotations

from collections import OrderedDict
from typing import Any

import torch
from torch import nn

from evenbench import trial
from evenbench.runners.net_job import NetJob
from evenbench.runners.torch.conditions import HALVES, set_conditions

ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "sigmoid": nn.Sigmoid}


class FlattenChannelsLast(nn.Module):
    def forward(self, images: Any) -> Any:
        # A view, since the images lie in memory as NHWC.
        return images.permute(0, 2, 3, 1).flatten(1)


def build_layer(layer: dict[str, Any]) -> Any:
    match layer["kind"]:
        case "dense":
            return nn.Linear(layer["input_shape"][-1], layer["size"])
        case "conv":
            return nn.Conv2d(layer["input_shape"][-1], layer["size"], layer["kernel"], layer["stride"])
        case "maxpool":
            return nn.MaxPool2d(layer["kernel"], layer["stride"])
        case "flatten":
            return FlattenChannelsLast()
    return ACTIVATIONS[layer["kind"]]()


def torch_layout(array: Any) -> Any:
    tensor = torch.from_numpy(array)
    return tensor.permute(3, 2, 0, 1) if tensor.ndim == 4 else tensor.t()


def channels_first(batch: Any) -> Any:
    return batch.permute(0, 3, 1, 2) if batch.ndim == 4 else batch


def main() -> None:
    job = NetJob()
    device = set_conditions(job.device, job.precision, job.threads)
    model = nn.Sequential(OrderedDict((layer["name"], build_layer(layer)) for layer in job.layers))
    model.load_state_dict({name: torch_layout(array) for name, array in job.initial_weights().items()})
    model.to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(
        model.parameters(),
        lr=job.lr,
        momentum=job.momentum,
        nesterov=job.nesterov,
        weight_decay=job.weight_decay,
        fused=True,
    )
    inputs = torch.from_numpy(trial.load("x_train")).to(device)
    labels = torch.from_numpy(trial.load("y_train")).long().to(device)
    indices = torch.from_numpy(job.batch_indices()).to(device)

    def forward(batch: Any) -> Any:
        if job.precision not in HALVES:
            return model(channels_first(batch))
        with torch.autocast(device.type, HALVES[job.precision]):
            return model(channels_first(batch)).float()

    def loss_of(batch: Any, targets: Any) -> Any:
        loss = nn.functional.cross_entropy(forward(batch), targets)
        return loss if job.loss_scale == 1 else loss * job.loss_scale

    @torch.no_grad()
    def predict() -> Any:
        return job.test_scores(lambda batch: forward(torch.from_numpy(batch).to(device)).cpu())

    loss_function = loss_of
    if job.options["compile"]:
        mode = "reduce-overhead" if device.type == "cuda" else None
        loss_function = torch.compile(loss_of, fullgraph=True, dynamic=False, mode=mode)
    trial.describe(compile=job.options["compile"])

    for row in trial.steps(job.row_numbers(len(indices)), weights=model.state_dict, predict=predict):
        batch = indices[row]
        optimizer.zero_grad()
        loss_function(inputs.index_select(0, batch), labels.index_select(0, batch)).backward()
        optimizer.step()
    trial.finish()


if __name__ == "__main__":
    main()
