import numpy as np
import pytest
from scipy.special import softmax

from helpers import clusters
from lastlayer.analysis.class_order import find_wrong_order
from lastlayer.analysis.duplicates import find_duplicates
from lastlayer.analysis.offsets import count_offsets, signed_errors
from lastlayer.analysis.suspects import rank_suspects


def test_near_copies_across_sides_are_found_but_tight_classes_are_not():
    x, _ = clusters(5, 200, width=200, noise=0.1)
    sides = np.arange(1000) % 3
    jitter = np.random.default_rng(1).normal(size=200) * 0.01
    x[1], x[302], x[603] = x[0] + jitter, x[300] + jitter, x[600] + jitter  # the last on one side
    found = find_duplicates(x, sides)
    assert sorted(zip(found.first.tolist(), found.second.tolist(), strict=True)) == [
        (0, 1),
        (300, 302),
    ]
    assert len(find_duplicates(x, 0 * sides).first) == 0


def test_flipped_labels_are_suspect():
    random = np.random.default_rng(0)
    p = softmax(
        7 * np.eye(20)[random.integers(20, size=3000)] + random.normal(size=(3000, 20)), axis=1
    )
    flipped = random.random(3000) < 0.05
    labels = (p.argmax(axis=1) + flipped * random.integers(1, 20, 3000)) % 20
    found = rank_suspects(p[np.arange(3000), labels], 20)
    assert flipped[found].all() and len(found) > 0.95 * flipped.sum()
    assert (np.diff(p[found, labels[found]]) >= 0).all()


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
