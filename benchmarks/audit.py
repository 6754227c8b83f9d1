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

from lastlayer.analysis.statistics.confidence_sequence import confidence_sequence
from lastlayer.cache import from_arrays
from lastlayer.export import export_model
from lastlayer.review.audit import Verdict
from lastlayer.serve_min.model import Model
from lastlayer.study import Settings, open_study
from lastlayer.study.settings import Confidence

TARGET, MOST_CHECKS, DOUBLINGS = 0.05, 2000, 3
IN_ORDER = [Verdict.KEPT, Verdict.UNDECIDED, Verdict.BROKEN]


@functools.cache
def undecided_counts(checked: int) -> range:
    """The counts of wrong answers that leave the verdict open. Fewer keep it, and more break it."""

    def rank(wrong: int) -> int:
        return IN_ORDER.index(Verdict.of(*confidence_sequence(wrong, checked), TARGET))

    if not checked:
        return range(1)
    before = undecided_counts(checked - 1)  # one more check moves each end by at most one
    return range(before.start + (rank(before.start) < 1), before.stop + (rank(before.stop) < 2))


def verdict(wrong: int, checked: int) -> Verdict:
    counts = undecided_counts(checked)
    return IN_ORDER[(wrong >= counts.start) + (wrong >= counts.stop)]


def first_verdict(are_wrong: np.ndarray) -> tuple[Verdict, int]:
    for checked, wrong in enumerate(are_wrong.cumsum().tolist(), 1):
        if (found := verdict(wrong, checked)) is not Verdict.UNDECIDED:
            return found, checked
    return Verdict.UNDECIDED, len(are_wrong)


def summary(trials: list[tuple[Verdict, int]]) -> dict[str, float]:
    verdicts, checks = zip(*trials, strict=True)
    shares = {f"{kind} %": 100 * verdicts.count(kind) / len(trials) for kind in Verdict}
    return shares | {"median checks": float(np.median(checks))}


def growing_log(random: np.random.Generator, catching_up: bool) -> tuple[Verdict, int]:
    """A log at the target that doubles again and again, with 100 more checks at each size.

    Someone who is `catching_up` makes enough more, and looks only once every check counts again.
    """
    places, are_wrong = random.random(500 << DOUBLINGS), random.random(500 << DOUBLINGS) < TARGET
    is_checked = np.zeros(len(places), bool)
    for doubling in range(DOUBLINGS + 1):
        order = np.argsort(places[: 500 << doubling])
        start = np.flatnonzero(is_checked[order]).max(initial=-1) + 1 if catching_up else 0
        is_checked[order[:start]] = True
        gaps = np.flatnonzero(~is_checked[order])[:101]  # each is where one look's count ends
        wrong = np.append(0, are_wrong[order].cumsum())
        for checked in gaps.tolist():
            if (found := verdict(int(wrong[checked]), checked)) is not Verdict.UNDECIDED:
                return found, checked
        is_checked[order[gaps[:100]]] = True
    return Verdict.UNDECIDED, int(is_checked.sum())


def simulated(runs: int) -> pd.DataFrame:
    random, rows = np.random.default_rng(0), {}
    for error in (0, 0.01, TARGET, 0.1, 0.15, 0.3):
        trials = [first_verdict(random.random(MOST_CHECKS) < error) for _ in range(runs)]
        rows[f"error {error:.0%}"] = summary(trials)
    for name, catching_up in {"growing": False, "growing, caught up": True}.items():
        trials = [growing_log(random, catching_up) for _ in range(runs)]
        rows[f"error {TARGET:.0%}, {name}"] = summary(trials)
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
            found["all checked"] = verdict(int(wrong.sum()), len(wrong))
            rows[f"{name} {source}"] = found | summary(trials)
    return pd.DataFrame.from_dict(rows, orient="index")


if __name__ == "__main__":
    runs = int(sys.argv[2]) if len(sys.argv) > 2 else 2000
    for table in (simulated(runs), on_real_shifts(Path(sys.argv[1]), runs)):
        print(table.round(1).to_string(), end="\n\n")
