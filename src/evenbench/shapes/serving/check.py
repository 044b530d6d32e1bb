"""Whether servers did the same work: the same requests, as many tokens in and out, and the same greedy answers."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import takewhile
from typing import Literal, NamedTuple

from evenbench.check import DECLARED
from evenbench.loadgen.target import SCORING
from evenbench.records.checks import Check
from evenbench.records.loads import Answer, Load, Service
from evenbench.records.plan import Comparison, Contender
from evenbench.records.trials import Trial
from evenbench.shapes.serving.likelihoods import clear_partings, compare_likelihoods, has_log_probabilities
from evenbench.shapes.serving.score_check import compare_scores
from evenbench.shapes.serving.warnings import LIMIT_IGNORED

#: Divergences per token, where both are known to compute in float32, and otherwise. See docs/serving-check.md.
STRICT = 0.015
LOOSE = 0.07
FEWEST_TOKENS = 50
#: Of the requests.
MOST_FAILED = 0.01
#: Of the tokens that were asked for.
LENGTH_TOLERANCE = 0.02
STANDARD_ERRORS = 2
#: Engines disagree on whether a prompt begins with a start token.
PROMPT_SLACK = 1
#: Of the answers in which either server calls a tool.
MOST_UNEQUAL_CALLS = 0.7
FEWEST_CALLS = 3
DECLARE = "If it is quantised on purpose, say `check: quality`."
SMALL_CHANGES = "Compare the weights and the chat templates. If one computes in bfloat16, give it `precision: bf16`."
SMALL_CHANGE = "so a change as small as 8-bit weights"
NO_LOG_PROBABILITIES = f"gives no log-probabilities, {SMALL_CHANGE}"


@dataclass(frozen=True)
class ServerTrials:
    """A contender with its finished trials."""

    name: str
    contender: Contender
    trials: list[Trial]

    @property
    def first(self) -> Service:
        return next((trial.service for trial in self.trials if trial.service), Service())

    @property
    def loads(self) -> list[Load]:
        return [trial.service.headline for trial in self.trials if trial.service]

    @property
    def failed_share(self) -> float:
        return sum(load.failed for load in self.loads) / max(1, sum(load.requests for load in self.loads))

    @property
    def length_share(self) -> float:
        """The share that it made of the output tokens that were asked for."""
        made = 0
        for load in self.loads:
            # Where tokens are estimated from chunks, there may be fewer with nothing missing.
            is_whole = load.estimated and not load.short_outputs and not load.long_outputs
            made += load.asked_tokens if is_whole else load.output_tokens
        return made / max(1, sum(load.asked_tokens for load in self.loads))

    @property
    def stops_by_itself(self) -> bool:
        return self.first.dialect.get("lengths") == "free"

    @property
    def length_error(self) -> float:
        """The largest standard error that its `length_share` can have, as a mean of shares from 0 to 1."""
        variance = max(0.0, self.length_share * (1 - self.length_share))
        return math.sqrt(variance / max(1, sum(load.ok for load in self.loads)))

    @property
    def short_prompts(self) -> int:
        return sum(load.short_prompts for load in self.loads)

    @property
    def is_sound(self) -> bool:
        return self.failed_share <= MOST_FAILED and not self.short_prompts


class AnswerPair(NamedTuple):
    expected: Answer
    found: Answer
    #: About how many they were compared over.
    tokens: float
    diverged: bool


def check_method(contender: Contender) -> Literal["outputs", "quality", "none"]:
    if contender.params.get("endpoint") in SCORING:  # There are no questions to grade.
        return "none" if contender.check == "none" else "outputs"
    if contender.check != "auto":
        return contender.check
    return "quality" if contender.options.get("quantization") else "outputs"


def choose_baseline(candidates: list[ServerTrials]) -> ServerTrials:
    """Return the first that served its requests whole, since a baseline is never flagged."""
    sound = [server for server in candidates if server.is_sound] or candidates
    nearest = min(abs(server.length_share - 1) for server in sound)
    return next(server for server in sound if abs(server.length_share - 1) <= nearest + LENGTH_TOLERANCE)


def check_server(
    comparison: Comparison, baseline: ServerTrials, server: ServerTrials, by_quality: Callable[[], Check]
) -> Check:
    methods = {check_method(baseline.contender), check_method(server.contender)}
    if "none" in methods:
        return DECLARED
    if unequal := _unequal_work(comparison, baseline, server):
        return unequal
    return by_quality() if "quality" in methods else compare_answers(baseline, server)


def compare_answers(baseline: ServerTrials, server: ServerTrials) -> Check:
    endpoint = str(baseline.contender.params.get("endpoint"))
    if endpoint in SCORING:
        return compare_scores(baseline.name, baseline.first.scores, server.first.scores, endpoint)
    check = _compare_texts(baseline, server)
    if check.status == "same":
        check = _with_likelihoods(check, baseline, server)
    return _with_tool_calls(check, baseline, server) if check.status == "same" else check


def _compare_texts(baseline: ServerTrials, server: ServerTrials) -> Check:
    """Count how often per token greedy answers diverge. They agree until rounding or a real difference tips one."""
    pairs = _answer_pairs(baseline, server)
    tokens = sum(pair.tokens for pair in pairs)
    diverged = [pair for pair in pairs if pair.diverged]
    if tokens < FEWEST_TOKENS and len(diverged) < max(1, len(pairs) / 2):
        hint = "too few greedy tokens could be compared. Run both in one study, or raise `answer_tokens`."
        return Check(status="unchecked", cause="no-answers", hint=hint)
    error = len(diverged) / tokens
    tolerance = STRICT if _is_float32(baseline.contender) and _is_float32(server.contender) else LOOSE
    covered = f"{len(pairs) - len(diverged)} of {len(pairs)} greedy answers equal, over {tokens:.0f} tokens"
    if baseline.first.longest_prompt_tokens and server.first.longest_prompt_tokens:
        covered += "; equal token counts"
    check = Check(status="same", by="outputs", error=error, tolerance=tolerance, covered=covered)
    if error <= tolerance:
        return check
    soonest = min(diverged, key=lambda pair: pair.tokens)
    example = f"{soonest.found.text.strip()[:50]!r} against {soonest.expected.text.strip()[:50]!r}"
    hint = (
        f"its greedy answers part from {baseline.name}'s at {error:.1%} of tokens (limit: {tolerance:.1%}): "
        f"{example}. Is it another model, or a damaged one? {DECLARE}"
    )
    return check.model_copy(update={"status": "different", "cause": "outputs", "hint": hint})


def _with_likelihoods(check: Check, baseline: ServerTrials, server: ServerTrials) -> Check:
    """Go on from equal texts to the log-probabilities of both servers, or of the one that gives them."""
    precisions = baseline.contender.precision, server.contender.precision
    if found := compare_likelihoods(baseline.first, server.first, precisions):
        if found.error <= found.limit:
            return _also(check, f"{found.values:,} log-probabilities within {found.limit:.2g}")
        off = f"its log-probabilities are off {baseline.name}'s by {found.error:.2g} (limit: {found.limit:.2g})."
        figures = {"error": found.error, "tolerance": found.limit}
        return _different("outputs", f"{off} {SMALL_CHANGES} {DECLARE}").model_copy(update=figures)
    silent = [each for each in (baseline, server) if not has_log_probabilities(each.first)]
    if not silent:
        return _also(check, f"too few log-probabilities pair up, {SMALL_CHANGE} would pass")
    scored = baseline if silent[0] is server else server
    if len(silent) == 1 and silent[0].contender.is_built_in:  # So its precision is known.
        if partings := clear_partings(scored.first, silent[0].first, precisions):
            hint = f"{partings} of its greedy answers part from {baseline.name}'s where the choice was no near tie."
            return _different("outputs", f"{hint} {SMALL_CHANGES} {DECLARE}")
        return _also(check, f"they part only at near ties. {silent[0].name} {NO_LOG_PROBABILITIES} may pass")
    return _also(check, f"{silent[-1].name} {NO_LOG_PROBABILITIES} would pass")


def _with_tool_calls(check: Check, baseline: ServerTrials, server: ServerTrials) -> Check:
    """Rounding changes a call's arguments now and then. Another parser or template changes nearly all calls."""
    pairs = list(zip(baseline.first.tool_answers, server.first.tool_answers, strict=False))
    calls = [(expected.calls, found.calls) for expected, found in pairs if expected.calls or found.calls]
    unequal = [(expected, found) for expected, found in calls if expected != found]
    if len(unequal) >= FEWEST_CALLS and len(unequal) > MOST_UNEQUAL_CALLS * len(calls):
        expected, found = (", ".join(each)[:60] or "no call" for each in unequal[0])
        hint = f"{len(unequal)} of its {len(calls)} tool calls are not {baseline.name}'s: {found} against {expected}."
        return _different("tool-calls", f"{hint} Compare the chat templates and the parsers of tool calls.")
    if calls:
        return _also(check, f"{len(calls) - len(unequal)} of {len(calls)} tool calls equal")
    return _also(check, "neither called a tool when asked to") if pairs else check


def _also(check: Check, covered: str) -> Check:
    return check.model_copy(update={"covered": f"{check.covered}; {covered}"})


def _is_float32(contender: Contender) -> bool:
    """True only for a built-in engine on the model's own weights. What another computes in is not known."""
    is_gguf = str(contender.params.get("model")).lower().endswith(".gguf")
    has_other_weights = is_gguf or contender.params.get("weights") or contender.options.get("quantization")
    return contender.precision == "fp32" and contender.is_built_in and not has_other_weights


def _requests_of(comparison: Comparison, server: ServerTrials) -> dict[str, object]:
    """Describe its load: by its settings, and by what its first trial found them to mean, such as a file's hash."""
    return {key: server.contender.params.get(key) for key in comparison.work_keys} | server.trials[0].work


def _unequal_work(comparison: Comparison, baseline: ServerTrials, server: ServerTrials) -> Check | None:
    expected = _requests_of(comparison, baseline)
    found = _requests_of(comparison, server)
    if "quality" in (baseline.contender.check, server.contender.check):  # Engines may need other words for one request.
        found.pop("extra", None)
    if keys := [key for key in expected if key in found and expected[key] != found[key]]:
        return _different("requests", f"its requests differ in {', '.join(keys)}. Give all contenders the same.")
    if server.failed_share > MOST_FAILED:
        hint = f"{server.failed_share:.1%} of its requests failed, and those may be the hard ones."
        return _different("failures", hint)
    return _unequal_prompts(baseline, server) or _unequal_lengths(baseline, server)


def _unequal_prompts(baseline: ServerTrials, server: ServerTrials) -> Check | None:
    if server.short_prompts and not baseline.short_prompts:
        hint = f"it counted fewer tokens than were sent in {server.short_prompts:,} prompts. Raise its context length."
        return _different("truncated-prompts", hint)
    counts = [(baseline.first.longest_prompt_tokens, server.first.longest_prompt_tokens)]
    counts += [(pair.expected.prompt_tokens, pair.found.prompt_tokens) for pair in _answer_pairs(baseline, server)]
    for expected, found in counts:
        if expected and found and abs(found - expected) > PROMPT_SLACK:
            hint = (
                f"it counts {found:,} tokens in a prompt where {baseline.name} counts {expected:,}. "
                "Compare the models, the chat templates and the context lengths."
            )
            return _different("prompt-tokens", hint)
    return None


def _unequal_lengths(baseline: ServerTrials, server: ServerTrials) -> Check | None:
    tolerance = LENGTH_TOLERANCE
    if baseline.stops_by_itself and server.stops_by_itself:  # Each then finishes other prompts, of other lengths.
        tolerance += STANDARD_ERRORS * math.hypot(baseline.length_error, server.length_error)
    if abs(server.length_share - baseline.length_share) <= tolerance:
        return None
    is_long = any(load.long_outputs for load in server.loads)
    advice = LIMIT_IGNORED if is_long else "If it ignores `ignore_eos`, try another way under `lengths`."
    hint = (
        f"it made {server.length_share:.0%} of the tokens that were asked for, and {baseline.name} "
        f"{baseline.length_share:.0%}. {advice}"
    )
    return _different("stopped-early" if server.length_share < baseline.length_share else "output-tokens", hint)


def _different(cause: str, hint: str) -> Check:
    return Check(status="different", by="outputs", cause=cause, hint=hint)


def _answer_pairs(baseline: ServerTrials, server: ServerTrials) -> list[AnswerPair]:
    pairs = zip(baseline.first.answers, server.first.answers, strict=False)
    return [_pair(expected, found) for expected, found in pairs if not expected.failure and not found.failure]


def _pair(expected: Answer, found: Answer) -> AnswerPair:
    expected_text = expected.comparable_text
    found_text = found.comparable_text
    tokens = max(expected.output_tokens, len(expected_text.split()))
    if expected_text == found_text:
        return AnswerPair(expected, found, tokens if expected_text else 0, diverged=False)
    characters = zip(expected_text, found_text, strict=False)
    shared = len(list(takewhile(lambda pair: pair[0] == pair[1], characters)))
    return AnswerPair(expected, found, 1 + (tokens - 1) * shared / max(1, len(expected_text)), diverged=True)
