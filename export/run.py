"""Build the graph aside, verify it, and only then put it in place."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lastlayer.analysis.arrays import Ints, take
from lastlayer.analysis.classifier import Classifier
from lastlayer.analysis.last_layer import ACCEPT_ALL
from lastlayer.cache.errors import InputError
from lastlayer.serve_min.integrity import seal
from lastlayer.serve_min.model import FORMAT_VERSION, GRAPH_NAME, Model
from lastlayer.serve_min.outputs import Output, writing_folder
from lastlayer.study import Study, fit_study
from lastlayer.study.fitted import Fitted
from lastlayer.study.sections import find_warnings
from lastlayer.study.sections.drift import drift_reference, reference_rows
from lastlayer.study.sections.privacy import public_recipe
from lastlayer.study.sections.promises import served_in_words

from . import trials
from .card import CARD_NAME, classifier_card, study_card, training_data_in_words
from .checks import Checks, check_last_layer
from .folder import write_companions
from .graph import compose
from .verify import INT8_MIN_PHOTOS
from .web import SITE_NAME, fetch_runtime, has_site, write_site
from .weights import with_int8_weights

_FEATURE_ROWS = 500
# Equal arithmetic shows on a few photos; agreement between precisions is a rate.
_FEW_PHOTOS, _MANY_PHOTOS = 24, 300


@dataclass(frozen=True)
class Export:
    graph: Path
    summary: str
    site: Path | None = None


def export_model(
    study: Study | Classifier,
    out: str | Path,
    *,
    photos: Sequence[Path] = (),
    int8: bool = False,
    web: bool = False,
    checkpoint: Path | None = None,
) -> Export:
    """Do what `lastlayer export` does. On any failure `out` is left as it was.

    A fitted `Classifier`, like a study of imported features, gives a model that takes features.
    """
    out = Path(out).resolve()
    web = web or has_site(out)
    if not (isinstance(study, Study) and study.cache.provenance.recipe.from_photos):
        if int8 or photos:
            raise InputError("imported features have no backbone to quantise or to run on photos")
        if web:
            raise InputError(
                "imported features have no backbone, so a site could not answer photos: leave out "
                f"--web, and export to a folder without {SITE_NAME}/"
            )
    if isinstance(study, Study):
        return _export_study(study, out, photos, int8, web, checkpoint)
    if not isinstance(study, Classifier):
        raise InputError(
            f"export_model takes a study or a fitted Classifier, not a {type(study).__name__}"
        )
    return _export_classifier(study, out)


def _writing(out: Path) -> AbstractContextManager[Output]:
    return writing_folder(out, "export", [GRAPH_NAME], editable=lambda name: name != GRAPH_NAME)


def _export_classifier(classifier: Classifier, out: Path) -> Export:
    classifier.check_fitted()
    layer, held_out = classifier.layer_, classifier.held_out_
    with _writing(out) as output:
        rows = np.random.default_rng(0).permutation(len(held_out.groups))
        metadata = _metadata(classifier, rows[~np.isnan(held_out.gate_score[rows])])
        graph = compose(None, layer, metadata).SerializeToString()
        features = trials.generated_features(
            classifier.class_means_, classifier.std_, _FEATURE_ROWS
        )
        spread = float(np.std(layer.answer(features).gate_score)) or 1.0
        passed = [check_last_layer(graph, layer, spread, features, "generated rows")]
        (output.draft / GRAPH_NAME).write_bytes(seal(graph))
        write_companions(output.draft)
        (output.draft / CARD_NAME).write_text(classifier_card(classifier, passed), "utf-8")
    remarks = [training_data_in_words(classifier), *_kept(output)]
    return Export(out / GRAPH_NAME, "\n".join([*remarks, *passed]))


def _export_study(
    study: Study, out: Path, photos: Sequence[Path], int8: bool, web: bool, checkpoint: Path | None
) -> Export:
    recipe, precision = study.cache.provenance.recipe, "int8" if int8 else "float32"
    files = _photos_to_verify_on(study, photos, int8) if recipe.from_photos else []
    with _writing(out) as output:
        runtime, fitted = fetch_runtime(out) if web else None, fit_study(study)
        if not fitted.takes_features:
            raise InputError(
                "the imported logits are not a linear function of the features, so no graph can "
                'give them. Set head = "probe" in a STUDY.toml, with remake = true under [splits] '
                "if there are no training rows"
            )
        layer, metadata = fitted.layer, _study_metadata(fitted, precision)
        spread, remarks = float(np.std(fitted.final_fit.gate_score)) or 1.0, list[str]()
        graph = compose(None, layer, metadata).SerializeToString()
        features = take(study.features, study.data.sample(study.data.all_rows, _FEATURE_ROWS))
        passed = [check_last_layer(graph, layer, spread, features, "cached rows")]
        (output.draft / GRAPH_NAME).write_bytes(seal(graph))
        if recipe.from_photos:
            # Imported only now: a graph that takes features needs no torch.
            from lastlayer.extract.backbones import backbone_of
            from lastlayer.extract.quantise import to_int8

            backbone = backbone_of(study.cache, checkpoint)
            network, metadata["licence"] = backbone.to_onnx(), backbone.licence
            if int8:  # a cache that was extracted in int8 is served as it was measured
                network = (to_int8 if recipe.precision == "int8" else with_int8_weights)(network)
            graph = compose(network, layer, metadata).SerializeToString()
            (output.draft / GRAPH_NAME).write_bytes(seal(graph))
            inputs, what = trials.generated_images(backbone.spec), "generated images"
            if files:
                inputs, what = trials.photos(files, study, backbone.spec, remarks.append), "photos"
            model = Model(output.draft, threads=1)
            passed += Checks(study, layer, spread).run(model, backbone, inputs, what, int8)
        write_companions(output.draft)
        if runtime:
            write_site(output.draft, metadata, runtime)
        (output.draft / CARD_NAME).write_text(study_card(fitted, metadata, passed), "utf-8")
    remarks += [training_data_in_words(fitted.classifier), *_kept(output)]
    warnings = [f"Warning: {warning}" for warning in find_warnings(fitted)]
    summary = "\n".join([*warnings, served_in_words(fitted), *remarks, *passed])
    return Export(out / GRAPH_NAME, summary, out / SITE_NAME if web else None)


def _kept(output: Output) -> list[str]:
    return [f"Kept your edit of {name}." for name in output.kept]


def _photos_to_verify_on(study: Study, given: Sequence[Path], int8: bool) -> list[Path]:
    """Those given, or else the cache's own. Requests that cannot be met fail here, at once."""
    recipe = study.cache.provenance.recipe
    if recipe.view.keys() - {"size", "filter"}:
        raise InputError(f"the cache holds altered photos ({recipe.view}); export the plain cache")
    if recipe.precision == "int8" and not int8:
        raise InputError(
            "the cache was extracted in int8, so serving what was measured needs --int8"
        )
    most = _MANY_PHOTOS if int8 or recipe.precision != "float32" else _FEW_PHOTOS
    files = trials.find_photos(given) if given else trials.photos_at_hand(study, most)
    if int8 and len(files) < INT8_MIN_PHOTOS:
        raise InputError(
            f"int8 is accepted only when verified on at least {INT8_MIN_PHOTOS} photos, and "
            f"{len(files)} were found: add --photos FOLDER"
        )
    return files


def _metadata(classifier: Classifier, rows: Ints) -> dict[str, Any]:
    """rows: held-out rows in random order, against which drift is measured."""
    layer, gate = classifier.layer_, classifier.layer_.thresholds.gate
    reference = drift_reference(classifier.held_out_, rows) if gate < ACCEPT_ALL else None
    return {
        "format": FORMAT_VERSION,
        "classes": [str(label) for label in layer.classes],
        "preprocessing": None,
        "precision": "float32",
        "temperature": layer.calibrator.temperature,
        "threshold": gate if gate < ACCEPT_ALL else None,
        "max_error": classifier.max_error and float(classifier.max_error),
        "max_missed": {str(k): float(v) for k, v in (classifier.max_missed or {}).items()},
        "min_confidence": layer.thresholds.min_confidence,
        "reference": reference and reference.to_json(),
    }


def _study_metadata(fitted: Fitted, precision: str) -> dict[str, Any]:
    recipe = public_recipe(fitted.study.cache.provenance.recipe)
    return _metadata(fitted.classifier, reference_rows(fitted.split)) | {
        "preprocessing": recipe.preprocessing,
        "model": recipe.model,
        "weights_digest": recipe.weights_digest,
        "precision": precision,
        "head": fitted.head.kind,
        "gate": fitted.gate_method,
    }
