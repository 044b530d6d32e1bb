from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from evenbench.cli.output import Json, print_run
from evenbench.errors import InputError

Text = str | None
Count = int | None


def load(
    url: Annotated[
        str,
        Argument(
            metavar="URL",
            help="Such as http://localhost:8000/v1. The key is read from EVENBENCH_API_KEY.",
        ),
    ],
    model: Annotated[str, Option(metavar="NAME", help="As the server names it.")],
    concurrency: Annotated[
        Count, Option(metavar="N", help="A closed loop of N requests at once. By default 4.")
    ] = None,
    rate: Annotated[float | None, Option(metavar="R", help="An open loop of R requests a second.")] = None,
    arrivals: Annotated[Text, Option(metavar="poisson|constant", help="Of an open loop.")] = None,
    trace: Annotated[Text, Option(metavar="FILE", help="An open loop at these times.")] = None,
    capacity: Annotated[bool, Option("--capacity", help="Search for the highest rate within the limits.")] = False,
    requests: Annotated[Count, Option(metavar="N", help="Send so many.")] = None,
    duration: Annotated[Text, Option(metavar="30s", help="Send for so long.")] = None,
    input_tokens: Annotated[Count, Option(metavar="N", help="Of each prompt. By default 128.")] = None,
    output_tokens: Annotated[Count, Option(metavar="N", help="Of each reply. By default 128.")] = None,
    prefix_tokens: Annotated[Count, Option(metavar="N", help="Input tokens that all prompts share.")] = None,
    prompts: Annotated[Text, Option(metavar="FILE", help="JSONL or ShareGPT, for synthetic prompts.")] = None,
    session_turns: Annotated[Count, Option(metavar="N", help="Send conversations of N requests each.")] = None,
    think_time: Annotated[Text, Option(metavar="2s", help="The mean pause before a later turn.")] = None,
    system_tokens: Annotated[Count, Option(metavar="N", help="Of a system prompt that all share.")] = None,
    tool_turns: Annotated[Count, Option(metavar="N", help="Later turns that bring a tool's result.")] = None,
    tokenizer: Annotated[Text, Option(metavar="NAME", help="A Hugging Face id or a path, for exact lengths.")] = None,
    endpoint: Annotated[
        Text, Option(metavar="NAME", help="chat, completions, embeddings or rerank. Or as the URL says.")
    ] = None,
    texts: Annotated[Count, Option(metavar="N", help="In each request to embed (1) or to rerank (16).")] = None,
    stream: Annotated[bool, Option("--stream/--no-stream", show_default=False, help="By default streamed.")] = True,
    ttft_limit: Annotated[Text, Option(metavar="500ms", help="On the time to the first token.")] = None,
    tpot_limit: Annotated[Text, Option(metavar="50ms", help="On the time per output token.")] = None,
    latency_limit: Annotated[Text, Option(metavar="10s", help="On a whole request.")] = None,
    percentile: Annotated[Text, Option(metavar="99", help="The share of requests that must keep each.")] = None,
    warmup: Annotated[Count, Option(metavar="N", help="Requests that go first, and are left out.")] = None,
    timeout: Annotated[Text, Option(metavar="2m", help="A request fails after so long without output.")] = None,
    lengths: Annotated[
        Text, Option(metavar="FIELD", help="How to force lengths: ignore_eos, min_tokens, free.")
    ] = None,
    extra: Annotated[Text, Option(metavar="JSON", help="Added to every request's body.")] = None,
    processes: Annotated[Count, Option(metavar="N", help="Of the generator. By default, as it needs.")] = None,
    api_key_env: Annotated[Text, Option(metavar="NAME", help="Another variable for the key.")] = None,
    header: Annotated[
        list[str] | None, Option("--header", "-H", metavar="'NAME: VALUE'", help="Sent, and never stored.")
    ] = None,
    rounds: Annotated[int, Option(metavar="N", help="Repeat the load, for intervals.")] = 1,
    price: Annotated[
        Text, Option(metavar="PRICE", help="Of the server: US dollars an hour, or CLOUD/INSTANCE.")
    ] = None,
    out: Annotated[Path | None, Option(metavar="RUN", help="A new folder. By default, one under runs/.")] = None,
    as_json: Json = False,
) -> None:
    """Load an OpenAI-compatible server, and measure its latency and throughput."""
    settings = {key: value for key, value in locals().items() if value is not None and key not in ("out", "as_json")}
    if extra is not None:
        settings["extra"] = _object(extra)

    from evenbench.api import runs
    from evenbench.report.live import ConsoleProgress

    with ConsoleProgress() as progress:
        finished = runs.load(**settings, out=out, progress=progress)
    print_run(finished, as_json)
    raise typer.Exit(0 if finished.ok else 1)


def _object(text: str) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        fields = json.loads(text)
        if isinstance(fields, dict):
            return fields
    raise InputError("""--extra: give a JSON object, such as '{"top_p": 0.9}'.""")
