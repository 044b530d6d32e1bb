"""The parameters of `llm-serve`."""

from __future__ import annotations

import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from evenbench.workloads import NOT_WORK, Duration, Settings

MAX_REQUESTS = 5_000_000
MAX_TOKENS = 2_000_000
MAX_TURNS = 200


def _percentile(value: Any) -> Any:
    return re.sub(r"^p|%$", "", value.strip().lower()) if isinstance(value, str) else value


Percentile = Annotated[float, Field(ge=50, le=100), BeforeValidator(_percentile, json_schema_input_type=str | float)]
Name = Annotated[str, Field(min_length=1, max_length=4000)]


class ServingSettings(Settings):
    model: Name = Field(
        "HuggingFaceTB/SmolLM2-135M-Instruct", description="A Hugging Face id[@revision], folder or GGUF file"
    )
    weights: Name | None = Field(None, description="For one engine: another checkpoint of it, or a GGUF file")
    tokenizer: Name = Field("auto", description="A Hugging Face id, a folder or a file; auto is the model's; or none")
    endpoint: Literal["chat", "completions", "embeddings", "rerank"] = "chat"
    stream: bool = True
    extra: dict[str, Any] = Field({}, description="Added to every request's body")
    lengths: Annotated[Literal["auto", "ignore_eos", "min_tokens", "generation_config", "no_eos", "free"], NOT_WORK] = (
        Field("auto", description="How replies are made to run to their full length")
    )

    input_tokens: int | None = Field(None, ge=1, le=MAX_TOKENS, description="128; for a file, the most, 4096")
    output_tokens: int | None = Field(None, ge=1, le=MAX_TOKENS, description="128, or a file's own")
    prefix_tokens: int = Field(0, ge=0, description="So many of the input tokens are the same in every prompt")
    prompts: Name | None = Field(None, description="A JSONL or ShareGPT file, in place of synthetic prompts")

    texts: int | None = Field(None, ge=1, le=2048, description="In each request for embeddings (1) or a reranking (16)")
    session_turns: int = Field(1, ge=1, le=MAX_TURNS, description="Requests in each conversation, whose history grows")
    think_time: Duration | None = Field(None, description="The mean pause between a reply and the next turn")
    system_tokens: int = Field(0, ge=0, le=MAX_TOKENS, description="Of a system prompt that all requests share")
    tool_turns: int = Field(0, ge=0, description="So many of a conversation's later turns bring a tool's result")

    concurrency: int | None = Field(None, ge=1, le=100_000, description="A closed loop, which by default has 4")
    rate: float | None = Field(None, ge=1e-4, le=1e6, description="An open loop of so many requests a second")
    arrivals: Literal["poisson", "constant"] = "poisson"
    trace: Name | None = Field(None, description="A file of arrival times, for an open loop")
    capacity: bool = Field(False, description="Search for the highest rate that keeps the limits")
    resolution: float = Field(0.1, ge=0.01, le=1, description="The search stops within this share of it")
    requests: int | None = Field(None, ge=1, le=MAX_REQUESTS, description="For each load")
    duration: Duration | None = Field(None, description="For each load; 30s where neither bound is given")
    warmup: Annotated[int | None, NOT_WORK] = Field(
        None, ge=0, le=MAX_REQUESTS, description="Requests before the load, left out of it"
    )
    stall: Annotated[Duration, NOT_WORK] = Field(120, description="A request fails after so long without output")
    processes: Annotated[int | None, NOT_WORK] = Field(
        None, ge=1, le=64, description="Of the generator; by default as many as it needs"
    )

    ttft_limit: Duration | None = None
    tpot_limit: Duration | None = None
    latency_limit: Duration | None = None
    percentile: Percentile = Field(99, description="The share of requests that must keep each limit")

    questions: Name | None = Field(None, description="A file of prompts and answers, for a check by quality")
    answer_tokens: int = Field(16, ge=1, le=100_000, description="The longest reply in the checks")
    quality_margin: Annotated[float, NOT_WORK] = Field(
        0.1, ge=0, le=1, description="How far apart equal qualities may lie"
    )
