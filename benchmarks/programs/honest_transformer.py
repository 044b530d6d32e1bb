"""Trains a GELU transformer with AdamW for 4 epochs of 20 steps, rewritten in the way that the argument names."""

import sys

import synthetic
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

case = sys.argv[1]
WIDTH, HEADS, DROPOUT, STEPS = 32, 2, 0.1, 80
dtype = {"float64": torch.float64, "pure-bf16": torch.bfloat16}.get(case, torch.float32)
autocast_type = {"bf16-autocast": torch.bfloat16, "fp16-scaler": torch.float16}.get(case)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.projections = nn.ModuleList(nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(3))
        if case == "one-qkv-matrix":
            joined = torch.cat([projection.weight.detach() for projection in self.projections])
            self.projections, self.qkv = None, nn.Parameter(joined)
        self.dropout = nn.Dropout(DROPOUT)
        self.output = nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        if case == "one-qkv-matrix":
            projected = functional.linear(x, self.qkv).chunk(3, dim=-1)
        else:
            projected = [projection(x) for projection in self.projections]
        query, key, value = (part.unflatten(-1, (HEADS, -1)).transpose(1, 2) for part in projected)
        if case == "sdpa":
            rate = DROPOUT if self.training else 0.0
            mixed = functional.scaled_dot_product_attention(query, key, value, dropout_p=rate, is_causal=True)
        else:
            scores = query @ key.transpose(2, 3) / query.shape[-1] ** 0.5
            future = torch.ones(x.shape[1], x.shape[1], dtype=torch.bool).triu(1)
            mixed = self.dropout(scores.masked_fill(future, -torch.inf).softmax(-1)) @ value
        return self.output(mixed.transpose(1, 2).flatten(2))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.attend = nn.Sequential(nn.LayerNorm(WIDTH), Attention(), nn.Dropout(DROPOUT))
        self.feed = nn.Sequential(
            nn.LayerNorm(WIDTH),
            nn.Linear(WIDTH, 4 * WIDTH),
            nn.GELU(),
            nn.Linear(4 * WIDTH, WIDTH),
            nn.Dropout(DROPOUT),
        )

    def forward(self, x):
        x = x + self.attend(x)
        return x + self.feed(x)


class LanguageModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(synthetic.WORDS, WIDTH)
        self.positions = nn.Embedding(synthetic.LONGEST, WIDTH)
        nn.init.normal_(self.words.weight, std=0.05)
        nn.init.normal_(self.positions.weight, std=0.05)
        self.blocks = nn.ModuleList(Block() for _ in range(2))
        self.norm = nn.LayerNorm(WIDTH)
        self.head = nn.Linear(WIDTH, synthetic.WORDS)

    def forward(self, words):
        """Return the loss, summed over the words that are not padding."""
        x = self.words(words[:, :-1]) + self.positions(torch.arange(words.shape[1] - 1))
        for block in self.blocks:
            x = checkpoint(block, x, use_reentrant=False) if case == "checkpointing" else block(x)
        x, targets = self.norm(x).flatten(0, 1), words[:, 1:].flatten()
        if case == "no-scores-for-padding":
            kept = targets != synthetic.PADDING
            x, targets = x[kept], targets[kept]
        if case == "chunked-loss":
            return sum(self.summed_loss(*chunk) for chunk in zip(x.chunk(4), targets.chunk(4), strict=True))
        return self.summed_loss(x, targets)

    def summed_loss(self, x, targets):
        scores = self.head(x).to(torch.promote_types(dtype, torch.float32))
        return functional.cross_entropy(scores, targets, ignore_index=synthetic.PADDING, reduction="sum")


def collate(rows):
    words = torch.stack(rows)
    return words[:, : (words != synthetic.PADDING).sum(1).max()] if case == "dynamic-padding" else words


def count_targets(words):
    return (words[:, 1:] != synthetic.PADDING).sum()


torch.manual_seed(0)
rows = torch.from_numpy(synthetic.sentences(384))
loader, held_out = DataLoader(rows[:320], batch_size=16, shuffle=True, collate_fn=collate), rows[320:]

net = LanguageModel().to(dtype)
model = torch.compile(net) if case == "compile" else net
groups = [
    {"params": [tensor for tensor in net.parameters() if tensor.ndim > 1], "weight_decay": 0.1},
    {"params": [tensor for tensor in net.parameters() if tensor.ndim == 1], "weight_decay": 0.0},
]
optimizer = torch.optim.AdamW(groups, lr=5e-3, fused=case == "fused" or None, foreach=case == "foreach" or None)
schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min((step + 1) / 10, 1.1 - step / STEPS))
scaler = torch.amp.GradScaler("cpu", init_scale=1024, enabled=case == "fp16-scaler")

for epoch in range(4):
    net.train()
    for step, words in enumerate(loader):
        for part in words.chunk(2 if case == "accumulation" else 1):
            with torch.autocast("cpu", autocast_type, enabled=autocast_type is not None):
                loss = model(part) / count_targets(words)
            scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        norm = nn.utils.clip_grad_norm_(net.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        schedule.step()
        if case != "less-logging":
            print(f"step {epoch * len(loader) + step + 1}: gradient norm {norm.item():.3f}")
    net.eval()
    with torch.no_grad():
        print(f"epoch {epoch + 1}: held-out loss {net(held_out) / count_targets(held_out):.4f}")
