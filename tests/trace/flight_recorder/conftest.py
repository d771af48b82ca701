import pytest

from colltrace.trace.importers.flight_recorder import importing
from colltrace.trace.importers.flight_recorder.parsing import parse


@pytest.fixture
def parsing_in_process(monkeypatch):
    """Spare tests whose dumps are sound the start of a sandbox for each folder."""

    def parse_all(files):
        for name, data, modified_ns in files:
            dump = parse(data)
            dump.name, dump.modified_ns = name, modified_ns
            yield name, dump

    monkeypatch.setattr(importing, "parse_all", parse_all)
