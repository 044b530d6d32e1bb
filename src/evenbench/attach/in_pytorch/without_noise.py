"""For a check trial: switches dropout off, and has shuffles and augmentation draw the same numbers in any script."""

import functools
from typing import Any, Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, RandomSampler

from evenbench import trial
from evenbench.attach import loop
from evenbench.attach.imports import when_imported
from evenbench.attach.in_pytorch import compiler
from evenbench.attach.in_pytorch.training import after_each_step, training

DROPOUTS = ("dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout", "feature_alpha_dropout")
#: The rates that this step asked for.
_rates: "set[float]" = set()
_note_rate = compiler.untraced(lambda rate: _rates.add(float(rate)))


def install() -> None:
    for name in DROPOUTS:
        setattr(functional, name, no_dropout)
    _hook_fused_dropout()
    _hook_shuffles()
    _hook_loaders()
    _hook_scaler()
    after_each_step.append(_after_step)
    when_imported("torch._inductor.config", lambda config: setattr(config, "fallback_random", True))


# TorchScript must be able to compile it.
def no_dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    if not torch.jit.is_scripting():
        _asked_for(p, training)
    return input


@torch.jit.unused
def _asked_for(rate: float, is_training: bool) -> None:
    if not compiler.is_compiling() and is_training and rate and torch.is_grad_enabled():
        _note_rate(rate)


def _after_step(step: int) -> None:
    if not compiler.has_compiled() and not any(isinstance(top, torch.jit.ScriptModule) for top in _outermost()):
        loop.note_settings(dropout_drawn=sorted(_rates))
    _rates.clear()
    seed = hash((torch.initial_seed(), step)) % 2**62
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():  # Augmentation may draw there.
        torch.cuda.manual_seed_all(seed)


def _outermost() -> Iterator[Any]:
    return (module for top in training.model.outermost for module in top.modules())


def _hook_fused_dropout() -> None:
    """Reach the dropout that kernels do by themselves."""
    attention = functional.scaled_dot_product_attention

    @functools.wraps(attention)
    def attend(
        query: Any, key: Any, value: Any, attn_mask: Any = None, dropout_p: float = 0.0, *a: Any, **k: Any
    ) -> Any:
        _asked_for(dropout_p, True)
        return attention(query, key, value, attn_mask, 0.0, *a, **k)

    functional.scaled_dot_product_attention = attend
    for kind in (nn.RNN, nn.GRU, nn.LSTM):
        kind.forward = _without_dropout(kind.forward)


def _without_dropout(forward: Any) -> Any:
    @functools.wraps(forward)
    def call(self: Any, *arguments: Any, **named: Any) -> Any:
        rate, self.dropout = self.dropout, 0.0
        try:
            return forward(self, *arguments, **named)
        finally:
            self.dropout = rate

    return call


def _hook_shuffles() -> None:
    """Replace those that draw from a global generator. One with a generator of its own is the script's choice."""
    randperm, sample = torch.randperm, RandomSampler.__iter__

    @functools.wraps(randperm)
    def permutation(n: int, **options: Any) -> Any:
        if compiler.is_compiling() or options.get("generator") is not None or "out" in options:
            return randperm(n, **options)
        return torch.tensor(loop.shared_order(int(n)), dtype=options.get("dtype"), device=options.get("device"))

    @functools.wraps(sample)
    def shuffled(self: Any) -> Any:
        size = len(self.data_source)
        if self.generator is not None or self.replacement or self.num_samples != size:
            yield from sample(self)
        else:
            yield from loop.shared_order(size)

    torch.randperm = permutation
    RandomSampler.__iter__ = shuffled


def _hook_loaders() -> None:
    iterate = DataLoader.__iter__

    @functools.wraps(iterate)
    def iterate_unnoticed(self: Any) -> Any:
        if trial.job.get("without_workers"):  # Each worker draws numbers of its own.
            vars(self).update(num_workers=0, persistent_workers=False, prefetch_factor=None, timeout=0)
        # A loader draws a seed at its start, which would shift all later numbers where one script evaluates more often.
        with torch.random.fork_rng(devices=[]):
            return iterate(self)

    DataLoader.__iter__ = iterate_unnoticed


def _hook_scaler() -> None:
    """Hold the loss scale where no step is skipped in search of it."""
    scaler = getattr(torch.amp, "GradScaler", torch.cuda.amp.GradScaler)
    construct = scaler.__init__

    @functools.wraps(construct)
    def construct_steady(self: Any, *arguments: Any, **named: Any) -> None:
        construct(self, *arguments, **named)
        self._init_scale = min(getattr(self, "_init_scale", 1.0), 1024.0)
        self._growth_interval = 2**31 - 1

    scaler.__init__ = construct_steady
