"""Which photos `label` asks about, and what their labels count for."""

import runpy
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

from helpers import ROOT, clusters, make_cache, picture, run
from lastlayer.cache import Source, write_cache
from lastlayer.cache.label_history import NO_CLASS
from lastlayer.cache.label_store import Chosen, Kind, Record
from lastlayer.review.pile import Pile
from lastlayer.study import fit_study, measure_study, open_study, write_report
from lastlayer.study.rows.split import Role
from piles import (
    NAMES,
    NUMBERS,
    PATHS,
    TRUTH,
    answer,
    digest_of,
    in_force,
    read,
    write_pile,
)


@pytest.fixture
def pile(tmp_path):
    return Pile(write_pile(tmp_path))


def asked_as(questions, chosen):
    return {one.path for one in questions if one.chosen == chosen}


def by_row(labels):
    return lambda path: str(labels[int(path.split()[1])])


def test_the_first_picks_find_the_classes_and_the_rest_are_drawn(pile):
    first = answer(pile, 48)
    assert Counter(one.chosen for one in first) == {Chosen.PICKED: 16, Chosen.RANDOM: 32}
    assert not asked_as(answer(pile, 48), Chosen.PICKED)


def test_the_draw_does_not_depend_on_labels_or_batch_sizes(tmp_path):
    def drawn(name, counts, person):
        pile = Pile(write_pile(tmp_path, name=name))
        asked = [one for count in counts for one in answer(pile, count, person)]
        order = pile.study().cache.rows["path"].to_numpy()[pile.snapshot().order].tolist()
        others = asked_as(asked, Chosen.PICKED)
        random = asked_as(asked, Chosen.RANDOM)
        assert random == set([path for path in order if path not in others][: len(random)])
        return order

    assert drawn("a", [90], TRUTH.get) == drawn("b", [1, 1, 42, 45], lambda path: path[0])


def test_picks_do_not_see_the_drawn_photos(tmp_path, monkeypatch):
    x, y = clusters(each=200, noise=1)
    pile, seen = Pile(write_pile(tmp_path, x, None)), []
    picked = [
        int(path.split()[1]) for path in asked_as(answer(pile, 440, by_row(y)), Chosen.PICKED)
    ]

    def spy(pool, doubt, known, count):
        seen.append(known)
        return np.arange(count)

    monkeypatch.setattr("lastlayer.review.choosing.uncertainty_herding", spy)
    pile.next_batch(12)
    assert len(picked) == 16 and sorted(seen[0][:, 0]) == pytest.approx(sorted(x[picked, 0]))


def test_a_rare_class_is_looked_for(tmp_path):
    x, y = clusters(classes=5, each=150, noise=0.8)
    kept = np.flatnonzero((y > 0) | (np.arange(len(y)) < 12))
    pile = Pile(write_pile(tmp_path, x[kept], None))
    for _ in range(5):
        answer(pile, 24, by_row(y[kept]))
    # A random draw of 120 would hold two or three.
    assert Counter(in_force(pile.study_file).values())["0"] >= 7


def test_picks_return_once_the_proof_is_cheap(tmp_path):
    x, y = clusters(each=200, noise=1)
    pile = Pile(write_pile(tmp_path, x, None))
    answer(pile, 440, by_row(y))
    assert len(asked_as(pile.next_batch(48).questions, Chosen.PICKED)) >= 16


def test_photos_on_another_screen_are_not_asked(pile):
    first = pile.next_batch(24).questions
    second = pile.next_batch(24, {one.digest for one in first}).questions
    assert len({one.digest for one in (*first, *second)}) == 48
    assert not asked_as(second, Chosen.PICKED)


def test_only_many_classes_get_a_short_list_and_its_order_says_nothing(tmp_path, pile):
    answer(pile, 48)
    assert not any(one.shortlist for one in pile.next_batch(24).questions)
    x, y = clusters(classes=14, each=20, noise=0.4)
    many, truth = Pile(write_pile(tmp_path, x, None, name="many")), by_row(y + 10)
    answer(many, 100, truth)
    questions = many.next_batch(24).questions
    assert all(list(one.shortlist) == sorted(one.shortlist) for one in questions)
    assert all(len(one.shortlist) == 5 and truth(one.path) in one.shortlist for one in questions)


def test_alike_photos_lie_side_by_side(tmp_path):
    x, y = clusters(each=60, noise=0.4)
    labels = [
        by_row(y)(one.path) for one in Pile(write_pile(tmp_path, x, None)).next_batch(24).questions
    ]
    assert sum(a != b for a, b in pairwise(labels)) == 3


def test_a_label_given_with_the_answer_in_view_teaches_and_is_asked_for_blind(pile):
    drawn = sorted(asked_as(pile.next_batch(30).questions, Chosen.RANDOM))
    pile.store.add(
        Record(Kind.LABEL, digest_of(pile, path), TRUTH[path], Chosen.RANDOM, saw_answer=True)
        for path in drawn
    )
    study = pile.study()
    assert study.data.train.sum() == len(drawn) and not study.data.calibration.any()
    assert set(drawn) <= {one.path for one in pile.next_batch(60).questions}


def test_a_picked_photo_measures_once_the_draw_has_passed_it(pile):
    answer(pile, 48)
    assert pile.study().split.has(Role.PICKED).any()
    answer(pile, 48)
    assert pile.study().data.calibration.sum() == 96
    while answer(pile, 1000):
        pass
    assert not pile.study().split.has(Role.PICKED).any() and in_force(pile.study_file) == TRUTH
    assert measure_study(fit_study(pile.study())).headline["test_accuracy"].n == len(PATHS)


def test_a_skipped_photo_comes_back_once_and_is_said(pile):
    skipped = {one.path for one in answer(pile, 24, lambda path: None)}
    assert not skipped & {one.path for one in pile.next_batch(24).questions}
    assert "leave out 24" in pile.next_batch(0).status.notes[0]
    looks = Counter()
    while asked := answer(pile, 1000, lambda path: None if path in skipped else TRUTH[path]):
        looks.update(one.path for one in asked)
    assert {looks[path] for path in skipped} == {1}


def noisy_study(folder, wrong=0.05):
    x, y = clusters(each=100, noise=0.6)
    given = np.where(np.random.default_rng(0).random(len(y)) < wrong, (y + 1) % 4, y)
    return Pile(write_pile(folder, x, None, given.astype(str))), y, given


def test_second_looks_mend_wrong_labels_for_everything(tmp_path):
    pile, truth, given = noisy_study(tmp_path)
    before, looks = fit_study(pile.study()).held_out.automatic.mean(), []
    while asked := answer(pile, 48, by_row(truth)):
        looks += asked
    assert {one.chosen for one in looks} == {Chosen.AGAIN} and len(looks) < 0.15 * len(truth)
    assert any(given[row] == truth[row] for row in (int(one.path.split()[1]) for one in looks))
    split = pile.study().split
    assert (split.labels == truth).all() and (split.train_labels == truth).all()
    assert before < 0.5 and fit_study(pile.study()).held_out.automatic.mean() > 0.9


@pytest.mark.parametrize(
    ("looks", "label", "is_asked_again"),
    [
        (["1"], None, True),
        (["0"], "0", False),
        (["1", "1"], "1", False),
        (["1", "2"], None, True),
        (["1", "2", "3"], "0", False),
    ],
)
def test_only_a_majority_changes_a_label(tmp_path, looks, label, is_asked_again):
    pile = noisy_study(tmp_path, wrong=0)[0]
    pile.store.add(Record(Kind.LABEL, digest_of(pile, "row 0"), one, Chosen.AGAIN) for one in looks)
    split = pile.study().split
    assert [*split.classes, None][split.labels[0]] == label and split.train_labels[
        0
    ] == split.labels[0]
    assert ("row 0" in {one.path for one in pile.next_batch(48).questions}) == is_asked_again


def test_many_disputed_photos_keep_their_first_labels(tmp_path):
    pile, truth, given = noisy_study(tmp_path)
    answer(pile, 48, by_row(truth))
    assert (pile.study().split.labels == given).all()


def test_a_class_with_one_label_among_many_is_pointed_out(pile):
    answer(pile, 48)
    assert not pile.study().notices
    answer(pile, 1, lambda path: "x")
    assert "slips of typing: 'x'" in pile.next_batch(0).status.notes[-1]


def test_fresh_slips_do_not_take_back_what_the_checked_labels_prove(tmp_path):
    x, y = clusters(each=100, noise=0.5)
    pile = Pile(write_pile(tmp_path, x, None))
    first = answer(pile, 120, by_row(y))[0]
    slips = answer(pile, 8, by_row((y + 1) % 4))

    def cutoff():
        return fit_study(pile.study()).layer.policy.min_confidence

    def say(question, label, chosen, times=1):
        pile.store.add([Record(Kind.LABEL, question.digest, label, chosen)] * times)

    assert cutoff() > 1  # nothing has shown yet that this person slips
    say(first, by_row((y + 1) % 4)(first.path), Chosen.RANDOM)
    say(first, by_row(y)(first.path), Chosen.AGAIN, 2)
    assert cutoff() < 1
    for one in slips:
        say(one, by_row((y + 1) % 4)(one.path), Chosen.AGAIN)
    assert cutoff() > 1  # confirmed, they are the model's mistakes


def test_second_looks_at_truly_ambiguous_photos_hide_at_most_a_quarter_of_the_mistakes(tmp_path):
    """The model is sure of photos that a person calls either of two classes, at random.

    A disagreeing label is overturned only by two further looks, so a quarter of the time. Where the
    person gives the model's class with chance p, that share is p squared.
    """
    x, y = clusters(classes=3, each=400, noise=0.5)
    rng, ambiguous = np.random.default_rng(0), np.arange(len(y)) % 5 == 0

    def person(path):
        row = int(path.split()[1])
        return str((y[row] + (ambiguous[row] and rng.random() < 0.5)) % 3)

    pile = Pile(write_pile(tmp_path, x, None, [person(f"row {n}") for n in range(len(y))]))
    before = 1 - fit_study(pile.study()).held_out.correct.mean()
    while answer(pile, 500, person):
        pass
    after = fit_study(pile.study()).held_out
    assert 0.68 * before < 1 - after.correct.mean() < 0.85 * before
    assert not after.automatic.any()  # a tenth would be wrong, against a target of a twentieth


def test_the_status_is_the_reports_verdict_and_figures(tmp_path):
    x, y = clusters(each=150, noise=0.3)
    pile, ships = Pile(write_pile(tmp_path, x, None)), []
    assert not pile.next_batch(0).status.can_stop
    for count in (30, 200):
        answer(pile, count, by_row(NAMES[y]))
        status = pile.next_batch(0).status
        results = write_report(open_study(pile.study_file), tmp_path / "report").results
        assert status.can_stop == results["verdict"]["ship"]
        share = results["headline"]["automatic_share"]["value"]
        assert float(status.figures[-1].value.strip("%")) == pytest.approx(100 * share, abs=0.05)
        ships.append(status.can_stop)
    assert ships == [False, True] and share > 0.9 and "export" in status.next_command


def test_shelves_put_the_likeliest_wrong_first_and_hide_what_is_dropped(tmp_path):
    pile, truth, given = noisy_study(tmp_path)
    pile.store.add(
        [
            Record(Kind.DROP, digest_of(pile, "row 0")),
            Record(Kind.NO_CLASS, digest_of(pile, "row 1")),
        ]
    )
    shelves = {
        shelf.title: [int(one.path.split()[1]) for one in shelf.photos] for shelf in pile.shelves()
    }
    assert shelves.pop(NO_CLASS) == [1] and sum(map(len, shelves.values())) == len(truth) - 2
    for rows in shelves.values():
        wrong = (given != truth)[rows]
        assert wrong.any() and wrong[: wrong.sum()].all()


def test_only_the_studys_own_photos_are_given_out(tmp_path):
    for name in (*PATHS[:2], "private.jpg"):
        picture().save(tmp_path / name)
    pile = Pile(write_pile(tmp_path, sources=[Source("home", "imported", tmp_path)]))
    first, second, absent = (digest_of(pile, path) for path in PATHS[:3])
    pile.store.add([Record(Kind.DROP, second)])
    pile.study()
    files = [pile.photo_file(one) for one in (first, second, absent, "private.jpg")]
    assert files == [tmp_path / PATHS[0], None, None, None]


def test_a_later_source_trains_or_says_that_it_does_not(tmp_path, capsys):
    cache = make_cache(each=20, shifted=20, noise=0.3)
    cache.rows.loc[cache.rows["source"] == "away", "label"] = ""
    write_cache(cache, tmp_path / "c.h5")
    (study := tmp_path / "plain.toml").write_text('cache = "c.h5"')
    assert run("label", study, "--csv", tmp_path / "a.csv") == 0
    assert 'learn_from = ["away"]' in capsys.readouterr().out
    assert set(read(tmp_path / "a.csv")["chosen"]) == {"random"}

    assert run("label", tmp_path / "c.h5", "--csv", tmp_path / "b.csv") == 0
    answer(Pile(tmp_path / "c.toml"), 12, lambda path: "ant")
    opened = open_study(tmp_path / "c.toml")
    assert opened.data.train.sum() == 80 + 12 and not opened.notes.idle_labels


def test_a_setting_that_names_a_class_still_to_come_does_not_stop_labelling(pile):
    pile.study_file.write_text('cache = "pile.h5"\n[confidence]\nmax_missed = { crack = 0.01 }')
    answer(pile, 24)
    batch = pile.next_batch(24)
    assert len(batch.questions) == 24 and "crack" in batch.status.notes[0]


def test_a_misspelt_class_is_pointed_out_and_an_alias_mends_it(pile):
    labels = dict.fromkeys(PATHS[:5], "green") | {PATHS[5]: "gren"}
    pile.store.add(
        Record(Kind.LABEL, digest_of(pile, p), label, Chosen.RANDOM) for p, label in labels.items()
    )
    assert any("'gren' is 'green' misspelt" in note for note in pile.next_batch(24).status.notes)
    pile.study_file.write_text('cache = "pile.h5"\n[aliases]\ngren = "green"')
    assert in_force(pile.study_file) == dict.fromkeys(labels, "green")


def test_a_class_that_came_with_the_photos_is_renamed_merged_and_restored(tmp_path):
    pile = Pile(write_pile(tmp_path, labels=NAMES[NUMBERS]))
    ids = pile.store.add(
        Record(Kind.RENAME, label=new, former_label=old)
        for old, new in [("red", "pink"), ("green", "pink")]
    )
    assert Counter(in_force(pile.study_file).values()) == {"pink": 120, NAMES[2]: 60, NAMES[3]: 60}
    assert (open_study(pile.study_file).split.labels >= 0).all()
    pile.store.add(Record(Kind.UNDO, undoes=one) for one in ids)
    assert in_force(pile.study_file) == TRUTH


def test_the_benchmark_runs_and_picks_beat_chance():
    pytest.importorskip("onnx")
    benchmark = runpy.run_path(ROOT / "benchmarks" / "labelling.py")
    x, y = clusters(classes=12, each=20, noise=0.5)
    trials = [next(benchmark["trial"](x.astype("f4"), y.astype(str), n, [2])) for n in range(3)]
    # Random labels miss some classes, and picks find them all.
    assert min(one["label"] for one in trials) > 0.95 > np.mean([one["random"] for one in trials])
    benchmark["speed"](200, width=16, screenfuls=2)
    benchmark["store_speed"](100)
