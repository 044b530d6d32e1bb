"""One record of a file of prompts, in the layouts of the public data sets and of OpenAI's requests."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any

from evenbench.util.json_files import first_of
from evenbench.workloads.serving.settings import MAX_TOKENS

ROLES = {"human": "user", "gpt": "assistant", "chatgpt": "assistant", "bard": "assistant", "bing": "assistant"}
TEXT_KEYS = ("prompt", "question", "instruction", "text", "input")
#: What an instruction or a question is about, as in Alpaca, Dolly and SQuAD.
MATERIAL_KEYS = ("input", "context")
SYSTEM_KEYS = ("system", "system_prompt")
LENGTH_KEYS = ("output_tokens", "max_tokens", "max_completion_tokens", "output_length")
#: What a turn has besides its role and its content.
TOOL_KEYS = ("name", "tool_calls", "tool_call_id")
Turn = dict[str, Any]


@dataclass(frozen=True)
class Exchange:
    turns: list[Turn]
    #: The reply that the file holds, or the length that it asks for.
    reply: str | int | None
    tools: list[Any] | None = None


def exchanges_of(record: Any, count: int) -> list[Exchange]:
    """Return a record's first requests, up to this many, or raise ValueError with what it lacks."""
    if isinstance(record, str):
        record = {"prompt": record}
    if not isinstance(record, dict):
        raise ValueError('a record must be an object, such as {"prompt": "Hello"}')
    if isinstance(record.get("body"), dict):  # OpenAI's batch format.
        record = record["body"]
    asked = _asked(record)
    turns, is_whole = _conversation(record)
    prompting = ("user", "tool") if is_whole else ("user",)
    ends = [index for index, turn in enumerate(turns) if turn["role"] in prompting and turn["content"].strip()]
    if not ends:
        return []
    opening = [turn for turn in turns[: ends[0]] if is_whole or turn["role"] == "system"]
    system = _text_under(record, SYSTEM_KEYS)
    if system and not any(turn["role"] == "system" for turn in opening):
        opening.insert(0, {"role": "system", "content": system})
    if is_whole:  # The results of parallel calls go back in one request.
        sent_ends = [end for end in ends if [turn["role"] for turn in turns[end + 1 : end + 2]] != ["tool"]] or ends
        sent_ends = sent_ends[:count] if count > 1 else ends[-1:]
    else:
        sent_ends = ends[:count]
    exchanges = []
    for end in sent_ends:
        reply = next((turn["content"] for turn in turns[end + 1 : end + 2] if turn["role"] == "assistant"), None)
        exchanges.append(Exchange(opening + turns[ends[0] : end + 1], asked or reply, _tools(record)))
    return exchanges


def _asked(record: dict[str, Any]) -> int | None:
    asked = first_of(record, *LENGTH_KEYS)
    if asked is None:
        return None
    if not (str(asked).removesuffix(".0").isdecimal() and 0 < float(str(asked)) <= MAX_TOKENS):
        raise ValueError(f"the output length {str(asked)[:40]!r} is not a whole number from 1 to {MAX_TOKENS:,}")
    return int(float(asked))


def _conversation(record: dict[str, Any]) -> tuple[list[Turn], bool]:
    """Return its turns, and whether they are one request.

    Of a dialogue, as in ShareGPT and MT-Bench, other load generators too begin with the first exchange.
    """
    key = next((key for key in ("messages", "conversations", "conversation") if record.get(key) is not None), None)
    if key is None and isinstance(record.get("turns"), list):
        return [_turn({"content": turn} if isinstance(turn, str) else turn, "user") for turn in record["turns"]], False
    listed = record[key] if key else first_of(record, *TEXT_KEYS)
    if isinstance(listed, list):
        return list(map(_turn, listed)), key in (None, "messages")
    if key:
        raise ValueError("its conversation is not a list of turns")
    if not isinstance(listed, str):
        raise ValueError("it has no text under `prompt`, and no `messages`, `conversations` or `turns`")
    text = listed
    has_template = listed != first_of(record, "question", "instruction")
    for material in MATERIAL_KEYS:
        part = _text_under(record, (material,))
        if part and not (has_template and part in listed):  # A whole prompt may have it filled in already.
            text = f"{text}\n\n{part}".lstrip("\n")
    return [*_history(record), {"role": "user", "content": text}], True


def _history(record: dict[str, Any]) -> list[Turn]:
    """Alpaca's layout may hold the earlier exchanges, as pairs."""
    history = record.get("history")
    if not isinstance(history, list):
        return []
    turns = []
    for item in history:
        if isinstance(item, list) and len(item) == 2:
            turns += [_turn({"content": item[0]}, "user"), _turn({"content": item[1]}, "assistant")]
        else:
            turns.append(_turn(item))
    return turns


def _text_under(record: dict[str, Any], keys: tuple[str, ...]) -> str:
    value = first_of(record, *keys)
    if value is None or isinstance(value, str):
        return value if value and value.strip() else ""
    if isinstance(value, list) and all(isinstance(part, str) for part in value):
        return "\n\n".join(value)
    return json.dumps(value, ensure_ascii=False)


def _tools(record: dict[str, Any]) -> list[Any] | None:
    tools = record.get("tools")
    if isinstance(tools, str) and tools.strip():  # Data sets keep them as JSON in a string.
        try:
            tools = json.loads(tools)
        except (ValueError, RecursionError):
            raise ValueError("its `tools` are not JSON") from None
    if not tools:
        return None
    if not isinstance(tools, list) or not all(isinstance(tool, dict) for tool in tools):
        raise ValueError("its `tools` are not a list of objects")
    return [tool if "type" in tool else {"type": "function", "function": tool} for tool in tools]


def _turn(turn: Any, usual_role: str | None = None) -> Turn:
    fields = turn if isinstance(turn, dict) else {}
    role = first_of(fields, "role", "from") or usual_role
    text = first_of(fields, "content", "value")
    if isinstance(text, list) and all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in text):
        text = "".join(part["text"] for part in text)
    if text is None and fields.get("tool_calls"):
        text = ""
    if not isinstance(role, str) or not isinstance(text, str):
        raise ValueError("each turn needs a `role` and text as its `content`, or `from` and `value`")
    role = role.strip().lower()
    return {"role": ROLES.get(role, role), "content": text} | {key: fields[key] for key in TOOL_KEYS if fields.get(key)}
