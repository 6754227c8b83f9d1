"""What a backbone costs to run and to ship, without loading it."""

from typing import NamedTuple

from lastlayer.cache import Recipe

_SIDE = 224
# By architecture: millions of weights, and billions of multiply-adds for one photo of _SIDE
# pixels, as torch's FlopCounterMode counts them.
ARCHITECTURES = {
    "convnext_atto": (3.4, 0.55),
    "convnext_femto": (4.8, 0.78),
    "convnext_pico": (8.5, 1.37),
    "convnext_nano": (15.0, 2.44),
    "convnext_tiny": (27.8, 4.45),
    "convnext_small": (49.5, 8.68),
    "convnext_base": (87.6, 15.35),
    "convnext_large": (196.2, 34.36),
    "convnextv2_tiny": (27.9, 4.45),
    "convnextv2_base": (87.7, 15.35),
    "resnet18": (11.2, 1.81),
    "resnet34": (21.3, 3.66),
    "resnet50": (23.5, 4.09),
    "resnet101": (42.5, 7.80),
    "efficientnet_b0": (4.0, 0.38),
    "efficientnet_b3": (10.7, 0.96),
    "tf_efficientnetv2_s": (20.2, 2.85),
    "mobilenetv2_100": (2.2, 0.30),
    "mobilenetv3_small_100": (1.5, 0.06),
    "mobilenetv3_large_100": (4.2, 0.22),
    "mobilenetv4_conv_small": (2.5, 0.18),
    "mobilenetv4_conv_medium": (8.4, 0.83),
    "mobilenetv4_conv_large": (31.3, 2.17),
    "vit_tiny_patch16_224": (5.5, 1.25),
    "vit_small_patch16_224": (21.7, 4.60),
    "vit_base_patch16_224": (85.8, 17.56),
    "vit_base_patch16_clip_224": (85.8, 17.56),
    "vit_base_patch32_clip_224": (87.5, 4.41),
    "vit_base_patch16_siglip_224": (92.9, 17.71),
    "siglip-base-patch16-224": (92.9, 17.71),
    "vit_small_patch14_dinov2": (21.6, 6.12),
    "vit_base_patch14_dinov2": (85.7, 23.16),
    "vit_large_patch14_dinov2": (303.2, 81.01),
    "swin_tiny_patch4_window7_224": (27.5, 4.49),
}


class Cost(NamedTuple):
    """`megabytes` is the backbone's size in float32."""

    megabytes: int
    billion_multiply_adds: float


def cost_of(recipe: Recipe) -> Cost | None:
    architecture = recipe.model.rpartition("/")[2].partition(".")[0]
    if (known := ARCHITECTURES.get(architecture)) is None:
        return None
    weights, multiply_adds = known
    size = recipe.preprocessing or {"height": _SIDE, "width": _SIDE}
    return Cost(round(4 * weights), multiply_adds * size["height"] * size["width"] / _SIDE**2)
