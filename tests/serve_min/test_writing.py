"""What a command may replace, and when."""

import errno
import hashlib
import json
import os
import subprocess
import sys

import pytest

from helpers import encoded, picture, run
from lastlayer.serve_min.model import Model
from lastlayer.serve_min.outputs import writing_file, writing_folder


def write(out, files, command="report", **options):
    with writing_folder(out, command, **options) as output:
        for name, text in files.items():
            (output.draft / name).write_text(text)
    return output.kept


def write_one(path, text, **options):
    with writing_file(path, "predict", **options) as draft:
        draft.write_text(text)


def visible(folder):
    return {path.name: path.read_text() for path in folder.glob("[!.]*")}


@pytest.fixture
def predict(colour_model, tmp_path):
    (photo := tmp_path / "a.jpg").write_bytes(encoded(picture("green", 77)))
    return lambda table: run("predict", colour_model, photo, "--csv", table)


def test_predict_replaces_its_own_table_and_no_other(predict, tmp_path, capsys):
    (labels := tmp_path / "labels.csv").write_text("path,label\n")
    assert predict(labels) == 1 and labels.read_text() == "path,label\n"
    assert "labels.csv is not on record" in capsys.readouterr().err
    table = tmp_path / "answers.csv"
    assert predict(table) == predict(table) == 0
    table.write_text(checked := table.read_text().replace("\n", ",true_label\n"))
    assert predict(table) == 1 and table.read_text() == checked
    assert "was changed after" in capsys.readouterr().err


def test_an_interrupted_predict_leaves_the_earlier_table(predict, tmp_path, monkeypatch):
    def interrupt(model, batch):
        raise KeyboardInterrupt

    table = tmp_path / "answers.csv"
    assert predict(table) == 0
    before = table.read_bytes(), sorted(tmp_path.iterdir())
    monkeypatch.setattr(Model, "run", interrupt)
    assert predict(table) == 130
    assert (table.read_bytes(), sorted(tmp_path.iterdir())) == before


def test_a_file_that_appears_during_the_work_is_kept(tmp_path):
    with pytest.raises(ValueError, match="not on record"), writing_file(tmp_path / "a", "x") as new:
        new.write_text("ours")
        (tmp_path / "a").write_text("mine")
    assert visible(tmp_path) == {"a": "mine"}


def test_an_empty_file_and_a_link_are_written_but_not_a_folder(tmp_path):
    (tmp_path / "empty").touch()
    (tmp_path / "link").symlink_to("empty")
    write_one(tmp_path / "link", "1")
    assert (tmp_path / "link").is_symlink() and (tmp_path / "empty").read_text() == "1"
    with pytest.raises(ValueError, match="is a folder"):
        write_one(tmp_path, "1")


def test_a_format_that_names_its_writer_needs_no_manifest(tmp_path):
    def recognise(path):
        return path.read_text().startswith("cache")

    for text in ("cache 1", "cache 2", "something else"):
        write_one(tmp_path / "a", text, recognise=recognise)
    with pytest.raises(ValueError, match="not on record"):
        write_one(tmp_path / "a", "cache 3", recognise=recognise)
    assert [path.name for path in tmp_path.iterdir()] == ["a"]


def test_only_the_commands_own_unedited_files_are_cleared(tmp_path):
    write(tmp_path, {"a": "1", "b": "1", "c": "1"})
    write(tmp_path, {"d": "1"}, "export")
    (tmp_path / "b").write_text("edited")
    write(tmp_path, {"c": "2"})
    write(tmp_path, {"e": "2"}, cumulative=True)
    with pytest.raises(ValueError, match="written by `lastlayer export`"):
        write(tmp_path, {"c": "3", "d": "3"})
    assert visible(tmp_path) == {"b": "edited", "c": "2", "d": "1", "e": "2"}


def test_an_edit_stays_until_our_version_of_the_file_changes(tmp_path):
    write(tmp_path, {"a": "1"})
    (tmp_path / "a").write_text("edited")
    assert write(tmp_path, {"a": "1"}, editable=lambda name: True) == ["a"]
    with pytest.raises(ValueError, match="was changed after"):
        write(tmp_path, {"a": "2"}, editable=lambda name: True)
    assert visible(tmp_path) == {"a": "edited"}


def test_a_stored_manifest_is_recognised_and_reaches_nothing_outside_its_folder(tmp_path):
    (out := tmp_path / "out").mkdir()
    entry = {"command": "report", "digests": [hashlib.sha256(b"1").hexdigest()]}
    (out / ".lastlayer.json").write_text(json.dumps({"files": {"a": entry, "../b": entry}}))
    for path in (out / "a", tmp_path / "b"):
        path.write_text("1")
    write(out, {"a": "2"})
    assert visible(out) == {"a": "2"} and (tmp_path / "b").exists()


@pytest.mark.parametrize("renames", [0, 1, 2])
def test_a_killed_run_leaves_nothing_that_stops_or_outlasts_the_next(tmp_path, renames):
    write(tmp_path, {"a": "1", "b": "1"})
    code = f"""
import os, pathlib
from lastlayer.serve_min.outputs import writing_folder
left, real = iter(range({renames}, -1, -1)), pathlib.Path.replace
pathlib.Path.replace = lambda *given: real(*given) if next(left) else os._exit(9)
with writing_folder(pathlib.Path("."), "report") as output:
    for name in "ab":
        (output.draft / name).write_text("2")
"""
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path).returncode == 9
    write(tmp_path, {"a": "3", "b": "3"})
    assert sorted(path.name for path in tmp_path.iterdir()) == [".lastlayer.json", "a", "b"]


@pytest.mark.parametrize("failure", [None, errno.ENOLCK, errno.ENOSYS])
def test_a_second_writer_is_turned_away_even_without_flock(tmp_path, monkeypatch, failure):
    def no_locks(descriptor, operation):
        raise OSError(failure, os.strerror(failure))

    if failure:
        monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", no_locks)
    with writing_folder(tmp_path, "report"), writing_file(tmp_path / "a", "predict") as draft:
        draft.write_text("first")
        for _ in range(2):  # a refusal must not free the lock
            with pytest.raises(OSError, match="another command"):
                write(tmp_path, {"c": "second"})
            with pytest.raises(OSError, match="another command"):
                write_one(tmp_path / "a", "second")
        write_one(tmp_path / "b", "beside it")
    write_one(tmp_path / "a", "third")
    assert visible(tmp_path) == {"a": "third", "b": "beside it"}
