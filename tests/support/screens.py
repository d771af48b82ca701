"""Small traces for what every screen must show alike, and all that the commands write of one."""

from pathlib import Path

from colltrace.format.journal import Failure, Kind
from colltrace.format.records import End, Error, Frame, Process
from colltrace.trace.builder import SegmentBuilder
from support.cli import SAMPLES, write_journals, write_sealed

# An escape sequence, a bell, a C1 control, a line break, and two marks that reverse text.
CONTROLS = "a\x1b[2J\x07\x9b\n\u202e\u2067z"
SPELLED_OUT = r"a\x1b[2J\x07\x9b\n\u202e\u2067z"
RAW_CONTROLS = set("\x1b\x07\x9b\u202e\u2067")
SECRET = "hunter2x"

# Every way in which a command writes of a trace, but for the dashboard.
COMMANDS = {
    "analyze": ["analyze", "--all"],
    "json": ["analyze", "--json"],
    "show": ["show"],
    "listing": ["show", "--op", "all_reduce"],
    "watch": ["watch"],
    "stats": ["stats"],
    "diff": ["diff", SAMPLES / "healthy"],
    "csv": ["stats", "--csv"],
    "html": ["export", "-o", "-"],
    "perfetto": ["export", "--format", "perfetto", "-o", "-"],
}

_US, _SECOND = 10**3, 10**9


def _rank(number: int, **fields) -> SegmentBuilder:
    fields = {"host": "n0", "run": "run", "job": "job", "clock": "one"} | fields
    times = {"started_wall_ns": 10**18, "started_ns": 0}
    return SegmentBuilder(
        Process(f"r{number}", "torch", rank=number, world_size=2, **times, **fields)
    )


def _call(builder, op, frames, time_ns, *, done=True, group="default", **fields) -> int:
    ref = builder.group(group, range(2), name=group)
    stack = builder.stack(frames)
    signature = builder.signature(op, group=ref, stack=stack, dtype="float32", nbytes=64, **fields)
    index = builder.call(signature, time_ns)
    if done:
        builder.event(Kind.DONE, time_ns + 20 * _US, index)
    return index


def _failed_mismatch(name: str, source: str, message: str, value: str) -> list[SegmentBuilder]:
    """Two ranks agree on some calls, differ in the next, and fail. Their settings differ too."""
    frames = (Frame(f"{name}.py", 7, name, source),)
    builders = []
    for number, op in enumerate(["all_reduce", "broadcast"]):
        settings = {"NCCL_ALGO": f"{value}{number}", "NCCL_SOCKET_MAGIC": value}
        builder = _rank(number, host=name, run=name, job=name, settings=settings)
        for step in range(6):
            _call(builder, name, frames, _SECOND + step * 100 * _US, group=name, owner=name)
        last = _call(builder, op, frames, 2 * _SECOND, done=False, group=name, owner=name)
        builder.event(Kind.FAILED, 60 * _SECOND, last, detail=Failure.TIMEOUT)
        builder.note(Error(60 * _SECOND, last, message))
        builder.note(End(61 * _SECOND, "exception", name, message, stack=builder.stack(frames)))
        builders.append(builder)
    return builders


def text_everywhere(folder: Path, text: str) -> Path:
    """A failed job in which every text that a job can choose holds `text`."""
    return write_sealed(folder, _failed_mismatch(text, text, text, text))


def with_secrets(folder: Path) -> Path:
    """A failed job as a recorder that masked nothing left it, with SECRET in its files."""
    builders = _failed_mismatch("job", "@SOURCE@", "@MESSAGE@", "VALUE")
    unmasked = {
        b"@SOURCE@": f"fetch(url, token='{SECRET}')",
        b"@MESSAGE@": f"403 for https://bucket.example/shard?Signature={SECRET}",
        b'"settings":{': f'"settings":{{"OMPI_MCA_plm_rsh_agent":"sshpass -p {SECRET}@RANK@ ssh",',
    }
    for number, builder in enumerate(builders):
        text = b"\0".join(builder._lines)  # records mask themselves, so their lines are changed
        for placeholder, secret in unmasked.items():
            assert placeholder in text
            text = text.replace(placeholder, secret.replace("@RANK@", str(number)).encode())
        builder._lines = text.split(b"\0")
    write_journals(folder, builders)
    return folder


def late_rank(folder: Path) -> Path:
    """Rank 0 has waited for ten seconds for rank 1, which proves nothing yet."""
    frames = (Frame("job.py", 7, "main", "dist.all_reduce(x)"),)
    builders = [_rank(0), _rank(1)]
    for builder in builders:
        _call(builder, "all_reduce", frames, _SECOND)
    _call(builders[0], "all_reduce", frames, 2 * _SECOND, done=False)
    for builder in builders:
        builder.event(Kind.HEARTBEAT, 12 * _SECOND)
    return write_sealed(folder, builders)


def parted_in_a_library(folder: Path) -> Path:
    """Both ranks are at `trainer.train()`: rank 0 in `evaluate`, and rank 1 in `training_step`."""

    def stack(loop_line: int, *functions: str) -> tuple[Frame, ...]:
        called = [Frame("trainer.py", 500 + len(name), name, library=True) for name in functions]
        loop = Frame("trainer.py", loop_line, "train", library=True)
        return *called, loop, Frame("job.py", 9, "<module>", "trainer.train()")

    stacks = [stack(40, "gather", "pad", "evaluate"), stack(30, "reduce", "hook", "training_step")]
    builders = [_rank(0), _rank(1)]
    for builder, op, frames in zip(builders, ["all_gather", "all_reduce"], stacks, strict=True):
        _call(builder, "all_reduce", stacks[1], _SECOND)
        _call(builder, op, frames, 2 * _SECOND, done=False)
        builder.event(Kind.HEARTBEAT, 600 * _SECOND)
    return write_sealed(folder, builders)
