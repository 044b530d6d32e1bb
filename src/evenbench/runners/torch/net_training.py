"""Trains a declared net in PyTorch: eager or compiled, alone or as one rank of DistributedDataParallel."""

from __future__ import annotations

from contextlib import nullcontext
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

from evenbench import trial
from evenbench.runners.net_job import NetJob
from evenbench.runners.torch.conditions import HALVES, set_conditions, torch_compile
from evenbench.runners.torch.net_layers import Net
from evenbench.runners.torch.ranks import join


def build_optimizer(job: NetJob, model: Any) -> Any:
    trained = [tensor for tensor in model.parameters() if tensor.requires_grad]
    if job.optimizer == "sgd":
        return torch.optim.SGD(trained, job.lr, job.momentum, nesterov=job.nesterov, weight_decay=job.l2, fused=True)
    kind = torch.optim.AdamW if job.optimizer == "adamw" else torch.optim.Adam
    return kind(trained, job.lr, (job.momentum, job.beta2), job.epsilon, job.l2 or job.decoupled_decay, fused=True)


def train(job: NetJob) -> None:
    is_parallel = job.devices > 1
    device = join() if is_parallel else set_conditions(job.device, job.precision, job.threads)
    model = trained = Net(job.layers, job.initial_weights(), device)
    rank = dist.get_rank() if is_parallel else 0
    torch.manual_seed(trial.seed + rank)
    if is_parallel:
        synchronised = nn.SyncBatchNorm.convert_sync_batchnorm(model)
        trained = nn.parallel.DistributedDataParallel(synchronised, gradient_as_bucket_view=True)
    optimizer = build_optimizer(job, model)
    data: list[Any] = [None if array is None else torch.from_numpy(array).to(device) for array in job.data()]
    inputs, targets, rows = data
    if job.loss == "cross_entropy":
        targets = targets.long()
    rows = rows.chunk(job.devices, dim=2)[rank]

    def forward(net: Any, *arguments: Any) -> Any:
        with torch.autocast(device.type, HALVES[job.precision]) if job.precision in HALVES else nullcontext():
            return net(*arguments).float()

    def loss_of(x: Any, y: Any) -> Any:
        if job.loss == "contrastive_divergence":
            loss = forward(trained, x, y)
        elif job.loss == "cross_entropy":
            loss = nn.functional.cross_entropy(forward(trained, x), y)
        else:
            loss = nn.functional.mse_loss(forward(trained, x), y.flatten(1))
        return loss if job.loss_scale == 1 else loss * job.loss_scale

    @torch.no_grad()
    def predict() -> Any:
        model.eval()
        scores = job.test_scores(lambda batch: forward(model, torch.from_numpy(batch).to(device)).cpu().numpy())
        model.train()
        return scores

    loss_function = loss_of
    if job.options["compile"]:
        mode = "reduce-overhead" if device.type == "cuda" else None
        is_whole = not is_parallel and not job.has("lstm")  # Those two are not traced.
        loss_function = torch_compile(loss_of, fullgraph=is_whole, mode=mode)
    trial.describe(compile=job.options["compile"])

    for step in trial.steps(job.step_numbers(), weights=model.named_weights, predict=predict):
        if step < len(job.rates):
            optimizer.param_groups[0]["lr"] = float(job.rates[step])
        of_inputs, of_targets = rows[step % len(rows)]
        x = inputs.index_select(0, of_inputs)
        optimizer.zero_grad()
        loss_function(x, x if targets is None else targets.index_select(0, of_targets)).backward()
        optimizer.step()
    trial.finish()
    if is_parallel:
        dist.barrier()
        dist.destroy_process_group()
