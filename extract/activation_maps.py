"""The evidence for a class in each place of a timm model's last grid."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lastlayer.cache.errors import InputError

from .backbones.middle_layers import with_middle
from .backbones.timm_models import TimmBackbone
from .backbones.torch_networks import recording


def top_class_map(
    backbone: TimmBackbone, weight: NDArray[Any], bias: NDArray[Any], batch: NDArray[np.float32]
) -> tuple[int, NDArray[np.float32], NDArray[np.float32]]:
    """The head's top class for one photo, the photo's features, and the class's map.

    The map is activation times gradient (HiResCAM), in the last grid whose places affect the class.
    Under average pooling this is Grad-CAM. Under attention, Grad-CAM's one gradient for all places
    would light up background that the model ignores. The evidence in any middle layers is added.
    """
    network, model = backbone.network, backbone.network.model
    # A class token takes nothing from the final patches, only from what its last attention reads,
    # and timm calls the layer before every attention norm1.
    norms = {name: layer for name, layer in model.named_modules() if name.endswith(".norm1")}
    with recording(norms) as attended:
        unpooled, middle = network.layers(torch.from_numpy(batch).requires_grad_())
    # Detached, so that their gradients count only what the head reads from them directly.
    middle = [output.detach().requires_grad_() for output in middle]
    features = with_middle(network.pool(unpooled), middle)
    logits = features[0] @ torch.from_numpy(weight).float().T + torch.from_numpy(bias)
    top = int(logits.argmax())
    lead = logits[top] - logits.mean()
    has_one_branch = isinstance(unpooled, Tensor)
    for layer in [unpooled, *list(attended.values())[-1:]] if has_one_branch else []:
        (gradient,) = torch.autograd.grad(lead, layer, retain_graph=True)
        maps, slopes = (_as_grid(backbone, values[0].detach()) for values in (layer, gradient))
        if maps is not None and slopes is not None and slopes.any():
            evidence = (maps * slopes).sum(dim=2)
            for output in middle:
                evidence += _middle_evidence(lead, output, evidence.shape)
            return top, features.detach().numpy(), evidence.clamp(min=0).numpy()
    raise InputError(f"{backbone.name} has no spatial layer that explain knows how to read")


def _middle_evidence(lead: Tensor, output: Tensor, grid: torch.Size) -> Tensor:
    """What each cell of `grid` adds to `lead` through a middle layer, above the average cell.

    The average says nothing of where, and the head's bias cancels most of it.
    """
    (gradient,) = torch.autograd.grad(lead, output, retain_graph=True)
    centred = output.detach() - output.detach().mean(dim=(2, 3), keepdim=True)
    places = (centred * gradient).sum(dim=1)
    cells = torch.nn.functional.adaptive_avg_pool2d(places, (grid[0], grid[1]))[0]
    return (cells - cells.mean()) * places.numel() / cells.numel()


def _as_grid(backbone: TimmBackbone, values: Tensor) -> Tensor | None:
    """As (height, width, channels), without any class or register tokens in front."""
    model, spec = backbone.network.model, backbone.spec
    if values.ndim == 3:
        return values if values.shape[0] != model.num_features else values.permute(1, 2, 0)
    for leading in (getattr(model, "num_prefix_tokens", 0), 1) if values.ndim == 2 else ():
        patches = values[leading:]
        height = round(math.sqrt(len(patches) * spec.height / spec.width))
        if height > 1 and height * round(height * spec.width / spec.height) == len(patches):
            return patches.reshape(height, -1, patches.shape[1])
    return None
