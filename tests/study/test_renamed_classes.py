from helpers import make_cache
from lastlayer.cache import write_cache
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
