"""The benchmark of the whole loop still runs: its person labels a real study on the page."""

import runpy
from dataclasses import replace

from helpers import ROOT, clusters, picture
from lastlayer.cache import Source, from_arrays, write_cache
from lastlayer.cache.label_store import LabelStore

NAMES = [f"Fruit-{letter}" for letter in "ABCDEFGHIJKL"]


def test_its_person_labels_a_pile_of_many_classes(browser, tmp_path, capsys):
    benchmark = runpy.run_path(ROOT / "benchmarks" / "whole_loop.py")
    for number, name in enumerate(NAMES):
        for part in ("train", "test"):
            (folder := tmp_path / "dataset" / part / name).mkdir(parents=True)
            for place in range(5):
                picture(seed=[number, place, len(part)]).save(folder / f"{place}.jpg")
    truth = benchmark["lay_out"](tmp_path / "dataset", tmp_path, NAMES, each=5)
    assert len(list(tmp_path.glob("day[123]/*.jpg"))) == 60

    # Features that are made up stand in for a backbone's.
    by_stem = {digest[:12]: name for digest, name in truth.items()}
    files = sorted((tmp_path / "photos").iterdir(), key=lambda file: by_stem[file.stem])
    features, _ = clusters(len(NAMES), each=5, noise=0.3)
    cache = from_arrays(features, [""] * 60, columns={"path": [file.name for file in files]})
    sources = [Source("home", "imported", tmp_path / "photos")]
    write_cache(replace(cache, sources=sources), tmp_path / "photos.h5")
    truth = dict(zip(cache.rows["digest"], (by_stem[file.stem] for file in files), strict=True))

    loop = benchmark["Loop"](tmp_path, truth, browser)
    verdict = loop.on_the_page("label", "photos.h5")
    records = LabelStore(tmp_path / "photos.labels.db").read()
    assert {record.digest: record.label for record in records} == truth
    assert loop.effort["looks"] == len(records) and verdict in capsys.readouterr().out
