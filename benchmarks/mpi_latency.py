"""What recording adds to an MPI call in C: alone, and against message size between two ranks.

With EARLIER_CHECKOUT set to an installed checkout of an earlier release, its library takes turns.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from recorded_ranks import EARLIER
from table import Row, print_rows

from colltrace.record.mpi import library_path

_TOOLS = Path(sys.executable).parent
_SIZES = (8, 1 << 10, 1 << 16, 1 << 20)
_DEPTHS = (("one frame", "1", 150), ("the default depth", "", 1000))  # with targets in ns
_LAUNCHES = 7
_DEARER = 1.2  # than the earlier release, at most
_LOOPBACK = {
    "HYDRA_IFACE": "lo",
    "HYDRA_LAUNCHER": "fork",
    "FI_PROVIDER": "shm,tcp",
    "FI_TCP_IFACE": "lo",
    "UCX_TLS": "self,sm",
    "UCX_NET_DEVICES": "lo",
}


def _latencies(library: Path, program: Path, ranks: int, depth: str, sizes: tuple[int, ...]):
    """The pattern, the size, and the nanoseconds of a call without and with recording."""
    with tempfile.TemporaryDirectory() as trace:
        env = os.environ | _LOOPBACK | {"COLLTRACE_DIR": trace, "COLLTRACE_STACK_DEPTH": depth}
        command = [_TOOLS / "mpiexec", "-n", str(ranks), "env", f"LD_PRELOAD={library}"]
        output = subprocess.check_output(
            [*command, program, *map(str, sizes)], env=env, text=True, timeout=120
        )
    for name, size, plain, recorded in map(str.split, output.splitlines()):
        yield name, int(size), float(plain), float(recorded)


def _added_ns(library: Path, program: Path, depth: str) -> float:
    """What a library adds to a small call on one rank."""
    ((_, _, plain, recorded),) = _latencies(library, program, 1, depth, _SIZES[:1])
    return recorded - plain


def _added_row(program: Path, label: str, depth: str, target_ns: int) -> Row:
    what, libraries = f"Time added to an MPI call in C, with {label}", [library_path()]
    if EARLIER:
        libraries.append(Path(EARLIER, "colltrace/record/mpi", library_path().name).absolute())
    turns = [[_added_ns(one, program, depth) for one in libraries] for _ in range(_LAUNCHES)]
    own, *earlier = map(median, zip(*turns, strict=True))
    if not earlier:
        return Row(what, f"{own:.0f} ns", "", f"at most {target_ns:,} ns", own <= target_ns)
    ratio, beside = own / earlier[0], f"the earlier release: {earlier[0]:.0f} ns"
    return Row(what, f"{own:.0f} ns, {ratio:.2f}x", beside, f"at most {_DEARER}x", ratio <= _DEARER)


def measure() -> list[Row]:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        program, source = Path(folder, "latency"), Path(__file__).with_suffix(".c")
        # Without optimization, so that the recursion really deepens the stack.
        subprocess.run([_TOOLS / "mpicc", "-O0", "-o", program, source, "-ldl"], check=True)
        rows += [_added_row(program, *setup) for setup in _DEPTHS]
        for name, size, plain, recorded in sorted(
            _latencies(library_path(), program, 2, "", _SIZES)
        ):
            what = f"MPI {name} of {size:,} bytes, 2 ranks, default depth"
            rows.append(Row(what, f"{recorded / 1e3:.2f} µs", f"{plain / 1e3:.2f} µs untraced"))
    return rows


if __name__ == "__main__":
    print_rows(measure())
