"""What the benchmarks share."""

import argparse
import math
import os
import shlex
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import evenbench
from evenbench.analysis.stats.intervals import t_interval
from evenbench.system import machine

HERE = Path(__file__).resolve().parent


def options(description, **defaults):
    """Make a flag of each default, and print what the figures are measured on."""
    parser = argparse.ArgumentParser(description=description)
    for name, value in defaults.items():
        kind = {"nargs": "+"} if isinstance(value, list) else {"type": type(value)}
        parser.add_argument(f"--{name}", default=value, help=f"default: {value}", **kind)
    chosen, here = parser.parse_args(), machine.describe()
    sys.stdout.reconfigure(line_buffering=True)
    print(f"{here['cpu']}, {here['cores']} cores, Python {here['python']}")
    return chosen


def command(program, *arguments, python=sys.executable):
    return shlex.join([str(python), str(HERE / program), *map(str, arguments)])


def run(study, **keys):
    """Run a study, and keep no folder."""
    with tempfile.TemporaryDirectory() as folder:
        return evenbench.run(study, out=folder, **keys)


def ratio(numerators, denominators):
    """The geometric mean of paired ratios, with its 95% interval."""
    logs = [math.log(top / bottom) for top, bottom in zip(numerators, denominators, strict=True)]
    return "{:.3f} ({:.3f}–{:.3f})".format(*map(math.exp, t_interval(logs, 0.95)))


@contextmanager
def noisy_neighbour():
    """One process per core, each switching between idling and streaming through memory."""
    program = HERE / "programs/neighbour.py"
    seeds = range(len(machine.usable_cores()))
    neighbours = [subprocess.Popen([sys.executable, program, str(seed), str(os.getpid())]) for seed in seeds]
    try:
        yield
    finally:
        for neighbour in neighbours:
            neighbour.kill()
            neighbour.wait()
