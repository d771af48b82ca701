"""What a frame keeps of its source file, so that a trace can travel without it."""

import re
from collections.abc import Sequence
from itertools import takewhile

MAX_SOURCE_LENGTH = 200
_MAX_LINES = 200
_IF = re.compile(r"if\b")
_LATER_ARM = re.compile(r"(}\s*)?(elif|else)\b")
_HANDLER = re.compile(r"except\b|(}\s*)?catch\b")
_JUMP = re.compile(r"(continue|return|cycle)\b")
_DEFINITION = re.compile(r"(async\s+)?(def|class)\b")


def source_line(lines: Sequence[str], line: int) -> str:
    return lines[line - 1].strip()[:MAX_SOURCE_LENGTH] if 0 < line <= len(lines) else ""


def enclosing_branch(lines: Sequence[str], line: int) -> tuple[int, ...]:
    """The lines of the nearest `if` around a line, and of the arm that holds it.

    A third is that of a jump which ends the arm, and so makes all after it another arm. It is 0
    in an exception handler, which is an alternative to any other line.

    Indentation decides, which serves Python and any tidy C or Fortran without a parser.
    """
    if not 0 < line <= len(lines):
        return ()
    depth, arm = _indent(lines[line - 1]), 0
    for number in range(line - 1, max(0, line - _MAX_LINES), -1):
        text, indent = lines[number - 1].strip(), _indent(lines[number - 1])
        if not text or text[0] in "#)" or indent > depth or (indent == depth and not arm):
            continue
        depth = indent
        if _IF.match(text):
            return number, arm or number, *_closing_jump(lines, line, depth)
        if _HANDLER.match(text) and not arm:
            return number, number, 0
        if _LATER_ARM.match(text):
            arm = arm or number
        elif _DEFINITION.match(text) or (arm and text not in "{}"):
            break
    return ()


def _closing_jump(lines: Sequence[str], line: int, depth: int) -> tuple[int, ...]:
    inside = [
        n for n in range(line, min(len(lines), line + _MAX_LINES) + 1) if lines[n - 1].strip()
    ]
    arm = list(takewhile(lambda n: _indent(lines[n - 1]) > depth, inside))
    level = min((_indent(lines[n - 1]) for n in arm), default=0)
    jumps = (n for n in arm if _indent(lines[n - 1]) == level and _JUMP.match(lines[n - 1].strip()))
    return tuple(jumps)[:1]


def _indent(text: str) -> int:
    return len(text) - len(text.lstrip())
