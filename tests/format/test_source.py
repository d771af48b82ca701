import ast
import textwrap

import pytest

from colltrace.format.libraries import is_library_file
from colltrace.format.lines import from_line
from colltrace.format.records import Branch
from colltrace.format.source import PythonBranches, branches_of, native_branches


def lines_of(source):
    return textwrap.dedent(source).lstrip("\n").splitlines(keepends=True)


def test_a_python_line_is_in_every_arm_around_it():
    source = """
        a()
        if x:
            b()
        elif not y:
            for z in w:
                c()
        else:
            d()
        e()
        """
    around = PythonBranches(ast.parse("".join(lines_of(source)))).around
    assert around(1) == around(9) == ()
    assert around(3) == (Branch(2, 2, condition="x"),)
    assert around(6) == (Branch(4, 4, condition="not y"), Branch(2, 4, condition="not x"))
    assert around(8) == (Branch(4, 8, condition="y"), Branch(2, 4, condition="not x"))


def test_cases_handlers_and_early_exits_are_arms():
    source = """
        def f():
            match role:
                case "a":
                    a()
                case _:
                    b()
            try:
                c()
            except OSError:
                d()
            if rank != 0:
                e()
                return
            g()
        """
    around = PythonBranches(ast.parse("".join(lines_of(source)))).around
    assert [around(line) for line in (4, 6, 8, 10, 12, 14)] == [
        (Branch(2, 3),),
        (Branch(2, 5),),
        (),
        (Branch(9, 9, 0),),
        (Branch(11, 11, 13, "rank != 0"),),
        (Branch(11, 14, condition="not (rank != 0)"),),
    ]


def test_the_arms_of_c_are_told_by_their_indentation():
    source = """
        a();
        if (x) b();
        else c();
        if (y)
        {
            d();
            continue;
        }
        switch (z) {
        case 1:
            if (w) {
                e();
            } else {
                f();
            }
            break;
        default:
            g();
        }
        h();
        """
    found = [native_branches(lines_of(source), line) for line in (1, 2, 3, 6, 14, 18, 20)]
    assert found == [
        (),
        (Branch(2, 2),),
        (Branch(2, 3),),
        (Branch(4, 4, 7),),
        (Branch(11, 13), Branch(9, 10)),
        (Branch(9, 17),),
        (),
    ]


def test_a_branch_that_was_stored_as_numbers_is_read():
    stack = from_line(b'{"type":"stack","ref":1,"frames":[{"branch":[4,6,8]},{"branch":[4,4]},{}]}')
    assert list(map(branches_of, stack.frames)) == [(Branch(4, 6, 8),), (Branch(4, 4),), ()]


@pytest.mark.parametrize(
    ("path", "library"),
    [
        ("/env/lib/python3.11/site-packages/anything/a.py", True),
        ("/usr/lib/python3.12/threading.py", True),
        ("<frozen runpy>", True),
        ("/deps/torch/distributed/distributed_c10d.py", True),
        ("torch/_tensor.py", True),
        ("/work/transformers/src/transformers/trainer.py", True),
        ("/work/transformers/examples/run_clm.py", False),
        ("/work/torch/train.py", False),
    ],
)
def test_a_library_is_told_by_its_path(path, library):
    assert is_library_file(path) == library
