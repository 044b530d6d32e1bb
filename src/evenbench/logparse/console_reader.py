"""Reads a log with a line for each step, given its format."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, field

from evenbench.logparse.lines import CLOCKS, COLOUR, NUMBER, date_in, number, prefix_of
from evenbench.logparse.pauses import PauseMessage, Pauses
from evenbench.logparse.settings import OPENING_BYTES, facts_in
from evenbench.logparse.steps import Log

SAVE_START = re.compile(rb"Checkpoint save for step (\d{1,12}) started|saving checkpoint at iteration +(\d{1,12})")
SAVE_END = re.compile(
    rb"checkpoint save for step (\d{1,12}) .*finalized successfully"
    rb"|successfully saved checkpoint from iteration +(\d{1,12})"
)
SAVE_SECONDS = re.compile(rb"Finished saving the checkpoint.* ?in " + NUMBER + rb" seconds")
SAVE_MS = re.compile(rb"save-checkpoint \.+: \([\d.]+, " + NUMBER + rb"\)")
APART_S = 60
CHECKPOINT_WORD = b"heckpoint"
CHECKPOINT = re.compile(CHECKPOINT_WORD + rb"[^\r\n]{0,1000}")


@dataclass(frozen=True)
class ConsoleFormat:
    framework: str
    #: Every step's line holds it.
    marker: bytes
    #: Has the group `step`, and ends with the line.
    line: re.Pattern[bytes]
    fields: dict[str, re.Pattern[bytes]]
    #: Printed at each start of the job.
    start_message: bytes | None = None
    smoothing: int = 1
    #: By what a field is multiplied.
    scales: dict[str, float] = field(default_factory=dict)
    pauses: tuple[PauseMessage, ...] = ()
    #: These are as in `Log`.
    times_include_pauses: bool = False
    is_sampled: bool = False
    has_dates: bool = True

    def first_in(self, block: bytes) -> int | None:
        found = self.line.search(block) if self.marker in block else None
        return found.end() if found else None

    def read(self, block: bytes, log: Log, file: str) -> None:
        log.smoothing = self.smoothing
        log.times_include_pauses = self.times_include_pauses
        log.is_sampled = self.is_sampled
        log.has_dates = self.has_dates
        # Each search of a block takes time, and most blocks are rid of several by this one.
        has_checkpoint = CHECKPOINT_WORD in block

        def may_hold(text: bytes | None) -> bool:
            return bool(text and (has_checkpoint or CHECKPOINT_WORD not in text))

        pauses = Pauses([message for message in self.pauses if may_hold(message.marker)], block)
        # `find` is ten times as quick as a pattern, which so gets only the lines of new steps.
        find = block.find
        marker = self.marker
        start_message_at = self._next_start(block, 0) if may_hold(self.start_message) else -1
        newest_heading = b""
        lines = block.replace(b"\r", b"\n") if b"\r" in block else block
        heading_to_marker = 0
        at = -1
        end = 0
        last_step_end = 0
        while True:
            at = find(marker, end if end > at else at + 1)
            if at < 0:
                break
            if 0 <= start_message_at < at:
                log.expect_restart()
                start_message_at = self._next_start(block, at)
                newest_heading = b""
            if newest_heading and block.startswith(newest_heading, at - heading_to_marker):
                continue  # Another rank's echo, known without a search for its line.
            start = lines.rfind(b"\n", end, at) + 1 or end
            end = lines.find(b"\n", at)
            if end < 0:
                end = len(block)
            if newest_heading and find(newest_heading, start, end) >= 0 and find(marker, at + 1, end) < 0:
                continue  # An echo whose figures have other widths.
            for match in self.line.finditer(block, start, end):
                step = match["step"]
                pauses.take_before(match.start(), log)
                restarts = log.restarts
                self._take(match, int(step) if step else log.count + 1, log, file)
                if log.restarts > restarts:
                    log.resume_with(facts_in(block[max(last_step_end, start - OPENING_BYTES) : match.end()]))
                last_step_end = match.end()
                is_newest = step and log.newest == int(step)
                newest_heading = block[match.start() : match.end("step") + 1] if is_newest else b""
                heading_to_marker = find(marker, match.start(), end) - match.start()
        if start_message_at >= 0:
            log.expect_restart()
        pauses.take_before(len(block), log)
        if has_checkpoint:
            _read_saves(block, log)

    def _next_start(self, block: bytes, position: int) -> int:
        return block.find(self.start_message, position) if self.start_message else -1

    def _take(self, match: re.Match[bytes], step: int, log: Log, file: str) -> None:
        text = match[0]
        prefix = prefix_of(match.string, match.start())
        if b"\x1b" in text:
            text = COLOUR.sub(b"", text)
        values = {name: number(pattern, text) * self.scales.get(name, 1) for name, pattern in self.fields.items()}
        if math.isnan(values.get("stated_s", 0)):
            return
        clock = values.pop("clock", None) or date_in(prefix + text[:40])
        source = (file, CLOCKS.sub(b"", prefix)) if math.isnan(clock) else None
        log.add(step, source, clock, **values)


def _read_saves(block: bytes, log: Log) -> None:
    for match in CHECKPOINT.finditer(block, block.find(CHECKPOINT_WORD)):
        line = prefix_of(block, match.start()) + match[0]
        for pattern, moments, choose in ((SAVE_START, log.save_starts, min), (SAVE_END, log.save_ends, max)):
            if found := pattern.search(line):
                step = int(found[1] or found[2])
                moment = date_in(line[: found.start()])
                known = moments.get(step, moment)
                # Ranks begin together. A start much later is that of another attempt.
                is_another_attempt = abs(moment - known) > APART_S
                moments[step] = max(known, moment) if is_another_attempt else choose(known, moment)
        for seconds in (number(SAVE_SECONDS, line), number(SAVE_MS, line) / 1000):
            if seconds >= 0:
                log.save_seconds.append(seconds)
