"""Trains word2vec in PyTorch. The summed loss's gradient is applied by hand, to the rows that a batch touches."""

from __future__ import annotations

from typing import Any

import torch
from torch.nn.functional import embedding, embedding_bag

from evenbench import trial
from evenbench.runners.torch.conditions import set_conditions
from evenbench.runners.word_examples import Examples
from evenbench.runners.word_job import WordJob


def step(vectors: Any, outputs: Any, inputs: Any, weights: Any, targets: Any, signs: Any, lr: float) -> None:
    hidden = embedding_bag(inputs, vectors, mode="sum", per_sample_weights=weights)
    rows = embedding(targets, outputs)
    scores = torch.bmm(hidden[:, None], rows.transpose(1, 2))[:, 0]
    pulls = scores.mul_(signs).neg_().sigmoid_().mul_(signs).mul_(lr)
    change = embedding_bag(targets, outputs, mode="sum", per_sample_weights=pulls)
    add_rows(outputs, targets, torch.mul(pulls[:, :, None], hidden[:, None], out=rows))
    add_rows(vectors, inputs, change if inputs.shape[1] == 1 else weights.sign()[:, :, None] * change[:, None])


def add_rows(table: Any, indices: Any, rows: Any) -> None:
    # On a CPU, `index_add_` takes a far slower path for 32-bit indices.
    table.index_add_(0, indices.long().flatten(), rows.view(-1, table.shape[1]))


@torch.inference_mode()
def main() -> None:
    job = WordJob()
    device = set_conditions(job.device, "fp32", job.threads)
    examples = Examples(job)
    vectors = torch.from_numpy(examples.initial_vectors()).to(device)
    outputs = torch.zeros_like(vectors)
    trial.describe(device=vectors.device.type, batch_size=examples.batch_size)
    for *arrays, lr in examples.blocks():
        tensors = (torch.from_numpy(array).to(device) for array in arrays)
        for inputs, weights, targets, signs in zip(*tensors, strict=True):
            step(vectors, outputs, inputs, weights, targets, signs, lr)
    job.save(examples.words, vectors.cpu().numpy())
    job.report_work({"torch": torch.__version__}, examples.counts.sum())


if __name__ == "__main__":
    main()
