"""Trains word2vec in Spark MLlib, in this process or on a cluster. The cluster needs no Python."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

import numpy as np
import pyspark
from pyspark.ml.feature import Word2Vec
from pyspark.sql import DataFrame, functions

from evenbench.runners.spark.session import start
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


def read_lines(spark: Any, path: str, is_readable_everywhere: bool) -> Any:
    """Return the corpus as a DataFrame. Where executors can't open the file, the driver sends them its lines."""
    java = spark._jvm
    context = spark.sparkContext._jsc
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
    Path("log4j2.properties").write_text(LOG_SETTINGS, encoding="utf-8")
    conf = {"spark.driver.extraJavaOptions": "-Dlog4j2.configurationFile=log4j2.properties"}
    conf |= {"spark.driver.memory": job.options["memory"], **job.options["conf"]}
    spark = start(job.options["master"], job.threads, conf)
    context = spark.sparkContext
    lines = read_lines(spark, job.corpus, context.master.startswith("local") or job.options["shared_disk"])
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
    job.report_work({"spark": pyspark.__version__}, tokens, (), **done)
    spark.stop()


if __name__ == "__main__":
    main()
