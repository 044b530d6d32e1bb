"""Find out when an early stage of a shell pipeline fails, which the shell's own exit status hides.

`set -o pipefail` can't do it: dash lacks it, it takes SIGPIPE for a failure, and it changes what `if a | b` means. So
each early stage gets a subshell that writes down its status, in plain POSIX. Only pipelines whose last stage could fail
the command are watched. A command that tests one, as with `if` or `||`, has dealt with its failure.

A bare `wait` hides its jobs' failures likewise, so those are watched in the same way.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tree_sitter import Node

from evenbench.engine.failures import exit_error
from evenbench.engine.shell_syntax import syntax_tree
from evenbench.util.files import read_tail

#: In a trial's scratch folder.
FAILED_STAGES = "failed-stages"
MAX_NESTING = 100
PIPES = ("|", "|&")
#: The grammar groups these by other rules than the shell's, so they are read as a flat row.
CHAINS = ("list", "pipeline", "redirected_statement", "negated_command", "heredoc_redirect")
BLOCKS = ("subshell", "compound_statement", "do_group", "else_clause")
BRANCHES = ("do_group", "elif_clause", "else_clause", "case_item")
#: The grammar stumbles over this after a here-document's marker.
MERGED_INTO_PIPE = re.compile(rb"(?<=\s)2>&1(?=\s*\|[^|])")
SET_ERREXIT = re.compile(rb"set\s(?:.*\s)?([-+])(?:[a-z]*e|[a-z]*o\s+errexit)")
BARE_WAIT = re.compile(r"[;&\n]\s*wait *($|[;&)}\n#'\"])")
#: A command that names its jobs sees to them itself, and a subshell would take their place.
NAMES_JOBS = re.compile(r"\$\{?!|(?:^|[\s;&|(`'\"])(?:kill|jobs)(?=$|[\s;&|)`'\"])")
BROKEN_PIPE = re.compile(r"Broken ?pipe|EPIPE|SIGPIPE|signal 13\b|status 141\b", re.I)
#: After `||`, this passes the failure on, and does not deal with it.
GIVES_UP = re.compile(rb"(?:\{.*[;\n]\s*)?(?:false|exit(?: +(?:[1-9]\d*|\$\?))?)(?:\s*[;\n]\s*\})?", re.S)
#: All that precedes the quoted command of another shell on this machine.
INNER_SHELL = re.compile(
    rb"(?:(?:env|exec|nice|nohup|taskset|timeout|\w+=\S*|-\S+|[\d.,-]+[smh]?) +)*"
    rb"(?:\S*/)?(?:ba|da)?sh(?P<options>(?: +[-\w]+)* +-[a-z]*c) +"
)


class Stage(NamedTuple):
    """Where a pipeline's stage or a background job lies in its command, in bytes."""

    start: int
    end: int
    job: Node | None = None
    #: For the argument of a `bash -c`, which has stages of its own: that shell's options.
    shell_options: bytes = b""


def watching_stages(command: str, scratch: Path, exits_on_error: bool = False) -> str:
    """Return a command that does the same, and records its pipelines' failed stages for `check_stages`."""
    watches_jobs = BARE_WAIT.search(command) and not NAMES_JOBS.search(command)
    source = command.encode(errors="surrogateescape")
    program = _parsed(source) if "|" in command or watches_jobs else None
    if program is None:
        return command
    stages = set(_in_block(program.children, is_decisive=True, exits_on_error=exits_on_error))
    if watches_jobs:
        for job in [stage.job for stage in stages if stage.job]:
            stages.update(_in_statement(job, is_decisive=True, exits_on_error=False))
    else:
        stages = {stage for stage in stages if not stage.job}
    # Each replaces the bytes from its first to its last position. Of two that start together, the longer opens first.
    edits = []
    for stage in stages:
        if stage.shell_options:
            (inner,) = shlex.split(source[stage.start : stage.end].decode(errors="surrogateescape"))
            watched = watching_stages(inner, scratch, bool(SET_ERREXIT.match(b"set" + stage.shell_options)))
            edits.append((stage.start, -stage.end, stage.end, shlex.quote(watched)))
            continue
        opening = f"trap {shlex.quote(_recording(stage, scratch))} EXIT"
        if re.search(rb"\$\{?\?", source[stage.start : stage.end]):  # Setting a trap resets `$?`.
            opening = f"evenbench_status=$?; {opening}; (exit $evenbench_status) && :"
        edits += [
            (stage.start, -stage.end, stage.start, f"( {opening}; ( "),
            (stage.end, 0, stage.end, " ); exit $? ) "),
        ]
    for start, _, end, text in sorted(edits, reverse=True):
        source = source[:start] + text.encode(errors="surrogateescape") + source[end:]
    return source.decode(errors="surrogateescape")


def can_watch(command: str) -> bool:
    """False if it may have a pipeline, and its syntax can't be read."""
    return "|" not in command or _parsed(command.encode(errors="surrogateescape")) is not None


def check_stages(log: Path) -> None:
    """Raise TrialError if a stage has failed in the trial that writes this log."""
    record = log.with_name(FAILED_STAGES)
    for status, kind in re.findall(r"^(\d+) (\w+)$", read_tail(record) if record.exists() else "", re.M):
        # Python and others ignore SIGPIPE, and exit with an error in its place.
        if kind == "unread" and BROKEN_PIPE.search(read_tail(log)):
            continue
        error = exit_error(int(status), log)
        if kind == "job":
            raise type(error)(f"{error} (in the background)")
        raise type(error)(f"{error} (early in a pipeline; if that is no failure, write `{{ STAGE || true; }} | ...`)")


def _recording(stage: Stage, scratch: Path) -> str:
    """Return the shell code that records a stage's exit status, unless that is 0 or SIGPIPE's 141."""
    # Writing one more byte shows whether the next stage had stopped reading.
    kind = "kind=job" if stage.job else 'trap "" PIPE; kind=stage; (echo) 2>/dev/null || kind=unread'
    record = shlex.quote(str(scratch / FAILED_STAGES))
    return f'set -- $?; case $1 in 0|141) ;; *) {kind}; echo "$1 $kind" >>{record};; esac'


def _parsed(source: bytes) -> Node | None:
    """Return the command's syntax tree, or None if it has an error or is nested too deeply."""
    program = syntax_tree(MERGED_INTO_PIPE.sub(b"    ", source))
    level = [program]
    for _ in range(MAX_NESTING):
        level = [child for node in level for child in node.children]
    return None if program.has_error or level else program


def _in_block(nodes: list[Node], is_decisive: bool, exits_on_error: bool) -> Iterator[Stage]:
    """Find the stages to watch in a row of statements. The last gives the status, or any does after `set -e`."""
    statements = [node for node in nodes if node.is_named and node.type not in ("comment", *BRANCHES)]
    for statement in statements:
        setting = SET_ERREXIT.match(statement.text or b"")
        if setting:
            exits_on_error = setting[1] == b"-"
        decides = exits_on_error or (is_decisive and statement == statements[-1])
        yield from _in_statement(statement, decides, exits_on_error)
        if statement.next_sibling and statement.next_sibling.type == "&":
            yield Stage(statement.start_byte, statement.end_byte, statement)


def _in_statement(statement: Node, is_decisive: bool, exits_on_error: bool) -> Iterator[Stage]:
    pipelines: list[list[Node]] = [[]]
    parts = list(_flattened(statement))
    if len(parts) > 2 and parts[-2].type == "||" and GIVES_UP.fullmatch(parts[-1].text or b""):
        parts = parts[:-2]
        is_decisive = True
    for part in parts:
        if part.type == "||":  # It deals with the failure of all that came before.
            pipelines = [[]]
        elif part.type == "&&":
            pipelines.append([])
        else:
            pipelines[-1].append(part)
    for pipeline in pipelines:
        if not pipeline or pipeline[0].type == "!":
            continue
        start = pipeline[0].start_byte
        for position, part in enumerate(pipeline):
            if part.type not in PIPES:
                yield from _in_compound(part, is_decisive, exits_on_error)
            elif is_decisive:
                yield Stage(start, part.start_byte)
                start = pipeline[position + 1].start_byte


def _in_compound(node: Node, is_decisive: bool, exits_on_error: bool) -> Iterator[Stage]:
    """Look inside brackets, branches and loops, but not at their conditions."""
    if node.type == "command" and is_decisive:
        yield from _quoted_commands(node)
    kinds = [child.type for child in node.children]
    body = []
    if node.type in BLOCKS:
        body = node.children
    elif "then" in kinds:
        body = node.children[kinds.index("then") :]
    elif node.type == "case_item":
        body = node.children[kinds.index(")") :]
    yield from _in_block(body, is_decisive, exits_on_error)
    for child in node.children:
        if child.type in BRANCHES:
            yield from _in_compound(child, is_decisive, exits_on_error)


def _quoted_commands(command: Node) -> Iterator[Stage]:
    """Find the argument of `bash -c`, unless the outer shell fills something into it."""
    text = command.text or b""
    for word in command.children:
        is_literal = word.type == "raw_string" or (
            word.type == "string" and not re.search(rb"[$`\\]", word.text or b"")
        )
        shell = INNER_SHELL.fullmatch(text[: word.start_byte - command.start_byte]) if is_literal else None
        if shell:
            yield Stage(word.start_byte, word.end_byte, shell_options=shell["options"])


def _flattened(node: Node) -> Iterator[Node]:
    """Yield a statement's commands, redirections and operators in their order."""
    if node.type in CHAINS:
        for child in node.children:
            yield from _flattened(child)
    elif node.type != "comment":
        yield node
