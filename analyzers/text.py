"""Counts and times in words."""

from collections.abc import Collection


def plural(count: int, noun: str, several: str = "") -> str:
    return f"{count:,} {noun if count == 1 else several or noun + 's'}"


def verb(ranks: Collection[int], one: str, several: str) -> str:
    return one if len(ranks) == 1 else several


def duration(ns: float) -> str:
    for unit, size in (("h", 3600e9), ("min", 60e9)):
        if ns >= 2 * size:
            return f"{ns / size:.3g} {unit}"
    for unit, size in (("s", 1e9), ("ms", 1e6), ("µs", 1e3)):
        if ns >= size * 0.9995:
            return f"{ns / size:.3g} {unit}"
    return f"{ns:.0f} ns"
