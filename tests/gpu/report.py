"""The one file that `make test-gpu` writes, which names no host, user, folder or secret."""

import getpass
import os
import platform
import re
import socket
import tempfile
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path

import evenbench
from evenbench.store.private_names import ANY_HOME, COMMON_ACCOUNTS
from evenbench.system.nvml import driver_version, visible_gpus
from evenbench.util import cache
from evenbench.util.redaction import redactor

PACKAGES = ("torch", "triton", "transformers", "jax", "jaxlib", "optax", "numpy")
METRICS = ("step_s", "peak_memory_bytes", "peak_gpu_memory_bytes", "gpu_utilization", "energy_j")
LOG_LINES = 30
#: What may name a machine in any text, and what takes its place.
ADDRESSES = {
    r"(?<=://)[^/\s'\"]+": "HOST",
    r"(?<![\w.=-])(?!127\.)\d{1,3}(\.\d{1,3}){3}(?![\w-]|\.\d)": "ADDRESS",
    r"(?i)(?<![\w:])(?=[0-9a-f:]*(::|(:[0-9a-f]+){7}))[0-9a-f]{1,4}(:[0-9a-f]{0,4}){2,7}(?![\w:])": "ADDRESS",
    r"\b(GPU|MIG)-[0-9a-f]{8}[0-9a-f-]*": "GPU-ID",
}


def anonymous(text, folders=()):
    """Take secrets, folders, addresses and the names of this machine and its user out of a text."""
    text = redactor.redact(text)
    places = {str(Path.home()): "~", str(cache.home()): "CACHE", tempfile.gettempdir(): "TMP"}
    places |= {str(Path(__file__).resolve().parents[2]): "EVENBENCH"} | dict.fromkeys(map(str, folders), "FRAMEWORKS")
    for folder in sorted(places, key=len, reverse=True):
        if folder != "/":
            text = re.sub(rf"(?<![\w/]){re.escape(folder)}(?![\w-])", places[folder], text)
    text = re.sub(ANY_HOME, "~", text)
    for pattern, stand_in in ADDRESSES.items():
        text = re.sub(pattern, stand_in, text)
    for host in filter(None, (socket.gethostname(), os.environ.get("SLURMD_NODENAME"))):
        text = re.sub(rf"(?i)(?<![a-z0-9]){re.escape(host.partition('.')[0])}(\.[\w-]+)*(?![a-z0-9])", "HOST", text)
    with suppress(KeyError, OSError):  # In a container, the account may have no name.
        if (user := getpass.getuser()) not in COMMON_ACCOUNTS:
            text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(user)}(?![A-Za-z0-9])", "USER", text)
    return text


class Report:
    """A plug-in of pytest. It rewrites the file after each test, so that a crash leaves what came before."""

    def __init__(self, path, device, frameworks):
        self.path = path
        self.device = device
        self.environments = frameworks.environments
        self.outcomes = {}
        self.details = defaultdict(list)
        self.write()

    def add_run(self, test, run):
        table = [_cells("contender", "check", "cause", "error", "limit", "verdict", *METRICS)]
        table.append("|---" * (6 + len(METRICS)) + "|")
        remarks = []
        for row in run.results:
            check = row["check"]
            found = [check[key] for key in ("status", "cause", "error", "tolerance")]
            figures = [row["metrics"].get(name, {}).get("value") for name in METRICS]
            table.append(_cells(row["contender"], *found, row["verdict"], *figures))
            said = filter(None, (row["reason"], check["hint"], check["covered"], *row["notes"], *row["warnings"]))
            remarks += [f"{row['contender']}: {text}" for text in said]
            if row["status"] == "failed" and row["log"] and Path(row["log"]).is_file():
                remarks += Path(row["log"]).read_text(errors="replace").splitlines()[-LOG_LINES:]
        self.details[test] += ["\n".join(table), _block("\n".join(remarks))]

    def pytest_runtest_logreport(self, report):
        if report.when == "call" or not report.passed:
            self.outcomes[report.nodeid] = (report.outcome, report.duration)
            if not report.passed:
                self.details[report.nodeid].append(
                    _block(report.longrepr[2] if report.skipped else report.longreprtext)
                )
            self.write()

    def pytest_terminal_summary(self, terminalreporter):
        terminalreporter.write_line(f"The report is in {self.path}. Read it, and send it to us if you like.")

    def write(self):
        counts = Counter(outcome for outcome, _ in self.outcomes.values())
        totals = ", ".join(f"{count} {outcome}" for outcome, count in counts.items()) or "no test has ended"
        seconds = sum(seconds for _, seconds in self.outcomes.values())
        parts = [f"# evenbench {evenbench.__version__} on {self.device}", f"{totals}, in {seconds:.0f} s."]
        parts.append("\n".join(f"- {line}" for line in self._machine()))
        for test, (outcome, seconds) in self.outcomes.items():
            parts += [f"## {outcome}: {test} ({seconds:.0f} s)", *filter(None, self.details[test])]
        folders = [Path(environment.python).parents[1] for environment in self.environments]
        self.path.write_text(anonymous("\n\n".join(parts), folders) + "\n", encoding="utf-8")

    def _machine(self):
        yield f"{platform.system()} on {platform.machine()}, {' '.join(platform.libc_ver())}, {os.cpu_count()} cores"
        for gpu in visible_gpus():
            yield f"{gpu.name}: {gpu.total_bytes()} bytes, capability {gpu.capability()}, driver {driver_version()}"
        for environment in self.environments:
            versions = [f"{name}=={environment.packages[name]}" for name in PACKAGES if name in environment.packages]
            yield f"Python {environment.python_version}: {', '.join(versions)}"


def _cells(*values):
    shown = (f"{value:.3g}" if isinstance(value, float) else "" if value is None else str(value) for value in values)
    return f"| {' | '.join(shown)} |"


def _block(text):
    return f"````text\n{text}\n````" if text else ""
