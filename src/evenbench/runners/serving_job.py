"""What every engine's adapter is told. It then becomes the engine's own server."""

from __future__ import annotations

import os
import shlex
import shutil
import sys
from typing import Any, NoReturn

from evenbench import trial

HOST = "127.0.0.1"
#: A link to the weights in the working folder. Engines name a model by its path, so this is also its name.
MODEL = "model"
DTYPES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}


class ServingJob:
    def __init__(self) -> None:
        self.port = os.environ["EVENBENCH_PORT"]
        self.options: dict[str, Any] = trial.job["options"]
        self.device: str = trial.job["device"]
        self.precision: str = trial.job["precision"]
        self.threads: int = trial.job["threads"]
        #: Enough for the longest prompt with its reply.
        self.context_tokens: int = trial.job["spec"]["context_tokens"]
        #: None in an open loop.
        self.concurrency: int | None = trial.job["spec"]["concurrency"]
        #: True if the user gave the weights as such a file.
        self.is_gguf: bool = trial.job["spec"]["is_gguf"]
        os.symlink(os.environ["EVENBENCH_WEIGHTS"], MODEL)
        # Its own helpers, such as a compiler's driver, lie beside the interpreter.
        os.environ["PATH"] = os.pathsep.join((os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)))

    def serve(self, command: list[str], flags: dict[str, Any]) -> NoReturn:
        """Become a server that takes flags. One that is True stands alone, and None or False is left out."""
        for flag, value in {"--host": HOST, "--port": self.port, **flags}.items():
            if value is True:
                command.append(flag)
            elif value is not None and value is not False:
                command += [flag, str(value)]
        self.become(command)

    def become(self, command: list[str], described_as: str = "{}") -> NoReturn:
        """Replace this process with the engine's server. The option `args` comes last."""
        extra = self.options["args"]
        command += shlex.split(extra) if isinstance(extra, str) else map(str, extra)
        program = shutil.which(command[0])
        if not program:
            sys.exit(f"{command[0]} is not in this environment. Install it there, or leave out `python`.")
        shown = shlex.join(["python" if command[0] == sys.executable else command[0], *command[1:]])
        trial.describe(command=described_as.replace("{}", shown))
        os.execv(program, command)
