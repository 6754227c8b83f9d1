"""A label is never lost, and stays with its photo."""

import shutil

import numpy as np
import pytest

from helpers import ROOT, clusters, run
from lastlayer.cache.label_store import Chosen, Kind, LabelStore, Record
from lastlayer.review.pile import Pile
from lastlayer.study import fit_study, measure_study, open_study
from lastlayer.study.rows.split import Role
from piles import FEATURES, PATHS, TRUTH, answer, digest_of, in_force, read, write_pile


@pytest.fixture
def pile(tmp_path):
    return Pile(write_pile(tmp_path))


def write_fixes(pile, *lines):
    file = pile.study_file.with_suffix(".fixes.csv")
    file.write_text("\n".join(["path,label", *lines]), "utf-8")
    return file


def test_saving_an_older_corrections_file_loses_no_later_label(pile):
    answer(pile, 180)
    old = write_fixes(pile, f"{PATHS[0]},red").read_bytes()
    answer(pile, 30)
    before = in_force(pile.study_file)
    pile.study_file.with_suffix(".fixes.csv").write_bytes(old)
    assert in_force(pile.study_file) == before and len(before) > 180


def test_the_later_word_counts_whether_it_is_the_files_or_the_stores(pile):
    digest = digest_of(pile, PATHS[0])
    pile.store.add([Record(Kind.LABEL, digest, "first", Chosen.RANDOM)])
    fixes = write_fixes(pile, f"{PATHS[0]},second")
    text = fixes.read_bytes()
    assert in_force(pile.study_file) == {PATHS[0]: "second"}
    pile.store.add([Record(Kind.LABEL, digest, "third", saw_answer=True)])
    assert in_force(pile.study_file) == {PATHS[0]: "third"} and fixes.read_bytes() == text
    write_fixes(pile, f"{PATHS[0]},fourth")
    assert in_force(pile.study_file) == {PATHS[0]: "fourth"}
    write_fixes(pile)
    assert in_force(pile.study_file) == {PATHS[0]: "third"}


@pytest.mark.parametrize("through", ["page", "file"])
def test_dropping_a_piles_mistakes_does_not_raise_its_accuracy(pile, through):
    answer(pile, 200)
    fitted = fit_study(pile.study())
    before = measure_study(fitted).headline["test_accuracy"]
    wrong = np.flatnonzero(fitted.split.has(Role.TEST) & ~fitted.held_out.correct)
    if through == "file":
        write_fixes(pile, *(f"{PATHS[row]}," for row in wrong))
    else:
        pile.store.add(Record(Kind.DROP, digest_of(pile, PATHS[row])) for row in wrong)
    study = open_study(pile.study_file)
    after = measure_study(fit_study(study)).headline["test_accuracy"]
    assert len(wrong) > 5 and not study.data.train[wrong].any()
    assert after.n == before.n and after.value <= before.value


@pytest.mark.parametrize("through", ["page", "file"])
def test_labels_follow_their_photos_and_not_their_names(pile, through):
    if through == "file":
        write_fixes(pile, *(f"{path},{TRUTH[path]}" for path in PATHS[::10]))
    else:
        answer(pile, 24)
    before, card = in_force(pile.study_file), clusters(each=60, seed=7)[0]
    moved = [f"archive/{path}" for path in PATHS]
    write_pile(pile.study_file.parent, np.vstack([card, FEATURES]), [*PATHS, *moved])
    assert in_force(pile.study_file) == {f"archive/{path}": label for path, label in before.items()}

    write_pile(pile.study_file.parent, card, PATHS)
    assert in_force(pile.study_file) == {}
    assert "lacks 24 of the labelled" in open_study(pile.study_file).notices[0]
    write_pile(pile.study_file.parent)
    assert in_force(pile.study_file) == before


def test_a_renamed_corrections_file_still_means_the_same_photos(pile):
    fixes = write_fixes(pile, *(f"{path},{TRUTH[path]}" for path in PATHS[::10]))
    before, study = in_force(pile.study_file), pile.study_file
    fixes.rename(study.with_name("checked.csv"))
    write_pile(study.parent, clusters(each=60, seed=7)[0], PATHS)
    renamed = study.with_name("renamed.toml")
    renamed.write_text(f'corrections = "checked.csv"\n{study.read_text()}')
    assert in_force(renamed) == {}
    write_pile(study.parent)
    assert in_force(renamed) == before


def test_a_line_drops_only_its_own_copy_of_a_file(tmp_path):
    study = write_pile(tmp_path, FEATURES[[0, 0, 1, 2]], PATHS[:4], ["a", "b", "a", "b"])
    study.with_suffix(".fixes.csv").write_text(f"path,label\n{PATHS[1]},", "utf-8")
    for _ in range(2):
        assert open_study(study).split.dropped.tolist() == [False, True, False, False]


def test_any_study_of_a_cache_has_its_labels_and_corrections(pile):
    answer(pile, 24)
    write_fixes(pile, f"{PATHS[0]},red", f"{PATHS[1]},")
    (other := pile.study_file.with_name("other.toml")).write_text('cache = "pile.h5"')
    for study in (other, other.with_name("pile.h5")):
        assert in_force(study) == in_force(pile.study_file) != {}
        assert open_study(study).split.dropped[1] and not open_study(study).notices


def test_another_cache_of_the_photos_is_told_of_their_labels_and_hides_the_dropped(pile):
    answer(pile, 24)
    pile.store.add([Record(Kind.DROP, digest_of(pile, PATHS[0]))])
    write_fixes(pile, f"{PATHS[1]},")
    other = write_pile(pile.study_file.parent, name="dino")
    study = open_study(other)
    assert np.flatnonzero(study.hidden).tolist() == [0, 1]
    settings = 'labels = "pile.labels.db"', 'corrections = "pile.fixes.csv"'
    assert all(one in notice for one, notice in zip(settings, study.notices, strict=True))
    other.write_text("\n".join(['cache = "dino.h5"', *settings]))
    assert in_force(other) == in_force(pile.study_file) and not open_study(other).notices


def test_a_resaved_copy_of_a_dropped_photo_is_hidden_too(tmp_path):
    copy = FEATURES[:1] + 0.2 * np.random.default_rng(0).normal(size=16)
    pile = Pile(write_pile(tmp_path, np.vstack([FEATURES, copy]), [*PATHS, "copy.jpg"]))
    pile.store.add([Record(Kind.DROP, digest_of(pile, PATHS[0]))])
    assert {one.path for one in pile.next_batch(1000).questions} == set(PATHS[1:])


def test_a_named_store_that_is_missing_stops_a_report_and_starts_with_label(pile, capsys):
    study = pile.study_file
    study.write_text('cache = "pile.h5"\nlabels = "team.db"')
    assert run("report", study, "--out", study.with_name("report")) == 1
    assert "team.db, which does not exist" in capsys.readouterr().err
    answer(Pile(study), 10)
    assert len(LabelStore(study.with_name("team.db")).read()) == len(in_force(study)) == 10


@pytest.mark.parametrize("files", ["labelled-0.4", "labels-1"])
def test_a_stored_study_opens_with_every_label_and_its_reason(tmp_path, files):
    shutil.copytree(ROOT / "tests/stored/labelled-0.4", tmp_path, dirs_exist_ok=True)
    lines = read(tmp_path / "pile.fixes.csv")
    if files == "labels-1":
        (tmp_path / "pile.fixes.csv").write_text("path,label\n")
        shutil.copy(ROOT / "tests/stored/labels-1.db", tmp_path / "pile.labels.db")
    assert run("label", tmp_path / "pile.toml", "--export", tmp_path / "out.csv") == 0
    lines["label"] = lines["true_label"].where(lines["true_label"] != "", lines["label"])
    lines = lines[(lines["label"] != "") | (lines["chosen"] == "")]
    columns = ["path", "label", "chosen"]
    assert sorted(read(tmp_path / "out.csv").to_numpy().tolist()) == sorted(
        lines[columns].to_numpy().tolist()
    )
    assert len(lines) > 30


@pytest.mark.parametrize("seed", range(4))
def test_any_sequence_of_events_matches_a_plain_dict(tmp_path, seed):
    rng, classes = np.random.default_rng(seed), ["ant", "bee", "cow", "doe"]
    features = clusters(each=3, seed=seed)[0]
    names, present = [f"{n}.jpg" for n in range(len(features))], list(range(len(features)))
    pile = Pile(write_pile(tmp_path, features, names))
    digests = pile.study().cache.rows["digest"].tolist()
    events = {}  # by record id: (photo, label), or (former label, label)

    def expected():
        labels = {}
        for subject, label in events.values():
            if isinstance(subject, str):
                labels = {photo: label if old == subject else old for photo, old in labels.items()}
            else:
                labels[subject] = label
        return {names[photo]: label for photo, label in labels.items() if photo in present}

    for event in rng.choice(["label", "label", "undo", "rename", "import", "move", "extract"], 40):
        photo, (label, other) = int(rng.choice(present)), rng.choice(classes, 2).tolist()
        if event == "label":
            record = Record(
                Kind.LABEL, digests[photo], label, rng.choice([Chosen.RANDOM, Chosen.PICKED]).item()
            )
            events[pile.store.add([record])[0]] = photo, label
        elif event == "rename":
            events[pile.store.add([Record(Kind.RENAME, label=label, former_label=other)])[0]] = (
                other,
                label,
            )
        elif event == "undo" and events:
            del events[undone := int(rng.choice(list(events)))]
            pile.store.add([Record(Kind.UNDO, undoes=undone)])
        elif event == "import":
            label = f"class {len(classes)}"
            classes.append(label)  # a file that repeats a label, or a former name, adds nothing
            (tmp_path / "in.csv").write_text(f"path,label\n{names[photo]},{label}\n")
            assert (
                run(
                    "label",
                    pile.study_file,
                    "--add",
                    tmp_path / "in.csv",
                    "--export",
                    tmp_path / "o.csv",
                )
                == 0
            )
            events[pile.store.read()[-1].id] = photo, label
        elif event in ("move", "extract"):
            if event == "move":
                names = rng.permutation(names).tolist()
            else:
                present = sorted(rng.choice(len(features), 9, replace=False).tolist())
            write_pile(tmp_path, features[present], [names[n] for n in present])
        assert in_force(pile.study_file) == expected()


@pytest.mark.parametrize("edit", [",,", ",,random", ",green,random"])
def test_editing_a_drawn_photos_line_does_not_change_what_it_measures(pile, edit):
    fixes = pile.study_file.with_suffix(".fixes.csv")
    lines = ["path,label,chosen", *(f"{path},{TRUTH[path]},random" for path in PATHS[::4])]
    fixes.write_text("\n".join(lines), "utf-8")
    before = open_study(pile.study_file).split.labels
    fixes.write_text("\n".join([lines[0], PATHS[0] + edit, *lines[2:]]), "utf-8")
    for _ in range(2):
        split = open_study(pile.study_file).split
        assert (split.labels == before).all()
        assert (split.train_labels[0] == before[0]) == (edit == ",,random")


def test_a_check_does_not_replace_a_blind_label_in_the_store(pile):
    pile.store.add(
        [Record(Kind.LABEL, digest_of(pile, p), TRUTH[p], Chosen.RANDOM) for p in PATHS[::4]]
    )
    before = open_study(pile.study_file).split.labels
    pile.study_file.with_suffix(".fixes.csv").write_text(
        f"path,true_label\n{PATHS[0]},green", "utf-8"
    )
    split = open_study(pile.study_file).split
    assert (split.labels == before).all() and split.classes[split.train_labels[0]] == "green"


def test_a_class_that_is_respelt_throughout_a_file_goes_on_measuring(pile):
    fixes = pile.study_file.with_suffix(".fixes.csv")
    lines = ["path,label,chosen", *(f"{path},{TRUTH[path]},random" for path in PATHS[::4])]
    for text in ("\n".join(lines), "\n".join(lines).replace("green", "lime")):
        fixes.write_text(text, "utf-8")
        assert open_study(pile.study_file).data.calibration.sum() == len(PATHS[::4])
