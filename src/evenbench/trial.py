"""Joins a training script to evenbench.

    from evenbench import trial

    for x, y in trial.steps(loader, weights=model.state_dict):
        train_step(x, y)

Run without the harness, these calls change nothing. This one file needs only the standard library and
Python 3.7, so a copy can live beside a script. It speaks the protocol of evenbench's docs/protocol.md.
"""

from __future__ import annotations

import array
import atexit
import importlib
import json
import math
import os
import random
import socket
import struct
import sys
from collections.abc import Mapping
from time import monotonic, perf_counter
from typing import Any, Callable, Iterable, Iterator, Sequence, TypeVar

PROTOCOL = 1
RANK_VARIABLES = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)
PACE_PARTS = 8
#: The requests that need more of evenbench than this file, which the harness puts on the path.
PROFILING = ("profile", "end_profile", "operators", "end_operators", "stacks", "breakdown")
#: Of the journal: the steps in one message, the arrays of a batch, and the values that may wait for a pause.
ROWS_AT_ONCE = 1000
MOST_ARRAYS = 6
MOST_KEPT_VALUES = 2**21
#: By a word in a framework's name for a device, evenbench's. PyTorch calls an AMD GPU "cuda" too.
DEVICE_WORDS = {"cuda": "cuda", "rocm": "cuda", "gpu": "cuda", "mps": "mps", "metal": "mps", "cpu": "cpu"}
#: JAX's names for products in full float32.
FULL_PRECISIONS = ("highest", "float32", "F32_F32_F32")
Batch = TypeVar("Batch")


def _read_job() -> dict[str, Any]:
    path = os.environ.get("EVENBENCH_JOB")
    if not path:
        return {}
    with open(path, encoding="utf-8") as file:
        loaded: dict[str, Any] = json.load(file)
    if loaded["v"] != PROTOCOL:
        sys.exit("This copy of trial.py speaks another protocol. Renew it: evenbench init --trial --force")
    return loaded


#: The harness's job file, empty without the harness.
job = _read_job()
#: The round's seed, the same for every contender.
seed: int = job.get("seed", 0)
#: The study's settings for this contender.
params: dict[str, Any] = job.get("params", {})
#: True in an untimed trial of the same-work check: switch dropout and augmentation off.
checking: bool = job.get("checking", False)


def steps(
    batches: Iterable[Batch],
    weights: Any = None,
    sync: Callable[[], Any] | None = None,
    predict: Callable[[], Any] | None = None,
    total: int | None = None,
) -> Iterator[Batch]:
    """Yield the batches, counting each pass of the loop's body as a step.

    The count carries on from one call to the next, and the time between calls is not step time.
    `begin` describes the other arguments.
    """
    if not job:
        yield from batches
        return
    loop = _loop()
    loop.enter(weights, sync, predict, total)
    in_step = False
    try:
        for batch in batches:
            if journal.is_kept:
                journal.note_batch(batch, by_script=True)
            in_step = True
            yield batch
            in_step = False
            loop.step_done()
    finally:
        loop.leave(in_step)


def begin(
    weights: Any = None,
    sync: Callable[[], Any] | None = None,
    predict: Callable[[], Any] | None = None,
    total: int | None = None,
) -> None:
    """Start the clock before the first step of a loop that a library owns.

    weights: returns a mapping, nested or flat, of names to arrays or tensors.
    sync: waits until queued work is done. Without it the weights are waited on, or else the whole framework.
    predict: returns class scores or labels for the workload's test set, for the harness to grade.
        For inference, it returns a mapping of the last step's outputs.
    total: the steps of the whole job, from which one too long to finish is projected.
    """
    if job:
        _loop().enter(weights, sync, predict, total)


def step_done(count: int = 1) -> None:
    """Count one step of a loop that a library owns, or as many as one call has taken."""
    if _running is not None:
        _running.step_done(count)


def end() -> None:
    """Stop the clock that `begin` started, for instance before validation. `begin` starts it again."""
    if _running is not None:
        _running.leave()


def finish() -> None:
    """Say that training is over, and let the harness grade it. Runs at exit when not called."""
    if _running is not None:
        _running.finish()


def start(weights: Any) -> Any:
    """Return the initial weights that every contender of this round must load.

    They are the workload's, or else the baseline's, which this call records. Where they have the caller's
    names they come in the caller's structure; otherwise under their own names and in their own layout.
    """
    current = weights() if callable(weights) else weights
    if job.get("record_start"):
        write_tensors(job["start"], _float_leaves(current))
        return current
    if not job or not os.path.exists(job["start"]):
        return current
    shared = _read_tensors(job["start"])
    leaves = dict(_leaves(current))
    if all(name in leaves for name in shared):
        return _replace_leaves(current, shared)
    like = next(iter(leaves.values()), None)
    nested: dict[str, Any] = {}
    for name, value in shared.items():
        *parents, last = name.split("/")
        level = nested
        for parent in parents:
            level = level.setdefault(parent, {})
        level[last] = _like(like, value)
    return nested


def order(n: int, epoch: int = 0) -> list[int]:
    """Return the round's shared order of n samples, another one for each epoch."""
    if "order" in job.get("inputs", {}):
        orders = load("order")
        if orders.shape[1] == n:
            return list(orders[epoch % len(orders)].tolist())
    indices = list(range(n))
    random.Random(f"{seed}/{epoch}").shuffle(indices)
    return indices


def load(name: str, mmap: bool = False) -> Any:
    """Return one of the workload's inputs, such as "x_train", as a NumPy array."""
    inputs = job.get("inputs", {})
    if name not in inputs:
        raise KeyError(f"no input {name!r}: the study's workload gives {sorted(inputs) or 'none'}")
    return importlib.import_module("numpy").load(inputs[name], mmap_mode="r" if mmap else None)


def report(**figures: Any) -> None:
    """Add the script's own figures to the results, where they are labelled as reported."""
    if job:
        values = {name: float(value) for name, value in figures.items()}
        _channel().send("report", figures={k: v if math.isfinite(v) else None for k, v in values.items()})


def define_metric(name: str, better: str) -> None:
    """Say whether "lower" or "higher" is better for a figure that the script reports, so that `compare` gates it."""
    if better not in ("lower", "higher"):
        raise ValueError(f'`better` is "lower" or "higher", not {better!r}')
    if job:
        _channel().send("report", better={name: better})


def describe(**facts: Any) -> None:
    """Record how the work is done, such as `device="cpu"` or `jit_compile=True`."""
    if job:
        _channel().send("describe", facts=facts)


def mark(name: str, step: int = 0, size_bytes: int = 0) -> None:
    """Record a moment in a job that runs to its end through failures, such as the end of a "step"."""
    if job:
        _channel().send("mark", name=name, step=step, size_bytes=size_bytes, at=monotonic())


def pace(step_s: Sequence[float], own_s: Sequence[float] = ()) -> None:
    """Give this rank's time for each steady step and, to find stragglers, for a part in which it waits for no other."""

    def in_parts(times: Sequence[float]) -> list[float]:
        count = min(PACE_PARTS, len(times))
        parts = (times[n * len(times) // count : (n + 1) * len(times) // count] for n in range(count))
        return [sum(part) / len(part) for part in parts]

    if job and len(step_s):
        _channel().send("pace", step_s=in_parts(step_s), own_s=in_parts(own_s), host=_host())


def _host() -> str:
    return os.environ.get("SLURMD_NODENAME") or os.environ.get("EVENBENCH_NODE") or socket.gethostname()


class _Channel:
    """JSON lines to and from the harness, on a socket that no stray print can reach."""

    def __init__(self) -> None:
        self.pid = os.getpid()
        self.rank, self.ranks = _rank()
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(None)
        self.socket.connect(job["socket"])
        self.lines = self.socket.makefile("rb")

    def send(self, event: str, **fields: Any) -> None:
        message = {"v": PROTOCOL, "rank": self.rank, "event": event, **fields}
        self.socket.sendall(json.dumps(message, default=str).encode() + b"\n")

    def receive(self) -> dict[str, Any]:
        line = self.lines.readline()
        if not line:
            os._exit(1)  # The harness is gone, and nobody wants the rest.
        return dict(json.loads(line))


class Journal:
    """A cheap record of every step. What is on a device stays there until the harness asks, during a pause."""

    def __init__(self) -> None:
        self.is_kept: bool = job.get("journal", False)
        #: Batches are summed at one step in so many, since the quickest steps would feel it.
        self.sums_every = 1
        self.has_scripts_batches = False
        self.step = 0
        self.row: dict[str, Any] = {}
        self.rows: list[dict[str, Any]] = []
        self.settings: dict[str, Any] = {}
        self.kept_values = 0

    def note_batch(self, batch: Any, by_script: bool = False) -> None:
        arrays = list(_arrays_in(batch, ""))
        if not arrays or (self.has_scripts_batches and not by_script):
            return
        self.has_scripts_batches = by_script
        row = self.row
        shape = _shape(arrays[0][1])
        row["samples"] = row.get("samples", 0) + shape[0]
        if self.step % self.sums_every:
            return
        masks = [leaf for name, leaf in arrays if name.endswith("attention_mask") and len(_shape(leaf)) == 2]
        if masks and _is_torch(masks[0]):
            row.setdefault("tokens", []).append(masks[0].count_nonzero())
        elif len(shape) == 2 and str(getattr(arrays[0][1], "dtype", "")).endswith(("int32", "int64")):
            row.setdefault("tokens", []).append(shape[0] * shape[1])
        row.setdefault("sums", []).append([self._sums(leaf) for _, leaf in arrays[:MOST_ARRAYS]])

    def note_loss(self, loss: Any) -> None:
        self.row.setdefault("loss", []).append(loss)

    def note_settings(self, settings: dict[str, Any]) -> None:
        changed = {name: value for name, value in settings.items() if self.settings.get(name) != value}
        if changed:
            self.settings.update(changed)
            self.row.setdefault("settings", {}).update(changed)

    def end_step(self, step: int) -> None:
        if self.row:
            self.row["step"] = step
            self.rows.append(self.row)
            self.row = {}
        self.step = step

    def take_rows(self) -> list[dict[str, Any]]:
        """Remove the oldest rows, and return them as plain numbers."""
        rows = self.rows[:ROWS_AT_ONCE]
        del self.rows[:ROWS_AT_ONCE]
        self.kept_values = 0
        for row in rows:
            for name, add_up in (("loss", _total), ("tokens", _total), ("sums", _total_sums), ("dice", _called)):
                if name in row:
                    try:
                        row[name] = add_up(row[name])
                    except (TypeError, ValueError, RuntimeError):  # Text, ragged rows, or an array that was donated.
                        del row[name]
        return rows

    def _sums(self, leaf: Any) -> Any:
        """Return an array's sum and norm, or the array itself if summing it now would wait for a device."""
        if _is_torch(leaf):
            if leaf.is_complex() or leaf.layout != sys.modules["torch"].strided:
                return None
            values = leaf.detach().float()
            return values.sum(), sys.modules["torch"].linalg.vector_norm(values)
        if type(leaf).__module__ == "numpy":
            return _sum_and_norm(leaf) if leaf.dtype.kind in "fiub" else None
        self.kept_values += _size(_shape(leaf))
        return [leaf] if self.kept_values <= MOST_KEPT_VALUES else None


journal = Journal()
before_pause: list[Callable[[], Any]] = []


class Loop:
    """Runs the legs that the harness asks for: some untimed steps, some timed ones, then a pause."""

    #: True for the loop that `evenbench.attach` drives in place of the script.
    is_attached = False

    def __init__(self) -> None:
        self.pid = os.getpid()
        self.weights: Any = None
        self.sync: Callable[[], Any] | None = None
        self.predict: Callable[[], Any] | None = None
        self.step = 0
        self.breaks = 0
        self.next_stop = 0
        self.timed_from = 0
        self.timed_until = 0
        self.seconds = 0.0
        self.skipped_s = 0.0
        self.clock_started: float | None = None
        self.last_step_at = 0.0
        #: Of the weights, in the order in which the harness first got them. A compiled JAX step sorts its keys.
        self.names: list[str] = []
        self.positions: dict[str, Any] = {}
        #: When the harness last let it go on. None during a pause.
        self.resumed_at: float | None = None
        self.begun = False
        self.finished = False
        self.eager_fallback: str | None = None

    def enter(self, weights: Any, sync: Any, predict: Any, total: int | None) -> None:
        """Start the clock. The first call also introduces the loop to the harness and waits for its requests."""
        if self.finished:
            return
        self.leave()
        if weights is not None:
            self.weights = weights
        self.sync = sync or self.sync
        self.predict = predict or self.predict
        self.wait()
        if not self.begun:
            self.begun = True
            atexit.register(self.finish)
            if "multiprocessing.util" in sys.modules:  # Its forked children skip atexit.
                sys.modules["multiprocessing.util"].Finalize(None, self.finish, exitpriority=0)
            _channel().send(
                "begin",
                ranks=_channel().ranks,
                pid=os.getpid(),
                host=_host(),
                weights=self.weights is not None,
                sync=self.sync is not None or (self.weights is None and _wait_for_frameworks()),
                predict=self.predict is not None,
                total=total,
                attached=self.is_attached,
                facts=self.facts(),
            )
            self.obey()
        self.clock_started = self.last_step_at = perf_counter()

    def facts(self) -> dict[str, Any]:
        return observed_facts(self.current_weights())

    def step_done(self, count: int = 1) -> None:
        if self.clock_started is None:
            return
        self.step += count
        if journal.is_kept:
            journal.end_step(self.step)
        if self.step < self.next_stop:
            self.last_step_at = perf_counter()
            return
        self.stop_clock()
        if self.step < self.timed_until:
            self.skipped_s = self.seconds
            self.seconds = 0.0
            self.timed_from = self.step
            self.next_stop = self.timed_until
        else:
            self.send_leg("pause")
            self.obey()
        self.clock_started = self.last_step_at = perf_counter()

    def leave(self, in_step: bool = False) -> None:
        if self.clock_started is None or os.getpid() != self.pid:
            return
        if in_step:
            # A `break` may come before or after the step's work. It counts, and the harness is told.
            self.breaks += 1
            self.step_done()
        self.stop_clock()

    def finish(self) -> None:
        if self.finished or not self.begun or os.getpid() != self.pid:
            return
        self.finished = True
        if self.clock_started is not None:
            # No `end` came, so what followed the last step is not training.
            self.seconds += self.last_step_at - self.clock_started
            self.clock_started = None
        self.send_leg("end")
        self.obey()

    def stop_clock(self) -> None:
        if self.clock_started is not None:
            self.wait()
            self.seconds += perf_counter() - self.clock_started
            self.clock_started = None

    def send_leg(self, event: str) -> None:
        self.resumed_at = None
        for callback in before_pause:
            callback()
        timed = max(0, self.step - self.timed_from)
        leg = {"steps": timed, "seconds": self.seconds if timed else 0.0, "breaks": self.breaks}
        leg.update(self.leg_details(timed))
        if not self.eager_fallback:
            self.eager_fallback = _eager_fallback()
            if self.eager_fallback:
                describe(eager_fallback=self.eager_fallback)
        _channel().send(event, step=self.step, skipped_s=self.skipped_s, **leg)

    def leg_details(self, timed: int) -> dict[str, Any]:
        return {}

    def obey(self) -> None:
        """Answer the harness's requests until it says to go on."""
        while True:
            request = _channel().receive()
            if request["do"] == "run":
                break
            try:
                _channel().send("done", **self.answer(request))
            except Exception as error:
                _channel().send("done", error=f"{type(error).__name__}: {error}")
        self.timed_from = self.step + request.get("skip", 0)
        self.timed_until = self.timed_from + request.get("steps", 0)
        self.next_stop = self.timed_from if self.timed_from > self.step else self.timed_until
        journal.sums_every = request.get("sums_every", 1)
        self.seconds = self.skipped_s = 0.0
        self.resumed_at = perf_counter()

    def answer(self, request: dict[str, Any]) -> dict[str, Any]:
        # Every rank takes part, since gathering a sharded tensor is collective.
        if request["do"] == "weights":
            leaves = _float_leaves(self.current_weights())
            self.names = self.names or [name for name, _ in leaves]
            write_tensors(request["path"], leaves)
            return {"can_set": self.can_set_weights()}
        if request["do"] == "sample":
            self.write_sample(request["positions"], request["path"])
        elif request["do"] == "set":
            self.set_weights(self.changed_weights(request.get("path"), request.get("nudge", 0.0)))
        elif request["do"] == "journal":
            return {"rows": journal.take_rows()}
        elif request["do"] == "predict" and self.predict is not None:
            given = self.predict()
            named = given.items() if isinstance(given, Mapping) else [("predictions", given)]
            write_tensors(request["path"], list(named))
        elif request["do"] in PROFILING and _rank()[0] == 0:
            importlib.import_module("evenbench.profiling").answer(request, self)
        elif request["do"] == "inspect":
            leaves = _float_leaves(self.current_weights())
            return {"not_finite": [name for name, leaf in leaves if not _to_host(leaf).is_finite()][:5]}
        return {}

    def write_sample(self, positions: str, path: str) -> None:
        """Write the weights at the harness's positions as one tensor, with no copy of the rest on a device."""
        if not self.positions and _channel().rank == 0:
            self.positions = {name: tensor.values for name, tensor in _read_tensors(positions).items()}
        sample = array.array("d")
        leaves = dict(_float_leaves(self.current_weights()))
        for name in filter(leaves.__contains__, self.names):
            leaf = leaves[name].full_tensor() if hasattr(leaves[name], "full_tensor") else leaves[name]
            if name in self.positions:
                sample.frombytes(_taken(leaf, self.positions[name]))
        write_tensors(path, [("sample", sample)])

    def can_set_weights(self) -> bool:
        """True if `weights` gives the tensors that are trained, or the mappings that hold them, and not copies."""
        first = list(_places(self.current_weights()))
        second = list(_places(self.current_weights()))
        return len(first) == len(second) and all(map(_is_same_place, first, second))

    def changed_weights(self, path: str | None, nudge: float) -> Iterator[tuple[str, Any]]:
        """Yield the file's weights, or else the current ones, each off by up to `nudge` of itself."""
        numpy = importlib.import_module("numpy")
        dice = numpy.random.Generator(numpy.random.PCG64(self.step))
        current = ((name, _to_host(leaf)) for name, leaf in _float_leaves(self.current_weights()))
        tensors = _stream_tensors(path) if path else current
        for name, tensor in tensors:
            values = numpy.asarray(tensor.values)
            if nudge:
                values = values * (1 + nudge * (2 * dice.random(values.size, "float32") - 1))
            yield name, values.reshape(tensor.shape)

    def set_weights(self, named: Iterable[tuple[str, Any]]) -> None:
        places = {name: (holder, key, leaf) for name, holder, key, leaf in _places(self.current_weights())}
        for name, values in named:
            holder, key, leaf = places[name]
            if _is_torch(leaf):
                leaf.data.copy_(sys.modules["torch"].from_numpy(values))
            elif hasattr(leaf, "assign"):
                leaf.assign(values)
            elif type(leaf).__module__ == "numpy":
                leaf[...] = values
            else:
                holder[key] = sys.modules["jax"].device_put(values.astype(leaf.dtype), leaf.sharding)

    def current_weights(self) -> Any:
        if self.weights is None:
            return {}
        return self.weights() if callable(self.weights) else self.weights

    def wait(self) -> None:
        """Wait until the work queued on the weights' devices is done."""
        if self.sync is not None:
            self.sync()
            return
        if self.weights is None:
            _wait_for_frameworks()
            return
        waited = set()
        for _, leaf in _leaves(self.current_weights()):
            device = _device_kind(leaf)
            if hasattr(leaf, "block_until_ready"):
                leaf.block_until_ready()
            elif device in (None, "cpu") or str(leaf.device) in waited:
                continue
            elif not _is_torch(leaf):
                _to_host(leaf)
            elif device == "cuda":
                sys.modules["torch"].cuda.synchronize(leaf.device)
            elif device == "mps":
                sys.modules["torch"].mps.synchronize()
            waited.add(str(getattr(leaf, "device", None)))


_connection: _Channel | None = None
_running: Loop | None = None


def _channel() -> _Channel:
    global _connection
    if _connection is None or _connection.pid != os.getpid():
        _connection = _Channel()
    return _connection


def _loop() -> Loop:
    global _running
    if _running is None or _running.pid != os.getpid():
        _running = Loop()
    return _running


def has_begun() -> bool:
    """True once the script has called `steps` or `begin` in this process."""
    return _running is not None and _running.pid == os.getpid()


def _rank() -> tuple[int, int]:
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    for rank, size in RANK_VARIABLES:
        if rank in os.environ and size in os.environ:
            return int(os.environ[rank]), int(os.environ[size])
    return 0, 1


def observed_facts(weights: Any) -> dict[str, Any]:
    loaded = [name for name in ("torch", "jax", "tensorflow", "keras") if name in sys.modules]
    facts: dict[str, Any] = {"frameworks": {name: getattr(sys.modules[name], "__version__", None) for name in loaded}}
    devices = {_device_kind(leaf) for _, leaf in _leaves(weights)} - {None}
    if devices:
        facts["device"] = min(devices, key=lambda kind: kind == "cpu")
    if "torch" in loaded and sys.modules["torch"].cuda.is_initialized():
        facts["queued_gpu_work"] = True
    if computes_in_tf32(weights):
        facts["tf32"] = True
    return facts


def computes_in_tf32(weights: Any = ()) -> bool:
    """True if float32 products are rounded to TF32. From Ampere on, that is the default of JAX, TensorFlow and cuDNN.

    A framework that has not claimed a device is left alone.
    """
    modules = sys.modules
    try:
        if "torch" in modules and modules["torch"].cuda.is_initialized():
            return _torch_has_tf32(weights)
        if "jax" in modules and modules["jax._src.xla_bridge"]._backends:
            jax = modules["jax"]
            capability = str(getattr(jax.local_devices()[0], "compute_capability", "")).partition(".")[0]
            if capability.isdigit():
                return int(capability) >= 8 and jax.config.jax_default_matmul_precision not in FULL_PRECISIONS
        if "tensorflow" in modules:
            context = modules["tensorflow.python.eager.context"].context_safe()
            config = modules["tensorflow"].config
            if context is not None and context._initialized and config.experimental.tensor_float_32_execution_enabled():
                details = map(config.experimental.get_device_details, config.get_visible_devices("GPU"))
                return any(detail.get("compute_capability", (0, 0))[0] >= 8 for detail in details)
    except (AttributeError, KeyError):
        pass
    return False


def _torch_has_tf32(weights: Any) -> bool:
    torch = sys.modules["torch"]
    if torch.cuda.get_device_capability()[0] < 8:
        return False
    has_convolutions = any(len(_shape(leaf)) > 2 for _, leaf in _leaves(weights))
    try:
        return bool(torch.backends.cuda.matmul.allow_tf32 or (has_convolutions and torch.backends.cudnn.allow_tf32))
    except RuntimeError:  # The script has set them by a newer interface, which only lowers them.
        return True


def _wait_for_frameworks() -> bool:
    """Wait for all queued work in the frameworks that are in use, and return False if one has no way to do that.

    One that is only imported is left alone, since asking it would make it claim a device.
    """
    modules = sys.modules
    try:
        if "torch" in modules and modules["torch"].cuda.is_initialized():
            modules["torch"].cuda.synchronize()
        if "torch.mps" in modules and modules["torch"].backends.mps.is_available():
            modules["torch"].mps.synchronize()
        if "jax" in modules and modules["jax._src.xla_bridge"]._backends:
            for value in modules["jax"].live_arrays():
                try:
                    value.block_until_ready()
                except RuntimeError:
                    if not value.is_deleted():  # Another thread may have donated it meanwhile.
                        raise
        if "tensorflow" in modules:
            context = modules["tensorflow.python.eager.context"].context_safe()
            if context is not None and context._initialized:
                modules["tensorflow"].test.experimental.sync_devices()
    except (AttributeError, KeyError):
        return False
    return True


def _eager_fallback() -> str | None:
    """Say why `torch.compile` runs code eagerly, if it does. These parts of PyTorch are private, so any may be gone."""
    dynamo = sys.modules.get("torch._dynamo")
    if dynamo is None:
        return None
    try:
        counters = dynamo.utils.counters
        reasons = " ".join(map(str, counters.get("unimplemented", ()))).lower()
        frames = counters.get("frames", {})
        if "recompile limit" in reasons or "_limit reached" in reasons:
            return "gave up on a function after compiling it for too many shapes or other cases (recompile_limit)"
        if "backend compiler" in reasons + " ".join(map(str, counters.get("graph_break", ()))).lower():
            return "gave up on a graph after an error in its backend"
        if dynamo.config.suppress_errors and frames.get("total") and not frames.get("ok"):
            return "gave up after an error that was suppressed"
        if dynamo.config.disable:
            return "was switched off by TORCH_COMPILE_DISABLE or torch._dynamo.config.disable"
        if os.environ.get("TORCHDYNAMO_DISABLE") == "1":
            return "was switched off by TORCHDYNAMO_DISABLE"
        if dynamo.eval_frame._stance.stance == "force_eager":
            return "was switched off by the stance force_eager"
    except (AttributeError, RuntimeError, TypeError):
        pass
    return None


def _is_torch(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def _device_kind(leaf: Any) -> str | None:
    # A NumPy array may be a copy from any device, so it tells nothing.
    if type(leaf).__module__ == "numpy" or not hasattr(leaf, "device"):
        return None
    device = leaf.devices() if hasattr(leaf, "devices") else leaf.device
    name = str(device).lower()
    return next((kind for word, kind in DEVICE_WORDS.items() if word in name), None)


def _branches(value: Any) -> list[tuple[Any, Any]] | None:
    """Return a container's items, or None for a tensor. A list of numbers is a tensor."""
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, (list, tuple)):
        inner: Any = value
        while isinstance(inner, list) and inner:
            inner = inner[0]
        if type(inner) not in (int, float):
            return list(enumerate(value))
    return None


def _leaves(value: Any) -> Iterator[tuple[str, Any]]:
    for name, _, _, leaf in _walk(value, "", None, None):
        yield name, leaf.get_value() if hasattr(leaf, "get_value") else leaf


def _walk(value: Any, name: str, holder: Any, key: Any) -> Iterator[tuple[str, Any, Any, Any]]:
    """Yield each leaf's name, the container that holds it, its key there, and the leaf."""
    if isinstance(value, Iterator):  # Such as `named_parameters()`.
        value = dict(item if isinstance(item, tuple) else (index, item) for index, item in enumerate(value))
    branches = _branches(value)
    if branches is None:
        yield name or "weights", holder, key, value
        return
    for inner_key, branch in branches:
        yield from _walk(branch, f"{name}/{inner_key}" if name else str(inner_key), value, inner_key)


def _places(weights: Any) -> Iterator[tuple[str, Any, Any, Any]]:
    return (place for place in _walk(weights, "", None, None) if _is_float(place[3]) or hasattr(place[3], "get_value"))


def _is_same_place(first: tuple[str, Any, Any, Any], second: tuple[str, Any, Any, Any]) -> bool:
    _, holder, _, leaf = first
    _, other_holder, _, other = second
    if _is_torch(leaf):
        return not hasattr(leaf, "full_tensor") and leaf.data_ptr() == other.data_ptr()
    if hasattr(leaf, "assign"):
        return leaf is other
    if type(leaf).__module__ == "numpy":
        return bool(leaf.flags.writeable and sys.modules["numpy"].may_share_memory(leaf, other))
    return hasattr(leaf, "block_until_ready") and holder is other_holder and isinstance(holder, (dict, list))


def _replace_leaves(value: Any, shared: dict[str, _Tensor], name: str = "") -> Any:
    branches = _branches(value)
    if branches is None:
        name = name or "weights"
        return _like(value, shared[name]) if name in shared else value
    new = {k: _replace_leaves(v, shared, f"{name}/{k}" if name else str(k)) for k, v in branches}
    if isinstance(value, Mapping):
        return new
    return type(value)(*new.values()) if hasattr(value, "_fields") else type(value)(new.values())


class _Tensor:
    """Host values as a flat float32 or float64 buffer, with the shape and the type that they had."""

    def __init__(self, values: Any, shape: list[int], dtype: str) -> None:
        self.values = values
        self.shape = shape
        self.dtype = dtype

    def is_finite(self) -> bool:
        if isinstance(self.values, array.array):
            return all(map(math.isfinite, self.values))
        # Masks hold -inf on purpose.
        return not len(self.values) or bool(self.values.max() < math.inf)


def _to_host(value: Any) -> _Tensor:
    dtype = str(getattr(value, "dtype", ""))
    if _is_torch(value):
        value = value.full_tensor() if hasattr(value, "full_tensor") else value
        value = value.detach().cpu()
        value = value if "float64" in dtype else value.float()
        value = value.numpy() if "numpy" in sys.modules else value.tolist()
    if isinstance(value, array.array) and value.typecode == "d":
        return _Tensor(value, [len(value)], "float64")
    if "numpy" in sys.modules:
        numpy = sys.modules["numpy"]
        host = numpy.asarray(value)
        flat = numpy.ascontiguousarray(host, "<f8" if host.dtype.itemsize == 8 else "<f4").reshape(-1)
        return _Tensor(flat, list(host.shape), dtype or str(host.dtype))
    shape = []
    level = [value]
    while level and isinstance(level[0], (list, tuple, array.array)):
        shape.append(len(level[0]))
        level = [item for row in level for item in row]
    plain_dtype = "int64" if all(isinstance(item, int) for item in level) else "float64"
    return _Tensor(array.array("d", level), shape, dtype or plain_dtype)


def _is_float(leaf: Any) -> bool:
    return "float" in str(getattr(leaf, "dtype", "")) or isinstance(leaf, (float, list, tuple, array.array))


def _float_leaves(weights: Any) -> list[tuple[str, Any]]:
    return [(name, leaf) for name, leaf in _leaves(weights) if _is_float(leaf)]


def _taken(leaf: Any, positions: Any) -> bytes:
    """Return a tensor's values at these flat positions, as float64."""
    if "numpy" not in sys.modules:
        values = _to_host(leaf).values
        return array.array("d", (values[int(position)] for position in positions)).tobytes()
    indices = sys.modules["numpy"].frombuffer(positions).astype("int64")
    if _is_torch(leaf):
        taken = _to_host(leaf.detach().take(sys.modules["torch"].from_numpy(indices).to(leaf.device))).values
    else:
        taken = _to_host(leaf).values[indices]
    return bytes(taken.astype("<f8").tobytes())


def _like(example: Any, tensor: _Tensor) -> Any:
    if _is_torch(example):
        torch = sys.modules["torch"]
        dtype = torch.float64 if tensor.values.itemsize == 8 else torch.float32
        return torch.frombuffer(tensor.values, dtype=dtype).reshape(tensor.shape)
    if "numpy" in sys.modules and not isinstance(example, (list, tuple, float)):
        return sys.modules["numpy"].array(tensor.values).reshape(tensor.shape)
    nested = tensor.values.tolist()
    for size in reversed(tensor.shape[1:]):
        nested = [nested[index : index + size] for index in range(0, len(nested), size)]
    return nested if tensor.shape else nested[0]


def _arrays_in(batch: Any, name: str) -> Iterator[tuple[str, Any]]:
    """Unlike `_leaves`, it reads no iterator, which would use up the script's batch."""
    branches = _branches(batch)
    if branches is None and _shape(batch):
        yield name, batch
    for key, branch in branches or ():
        yield from _arrays_in(branch, str(key))


def _shape(leaf: Any) -> tuple[int, ...]:
    try:
        return (len(leaf),) if isinstance(leaf, list) else tuple(map(int, leaf.shape))
    except Exception:  # No array, or one whose shape is ragged or unknown.
        return ()


def _size(shape: Iterable[int]) -> int:
    size = 1
    for side in shape:
        size *= side
    return size


def _sum_and_norm(values: Any) -> tuple[float, float]:
    if isinstance(values, array.array):
        return sum(values), math.sqrt(sum(value * value for value in values))
    flat = values.astype("float32", copy=False).ravel()
    # einsum, since BLAS would wake its threads.
    return flat.sum(), math.sqrt(sys.modules["numpy"].einsum("i,i->", flat, flat))


def _called(value: Any) -> Any:
    return value() if callable(value) else value


def _total(parts: list[Any]) -> float:
    total = sum(map(float, parts))
    if not math.isfinite(total):
        raise ValueError("JSON has no such number")
    return total


def _total_sums(batches: list[list[Any]]) -> list[list[float]]:
    """Add up a step's batches: for each array, the sum and the sum of squares, which no layout or order changes."""
    totals = []
    for parts in zip(*batches):
        known = [_sum_and_norm(_to_host(part[0]).values) if isinstance(part, list) else part for part in parts]
        totals.append([_total([total for total, _ in known]), _total([float(norm) ** 2 for _, norm in known])])
    return totals


def write_tensors(path: str, named: Sequence[tuple[str, Any]], facts: dict[str, str] | None = None) -> None:
    """Write safetensors, from rank 0 only, with one tensor at a time on the host."""
    tensors = ((name, _to_host(leaf)) for name, leaf in named)
    if _channel().rank != 0:
        for _ in tensors:  # Gathering a shard is collective.
            pass
        return
    metadata = dict(facts or {})
    header: dict[str, Any] = {"__metadata__": metadata}
    # The header comes first and is known last, so it gets room to spare.
    room = 8 * (64 + sum(40 + len(json.dumps(name)) // 4 for name, _ in named))
    with open(path + ".part", "wb") as file:
        file.seek(8 + room)
        offset = 0
        for name, tensor in tensors:
            span = [offset, offset + file.write(tensor.values)]
            header[name] = {"dtype": f"F{8 * tensor.values.itemsize}", "shape": tensor.shape, "data_offsets": span}
            metadata[name] = tensor.dtype
            offset = span[1]
        file.seek(0)
        file.write(struct.pack("<Q", room) + json.dumps(header).encode().ljust(room))
    os.replace(path + ".part", path)


def _stream_tensors(path: str) -> Iterator[tuple[str, _Tensor]]:
    with open(path, "rb") as file:
        header = json.loads(file.read(struct.unpack("<Q", file.read(8))[0]))
        header.pop("__metadata__", None)
        for name, entry in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
            first, last = entry["data_offsets"]
            values = array.array("d" if entry["dtype"] == "F64" else "f", file.read(last - first))
            yield name, _Tensor(values, entry["shape"], entry["dtype"])


def _read_tensors(path: str) -> dict[str, _Tensor]:
    return dict(_stream_tensors(path))
