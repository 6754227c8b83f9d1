"""From a folder to a model, and from its answers to the next version."""

import re
import shutil

import numpy as np
import pytest

from helpers import picture, run, write_photos
from lastlayer.cache import read_cache
from lastlayer.cache.label_store import Chosen, Kind, LabelStore, Record
from lastlayer.cli.folder_labelling import extracting
from lastlayer.review.pile import Pile
from lastlayer.study import open_study
from lastlayer.study.rows.split import Role
from piles import answer, in_force, read


def write_loose_photos(folder, count, seed=0):
    folder.mkdir()
    truth = {
        f"{n}.jpg": ["red", "green"][n % 2] for n in np.random.default_rng(seed).permutation(count)
    }
    for number, (name, colour) in enumerate(truth.items()):
        picture(colour, 1000 * seed + number).save(folder / name)
    return truth


@pytest.fixture
def answered(tiny, tmp_path, monkeypatch):
    """A study of class folders, its model's answers on other photos, and their true classes."""
    monkeypatch.chdir(tmp_path)
    write_photos(tmp_path / "photos", each=30)
    truth = write_loose_photos(tmp_path / "today", 40, seed=5)
    assert run("extract", "photos", "--out", "photos.h5", *tiny) == 0
    assert run("export", "photos.h5", "--out", "model") == 0
    assert run("predict", "model", "today", "--csv", "today.csv") == 0
    return read("today.csv"), truth


def add():
    return run("label", "photos.h5", "--add", "today.csv", "--export", "labels.csv")


def test_checked_answers_measure_and_train_the_next_version_in_full(answered, tmp_path, capsys):
    answers, truth = answered
    checks = answers["path"].str.removeprefix("today/").map(truth)
    answers.assign(true_label=[*checks[:30], *[""] * 10]).to_csv("today.csv", index=False)
    written = (tmp_path / "today.csv").read_bytes()
    assert add() == 0
    printed = capsys.readouterr().out
    right = (answers["label"] == checks)[:30].mean()
    assert re.search(rf"Last version\s+right\s+{right:.1%}", printed) and "Next version" in printed

    study = open_study("photos.toml")
    today = (study.cache.rows["source"] == "today").to_numpy()
    assert today.sum() == 40 and (study.data.train & study.data.calibration)[today].sum() == 30
    figures = Pile(tmp_path / "photos.toml").next_batch(0).status.figures
    assert sum(one.detail.endswith("n = 30") for one in figures if "later" in one.title) == 2
    assert add() == 0 and "Took 0 new labels" in capsys.readouterr().out
    assert len(read_cache(tmp_path / "photos.h5").rows) == 100
    assert (tmp_path / "today.csv").read_bytes() == written


def test_a_reviews_labels_come_along_and_may_name_a_new_class(answered, tmp_path, capsys):
    answers = answered[0]
    LabelStore(tmp_path / "today.labels.db").add(
        [Record(Kind.LABEL, answers["digest"][0], "pink", saw_answer=True)]
    )
    assert add() == 0
    study, name = open_study("photos.toml"), answers["path"][0].removeprefix("today/")
    assert in_force("photos.toml")[name] == "pink" and study.split.has(Role.PICKED).sum() == 1
    assert not [line for line in study.notices if "not in use" in line]

    answers.assign(true_label="gren").to_csv("today.csv", index=False)
    assert add() == 1 and "the nearest is 'green'" in capsys.readouterr().err


def test_answers_under_a_classs_former_name_count_for_it(answered, tmp_path, capsys):
    answers = answered[0]
    LabelStore(tmp_path / "photos.labels.db").add(
        [Record(Kind.RENAME, label="pink", former_label="red")]
    )
    answers.assign(true_label=answers["top_label"]).to_csv("today.csv", index=False)
    assert add() == 0 and open_study("photos.toml").split.classes == ["green", "pink"]
    right = (answers["decision"] != "refuse").mean()
    assert re.search(rf"Last version\s+right\s+{right:.1%}", capsys.readouterr().out)


def test_added_photos_that_were_replaced_or_deleted_are_not_asked_about(answered, tmp_path):
    assert add() == 0
    shutil.rmtree("today")
    write_loose_photos(tmp_path / "today", 20, seed=6)
    assert run("predict", "model", "today", "--csv", "today.csv") == 0 and add() == 0
    asked = [
        one
        for one in Pile(tmp_path / "photos.toml").next_batch(100).questions
        if one.chosen != Chosen.AGAIN
    ]
    assert {one.digest for one in asked} == set(read("today.csv")["digest"])
    assert len({one.path for one in asked}) == 20


def test_checks_are_taken_although_predict_wrote_over_their_answers(answered, tmp_path):
    first = answered[0].iloc[0]
    record = Record(Kind.LABEL, first["digest"], "red", Chosen.RANDOM, path=first["path"])
    LabelStore(tmp_path / "today.labels.db").add([record])
    write_loose_photos(tmp_path / "later", 3, seed=6)
    assert run("predict", "model", "later", "--csv", "today.csv") == 0 and add() == 0
    assert read("labels.csv").to_numpy().tolist() == [[first["path"], "red", "random"]]


def test_extract_first_ties_a_corrections_file_to_its_photos(answered, tmp_path, tiny):
    (tmp_path / "photos.fixes.csv").write_text("path,label\nred/0.jpg,green\n")
    (tmp_path / "photos/red/0.jpg").rename("photos/red/moved.jpg")
    picture("red", 777).save("photos/red/0.jpg")
    assert run("extract", "photos", "--out", "photos.h5", *tiny) == 0
    labels = in_force("photos.h5")
    assert (labels["red/moved.jpg"], labels["red/0.jpg"]) == ("green", "red")


def test_a_check_does_not_replace_a_label_that_measures(answered):
    assert run("predict", "model", "photos/red", "--csv", "today.csv") == 0
    read("today.csv").assign(true_label="green").to_csv("today.csv", index=False)
    assert add() == 0
    split = open_study("photos.toml").split
    assert np.bincount(split.labels).tolist() == [30, 30] and len(set(split.train_labels)) == 1


@pytest.fixture
def tiny_by_default(monkeypatch, tmp_path, checkpoint):
    from lastlayer.extract import run as extraction

    def open_tiny(model, _, open_backbone=extraction.open_backbone, **options):
        return open_backbone("test_resnet", checkpoint, **options | {"view": {"size": 32}})

    monkeypatch.setattr(extraction, "open_backbone", open_tiny)
    monkeypatch.chdir(tmp_path)


def test_labelling_a_folder_starts_before_all_its_photos_are_extracted(tiny_by_default, tmp_path):
    truth = write_loose_photos(tmp_path / "pile", 150)
    with extracting(tmp_path / "pile", in_background=True) as extraction:
        assert extraction.left > 0
        (study := tmp_path / "pile.toml").write_text('cache = "pile.h5"')
        pile, asked = Pile(study, photos_to_come=lambda: extraction.left), []
        while (batch := answer(pile, 24, truth.get)) or len(in_force(study)) < 150:
            asked += batch
    assert in_force(study) == truth
    assert len({one.digest for one in asked if one.chosen != Chosen.AGAIN}) == 150


def test_a_folder_starts_a_cache_and_a_study_and_never_takes_another_folders(
    tiny_by_default, tmp_path, capsys
):
    write_loose_photos(tmp_path / "pile", 6)
    assert run("label", "pile/", "--csv", "next.csv") == 0
    assert len(read("next.csv")) == 6 and open_study("pile.toml").settings.confidence.max_error
    before = (tmp_path / "pile.h5").read_bytes()
    (tmp_path / "other").mkdir()
    write_loose_photos(tmp_path / "other" / "pile", 3, seed=1)
    assert run("label", "other/pile", "--csv", "next.csv") == 1
    assert "of other photos" in capsys.readouterr().err
    assert (tmp_path / "pile.h5").read_bytes() == before


def test_a_pile_with_labels_is_not_told_that_it_has_none(tiny_by_default, tmp_path, capsys):
    write_loose_photos(tmp_path / "pile", 6)
    assert run("label", "pile", "--csv", "next.csv", "--count", 1) == 0
    read("next.csv").assign(label="red").to_csv("next.csv", index=False)
    for _ in range(2):
        assert run("label", "pile", "--csv", "next.csv", "--count", 1) == 0
    assert "No photo has a label" not in capsys.readouterr().out
