"""The parameters of a net workload."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import Field

from evenbench.workloads import NOT_WORK, OWN_CHOICE, Settings


class NetSettings(Settings):
    layers: Annotated[list[str | dict[str, Any]], OWN_CHOICE] = Field(
        min_length=1, max_length=200, description="Such as [{conv: 20, kernel: 5}, relu, {dense: 10}]"
    )
    loss: Annotated[Literal["cross_entropy", "squared_error"], OWN_CHOICE] = "cross_entropy"
    targets: Literal["labels", "inputs"] = Field("labels", description="What squared error compares the output with")

    data: str = Field(description="A data set's name, an .npz file, or a folder of images, MNIST's or CIFAR's files")
    channels: Literal["last", "first"] = Field("last", description="Where four-dimensional data has them")
    image_size: int | None = Field(None, ge=1, le=4096, description="Scale and crop images to a square of this side")
    samples: int | None = Field(None, ge=1, description="Use at most so many for training, and for the test")
    synthetic: bool = Field(False, description="Random data of the named set's shape. It gives no quality")

    epochs: Annotated[int, OWN_CHOICE] = Field(1, ge=1, le=1_000_000)
    steps: Annotated[int | None, OWN_CHOICE] = Field(None, ge=1, le=10**12, description="In place of epochs")
    batch_size: Annotated[int, OWN_CHOICE] = Field(100, ge=1)
    devices: Annotated[int, NOT_WORK, OWN_CHOICE] = Field(
        1, ge=1, le=1024, description="Train data-parallel on so many"
    )
    batch_per: Annotated[Literal["step", "device"], OWN_CHOICE] = Field(
        "step", description="What holds batch_size samples"
    )

    optimizer: Annotated[Literal["sgd", "adam", "adamw"], OWN_CHOICE] = "sgd"
    lr: Annotated[float, OWN_CHOICE] = Field(0.01, gt=0, description="The learning rate, at its peak")
    momentum: Annotated[float, OWN_CHOICE] = Field(0.9, ge=0, lt=1, description="For Adam, its first beta")
    nesterov: Annotated[bool, OWN_CHOICE] = Field(True, description="For SGD")
    beta2: Annotated[float, OWN_CHOICE] = Field(0.999, gt=0, lt=1, description="For Adam")
    epsilon: Annotated[float, OWN_CHOICE] = Field(
        1e-8, gt=0, description="For Adam, added to the root of the corrected second moment"
    )
    weight_decay: Annotated[float, OWN_CHOICE] = Field(
        0.0, ge=0, description="L2 on every trained tensor; decoupled for AdamW"
    )
    schedule: Annotated[Literal["constant", "step", "linear", "cosine"], OWN_CHOICE] = "constant"
    warmup_steps: Annotated[int, OWN_CHOICE] = Field(
        0, ge=0, le=10**12, description="Over which the rate first rises to lr"
    )
    decay_every: Annotated[int | None, OWN_CHOICE] = Field(
        None, ge=1, le=10**12, description="For `step`; by default a third of the steps"
    )
    decay_by: Annotated[float, OWN_CHOICE] = Field(0.1, gt=0, le=1, description="For `step`, the factor")

    grade_every: Annotated[int | None, NOT_WORK] = Field(
        None, ge=1, description="Steps between gradings; about 30 in all"
    )
