"""Where a journal's segment is kept while it is written: in its file, or in memory."""

import errno
import os
from pathlib import Path
from time import monotonic_ns

from colltrace.format.journal import SLOT, SLOT_SIZE, Kind, event
from colltrace.format.pieces import piece_path, pieces_folder
from colltrace.record.descriptors import Descriptor, map_file
from colltrace.record.guard import ignoring
from colltrace.record.writer import write_at

# Here a write into allocated blocks cannot fail, so a mapping cannot raise SIGBUS.
_SAFE_TO_MAP = ("ext4", "xfs", "tmpfs", "overlay")
_LOCAL = (*_SAFE_TO_MAP, "btrfs", "zfs", "ext3", "ext2", "f2fs", "fuse.fuse-overlayfs", "fuseblk")
# Object stores are mounted through FUSE, many under no name. These are known not to be one.
_FUSE_WITH_REWRITING = (
    *("fuse.fuse-overlayfs", "fuse.ceph-fuse", "fuse.ceph", "fuse.glusterfs", "fuse.juicefs"),
    *("fuse.daos", "fuse.sshfs", "fuse.mergerfs", "fuse.quobyte"),
)
# What a file system answers when it cannot rename a file, or rewrite a part of one.
UNSUPPORTED = (errno.ENOSYS, errno.EOPNOTSUPP, errno.EPERM, errno.EINVAL, errno.EXDEV, errno.ESPIPE)
_MIN_WINDOW, _MAX_WINDOW = 1 << 14, 1 << 20
_RESERVE = 1 << 11  # zeros beyond the window, so that a full disk still takes a Cut and a CLOSE
_MERGED_AT_ONCE = 16  # pieces; each byte is uploaded once more for each power of this
_KIND_OFFSET = 29  # of a slot's kind, which is never 0


def is_object_store(file_system: str) -> bool:
    """Whether a type of file system may upload a whole file at each sync, or refuse rewriting."""
    is_fuse = file_system.partition(".")[0] == "fuse"
    return is_fuse and file_system not in _FUSE_WITH_REWRITING


def _closing_slots(last_words: bytes) -> bytes:
    """The slots that end a segment, which fit into its reserve."""
    return last_words[: _RESERVE - SLOT_SIZE] + event(Kind.CLOSE, monotonic_ns())


class FileSegment:
    """A segment that is written straight into its file, which grows ahead of the writer."""

    def __init__(self, path: Path, opening: bytes, limit: int, mode: int, file_system: str) -> None:
        self.limit = limit
        self.mapped = file_system in _SAFE_TO_MAP
        self._is_local = file_system in _LOCAL
        # Readers pass over names that start with a dot, so they never see half an opening.
        draft = path.with_name(f".{path.name}")
        # A draft is left over where a signal handler raised just as it was made.
        fd = os.open(draft, os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, mode)
        try:
            _allocate(fd, 0, len(opening) + _RESERVE)
            write_at(fd, opening, 0)
            os.rename(draft, path)
        except BaseException:
            os.close(fd)
            with ignoring(OSError):
                draft.unlink()
            raise
        self.descriptor = Descriptor(fd, lambda: os.open(path, os.O_RDWR))

    def make_window(self, start: int, size: int) -> int:
        """Allocate room for `size` bytes from `start` and some more, and return where it ends."""
        ahead = min(max(start, _MIN_WINDOW), _MAX_WINDOW)
        end = min(start + size + ahead, self.limit)
        _allocate(self.descriptor.fileno(), start, end + _RESERVE)
        return end

    def publish(self) -> None:
        """Let readers on other hosts see what is written."""
        if not self._is_local:
            with ignoring(OSError):  # closed meanwhile; a real fault also fails the next write
                os.fsync(self.descriptor.fileno())

    def close(self, position: int, last_words: bytes = b"") -> None:
        """End the segment at a position."""
        fd = self.descriptor.fileno()
        try:
            with ignoring(OSError):
                write_at(fd, _closing_slots(last_words), position)
                return
            # This needs no space, and tells a reader that the trace ends early, not the process.
            os.ftruncate(fd, position)
        finally:
            self.descriptor.close()


def _allocate(fd: int, start: int, end: int) -> None:
    """Give a file blocks of zeros for a range of its bytes."""
    try:
        os.posix_fallocate(fd, start, end - start)
    except OSError as error:
        if error.errno not in (errno.EOPNOTSUPP, errno.EINVAL):
            raise
        write_at(fd, bytes(end - start), start)


class MemorySegment:
    """A segment for an object store. It is written to memory, and uploaded piece by piece.

    format/pieces.py has the layout. Nothing but `publish` touches the store.
    """

    mapped = True

    def __init__(self, path: Path, opening: bytes, limit: int, mode: int) -> None:
        self.limit = limit
        self._path, self._mode = path, mode
        self.descriptor = Descriptor(os.memfd_create("colltrace"))
        os.ftruncate(self.descriptor.fileno(), limit + _RESERVE)
        self._memory = map_file(self.descriptor.fileno(), 0, limit + _RESERVE)
        self._memory[: len(opening)] = opening
        self._uploaded = 0
        self._pieces: list[tuple[int, int, int]] = []  # times merged, start, end

    def make_window(self, start: int, size: int) -> int:
        """The end of all the room there is; pages are taken only as they are written."""
        return self.limit

    def publish(self) -> None:
        """Upload what is new."""
        start, end = self._uploaded, self._written_end()
        if start == 0:
            pieces_folder(self._path).mkdir(self._mode | (self._mode & 0o444) >> 2, exist_ok=True)
            self._upload(self._path, 0, end)
        elif end > start:
            self._upload(piece_path(self._path, start, end), start, end)
            self._pieces.append((0, start, end))
        self._uploaded = end
        with ignoring(OSError):  # a store may forbid removal
            self._merge_pieces()

    def close(self, position: int, last_words: bytes = b"") -> None:
        """End the segment at a position. The end is uploaded at the next `publish`."""
        slots = _closing_slots(last_words)
        self._memory[position : position + len(slots)] = slots
        self.descriptor.close()

    def _written_end(self) -> int:
        """The end of the slots that are whole. Another thread may be writing the last one."""
        start = max(self._uploaded, SLOT_SIZE)  # past the header
        end = start
        while True:
            kinds = self._memory[end + _KIND_OFFSET : end + _MAX_WINDOW : SLOT_SIZE]
            written, empty, _ = kinds.partition(b"\0")
            end += len(written) * SLOT_SIZE
            if empty or not kinds:
                break
        if end > start and _is_torn(self._memory[end - SLOT_SIZE : end]):
            return end - SLOT_SIZE
        return end

    def _merge_pieces(self) -> None:
        """Replace the newest pieces by one when enough are alike, so that readers open few."""
        while len(self._pieces) >= _MERGED_AT_ONCE:
            group = self._pieces[-_MERGED_AT_ONCE:]
            (level, start, _), (last_level, _, end) = group[0], group[-1]
            if level != last_level:
                return
            self._upload(piece_path(self._path, start, end), start, end)
            self._pieces[-_MERGED_AT_ONCE:] = [(level + 1, start, end)]
            for _, *bounds in group:
                piece_path(self._path, *bounds).unlink()

    def _upload(self, path: Path, start: int, end: int) -> None:
        """Write a range of the segment as a new file."""
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, self._mode), "wb") as file:
            file.write(self._memory[start:end])


def _is_torn(slot: bytes) -> bool:
    """Whether a slot does not match its check."""
    time_ns, call, value, ref, detail, kind, _ = SLOT.unpack(slot)
    return slot != event(kind, time_ns, call, value, ref, detail)
