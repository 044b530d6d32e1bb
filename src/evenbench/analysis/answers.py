"""Whether servers did the same work: the same requests, as many tokens in and out, and the same greedy answers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import takewhile
from typing import Literal

from evenbench.analysis.same_work import DECLARED
from evenbench.records.checks import Check
from evenbench.records.loads import Answer, Load, Service
from evenbench.records.plan import Contender
from evenbench.records.trials import Trial

#: Partings per token, where both are known to compute in float32, and otherwise. See docs/serving.md.
STRICT, LOOSE = 0.015, 0.07
FEWEST_TOKENS = 50
#: Of the requests, and of the tokens that were asked for.
MOST_FAILED, LENGTH_TOLERANCE = 0.01, 0.02
#: Engines disagree on whether a prompt begins with a start token.
PROMPT_SLACK = 1
DECLARE = "If it is quantised on purpose, say `check: quality`."


@dataclass(frozen=True)
class Served:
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
        """Of the output tokens that were asked for. Chunks may be fewer than tokens with nothing missing."""
        made = (
            one.asked_tokens if one.estimated and not one.short_outputs else one.output_tokens for one in self.loads
        )
        return sum(made) / max(1, sum(load.asked_tokens for load in self.loads))

    @property
    def short_prompts(self) -> int:
        return sum(load.short_prompts for load in self.loads)

    @property
    def is_sound(self) -> bool:
        return self.failed_share <= MOST_FAILED and not self.short_prompts


def method(contender: Contender) -> Literal["outputs", "quality", "none"]:
    if contender.check != "auto":
        return contender.check
    return "quality" if contender.options.get("quantization") else "outputs"


def standard_of(candidates: list[Served]) -> Served:
    """The first that served its requests whole, since a baseline is never flagged."""
    sound = [one for one in candidates if one.is_sound] or candidates
    nearest = min(abs(one.length_share - 1) for one in sound)
    return next(one for one in sound if abs(one.length_share - 1) <= nearest + LENGTH_TOLERANCE)


def check(baseline: Served, other: Served, by_quality: Callable[[], Check]) -> Check:
    ways = {method(baseline.contender), method(other.contender)}
    if "none" in ways:
        return DECLARED
    return _unequal_work(baseline, other) or (by_quality() if "quality" in ways else compare_answers(baseline, other))


def _unequal_work(baseline: Served, other: Served) -> Check | None:
    def different(cause: str, hint: str) -> Check:
        return Check(status="different", by="outputs", cause=cause, hint=hint)

    ours, theirs = baseline.trials[0].work, other.trials[0].work
    if keys := [key for key in ours if ours[key] != theirs.get(key)]:
        return different("requests", f"its requests differ in {', '.join(keys)}. Give all contenders the same.")
    if other.failed_share > MOST_FAILED:
        return different(
            "failures", f"{other.failed_share:.1%} of its requests failed, and those may be the hard ones."
        )
    counts = [(baseline.first.longest_prompt_tokens, other.first.longest_prompt_tokens)]
    counts += [(a.prompt_tokens, b.prompt_tokens) for a, b in _pairs(baseline, other)]
    unequal = [(standard, own) for standard, own in counts if standard and own and abs(own - standard) > PROMPT_SLACK]
    if other.short_prompts and not baseline.short_prompts:
        hint = f"it counted fewer tokens than were sent in {other.short_prompts:,} prompts. Raise its context length."
        return different("truncated-prompts", hint)
    if unequal:
        standard, own = unequal[0]
        hint = f"it counts {own:,} tokens in a prompt where {baseline.name} counts {standard:,}."
        return different("prompt-tokens", f"{hint} Compare the models, the chat templates and the context lengths.")
    if abs(other.length_share - baseline.length_share) > LENGTH_TOLERANCE:
        hint = (
            f"it made {other.length_share:.0%} of the tokens that were asked for, and {baseline.name} "
            f"{baseline.length_share:.0%}. If it ignores `ignore_eos`, try another way under `lengths`."
        )
        return different("stopped-early" if other.length_share < baseline.length_share else "output-tokens", hint)
    return None


def compare_answers(baseline: Served, other: Served) -> Check:
    """Greedy replies run together until rounding or a real difference parts them. Count the partings per token."""
    pairs = _pairs(baseline, other)
    courses = [_course(*pair) for pair in pairs]
    tokens, partings = sum(length for length, _ in courses), sum(parted for _, parted in courses)
    if tokens < FEWEST_TOKENS and partings < max(1, len(pairs) / 2):
        hint = "too few greedy tokens could be compared. Run both in one study, or raise `answer_tokens`."
        return Check(status="unchecked", cause="no-answers", hint=hint)
    is_exact = all(
        one.precision == "fp32" and not (one.url or one.command or one.params.get("weights"))
        for one in (baseline.contender, other.contender)
    )
    error, tolerance = partings / tokens, STRICT if is_exact else LOOSE
    covered = f"{len(pairs) - partings} of {len(pairs)} greedy answers equal, over {tokens:.0f} tokens"
    if baseline.first.longest_prompt_tokens and other.first.longest_prompt_tokens:
        covered += "; equal token counts"
    check = Check(status="same", by="outputs", error=error, tolerance=tolerance, covered=covered)
    if error <= tolerance:
        return check
    ours, theirs = min((pair for pair in pairs if _course(*pair)[1]), key=lambda pair: _course(*pair)[0])
    hint = (
        f"its greedy answers part from {baseline.name}'s at {error:.1%} of tokens (limit: {tolerance:.1%}): "
        f"{theirs.text.strip()[:50]!r} against {ours.text.strip()[:50]!r}. Is it another model, or a damaged one?"
    )
    return check.model_copy(update={"status": "different", "cause": "outputs", "hint": f"{hint} {DECLARE}"})


def _pairs(baseline: Served, other: Served) -> list[tuple[Answer, Answer]]:
    pairs = zip(baseline.first.answers, other.first.answers, strict=False)
    return [(ours, theirs) for ours, theirs in pairs if not ours.failure and not theirs.failure]


def _course(ours: Answer, theirs: Answer) -> tuple[float, bool]:
    """Return about how many tokens two answers were compared over, and whether they parted."""
    # Engines differ in what they make of spaces at the ends, and of a character that the limit cut.
    standard, own = (answer.text.strip().rstrip("\ufffd") for answer in (ours, theirs))
    tokens = max(ours.output_tokens, len(standard.split()))
    if standard == own:
        return tokens * bool(standard), False
    shared = sum(takewhile(bool, map(str.__eq__, standard, own)))
    return 1 + (tokens - 1) * shared / max(1, len(standard)), True
