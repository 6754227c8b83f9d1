"""The `explain` command."""

import sys
from argparse import Namespace

import h5py

from lastlayer.cache.errors import InputError
from lastlayer.extract.backbones import backbone_of
from lastlayer.extract.explain import explain_photo
from lastlayer.serve_min.outputs import writing_folder
from lastlayer.serve_min.pixels import PhotoError, read_photo_bytes
from lastlayer.study import fit_study, open_study


def explain(arguments: Namespace) -> int:
    first, *rest = arguments.paths
    names_a_study = first.suffix.casefold() in (".toml", ".h5", ".hdf5") or h5py.is_hdf5(first)
    if names_a_study and not rest:
        raise InputError(f"name at least one photo after {first}")
    study = open_study(first if names_a_study else None)
    backbone, fitted = backbone_of(study.cache, arguments.checkpoint), fit_study(study)
    if not fitted.takes_features:
        raise InputError("explain needs a head that is one linear layer on the features")
    head, layer = fitted.layer.head, fitted.layer
    failed, stems = False, set()
    with writing_folder(arguments.out, "explain", cumulative=True) as output:
        for photo in rest if names_a_study else arguments.paths:
            try:
                seen = explain_photo(backbone, head.weight, head.bias, read_photo_bytes(photo))
            except PhotoError as error:
                print(f"lastlayer: {photo}: {error}", file=sys.stderr)
                failed = True
                continue
            stem = photo.stem
            while stem in stems:
                stem += "+"
            stems.add(stem)
            seen.picture.save(output.draft / (name := f"{stem}.map.png"))
            label = study.split.classes[seen.top]
            if not layer.answer(seen.features).accepted[0]:
                label += " (the gate refuses this photo)"
            print(f"{photo}: {label}, focus {seen.focus:.0%}, drawn in {arguments.out / name}")
    return int(failed)
