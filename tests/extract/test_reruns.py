"""A rerun loses nothing that is stored unless it is asked to."""

import os
import shutil
from pathlib import Path

import h5py
import pytest

pytest.importorskip("timm")

from helpers import picture, run, write_photos
from lastlayer.cache import read_cache


@pytest.fixture
def extract(tmp_path, tiny, capsys):
    """Extracts into c.h5. Returns what was printed, having checked a refusal or a success."""

    def extract(*arguments, refused=False):
        out = tmp_path / "c.h5"
        before = out.read_bytes() if out.exists() else None
        capsys.readouterr()
        assert run("extract", *arguments, "--out", out, *tiny) == int(refused)
        if refused:
            assert before == (out.read_bytes() if out.exists() else None)
        return capsys.readouterr()[refused]

    return extract


def rows_in(folder):
    return len(read_cache(folder / "c.h5").rows)


def write_listing(path, photos):
    lines = [f"{os.path.relpath(photo, path.parent)},{photo.parent.name}\n" for photo in photos]
    path.write_text("path,label\n" + "".join(lines))
    return path


def test_a_linked_class_on_an_unmounted_disk_stops_the_rerun(tmp_path, extract):
    photos = write_photos(tmp_path / "p", each=20)
    write_photos(tmp_path / "disk", ["blue"], 2)
    (photos / "blue").symlink_to(tmp_path / "disk" / "blue")
    extract(photos)
    (tmp_path / "disk").rename(tmp_path / "away")
    said = extract(photos, refused=True)
    assert "drop 2 of the 42 rows of 'p'" in said and "class blue" in said
    (tmp_path / "away").rename(tmp_path / "disk")
    assert "Computed 0 photos" in extract(photos)
    shutil.rmtree(tmp_path / "disk")
    assert "Computed 0 photos; 40 were known" in extract(photos, "--overwrite")


@pytest.mark.parametrize("options", [[], ["--sample", 100]])
def test_listed_photos_out_of_reach_keep_their_rows(tmp_path, extract, options):
    here, far = write_photos(tmp_path / "here", each=2), write_photos(tmp_path / "disk", seed=50)
    listing = write_listing(tmp_path / "p.csv", [*here.glob("*/*"), *far.glob("*/*")])
    extract(listing, *options)
    far.rename(tmp_path / "away")
    (here / "red" / "0.jpg").unlink()
    assert "kept the rows of 8" in extract(listing, *options) and rows_in(tmp_path) == 11
    (tmp_path / "away").rename(far)
    assert "Computed 0 photos; 11 were known" in extract(listing, *options)


@pytest.mark.parametrize("spoil", [Path.unlink, lambda photo: photo.write_text("cut short")])
def test_a_few_photos_may_go_but_not_a_large_share(tmp_path, extract, spoil):
    photos = write_photos(tmp_path / "p", each=14)
    extract(photos)
    for number in range(3):
        spoil(photos / "red" / f"{number}.jpg")
    extract(photos)
    assert rows_in(tmp_path) == 25
    for number in range(8):
        spoil(photos / "green" / f"{number}.jpg")
    assert "drop 8 of the 25 rows" in extract(photos, refused=True)


def test_renaming_editing_and_reshuffling_shards_lose_nothing(tmp_path, extract):
    photos = write_photos(tmp_path / "p", each=14)
    extract(photos)
    (photos / "red").rename(photos / "crimson")
    for number in range(14):
        picture("blue", number).save(photos / "green" / f"{number}.jpg")
    assert "Computed 14 photos" in extract(photos)
    extract(photos, "--shard", "1/2", "--overwrite")
    picture("grey").save(photos / "crimson" / "!first.jpg")
    assert "Computed 15 photos" in extract(photos, "--shard", "1/2")


def test_unfinished_work_survives_an_absence(tmp_path, extract, monkeypatch):
    photos = write_photos(tmp_path / "p", each=8)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", lambda _: os.close(-1))
        extract(photos, refused=True)
    (photos / "red").rename(tmp_path / "away")
    assert "8 of the 16 photos computed" in extract(photos, "--no-check", refused=True)
    (tmp_path / "away").rename(photos / "red")
    assert "Computed 0 photos" in extract(photos)


def test_columns_names_and_precision_are_not_dropped_unasked(tmp_path, extract):
    photos = write_photos(tmp_path / "p")
    (tmp_path / "g.csv").write_text("path,group,reason,file,box_area\nred/0.jpg,ann,r,f,b\n")
    (tmp_path / "names.txt").write_text("red\ngreen\nblue\n")
    columns, classes = ["--columns", tmp_path / "g.csv"], ["--classes", tmp_path / "names.txt"]
    extract(photos, *columns, *classes)
    assert read_cache(tmp_path / "c.h5").extra_columns == ["group", "reason", "file", "box_area"]
    assert "the column group" in extract(photos, *classes, refused=True)
    assert "--classes" in extract(photos, *columns, refused=True)
    assert "--compact" in extract(photos, *columns, *classes, "--compact", refused=True)
    assert "Computed 0 photos" in extract(photos, "--compact", "--overwrite")
    assert read_cache(tmp_path / "c.h5").compact


def test_leaf_classes_are_not_merged_unasked(tmp_path, extract):
    write_photos(tmp_path / "p" / "warm", ["red", "grey"], each=2)
    write_photos(tmp_path / "p" / "cold", ["green", "blue"], each=2)
    extract(tmp_path / "p", "--labels", "leaf")
    assert read_cache(tmp_path / "c.h5").provenance.read_with == ["--labels", "leaf"]
    assert "give --labels as before" in extract(tmp_path / "p", refused=True)


def test_no_input_is_overwritten(tmp_path, tiny, checkpoint, capsys):
    photo = write_photos(tmp_path / "p") / "red" / "0.jpg"
    listing = write_listing(tmp_path / "p.csv", [photo])
    (link := tmp_path / "link.h5").symlink_to(listing)
    for out in (listing, link, photo, checkpoint):
        before = out.read_bytes()
        assert run("extract", listing, "--out", out, *tiny, "--overwrite", "--no-check") == 1
        assert "would replace it" in capsys.readouterr().err and out.read_bytes() == before


def test_the_old_cache_is_closed_when_it_is_replaced_as_windows_requires(
    tmp_path, extract, monkeypatch
):
    replace = Path.replace

    def as_on_windows(draft, target):
        held = h5py.h5f.get_obj_ids(types=h5py.h5f.OBJ_FILE | h5py.h5f.OBJ_DATASET)
        if bytes(target) in map(h5py.h5f.get_name, held):
            raise PermissionError(13, "Access is denied")
        return replace(draft, target)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    photos = write_photos(tmp_path / "p")
    extract(photos)
    extract(photos)
    extract(photos, "--view", "blur=1", "--overwrite")
    picture("blue").save(photos / "red" / "new.jpg")
    with h5py.File(tmp_path / "c.h5"):
        assert "close any program" in extract(photos, "--view", "blur=1", refused=True)
    assert "Computed 0 photos; 9 were known" in extract(photos, "--view", "blur=1")
