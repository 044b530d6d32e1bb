"""Starts a Spark driver, here or for a cluster."""

from __future__ import annotations

import os
import sys
import time
from typing import Any
from urllib.parse import urlsplit

from pyspark.sql import SparkSession

from evenbench import trial

EXECUTORS_WAIT_S = 120
EXECUTORS_SETTLE_S = 3


def is_on_loopback(master: str) -> bool:
    return master.startswith("local") or urlsplit(master).hostname in ("127.0.0.1", "localhost")


def start(master: str, cores: int, conf: dict[str, str]) -> Any:
    os.environ["PYSPARK_PYTHON"] = conf.get("spark.pyspark.python", sys.executable)
    settings = {"spark.ui.enabled": "false", "spark.ui.showConsoleProgress": "false", "spark.local.dir": os.getcwd()}
    settings["spark.driver.maxResultSize"] = "0"
    if is_on_loopback(master):
        os.environ["SPARK_LOCAL_IP"] = settings["spark.driver.host"] = "127.0.0.1"
    builder = SparkSession.builder.appName("evenbench").master(f"local[{cores}]" if master == "local" else master)
    spark = builder.config(map=settings | conf).getOrCreate()
    context = spark.sparkContext
    if not context.master.startswith("local"):
        trial.describe(helpers=context.applicationId)
        hosts = await_executors(context)
        trial.describe(executors=len(hosts), helper_hosts=hosts)
    trial.describe(master=context.master, partitions=context.defaultParallelism)
    return spark


def await_executors(context: Any) -> list[str]:
    """Return the executors' hosts once no more join: MLlib splits the work by the cores that it has at its start."""
    started = changed = time.monotonic()
    hosts: list[str] = []
    while not hosts or time.monotonic() - changed < EXECUTORS_SETTLE_S:
        if context._jsc.sc().isStopped():
            sys.exit(f"No Spark master answers at {context.master}. Check the option `master`.")
        if time.monotonic() - started > EXECUTORS_WAIT_S and not hosts:
            sys.exit(f"{context.master} gave no executor in {EXECUTORS_WAIT_S} s. Check its workers' cores and memory.")
        joined = [executor.host() for executor in context._jsc.sc().statusTracker().getExecutorInfos()]
        if context.getConf().get("spark.driver.host") in joined:
            joined.remove(context.getConf().get("spark.driver.host"))
        if len(joined) != len(hosts):
            hosts = joined
            changed = time.monotonic()
        time.sleep(0.1)
    return hosts
