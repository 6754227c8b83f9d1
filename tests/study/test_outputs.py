"""What a command may replace, and what its folder may give away."""

import base64
import errno
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from helpers import make_cache, picture
from lastlayer.cache import Source
from lastlayer.serve_min.finding import files_under
from lastlayer.study import Settings, compare_caches, open_study, write_report
from lastlayer.study.report.folder import writing

CACHE = make_cache(each=20, outside=10)


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and ".memo" not in path.parts)
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def write(out, files, command="report"):
    with writing(out, command) as output:
        for name, text in files.items():
            (output.draft / name).write_text(text)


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


def test_only_our_unedited_files_are_cleared(tmp_path):
    write(tmp_path, {"a": "1", "b": "1", "c": "1"})
    write(tmp_path, {"d": "1"}, "export")
    (tmp_path / "b").write_text("edited")
    write(tmp_path, {"c": "2"})
    assert {p.name: p.read_text() for p in tmp_path.glob("?")} == {
        "b": "edited",
        "c": "2",
        "d": "1",
    }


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


@pytest.mark.parametrize("renames", [0, 1, 2])
def test_a_killed_run_leaves_nothing_that_stops_or_outlasts_the_next(tmp_path, renames):
    write(tmp_path, {"a": "1", "b": "1"})
    code = f"""
import os, pathlib
from lastlayer.study.report.folder import writing
left, real = iter(range({renames}, -1, -1)), pathlib.Path.replace
pathlib.Path.replace = lambda *given: real(*given) if next(left) else os._exit(9)
with writing(pathlib.Path("."), "report") as output:
    for name in "ab":
        (output.draft / name).write_text("2")
"""
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path).returncode == 9
    write(tmp_path, {"a": "3", "b": "3"})
    assert sorted(path.name for path in tmp_path.iterdir()) == [".lastlayer.json", "a", "b"]


def test_a_second_writer_is_turned_away(tmp_path):
    with writing(tmp_path, "report"), pytest.raises(OSError, match="another command"):
        write(tmp_path, {"a": "1"})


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
