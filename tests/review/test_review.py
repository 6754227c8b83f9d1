"""`review` on a model's answers to real files, with a person who knows each photo's colour."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from helpers import ROOT, encoded, picture, run
from lastlayer.cache.errors import InputError
from lastlayer.cache.label_store import Chosen, Kind, LabelStore, Record
from lastlayer.cache.sampling import drawing_order
from lastlayer.review import answer_queue
from lastlayer.review.answer_queue import AnswerQueue
from lastlayer.review.checks import answered_photos
from lastlayer.review.exports import Exported
from lastlayer.serve_min.answer_log import AnswerLog
from lastlayer.serve_min.model import Model

RED = "<b>red</b>"
CLASSES = {"red": RED, "green": "green", "blue": "blue"}
MODEL, TODAY = Path("model"), Path("today.csv")


@pytest.fixture(scope="module")
def day(colour_model, tmp_path_factory):
    """120 photos and their answers, of which a sixth go to review and 6 blue ones are refused."""
    folder = tmp_path_factory.mktemp("day")
    shutil.copytree(colour_model, folder / MODEL)
    (folder / "today").mkdir()
    for number in range(120):
        colour = "blue" if number < 6 else ("red", "green")[number % 2]
        picture(colour, 100 + number).save(folder / f"today/{colour}-{number}.jpg")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert run("predict", MODEL, "today", "--csv", "a.csv") == 0
    rows = pd.read_csv(folder / "a.csv", dtype=str, keep_default_na=False)
    is_known = ~rows["path"].str.contains("blue")
    rows.loc[is_known, "label"] = rows["top_label"]
    rows.loc[is_known, "decision"] = np.where(rows.index[is_known] % 6, "answer", "review")
    return folder, rows


@pytest.fixture
def rows(day, tmp_path, monkeypatch):
    """The working folder has the photos, today.csv and a model with a target of 15%."""
    monkeypatch.chdir(shutil.copytree(day[0], tmp_path / "work"))
    day[1].to_csv(TODAY, index=False)
    promise(max_error=0.15)
    return day[1].copy()


def promise(learnt=(), **promises):
    model = Model(MODEL)
    model.metadata |= promises
    Exported.of(model, learnt).save(MODEL)


def truth(path):
    return next(name for colour, name in CLASSES.items() if f"{colour}-" in path)


def answer(queue, questions, label=truth):
    return queue.store.add(
        Record(Kind.LABEL, one.digest, label(one.path), one.chosen, path=one.path)
        for one in questions
    )


def work_through(queue, label=truth):
    asked = []
    while (batch := queue.next_batch(12)).questions:
        assert not batch.status.can_stop
        answer(queue, batch.questions, label)
        asked += batch.questions
    assert batch.status.can_stop
    return asked, batch.status


def audited(capsys, *files):
    capsys.readouterr()
    run("audit", MODEL, *(files or [TODAY]), "--json")
    return json.loads(capsys.readouterr().out)


def in_order(rows):
    return rows["digest"].iloc[drawing_order(rows["digest"])].tolist()


def test_checks_are_mixed_with_the_doubtful_photos_and_end_with_the_verdict(rows, capsys):
    before, queue = TODAY.read_bytes(), AnswerQueue(MODEL, [TODAY])
    decisions = rows.set_index("digest")["decision"]
    first = queue.next_batch(12)
    assert (decisions[[one.digest for one in first.questions]] == "review").sum() == 6
    assert first.status.verdict.startswith("Undecided") and first.classes == [RED, "green"]
    assert not any(one.shortlist for one in first.questions)

    asked, status = work_through(queue)
    digests = [one.digest for one in asked]
    assert len(set(digests)) == len(digests) < 60
    assert set(digests) > set(decisions.index[decisions == "review"])
    drawn = {one.digest for one in asked if one.chosen == Chosen.RANDOM}
    assert set(in_order(rows)[: len(drawn)]) <= set(digests)
    assert set(decisions[list(set(digests) - drawn)]) == {"review"}
    assert status.verdict.startswith("Kept") and status.next_command.endswith("--add today.csv")
    assert audited(capsys)["verdict"] == "kept" and TODAY.read_bytes() == before


def test_a_broken_promise_also_ends_the_checks(rows, capsys):
    asked, status = work_through(AnswerQueue(MODEL, [TODAY]), lambda path: "pink")
    assert status.verdict.startswith("Broken") and len(asked) < 30
    assert audited(capsys)["unknown_labels"] == ["pink"]


def test_with_no_promise_a_few_checks_estimate_the_error(rows, capsys):
    promise(max_error=None)
    work_through(AnswerQueue(MODEL, [TODAY]))
    assert 50 <= audited(capsys)["checked"] < 62


def test_a_model_that_reviews_everything_gets_a_random_sample(rows):
    rows.replace({"decision": {"answer": "review"}}).to_csv(TODAY, index=False)
    questions = AnswerQueue(MODEL, [TODAY]).next_batch(40).questions
    assert {(one.digest, one.chosen) for one in questions} == {
        (digest, Chosen.RANDOM) for digest in in_order(rows)[:40]
    }


def test_alike_photos_lie_together_whatever_the_model_answered(rows):
    def paths():
        return [one.path for one in AnswerQueue(MODEL, [TODAY]).next_batch(24).questions]

    colours = np.array(list(map(truth, expected := paths())))
    assert (colours[1:] != colours[:-1]).sum() == len(set(colours)) - 1
    shuffled = np.random.default_rng(0).permutation(rows["label"])
    rows.assign(label=shuffled, top_label=shuffled).to_csv(TODAY, index=False)
    assert paths() == expected


def test_with_many_classes_a_short_list_is_in_alphabetical_order(rows, monkeypatch):
    monkeypatch.setattr(answer_queue, "MOST_CLASSES_TO_SHOW", 1)
    questions = AnswerQueue(MODEL, [TODAY]).next_batch(12).questions
    assert {one.shortlist for one in questions} == {(RED, "green")}


def test_two_people_get_different_photos_and_a_skipped_one_does_not_return(rows, capsys):
    queue = AnswerQueue(MODEL, [TODAY])
    first = queue.next_batch(12).questions
    second = queue.next_batch(12, {one.digest for one in first}).questions
    assert len(second) == 12 and not set(first) & set(second)
    queue.store.add(Record(Kind.SKIP, one.digest, chosen=one.chosen) for one in first)
    asked, _ = work_through(queue)
    found = audited(capsys)
    assert not set(first) & set(asked) and found["skipped"] > 0
    assert found["high"] >= found["skipped"] / found["automatic"]
    assert {one.digest for one in queue.shelves()[-1].photos} == {one.digest for one in first}


def test_refused_photos_take_a_new_class_and_all_labels_come_out_as_one_table(rows):
    queue = AnswerQueue(MODEL, [TODAY])
    (refused,) = queue.shelves()
    assert (refused.title, refused.is_class, len(refused.photos)) == ("Refused", False, 6)
    blue, stranger, private = (one.digest for one in refused.photos[:3])
    wrong, doubtful = (rows["digest"][rows["decision"] == d].iloc[0] for d in ("answer", "review"))
    queue.store.add(
        [
            Record(Kind.LABEL, blue, "=blue", saw_answer=True),
            Record(Kind.NO_CLASS, stranger),
            Record(Kind.DROP, private),
            Record(Kind.LABEL, wrong, "=blue", Chosen.RANDOM),
            Record(Kind.LABEL, doubtful, "green", Chosen.PICKED),
        ]
    )
    shelves = {shelf.title: len(shelf.photos) for shelf in queue.shelves()}
    assert shelves == {"=blue": 2, "green": 1, "Refused": 3, "(none of these)": 1}
    assert "=blue" in queue.next_batch(0).classes and queue.photo_file(private) is None

    assert run("review", MODEL, TODAY, "--export", "out.csv") == 0
    final = pd.read_csv("out.csv", dtype=str, keep_default_na=False).set_index("digest")
    expected = rows.set_index("digest").drop(private)
    is_automatic = expected["decision"] == "answer"
    expected["label"] = expected["label"].where(is_automatic, "")
    expected["by"] = np.where(is_automatic, "model", "")
    by_person = {blue: "'=blue", wrong: "'=blue", doubtful: "green", stranger: "(none of these)"}
    for digest, label in by_person.items():
        expected.loc[digest, ["label", "by"]] = label, "person"
    assert final.equals(expected[["path", "label", "by", "decision"]])


def test_the_sheet_reaches_the_verdict_and_the_final_labels(rows, capsys):
    for _ in range(3):
        assert run("review", MODEL, TODAY, "--csv", "sheet.csv", "--count", 30) == 0
        sheet = pd.read_csv("sheet.csv", dtype=str)
        labels = sheet["path"].map(truth).replace("blue", "none of these")
        sheet.assign(label=labels).to_csv("sheet.csv", index=False)
    assert sheet.empty and "Kept: " in capsys.readouterr().out
    final = pd.read_csv("today.final.csv").query("decision != 'refuse'")
    assert final["label"].equals(final["path"].map(truth)) and set(final["by"]) == {
        "model",
        "person",
    }


def test_photos_are_found_beside_the_answers_and_only_by_their_content(rows, monkeypatch, capsys):
    automatic = rows.set_index("digest").loc[in_order(rows)].query("decision == 'answer'")["path"]
    Path(automatic.iloc[1]).write_bytes(encoded(picture("grey")))
    Path(automatic.iloc[2]).rename("moved.jpg")
    rows.assign(path="D:\\in\\" + rows["path"].str.replace("/", "\\")).to_csv(TODAY, index=False)
    work = Path.cwd()
    monkeypatch.chdir(work.parent)
    queue = AnswerQueue(work / MODEL, [work / TODAY])
    assert [queue.photo_file(digest) for digest in automatic.index[:3]] == [
        *(work / automatic.iloc[0], None, None)
    ]
    assert queue.photo_file("../today.csv") is None
    asked, status = work_through(queue)
    assert not {one.digest for one in asked} & set(automatic.index[1:3])
    assert status.verdict.startswith("Kept") and "Cannot find 2 photos" in " ".join(status.notes)

    monkeypatch.chdir(work)
    found = audited(capsys)
    assert (found["verdict"], found["skipped"]) == ("kept", 2)
    Path("moved.jpg").rename(automatic.iloc[2])
    promise(max_error=0.01)
    assert automatic.index[2] in {
        q.digest for q in AnswerQueue(MODEL, [TODAY]).next_batch(4).questions
    }


def test_with_all_photos_gone_it_says_so_and_stores_nothing(rows):
    shutil.rmtree("today")
    batch = (queue := AnswerQueue(MODEL, [TODAY])).next_batch(12)
    assert not batch.questions and "Cannot find" in batch.status.notes[-1]
    assert not queue.store.file.exists()


def test_each_check_lies_beside_its_own_answers_and_can_be_undone(rows, capsys):
    files = [Path("monday.csv"), Path("tuesday.csv")]
    for file, part in zip(files, (rows[::2], rows[1::2]), strict=True):
        part.to_csv(file, index=False)
    queue = AnswerQueue(MODEL, files)
    questions = queue.next_batch(24).questions
    ids, digests = answer(queue, questions), {one.digest for one in questions}
    for file in files:
        stored = {record.digest for record in LabelStore.beside(file).read()}
        assert stored == digests & set(pd.read_csv(file)["digest"]) and stored
    assert (
        sum(audited(capsys, file)["checked"] for file in files)
        == audited(capsys, *files)["checked"]
    )
    undone = queue.store.add(Record(Kind.UNDO, undoes=one) for one in ids[1:])
    assert [record.digest for record in queue.store.read()] == [questions[0].digest]
    queue.store.add(Record(Kind.UNDO, undoes=one) for one in undone)
    assert sorted(record.id for record in queue.store.read()) == sorted(ids)


def test_a_servers_kept_uploads_are_reviewed_without_those_from_before(rows, capsys):
    model, log = Model(MODEL), Path("log.csv")
    for keep, paths in [(None, rows["path"][:40]), (Path("kept"), rows["path"][40:])]:
        server_log = AnswerLog(log, keep)
        for path in map(Path, paths):
            server_log.add(path.read_bytes(), path.name, model.answer(path))
        if not keep:
            assert (
                "a server needs --keep" in AnswerQueue(MODEL, [log]).next_batch(9).status.notes[-1]
            )
    shutil.rmtree("today")
    assert work_through(AnswerQueue(MODEL, [log]))[1].verdict.startswith("Kept")
    found = audited(capsys, log)
    assert (found["verdict"], found["not_kept"], found["skipped"]) == ("kept", 40, 0)


def test_the_next_version_gets_every_label_and_a_fair_sample(rows):
    order = in_order(rows)
    decisions = rows.set_index("digest")["decision"]
    doubtful = [one for one in order if decisions[one] == "review"]
    learnt = next(one for one in order if decisions[one] == "answer")
    promise([learnt], max_error=0.15)
    in_cells = rows["digest"].isin([doubtful[0], doubtful[-1]])
    rows.assign(true_label=np.where(in_cells, " GREEN", "?")).to_csv(TODAY, index=False)
    queue = AnswerQueue(MODEL, [TODAY])
    queue.store.add([Record(Kind.LABEL, doubtful[1], "green", Chosen.PICKED)])
    asked = {one.digest for one in work_through(queue)[0]}
    assert not asked & {learnt, *doubtful[:2], doubtful[-1]}

    photos = {one.digest: one for one in answered_photos([TODAY], [RED, "green"])}
    assert [(one.file, one.decision, one.label) for one in photos.values()] == list(
        zip(map(Path, rows["path"]), rows["decision"], rows["label"], strict=True)
    )
    said = {digest: one.records[-1] for digest, one in photos.items() if one.records}
    assert said.keys() == asked | {*doubtful} and said[doubtful[-1]].label == "green"
    sample = {digest for digest, record in said.items() if record.chosen == Chosen.RANDOM}
    assert sample | {learnt} == set(order[: len(sample) + 1]) > {*doubtful[:2]}
    assert said[doubtful[-1]].chosen == Chosen.PICKED


def test_answers_without_digests_teach_the_next_version_but_are_not_reviewed(rows):
    old = rows[:3].drop(columns=["digest", "time"]).assign(true_label="blue")
    old.to_csv(TODAY, index=False)
    Path(old["path"][2]).unlink()
    photos = answered_photos([TODAY], [RED, "green"])
    digests = [hashlib.sha256(Path(path).read_bytes()).hexdigest() for path in old["path"][:2]]
    assert (
        [one.records[0].digest for one in photos]
        == [one.digest for one in photos]
        == [*digests, ""]
    )
    with pytest.raises(InputError, match="has no column digest"):
        AnswerQueue(MODEL, [TODAY])


def test_rows_of_features_are_asked_about_by_their_path(tmp_path):
    answers = Path(shutil.copy(ROOT / "tests/stored/answers-2.csv", tmp_path))
    questions = AnswerQueue(ROOT / "tests/stored/export-1", [answers]).next_batch(10).questions
    assert len({one.path for one in questions if one.path.startswith("x.npy[")}) == 10
