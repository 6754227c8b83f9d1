from dataclasses import replace

import numpy as np
import pytest

from helpers import make_cache, run
from lastlayer.cache import Outputs, write_cache
from lastlayer.cache.label_history import NO_CLASS
from lastlayer.study import Settings, fit_study, measure_study, open_study, write_report
from lastlayer.study.rows.split import Role
from lastlayer.study.settings import Splits

CACHE = make_cache(each=40, shifted=5, outside=10)


def corrected(tmp_path, text, cache=CACHE, **settings):
    (tmp_path / "fixes.csv").write_text(text, encoding="utf-8")
    return open_study(cache, Settings(corrections=tmp_path / "fixes.csv", **settings))


@pytest.mark.parametrize("splits", [Splits(), Splits(validation=0.2, test=0.3)])
def test_corrections_teach_and_change_no_label_that_is_scored(tmp_path, splits):
    lines = [*(f"row {n},Bee" for n in range(20)), "row 50,", "row 160,cow", "row 185,doe"]
    before = open_study(CACHE, Settings(splits=splits)).split
    study = corrected(tmp_path, "\n".join(["path,label", *lines]), splits=splits)
    for name in ("labels", "roles", "positions"):
        assert (getattr(study.split, name) == getattr(before, name)).all()
    taught = before.labels.copy()
    taught[:20], taught[50] = 1, -1
    assert (study.split.train_labels == np.where(before.has(Role.TRAIN), taught, -1)).all()
    assert np.flatnonzero(study.split.dropped).tolist() == [50]
    assert study.notes.idle_labels["away"] == 2


def test_only_a_label_chosen_at_random_is_scored(tmp_path):
    lines = ["row 0,bee,random", "row 1,bee,picked", "row 2,,random", f"row 3,{NO_CLASS},random"]
    text = "\n".join(["Path,Label,Chosen", *lines])
    split = corrected(tmp_path, text).split
    assert split.labels[:4].tolist() == [1, 0, 0, -1] and split.roles[3] == Role.OUTSIDE
    assert split.train_labels[:4].tolist() == [1, 1, 0, -1] and not split.dropped.any()


def unlabelled(cache, rows):
    labels = cache.rows["label"].mask(cache.rows.index.isin(rows), "")
    return replace(cache, rows=cache.rows.assign(label=labels))


def test_picked_labels_train_and_never_vouch(tmp_path):
    cache = unlabelled(CACHE, [*range(20), *range(160, 180)])
    text = "path,label\n" + "".join(f"row {n},ant\n" for n in (0, 1, 160, 161))
    study = corrected(tmp_path, text, cache)
    assert study.split.roles[[0, 160]].tolist() == [Role.PICKED, Role.UNLABELLED]
    assert study.data.train[:2].all() and not study.data.calibration[:2].any()
    assert measure_study(fit_study(study)).headline["test_accuracy"].n == 140
    assert study.notes.idle_labels == {"away": 2}
    learning = corrected(tmp_path, text, cache, roles={"learn_from": ["away"]})
    assert learning.data.train[160:162].all() and not learning.split.has(Role.SHIFTED).any()


def test_labels_for_a_whole_source_were_not_picked(tmp_path):
    text = "path,label\n" + "".join(f"row {n},ant\n" for n in range(160, 180))
    split = corrected(tmp_path, text, unlabelled(CACHE, range(160, 180))).split
    assert split.has(Role.SHIFTED).sum() == 20


def test_a_picked_photo_does_not_train_if_its_group_is_tested(tmp_path):
    split = np.repeat(["train", "test"] * 40, 2)
    cache = unlabelled(make_cache(each=40, group=np.arange(160) // 2, split=split), [3, 4, 5])
    study = corrected(tmp_path, "path,label\nrow 3,ant\nrow 4,ant", cache)
    assert study.data.train[3:6].tolist() == [False, True, False]


def test_without_labels_the_corrections_name_the_classes(tmp_path):
    text = "path,label\nrow 0,ant\nrow 1,Ant\nrow 50,10\nrow 51,(none of these)"
    study = corrected(tmp_path, text, unlabelled(make_cache(each=40), range(160)))
    assert study.split.classes == ["10", "ant"]
    assert set(fit_study(study).layer.answer(CACHE.features).decision) == {"review"}


def test_without_labels_a_misspelt_class_stops_until_it_is_confirmed(tmp_path):
    cache = unlabelled(make_cache(each=40), range(160))
    labels = ["metal"] * 5 + ["wood"] * 5 + ["metl"]
    text = "path,label\n" + "".join(f"row {n},{label}\n" for n, label in enumerate(labels))
    with pytest.raises(ValueError, match=r"(?s)'metl' for 'metal'.*\"metl\" = \"metl\""):
        corrected(tmp_path, text, cache)
    study = corrected(tmp_path, text, cache, aliases={"metl": "metl"})
    assert study.split.classes == ["metal", "metl", "wood"]

    named = replace(cache, outputs=Outputs(["metal", "wood"], ["", ""], zero_shot=True))
    with pytest.raises(ValueError, match="'metl' for 'metal'"):
        corrected(tmp_path, "path,label\nrow 0,metl", named)


def test_checked_answers_are_corrections_as_they_stand(tmp_path):
    lines = [
        "row 0,answer,ant,bee",
        "row 1,answer,cow,#N/A",
        "row 2,review,ant,zebra",
        "gone,answer,ant,",
    ]
    text = "\n".join(["path,decision,label,true_label", *lines])
    split = corrected(tmp_path, text).split
    assert split.train_labels[:3].tolist() == [1, 0, -1] and not split.dropped.any()


def test_agreeing_with_the_model_raises_only_the_corrected_figure(tmp_path):
    splits = Splits(validation=0.2, test=0.4)
    plain = fit_study(open_study(CACHE, Settings(splits=splits)))
    test, names = plain.split.has(Role.TEST), plain.split.classes
    dropped, *wrong = np.flatnonzero(test & ~plain.held_out.correct)
    lines = [f"row {row},{names[plain.held_out.predicted[row]]}" for row in wrong]
    study = corrected(tmp_path, "\n".join(["path,label", f"row {dropped},", *lines]), splits=splits)
    results = write_report(study, tmp_path / "report").results
    both = results["tables"]["corrections"][0]
    assert (both["corrected_labels"]["value"], both["corrected_labels"]["n"]) == (1, test.sum() - 1)
    assert results["headline"]["test_accuracy"] == vars(
        plain.split.rate(plain.held_out.correct, test)
    )


def test_a_dropped_photo_is_not_answered_by_a_model_that_saw_its_copy(tmp_path):
    noise = np.random.default_rng(0).normal(size=(60, 200)).astype(np.float32)
    twins = replace(make_cache(each=30), features=np.repeat(noise, 2, axis=0))
    text = "\n".join(["path,label", *(f"row {n}," for n in range(0, 120, 2))])
    assert fit_study(corrected(tmp_path, text, twins)).held_out.correct[::2].mean() < 0.4


def test_a_cache_finds_the_corrections_beside_it(tmp_path):
    write_cache(CACHE, tmp_path / "c.h5")
    (tmp_path / "c.fixes.csv").write_text("path,label\nrow 5,")
    assert open_study(tmp_path / "c.h5").split.dropped[5]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("path,label\nrow 1,bee\nnowhere.jpg,ant", "line 3: the cache has no photo 'nowhere.jpg'"),
        ("path,label\nrow 1,beee", "line 2: unknown class 'beee'; the nearest is 'bee'"),
        ("path,label\nrow 1,bee\nhome/row 1,", "listed a second time"),
        ("path,decision,label\nrow 1,answer,bee", "holds a model's answers"),
        ("path,note\nrow 1,bee", "needs the columns path and label"),
        ("path\nrow 1", "needs the columns path and label"),
        ("", "is empty"),
        ("path,label\n,bee", "line 2: the path is empty"),
        ("path,label,chosen\nrow 1,bee,rnd", "the nearest is 'random'"),
        ("path,label\n" + "".join(f"row {n},\n" for n in range(160)), "every training photo"),
    ],
    ids=lambda text: text[:30],
)
def test_a_faulty_file_is_refused_with_its_line(tmp_path, text, cause):
    with pytest.raises(ValueError, match=cause):
        corrected(tmp_path, text)


def test_a_path_that_two_sources_share_needs_its_source(tmp_path):
    cache = replace(CACHE, rows=CACHE.rows.assign(path=[f"{n % 160}.jpg" for n in range(190)]))
    with pytest.raises(ValueError, match=r"fits 2 photos.*home/0\.jpg"):
        corrected(tmp_path, "path,label\n0.jpg,bee", cache)
    for text in ("path,label\naway/0.jpg,bee", "Source;Path;Label\r\naway;0.jpg;bee\r\n"):
        assert corrected(tmp_path, text, cache).notes.corrected_rows == [160]
    assert not len(corrected(tmp_path, "path,label\n", cache).notes.corrected_rows)


def test_the_file_is_never_replaced(tmp_path, capsys):
    write_cache(make_cache(each=10), tmp_path / "c.h5")
    assert run("report", tmp_path / "c.h5", "--out", tmp_path) == 0
    (tmp_path / "s.toml").write_text('cache = "c.h5"\ncorrections = "tables/predictions.csv"')
    assert run("report", tmp_path / "s.toml", "--out", tmp_path) == 1
    assert "holds a model's answers" in capsys.readouterr().err
