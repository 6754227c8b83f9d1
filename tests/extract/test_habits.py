"""Photos as cameras, network shares and labelling tools leave them."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter

from helpers import encoded
from lastlayer.cache.errors import InputError
from lastlayer.cache.tables import read_class_list, read_table
from lastlayer.cli.extraction import extract
from lastlayer.extract.options import Options
from lastlayer.extract.sources import list_photos


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LASTLAYER_HOME", str(tmp_path / ".caches"))


def write(name, content=b""):
    (file := Path(name)).parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content if isinstance(content, bytes) else content.encode())


def touch(*patterns, each=1):
    for pattern in patterns:
        for number in range(each):
            write(pattern.format(number))


def listed(*sources, **options):
    photos = list_photos(list(map(Path, sources)), Options.from_keywords(options), print)
    return photos.rows.join(photos.extra)


def labels(*sources, **options):
    return dict(listed(*sources, **options)[["path", "label"]].to_numpy())


def photo(seed, tones=256):
    return Image.fromarray(np.random.default_rng(seed).integers(0, tones, (48, 48), np.uint8))


def mask(*tones):
    image = Image.new("L", (48, 48))
    for number, tone in enumerate(tones):
        ImageDraw.Draw(image).ellipse((8 * number, 8, 8 * number + 20, 40), tone)
    return image


@pytest.mark.parametrize(
    "twin",
    [mask(), mask(255), mask(1, 2, 3, 4), mask(255).filter(ImageFilter.BoxBlur(1))],
    ids=["empty", "two tones", "class numbers", "soft edges"],
)
@pytest.mark.parametrize("source", ["p", "p/all.csv"])
def test_a_twin_with_few_tones_is_a_mask(twin, source, capsys):
    for number in range(3):
        write(f"p/crack/{number}.jpg", encoded(photo(number)))
        write(f"p/crack/{number}.png", encoded(twin, "PNG"))
    write("p/crack/alone.png", encoded(twin, "PNG"))
    write("p/all.csv", "\n".join(f"crack/{file.name},a" for file in Path("p/crack").iterdir()))
    assert list(labels(source)) == [f"crack/{n}" for n in ("0.jpg", "1.jpg", "2.jpg", "alone.png")]
    assert "left out 3 masks" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "twin"), [("3.jpg", "3_label.bmp"), ("images/3.png", "labels/3.png")]
)
def test_a_twin_named_label_is_a_mask_only_with_few_tones(name, twin):
    write(f"p/a/{name}", encoded(photo(0)))
    write(f"p/a/{twin}", encoded(mask(255), "PNG"))
    assert list(labels("p")) == [f"a/{name}"]
    write(f"p/a/{twin}", encoded(photo(1), "PNG"))
    assert len(labels("p")) == 2


@pytest.mark.parametrize(
    ("first", "twin"),
    [
        (photo(0), photo(1)),
        (photo(0, tones=5), photo(0, tones=5)),
        (photo(0), Image.fromarray(np.asarray(photo(0)).astype(np.uint16) * 16 + 300)),
    ],
    ids=["two photos", "one dark photo twice", "16 bits"],
)
def test_other_twins_are_photos(first, twin):
    write("p/a/1.jpg", encoded(first, quality=95))
    write("p/a/1.png", encoded(twin, "PNG"))
    write("p/a/1.tif", b"unreadable")
    assert len(labels("p")) == 3


@pytest.mark.parametrize(
    ("source", "unlabelled", "classes"),
    [
        ("p", ["DCIM/100APPLE", "DCIM/101APPLE"], []),
        ("DCIM", ["Camera", "Screenshots"], []),
        ("p", ["100CANON", "101_0423"], ["cat"]),
        ("p", ["Photos from 2023", "Photos from 2024"], []),
        ("p", ["Takeout/Google Photos/Photos from 2023"], []),
        ("p", ["2023-05-01", "20230502", "2023_06 Rome"], []),
        ("p", ["2023", "2024"], []),
        ("p", ["images"], []),
        ("p", ["DCIM"], ["50RUPEE", "100RUPEE"]),
        ("p", [], ["camera", "1984", "photos"]),
        ("p", [], ["deer/DCIM/100RECNX", "deer/DCIM/101RECNX", "fox/2023-05-01"]),
    ],
)
def test_folders_that_only_store_photos_are_no_classes(source, unlabelled, classes, capsys):
    touch(*(f"{source}/{folder}/a.jpg" for folder in unlabelled + classes))
    tops = {f"{folder}/a.jpg": folder.split("/")[0] for folder in unlabelled + classes}
    assert labels(source) == tops | {f"{folder}/a.jpg": "" for folder in unlabelled}
    said = capsys.readouterr().out
    assert ("add --labels folder" in said) == bool(unlabelled) and "leaf" not in said
    assert labels(source, labels="folder") == tops


def test_with_labels_none_no_folder_means_anything():
    touch("p/cat/1.jpg", "p/test/day/1.jpg", "p/images/1.jpg")
    assert listed("p", labels="none")[["split", "label"]].to_numpy().tolist() == [["", ""]] * 3


def test_a_shares_bins_and_snapshots_are_litter():
    touch(*(f"p/{name}/1.jpg" for name in ("#1", "@cat", "#recycle", "@Recycle", "#snapshot/a")))
    assert set(labels("p").values()) == {"#1", "@cat"}


@pytest.mark.parametrize("start", ["p", "p/train"])
def test_labels_in_a_file_that_is_not_read_are_named(start):
    touch(f"{start}/data/{{}}.jpg", each=2)
    write(f"{start}/labels.json", json.dumps({"classes": ["a"], "labels": {"0": 0, "1": 0}}))
    with pytest.raises(InputError, match=r"(?s)--labels p=none.*labels\.json"):
        labels("p")
    assert set(labels("p", labels="p=none").values()) == {""}


@pytest.mark.parametrize(
    ("pattern", "options"),
    [
        ("/data/local-files/?d=photos/IMG%20{}.jpg", {}),
        ("/data/local-files/?d=photos%2FIMG%20{}.jpg", {}),
        ("/data/local-files/?d=home/ann/photos/IMG%20{}.jpg", {"photo_folder": "."}),
        ("https://bucket/photos/IMG%20{}.jpg?X-Amz-Date=1&b=2", {}),
        ("/data/upload/3/0a5d2f34-IMG_{}.jpg", {"photo_folder": "."}),
    ],
)
def test_label_studios_table(pattern, options):
    touch("photos/IMG {}.jpg", each=3)
    rows = [f'7,"{choice}",{n},{pattern.format(n)}' for n, choice in enumerate(["a", "b", ""])]
    write("t.csv", "\n".join(["annotator,choice,id,image", *rows]))
    assert labels("t.csv", **options) == {
        f"photos/IMG {n}.jpg": c for n, c in enumerate(["a", "b", ""])
    }


def test_several_choices_in_label_studio_are_several_labels():
    write("t.csv", 'image,choice\n1.jpg,rust\n2.jpg,"{""choices"":[""rust"",""scab""]}"')
    assert labels("t.csv") == {"1.jpg": "rust", "2.jpg": "rust;scab"}


def test_an_upload_must_fit_one_file_and_the_advice_is_not_the_flag_that_was_given():
    touch("x/IMG_5.jpg", "y/IMG_5.jpg")
    write("t.csv", "image\n/data/upload/3/0a5d2f34-IMG_5.jpg")
    with pytest.raises(InputError, match=r"could be x/IMG_5\.jpg or y/IMG_5\.jpg"):
        labels("t.csv", photo_folder=".")
    write("t.csv", "image\n/data/upload/3/0a5d2f34-IMG_6.jpg")
    with pytest.raises(InputError, match=r"IMG_6\.jpg', and the folder has 'x/IMG_5\.jpg'"):
        labels("t.csv", photo_folder=".")


@pytest.mark.parametrize("cell", ["all/{}", "{}", "C:\\survey\\{}\\"])
def test_the_folder_may_be_in_a_column_of_its_own(cell):
    touch("all/1/{}.jpg", "all/2/{}.jpg", each=3)
    rows = [
        f"{n}.jpg,{n},{cell.format(site)},{'ab'[site - 1]}" for site in (1, 2) for n in range(3)
    ]
    write("t.csv", "\n".join(["File,Count,RelativePath,label", *rows]))
    expected = {f"all/{site}/{n}.jpg": "ab"[site - 1] for site in (1, 2) for n in range(3)}
    assert labels("t.csv", photo_folder=".") == expected


def test_a_column_named_path_may_hold_the_folders():
    touch("day1/1.jpg", "day2/1.jpg")
    write("t.csv", "Path,Name,label\nday1,1.jpg,a\nday2,1.jpg,b")
    with pytest.raises(InputError, match=r"day1 is a folder.*--header path=COLUMN"):
        labels("t.csv")
    assert labels("t.csv", header=["path=Name"]) == {"day1/1.jpg": "a", "day2/1.jpg": "b"}


def test_a_photo_in_base64_is_no_path():
    write("t.csv", "image,label\n" + "/9j/4AAQ" * 2000 + ",a")
    with pytest.raises(InputError, match="line 2: the path is too long"):
        labels("t.csv")


@pytest.mark.parametrize("line", ["{},img/{}.jpg", "{}\timg/{}.jpg", '"{}";"img/{}.jpg"'])
def test_a_list_without_a_header_may_have_the_label_first(line):
    write("t.txt", line.format("sea lion", 1) + "\n" + line.format("cat", 2))
    assert labels("t.txt") == {"img/1.jpg": "sea lion", "img/2.jpg": "cat"}


@pytest.mark.parametrize("names", [["Jan 3, 2024.jpg"], ["a,b.jpg", "c.jpg"], ["img/a,b.jpg"]])
def test_a_listed_name_may_have_a_comma(names):
    write("t.txt", "\n".join(names))
    assert labels("t.txt") == dict.fromkeys(names, "")


def test_rows_that_agree_are_one_photo(capsys):
    touch("{}.jpg", each=2)
    write("t.csv", "path,label,by,site\n0.jpg,,al,x\n1.jpg,b,al,y\n0.jpg,a,bo,x\n0.JPG,a,cy,\n")
    rows = listed("t.csv")[["path", "label", "by", "site"]]
    assert rows.to_numpy().tolist() == [["0.jpg", "a", "", "x"], ["1.jpg", "b", "al", "y"]]
    assert "joined 3 rows that list 1 photos" in capsys.readouterr().out
    write("more.csv", "path,age\n0.jpg,3\n0.jpg,3")
    assert listed("t.csv", columns="more.csv")["age"].tolist() == ["3", ""]
    write("t.csv", "path,label,split\n0.jpg,a,train\n1.jpg,b,\n0.jpg,a,test")
    with pytest.raises(InputError, match=r"lines 2 and 4: 0\.jpg has the split 'train' and also"):
        listed("t.csv")


@pytest.mark.parametrize("footer", ["Total,2,", ",Grand total:,2", "TOTAL 2 photos,,"])
def test_a_total_is_no_photo(footer, capsys):
    write("t.csv", f"path,label,n\n1,a,1\n2,b,1\n{footer}")
    assert labels("t.csv") == {"1": "a", "2": "b"}
    assert "passed over line 4" in capsys.readouterr().out


@pytest.mark.parametrize("text", ["label,path\na,1.jpg\ntotal,2.jpg", "label\ntotal\ntotal"])
def test_a_class_may_be_named_total(text):
    write("t.csv", text)
    assert len(read_table(Path("t.csv"), "label")) == 2


def test_text_that_looks_alike_is_alike():
    touch("10.30\u202fAM.png", "2.png")
    rows = {"10.30 AM.png": "Zo\u00eb", "2.png": "Zoe\u0308\0"}
    write("t.jsonl", "\n".join(json.dumps({"path": k, "group": v}) for k, v in rows.items()))
    found = listed("t.jsonl")
    assert all(map(Path.exists, found["file"])) and set(found["group"]) == {"Zo\u00eb"}


def test_each_source_has_its_own_rule_and_a_lone_new_class_is_questioned(capsys):
    touch(
        "steel/rust_{}.jpg", "steel/scale_{}.jpg", "queue/cam_{}.jpg", "new/monday/{}.jpg", each=6
    )
    for source in ("queue", "new"):
        rules = ["steel=filename", "queue=filename"] if source == "queue" else "steel=filename"
        with pytest.raises(InputError, match=f"--outside.*--labels {source}=none"):
            extract(["steel", source], dry_run=True, labels=rules)
    touch("queue/phone_{}.jpg")
    with pytest.raises(InputError, match="read as cam, phone"):
        extract(["steel", "queue"], dry_run=True, labels="filename")
    extract("steel", dry_run=True, labels="filename", outside="queue")
    for rules in ("steel=filename", ["queue/=none", "filename"]):
        capsys.readouterr()
        extract(["steel", "queue"], dry_run=True, labels=rules)
        said = capsys.readouterr().out
        assert "7 unlabelled" in said and "rust (6), scale (6)" in said


@pytest.mark.parametrize(("rule", "cause"), [("top", "takes folder"), ("q=none", "which are p")])
def test_a_mistyped_rule_is_named(rule, cause):
    touch("p/1.jpg")
    with pytest.raises(InputError, match=cause):
        labels("p", labels=rule)


def test_a_rule_is_recorded_without_the_folders_above_its_source():
    options = Options(labels=["leaf", f"{Path('queue').absolute()}=none"])
    assert options.read_with() == ["--labels", "leaf", "--labels", "queue=none"]


def write_parquet(features=None, **columns):
    pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    about = {"huggingface": json.dumps({"info": {"features": features or {}}})}
    parquet.write_table(pyarrow.table(columns).replace_schema_metadata(about), "train.parquet")
    return "train.parquet"


def held(content):
    return {"bytes": content, "path": None}


def test_a_parquet_column_named_source_divides_nothing():
    rows = listed(write_parquet(image=[held(b"1"), held(b"2")], source=["web", None]))
    assert rows["source"].nunique() == 1 and rows["own_source"].tolist() == ["web", ""]


@pytest.mark.parametrize("cell", [[[held(b"1")]], {"name": "a", "data": b"1"}])
def test_a_parquet_photo_may_be_nested_otherwise(cell):
    assert [file.read_bytes() for file in listed(write_parquet(image=[cell]))["file"]] == [b"1"]


def test_the_photos_of_one_parquet_row_are_one_group():
    images = [[held(b"1"), held(b"2")], [held(b"3")], []]
    rows = listed(write_parquet(images=images, label=["a", "b", "c"]))
    assert [file.read_bytes() for file in rows["file"]] == [b"1", b"2", b"3"]
    assert rows[["label", "group"]].to_numpy().tolist() == [["a", "train/0"]] * 2 + [["b", ""]]


@pytest.mark.parametrize("form", [lambda inner: [inner], lambda inner: {"feature": inner}])
def test_a_parquet_list_of_classes_is_named(form):
    features = {"labels": form({"names": ["rust", "scab"]})}
    file = write_parquet(features, image=[b"1", b"2", b"3"], labels=[[1], [0, 1], []])
    assert list(labels(file).values()) == ["scab", "rust;scab", ""]


@pytest.mark.parametrize(("start", "options"), [("p", {}), ("/gone", {"photo_folder": "p"})])
@pytest.mark.parametrize("first", [None, b"1"])
def test_a_parquet_row_may_only_name_its_photo(start, options, first):
    write("p/1.jpg", b"1")
    write("p/2.jpg", b"2")
    paths = [f"{start}/1.jpg", f"{start}/2.jpg"]
    for images in (paths, [{"bytes": first, "path": paths[0]}, {"bytes": None, "path": paths[1]}]):
        if images is not paths and first is None:
            images.append(held(b"3"))
        rows = listed(write_parquet(image=images, label=list("123")[: len(images)]), **options)
        assert len(rows) == len(images)
        assert [file.read_text() for file in rows["file"]] == rows["label"].tolist()


@pytest.mark.parametrize(
    "text",
    ["names: [hat, cap]", "CLASSES = ['hat', 'cap']", "hat\u3001cap", "\u2022hat\n\u2022cap"],
)
def test_a_class_list_may_be_pasted_from_code_or_prose(text):
    write("names.txt", text)
    assert read_class_list(Path("names.txt")) == ["hat", "cap"]
