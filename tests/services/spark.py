"""A standalone Spark master and two workers of one core each, on loopback."""

import os
import socket
from contextlib import ExitStack, contextmanager

from support import wait_until

from evenbench.engine.preparation import prepare_environment
from evenbench.records.plan import Contender
from evenbench.system.process.tree import ProcessTree
from evenbench.util.progress import Progress


@contextmanager
def spark_cluster(contender, folder):
    """Yield its URL and its workers. It has the version of Spark that the contender's environment has."""
    environment = prepare_environment(Contender(name=contender, use=contender, device="cpu"), None, Progress())
    (home,) = environment.python.parents[1].glob("lib/*/site-packages/pyspark")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url = f"spark://127.0.0.1:{port}"
    env = os.environ | {"SPARK_HOME": str(home), "JAVA_HOME": str(environment.java_home), "SPARK_LOCAL_IP": "127.0.0.1"}
    env["SPARK_MASTER_OPTS"] = "-Dspark.master.rest.enabled=false"
    with ExitStack() as stack:

        def start(name, kind, *arguments):
            argv = [f"{home}/bin/spark-class", f"org.apache.spark.deploy.{kind}", "--host", "127.0.0.1"]
            argv += ["--webui-port", "0", *map(str, arguments)]
            return stack.enter_context(ProcessTree(argv, env, folder, folder / f"{name}.log"))

        start("master", "master.Master", "--port", port)
        workers = [
            start(name, "worker.Worker", "--cores", 1, "--memory", "1g", "--work-dir", folder / name, url)
            for name in ("one", "two")
        ]
        wait_until(lambda: (folder / "master.log").read_text().count("Registering worker") == 2, 180)
        yield url, workers
