"""Judge a trace of ByteDance's StragglerAnalysis with the ordinary analyzer, and print the report.

    python benchmarks/public_stragglers.py trace-AR.parquet [--keep DIR]

Only the rows of communication are converted. Computation is what lies between them.
"""

import argparse
import json
import tempfile
from pathlib import Path

import pandas as pd

import colltrace

# The operation, and the column in which its members agree. The last two have no rows of their own.
COLLECTIVES = {
    "params-all-gather": ("all_gather", "stage"),
    "grads-reduce-scatter": ("reduce_scatter", "stage"),
    "embedding-grads-all-reduce": ("all_reduce", "dp_rank"),
    "optimizer-clip-main-grad": ("all_reduce", "job"),
    "last-stage-meeting": ("all_reduce", "stage"),
    "first-pipeline-meeting": ("all_reduce", "dp_rank"),
}
# The operation, and the way to the peer's stage.
MESSAGES = {
    "forward-send": ("send", 1),
    "forward-recv": ("recv", -1),
    "backward-send": ("send", -1),
    "backward-recv": ("recv", 1),
}


def read(path: Path) -> pd.DataFrame:
    """The steps are samples that each begin at 0, so they are numbered anew and laid end to end."""
    rows = pd.read_parquet(path)
    rows["step"] = rows.step.rank(method="dense").astype("int64") - 1
    start = (rows.start_ts.astype(float) - rows.start_ts.min()) * 1e9
    rows["start"] = start.round().astype("int64")
    rows["end"] = (start + rows.duration.astype(float) * 1e9).round().astype("int64")
    offsets = rows.groupby("step").end.max().cumsum().shift(fill_value=0)
    rows[["start", "end"]] = rows[["start", "end"]].add(rows.step.map(offsets), axis=0)
    rows = pd.concat([rows, unrecorded_meetings(rows)]).assign(job=0)
    return rows[rows.optype.isin([*COLLECTIVES, *MESSAGES])].sort_values("start", kind="stable")


def unrecorded_meetings(rows: pd.DataFrame) -> pd.DataFrame:
    """After the backward passes, the last stage's ranks idle and then go on at the same moment.

    So do the first pipeline's ranks after that. Neither span is work.
    """
    keys = ["rank", "dp_rank", "stage", "step"]
    start = rows[rows.optype.str.startswith("backward")].groupby(keys).end.max()
    end = rows[rows.optype == "layernorm-grads-all-reduce"].groupby(keys).start.min()
    spans = pd.DataFrame({"start": start, "end": end}).dropna().astype("int64").reset_index()
    last = spans[spans.stage == spans.stage.max()].assign(optype="last-stage-meeting")
    last["end"] = last.groupby("step").end.transform("min").clip(lower=last.start)
    # The first pipeline's last rank can come late, and has then not held the rest of its stage.
    spans.loc[last.index, "start"] = last.end
    first = spans[spans.dp_rank == 0].assign(optype="first-pipeline-meeting")
    return pd.concat([last, first])


def convert(rows: pd.DataFrame, folder: Path) -> None:
    """Only some ranks were traced. They keep their numbers."""
    ranks = rows.groupby(["dp_rank", "stage"])["rank"].first()
    peers = ranks.to_dict()
    with colltrace.TraceWriter(folder, int(ranks.max()) + 1) as writer:
        for dp_rank, members in ranks.groupby("dp_rank"):
            writer.add_group(f"pipeline-{dp_rank}", members.tolist())
        for optype, (_, column) in COLLECTIVES.items():
            for value, members in rows[rows.optype == optype].groupby(column)["rank"]:
                writer.add_group(f"{optype}-{value}", sorted(members.unique().tolist()))
        for row in rows.itertuples():
            if row.optype in MESSAGES:
                op, way = MESSAGES[row.optype]
                group, peer = f"pipeline-{row.dp_rank}", peers[row.dp_rank, row.stage + way]
            else:
                op, column = COLLECTIVES[row.optype]
                group, peer = f"{row.optype}-{getattr(row, column)}", None
            times = {"issued_ns": row.start, "done_ns": row.end, "step": row.step}
            stack = [("", 0, row.optype)]
            writer.add_call(row.rank, op, group=group, peer=peer, stack=stack, **times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("file", type=Path)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="write the converted trace here")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.keep or Path(scratch)
        convert(read(args.file), folder)
        print(json.dumps(colltrace.analyze(folder).to_dict()))


if __name__ == "__main__":
    main()
