"""Ask a server for the greedy answers that the checks compare."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from msgspec.structs import replace

from evenbench.loadgen.conversations import TOOL
from evenbench.loadgen.kept_reply import KeptReply
from evenbench.loadgen.target import CompletionRequest, Target
from evenbench.loadgen.untimed import ServerError, ask
from evenbench.records.loads import Answer
from evenbench.workloads.serving.quality_eval import OPENINGS

MOST_FAILED_ANSWERS = 3
#: Of so many tokens of an answer, the log-probabilities of so many choices are kept.
MOST_TOKENS = 32
CHOICES = 5
#: Below this, servers give placeholders such as -9999.
LEAST_LOG_PROBABILITY = -30
#: So many openings are asked again, and so many at once.
REPEATS = 8
AT_ONCE = 4
#: Stored calls pair by position: only append.
SEARCHES = ("tides", "bees", "the Roman calendar", "glaciers", "chess openings", "sourdough", "Saturn", "windmills")
CALL_TOKENS = 64


class AnswerProbes:
    """Answers are unforced, since engines go past the end differently."""

    def __init__(self, target: Target, tokens: int, say: Callable[[str], None]) -> None:
        self._target = replace(target, dialect=replace(target.dialect, lengths="free"))
        self._tokens = tokens
        self._say = say

    def continuations(self) -> list[Answer]:
        """Continue the openings, with log-probabilities if the server takes a request for them."""
        requests = self._openings(CHOICES)
        first = self._answer(requests[0])
        if first.failure:
            return self._one_at_a_time(self._openings(0), "answer")
        return [first, *self._one_at_a_time(requests[1:], "answer")]

    def repeats(self) -> list[Answer]:
        """Ask again, now from its cache and in batches. That shows how far the server's own rounding goes."""
        self._say("the same answers in batches")
        with ThreadPoolExecutor(AT_ONCE) as pool:
            return list(pool.map(self._answer, self._openings(CHOICES)[:REPEATS]))

    def tool_calls(self) -> list[Answer]:
        """A refusal is an answer here, since a server may take tools in a history and make no calls."""
        self._say("tool calls")
        prompts = [f"Search the documents for {topic}." for topic in SEARCHES]
        return [self._answer(CompletionRequest(prompt, CALL_TOKENS, tools=[TOOL])) for prompt in prompts]

    def replies_to(self, questions: Sequence[str]) -> list[Answer]:
        form = "{}" if self._target.endpoint == "chat" else "Question: {}\nAnswer:"
        return self._one_at_a_time([CompletionRequest(form.format(q), self._tokens) for q in questions], "question")

    def _openings(self, choices: int) -> list[CompletionRequest]:
        form = "Continue this text: {}" if self._target.endpoint == "chat" else "{}"
        return [CompletionRequest(form.format(text), self._tokens, top_logprobs=choices) for text in OPENINGS]

    def _one_at_a_time(self, requests: list[CompletionRequest], noun: str) -> list[Answer]:
        """Batching changes greedy output."""
        answers: list[Answer] = []
        for number, request in enumerate(requests, 1):
            self._say(f"{noun} {number} of {len(requests)}")
            answers.append(self._answer(request))
            if all(answer.failure for answer in answers[-MOST_FAILED_ANSWERS:]) and number >= MOST_FAILED_ANSWERS:
                raise ServerError(f"failed {MOST_FAILED_ANSWERS} single requests in a row: {answers[-1].failure}")
        return answers

    def _answer(self, request: CompletionRequest) -> Answer:
        reply = KeptReply()
        ask(self._target, request, reply)
        likeliest = reply.likeliest[:MOST_TOKENS]
        return Answer(
            text=_storable("".join(reply.texts)),
            prompt_tokens=reply.usage.prompt_tokens if reply.usage else None,
            output_tokens=(reply.usage and reply.usage.completion_tokens) or reply.chunks,
            failure=reply.message or None,
            tokens=[_storable(token) for token, _ in likeliest],
            log_probabilities=[_best_first(values) for _, values in likeliest],
            calls=list(map(_storable, reply.calls)),
        )


def _storable(text: str) -> str:
    """A character that a token's end cuts in two is no valid Unicode."""
    return text.encode(errors="replace").decode()


def _best_first(values: list[float | None]) -> list[float]:
    known = [round(value, 5) for value in values if value is not None and LEAST_LOG_PROBABILITY < value < 1]
    return sorted(known, reverse=True)[:CHOICES]
