"""An image-text model's own head comes from the class names."""

from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
from PIL import Image

transformers = pytest.importorskip("transformers")

import tokenizers
import torch

from helpers import picture, run, write_photos
from lastlayer.cache import read_cache
from lastlayer.cache.errors import InputError
from lastlayer.extract import extract
from lastlayer.extract.backbones import backbone_for, backbone_of, load_backbone, open_backbone
from lastlayer.extract.class_names import prompts_for, prompts_in
from lastlayer.extract.quantise import to_int8
from lastlayer.serve_min.runtime import open_session

SMALL = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
SMALL |= {"num_attention_heads": 2}
WORDS = ["<pad>", "<end>", "?", "this", "is", "a", "photo", "of", "red", "green", "blue", "leaf"]


def save_model(folder, kind="Siglip", with_tokenizer=True):
    torch.manual_seed(0)
    text = {"vocab_size": len(WORDS), "max_position_embeddings": 12, "eos_token_id": 1}
    config = getattr(transformers, f"{kind}Config")(
        text_config=SMALL | text, vision_config=SMALL | {"image_size": 32, "patch_size": 16}
    )
    model = getattr(transformers, f"{kind}Model")(config).eval()
    model.logit_scale.data.fill_(3)
    if kind == "Siglip":
        model.logit_bias.data.fill_(-2)
    words = tokenizers.Tokenizer(
        tokenizers.models.WordLevel(dict(zip(WORDS, range(99), strict=False)), "?")
    )
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    words.post_processor = tokenizers.processors.TemplateProcessing(
        "$A <end>", None, [("<end>", 1)]
    )
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>")
    processor = transformers.SiglipImageProcessorPil(size={"height": 32, "width": 32})
    for part in (model, processor, tokenizer)[: 2 + with_tokenizer]:
        part.save_pretrained(folder)

    def logits(files, texts):
        ids = tokenizer(texts, padding="max_length", max_length=12, return_tensors="pt").input_ids
        pixels = processor([Image.open(file) for file in files], return_tensors="pt")
        return model(ids, **pixels).logits_per_image.detach().numpy()

    return f"hf:{folder}", logits


@pytest.mark.parametrize("kind", ["Siglip", "CLIP"])
def test_the_head_gives_the_models_logits_for_the_folders_names(tmp_path, kind):
    model, logits = save_model(tmp_path / "m", kind)
    photos, others = write_photos(tmp_path / "p", each=2), write_photos(tmp_path / "o", ["blue"], 1)
    cache = extract(photos, tmp_path / "c.h5", model=model, outside=others)
    assert cache.outputs.zero_shot and cache.outputs.names == ["green", "red"]
    texts = ["this is a photo of green.", "this is a photo of red."]
    assert cache.logits[:4] == pytest.approx(logits(sorted(photos.glob("*/*")), texts), abs=1e-4)
    network = backbone_of(cache).loaded().network
    assert not any("text" in name for name, _ in network.named_parameters())
    write_photos(photos, ["leaf"], 1, seed=7)
    assert len(extract(photos, tmp_path / "c.h5", model=model, outside=others).outputs.names) == 3


def test_a_pile_extracts_and_new_names_compute_no_photo(tmp_path, capsys):
    model, logits = save_model(tmp_path / "m")
    (pile := tmp_path / "pile").mkdir()
    for seed in range(3):
        picture("red", seed).save(pile / f"{seed}.png")
    command = ["extract", pile, "--model", model, "--out", out := tmp_path / "c.h5"]
    (names := tmp_path / "names.txt").write_text("red\ngreen\n")
    assert run(*command, "--names", names) == 0
    names.write_text("Red: a leaf\ngreen\nblue\n")
    capsys.readouterr()
    assert run(*command, "--names", names) == 0 and "Computed 0 photos" in capsys.readouterr().out
    cache, texts = read_cache(out), ["red, a leaf", "green", "blue"]
    expected = logits(sorted(pile.iterdir()), [f"this is a photo of {text}." for text in texts])
    assert cache.outputs.names == ["Red", "green", "blue"]
    assert cache.logits[:] == pytest.approx(expected, abs=1e-4)
    assert run(*command) == 1 and "again with --names" in capsys.readouterr().err


def test_names_need_a_text_tower_and_its_tokenizer(tmp_path, tiny, capsys):
    (names := tmp_path / "names.txt").write_text("red\ngreen\n")
    command = ["extract", write_photos(tmp_path / "p"), "--out", tmp_path / "c.h5"]
    bare = ["--model", save_model(tmp_path / "m", with_tokenizer=False)[0]]
    for model in (tiny, bare):
        assert run(*command, *model, "--names", names) == 1
        assert "cannot read --names" in capsys.readouterr().err
    assert run(*command, *bare) == 0 and read_cache(tmp_path / "c.h5").outputs is None


def test_a_tokenizer_that_was_missing_is_tried_again(tmp_path, monkeypatch):
    name, prompts = save_model(tmp_path)[0], prompts_for(["red", "green"])
    with monkeypatch.context() as patch:
        missing = Mock(side_effect=ImportError("it needs sentencepiece"))
        patch.setattr(transformers.AutoTokenizer, "from_pretrained", missing)
        assert open_backbone(name, prompts=prompts).outputs is None
    for _ in range(2):
        outputs = open_backbone(name, prompts=prompts).outputs
        assert outputs.zero_shot and outputs.names == ["green", "red"]


def test_an_earlier_cache_keeps_the_image_towers_raw_output(tmp_path):
    name = save_model(tmp_path)[0]
    unit = load_backbone(name)
    raw = load_backbone(name, earlier=replace(unit.recipe("float32"), trained_with={}))
    pixels = np.ones((1, 3, 32, 32), np.float32)
    features = backbone_for(raw.recipe("float32"), tmp_path).features(pixels)
    assert (length := np.linalg.norm(features)) > 2
    assert features / length == pytest.approx(unit.features(pixels), abs=1e-6)


def test_int8_survives_one_huge_token_and_earlier_rows_keep_their_rounding(tmp_path):
    name = save_model(tmp_path)[0]
    scaled = load_backbone(name, int8=True)
    plain = load_backbone(name, earlier=load_backbone(name).recipe("int8"), int8=True)
    assert scaled.recipe("int8") != plain.recipe("int8")
    assert backbone_for(scaled.recipe("int8"), tmp_path).trained_with == scaled.trained_with
    pixels = np.random.default_rng(0).standard_normal((1, 3, 32, 32), np.float32)
    assert scaled.features(pixels) == pytest.approx(plain.features(pixels), abs=1e-5)
    tokens = torch.randn(1, 4, 16) * torch.tensor([[1], [1], [1], [1000]])
    errors = []
    for backbone in (scaled, plain):
        layer = backbone.network.model.vision_model.encoder.layers[0].mlp.fc2
        model = torch.onnx.export(layer, (tokens,), input_names=["x"]).model_proto
        graph = model.SerializeToString()
        rounded = open_session(to_int8(graph).SerializeToString()).run(None, {"x": tokens.numpy()})
        errors.append(np.abs(rounded[0] - layer(tokens).detach().numpy())[0, :3].max())
    assert errors[0] < errors[1] / 20


def test_prompts_are_plain_words(tmp_path):
    labels = ["n02085620-Toy_terrier", "shiba_inu", "Shiba Inu", ""]
    assert sorted(prompts_for(labels).values()) == [
        "this is a photo of shiba inu.",
        "this is a photo of toy terrier.",
    ]
    (names := tmp_path / "names.txt").write_text("1:30\nrust :Orange\xa0spots: many.\n")
    assert prompts_in(names) == {
        "1:30": "this is a photo of 1:30.",
        "rust": "this is a photo of rust, orange spots: many.",
    }
    for text, cause in [("Rust\nrust: spots", "twice"), ("\n", "empty")]:
        names.write_text(text)
        with pytest.raises(InputError, match=cause):
            prompts_in(names)
