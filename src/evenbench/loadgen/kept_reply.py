"""An untimed reply, of which the check also reads the log-probabilities and the tool calls."""

from __future__ import annotations

import json
from collections import defaultdict
from contextlib import suppress

import msgspec
from msgspec import Struct

from evenbench.loadgen.events import Event
from evenbench.loadgen.reply import Reply
from evenbench.util.json_files import loads


class Token(Struct):
    token: str = ""
    logprob: float | None = None
    top_logprobs: list[Token] | None = None


class LogProbabilities(Struct):
    #: In a chat.
    content: list[Token] | None = None
    #: In a completion.
    tokens: list[str] | None = None
    top_logprobs: list[dict[str, float | None] | None] | None = None


class Choice(Struct):
    logprobs: LogProbabilities | None = None


class Chunk(Struct):
    choices: list[Choice]


class KeptReply(Reply):
    __slots__ = ("_calls", "likeliest")

    def __init__(self) -> None:
        super().__init__()
        #: Each token, with the log-probabilities of the best choices for its place, in no order.
        self.likeliest: list[tuple[str, list[float | None]]] = []
        #: A name and arguments by the call's index. A stream sends them in pieces.
        self._calls: dict[str, dict[str, str]] = defaultdict(lambda: {"name": "", "arguments": ""})

    @property
    def calls(self) -> list[str]:
        """Its tool calls, free of the spacing and the order of keys in which servers differ."""
        return [f"{call['name']}({_canonical(call['arguments'])})" for call in self._calls.values()]

    def _take(self, event: Event, data: bytes, now: float) -> None:
        super()._take(event, data, now)
        if not event.choices:
            return
        with suppress(ValueError, RecursionError):  # Then it counts as a server that gives none.
            self._take_tokens(msgspec.convert(loads(data.decode(errors="replace")), Chunk).choices[0].logprobs)
        delta = event.choices[0].delta or event.choices[0].message
        for position, call in enumerate((delta and delta.tool_calls) or ()):
            if isinstance(call, dict) and isinstance(call.get("function"), dict):
                pieces = self._calls[str(call.get("index", position))]
                for key in pieces:
                    piece = call["function"].get(key) or ""
                    pieces[key] += piece if isinstance(piece, str) else json.dumps(piece)

    def _take_tokens(self, given: LogProbabilities | None) -> None:
        if given and given.content:
            self.likeliest += [(at.token, [top.logprob for top in at.top_logprobs or ()]) for at in given.content]
        elif given and given.tokens and given.top_logprobs:
            best = [list((top or {}).values()) for top in given.top_logprobs]
            self.likeliest += zip(given.tokens, best, strict=False)


def _canonical(arguments: str) -> str:
    try:
        return json.dumps(loads(arguments), sort_keys=True)
    except (ValueError, RecursionError):
        return ascii(arguments)
