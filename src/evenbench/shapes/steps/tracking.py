"""Takes a running trial's track: samples its weights, collects its journal, and nudges or resets it for a check."""

from __future__ import annotations

import statistics
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from evenbench.check.alignment import Alignment, namesakes
from evenbench.check.course import FIRST_STEPS
from evenbench.check.distances import FLOOR_SHARE, TOLERANCE, USELESS_LIMIT, measure
from evenbench.check.tensor_files import Array, TensorFile, step_file, without_masks
from evenbench.check.tensor_matching import sample_alone, sample_like
from evenbench.check.track import Track, next_sampled_step
from evenbench.check.whole_run import NOISE_STEPS
from evenbench.check.zero_biases import write_lifted
from evenbench.engine.failures import TrialError
from evenbench.engine.running_trial import RunningTrial
from evenbench.records.journal import JournalRow
from evenbench.records.trials import Leg
from evenbench.shapes.steps.journal_rows import loss_curve, of_all_ranks, of_whole_steps
from evenbench.trial import ROWS_AT_ONCE

#: The most passes of a script's loop that are seen to make one update.
MOST_SINGLE_PASSES = 256
#: One step in so many of the spot checks starts where the last ended, for gradients that are zero at the start.
SPOT_CYCLE = 4
MOST_JOURNAL_ROWS = 200_000


@dataclass(frozen=True)
class TrackRequest:
    folder: Path
    #: The baseline's initial weights, by which a contender's tensors are matched.
    reference: Path | None = None
    #: True if it loads those.
    shares_start: bool = False
    lifts_biases: bool = False
    nudge: float = 0.0
    in_spots: bool = False
    #: What a twin follows. It is sampled at the same steps, and ended once chaos has taken it away.
    original: Track | None = None
    last_step: int | None = None
    #: True if its outputs are compared, whatever its weights do.
    by_outputs: bool = False
    #: True if its `predict` is for the workload's grader.
    is_graded: bool = False
    wants_weights: bool = True


def start_file_in(folder: Path) -> Path:
    return folder / "start.safetensors"


class Tracker:
    def __init__(
        self, running: RunningTrial, request: TrackRequest | None, keeps_journal: bool, counts_passes: bool
    ) -> None:
        """Without a request it only collects the journal."""
        self.running = running
        self.loop = running.loop
        self.request = request or TrackRequest(Path(), is_graded=True, wants_weights=False)
        self._is_stored = request is not None
        self._keeps_journal = keeps_journal
        self.track = Track()
        self.is_done = False
        self._counts_passes = counts_passes
        self._positions: dict[str, Array] = {}
        self._can_sample = True
        #: The sample as the harness last saw or left it, and the sum of the updates until then.
        self._last = self._moved = np.zeros(0)
        self._next_sample = 1
        self._rows: dict[int, list[JournalRow]] = {}
        if self.loop.has_weights and self.request.wants_weights and not self.request.by_outputs:
            self._take_start()

    @property
    def steps_to_next_stop(self) -> int:
        return 1 if self.request.in_spots else max(1, self._next_sample - self.loop.steps)

    def after_leg(self) -> None:
        if 0 in self.running.gone:  # It writes the samples.
            self._positions = {}
        step = self.loop.steps
        is_due = step >= self._next_sample or self.running.ended
        is_reset = self.request.in_spots and step >= NOISE_STEPS and step % SPOT_CYCLE != 1 and not self.running.ended
        if is_due or not self.request.in_spots:
            self._collect_journal()
        if self._positions and (is_due or is_reset) and step not in self.track.moved:
            self._note_updates(is_kept=is_due)
            if is_reset or (self.request.nudge and not self.request.in_spots and not self.running.ended):
                self._set_weights(self._start_file if is_reset else None)
        if is_due:
            self._take_outputs()
            self._plan_next_sample()

    def finish(self) -> None:
        """Sample the last step that ran, and store the track."""
        if self._positions and self.loop.steps not in self.track.moved:
            self._note_updates(is_kept=True)
        self._collect_journal()
        rows = of_whole_steps(of_all_ranks([rows for _, rows in sorted(self._rows.items())]), self.loop.passes_per_step)
        self.track.notes.journal = rows
        self.loop.losses = loss_curve(rows)
        sizes = [row.samples for row in rows if row.samples]
        if sizes and not self.loop.batch_size and not rows[0].settings.get("sequence_first"):
            self.loop.batch_size = statistics.mode(sizes)
        if self.request.reference or self.request.original:  # Nothing is matched with these.
            self._start_file.unlink(missing_ok=True)
        if self._is_stored:
            self.track.save(self.request.folder)

    # Weights.

    @property
    def _start_file(self) -> Path:
        return start_file_in(self.request.folder)

    def _take_start(self) -> None:
        request, notes = self.request, self.track.notes
        if request.shares_start:
            self.running.ask("set", path=request.reference)
        notes.can_set = self.running.fetch("weights", self._start_file).can_set
        if not self._start_file.exists():  # It sees another file system.
            self.loop.has_weights = False
            return
        if request.lifts_biases and notes.can_set:
            lifted = request.folder / "lifted.safetensors"
            write_lifted(self._start_file, lifted)
            self.running.ask("set", path=lifted)
            lifted.unlink()
            self.running.fetch("weights", self._start_file)
        start = TensorFile(self._start_file)
        if not start.shapes:
            return
        if request.reference and request.reference.exists():
            sampling = sample_like(TensorFile(request.reference), start)
        else:
            sampling = sample_alone(start)
        self._positions = sampling.positions
        notes.shapes, notes.dtypes = start.shapes, start.dtypes
        notes.counts = {name: len(positions) for name, positions in self._positions.items()}
        notes.matches, notes.unordered, notes.doubtful = sampling.matches, sampling.unordered, sampling.doubtful
        as_floats = {name: positions.astype(np.float64) for name, positions in self._positions.items()}
        save_file(as_floats, request.folder / "positions.safetensors")
        self.track.start = self._last = self._from_whole(start)
        self._moved = np.zeros(len(self._last))
        self.track.moved[0] = self._moved.astype(np.float32)
        if request.nudge:
            self._set_weights(None)

    def _sample(self) -> Array:
        path = self.request.folder / "sample.safetensors"
        path.unlink(missing_ok=True)
        if self._can_sample:
            answer = self.running.ask("sample", path=path, positions=self.request.folder / "positions.safetensors")
            if answer.gradient_norm:
                self.track.notes.gradient_norms[self.loop.steps] = answer.gradient_norm
            self._can_sample = path.exists()
        if self._can_sample:
            sample = without_masks(load_file(path)["sample"])
        else:  # A program that only knows how to write all of them.
            self.running.fetch("weights", path)
            whole = TensorFile(path)
            sample = self._from_whole(whole) if whole.shapes == self.track.notes.shapes else np.zeros(0)
        if not np.isfinite(sample).all():
            self.running.check_finite()
        return sample

    def _from_whole(self, file: TensorFile) -> Array:
        parts = [file[name].ravel()[positions] for name, positions in self._positions.items()]
        return np.concatenate(parts).astype(np.float64)

    def _note_updates(self, is_kept: bool) -> None:
        sample = self._sample()
        if sample.shape != self._last.shape:  # The model has changed, so the track ends here.
            self._positions = {}
            self.track.notes.changed_by = self.loop.steps
            return
        self._moved = self._moved + (sample - self._last)
        self._last = sample
        if is_kept:
            self.track.moved[self.loop.steps] = self._moved.astype(np.float32)

    def _set_weights(self, path: Path | None) -> None:
        if not self.track.notes.can_set:
            return
        error = self.running.ask("set", path=path, nudge=self.request.nudge).error
        self._last = self._sample()
        slack = 2 * self.request.nudge + (2.0**-7 if self.request.nudge else 0)
        if error or (path and not np.allclose(self._last, self.track.start, rtol=slack, atol=1e-7)):
            raise TrialError(f"did not take the weights that it was given. {error or ''}")

    # What comes next.

    def _plan_next_sample(self) -> None:
        step = self.loop.steps
        if self._counts_passes and self._positions:
            moving = self.track.moving_steps()
            last_single = max(MOST_SINGLE_PASSES, 3 * min(moving, default=0))
            if len(moving) <= FIRST_STEPS and step < last_single and not self.running.ended:
                self._next_sample = step + 1
                return
            self._counts_passes = False
            if len(moving) > FIRST_STEPS and not self.running.ended:
                self._count_in_updates(moving)
        step = self.loop.steps
        self._next_sample = next_sampled_step(step)
        if original := self.request.original:
            self._next_sample = min((later for later in original.moved if later > step), default=self._next_sample)
            self.is_done = self._is_lost_in_chaos(original)
        if self.request.last_step is not None:
            self._next_sample = min(self._next_sample, self.request.last_step)
            self.is_done |= step >= self.request.last_step

    def _count_in_updates(self, moving: list[int]) -> None:
        """Go over to counting updates, if the weights move once in so many passes, as under accumulation."""
        first, second, third = moving[:3]
        passes = second - first
        if first - 1 not in self.track.moved:  # It counts several updates at once.
            return
        if passes == 1 or third - second != passes or first % passes or self.loop.steps % passes:
            return
        loop = self.loop
        loop.count_in_updates(passes)
        seconds = [leg.seconds for leg in loop.warm_up + loop.stretches]
        loop.stretches = []
        loop.warm_up = [
            Leg(steps=1, seconds=sum(seconds[step * passes : (step + 1) * passes]), end_step=step + 1)
            for step in range(loop.steps)
        ]
        self.track.moved = {step // passes: moved for step, moved in self.track.moved.items() if step % passes == 0}

    def _is_lost_in_chaos(self, original: Track) -> bool:
        if self.request.in_spots or self.loop.steps < 16 or original.notes.counts != self.track.notes.counts:
            return False
        aligned = Alignment(original, self.track, namesakes(original))
        latest = measure(aligned, aligned.intervals[-2:], TOLERANCE, FLOOR_SHARE).typical
        return bool(len(latest) and latest.min() > USELESS_LIMIT / 2)

    # Outputs and the journal.

    def _take_outputs(self) -> None:
        request, steps = self.request, self.track.notes.output_steps
        is_inference = not request.is_graded and not self._moved.any()
        is_wanted = len(steps) < FIRST_STEPS if request.by_outputs else is_inference
        if is_wanted and self.loop.has_predict and not self.running.ended:
            self.running.fetch("predict", step_file(request.folder, self.loop.steps))
            steps.append(self.loop.steps)

    def _collect_journal(self) -> None:
        while self._keeps_journal:
            answers = self.running.ask_all("journal")
            for answer in answers:
                rows = self._rows.setdefault(answer.rank, [])
                rows += answer.rows[: max(0, MOST_JOURNAL_ROWS - len(rows))]
            if all(len(answer.rows) < ROWS_AT_ONCE for answer in answers):
                return
