"""A call's sizes as a flat list of numbers, beside a signature that many sizes share.

An all_to_all of float32[3,4] into float32[5,4], split unevenly over two ranks, has

    layout   SizeLayout(dims=(2,), out_dims=(2,), in_splits=2, out_splits=2)
    numbers  48, 3, 4,   80, 5, 4,   16, 32,   48, 32
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

from colltrace.format.records import Signature, SizeLayout

SIZE_FIELDS = ("nbytes", "shapes", "out_nbytes", "out_shapes", "in_splits", "out_splits")


class SizePlaces(NamedTuple):
    """Where each size lies among a call's numbers; None for one that the call does not have."""

    nbytes: int | None
    shapes: tuple[slice, ...] | None
    out_nbytes: int | None
    out_shapes: tuple[slice, ...] | None
    in_splits: slice | None
    out_splits: slice | None
    width: int  # how many numbers there are

    def pick(self, take: Callable[[Any], Any]) -> dict[str, Any]:
        """The size fields that the call has, from a function that gives what lies at a place."""
        fields = {}
        for name, place in zip(SIZE_FIELDS, self, strict=False):
            if isinstance(place, tuple):
                fields[name] = tuple(map(take, place))
            elif place is not None:
                fields[name] = take(place)
        return fields


@lru_cache(maxsize=1 << 10)
def places_of(layout: SizeLayout) -> SizePlaces:
    """The places of the sizes in a layout."""
    nbytes, shapes, end = _side_places(layout.dims, 0)
    out_nbytes, out_shapes, end = _side_places(layout.out_dims, end)
    in_splits, end = _split_places(layout.in_splits, end)
    out_splits, end = _split_places(layout.out_splits, end)
    return SizePlaces(nbytes, shapes, out_nbytes, out_shapes, in_splits, out_splits, end)


def _side_places(
    dims: tuple[int, ...] | None, start: int
) -> tuple[int | None, tuple[slice, ...] | None, int]:
    """The places of the bytes and of the shapes of a call's input or output, and where they end."""
    if dims is None:
        return None, None, start
    shapes, end = [], start + 1
    for count in dims:
        shapes.append(slice(end, end + count))
        end += count
    return start, tuple(shapes) or None, end


def _split_places(count: int, start: int) -> tuple[slice | None, int]:
    """The place of some splits, and where they end."""
    if not count:
        return None, start
    return slice(start, start + count), start + count


def flatten(fields: Mapping[str, Any]) -> tuple[tuple[Any, ...], list[int]]:
    """The fields of a SizeLayout, and the numbers, for the size fields of a signature."""
    numbers: list[int] = []
    dims = _flatten_side(fields.get("nbytes"), fields.get("shapes"), numbers)
    out_dims = _flatten_side(fields.get("out_nbytes"), fields.get("out_shapes"), numbers)
    in_splits, out_splits = fields.get("in_splits") or (), fields.get("out_splits") or ()
    numbers += in_splits
    numbers += out_splits
    return (dims, out_dims, len(in_splits), len(out_splits)), numbers


def _flatten_side(nbytes: int | None, shapes: Any, numbers: list[int]) -> tuple[int, ...] | None:
    """Add the numbers of a call's input or output, and give its part of the layout."""
    if nbytes is None:
        return None
    numbers.append(nbytes)
    if shapes is None:
        return ()
    numbers += chain.from_iterable(shapes)
    return tuple(map(len, shapes))


def split_sizes(signature: Signature) -> tuple[Signature, list[int]]:
    """The signature that this one shares with other sizes, and its own numbers."""
    layout_fields, numbers = flatten(vars(signature))
    layout = SizeLayout(*layout_fields)
    moved = places_of(layout).pick(lambda _: None)
    cleared: dict[str, Any] = dict.fromkeys(moved)
    return replace(signature, layout=layout, **cleared), numbers


def with_sizes(shared: Signature, numbers: Sequence[int]) -> Signature:
    """The whole signature of one call, from the shared one and the call's numbers."""
    assert shared.layout is not None
    sizes = places_of(shared.layout).pick(tuple(numbers).__getitem__)
    return replace(shared, layout=None, **sizes)
