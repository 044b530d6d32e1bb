"""Trains a small transformer with AdamW for 4 epochs of 16 steps, with the bug that the argument names.

A step accumulates three batches, and an epoch's last step has only one. Nothing is seeded.
"""

import sys
from itertools import islice

import synthetic
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader

case = sys.argv[1]
WIDTH, ACCUMULATION, STEPS = 32, 3, 64


class LanguageModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(synthetic.WORDS, WIDTH)
        self.positions = nn.Embedding(synthetic.LONGEST, WIDTH)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, 2, 2 * WIDTH, 0.1, "gelu", batch_first=True, norm_first=True)
            for _ in range(2)
        )
        self.norm = nn.LayerNorm(WIDTH)
        self.head = nn.Linear(WIDTH, synthetic.WORDS)

    def forward(self, words):
        x = self.words(words) + self.positions.weight
        mask = nn.Transformer.generate_square_subsequent_mask(words.shape[1])
        for layer in self.layers:
            x = layer(x, mask, is_causal=True)
        return self.head(self.norm(x))


def summed_loss(scores, words):
    if case == "labels-shifted-twice":
        scores, words = scores[:, :-1], words[:, 1:]
    scores, targets = scores[:, :-1].flatten(0, 1), words[:, 1:].flatten()
    return functional.cross_entropy(scores, targets, ignore_index=synthetic.PADDING, reduction="sum")


def count_targets(words):
    counted = words if case == "first-token-counted" else words[:, 1:]
    return (counted != synthetic.PADDING).sum()


def windows(loader):
    batches = iter(loader)
    while window := list(islice(batches, ACCUMULATION)):
        yield window


rows = torch.from_numpy(synthetic.sentences(432))
loader, held_out = DataLoader(rows[:368], batch_size=8, shuffle=True), rows[368:]

model = LanguageModel()
exempt = ("bias", "LayerNorm.weight") if case == "norms-decayed" else ("bias", "norm")
decayed, undecayed = [], []
for name, tensor in model.named_parameters():
    (undecayed if any(part in name for part in exempt) else decayed).append(tensor)
groups = [{"params": decayed, "weight_decay": 0.1}, {"params": undecayed, "weight_decay": 0.0}]
optimizer = torch.optim.AdamW(groups, lr=5e-3)
schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min((step + 1) / 8, 1.1 - step / STEPS))

for epoch in range(4):
    model.train()
    for window in windows(loader):
        optimizer.zero_grad()
        targets = sum(map(count_targets, window))
        for words in window:
            if case == "zeroed-each-batch":
                optimizer.zero_grad()
            loss = summed_loss(model(words), words)
            if case == "mean-of-means":
                loss = loss / count_targets(words) / len(window)
            elif case == "short-window-underscaled":
                loss = loss / targets * (len(window) / ACCUMULATION)
            else:
                loss = loss / targets
            loss.backward()
        if case == "short-window-dropped" and len(window) < ACCUMULATION:
            continue
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
    model.eval()
    with torch.no_grad():
        print(
            f"epoch {epoch + 1}: held-out loss {summed_loss(model(held_out), held_out) / count_targets(held_out):.4f}"
        )
