"""What `report` will make of a listing, by its own rules, before there are any features."""

from dataclasses import replace

import numpy as np
import pandas as pd

from lastlayer.cache import Cache, Provenance, Recipe
from lastlayer.cache.errors import InputError
from lastlayer.cache.records import ROW_COLUMNS
from lastlayer.extract.options import DEFAULT_MODEL, SHORT_NAMES, Options
from lastlayer.extract.sources import Photos
from lastlayer.study import Settings, Study, open_study
from lastlayer.study.rows.split import Role


def featureless(photos: Photos, rows: pd.DataFrame, options: Options) -> Cache:
    """The cache that these `rows` would make, if every photo were readable and unlike the rest."""
    rows = rows.assign(width=0, height=0, digest=rows["file"].astype(str))[list(ROW_COLUMNS)]
    model = SHORT_NAMES.get(options.model, options.model) or DEFAULT_MODEL
    return Cache(
        rows.join(photos.extra).reset_index(drop=True),
        np.zeros((len(rows), 1), np.float32),
        photos.sources,
        Provenance(Recipe(model, preprocessing={}), checkpoint=options.checkpoint),
    )


def preview(cache: Cache, settings: Settings) -> Study:
    """The cache's study, without the steps that need features. Raises what `report` would."""
    splits = replace(settings.splits, near_copies=False)
    cache = replace(cache, features=np.zeros((len(cache.rows), 1), np.float32), middle=None)
    study = open_study(cache, replace(settings, splits=splits, augment=()))
    split = study.split
    trained = np.unique(split.labels[split.has(Role.TRAIN)])
    if len(trained) == 1 and len(split.classes) > 1:
        raise InputError(
            f"only the class {split.classes[trained[0]]!r} has training photos, and a classifier "
            "needs at least two. To learn from the photos of the other splits too, set "
            "remake = true under [splits] in a STUDY.toml"
        )
    return study


def check_new_classes(study: Study, options: Options) -> None:
    """Stops where photos without labels may be about to count as outside, by a name alone.

    That is a folder with no class of home's, whose labels are one name or come from file names.
    """
    rows, named = study.cache.rows, study.settings.roles.outside
    for source in study.cache.sources:
        own = (rows["source"] == source.name).to_numpy() & (rows["label"] != "").to_numpy()
        labels = sorted(set(rows["label"][own]))
        is_asked_for = source.outside or {source.name, *labels}.intersection(named)
        if source.layout != "class folders" or is_asked_for:
            continue
        is_doubtful = len(labels) == 1 or "filename" in options.labels
        if labels and is_doubtful and study.split.has(Role.OUTSIDE)[own].all():
            raise InputError(
                f"the photos of {source.name} are read as {', '.join(labels[:5])}, which is none "
                "of the classes, so they would count as photos to refuse. If they are, give that "
                f"source with --outside. If they have no labels, add --labels {source.name}=none"
            )
