"""One cache among several writers, readers and machines."""

import errno
import os
import subprocess
import sys
from dataclasses import replace

import h5py
import numpy as np
import pytest

from helpers import make_cache, run
from lastlayer.cache import read_cache, write_cache

HOLD_DRAFT = """
from pathlib import Path
from lastlayer.serve_min.outputs import writing_file
with writing_file(Path(sys.argv[1]), "import") as draft:
    draft.write_text("half a cache")
    print(flush=True), input()
"""
HOLD_FOR_WRITING = "import h5py; file = h5py.File(sys.argv[1], 'r+'); print(flush=True); input()"


@pytest.fixture
def hold():
    """Starts another program that holds a path until it is killed."""
    started = []

    def hold(code, path):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        started.append(
            subprocess.Popen([sys.executable, "-c", f"import sys\n{code}", path], **pipes)
        )
        assert started[-1].stdout.readline()
        return started[-1]

    yield hold
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture
def importing(tmp_path):
    np.save(tmp_path / "f.npy", np.eye(2))
    (tmp_path / "l.csv").write_text("label\na\nb\n")
    return ["import", "--features", tmp_path / "f.npy", "--labels", tmp_path / "l.csv"]


def test_a_second_writer_is_turned_away_and_a_killed_one_is_cleared(
    tmp_path, importing, hold, capsys
):
    (folder := tmp_path / "out").mkdir()
    first = hold(HOLD_DRAFT, out := folder / "c.h5")
    assert run(*importing, "--out", out, "--overwrite") == 1
    assert "another command is writing" in capsys.readouterr().err
    assert (folder / ".c.h5.writing").read_text() == "half a cache"
    first.kill()
    first.wait()
    assert run(*importing, "--out", out) == 0 and list(folder.iterdir()) == [out]


def test_a_cache_opens_while_another_program_holds_it(tmp_path, hold):
    write_cache(cache := make_cache(), tmp_path / "c.h5")
    hold(HOLD_FOR_WRITING, tmp_path / "c.h5")
    assert (read_cache(tmp_path / "c.h5").features[:] == cache.features).all()


def test_a_refusal_by_the_system_is_not_called_damage(tmp_path, monkeypatch, capsys):
    def stale(*_, **__):
        raise OSError(errno.ESTALE, "Unable to open file")

    write_cache(make_cache(), tmp_path / "c.h5")
    monkeypatch.setattr(h5py, "File", stale)
    assert run("info", tmp_path / "c.h5") == 1
    assert capsys.readouterr().err.endswith(f"c.h5: {os.strerror(errno.ESTALE)}\n")


def test_only_a_cache_is_ever_overwritten(tmp_path, importing, capsys):
    cache = make_cache()
    shard = replace(cache, provenance=replace(cache.provenance, shard=[1, 1]))
    write_cache(shard, part := tmp_path / "part.h5")
    with h5py.File(theirs := tmp_path / "theirs.h5", "w") as file:
        file["features"] = np.eye(2)
    for command, out in [
        (importing, importing[4]),
        (importing, theirs),
        (["merge", part], theirs),
        (["merge", part], part),
    ]:
        before = out.read_bytes()
        assert run(*command, "--out", out, "--overwrite") == 1
        assert "would replace" in capsys.readouterr().err and out.read_bytes() == before
    with pytest.raises(ValueError, match="exists"):
        write_cache(cache, theirs, overwrite=True)
    assert [run(*importing, "--out", part, *more) for more in ([], ["--overwrite"])] == [1, 0]
