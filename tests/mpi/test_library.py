"""Finding the library, and doing without it."""

import pytest
from click.testing import CliRunner

from colltrace.cli import mpi_library
from colltrace.errors import ColltraceError
from colltrace.record import mpi
from colltrace.record.native.build import compile_library


def test_the_command_prints_only_the_path():
    assert CliRunner().invoke(mpi_library.command).output == f"{mpi.library_path()}\n"


def test_a_missing_library_names_the_missing_compiler(monkeypatch, tmp_path):
    monkeypatch.setattr(mpi, "__file__", str(tmp_path / "__init__.py"))
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.raises(ColltraceError, match="no C compiler"):
        mpi.library_path()


def test_a_path_that_cannot_be_preloaded(monkeypatch, tmp_path):
    monkeypatch.setattr(mpi_library, "library_path", lambda: tmp_path / "my env/library.so")
    assert "a space or a colon" in str(CliRunner().invoke(mpi_library.command).exception)


@pytest.mark.parametrize(
    ("compiler", "problem"), [("no-such-compiler", "no C compiler"), ("false", "compiler failed")]
)
def test_a_build_that_fails_only_says_why(monkeypatch, tmp_path, compiler, problem):
    monkeypatch.setenv("CC", compiler)
    assert problem in compile_library("mpi", tmp_path / "library.so", "1")
    assert not list(tmp_path.iterdir())
