import os
import sys
from contextlib import contextmanager

import fsspec

from services import await_success, free_port, installed, running, short_folder

KEY = "test"
SECRET = "test-secret-1"


@contextmanager
def s3_server():
    """Yield the variables that lead to it. It has a bucket `runs`."""
    weed = installed("conda:seaweedfs=4").conda / "bin/weed"
    port = free_port()
    ports = [f"-{part}.port{kind}={free_port()}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")]
    ports += [f"-s3.port={port}", f"-s3.port.grpc={free_port()}", "-s3.port.iceberg=0"]
    small = ["-master.volumeSizeLimitMB=64", "-volume.max=0", "-master.telemetry=false"]
    url = f"http://127.0.0.1:{port}"
    keys = {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}
    with short_folder() as folder:
        command = [weed, "server", "-s3", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", *ports, *small]
        with running(command, folder / "log", env=os.environ | keys | {"TMPDIR": str(folder)}):
            await_success(sys.executable, "-c", f"import urllib.request as r; r.urlopen('{url}/healthz')")
            fsspec.filesystem("s3", endpoint_url=url, key=KEY, secret=SECRET).mkdir("runs")
            yield keys | {"AWS_ENDPOINT_URL": url}
