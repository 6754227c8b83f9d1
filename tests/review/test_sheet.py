import pytest

from helpers import run
from lastlayer.cache.label_store import LabelStore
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
    assert "The 28 labels" in capsys.readouterr().out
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
