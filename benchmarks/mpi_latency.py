"""What recording adds to an MPI call in C: alone, and against message size between two ranks."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from table import Row, print_rows

from colltrace.record.mpi import library_path

_TOOLS = Path(sys.executable).parent
_SIZES = (8, 1 << 10, 1 << 16, 1 << 20)
_DEPTHS = (("one frame", "1", 150), ("the default depth", "", 1000))  # with targets in ns
_LOOPBACK = {
    "HYDRA_IFACE": "lo",
    "HYDRA_LAUNCHER": "fork",
    "FI_PROVIDER": "shm,tcp",
    "FI_TCP_IFACE": "lo",
    "UCX_TLS": "self,sm",
    "UCX_NET_DEVICES": "lo",
}


def _latencies(program: Path, ranks: int, depth: str, sizes: tuple[int, ...]):
    """The pattern, the size, and the nanoseconds of a call without and with recording."""
    with tempfile.TemporaryDirectory() as trace:
        env = os.environ | _LOOPBACK | {"COLLTRACE_DIR": trace, "COLLTRACE_STACK_DEPTH": depth}
        command = [_TOOLS / "mpiexec", "-n", str(ranks), "env", f"LD_PRELOAD={library_path()}"]
        output = subprocess.check_output(
            [*command, program, *map(str, sizes)], env=env, text=True, timeout=120
        )
    for name, size, plain, recorded in map(str.split, output.splitlines()):
        yield name, int(size), float(plain), float(recorded)


def measure() -> list[Row]:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        program, source = Path(folder, "latency"), Path(__file__).with_suffix(".c")
        # Without optimization, so that the recursion really deepens the stack.
        subprocess.run([_TOOLS / "mpicc", "-O0", "-o", program, source, "-ldl"], check=True)
        for label, depth, target in _DEPTHS:
            ((_, _, plain, recorded),) = _latencies(program, 1, depth, _SIZES[:1])
            rows.append(
                Row(
                    f"Time added to an MPI call in C, with {label}",
                    f"{recorded - plain:.0f} ns",
                    f"{plain:.0f} ns untraced, on one rank",
                    f"at most {target:,} ns",
                    recorded - plain <= target,
                )
            )
        for name, size, plain, recorded in sorted(_latencies(program, 2, "", _SIZES)):
            what = f"MPI {name} of {size:,} bytes, 2 ranks, default depth"
            rows.append(Row(what, f"{recorded / 1e3:.2f} µs", f"{plain / 1e3:.2f} µs untraced"))
    return rows


if __name__ == "__main__":
    print_rows(measure())
