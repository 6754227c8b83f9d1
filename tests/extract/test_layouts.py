"""Data sets as their publishers lay them out."""

import json
import unicodedata

import pytest

from lastlayer.cache.errors import InputError
from lastlayer.extract.readers.listing import Reading
from lastlayer.extract.sources import list_photos


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def read(source, say=print, **reading):
    rows = list_photos([source], say=say, reading=Reading(**reading)).rows
    return {
        path: f"{split}:{label}" for path, split, label in rows[["path", "split", "label"]].values
    }


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (
            None,
            {
                "seg_train/seg_train/sea/1.jpg": "train:sea",
                "seg_test/seg_test/sea/1.jpg": "test:sea",
                "seg_pred/seg_pred/1.jpg": None,
            },
        ),
        (None, {"training_set/cats/1.jpg": "train:cats", "TestSet/cats/1.jpg": "test:cats"}),
        (None, {"xray_train/a/1.jpg": "train:a", "xray_val/a/1.jpg": "val:a", "LICENSE": None}),
        (None, {"x/train2017/images/a/1.jpg": "train:a", "x/val2017/images/a/1.jpg": "val:a"}),
        (None, {"train/a/1.jpg": "train:a", "test/test/1.jpg": "test:"}),
        (
            None,
            {
                "cat/train/1.jpg": "train:cat",
                "cat/test/1.jpg": "test:cat",
                "dog/train/1.jpg": "train:dog",
            },
        ),
        (None, {"freight_train/x/1.jpg": ":freight_train", "test_tube/x/1.jpg": ":test_tube"}),
        (None, {"photos/1.jpg": ":photos", "drawings/1.jpg": ":drawings"}),
        (None, {"cat/train/1.jpg": ":cat", "dog/1.jpg": ":dog"}),
        (
            "leaf",
            {
                "train/Fruit/Apple/Gala/1.jpg": "train:Gala",
                "train/Fruit/Kiwi/images/1.jpg": "train:Kiwi",
            },
        ),
        ("filename", {"train/cat.0.jpg": "train:cat", "test/7.jpg": "test:"}),
        (
            "filename",
            {
                "rolled-in_scale_12.jpg": ":rolled-in_scale",
                "3_001.jpg": ":3",
                "sea (2).png": ":sea",
            },
        ),
    ],
)
def test_folders(tmp_path, labels, expected):
    touch(tmp_path / "p", *expected)
    assert read(tmp_path / "p", labels=labels) == {k: v for k, v in expected.items() if v}


@pytest.mark.parametrize(
    "text",
    [
        "filename,class,Set\nimg/1.jpg,a,Train\nimg/2.png,b,\n",
        "Photo\nid,File Name,category,class_id,subset\n8,1.jpg,a,0,train\n9,2.png,b,1\n",
        "image_id,a,b,c,split\n1,1,0,0,train\n2.0,0.0,1.0e+00,FALSE,\n",
        "image,label,split,set\nimg/1,a,train,winter\nimg/2,b,,summer\n",
    ],
)
def test_tables_read_alike_and_say_what_was_chosen(tmp_path, text):
    touch(tmp_path, "img/1.jpg", "img/2.png", "img/1.xml")
    (tmp_path / "t.csv").write_text(text)
    notes = []
    assert read(tmp_path / "t.csv", notes.append) == {"img/1.jpg": "train:a", "img/2.png": ":b"}
    assert "path from the column" in " ".join(notes)


def test_two_readings_stop_and_options_choose(tmp_path):
    touch(tmp_path, "img/1.jpg", "masks/1.png")
    (table := tmp_path / "t.csv").write_text("image,class,category\n1,a,b\n")
    with pytest.raises(InputError, match=r"'class' or 'category'.*--header label="):
        read(table)
    with pytest.raises(InputError, match="no column named 'kind'"):
        read(table, headers={"label": "kind"})
    with pytest.raises(InputError, match=r"line 2: 1 could be .*--photo-folder"):
        read(table, headers={"label": "category"})
    assert read(table, headers={"label": "Category"}, photo_folder=tmp_path / "img") == {
        "1.jpg": ":b"
    }


def test_several_marks_in_a_row_are_not_one_hot(tmp_path):
    (tmp_path / "t.csv").write_text("path,blurred,dark\n1.jpg,1,1\n2.jpg,0,1\n")
    assert set(read(tmp_path / "t.csv").values()) == {":"}


def test_namesakes_go_by_split_and_never_stand_in_for_an_absent_photo(tmp_path):
    touch(tmp_path, "train_images/1.jpg", "test_images/1.jpg", "2.jpg")
    (tmp_path / "train.csv").write_text("id,label\n1,a\n")
    assert read(tmp_path / "train.csv") == {"train_images/1.jpg": ":a"}
    (tmp_path / "train.csv").write_text("path,label\n1.jpg,a\n2.jpg,b\n")
    assert list(read(tmp_path / "train.csv")) == ["1.jpg", "2.jpg"]


@pytest.mark.parametrize(("listed", "stored"), [("NFC", "NFD"), ("NFD", "NFC")])
def test_accents_are_found_however_they_are_composed(tmp_path, listed, stored):
    touch(tmp_path, "tea/1.jpg", unicodedata.normalize(stored, "café/é.jpg"))
    text = unicodedata.normalize(listed, "path\ntea/1.jpg\ncafé/é.jpg\n")
    (tmp_path / "t.csv").write_text(text, "utf-8")
    assert all(file.exists() for file in list_photos([tmp_path / "t.csv"]).rows["file"])


def test_hugging_face_metadata(tmp_path):
    touch(tmp_path, "train/images/1.jpg", "train/images/2.jpg", "test/1.jpg")
    lines = [{"file_name": "images/1.jpg", "label": 1, "site": "x"}, {"file_name": "images/2.jpg"}]
    (tmp_path / "train/metadata.jsonl").write_text("\n".join(map(json.dumps, lines)))
    (tmp_path / "test/metadata.csv").write_text("file_name,label\n1.jpg,1.0\n")
    assert read(tmp_path) == {
        "test/1.jpg": "test:1",
        "train/images/1.jpg": "train:1",
        "train/images/2.jpg": "train:",
    }
    assert list_photos([tmp_path]).extra["site"].tolist() == ["", "x", ""]


def test_metadata_of_captions_leaves_the_class_folders(tmp_path):
    touch(tmp_path, "cat/1.jpg", "dog/1.jpg")
    (tmp_path / "metadata.csv").write_text("file_name,text\ncat/1.jpg,a cat\n")
    assert read(tmp_path) == {"cat/1.jpg": ":cat", "dog/1.jpg": ":dog"}
