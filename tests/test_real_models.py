"""Other libraries' real classifiers, from photos to a served answer: `pytest -m real`."""

import numpy as np
import pytest
from PIL import Image

from helpers import DATA, needs_data, run
from lastlayer.cache import read_cache
from lastlayer.serve_min.model import Model
from lastlayer.serve_min.pixels import preprocess

pytestmark = [pytest.mark.real, needs_data("sample")]
# Breeds that ImageNet knows, by their outputs.
BREEDS = {"beagle": 162, "pug": 254, "samoyed": 258}


def write_breeds(root, each=6):
    for breed in BREEDS:
        (root / breed).mkdir(parents=True)
        for file in sorted((DATA / "sample" / "oxford" / "images").glob(f"{breed}_*.jpg"))[:each]:
            Image.open(file).convert("RGB").save(root / breed / f"{file.stem}.png")
    return root


def assert_serves(folder, photos, options, their_logits, columns=None):
    assert run("extract", photos, "--out", folder / "c.h5", *options) == 0
    (folder / "s.toml").write_text('cache = "c.h5"\nhead = "own"')
    assert run("export", folder / "s.toml", "--out", folder / "m", "--photos", photos / "pug") == 0
    cache, model = read_cache(folder / "c.h5"), Model(folder / "m")
    files = [photos / path for path in cache.rows["path"]]
    expected = np.stack([their_logits(Image.open(file)).detach().numpy()[0] for file in files])
    served = [model.run(preprocess(file.read_bytes(), model.spec))["logits"][0] for file in files]
    cached_error = np.abs(cache.logits[:] - expected).max()
    served_error = np.abs(served - expected[:, columns or list(BREEDS.values())]).max()
    print(f"largest error in {len(files)} photos: {cached_error=:.2g}, {served_error=:.2g}")
    assert max(cached_error, served_error) < 1e-3
    assert model.answer(files[0])["top"][0]["label"] == "beagle"


def test_resnet_50_from_the_hub(tmp_path):
    import transformers

    name = "microsoft/resnet-50"
    network = transformers.AutoModelForImageClassification.from_pretrained(name)
    processor = transformers.AutoImageProcessor.from_pretrained(name, backend="pil")
    assert_serves(
        tmp_path,
        write_breeds(tmp_path / "p"),
        ["--model", f"hf:{name}"],
        lambda photo: network(**processor(photo, return_tensors="pt")).logits,
    )


def test_siglip2_knows_classes_by_their_names(tmp_path):
    import transformers

    name = "google/siglip2-base-patch16-224"
    network = transformers.AutoModel.from_pretrained(name)
    processor = transformers.AutoProcessor.from_pretrained(name, backend="pil")
    texts = [f"this is a photo of {breed}." for breed in BREEDS]
    how = {"text": texts, "padding": "max_length", "max_length": 64, "return_tensors": "pt"}
    assert_serves(
        tmp_path,
        write_breeds(tmp_path / "p", each=3),
        ["--model", "siglip2"],
        lambda photo: network(**processor(images=photo, **how)).logits_per_image,
        columns=[0, 1, 2],
    )
    assert (tmp_path / "m" / "model.onnx").stat().st_size < 400e6  # the text tower is 1.1 GB


def test_siglip2_keeps_its_features_in_int8(tmp_path):
    photos = write_breeds(tmp_path / "p", each=3)
    for precision in ("float32", "int8"):
        options = ["--model", "siglip2", "--precision", precision]
        assert run("extract", photos, "--out", tmp_path / f"{precision}.h5", *options) == 0
    exact, rounded = (read_cache(tmp_path / f"{one}.h5").features[:] for one in ("float32", "int8"))
    assert (exact * rounded).sum(axis=1).min() > 0.98


def test_a_torchvision_network_as_onnx(tmp_path):
    import timm
    import torch
    import torchvision

    network = torchvision.models.resnet18().eval()
    network.load_state_dict(timm.create_model("resnet18.a1_in1k", pretrained=True).state_dict())
    torch.onnx.export(network, (torch.zeros(1, 3, 224, 224),), tmp_path / "net.onnx")
    weights = torchvision.models.ResNet18_Weights.DEFAULT
    (tmp_path / "names.txt").write_text("\n".join(weights.meta["categories"]))
    settings = "resize=256 filter=bilinear mean=0.485,0.456,0.406 std=0.229,0.224,0.225"
    options = ["--model", tmp_path / "net.onnx", "--classes", tmp_path / "names.txt"]
    assert_serves(
        tmp_path,
        write_breeds(tmp_path / "p"),
        options + [f"--trained-with={setting}" for setting in settings.split()],
        lambda photo: network(weights.transforms()(photo)[None]),
    )
