"""Whole analysis of Flight Recorder dumps, beside torch's own analyzer, in CPU seconds.

python benchmarks/against_torchfrtrace.py [RANKS [CALLS]]
"""

import json
import statistics
import sys
import tempfile
from pathlib import Path

from commands import COLLTRACE, compile_package, cost_of
from table import Row, print_rows

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.dumps import NcclJob, as_pickle

ROUNDS = 3  # of colltrace, around one run of torchfrtrace
TORCHFRTRACE = Path(sys.executable).with_name("torchfrtrace")


def write_dumps(folder, ranks, calls, odd_rank):
    """One group; in the last call, which hangs, one rank passes another size."""
    job = NcclJob(1)
    for number in range(calls):
        job.call(
            shape=[1024 << number % 8], line=10 + number % 8, pending=number == calls - 1 or ()
        )
    dump = job.dump(0, ring=calls)
    dump["pg_config"]["0"]["ranks"] = str(list(range(ranks)))
    usual = as_pickle(dump)
    dump["entries"][-1] |= {"input_sizes": [[7]], "output_sizes": [[7]]}
    folder.mkdir()
    for rank in range(ranks):
        (folder / f"trace_{rank}").write_bytes(as_pickle(dump) if rank == odd_rank else usual)


def analyze(path, odd_rank):
    cost = cost_of(COLLTRACE, "analyze", "--json", path, status=1)
    culprits = json.loads(cost.output)["findings"][0]["culprits"]
    if culprits != [odd_rank]:
        raise RuntimeError(f"colltrace blames {culprits}, not rank {odd_rank}")
    return cost.cpu_s


def measure(ranks=1024, calls=2000):
    odd_rank = ranks // 2
    compile_package()
    with tempfile.TemporaryDirectory() as scratch:
        dumps, trace = Path(scratch, "dumps"), Path(scratch, "trace")
        write_dumps(dumps, ranks, calls, odd_rank)
        cost_of(COLLTRACE, "convert", dumps, trace)
        times = {dumps: [], trace: []}
        for number in range(ROUNDS):
            if number == ROUNDS // 2:
                peer = cost_of(TORCHFRTRACE, dumps, "--prefix", "trace_").cpu_s
            for path, seen in times.items():
                seen.append(analyze(path, odd_rank))
    return [
        Row(
            f"Whole `analyze`, {ranks:,} ranks x {calls:,} calls, from {form}",
            f"{own:.2f} CPU s, {peer / own:.1f}x less",
            f"`torchfrtrace`: {peer:.1f} CPU s",
            f"at least {factor}x less",
            peer >= factor * own,
        )
        for form, path, factor in (("Parquet", trace, 100), ("the same pickles", dumps, 8))
        if (own := statistics.median(times[path]))
    ]


if __name__ == "__main__":
    print_rows(measure(*map(int, sys.argv[1:])))
