"""All that the harness asks of a running server in one trial."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from evenbench.loadgen import arrivals, capacity
from evenbench.loadgen.arrivals import Schedule
from evenbench.loadgen.figures import Piece, summarise
from evenbench.loadgen.gauges import Reading, gauge_figures, read_gauges, watching
from evenbench.loadgen.protocol import LIMITED, LoadSpec
from evenbench.loadgen.target import SCORING, Target
from evenbench.loadgen.untimed import ServerError, ask, negotiate
from evenbench.loadgen.worker_pool import LoadStatus, run_load
from evenbench.records.loads import SYNTHETIC, TRACED, Load, Search, allowed_misses
from evenbench.records.settings import NOT_WORK, marked
from evenbench.records.trials import Grade, Trial
from evenbench.util.files import sha256_of
from evenbench.util.progress import Progress
from evenbench.workloads import Server
from evenbench.workloads.serving import quality_eval, score_probes
from evenbench.workloads.serving.answer_probes import AnswerProbes
from evenbench.workloads.serving.inputs import inputs_of
from evenbench.workloads.serving.pieces import next_piece
from evenbench.workloads.serving.settings import MAX_REQUESTS, ServingSettings

MOST_WARM_UP = 16
#: Where only a duration bounds the loads of a search.
FEWEST_PROBE_REQUESTS = 20
FIRST_REQUEST_TOKENS = 16


class ServingSession:
    """Send one trial's requests, and fill in `trial.service`. Raises ServerError where nothing can be measured."""

    def __init__(self, server: Server, params: dict[str, Any], trial: Trial) -> None:
        assert trial.service
        self._server = server
        self._params = params
        self._trial = trial
        self._service = trial.service
        self._inputs = inputs_of(params, Progress())
        self._turns = self._inputs.conversation.turns
        #: The load that is being sent: its pieces so far, the energy that each took, and the server's own gauges.
        self._pieces: list[Piece] = []
        self._energies_j: list[float] = []
        self._readings: list[Reading] = []
        self._limits = {name: limit for name in LIMITED if (limit := params[f"{name}_limit"])}
        endpoint = server.address.endpoint or params["endpoint"]
        if endpoint != params["endpoint"] and {endpoint, params["endpoint"]} & set(SCORING):
            raise ServerError(f"has a URL for `{endpoint}`, but the workload's `endpoint` is `{params['endpoint']}`")
        target = Target(
            server.address, server.model, endpoint, params["stream"], server.api_key, params["extra"], params["stall"]
        )
        target = msgspec.structs.replace(target, more_headers=server.headers, proxy=server.proxy)
        # One of the load's own prompts, so that a context that is too short shows now.
        request = self._inputs.for_load(f"{trial.seed}/meeting").request(self._turns - 1)
        request.max_tokens = min(request.max_tokens, FIRST_REQUEST_TOKENS)
        server.attend("first request", 0)
        lengths = None if params["lengths"] == "auto" else params["lengths"]
        negotiation = negotiate(target, request, lengths, server.key_name)
        if server.launched:
            self._service.first_reply_s = time.monotonic() - server.launched
        self._target = negotiation.target
        self._has_gauges = bool(read_gauges(self._target))
        self._recounts = not negotiation.gives_usage
        self._service.dialect = msgspec.structs.asdict(self._target.dialect)
        self._service.trouble = negotiation.first_failure
        self._service.limits = self._limits

    def work(self, path_keys: tuple[str, ...]) -> dict[str, Any]:
        """Describe the requests: the settings that define them, and the files by their hashes."""
        params = self._params
        left_out = {*marked(ServingSettings, NOT_WORK), *path_keys}
        work = {key: params[key] for key in ServingSettings.model_fields if key not in left_out}
        work |= {"endpoint": self._target.endpoint, "limits": self._limits}
        work["prompts"] = self._inputs.prompts.sha256[:12] if self._inputs.prompts else SYNTHETIC
        if self._inputs.trace and self._inputs.trace.blocks and not (self._inputs.prompts or params["texts"]):
            work["prompts"] = TRACED
        work["trace"] = params["trace"] and Path(params["trace"]).name
        for key in ("trace", "questions"):
            work[f"{key}_sha256"] = params[key] and sha256_of(Path(params[key]))[:12]
        return work

    def collect_answers(self) -> None:
        prompts = self._inputs.for_load("longest")
        if prompts.texts:
            self._server.attend("outputs", 0)
            self._service.scores = score_probes.probe(self._target, prompts.texts)
            prompts.texts = 1
        else:
            probes = self._answer_probes()
            self._service.answers = probes.continuations()
            if any(answer.log_probabilities for answer in self._service.answers):
                self._service.repeats = probes.repeats()
            if self._target.endpoint == "chat" and prompts.offers_tools:
                self._service.tool_answers = probes.tool_calls()
        if self._target.endpoint == "rerank":
            return  # Servers count its query once, or once for each text.
        request = prompts.request(self._inputs.longest)
        request.max_tokens = 1
        usage = ask(self._target, request).usage
        self._service.longest_prompt_tokens = usage.prompt_tokens if usage else None

    def grade(self) -> None:
        file = self._params["questions"]
        questions = quality_eval.read_questions(Path(file)) if file else quality_eval.built_in_questions()
        answers = self._answer_probes().replies_to([question.prompt for question in questions])
        right = sum(question.is_answered_by(answer.text) for question, answer in zip(questions, answers, strict=False))
        self._trial.grades = [Grade(step=0, train_s=0, quality=right / len(questions))]

    def measure(self, turns: int) -> Iterator[None]:
        """Warm the server up and load it. A closed loop comes in `turns` pieces, and yields before each."""
        params = self._params
        at_once = params["concurrency"] or 4
        count = (
            min(at_once, MOST_WARM_UP, params["requests"] or at_once) if params["warmup"] is None else params["warmup"]
        )
        if count:
            spec = self._spec("warm-up", count, min(at_once, count))
            spec.turns = 1  # All at once, and with no pauses.
            run_load(spec, None, partial(self._attend, "warm-up", spec), params["processes"])
        if params["capacity"]:
            self._service.search = Search(percentile=params["percentile"], resolution=params["resolution"])
            capacity.search(self._saturate, self._probe, params["percentile"], params["resolution"])
        elif params["concurrency"]:
            yield from self._closed_loop(turns)
        elif self._inputs.trace is not None:
            bounds = params["requests"] or MAX_REQUESTS, params["duration"]
            schedule = arrivals.of_trace(self._inputs.trace.schedule, params["rate"], *bounds)
            self._open_loop(schedule, len(schedule) / schedule[-1, 0] if schedule[-1, 0] else None)
        else:
            self._open_loop(self._schedule(params["rate"], fewest=1), params["rate"])
        first = self._service.loads[0]
        if not first.ok:
            kind = max(first.errors, key=first.errors.__getitem__, default="")
            raise ServerError(f"failed all of {first.failed:,} requests: {first.messages.get(kind, 'none was sent')}")

    def _answer_probes(self) -> AnswerProbes:
        return AnswerProbes(self._target, self._params["answer_tokens"], lambda text: self._server.attend(text, 0))

    def _closed_loop(self, turns: int) -> Iterator[None]:
        params = self._params
        spec = self._spec("load 0", params["requests"] or MAX_REQUESTS, params["concurrency"])
        spec.duration_s = params["duration"]
        for turn in range(1, turns + 1):
            yield
            if piece := next_piece(spec, self._pieces, turn / turns):
                of_turns = f"turn {turn} of {turns}, " if turns > 1 else ""
                self._send(f"{of_turns}{spec.concurrency} at once", piece)
        self._keep(spec)

    def _saturate(self, concurrency: int, requests: int) -> Load:
        spec = self._spec(f"load {len(self._service.loads)}", requests, concurrency)
        self._send(f"{concurrency} at once", spec)
        return self._keep(spec)

    def _probe(self, rate: float) -> Load:
        schedule = self._schedule(rate, FEWEST_PROBE_REQUESTS)
        return self._open_loop(schedule, rate, allowed_misses(len(schedule), self._params["percentile"]))

    def _open_loop(self, schedule: Schedule, rate: float | None, most_misses: float = math.inf) -> Load:
        spec = self._spec(f"load {len(self._service.loads)}", self._requests_of(schedule), None)
        trace = self._inputs.trace
        if trace and not spec.prompts.texts:
            spec.prompts.blocks = trace.blocks[: len(schedule)]
            spec.prompts.block_tokens = trace.block_tokens
        self._send(f"{rate:.3g} a second" if rate else "all at once", spec, schedule, most_misses)
        return self._keep(spec, rate)

    def _requests_of(self, schedule: Schedule) -> int:
        return min(len(schedule) * self._turns, self._params["requests"] or MAX_REQUESTS)

    def _schedule(self, rate: float, fewest: int) -> Schedule:
        """Schedule requests or, if they come in conversations, the first of each."""
        duration_s = self._params["duration"]
        in_time = max(fewest, round(rate * duration_s)) if duration_s else MAX_REQUESTS
        count = min(in_time, self._params["requests"] or MAX_REQUESTS)
        starts = math.ceil(count / self._turns)
        return arrivals.at_rate(rate / self._turns, starts, self._params["arrivals"], self._trial.seed)

    def _spec(self, name: str, requests: int, concurrency: int | None) -> LoadSpec:
        prompts = self._inputs.for_load(f"{self._trial.seed}/{name}")
        tokenizer = self._inputs.tokenizer if self._recounts else None
        return LoadSpec(
            self._target, prompts, requests, concurrency, limits=self._limits, tokenizer=tokenizer, turns=self._turns
        )

    def _send(
        self, title: str, spec: LoadSpec, schedule: Schedule | None = None, most_misses: float = math.inf
    ) -> None:
        before = self._server.energy_j()
        with watching(self._target, self._readings) as watch:

            def attend(status: LoadStatus, seconds: float) -> None:
                if self._has_gauges and status.seconds:
                    watch.set()
                self._attend(title, spec, status, seconds)

            self._pieces.append(run_load(spec, schedule, attend, self._params["processes"], most_misses))
        after = self._server.energy_j()
        if before is not None and after is not None:
            self._energies_j.append(after - before)

    def _keep(self, spec: LoadSpec, rate: float | None = None) -> Load:
        """Store the pieces that were sent since the last load as one."""
        load = summarise(spec, self._pieces)
        load.rate = rate
        load.figures |= gauge_figures(self._readings)
        load.energy_j = sum(self._energies_j) if len(self._energies_j) == len(self._pieces) else None
        self._pieces = []
        self._energies_j = []
        self._readings = []
        self._service.loads.append(load)
        return load

    def _attend(self, title: str, spec: LoadSpec, status: LoadStatus, seconds: float) -> None:
        of_total = f" of {spec.requests - spec.first_request:,}" if spec.requests < MAX_REQUESTS else ""
        text = f"{title}, {status.ok + status.failed:,}{of_total} requests"
        text += f", {status.failed:,} failed" if status.failed else ""
        text += f", {status.seconds:.0f} of {spec.duration_s:.0f} s" if spec.duration_s else ""
        self._server.attend(text, seconds)
