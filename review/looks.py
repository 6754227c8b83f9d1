"""What a photo looks like, measured without the model.

The model's own features would put each of its mistakes among the photos that it was taken for.
"""

from pathlib import Path

import numpy as np

from lastlayer.analysis.core.arrays import Floats
from lastlayer.serve_min.pixels import decode

_SIDE = 48
_HUES, _SATURATIONS, _VALUES = 12, 3, 3


def appearance(file: Path) -> Floats:
    """Square roots of the colour histogram of the photo's middle (Hellinger's distance)."""
    image = decode(file.read_bytes(), 2 * _SIDE).image.resize((_SIDE, _SIDE), reducing_gap=2)
    middle = slice(_SIDE // 6, -_SIDE // 6)
    colours = np.asarray(image.convert("HSV"))[middle, middle].reshape(-1, 3)
    counts, _ = np.histogramdd(colours, (_HUES, _SATURATIONS, _VALUES), [(0, 256)] * 3)
    return np.asarray(np.sqrt(counts.ravel()))
