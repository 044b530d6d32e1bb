"""Trains word2vec in Spark MLlib, in this process or on a cluster. The cluster needs no Python."""

from __future__ import annotations

import os
import re
import sys
import time
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import pyspark
from pyspark.ml.feature import Word2Vec
from pyspark.sql import DataFrame, SparkSession, functions

from evenbench import trial
from evenbench.runners.word_job import WordJob

#: MLlib gives its count of tokens only to its log.
LOG_SETTINGS = """
rootLogger = warn, console
appender.console.type = Console
appender.console.name = console
appender.counts.type = File
appender.counts.name = counts
appender.counts.fileName = counts.log
logger.words = info, counts
logger.words.additivity = false
logger.words.name = org.apache.spark.mllib.feature.Word2Vec
"""
SLICE_BYTES = 2**23
EXECUTORS_WAIT_S, EXECUTORS_SETTLE_S = 120, 3


def start(job: WordJob) -> Any:
    master = job.options["master"]
    Path("log4j2.properties").write_text(LOG_SETTINGS, encoding="utf-8")
    os.environ["PYSPARK_PYTHON"] = sys.executable
    settings = {"spark.ui.enabled": "false", "spark.ui.showConsoleProgress": "false", "spark.local.dir": os.getcwd()}
    settings |= {"spark.driver.extraJavaOptions": "-Dlog4j2.configurationFile=log4j2.properties"}
    settings |= {"spark.driver.memory": job.options["memory"], "spark.driver.maxResultSize": "0"}
    if master.startswith("local") or urlsplit(master).hostname in ("127.0.0.1", "localhost"):
        os.environ["SPARK_LOCAL_IP"] = settings["spark.driver.host"] = "127.0.0.1"
    builder = SparkSession.builder.appName("evenbench").master(f"local[{job.threads}]" if master == "local" else master)
    return builder.config(map=settings | job.options["conf"]).getOrCreate()


def await_executors(context: Any) -> list[str]:
    """Return their hosts once no more join, since MLlib splits the work by the cores that are there at its start."""
    started = changed = time.monotonic()
    hosts: list[str] = []
    while not hosts or time.monotonic() - changed < EXECUTORS_SETTLE_S:
        if context._jsc.sc().isStopped():
            sys.exit(f"No Spark master answers at {context.master}. Check the option `master`.")
        if time.monotonic() - started > EXECUTORS_WAIT_S and not hosts:
            sys.exit(f"{context.master} gave no executor in {EXECUTORS_WAIT_S} s. Check its workers' cores and memory.")
        everyone = [one.host() for one in context._jsc.sc().statusTracker().getExecutorInfos()]
        if context.getConf().get("spark.driver.host") in everyone:
            everyone.remove(context.getConf().get("spark.driver.host"))
        if len(everyone) != len(hosts):
            hosts, changed = everyone, time.monotonic()
        time.sleep(0.1)
    return hosts


def read_lines(spark: Any, path: str, is_readable_everywhere: bool) -> Any:
    """Where executors can't open the file, the driver sends them its lines."""
    java, context = spark._jvm, spark.sparkContext._jsc
    if is_readable_everywhere:
        os.symlink(path, "corpus")  # Spark would take commas and brackets in the cache's path for a pattern.
        lines = context.textFile(
            Path("corpus" if spark.sparkContext.master.startswith("local") else path).absolute().as_uri()
        )
    else:
        whole = java.java.nio.file.Files.readAllLines(java.java.io.File(path).toPath())
        lines = context.parallelize(whole, 1 + os.path.getsize(path) // SLICE_BYTES)
    return DataFrame(
        spark._jsparkSession.createDataset(lines.rdd(), java.org.apache.spark.sql.Encoders.STRING()).toDF(), spark
    )


def main() -> None:
    job = WordJob()
    spark, notes = start(job), []
    context = spark.sparkContext
    is_local = context.master.startswith("local")
    if not is_local:
        trial.describe(helpers=context.applicationId)
        hosts = await_executors(context)
        trial.describe(executors=len(hosts))
        if elsewhere := sum(host != context.getConf().get("spark.driver.host") for host in hosts):
            notes.append(f"had {elsewhere} executors on other machines, which its memory, CPU time and cost leave out")
    trial.describe(master=context.master, partitions=context.defaultParallelism)
    lines = read_lines(spark, job.corpus, is_local or job.options["shared_disk"])
    model = Word2Vec(
        inputCol="tokens",
        vectorSize=job.dimensions,
        windowSize=job.window,
        minCount=job.min_count,
        maxIter=job.epochs,
        stepSize=job.lr,
        seed=job.seed,
        numPartitions=context.defaultParallelism,
    ).fit(lines.select(functions.split("value", " ").alias("tokens")))
    rows = model.getVectors().collect()
    job.save((row.word for row in rows), np.stack([row.vector.toArray() for row in rows]))
    tokens = int(re.findall(r"trainWordsCount = (\d+)", Path("counts.log").read_text(encoding="utf-8"))[0])
    done = {"objective": "hierarchical", "negative": None, "sample": 0, "min_lr": job.lr / 10_000}
    job.tell({"spark": pyspark.__version__}, tokens, notes, **done)
    spark.stop()


if __name__ == "__main__":
    main()
