"""A workload of a new family. This module runs in the harness, so it imports no framework."""

import numpy as np
from pydantic import Field

from evenbench.workloads import Settings, SteppedJob, Workload


class LeastSquaresSettings(Settings):
    samples: int = Field(4096, ge=1, le=10**6)
    features: int = Field(64, ge=1, le=1024)
    steps: int = Field(200, ge=4)
    lr: float = Field(0.1, gt=0)


class LeastSquares(Workload):
    def resolve(self, settings, folder):
        return settings.model_dump()

    def prepare(self, params, progress):
        return {"inputs": "seeded"}

    def job(self, params, seed, folder):
        random = np.random.default_rng(seed)
        x = random.standard_normal((params["samples"], params["features"]), np.float32)
        inputs = {"x": folder / "x.npy", "y": folder / "y.npy"}
        np.save(inputs["x"], x)
        np.save(inputs["y"], x @ random.standard_normal(params["features"], np.float32))
        return SteppedJob(spec=params, inputs=inputs, steps=params["steps"], batch_size=params["samples"])


WORKLOADS = [
    LeastSquares(
        name="least-squares",
        summary="Linear regression by gradient descent",
        family="regression",
        settings=LeastSquaresSettings,
        contenders=("numpy",),
    )
]
