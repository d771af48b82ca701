"""Arguments, options, messages and the progress bar that commands share."""

import codecs
import io
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeVar

import click

from colltrace.analyzers.options import Options
from colltrace.report.text import plain
from colltrace.trace import progress

_F = TypeVar("_F", bound=Callable[..., Any])
_PIPES = ("/dev/stdin", "/dev/fd/", "/proc/self/fd/")  # as `<(kubectl logs ...)` gives
_QUIET_S = 1.0  # shorter work shows no progress bar
_REDRAW_S = 0.1
_ASCII_FORMS = {"µ": "u", "…": "~"}  # of our own signs and rich's; as wide, so tables stay aligned
_SPELL_OUT = "colltrace-spell-out"  # the name of a handler of encoding errors
_UNDECODED_BYTES = range(0xDC80, 0xDD00)  # how Python holds those of a file name


def _stored(context: click.Context, _: click.Parameter, path: Path) -> Path:
    """The path that was given; for "-" or a shell's pipe, a temporary copy of what comes."""
    is_pipe = str(path).startswith(_PIPES) and path.is_fifo()
    if str(path) != "-" and not is_pipe:
        return path
    folder = context.with_resource(tempfile.TemporaryDirectory(prefix="colltrace-"))
    copy = Path(folder, "piped-input")
    with click.open_file(path, "rb") as source, open(copy, "wb") as target:
        shutil.copyfileobj(source, target)
    return copy


def trace_argument(name: str) -> Callable[[_F], _F]:
    """An argument that names a trace, or anything else that can be read as one."""
    return click.argument(name, type=click.Path(path_type=Path, allow_dash=True), callback=_stored)


path_argument = trace_argument("path")
run_option = click.option("--run", metavar="NAME", help="This run, in place of the newest.")

# One for each field of analyzers.options.Options, and named as it is.
_ANALYSIS_OPTIONS = [
    click.option(
        "--ignore",
        metavar="KIND|FILE[:LINE]",
        multiple=True,
        help="Silence findings of this kind, or at this call site.",
    ),
    click.option(
        "--must-agree",
        metavar="VARIABLE",
        multiple=True,
        help="A further recorded variable that all ranks must share; may hold *.",
    ),
    click.option(
        "--stall-limit",
        metavar="SECONDS",
        type=click.FloatRange(0, min_open=True),
        help="How long a rank may keep others waiting before it counts as stuck.",
    ),
    click.option(
        "--min-slowdown",
        metavar="RATIO",
        type=click.FloatRange(1),
        default=Options.min_slowdown,
        show_default=True,
        help="How much longer a straggler must make steps.",
    ),
    click.option(
        "--min-delay",
        metavar="SECONDS",
        type=click.FloatRange(0),
        default=Options.min_delay,
        show_default=True,
        help="Shorter delays in a step count as noise, unless they add up to a thousand of these.",
    ),
]


def analysis_options(command: _F) -> _F:
    """Give a command the options of an analysis, as keyword arguments for `Options`."""
    for option in reversed(_ANALYSIS_OPTIONS):
        command = option(command)
    return command


def say(message: str) -> None:
    """Print a one-line message on standard error."""
    click.echo(f"colltrace: {plain(message)}", file=sys.stderr)


def tolerate_any_encoding() -> None:
    """Make standard output and error spell out the characters that their encoding lacks."""
    codecs.register_error(_SPELL_OUT, _spell_out)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=_SPELL_OUT)


def _spell_out(error: UnicodeError) -> tuple[str | bytes, int]:
    """What to write for the first character that cannot be encoded, and where to go on."""
    assert isinstance(error, UnicodeEncodeError)
    char, after = error.object[error.start], error.start + 1
    if ord(char) in _UNDECODED_BYTES:  # a printed path must still name its file
        return char.encode(errors="surrogateescape"), after
    return _ASCII_FORMS.get(char, ascii(char)[1:-1]), after


@contextmanager
def progress_bar() -> Iterator[None]:
    """Show a bar on a terminal, once the work has taken long enough to need one."""
    if not sys.stderr.isatty():
        yield
        return
    with ExitStack() as stack:
        token = progress.listener.set(_DelayedBar(stack).update)
        stack.callback(progress.listener.reset, token)
        yield


class _DelayedBar:
    """A progress bar that appears only after a while, and that `stack` takes away."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self._next_draw = time.monotonic() + _QUIET_S
        self._bar: Any = None

    def update(self, label: str, done: int, total: int) -> None:
        """Draw the bar, if it is time to."""
        if time.monotonic() < self._next_draw:
            return
        self._next_draw = time.monotonic() + _REDRAW_S
        if self._bar is None:
            from rich.console import Console
            from rich.progress import Progress

            bar = Progress(console=Console(stderr=True), transient=True, auto_refresh=False)
            self._bar = self._stack.enter_context(bar)
            bar.add_task(label)
        task = self._bar.task_ids[0]
        self._bar.update(task, description=label, completed=done, total=total, refresh=True)
