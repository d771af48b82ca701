"""What a frame keeps of its source file, so that a trace can travel without it."""

import re
from collections.abc import Sequence

MAX_SOURCE_LENGTH = 200
_MAX_LINES_BACK = 200
_IF = re.compile(r"if\b")
_LATER_ARM = re.compile(r"(}\s*)?(elif|else)\b")
_DEFINITION = re.compile(r"(async\s+)?(def|class)\b")


def source_line(lines: Sequence[str], line: int) -> str:
    return lines[line - 1].strip()[:MAX_SOURCE_LENGTH] if 0 < line <= len(lines) else ""


def enclosing_branch(lines: Sequence[str], line: int) -> tuple[int, ...]:
    """The lines of the nearest `if` around a line, and of the arm that holds it.

    Indentation decides, which serves Python and any tidy C or Fortran without a parser.
    """
    if not 0 < line <= len(lines):
        return ()
    depth, arm = _indent(lines[line - 1]), 0
    for number in range(line - 1, max(0, line - _MAX_LINES_BACK), -1):
        text, indent = lines[number - 1].strip(), _indent(lines[number - 1])
        if not text or text[0] in "#)" or indent > depth or (indent == depth and not arm):
            continue
        depth = indent
        if _IF.match(text):
            return number, arm or number
        if _LATER_ARM.match(text):
            arm = arm or number
        elif _DEFINITION.match(text) or (arm and text not in "{}"):
            break
    return ()


def _indent(text: str) -> int:
    return len(text) - len(text.lstrip())
