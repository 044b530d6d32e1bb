"""The parameters of a net workload."""

from __future__ import annotations

from typing import Any, Literal

from pydantic import Field

from evenbench.workloads import Settings


class NetSettings(Settings):
    layers: list[str | dict[str, Any]] = Field(
        min_length=1, max_length=200, description="Such as [{conv: 20, kernel: 5}, relu, {dense: 10}]"
    )
    loss: Literal["cross_entropy", "squared_error"] = "cross_entropy"
    targets: Literal["labels", "inputs"] = Field("labels", description="What squared error compares the output with")

    data: str = Field(description="A data set's name, an .npz file, or a folder of images, MNIST's or CIFAR's files")
    channels: Literal["last", "first"] = Field("last", description="Where four-dimensional data has them")
    image_size: int | None = Field(None, ge=1, le=4096, description="Scale and crop images to a square of this side")
    samples: int | None = Field(None, ge=1, description="Use at most so many for training, and for the test")
    synthetic: bool = Field(False, description="Random data of the named set's shape. It gives no quality")

    epochs: int = Field(1, ge=1, le=1_000_000)
    steps: int | None = Field(None, ge=1, le=10**12, description="In place of epochs")
    batch_size: int = Field(100, ge=1)
    devices: int = Field(1, ge=1, le=1024, description="Train data-parallel on so many")
    batch_per: Literal["step", "device"] = Field("step", description="What holds batch_size samples")

    optimizer: Literal["sgd", "adam", "adamw"] = "sgd"
    lr: float = Field(0.01, gt=0, description="The learning rate, at its peak")
    momentum: float = Field(0.9, ge=0, lt=1, description="For Adam, its first beta")
    nesterov: bool = Field(True, description="For SGD")
    beta2: float = Field(0.999, gt=0, lt=1, description="For Adam")
    epsilon: float = Field(1e-8, gt=0, description="For Adam, added to the root of the corrected second moment")
    weight_decay: float = Field(0.0, ge=0, description="L2 on every trained tensor; decoupled for AdamW")
    schedule: Literal["constant", "step", "linear", "cosine"] = "constant"
    warmup_steps: int = Field(0, ge=0, le=10**12, description="Over which the rate first rises to lr")
    decay_every: int | None = Field(None, ge=1, le=10**12, description="For `step`; by default a third of the steps")
    decay_by: float = Field(0.1, gt=0, le=1, description="For `step`, the factor")

    grade_every: int | None = Field(None, ge=1, description="Steps between gradings; about 30 in all")
