"""Installs small packages for one test, as pip would lay them out."""

import os
from pathlib import Path


def install_plugin(package, entry_points, files):
    """Return the variables of a Python that has this package too, and the test's earlier ones.

    `entry_points` maps `workloads`, `runners` or `datasets` to a module, and `files` maps paths to contents.
    """
    site = Path("site-packages").absolute()
    groups = "".join(f"[evenbench.{group}]\nmain = {module}\n" for group, module in entry_points.items())
    info = f"{package.replace('-', '_')}-1.0.dist-info"
    metadata = {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n",
        f"{info}/entry_points.txt": groups,
    }
    for name, content in (files | metadata).items():
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        (site / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return os.environ | {"PYTHONPATH": str(site)}
