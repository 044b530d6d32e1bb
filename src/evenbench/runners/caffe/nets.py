"""Trains a declared net with Caffe's solver, on Python 3.7."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import caffe
import numpy as np

from evenbench import trial
from evenbench.runners.caffe.net_layers import describe_net, is_fed_channels_first, views_of
from evenbench.runners.net_job import NetJob


def build_solver(job: NetJob) -> Any:
    Path("net.prototxt").write_text(describe_net(job))
    settings = {"net": '"net.prototxt"', "type": '"Nesterov"' if job.nesterov else '"SGD"', "lr_policy": '"fixed"'}
    numbers = {"base_lr": job.lr, "momentum": job.momentum, "weight_decay": job.l2, "random_seed": trial.seed}
    Path("solver.prototxt").write_text("".join(f"{key}: {value}\n" for key, value in {**settings, **numbers}.items()))
    return caffe.get_solver("solver.prototxt")


def with_sequence_marks(net: Any) -> Any:
    """Tell each LSTM that its sequence goes on at every step but the first, and return the net."""
    for name, blob in net.blobs.items():
        if name.startswith("goes_on"):
            blob.data[1:] = 1
    return net


def main() -> None:
    job = NetJob()
    caffe.set_mode_cpu()
    trial.describe(device="cpu", flush_denormals=False, frameworks={"caffe": caffe.__version__})
    solver = build_solver(job)
    net = with_sequence_marks(solver.net)
    initial = job.initial_weights()
    for name, (values, positions) in views_of(job, net).items():
        values[positions] = initial.pop(name)
    inputs, targets, rows = job.data()
    x = net.blobs["x"]
    y = net.blobs["y"]
    axes = (0, 3, 1, 2) if is_fed_channels_first(job) else range(inputs.ndim)

    def weights() -> dict[str, Any]:
        return {name: values[positions] for name, (values, positions) in views_of(job, net).items()}

    def predict() -> Any:
        tested = with_sequence_marks(caffe.Net("net.prototxt", caffe.TEST))
        tested.share_with(net)

        def forward(batch: Any) -> Any:
            tested.blobs["x"].data[...] = batch.transpose(axes)
            tested.forward()
            return tested.blobs["scores"].data

        return job.test_scores(forward)

    for row in trial.steps(job.row_numbers(len(rows)), weights=weights, sync=lambda: None, predict=predict):
        batch = np.take(inputs, rows[row, 0], axis=0)
        x.data[...] = batch.transpose(axes)
        y.data[...] = batch.reshape(len(batch), -1) if targets is None else targets[rows[row, 1]]
        solver.step(1)
    trial.finish()


if __name__ == "__main__":
    main()
