"""What a user would do without lastlayer: fine-tune the default backbone with fastai's recipe.

    pip install fastai
    fine_tuning.py FOLDER... [--epochs 4]

Each FOLDER has a folder of photos for each class. It learns from the photos of the first trial of
middle_layers.py, and is scored on the others.
"""

import argparse
import time
from pathlib import Path

import pandas as pd
from fastai.vision.all import ImageDataLoaders, Resize, aug_transforms, set_seed, vision_learner

from lastlayer.extract.options import DEFAULT_MODEL
from middle_layers import draw

BATCH = 16  # fastai's 64 would leave four steps an epoch


def fine_tune(photos: pd.DataFrame, epochs: int) -> tuple[float, float]:
    """The accuracy on the photos that were not given, and the CPU seconds of training."""
    set_seed(0)
    given, fresh = photos[photos["given"]], photos[~photos["given"]]
    start = time.process_time()
    loaders = ImageDataLoaders.from_lists(
        ".",
        list(given["path"]),
        list(given["label"]),
        valid_pct=0,
        item_tfms=Resize(224),
        batch_tfms=aug_transforms(),
        bs=BATCH,
        num_workers=0,  # so that this process's clock counts the decoding too
    )
    learner = vision_learner(loaders, DEFAULT_MODEL)
    with learner.no_bar():
        learner.fine_tune(epochs)
        seconds = time.process_time() - start
        probabilities = learner.get_preds(dl=loaders.test_dl(list(fresh["path"])))[0]
    predicted = [loaders.vocab[number] for number in probabilities.argmax(dim=1).tolist()]
    return float((fresh["label"] == predicted).mean()), seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--epochs", type=int, default=4, help="after one with the body frozen")
    arguments = parser.parse_args()
    for folder in arguments.folders:
        accuracy, seconds = fine_tune(draw(folder.resolve(), 0), arguments.epochs)
        print(f"{folder}: {accuracy:.1%} after {seconds:.0f} CPU seconds", flush=True)
