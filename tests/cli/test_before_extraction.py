"""What `extract` says, and where it stops, before any backbone is loaded."""

import pytest

from helpers import modules_after, run, write_photos
from lastlayer.cache.errors import InputError
from lastlayer.cli.extraction import extract


def tree(root, *patterns, each=6):
    for pattern in patterns:
        for number in range(each):
            (file := root / pattern.format(number)).parent.mkdir(parents=True, exist_ok=True)
            file.touch()
    return root


def said(*sources, **options):
    lines = []
    assert extract(sources, dry_run=True, say=lines.append, **options) is None
    return " ".join(" ".join(lines).split())


def test_a_dry_run_gives_classes_counts_and_roles_without_any_extra(tmp_path):
    home = tree(tmp_path / "home", "train/cat/{}.jpg", "train/dog/{}.jpg", "test/cat/{}.jpg")
    away = tree(tmp_path / "away", "Cat/{}.jpg", "eel/{}.jpg", each=2)
    words = said(home, away)
    assert "18 rows, 2 classes, 6 test, 12 train cat (12), dog (6)" in words
    assert "shifted 2 photos" in words and "eel." in words
    call = ["extract", str(home), "--dry-run", "--out", str(tmp_path / "c.h5")]
    loaded = modules_after(f"from lastlayer.cli.main import main\nassert main({call}) == 0")
    assert not loaded & {"torch", "timm", "onnx", "tqdm"} and not list(tmp_path.glob("*c.h5*"))


@pytest.mark.parametrize(
    ("patterns", "cause"),
    [
        (["images/{}.jpg", "train.csv"], "such as .*train.csv, give that as the source"),
        (["Pets/cat/{}.jpg", "Pets/dog/{}.jpg"], "--labels leaf"),
        (["IMAGES/a_{}.jpg", "Validation_Images/a_{}.jpg"], "Validation_Images beside IMAGES"),
        (["train/a/images/{}.jpg", "train/b/images/{}.jpg", "val/images/{}.jpg"], "not a class"),
        (
            ["train/good/{}.png", "test/good/{}.png", "test/cut/{}.png", "ground_truth/cut/{}.png"],
            "only the class 'good' has training photos.*remake = true",
        ),
        (
            [
                "nut/train/ok/{}.png",
                "nut/test/ok/{}.png",
                "cap/train/ok/{}.png",
                "cap/test/ok/{}.png",
            ],
            "several data sets",
        ),
        (["train/tabby/{}.jpg", "train/dog/{}.jpg", "test/tabbyy/{}.jpg"], "nearly match"),
    ],
)
def test_what_makes_no_study_stops_before_the_backbone(tmp_path, patterns, cause):
    with pytest.raises(InputError, match=cause):
        extract(tree(tmp_path / "p", *patterns), tmp_path / "c.h5", model="no such model")


def test_a_pile_without_labels_goes_ahead(tmp_path):
    words = said(tree(tmp_path, "cat.{}.jpg", "dog.{}.jpg"))
    assert "No photo has a label" in words and "--labels filename reads 2 classes" in words


def test_a_study_file_or_no_check_is_the_way_on(tmp_path):
    tree(tmp_path, "train/good/{}.png", "test/good/{}.png", "test/cut/{}.png")
    (study := tmp_path / "s.toml").write_text('cache = "c.h5"\n[splits]\nremake = true')
    assert "train 18 photos 2 classes" in said(tmp_path, study=study)
    assert "Warning: `report` will refuse" in said(tmp_path, check=False)


def test_absent_photos_do_not_count_and_a_group_is_pointed_out(tmp_path):
    tree(tmp_path, "a{}.jpg")
    rows = [f"{name}{n}.jpg,{name},{n // 2},{n}" for name in "ab" for n in range(6)]
    (table := tmp_path / "p.csv").write_text("\n".join(["path,label,Patient ID,age", *rows]))
    assert "6 listed photos are absent" in said(table) and "6 rows, 1 classes" in said(table)
    tree(tmp_path, "b{}.jpg")
    assert '[splits] group = "Patient ID"' in said(table) and "'age'" not in said(table)
    (study := tmp_path / "s.toml").write_text('[splits]\ngroup = "Patient ID"')
    assert "looks like a group" not in said(table, study=study)


def test_a_misspelt_split_is_named_under_any_header(tmp_path):
    tree(tmp_path, "{}.jpg")
    (table := tmp_path / "p.csv").write_text("id,class,Set\n0,a,train\n1,b,train\n2,a,test.")
    with pytest.raises(InputError, match="unknown split"):
        said(table)


def test_a_sample_leaves_a_small_source_enough_to_measure(tmp_path):
    home = tree(tmp_path / "home", "a/{}.jpg", "b/{}.jpg", each=600)
    words = said(home, outside=tree(tmp_path / "others", "{}.jpg", each=83), sample=300)
    assert "outside): 83 rows" in words and "a (140), b (140)" in words


def test_a_test_set_needs_a_head_that_knows_its_classes(tmp_path, tiny, capsys):
    command = ["extract", write_photos(tmp_path / "val"), "--out", tmp_path / "c.h5", *tiny]
    assert run(*command) == 1 and "no training rows" in capsys.readouterr().err
    assert not list(tmp_path.glob("c.h5*"))
    (tmp_path / "names.txt").write_text("red\ngreen\nblue")
    assert run(*command, "--classes", tmp_path / "names.txt") == 0


def test_a_cache_that_report_refuses_is_still_updated(tmp_path, tiny, checkpoint):
    photos, out = tmp_path / "p", tmp_path / "c.h5"
    write_photos(photos / "train", ["tabby", "dog"], each=2)
    write_photos(photos / "test", ["tabbyy"], each=1, seed=9)
    assert run("extract", photos, "--out", out, *tiny) == 1
    assert run("extract", photos, "--out", out, *tiny, "--no-check") == 0
    write_photos(photos / "train", ["tabby"], each=3)
    cache = extract(
        str(photos), str(out), model=tiny[1], checkpoint=str(checkpoint), view="size=32"
    )
    assert len(cache.rows) == 6
