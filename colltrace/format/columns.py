"""The readable columns of the calls table, and what a signature puts in each."""

import json
from collections.abc import Mapping
from typing import Any

from colltrace.format.ranks import from_ranges
from colltrace.format.records import Frame, Group, Signature, Stack

# Names and types, beside `run`, `process`, `rank` and the columns of `CallColumns`.
SIGNATURE_COLUMNS: dict[str, type] = {
    "group": str,
    "op": str,
    "nbytes": int,
    "dtype": str,
    "shapes": str,
    "out_nbytes": int,
    "reduce_op": str,
    "root": int,
    "peer": int,
    "tag": int,
    "in_splits": str,
    "out_splits": str,
    "members": str,
    "is_async": bool,
    "thread": str,
    "owner": str,
    "api": str,
    "site": str,
}


def user_frames(frames: tuple[Frame, ...]) -> tuple[Frame, ...]:
    """The user's own frames; all of them where the whole program is an installed package."""
    own = tuple(frame for frame in frames if not frame.library)
    return own or frames


def location(frame: Frame) -> str:
    """Such as "train.py:32"; for a native frame without a line, its function or its offset."""
    if frame.file:
        return f"{frame.file.rpartition('/')[2]}:{frame.line}"
    return frame.function or f"{frame.module.rpartition('/')[2]}+{frame.offset:#x}"


def site_of(frames: tuple[Frame, ...]) -> str | None:
    """The location of the user's innermost frame."""
    if not frames:
        return None
    return location(user_frames(frames)[0])


def signature_row(
    signature: Signature, groups: Mapping[int, Group], stacks: Mapping[int, Stack]
) -> dict[str, Any]:
    """The values of `SIGNATURE_COLUMNS` for every call of one signature."""
    group, stack = groups.get(signature.group), stacks.get(signature.stack)
    derived = {
        "group": group.id if group else None,
        "shapes": _json(signature.shapes),
        "in_splits": _json(signature.in_splits),
        "out_splits": _json(signature.out_splits),
        "members": _json(signature.members and from_ranges(signature.members)),
        "is_async": signature.mode != "blocking",
        "thread": signature.thread or "main",
        "site": site_of(stack.frames) if stack else None,
    }
    if group and group.place is not None:  # only all ranks' logs together tell which ranks
        derived |= {"root": None, "peer": None}
    stored = vars(signature) | derived
    return {name: stored[name] for name in SIGNATURE_COLUMNS}


def _json(value: object) -> str | None:
    return None if value is None else json.dumps(value, separators=(",", ":"))
