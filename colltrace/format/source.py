"""What a frame keeps of its source file, so that a trace can travel without it."""

import ast
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from colltrace.format.records import Branch, Frame

MAX_SOURCE_LENGTH = 200
_MAX_BRANCHES = 8  # around one line; those further out seldom differ between ranks
_MAX_LINES = 200  # how far from a line of C or Fortran its `if` is looked for
IN_HANDLER = 0  # as a branch's jump


def source_line(lines: Sequence[str], line: int) -> str:
    """The text of a line, or "" if the file has no such line."""
    if not 0 < line <= len(lines):
        return ""
    return lines[line - 1].strip()[:MAX_SOURCE_LENGTH]


def branches_of(frame: Frame) -> tuple[Branch, ...]:
    """The branches around a frame's line, in whichever way its trace stored them."""
    match frame.branch:
        case (statement, arm):
            return (Branch(statement, arm),)
        case (statement, arm, jump):
            return (Branch(statement, arm, jump),)
    return frame.branches


# Python, by its syntax tree.

_PYTHON_JUMPS = (ast.Continue, ast.Return)


class _Arm(NamedTuple):
    """The lines that one branch holds."""

    first: int
    last: int
    branch: Branch


class PythonBranches:
    """The branches of one Python file, from its syntax tree."""

    def __init__(self, tree: ast.AST) -> None:
        self._arms = sorted(_arms_in(tree), key=lambda arm: (-arm.first, arm.last))

    def around(self, line: int) -> tuple[Branch, ...]:
        """The branches that hold a line, innermost first."""
        holding = [arm.branch for arm in self._arms if arm.first <= line <= arm.last]
        return tuple(holding[:_MAX_BRANCHES])


def _arms_in(tree: ast.AST) -> Iterator[_Arm]:
    """Every arm of every `if`, conditional expression, `match` and exception handler."""
    for node in ast.walk(tree):
        if isinstance(node, ast.If):
            yield from _arms_of_if(node)
        elif isinstance(node, ast.IfExp):
            yield from _arms_of_expression(node)
        elif isinstance(node, ast.Match):
            for case in node.cases:
                yield _arm(case.body, node.lineno, case.pattern.lineno)
        elif isinstance(node, ast.ExceptHandler):
            branch = Branch(node.lineno, node.lineno, IN_HANDLER)
            yield _Arm(node.body[0].lineno, _last_line(node), branch)
        for field in ("body", "orelse"):
            block = getattr(node, field, None)
            if isinstance(block, list):
                yield from _arms_after_early_exits(block)


def _arms_of_if(node: ast.If) -> Iterator[_Arm]:
    """The body of an `if`, and its `else`, of which an `elif` is a part."""
    yield _arm(node.body, node.lineno, node.lineno, _text(node.test))
    if node.orelse:
        yield _arm(node.orelse, node.lineno, node.orelse[0].lineno, _negation(node.test))


def _arms_of_expression(node: ast.IfExp) -> Iterator[_Arm]:
    """The two values of `a if test else b`, where they are on lines of their own."""
    if _last_line(node.body) < node.orelse.lineno:
        for value, condition in ((node.body, _text), (node.orelse, _negation)):
            branch = Branch(node.lineno, value.lineno, condition=condition(node.test))
            yield _Arm(value.lineno, _last_line(value), branch)


def _arms_after_early_exits(block: list[ast.stmt]) -> Iterator[_Arm]:
    """The rest of a block after `if test: return`, which is that statement's `else`."""
    for after, node in enumerate(block[:-1], 1):
        if not isinstance(node, ast.If) or node.orelse:
            continue
        if _jump_of(node.body) is not None:
            yield _arm(block[after:], node.lineno, block[after].lineno, _negation(node.test), False)


def _arm(
    block: list[ast.stmt], statement: int, line: int, condition: str = "", closed: bool = True
) -> _Arm:
    """A block as an arm that begins at `line`. A jump counts only in a `closed` one."""
    jump = _jump_of(block) if closed else None
    return _Arm(block[0].lineno, _last_line(block[-1]), Branch(statement, line, jump, condition))


def _jump_of(block: list[ast.stmt]) -> int | None:
    """The last line of the `continue` or `return` that ends a block, if one does."""
    if isinstance(block[-1], _PYTHON_JUMPS):
        return _last_line(block[-1])
    return None


def _last_line(node: ast.stmt | ast.expr | ast.ExceptHandler) -> int:
    return node.end_lineno or node.lineno


def _text(test: ast.expr) -> str:
    return ast.unparse(test)[:MAX_SOURCE_LENGTH]


def _negation(test: ast.expr) -> str:
    """The text of a condition's opposite."""
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        return _text(test.operand)
    if isinstance(test, (ast.Name, ast.Attribute, ast.Call)):
        return f"not {_text(test)}"
    return f"not ({_text(test)})"


# C, C++, Fortran and Julia, by their indentation.

_CHOICE = re.compile(r"(if|switch|select\s+case)\b", re.IGNORECASE)
_LATER_ARM = re.compile(r"(}\s*)?(else(if)?|case|default)\b", re.IGNORECASE)
_HANDLER = re.compile(r"(}\s*)?catch\b")
_JUMP = re.compile(r"(continue|return|cycle)\b")
_JUMP_IN_LINE = re.compile(r";\s*(continue|return)\b")


def native_branches(lines: Sequence[str], line: int) -> tuple[Branch, ...]:
    """The branches around a line of tidily indented C, Fortran or Julia, innermost first."""
    if not 0 < line <= len(lines):
        return ()
    branches = []
    arm = 0  # where the arm begins, once an `else` or a `case` has been passed
    depth = _indent(lines[line - 1]) + 1  # the line itself may be `if (x) call();`
    for number in range(line, max(0, line - _MAX_LINES), -1):
        text, indent = lines[number - 1].strip(), _indent(lines[number - 1])
        is_sibling_arm = arm and indent == depth
        if _is_filler(text) or not (indent < depth or is_sibling_arm):
            continue
        depth = indent
        if _LATER_ARM.match(text):
            arm = arm or number
            continue
        if _CHOICE.match(text):
            branches.append(Branch(number, arm or number, _closing_jump(lines, line, depth)))
        elif _HANDLER.match(text):
            branches.append(Branch(number, number, IN_HANDLER))
        arm = 0
    return tuple(branches[:_MAX_BRANCHES])


def _is_filler(text: str) -> bool:
    """Whether a line says nothing of the structure: a lone brace, a comment, a directive."""
    return text in ("", "{", "}") or text.startswith(("#", ")", "//", "!"))


def _closing_jump(lines: Sequence[str], line: int, depth: int) -> int | None:
    """The line of the jump that ends the arm which holds `line` and is indented beyond `depth`."""
    if _JUMP_IN_LINE.search(lines[line - 1]):
        return line
    jump, level = None, _indent(lines[line - 1])
    for number, text in enumerate(lines[line : line + _MAX_LINES], line + 1):
        if not text.strip():
            continue
        if _indent(text) <= depth:
            break
        if _indent(text) <= level:  # else it is in a further branch inside the arm
            level = _indent(text)
            jump = number if _JUMP.match(text.strip()) else None
    return jump


def _indent(text: str) -> int:
    return len(text) - len(text.lstrip())
