"""How much of `explain`'s map lies on the animal, by Oxford-IIIT Pet's own outlines.

python benchmarks/maps.py OXFORD CACHE...

Each CACHE gives a backbone and its served head. The photos are 100 of its shifted rows.
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

from lastlayer.analysis.statistics.intervals import mean, rate
from lastlayer.extract.backbones import backbone_of
from lastlayer.extract.explain import explain_photo
from lastlayer.serve_min import pixels
from lastlayer.study import fit_study, open_study
from lastlayer.study.results.words import in_words
from lastlayer.study.rows.split import Role

PHOTOS = 100
BACKGROUND = 2


def main(oxford: Path, cache: Path) -> None:
    study = open_study(cache)
    backbone, head, split = backbone_of(study.cache), fit_study(study).layer.head, study.split
    assert head is not None
    found = []
    for path in study.cache.rows["path"].iloc[study.data.sample(split.rows(Role.SHIFTED), PHOTOS)]:
        seen = explain_photo(backbone, head.weight, head.bias, (oxford / path).read_bytes())
        with Image.open(oxford / "annotations" / "trimaps" / f"{Path(path).stem}.png") as trimap:
            outline = Image.fromarray(np.asarray(trimap) != BACKGROUND).convert("RGB")
        animal = pixels.crop(outline, backbone.spec)[..., 0] > 127
        on_animal = seen.heat[animal].sum() / (seen.heat.sum() or 1)
        found.append((animal.mean(), on_animal, animal.flat[seen.heat.argmax()], seen.focus))
    area, share, peak, focus = np.array(found).T
    print(backbone.name)
    print(f"  the animal fills   {in_words(mean(area))}")
    print(f"  map on the animal  {in_words(mean(share))}")
    print(f"  peak on the animal {in_words(rate(peak))}")
    print(f"  focus              {in_words(mean(focus))}")


if __name__ == "__main__":
    for name in sys.argv[2:]:
        main(Path(sys.argv[1]), Path(name))
