"""The numbers that the native build repeats."""

import re
from pathlib import Path

from colltrace.format import journal
from colltrace.record.torch import flags
from colltrace.record.torch.device import markers


def test_the_native_header_has_the_values_of_python():
    known = vars(journal) | vars(flags) | vars(markers)
    for members in (journal.Kind, journal.Done, journal.Release, markers.Point):
        known |= members.__members__
    known |= {f"TIME_{timing.name}": timing for timing in markers.Timing}
    header = Path(flags.__file__).with_name("csrc").joinpath("flags.h").read_text()
    header = header.replace("uint64_t{1}", "1")
    definitions = re.findall(r"\bk(\w+) = (\w+)(?: << (\d+))?", header)
    assert len(definitions) == header.count(" = ") > 30
    for name, value, shift in definitions:
        python_name = re.sub(r"\B(?=[A-Z])", "_", name).upper()
        assert int(value, 0) << int(shift or 0) == known[python_name], name
