"""From Python: `Embedder`, and what `export_model` takes beside a study."""

import pickle
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from PIL import Image

pytest.importorskip("onnx")
pytest.importorskip("sklearn")

from sklearn.model_selection import cross_val_score, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from helpers import TINY_MODEL, clusters, make_cache, modules_after, picture, write_photos
from lastlayer import Classifier, Embedder, Model, export_model
from lastlayer.cache import write_cache
from lastlayer.extract import embedding, extract
from lastlayer.extract.named_array import NamedArray

pytestmark = pytest.mark.filterwarnings("ignore:tiny.safetensors does not record")


@pytest.fixture(scope="module")
def options(checkpoint):
    return {"model": TINY_MODEL, "checkpoint": checkpoint, "trained_with": "size=32"}


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    return sorted(write_photos(tmp_path_factory.mktemp("photos"), each=30).glob("*/*"))


def test_every_kind_of_photo_gets_extracts_features_and_pixel_rules(tmp_path, options):
    for seed in range(4):
        picture(seed=seed, size=(200, 50)).save(tmp_path / f"{seed}.png")
    paths = sorted(tmp_path.glob("*.png"))
    cache = extract(tmp_path, tmp_path / "c.h5", **options)
    images = [Image.open(path).copy() for path in paths]
    for photos in (
        pd.DataFrame({"path": list(map(str, paths))}, index=[5, 6, 7, 8]),
        (path.read_bytes() for path in paths),
        images,
        np.stack(images),
    ):
        features = (embedder := Embedder(**options)).fit_transform(photos)
        assert (features == cache.head_inputs[:]).all()
        assert embedder.provenance_.recipe == cache.provenance.recipe
    assert cache.provenance.recipe.preprocessing["fit"] == "pad"
    assert sum(name.startswith("middle") for name in features.columns) == cache.n_middle > 0
    unfitted = Embedder(**options).transform(paths)
    assert (unfitted == Embedder(**options, photo_fit="crop").fit_transform(paths)).all()


def test_a_cache_may_be_under_the_home_folder(tmp_path, monkeypatch, options, paths):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    Embedder(**options, cache="~/features").transform(paths[:1])
    assert (tmp_path / "home" / "features").is_dir()


def test_what_is_not_a_list_of_photos_is_named(tmp_path, options, paths):
    for given, cause in [
        (str(paths[0]), "list of photos"),
        (np.zeros((9, 9, 3), np.uint8), "is one photo"),
        (np.zeros((5, 7)), "one photo a row"),
        ([], "no photos"),
        ([paths[0], None], "item 1 is a NoneType"),
        ([paths[0], b"text"], "item 1: "),
        ([np.zeros((9, 9, 3))], "item 0: an image array is uint8"),
        ([tmp_path / "gone.jpg"], "gone.jpg: absent"),
    ]:
        with pytest.raises(ValueError, match=cause):
            Embedder(**options).fit_transform(given)


def test_a_cache_computes_each_photo_once_for_each_recipe(tmp_path, options, paths, monkeypatch):
    photos = [*paths[:3], paths[3].read_bytes(), picture("blue")]
    expected, cached = Embedder(**options).transform(photos), options | {"cache": tmp_path}
    Embedder(**cached).fit_transform(photos[1::2])
    assert (Embedder(**cached).fit_transform(photos) == expected).all()
    assert (Embedder(**cached, photo_fit="pad").fit_transform(photos) != expected).any(axis=1).all()
    monkeypatch.setattr(embedding, "engine_for", Mock(side_effect=AssertionError))
    assert (Embedder(**cached).fit_transform(photos[::-1]) == expected[::-1]).all()


def test_a_pipeline_ships_as_a_model_that_takes_photos(tmp_path, options, paths):
    labels = [path.parent.name for path in paths]
    pipeline = make_pipeline(Embedder(**options), Classifier(max_error=0.2))
    assert cross_val_score(pipeline, paths, labels, cv=2).min() > 0.9
    pipeline = pickle.loads(pickle.dumps(pipeline.fit(paths, labels)))
    assert pipeline[-1].feature_names_in_[-1].startswith("middle")
    assert "on 6 generated images" in export_model(pipeline, tmp_path / "m").summary
    assert "on 60 photos" in export_model(pipeline, tmp_path / "m", photos=paths).summary
    card = (tmp_path / "m" / "MODEL_CARD.md").read_text()
    assert "It takes photos" in card and pipeline[0].provenance_.recipe.weights_digest in card
    fresh = [picture(colour, seed) for colour in ("red", "green", "blue") for seed in (70, 71)]
    served = Model(tmp_path / "m").answer(fresh)
    expected = pipeline[-1].answer(pipeline[0].transform(fresh))
    assert [one["decision"] for one in served] == expected.decision.tolist()
    assert [one["gate"]["score"] for one in served] == pytest.approx(
        expected.gate_score, 1e-3, 1e-3
    )
    assert [one["top"][0]["label"] for one in served] == pipeline.predict(fresh).tolist()


def test_a_pipeline_with_steps_that_cannot_ship_is_refused(tmp_path, options):
    x, y = clusters()
    fitted = Classifier().fit(x, y)
    for steps, cause in [
        ((Embedder(**options), StandardScaler(), fitted), "cannot hold the pipeline's StandardS"),
        ((StandardScaler(), fitted), "cannot hold the pipeline's StandardScaler"),
        ((Embedder(**options), StandardScaler()), "a pipeline that ends in one"),
        ((Embedder(**options), Classifier()), "not fitted"),
        ((Embedder(**options), fitted), "not fitted on this Embedder's output"),
    ]:
        with pytest.raises(ValueError, match=cause):
            export_model(make_pipeline(*steps), tmp_path / "m")
    assert not (tmp_path / "m").exists()
    assert export_model(make_pipeline("passthrough", fitted), tmp_path / "m").graph.exists()


def test_a_cache_or_study_file_is_exported_by_its_path(tmp_path):
    write_cache(make_cache(), tmp_path / "c.h5")
    (tmp_path / "s.toml").write_text("cache = 'c.h5'\n[confidence]\nmax_error = 0.2\n")
    export_model(str(tmp_path / "c.h5"), tmp_path / "a")
    export_model(tmp_path / "s.toml", tmp_path / "b")
    assert Model(tmp_path / "a").metadata["max_error"] != 0.2
    assert Model(tmp_path / "b").metadata["max_error"] == 0.2


def test_a_model_fitted_on_a_table_refuses_swapped_columns(tmp_path):
    x, y = clusters(width=4)
    table = pd.DataFrame(x, columns=list("abcd"))
    model = Model(export_model(Classifier().fit(table, y), tmp_path).graph)
    assert model.answer_features(table) == model.answer_features(x)
    with pytest.raises(ValueError, match="'c' stands where 'b' belongs"):
        model.answer_features(table[list("acbd")])


def test_column_names_follow_their_columns():
    plain = np.arange(12.0).reshape(3, 4)
    named = NamedArray(plain, names := tuple("abcd"))
    for kept in (
        *(named[1:], named[[2, 0]], named[plain[:, 0] > 0], named[[0], ...], 2 * named),
        *(np.vstack([named, named]), pickle.loads(pickle.dumps(named)), named.astype("f4")),
        *(train_test_split(named)[0], named / np.linalg.norm(named, axis=1, keepdims=True)),
    ):
        assert kept.columns == names
    assert named[:, ::-1].columns == names[::-1] and named[1:, [3, 0]].columns == ("d", "a")
    assert (named[1:, [3, 0]] == plain[1:, [3, 0]]).all() and named[1, 2] == 6
    assert type(named.sum()) is np.float64 and type(named[0]) is type(named.mean(0)) is np.ndarray
    for lost in (named.T, named @ np.ones((4, 2)), np.vstack([named, named[:, ::-1]])):
        assert not any(getattr(lost, "columns", ()))


def test_the_embedder_needs_no_scikit_learn(options, paths):
    Embedder(**options).transform(paths[:1])
    given = {name: str(value) for name, value in options.items()}
    code = f"from lastlayer import Embedder; Embedder(**{given}).transform([{str(paths[0])!r}])"
    assert "sklearn" not in modules_after(code)
