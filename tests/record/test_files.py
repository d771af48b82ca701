import linecache
import warnings

from colltrace.record.files import line_of, real_path, source_lines, syntax_tree


def written(folder, content):
    path = folder / "job.py"
    path.write_bytes(content)
    return str(path)


def test_parsing_does_not_warn_of_an_escape(tmp_path):
    file = written(tmp_path, b'if x:\n    find("\\d\\"")\n')
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert syntax_tree(file).body[0].end_lineno == 2
    assert caught == []


def test_a_file_that_does_not_parse_has_lines_and_no_tree(tmp_path):
    file = written(tmp_path, b"if x:\n    half(\n")
    assert (line_of(file, 2), line_of(file, 3), syntax_tree(file)) == ("    half(\n", "", None)


def test_a_file_is_read_in_the_encoding_that_it_declares(tmp_path):
    file = written(tmp_path, "# coding: latin-1\r\nname = 'é'\r\n".encode("latin-1"))
    assert line_of(file, 2) == "name = 'é'\n"


def test_a_file_that_cannot_be_read_has_no_lines(tmp_path):
    assert source_lines(written(tmp_path, b"\xff\xfe")) == ()
    assert source_lines(str(tmp_path / "missing.py")) == ()


def test_a_notebooks_cell_has_the_lines_that_were_left_for_it(monkeypatch):
    monkeypatch.setitem(linecache.cache, "<cell 3>", (8, None, ["train()\n"], "<cell 3>"))
    assert line_of("<cell 3>", 1) == "train()\n"


def test_a_real_path_follows_links_and_need_not_exist(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path)
    assert real_path(str(tmp_path / "link")) == str(tmp_path)
    assert real_path(str(tmp_path / "a/../missing")) == str(tmp_path / "missing")
