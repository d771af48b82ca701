"""Make the sample traces again: run each demo, and keep nothing that names this machine."""

import re
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from colltrace.format.lines import to_line
from colltrace.format.parquet import read_segment, write_segment
from colltrace.format.paths import SegmentPaths
from colltrace.format.records import End, Error, Frame, Process, Record, Stack
from colltrace.format.segment import last_process, parse_lines
from colltrace.live.demo import DEMOS, run_demo
from colltrace.trace.catalog import find_segments


def short_path(path: str) -> str:
    inside = re.search(r".*(?:-packages|/lib/python[\d.]+)/(.*)", path)
    return inside[1] if inside else path.rpartition("/")[2]


def scrubbed_frame(frame: Frame) -> Frame:
    return replace(frame, file=short_path(frame.file), module=short_path(frame.module))


def scrubbed(record: Record, name: str) -> Record:
    if isinstance(record, Process):
        names = {"name": f"{name}-r{record.rank}", "run": name, "job": name}
        return replace(record, **names, host="node0", clock="node0", settings={})
    if isinstance(record, Stack):
        return replace(record, frames=tuple(map(scrubbed_frame, record.frames)))
    if isinstance(record, End | Error):
        return replace(record, message=re.sub(r"/[\w./-]+/", "", record.message))
    return record


def copy_scrubbed(source: Path, target: Path) -> None:
    shutil.rmtree(target, ignore_errors=True)
    target.mkdir()
    for paths in find_segments(source):
        segment = read_segment(paths)
        lines = [to_line(scrubbed(record, target.name)) for record in parse_lines(segment.lines)[0]]
        process = last_process(lines)
        assert process is not None
        copy = SegmentPaths(target, process.name, paths.number)
        write_segment(replace(segment, lines=lines), process, copy, 0o644)


def main() -> None:
    for name in sys.argv[1:] or DEMOS:
        with tempfile.TemporaryDirectory() as scratch:
            look, _ = run_demo(name, Path(scratch))
            copy_scrubbed(Path(scratch), Path(__file__).parent / name)
        print(f"{name}: {[finding.summary for finding in look.report.alarms] or 'no fault'}")


if __name__ == "__main__":
    main()
