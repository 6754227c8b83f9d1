"""Labels as data sets are published: placeholders, several in a cell, misspellings and order."""

import re
import tomllib
import unicodedata

import numpy as np
import pytest

from lastlayer.cache import Outputs, from_arrays
from lastlayer.cache.errors import InputError
from lastlayer.cache.tables import read_class_list
from lastlayer.study import Settings, open_study, read_settings
from lastlayer.study.rows.names import combinations, match_outputs, misspellings
from lastlayer.study.rows.split import Role


def classes_of(counts, settings=None):
    """The study's classes, and how many photos have none."""
    counts = counts if isinstance(counts, dict) else dict.fromkeys(counts, 10)
    labels = [label for label, count in counts.items() for _ in range(count)]
    features = np.random.default_rng(0).normal(size=(len(labels), 16))
    split = open_study(from_arrays(features, labels), settings or Settings()).split
    return split.classes, int((split.labels < 0).sum())


def each_way_on(counts, tmp_path, cause):
    """The result of pasting each of the refusal's suggestions into a study file."""
    with pytest.raises(InputError, match=cause) as refusal:
        classes_of(counts)
    for lines in re.findall(r"(?m)(?:^  .*\n?)+", str(refusal.value)):
        assert tomllib.loads(lines)
        (tmp_path / "s.toml").write_text(lines, "utf-8")
        yield classes_of(counts, read_settings(tmp_path / "s.toml"))


@pytest.mark.parametrize(
    "word",
    [
        *("no_label", "NoLabel", "Unlabeled", "_unlabelled", "not-labeled", "unlabeled_images"),
        *("#N/A", "n/a", "NaN", "NULL", "<NA>", "?", "-1", -1.0, "-999"),
    ],
)
def test_a_placeholder_is_no_class(word):
    assert classes_of([0, 1, 2, word]) == (["0", "1", "2"], 10)


@pytest.mark.parametrize(
    "labels",
    [
        ["-1", "1"],
        ["-2", "-1", "0", "1", "2"],
        ["-90", "0", "90"],
        ["1", "+", "-"],
        ["007", "NA", "none", "unknown"],
        ["label", "no_label"],
    ],
)
def test_classes_that_resemble_placeholders_stay(labels):
    assert classes_of(labels) == (labels, 0)


def test_minus_one_beside_zero_and_one_is_asked_about(tmp_path):
    ways = each_way_on([-1, 0, 1], tmp_path, "could be a class or mean no label")
    assert list(ways) == [(["-1", "0", "1"], 0), (["0", "1"], 10)]


@pytest.mark.parametrize(
    "both",
    ["rust scab", "rust;scab", "scab, rust", "rust|mould", "rust_scab", "['rust', 'scab']"],
)
def test_several_labels_in_a_cell_stop_with_two_ways_on(tmp_path, both):
    ignored, kept = each_way_on(["rust", "scab", both], tmp_path, "several labels for one photo")
    assert ignored == (["rust", "scab"], 10) and both in kept[0]


def test_tags_that_never_stand_alone_are_several_labels():
    tags = ["haze", "road", "water", "forest", "farm"]
    cells = [" ".join(tag for bit, tag in enumerate(tags) if n >> bit & 1) for n in range(32)]
    assert combinations({cell: 5 for cell in cells if " " in cell})


@pytest.mark.parametrize(
    "labels",
    [
        ["apple", "rotten apple", "pear", "rotten pear"],
        ["Pepper,_bell___healthy", "Pepper,_bell___spot"],
        ["joker", *(f"{rank} of {suit}" for rank in range(13) for suit in "abcd")],
        ["ski", "mask", "ski mask", *"abcdefghij"],
    ],
)
def test_names_of_several_words_are_one_label(labels):
    assert combinations(dict.fromkeys(labels, 10)) == []


def test_a_rare_combination_is_found_among_many_classes():
    counts = dict.fromkeys(["rust", "scab", *"abcdefghij"], 10) | {"rust scab": 2}
    assert combinations(counts) == ["rust scab"]


def test_a_rare_near_spelling_stops_with_the_alias(tmp_path):
    counts = {"metal": 40, "metals": 2, "wood": 40}
    joined, apart = each_way_on(counts, tmp_path, '"metals" = "metal"')
    assert joined == (["metal", "wood"], 0) and apart == (["metal", "metals", "wood"], 0)


@pytest.mark.parametrize(
    ("common", "rare", "is_typo"),
    [
        *(("metal", slip, True) for slip in ("Metals", "metl", "meatl", "metel", "mettal")),
        ("batteries", "battery", True),
        ("box", "boxes", True),
        ("cardboard", "card board", True),
        ("cat", "cta", True),
        ("cat", "car", False),
        ("normal", "abnormal", False),
        ("typical", "atypical", False),
        ("class_10", "class_11", False),
        ("grade a", "grade b", False),
        ("stage II", "stage III", False),
        ("terrier", "fox terrier", False),
    ],
)
def test_what_counts_as_a_misspelling(common, rare, is_typo):
    assert misspellings({common: 200, rare: 2}) == ({rare: common} if is_typo else {})
    assert misspellings({common: 200, rare: 100}) == {}


def test_a_word_that_many_photos_have_is_no_slip_of_one_key():
    assert misspellings({"shirt": 63, "skirt": 8}) == {}


def test_spellings_that_look_the_same_are_one_class():
    name = "café noir"
    others = [name.replace(" ", "\u00a0"), unicodedata.normalize("NFD", name), f"{name}\u200b "]
    assert classes_of([name, *others, "tea"]) == ([name, "tea"], 0)


@pytest.mark.parametrize(
    "labels", [list(range(12)), [-10, -2, 0.25, 0.5, 3], ["c1", "c2", "c10", "Dog", "eel"]]
)
def test_classes_are_in_natural_order(labels):
    assert classes_of(labels[::-1])[0] == list(map(str, labels))


def test_a_later_source_is_read_beside_homes_classes():
    def roles(home, away):
        labels = [*home * 10, *away]
        source = ["home"] * 10 * len(home) + ["away"] * len(away)
        features = np.random.default_rng(0).normal(size=(len(labels), 16))
        study = open_study(from_arrays(features, labels, columns={"source": source}))
        return study.split.roles[-len(away) :].tolist()

    assert roles([-1, 1], [-1, "cat", "Unlabeled"]) == [Role.SHIFTED, Role.OUTSIDE, Role.UNLABELLED]
    assert roles([0, 1], [-1]) == [Role.UNLABELLED]
    with pytest.raises(InputError, match="labels in away such as 'rust;scab'"):
        roles(["rust", "scab"], ["rust;scab"])


@pytest.mark.parametrize("labels", [["apple", "pear"], ["0 apple", "1 pear"]])
def test_a_numbered_class_list_names_the_heads_outputs(tmp_path, labels):
    (tmp_path / "names.txt").write_text("1 pear\n0 apple")
    outputs = Outputs(read_class_list(tmp_path / "names.txt"), ["", ""])
    assert match_outputs(labels, outputs) == ([0, 1], "")
