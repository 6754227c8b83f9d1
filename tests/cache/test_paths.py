"""A cache finds its photos without saying whose home folder they are in."""

import ntpath
import os
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest

from helpers import make_cache
from lastlayer.cache import Source, from_arrays, import_files, read_cache, write_cache
from lastlayer.cache.records import photo_files


@pytest.fixture(params=["plain", "linked"])
def home(request, tmp_path, monkeypatch):
    (real := tmp_path / "users" / "alice").mkdir(parents=True)
    (link := tmp_path / "alice-link").symlink_to(real)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(real if request.param == "plain" else link))
    return real


def all_text(path):
    with h5py.File(path) as file:
        names = []
        file.visit(names.append)
        columns = [file[name] for name in names if isinstance(file[name], h5py.Dataset)]
        return str([dict(file.attrs), [column[:].tolist() for column in columns]])


def cache_of(root):
    cache = make_cache(each=2)
    return replace(
        cache,
        sources=[Source("home", "csv", root)],
        provenance=replace(cache.provenance, checkpoint=root / "w.safetensors"),
        skipped=pd.DataFrame({"source": ["home"], "path": ["a"], "reason": [f"no {root / 'a'}"]}),
    )


@pytest.mark.parametrize("folder", ["scratch", "users", "users/alice", "users/alice/caches"])
def test_the_home_folder_is_not_spelled_out(tmp_path, home, folder):
    write_cache(cache_of(home / "photos"), out := tmp_path / folder / "c.h5")
    assert "alice" not in all_text(out)
    assert read_cache(out).sources[0].root == home / "photos"
    assert read_cache(out).provenance.checkpoint == home / "photos" / "w.safetensors"


@pytest.mark.parametrize("project", ["users/alice/project", "data/project"])
@pytest.mark.parametrize("photos", ["photos", "~"])
def test_a_cache_moves_with_its_photos(tmp_path, home, project, photos):
    write_cache(cache_of(tmp_path / project / photos), tmp_path / project / "c.h5")
    moved = (tmp_path / project).rename(tmp_path / "moved")
    assert read_cache(moved / "c.h5").sources[0].root == moved / photos


def test_a_tables_paths_keep_the_home_folder_to_themselves(tmp_path, home):
    photos = [home / "a.jpg", home / "b.jpg", tmp_path / "c.jpg"]
    (tmp_path / "data").mkdir()
    (table := tmp_path / "data" / "l.csv").write_text(
        f"path,label\n{photos[0]},x\n../users/alice/b.jpg,x\n{photos[2]},y\n"
    )
    np.save(tmp_path / "f.npy", np.eye(3))
    caches = [
        import_files(tmp_path / "f.npy", table),
        from_arrays(np.eye(3), list("xxy"), columns={"path": photos}),
    ]
    for number, cache in enumerate(caches):
        write_cache(cache, out := tmp_path / f"{number}.h5")
        again = read_cache(out)
        assert "alice" not in all_text(out)
        assert [file.resolve() for file in photo_files(again.rows, again.sources)] == photos


def test_photos_on_another_windows_drive_are_stored_by_their_whole_path(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(os.path, "relpath", lambda *_: ntpath.relpath("D:/photos", "C:/caches"))
        write_cache(cache_of(Path("/elsewhere")), tmp_path / "c.h5")
    assert read_cache(tmp_path / "c.h5").sources[0].root == Path("/elsewhere").resolve()


def test_a_linked_output_is_written_through(tmp_path):
    (tmp_path / "c.h5").symlink_to(real := tmp_path / "big" / "disk" / "c.h5")
    write_cache(cache_of(tmp_path / "photos"), tmp_path / "c.h5")
    assert read_cache(real).sources[0].root == tmp_path / "photos"
