"""From the moments that a job marked to how it spent its time."""

from __future__ import annotations

import statistics
from dataclasses import dataclass
from itertools import pairwise

from evenbench.records.timelines import Mark, Phase, Save, Span, Timeline

#: The phase that each mark ends.
ENDED: dict[str, Phase] = {"started": "detection", "ready": "restart", "restored": "restore", "step": "steps"}
ENDED |= {"stalled": "checkpoint", "fault": "redone"}


@dataclass
class Piece:
    phase: Phase
    start_s: float
    end_s: float
    step: int
    #: The first step of a start also warms caches and makes buffers.
    is_first: bool = False


def timeline_of(marks: list[Mark]) -> Timeline:
    """Divide a job's time into phases. Raises ValueError if no step was marked."""
    marks = _in_order(marks)
    pieces: list[Piece] = []
    saves: list[Save] = []
    restored: list[int] = []
    has_begun = False
    began: dict[int, float] = {}
    for mark in marks:
        if mark.name not in ENDED:
            continue
        start_s = pieces[-1].end_s if pieces else 0.0
        phase = ENDED[mark.name]
        is_first = phase == "steps" and not (pieces and pieces[-1].phase in ("steps", "checkpoint"))
        has_begun |= phase == "steps"
        pieces.append(Piece(phase if has_begun else "startup", start_s, mark.at_s, mark.step, is_first))
        if mark.name == "stalled":
            began[len(saves)] = start_s
            saves.append(Save(step=mark.step, stall_s=mark.at_s - start_s, size_bytes=mark.size_bytes))
        elif mark.name == "restored" and has_begun:
            restored.append(mark.step)
            for piece in pieces:
                if piece.phase == "steps" and piece.step > mark.step:
                    piece.phase = "redone"
    _add_write_times(saves, began, marks)

    steps = [piece for piece in pieces if piece.phase == "steps"]
    steady = [piece for piece in steps if not piece.is_first] or steps
    step_s = statistics.fmean(piece.end_s - piece.start_s for piece in steady)
    done = sum(mark.name == "step" for mark in marks)
    return Timeline(
        spans=_joined(pieces, step_s),
        steps=len(steps),
        step_s=step_s,
        saves=saves,
        restored=restored,
        redone_steps=done - len(steps),
    )


def unplanned_restarts(marks: list[Mark]) -> int:
    names = [mark.name for mark in _in_order(marks) if mark.name in ("started", "fault")]
    return list(pairwise(names)).count(("started", "started"))


def _in_order(marks: list[Mark]) -> list[Mark]:
    """Sort the marks by time, with each fault after the step that it followed.

    A rank may strike just before rank 0 tells of the step that both have finished.
    """
    ordered: list[Mark] = []
    for mark in sorted(marks, key=lambda mark: mark.at_s):
        ordered.append(mark)
        if len(ordered) > 1 and ordered[-2].name == "fault" and mark.name != "started":
            moment = mark.at_s if mark.name in ENDED else ordered[-2].at_s
            ordered[-2:] = mark, Mark(name="fault", at_s=moment)
    return ordered


def _add_write_times(saves: list[Save], began: dict[int, float], marks: list[Mark]) -> None:
    """Time each save. A step may be saved again after a failure, so each end belongs to its latest start."""
    by_step: dict[int, list[int]] = {}
    for index, save in enumerate(saves):
        by_step.setdefault(save.step, []).append(index)
    writing: dict[int, float] = {}
    for mark in marks:
        if mark.name == "saving":
            writing[mark.step] = mark.at_s
        elif mark.name == "saved" and mark.step in writing:
            begun = [index for index in by_step.get(mark.step, ()) if began[index] <= mark.at_s]
            if begun:
                saves[begun[-1]].write_s = mark.at_s - writing[mark.step]


def _joined(pieces: list[Piece], step_s: float) -> list[Span]:
    spans: list[Span] = []
    for piece in pieces:
        # What a first step takes beyond a steady one belongs to the start.
        cut = max(piece.start_s, piece.end_s - step_s) if piece.is_first and spans else piece.start_s
        warming: Phase = "startup" if spans and spans[-1].phase == "startup" else "restart"
        for phase, start_s, end_s in ((warming, piece.start_s, cut), (piece.phase, cut, piece.end_s)):
            if spans and spans[-1].phase == phase:
                spans[-1].end_s = end_s
            elif end_s > start_s:
                spans.append(Span(phase=phase, start_s=start_s, end_s=end_s))
    return spans
