"""From the command to the first trial: here, and over ssh to this same machine once evenbench is installed there."""

import json
import subprocess
import sys
import tempfile
import time
from datetime import datetime
from pathlib import Path

from common import HERE, options

from evenbench.analysis.stats.intervals import t_interval

sys.path.append(str(HERE.parent / "tests"))
from services.sshd import sshd


def seconds_to_first_trial(sites):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "study.yaml").write_text(json.dumps({"contenders": [{"command": "true"}], "sites": sites}))
        command, began = [sys.executable, "-m", "evenbench", "run", "study.yaml", "--rounds", "1"], time.time()
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        starts = (json.loads(path.read_text())["started"] for path in Path(folder).glob("**/trials/*.json"))
        return datetime.fromisoformat(min(starts)).timestamp() - began


if __name__ == "__main__":
    chosen = options(__doc__, rounds=10)
    with sshd() as box, tempfile.TemporaryDirectory() as home:
        far = [box.site(home=home)]
        print(f"the first launch, which installs: {seconds_to_first_trial(far):.1f} s")
        pairs = [(seconds_to_first_trial([]), seconds_to_first_trial(far)) for _ in range(chosen.rounds)]
    columns = {"here": [a for a, _ in pairs], "over ssh": [b for _, b in pairs], "later by": [b - a for a, b in pairs]}
    for name, values in columns.items():
        print("{}: {:.2f} s ({:.2f}–{:.2f})".format(name, *t_interval(values, 0.95)))
