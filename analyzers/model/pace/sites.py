"""Call sites, and the stretches of code between them, by names that all ranks share."""

from dataclasses import dataclass, field
from typing import NamedTuple

from colltrace.format.columns import user_frames
from colltrace.format.records import Frame, Signature
from colltrace.trace.log import RankLog
from colltrace.trace.symbols import resolve_frames


class SourceLine(NamedTuple):
    """A frame without its folder, which differs between hosts and between checkouts."""

    file: str
    function: str
    source: str
    number: int

    @classmethod
    def of(cls, frame: Frame) -> "SourceLine":
        """The line of a frame; its module and offset, if it has no file."""
        file = (frame.file or frame.module).rpartition("/")[2]
        return cls(file, frame.function, frame.source, frame.line or frame.offset)

    @property
    def text(self) -> tuple[str, str, str]:
        """All that stays the same when lines above it are added or removed."""
        return self.file, self.function, self.source


@dataclass(frozen=True)
class CallSite:
    """The calls that one path through the program makes, on any rank and of any size.

    All buckets of a DDP model have one site, and so have the all_gathers of FSDP's layers. Calls
    without a stack, as a profile's, are told apart by their `shape`.
    """

    op: str
    purpose: str | None
    lines: tuple[SourceLine, ...]  # the user's, innermost first
    through: tuple[str, ...]  # the functions of libraries
    shape: tuple[int, int] | None  # the group's size, and the bits of the number of bytes
    frames: tuple[Frame, ...] = field(compare=False)
    example: Signature = field(compare=False)
    of_other_run: bool = False  # so that it is not taken for a site that has moved to its line


class CallPoint(NamedTuple):
    """Where a rank makes a call, or where it waits for one that it made earlier."""

    site: CallSite
    is_wait: bool


class Stretch(NamedTuple):
    """The code that a rank runs from one point to the next."""

    after: CallPoint
    before: CallPoint


class Sighting(NamedTuple):
    """Where a stack sample found a rank."""

    frames: tuple[Frame, ...]
    inside: Frame | None  # the library's function, where the user's line does not tell


def sighting(frames: tuple[Frame, ...], next_call: tuple[Frame, ...]) -> Sighting:
    """A sample, placed by the stack of the call that followed it.

    Under `trainer.train()`, the user's line is that of all samples and all calls. The function that
    the library's loop has called, such as `get_batch_samples`, then tells them apart.
    """
    for depth, (own, other) in enumerate(zip(frames[::-1], next_call[::-1], strict=False)):
        if own != other:
            rest = frames[: len(frames) - depth]
            is_in_a_loop = (own.file, own.function) == (other.file, other.function)
            if is_in_a_loop and all(frame.library for frame in rest):
                return Sighting(frames, rest[-2:][0])
            break
    return Sighting(frames, None)


def group_size(log: RankLog, signature: Signature) -> int:
    """How many members a call's group has; 0 if that is not known."""
    if signature.group not in log.groups:
        return 0
    return len(log.groups[signature.group].ranks)


def call_site(log: RankLog, signature: Signature) -> CallSite:
    """The site of a signature's calls."""
    frames = resolve_frames(log.frames(signature.stack))
    lines = tuple(map(SourceLine.of, user_frames(frames)))
    through = tuple(frame.function for frame in frames if frame.library)
    shape = None
    if not frames:
        shape = group_size(log, signature), (signature.nbytes or 0).bit_length()
    return CallSite(signature.op, signature.purpose, lines, through, shape, frames, signature)
