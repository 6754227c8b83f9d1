import numpy as np
import pytest

from helpers import clusters, run
from lastlayer.cache import from_arrays, read_cache
from lastlayer.cache.tables import read_table

CLEAN = "path,label,split\na/1.jpg,007,train\nb/é 2.jpg,NA,val\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("\n", "\n\n,,\n"),
        "My photos, 2024\n\n" + CLEAN,
        CLEAN.replace("label", "Label").replace("path", '"PATH"'),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("train\n", "train\nPath,label,split\n"),
        CLEAN.replace("val\n", "Validation\n"),
    ],
)
def test_a_table_as_users_save_it_reads_like_the_clean_one(tmp_path, text):
    (tmp_path / "t.csv").write_bytes(text.encode())
    assert read_table(tmp_path / "t.csv", "path").to_dict("list") == {
        "path": ["a/1.jpg", "b/é 2.jpg"],
        "label": ["007", "NA"],
        "split": ["train", "val"],
    }


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.encode("cp1252"), "not UTF-8"),
        (b"path,label\na\0.jpg,b\n", "zero bytes"),
        (b"scan,class\na,b\n", "no column named 'path'"),
        (b"path,label\na,b,c\n", "line 2: 3 cells"),
        (b"path,label,Label\na,b,c\n", "two columns"),
        (b'path,label\n"a,b\nc,d\n', "line 3"),
        (b"path,label\n", "no rows"),
    ],
)
def test_an_ambiguous_table_names_its_cause(tmp_path, content, cause):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(ValueError, match=cause):
        read_table(tmp_path / "t.csv", "path")


def test_a_linear_head_is_recovered_and_no_other_is_invented():
    x, y = clusters()
    weight = np.random.default_rng(0).normal(size=(4, 16))
    assert from_arrays(x, y, logits=x @ weight.T + 2).outputs.weight == pytest.approx(
        weight, abs=1e-5
    )
    assert from_arrays(x, y, logits=np.tanh(x @ weight.T)).outputs.weight is None
    assert from_arrays(x[:10], y[:10], logits=x[:10] @ weight.T).outputs.weight is None


@pytest.mark.parametrize(
    ("features", "cause"),
    [
        (np.ones((3, 4)), "3 rows of features but 2 labels"),
        (np.array([[1, 2], [np.inf, 1]]), "rows 1"),
        (np.array([[1, 2], [1e300, 1]]), "as float32"),
        (np.ones(2), "shape (rows, columns)"),
        (np.array([{}, {}]), "not a .npy, .npz or safetensors file of numbers"),
        (np.ones((2, 4), np.float16), None),
    ],
)
def test_import_command(tmp_path, capsys, features, cause):
    np.save(tmp_path / "f.npy", features)
    (tmp_path / "l.csv").write_text(CLEAN, encoding="utf-8")
    code = run(
        "import",
        "--features",
        tmp_path / "f.npy",
        "--labels",
        tmp_path / "l.csv",
        "--out",
        tmp_path / "c.h5",
    )
    if cause:
        assert code == 1 and cause in capsys.readouterr().err and not (tmp_path / "c.h5").exists()
    else:
        assert read_cache(tmp_path / "c.h5").rows["label"].tolist() == ["007", "NA"]
