"""Synthetic conversations. Their replies too are drawn from the seed, so that every server gets the same histories."""

from __future__ import annotations

import json
from typing import Any

from msgspec import Struct

#: What an agent's requests offer, and its history calls.
TOOL = {
    "type": "function",
    "function": {
        "name": "search",
        "description": "Search the documents.",
        "parameters": {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]},
    },
}
Message = dict[str, Any]


class Conversation(Struct, frozen=True):
    #: Requests that follow each other, each with the history of those before it.
    turns: int = 1
    #: Of a system prompt that all of a load's conversations share.
    system_tokens: int = 0
    #: This many of its later turns bring a tool's result, and not the user's words.
    tool_turns: int = 0
    #: The mean wait between a reply and the next turn.
    pause_s: float = 0

    def is_tool_turn(self, turn: int) -> bool:
        """Spread the tool turns evenly over all but the first, which is 0."""
        later = self.turns - 1
        return turn > 0 and turn * self.tool_turns // later > (turn - 1) * self.tool_turns // later


def user_turn(reply: str, text: str) -> list[Message]:
    return [{"role": "assistant", "content": reply}, {"role": "user", "content": text}]


def tool_turn(turn: int, query: str, result: str) -> list[Message]:
    call_id = f"call{turn:05}"  # Mistral's templates need nine letters or digits.
    function = {"name": "search", "arguments": json.dumps({"query": query})}
    call = {"id": call_id, "type": "function", "function": function}
    return [
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call_id, "content": result},
    ]
