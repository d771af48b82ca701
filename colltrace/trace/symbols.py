"""Turning native frames into files, lines and functions."""

from colltrace.format.records import Frame


def resolve_frames(frames: tuple[Frame, ...]) -> tuple[Frame, ...]:
    return frames
