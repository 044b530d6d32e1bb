"""Read a command, and the shell scripts that it names, for what it may do before anything has run."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from tree_sitter import Node

from evenbench.engine.shell_syntax import syntax_tree

#: Builtins and tools that start no other program, so that a command of these alone can't train.
PLAIN = re.compile(
    r":|\[|break|cd|continue|echo|exit|export|false|kill|printf|pwd|read|return|set|shift|test|true|ulimit|umask|wait"
    r"|basename|bzip2|cat|chmod|cmp|cp|cut|date|dd|df|diff|dirname|du|expr|grep|gunzip|gzip|head|hostname|id|ln|ls"
    r"|md5sum|mkdir|mkfifo|mktemp|mv|nproc|printenv|readlink|rm|rmdir|sed|seq|sha\d+sum|sleep|sort|stat|sync|tail|tar"
    r"|tee|touch|tr|truncate|uname|uniq|unzip|wc|xz|yes|zip|zstd"
)
#: These run the rest of their words, after their own options.
WRAPPERS = {"command", "env", "exec", "nice", "nohup", "setsid", "stdbuf", "taskset", "time", "timeout"}
WRAPPERS_OPTION = re.compile(r"-\S*|\w+=.*|[\d.,-]+[smh]?", re.S)
SHELLS = {".", "bash", "dash", "sh", "source", "zsh"}
SHELL_SCRIPT = re.compile(rb"#! ?\S*/(env +)?(ba|da|z)?sh\b")
FRAMEWORKS = re.compile(
    r"\b(?:import|from)\s+(?:[\w.]+\s*,\s*)*(?:accelerate|deepspeed|evenbench|fastai|flax|jax|keras|lightning|optax"
    r"|pytorch_lightning|tensorflow|tf_keras|timm|torch\w*|transformers|trial|trl)\b|\btorchrun\b|\baccelerate launch"
)
IMPORTED = re.compile(r"^\s*(?:import|from)\s+\.*([\w.]+)", re.M)
MAX_FILES = 50
MAX_FILE_BYTES = 2**20


@dataclass
class CommandText:
    """What can be told from the text. It never sees what a variable holds."""

    folder: Path
    #: The words of each program that it starts, without wrappers such as `nice`.
    programs: list[list[str]] = field(default_factory=list)
    #: The files that it writes with `>`, and those of them that its scripts and inner shells do.
    outputs: list[str] = field(default_factory=list)
    inner_outputs: list[str] = field(default_factory=list)
    is_understood: bool = True
    _sources: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, command: str, folder: Path) -> CommandText:
        text = cls(folder)
        text._read(command, is_inner=False)
        return text

    @property
    def names(self) -> set[str]:
        return {os.path.basename(words[0]) for words in self.programs}

    @property
    def words(self) -> list[str]:
        return [word for words in self.programs for word in words]

    @property
    def is_plain(self) -> bool:
        """True if it can't start Python."""
        names = (tool_named(words[0]) for words in self.programs)
        return self.is_understood and all(map(PLAIN.fullmatch, names))

    @property
    def imports_framework(self) -> bool:
        """True if it, or a Python file that it leads to, names a framework that trains."""
        if any(map(FRAMEWORKS.search, self._sources)):
            return True
        files = [self.folder / word for word in self.words if word.endswith(".py")]
        files += [file for word in self.words for file in _module_files(self.folder, word)]
        for file in files:  # It grows by what each file imports.
            source = _text_of(file)
            if FRAMEWORKS.search(source):
                return True
            found = {each for name in IMPORTED.findall(source) for each in _module_files(file.parent, name)}
            files += sorted(found.difference(files))[: max(0, MAX_FILES - len(files))]
        return False

    def _read(self, source: str, is_inner: bool) -> None:
        if source in self._sources or len(self._sources) > MAX_FILES:
            self.is_understood &= source in self._sources
            return
        self._sources.append(source)
        root = parse(source)
        self.is_understood &= not root.has_error
        for node in nodes_under(root):
            if node.type == "command":
                self._note_program(_without_wrappers(_words_of(node)))
        outputs = [text_of(target) for operator, target in file_redirects(root) if ">" in operator]
        self.outputs += outputs
        if is_inner:
            self.inner_outputs += outputs

    def _note_program(self, words: list[str]) -> None:
        if not words:
            return
        operands = [word for word in words[1:] if not word.startswith("-")]
        is_shell = os.path.basename(words[0]) in SHELLS
        if words[0] == "trap" or (is_shell and any(re.fullmatch(r"-[a-z]*c", word) for word in words)):
            source = next((word for word in operands if word != "pipefail"), "")
        elif is_shell and operands:
            source = _text_of(self.folder / operands[0])
        else:
            source = _text_of(self.folder / words[0]) if "/" in words[0] else ""
            source = source if SHELL_SCRIPT.match(source.encode(errors="surrogateescape")) else ""
        if source:
            self._read(source, is_inner=True)
        else:
            self.programs.append(words)


def tool_named(word: str) -> str:
    return re.sub(r"^(/usr)?/bin/", "", word)


def parse(source: str) -> Node:
    return syntax_tree(source.encode(errors="surrogateescape"))


def nodes_under(root: Node) -> Iterator[Node]:
    waiting = [root]
    while waiting:
        node = waiting.pop()
        yield node
        waiting += reversed(node.children)


def file_redirects(root: Node) -> Iterator[tuple[str, Node]]:
    """Yield the operator and the target of each redirection to or from a file that is no device."""
    for node in nodes_under(root):
        target = node.child_by_field_name("destination") if node.type == "file_redirect" else None
        if target is None or target.type == "process_substitution":
            continue
        operator = next(child.type for child in node.children if not child.is_named)
        is_descriptor = operator.endswith("&") and re.fullmatch(r"\d+|-", text_of(target))
        if not is_descriptor and not re.match(r"""['"]?/(dev|proc)/""", text_of(target)):
            yield operator, target


def text_of(node: Node) -> str:
    return (node.text or b"").decode(errors="surrogateescape")


def _words_of(command: Node) -> list[str]:
    words = []
    for node in (*command.children_by_field_name("name"), *command.children_by_field_name("argument")):
        try:
            (word,) = shlex.split(text_of(node))
        except ValueError:
            word = text_of(node)
        words.append(word)
    return words


def _without_wrappers(words: list[str]) -> list[str]:
    while words and os.path.basename(words[0]) in WRAPPERS:
        words = words[1:]
        while words and WRAPPERS_OPTION.fullmatch(words[0]):
            words = words[1:]
    return words


def _module_files(folder: Path, name: str) -> list[Path]:
    if not re.fullmatch(r"\w+(\.\w+)*", name):
        return []
    stem = folder.joinpath(*name.split("."))
    candidates = (stem.with_suffix(".py"), stem / "__init__.py", stem / "__main__.py")
    return [file for file in candidates if os.path.isfile(file)]


def _text_of(file: Path) -> str:
    with suppress(OSError, ValueError):
        if file.is_file() and file.stat().st_size <= MAX_FILE_BYTES:
            return file.read_text(encoding="utf-8", errors="surrogateescape")
    return ""
