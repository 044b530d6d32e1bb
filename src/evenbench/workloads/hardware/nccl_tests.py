"""Read what a program of nccl-tests, such as all_reduce_perf, prints."""

from __future__ import annotations

import re

from evenbench.records.diagnoses import Diagnosis, Finding
from evenbench.workloads import GradingError

GB = 1e9
VERSION = re.compile(r"# nccl-tests version (\S+)")
FOOTER = re.compile(r"# Out of bounds values\s*: (\d+)")
#: What `srun --label` and `mpirun --tag-output` put before each line.
LABEL = re.compile(r"^\s*(\d+:|\[\d+,\d+\]<stdout>:)")
ERROR = re.compile(r"Test (?:NCCL|CUDA) failure.*")


def read_nccl_tests(log: str) -> Diagnosis:
    """Take the bandwidths of the largest message, out of place, and the tool's own check of its results."""
    footer = FOOTER.search(log)
    lines = _table(log)
    if not footer or not lines:
        error = ERROR.search(log)
        raise GradingError(f"nccl-tests said: {error[0][:300]}" if error else "it printed no whole table of nccl-tests")
    largest = max(lines, key=lambda line: int(line["size"]))
    try:
        figures = {
            "algorithm_bytes_per_s": GB * float(largest["algbw"]),
            "bus_bytes_per_s": GB * float(largest["busbw"]),
        }
    except (KeyError, ValueError):
        raise GradingError("its table has no `algbw` and `busbw` that can be read") from None

    if int(footer[1]):
        finding = Finding(test="results", outcome="fail", words="it got wrong values")
    elif largest.get("#wrong") == "N/A":
        finding = Finding(test="results", outcome="skipped", words="it ran with `-c 0`")
    else:
        finding = Finding(test="results", outcome="pass")
    version = VERSION.search(log)
    return Diagnosis(tool=f"nccl-tests {version[1]}" if version else "nccl-tests", findings=[finding], figures=figures)


def _table(log: str) -> list[dict[str, str]]:
    """Return each line's cells by their titles. The columns differ among versions, and some titles come twice."""
    titles: list[str] = []
    lines = []
    for line in log.splitlines():
        words = LABEL.sub("", line).split()
        if words[:2] == ["#", "size"]:
            titles = words[1:]
        elif titles and len(words) >= len(titles) and words[0].isdecimal() and words[1].isdecimal():
            cells: dict[str, str] = {}
            for title, word in zip(titles, words, strict=False):
                cells.setdefault(title, word)
            lines.append(cells)
    return lines
