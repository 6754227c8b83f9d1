"""`predict --sort`, `serve --keep`, and a log that is edited or cannot grow."""

import csv
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from helpers import ROOT, encoded, make_cache, picture, run
from lastlayer.serve_min import copies
from lastlayer.serve_min.answer_log import AnswerLog
from lastlayer.serve_min.answer_table import COLUMNS
from lastlayer.serve_min.finding import files_under
from lastlayer.serve_min.formats import MAX_BYTES
from lastlayer.serve_min.model import Model

GREEN, OTHER_GREEN = encoded(picture("green", 77)), encoded(picture("green", 3))
RED, BLUE = encoded(picture("red", 3)), encoded(picture("blue"))


def contents(folder):
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files_under(folder)}


def rows_of(table, **options):
    return list(csv.DictReader(table.read_text("utf-8-sig").splitlines(), **options))


@pytest.fixture
def add(colour_model):
    model = Model(colour_model)
    return lambda log, photo, name=None: log.add(photo, name, model.answer(photo))


def test_sort_copies_by_decision_and_class_and_replaces_nothing(colour_model, tmp_path):
    photos = {"a/1.jpg": GREEN, "b/1.jpg": OTHER_GREEN, "2.jpg": RED, "3.jpg": BLUE}
    for name, photo in photos.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(photo)
    out = tmp_path / "sorted"
    assert run("predict", colour_model, tmp_path, "--sort", out) == 0
    first = contents(out)
    places = {photo: name for name, photo in first.items()}
    assert (places[GREEN], places[BLUE]) == ("answer/green/1.jpg", "refuse/3.jpg")
    assert places[OTHER_GREEN].startswith("answer/green/1-")
    assert Path(places[RED]).match("answer/_b_red__b_-*/2.jpg")

    (tmp_path / "2.jpg").write_bytes(GREEN)  # in place, as a camera writes latest.jpg
    assert run("predict", colour_model, tmp_path, "--sort", out, "--csv", out / "a.csv") == 0
    assert len(rows_of(out / "a.csv")) == 4  # the copies are not answered again
    assert contents(out / "answer") | contents(out / "refuse") == {
        name.partition("/")[2]: photo for name, photo in first.items()
    } | {"green/2.jpg": GREEN}
    assert contents(tmp_path / "a") == {"1.jpg": GREEN}


def test_any_class_gets_a_folder_of_its_own(tmp_path):
    classes = ["cat", "Dog", "dog", "a/b", "a_b", "a\\b", "..", ".", "", "nul", "COM1.x", "end."]
    classes += ["/etc", "é" * 300, "é" * 301, "e\u0301", "é", "a\0b", "@eaDir", "猫"]
    folders = copies.class_folders(classes)
    assert (folders["cat"], folders["a_b"], folders["猫"]) == ("cat", "a_b", "猫")
    assert len({name.casefold() for name in folders.values()}) == len(classes)
    assert folders["nul"].startswith("_nul") and folders["COM1.x"].startswith("_COM1")
    for name in folders.values():
        copies.save_copy(GREEN, tmp_path / name / "1.jpg")
    assert set(contents(tmp_path)) == {f"{name}/1.jpg" for name in folders.values()}


def test_options_for_photos_are_refused_where_they_cannot_work(colour_model, tmp_path, capsys):
    stored, keep = ROOT / "tests/stored/model-2.onnx", ("--keep", tmp_path / "kept")
    assert run("predict", stored, tmp_path / "x.npy", "--sort", tmp_path) == 1
    assert run("serve", stored, "--log", tmp_path / "log.csv", *keep) == 1
    assert capsys.readouterr().err.count("takes features") == 2
    assert run("serve", colour_model, *keep) == 1
    assert "--keep needs --log" in capsys.readouterr().err and not any(tmp_path.iterdir())


def test_raw_files_are_counted(colour_model, tmp_path, capsys):
    for name in ("1.jpg", "1.CR2", "2.CR2"):
        (tmp_path / name).write_bytes(GREEN)
    assert run("predict", colour_model, tmp_path) == 0
    assert "passed over files not named like photos (2 .CR2)" in capsys.readouterr().err


def test_the_exported_predict_prints_a_name_that_its_output_cannot_encode(colour_model, tmp_path):
    (tmp_path / "写真.jpg").write_bytes(GREEN)
    call = [sys.executable, "-m", "serve_min", "predict", colour_model, tmp_path]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    assert b"\\u5199\\u771f.jpg: green" in subprocess.check_output(call, cwd=ROOT, env=environment)


def test_a_row_of_features_has_the_digest_that_a_cache_gives_it(tmp_path):
    stored, cache = ROOT / "tests/stored/model-2.onnx", make_cache(["ant", "bee"], each=2)
    np.save(tmp_path / "x.npy", np.asfortranarray(cache.features[:], float))
    table = tmp_path / "a.csv"
    assert run("predict", stored, tmp_path / "x.npy", "--csv", table) == 0
    np.save(tmp_path / "row.npy", cache.features[:1])
    upload = (tmp_path / "row.npy").read_bytes()
    AnswerLog(table, takes_photos=False).add(upload, None, Model(stored).answer(upload))
    assert [row["digest"] for row in rows_of(table)] == cache.rows["digest"][
        [0, 1, 2, 3, 0]
    ].tolist()


def test_uploads_are_kept_once_under_names_of_our_own(add, tmp_path):
    log = AnswerLog(tmp_path / "log.csv", kept := tmp_path / "kept")
    for photo, name in [(GREEN, None), (GREEN, None), (RED, "../../run.bat"), (BLUE, "é" * 400)]:
        add(log, photo, name)
    files = [Path(row["path"]) for row in rows_of(tmp_path / "log.csv")]
    assert [file.read_bytes() for file in files] == [GREEN, GREEN, RED, BLUE]
    assert set(files) == set(kept.iterdir()) and files[2].name.endswith("-run.jpeg")


def test_keeping_stops_at_its_bound_and_resumes_once_there_is_room(
    add, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(copies, "KEEP_BYTES", MAX_BYTES + 12_000)
    monkeypatch.setattr(copies, "_RECOUNT_SECONDS", 0)
    log = AnswerLog(table := tmp_path / "log.csv", kept := tmp_path / "kept")
    for photo in (GREEN, RED, BLUE):
        add(log, photo)
    add(AnswerLog(table, kept), BLUE)  # after a restart
    assert set(contents(kept).values()) == {GREEN, RED}
    assert capsys.readouterr().err.count("move some photos away") == 2
    kept.rename(tmp_path / "yesterday")
    add(log, BLUE)
    is_kept = [not row["path"].startswith("sha256:") for row in rows_of(table)]
    assert is_kept == [True, True, False, False, True]


def test_a_running_log_follows_columns_that_a_spreadsheet_has_changed(add, tmp_path):
    add(log := AnswerLog(table := tmp_path / "log.csv"), GREEN)
    (first,) = rows_of(table)
    edited = {"True label": "green"} | first
    table.write_text(f"{';'.join(edited)}\r\n{';'.join(edited.values())}", "utf-8-sig")
    add(log, GREEN)
    kept, added = rows_of(table, delimiter=";")
    assert kept == edited and added == edited | {"True label": "", "time": added["time"]}


def test_a_log_of_version_0_4_goes_on_in_its_own_columns(add, tmp_path, capsys):
    (table := tmp_path / "log.csv").write_text(",".join(COLUMNS[:-2]) + "\n")
    add(AnswerLog(table), GREEN)
    assert list(rows_of(table)[0]) == list(COLUMNS[:-2])
    assert "start a new log" in capsys.readouterr().err


def test_a_disk_that_fills_once_costs_only_that_row_and_photo(add, tmp_path, capsys):
    resource = pytest.importorskip("resource")
    add(log := AnswerLog(table := tmp_path / "log.csv", tmp_path / "kept"), GREEN)
    before, limits = table.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) + 50, limits[1]))
    try:
        add(log, RED)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert table.read_bytes() == before and list(contents(tmp_path / "kept").values()) == [GREEN]
    assert "cannot write" in capsys.readouterr().err
    add(log, BLUE)
    assert [row["decision"] for row in rows_of(table)] == ["answer", "refuse"]
