import numpy as np
import pytest

from lastlayer.analysis.checks.class_order import find_wrong_order
from lastlayer.analysis.checks.near_copies import cluster_near_copies
from lastlayer.analysis.checks.offsets import count_offsets, signed_errors
from lastlayer.analysis.checks.suspects import fit_label_noise
from lastlayer.analysis.core.arrays import unit_rows


@pytest.mark.parametrize(("size", "at_once"), [(2, 50), (5, 4000), (20, 100), (300, 4000)])
def test_a_burst_or_drifting_video_of_any_size_is_one_cluster(size, at_once, monkeypatch):
    monkeypatch.setattr("lastlayer.analysis.checks.near_copies.MAX_ROWS_AT_ONCE", at_once)
    random = np.random.default_rng(0)
    x = random.normal(size=(100 + 2 * size, 64))
    x[:size] = x[0] + 0.1 * random.normal(size=(size, 64))
    x[-size:] = x[-1] + 0.05 * random.normal(size=(size, 64)).cumsum(axis=0)
    expected = np.arange(len(x))
    expected[:size], expected[-size:] = 0, len(x) - size
    assert (cluster_near_copies(unit_rows(x + 1), 0.7) == expected).all()


@pytest.mark.parametrize(("width", "noise", "most"), [(64, 0.1, 0), (64, 1, 0), (3, 1, 40)])
def test_different_photos_are_not_clustered_however_tight_their_class(width, noise, most):
    x = 1 + noise * np.random.default_rng(0).normal(size=(500, width))
    x[:3] *= -1  # strays leave a wide gap round the rest
    found = cluster_near_copies(unit_rows(x), 0.25 * noise)[3:]
    assert len(found) - len(set(found)) <= most


def chance_wrong(logits, labels):
    return fit_label_noise(logits, labels, labels).chance_wrong(logits, labels)


def test_more_flipped_labels_make_more_suspects():
    random = np.random.default_rng(0)
    true = random.integers(5, size=3000)
    logits = 4 * np.eye(5)[true] + random.normal(size=(3000, 5))
    for rate in (0.02, 0.1, 0.3):
        flipped = random.random(3000) < rate
        labels = (true + flipped * random.integers(1, 5, 3000)) % 5
        found = chance_wrong(logits / (1 + 5 * rate), labels) > 0.5
        assert flipped[found].mean() > 0.9 and found[flipped].mean() > 0.85


def test_one_wrong_label_among_thousands_is_suspect():
    labels = np.arange(5000) % 5
    logits = 3 * np.eye(5)[labels] + np.random.default_rng(0).normal(size=(5000, 5))
    logits[0] = [0, 2.8, 0, 0, 0]
    assert chance_wrong(logits, labels)[0] > 0.5


def test_a_rare_and_hard_class_is_not_suspect_for_being_so():
    random = np.random.default_rng(0)
    labels = 1 * (random.random(4000) < 0.05)
    logits = np.outer(2 * labels - 1 + random.normal(size=4000), [-1, 1])
    assert (
        chance_wrong(logits, labels) > 0.5
    ).sum() <= 10  # of 200, a third of which it gets wrong


@pytest.mark.parametrize("accuracy", [0.0, 0.3, 0.9])
def test_a_swap_is_found_and_a_merely_weak_head_is_not_accused(accuracy):
    random = np.random.default_rng(0)
    labels, halves = random.integers(10, size=1000), np.arange(1000) % 2
    predicted = np.where(random.random(1000) < accuracy, labels, random.integers(12, size=1000))
    assert find_wrong_order(predicted, labels, 12, halves) is None
    if accuracy > 0.5:
        found = find_wrong_order(
            np.array([0, 5, 2, 3, 4, 1, *range(6, 12)])[predicted], labels, 12, halves
        )
        assert (found.outputs.tolist(), found.means.tolist()) == ([1, 5], [5, 1])


def test_errors_go_the_short_way_round():
    assert signed_errors(np.array([10, 350, 180.0]), np.array([350, 10, 0.0]), 360).tolist() == [
        20,
        -20,
        180,
    ]


@pytest.mark.parametrize("offset", [195, -15, 360])
def test_a_spike_stands_out_from_ordinary_mistakes(offset):
    errors = 15 * np.round(np.random.default_rng(0).laplace(scale=0.6, size=2000))
    assert len(count_offsets(errors, 15, 720).spikes) == 0
    errors[:700] = offset
    found = count_offsets(errors, 15, 720)
    assert found.values[found.spikes].tolist() == [offset]
