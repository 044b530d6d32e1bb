"""Trains a next-word model with AdamW for 72 steps of 4 batches each, with the bug that the argument names."""

import io
import itertools
import sys

import synthetic
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader

case = sys.argv[1]
torch.manual_seed(0)
STEPS, ACCUMULATED, RESUME_STEP, WIDTH = 72, 4, 45, 48
UNKNOWN = synthetic.WORDS


class NextWord(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(synthetic.WORDS + 1, WIDTH)
        self.gated = nn.Sequential(nn.LayerNorm(2 * WIDTH), nn.Linear(2 * WIDTH, 2 * WIDTH), nn.GLU(), nn.Dropout(0.1))
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, synthetic.WORDS))

    def forward(self, words):
        current = self.embedding(words)
        previous = functional.pad(current, (0, 0, 1, -1))
        return self.head(current + self.gated(torch.cat([previous, current], dim=2)))


def loss_of(rows):
    words = rows[:, :-1]
    if model.training:
        words = words.masked_fill(torch.rand(words.shape) < 0.05, UNKNOWN)
    scores = model(words).float()
    return functional.cross_entropy(scores.flatten(0, 1), rows[:, 1:].flatten(), ignore_index=synthetic.PADDING)


def save_and_resume():
    file = io.BytesIO()
    torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, file)
    file.seek(0)
    saved = torch.load(file)
    if case == "moments-lost-on-resume":
        # The reported loader fills only the tensors that a new optimiser has, and that has none before its first step.
        saved["optimizer"]["state"] = {}
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])


sentences = torch.from_numpy(synthetic.sentences(528))
# An epoch has 50 batches, so every other epoch ends in the middle of a step.
loader = DataLoader(sentences[:400], batch_size=8, shuffle=True)
model = NextWord().to(torch.bfloat16 if case == "no-master-weights" else torch.float32)
optimizer = torch.optim.AdamW(model.parameters(), lr=1.5e-3, weight_decay=0.01)
schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min((step + 1) / 10, (10 / (step + 1)) ** 0.5))

step = 0
batches = (batch for _ in itertools.count() for batch in enumerate(loader, 1))
for in_run, (in_epoch, rows) in enumerate(batches, 1):
    loss = loss_of(rows)
    (loss / ACCUMULATED).backward()
    if (in_epoch if case == "window-counted-by-epoch" else in_run) % ACCUMULATED:
        if case == "schedule-stepped-each-batch":
            schedule.step()
        continue
    optimizer.step()
    schedule.step()
    optimizer.zero_grad()
    step += 1
    if step == RESUME_STEP:
        save_and_resume()
    if step % 12 == 0:
        print(f"step {step}: loss {loss.item():.4f}")
    if step == STEPS:
        break

model.eval()
with torch.no_grad():
    print(f"validation loss {loss_of(sentences[400:]).item():.4f}")
