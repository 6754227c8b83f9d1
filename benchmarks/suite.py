"""Error targets, unknown classes and near copies on real sets, through the exported graph.

    suite.py FOLDER

FOLDER holds index.csv (set, source, role, label) and convnext.npy, its features row for row.
"""

import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from lastlayer.cache import from_arrays
from lastlayer.export import export_model
from lastlayer.serve_min.model import Model
from lastlayer.study import Settings, Study, fit_study, open_study
from lastlayer.study.sections import withheld
from lastlayer.study.settings import Confidence, Gate, Roles, Splits

TRIALS = 3
MAX_ERROR = 0.05


def home_sets(folder: Path) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    features, index = np.load(folder / "convnext.npy"), pd.read_csv(folder / "index.csv", dtype=str)
    for name, rows in index[index["role"] == "home"].groupby("set", sort=False):
        yield name, features[rows.index].astype(np.float32), rows["label"].to_numpy(str)


def seventy_percent(labels: np.ndarray, seed: int) -> np.ndarray:
    order = pd.Series(np.random.default_rng(seed).random(len(labels)))
    return (order.groupby(labels).rank(pct=True) <= 0.7).to_numpy()


def exported(study: Study) -> Model:
    with tempfile.TemporaryDirectory() as folder:
        export_model(study, folder)
        return Model(folder, threads=1)


def mapie_cutoff(confidence: np.ndarray, right: np.ndarray) -> float:
    """Its defaults, for the precision of "this answer is right"."""
    from mapie.risk_control import BinaryClassificationController

    controller = BinaryClassificationController(
        lambda x: np.column_stack([1 - x[:, 0], x[:, 0]]), "precision", 1 - MAX_ERROR
    )
    with warnings.catch_warnings(action="ignore"):
        found = controller.calibrate(confidence[:, None], 1 * right).best_predict_param
    return np.inf if found is None else found


def error_target(x: np.ndarray, labels: np.ndarray, seed: int) -> dict[str, float]:
    given = seventy_percent(labels, seed)
    settings = Settings(confidence=Confidence(max_error=MAX_ERROR))
    study = open_study(from_arrays(x[given], labels[given]), settings)
    fresh, judged = exported(study).run(x[~given]), fit_study(study).held_out
    wrong = np.array(study.split.classes)[fresh["logits"].argmax(axis=1)] != labels[~given]
    cutoff = mapie_cutoff(judged.confidence[judged.accepted], judged.correct[judged.accepted])
    theirs = fresh["accepted"] & (fresh["probabilities"].max(axis=1) >= cutoff)
    return {
        f"{name} {what}": value
        for name, rows in {"lastlayer": fresh["automatic"], "MAPIE": theirs}.items()
        for what, value in {
            "automatic": rows.mean(),
            "wrong": wrong[rows].mean() if rows.any() else np.nan,
        }.items()
    }


def unknown_classes(x: np.ndarray, labels: np.ndarray, seed: int) -> dict[str, float]:
    """A third of the classes is withheld. Half of those classes then serve as outside photos."""
    absent = np.random.default_rng(1).permutation(np.unique(labels))[seed::TRIALS]
    outside, new = np.isin(labels, absent[::2]), np.isin(labels, absent[1::2])
    given = seventy_percent(labels, seed) & ~outside & ~new
    study = open_study(from_arrays(x[given], labels[given]))
    accepted, rows = exported(study).run(x)["accepted"], given | outside
    cache = from_arrays(
        x[rows],
        np.where(outside, "?" + labels, labels)[rows],
        columns={"source": np.where(outside, "other", "home")[rows]},
    )
    home = Roles(home="home", outside=("other",))
    learned = exported(open_study(cache, Settings(roles=home, gate=Gate("learned")))).run(x)
    without_target = withheld.section(fit_study(study)).tables[0].rows[0]
    return {
        "foretold": without_target["answered_automatically"].value,
        "withheld accepted": accepted[outside | new].mean(),
        "new accepted": accepted[new].mean(),
        "new, learned gate": learned["accepted"][new].mean(),
        "known, learned gate": learned["accepted"][~rows & ~new].mean(),
    }


def grocery(folder: Path) -> None:
    features, index = np.load(folder / "convnext.npy"), pd.read_csv(folder / "index.csv", dtype=str)
    home, test = (
        index[(index["set"] == "grocery") & (index["role"] == role)] for role in ("home", "shifted")
    )
    for near_copies in (False, True):
        study = open_study(
            from_arrays(features[home.index], home["label"]),
            Settings(splits=Splits(near_copies=near_copies)),
        )
        fresh = (
            exported(study).run(features[test.index].astype(np.float32))["logits"].argmax(axis=1)
        )
        print(
            f"grocery, near_copies = {near_copies}: {len(set(study.split.groups)):,} units, "
            f"{fit_study(study).held_out.correct.mean():.1%} reported, "
            f"{(np.array(study.split.classes)[fresh] == test['label']).mean():.1%} on its test"
        )


if __name__ == "__main__":
    for trial in (error_target, unknown_classes):
        table = pd.DataFrame(
            {"set": name, **trial(x, labels, seed)}
            for name, x, labels in home_sets(Path(sys.argv[1]))
            for seed in range(TRIALS)
        )
        means = table.groupby("set", sort=False).mean()
        means.loc["mean"] = means.mean()
        print((100 * means).round(1).to_string(), flush=True)
    grocery(Path(sys.argv[1]))
