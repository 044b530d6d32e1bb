"""Check the settings of a load, and get its prompts, tokenizer and weights ready."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from evenbench.errors import InputError, SettingError
from evenbench.loadgen import arrivals
from evenbench.loadgen.protocol import LIMITED
from evenbench.loadgen.target import SCORING
from evenbench.models import hub
from evenbench.records.plan import Contender
from evenbench.records.trials import Trial
from evenbench.util.files import sha256_of, typed_path
from evenbench.util.progress import Progress
from evenbench.workloads import Job, Server, ServiceWorkload, Unused
from evenbench.workloads.serving import prompt_files, quality_eval, traces
from evenbench.workloads.serving.inputs import inputs_of, is_gguf, synthetic_tokens
from evenbench.workloads.serving.session import ServingSession
from evenbench.workloads.serving.settings import MAX_REQUESTS, MAX_TOKENS, ServingSettings

DEFAULT_TOKENS = 128
DEFAULT_LONGEST_PROMPT = 4096
DEFAULT_CONCURRENCY = 4
DEFAULT_TEXTS = {"embeddings": 1, "rerank": 16}
DEFAULT_DURATION_S = 30.0
#: Room in an engine's context for the chat template, and for the checks' own prompts.
TEMPLATE_TOKENS = 256
#: A larger file is first read when the run begins.
READ_AT_ONCE_BYTES = 10**7


class Serving(ServiceWorkload):
    def resolve(self, settings: ServingSettings, folder: Path) -> dict[str, Any]:
        _check_combination(settings)
        _check_conversation(settings)
        _check_scoring(settings)
        params = settings.model_dump()
        for key in ("model", "weights", "tokenizer"):
            params[key] = params[key] and _name_or_path(params[key].strip(), key, folder)
        readers: dict[str, Callable[[Path], object]] = {
            "prompts": prompt_files.check,
            "trace": traces.read,
            "questions": quality_eval.read_questions,
        }
        for key, read in readers.items():
            if params[key]:
                path = _existing(params[key], key, folder)
                params[key] = str(path)
                try:
                    if key != "prompts" or path.stat().st_size <= READ_AT_ONCE_BYTES:
                        read(path)
                except InputError as error:
                    raise SettingError((key,), str(error)) from None

        if not (settings.rate or settings.trace or settings.capacity):
            params["concurrency"] = settings.concurrency or DEFAULT_CONCURRENCY
        if not (settings.requests or settings.duration or settings.trace):
            params["duration"] = DEFAULT_DURATION_S
        params["input_tokens"] = settings.input_tokens or (
            DEFAULT_LONGEST_PROMPT if settings.prompts else DEFAULT_TOKENS
        )
        params["output_tokens"] = settings.output_tokens or (None if settings.prompts else DEFAULT_TOKENS)
        if settings.trace and not settings.prompts:
            params |= _mean_lengths(params)
        if settings.endpoint in SCORING:
            texts = settings.texts or DEFAULT_TEXTS[settings.endpoint]
            params |= {"texts": texts, "stream": False, "output_tokens": None}
        if settings.prefix_tokens >= params["input_tokens"]:
            raise SettingError(("prefix_tokens",), f"must be less than the {params['input_tokens']} input tokens.")
        if not settings.prompts and settings.session_turns > 1 and synthetic_tokens(params) > MAX_TOKENS:
            raise SettingError(("session_turns",), f"makes a history over the limit of {MAX_TOKENS:,} tokens.")
        if not settings.requests and (settings.rate or 0) * (params["duration"] or 0) > MAX_REQUESTS:
            raise SettingError(("rate",), f"makes over the limit of {MAX_REQUESTS:,} requests. Shorten the duration.")
        return params

    def prepare(self, params: dict[str, Any], progress: Progress) -> dict[str, str]:
        inputs = inputs_of(params, progress)
        files = {key: params[key] for key in ("trace", "questions")} | {"tokenizer": inputs.tokenizer}
        hashes = {key: sha256_of(Path(file)) for key, file in files.items() if file}
        model = Path(params["model"]).name if os.path.isabs(params["model"]) else params["model"]
        return hashes | {"model": model} | ({"prompts": inputs.prompts.sha256} if inputs.prompts else {})

    def warnings(self, params: dict[str, Any]) -> list[str]:
        return inputs_of(params, Progress()).warnings

    def features(self, params: dict[str, Any]) -> set[str]:
        asked = {"gguf": _has_gguf(params), "tools": params.get("tool_turns")}
        return {feature for feature, is_asked in asked.items() if is_asked}

    def unused(self, contender: Contender) -> dict[str, Unused]:
        params = contender.params
        unused: dict[str, Unused] = {}
        if not params["capacity"]:
            unused["resolution"] = Unused("it is for a search, and `capacity` is off", "capacity")
        if not any(params[f"{name}_limit"] for name in LIMITED):
            unused["percentile"] = Unused("it is for the limits on latency, and there is none", "capacity")
        if params["trace"] or not (params["rate"] or params["capacity"]):
            unused["arrivals"] = Unused("it is for a `rate` or a search, with no `trace`", "trace")
        if contender.is_endpoint:
            unused["weights"] = Unused("the server at a `url` has loaded its own", "url")
        return unused

    def weights(self, params: dict[str, Any], progress: Progress) -> hub.Weights:
        return hub.weights(params["weights"] or params["model"], progress)

    def job(self, params: dict[str, Any], seed: int, folder: Path) -> Job:
        longest = inputs_of(params, Progress()).longest_exchange
        if params["questions"]:
            questions = quality_eval.read_questions(Path(params["questions"]))
            longest = max(longest, *(len(question.prompt) // 2 for question in questions))
        context = longest + params["answer_tokens"] + TEMPLATE_TOKENS
        return Job({"context_tokens": context, "concurrency": params["concurrency"], "is_gguf": _has_gguf(params)}, {})

    def visit(
        self, server: Server, params: dict[str, Any], trial: Trial, answers: bool, grade: bool, turns: int
    ) -> Iterator[None]:
        session = ServingSession(server, params, trial)
        trial.work = session.work(self.path_keys)
        if answers:
            session.collect_answers()
        if grade and not params["texts"]:
            session.grade()
        yield from session.measure(turns)


def _has_gguf(params: dict[str, Any]) -> bool:
    return is_gguf(params.get("weights") or params.get("model") or "")


def _mean_lengths(params: dict[str, Any]) -> dict[str, int]:
    """Return the mean lengths of the part of the trace that is sent, where each request states its own."""
    whole = traces.read(Path(params["trace"])).schedule
    sent = arrivals.of_trace(whole, params["rate"], params["requests"] or MAX_REQUESTS, params["duration"])
    lengths = {"input_tokens": sent[:, 1], "output_tokens": sent[:, 2]}
    return {key: round(column.mean()) for key, column in lengths.items() if column.all()}


def _check_combination(settings: ServingSettings) -> None:
    given = [key for key in ("concurrency", "rate", "trace", "capacity") if getattr(settings, key)]
    if len(given) > 1 and given != ["rate", "trace"]:
        raise SettingError((given[1],), f"{' and '.join(given)} are different kinds of load. Keep one.")
    if settings.capacity and not (settings.ttft_limit or settings.tpot_limit or settings.latency_limit):
        raise SettingError(("capacity",), "a search needs a limit on TTFT, TPOT or latency, such as 500ms.")
    for key in ("ttft_limit", "tpot_limit"):
        if getattr(settings, key) and not settings.stream:
            raise SettingError((key,), "only a streamed reply shows its first token. Stream, or limit the latency.")
    if settings.prompts and settings.prefix_tokens:
        raise SettingError(("prefix_tokens",), "is for synthetic prompts. A file's prompts share what they share.")
    if settings.target:
        raise SettingError(("target",), "is for training. A server's aims are its limits, such as ttft_limit.")
    if reserved := {"model", "messages", "prompt", "stream", "n"} & set(settings.extra):
        raise SettingError(("extra",), f"can't set {', '.join(sorted(reserved))}, on which the figures depend.")


def _check_conversation(settings: ServingSettings) -> None:
    turns = settings.session_turns
    for key in ("think_time", "tool_turns"):
        if getattr(settings, key) and turns == 1:
            raise SettingError((key,), "is for conversations. Set `session_turns` to 2 or more.")
    for key in ("system_tokens", "tool_turns"):
        if getattr(settings, key) and settings.prompts:
            raise SettingError((key,), "is for synthetic prompts. A file's are sent as they are.")
    for key in ("trace", "capacity"):
        if getattr(settings, key) and turns > 1:
            raise SettingError((key,), "is for single requests. Give conversations a `concurrency` or a `rate`.")
    if settings.tool_turns >= turns:
        raise SettingError(("tool_turns",), f"can be {turns - 1} at most, since the first turn is the user's.")
    if settings.tool_turns and settings.endpoint != "chat":
        raise SettingError(("tool_turns",), "needs the endpoint `chat`.")
    if settings.requests and settings.requests < turns:
        raise SettingError(("requests",), f"counts each turn, so one conversation needs {turns}.")


def _check_scoring(settings: ServingSettings) -> None:
    if settings.endpoint not in SCORING:
        if settings.texts:
            raise SettingError(("texts",), "is for the endpoints `embeddings` and `rerank`. Set `endpoint`.")
        return
    for key in ("output_tokens", "ttft_limit", "tpot_limit", "session_turns", "system_tokens", "questions", "lengths"):
        if getattr(settings, key) != ServingSettings.model_fields[key].default:
            raise SettingError((key,), f"is for generated text, and `{settings.endpoint}` gives none. Leave it out.")
    if reserved := {"input", "query", "documents", "texts", "top_n"} & set(settings.extra):
        raise SettingError(("extra",), f"can't set {', '.join(sorted(reserved))}, on which the figures depend.")


def _name_or_path(name: str, key: str, folder: Path) -> str:
    """Make a path absolute. A model's name is also what a server is asked for, so one that is no folder stays."""
    if key == "tokenizer" and name.lower() in ("auto", "none"):
        return name.lower()
    path = folder / typed_path(name)
    if key == "model":
        file = path if is_gguf(name) else path / "config.json"
        return os.path.abspath(path) if os.path.isfile(file) else name
    return name if hub.is_id(name) and not os.path.exists(path) else str(_existing(name, key, folder))


def _existing(name: str, key: str, folder: Path) -> Path:
    path = folder / typed_path(name)
    if not os.path.exists(path):
        raise SettingError((key,), f"{path} does not exist. Check the path.")
    return Path(os.path.abspath(path))
