"""Fits or runs a model of transformers or diffusers, eager or compiled."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from evenbench import trial
from evenbench.runners.foundation_job import Batch, FoundationJob, LazyTensor, checkable
from evenbench.runners.stepped_job import FP16_LOSS_SCALE
from evenbench.runners.torch.conditions import HALVES, set_conditions, torch_compile
from evenbench.runners.torch.foundation_models import TASKS, TorchTask

BETA_2 = 0.999


def on_device(job: FoundationJob, function: Callable[[Batch], Any], batch: Batch) -> Any:
    tensors = {name: torch.from_numpy(array).to(job.device) for name, array in batch.items()}
    if job.precision not in HALVES or job.is_decoder:  # A decoder's weights are in that precision already.
        return function(tensors)
    with torch.autocast(job.device, HALVES[job.precision]):
        return function(tensors)


def on_host(tensor: Any) -> Any:
    return tensor.detach().float().cpu()


def compiled(job: FoundationJob, function: Any) -> Any:
    if not job.options["compile"]:
        return function
    return torch_compile(function, mode="reduce-overhead" if job.device == "cuda" else None)


def fit(job: FoundationJob, task: TorchTask) -> None:
    model = task.model
    settings = job.optimizer
    loss_of = compiled(job, task.loss)
    trained = {name: tensor for name, tensor in model.named_parameters() if tensor.requires_grad}
    optimizer = torch.optim.AdamW(trained.values(), settings["lr"], weight_decay=settings["weight_decay"], fused=True)
    scaler = torch.amp.GradScaler(job.device, FP16_LOSS_SCALE, enabled=job.precision == "fp16")
    weights = {name: LazyTensor(partial(on_host, tensor)) for name, tensor in trained.items()}

    @torch.no_grad()
    def scores(batch: Batch) -> Any:
        model.eval()
        result = on_device(job, task.infer, batch).cpu()
        model.train(not trial.checking)
        return result

    model.train(not trial.checking)
    loop = trial.steps(job.batches(), checkable(weights), getattr(torch, job.device).synchronize, job.grader(scores))
    for step, batch in enumerate(loop, 1):
        # Keras adds its epsilon before the bias correction, and PyTorch after it.
        optimizer.param_groups[0]["eps"] = settings["epsilon"] / math.sqrt(1 - BETA_2**step)
        optimizer.zero_grad()
        scaler.scale(on_device(job, loss_of, batch)).backward()
        scaler.step(optimizer)
        scaler.update()
    trial.finish()


def predict(job: FoundationJob, task: TorchTask) -> None:
    # `forward` itself, since `generate` and pipelines would go round a compiled wrapper.
    task.model.forward = compiled(job, task.model.eval().forward)
    # Inference mode spares each eager operation some bookkeeping.
    with torch.no_grad() if job.options["compile"] else torch.inference_mode():
        job.infer(lambda batch: on_device(job, task.infer, batch).cpu(), task.explain)


def main() -> None:
    job = FoundationJob()
    set_conditions(job.device, job.precision, job.threads)
    task = TASKS[job.architecture](job)
    trial.describe(compile=job.options["compile"], device=next(task.model.parameters()).device.type, notes=task.notes)
    if job.is_training:
        fit(job, task)
    else:
        predict(job, task)


if __name__ == "__main__":
    main()
