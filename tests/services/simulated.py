"""A simulated Slurm and Kubernetes cluster, for sizes and limits that the real ones here can't have."""

import json
import os
import shlex
import sys
from pathlib import Path

import evenbench
from services import write_program

CLIENTS = ("ssh", "sbatch", "squeue", "sinfo", "scancel", "kubectl")


class SimulatedCluster:
    def __init__(self, folder, **settings):
        """`settings` are those that simulated_clients.py reads."""
        self.folder = Path(folder).absolute()
        self.folder.mkdir()
        (self.folder / "settings.json").write_text(json.dumps({"name": "hpc", "job_s": 1} | settings))
        program = shlex.join([sys.executable, "-IS", str(Path(__file__).with_name("simulated_clients.py"))])
        for client in CLIENTS:
            write_program(self.folder / "bin" / client, f'exec {program} {client} "$@"')
        #: They lead a command to this cluster.
        self.variables = {"SIMULATED_CLUSTER": str(self.folder), "PATH": f"{self.folder}/bin:{os.environ['PATH']}"}

    def record(self, kind, command, rounds):
        """Make the run that the jobs of `sound` or `broken` nodes leave."""
        evenbench.run({"contenders": [{"name": "job", "command": command}]}, self.folder / kind, rounds)

    @property
    def state(self):
        return json.loads((self.folder / "state.json").read_text())

    def calls(self, *programs):
        """Return when each call of these programs began, and its arguments."""
        calls = map(json.loads, (self.folder / "calls").read_text().splitlines())
        return [(began, arguments) for began, program, *arguments in calls if program in programs]
