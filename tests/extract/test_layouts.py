"""Data sets as their publishers lay them out."""

import json
import unicodedata

import numpy as np
import pytest

from helpers import encoded, picture, run
from lastlayer.cache import from_arrays, import_files, read_cache
from lastlayer.cache.errors import InputError
from lastlayer.cache.tables import read_class_list
from lastlayer.extract import sources
from lastlayer.extract.class_names import prompts_in
from lastlayer.extract.options import Options
from lastlayer.study import open_study


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def list_photos(paths, say=print, **options):
    return sources.list_photos(paths, Options.from_keywords(options), say)


def read(source, say=print, **options):
    rows = list_photos([source], say, **options).rows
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
                "猫_1.jpg": ":猫",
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
    assert "path from '" in " ".join(notes)


def test_two_readings_stop_and_options_choose(tmp_path):
    touch(tmp_path, "img/1.jpg", "masks/1.png")
    (table := tmp_path / "t.csv").write_text("image,class,category\n1,a,b\n")
    with pytest.raises(InputError, match=r"'class' or 'category'.*--header label="):
        read(table)
    with pytest.raises(InputError, match="no column named 'kind'"):
        read(table, header=["label=kind"])
    with pytest.raises(InputError, match=r"line 2: 1 could be .*--photo-folder"):
        read(table, header=["label=category"])
    assert read(table, header=["label=Category"], photo_folder=tmp_path / "img") == {"1.jpg": ":b"}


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


def through_every_road(root, paths):
    """The rows of photos in class folders: as folders, a table, an import and arrays."""
    touch(root / "p", *paths)
    labels = [path.split("/")[0] for path in paths]
    lines = map(",".join, zip(paths, labels, strict=True))
    (table := root / "p" / "t.csv").write_text("\n".join(["path,label", *lines]))
    np.save(root / "x.npy", features := np.random.default_rng(0).normal(size=(len(paths), 16)))
    for source in (root / "p", table):
        photos = list_photos([source])
        yield photos.rows.join(photos.extra)
    yield import_files(root / "x.npy", table).rows
    yield from_arrays(features, labels, columns={"path": paths}).rows


@pytest.mark.parametrize(
    "names",
    [
        ("{}_jpg.rf.9f2c.jpg", "{}_jpg.rf.a41b.jpg", "{}_jpg.rf.0c77.jpg"),
        ("{}.jpg", "{}_aug1.jpg", "{}_aug_2.png"),
        ("leaf {}.JPG", "leaf {}_flipLR.JPG", "leaf {}_90deg.JPG"),
        ("img{}.jpg", "aug_0_img{}.jpg", "flipped_img{}.jpg"),
        ("{}.jpg", "{} - Copy.jpg", "{} - Copy (2).jpg"),
    ],
)
def test_copies_by_name_are_one_group(tmp_path, names):
    paths = [f"{c}/{name.format(n)}" for c in ("cat", "dog") for n in range(4) for name in names]
    for rows in through_every_road(tmp_path, paths):
        groups = rows.set_index("path")["group"][paths].to_numpy().reshape(8, 3)
        assert (groups == groups[:, :1]).all() and len(set(groups[:, 0]) - {""}) == 8


@pytest.mark.parametrize("name", ["black_rot_{}.jpg", "aug_{}.jpg", "benign ({}).png"])
def test_a_numbered_series_is_not_copies(tmp_path, name):
    for rows in through_every_road(tmp_path, [f"a/{name.format(n)}" for n in range(6)]):
        assert "group" not in rows


def test_copies_share_a_fold():
    paths = [f"{n // 3}_jpg.rf.{n:x}.jpg" for n in range(120)]
    features = np.random.default_rng(0).normal(size=(120, 16))
    cache = from_arrays(features, np.arange(120) // 60, columns={"path": paths})
    assert (open_study(cache).data.folds.reshape(40, 3).std(axis=1) == 0).all()


@pytest.mark.parametrize(
    ("photo", "mask"),
    [
        ("a/3.png", "a/3_mask.png"),
        ("a/a (3).png", "a/a (3)_mask_1.png"),
        ("a/3.jpg", "a/3-Segmentation.png"),
        ("a/3.jpg", "a/mask_3.png"),
        ("a/images/3.png", "a/masks/3.png"),
    ],
)
def test_masks_are_left_out_and_counted(tmp_path, capsys, photo, mask):
    kept = [photo, "b/3_mask.png", "mask/3.png"]
    for rows in through_every_road(tmp_path, [mask, *kept]):
        assert rows["path"].tolist() == kept
    assert capsys.readouterr().out.count(f"left out 1 masks, such as {mask}") == 2


def test_an_import_lists_its_masks_and_keeps_rows_and_features_in_step():
    cache = from_arrays(np.eye(3), list("aab"), columns={"path": ["1_gt.png", "1.png", "2.png"]})
    assert cache.skipped["path"].tolist() == ["1_gt.png"]
    assert np.array_equal(cache.features[:], np.eye(3)[1:])


@pytest.mark.parametrize(
    "parts",
    [
        ("fold_0", "fold_1"),
        ("Fold A", "Fold B"),
        ("train/part1", "train/part2"),
        ("images_001", "images_002"),
        ("fold_0/fold_0", "fold_1/fold_1"),
    ],
)
def test_folds_are_not_classes(tmp_path, parts):
    touch(tmp_path, *(f"{part}/{name}/1.jpg" for part in parts for name in ("sick", "well")))
    assert [row.split(":")[1] for row in read(tmp_path).values()] == ["sick", "well"] * 2


def test_numbered_folders_with_the_same_subfolders_are_asked_about(tmp_path):
    touch(tmp_path, *(f"site{n}/{name}/1.jpg" for n in (1, 2) for name in ("sick", "well")))
    with pytest.raises(InputError, match=r"--labels folder .* --labels leaf"):
        read(tmp_path)
    assert set(read(tmp_path, labels="leaf").values()) == {":sick", ":well"}
    assert set(read(tmp_path, labels="folder").values()) == {":site1", ":site2"}


@pytest.mark.parametrize(
    "given",
    [
        ("train.csv", "test.csv"),
        ("Test_labels.csv", "Train_labels.csv"),
        ("train/labels.csv", "test/labels.csv"),
        ("train", "test"),
    ],
)
def test_a_training_and_a_test_source_are_one(tmp_path, given):
    touch(tmp_path, "train/a/1.jpg", "test/b/1.jpg", "train_sketch/a/1.jpg")
    for name in given:
        row = "train/a/1.jpg,a" if "rain" in name else "test/b/1.jpg,b"
        if name.endswith(".csv"):
            (tmp_path / name).write_text(f"path,label\n{row.split('/', name.count('/'))[-1]}")
    photos = list_photos([tmp_path / name for name in (*given, "train_sketch")])
    assert len(photos.sources) == 2 and all(file.exists() for file in photos.rows["file"])
    assert photos.rows[["path", "split", "label"]].to_numpy().tolist()[:2] == [
        ["test/b/1.jpg", "test", "b"],
        ["train/a/1.jpg", "train", "a"],
    ]


def test_roboflow_tables_are_read_alone_or_in_their_folders(tmp_path):
    rows = [f"{n}.jpg, {n % 2}, {1 - n % 2}" for n in range(8)] + ["8.jpg, 0, 0", "9.jpg, 1, 1"]
    for split in ("train", "valid"):
        touch(tmp_path / split, *(f"{n}.jpg" for n in range(10)))
        (tmp_path / split / "_classes.csv").write_text("\n".join(["filename, bus, train", *rows]))
    labels = ["train", "bus"] * 4 + ["", "bus;train"]
    assert list(read(tmp_path / "train/_classes.csv").values()) == [f":{n}" for n in labels]
    assert list(read(tmp_path).values()) == [f"{s}:{n}" for s in ("train", "val") for n in labels]


@pytest.mark.parametrize("start", ["/data/upload", "C:\\Users\\x", "../input", "http://host/p"])
def test_paths_from_another_machine_are_found_by_their_ending(tmp_path, start):
    touch(tmp_path / "here", "7/a.jpg", "8/a.jpg", "8/b.jpg")
    listed = ["7/a.jpg", "8/a.jpg", "9/b.jpg"]
    (table := tmp_path / "t.csv").write_text("\n".join(["path", *(f"{start}/{p}" for p in listed)]))
    found = set(read(table, photo_folder=tmp_path / "here"))
    assert found > {"7/a.jpg", "8/a.jpg"} and "8/b.jpg" not in found


@pytest.mark.parametrize("folder", ["", "images/"])
def test_an_ending_may_be_only_the_name_but_must_be_unique(tmp_path, folder):
    touch(tmp_path, f"{folder}a.jpg", "x/b.jpg", "y/b.jpg")
    (table := tmp_path / "t.csv").write_text("path\n/data/upload/7/a.jpg")
    assert list(read(table, photo_folder=tmp_path)) == [f"{folder}a.jpg"]
    table.write_text("path\n/data/upload/7/b.jpg")
    with pytest.raises(InputError, match=r"could be x/b\.jpg or y/b\.jpg"):
        read(table, photo_folder=tmp_path)


def test_letter_case_is_ignored_where_only_one_file_fits(tmp_path):
    touch(tmp_path, "cat/a.jpg", "cat/b.jpg", "c.jpg", "C.jpg")
    (table := tmp_path / "t.csv").write_text("path\nCat/a.JPG\ncat/b.jpeg\nC.jpg")
    assert list(read(table)) == ["C.jpg", "cat/a.jpg", "cat/b.jpg"]
    table.write_text("path\nc.JPG")
    with pytest.raises(InputError, match="could be"):
        read(table)


@pytest.mark.parametrize(
    "text",
    [
        "a/1.jpg 0\nb c/2.PNG 1\n",
        "a/1.jpg\t0\r\n\r\nb c/2.PNG\t1",
        'a\\1.jpg,0\n"b c/2.PNG", 1',
        "0 a/1.jpg\n1 b c/2.PNG",
        'image label\na/1.jpg 0\n"b c/2.PNG" 1',
    ],
)
def test_a_list_of_photos_and_labels(tmp_path, text):
    (tmp_path / "train.txt").write_text(text)
    assert read(tmp_path / "train.txt") == {"a/1.jpg": ":0", "b c/2.PNG": ":1"}


@pytest.mark.parametrize("gap", [" ", "  ", "\t", ",", " | "])
def test_a_list_with_more_columns_asks_which_is_the_label(tmp_path, gap):
    text = "img/1.png 0.33 mono\nimg/2.png 1.0 poly\n"
    (table := tmp_path / "t.txt").write_text(text.replace(" ", gap))
    with pytest.raises(InputError, match=r"2 is '0.33', 3 is 'mono'.*--header label=3"):
        read(table)
    assert list(read(table, header="label=3").values()) == [":mono", ":poly"]
    assert list(read(table, header="label=2").values()) == [":0.33", ":1.0"]


@pytest.mark.parametrize(
    "labels", [["grade 1", "grade 2"], ["sea lion", "red fox"], ["7 up", "tea"]]
)
def test_a_label_in_a_list_may_have_several_words(tmp_path, labels):
    (table := tmp_path / "t.txt").write_text("1.png {}\n2.png {}".format(*labels))
    assert list(read(table).values()) == [f":{label}" for label in labels]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("0 apple\n1 nashi pear", ["apple", "nashi pear"]),
        ("1: 'pear',\n0: 'apple',", ["apple", "pear"]),
        ("1\tapple\n2\tpear", ["apple", "pear"]),
        ("apple,0\npear,1", ["apple", "pear"]),
        ("apple 0\npear 1", ["apple", "pear"]),
        ("1. Apollo 1\n2. Gemini 2", ["Apollo 1", "Gemini 2"]),
        ("hat, dress, long pants", ["hat", "dress", "long pants"]),
        ("- hat\n- t-shirt\n\u2022 -1", ["hat", "t-shirt", "-1"]),
        ('[\n "hat",\n "men\'s dress"\n]', ["hat", "men's dress"]),
        ("{1: 'pear', 0: 'apple'}", ["apple", "pear"]),
        ("Classes:\n  - label\n  - hat", ["label", "hat"]),
        ("rust: spots, orange", None),
        ("tench, Tinca tinca\ngoldfish", None),
        ("[none]\nhat [old]", None),
        ("grade 1\ngrade 2", None),
        ("1 euro\n2 euro", None),
        ("10 cent\n11 pence", None),
        ("1\n0", None),
        ("0.5\n1.0", None),
    ],
)
def test_a_class_list_may_number_its_lines(tmp_path, text, names):
    (tmp_path / "names.txt").write_text(text)
    assert read_class_list(tmp_path / "names.txt") == (names or text.split("\n"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [("Apollo 1\nGemini 2", "'1. Apollo 1' or as '1. Apollo'"), ("hat dress", "names one class")],
)
def test_names_that_could_be_misread_are_asked_about(tmp_path, text, cause):
    (tmp_path / "names.txt").write_text(text)
    with pytest.raises(InputError, match=cause):
        prompts_in(tmp_path / "names.txt")


@pytest.mark.parametrize(
    ("column", "values", "last"),
    [
        ("is_valid", [False, False, True], "val"),
        ("isVal", ["no", "", "Yes"], "val"),
        ("is_test", [0, 0, 1], "test"),
        ("is_training_image", [1, 1, 0], "test"),
    ],
)
def test_a_yes_or_no_column_gives_the_split(tmp_path, column, values, last):
    rows = [f"{n}.jpg,{n % 2},{1 - n % 2},{value}" for n, value in enumerate(values)]
    (tmp_path / "t.csv").write_text("\n".join([f"path,a,b,{column}", *rows]))
    assert list(read(tmp_path / "t.csv").values()) == ["train:b", "train:a", f"{last}:b"]
    cache = from_arrays(np.eye(3), list("bab"), columns={column: values})
    assert cache.rows["split"].tolist() == ["train", "train", last]


def test_mostly_valid_may_mean_usable(tmp_path):
    (table := tmp_path / "t.csv").write_text("path,label,is_valid\n1,a,1\n2,a,1\n3,b,0")
    with pytest.raises(InputError, match='--header split="is_valid"'):
        read(table)
    assert list(read(table, header=["split=is_valid"]).values()) == ["val:a"] * 2 + ["train:b"]


@pytest.mark.parametrize(
    ("name", "advice"),
    [("a/1.DCM", "Convert"), ("a.tar", "Unpack"), ("a.zip", "Unpack"), ("a.nii.gz", "Convert")],
)
def test_files_that_are_no_photos_are_named_with_what_to_do(tmp_path, name, advice):
    touch(tmp_path, name)
    with pytest.raises(InputError, match=rf"\(1 \.{name.split('.')[-1]}\)\. {advice}"):
        read(tmp_path)
    with pytest.raises(InputError, match=advice):
        read(tmp_path / name)


@pytest.fixture
def write_parquet(tmp_path):
    pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    about = {"info": {"features": {"label": {"names": ["red", "blue"], "_type": "ClassLabel"}}}}

    def write(name, labels, paths=None, seed=0):
        photos = [
            {"bytes": encoded(picture(["red", "blue"][label], seed + n)), "path": path}
            for n, (label, path) in enumerate(zip(labels, paths or [None] * 99, strict=False))
        ]
        (file := tmp_path / "hub" / name).parent.mkdir(parents=True, exist_ok=True)
        table = pyarrow.table({"image": photos, "label": labels})
        parquet.write_table(table.replace_schema_metadata({"huggingface": json.dumps(about)}), file)
        return tmp_path / "hub"

    return write


def test_parquet_photos_are_extracted_and_stay_within_reach(tmp_path, write_parquet, tiny):
    write_parquet("data/train-00000-of-00001.parquet", [0, 1] * 12)
    hub = write_parquet("data/validation/0000.parquet", [0, 1] * 6 + [-1], seed=50)
    assert run("extract", hub, "--out", tmp_path / "c.h5", *tiny) == 0
    cache = read_cache(tmp_path / "c.h5")
    assert cache.rows.groupby(["split", "label"]).size().to_dict() == {
        **{("train", name): 12 for name in ("blue", "red")},
        **{("val", name): count for name, count in {"": 1, "blue": 6, "red": 6}.items()},
    }
    assert cache.sources[0].file(cache.rows["path"][0]).read_bytes() == encoded(picture("red", 0))


def test_parquet_is_unpacked_again_only_once_changed_and_only_into_its_folder(write_parquet):
    hub, said = write_parquet("a.parquet", [0, 1, 0], ["../../x.jpg", "X.jpg", "/"]), []
    for _ in range(2):
        assert read(hub, said.append) == {"a/x.jpg": ":red", "a/1": ":blue", "a/2": ":red"}
    assert sum("unpacking" in line for line in said) == 1
    assert read(write_parquet("a.parquet", [1])) == {"a/0": ":blue"}


def test_parquet_faults_are_named(write_parquet):
    write_parquet("small/train-0.parquet", [0])
    hub = write_parquet("large/train-0.parquet", [0])
    with pytest.raises(InputError, match=r"several data sets \(large, small\)"):
        read(hub)
    (hub / "small/train-0.parquet").write_text("version https://git-lfs")
    with pytest.raises(InputError, match="cannot be read as Parquet"):
        read(hub / "small")
