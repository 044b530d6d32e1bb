"""The requests of one load. Any process can make the n-th from the seed."""

from __future__ import annotations

import itertools
from functools import cached_property
from hashlib import shake_128
from pathlib import Path

import msgspec
from msgspec import Struct

from evenbench.loadgen.conversations import TOOL, Conversation, Message, tool_turn, user_turn
from evenbench.loadgen.target import CompletionRequest

#: Common enough to be one token each in most vocabularies.
WORDS = Path(__file__).with_name("words.txt")
#: Put before a file's prompts. Four words of a few hundred never come twice by chance.
TAG_WORDS = 4
QUERY_WORDS = 12


def common_words() -> list[str]:
    return WORDS.read_text(encoding="utf-8").split()


class Prompts(Struct, dict=True):
    #: Each load has its own, so that none finds another's prompts in the server's cache.
    seed: str
    words: list[str]
    input_tokens: int
    output_tokens: int
    #: This many of the input tokens open every prompt of the load alike.
    prefix_tokens: int = 0
    #: Prepared requests, one a line, in place of synthetic ones.
    file: str | None = None
    #: From a trace: the numbers of the blocks that open each prompt. Equal numbers give equal words.
    blocks: list[list[int]] = []
    block_tokens: int = 0
    #: A conversation's turns have consecutive numbers, as they have consecutive lines in a file.
    conversation: Conversation = Conversation()
    #: If a request has texts to embed or to rerank: how many. Each is made as a prompt is.
    texts: int = 0

    def request(self, index: int, input_tokens: int = 0, output_tokens: int = 0) -> CompletionRequest:
        """Make the request of this number. Lengths other than 0 replace the load's own."""
        if not self.texts:
            return self._completion(index, input_tokens, output_tokens)
        parts = [self._completion(index * self.texts + number, input_tokens, 0) for number in range(self.texts)]
        query = " ".join(self._draw(f"query {index}", QUERY_WORDS))
        least = sum(part.least_prompt_tokens for part in parts)
        return CompletionRequest(query, 0, least, texts=[part.text for part in parts])

    def _completion(self, index: int, input_tokens: int, output_tokens: int) -> CompletionRequest:
        if self.file:
            return self._from_file(index, output_tokens)
        count = input_tokens or self.input_tokens
        asked = output_tokens or self.output_tokens
        if self.conversation.turns > 1 or self.conversation.system_tokens:
            return self._with_history(index, count, asked)
        return CompletionRequest(self._opening(index, count), asked, count)

    @property
    def offers_tools(self) -> bool:
        if self.file:
            return any(msgspec.json.decode(line, type=CompletionRequest).tools for line in self._lines)
        return bool(self.conversation.tool_turns)

    def pause_before(self, index: int) -> float:
        """From half the mean to one and a half, so that conversations that began together drift apart."""
        return self.conversation.pause_s * (0.5 + self._digest(f"pause {index}", 1)[0] / 255)

    def _opening(self, index: int, count: int) -> str:
        shared = self._prefix[: count - 1]
        if self.blocks:
            traced = [word for block in self.blocks[index] for word in self._draw(f"block {block}", self.block_tokens)]
            shared += traced[len(shared) : count]
        return " ".join(shared + self._draw(str(index), count - len(shared)))

    def _with_history(self, index: int, count: int, asked: int) -> CompletionRequest:
        conversation = self.conversation
        last_turn = index % conversation.turns
        first = index - last_turn
        messages = [*self._system, {"role": "user", "content": self._opening(first, count)}]
        least = conversation.system_tokens + count * (last_turn + 1)
        for turn in range(1, last_turn + 1):
            reply = " ".join(self._draw(f"reply {first + turn}", asked))
            text = " ".join(self._draw(str(first + turn), count))
            if conversation.is_tool_turn(turn):
                messages += tool_turn(turn, reply, text)  # Some chat templates leave a call out.
            else:
                messages += user_turn(reply, text)
                least += asked
        if not conversation.tool_turns:
            return CompletionRequest(messages, asked, least)
        # Its history has the calls. One in the reply would end that before its length.
        return CompletionRequest(messages, asked, least, [TOOL], tool_choice="none")

    def _from_file(self, index: int, output_tokens: int) -> CompletionRequest:
        lap, line = divmod(index, len(self._lines))
        request = msgspec.json.decode(self._lines[line], type=CompletionRequest)
        # One tag for a whole pass, so that what the file's prompts share stays shared.
        tag = " ".join(self._draw(f"lap {lap}", TAG_WORDS))
        if isinstance(request.prompt, str):
            request.prompt = f"{tag}\n{request.prompt}"
        else:
            request.prompt[0]["content"] = f"{tag}\n{request.prompt[0]['content']}"
        request.max_tokens = output_tokens or request.max_tokens
        return request

    def _draw(self, name: str, count: int) -> list[str]:
        return list(map(self._by_byte.__getitem__, self._digest(name, count)))

    def _digest(self, name: str, count: int) -> bytes:
        return shake_128(f"{self.seed}/{name}".encode()).digest(count)

    @cached_property
    def _system(self) -> list[Message]:
        text = " ".join(self._draw("system", self.conversation.system_tokens))
        return [{"role": "system", "content": text}] if text else []

    @cached_property
    def _by_byte(self) -> list[str]:
        return list(itertools.islice(itertools.cycle(self.words), 256))

    @cached_property
    def _prefix(self) -> list[str]:
        return self._draw("prefix", self.prefix_tokens)

    @cached_property
    def _lines(self) -> list[bytes]:
        return Path(self.file or "").read_bytes().splitlines()
