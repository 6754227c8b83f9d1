"""False alarms and alarms of `drift` on batches of 50, through the exported graph.

    python benchmarks/drift.py SUITE/convnext.npy

index.csv lies beside the features, with the columns set, source, role (home or shifted) and label.
Each trial fits on 70% of each home class; batches come from the other 30% and from shifted sources.
"""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from lastlayer.cache import from_arrays
from lastlayer.export import export_model
from lastlayer.serve_min.drift import Readings, Reference, detect_drift
from lastlayer.serve_min.model import Model
from lastlayer.study import open_study

BATCH = 50


def verdicts(
    model: Model, features: np.ndarray, seed: int, batches: int
) -> Iterator[dict[str, bool]]:
    reference, outputs = Reference.from_json(model.metadata["reference"]), model.run(features)
    p, random = outputs["probabilities"], np.random.default_rng(seed)
    columns = outputs["gate_score"], outputs["accepted"], p.max(axis=1), p.argmax(axis=1)
    for _ in range(batches):
        rows = random.choice(len(features), BATCH, replace=False)
        drift = detect_drift(reference, Readings(*(one[rows] for one in columns)), model.classes)
        yield {"alarms": drift.drifted} | {signal.name: signal.moved for signal in drift.signals}


def measure(path: Path, trials: int = 5, batches: int = 40) -> pd.DataFrame:
    features = np.load(path).astype(np.float32)
    index, results = pd.read_csv(path.with_name("index.csv"), dtype=str), []
    for name, rows in index.groupby("set", sort=False):
        home = rows[rows["role"] == "home"]
        for seed in range(trials):
            given = home.groupby("label").sample(frac=0.7, random_state=seed)
            with tempfile.TemporaryDirectory() as folder:
                cache = from_arrays(features[given.index], given["label"].to_numpy(str))
                model = Model(export_model(open_study(cache), folder).graph)
            for (role, source), fresh in rows.drop(given.index).groupby(["role", "source"]):
                key = {"role": role, "set": name, "source": source}
                found = verdicts(model, features[fresh.index], seed, batches)
                results += [key | one for one in found]
    return pd.DataFrame(results).groupby(["role", "set", "source"]).mean()


if __name__ == "__main__":
    table = 100 * measure(Path(sys.argv[1]))
    print(table.round(1).to_string())
    print(f"False alarms on fresh home rows: {table.loc['home', 'alarms'].mean():.2f}%")
