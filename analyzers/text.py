"""Counts, times and sizes in words."""

from collections.abc import Sized


def plural(count: int, noun: str, several: str = "") -> str:
    """A count with its noun, such as "1,024 ranks"."""
    return f"{count:,} {noun if count == 1 else several or noun + 's'}"


def verb(subjects: Sized, one: str, several: str) -> str:
    """The form of a word that agrees with the number of its subjects."""
    return one if len(subjects) == 1 else several


def duration(ns: float) -> str:
    """A time to three figures, such as "22.6 ms"."""
    for unit, size in (("h", 3600e9), ("min", 60e9)):
        if ns >= 2 * size:
            return f"{ns / size:.3g} {unit}"
    for unit, size in (("s", 1e9), ("ms", 1e6), ("µs", 1e3)):
        if ns >= size * 0.9995:
            return f"{ns / size:.3g} {unit}"
    return f"{ns:.0f} ns"


def size(nbytes: float) -> str:
    """Such as "1.5 GiB"."""
    for unit, scale in (("TiB", 1 << 40), ("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if nbytes >= scale:
            return f"{nbytes / scale:,.1f} {unit}"
    return f"{nbytes:.0f} B"
