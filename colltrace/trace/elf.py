"""The little that colltrace reads of a program's file: its build id and its functions' extents."""

import os
import struct
from dataclasses import dataclass
from typing import BinaryIO, NamedTuple

import numpy as np

_MAGIC = b"\x7fELF\x02\x01"  # 64 bits, little-endian
_HEADER = struct.Struct("<40xQ12xH")  # where the section headers are, and how many
_SECTION = struct.Struct("<4xI16xQQI20x")
_NOTE = struct.Struct("<III4s")
_SYMBOL = np.dtype(
    [("name", "<u4"), ("info", "u1"), ("rest", "V3"), ("start", "<u8"), ("size", "<u8")]
)
_SYMBOLS, _NOTES, _DYNAMIC_SYMBOLS = 2, 7, 11
_GNU_BUILD_ID, _FUNCTION = 3, 2
_MAX_NOTE_BYTES, _MAX_TABLE_BYTES, _MAX_NAME_BYTES = 256, 1 << 28, 1024


class _Section(NamedTuple):
    kind: int
    offset: int
    size: int
    link: int


@dataclass
class Elf:
    """Raises ValueError for a file of another kind."""

    file: BinaryIO

    def __post_init__(self) -> None:
        header = self._read(0, _HEADER.size)
        if not header.startswith(_MAGIC):
            raise ValueError("not an ELF file")
        start, count = _HEADER.unpack(header)
        table = self._read(start, count * _SECTION.size)
        self._sections = [_Section(*fields) for fields in _SECTION.iter_unpack(table)]

    def build_id(self) -> str:
        """Its size and time of change stand in where the linker gave it none."""
        for section in self._sections:
            if section.kind == _NOTES and _NOTE.size < section.size < _MAX_NOTE_BYTES:
                note = self._read(section.offset, section.size)
                _, size, kind, owner = _NOTE.unpack_from(note)
                if (kind, owner) == (_GNU_BUILD_ID, b"GNU\0"):
                    return note[_NOTE.size :][:size].hex()
        status = os.fstat(self.file.fileno())
        return f"{status.st_size}@{status.st_mtime_ns // 10**9}"

    def function_at(self, address: int) -> str:
        """Only a function that holds the address: a stripped file lacks the nearest names."""
        for section in self._sections:
            if section.kind not in (_SYMBOLS, _DYNAMIC_SYMBOLS) or section.size > _MAX_TABLE_BYTES:
                continue
            symbols = np.frombuffer(self._read(section.offset, section.size), _SYMBOL)
            holds = np.uint64(address) - symbols["start"] < symbols["size"]
            for name in symbols["name"][holds & (symbols["info"] & 0xF == _FUNCTION)].tolist():
                start = self._sections[section.link % len(self._sections)].offset + name
                text = os.pread(self.file.fileno(), _MAX_NAME_BYTES, start % (1 << 62))
                return text.partition(b"\0")[0].decode(errors="replace")
        return ""

    def _read(self, offset: int, size: int) -> bytes:
        if offset + size > os.fstat(self.file.fileno()).st_size:
            raise ValueError("the file is cut short")
        return os.pread(self.file.fileno(), size, offset)
