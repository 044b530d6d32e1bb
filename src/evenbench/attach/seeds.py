"""Seeds what a script leaves unseeded: alike for all contenders, and differently for each rank and worker.

Each library is seeded right at its import, so a seed that the script sets afterwards wins. In a trial that measures
the scatter over seeds, the script's own are shifted as well.
"""

from __future__ import annotations

import functools
import numbers
import os
import random
import sys
from collections import Counter
from typing import Any, Callable

from evenbench import trial
from evenbench.attach.imports import when_imported

#: Tells a new interpreter which worker it is, before it imports the script.
WORKER_VARIABLE = "EVENBENCH_WORKER"
SPAWNED_RANK_VARIABLE = "EVENBENCH_SPAWNED_RANK"
MPI_AND_SLURM_RANKS = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "SLURM_PROCID")
MOST_RANKS_ON_A_NODE = 1024
#: Every library takes a seed below this.
SEED_LIMIT = 2**31
#: Far apart, so that a script's `seed + 1` is never the next trial's `seed`.
SEED_STRIDE = 1_000_003

_Random = random.Random
_seed_random = random.seed
#: How many workers this process has started, and how many generators each caller has left unseeded.
_counts: Counter[str] = Counter()


def install() -> None:
    _seed_random(process_seed())
    _replace(random, "seed", _seed_python)
    # Python reseeds `random` from the system in a forked child, just before this runs.
    os.register_at_fork(before=_count_forked_worker, after_in_child=_become_forked_worker)
    when_imported("multiprocessing.process", _number_workers)
    when_imported("numpy.random", _seed_numpy)
    when_imported("torch", _seed_torch)
    when_imported("tensorflow", _seed_tensorflow)
    if trial.job.get("other_seeds"):
        _shift_python_generators()
        when_imported("jax", _shift_jax)


def process_seed() -> int:
    """Return the trial's seed for rank 0, as for a single process, and another for any other rank or worker."""
    if not _rank() and not os.environ.get(WORKER_VARIABLE):
        return trial.seed
    return _bits("process", 64) % SEED_LIMIT


def shifted(seed: Any) -> Any:
    """Return what stands for one of the script's own seeds. Equal seeds stay equal, as its ranks may rely on that."""
    if isinstance(seed, numbers.Integral):
        return (int(seed) + SEED_STRIDE * trial.job["other_seeds"]) % SEED_LIMIT
    if isinstance(seed, (list, tuple)) or (type(seed).__name__ == "ndarray" and seed.ndim == 1):
        return [shifted(part) for part in seed]
    return seed


def _rank() -> int:
    def number(*names: str) -> int | None:
        return next((int(os.environ[name]) for name in names if os.environ.get(name, "").isdecimal()), None)

    rank = number(SPAWNED_RANK_VARIABLE, "RANK")
    if rank is not None:
        return rank
    local = number("LOCAL_RANK")
    if local is not None:
        return local + MOST_RANKS_ON_A_NODE * (number("NODE_RANK", "GROUP_RANK", "SLURM_NODEID") or 0)
    return number(*MPI_AND_SLURM_RANKS) or 0


def _bits(purpose: str, count: int) -> int:
    return _Random(f"{trial.seed}/{_rank()}/{os.environ.get(WORKER_VARIABLE, '')}/{purpose}").getrandbits(count)


def _entropy(count: int) -> int:
    """Stand in for the system's entropy, with other bits at each call.

    Each installed package has a series of its own, so that importing one more does not change the script's numbers.
    """
    frame: Any = sys._getframe(1)
    while frame.f_globals is globals() and frame.f_back:
        frame = frame.f_back
    is_installed = "-packages" in frame.f_code.co_filename
    caller = "package " + str(frame.f_globals.get("__name__")).partition(".")[0] if is_installed else "script"
    _counts[caller] += 1
    return _bits(f"{caller}/{_counts[caller]}", count)


def _next_worker() -> str:
    return f"{os.environ.get(WORKER_VARIABLE, '')}.{_counts['workers']}"


def _is_trials_fork() -> bool:
    return bool(getattr(sys.modules.get("evenbench.forks"), "is_forking", False))


def _count_forked_worker() -> None:
    if not _is_trials_fork():
        _counts["workers"] += 1


def _become_forked_worker() -> None:
    if _is_trials_fork():
        return
    os.environ[WORKER_VARIABLE] = _next_worker()
    _counts.clear()
    _seed_random(process_seed())


def _number_workers(module: Any) -> None:
    start = module.BaseProcess.start

    @functools.wraps(start)
    def start_numbered(process: Any) -> Any:
        _counts["workers"] += 1
        name, value = WORKER_VARIABLE, _next_worker()
        # `torch.multiprocessing.spawn` starts ranks, and gives each its number only as an argument.
        if getattr(getattr(process, "_target", None), "__module__", "") == "torch.multiprocessing.spawn":
            name, value = SPAWNED_RANK_VARIABLE, str(process._args[1] + MOST_RANKS_ON_A_NODE * _rank())
        before = os.environ.get(name)
        os.environ[name] = value
        try:
            return start(process)
        finally:
            if before is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = before

    module.BaseProcess.start = start_numbered


def _seed_python(a: Any = None, version: int = 2) -> None:
    if a is None:
        a = _entropy(128)
    elif trial.job.get("other_seeds"):
        a = _shifted_for_python(a)
    _seed_random(a, version)


def _shifted_for_python(seed: Any) -> Any:
    return f"{seed!r}/{trial.job['other_seeds']}" if isinstance(seed, (str, bytes, float)) else shifted(seed)


def _shift_python_generators() -> None:
    seed = _Random.seed

    def seed_shifted(generator: Any, a: Any = None, version: int = 2) -> None:
        seed(generator, _shifted_for_python(a), version)

    _Random.seed = seed_shifted  # type: ignore[method-assign, assignment]


def _seed_numpy(module: Any) -> None:
    module.seed(process_seed())
    # Every kind of generator that is given no seed draws one through this name.
    source = getattr(module, "bit_generator", None) or getattr(module, "_bit_generator", None)
    if source is not None:
        source.randbits = _entropy
    if trial.job.get("other_seeds"):
        _shift(module, "seed")
        _shift(module, "default_rng")
        module.RandomState = _shifting_class(module.RandomState)


def _shifting_class(original: Any) -> Any:
    class CountsOriginals(type):
        def __instancecheck__(cls, value: Any) -> bool:
            return isinstance(value, original) if cls is RandomState else super().__instancecheck__(value)

    class RandomState(original, metaclass=CountsOriginals):
        def __init__(self, seed: Any = None) -> None:
            super().__init__(shifted(seed))

    return RandomState


def _seed_torch(torch: Any) -> None:
    manual_seed = torch.manual_seed
    manual_seed(process_seed())

    def seed() -> int:
        drawn = _entropy(63)
        manual_seed(drawn)
        return drawn

    _replace(torch, "seed", seed)
    if trial.job.get("other_seeds"):
        _shift(torch, "manual_seed")
        _shift(torch.random, "manual_seed")


def _seed_tensorflow(tensorflow: Any) -> None:
    # TensorFlow 1 has no such function, and its seeds belong to graphs.
    if hasattr(getattr(tensorflow, "random", None), "set_seed"):
        tensorflow.random.set_seed(process_seed())
        if trial.job.get("other_seeds"):
            _shift(tensorflow.random, "set_seed")


def _shift_jax(jax: Any) -> None:
    _shift(jax.random, "key")
    _shift(jax.random, "PRNGKey")


def _shift(module: Any, name: str) -> None:
    """Have one of a module's functions shift its first argument, `seed`."""
    original = getattr(module, name, None)
    if original is None:
        return

    def with_shifted_seed(seed: Any = None, *args: Any, **kwargs: Any) -> Any:
        return original(shifted(seed), *args, **kwargs)

    _replace(module, name, with_shifted_seed)


def _replace(module: Any, name: str, function: Callable[..., Any]) -> None:
    """Put a function in another's place, under its name, by which it is pickled for a worker."""
    function.__module__ = module.__name__
    function.__name__ = function.__qualname__ = name
    function.__doc__ = getattr(module, name).__doc__
    setattr(module, name, function)
