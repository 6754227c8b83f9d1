"""The analyses against their peers, on the bundled example. run.py runs them.

`path` is a study file of the example's kind: ImageNet classes, a shifted source and outside photos.
"""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
from scipy.special import log_softmax
from scipy.stats import spearmanr
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

from lastlayer.analysis import fit_mahalanobis, fit_temperature, probe_path
from lastlayer.analysis.heads.probe import PENALTIES, balanced_weights, standardiser
from lastlayer.cache import EXAMPLE_STUDY, from_arrays, write_cache
from lastlayer.serve_min.threads import usable_cpus
from lastlayer.study import open_study, read_settings
from lastlayer.study.rows.split import Role
from lastlayer.study.threads import threaded
from sklearn_study import mahalanobis
from timing import LASTLAYER, agree, process, show, timed

TOLERANCE = 5e-3  # of a study's figures, some of which depend on the folds


def _training(path: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    example = open_study(path)
    train, features = example.split.rows(Role.TRAIN), example.features[:]
    return features[train], example.split.labels[train], features


def probe(path: Path = EXAMPLE_STUDY) -> None:
    x, y, _ = _training(path)
    centre, scale = standardiser(x)

    def peer(penalties: tuple[float, ...], threads: int) -> list[tuple[np.ndarray, np.ndarray]]:
        model = LogisticRegression(class_weight="balanced", warm_start=True, max_iter=2000)
        z = (x - centre) / scale
        with threadpool_limits(threads):
            fits = (model.set_params(C=1 / (penalty * len(y))).fit(z, y) for penalty in penalties)
            return [
                (fit.coef_ / scale, fit.intercept_ - fit.coef_ @ (centre / scale)) for fit in fits
            ]

    def objective(weight: np.ndarray, bias: np.ndarray, penalty: float) -> float:
        losses = -log_softmax((x @ weight.T + bias).astype(float), axis=1)[np.arange(len(y)), y]
        return float(balanced_weights(y) @ losses + penalty / 2 * np.square(weight * scale).sum())

    threads = min({1, usable_cpus()}, key=lambda n: timed(lambda: peer(PENALTIES[:1], n))[0])
    theirs, fits = timed(lambda: peer(PENALTIES, threads))
    ours, probes = timed(lambda: threaded(lambda: list(probe_path(x, y))), 2)
    excess = [
        objective(one.weight, one.bias, one.penalty) / objective(*fit, one.penalty) - 1
        for one, fit in zip(probes, fits, strict=True)
    ]
    show("Probe over 7 penalties", ours, f"scikit-learn on {threads} threads", theirs)
    agree("most that our objective exceeds theirs, as a share", max(excess), 1e-3)
    print(f"  most that theirs exceeds ours: {-min(excess):.2g}")


def gate(path: Path = EXAMPLE_STUDY) -> None:
    import torch
    from pytorch_ood.detector import Mahalanobis

    x, y, everything = _training(path)
    ours, scores = timed(lambda: fit_mahalanobis(x, y).score(everything), 3)
    theirs, expected = timed(lambda: mahalanobis(x, y, everything), 3)
    show(f"Gate, fit and score {len(everything):,} rows", ours, "scikit-learn", theirs)
    agree("largest relative difference", np.abs(scores / expected - 1).max(), 1e-3)
    tensors = [torch.from_numpy(array) for array in (x, y, everything[::10].copy())]
    slow, tenth = timed(
        lambda: Mahalanobis(None).fit_features(*tensors[:2]).predict_features(tensors[2])
    )
    print(f"  pytorch-ood takes {slow:.3g} s for only a tenth of the rows")
    agree(
        "1 - rank correlation with it (it does not shrink)",
        1 - spearmanr(tenth, scores[::10])[0],
        0.02,
    )


def temperature(path: Path = EXAMPLE_STUDY) -> None:
    import torch
    from netcal.scaling import TemperatureScaling
    from probmetrics.calibrators import TemperatureScalingCalibrator
    from probmetrics.distributions import CategoricalLogits
    from sklearn.calibration import _TemperatureScaling

    example = open_study(path)
    rows = example.split.rows(Role.SHIFTED)
    logits = example.data.own_head.used.logits(example.features[rows])
    labels = example.split.labels[rows]
    probabilities = np.exp(log_softmax(logits.astype(float), axis=1))

    def probmetrics() -> float:
        calibrator = TemperatureScalingCalibrator()
        calibrator.fit_torch(CategoricalLogits(torch.from_numpy(logits)), torch.from_numpy(labels))
        return float(calibrator.invtemp_)

    def netcal() -> float:
        calibrator = TemperatureScaling()
        calibrator.fit(probabilities, labels)
        return float(np.ravel(calibrator.temperature)[0])

    def scikit_learn() -> float:
        # The class behind CalibratedClassifierCV(method="temperature"), without its overhead.
        return float(_TemperatureScaling().fit(logits, labels).beta_)

    ours, fitted = timed(lambda: fit_temperature(logits, labels), 10)
    for peer in (probmetrics, netcal, scikit_learn):
        theirs, inverse = timed(peer, 3)
        show(f"Temperature on {len(rows):,} rows", ours, peer.__name__, theirs)
        agree("relative difference", abs(fitted * inverse - 1), 5e-3)


def study(path: Path = EXAMPLE_STUDY, repeats: int = 3) -> None:
    """The best of alternating rounds."""
    script, cache, rounds = (
        Path(__file__).with_name("sklearn_study.py"),
        read_settings(path).cache,
        [],
    )
    changes = ["--accept", "0.95"], ["--accept", "0.95", "--bins", "10"]
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as out:
            report = partial(process, *LASTLAYER, "report", path, "--out", out)
            first, _ = timed(report)
            results = json.loads(Path(out, "results.json").read_text())
            reruns = [timed(partial(report, *change))[0] for change in changes]
            roles = Path(out, "tables/predictions.csv")
            theirs, printed = timed(partial(process, sys.executable, script, cache, roles))
        rounds.append([first, theirs, *reruns])
    first, theirs, *reruns = np.min(rounds, axis=0)
    show("Whole study, as a process", first, "a scikit-learn script", theirs)
    _agree_on_figures(results, json.loads(printed))
    for change, again in zip(changes, reruns, strict=True):
        show(f"Rerun after changing {change[-2]}", again, "the first run", first)


def _agree_on_figures(results: dict, figures: dict[str, float]) -> None:
    headline, tables = results["headline"], results["tables"]
    rates = ("test_accuracy", "shifted_accuracy", "test_ece_raw", "test_ece", "shifted_ece")
    ours = {name: headline[name]["value"] for name in rates}
    ours["temperature"] = headline["temperature"]
    ours["probe"] = next(row["top_1"]["value"] for row in tables["heads"] if row["head"] == "probe")
    for row in tables["gates"]:
        ours[f"AUROC {row['gate'].removesuffix(' (served)')}"] = row["auroc"]["value"]
    differences = {name: abs(ours[name] - figures[name]) for name in ours}
    worst = max(differences, key=differences.get)
    agree(
        f"largest difference in {len(ours)} figures, that in {worst}", differences[worst], TOLERANCE
    )


def small_and_wide(width: int = 2048, repeats: int = 3) -> None:
    """A report on few rows, alone and on busy cores, where BLAS's waiting threads would be slow."""
    random, labels = np.random.default_rng(0), np.arange(123) % 6
    x = 0.2 * random.normal(size=(6, width))[labels] + random.normal(size=(len(labels), width))
    with tempfile.TemporaryDirectory() as folder, ExitStack() as busy:
        write_cache(from_arrays(np.maximum(x, 0), labels), cache := Path(folder, "wide.h5"))

        def report() -> None:
            process(*LASTLAYER, "report", cache, "--out", tempfile.mkdtemp(dir=folder))

        print(f"Report on {len(x)} rows of {width:,} features: {timed(report, repeats)[0]:.3g} s")
        for _ in range(usable_cpus()):
            job = busy.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            busy.callback(job.kill)
        ours = timed(report, repeats)[0]
        with patch.dict(os.environ, OPENBLAS_NUM_THREADS="1"):
            show("The same on busy cores", ours, "one BLAS thread", timed(report, repeats)[0])
