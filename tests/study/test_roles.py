from dataclasses import replace

import numpy as np
import pytest

from helpers import clusters, make_cache
from lastlayer.cache import Outputs, from_arrays
from lastlayer.study import Settings, open_study, read_settings
from lastlayer.study.rows.names import ClassIndex, match_outputs
from lastlayer.study.rows.split import Role
from lastlayer.study.sections.roles import role_notes
from lastlayer.study.settings import Roles, Splits

PLAIN = Settings(splits=Splits(validation=0.15, test=0.2))


def split_of(cache, settings):
    return open_study(cache, settings).split


def labelled(home, away=(), **columns):
    labels = [*home * 10, *away]
    features = np.random.default_rng(0).normal(size=(len(labels), 4))
    source = ["home"] * 10 * len(home) + ["away"] * len(away)
    return from_arrays(features, labels, columns={"source": source, **columns})


def test_made_splits_are_stratified_seeded_and_ignore_row_order():
    cache = make_cache(each=100)
    split = split_of(cache, PLAIN)
    for role, count in {Role.TRAIN: 68, Role.VALIDATION: 12, Role.TEST: 20}.items():
        assert np.bincount(split.labels[split.has(role)]).tolist() == [count] * 4
    order = np.random.default_rng(0).permutation(400)
    shuffled = split_of(cache.select(order), PLAIN)
    assert (shuffled.roles == split.roles[order]).all() and (
        shuffled.positions == split.positions[order]
    ).all()
    assert (split_of(cache, replace(PLAIN, seed=1)).roles != split.roles).any()


@pytest.mark.parametrize("group_of", [lambda n: n // 5, lambda n: n % 20])
def test_identical_photos_and_groups_stay_on_one_side(group_of):
    features = make_cache(each=100).features.copy()
    features[0:200:40] = features[7:200:40]
    cache = from_arrays(
        features, np.repeat(list("abcd"), 100), columns={"group": group_of(np.arange(400))}
    )
    split = split_of(cache, PLAIN)
    rows = cache.rows.assign(role=split.roles, fold=split.positions)
    assert set(split.roles) == {0, 1, 2}
    for column in ("group", "digest"):
        assert rows.groupby(column)[["role", "fold"]].nunique().max().tolist() == [1, 1]


def test_a_few_more_photos_move_few_of_the_rest():
    cache = make_cache(each=100)
    kept = np.flatnonzero(np.arange(400) % 100)
    before, after = (split_of(one, Settings()) for one in (cache.select(kept), cache))
    assert (
        (10 * before.positions).astype(int) != (10 * after.positions[kept]).astype(int)
    ).mean() < 0.1
    assert (
        np.abs(np.bincount((10 * after.positions).astype(int) * 4 + after.labels) - 10).max() <= 1
    )


def test_near_copies_stay_in_one_fold_unless_the_study_says_they_are_none():
    x, y = clusters(3, 8)
    frames = np.repeat(x, 8, axis=0) + 0.05 * np.random.default_rng(1).normal(size=(192, 16))
    study = open_study(from_arrays(frames, np.repeat(y, 8)))
    assert (study.data.folds.reshape(24, 8).std(axis=1) == 0).all()
    assert "near copies: 192 photos, in 24 clusters" in role_notes(study)[1]
    apart = split_of(study.cache, Settings(splits=Splits(near_copies=False)))
    assert len(set(apart.groups)) == 192


def test_held_out_and_shifted_rows_that_share_a_unit_with_fitting_rows_are_left_out():
    x, y = clusters(2, 40)
    split, group = np.array(["train", "train", "val", "test"] * 20), np.arange(80)
    source = np.where(np.arange(80) % 40 < 32, "home", "away")
    x[3], x[33], group[2], group[7] = x[0] + 0.01, x[1], 1, 6
    columns = {"split": split, "group": group, "source": source}
    study = open_study(from_arrays(x, y, columns=columns))
    assert study.split.rows(Role.LEAKED).tolist() == [2, 3, 7, 33]
    assert "Of the test photos, 2 are left out" in " ".join(role_notes(study))


def test_a_class_absent_from_the_test_split_shifts_no_label():
    cache = labelled(
        ["0", "90", "180", "270"], split=["train"] * 36 + ["test", "test", "train", "test"]
    )
    split = split_of(cache, Settings())
    assert [split.classes[n] for n in split.labels[split.has(Role.TEST)]] == ["0", "90", "270"]


def test_a_fine_tuned_models_training_rows_neither_calibrate_nor_test_it():
    split = ["train", "train", "val"] * 160
    made = split_of(make_cache(own=["ant", "bee", "cow", "doe"], split=split), Settings())
    assert (
        set(made.roles[np.array(split) == "train"]) == {Role.TRAIN}
        and made.has(Role.TEST).sum() == 80
    )


def test_a_fine_tuned_model_without_held_out_rows_is_cautioned():
    notes = [role_notes(open_study(make_cache(own=own)))[0] for own in (None, list("abcd"))]
    assert ["too good" in note for note in notes] == [False, True]


def test_spellings_match_by_name_and_the_rest_is_outside_or_unlabelled():
    split = split_of(
        labelled(["1-00", "10-00", "Beagle"], ["10_00", "1_00", "beagle", "11_00", ""]), Settings()
    )
    assert [split.classes[n] for n in split.labels[-5:-2]] == ["10-00", "1-00", "Beagle"]
    assert split.roles[-5:].tolist() == [Role.SHIFTED] * 3 + [Role.OUTSIDE, Role.UNLABELLED]


def test_colliding_classes_are_an_error_until_joined():
    cache = labelled(["Beagle", "beagle", "pug"])
    with pytest.raises(ValueError, match="both 'Beagle' and 'beagle'"):
        split_of(cache, Settings())
    assert split_of(cache, Settings(aliases={"beagle": "Beagle"})).classes == ["Beagle", "pug"]


def test_a_near_match_stops_with_the_alias_to_add():
    cache = labelled(["basset", "pug"], ["basset_hound"])
    with pytest.raises(ValueError, match='"basset_hound" = "basset"'):
        split_of(cache, Settings())
    assert split_of(cache, Settings(aliases={"basset_hound": "basset"})).roles[-1] == Role.SHIFTED
    assert (
        split_of(cache, Settings(roles=Roles(outside=("basset_hound",)))).roles[-1] == Role.OUTSIDE
    )


def test_series_are_not_near_matches():
    index = ClassIndex(["class_10", "grade a", "Leonberg", "7"])
    assert [index.nearly(n) for n in ("class_11", "grade b", "leonberger", "007")] == [
        None,
        None,
        "Leonberg",
        "7",
    ]


def test_own_rows_are_matched_by_id_or_by_an_unambiguous_name():
    outputs = Outputs(["crane", "crane", "pug, pug-dog"], ["n00000001", "n00000002", "n00000003"])
    assert match_outputs(["Pug_dog", "n00000002-whatever", "n00000001"], outputs) == ([2, 1, 0], "")
    for labels in (["crane", "pug"], ["pug", "pug-dog"], ["pug", "cat"]):
        assert match_outputs(labels, outputs)[0].count(-1) == 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[gate]\nacept = 0.9", "nearest is 'gate.accept'"),
        ("accept = 0.9", "nearest is 'gate.accept'"),
        ("[gate]\naccept = 98", "between 0 and 1"),
        ('[gate]\naccept = "98%"', "must be a number"),
        ('[gate]\nmethod = "kNNs"', "nearest is 'knn'"),
        ('slices = "site"', "must be a list"),
        ('slices = ["widht"]', "nearest is 'width'"),
        ("[budgets]\noutside_acepted = {max = 0.1}", "nearest is 'outside_accepted'"),
        ('[roles]\noutside = ["bea"]', "nearest is 'bee'"),
        ('[aliases]\nant = "cows"', "nearest is 'cow'"),
        ('head = "prob"', "nearest is 'probe'"),
        ("[splits]\nremake = 1", "splits.remake must be true or false"),
        ('class_mix = "equl"', "nearest is 'equal'"),
        ('class_mix = {ant = "1"}', "class_mix.ant must be a number"),
        ("class_mix = {ant = 0}", "above 0"),
        ("[confidence]\nmax_error = 5", "between 0 and 1"),
        ("[confidence]\nbins = 0", "confidence.bins must be from 1 to 1000"),
        ("[gate]\nbox_bins = [0.5, 0.2]", "gate.box_bins must be rising"),
        ("[few_shot]\nshots = [1, 0]", "few_shot.shots must be above 0"),
        ("[scale]\nperiod = 360", 'goes with kind = "circular"'),
        ("[budgets]\ntest_accuracy = {}", "needs a min or a max"),
        ("[budgets]\ntest_accuracy = {min = 90}", "a fraction from 0 to 1"),
        ("seed = -1", "seed must be from 0"),
        ("seed = true", "seed must be a whole number"),
        ('[roles]\nlearn_from = ["hom"]', "nearest is 'home'"),
        ('[splits]\ngroup = "widht"', "nearest is 'width'"),
        ("gate = 3", "gate must be a table"),
        ("[budgets]\ntest_accuracy = {mn = 0.1}", "nearest is 'budgets.NAME.min'"),
        ("format = 2\nnew = 1", "newer study format"),
        ("seed = = 1", "line 1"),
    ],
)
def test_study_file_faults_name_the_nearest_match(tmp_path, text, cause):
    (tmp_path / "s.toml").write_text(text)
    with pytest.raises(ValueError, match=cause):
        open_study(make_cache(), read_settings(tmp_path / "s.toml"))


def test_study_file_with_bom_and_crlf_and_paths_relative_to_it(tmp_path):
    (tmp_path / "s.toml").write_bytes(b"\xef\xbb\xbfcache = 'a\\c.h5'\r\nseed = 3\r\n")
    assert read_settings(tmp_path / "s.toml") == replace(
        Settings(), cache=tmp_path / "a" / "c.h5", seed=3
    )


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"gate": {"acept": 0.9}}, "nearest is 'gate.accept'"),
        ({"gate": {"accept": "0.9"}}, "gate.accept must be a number"),
        ({"head": "prob"}, "nearest is 'probe'"),
        ({"slices": "site"}, "must be a list"),
        ({"seed": 1.5}, "must be a whole number"),
        ({"confidence": {"max_missed": {"ant": 1}}}, "between 0 and 1"),
    ],
)
def test_settings_from_python_are_checked_like_a_file(given, cause):
    with pytest.raises(ValueError, match=cause):
        Settings(**given)


def test_a_dict_or_a_list_stands_for_a_section_or_a_tuple():
    assert Settings(roles={"ignore": ["a"]}) == Settings(roles=Roles(ignore=("a",)))


@pytest.mark.parametrize("path", [r"C:\data\a.h5", r"new\table.h5"])
def test_backslashes_in_double_quotes_are_named(tmp_path, path):
    (tmp_path / "s.toml").write_text(f'seed = 1\ncache = "{path}"')
    with pytest.raises(ValueError, match="line 2 has backslashes"):
        read_settings(tmp_path / "s.toml")


def test_group_ids_that_restart_in_each_source_leak_nothing():
    cache = make_cache(each=30, shifted=15, group=[*np.arange(120) // 3, *np.arange(60) // 3])
    split = open_study(cache).split
    assert split.has(Role.SHIFTED).sum() == 60 and len(set(split.groups)) == 60


def test_near_copies_among_outside_photos_count_once():
    cache = make_cache(each=30, outside=40)
    features = cache.features.copy()
    features[140:160] = features[120:140] + 0.01
    assert len(set(open_study(replace(cache, features=features)).split.groups[120:])) == 20


def test_frames_are_ordered_by_number_across_split_folders():
    x, y = clusters(2, 15, 128, noise=6)
    frames = np.repeat(x, 8, axis=0) + 5 * np.random.default_rng(1).normal(size=(240, 128))
    split = np.where(np.arange(240) % 4, "train", "test")
    columns = {"split": split, "path": [f"{part}/{n}.jpg" for n, part in enumerate(split)]}
    cache = from_arrays(frames, np.repeat(y, 8), columns=columns)
    shuffled = cache.select(np.random.default_rng(0).permutation(240))
    assert open_study(shuffled).notes.leaked[Role.TEST] > 55
