"""The COLLTRACE_* variables. A bad value gives one warning and the default."""

import math
import os
from dataclasses import dataclass
from pathlib import Path

from colltrace.record.warning import warn_once

_MIB = 1 << 20
_DEFAULT_CAP_MB = 256


@dataclass(frozen=True)
class Config:
    """Where a process records, how much, and for whom."""

    folder: Path
    cap_bytes: int = _DEFAULT_CAP_MB * _MIB
    file_mode: int = 0o600

    @property
    def folder_mode(self) -> int:
        """The permissions of a folder: who may read the files may enter it."""
        return self.file_mode | (self.file_mode & 0o444) >> 2

    @property
    def segment_bytes(self) -> int:
        """The size at which a segment is finished: small enough to drop or to seal at once."""
        return min(self.cap_bytes // 8, 16 * _MIB)

    @property
    def max_segments(self) -> int:
        """How many segments are kept. Sealed ones are small, but each costs a reader time."""
        return max(32, self.cap_bytes // (8 * _MIB))


def read_config() -> Config | None:
    """The settings in the environment, or None if recording is off."""
    folder = os.environ.get("COLLTRACE_DIR")
    if not folder:
        return None
    mode = 0o666 if is_on("COLLTRACE_SHARED") else 0o600
    return Config(Path(os.path.abspath(folder)), int(_cap_mb() * _MIB), mode)


def is_on(name: str, default: bool = False) -> bool:
    """Whether a variable that is a switch is on."""
    value = os.environ.get(name, "").strip().lower()
    if not value:
        return default
    return value not in ("0", "false", "no", "off")


def _cap_mb() -> float:
    """The MiB of disk that each rank may use."""
    value = os.environ.get("COLLTRACE_MAX_MB") or str(_DEFAULT_CAP_MB)
    try:
        cap = float(value)
    except ValueError:
        cap = math.nan
    if 1 <= cap < 1 << 40:
        return cap
    warn_once(f"COLLTRACE_MAX_MB is {value!r}, not a number from 1 up; using {_DEFAULT_CAP_MB}")
    return _DEFAULT_CAP_MB
