import pytest

from helpers import clusters, make_cache
from lastlayer.cache import from_arrays, write_cache
from lastlayer.cache.label_store import Kind, LabelStore, Record
from lastlayer.study import fit_study, open_study

STUDY = """
cache = "c.h5"
class_mix = { ant = 0.2, bee = 0.8 }
[confidence]
max_missed = { ant = 0.1 }
"""


def test_settings_follow_a_class_that_was_renamed(tmp_path):
    write_cache(make_cache(["ant", "bee"], each=30), tmp_path / "c.h5")
    (tmp_path / "c.toml").write_text(STUDY)
    LabelStore(tmp_path / "c.labels.db").add(
        [Record(Kind.RENAME, label="wasp", former_label="ant")]
    )
    classifier = fit_study(open_study(tmp_path / "c.toml")).classifier
    assert classifier.max_missed == {"wasp": 0.1}
    assert classifier.class_mix == {"wasp": 0.2, "bee": 0.8}


def renamed(folder, labels, aliases, former, name, *later):
    write_cache(from_arrays(clusters(2, len(labels) // 2)[0], labels), folder / "c.h5")
    (folder / "c.toml").write_text(f'cache = "c.h5"\n[aliases]\n{aliases}')
    digest = open_study(folder / "c.toml").cache.rows["digest"].iat[0]
    said = [Record(Kind.LABEL, digest, label) for label in later]
    rename = Record(Kind.RENAME, label=name, former_label=former)
    LabelStore(folder / "c.labels.db").add([rename, *said])
    return open_study(folder / "c.toml").split.classes


@pytest.mark.parametrize("name", ["wasp", "emmet"])
def test_an_alias_follows_its_class_to_a_new_name_or_to_its_own(tmp_path, name):
    labels = ["ant"] * 10 + ["emmet"] * 10 + ["bee"] * 20
    assert renamed(tmp_path, labels, 'emmet = "ant"', "ant", name, "emmet") == ["bee", name]


def test_a_new_name_is_meant_even_if_it_looks_like_a_slip(tmp_path):
    labels = ["shirt"] * 36 + ["kilt"] * 4
    assert renamed(tmp_path, labels, "", "kilt", "skirt") == ["shirt", "skirt"]
