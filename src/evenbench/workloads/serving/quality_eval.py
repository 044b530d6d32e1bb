"""The prompts of the two checks: openings whose greedy continuations are compared, and questions with known answers."""

from __future__ import annotations

import random
import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path

from evenbench.errors import InputError
from evenbench.util.json_files import contents, first_of
from evenbench.util.tables import records_of_either

MAX_QUESTIONS = 10_000
MAX_BYTES = 2**25
PROMPT_KEYS = ("prompt", "question")
ANSWER_KEYS = ("answer", "answers")
#: Open-ended, since any model completes a well-known fact alike. Stored answers pair by position: only append.
OPENINGS = (
    "The lighthouse keeper opened the door and found",
    "Three things that surprised me about keeping bees are",
    "After the bridge was closed, the people of the town",
    "My grandmother's recipe for soup begins with",
    "The robot had one rule, which was",
    "On the last day of the expedition we",
    "A good reason to learn a second language is",
    "The detective looked at the muddy boots and said",
    "When the power went out at the museum,",
    "The best way to explain gravity to a child is",
    "Nobody on the night train noticed that",
    "The committee's report on the harbour concluded that",
    "Far below the ice, the probe discovered",
    "The old map was wrong about",
    "To repair a bicycle chain, first",
    "She wrote the letter twice, because",
    "The market in the mountain village sells",
    "If rivers could talk, this one would tell of",
    "The chess coach's strangest advice was",
    "At dawn the baker realised that",
    "This function returns an error whenever",
    "The garden behind the library is famous for",
    "Our team missed the deadline, so",
    "In a hundred years, schools will",
)
CAPITALS = (
    "France Paris, Japan Tokyo, Italy Rome, Egypt Cairo, Spain Madrid, Germany Berlin, Russia Moscow, Peru Lima, "
    "Greece Athens, Norway Oslo, Kenya Nairobi, Cuba Havana, Austria Vienna, Poland Warsaw, Portugal Lisbon, "
    "Thailand Bangkok, Ireland Dublin, Hungary Budapest, Canada Ottawa, Sweden Stockholm, Finland Helsinki, "
    "Chile Santiago, Iran Tehran, Iraq Baghdad, Denmark Copenhagen, Australia Canberra, Turkey Ankara, Ghana Accra"
)
SYMBOLS = "gold Au, iron Fe, silver Ag, copper Cu, sodium Na, helium He, zinc Zn, lead Pb, calcium Ca, neon Ne"
PEOPLE = ("Anna", "Ben", "Carla", "David", "Elena", "Frank", "Grace", "Hugo")
COLOURS = ("red", "green", "blue", "yellow", "black", "white", "purple", "orange")


@dataclass(frozen=True)
class Question:
    prompt: str
    answers: list[str]

    def is_answered_by(self, reply: str) -> bool:
        reply = unicodedata.normalize("NFC", reply)
        answers = [unicodedata.normalize("NFC", answer) for answer in self.answers]
        return any(re.search(rf"(?<!\w){re.escape(answer)}(?!\w)", reply, re.I) for answer in answers)


def built_in_questions() -> list[Question]:
    """Return questions of facts, sums and reading, easy enough that a very small model gets well above none."""
    generator = random.Random(0)
    questions = []
    for pairs, form in ((CAPITALS, "What is the capital of {}?"), (SYMBOLS, "What is the chemical symbol of {}?")):
        questions += [Question(form.format(thing), [answer]) for thing, answer in map(str.split, pairs.split(", "))]
    for number in range(16):
        first = 2 + number
        second = 3 + number * 5 % 9
        questions.append(Question(f"What is {first} + {second}?", [str(first + second)]))
    for number in range(26):
        people = sorted(PEOPLE, key=lambda _: generator.random())[:3]
        colours = sorted(COLOURS, key=lambda _: generator.random())[:3]
        facts = " ".join(f"{person} has a {colour} car." for person, colour in zip(people, colours, strict=True))
        questions.append(Question(f"{facts} What colour is {people[number % 3]}'s car?", [colours[number % 3]]))
    return questions


def read_questions(path: Path) -> list[Question]:
    questions = []
    for name, data in contents(path, MAX_BYTES):
        for place, record in records_of_either(name, data, PROMPT_KEYS, ANSWER_KEYS):
            fields = record if isinstance(record, dict) else {}
            prompt = first_of(fields, *PROMPT_KEYS)
            answer = first_of(fields, *ANSWER_KEYS)
            listed = answer if isinstance(answer, list) else [answer]
            answers = [str(value).strip() if isinstance(value, str | int | float) else "" for value in listed]
            if not (isinstance(prompt, str) and prompt.strip() and answers and all(answers)):
                example = '{"prompt": "What is 2 + 2?", "answer": "4"}'
                raise InputError(f"{place}: write it as {example}, or fill a table's columns `prompt` and `answer`.")
            questions.append(Question(prompt, answers))
    if not 0 < len(questions) <= MAX_QUESTIONS:
        raise InputError(f"{path} holds {len(questions):,} questions. It needs from 1 to {MAX_QUESTIONS:,}.")
    return questions
