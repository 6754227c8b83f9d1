"""What a command may replace, and what its folder may give away."""

import base64
import errno
import io
import re
import zipfile
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

from helpers import make_cache, picture
from lastlayer.cache import Source
from lastlayer.serve_min.finding import files_under
from lastlayer.study import Settings, compare_caches, open_study, write_report
from lastlayer.study.settings import Roles

CACHE = make_cache(each=20, outside=10)


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and ".memo" not in path.parts)
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


@pytest.mark.parametrize("name", ["results.json", "report.html", "tables/classes.csv"])
def test_a_users_file_stops_the_report(tmp_path, name):
    (tmp_path / "tables").mkdir()
    (tmp_path / name).write_text("mine")
    with pytest.raises(ValueError, match=f"{name} is not on record"):
        write_report(open_study(CACHE), tmp_path)
    assert contents(tmp_path) == {name: b"mine"}


def test_a_comparison_does_not_replace_a_report(tmp_path):
    write_report(open_study(CACHE), tmp_path)
    before = contents(tmp_path)
    with pytest.raises(ValueError, match="was written by `lastlayer report`"):
        compare_caches(open_study(CACHE), [CACHE], tmp_path)
    assert contents(tmp_path) == before and list(files_under(tmp_path)) == []


def test_a_full_disk_leaves_the_old_report_whole(tmp_path, monkeypatch):
    write_report(open_study(CACHE), tmp_path)
    before, write_text = contents(tmp_path), Path.write_text

    def filling(path, text, **options):
        write_text(path, text[:9], **options)
        if path.suffix == ".html":
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_text", filling)
    with pytest.raises(OSError, match="No space"):
        write_report(open_study(CACHE, Settings(seed=1)), tmp_path)
    assert contents(tmp_path) == before


def test_a_report_gives_away_no_home_comment_or_unused_column(tmp_path):
    home, count = tmp_path / "home" / "alice", len(CACHE.rows)
    paths = [home / ("scans" if n % 2 else "more") / f"{n}.jpg" for n in range(count)]
    for n, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        picture(seed=n).save(path, comment=b"taken by alice")
    paths[-11] = Path("/mnt/elsewhere.jpg")
    recipe = replace(CACHE.provenance.recipe, model=f"local-dir:{home}/net")
    cache = replace(
        CACHE,
        rows=CACHE.rows.assign(path=[*map(str, paths)], patient="alice", site=["n", "s"] * 45),
        sources=[Source(source.name, "csv", tmp_path) for source in CACHE.sources],
        provenance=replace(CACHE.provenance, recipe=recipe),
        skipped=pd.DataFrame({"source": ["home"], "path": f"{home}/x", "reason": f"bad {home}/x"}),
    )
    page = write_report(open_study(cache, Settings(slices=("site",))), tmp_path / "r").page
    thumbnails = re.findall(r'image/jpeg;base64,([^"]+)', page.read_text("utf-8"))
    published = [path.read_bytes() for path in page.parent.rglob("*") if path.is_file()]
    assert thumbnails and b"alice" not in b"".join([*published, *map(base64.b64decode, thumbnails)])
    predictions = pd.read_csv(page.parent / "tables" / "predictions.csv")
    assert predictions["path"][1] == "scans/1.jpg" and "site" in predictions


@pytest.fixture
def photos(tmp_path):
    """A cache of real files. Rows 0 and 1 hold one magenta photo, under wrong labels."""
    cache = make_cache(each=20, path=[f"{n}.jpg" for n in range(80)])
    for n in range(80):
        (picture(seed=n) if n > 1 else Image.new("RGB", (64, 48), "magenta")).save(
            tmp_path / f"{n}.jpg"
        )
    rows = cache.rows.copy()
    rows.loc[:1, "label"], rows.loc[1, "digest"] = ["bee", "cow"], rows.loc[0, "digest"]
    (tmp_path / "fixes.csv").write_text("path,label\n0.jpg,\n")
    return replace(cache, rows=rows, sources=[Source("home", "csv", tmp_path)])


def shows_magenta(written):
    """In the page, and among the thumbnails that are kept for the next run."""
    shown = re.findall(r'image/jpeg;base64,([^"]+)', written.page.read_text("utf-8"))
    with zipfile.ZipFile(written.page.parent / ".memo" / "thumbnails.zip") as store:
        kept = [store.read(name) for name in store.namelist()]
    assert shown and kept
    return [
        any(Image.open(io.BytesIO(jpeg)).getpixel((9, 9))[0:3:2] > (250, 250) for jpeg in jpegs)
        for jpegs in (map(base64.b64decode, shown), kept)
    ]


def test_a_dropped_photo_is_only_named_and_its_thumbnail_is_forgotten(photos, tmp_path):
    assert shows_magenta(write_report(open_study(photos), tmp_path / "r")) == [True, True]
    written = write_report(
        open_study(photos, Settings(corrections=tmp_path / "fixes.csv")), tmp_path / "r"
    )
    assert shows_magenta(written) == [False, False] and '"0.jpg"' in written.page.read_text("utf-8")


def test_an_ignored_source_is_not_shown_under_another_name_either(photos, tmp_path):
    sources = [*photos.sources, Source("private", "csv", tmp_path)]
    rows = photos.rows.assign(source=["private", *["home"] * 79])
    study = open_study(
        replace(photos, rows=rows, sources=sources), Settings(roles=Roles(ignore=("private",)))
    )
    written = write_report(study, tmp_path / "r")
    assert shows_magenta(written) == [False, False] and 'home/1.jpg"' in written.page.read_text(
        "utf-8"
    )


@pytest.mark.parametrize("model", ["imported", "another"])
@pytest.mark.parametrize("dropped_in", [0, 1])
def test_a_comparison_shows_no_photo_that_either_study_leaves_out(
    photos, tmp_path, model, dropped_in
):
    features = photos.features.copy()
    features[:8] = features[-8:] + 0.5 * features[8:16]
    made = replace(photos.provenance, recipe=replace(photos.provenance.recipe, model=model))
    caches = [photos, replace(photos, features=features, provenance=made)]
    first, other = studies = [open_study(cache) for cache in caches]
    assert shows_magenta(compare_caches(first, [other], tmp_path / "c")) == [True, True]
    studies[dropped_in] = open_study(
        caches[dropped_in], Settings(corrections=tmp_path / "fixes.csv")
    )
    assert shows_magenta(compare_caches(studies[0], studies[1:], tmp_path / "c")) == [False, False]
