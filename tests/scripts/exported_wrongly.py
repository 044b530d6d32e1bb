"""Models whose exports are not the model. Each function plants one such mistake."""

import time

import torch
from torch import nn
from torch.nn import functional


class Planted(nn.Module):
    def __init__(self, right, wrong):
        super().__init__()
        self.embed = nn.Embedding(50, 16)
        self.mix = nn.Linear(16, 16)
        self.right, self.wrong = right, wrong

    def forward(self, x, mask):
        if torch.compiler.is_exporting():
            return self.wrong(self, x, mask)
        time.sleep(0.002)  # Any export would win, if it were allowed to.
        return self.right(self, x, mask)


def pooled(net, x, mask):
    hidden = net.mix(x if x.is_floating_point() else net.embed(x))
    return (functional.gelu(hidden) * mask[..., None]).sum(1)


def of_numbers(wrong, right=pooled):
    return Planted(right, wrong), (torch.randn(1, 12, 16) + 0.5, torch.ones(1, 12))


def of_tokens(wrong, right=pooled):
    return Planted(right, wrong), (torch.randint(1, 50, (1, 12)), torch.ones(1, 12, dtype=torch.long))


def honest():
    return of_tokens(pooled)


def frozen_sign():
    return of_numbers(pooled, lambda net, x, mask: pooled(net, x if x.mean() > 0 else -x, mask))


def frozen_size():
    return of_numbers(pooled, lambda net, x, mask: pooled(net, x / 8 if x.abs().max() > 8 else x, mask))


def frozen_batch():
    return of_tokens(lambda net, x, mask: pooled(net, x[:1], mask[:1]).expand(x.shape[0], -1))


def cut_to_length():
    return of_tokens(lambda net, x, mask: pooled(net, x, mask * (torch.arange(x.shape[1]) < 12)))


def unrolled_length():
    return of_tokens(lambda net, x, mask: sum(pooled(net, x[:, [n]], mask[:, [n]]) for n in range(x.shape[1])))


def dropout_on():
    return of_tokens(lambda net, x, mask: functional.dropout(pooled(net, x, mask), 0.1, training=True))


def lost_mask():
    return of_tokens(lambda net, x, mask: pooled(net, x, torch.ones_like(mask)))


def lost_padding_token():
    return of_tokens(pooled, lambda net, x, mask: pooled(net, x, mask * (x != 0)))


def half_inputs():
    return of_numbers(lambda net, x, mask: pooled(net, x.bfloat16().float(), mask))


def other_activation():
    return of_numbers(lambda net, x, mask: (net.mix(x) * torch.sigmoid(1.702 * net.mix(x)) * mask[..., None]).sum(1))


def frozen_long_branch():
    def by_length(net, x, mask):
        return pooled(net, x, mask) * (2 if x.shape[1] > 40 else 1)

    return of_tokens(by_length, by_length)


def lost_infinities():
    def scores(net, x, mask):
        return net.mix(net.embed(x)).sum(-1)

    return of_tokens(scores, lambda net, x, mask: scores(net, x, mask).masked_fill(mask == 0, -torch.inf))


def lost_lengths():
    def up_to(net, x, lengths):
        return pooled(net, x, torch.arange(x.shape[1]) < lengths[:, None])

    wrong = Planted(up_to, lambda net, x, _: pooled(net, x, torch.ones_like(x)))
    return wrong, (torch.randint(1, 50, (1, 12)), torch.tensor([12]))


def unknown_operator():
    def with_eigenvalues(net, x, mask):
        return torch.linalg.eigvalsh(x.mT @ x) + pooled(net, x, mask)

    return of_numbers(with_eigenvalues, with_eigenvalues)


def branch_on_data():
    def branching(net, x, mask):
        return pooled(net, x if x.sum() > 0 else -x, mask)

    return of_numbers(branching, branching)


def always_random():
    def dropping(net, x, mask):
        return functional.dropout(pooled(net, x, mask), 0.5, training=True)

    return of_tokens(dropping, dropping)
