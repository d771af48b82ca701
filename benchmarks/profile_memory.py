"""The memory that analyzing one large profile takes: python benchmarks/profile_memory.py [MIB]"""

import json
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from table import Row, print_rows

_OPERATORS_PER_CALL = 50  # each with a kernel; a transformer's layer under FSDP has a few hundred
_HEAD = {
    "schemaVersion": 1,
    "distributedInfo": {
        "rank": 0,
        "world_size": 2,
        "pg_config": [{"pg_name": "0", "pg_desc": "default_pg", "ranks": [0, 1]}],
    },
}


def _event(category, name, time_us, **args):
    fields = {"ph": "X", "cat": category, "name": name, "pid": 1, "tid": 1, "ts": time_us, "dur": 5}
    return json.dumps(fields | {"args": args}, indent=2)


def _call(number):
    link = {"External id": number}
    record = {"Collective name": "allreduce", "In msg nelems": 1024, "dtype": "Float"}
    record |= {"Process Group Name": "0", "Seq": number}
    return [
        _event("cpu_op", "record_param_comms", 1000 * number, **link, **record),
        _event("kernel", "ncclDevKernel_AllReduce_Sum_f32_RING_LL", 1000 * number + 10, **link),
    ]


def _write(path, size):
    """Write a profile of at least this size, and give its number of calls."""
    inputs = {"Input type": ["float", "float"], "Input Dims": [[512, 1024], [1024, 1024]]}
    operator = _event("cpu_op", "aten::mm", 0.5, **inputs)
    kernel = _event("kernel", "sm90_xmma_gemm_f32f32", 0.5, device=0, stream=7, grid=[8, 8, 1])
    work, calls = [operator, kernel] * _OPERATORS_PER_CALL, 0
    with open(path, "w") as file:
        file.write(json.dumps(_HEAD)[:-1] + ', "traceEvents": [' + operator)
        while file.tell() < size:
            calls += 1
            file.write(",\n".join(["", *work, *_call(calls)]))
        file.write("]}")
    return calls


def measure(mib=1024):
    with tempfile.TemporaryDirectory() as folder:
        calls = _write(Path(folder, "rank0.json"), mib << 20)
        # Through a process of its own, whose only child is the command.
        command = [sys.executable, __file__, "--analyze", folder]
        found, peak_mib, cpu_s = json.loads(subprocess.check_output(command))
    assert found == calls, f"{found} of {calls} calls were read"
    what = f"Analyzing a profile of {mib:,} MiB with {calls:,} calls"
    measured = f"{peak_mib:.0f} MiB, {cpu_s:.1f} s of CPU"
    return [Row(what, measured, "", "under 500 MiB", peak_mib < 500)]


def _analyze(folder):
    command = [sys.executable, "-m", "colltrace", "analyze", "--json", folder]
    report = json.loads(subprocess.check_output(command))
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(json.dumps([report["calls"], usage.ru_maxrss / 1024, usage.ru_utime + usage.ru_stime]))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--analyze"]:
        _analyze(sys.argv[2])
    else:
        print_rows(measure(*map(int, sys.argv[1:2])))
