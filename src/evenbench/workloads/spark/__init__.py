"""Training by parameter averaging on Spark, on random data."""

from evenbench.workloads.spark.workload import SparkSettings, SparkWorkload

WORKLOADS = [
    SparkWorkload(
        f"spark-{net}",
        f"{title} on Spark, by parameter averaging",
        "spark",
        SparkSettings,
        {"net": net},
        contenders=("dl4j-spark", "torch-spark"),
    )
    for net, title in (("mlp", "An MLP"), ("rnn", "Two LSTM layers"))
]
