"""The little that colltrace reads of a program's file: its build id and its functions' extents."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np
from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

_SYMBOL = np.dtype(
    [("name", "<u4"), ("info", "u1"), ("rest", "V3"), ("start", "<u8"), ("size", "<u8")]
)
_FUNCTION = 2  # in the low four bits of a symbol's `info`
_MAX_TABLE_BYTES = 1 << 28


class Elf:
    """An open program or shared library. Every method raises ValueError for a damaged one."""

    def __init__(self, file: BinaryIO) -> None:
        self.file = file
        with _as_value_error():
            self._elf: Any = ELFFile(file)
        if self._elf.elfclass != 64 or not self._elf.little_endian:
            raise ValueError("not a 64-bit, little-endian program")

    def build_id(self) -> str:
        """The linker's id of the file, or its size and time of change where it has none."""
        with _as_value_error():
            for section in self._elf.iter_sections("SHT_NOTE"):
                for note in section.iter_notes():
                    if (note.n_name, note.n_type) == ("GNU", "NT_GNU_BUILD_ID"):
                        return str(note.n_desc)
        status = os.fstat(self.file.fileno())
        return f"{status.st_size}@{status.st_mtime_ns // 10**9}"

    def function_at(self, address: int) -> str:
        """The function that holds an address, or "": a stripped file lacks the nearest names."""
        with _as_value_error():
            for kind in ("SHT_DYNSYM", "SHT_SYMTAB"):
                for table in self._elf.iter_sections(kind):
                    if name := _function_in(table, address):
                        return name
        return ""


def _function_in(table: Any, address: int) -> str:
    """The function in one symbol table that holds an address, or "".

    numpy does the search, since pyelftools takes seconds over a large program's symbols.
    """
    if table.data_size > _MAX_TABLE_BYTES:
        return ""
    symbols = np.frombuffer(table.data(), _SYMBOL)
    holds_address = np.uint64(address) - symbols["start"] < symbols["size"]
    is_function = symbols["info"] & 0xF == _FUNCTION
    for number in np.flatnonzero(holds_address & is_function).tolist():
        return str(table.get_symbol(number).name)
    return ""


@contextmanager
def _as_value_error() -> Iterator[None]:
    """Turn what pyelftools raises for a bad file into ValueError."""
    try:
        yield
    except (ELFError, OverflowError, AssertionError) as error:
        raise ValueError(f"not a readable program: {error}") from None
