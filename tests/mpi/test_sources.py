"""What must hold of the library's C sources, and of what they copy from Python."""

import graphlib
import re
import subprocess

import pytest

from colltrace.format import journal, pieces
from colltrace.format.ops import ANY, OPERATIONS
from colltrace.format.ranks import MAX_RANKS
from colltrace.record import segments
from colltrace.record.native import python
from colltrace.record.native.build import macro_options, source_folders
from support.launch import DEADLINE_S
from support.mpi import build

SOURCES, SHARED = source_folders("mpi")


def output_of(*command, **options):
    return subprocess.check_output(command, text=True, timeout=DEADLINE_S, **options)


@pytest.mark.parametrize(
    ("library", "user", "used"), [("mpi", "wrappers", "lifetime"), ("nccl", "callers", "framework")]
)
def test_no_files_use_each_other_in_a_circle(tmp_path, library, user, used):
    """A file and its header count as one. It uses what it includes, and what it is linked to."""
    own, _ = source_folders(library)
    paths = [*own.iterdir(), *SHARED.iterdir()]
    uses = {path.stem: set() for path in paths}
    for path in paths:
        uses[path.stem].update(re.findall(r'#include "(\w+)\.h"', path.read_text()))
    options = [*macro_options("1"), f"-I{own}", f"-I{SHARED}"]
    output_of("cc", "-c", *options, *(path for path in paths if path.suffix == ".c"), cwd=tmp_path)
    table = output_of("nm", "-gPA", *(path.name for path in tmp_path.glob("*.o")), cwd=tmp_path)
    symbols = re.findall(r"^(\w+)\.o: (\w+) (\w)", table, re.MULTILINE)
    homes = {symbol: file for file, symbol, kind in symbols if kind != "U"}
    for file, symbol, _ in symbols:
        uses[file].add(homes.get(symbol, file))
    assert used in uses[user]  # which only the linker knows
    graphlib.TopologicalSorter({file: names - {file} for file, names in uses.items()}).prepare()


@pytest.fixture(scope="module")
def constants(tmp_path_factory):
    """The value that the compiler gives to each constant of layout.h."""
    code = re.sub(r"/\*.*?\*/|#define.*?\n", "", (SHARED / "layout.h").read_text(), flags=re.S)
    names = [*re.findall(r"\b[A-Z][A-Z_]+\b", code), "sizeof(Slot)", "sizeof(Header)"]
    names.append("CHECK_MODULUS")  # of slot.h
    prints = "".join(f'printf("{name} %ld\\n", (long){name});' for name in set(names))
    main = f'int main(void) {{ {prints} printf("%s", MAGIC); }}'
    program = tmp_path_factory.mktemp("constants") / "program"
    source = f'#include <stdio.h>\n#include "layout.h"\n{main}'
    output_of("cc", "-xc", "-", f"-I{SHARED}", "-o", program, input=source)
    *lines, magic = output_of(program).splitlines(keepends=True)
    return {name: int(value) for name, value in map(str.split, lines)} | {"MAGIC": magic.encode()}


def test_the_layout_is_that_of_the_format(constants):
    expected = {
        "MAGIC": journal.MAGIC,
        "FORMAT_VERSION": journal.VERSION,
        "TEXT_SIZE": journal.TEXT_SIZE,
        "CHECK_MODULUS": journal.CHECK_MODULUS,
        "sizeof(Slot)": journal.SLOT.size,
        "sizeof(Header)": journal.HEADER.size,
        "ANY": ANY,
        "MAX_RANKS": MAX_RANKS,
    }
    details = (journal.Done, journal.Pending, journal.Failure, journal.Release, journal.BufferFault)
    for enum in (journal.Kind, *details):
        expected |= enum.__members__
    expected |= {f"WAIT_{name}": value for name, value in journal.WaitFor.__members__.items()}
    assert constants == {name: expected[name] for name in constants}
    assert {"CALL", "REFUSED", "CANCELLED", "WAIT_ANY"} < constants.keys()


def test_every_operation_is_one_of_the_table():
    names = re.findall(r'\[[A-Z_]+\] = "(\w+)"', (SOURCES / "signatures.c").read_text())
    assert set(names) == set(OPERATIONS)


@pytest.mark.parametrize("name", ["FIRST_PYTHON_STACK", "IN_HANDLER"])
def test_python_and_the_library_share_out_the_refs_of_stacks_alike(name):
    (bit,) = re.findall(rf"{name} = 1 << (\d+)", (SHARED / "stacks.h").read_text())
    assert getattr(python, name) == 1 << int(bit)


def test_python_and_the_library_take_the_same_mounts_for_object_stores():
    source = (SHARED / "mounts.c").read_text()
    listed = set(re.findall(r'"(fuse\.[\w-]+)"', source))
    assert listed == set(segments._FUSE_WITH_REWRITING)


def test_the_pieces_on_an_object_store_stay_few_and_give_the_whole_segment(tmp_path):
    parts = [
        SHARED / f"{name}.c" for name in ["uploads", "files", "descriptors", "config", "warning"]
    ]
    uploader = build("cc", "uploader.c", "-D_GNU_SOURCE", "-pthread", f"-I{SHARED}", *parts)
    output_of(uploader, env={"COLLTRACE_DIR": str(tmp_path)})
    first = tmp_path / "journal/rank.0.journal"
    slots = journal.SLOT.iter_unpack(pieces.later_bytes(first, journal.SLOT_SIZE))
    assert [slot[1] for slot in slots] == [*range(1, 601), 0]
    assert len(list(pieces.pieces_folder(first).iterdir())) == 2 + 5 + 8  # 600 is 0x258
