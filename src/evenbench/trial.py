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
#: True while the same-work check runs: switch dropout and augmentation off.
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
            if loop.describing:
                loop.batch = _describe_batch(batch)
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


def step_done() -> None:
    """Count one step of a loop that a library owns."""
    if _running is not None:
        _running.step_done()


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
        _write_tensors(job["start"], _float_tensors(current))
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


class _Loop:
    """Runs the legs that the harness asks for: some untimed steps, some timed ones, then a pause."""

    def __init__(self) -> None:
        self.weights: Any = None
        self.sync: Callable[[], Any] | None = None
        self.predict: Callable[[], Any] | None = None
        self.step = 0
        self.breaks = 0
        self.next_stop = 0
        self.timed_from = 0
        self.timed_until = 0
        self.seconds = 0.0
        self.clock_started: float | None = None
        self.last_step_at = 0.0
        self.describing = False
        self.batch: dict[str, Any] | None = None
        self.end_profile: Callable[[], Any] = lambda: None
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
                facts=_observed_facts(self.current_weights()),
            )
            self.obey()
        self.clock_started = self.last_step_at = perf_counter()

    def step_done(self) -> None:
        if self.clock_started is None:
            return
        self.step += 1
        if self.step < self.next_stop:
            self.last_step_at = perf_counter()
            return
        self.stop_clock()
        if self.step < self.timed_until:
            self.seconds = 0.0
            self.next_stop = self.timed_until
        else:
            self.send_leg("pause")
            self.obey()
        self.clock_started = self.last_step_at = perf_counter()

    def leave(self, in_step: bool = False) -> None:
        if self.clock_started is None or os.getpid() != _running_pid:
            return
        if in_step:
            # A `break` may come before or after the step's work. It counts, and the harness is told.
            self.breaks += 1
            self.step_done()
        self.stop_clock()

    def finish(self) -> None:
        if self.finished or not self.begun or os.getpid() != _running_pid:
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
        timed = max(0, self.step - self.timed_from)
        leg = {"steps": timed, "seconds": self.seconds if timed else 0.0, "breaks": self.breaks}
        if not self.eager_fallback:
            self.eager_fallback = _eager_fallback()
            if self.eager_fallback:
                describe(eager_fallback=self.eager_fallback)
        _channel().send(event, step=self.step, batch=self.batch, **leg)
        self.batch = None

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
        self.describing = request.get("describe", False)
        self.seconds = 0.0

    def answer(self, request: dict[str, Any]) -> dict[str, Any]:
        # Every rank takes part, since gathering a sharded tensor is collective.
        if request["do"] == "weights":
            _write_tensors(request["path"], _float_tensors(self.current_weights()))
        elif request["do"] == "predict" and self.predict is not None:
            given = self.predict()
            named = given.items() if isinstance(given, Mapping) else [("predictions", given)]
            _write_tensors(request["path"], [(name, _to_host(value)) for name, value in named])
        elif request["do"] == "profile" and _rank()[0] == 0:
            self.end_profile = _start_profiler(request["path"])
        elif request["do"] == "end_profile":
            self.end_profile()
        elif request["do"] == "inspect":
            tensors = _float_tensors(self.current_weights())
            return {"not_finite": [name for name, tensor in tensors if not tensor.is_finite()][:5]}
        return {}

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
_running: _Loop | None = None
_running_pid = 0


def _channel() -> _Channel:
    global _connection
    if _connection is None or _connection.pid != os.getpid():
        _connection = _Channel()
    return _connection


def _loop() -> _Loop:
    global _running, _running_pid
    if _running is None or _running_pid != os.getpid():
        _running = _Loop()
        _running_pid = os.getpid()
    return _running


def _rank() -> tuple[int, int]:
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    for rank, size in RANK_VARIABLES:
        if rank in os.environ and size in os.environ:
            return int(os.environ[rank]), int(os.environ[size])
    return 0, 1


def _observed_facts(weights: Any) -> dict[str, Any]:
    loaded = [name for name in ("torch", "jax", "tensorflow", "keras") if name in sys.modules]
    facts: dict[str, Any] = {"frameworks": {name: getattr(sys.modules[name], "__version__", None) for name in loaded}}
    devices = {_device_kind(leaf) for _, leaf in _leaves(weights)} - {None}
    if devices:
        facts["device"] = min(devices, key=lambda kind: kind == "cpu")
    if "torch" in loaded and sys.modules["torch"].cuda.is_initialized():
        facts["queued_gpu_work"] = True
    return facts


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


def _start_profiler(folder: str) -> Callable[[], Any]:
    """Start the loaded framework's profiler, and return a function that stops it and writes its trace."""
    backend = getattr(getattr(sys.modules.get("keras"), "backend", None), "backend", str)()
    name = next((name for name in (backend, "torch", "jax", "tensorflow") if name in sys.modules), None)
    if name is None:
        return lambda: None
    profilers = sys.modules[name].profiler
    if name == "torch":
        profiler = profilers.profile(on_trace_ready=lambda done: done.export_chrome_trace(folder + "/trace.json.gz"))
        profiler.start()
        return lambda: profiler.stop()
    if name == "jax":
        profilers.start_trace(folder)
        return lambda: profilers.stop_trace()
    profilers.experimental.start(folder)
    return lambda: profilers.experimental.stop()


def _is_torch(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def _device_kind(leaf: Any) -> str | None:
    # A NumPy array may be a copy from any device, so it tells nothing.
    if type(leaf).__module__ == "numpy" or not hasattr(leaf, "device"):
        return None
    device = leaf.devices() if hasattr(leaf, "devices") else leaf.device
    name = str(device).lower()
    kinds = (("cuda", "cuda"), ("gpu", "cuda"), ("mps", "mps"), ("metal", "mps"), ("cpu", "cpu"))
    return next((kind for word, kind in kinds if word in name), None)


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


def _leaves(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, Iterator):  # Such as `named_parameters()`.
        value = [item if isinstance(item, tuple) else (index, item) for index, item in enumerate(value)]
        value = dict(value)
    branches = _branches(value)
    if branches is None:
        yield name or "weights", value.get_value() if hasattr(value, "get_value") else value
        return
    for key, branch in branches:
        yield from _leaves(branch, f"{name}/{key}" if name else str(key))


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

    def sums(self) -> list[float]:
        if isinstance(self.values, array.array):
            return [sum(self.values), sum(value * value for value in self.values)]
        wide = self.values.astype("float64")
        return [float(wide.sum()), float((wide * wide).sum())]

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


def _float_tensors(weights: Any) -> Iterator[tuple[str, _Tensor]]:
    for name, leaf in _leaves(weights):
        if "float" in str(getattr(leaf, "dtype", "")) or isinstance(leaf, (float, list, tuple, array.array)):
            yield name, _to_host(leaf)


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


def _describe_batch(batch: Any) -> dict[str, Any]:
    """Sum each array of a batch: enough to tell two batches apart, whatever their layout."""
    size = None
    arrays = []
    # Reading an iterator would use up the script's batch.
    readable = None if isinstance(batch, Iterator) else batch
    for _, leaf in _leaves(readable):
        if hasattr(leaf, "shape") or isinstance(leaf, (list, tuple)):
            try:
                tensor = _to_host(leaf)
            except (TypeError, ValueError, RuntimeError):
                continue  # Text, or ragged rows.
            if tensor.shape and tensor.is_finite() and all(map(math.isfinite, tensor.sums())):
                size = size or tensor.shape[0]
                arrays.append([len(tensor.values), *tensor.sums()])
    return {"size": size, "arrays": arrays}


def _write_tensors(path: str, tensors: Iterable[tuple[str, _Tensor]]) -> None:
    """Write safetensors, from rank 0 only."""
    named = list(tensors)
    if _rank()[0] != 0:
        return
    header: dict[str, Any] = {"__metadata__": {name: tensor.dtype for name, tensor in named}}
    offset = 0
    for name, tensor in named:
        width = tensor.values.itemsize
        span = [offset, offset + width * len(tensor.values)]
        header[name] = {"dtype": f"F{8 * width}", "shape": tensor.shape, "data_offsets": span}
        offset = span[1]
    encoded = json.dumps(header).encode()
    encoded += b" " * (-len(encoded) % 8)
    with open(path + ".part", "wb") as file:
        file.write(struct.pack("<Q", len(encoded)) + encoded)
        for _, tensor in named:
            file.write(tensor.values)
    os.replace(path + ".part", path)


def _read_tensors(path: str) -> dict[str, _Tensor]:
    tensors = {}
    with open(path, "rb") as file:
        header = json.loads(file.read(struct.unpack("<Q", file.read(8))[0]))
        header.pop("__metadata__", None)
        for name, entry in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
            first, last = entry["data_offsets"]
            values = array.array("d" if entry["dtype"] == "F64" else "f", file.read(last - first))
            tensors[name] = _Tensor(values, entry["shape"], entry["dtype"])
    return tensors
