"""Drives parameter averaging in PyTorch, on workers that Spark's TorchDistributor starts."""

from __future__ import annotations

import itertools
import json
import os
import secrets
import statistics
import sys
import threading
import time
from multiprocessing.connection import Listener, wait
from pathlib import Path
from typing import Any

import numpy as np
import pyspark
from pyspark import cloudpickle
from pyspark.ml.torch.distributor import TorchDistributor

from evenbench import trial
from evenbench.runners import net_job
from evenbench.runners.spark.session import EXECUTORS_WAIT_S, start
from evenbench.runners.torch import net_layers, spark_worker

LOST = "RuntimeError: a Spark worker was lost. TorchDistributor's job can't go on without it"


def await_cores(context: Any, count: int) -> None:
    inner = context._jsc.sc()
    deadline = time.monotonic() + EXECUTORS_WAIT_S
    while inner.maxNumConcurrentTasks(inner.resourceProfileManager().defaultResourceProfile()) < count:
        if time.monotonic() > deadline:
            sys.exit(f"RuntimeError: {context.master} gave no {count} cores. Ask for fewer workers")
        time.sleep(0.1)


def launch(context: Any, weights: dict[str, Any]) -> tuple[threading.Thread, list[Any]]:
    """Return the thread that waits for the job, and a connection to each rank."""
    count = trial.params["workers"]
    key = secrets.token_bytes(32)
    listener = Listener((context.getConf().get("spark.driver.host"), 0), backlog=count, authkey=key)
    for module in (net_job, net_layers, spark_worker):
        cloudpickle.register_pickle_by_value(module)

    def run() -> None:
        distributor = TorchDistributor(num_processes=count, local_mode=False, use_gpu=False)
        try:
            distributor.run(spark_worker.work, listener.address, key, trial.job["spec"], trial.params, weights)
        except Exception as error:  # The main thread may be waiting for a rank that will never come.
            print(f"{error}\nRuntimeError: TorchDistributor's job failed", file=sys.stderr)
            os._exit(1)

    job = threading.Thread(target=run, daemon=True)
    job.start()
    joined = [listener.accept() for _ in range(count)]
    return job, sorted(joined, key=lambda rank: int(rank.recv_bytes()))


class Rounds:
    """Orders the workers' rounds, one ahead, so that they do not idle while the driver wakes."""

    def __init__(self, ranks: list[Any]) -> None:
        self.ranks = ranks
        self.unanswered = 0
        self.began = 0.0
        #: For each round, the workers' mean seconds of loading and of computing, and the rest.
        self.spent: list[list[float]] = []

    def order(self, number: int) -> None:
        if not self.unanswered:
            self.began = time.perf_counter()
        per_worker = trial.params["averaging_frequency"]
        sent = trial.params["loading"] != "paths"
        for index, rank in enumerate(self.ranks):
            first = (number % trial.job["spec"]["stored_rounds"] * len(self.ranks) + index) * per_worker
            paths = [f"{trial.job['inputs']['minibatches']}/{first + slot:08}" for slot in range(per_worker)]
            rank.send_bytes(json.dumps({"do": "round", "paths": paths, "sent": sent}).encode())
            if sent:
                for path in paths:
                    rank.send_bytes(Path(path).read_bytes())
        self.unanswered += 1
        # Minibatches that were sent ahead would be missing from the time of loading.
        self.await_answers(leaving=0 if sent else 1)

    def await_answers(self, leaving: int = 0) -> None:
        while self.unanswered > leaving:
            answers: dict[Any, list[float]] = {}
            while waited := [rank for rank in self.ranks if rank not in answers]:
                ready: list[Any] = wait(waited)  # In any order, since a dead rank makes the others wait.
                answers |= {rank: json.loads(rank.recv_bytes()) for rank in ready}
            ended = time.perf_counter()
            loading_s, compute_s = map(statistics.fmean, zip(*answers.values(), strict=True))
            self.spent.append([loading_s, compute_s, ended - self.began - loading_s - compute_s])
            self.began = ended
            self.unanswered -= 1


def main() -> None:
    params = trial.params
    spec = trial.job["spec"]
    initial = dict(trial.start({}))
    conf = {"spark.cores.max": str(params["workers"]), "spark.executor.memory": f"{params['memory'] >> 20}m"}
    spark = start(params["master"], params["workers"], conf | params["conf"])
    await_cores(spark.sparkContext, params["workers"])
    trial.describe(device="cpu", frameworks={"spark": pyspark.__version__})
    job, ranks = launch(spark.sparkContext, initial)

    def weights() -> dict[str, Any]:
        ranks[0].send_bytes(b'{"do": "weights"}')
        names = (f"{layer['name']}.{part}" for layer in spec["layers"] for part in layer["tensors"])
        return {name: np.frombuffer(ranks[0].recv_bytes(), "<f4").reshape(initial[name].shape) for name in names}

    rounds = Rounds(ranks)
    numbers = itertools.count() if trial.job["kind"] == "timing" else range(spec["steps"])
    # Held in a name, or an error would close the loop, which would wait for the lost worker once more.
    steps = trial.steps(numbers, weights=weights, sync=rounds.await_answers)
    try:
        for number in steps:
            rounds.order(number)
    except (EOFError, OSError):
        print(LOST, file=sys.stderr)
        os._exit(1)
    later = np.mean(rounds.spent[len(rounds.spent) // 2 :], axis=0)
    trial.report(**dict(zip(("loading_s", "compute_s", "aggregation_s"), later, strict=True)))
    trial.finish()
    for rank in ranks:
        rank.send_bytes(b'{"do": "end"}')
    job.join()
    spark.stop()


if __name__ == "__main__":
    main()
