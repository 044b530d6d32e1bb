"""Trains an LSTM with Adam for 4 epochs of 20 steps, rewritten in the way that the argument names.

Nothing is seeded.
"""

import sys

import synthetic
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import rnn
from torch.utils.data import DataLoader

case = sys.argv[1]
WIDTH = 48


class LanguageModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(synthetic.WORDS, WIDTH)
        self.lstm = nn.LSTM(WIDTH, WIDTH, batch_first=case != "time-first")
        self.dropout = nn.Dropout(0.2)
        self.head = nn.Linear(WIDTH, synthetic.WORDS)

    def forward(self, words):
        x = self.dropout(self.words(words))
        if case == "time-first":
            states = self.lstm(x.transpose(0, 1))[0].transpose(0, 1)
        elif case == "packed-sequences":
            lengths = (words != synthetic.PADDING).sum(1)
            packed = rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
            states = rnn.pad_packed_sequence(self.lstm(packed)[0], batch_first=True, total_length=x.shape[1])[0]
        elif case == "written-out-cell":
            states = self.written_out(x)
        else:
            states = self.lstm(x)[0]
        return self.head(self.dropout(states))

    def written_out(self, x):
        lstm, states = self.lstm, []
        state = memory = x.new_zeros(len(x), WIDTH)
        for from_input in functional.linear(x, lstm.weight_ih_l0, lstm.bias_ih_l0).unbind(1):
            gates = from_input + functional.linear(state, lstm.weight_hh_l0, lstm.bias_hh_l0)
            write, forget, candidate, read = gates.chunk(4, dim=1)
            memory = forget.sigmoid() * memory + write.sigmoid() * candidate.tanh()
            state = read.sigmoid() * memory.tanh()
            states.append(state)
        return torch.stack(states, dim=1)


def loss_of(words):
    scores = model(words[:, :-1])
    return functional.cross_entropy(scores.flatten(0, 1), words[:, 1:].flatten(), ignore_index=synthetic.PADDING)


rows = torch.from_numpy(synthetic.sentences(384))
loader, held_out = DataLoader(rows[:320], batch_size=16, shuffle=True), rows[320:]
model = LanguageModel().to(torch.float64 if case == "float64" else torch.float32)
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2, fused=case == "fused" or None)

for epoch in range(4):
    model.train()
    for words in loader:
        if case == "dynamic-padding":
            words = words[:, : (words != synthetic.PADDING).sum(1).max()]
        model.zero_grad()
        loss_of(words).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.25, foreach=case == "foreach-clipping")
        optimizer.step()
    model.eval()
    with torch.no_grad():
        print(f"epoch {epoch + 1}: held-out loss {loss_of(held_out):.4f}")
