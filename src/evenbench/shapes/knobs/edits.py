"""The edit that gives a script a variant's knobs. It must do what `attach/in_pytorch/knobs.py` did."""

from __future__ import annotations

import ast
import os
import re
import shlex
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from evenbench.records.plan import Contender
from evenbench.shapes.knobs.script import Line, Model, Script
from evenbench.shapes.knobs.variants import Knobs, variables_of

LOOPS = (ast.For, ast.While)
#: A DataLoader takes `num_workers` as its sixth argument.
MOST_BEFORE_KEYWORD = 5
SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def edits_for(contender: Contender, script: Script, folder: Path) -> list[str]:
    """Return each place as a comment, with the code for it below."""
    knobs = contender.options
    code_at: dict[str, list[str]] = defaultdict(list)
    for loader in script.loaders:
        if knobs.get("workers", loader.workers) != loader.workers:
            code_at[_in_call(loader, "DataLoader", "num_workers", folder)] = [f"num_workers={knobs['workers']}"]
    if knobs.get("fused"):
        for optimizer in script.optimizers:
            code_at[_in_call(optimizer, optimizer.kind, "fused", folder)] = ["fused=True"]
    for number, model in enumerate(script.models):
        switches = [] if number else list(_switches(knobs))
        changes = list(_for_model(knobs, model, script.device))
        if changes and not model.name:
            changes.insert(0, f"model = ...  # Your {model.kind}.")
        if switches or changes:
            code_at[_before_loop(model, folder)] += switches + changes
    if variables := variables_of(knobs):
        settings = " ".join(f"{name}={shlex.quote(value)}" for name, value in variables.items())
        command = contender.command or ""
        is_plain = not re.search(r"[;&|(\n]", command)
        code_at["Start it as:"] = [f"{settings} {command}" if is_plain else f"export {settings}; {command}"]
    return [line for place, code in code_at.items() for line in ("", f"# {place}", *code)][1:]


def _switches(knobs: Knobs) -> Iterator[str]:
    if "threads" in knobs:
        yield f"torch.set_num_threads({knobs['threads']})"
    if knobs.get("tf32"):
        yield 'torch.set_float32_matmul_precision("high")'
    if knobs.get("cudnn_benchmark"):
        yield "torch.backends.cudnn.benchmark = True"


def _for_model(knobs: Knobs, model: Model, device: str) -> Iterator[str]:
    name = model.name or "model"
    if knobs.get("channels_last") and model.is_channels_first:
        yield f"{name}.to(memory_format=torch.channels_last)"
    if knobs.get("autocast"):
        yield f'{name}.forward = torch.autocast("{device}", dtype=torch.bfloat16)({name}.forward)'
    if knobs.get("autocast") == "with-float-output":
        yield f"{name}.register_forward_hook(lambda module, inputs, output: output.float())"
    if mode := knobs.get("compile"):
        yield f"{name}.compile()" if mode == "default" else f'{name}.compile(mode="{mode}")'


def _in_call(place: Line, called: str, keyword: str, folder: Path) -> str:
    """Python refuses an argument that is given twice, so say whether to add it or to change it."""
    where = f"{_shown(place, folder)}, line {place.line}"
    if not place.is_direct:
        return f"{where}: a library makes the {called} here. Have it pass this argument"
    calls = [node for node in ast.walk(_parsed(place)[1]) if isinstance(node, ast.Call) and node.lineno == place.line]
    keywords = {given.arg for call in calls for given in call.keywords}
    if keyword in keywords:
        return f"{where}: in {called}(...), replace {keyword} with this"
    is_positional = any(len(call.args) > MOST_BEFORE_KEYWORD for call in calls)
    if None in keywords or is_positional:
        return f"{where}: {called}(...) may already get {keyword}. Change it where it is set, or else add it"
    return f"{where}: give {called}(...) this argument"


def _parsed(place: Line) -> tuple[bytes, ast.Module]:
    """Return its file's source and syntax tree, which are empty if it can't be read."""
    try:
        source = Path(place.file or "").read_bytes()
        return source, ast.parse(source)
    except (OSError, SyntaxError, ValueError):
        return b"", ast.parse("")


def _before_loop(model: Model, folder: Path) -> str:
    number, text = _start_of_loop(model)
    quoted = f" ({text})" if text else ""
    return f"{_shown(model, folder)}: add this before line {number}{quoted}"


def _shown(place: Line, folder: Path) -> str:
    if not place.file:
        return "Your script"
    path = Path(place.file).resolve()
    return os.fspath(path.relative_to(folder.resolve()) if path.is_relative_to(folder.resolve()) else path)


def _start_of_loop(place: Model) -> tuple[int, str]:
    """Return the first line of the outermost loop around a line, within its function, or else of its statement."""
    source, tree = _parsed(place)
    statements = (node for node in ast.walk(tree) if isinstance(node, ast.stmt))
    around = [node for node in statements if node.lineno <= place.line <= (node.end_lineno or node.lineno)]
    variable = (place.name or "").partition(".")[0]
    start = around[-1].lineno if around else place.line
    for node in reversed(around):
        # A loop that makes the model, as over folds, must have the edit inside it.
        if isinstance(node, SCOPES) or (isinstance(node, LOOPS) and _assigns(node, variable)):
            break
        if isinstance(node, LOOPS):
            start = node.lineno
    lines = source.decode(errors="replace").splitlines()
    return start, lines[start - 1].strip() if 0 < start <= len(lines) else ""


def _assigns(loop: ast.stmt, variable: str) -> bool:
    names = (node for node in ast.walk(loop) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
    return any(name.id == variable for name in names)
