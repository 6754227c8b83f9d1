"""Render clock faces, train a small reader, plant two faults, and let the report find them.

python docs/examples/clocks.py FOLDER

Writes three reports under FOLDER: clean, swapped (two lines of the class list exchanged) and
offset (a third of the second source's labels 195 minutes late). Needs neither torch nor a GPU.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw

from lastlayer.analysis import fit_probe
from lastlayer.cache import import_files
from lastlayer.study import Settings, open_study, write_report

STEP = 15
TIMES = [f"{minutes // 60 or 12}-{minutes % 60:02d}" for minutes in range(0, 720, STEP)]
OFFSET = 195


def render(minutes: int, random: np.random.Generator, wobble: float) -> Image.Image:
    """A face whose centre, tilt, tones and hands vary, the more so with `wobble`."""
    face = Image.new("L", (96, 96), int(random.integers(215, 256)))
    draw, ink = ImageDraw.Draw(face), int(random.integers(0, 70))
    centre, tilt = 48 + random.normal(0, wobble, 2), random.normal(0, 0.035 * wobble)
    draw.ellipse([*(centre - 44), *(centre + 44)], outline=ink, width=2)
    for turn, length, width in ((minutes / 720, 25, 7), (minutes % 60 / 60, 39, 3)):
        angle = 2 * np.pi * turn + tilt
        tip = centre + length * random.uniform(0.92, 1.08) * np.array(
            [np.sin(angle), -np.cos(angle)]
        )
        draw.line([*centre, *tip], fill=ink, width=width)
    return face


def render_all(folder: Path) -> tuple[pd.DataFrame, np.ndarray]:
    """The rows, and as their features the faces' own pixels at 24x24."""
    random, rows, features = np.random.default_rng(0), [], []
    (folder / "faces").mkdir(parents=True, exist_ok=True)
    parts = [
        ("studio", "train", 20),
        ("studio", "val", 5),
        ("studio", "test", 10),
        ("wall", "", 12),
    ]
    for source, split, each in parts:
        for number in np.repeat(np.arange(len(TIMES)), each):
            face = render(number * STEP, random, wobble=1.0 if source == "studio" else 1.4)
            face.save(folder / (path := f"faces/{len(rows)}.png"))
            rows.append((path, source, split, number))
            pixels = np.asarray(face.resize((24, 24)), np.float32).ravel()
            features.append((pixels.mean() - pixels) / pixels.std())
    return pd.DataFrame(rows, columns=["path", "source", "split", "label"]), np.stack(features)


def main(folder: Path) -> None:
    rows, features = render_all(folder)
    train = (rows["split"] == "train").to_numpy()
    np.save(folder / "features.npy", features)
    np.save(
        folder / "logits.npy", fit_probe(features[train], rows["label"][train]).logits(features)
    )
    swapped = [{"1-00": "10-00", "10-00": "1-00"}.get(time, time) for time in TIMES]
    late = (rows["source"] == "wall") & (rows.index % 3 == 0)
    for name, classes, labels in (
        ("clean", TIMES, rows["label"]),
        ("swapped", swapped, rows["label"]),
        ("offset", TIMES, (rows["label"] + late * OFFSET // STEP) % len(TIMES)),
    ):
        rows.assign(label=np.array(TIMES)[labels]).to_csv(folder / f"{name}.csv", index=False)
        (folder / f"{name}.txt").write_text("\n".join(classes))
        files = ("features.npy", f"{name}.csv", "logits.npy", f"{name}.txt")
        cache = import_files(*(folder / file for file in files), model="a linear clock reader")
        written = write_report(open_study(cache, Settings(title=f"Clocks, {name}")), folder / name)
        found = [*written.results["warnings"], *written.results["notes"]]
        print(written.page, *(found or ["No warnings."]), sep="\n  ")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
