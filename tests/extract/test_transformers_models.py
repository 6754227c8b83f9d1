import numpy as np
import pytest

transformers = pytest.importorskip("transformers")

import torch

from helpers import encoded, picture
from lastlayer.cache.errors import InputError
from lastlayer.extract.backbones import backbone_for, load_backbone
from lastlayer.extract.conversion import converted, running
from lastlayer.extract.trained_with import parse_trained_with
from lastlayer.serve_min.pixels import preprocess

SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
VIT = SMALL | {"intermediate_size": 16, "image_size": 32, "patch_size": 16}
SQUARE = {"height": 32, "width": 32}
PHOTO = picture(size=(119, 60))  # resized to 71x36, which leaves a margin of 39


def saved(folder, model, processor):
    model.eval().save_pretrained(folder)
    processor.save_pretrained(folder)
    backbone = load_backbone(f"hf:{folder}")
    with torch.no_grad():
        theirs = model(**processor(PHOTO, return_tensors="pt"))
    return backbone, backbone.features(preprocess(encoded(PHOTO, "PNG"), backbone.spec)), theirs


def test_a_classifier_has_its_own_pixels_labels_and_logits(tmp_path):
    config = transformers.DeiTConfig(**VIT, id2label={1: "dog", 0: "cat", 2: "eel"})
    processor = transformers.DeiTImageProcessorPil(
        size={"height": 40, "width": 40}, crop_size=SQUARE
    )
    model = transformers.DeiTForImageClassificationWithTeacher(config)
    backbone, features, theirs = saved(tmp_path / "pets", model, processor)
    outputs = backbone.outputs
    assert features @ outputs.weight.T + outputs.bias == pytest.approx(theirs.logits, abs=1e-5)
    assert (backbone.name, outputs.names) == ("hf:pets", ["cat", "dog", "eel"])
    moved = (tmp_path / "pets").rename(tmp_path / "moved")
    assert backbone_for(backbone.recipe("float32"), moved).name == "hf:pets"


def test_an_encoder_is_never_given_a_random_pooler(tmp_path):
    model = transformers.ViTModel(transformers.ViTConfig(**VIT), add_pooling_layer=False)
    processor = transformers.ViTImageProcessorPil(size=SQUARE, do_normalize=False)
    backbone, features, theirs = saved(tmp_path, model, processor)
    assert backbone.outputs is None
    assert features == pytest.approx(np.array(theirs.last_hidden_state[:, 0].tolist()), abs=1e-5)


def test_middle_layers_are_the_patch_tokens_of_evenly_spaced_blocks(tmp_path):
    model = transformers.ViTModel(transformers.ViTConfig(**VIT | {"num_hidden_layers": 8}))
    processor = transformers.ViTImageProcessorPil(size=SQUARE)
    plain, features, _ = saved(tmp_path, model, processor)
    states = model(**processor(PHOTO, return_tensors="pt"), output_hidden_states=True).hidden_states
    tokens = [states[depth][0, 1:].detach().numpy() for depth in (2, 4, 6)]
    expected = np.concatenate([part for one in tokens for part in (one.mean(0), one.std(0))])
    backbone = load_backbone(f"hf:{tmp_path}", middle=True)
    pixels = preprocess(PHOTO, plain.spec)
    last, middle = backbone.parts(backbone.features(pixels))
    assert (last == features).all() and middle[0] == pytest.approx(expected, abs=1e-5)
    in_onnx = running(converted(backbone), "vit")(pixels)
    assert backbone.parts(in_onnx)[1][0] == pytest.approx(expected, abs=1e-5)


def test_dinov3_resizes_floats_and_still_has_our_pixels(tmp_path):
    model = transformers.DINOv3ViTModel(transformers.DINOv3ViTConfig(**VIT))
    processor = transformers.DINOv3ViTImageProcessor(size=SQUARE)
    backbone, features, theirs = saved(tmp_path, model, processor)
    assert features == pytest.approx(theirs.pooler_output, abs=1e-2)
    assert backbone.spec.mean == (0.485, 0.456, 0.406)


@pytest.mark.parametrize(
    "processor",
    [
        transformers.MobileViTImageProcessorPil(size={"shortest_edge": 32}, crop_size=SQUARE),
        transformers.EfficientNetImageProcessorPil(size=SQUARE, resample=3),
    ],
    ids=["blue first", "scaled twice"],
)
def test_a_processors_order_and_scale_are_measured(tmp_path, processor):
    model = transformers.ViTModel(transformers.ViTConfig(**VIT))
    _, features, theirs = saved(tmp_path, model, processor)
    assert features == pytest.approx(theirs.pooler_output, abs=1e-4)


def test_preprocessing_that_cannot_be_served_must_be_stated(tmp_path):
    processor = transformers.DonutImageProcessorPil(size=SQUARE)
    with pytest.raises(InputError, match=r"more than resize, crop and normalise.*--trained-with"):
        saved(tmp_path, transformers.ViTModel(transformers.ViTConfig(**VIT)), processor)
    stated = parse_trained_with(["size=32", "resize=32", "filter=box", "mean=0", "std=1"])
    assert load_backbone(f"hf:{tmp_path}", trained_with=stated).spec.interpolation == "box"
