"""Features, logits and labels as other tools save them."""

import numpy as np
import pytest
import safetensors.numpy
from scipy.special import expit, log_softmax, softmax

from helpers import clusters, run
from lastlayer.cache import from_arrays, read_cache
from lastlayer.cache.array_files import read_array
from lastlayer.cache.errors import InputError
from lastlayer.study import open_study
from lastlayer.study.rows.split import Role

X, Y = clusters(2)
X = X.astype(np.float32)
Z = X @ np.random.default_rng(0).normal(size=(16, 2))


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("f.npy", lambda path: np.save(path, X[:, None])),
        ("f.npz", lambda path: np.savez(path, X[:, :, None, None])),
        ("f.npz", lambda path: np.savez_compressed(path, embeddings=X, labels=Y)),
        ("f.npz:last", lambda path: np.savez(path, features=-X, last=X)),
        ("f.safetensors", lambda path: safetensors.numpy.save_file({"pooled": X}, path)),
    ],
)
def test_each_file_gives_the_same_cache_and_is_never_its_output(tmp_path, name, save):
    save(file := tmp_path / name.partition(":")[0])
    (tmp_path / "l.csv").write_text("\n".join(["kind", *map(str, Y)]))
    command = ["import", "--features", tmp_path / name, "--labels", tmp_path / "l.csv"]
    command += ["--header", "label=kind"]
    assert run(*command, "--out", file, "--overwrite") == 1
    assert run(*command, "--out", tmp_path / "c.h5") == 0
    assert (read_cache(tmp_path / "c.h5").features[:] == X).all()


def test_bfloat16(tmp_path):
    header = b'{"x":{"dtype":"BF16","shape":[1,2],"data_offsets":[0,4]}}'
    (tmp_path / "f").write_bytes(len(header).to_bytes(8, "little") + header + b"\xc0\x3f\x00\xc0")
    assert read_array(tmp_path / "f", "features").tolist() == [[1.5, -2]]


def test_an_open_choice_objects_and_tokens_are_refused(tmp_path):
    np.savez(tmp_path / "f.npz", a=X, b=np.array([{}]))
    with pytest.raises(InputError, match="holds the arrays a, b: name the features"):
        read_array(tmp_path / "f.npz", "features")
    with pytest.raises(InputError, match="of numbers"):
        read_array(tmp_path / "f.npz:b", "features")
    with pytest.raises(InputError, match="average over the tokens"):
        from_arrays(X.reshape(-1, 2, 8), Y)


@pytest.mark.parametrize("logits", [Z[:, 1] - Z[:, 0], Z[:, 1:] - Z[:, :1], log_softmax(Z, axis=1)])
def test_one_logit_and_log_probabilities_become_the_same_layer(logits):
    outputs = from_arrays(X, Y, logits=logits, classes=["no", "yes"]).outputs
    shares = softmax(X @ outputs.weight.T + outputs.bias, axis=1)
    assert shares == pytest.approx(softmax(Z, axis=1), abs=1e-4)


@pytest.mark.parametrize("shares", [softmax(Z, axis=1).astype(np.float16), expit(Z[:, 0])])
def test_probabilities_are_named_as_such(shares):
    with pytest.raises(InputError, match=r"probabilities, not logits.*np\.log"):
        from_arrays(X, Y, logits=shares)


def test_1_and_1_point_0_are_one_class_but_007_is_not_7():
    home = ["1", "1.0", "7", "007", "1.5"] * 16
    cache = from_arrays(X, home + ["7.0"] * 20, columns={"source": ["a"] * 80 + ["b"] * 20})
    split = open_study(cache).split
    assert sorted(split.classes) == ["007", "1", "1.5", "7"] and not split.has(Role.OUTSIDE).any()
