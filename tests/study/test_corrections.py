from dataclasses import replace

import numpy as np
import pytest

from helpers import make_cache, run
from lastlayer.cache import write_cache
from lastlayer.study import Settings, fit_study, open_study, write_report
from lastlayer.study.rows.split import Role
from lastlayer.study.sections import corrections
from lastlayer.study.settings import Splits

CACHE = make_cache(each=40, shifted=5, outside=10)


def corrected(tmp_path, text, cache=CACHE, **settings):
    (tmp_path / "fixes.csv").write_text(text, encoding="utf-8")
    return open_study(cache, Settings(corrections=tmp_path / "fixes.csv", **settings))


@pytest.mark.parametrize("splits", [Splits(), Splits(validation=0.2, test=0.3)])
def test_only_the_named_photos_change_and_splits_stay(tmp_path, splits):
    lines = [*(f"row {n},Bee" for n in range(20)), "row 50,", "row 160,cow", "row 185,doe"]
    before = open_study(CACHE, Settings(splits=splits)).split
    after = corrected(tmp_path, "\n".join(["path,label", *lines]), splits=splits).split
    labels, roles = before.labels.copy(), before.roles.copy()
    labels[:20], labels[[50, 160, 185]] = 1, [-1, 2, 3]
    roles[[50, 185]] = Role.IGNORED, Role.SHIFTED
    assert (after.labels == labels).all() and (after.roles == roles).all()
    assert (after.positions == before.positions).all()


def test_a_photo_that_gets_its_first_label_joins_its_groups_split(tmp_path):
    cache = make_cache(
        each=40, group=np.arange(160) // 2, split=np.repeat(["train", "test"] * 40, 2)
    )
    labels = cache.rows["label"].mask(cache.rows.index.isin([3, 4, 5]), "")
    cache = replace(
        cache,
        rows=cache.rows.assign(label=labels, split=cache.rows["split"].mask(labels == "", "")),
    )
    split = corrected(tmp_path, "path,label\nrow 3,ant\nrow 4,ant", cache).split
    assert split.roles[3:6].tolist() == [Role.TEST, Role.TRAIN, Role.UNLABELLED]


def test_agreeing_with_the_model_shows_under_both_sets_of_labels(tmp_path):
    splits = Splits(validation=0.2, test=0.4)
    plain = fit_study(open_study(CACHE, Settings(splits=splits)))
    test, names = plain.split.has(Role.TEST), plain.split.classes
    dropped, *wrong = np.flatnonzero(test & ~plain.held_out.correct)
    lines = [f"row {row},{names[plain.held_out.predicted[row]]}" for row in wrong]
    study = corrected(tmp_path, "\n".join(["path,label", f"row {dropped},", *lines]), splits=splits)
    written = write_report(study, tmp_path / "report")
    both = written.results["tables"]["corrections"][0]
    assert (both["corrected_labels"]["value"], both["corrected_labels"]["n"]) == (1, test.sum() - 1)
    assert both["original_labels"] == vars(plain.split.rate(plain.held_out.correct, test))
    assert f"by the original labels it is {both['original_labels']['value']:.1%}" in written.summary


def test_a_photo_left_out_is_not_judged_by_a_model_that_saw_its_copy(tmp_path):
    noise = np.random.default_rng(0).normal(size=(60, 200)).astype(np.float32)
    twins = replace(make_cache(each=30), features=np.repeat(noise, 2, axis=0))
    twins = replace(twins, rows=twins.rows.assign(group=(np.arange(120) // 2).astype(str)))
    text = "\n".join(["path,label", *(f"row {n}," for n in range(0, 120, 2))])
    (both,) = corrections.section(fit_study(corrected(tmp_path, text, twins))).tables[0].rows
    assert both["original_labels"].n == 120
    assert both["original_labels"].value == pytest.approx(both["corrected_labels"].value)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("path,label\nrow 1,bee\nnowhere.jpg,ant", "line 3: the cache has no photo 'nowhere.jpg'"),
        ("path,label\nrow 1,beee", "line 2: unknown class 'beee'; the nearest is 'bee'"),
        ("path,label\nrow 1,bee\nhome/row 1,", "listed a second time"),
        ("path,note\nrow 1,bee", "needs the columns path and label"),
        ("path,label\n,bee", "line 2: the path is empty"),
        ("path,label\n" + "".join(f"row {n},\n" for n in range(159)), "leave too few photos"),
        ("path,label\n" + "".join(f"row {n},\n" for n in range(160)), "every train photo"),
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
        assert corrected(tmp_path, text, cache).notes.corrections.rows.tolist() == [160]
    assert not len(corrected(tmp_path, "path,label\n", cache).notes.corrections.rows)


def test_the_file_is_never_replaced(tmp_path, capsys):
    write_cache(make_cache(each=10), tmp_path / "c.h5")
    assert run("report", tmp_path / "c.h5", "--out", tmp_path) == 0
    (tmp_path / "s.toml").write_text('cache = "c.h5"\ncorrections = "tables/predictions.csv"')
    assert run("report", tmp_path / "s.toml", "--out", tmp_path) == 1
    assert "lies among the tables" in capsys.readouterr().err
