"""The parameters of a net workload."""

from __future__ import annotations

from typing import Any, Literal

from pydantic import Field

from evenbench.workloads import Settings


class NetSettings(Settings):
    layers: list[str | dict[str, Any]] = Field(
        min_length=1, max_length=200, description="Such as [{conv: 20, kernel: 5}, relu, {dense: 10}]"
    )
    data: str = Field(description="A data set's name, an .npz file, or a folder of MNIST-style files")
    channels: Literal["last", "first"] = Field("last", description="Where four-dimensional data has them")
    epochs: int = Field(1, ge=1, le=1_000_000)
    steps: int | None = Field(None, ge=1, le=10**12, description="In place of epochs")
    batch_size: int = Field(100, ge=1)
    optimizer: Literal["sgd"] = "sgd"
    lr: float = Field(0.01, gt=0, description="The learning rate, constant")
    momentum: float = Field(0.9, ge=0, lt=1)
    nesterov: bool = True
    weight_decay: float = Field(0.0, ge=0, description="L2: adds this times w to each gradient, biases too")
    grade_every: int | None = Field(None, ge=1, description="Steps between gradings; about 30 in all")
