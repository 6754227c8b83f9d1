"""Which of a network's earlier layers the head reads, and how each becomes one row a photo.

A layer's output is a grid (batch, channels, height, width) or patch tokens (batch, tokens,
channels). Caches depend on these rules, so they must not change.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

_LAYERS = 3
_MOST_CHANNELS = 512  # of a layer, so that even the widest model adds only 3,072 columns


def choose_layers(outputs: Sequence[Tensor]) -> list[int]:
    """The three stages before the last, or evenly spaced blocks if all have one shape."""
    count = len(outputs)
    if len({output.shape for output in outputs}) > 1:
        return list(range(count - 1))[-_LAYERS:]
    depths = {count * step // (_LAYERS + 1) for step in range(1, _LAYERS + 1)}
    return [depth - 1 for depth in sorted(depths) if depth]


def pooled(output: Tensor) -> Tensor:
    """Each channel's mean over the photo, followed by each channel's standard deviation."""
    if output.ndim == 4:
        values, places = output[:, :_MOST_CHANNELS].flatten(2), 2
    else:
        values, places = output[:, :, :_MOST_CHANNELS], 1
    values = values.float()  # squares overflow float16
    mean = values.mean(places, keepdim=True)
    deviation = torch.linalg.vector_norm(values - mean, dim=places) / values.shape[places] ** 0.5
    return torch.cat([mean.squeeze(places), deviation], dim=1)


def with_middle(features: Tensor, outputs: Sequence[Tensor]) -> Tensor:
    return torch.cat([features.float(), *map(pooled, outputs)], dim=1) if outputs else features
