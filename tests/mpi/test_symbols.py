"""Native frames become lines only where the program is still the one that ran."""

import os
import shutil
import signal
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

import colltrace
from colltrace.format.records import Frame
from colltrace.trace.elf import Elf
from colltrace.trace.symbols import resolve_frames
from support.launch import DEADLINE_S, job_environment
from support.mpi import MPICH, build, line_of, run_mpi

SOURCE = """\
static inline __attribute__((always_inline)) int inner(volatile int *x) {
    return *x;
}
int outer(volatile int *x) { return inner(x); }
int main(void) { return 0; }
"""


def compiled(folder, *flags):
    """A frame at the start of `outer`."""
    (folder / "code.c").write_text(SOURCE)
    program = build("cc", folder / "code.c", "-O1", "-fcf-protection=none", *flags)
    symbols = map(str.split, subprocess.check_output(["nm", program], text=True).splitlines())
    address = next(int(words[0], 16) for words in symbols if words[-1] == "outer")
    with open(program, "rb") as file:
        return Frame(module=str(program), build_id=Elf(file).build_id(), offset=address)


def test_inlined_calls_add_frames(tmp_path):
    frames = resolve_frames((compiled(tmp_path),))
    assert [(frame.function, frame.line) for frame in frames] == [("inner", 2), ("outer", 4)]
    assert (frames[0].file, frames[0].source) == (str(tmp_path / "code.c"), "return *x;")
    assert resolve_frames(frames) == frames


def test_without_debug_information_there_is_a_function(tmp_path):
    frame = compiled(tmp_path, "-g0")
    assert resolve_frames((frame,)) == (replace(frame, function="outer"),)


def test_a_stripped_program_gives_no_neighbours_name(tmp_path):
    frame = compiled(tmp_path, "-g0", "-Wl,--export-dynamic-symbol=_start")
    subprocess.run(["strip", frame.module], check=True)
    assert resolve_frames((frame,)) == (frame,)


def test_lines_outlive_the_reader_and_the_program(tmp_path):
    frame = compiled(tmp_path)
    children = Path(f"/proc/self/task/{os.getpid()}/children")
    before = set(children.read_text().split())
    resolve_frames((replace(frame, offset=frame.offset + 1),))
    (reader,) = set(children.read_text().split()) - before
    os.kill(int(reader), signal.SIGKILL)
    os.unlink(frame.module)
    assert resolve_frames((frame,))[0].line == 2


def test_another_build_gives_nothing(tmp_path):
    frame = replace(compiled(tmp_path), build_id="00" * 20)
    assert resolve_frames((frame,)) == (frame,)


def test_a_source_that_changed_after_the_build_is_not_quoted(tmp_path):
    frame = compiled(tmp_path)
    os.utime(tmp_path / "code.c", (0, os.stat(frame.module).st_mtime + 10))
    assert [(f.line, f.source) for f in resolve_frames((frame,))] == [(2, ""), (4, "")]


def test_paths_that_are_no_program(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "cut").write_bytes(b"\x7fELF\x02\x01" + b"\xff" * 100)
    paths = [*map(str, (tmp_path, *tmp_path.iterdir())), "/dev/zero", "--help", "a\0b", "x" * 9999]
    frames = tuple(Frame(module=path, offset=1 << 70) for path in paths)
    assert resolve_frames(frames) == frames


@pytest.mark.job
@pytest.mark.parametrize("build_id", ["sha1", "none"])
def test_sealing_keeps_the_lines(tmp_path, build_id):
    built = build(MPICH.compiler, "hazards.c", "-pthread", f"-Wl,--build-id={build_id}")
    program, trace = shutil.copy(built, tmp_path), tmp_path / "trace"
    run_mpi(MPICH, [program, "two_callers"], 2, trace)
    command = [os.path.join(os.path.dirname(MPICH.launcher), "colltrace"), "seal", trace]
    subprocess.run(command, env=job_environment(None), check=True, timeout=DEADLINE_S)
    os.unlink(program)
    assert colltrace.load(trace).log(0).call(1).frames[1].line == line_of("hazards.c", "@first")
