"""How often `audit` gives a false verdict, how soon a true one, and what it finds on real shifts.

    python benchmarks/audit.py SUITE/convnext.npy [RUNS]

index.csv lies beside the features, with the columns set, source, role (home or shifted) and label.
Every trial looks after each check and stops at the first verdict.
"""

import functools
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from lastlayer.cache import from_arrays
from lastlayer.export import export_model
from lastlayer.review.audit import Verdict, failure_rate
from lastlayer.serve_min.model import Model
from lastlayer.study import Settings, open_study
from lastlayer.study.settings import Confidence

TARGET, ANSWER_COUNTS = 0.05, (100, 500, 2000)


def verdict(wrong: int, checked: int, answers: int) -> Verdict:
    place = np.arange(answers)
    failed, unknown = place < wrong, place >= checked
    rate = failure_rate(failed, ~failed & ~unknown, unknown, unknown, in_turn=~unknown)
    return Verdict.of(rate.low, rate.high, TARGET)


@functools.cache
def limits(answers: int) -> tuple[np.ndarray, np.ndarray]:
    """For each number of checks from 1: the fewest wrong that are not kept, and that are broken."""
    not_kept, broken, rows = 0, 1, []
    for checked in range(1, answers + 1):  # neither limit ever falls
        while not_kept <= checked and verdict(not_kept, checked, answers) is Verdict.KEPT:
            not_kept += 1
        while broken <= checked and verdict(broken, checked, answers) is not Verdict.BROKEN:
            broken += 1
        rows.append((not_kept, broken))
    return tuple(np.transpose(rows))


def first_verdict(are_wrong: np.ndarray) -> tuple[Verdict, int]:
    if not len(are_wrong):
        return Verdict.UNDECIDED, 0
    wrong, (not_kept, broken) = are_wrong.cumsum(), limits(len(are_wrong))
    place = np.flatnonzero((wrong < not_kept) | (wrong >= broken))[0]
    return Verdict.KEPT if wrong[place] < not_kept[place] else Verdict.BROKEN, place + 1


def summary(trials: list[tuple[Verdict, int]]) -> dict[str, float]:
    verdicts, checks = zip(*trials, strict=True)
    shares = {f"{kind} %": 100 * verdicts.count(kind) / len(trials) for kind in Verdict}
    return shares | {"median checks": float(np.median(checks))}


def simulated(runs: int) -> pd.DataFrame:
    """`broken` is false at the target, and `kept` from one wrong answer more."""
    random, rows = np.random.default_rng(0), {}
    for answers in ANSWER_COUNTS:
        for error in (0, 0.01, TARGET, TARGET + 1 / answers, 0.1, 0.15, 0.3):
            are_wrong = np.arange(answers) < round(error * answers)
            trials = [first_verdict(random.permutation(are_wrong)) for _ in range(runs)]
            rows[answers, f"error {error:.2%}"] = summary(trials)
    return pd.DataFrame.from_dict(rows, orient="index")


def on_real_shifts(path: Path, runs: int) -> pd.DataFrame:
    """Fit on home, answer each shifted source through the graph, and check in random orders."""
    features, random, rows = np.load(path).astype(np.float32), np.random.default_rng(0), {}
    for name, photos in pd.read_csv(path.with_name("index.csv"), dtype=str).groupby("set"):
        home, shifted = (photos[photos["role"] == role] for role in ("home", "shifted"))
        if shifted.empty:
            continue
        cache = from_arrays(features[home.index], home["label"].to_numpy(str))
        study = open_study(cache, Settings(confidence=Confidence(max_error=TARGET)))
        with tempfile.TemporaryDirectory() as folder:
            model = Model(export_model(study, folder).graph)
        for source, fresh in shifted.groupby("source"):
            answers = pd.DataFrame(model.answer_features(features[fresh.index]), fresh.index)
            wrong = (answers["label"] != fresh["label"])[answers["decision"] == "answer"]
            trials = [first_verdict(random.permutation(wrong.tolist())) for _ in range(runs)]
            found = {"automatic": len(wrong), "error %": 100 * wrong.mean()}
            rows[f"{name} {source}"] = found | summary(trials)
    return pd.DataFrame.from_dict(rows, orient="index")


if __name__ == "__main__":
    runs = int(sys.argv[2]) if len(sys.argv) > 2 else 2000
    for table in (simulated(runs), on_real_shifts(Path(sys.argv[1]), runs)):
        print(table.round(1).to_string(), end="\n\n")
