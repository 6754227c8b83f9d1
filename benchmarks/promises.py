"""Promised against delivered: seeded studies, exported and asked about fresh rows.

    promises.py [STUDIES [SCENARIO...]]     100 studies of every scenario by default

Every study has its own classes, which are Gaussian, and default settings. "Held" is how often the
reported interval held the accuracy on fresh rows. "Confidence" is the widest gap between mean
confidence and accuracy of any predicted class, over all studies.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from lastlayer.cache import from_arrays
from lastlayer.study import Settings, Study, fit_study, measure_study, open_study
from lastlayer.study.settings import Confidence
from suite import exported

WIDTH = 32
FRESH_ROWS = 40_000
MAX_ERROR = 0.05


@dataclass(frozen=True)
class World:
    """`clumping` is the share of a row's variance that its group, or burst, has in common."""

    random: np.random.Generator
    centres: np.ndarray
    shares: np.ndarray
    spreads: np.ndarray
    clumping: float = 0.0

    def arrays(self, groups: int, size: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Features and labels of `groups` of `size` rows, with the classes in their shares."""
        places = (np.arange(groups) + 0.5) / groups
        labels = np.repeat(np.searchsorted(self.shares.cumsum(), places), size)
        common = np.repeat(self.random.normal(size=(groups, self.centres.shape[1])), size, axis=0)
        own = self.random.normal(size=common.shape)
        noise = np.sqrt(self.clumping) * common + np.sqrt(1 - self.clumping) * own
        return self.centres[labels] + self.spreads[labels, None] * noise, labels

    def draw(self, groups: int, size: int = 1) -> pd.DataFrame:
        x, labels = self.arrays(groups, size)
        return pd.DataFrame({"x": list(x), "label": labels, "unit": np.arange(len(x)) // size})


def world(
    seed: int, shares: list[float], apart: float, width: int = WIDTH, **more: object
) -> World:
    random = np.random.default_rng(seed)
    centres = np.linalg.qr(random.normal(size=(width, len(shares))))[0].T * apart / np.sqrt(2)
    offset = random.normal(size=width)  # as real features have
    made = World(random, centres + offset, np.array(shares) / sum(shares), np.ones(len(shares)))
    return replace(made, **more)


@dataclass(frozen=True)
class Scenario:
    shares: list[float]
    apart: float
    rows: Callable[[World], pd.DataFrame]
    more: dict[str, object] = field(default_factory=dict)


def copied_into_test(made: World) -> pd.DataFrame:
    train = made.draw(400)
    copies = train.iloc[::2].assign(
        x=lambda t: [x + 0.02 * made.random.normal(size=WIDTH) for x in t["x"]]
    )
    return pd.concat(
        [train.assign(split="train"), pd.concat([copies, made.draw(200)]).assign(split="test")]
    )


def split_across_groups(made: World) -> pd.DataFrame:
    rows = made.draw(60, 20).rename(columns={"unit": "group"})
    return rows.assign(split=np.where(np.arange(len(rows)) % 4, "train", "test"))


def with_shifted(home: int, away: int, **change: object) -> Callable[[World], pd.DataFrame]:
    def rows(made: World) -> pd.DataFrame:
        shifted = replace(made, **change).draw(away).assign(source="away")
        return pd.concat([made.draw(home).assign(source="home"), shifted])

    return rows


FOUR = [1.0] * 4
SCENARIOS = {
    "plain": Scenario(FOUR, 4.0, lambda w: w.draw(800)),
    "few photos": Scenario([1.0] * 6, 4.5, lambda w: w.draw(180)),
    "bursts": Scenario([1.0] * 3, 5.0, lambda w: w.draw(24, 8), {"clumping": 0.99}),
    "copies in the test": Scenario(FOUR, 4.0, copied_into_test),
    "split across groups": Scenario(FOUR, 4.5, split_across_groups, {"clumping": 0.5}),
    "groups": Scenario(
        FOUR, 4.5, lambda w: w.draw(60, 20).rename(columns={"unit": "group"}), {"clumping": 0.5}
    ),
    "groups, weak model": Scenario(
        [1.0] * 3,
        1.5,
        lambda w: w.draw(75, 14).rename(columns={"unit": "group"}),
        {"clumping": 0.85, "width": 24},
    ),
    "rare, 5%": Scenario([19.0, 1.0], 2.5, lambda w: w.draw(2000)),
    "rare, 1:200": Scenario([200.0, 1.0], 3.0, lambda w: w.draw(6030)),
    "rare and varied": Scenario(
        [9.5, 9.5, 1.0], 5.0, lambda w: w.draw(2000), {"spreads": np.array([1, 1, 1.7])}
    ),
    "easier shifted source": Scenario(FOUR, 4.0, with_shifted(800, 600, spreads=np.full(4, 0.7))),
    "one shifted class": Scenario(
        FOUR, 4.0, with_shifted(800, 500, shares=np.array([1.0, 0, 0, 0]), spreads=np.full(4, 0.8))
    ),
    "another mix": Scenario(
        FOUR,
        3.5,
        with_shifted(800, 600, shares=np.array([0.05, 0.05, 0.05, 0.85])),
        {"spreads": np.array([0.8, 0.8, 0.8, 1.4])},
    ),
}


def widest_gap(answers: pd.DataFrame) -> float:
    """Between mean confidence and accuracy, of any class that was the answer 100 times."""
    by_answer = answers.groupby("predicted")
    gaps = by_answer["confidence"].mean() - by_answer["right"].mean()
    return gaps[by_answer.size() >= 100].abs().max()


def seeded_study(scenario: Scenario, seed: int) -> tuple[Study, World]:
    made = world(seed, scenario.shares, scenario.apart, **scenario.more)
    rows = scenario.rows(made)
    columns = {key: rows[key] for key in ("split", "source", "group") if key in rows}
    cache = from_arrays(np.stack(rows["x"]), rows["label"], columns=columns)
    return open_study(cache, Settings(confidence=Confidence(max_error=MAX_ERROR))), made


def one_study(name: str, seed: int) -> tuple[dict[str, float], pd.DataFrame]:
    """What it promised and delivered, and its answers to the fresh rows."""
    study, made = seeded_study(SCENARIOS[name], seed)
    fresh, labels = made.arrays(max(FRESH_ROWS, int(200 / made.shares.min())))
    out = exported(study).run(fresh.astype(np.float32))
    answers = pd.DataFrame({"label": labels, "predicted": out["probabilities"].argmax(axis=1)})
    answers["confidence"], answers["right"] = (
        out["probabilities"].max(axis=1),
        answers["predicted"] == labels,
    )
    answers["accepted"] = out["accepted"]
    answers["covered"] = out["accepted"] & out["in_set"][np.arange(len(labels)), labels]
    fitted = fit_study(study)
    headline = measure_study(fitted).headline
    accuracy = answers["right"].mean()
    reported, gap = headline["test_accuracy"], headline["source_gap"]
    figures = {
        "reported": reported.value,
        "accuracy": accuracy,
        "held": reported.low <= accuracy <= reported.high,
        "gate promise": fitted.policy.gate_thresholds.final_fit.common.level,
        "accepted": answers["accepted"].mean(),
        "covered": answers["covered"].mean(),
        "automatic": out["automatic"].mean(),
        "over 5% wrong": (~answers["right"][out["automatic"]]).sum()
        > MAX_ERROR * out["automatic"].sum(),
        "confidence in one study": widest_gap(answers),
        "source gap": gap.value if gap else np.nan,
    }
    return figures, answers


def promises(name: str, studies: int) -> dict[str, float]:
    figures, answers = zip(*(one_study(name, seed) for seed in range(studies)), strict=True)
    answers = pd.concat(answers)
    by_class = answers.groupby("label").mean()
    return pd.DataFrame(figures).mean().to_dict() | {
        "worst class accepted": by_class["accepted"].min(),
        "worst class covered": by_class["covered"].min(),
        "confidence": widest_gap(answers),
    }


if __name__ == "__main__":
    studies = int(sys.argv[1]) if sys.argv[1:] else 100
    table = pd.DataFrame({name: promises(name, studies) for name in sys.argv[2:] or SCENARIOS})
    print((100 * table.T).round(1).to_string())
