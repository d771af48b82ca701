"""A call's subject: the name by which the program knows its data, such as a metric's."""

from __future__ import annotations

import enum
import re
from collections.abc import Callable
from types import CodeType, FrameType

from colltrace.format.secrets import SECRET_NAME
from colltrace.record.data_flow import DataPath, Key, keys_at
from colltrace.record.stacks import frames_from
from colltrace.record.variables import Reader, Variable, key_reader, reader_of, stored_attribute

# A rank may go through these in an order of its own. They are looked for in a variable's name, in
# the source of what it loops over, and in its value.
_OWN_THINGS = re.compile(
    r"(?<![a-z])(shard|peer|neighbou?r|worker|host|node|partition|chunk|file|filename|path|url)s?"
    r"(?![a-z])|\.(tar|gz|zst|jsonl?|csv|txt|parquet|arrow|bin|npy|npz|pt|h5|jpg|png|wav)$",
    re.IGNORECASE,
)
_OWN_VARIABLES = re.compile(r"rank|batch|sample|step|epoch|src|dst|device", re.IGNORECASE)
# Most numbers count steps or samples, and most printed strings are remarks. These are names.
_NUMBERED_THINGS = re.compile(r"task|metric|head|layer", re.IGNORECASE)
_REPORTED_THINGS = re.compile(r"task|metric|head|layer|name|key", re.IGNORECASE)
_VALUES_OF_DICT = re.compile(r"([\w.]+)\.values\(\)")
_COUNTING = ("range(", "enumerate(")
_MAX_VARIABLES = 2  # such as a task and a parameter's name; each costs a reading in every call
_MAX_FRAMES = 24  # that the data is followed through
_MAX_SUBJECTS = 256  # at one site; more are not names, and each takes a signature
_MAX_VALUE_LENGTH = 200
_INNER_CODE = ("<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>")


def subject_variables(
    frame: FrameType | None, is_plumbing: Callable[[CodeType], bool]
) -> list[Variable]:
    """The variables that name the data of the call that a frame makes, innermost first."""
    variables: list[Variable] = []
    flow, followed = DataPath(), 0
    in_comprehension: set[str] = set()
    for depth, outer in enumerate(frames_from(frame)):
        code = outer.f_code
        if is_plumbing(code):
            continue
        keys, onward = keys_at(code.co_filename, code, outer.f_lineno or 0, flow)
        for key in keys:
            read = _reader_of_name(outer, key)
            if read is None or key.name in in_comprehension:
                continue
            if _is_a_name(key, read(outer)):
                variables.append(Variable(depth, code, key.name, read))
        if code.co_name in _INNER_CODE:  # its caller is at the same line
            in_comprehension.update(code.co_varnames + code.co_freevars)
            continue
        flow, followed, in_comprehension = onward, followed + 1, set()
        if flow.has_ended or followed == _MAX_FRAMES:
            break
    return variables[:_MAX_VARIABLES]


def _reader_of_name(frame: FrameType, key: Key) -> Reader | None:
    """The reader of a key's variable. An object is known by its key in a dict, or by its `name`."""
    read = reader_of(frame.f_code, key.name)
    if read is None or type(read(frame)) is str:
        return read
    if loop := _VALUES_OF_DICT.fullmatch(key.origin):
        return key_reader(frame.f_code, loop[1], read)
    if type(stored_attribute(read(frame), "name")) is str:
        return lambda frame: stored_attribute(read(frame), "name")
    return read


def _is_a_name(key: Key, value: object) -> bool:
    """Whether a key, by its first value, names something that all ranks should have in common."""
    if _OWN_VARIABLES.search(key.name):
        return False
    if _OWN_THINGS.search(f"{key.name} {key.origin}"):
        return False
    if _may_hold_a_secret(key.name):
        return False
    if key.only_reported and not _REPORTED_THINGS.search(key.name):
        return False
    if type(value) is int:
        return bool(_NUMBERED_THINGS.search(key.name)) and not key.origin.startswith(_COUNTING)
    return _text_of(value) is not None


def _may_hold_a_secret(name: str) -> bool:
    """Whether a variable's name suggests a credential. `key` and `metric_key` are a dict's."""
    if re.fullmatch(r"((metric|log|loss|task)_)?key", name):
        return False
    return re.search(SECRET_NAME, name, re.IGNORECASE) is not None


def _text_of(value: object) -> str | None:
    """A string, a number or an enum's member as text. None of the job's code is run for it."""
    if type(value) is str:
        return value[:_MAX_VALUE_LENGTH]
    if type(value) is int and value.bit_length() < 64:
        return str(value)
    if issubclass(type(value), enum.Enum):
        return _text_of(vars(value).get("_name_"))
    return None


class SubjectSignatures:
    """The signatures of one site, by the subject of each."""

    def __init__(self, variables: list[Variable], define: Callable[[str], int]) -> None:
        self._variables, self._define = variables, define
        self._refs: dict[tuple[str | None, ...], int] = {}

    def ref_for(self, frame: FrameType | None) -> int:
        """The ref of the signature of the call that a frame makes; 0 if it has no subject."""
        if len(self._refs) >= _MAX_SUBJECTS:
            return 0
        values, reached = [], 0
        for depth, code, _, read in self._variables:
            while frame and reached < depth:
                frame, reached = frame.f_back, reached + 1
            if frame is None or frame.f_code is not code:
                return 0
            values.append(_text_of(read(frame)))
        key = tuple(values)
        ref = self._refs.get(key)
        if ref is None:
            subject = _subject_of(key)
            ref = self._refs[key] = self._define(subject) if subject else 0
        return ref


def _subject_of(values: tuple[str | None, ...]) -> str:
    """The subject that some variables' values make, outermost first; "" if they make none."""
    parts: list[str] = []
    for value in values:
        if value is None or _OWN_THINGS.search(value):
            return ""
        if not any(value in part for part in parts):
            parts.insert(0, value)
    return "/".join(parts)
