"""How many tokens a reply held, by the server's usage or else by its text."""

from __future__ import annotations

from typing import NamedTuple

from evenbench.loadgen.reply import Reply
from evenbench.loadgen.tokenizer import Tokenizer

MOST_TOKENS = 2**31 - 1
#: Few texts have more tokens than this for each word.
MOST_TOKENS_PER_WORD = 2


class OutputCount(NamedTuple):
    #: With the reasoning, streamed or not.
    tokens: int
    reasoning: int = 0
    is_estimate: bool = False
    #: True if it is only the fewest that the chunks can have held.
    is_floor: bool = False


def usable(reported: object) -> int:
    """Return a count that the server reported, or -1 if it gave no usable one."""
    return reported if isinstance(reported, int) and 0 <= reported <= MOST_TOKENS else -1


def cached_tokens(reply: Reply) -> int:
    details = reply.usage and reply.usage.prompt_tokens_details
    return usable(details and details.cached_tokens)


def fewest_tokens(texts: list[str]) -> list[int]:
    """Each chunk holds at least one token, and one for each of its words."""
    return [len(text.split()) or 1 for text in texts]


def output_count(reply: Reply, asked: int, tokenizer: Tokenizer | None) -> OutputCount:
    return _by_usage(reply, asked) or _by_text(reply, asked, tokenizer)


def _by_usage(reply: Reply, asked: int) -> OutputCount | None:
    usage = reply.usage
    if usage is None or usable(usage.completion_tokens) < 0:
        return None
    tokens = usable(usage.completion_tokens)
    details = usage.completion_tokens_details
    reasoning = max(0, usable(details and details.reasoning_tokens), usable(usage.reasoning_tokens))
    has_total = min(usable(usage.total_tokens), usable(usage.prompt_tokens)) >= 0
    beyond = usable(usage.total_tokens) - usable(usage.prompt_tokens) - tokens if has_total else 0
    if reasoning:
        # OpenAI counts reasoning among the completion tokens, and xAI beside them.
        if beyond == reasoning or reasoning > tokens or (not has_total and reply.chunks > tokens):
            tokens += reasoning
    elif 0 < beyond <= asked - tokens and beyond != cached_tokens(reply):
        reasoning = beyond  # Gemini's thoughts show only in the total.
        tokens += beyond
    # A count of none beside real output is no count.
    return OutputCount(min(tokens, MOST_TOKENS), reasoning) if tokens or not reply.chunks else None


def _by_text(reply: Reply, asked: int, tokenizer: Tokenizer | None) -> OutputCount:
    is_at_length = reply.finish_reason == "length"
    blanks = len(reply.blanks) if is_at_length and reply.chunks + len(reply.blanks) <= asked else 0
    if reply.chunks + blanks == asked and is_at_length:
        return OutputCount(asked, is_estimate=True)
    if tokenizer:
        return OutputCount(max(tokenizer.count("".join(reply.texts)), reply.chunks) + blanks, is_estimate=True)
    fewest = sum(fewest_tokens(reply.texts))
    if fewest == reply.chunks:
        return OutputCount(fewest + blanks, is_estimate=True)
    if is_at_length and fewest <= asked <= MOST_TOKENS_PER_WORD * fewest:
        return OutputCount(asked, is_estimate=True)
    return OutputCount(fewest, is_estimate=True, is_floor=True)
