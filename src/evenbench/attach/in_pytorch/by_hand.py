"""Stands in for the optimiser of a script that updates its weights by hand."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn

WATCHED_VALUES = 256


class ByHand:
    """Holds the tensors that a loss depends on, and tells when they have changed."""

    def __init__(self, loss: Any) -> None:
        leaves = _leaves_of(loss)
        tensors = [leaf for leaf in leaves if isinstance(leaf, nn.Parameter)] or leaves
        self.param_groups = [{"params": tensors}]
        self.defaults: dict[str, Any] = {}
        #: Those nearest to the loss, whose gradients are dense.
        self._watched = tensors[:2]
        self._values: list[Any] = []
        self.remember()

    def remember(self) -> None:
        self._values = [values.clone() for values in self._current()]

    def has_updated(self) -> bool:
        return not all(torch.equal(now.to(before), before) for now, before in zip(self._current(), self._values))

    def _current(self) -> list[Any]:
        return [tensor.detach().flatten()[:WATCHED_VALUES] for tensor in self._watched]


def _leaves_of(loss: Any) -> list[Any]:
    nodes = [loss.grad_fn]
    seen = {None, loss.grad_fn}
    for node in nodes:
        for following, _ in getattr(node, "next_functions", ()):
            if following not in seen:
                seen.add(following)
                nodes.append(following)
    return [node.variable for node in nodes if hasattr(node, "variable")]
