"""What scaled JPEG decoding does to answers, gate decisions and confidence.

python benchmarks/scaled_decoding.py MODEL PHOTOS [COUNT]

Each photo is enlarged to 12 megapixels, then decoded in full and scaled.
"""

import io
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from lastlayer.serve_min.model import Answer, Model
from lastlayer.serve_min.threads import in_parallel, usable_cpus
from serving_speed import as_12_megapixels
from timing import some_photos


def main(exported: Path, folder: Path, count: int) -> None:
    model = Model(exported, threads=1)

    def both_ways(photo: Path) -> list[Answer]:
        data = as_12_megapixels(photo)
        return model.answer([Image.open(io.BytesIO(data)), data])

    pairs = list(in_parallel(both_ways, some_photos(folder, count), usable_cpus(), ahead=4))
    changed = sum(full["accepted"] != scaled["accepted"] for full, scaled in pairs)
    moved = np.array([scaled["gate"]["score"] - full["gate"]["score"] for full, scaled in pairs])
    print(f"gate decisions changed: {changed} of {len(pairs)}")
    print(f"gate score moved by {moved.mean():+.3f} on average, {np.abs(moved).max():.3f} at most")
    tops = [(full["top"][0], scaled["top"][0]) for full, scaled in pairs if full["accepted"]]
    changed = sum(full["label"] != scaled["label"] for full, scaled in tops)
    print(f"answers changed: {changed} of the {len(tops)} accepted in full")
    before, after = np.mean([[top["probability"] for top in pair] for pair in tops], axis=0)
    print(f"mean confidence: {before:.1%} in full, {after:.1%} scaled")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]) if sys.argv[3:] else 200)
