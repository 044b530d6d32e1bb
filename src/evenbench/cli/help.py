"""What `--help` shows: the commands by job, and examples of each."""

from __future__ import annotations

from typing import Any

from typer.core import TyperArgument, TyperGroup

#: Each command's line, which fits 80 columns.
JOBS = {
    "Compare and speed up": {
        "run": "Time scripts, frameworks or engines on the same work.",
        "tune": "Find the fastest way to run a model, a script or a server.",
    },
    "Gate a change": {
        "diff": "Say whether a change made it slower, and why.",
        "bisect": "Find the commit or release that did.",
        "compare": "Find regressions between two stored runs.",
    },
    "Measure what you already have": {
        "load": "Load-test an OpenAI-compatible server.",
        "analyze": "Get step time, MFU and cost from a log.",
        "score": "Grade word vectors.",
    },
    "Work with a run": {
        "report": "Show runs, or write a page, a write-up or a table.",
        "resume": "Finish an interrupted run, or give one more time.",
        "reproduce": "Run it again from its own locks and scripts.",
        "pack": "Copy a run for publishing.",
    },
    "Clusters and clouds": {
        "status": "Say how a run stands on its sites.",
        "cancel": "Stop the jobs of a run on its sites.",
        "recipe": "Repeat a known large benchmark.",
        "project": "Project goodput and cost for a larger job.",
        "export": "Write a container image's files for a study.",
    },
    "Set up": {
        "doctor": "Check this machine.",
        "list": "List the workloads and the contenders.",
        "init": "Write a starter study.",
        "env": "Build, list, lock and remove environments.",
        "data": "Fetch, list and remove data sets.",
        "exports": "List and remove your models' exports.",
        "schema": "Print a study's JSON Schema, for editors.",
        "check-plugin": "Check that plug-ins keep the contract.",
    },
}
#: By command: what follows `evenbench COMMAND`.
EXAMPLES = {
    "run": [
        "--cmd 'python train.py' --cmd 'python train.py --fused'",
        "mnist-mlp -c torch -c jax --set epochs=1",
        "study.yaml --budget 10m --price 0.26",
    ],
    "tune": ["-- python train.py", "mine.py:build --for throughput", "llm-serve -c llama.cpp --set tpot_limit=150ms"],
    "diff": ["main -- python train.py", "v1.0 v1.1 --threshold 5% -- python train.py"],
    "bisect": ["v1.0 HEAD -- python train.py", "2.1.0 2.4.1 --package numpy -- python train.py"],
    "compare": ["runs/monday runs/friday --threshold 5%"],
    "load": [
        "http://localhost:8000/v1 --model NAME --concurrency 8",
        "URL --model NAME --capacity --ttft-limit 500ms",
    ],
    "analyze": ["train.log --accelerator H100 --devices 8"],
    "score": ["vectors.bin"],
    "report": ["runs/monday", "runs/laptop runs/cloud -o report.html"],
    "resume": ["runs/monday", "runs/monday --budget 5m"],
    "reproduce": ["run.zip"],
    "pack": ["runs/monday -o run.zip"],
    "status": ["runs/monday"],
    "cancel": ["runs/monday --site hpc"],
    "recipe list": ["--gpu B200 --workload pretrain"],
    "recipe render": ["qwen3-30b-bridge-a4 --format helm --nodes 2"],
    "recipe run": ["tiny-pretrain-resilient --site hpc"],
    "project": ["runs/pretraining --nodes 32 --mtbf 90d"],
    "export": ["study.yaml --out image --gpu"],
    "doctor": [""],
    "list": ["--json"],
    "init": ["", "--trial"],
    "env build": ["torch jax", "study.yaml"],
    "env list": [""],
    "env lock": ["torch -p torch==2.9.1"],
    "env remove": ["torch", "--all"],
    "data fetch": ["mnist", "mnist --from ~/Downloads"],
    "data list": [""],
    "data remove": ["mnist"],
    "exports list": [""],
    "exports remove": ["--all"],
    "schema": ["> study.schema.json"],
    "check-plugin": ["evenbench-numpy --set steps=20"],
}
#: At the start of a paragraph, this keeps its lines as they are.
UNWRAPPED = "\b"


class CommandsByJob(TyperGroup):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.epilog = _examples(["run", "tune", "diff", "load"], most=1)
        summaries = {name: summary for job in JOBS.values() for name, summary in job.items()}
        for name, command in self.commands.items():
            command.short_help = summaries[name]  # For the shell's completion.
            subcommands = {f"{name} {word}": each for word, each in getattr(command, "commands", {}).items()}
            command.epilog = _examples(list(subcommands), most=1) if subcommands else _examples([name])
            for each in (command, *subcommands.values()):
                _without_python_types(each.params)
            for path, subcommand in subcommands.items():
                subcommand.epilog = _examples([path])
                subcommand.short_help = (subcommand.help or "").partition(". ")[0].rstrip(".") + "."

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for job, summaries in JOBS.items():
            with formatter.section(job):
                formatter.write_dl([(name.ljust(width), summary) for name, summary in summaries.items()])


def _without_python_types(params: list[Any]) -> None:
    """Typer would write `<list[str]>` after an argument's name, and has no setting for that."""
    for param in params:
        if isinstance(param, TyperArgument):
            param.hidden = not param.help
            vars(param)["display_type_rich"] = lambda ctx: None


def _examples(commands: list[str], most: int | None = None) -> str:
    lines = [f"  evenbench {command} {rest}".rstrip() for command in commands for rest in EXAMPLES[command][:most]]
    return "\n".join([UNWRAPPED, "Examples:", *lines])
