import tracemalloc
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest

from helpers import make_cache
from lastlayer.cache import Recipe, from_arrays, read_cache, write_cache
from lastlayer.cache.hdf5 import FORMAT_VERSION
from lastlayer.cache.matrices import BLOCK_ROWS, Lazy, stacked, take

NAMES = ["007", "NA", "é/ß", "=1+1"]


def test_everything_comes_back_and_plain_h5py_reads_it(tmp_path):
    cache = make_cache(NAMES, own=NAMES, **{"a/b c": ["x", ""] * 240})
    write_cache(cache, tmp_path / "c.h5")
    again = read_cache(tmp_path / "c.h5")
    pd.testing.assert_frame_equal(again.rows, cache.rows, check_dtype=False)
    assert (again.sources, again.provenance, again.outputs.names) == (
        cache.sources,
        cache.provenance,
        NAMES,
    )
    with h5py.File(tmp_path / "c.h5") as file:
        assert (file["features"][:] == cache.features).all()
        assert file["logits"][:] == pytest.approx(cache.logits[:], rel=1e-6)
        assert file["rows/label"].asstr()[-1] == "=1+1"


def test_a_zero_shot_head_stays_one(tmp_path):
    cache = make_cache(NAMES, own=NAMES)
    write_cache(replace(cache, outputs=replace(cache.outputs, zero_shot=True)), tmp_path / "c.h5")
    assert read_cache(tmp_path / "c.h5").outputs.zero_shot and not cache.outputs.zero_shot


def test_weights_are_the_same_if_either_digest_is():
    recipe = Recipe("net", "named", tensors_digest="tensors", revision="abc")
    assert recipe == replace(recipe, weights_digest="renamed", revision="def")
    assert recipe == Recipe("net", "named") != Recipe("net", "other")
    other = replace(recipe, weights_digest="other", tensors_digest="others")
    assert recipe.differences(other) == ["weights digest: named against other"]


def test_compact_recomputes_logits(tmp_path):
    cache = make_cache(NAMES, own=NAMES)
    write_cache(replace(cache, compact=True), tmp_path / "c.h5")
    again = read_cache(tmp_path / "c.h5")
    assert again.stored_logits is None and again.features.dtype == np.float16
    assert again.logits[:] == pytest.approx(cache.logits[:], abs=0.02)


def test_a_failed_or_unasked_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "c.h5"
    write_cache(make_cache(), path)
    before = path.read_bytes()
    huge = replace(from_arrays([[1.0], [1e9]], ["a", "b"]), compact=True)
    with pytest.raises(ValueError, match="exists"):
        write_cache(huge, path)
    with pytest.raises(ValueError, match="overflows float16"):
        write_cache(huge, path, overwrite=True)
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]


def test_an_open_cache_keeps_its_complete_earlier_state(tmp_path):
    first = make_cache()
    write_cache(first, tmp_path / "c.h5")
    reader = read_cache(tmp_path / "c.h5")
    write_cache(make_cache(each=7), tmp_path / "c.h5", overwrite=True)
    assert (reader.features[:] == first.features).all()
    assert len(read_cache(tmp_path / "c.h5").rows) == 28


def test_files_that_are_not_caches_say_which(tmp_path):
    for name in ("newer", "cut"):
        write_cache(make_cache(), tmp_path / name)
    with h5py.File(tmp_path / "newer", "r+") as file:
        file.attrs["format_version"] = 99
    (tmp_path / "cut").write_bytes((tmp_path / "cut").read_bytes()[:5000])
    h5py.File(tmp_path / "foreign", "w").close()
    (tmp_path / "text").write_text("hello")
    (tmp_path / "busy.partial").touch()
    for name, cause in {
        "newer": "newer cache format 99",
        "cut": "damaged",
        "foreign": "HDF5 file but not",
        "text": "not an HDF5 file",
        "absent": "does not exist",
        "busy": "not finished",
    }.items():
        with pytest.raises(ValueError, match=cause):
            read_cache(tmp_path / name)


@pytest.mark.parametrize("padded", [False, True])
def test_one_long_cell_costs_only_its_own_length(tmp_path, monkeypatch, padded):
    notes = ["é" * 10_000] + ["x"] * 2999
    cache = make_cache(each=750, note=notes)
    tracemalloc.start()
    if padded:  # as format 1 stored it
        monkeypatch.setattr("lastlayer.cache.hdf5._LONGEST_PADDED_TEXT", 10**6)
    write_cache(cache, tmp_path / "c.h5")
    if padded:
        tracemalloc.reset_peak()
    again = read_cache(tmp_path / "c.h5")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert again.rows["note"].tolist() == notes and peak < 3000 * 20_000 / 4


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_every_format_still_opens(version):
    cache = read_cache(Path(__file__).parents[1] / "stored" / f"cache-{version}.h5")
    assert cache.rows["label"].unique().tolist() == ["ant", "bee"]
    assert cache.features[:] == pytest.approx(make_cache(("ant", "bee"), each=40).features)
    assert cache.extra_columns == ["site"] and cache.outputs.weight.shape == (2, 16)
    if version < 4:
        assert cache.middle is None and cache.head_inputs is cache.features
    else:
        assert cache.middle[:] == pytest.approx(cache.features[:, :6] ** 2)
        assert cache.provenance.recipe.middle == [6]


@pytest.mark.parametrize("compact", [False, True])
def test_middle_layers_are_stored_beside_the_features(tmp_path, compact):
    both = np.arange(15.0).reshape(3, 5)
    cache = from_arrays(both[:, :2], list("aba"), middle=both[:, 2:])
    write_cache(replace(cache, compact=compact), tmp_path / "c.h5")
    again = read_cache(tmp_path / "c.h5")
    assert (again.features[:] == both[:, :2]).all() and again.middle.dtype == again.features.dtype
    assert (again.select(np.array([2, 0])).head_inputs[:] == both[[2, 0]]).all()
    assert again.provenance.recipe != from_arrays(both[:, :2], list("aba")).provenance.recipe
    with pytest.raises(ValueError, match="2 rows of middle layers but 3 labels"):
        from_arrays(both, list("aba"), middle=both[:2])


def test_rows_are_gathered_in_any_order_across_blocks_and_files(tmp_path):
    whole = np.random.default_rng(0).random((3 * BLOCK_ROWS, 2), np.float32)
    index = np.random.default_rng(1).integers(len(whole), size=500)
    with h5py.File(tmp_path / "m.h5", "w") as file:
        for matrix in (Lazy(whole.shape, whole.__getitem__), file.create_dataset("m", data=whole)):
            assert (take(matrix, index) == whole[index]).all()
    assert (stacked([whole[:10], whole[:0], whole[10:]], index)[:] == whole[index]).all()
