"""What scaled JPEG decoding does to answers, gate decisions and calibration.

python benchmarks/scaled_decoding.py CACHE MODEL [PHOTOS]

Test, shifted and outside photos of CACHE are enlarged to 12 megapixels, then decoded both ways.
"""

import io
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from lastlayer.analysis import calibration_error
from lastlayer.serve_min import pixels
from lastlayer.serve_min.model import Model
from lastlayer.serve_min.threads import in_parallel, usable_cpus
from lastlayer.study import open_study
from lastlayer.study.report.words import in_words
from lastlayer.study.rows.design import Role
from serving_speed import as_12_megapixels


def main(cache: Path, folder: Path, count: int) -> None:
    study, model = open_study(cache), Model(folder, threads=1)
    design, sources = study.design, {source.name: source for source in study.cache.sources}
    rows = design.sample(design.rows(Role.TEST, Role.SHIFTED, Role.OUTSIDE), count)

    def both_ways(row: int) -> dict[str, np.ndarray]:
        source, path = study.cache.rows.loc[row, ["source", "path"]]
        data = as_12_megapixels(sources[source].file(path))
        full = pixels.normalise(
            pixels.crop(Image.open(io.BytesIO(data)), model.spec)[None], model.spec
        )
        return model.run(np.concatenate([full, pixels.preprocess(data, model.spec)]))

    outputs = list(in_parallel(both_ways, rows, usable_cpus(), 4))
    p, scores, accepted = (
        np.stack([one[key] for one in outputs], axis=1)
        for key in ("probabilities", "gate_score", "accepted")
    )
    labels = design.labels[rows]
    inside, moved = labels >= 0, scores[1] - scores[0]
    print(f"{len(rows)} photos, {inside.sum()} of them inside")
    print(f"gate decisions changed: {(accepted[0] != accepted[1]).sum()}")
    print(
        f"gate score moved by {moved.mean():+.3f} on average, and at most {np.abs(moved).max():.3f}"
    )
    print(f"answers changed: {(p[0].argmax(axis=1) != p[1].argmax(axis=1))[inside].sum()}")
    for name, q in zip(("full", "scaled"), p[:, inside], strict=True):
        right, confidence = q.argmax(axis=1) == labels[inside], q.max(axis=1)
        print(
            f"{name}: accuracy {right.mean():.2%}, mean confidence {confidence.mean():.2%}, ECE "
            f"{in_words(calibration_error(confidence, right))}"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]) if sys.argv[3:] else 300)
