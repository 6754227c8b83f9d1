"""What the middle layers gain, from 300 labelled photos and with a 5% error target.

    middle_layers.py CACHES FOLDER... [--through-graph 40]

Each FOLDER has a folder of photos for each class, and is extracted once into the folder CACHES.
Each of three trials learns from 300 photos, and its layer answers the others from their cached
features. The first trial is also exported, and the graph must give the same answers when it is
shown some of those photos themselves. fine_tuning.py is the peer.
"""

import argparse
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from lastlayer.analysis.last_layer import Answers
from lastlayer.cache import Cache
from lastlayer.export import export_model
from lastlayer.extract import extract
from lastlayer.serve_min.model import Model
from lastlayer.study import Settings, Study, fit_study, open_study
from lastlayer.study.settings import Confidence
from timing import agree

GIVEN, TRIALS = 300, 3
SETTINGS = Settings(confidence=Confidence(max_error=0.05))


def draw(folder: Path, seed: int) -> pd.DataFrame:
    """The `path` and `label` of every photo, and whether it is among the 300 that are `given`."""
    paths = sorted(folder.glob("*/*"))
    photos = pd.DataFrame({"path": paths, "label": [path.parent.name for path in paths]})
    shuffled = photos.iloc[np.random.default_rng(seed).permutation(len(photos))]
    in_turns = shuffled.groupby("label").cumcount().sort_values(kind="stable")
    return photos.assign(given=photos.index.isin(in_turns.index[:GIVEN]))


def check_graph(study: Study, paths: list[Path], expected: Answers, count: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        export_model(study, folder)
        model = Model(folder)
    sample = np.random.default_rng(0).permutation(len(paths))[:count]
    answers = model.answer([paths[row] for row in sample])
    labels = np.array([answer["top"][0]["label"] for answer in answers])
    decisions = np.array([answer["decision"] for answer in answers])
    differs = (labels != expected.label[sample]) | (decisions != expected.decision[sample])
    agree(f"share of {len(sample)} photos that the graph answers otherwise", differs.mean(), 0.01)


def trials(folder: Path, cache: Cache, through_graph: int) -> Iterator[dict[str, object]]:
    paths = pd.Series([cache.sources[0].file(path).resolve() for path in cache.rows["path"]])
    for seed in range(TRIALS):
        photos = draw(folder, seed)
        given = paths.isin(photos["path"][photos["given"]]).to_numpy()
        fresh = np.flatnonzero(~given)
        for layers, whole in {"last": replace(cache, middle=None), "all": cache}.items():
            start = time.process_time()
            study = open_study(whole.select(np.flatnonzero(given)), SETTINGS)
            layer = fit_study(study).classifier.layer_
            seconds = time.process_time() - start
            answers = layer.answer(whole.head_inputs[fresh])
            wrong = answers.label != cache.rows["label"].to_numpy(str)[fresh]
            if through_graph and seed == 0 and layers == "all":
                check_graph(study, list(paths[fresh]), answers, through_graph)
            yield {
                "layers": layers,
                "set": folder.name,
                "accuracy": 100 * (1 - wrong.mean()),
                "automatic": 100 * answers.automatic.mean(),
                "wrong": 100 * wrong[answers.automatic].mean() if answers.automatic.any() else None,
                "CPU seconds to fit": seconds,
            }


def main(caches: Path, folders: list[Path], through_graph: int) -> None:
    rows = []
    caches.mkdir(exist_ok=True)
    for folder in map(Path.resolve, folders):
        start = time.process_time()
        cache = extract(folder, caches / f"{folder.name}.h5", say=lambda message: None)
        seconds = time.process_time() - start
        print(f"{folder.name}: {len(cache.rows)} photos, {seconds:.0f} CPU seconds", flush=True)
        rows += trials(folder, cache, through_graph)
    for layers, of_layers in pd.DataFrame(rows).groupby("layers", sort=False):
        table = of_layers.drop(columns="layers").groupby("set", sort=False).mean()
        table.loc["mean"] = table.mean()
        print(f"\n--layers {layers}\n{table.round(1).to_string()}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("caches", type=Path)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--through-graph", type=int, default=40, metavar="PHOTOS")
    main(**vars(parser.parse_args()))
