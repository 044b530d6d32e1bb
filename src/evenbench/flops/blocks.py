"""The blocks that language models are stacked from, and the multiply-adds that each takes for one token."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

MAX_LAYERS = 10_000


class Block(Protocol):
    def multiply_adds(self, width: int, length: int) -> int:
        """Count one token's forward pass, in a model of this width and a sequence of this length."""


@dataclass(frozen=True)
class Attention:
    heads: int
    kv_heads: int
    head_width: int
    #: The most keys that a token sees, in a sliding window or a chunk. 0 for all.
    window: int = 0
    has_output_gate: bool = False

    def multiply_adds(self, width: int, length: int) -> int:
        matrices = 3 if self.has_output_gate else 2
        projections = width * self.head_width * (matrices * self.heads + 2 * self.kv_heads)
        keys = min(self.window or length, length)
        return projections + 2 * keys * self.heads * self.head_width


@dataclass(frozen=True)
class LatentAttention:
    """Attention whose keys and values, and often queries, are expanded from a vector of low rank."""

    heads: int
    #: 0 if queries are projected directly.
    query_rank: int
    kv_rank: int
    #: A query or key has a part without rotary positions and a part with them.
    plain_width: int
    rotary_width: int
    value_width: int

    def multiply_adds(self, width: int, length: int) -> int:
        all_queries = self.heads * (self.plain_width + self.rotary_width)
        all_values = self.heads * self.value_width
        queries = self.query_rank * (width + all_queries) if self.query_rank else width * all_queries
        compression = width * (self.kv_rank + self.rotary_width)
        expansion = self.kv_rank * (self.heads * self.plain_width + all_values)
        return queries + compression + expansion + all_values * width + length * (all_queries + all_values)


@dataclass(frozen=True)
class GatedDeltaNet:
    """Linear attention. Each token reads its head's state by its key, writes it, and reads it by its query."""

    key_heads: int
    key_width: int
    value_heads: int
    value_width: int
    kernel: int

    def multiply_adds(self, width: int, length: int) -> int:
        all_values = self.value_heads * self.value_width
        convolved = 2 * self.key_heads * self.key_width + all_values
        gates = all_values + 2 * self.value_heads
        return width * (convolved + gates + all_values) + convolved * self.kernel + 3 * all_values * self.key_width


@dataclass(frozen=True)
class Mamba2:
    """A state-space layer. Each token writes its head's state, and reads it."""

    heads: int
    head_width: int
    groups: int
    state_width: int
    kernel: int

    def multiply_adds(self, width: int, length: int) -> int:
        inner = self.heads * self.head_width
        convolved = inner + 2 * self.groups * self.state_width
        gates = inner + self.heads
        return width * (convolved + gates + inner) + convolved * self.kernel + 2 * inner * self.state_width


@dataclass(frozen=True)
class Mlp:
    inner_width: int
    is_gated: bool = True

    def multiply_adds(self, width: int, length: int) -> int:
        return (3 if self.is_gated else 2) * width * self.inner_width


@dataclass(frozen=True)
class Experts:
    """A router, the experts that it picks for a token, and the shared ones that every token passes."""

    count: int
    active: int
    expert: Mlp
    #: Of all shared experts together.
    shared_width: int = 0
    has_shared_gate: bool = False
    #: The routed experts work on a projection of this width. 0 for the model's own.
    latent_width: int = 0

    def multiply_adds(self, width: int, length: int) -> int:
        routing = width * (self.count + self.has_shared_gate + 2 * self.latent_width)
        routed = self.active * self.expert.multiply_adds(self.latent_width or width, length)
        return routing + routed + Mlp(self.shared_width, self.expert.is_gated).multiply_adds(width, length)


@dataclass(frozen=True)
class Projection:
    """A square matrix, as encoders have before their output."""

    def multiply_adds(self, width: int, length: int) -> int:
        return width * width


@dataclass(frozen=True)
class Stack:
    """A language model: its blocks, and an output over its vocabulary."""

    width: int
    vocabulary: int
    blocks: tuple[Block, ...]

    def flops_per_sample(self, length: int) -> float:
        """Count the FLOPs of one sequence's forward and backward pass.

        A multiply-add is 2. Attention is not halved for the causal mask, and recomputation does not count.
        """
        per_token = sum(block.multiply_adds(self.width, length) for block in self.blocks)
        return 6.0 * length * (per_token + self.width * self.vocabulary)


class NotCountable(ValueError):
    """Says why a model's FLOPs can't be known."""
