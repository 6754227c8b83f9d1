"""A cache that is filled in instalments, and one to which photos are added."""

import shutil
import threading

import pytest

pytest.importorskip("timm")

from helpers import TINY_MODEL, make_cache, picture, write_photos
from lastlayer.cache import read_cache, write_cache
from lastlayer.cache.records import photo_files
from lastlayer.cache.sampling import drawing_order
from lastlayer.extract import extract
from lastlayer.extract.adding import add_photos
from lastlayer.extract.journal import Journal
from lastlayer.extract.options import Options
from lastlayer.extract.run import extract_in_instalments
from lastlayer.extract.sources import list_photos


@pytest.fixture
def options(checkpoint):
    return {"model": TINY_MODEL, "checkpoint": checkpoint, "view": ["size=32"]}


@pytest.fixture
def instalments(tmp_path, options, monkeypatch):
    monkeypatch.setattr("lastlayer.extract.run.FIRST_INSTALMENT", 4)
    asked, folder = Options(**options), write_photos(tmp_path / "p", each=10)
    photos = list_photos([folder], asked, print)
    return lambda stop=None: extract_in_instalments(photos, tmp_path / "c.h5", asked, print, stop)


def test_each_instalment_is_a_cache_of_the_first_photos_drawn(tmp_path, options, instalments):
    whole, sizes = extract(tmp_path / "p", tmp_path / "whole.h5", **options), []
    order = drawing_order(whole.rows["digest"])
    for left in instalments():
        cache = read_cache(tmp_path / "c.h5")
        expected = whole.select(order[: 20 - left][order[: 20 - left].argsort()])
        assert cache.rows.equals(expected.rows)
        assert (cache.head_inputs[:] == expected.head_inputs[:]).all()
        sizes.append(len(cache.rows))
    assert sizes == [4, 8, 16, 20] and list(instalments()) == [0]


def test_a_stopped_instalment_keeps_its_photos_and_either_road_finishes(
    tmp_path, options, instalments, monkeypatch
):
    stop, add = threading.Event(), Journal.add
    steps = instalments(stop)
    assert next(steps) == 16
    with monkeypatch.context() as patch:
        patch.setattr(Journal, "add", lambda *given: add(*given) or stop.set())
        assert list(steps) == [15] and len(read_cache(tmp_path / "c.h5").rows) == 5
    assert next(instalments()) == 11
    extract(tmp_path / "p", tmp_path / "c.h5", say=(said := []).append, **options)
    assert "Computed 11 photos; 9 were known." in said


def test_added_photos_follow_the_recipe_and_outlast_reruns(tmp_path, options):
    home, out, said = write_photos(tmp_path / "p"), tmp_path / "c.h5", []
    (tmp_path / "g.csv").write_text("path,site\nred/0.jpg,north\n")
    options |= {"fit": "pad", "columns": tmp_path / "g.csv"}
    before = extract(home, out, **options)
    files = sorted(write_photos(tmp_path / "new", ["blue"], 3, seed=50).glob("*/*"))
    (broken := tmp_path / "new" / "blue" / "broken.jpg").write_text("x")
    known = shutil.copy(home / "red" / "0.jpg", tmp_path / "new" / "known.jpg")
    picture("grey").save(elsewhere := tmp_path / "grey.png")
    home.rename(tmp_path / "unmounted")
    add_photos(out, [*files, files[0], broken, known, tmp_path / "gone.jpg"], "used", said.append)
    cache = add_photos(out, [elsewhere, files[1]], "used", said.append)
    assert len(said) == 2 and cache.rows[:8].equals(before.rows)
    assert (cache.head_inputs[:8] == before.head_inputs[:]).all()
    assert photo_files(cache.rows[8:], cache.sources) == [elsewhere, *files]
    assert (cache.rows[8:][["label", "site"]] == "").all(axis=None)
    broken.unlink()
    listed = extract(files[0].parent, tmp_path / "d.h5", **options | {"columns": ()})
    assert (cache.head_inputs[9:] == listed.head_inputs[:]).all()

    shutil.rmtree(tmp_path / "new")
    (tmp_path / "unmounted").rename(home)
    picture("red", 9).save(home / "red" / "more.jpg")
    again = extract(home, out, **options)
    assert again.sources == cache.sources
    assert again.rows[9:].to_csv(index=False) == cache.rows[8:].to_csv(index=False)
    assert (again.head_inputs[9:] == cache.head_inputs[8:]).all()
    with pytest.raises(ValueError, match="already has a source 'used'"):
        extract([home, write_photos(tmp_path / "used", seed=70)], out, **options)
    assert len(extract(home, out, overwrite=True, say=said.append, **options).rows) == 9
    assert "--overwrite drops the photos that were added as 'used'" in said


def test_an_added_photo_that_is_filed_into_a_listed_source_keeps_one_row(tmp_path, options):
    extract(home := write_photos(tmp_path / "p"), out := tmp_path / "c.h5", **options)
    files = [tmp_path / "a.jpg", tmp_path / "b.jpg"]
    for seed, file in enumerate(files, 70):
        picture("red", seed).save(file)
    before = add_photos(out, files, "today", print)
    features = dict(zip(before.rows["digest"], before.head_inputs[:].tolist(), strict=True))
    for file, sources in zip(files, (["p", "today"], ["p"]), strict=True):
        file.rename(home / "red" / file.name)
        cache = extract(home, out, **options)
        assert [source.name for source in cache.sources] == sources
        assert sorted(cache.rows["digest"]) == sorted(features)
        assert cache.head_inputs[:].tolist() == [features[one] for one in cache.rows["digest"]]
    assert set(cache.rows["source"]) == {"p"}


def test_photos_are_not_added_to_a_listed_source_or_to_imported_features(tmp_path, options):
    extract(write_photos(tmp_path / "p"), tmp_path / "c.h5", **options)
    write_cache(make_cache(), tmp_path / "imported.h5")
    picture("blue").save(new := tmp_path / "new.jpg")
    for name, cause in {
        "c.h5": "already has a source named 'p'",
        "imported.h5": "imported",
    }.items():
        before = (tmp_path / name).read_bytes()
        with pytest.raises(ValueError, match=cause):
            add_photos(tmp_path / name, [new], "p", print)
        assert (tmp_path / name).read_bytes() == before
