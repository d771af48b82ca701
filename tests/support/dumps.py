"""Flight Recorder dumps of jobs that are made up call by call.

They are as ProcessGroupNCCL would write them. `as_gloo` and `as_hook` give the other forms.
"""

import json
import os
import pickle
from collections import Counter

START_NS = 1_700_000_000 * 10**9
MS = 10**6
TIMEOUT_MS = 600_000
DAY_MS = 86_400_000
_WRAPPER = {"name": "wrapper", "filename": "/env/site-packages/torch/c10d_logger.py", "line": 83}


class NcclJob:
    """Groups are named "0" (all ranks), "1", "2", ... in the order given."""

    def __init__(self, world, *groups, start_ns=START_NS):
        self.world, self.now_ns = world, start_ns
        self.groups = {str(n): list(ranks) for n, ranks in enumerate([range(world), *groups])}
        self.entries = [[] for _ in range(world)]
        self._counts = [Counter() for _ in range(world)]
        self._status = [{} for _ in range(world)]
        self._frames = {}

    def call(self, name="all_reduce", *, group="0", ranks=None, pending=(), **fields):
        """On all members, or on `ranks`. It completes, except on those in `pending` (or True)."""
        self.now_ns += 10 * MS
        for rank in self.groups[group] if ranks is None else ranks:
            self._counts[rank][group, "collective"] += 1
            self._add(rank, group, name, pending is not True and rank not in pending, **fields)

    def steps(self, count):
        for _ in range(count):
            for group in self.groups:
                self.call(group=group, line=10 + int(group))
            self.call("broadcast", shape=[2, 3], line=9)

    def message(self, rank, op, peer, *, group="0", done=True, **fields):
        self.now_ns += MS
        self._counts[rank][group, "p2p"] += 1
        self._add(rank, group, self._p2p_name(rank, op, peer, group), done, is_p2p=True, **fields)

    def batch(self, rank, parts, *, group="0", done=True, close="coalesced", counter=None):
        """`parts` are ("send", peer), ("recv", peer), or (a collective's name, a shape)."""
        is_p2p = parts[0][0] in ("send", "recv")
        self.now_ns += MS
        self._counts[rank][group, counter or ("p2p" if is_p2p else "collective")] += 1
        for op, detail in parts:
            name = self._p2p_name(rank, op, detail, group) if is_p2p else op
            self._add(rank, group, name, False, is_p2p=is_p2p, shape=[4] if is_p2p else detail)
        empty = {
            f"{side}_{what}": [] for side in ("input", "output") for what in ("sizes", "dtypes")
        }
        entry = self._add(rank, group, close, done, is_p2p=is_p2p, **empty)
        entry["is_p2p"] = False

    def dump(self, rank, *, ring=2000, only_active=False):
        entries = self.entries[rank][-ring:] if ring else []
        config = {
            name: {"name": name, "desc": self._description(name), "ranks": str(ranks)}
            for name, ranks in self.groups.items()
            if rank in ranks
        }
        return {
            "version": "2.9",
            "pg_config": config,
            "nccl_version": "2.27.3",
            "pg_status": self._status[rank],
            "entries": [e for e in entries if not (only_active and e["state"] == "completed")],
        }

    def write(
        self,
        folder,
        name="trace_{rank}",
        *,
        ranks=None,
        encode=None,
        after_ms=TIMEOUT_MS,
        **options,
    ):
        """Write files, dated `after_ms` after the last call. Takes the options of `dump`."""
        for rank in range(self.world) if ranks is None else ranks:
            path = folder / name.format(rank=rank, node=rank // 2, local=rank % 2)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes((encode or as_pickle)(self.dump(rank, **options)))
            os.utime(path, ns=(0, self.now_ns + after_ms * MS))
        return folder

    def _p2p_name(self, rank, op, peer, group):
        own, other = map(self.groups[group].index, (rank, peer))
        return f"{op} {own}{'->' if op == 'send' else '<-'}{other}"

    def _description(self, group):
        return "default_pg" if group == "0" else "undefined"

    def _add(self, rank, group, name, done, *, shape=(4,), dtype="Float", line=20, **fields):
        counts, is_p2p = self._counts[rank], fields.get("is_p2p", False)
        counts[group, "op"] += 1
        local_id = [key for key, ranks in self.groups.items() if rank in ranks].index(group)
        frame = {"name": "train", "filename": "/job/train.py", "line": line}
        entry = {
            "frames": [_WRAPPER, self._frames.setdefault(line, frame)],
            "record_id": len(self.entries[rank]),
            "pg_id": local_id,
            "process_group": (group, self._description(group)),
            "collective_seq_id": counts[group, "collective"],
            "p2p_seq_id": counts[group, "p2p"],
            "op_id": counts[group, "op"],
            "profiling_name": f"nccl:{name}",
            "time_created_ns": self.now_ns + rank,
            "input_sizes": [list(shape)],
            "input_dtypes": [dtype],
            "output_sizes": [list(shape)],
            "output_dtypes": [dtype],
            "state": "completed" if done else "scheduled",
            "time_discovered_started_ns": None,
            "time_discovered_completed_ns": self.now_ns + 5 * MS if done else None,
            "retired": done,
            "timeout_ms": TIMEOUT_MS,
            "is_p2p": is_p2p,
            **fields,
        }
        self.entries[rank].append(entry)
        never = {"last_started_collective": -1, "last_completed_collective": -1}
        status = self._status[rank].setdefault(str(local_id), never)
        status["last_enqueued_collective"] = counts[group, "p2p" if is_p2p else "collective"]
        if done:
            status["last_completed_collective"] = status["last_enqueued_collective"]
        return entry


def as_pickle(dump):
    return pickle.dumps(dump, 2)


def as_json(dump):
    """With no stacks, 0 for None, and the status as text."""
    entries = [
        {key: 0 if value is None else value for key, value in entry.items() if key != "frames"}
        for entry in dump["entries"]
    ]
    status = {k: {n: str(v) for n, v in row.items()} for k, row in dump["pg_status"].items()}
    rest = {key: value for key, value in dump.items() if key != "entries"}
    listed = {"entries": entries} if entries else {}
    return json.dumps(rest | listed | {"pg_status": status}, sort_keys=True, indent=1).encode()


def hung_job(world=4, absent=2):
    """All ranks but one wait in an all_reduce."""
    job = NcclJob(world)
    job.steps(3)
    job.call(ranks=[rank for rank in range(world) if rank != absent], pending=True)
    return job


def verdict(report):
    return [(finding.kind, list(finding.culprits)) for finding in report.alarms]


def as_gloo(dump):
    """As ProcessGroupGloo writes it."""
    entries = [
        entry
        | {"profiling_name": entry["profiling_name"].replace("nccl", "gloo")}
        | {"state": "scheduled", "time_discovered_completed_ns": None}
        for entry in dump["entries"]
    ]
    table = {"": {"name": "", "desc": "", "ranks": "[]"}}
    return as_pickle(dump | {"entries": entries, "pg_config": table})


def as_hook(dump, backend="nccl2", completes=True):
    """As FlightRecorderHook writes it, for a job without batches or messages in its status.

    A backend that never reports completion has every entry retired, yet scheduled.
    """
    entries = []
    for original in dump["entries"]:
        name = original["profiling_name"].replace("nccl", backend)
        entry = original | {"profiling_name": name, "op_id": original["op_id"] - 1}
        if ":recv" in name:
            entry |= {"input_sizes": [], "input_dtypes": []}
        if not completes:
            entry |= {"state": "scheduled", "retired": True, "time_discovered_completed_ns": None}
        entries.append(entry)
    status = {}
    for key, row in dump["pg_status"].items():
        status[key] = {field: max(number - 1, -1) for field, number in row.items()}
        if not completes:
            status[key]["last_completed_collective"] = -1
    top = {"version": "2.10", "comm_lib_version": "", "pg_config": dump["pg_config"]}
    return as_pickle(top | {"pg_status": status, "entries": entries})


def undecided(report):
    """Who waits for whom by a report's first note, where it has no alarm."""
    assert report.alarms == []
    return [list(side.ranks) for side in report.findings[0].sides]
