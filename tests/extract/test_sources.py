import numpy as np
import pytest
import scipy.io
from PIL import Image

from helpers import write_photos
from lastlayer.extract.options import Options
from lastlayer.extract.sources import list_photos
from lastlayer.study.rows.names import ClassIndex


def listed(*paths, columns=("path", "split", "label"), say=print):
    return list_photos(paths, Options(), say).rows[list(columns)].to_numpy().tolist()


def test_litter_is_passed_over_and_photos_are_read(tmp_path):
    for name in (
        "a/é x.JPG",
        "a/y.jpeg",
        "a/.DS_Store",
        "a/._y.jpeg",
        "a/Thumbs.db",
        "__MACOSX/a/z.jpg",
        "b/deep/z.heic",
        "loose.png",
    ):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    assert listed(tmp_path) == [
        ["a/y.jpeg", "", "a"],
        ["a/é x.JPG", "", "a"],
        ["b/deep/z.heic", "", "b"],
        ["loose.png", "", ""],
    ]


def test_split_levels_and_a_class_called_train(tmp_path):
    write_photos(tmp_path / "s" / "Train", ["0", "90"], 1)
    write_photos(tmp_path / "s" / "valid", ["90"], 1)
    assert [row[1:] for row in listed(tmp_path / "s")] == [
        ["train", "0"],
        ["train", "90"],
        ["val", "90"],
    ]
    assert listed(tmp_path / "s" / "valid") == [["90/0.jpg", "val", "90"]]
    write_photos(tmp_path / "v", ["bus", "train"], 1)
    assert [row[1:] for row in listed(tmp_path / "v")] == [["", "bus"], ["", "train"]]
    write_photos(tmp_path / "s", ["extra"], 1)
    assert len(listed(tmp_path / "s", say=(notes := []).append)) == 3 and "in extra" in notes[0]
    (tmp_path / "s" / "valid").rename(tmp_path / "s" / "holdout")
    with pytest.raises(ValueError, match="beside extra, holdout"):
        listed(tmp_path / "s")


def test_csv_source_and_joined_columns(tmp_path):
    (tmp_path / "p.csv").write_text("path;Label;box fraction;site\nb.jpg;NA;0,25;x\na.jpg;007;;y\n")
    (tmp_path / "more.csv").write_text("path,camera,label\np/b.jpg,wide,ignored\n")
    photos = list_photos([tmp_path / "p.csv"], Options(columns=[tmp_path / "more.csv"]), print)
    rows = photos.rows.join(photos.extra)
    assert rows[["label", "site", "camera"]].to_numpy().tolist() == [
        ["007", "y", ""],
        ["NA", "x", "wide"],
    ]
    assert rows["box_fraction"].tolist() == pytest.approx([np.nan, 0.25], nan_ok=True)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("path,label\na,x\na,y\n", "lines 2 and 3: a has the label 'x' and also 'y'"),
        ("path,box_fraction\na,45\n", "line 2: box_fraction is '45'"),
        ("path,xmin,ymin\na,1,2\n", "xmax, ymax"),
        ("path,xmin,ymin,xmax,ymax\na,0.1,0.1,0.5,0.5\n", "in pixels"),
    ],
)
def test_csv_faults_are_named(tmp_path, text, cause):
    (tmp_path / "p.csv").write_text(text)
    with pytest.raises(ValueError, match=cause):
        listed(tmp_path / "p.csv")


def test_stanford_layout_takes_the_largest_box(tmp_path):
    for split in ("train", "test"):
        scipy.io.savemat(
            tmp_path / f"{split}_list.mat",
            {"file_list": np.array([[f"n00000001-x/{split}.jpg"]], object)},
        )
    corners = "<xmin>10</xmin><ymin>0</ymin><xmax>{}</xmax><ymax>25</ymax>"
    box = f"<object><bndbox>{corners}</bndbox></object>"
    (tmp_path / "Annotation" / "n00000001-x").mkdir(parents=True)
    (tmp_path / "Annotation" / "n00000001-x" / "test").write_text(
        f"<a><size><width>100</width><height>50</height></size>{box.format(20)}{box.format(60)}</a>"
    )
    test, train = listed(tmp_path, columns=("split", "label", "box_fraction"))
    assert test == ["test", "n00000001-x", 0.25] and np.isnan(train[2])


def test_oxford_layout_boxes_the_trimap(tmp_path):
    (tmp_path / "images").mkdir()
    (tmp_path / "annotations" / "trimaps").mkdir(parents=True)
    (tmp_path / "annotations" / "list.txt").write_text("#comment\nshiba_inu_12 1 2 3\n")
    (tmp_path / "annotations" / "test.txt").write_text("shiba_inu_12 1 2 3\n")
    trimap = np.full((10, 20), 2, np.uint8)
    trimap[2:7, 5:15], trimap[3:6, 6:14] = 3, 1
    Image.fromarray(trimap).save(tmp_path / "annotations" / "trimaps" / "shiba_inu_12.png")
    assert listed(tmp_path, columns=("split", "label", "box_fraction")) == [
        ["test", "shiba_inu", 0.25]
    ]


def test_labels_1_and_1_point_0_in_two_sources_are_one_class():
    index = ClassIndex(["1", "007", "-2.0", "1.5"])
    assert [index.find(label) for label in ("1.0", "1.00", "-2", "7", "1.50")] == [
        0,
        0,
        2,
        None,
        None,
    ]
