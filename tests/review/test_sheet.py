import numpy as np
import pytest

from helpers import clusters, run
from lastlayer.cache.label_store import Chosen, Kind, LabelStore, Record
from lastlayer.review.pile import Pile
from lastlayer.study import open_study
from lastlayer.study.rows.split import Role
from piles import FEATURES, NAMES, NUMBERS, PATHS, TRUTH, answer, in_force, read, write_pile


@pytest.fixture
def study(tmp_path):
    return write_pile(tmp_path)


def next_sheet(study, count=30):
    assert run("label", study, "--csv", study.with_name("next.csv"), "--count", count) == 0
    return read(study.with_name("next.csv"))


def save(study, sheet, **options):
    sheet.to_csv(study.with_name("next.csv"), index=False, **options)


def filled(sheet):
    return sheet.assign(label=sheet["path"].map(TRUTH))


def test_a_bare_cache_is_labelled_blind_through_a_sheet(study, capsys):
    study.unlink()
    first = next_sheet(study.with_suffix(".h5"))
    assert f"Started the study {study}" in capsys.readouterr().out
    assert list(first) == ["path", "label", "suggested", "chosen"] and next_sheet(study).equals(
        first
    )

    first["label"] = [*first["path"][:-2].map(TRUTH), "", ""]
    save(study, first.assign(note="mine").drop(columns="chosen"), sep=";", encoding="utf-8-sig")
    second = next_sheet(study)
    assert "Took 28 labels" in capsys.readouterr().out
    assert set(second["label"]) == set(second["suggested"]) == {""}
    assert "mine" in study.with_name("next-1.csv").read_text("utf-8")
    assert in_force(study) == {path: TRUTH[path] for path in first["path"][:-2]}
    assert open_study(study).data.calibration.sum() >= (first["chosen"][:-2] == "random").sum()


def test_a_sheet_filled_in_under_true_label_keeps_the_earlier_labels(study):
    save(study, filled(next_sheet(study, 120)))
    sheet = next_sheet(study)
    earlier = in_force(study)
    save(study, sheet.assign(true_label=sheet["path"].map(TRUTH)))
    next_sheet(study)
    assert len(earlier) == 120
    assert in_force(study) == earlier | {path: TRUTH[path] for path in sheet["path"]}


def test_skips_and_none_of_these_are_no_classes(study):
    sheet, words = (
        filled(next_sheet(study)),
        ["?", "-", "#N/A", "Skip", "none of these", "(None of these)"],
    )
    rows = sheet.index[sheet["chosen"] == "random"][: len(words)]
    sheet.loc[rows, "label"] = words
    save(study, sheet)
    next_sheet(study)
    split = open_study(study).split
    assert set(split.classes) == set(NAMES)
    roles = split.roles[[PATHS.index(path) for path in sheet["path"][rows]]]
    assert roles.tolist() == [Role.UNLABELLED] * 4 + [Role.OUTSIDE] * 2


def test_a_class_that_a_spreadsheet_turned_into_a_number_stays_itself(study):
    answer(Pile(study), 24, lambda path: "01")
    save(study, next_sheet(study).assign(label="1"))
    next_sheet(study)
    assert open_study(study).split.classes == ["01"]


def test_labels_reach_their_photos_although_the_names_were_swapped_meanwhile(study):
    sheet = filled(next_sheet(study))
    write_pile(study.parent, FEATURES, PATHS[::-1])
    save(study, sheet)
    next_sheet(study)
    new_name = dict(zip(PATHS, PATHS[::-1], strict=True))
    assert in_force(study) == {new_name[path]: TRUTH[path] for path in sheet["path"]}


def test_an_old_sheet_that_is_put_back_changes_nothing(study):
    save(study, old := filled(next_sheet(study)))
    save(study, filled(next_sheet(study)))
    next_sheet(study)
    before = LabelStore.beside(study).read()
    save(study, old)
    next_sheet(study)
    assert LabelStore.beside(study).read() == before


def test_a_sheet_never_replaces_what_it_cannot_keep(tmp_path, capsys):
    study = write_pile(tmp_path, labels=[*NAMES[NUMBERS[:-40]], *[""] * 40])
    sheet = filled(next_sheet(study))
    save(study, sheet.assign(label=[*sheet["label"][:-1], "gren"]))
    (fixes := study.with_suffix(".fixes.csv")).write_text("path,label\n")
    (other := study.with_name("mine.csv")).write_text(f"path,label\n{PATHS[0]},red\n", "utf-8")
    causes = {
        "next.csv": "line 31: unknown class 'gren'",
        fixes.name: "corrections",
        other.name: "record",
    }
    for name, cause in causes.items():
        before = study.with_name(name).read_bytes()
        assert run("label", study, "--csv", study.with_name(name)) == 1
        assert cause in capsys.readouterr().err and study.with_name(name).read_bytes() == before
    assert not LabelStore.beside(study).read()


def test_a_sheet_has_no_rows_when_nothing_is_left_to_ask(study, capsys):
    for _ in range(5):
        save(study, filled(sheet := next_sheet(study, 1000)))
    assert sheet.empty and "Nothing is left to ask" in capsys.readouterr().out


def test_exported_labels_make_the_same_study_elsewhere(study, tmp_path):
    answer(Pile(study), 60)
    (fixes := study.with_suffix(".fixes.csv")).write_text(
        f"path,label\n{PATHS[0]},\n{PATHS[1]},red", "utf-8"
    )
    (elsewhere := tmp_path / "elsewhere").mkdir()
    copy, added = write_pile(elsewhere), write_pile(elsewhere, name="added")
    assert run("label", study, "--export", elsewhere / fixes.name) == 0
    assert list(read(elsewhere / fixes.name)) == ["path", "label", "chosen"]
    for _ in range(2):
        assert (
            run("label", added, "--add", elsewhere / fixes.name, "--export", tmp_path / "a.csv")
            == 0
        )
    assert len(LabelStore.beside(added).read()) == len(read(elsewhere / fixes.name))
    original = open_study(study).split
    for other in (open_study(copy).split, open_study(added).split):
        for name in ("roles", "labels", "train_labels", "dropped"):
            assert (getattr(other, name) == getattr(original, name)).all()


def export(study, name="all.csv"):
    assert run("label", study, "--export", study.with_name(name)) == 0
    return study.with_name(name)


def add(study, file):
    assert run("label", study, "--add", file, "--export", study.with_name("scratch.csv")) == 0


def test_an_export_keeps_the_labels_that_measure_behind_drops_and_corrections(study):
    pile = Pile(study)
    first, second = [one for one in answer(pile, 60) if one.chosen == Chosen.RANDOM][:2]
    other = next(name for name in NAMES.tolist() if name != TRUTH[second.path])
    pile.store.add([Record(Kind.DROP, first.digest), Record(Kind.LABEL, second.digest, other)])
    add(added := write_pile(study.parent, name="added"), file := export(study))
    (named := write_pile(study.parent, name="named")).write_text(
        f'cache = "named.h5"\ncorrections = "{file.name}"'
    )
    original = open_study(study).split
    for split in (open_study(added).split, open_study(named).split):
        assert (split.labels == original.labels).all()
        assert (split.train_labels == original.train_labels).all()
    assert (original.labels != original.train_labels).sum() == 2


def test_an_edited_export_only_teaches_and_finds_its_photos_under_other_names(study):
    answer(Pile(study), 60)
    scored, lines = open_study(study).split.labels, read(file := export(study))
    write_pile(study.parent, FEATURES, PATHS[::-1])
    stored = len(LabelStore.beside(study).read())
    lines.assign(label=[lines["label"].iat[-1], *lines["label"][1:]]).to_csv(file, index=False)
    add(study, file)
    split = open_study(study).split
    assert len(LabelStore.beside(study).read()) == stored + 1
    assert np.flatnonzero(split.train_labels != scored).tolist() == [PATHS.index(lines["path"][0])]
    assert (split.labels == scored)[split.has(Role.TRAIN)].all()


def test_a_class_that_was_renamed_while_the_sheet_was_out_stays_one_class(study):
    answer(pile := Pile(study), 24)
    save(study, filled(next_sheet(study)))
    pile.store.add([Record(Kind.RENAME, label="pink", former_label="red")])
    next_sheet(study)
    assert set(open_study(study).split.classes) == {"pink", *NAMES[1:]}


def test_a_sheet_is_not_taken_by_another_study(study, capsys):
    save(study, filled(next_sheet(study)))
    other, sheet = write_pile(study.parent, name="other"), study.with_name("next.csv")
    assert run("label", other, "--csv", sheet) == 1
    assert "holds labels for pile.labels.db" in capsys.readouterr().err
    assert (read(sheet)["label"] != "").all()


def test_labels_in_the_wrong_column_are_not_thrown_away(study):
    save(study, next_sheet(study).assign(suggested="red"))
    next_sheet(study)
    assert set(read(study.with_name("next-1.csv"))["suggested"]) == {"red"}


def test_a_look_counts_once_however_its_sheet_comes_back(tmp_path):
    x, y = clusters(each=60, noise=0.5)
    study = write_pile(tmp_path, x, None, np.where(np.arange(240) % 25, y, (y + 1) % 4).astype(str))

    def looked_at(sheet):
        return sheet.assign(label=y[sheet["path"].str[4:].astype(int)])

    def overturned():
        return int((open_study(study).split.labels == y)[::25].sum())

    save(study, second_looks := looked_at(next_sheet(study)))
    third_looks = looked_at(next_sheet(study))
    save(study, second_looks)
    next_sheet(study)
    assert overturned() == 0
    third_looks.to_csv(tmp_path / "returned.csv", index=False)
    add(study, tmp_path / "returned.csv")
    assert overturned() == 10


def test_one_photo_and_one_label_are_singular(tmp_path, capsys):
    study, sheet = write_pile(tmp_path), tmp_path / "next.csv"
    assert run("label", study, "--csv", sheet, "--count", 1) == 0
    read(sheet).assign(label="red").to_csv(sheet, index=False)
    assert run("label", study, "--csv", sheet, "--export", tmp_path / "labels.csv") == 0
    said = capsys.readouterr().out
    assert all(words in said for words in ("Wrote 1 photo ", "Took 1 label ", "Wrote 1 label "))
