import numpy as np
import pytest

pytest.importorskip("timm")

from helpers import TINY_MODEL, encoded, picture, save_checkpoint
from lastlayer.extract.backbones import load_backbone
from lastlayer.extract.explain import explain_photo, focus
from lastlayer.serve_min.pixels import preprocess


def red_corner_explained(folder, model, view=None):
    """Explain, by a head that looks for just that change, a grey photo with a red top right."""
    backbone = load_backbone(model, save_checkpoint(folder / "weights", model), view=view or {})
    if model == "test_vit":
        # The map shows the last attention, which among random blocks decides only a sixth.
        vit = backbone.network.model
        vit.blocks = vit.blocks[-1:]
    plain, marked = (picture("grey", size=(128, 128)) for _ in range(2))
    marked.paste("red", (80, 0, 128, 48))
    red, grey = (
        backbone.features(preprocess(encoded(one), backbone.spec))[0] for one in (marked, plain)
    )
    weight = np.stack([red - grey, grey - red])
    return explain_photo(backbone, weight, -weight @ grey, encoded(marked))


@pytest.mark.parametrize(
    ("model", "view"),
    [
        pytest.param(TINY_MODEL, {"size": 128}, id="convolutions"),
        pytest.param("test_vit", None, id="class token"),
        pytest.param("test_vit", {"size": 384}, id="resampled positions"),
        pytest.param("gmlp_ti16_224", None, id="averaged tokens"),
        pytest.param("cait_xxs24_224", None, id="class token added late"),
        pytest.param("convit_tiny", None, id="keeps tensors between calls"),
    ],
)
def test_the_map_lies_on_the_evidence(tmp_path, model, view):
    seen = red_corner_explained(tmp_path, model, view)
    down, across = np.divide(np.unravel_index(seen.heat.argmax(), seen.heat.shape), seen.heat.shape)
    assert seen.top == 0 and down < 0.5 < across


def test_evidence_that_the_head_reads_only_from_middle_layers_is_mapped(checkpoint):
    backbone = load_backbone(TINY_MODEL, checkpoint, view={"size": 128}, middle=True)
    plain, marked = (picture("grey", size=(128, 128)) for _ in range(2))
    marked.paste("red", (80, 0, 128, 48))
    red, grey = (backbone.features(preprocess(one, backbone.spec))[0] for one in (marked, plain))
    weight = np.stack([red - grey, grey - red])
    weight[:, : -sum(backbone.middle)] = 1e-9 * np.array([[1], [-1]])
    seen = explain_photo(backbone, weight, -weight @ grey, encoded(marked, "PNG"))
    assert seen.top == 0 and seen.features[0] == pytest.approx(red, abs=1e-5)
    assert seen.heat[:64, 64:].sum() > 0.8 * seen.heat.sum() > 1e-6


def test_a_backbone_without_one_grid_is_named(tmp_path):
    with pytest.raises(ValueError, match="crossvit_tiny_240 has no spatial layer"):
        red_corner_explained(tmp_path, "crossvit_tiny_240")


def test_focus_runs_from_a_tenth_to_one():
    assert focus(np.ones((10, 10))) == pytest.approx(0.1) and focus(np.eye(10)) == 1
