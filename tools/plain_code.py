"""Report dense Python idioms that this project avoids, each with its file and line.

    python tools/plain_code.py [PATH...]

A path is a file or a folder, and the default is src/. The exit status is 1 if anything is found.
"""

import argparse
import ast
import sys
from collections.abc import Iterator
from pathlib import Path

SOURCE = Path(__file__).parents[1] / "src"
VAGUE_NAMES = {"one", "own"}
#: Functions and methods whose result is known to be a bool without knowing any types.
PREDICATES = {"all", "any", "bool", "endswith", "hasattr", "isinstance", "startswith"}

REPEATED = "a string or list is multiplied by a condition: use an if"
TERNARY_IN_HEADER = "a conditional expression is in a for or if header: give it a name first"
NESTED_TERNARY = "conditional expressions are nested: use if statements"
BURIED_WALRUS = "a walrus is not the whole condition: assign on a line of its own"
VAGUE_NAME = "a variable is called `{}`: name it after what it is"

Finding = tuple[int, str]


def is_sequence_literal(node: ast.expr) -> bool:
    if isinstance(node, ast.Constant):
        return isinstance(node.value, str | bytes)
    return isinstance(node, ast.JoinedStr | ast.List | ast.ListComp | ast.Tuple)


def is_condition(node: ast.expr) -> bool:
    match node:
        case ast.Compare() | ast.UnaryOp(op=ast.Not()):
            return True
        case ast.BoolOp(values=values):
            return any(is_condition(value) for value in values)
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)):
            return name in PREDICATES
    return False


def without_not(node: ast.expr) -> ast.expr:
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        return node.operand
    return node


def conditions_of(node: ast.AST) -> list[ast.expr]:
    """Return the expressions whose truth a statement, comprehension or conditional expression tests."""
    match node:
        case ast.If() | ast.While() | ast.IfExp() | ast.Assert():
            return [without_not(node.test)]
        case ast.comprehension():
            return [without_not(test) for test in node.ifs]
        case ast.match_case(guard=ast.expr() as guard):
            return [without_not(guard)]
    return []


def headers_of(node: ast.AST) -> list[ast.expr]:
    """Return what a loop runs over and what an `if` or `while` tests, in statements and comprehensions."""
    match node:
        case ast.For() | ast.AsyncFor():
            return [node.iter]
        case ast.If() | ast.While():
            return conditions_of(node)
        case ast.comprehension():
            return [node.iter, *conditions_of(node)]
    return []


def findings_at(node: ast.AST, conditions: set[ast.expr]) -> Iterator[Finding]:
    for header in headers_of(node):
        if isinstance(header, ast.IfExp):
            yield header.lineno, TERNARY_IN_HEADER
    match node:
        case ast.BinOp(op=ast.Mult(), left=left, right=right):
            if (is_sequence_literal(left) and is_condition(right)) or (
                is_sequence_literal(right) and is_condition(left)
            ):
                yield node.lineno, REPEATED
        case ast.IfExp():
            if sum(isinstance(inner, ast.IfExp) for inner in ast.walk(node)) > 1:
                yield node.lineno, NESTED_TERNARY
        case ast.NamedExpr() if node not in conditions:
            yield node.lineno, BURIED_WALRUS
        case (
            ast.Name(id=name, ctx=ast.Store())
            | ast.arg(arg=name)
            | ast.ExceptHandler(name=name)
            | ast.MatchAs(name=name)
        ):
            if name in VAGUE_NAMES:
                yield node.lineno, VAGUE_NAME.format(name)


def check(source: str | bytes) -> list[Finding]:
    """Return the line and the description of each dense idiom in a module's source."""
    nodes = list(ast.walk(ast.parse(source)))
    conditions = {condition for node in nodes for condition in conditions_of(node)}
    return sorted({finding for node in nodes for finding in findings_at(node, conditions)})


def python_files(path: Path) -> list[Path]:
    return sorted(path.rglob("*.py")) if path.is_dir() else [path]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("paths", nargs="*", type=Path, default=[SOURCE], metavar="PATH")
    status = 0
    for path in parser.parse_args().paths:
        if not path.exists():
            parser.error(f"{path} does not exist")
        for file in python_files(path):
            try:
                findings = check(file.read_bytes())
            except SyntaxError as error:
                findings = [(error.lineno or 1, f"cannot be parsed: {error.msg}")]
            for line, message in findings:
                print(f"{file}:{line}: {message}")
                status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
